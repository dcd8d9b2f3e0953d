//! The mtimes that a workspace's files need, so that no build tool takes a carried output for fresh when it is not.

use std::fs;

use rustix::fs::CWD;
use terrarium_receipt::{Change, EntryKind, Tree, TreePath};

use super::{Carried, Workspace, sync::set_mtime};
use crate::{
    Context, Result,
    base::files::{self, Stamp},
    content::index::Fence,
    host::snapshot::refresh_index,
};

/// The nanoseconds over which files are spread to show their order.
pub(crate) const ROOM_FOR_DATES: i128 = 100_000_000;

/// Gives each of `files` a date in the order of its key. Those with the same key get the same date.
///
/// The first date is `steps_before` steps after `start`. A step is a millisecond where there is room for that, since
/// many tools round an mtime to a millisecond, or to a float.
pub(super) fn spread_in_time<K: Ord, T>(
    files: &mut [(K, T)],
    start: Fence,
    steps_before: i128,
) -> Vec<(i128, &T)> {
    const MILLISECOND: i128 = 1_000_000;
    files.sort_by(|one, other| one.0.cmp(&other.0));
    let groups: Vec<_> = files.chunk_by(|one, other| one.0 == other.0).collect();
    let step = (ROOM_FOR_DATES / (groups.len() as i128 + 1)).clamp(1, MILLISECOND);
    let mut dated = Vec::new();
    for (group, steps) in groups.into_iter().zip(steps_before..) {
        dated.extend(group.iter().map(|(_, file)| (start.0 + steps * step, file)));
    }
    dated
}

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
    /// target, and a file that came or went may show them nothing. cargo does not know what a build script or a macro has read.
    /// It may have read what a setup made, so a cached build is stale if it is from before that setup `installed` its files.
    pub(super) fn of(
        checkout: &Tree,
        tree: &Tree,
        carried: &[Carried],
        moved: bool,
        installed: Option<Fence>,
    ) -> Self {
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
        let is_not_rust = |change: &Change| !change.path.as_bytes().ends_with(b".rs");
        let cargo_may_miss_a_file =
            builds().any(|build| build.relative().ends_with("target")) && changes.iter().any(is_not_rust);
        let is_before_the_setup = |build: &Carried| {
            build
                .cached
                .as_ref()
                .zip(installed)
                .is_some_and(|(cache, installed)| cache.filled_at.0 <= installed.0)
        };
        let caches = carried.iter().filter_map(|carried| carried.cached.as_ref());
        Self {
            are_all_new: changes.iter().any(is_link)
                || names_another_path
                || may_miss_a_file
                || cargo_may_miss_a_file
                || builds().any(is_before_the_setup),
            of_the_source: builds().find_map(|build| build.source_date),
            newest_cache: caches.map(|cache| cache.filled_at.0).max().unwrap_or(0),
        }
    }
}

/// It is a copy, and every process in it is dead.
impl Workspace<'_> {
    /// Gives the present time to each file at or below `paths` whose mtime is before `fence`, as an archive's files may be.
    pub(crate) fn renew_dates(&self, paths: &[TreePath], fence: Fence) -> Result<()> {
        let now = files::now();
        let mut pending: Vec<_> =
            paths.iter().map(|path| self.folder().join(files::path(path.as_bytes()))).collect();
        while let Some(path) = pending.pop() {
            let Ok(stat) = files::lstat(CWD, files::bytes(&path)) else { continue };
            if files::kind(&stat).is_dir() {
                pending.extend(fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path()));
            } else if Stamp::of(&stat).mtime < fence.0 {
                set_mtime(CWD, files::bytes(&path), Some(now)).at("date", &path)?;
            }
        }
        Ok(())
    }

    /// Makes every file of `tree` older than the `installed` files of a cached setup, as a real run of it would.
    ///
    /// That setup `began` at least [`ROOM_FOR_DATES`] before it made anything. The files that are newer are moved into that
    /// time, in their own order. If they must `keep_their_dates`, the installed files are made newer instead.
    pub(crate) fn date_as_after_a_setup(
        &self,
        tree: &Tree,
        (installed, began): (&[TreePath], Fence),
        keep_their_dates: bool,
    ) -> Result<()> {
        let file_at = |path: &TreePath| self.folder().join(files::path(path.as_bytes()));
        let if_newer = |change: &Change| {
            let mtime = Stamp::of(&files::lstat(CWD, files::bytes(&file_at(&change.path))).ok()?).mtime;
            (mtime > began.0).then(|| (mtime, change.path.clone()))
        };
        let mut newer: Vec<_> = Tree::default().diff(tree).iter().filter_map(if_newer).collect();
        if newer.is_empty() {
            return Ok(());
        }
        if keep_their_dates {
            files::let_the_clock_tick();
            return self.renew_dates(installed, Fence::now());
        }
        for (date, path) in spread_in_time(&mut newer, began, 1) {
            let file = file_at(path);
            set_mtime(CWD, files::bytes(&file), Some(date)).at("date", &file)?;
        }
        // git's index has the old date of a file that is as in the checkout. No program has run here yet.
        let snapshot = self.context.snapshot;
        let is_the_users =
            |path: &TreePath| snapshot.tree.entry(path.as_bytes()) == tree.entry(path.as_bytes());
        if snapshot.git.is_some() && newer.iter().any(|(_, path)| is_the_users(path)) {
            refresh_index(self.folder());
        }
        Ok(())
    }
}
