//! `scope` and `protect`: which changes a task allows.

mod keyed;
mod links;
mod patterns;
#[cfg(test)]
mod tests;

use terrarium_receipt::{Change, ChangeSet, EntryKind, Node, Reason, Tree, TreePath, record::TaskRecord};

pub use links::through_links;
pub use patterns::Patterns;

use crate::{Result, content::objects::Objects};
use patterns::lineage;

/// The most paths that a [`Violation`] lists.
const MAX_PATHS: usize = 20;
/// The most paths that its words name.
const MAX_NAMED: usize = 3;

/// The changes that broke one kind of rule.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// `protected-path` or `out-of-scope`.
    pub(crate) reason: Reason,
    /// The first twenty.
    pub(crate) paths: Vec<TreePath>,
    /// The files and the rule, in plain words.
    pub detail: String,
}

/// What a task lets its child change. Globs are compiled only when there is a change to judge.
#[derive(Clone, Debug)]
pub struct Rules {
    scope: Option<Vec<String>>,
    protect: Vec<String>,
    always: Vec<TreePath>,
    steering: Vec<String>,
}

impl Rules {
    pub fn new(task: &TaskRecord) -> Result<Self> {
        Ok(Self {
            scope: task.scope.clone(),
            protect: task.protect.clone(),
            always: task.always_protected.clone(),
            steering: task.steering.clone(),
        })
    }

    /// The rule that `changes` break, if any. A protected path comes before one out of scope.
    ///
    /// Without `objects`, steering entries that protect one key of a file are not judged.
    pub fn judge(&self, changes: &ChangeSet, objects: Option<&Objects>) -> Result<Option<Violation>> {
        let breaches = self.breaches(changes, objects)?;
        if !breaches.is_empty() {
            return Ok(Some(violation(Reason::ProtectedPath, &breaches)));
        }
        let Some(scope) = self.scope.as_ref().filter(|_| !changes.is_empty()) else { return Ok(None) };
        let allowed = Patterns::new(scope)?;
        let why = match scope.is_empty() {
            true => "`scope` is empty, so nothing may change".to_owned(),
            false => format!("it is outside `scope` ({})", scope.join(", ")),
        };
        let outside = changes.iter().filter(|change| !allowed.covers(change.path.as_bytes()));
        let outside: Vec<_> = outside.map(|change| (change, why.as_str())).collect();
        Ok((!outside.is_empty()).then(|| violation(Reason::OutOfScope, &outside)))
    }

    /// The changes that touch a protected path.
    pub fn protected<'a>(
        &self,
        changes: &'a ChangeSet,
        objects: Option<&Objects>,
    ) -> Result<Vec<&'a Change>> {
        Ok(self.breaches(changes, objects)?.into_iter().map(|(change, _)| change).collect())
    }

    /// The part of `tree` at which a change could be a breach: every link, and what any rule covers.
    pub(crate) fn guarded(&self, tree: &Tree) -> Result<Tree> {
        fn within(tree: &Tree, folder: &[u8], patterns: &Patterns) -> Result<Tree> {
            let mut nodes = Vec::new();
            for (name, node) in tree.nodes() {
                let path = crate::base::files::join(folder, name);
                match node {
                    _ if patterns.covers(&path) => nodes.push((name.into(), node.clone())),
                    Node::Leaf(entry) if entry.kind == EntryKind::Link => {
                        nodes.push((name.into(), node.clone()))
                    }
                    Node::Folder(inner) if patterns.may_cover_below(&path) => {
                        nodes.push((name.into(), Node::Folder(within(inner, &path, patterns)?)));
                    }
                    _ => {}
                }
            }
            Ok(Tree::from_nodes(nodes)?)
        }
        // A steering entry may name one key of its file, after a `#`. A file's name may have one too.
        let files = self.steering.iter().flat_map(|entry| {
            [entry.as_str(), entry.rsplit_once('#').map_or(entry.as_str(), |(file, _)| file)]
        });
        let mut patterns: Vec<_> = files.map(str::to_owned).chain(self.protect.iter().cloned()).collect();
        for path in &self.always {
            let Ok(path) = str::from_utf8(path.as_bytes()) else { return Ok(tree.clone()) };
            patterns.push(globset::escape(path));
        }
        patterns.dedup();
        Patterns::new(&patterns).map_or_else(|_| Ok(tree.clone()), |patterns| within(tree, b"", &patterns))
    }

    fn breaches<'a>(
        &self,
        changes: &'a ChangeSet,
        objects: Option<&Objects>,
    ) -> Result<Vec<(&'a Change, String)>> {
        let mut breaches = Vec::new();
        if !changes.is_empty() {
            let guards = Guards::new(self)?;
            for change in changes.iter() {
                breaches.extend(guards.objection(change, objects)?.map(|why| (change, why)));
            }
        }
        Ok(breaches)
    }

    /// Whether `scope` names exactly this path.
    fn frees(&self, path: &[u8]) -> bool {
        self.scope.iter().flatten().any(|named| named.as_bytes() == path)
    }
}

