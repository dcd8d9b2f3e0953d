//! Making a folder hold exactly a tree, whatever it held before.

use std::{
    fs::File,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use rustix::fs::{
    AtFlags, CWD, Mode, OFlags, Stat, Timespec, Timestamps, UTIME_NOW, UTIME_OMIT, fchmod, flistxattr, fstat,
    ioctl_getflags, mkdirat, openat, symlinkat, utimensat,
};
use terrarium_receipt::{Entry, EntryKind, Node, Tree};

use crate::{
    Cancel, Context, Result,
    base::{
        files::{self, Stamp},
        parallel,
        progress::{Chore, Observer},
    },
    content::{
        index::{Content, Fence, Folder, Index, Item, Leaf},
        objects::Objects,
    },
};

pub(super) const FOLDER_MODE: u32 = 0o755;
const FS_CASEFOLD_FL: u32 = 0x4000_0000;

pub(super) struct Sync<'a> {
    pub(super) objects: &'a Objects,
    pub(super) cancel: &'a Cancel,
    pub(super) observer: &'a dyn Observer,
    /// The source's mtimes. A file that is not as in the source gets the current time, so that no
    /// build tool takes an old output for fresh. With `None`, every file does.
    pub(super) source: Option<&'a Folder>,
    /// The mtime, in place of the source's, of every file that is as in the source.
    pub(super) source_date: Option<i128>,
    /// A file that is to have the current time may keep any from this one on.
    pub(super) recent: Fence,
}

/// One folder, as it is wanted and as it is known.
#[derive(Clone, Copy)]
struct Level<'a> {
    wanted: Option<&'a Tree>,
    known: Option<&'a Folder>,
    fence: Fence,
    source: Option<&'a Folder>,
    strays: Strays<'a>,
    /// How many files have been written, and how many are wanted in all.
    written: (&'a AtomicU64, u64),
}

/// What to delete, of the things that are not wanted.
#[derive(Clone, Copy)]
pub(super) enum Strays<'a> {
    All,
    /// All but what lies at these paths, in folders that are wanted.
    AllBut(&'a [PathBuf]),
    /// Those in this tree.
    In(Option<&'a Tree>),
}

impl Sync<'_> {
    /// Brings `root` to `wanted`. A file for which `known` vouches is left as it is.
    /// Gives the new stamps, and how many files it had to write or read.
    pub(super) fn run(
        &self,
        root: &Path,
        wanted: &Tree,
        known: &Index,
        strays: Strays<'_>,
    ) -> Result<(Index, u64)> {
        let (files, written) = (wanted.count(), AtomicU64::new(0));
        let level = Level {
            wanted: Some(wanted),
            known: Some(&known.root),
            fence: known.fence,
            source: self.source,
            strays,
            written: (&written, files),
        };
        let root = parallel::spread(files >= parallel::WORTH_THREADS, || {
            self.folder(CWD, files::bytes(root), root, level)
        })?;
        Ok((Index { fence: Fence::now(), files, bytes: 0, root }, written.into_inner()))
    }

    fn folder(&self, parent: BorrowedFd<'_>, name: &[u8], shown: &Path, level: Level<'_>) -> Result<Folder> {
        let (folder, present) = open_or_make(parent, name, level.strays).at("make", shown)?;
        let wanted = level.wanted.into_iter().flat_map(Tree::nodes);
        let inner = |name: &[u8]| Level {
            wanted: level.wanted.and_then(|tree| tree.folder(name)),
            known: level.known.and_then(|known| known.folder(name)),
            fence: level.fence,
            written: level.written,
            source: level.source.and_then(|source| source.folder(name)),
            strays: match level.strays {
                Strays::In(tree) => Strays::In(tree.and_then(|tree| tree.folder(name))),
                all => all,
            },
        };
        for name in present.iter().filter(|name| level.wanted.and_then(|tree| tree.node(name)).is_none()) {
            let shown = shown.join(files::path(name));
            match level.strays {
                Strays::In(tree) if tree.and_then(|tree| tree.entry(name)).is_none() => {
                    if tree.and_then(|tree| tree.folder(name)).is_some() {
                        self.folder(folder.as_fd(), name, &shown, inner(name))?;
                        let _ = rustix::fs::unlinkat(&folder, &**name, AtFlags::REMOVEDIR);
                    }
                }
                Strays::AllBut(spared) if spared.contains(&shown) => {}
                _ => files::remove_at(&folder, name).at("remove", &shown)?,
            }
        }
        let items = parallel::map(wanted.collect(), |(name, node)| -> Result<_> {
            let content = match node {
                Node::Folder(_) => Content::Folder(self.folder(
                    folder.as_fd(),
                    name,
                    &shown.join(files::path(name)),
                    inner(name),
                )?),
                Node::Leaf(entry) => {
                    let is_present = present.binary_search_by(|present| (**present).cmp(name)).is_ok();
                    let stat = is_present.then(|| files::lstat(&folder, name).ok()).flatten();
                    Content::Leaf(self.leaf(folder.as_fd(), name, *entry, stat, shown, level)?)
                }
            };
            Ok(Item { name: name.into(), ignored: false, content })
        })?;
        let stamp = Stamp::of(&fstat(&folder).at("read", shown)?);
        Ok(Folder { items, stamp, ..Folder::default() })
    }

    fn leaf(
        &self,
        folder: BorrowedFd<'_>,
        name: &[u8],
        entry: Entry,
        present: Option<Stat>,
        shown: &Path,
        level: Level<'_>,
    ) -> Result<Leaf> {
        let mtime = level.source.and_then(|source| source.leaf(name)).filter(|leaf| leaf.entry() == entry);
        let mtime = mtime.map(|leaf| self.source_date.unwrap_or(leaf.stamp.mtime));
        let known = level.known.and_then(|known| known.leaf(name));
        // A stamp that is too new to prove anything is borne out by reading, which does not renew it.
        let bears_out = |known: &Leaf, stat: &Stat| {
            known.stamp == Stamp::of(stat) && holds(folder, name, entry) && {
                level.written.0.fetch_add(1, Relaxed);
                true
            }
        };
        let intact = known.zip(present).filter(|(known, stat)| {
            known.entry() == entry && (level.fence.vouches(known, stat) || bears_out(known, stat))
        });
        if let Some((known, _)) = intact
            && mtime.map_or(known.stamp.mtime >= self.recent.0, |mtime| mtime == known.stamp.mtime)
        {
            return Ok(*known);
        }
        let shown = shown.join(files::path(name));
        self.observer.progress(Chore::Copying, level.written.0.fetch_add(1, Relaxed) + 1, level.written.1);
        if intact.is_none() {
            self.cancel.check()?;
            if present.is_some() {
                files::remove_at(folder, name).at("remove", &shown)?;
            }
            write_leaf(self.objects, folder, name, entry, &shown)?;
        }
        set_mtime(folder, name, mtime).at("date", &shown)?;
        Ok(Leaf::new(entry, &files::lstat(folder, name).at("read", &shown)?))
    }
}

