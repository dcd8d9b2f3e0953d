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

    /// Dates those of the files that `tree` has, in the folder `root` that has just been filled with it.
    ///
    /// Only the order is the child's. Each gets nearly the present time, so that no old build looks newer.
    pub(crate) fn restore(&self, tree: &Tree, root: &Path) -> Result<()> {
        let now = files::now();
        for (written_together, earlier_by) in self.0.chunk_by(|one, other| one.0 == other.0).zip(0..) {
            for (_, change) in
                written_together.iter().filter(|(_, it)| tree.entry(it.path.as_bytes()) == it.after)
            {
                let file = root.join(files::path(change.path.as_bytes()));
                match set_mtime(CWD, files::bytes(&file), Some(now - earlier_by)) {
                    // An overlay's own folder lacks a file that is as the checkout has it.
                    Err(rustix::io::Errno::NOENT) => {}
                    dated => dated.at("date", &file)?,
                }
            }
        }
        Ok(())
    }
}
