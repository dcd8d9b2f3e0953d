//! Making a private copy of a folder whose content is not hashed, and bringing that copy back by its stamps.
//!
//! A file of the copy stays only if neither it nor its original has changed since it was made. No program can set a
//! ctime, so nothing that a child did to the copy outlasts the next update.

mod relocation;

use std::{
    fs::File,
    io::{self, Read, Write},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

pub(super) use relocation::Relocation;
use rustix::fs::{CWD, FileType, Mode, OFlags, Stat, fchmod, fstat, mkdirat, openat, readlinkat, symlinkat};
use serde::{Deserialize, Serialize};
use terrarium_receipt::{Digest, TreePath};

use super::sync::{is_plain, set_mtime};
use crate::{
    Cancel, Context, Result,
    base::{
        files::{self, Stamp},
        parallel,
    },
    content::index::{self, Fence},
    host::cache::Original,
};

/// One file or folder, and where its copy is to be.
pub(super) struct Mirror {
    pub(super) from: PathBuf,
    pub(super) to: PathBuf,
    pub(super) relocation: Option<Relocation>,
    /// The mtime of every copied file, in place of its original's.
    pub(super) date: Option<i128>,
    /// The cache that `from` is in.
    pub(super) cache: Option<Original>,
}

/// The stamps of some copies, and of their originals.
#[derive(Default, Serialize, Deserialize)]
struct Record {
    boot: Vec<u8>,
    /// When the first original was looked at, and when the last copy had been made.
    began: Fence,
    ended: Fence,
    /// Each is named by the digest of its mirror's terms.
    tops: Vec<Pair>,
}

#[derive(Serialize, Deserialize)]
struct Pair {
    #[serde(with = "serde_bytes")]
    name: Box<[u8]>,
    original: Stamp,
    /// There is none of what cannot be read, or is no file, link or folder.
    copy: Option<Stamp>,
    /// In byte order of the names.
    inner: Vec<Pair>,
}

/// What an update has done.
#[derive(Default)]
pub(super) struct Updated {
    /// The bytes of all the copies, and of those that were not there before.
    pub(super) bytes: u64,
    pub(super) new_bytes: u64,
    /// Whether a cache was not as it was filled. It has been withdrawn, and its copy is not to be used.
    pub(super) found_damage: bool,
}

impl Mirror {
    pub(super) fn new(from: PathBuf, to: PathBuf) -> Self {
        Self { from, to, relocation: None, date: None, cache: None }
    }

    pub(super) fn of_cache(cache: &Original, path: &Path, to: PathBuf) -> Self {
        Self { cache: Some(cache.clone()), ..Self::new(cache.folder.join(path), to) }
    }

    fn terms(&self) -> Box<[u8]> {
        let terms = (&self.to, self.relocation.as_ref().map(Relocation::terms), self.date);
        Digest::of(format!("{terms:?}")).as_bytes()[..].into()
    }
}

/// Copies everything, in place of whatever is there.
pub(super) fn copy(mirror: &Mirror, cancel: &Cancel) -> Result<()> {
    Copier::new(mirror, &Record::default(), cancel).update_the_top().map(drop)
}

/// Makes each copy hold exactly what its original does. No program may be running in one.
///
/// Their stamps are kept in the file `record`. Without it, everything is copied.
pub(super) fn update(mirrors: &[Mirror], record: Option<&Path>, cancel: &Cancel) -> Result<Updated> {
    let mut updated = Updated::default();
    if mirrors.is_empty() {
        return Ok(updated);
    }
    let boot = files::boot_id();
    let known = record.and_then(index::load::<Record>).filter(|known| known.boot == boot).unwrap_or_default();
    let began = Fence::now();
    let mut tops = Vec::new();
    let mut has_copied = false;
    for mirror in mirrors {
        let copier = Copier::new(mirror, &known, cancel);
        tops.push(copier.update_the_top()?);
        updated.bytes += copier.bytes.into_inner();
        updated.new_bytes += copier.new_bytes.into_inner();
        has_copied |= copier.copied.into_inner();
        if let Some(cache) = mirror.cache.as_ref().filter(|_| copier.has_changed.into_inner()) {
            cache.withdraw()?;
            updated.found_damage = true;
        }
    }
    // A record that is out of date only makes more be copied, so one is not saved for a folder's stamp alone.
    if has_copied {
        files::let_the_clock_tick();
        record.inspect(|path| index::save(path, &Record { boot, began, ended: Fence::now(), tops }));
    }
    Ok(updated)
}

struct Copier<'a> {
    mirror: &'a Mirror,
    known: &'a Record,
    cancel: &'a Cancel,
    bytes: AtomicU64,
    new_bytes: AtomicU64,
    copied: AtomicBool,
    /// Whether some original is gone or unreadable, or is newer than the mirror's cache.
    has_changed: AtomicBool,
}

