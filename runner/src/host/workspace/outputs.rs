//! The files that a program has written at some paths, ignored and carried ones too.

use std::{
    collections::BTreeMap,
    io::Read,
    os::fd::{AsFd, BorrowedFd},
    path::PathBuf,
};

use rustix::fs::CWD;
use terrarium_receipt::TreePath;

use crate::{
    base::files::{self, Stamp},
    content::rules::Patterns,
};

/// The most bytes that are read of all the files together.
const MOST_BYTES: u64 = 256 << 20;

/// Is given a file's folder, its name, its path and its stamp.
type Visitor<'a> = dyn FnMut(BorrowedFd<'_>, &[u8], &[u8], Stamp) + 'a;

/// What lay at the paths before the program ran. Such a file is no output, as anyone could have left it there.
pub(crate) struct Outputs {
    /// Each folder of the host that takes the program's writes, with its path in the workspace.
    roots: Vec<(PathBuf, Vec<u8>)>,
    patterns: Patterns,
    before: BTreeMap<Vec<u8>, Stamp>,
}

impl Outputs {
    pub(super) fn before(roots: Vec<(PathBuf, Vec<u8>)>, patterns: Patterns) -> Self {
        let mut this = Self { roots, patterns, before: BTreeMap::new() };
        let mut before = BTreeMap::new();
        this.visit(&mut |_, _, path, stamp| {
            before.insert(path.to_vec(), stamp);
        });
        this.before = before;
        this
    }

    /// The content of each file that has been written since. It is `None` for one that cannot be read whole.
    pub(crate) fn read(&self, is_wanted: impl Fn(&[u8]) -> bool) -> Vec<Option<Vec<u8>>> {
        let mut contents = Vec::new();
        let mut room = MOST_BYTES;
        self.visit(&mut |folder, name, path, stamp| {
            if self.before.get(path) == Some(&stamp) || !is_wanted(path) {
                return;
            }
            let mut bytes = Vec::new();
            let is_read = stamp.size <= room
                && files::open_file(folder, name)
                    .is_ok_and(|file| file.take(room).read_to_end(&mut bytes).is_ok());
            room -= bytes.len() as u64;
            contents.push(is_read.then_some(bytes));
        });
        contents
    }

    fn visit(&self, each: &mut Visitor<'_>) {
        for (root, path) in &self.roots {
            self.visit_folder(CWD, files::bytes(root), path, each);
        }
    }

    fn visit_folder(&self, parent: BorrowedFd<'_>, name: &[u8], path: &[u8], each: &mut Visitor<'_>) {
        let depth = memchr::memchr_iter(b'/', path).count();
        if depth >= TreePath::MAX_DEPTH || !self.patterns.may_cover_below(path) {
            return;
        }
        let Ok(folder) = files::open_folder(parent, name) else { return };
        for name in files::names(&folder).unwrap_or_default() {
            let path = files::join(path, &name);
            let Ok(stat) = files::lstat(&folder, &name) else { continue };
            if files::kind(&stat).is_dir() {
                self.visit_folder(folder.as_fd(), &name, &path, each);
            } else if files::kind(&stat).is_file() && self.patterns.covers(&path) {
                each(folder.as_fd(), &name, &path, Stamp::of(&stat));
            }
        }
    }
}
