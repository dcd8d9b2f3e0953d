//! Whether anything in a folder has changed since some time, by its ctimes alone.

use std::{
    os::fd::{AsFd, BorrowedFd},
    path::Path,
};

use rustix::fs::CWD;
use terrarium_receipt::TreePath;

use crate::{
    Context, Error, Result,
    base::{
        files::{self, Stamp},
        parallel,
    },
    content::index::Fence,
};

/// Running the tests rewrites these among installed packages. What they hold is keyed by the files that it was made from.
const CACHES: [&[u8]; 5] = [b"__pycache__", b".cache", b".vite", b".vite-temp", b".vitest"];

/// Looks for a change since `fence`. Finding one is an error, which ends the search on every thread.
pub(super) struct ChangeWatch {
    pub(super) fence: Fence,
    /// Whether to pass over the [`CACHES`], and new hard links, as an install elsewhere makes them.
    pub(super) is_lenient: bool,
}

impl ChangeWatch {
    /// Whether anything at or below `path` has changed, or `path` is gone.
    pub(super) fn sees_a_change_in(&self, path: &Path) -> bool {
        let Ok(is_folder) = self.is_unchanged_folder(CWD, files::bytes(path)) else { return true };
        is_folder && parallel::spread(true, || self.below(CWD, files::bytes(path), 0)).is_err()
    }

    /// Says whether `name` is a folder.
    fn is_unchanged_folder(&self, parent: BorrowedFd<'_>, name: &[u8]) -> Result<bool> {
        let stat = files::lstat(parent, name).map_err(|_| Error::refused("gone"))?;
        let (stamp, is_folder) = (Stamp::of(&stat), files::kind(&stat).is_dir());
        let has_a_new_cache = || {
            let is_new = |cache: &&[u8]| {
                files::lstat(parent, &files::join(name, cache))
                    .is_ok_and(|it| Stamp::of(&it).ctime >= self.fence.0)
            };
            CACHES.iter().any(is_new)
        };
        let is_harmless =
            || if is_folder { has_a_new_cache() } else { stat.st_nlink > 1 && stamp.mtime < self.fence.0 };
        if stamp.ctime < self.fence.0 || (self.is_lenient && is_harmless()) {
            Ok(is_folder)
        } else {
            Err(Error::refused("changed"))
        }
    }

    fn below(&self, parent: BorrowedFd<'_>, name: &[u8], depth: usize) -> Result<()> {
        if depth > TreePath::MAX_DEPTH {
            return Err(Error::refused("too deep"));
        }
        // What cannot be opened here cannot be opened in the sandbox either.
        let Ok(folder) = files::open_folder(parent, name) else { return Ok(()) };
        let mut inner = Vec::new();
        for name in files::names(&folder).cannot("read")? {
            let is_a_cache = self.is_lenient && CACHES.contains(&&*name);
            if !is_a_cache && self.is_unchanged_folder(folder.as_fd(), &name)? {
                inner.push(name);
            }
        }
        parallel::map(inner, |name| self.below(folder.as_fd(), &name, depth + 1)).map(drop)
    }
}
