//! The mtimes that a workspace's files need, so that no build tool takes a carried output for fresh when it is not.

use terrarium_receipt::{Change, EntryKind, Tree};

use super::Carried;

/// By default, a file that is as in the checkout has its mtime from there, and any other has the current time.
#[derive(Clone, Copy, Default)]
pub(super) struct Dates {
    /// Whether every file gets the current time, so that build tools make everything again.
    pub(super) are_all_new: bool,
    /// The mtime, in place of the checkout's, of every file that is as there.
    pub(super) of_the_source: Option<i128>,
    /// When the newest cache was filled. No earlier time can stand for the current one.
    pub(super) newest_cache: i128,
}

impl Dates {
    /// For a workspace that holds `tree` and `carried`. If it is `moved`, it is not at the path of the `checkout`.
    ///
    /// Build tools compare the mtimes of the files that they read last time. A new link shows them the old mtime of its
    /// target, and a file that came or went may show them nothing.
    pub(super) fn of(checkout: &Tree, tree: &Tree, carried: &[Carried], moved: bool) -> Self {
        if carried.is_empty() {
            return Self::default();
        }
        let changes = checkout.diff(tree);
        let is_link = |change: &Change| change.after.is_some_and(|entry| entry.kind == EntryKind::Link);
        let came_or_went = |change: &Change| change.before.is_none() || change.after.is_none();
        let builds = || carried.iter().filter(|carried| carried.rebuild);
        let names_another_path =
            moved && builds().any(|build| build.cached.is_none() && build.source_date.is_none());
        let may_miss_a_file = builds().next().is_some() && changes.iter().any(came_or_went);
        let caches = carried.iter().filter_map(|carried| carried.cached.as_ref());
        Self {
            are_all_new: changes.iter().any(is_link) || names_another_path || may_miss_a_file,
            of_the_source: builds().find_map(|build| build.source_date),
            newest_cache: caches.map(|cache| cache.filled_at.0).max().unwrap_or(0),
        }
    }
}