/// The protecting rules, compiled.
struct Guards<'a> {
    rules: &'a Rules,
    always: Patterns,
    protect: Patterns,
    steering: Patterns,
    /// Files of which one key is protected.
    keyed: Vec<(Patterns, &'a str)>,
}

impl<'a> Guards<'a> {
    fn new(rules: &'a Rules) -> Result<Self> {
        let (mut whole, mut keyed) = (Vec::new(), Vec::new());
        for entry in &rules.steering {
            match entry.split_once('#') {
                Some((glob, key)) => keyed.push((Patterns::new(&[glob.to_owned()])?, key)),
                None => whole.push(entry.clone()),
            }
        }
        Ok(Self {
            rules,
            always: Patterns::literal(rules.always.iter().map(TreePath::as_bytes)),
            protect: Patterns::new(&rules.protect)?,
            steering: Patterns::new(&whole)?,
            keyed,
        })
    }

    /// Why `change` is not allowed, as the end of a sentence that begins "PATH was edited, but".
    fn objection(&self, change: &Change, objects: Option<&Objects>) -> Result<Option<String>> {
        const FREE_IT: &str = "naming it in `scope` frees it";
        let path = change.path.as_bytes();
        if self.always.covers(path) {
            let what = "the task, its policy, the proof's script, and what a protected link leads to";
            return Ok(Some(format!("it is always protected ({what})")));
        }
        if let Some(pattern) = self.protect.covering(path) {
            return Ok(Some(format!("`protect` covers it ({})", String::from_utf8_lossy(pattern))));
        }
        let is_link = [change.before, change.after].iter().flatten().any(|side| side.kind == EntryKind::Link);
        if is_link && (self.always.leads_through(path) || self.protect.leads_through(path)) {
            return Ok(Some("it is a link on the way to a protected path".to_owned()));
        }
        if self.rules.frees(path) {
            return Ok(None);
        }
        if self.steers(path) {
            return Ok(Some(format!("it steers the proof's test runner; {FREE_IT}")));
        }
        if is_link && self.all_steering().any(|patterns| patterns.leads_through(path)) {
            return Ok(Some(format!("it is a link on the way to a file that steers the proof; {FREE_IT}")));
        }
        let Some(objects) = objects else { return Ok(None) };
        for (_, key) in self.keyed.iter().filter(|(files, _)| files.matching(path).is_some()) {
            if let Some(what) = keyed::difference(change, key, objects)? {
                return Ok(Some(format!(
                    "its `{key}` steers the proof's test runner, and {what}; {FREE_IT}"
                )));
            }
        }
        Ok(None)
    }

    /// Whether `path` is, or lies in, something that steers as a whole and that `scope` does not name.
    fn steers(&self, path: &[u8]) -> bool {
        lineage(path).any(|part| self.steering.matching(part).is_some() && !self.rules.frees(part))
    }

    fn all_steering(&self) -> impl Iterator<Item = &Patterns> {
        self.keyed.iter().map(|(files, _)| files).chain([&self.steering])
    }
}

fn violation(reason: Reason, broken: &[(&Change, impl AsRef<str>)]) -> Violation {
    let tell = |(change, why): &(&Change, _)| {
        format!("{} was {}, but {}", change.path, change.verb(), AsRef::<str>::as_ref(why))
    };
    let mut told: Vec<String> = broken.iter().take(MAX_NAMED).map(tell).collect();
    if broken.len() > MAX_NAMED {
        told.push(format!("and {} more", broken.len() - MAX_NAMED));
    }
    let paths = broken.iter().take(MAX_PATHS).map(|(change, _)| change.path.clone()).collect();
    Violation { reason, paths, detail: told.join("; ") }
}