/// A name in an open folder.
type At<'a> = (BorrowedFd<'a>, &'a [u8]);

impl<'a> Copier<'a> {
    fn new(mirror: &'a Mirror, known: &'a Record, cancel: &'a Cancel) -> Self {
        let (bytes, new_bytes, copied, has_changed) = Default::default();
        Self { mirror, known, cancel, bytes, new_bytes, copied, has_changed }
    }

    fn update_the_top(&self) -> Result<Pair> {
        let name = self.mirror.terms();
        let known = self.known.tops.iter().find(|top| top.name == name);
        let (from, to) = ((CWD, files::bytes(&self.mirror.from)), (CWD, files::bytes(&self.mirror.to)));
        Ok(Pair { name, ..parallel::spread(true, || self.update(from, to, b"", known))? })
    }

    /// `path` leads from the mirror's top to the name.
    fn update(&self, from: At<'_>, to: At<'_>, path: &[u8], known: Option<&Pair>) -> Result<Pair> {
        let mut pair =
            Pair { name: from.1.into(), original: Stamp::default(), copy: None, inner: Vec::new() };
        // What vanishes or is closed to us is left out. If that was a rebuild, a later check sees it.
        let Ok(stat) = files::lstat(from.0, from.1) else { return self.leave_out(pair, to, path) };
        pair.original = Stamp::of(&stat);
        self.bytes.fetch_add(pair.original.size, Relaxed);
        if self.mirror.cache.as_ref().is_some_and(|cache| pair.original.ctime >= cache.filled_at.0) {
            self.has_changed.store(true, Relaxed);
        }
        let present = files::lstat(to.0, to.1).ok().map(|stat| Stamp::of(&stat));
        let is_unchanged = known.zip(present).is_some_and(|(known, present)| {
            let original_is = known.original == pair.original && self.known.began.is_after(&pair.original);
            original_is && known.copy == Some(present) && self.known.ended.is_after(&present)
        });
        if files::kind(&stat).is_dir() {
            return self.folder(pair, &stat, (from, to), path, known.map(|known| (known, is_unchanged)));
        }
        if is_unchanged {
            return Ok(Pair { copy: present, ..pair });
        }
        self.cancel.check()?;
        if present.is_some() {
            files::remove_at(to.0, to.1).at("remove", &self.shown(&self.mirror.to, path))?;
        } else {
            self.new_bytes.fetch_add(pair.original.size, Relaxed);
        }
        match self.copy(from, to, path, &stat).at("copy", &self.shown(&self.mirror.from, path))? {
            Some(copy) => Ok(Pair { copy: Some(copy), ..pair }),
            None => self.leave_out(pair, to, path),
        }
    }

