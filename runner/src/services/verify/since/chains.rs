//! Which paths a pull request changes, and for which of them passing receipts lead from the old content to the new.

use std::collections::{BTreeSet, HashMap, HashSet};

use terrarium_receipt::{Change, Entry, TreePath};

use super::{PullRequest, is_in_the_folder_of_receipts};
use crate::{
    Result,
    host::git::{Revision, from_the_top, is_within},
    services::work::Work,
};

/// The paths that differ, both as git stores them and as they are checked out.
///
/// A submodule stands for its files. If either of its commits cannot be read, it is one path, which nothing can cover.
pub(super) fn changed_paths(old: &Revision, new: &Revision) -> BTreeSet<TreePath> {
    let unread = old.unread.union(&new.unread);
    let moved: BTreeSet<TreePath> =
        unread.filter(|path| old.submodules.get(path) != new.submodules.get(path)).cloned().collect();
    let changes = old.tree.diff(&new.tree);
    let files = changes.iter().map(|change| &change.path).filter(|path| {
        let is_in_a_moved_submodule = moved.iter().any(|submodule| is_within(path, submodule.as_bytes()));
        !is_in_a_moved_submodule && old.stored_entry(path) != new.stored_entry(path)
    });
    let paths = files.chain(&moved).chain(new.altered_pointers(old));
    paths.filter(|path| !is_in_the_folder_of_receipts(path)).cloned().collect()
}

/// Splits the changed paths into those that `works` cover, and the rest.
pub(super) fn split<'a>(
    pull: &PullRequest<'_>,
    works: impl IntoIterator<Item = &'a Work>,
) -> Result<(Vec<TreePath>, Vec<TreePath>)> {
    let mut changes: HashMap<TreePath, Vec<&Change>> = HashMap::new();
    for Work { result, .. } in works {
        for change in result.changes.iter() {
            changes
                .entry(from_the_top(result.input.folder.as_ref(), &change.path)?)
                .or_default()
                .push(change);
        }
    }
    let is_covered = |path: &TreePath| {
        let is_unread = pull.old.unread.contains(path) || pull.new.unread.contains(path);
        let start = [pull.old.tree.entry(path.as_bytes()), pull.old.stored_entry(path)];
        let reached = reachable(&start, changes.get(path).map_or(&[], Vec::as_slice));
        !is_unread && reached.into_iter().any(|entry| pull.new.has(path, entry))
    };
    Ok(pull.changed.iter().cloned().partition(is_covered))
}

/// All that one or more of `changes`, made one after another, can turn one of `start` into.
fn reachable(start: &[Option<Entry>], changes: &[&Change]) -> HashSet<Option<Entry>> {
    let mut reached = HashSet::new();
    let mut to_follow = start.to_vec();
    while let Some(entry) = to_follow.pop() {
        for change in changes.iter().filter(|change| change.before == entry) {
            if reached.insert(change.after) {
                to_follow.push(change.after);
            }
        }
    }
    reached
}
