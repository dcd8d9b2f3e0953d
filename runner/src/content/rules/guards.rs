//! The rules that protect paths, compiled: whether one change is forbidden, and why.

use terrarium_policies::steering_entry;
use terrarium_receipt::{Change, EntryKind, TreePath};

use super::{Patterns, Rules, keyed, patterns::prefixes};
use crate::{Result, content::objects::Objects};

pub(super) struct Guards<'a> {
    pub(super) rules: &'a Rules,
    pub(super) always: Patterns,
    pub(super) protect: Patterns,
    /// The files and folders that steer the proof as a whole.
    steering: Patterns,
    /// The files of which one key steers the proof, each with that key.
    keyed: Vec<(Patterns, &'a str)>,
}

impl<'a> Guards<'a> {
    pub(super) fn new(rules: &'a Rules) -> Result<Self> {
        let mut whole = Vec::new();
        let mut keyed = Vec::new();
        for entry in &rules.steering {
            match steering_entry::split(entry) {
                (glob, Some(key)) => keyed.push((Patterns::new(&[glob.to_owned()])?, key)),
                (glob, None) => whole.push(glob.to_owned()),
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
    pub(super) fn why_forbidden(&self, change: &Change, objects: Option<&Objects>) -> Result<Option<String>> {
        if let Some(why) = self.why_protected(change) {
            return Ok(Some(why));
        }
        if self.rules.scope_names(change.path.as_bytes()) {
            return Ok(None);
        }
        let why = self.why_steering(change, objects)?;
        Ok(why.map(|why| format!("{why}; naming it in `scope` frees it")))
    }

    /// Checks the rules that `scope` cannot lift.
    fn why_protected(&self, change: &Change) -> Option<String> {
        let path = change.path.as_bytes();
        if self.always.covers(path) {
            let what = "the task, its policy, the proof's script, and what a protected link leads to";
            return Some(format!("it is always protected ({what})"));
        }
        if let Some(pattern) = self.protect.covering(path) {
            return Some(format!("`protect` covers it ({})", String::from_utf8_lossy(pattern)));
        }
        if involves_link(change) && (self.always.leads_through(path) || self.protect.leads_through(path)) {
            return Some("it is a link on the way to a protected path".to_owned());
        }
        None
    }

    /// Checks the steering entries. Those for one key are checked only with `objects`.
    fn why_steering(&self, change: &Change, objects: Option<&Objects>) -> Result<Option<String>> {
        let path = change.path.as_bytes();
        if self.steers_as_a_whole(path) {
            return Ok(Some("it steers the proof's test runner".to_owned()));
        }
        if involves_link(change) && self.all_steering().any(|patterns| patterns.leads_through(path)) {
            return Ok(Some("it is a link on the way to a file that steers the proof".to_owned()));
        }
        let Some(objects) = objects else { return Ok(None) };
        for key in self.steering_keys(path) {
            if let Some(what) = keyed::difference(change, key, objects)? {
                return Ok(Some(format!("its `{key}` steers the proof's test runner, and {what}")));
            }
        }
        Ok(None)
    }

    /// Whether `path` is, or lies in, something that steers as a whole and that `scope` does not name.
    pub(super) fn steers_as_a_whole(&self, path: &[u8]) -> bool {
        prefixes(path).any(|part| self.steering.matching(part).is_some() && !self.rules.scope_names(part))
    }

    /// The keys of the file at `path` that steer the proof.
    pub(super) fn steering_keys(&self, path: &[u8]) -> impl Iterator<Item = &str> {
        self.keyed.iter().filter(|(files, _)| files.matching(path).is_some()).map(|(_, key)| *key)
    }

    /// The patterns of every steering entry, with a key or without.
    pub(super) fn all_steering(&self) -> impl Iterator<Item = &Patterns> {
        self.keyed.iter().map(|(files, _)| files).chain([&self.steering])
    }
}

/// Whether the path is a link before the change or after it.
fn involves_link(change: &Change) -> bool {
    [change.before, change.after].iter().flatten().any(|side| side.kind == EntryKind::Link)
}
