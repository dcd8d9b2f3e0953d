//! An open folder, and what can be done in it without following a link.

use std::{
    fs::File,
    io::{self, ErrorKind},
    os::fd::OwnedFd,
    path::Path,
};

use rustix::{
    fs::{self, AtFlags, Dir, FileType, Mode, OFlags, RenameFlags, Stat},
    io::Errno,
};
use terrarium_receipt::{Digest, Entry, EntryKind, Hasher};

use super::step;

const FOLDER: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

pub(super) struct Folder(OwnedFd);

/// What a name stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Found {
    Nothing,
    Leaf(Entry),
    Folder,
    /// A socket, a pipe or a device.
    Special,
}

impl Found {
    pub(super) fn entry(self) -> Option<Entry> {
        if let Self::Leaf(entry) = self { Some(entry) } else { None }
    }
}

impl Folder {
    /// Opens `path`, and waits until no other `apply` has it.
    pub(super) fn lock(path: &Path) -> io::Result<Self> {
        let folder = std::fs::File::from(fs::open(path, FOLDER, Mode::empty())?);
        crate::base::waiting::lock(&folder, "another `apply` to this folder")?;
        Ok(Self(folder.into()))
    }

    pub(super) fn inode(&self) -> io::Result<u64> {
        Ok(fs::fstat(&self.0)?.st_ino)
    }

    /// The folder called `name`, unless that is missing, a file or a link.
    pub(super) fn child(&self, name: &[u8]) -> io::Result<Option<Self>> {
        match fs::openat(&self.0, name, FOLDER, Mode::empty()) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
            opened => Ok(Some(Self(opened?))),
        }
    }

    /// The folder that holds `path`, and the last name, if only folders lead there.
    pub(super) fn parent<'a>(&self, path: &'a [u8]) -> io::Result<Option<(Self, &'a [u8])>> {
        let mut names = path.split(|byte| *byte == b'/');
        let last = names.next_back().unwrap_or_default();
        let mut folder = Self(self.0.try_clone()?);
        for name in names {
            let Some(child) = folder.child(name)? else { return Ok(None) };
            folder = child;
        }
        Ok(Some((folder, last)))
    }

    pub(super) fn stat(&self, name: &[u8]) -> io::Result<Option<Stat>> {
        match fs::statat(&self.0, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => Ok(None),
            stat => Ok(Some(stat?)),
        }
    }

    pub(super) fn read_entry(&self, name: &[u8]) -> io::Result<Found> {
        let Some(stat) = self.stat(name)? else { return Ok(Found::Nothing) };
        Ok(match FileType::from_raw_mode(stat.st_mode) {
            FileType::Directory => Found::Folder,
            FileType::Symlink => {
                let target = fs::readlinkat(&self.0, name, Vec::new())?;
                Found::Leaf(Entry { kind: EntryKind::Link, digest: Digest::of(target.as_bytes()) })
            }
            FileType::RegularFile => {
                let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
                let mut hasher = Hasher::default();
                io::copy(&mut File::from(fs::openat(&self.0, name, flags, Mode::empty())?), &mut hasher)?;
                let kind = if stat.st_mode & 0o100 == 0 { EntryKind::File } else { EntryKind::Executable };
                Found::Leaf(Entry { kind, digest: hasher.finish() })
            }
            _ => Found::Special,
        })
    }

    fn names(&self) -> io::Result<Vec<Vec<u8>>> {
        let names = Dir::read_from(&self.0)?.map(|entry| Ok(entry?.file_name().to_bytes().to_vec()));
        names.filter(|name| !matches!(name.as_deref(), Ok(b"." | b".."))).collect()
    }

    /// The first file in the folder `name`, at any depth, that is not `known`. Paths begin with `path`.
    pub(super) fn stranger(
        &self,
        name: &[u8],
        path: &[u8],
        known: &impl Fn(&[u8]) -> bool,
    ) -> io::Result<Option<Vec<u8>>> {
        let Some(folder) = self.child(name)? else { return Ok((!known(path)).then(|| path.to_vec())) };
        for name in folder.names()? {
            if let Some(found) = folder.stranger(&name, &[path, b"/", &name].concat(), known)? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// Makes a file that is not there yet. The umask applies to `mode`.
    pub(super) fn create(&self, name: &[u8], mode: u32) -> io::Result<File> {
        step()?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        Ok(fs::openat(&self.0, name, flags, Mode::from_raw_mode(mode))?.into())
    }

    pub(super) fn link(&self, name: &[u8], target: &[u8]) -> io::Result<()> {
        step()?;
        Ok(fs::symlinkat(target, &self.0, name)?)
    }

    /// Makes the folder `name` if nothing has that name, and opens it if it is a folder.
    pub(super) fn make(&self, name: &[u8], mode: u32) -> io::Result<Option<Self>> {
        step()?;
        match fs::mkdirat(&self.0, name, Mode::from_raw_mode(mode)) {
            Ok(()) | Err(Errno::EXIST) => self.child(name),
            Err(error) => Err(error.into()),
        }
    }

    /// Moves `name` to `to`. It is false if there is nothing to move, or the new name is taken.
    pub(super) fn rename(&self, name: &[u8], to: &Self, new_name: &[u8]) -> io::Result<bool> {
        step()?;
        let moved = match fs::renameat_with(&self.0, name, &to.0, new_name, RenameFlags::NOREPLACE) {
            // Some network and FUSE file systems lack the flag.
            Err(Errno::INVAL | Errno::NOSYS) => match to.stat(new_name)? {
                Some(_) => Err(Errno::EXIST),
                None => fs::renameat(&self.0, name, &to.0, new_name),
            },
            moved => moved,
        };
        match moved {
            Ok(()) => Ok(true),
            Err(Errno::EXIST | Errno::NOENT) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    /// Removes the folder at `path` if it is empty and may be removed, and says whether it is gone.
    pub(super) fn remove_if_empty(&self, path: &[u8]) -> io::Result<bool> {
        let Some((folder, name)) = self.parent(path)? else { return Ok(true) };
        step()?;
        Ok(matches!(fs::unlinkat(&folder.0, name, AtFlags::REMOVEDIR), Ok(()) | Err(Errno::NOENT)))
    }

    /// Removes `name` and all that it holds.
    pub(super) fn remove_all(&self, name: &[u8]) -> io::Result<()> {
        let mut flags = AtFlags::empty();
        if let Some(folder) = self.child(name)? {
            folder.names()?.iter().try_for_each(|name| folder.remove_all(name))?;
            flags = AtFlags::REMOVEDIR;
        }
        step()?;
        match fs::unlinkat(&self.0, name, flags) {
            Err(Errno::NOENT) => Ok(()),
            removed => Ok(removed?),
        }
    }

    /// Makes the names in this folder durable, on file systems that can.
    pub(super) fn sync(&self) -> io::Result<()> {
        step()?;
        match fs::fsync(&self.0).map_err(io::Error::from) {
            Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported) => Ok(()),
            synced => synced,
        }
    }

    /// Makes the whole file system durable.
    pub(super) fn sync_everything(&self) -> io::Result<()> {
        step()?;
        Ok(fs::syncfs(&self.0)?)
    }
}

/// The folders above `path`, from the top, without the root.
pub(super) fn above(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    path.iter().enumerate().filter(|(_, byte)| **byte == b'/').map(|(end, _)| &path[..end])
}
