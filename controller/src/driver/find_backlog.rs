//! Finding the file that is a contract's backlog.

use std::path::Path;

use terrarium_receipt::{EntryKind, Node, Tree, TreePath};
use terrarium_runner::{Error, Result, files, job::Job};

use super::Locking;

const BACKLOG_NAMES: [&str; 4] = ["BACKLOG.md", "PLAN.md", "ROADMAP.md", "TODO.md"];

impl Locking<'_> {
    /// Where the backlog is or, for `auto` with none to find, where it will be.
    pub(super) fn backlog(&self, name: &str, main: &Job, tree: &Tree) -> Result<TreePath> {
        let is_file =
            |path: &TreePath| tree.entry(path.as_bytes()).is_some_and(|entry| entry.kind != EntryKind::Link);
        if name != "auto" {
            let places = [self.folder().join(name), main.setting.source.join(name)];
            return places.iter().filter_map(|place| main.setting.within(place)).find(is_file).ok_or_else(|| {
                Error::input(format!("{}: the backlog {name} is not a file of the project", self.path.display()))
                    .hint("it must exist, and not be a link or ignored by git; `backlog: auto` finds or writes one")
            });
        }
        // From the contract's folder up to the root, and then the folders just below that.
        let home = self.folder().strip_prefix(&main.setting.source).unwrap_or(Path::new(""));
        let below_root = tree
            .nodes()
            .filter(|(_, node)| matches!(node, Node::Folder(_)))
            .map(|(name, _)| files::path(name));
        for ring in home.ancestors().map(|folder| vec![folder]).chain([below_root.collect()]) {
            let named = |folder: &&Path| {
                let inner = if folder.as_os_str().is_empty() {
                    Some(tree)
                } else {
                    tree.folder(files::bytes(folder))
                };
                let names = inner.into_iter().flat_map(Tree::nodes).map(|(name, _)| name);
                let names = names.filter(|name| {
                    BACKLOG_NAMES.iter().any(|known| name.eq_ignore_ascii_case(known.as_bytes()))
                });
                names
                    .filter_map(|name| TreePath::new(files::bytes(&folder.join(files::path(name)))).ok())
                    .collect::<Vec<_>>()
            };
            let found: Vec<_> = ring
                .iter()
                .flat_map(named)
                .filter(|path| is_file(path) && Some(path) != main.record.path.as_ref())
                .collect();
            match &found[..] {
                [] => {}
                [only] => return Ok(only.clone()),
                [one, other, ..] => {
                    return Err(Error::input(format!(
                        "{}: {one} and {other} are equally near",
                        self.path.display()
                    ))
                    .hint(format!("name the one to use, as in `backlog: {one}`")));
                }
            }
        }
        let new = TreePath::new(BACKLOG_NAMES[0])?;
        if main.setting.source.join(BACKLOG_NAMES[0]).symlink_metadata().is_ok() {
            return Err(Error::input(format!(
                "{new} is there, but it is the contract, a link, or ignored by git"
            ))
            .hint("name a checklist with `backlog: FILE`"));
        }
        Ok(new)
    }
}
