//! Whether an open file lies inside the write grants.

use std::{
    fs,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
};

use rustix::io::Errno;

use super::caller::path_of;
use crate::{Access, Plan};

/// The canonical paths of the write grants.
pub(super) struct Writable(Vec<PathBuf>);

impl Writable {
    pub(super) fn of(plan: &Plan) -> Self {
        let grants = plan.grants.iter().filter(|grant| grant.access == Access::Write);
        Self(grants.filter_map(|grant| fs::canonicalize(&grant.path).ok()).collect())
    }

    /// Landlock lets no file be moved or linked into the grants or out of them, so the answer stays true.
    pub(super) fn has(&self, place: &Path) -> bool {
        self.0.iter().any(|grant| place.starts_with(grant))
    }
}

/// Where the kernel says that `file` is now. A pipe or a socket has a name that is no absolute path.
pub(super) fn place_of(file: &OwnedFd) -> Result<PathBuf, Errno> {
    fs::read_link(path_of(file)).map_err(|_| Errno::NAMETOOLONG)
}