fn mode_of(entry: Entry) -> u32 {
    if entry.kind == EntryKind::Executable { 0o755 } else { 0o644 }
}

/// Whether `name` is a file just as [`write_leaf`] would make it.
fn holds(folder: BorrowedFd<'_>, name: &[u8], entry: Entry) -> bool {
    let Ok((stat, mut file)) = files::open_file(folder, name).and_then(|file| Ok((fstat(&file)?, file)))
    else {
        return false;
    };
    entry.kind != EntryKind::Link
        && files::kind(&stat).is_file()
        && stat.st_nlink == 1
        && is_plain(file.as_fd(), mode_of(entry))
        && files::copy_hashing(&mut file, &mut std::io::sink(), stat.st_size as u64)
            .is_ok_and(|digest| digest == entry.digest)
}

/// Writes a file or link where there is none.
pub(super) fn write_leaf(
    objects: &Objects,
    folder: BorrowedFd<'_>,
    name: &[u8],
    entry: Entry,
    shown: &Path,
) -> Result<()> {
    if entry.kind == EntryKind::Link {
        return symlinkat(objects.read(entry.digest)?, folder, name).at("make the link", shown);
    }
    let mode = Mode::from_raw_mode(mode_of(entry));
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    objects.copy_to(entry.digest, &mut File::from(openat(folder, name, flags, mode).at("write", shown)?))
}

/// With `None`, the current time.
pub(super) fn set_mtime(folder: BorrowedFd<'_>, name: &[u8], mtime: Option<i128>) -> rustix::io::Result<()> {
    const SECOND: i128 = 1_000_000_000;
    let last_modification = match mtime {
        Some(time) => {
            Timespec { tv_sec: time.div_euclid(SECOND) as i64, tv_nsec: time.rem_euclid(SECOND) as i64 }
        }
        None => Timespec { tv_sec: 0, tv_nsec: UTIME_NOW },
    };
    let times = Timestamps { last_access: Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT }, last_modification };
    utimensat(folder, name, &times, AtFlags::SYMLINK_NOFOLLOW)
}

/// Opens a folder and lists it. Anything else in its place is replaced.
pub(super) fn open_or_make(
    parent: BorrowedFd<'_>,
    name: &[u8],
    strays: Strays<'_>,
) -> std::io::Result<(OwnedFd, Vec<Box<[u8]>>)> {
    match files::open_folder(parent, name) {
        Ok(folder) if matches!(strays, Strays::In(_)) || is_plain(folder.as_fd(), FOLDER_MODE) => {
            // An mtime that a program chose differs from the ctime, and must not reach the next run.
            let stat = fstat(&folder)?;
            if (stat.st_mtime, stat.st_mtime_nsec) != (stat.st_ctime, stat.st_ctime_nsec) {
                set_mtime(parent, name, None)?;
            }
            let names = files::names(&folder)?;
            return Ok((folder, names));
        }
        Err(rustix::io::Errno::NOENT) => {}
        _ => files::remove_at(parent, name)?,
    }
    mkdirat(parent, name, Mode::from_raw_mode(FOLDER_MODE))?;
    let folder = files::open_folder(parent, name)?;
    fchmod(&folder, Mode::from_raw_mode(FOLDER_MODE))?;
    Ok((folder, Vec::new()))
}

/// Whether it is as it was made. A mode, an attribute or a flag could carry over a child's doing.
pub(super) fn is_plain(opened: BorrowedFd<'_>, mode: u32) -> bool {
    let mut attributes = [0; 256];
    let only_labels = flistxattr(opened, &mut attributes[..]).map_or_else(
        |error| error == rustix::io::Errno::NOTSUP,
        |length| {
            attributes[..length]
                .split(|byte| *byte == 0)
                .all(|name| name.is_empty() || name.starts_with(b"security."))
        },
    );
    only_labels
        && fstat(opened).is_ok_and(|stat| stat.st_mode & 0o7777 == mode)
        && !ioctl_getflags(opened).is_ok_and(|flags| flags.bits() & FS_CASEFOLD_FL != 0)
}
