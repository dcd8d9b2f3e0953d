//! Finding the file that is a contract's backlog.

use std::path::Path;

use terrarium_receipt::{EntryKind, Tree, TreePath};
use terrarium_runner::{Error, Result, job::Job, task::Contract};

use super::{Locking, backlog_text};
use crate::backlog::{Backlog, Dialect};

const BACKLOG_NAMES: [&str; 4] = Contract::BACKLOG_NAMES;

impl Locking<'_> {
    /// Where the backlog is or, for `auto` with none to find, where it will be.
    pub(super) fn backlog(&self, name: &str, main: &Job, tree: &Tree) -> Result<TreePath> {
        if name != "auto" {
            let named = self.named_backlog(name, main, tree)?;
            return if self.lacks_checkboxes(&named, tree) { Err(no_checklist(&named)) } else { Ok(named) };
        }
        if let Some(found) = self.nearest_backlog(main, tree)? {
            return Ok(found);
        }
        let new = TreePath::new(BACKLOG_NAMES[0])?;
        if Some(&new) != main.record.path.as_ref() && self.lacks_checkboxes(&new, tree) {
            return Err(no_checklist(&new));
        }
        if main.setting.source.join(BACKLOG_NAMES[0]).symlink_metadata().is_ok() {
            return Err(Error::input(format!(
                "{new} is there, but it is the contract, a link, or ignored by git"
            ))
            .hint("name a checklist with `backlog: FILE`"));
        }
        Ok(new)
    }

    /// Whether the file at `path` is a plan in prose. One that cannot be read is refused when the loop opens it.
    fn lacks_checkboxes(&self, path: &TreePath, tree: &Tree) -> bool {
        let Some(entry) = tree.entry(path.as_bytes()).filter(|_| is_file(tree, path)) else { return false };
        let text = self.runner.store.objects().read(entry.digest).and_then(backlog_text);
        text.is_ok_and(|text| Backlog::parse(text, Dialect::AsWritten).lacks_checkboxes())
    }

    /// Finds `name` from the contract's folder, or else from the project's root.
    fn named_backlog(&self, name: &str, main: &Job, tree: &Tree) -> Result<TreePath> {
        let places = [self.folder().join(name), main.setting.source.join(name)];
        let found =
            places.iter().filter_map(|place| main.setting.within(place)).find(|path| is_file(tree, path));
        found.ok_or_else(|| {
            let why = format!("{}: the backlog {name} is not a file of the project", self.path.display());
            Error::input(why).hint(
                "it must exist, and not be a link or ignored by git; `backlog: auto` finds or writes one",
            )
        })
    }

    /// The files that `backlog: auto` would have taken, if they had checkboxes.
    pub(super) fn prose_plans(&self, main: &Job, tree: &Tree) -> Vec<TreePath> {
        let mut plans = self.candidates(main, tree).concat();
        plans.retain(|path| self.lacks_checkboxes(path, tree));
        plans.sort();
        plans.dedup();
        plans
    }

    /// The files with a backlog's name, apart from the contract, in groups that are equally near.
    fn candidates(&self, main: &Job, tree: &Tree) -> Vec<Vec<TreePath>> {
        let contracts_folder = self.folder().strip_prefix(&main.setting.source).unwrap_or(Path::new(""));
        let mut groups = Contract::backlog_candidates(tree, contracts_folder);
        for group in &mut groups {
            group.retain(|path| Some(path) != main.record.path.as_ref());
        }
        groups
    }

    fn nearest_backlog(&self, main: &Job, tree: &Tree) -> Result<Option<TreePath>> {
        let mut nearer_plan = None;
        for equally_near in self.candidates(main, tree) {
            let (plans, found): (Vec<_>, Vec<_>) =
                equally_near.into_iter().partition(|path| self.lacks_checkboxes(path, tree));
            if let Some((plan, list)) = nearer_plan.as_ref().zip(found.first()) {
                let why =
                    format!("{}: {plan} is nearer than {list}, but has no checkboxes", self.path.display());
                return Err(Error::input(why)
                    .hint(format!("write its work as `- [ ] item`, or set `backlog: {list}`")));
            }
            nearer_plan = nearer_plan.or(plans.into_iter().next());
            match &found[..] {
                [] => {}
                [only] => return Ok(Some(only.clone())),
                [one, other, ..] => {
                    let why = format!("{}: {one} and {other} are equally near", self.path.display());
                    return Err(
                        Error::input(why).hint(format!("name the one to use, as in `backlog: {one}`"))
                    );
                }
            }
        }
        Ok(None)
    }
}

fn no_checklist(path: &TreePath) -> Error {
    Error::input(format!("the backlog {path} has no checkboxes, so nothing could tell when it is done")).hint(
        "write each piece of work as `- [ ] item`; under `backlog: auto`, the first worker makes a checklist of a \
         plan that is called PLAN.md",
    )
}

fn is_file(tree: &Tree, path: &TreePath) -> bool {
    tree.entry(path.as_bytes()).is_some_and(|entry| entry.kind != EntryKind::Link)
}
