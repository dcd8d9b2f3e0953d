//! A place for a workspace that is below no hidden folder.
//!
//! The usual store is below `.local`, and many programs refuse or pass over a file whose path has such a name in it.
//! Where a workspace cannot be mounted at the project's path, it is moved here for the length of its run.

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::{files, log::OrLog};

/// Unlike `/tmp`, this outlasts a restart, so that the work of a run which that killed can be recovered.
pub(crate) const PARENT: &str = "/var/tmp";
const PREFIX: &str = "terrarium-work-";

pub(crate) struct PlainFolder {
    pub(crate) path: PathBuf,
    /// systemd removes old files from `/var/tmp`, but leaves a folder alone while that is locked.
    _lock: File,
}

impl PlainFolder {
    /// Makes the one of the run whose own folder is `scratch`, if a folder can be renamed from there to it.
    pub(crate) fn make(scratch: &Path) -> Option<Self> {
        let (new, path) = (scratch.join("plain"), path_for(scratch)?);
        files::make_private(&new).ok()?;
        let lock = files::lock_shared(&new, "a cleaner of old files").ok()?;
        renameat_with(CWD, &new, CWD, &path, RenameFlags::NOREPLACE).ok()?;
        Some(Self { path, _lock: lock })
    }
}

fn path_for(scratch: &Path) -> Option<PathBuf> {
    let parent = Path::new(PARENT).canonicalize().ok()?;
    Some(parent.join(format!("{PREFIX}{}", scratch.file_name()?.display())))
}

/// Removes the one of the run whose own folder is `scratch`, if it has one.
pub(crate) fn remove_of(scratch: &Path) {
    if let Some(path) = path_for(scratch) {
        files::remove(&path).or_log("remove a run's workspace");
    }
}

/// Whether `path` is in the one of some run.
pub(crate) fn holds(path: &Path) -> bool {
    path.strip_prefix(PARENT).is_ok_and(|below| files::bytes(below).starts_with(PREFIX.as_bytes()))
}

/// The first name on the way to `path` that begins with a dot.
pub(crate) fn hidden_name_in(path: &Path) -> Option<&Path> {
    path.iter().map(Path::new).find(|name| files::bytes(name).starts_with(b"."))
}
