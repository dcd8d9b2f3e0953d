//! Carried paths: ignored dependencies and build caches that a sandbox may see, but not keep.

use std::{
    fs::{self, File},
    io,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::fs::MetadataExt,
    },
    path::Path,
};

use rustix::fs::{CWD, FileType, Mode, OFlags, mkdirat, openat, readlinkat, symlinkat};
use terrarium_policies::Carry;
use terrarium_receipt::TreePath;

use super::sync::set_mtime;
use crate::{
    Cancel, Context, Error, Result,
    base::{
        files::{self, Stamp},
        parallel,
    },
    content::{index::Fence, rules::Patterns},
    host::snapshot::Snapshot,
};

/// The receipt lists no more of the paths that were left out.
const MOST_LEFT_OUT: usize = 50;
/// A larger file is no script or setting that names the source.
const LARGEST_REWRITE: i64 = 1 << 20;

/// A package manager fills these, and not a build of the project's own files.
const DEPENDENCIES: [&str; 5] = ["node_modules", ".venv", "venv", ".tox", "vendor/bundle"];
/// Running the tests rewrites these inside such a folder. What they hold is keyed by the files that it was made from.
const CACHES: [&[u8]; 5] = [b"__pycache__", b".cache", b".vite", b".vite-temp", b".vitest"];

/// One ignored path of the source that is carried.
#[derive(Clone, Debug)]
pub(crate) struct Carried {
    pub(crate) path: TreePath,
    /// Globs for the files below it that name the source's own path.
    rewrite: Vec<String>,
    /// Whether, at another path, it must be built again.
    pub(super) rebuild: bool,
}

/// The paths of `snapshot` that `rules` carry, and the first of the ignored ones that they do not.
pub(crate) fn select(snapshot: &Snapshot, rules: &[Carry]) -> Result<(Vec<Carried>, Vec<TreePath>)> {
    let patterns = rules.iter().map(|rule| Patterns::new(std::slice::from_ref(&rule.path)));
    let patterns: Vec<_> = patterns.collect::<Result<_>>()?;
    let (mut carried, mut left_out) = (Vec::<Carried>::new(), Vec::new());
    let mut carry = |path: &[u8], rule: &Carry| {
        let path = TreePath::new(path).ok().filter(|path| carried.iter().all(|known| known.path != *path));
        carried.extend(path.map(|path| Carried {
            path,
            rewrite: rule.rewrite.clone(),
            rebuild: rule.rebuild,
        }));
    };
    snapshot.outside_the_tree(&mut |path, whole| {
        if let Some((rule, _)) = rules.iter().zip(&patterns).find(|(_, pattern)| pattern.covers(path)) {
            carry(path, rule);
            return true;
        }
        if whole {
            // A rule may name something inside an ignored folder, but not through a link.
            let inside = |rule: &&Carry| Path::new(&rule.path).starts_with(files::path(path));
            for rule in rules.iter().filter(inside) {
                let named = snapshot.source.join(&rule.path);
                if named.canonicalize().is_ok_and(|real| real == named) {
                    carry(rule.path.as_bytes(), rule);
                }
            }
            if left_out.len() < MOST_LEFT_OUT {
                left_out.extend(TreePath::new(path).ok());
            }
        }
        false
    });
    // The store and the receipt are no more carried than they are read.
    let holds_excluded = |carried: &Carried| {
        snapshot.excluded.iter().map(|path| snapshot.source.join(files::path(path.as_bytes()))).any(
            |excluded| excluded.is_dir() && excluded.starts_with(snapshot.source.join(carried.relative())),
        )
    };
    carried.retain(|carried| !holds_excluded(carried));
    Ok((carried, left_out))
}

impl Carried {
    pub(super) fn relative(&self) -> &Path {
        files::path(self.path.as_bytes())
    }

    /// Whether it holds what was built from the project's own files, and so may hold their text.
    pub(crate) fn is_a_build(&self) -> bool {
        self.rebuild
    }

    /// Whether it holds installed packages, without which the tests cannot run.
    pub(crate) fn holds_dependencies(&self) -> bool {
        DEPENDENCIES.iter().any(|name| self.relative().ends_with(name))
    }

    /// Whether anything in it has changed since `fence`. It is not hashed, so only this can tell.
    pub(crate) fn changed_since(&self, source: &Path, fence: Fence) -> bool {
        let watch = ChangeWatch { fence, is_lenient: self.holds_dependencies() };
        let path = source.join(self.relative());
        let Ok(is_folder) = watch.is_unchanged_folder(CWD, files::bytes(&path)) else { return true };
        is_folder && parallel::spread(true, || watch.below(CWD, files::bytes(&path), 0)).is_err()
    }

