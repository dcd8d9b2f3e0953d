//! Noticing what a program wrote in a workspace, even if it put everything back before it ended.
//!
//! No program can set a ctime, so a file's stamp shows every write. A file that came and went leaves no
//! stamp, and only inotify sees it. In an overlay, that is so only in the folders that the upper one has.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    mem::MaybeUninit,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::Path,
    thread,
};

use rustix::fs::{
    CWD,
    inotify::{self, CreateFlags, ReadFlags, WatchFlags},
};
use terrarium_receipt::{Node, Tree, TreePath};

use crate::{
    Context, Result,
    base::{
        files::{self, Stamp},
        log::OrLog,
    },
};

/// inotify is asked about no more folders than this, those nearest the top.
const MOST_FOLDERS: usize = 2000;

pub(crate) struct WriteWatch {
    /// It is held open, since the program may close the way to it.
    root: OwnedFd,
    /// The files that are watched, and the stamps that they had.
    files: Tree,
    stamps: BTreeMap<Vec<u8>, Stamp>,
    /// The tree in whose folders new names are looked for.
    folders: Option<Tree>,
    began: i128,
    events: Option<(OwnedFd, BTreeMap<i32, Vec<u8>>)>,
}

/// What a program did to the watched paths.
#[derive(Debug, Default)]
pub(crate) struct Writes {
    /// The files that were written, replaced or removed, or whose folder was moved.
    pub(crate) written: BTreeSet<TreePath>,
    /// The files that have a new ctime and their old mtime. `chmod` does that, and so does a forged mtime.
    pub(crate) restamped: BTreeSet<TreePath>,
    /// The names that appeared, each with whether it is a folder's.
    pub(crate) appeared: BTreeSet<(TreePath, bool)>,
    /// Whether the kernel dropped events, so that a name may be missing from those.
    pub(crate) overflowed: bool,
}

impl WriteWatch {
    /// Begins to watch `files` below `root` and, if there are `folders`, for new names in those.
    pub(crate) fn begin(root: &Path, files: Tree, folders: Option<Tree>) -> Result<Self> {
        let events = folders.as_ref().and_then(|tree| listen(root, tree));
        let root = files::open_folder(CWD, files::bytes(root)).at("open", root)?;
        Ok(Self { stamps: stamps(root.as_fd(), &files), began: files::now(), root, files, folders, events })
    }

    /// Every process is dead by now.
    pub(crate) fn end(mut self) -> Writes {
        let mut writes = Writes::default();
        let after = stamps(self.root.as_fd(), &self.files);
        for path in self.stamps.keys().chain(after.keys()) {
            let (old, new) = (self.stamps.get(path), after.get(path));
            let Ok(path) = TreePath::new(&path[..]) else { continue };
            let has_its_mtime = match (old, new) {
                _ if old == new => continue,
                (Some(old), Some(new)) => (old.inode, old.mtime) == (new.inode, new.mtime),
                // An overlay has copied it up.
                (None, Some(new)) => new.mtime < self.began,
                _ => false,
            };
            let found = if has_its_mtime { &mut writes.restamped } else { &mut writes.written };
            found.insert(path);
        }
        if let Some(tree) = &self.folders {
            self.find_new_names(self.root.as_fd(), tree, b"", &mut writes);
        }
        if let Some((events, folders)) = self.events.take() {
            self.read_events(&events, &folders, &mut writes);
            // The kernel takes some milliseconds to close it.
            thread::Builder::new().spawn(move || drop(events)).or_log("start a thread");
        }
        writes
    }

    fn find_new_names(&self, folder: BorrowedFd<'_>, tree: &Tree, path: &[u8], writes: &mut Writes) {
        if rustix::fs::fstat(folder).is_ok_and(|stat| Stamp::of(&stat).ctime >= self.began) {
            for name in
                files::names(folder).unwrap_or_default().iter().filter(|name| tree.node(name).is_none())
            {
                let is_folder = files::lstat(folder, name).is_ok_and(|stat| files::kind(&stat).is_dir());
                writes
                    .appeared
                    .extend(TreePath::new(files::join(path, name)).ok().map(|path| (path, is_folder)));
            }
        }
        for (name, node) in tree.nodes() {
            if let Node::Folder(inner) = node
                && let Ok(opened) = files::open_folder(folder, name)
            {
                self.find_new_names(opened.as_fd(), inner, &files::join(path, name), writes);
            }
        }
    }

    fn read_events(&self, events: &OwnedFd, folders: &BTreeMap<i32, Vec<u8>>, writes: &mut Writes) {
        let mut buffer = vec![MaybeUninit::uninit(); 64 << 10];
        let mut reader = inotify::Reader::new(events, &mut buffer);
        while let Ok(event) = reader.next() {
            writes.overflowed |= event.events().contains(ReadFlags::QUEUE_OVERFLOW);
            let Some((folder, name)) = folders.get(&event.wd()).zip(event.file_name()) else { continue };
            let Ok(path) = TreePath::new(files::join(folder, name.to_bytes())) else { continue };
            if event.events().contains(ReadFlags::MOVED_FROM) {
                // The files of a folder that was moved away and back keep their stamps.
                if let Some(moved) = self.files.folder(path.as_bytes()) {
                    let inside = Tree::default().diff(moved);
                    let paths =
                        inside.iter().map(|change| files::join(path.as_bytes(), change.path.as_bytes()));
                    writes.written.extend(paths.filter_map(|path| TreePath::new(path).ok()));
                }
            } else if self.folders.as_ref().is_some_and(|tree| tree.node(path.as_bytes()).is_none()) {
                writes.appeared.insert((path, event.events().contains(ReadFlags::ISDIR)));
            }
        }
    }
}

/// Asks inotify about the folders of `tree`. A host may have no instance or no watch to spare.
fn listen(root: &Path, tree: &Tree) -> Option<(OwnedFd, BTreeMap<i32, Vec<u8>>)> {
    let events = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).ok()?;
    let flags = WatchFlags::CREATE
        | WatchFlags::MOVED_TO
        | WatchFlags::MOVED_FROM
        | WatchFlags::ONLYDIR
        | WatchFlags::DONT_FOLLOW;
    let mut folders = BTreeMap::new();
    let mut waiting = VecDeque::from([(Vec::new(), tree)]);
    while let Some((path, tree)) = waiting.pop_front().filter(|_| folders.len() < MOST_FOLDERS) {
        let Ok(watch) = inotify::add_watch(&events, root.join(files::path(&path)), flags) else { continue };
        for (name, node) in tree.nodes() {
            if let Node::Folder(inner) = node {
                waiting.push_back((files::join(&path, name), inner));
            }
        }
        folders.insert(watch, path);
    }
    Some((events, folders))
}

/// The stamps of those files of `tree` that are below `root`. No link is followed.
fn stamps(root: BorrowedFd<'_>, tree: &Tree) -> BTreeMap<Vec<u8>, Stamp> {
    fn add(
        parent: BorrowedFd<'_>,
        name: &[u8],
        tree: &Tree,
        path: &[u8],
        found: &mut BTreeMap<Vec<u8>, Stamp>,
    ) {
        let Ok(folder) = files::open_folder(parent, name) else { return };
        for (name, node) in tree.nodes() {
            let path = files::join(path, name);
            match node {
                Node::Folder(inner) => add(folder.as_fd(), name, inner, &path, found),
                Node::Leaf(_) => {
                    found.extend(files::lstat(&folder, name).map(|stat| (path, Stamp::of(&stat))))
                }
            }
        }
    }
    let mut found = BTreeMap::new();
    add(root, b".", tree, b"", &mut found);
    found
}
