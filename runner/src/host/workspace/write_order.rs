//! The order of the times of a child's changed files. Without it, `make` would generate again what the child has.

use std::path::Path;

use rustix::fs::CWD;
use terrarium_receipt::{Change, Tree};

use super::sync::set_mtime;
use crate::{
    Context, Result,
    base::files::{self, Stamp},
};

/// Each written file with its mtime, newest first.
#[derive(Default)]
pub(crate) struct WriteOrder(Vec<(i128, Change)>);

impl WriteOrder {
    /// `changes` were read from the folder `root`, and every process is dead.
    pub(crate) fn of(changes: &[Change], root: &Path) -> Self {
        let dated = |change: &Change| {
            let stat =
                files::lstat(CWD, files::bytes(&root.join(files::path(change.path.as_bytes())))).ok()?;
            Some((Stamp::of(&stat).mtime, change.clone()))
        };
        let mut files: Vec<_> =
            changes.iter().filter(|change| change.after.is_some()).filter_map(dated).collect();
        files.sort_by_key(|(mtime, _)| std::cmp::Reverse(*mtime));
        Self(files)
    }

    /// Dates the files in which `tree` differs from the user's `checkout`, in the folder `root` that has just been
    /// filled with it.
    ///
    /// Only the order is the child's. Each gets nearly the present time, so that no old build looks newer. The files
    /// of earlier runs, such as a loop's workers, come before those, and none of them is newer than another.
    pub(crate) fn restore(&self, checkout: &Tree, tree: &Tree, root: &Path) -> Result<()> {
        let now = files::now();
        let before_the_child = now - self.0.len() as i128;
        for change in checkout.diff(tree).iter().filter(|change| change.after.is_some()) {
            date(change, root, before_the_child)?;
        }
        for (written_together, earlier_by) in self.0.chunk_by(|one, other| one.0 == other.0).zip(0..) {
            for (_, change) in
                written_together.iter().filter(|(_, it)| tree.entry(it.path.as_bytes()) == it.after)
            {
                date(change, root, now - earlier_by)?;
            }
        }
        Ok(())
    }
}

fn date(change: &Change, root: &Path, mtime: i128) -> Result<()> {
    let file = root.join(files::path(change.path.as_bytes()));
    match set_mtime(CWD, files::bytes(&file), Some(mtime)) {
        // An overlay's own folder lacks a file that is as the checkout has it.
        Err(rustix::io::Errno::NOENT) => Ok(()),
        dated => dated.at("date", &file),
    }
}