    /// Whether an overlay can show it. Writing to another user's file through one fails.
    pub(super) fn can_overlay(&self, source: &Path) -> bool {
        let ours = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
        let top = source.join(self.relative()).symlink_metadata();
        top.is_ok_and(|top| top.is_dir() && (top.uid(), top.gid()) == ours)
    }

    /// Copies it from `source` into `root`. If `moved`, what names the one is made to name the other.
    pub(super) fn copy(&self, source: &Path, root: &Path, moved: bool, cancel: &Cancel) -> Result<()> {
        let (from, to) = (source.join(self.relative()), root.join(self.relative()));
        let copier =
            Copier { moved: moved.then_some((source, root)), rewrite: Patterns::new(&self.rewrite)?, cancel };
        let copy = || copier.copy((CWD, files::bytes(&from)), (CWD, files::bytes(&to)), b"", &from);
        parallel::spread(true, copy)
    }
}

/// Looks for a change since `fence`. Finding one is an error, which ends the search on every thread.
struct ChangeWatch {
    fence: Fence,
    /// Whether to pass over the [`CACHES`], and new hard links, as an install elsewhere makes them.
    is_lenient: bool,
}

impl ChangeWatch {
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

struct Copier<'a> {
    moved: Option<(&'a Path, &'a Path)>,
    rewrite: Patterns,
    cancel: &'a Cancel,
}

/// A name in an open folder.
type At<'a> = (BorrowedFd<'a>, &'a [u8]);

impl Copier<'_> {
    fn copy(&self, from: At<'_>, to: At<'_>, below: &[u8], top: &Path) -> Result<()> {
        self.cancel.check()?;
        let shown = top.join(files::path(below));
        // What vanishes or is closed to us is left out. If that was a rebuild, a later check sees it.
        let Ok(stat) = files::lstat(from.0, from.1) else { return Ok(()) };
        let mode = Mode::from_raw_mode(stat.st_mode & 0o777);
        match files::kind(&stat) {
            FileType::Directory
                if below.iter().filter(|byte| **byte == b'/').count() < TreePath::MAX_DEPTH =>
            {
                let Ok(folder) = files::open_folder(from.0, from.1) else { return Ok(()) };
                mkdirat(to.0, to.1, mode | Mode::RWXU).at("copy", &shown)?;
                let copy = files::open_folder(to.0, to.1).at("copy", &shown)?;
                parallel::map(files::names(&folder).at("read", &shown)?, |name| {
                    self.copy((folder.as_fd(), &name), (copy.as_fd(), &name), &files::join(below, &name), top)
                })?;
            }
            FileType::Symlink => {
                let Ok(target) = readlinkat(from.0, from.1, Vec::new()) else { return Ok(()) };
                symlinkat(self.relocate(target.as_bytes()), to.0, to.1).at("copy", &shown)?;
            }
            FileType::RegularFile => {
                let Ok(mut file) = files::open_file(from.0, from.1) else { return Ok(()) };
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let mut copy = File::from(openat(to.0, to.1, flags, mode).at("copy", &shown)?);
                if self.moved.is_some() && stat.st_size <= LARGEST_REWRITE && self.rewrite.covers(below) {
                    let mut text = Vec::new();
                    io::Read::read_to_end(&mut file, &mut text).at("read", &shown)?;
                    let text = if text.contains(&0) { text } else { self.relocate(&text) };
                    io::Write::write_all(&mut copy, &text).at("copy", &shown)?;
                    // A new mtime keeps Python from taking the old file's bytecode for this one's.
                    return Ok(());
                }
                // This shares the blocks where the file system can.
                io::copy(&mut file, &mut copy).at("copy", &shown)?;
            }
            _ => return Ok(()),
        }
        set_mtime(to.0, to.1, Some(Stamp::of(&stat).mtime)).at("copy", &shown)
    }

    /// `text` with the source's path replaced by the workspace's, wherever it stands whole.
    fn relocate(&self, text: &[u8]) -> Vec<u8> {
        let Some((old, new)) = self.moved.map(|(old, new)| (files::bytes(old), files::bytes(new))) else {
            return text.to_vec();
        };
        let in_name = |byte: Option<&u8>| {
            byte.is_some_and(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(byte))
        };
        let (mut out, mut done) = (Vec::new(), 0);
        for at in memchr::memmem::find_iter(text, old) {
            if !in_name(text[..at].last()) && !in_name(text.get(at + old.len())) {
                out.extend([&text[done..at], new].concat());
                done = at + old.len();
            }
        }
        out.extend(&text[done..]);
        out
    }
}

/// Makes the folders above `path` in `root`. The caller knows that none of them is a link.
pub(super) fn make_parents(root: &Path, path: &Path) -> Result<()> {
    let parent = root.join(path.parent().unwrap_or(Path::new("")));
    fs::create_dir_all(&parent).at("make", &parent)
}