    /// `known` also says whether both folders are as they were, and so have the same names.
    fn folder(
        &self,
        mut pair: Pair,
        stat: &Stat,
        (from, to): (At<'_>, At<'_>),
        path: &[u8],
        known: Option<(&Pair, bool)>,
    ) -> Result<Pair> {
        let is_too_deep = memchr::memchr_iter(b'/', path).count() >= TreePath::MAX_DEPTH;
        let Some(original) = files::open_folder(from.0, from.1).ok().filter(|_| !is_too_deep) else {
            return self.leave_out(pair, to, path);
        };
        let shown = || self.shown(&self.mirror.to, path);
        let (copy, names) = match known {
            Some((known, true)) => {
                let copy = files::open_folder(to.0, to.1).at("open", &shown())?;
                (copy, known.inner.iter().map(|inner| inner.name.clone()).collect())
            }
            _ => {
                let names = files::names(&original).at("read", &self.shown(&self.mirror.from, path))?;
                (folder_with_only(&names, to, stat.st_mode & 0o777 | 0o700).at("make", &shown())?, names)
            }
        };
        pair.inner = parallel::map(names, |name| {
            let inner = known.map_or(&[][..], |(known, _)| &known.inner);
            let known = inner.binary_search_by(|pair| pair.name.cmp(&name)).ok().map(|at| &inner[at]);
            self.update((original.as_fd(), &name), (copy.as_fd(), &name), &files::join(path, &name), known)
        })?;
        let mut stamp = Stamp::of(&fstat(&copy).at("read", &shown())?);
        if stamp.mtime != pair.original.mtime {
            set_mtime(to.0, to.1, Some(pair.original.mtime)).at("date", &shown())?;
            stamp = Stamp::of(&fstat(&copy).at("read", &shown())?);
        }
        Ok(Pair { copy: Some(stamp), ..pair })
    }

    /// Copies a file or a link to where there is none, and gives the copy's stamp.
    fn copy(&self, from: At<'_>, to: At<'_>, path: &[u8], stat: &Stat) -> io::Result<Option<Stamp>> {
        let relocation = self.mirror.relocation.as_ref();
        let mut date = Some(self.mirror.date.unwrap_or(Stamp::of(stat).mtime));
        match files::kind(stat) {
            FileType::Symlink => {
                let Ok(target) = readlinkat(from.0, from.1, Vec::new()) else { return Ok(None) };
                let target = target.into_bytes();
                symlinkat(relocation.map(|it| it.apply(&target)).unwrap_or(target), to.0, to.1)?;
            }
            FileType::RegularFile => {
                let Some(mut file) =
                    files::if_readable(files::open_file(from.0, from.1).map_err(Into::into))?
                else {
                    return Ok(None);
                };
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let mut copy =
                    File::from(openat(to.0, to.1, flags, Mode::from_raw_mode(stat.st_mode & 0o777))?);
                fchmod(&copy, Mode::from_raw_mode(stat.st_mode & 0o777))?;
                if let Some(relocation) = relocation.filter(|it| it.rewrites(path, stat.st_size)) {
                    let mut text = Vec::new();
                    file.read_to_end(&mut text)?;
                    copy.write_all(&if text.contains(&0) { text } else { relocation.apply(&text) })?;
                    // A new mtime keeps Python from taking the old file's bytecode for this one's.
                    date = None;
                } else {
                    // This shares the blocks where the file system can.
                    io::copy(&mut file, &mut copy)?;
                }
            }
            _ => return Ok(None),
        }
        set_mtime(to.0, to.1, date)?;
        self.copied.store(true, Relaxed);
        Ok(Some(Stamp::of(&files::lstat(to.0, to.1)?)))
    }

    fn leave_out(&self, pair: Pair, to: At<'_>, path: &[u8]) -> Result<Pair> {
        self.has_changed.store(true, Relaxed);
        files::remove_at(to.0, to.1).at("remove", &self.shown(&self.mirror.to, path))?;
        Ok(pair)
    }

    fn shown(&self, top: &Path, path: &[u8]) -> PathBuf {
        top.join(files::path(path))
    }
}

/// Opens a folder that has this `mode` and no name but `names`. Anything else in its place is replaced.
fn folder_with_only(names: &[Box<[u8]>], (parent, name): At<'_>, mode: u32) -> io::Result<OwnedFd> {
    if let Some(folder) =
        files::open_folder(parent, name).ok().filter(|folder| is_plain(folder.as_fd(), mode))
    {
        for stray in files::names(&folder)?.iter().filter(|name| names.binary_search(name).is_err()) {
            files::remove_at(&folder, stray)?;
        }
        return Ok(folder);
    }
    files::remove_at(parent, name)?;
    mkdirat(parent, name, Mode::from_raw_mode(mode))?;
    let folder = files::open_folder(parent, name)?;
    fchmod(&folder, Mode::from_raw_mode(mode))?;
    Ok(folder)
}
