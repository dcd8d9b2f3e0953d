//! The `hidden` key: files of the tree that only the proof sees.

use terrarium_policies::steering_entry;
use terrarium_receipt::{
    ChangeSet, Entry, MAX_RECEIPT_BYTES, Node, Tree, TreePath, is_receipt, record::TaskRecord,
};

use crate::{
    Error, Result,
    base::files,
    content::{objects::Objects, rules::Patterns},
};

#[derive(Clone, Debug)]
pub(crate) struct Hidden(Patterns);

impl Hidden {
    pub(crate) fn new(patterns: &[String]) -> Result<Self> {
        Patterns::new(patterns).map(Self)
    }

    /// What `task` hides in `input`. That includes the receipts of earlier runs, which name the hidden tests.
    pub(crate) fn of(task: &TaskRecord, input: &Tree, objects: &Objects) -> Result<Self> {
        let mut patterns = task.hidden.clone();
        if patterns.is_empty() {
            return Self::new(&patterns);
        }
        for (path, entry) in Self::new(&["**/*.json".to_owned()])?.files_of(input) {
            if holds_a_receipt(entry, objects)? {
                patterns.push(steering_entry::for_path(path.as_bytes()));
            }
        }
        Self::new(&patterns)
    }

    /// `tree` as a child sees it.
    pub(crate) fn conceal(&self, tree: &Tree) -> Tree {
        let mut seen = tree.clone();
        for (path, _) in self.files_of(tree) {
            seen.remove(&path);
        }
        seen
    }

    /// Puts the hidden files of `input` back into what a child left. Where the child has put something
    /// of its own in the way, that stays, and shows as a change of a protected path.
    pub(crate) fn restore(&self, left: &mut Tree, input: &Tree) {
        for (path, entry) in self.files_of(input) {
            let mut restored = left.clone();
            if restored.insert(&path, entry).is_ok() {
                *left = restored;
            }
        }
    }

    /// `changes` as a child may see them: what it wrote in the place of a hidden file is a new file.
    pub(crate) fn conceal_changes(&self, changes: &ChangeSet, objects: &Objects) -> Result<ChangeSet> {
        let mut seen = changes.to_vec();
        for change in &mut seen {
            let Some(before) = change.before else { continue };
            if self.0.covers(change.path.as_bytes()) || holds_a_receipt(before, objects)? {
                change.before = None;
            }
        }
        seen.retain(|change| change.before != change.after);
        ChangeSet::try_from(seen).map_err(Error::host)
    }

    fn files_of(&self, tree: &Tree) -> Vec<(TreePath, Entry)> {
        let mut found = Vec::new();
        self.collect(tree, b"", &mut found);
        found
    }

    fn collect(&self, tree: &Tree, folder: &[u8], found: &mut Vec<(TreePath, Entry)>) {
        if !self.0.may_cover_below(folder) {
            return;
        }
        for (name, node) in tree.nodes() {
            let path = files::join(folder, name);
            match node {
                Node::Folder(inner) => self.collect(inner, &path, found),
                Node::Leaf(entry) if self.0.covers(&path) => {
                    found.extend(TreePath::new(path).ok().map(|path| (path, *entry)));
                }
                Node::Leaf(_) => {}
            }
        }
    }
}

fn holds_a_receipt(entry: Entry, objects: &Objects) -> Result<bool> {
    let is_small = objects.size(entry.digest).is_some_and(|size| size <= MAX_RECEIPT_BYTES);
    Ok(is_small && is_receipt(&objects.read(entry.digest)?))
}
