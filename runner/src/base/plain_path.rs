//! A place for a workspace that is below no hidden folder.
//!
//! The usual store is below `.local`, and many programs refuse or pass over a file whose path has such a name in it.
//! Where a workspace cannot be mounted at the project's path, it is moved here for the length of its run.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{MetadataExt, symlink},
    path::{Path, PathBuf},
};

use rustix::{
    fs::{CWD, RenameFlags, renameat_with},
    process::geteuid,
};

use super::{files, log::OrLog};

/// Unlike `/tmp`, this outlasts a restart, so that the work of a run which that killed can be recovered.
pub(crate) const PARENT: &str = "/var/tmp";
const PREFIX: &str = "terrarium-work-";
/// The link to it in its run's own folder.
const LINK: &str = "moved-to";

pub(crate) struct PlainFolder {
    pub(crate) path: PathBuf,
    /// systemd removes old files from `/var/tmp`, but leaves a folder alone while that is locked.
    _lock: File,
}

impl PlainFolder {
    /// Makes one for the run whose own folder is `scratch`, if a folder can be renamed from there to it.
    ///
    /// `name` is the run's alone for as long as `scratch` is there, so whatever has that name was left by a dead one.
    pub(crate) fn make(scratch: &Path, name: &str) -> Option<Self> {
        let new = scratch.join("plain");
        let path = Path::new(PARENT).canonicalize().ok()?.join(format!("{PREFIX}{name}"));
        let link = scratch.join(LINK);
        files::remove(&link).and_then(|()| symlink(&path, &link)).ok()?;
        files::make_private(&new).and_then(|()| remove_if_ours(&path)).ok()?;
        let lock = files::lock_shared(&new, "a cleaner of old files").ok()?;
        renameat_with(CWD, &new, CWD, &path, RenameFlags::NOREPLACE).ok()?;
        Some(Self { path, _lock: lock })
    }
}

fn remove_if_ours(path: &Path) -> io::Result<()> {
    let is_ours = path.symlink_metadata().is_ok_and(|found| found.uid() == geteuid().as_raw());
    if is_ours { files::remove(path) } else { Ok(()) }
}

/// Removes `scratch`, which is a run's own folder, and the plain folder that it has.
pub(crate) fn remove_with(scratch: &Path) -> io::Result<()> {
    if let Ok(path) = fs::read_link(scratch.join(LINK)) {
        remove_if_ours(&path).or_log("remove a run's workspace");
    }
    files::remove(scratch)
}

/// Whether `path` is in the one of some run.
pub(crate) fn holds(path: &Path) -> bool {
    path.strip_prefix(PARENT).is_ok_and(|below| files::bytes(below).starts_with(PREFIX.as_bytes()))
}

/// The first name on the way to `path` that begins with a dot.
pub(crate) fn hidden_name_in(path: &Path) -> Option<&Path> {
    path.iter().map(Path::new).find(|name| files::bytes(name).starts_with(b"."))
}
