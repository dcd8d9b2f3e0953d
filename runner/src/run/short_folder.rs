//! The `TMPDIR` of the portable tier.
//!
//! The path of a Unix socket has at most 107 bytes, and a folder in the store would leave too few of them. So it is
//! made in the system's folder for temporary files. A link in the run's own folder leads to it, for when the runner dies.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use rustix::fs::{StatVfsMountFlags, statvfs};
use terrarium_policies::Host;

use crate::base::{files, log::OrLog};

const LINK: &str = "tmpdir";
const LONGEST_PARENT: usize = 36;
/// `/tmp` is often in memory, where a build's files would not count against the `memory` limit.
const SYSTEM_FOLDERS: [&str; 2] = ["/var/tmp", "/tmp"];

/// It is removed when it is dropped.
pub(super) struct ShortFolder {
    pub(super) path: PathBuf,
    scratch: PathBuf,
}

impl ShortFolder {
    /// Makes one for the run whose own folder is `scratch`, unless the host has no place that is fit for it.
    pub(super) fn make(scratch: &Path, source: &Path, host: &Host) -> Option<Self> {
        let parents = host.var("TMPDIR").map(Path::new).into_iter().chain(SYSTEM_FOLDERS.map(Path::new));
        let is_fit = |parent: &PathBuf| {
            let runs_programs =
                statvfs(parent).is_ok_and(|fs| !fs.f_flag.contains(StatVfsMountFlags::NOEXEC));
            parent.as_os_str().len() <= LONGEST_PARENT && !parent.starts_with(source) && runs_programs
        };
        let mut builder = tempfile::Builder::new();
        builder.prefix("ter-").permissions(Permissions::from_mode(0o700));
        let mut parents = parents.filter_map(|parent| parent.canonicalize().ok()).filter(is_fit);
        let folder = parents.find_map(|parent| builder.tempdir_in(parent).ok())?;
        symlink(folder.path(), scratch.join(LINK)).ok()?;
        // A program can open the folder that it is granted to other users, so that lies in one which it cannot.
        Some(Self { path: folder.keep().join("t"), scratch: scratch.to_owned() })
    }

    /// Removes that of the run whose own folder is `scratch`, if it has one.
    pub(super) fn remove_of(scratch: &Path) {
        let link = scratch.join(LINK);
        if let Ok(folder) = fs::read_link(&link) {
            files::remove(&folder).or_log("remove a step's TMPDIR");
            fs::remove_file(link).or_log("remove the link to a step's TMPDIR");
        }
    }
}

impl Drop for ShortFolder {
    fn drop(&mut self) {
        Self::remove_of(&self.scratch);
    }
}
