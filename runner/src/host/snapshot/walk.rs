//! Reading a source folder: the files that `git add -A` would leave in the index.

use std::{
    io::Read,
    os::fd::{AsFd, BorrowedFd},
    path::{Path, PathBuf},
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use rustix::{
    fs::{FileType, Stat},
    io::Errno,
};
use terrarium_receipt::{Node, Tree, TreePath};

use super::{
    MOST_BYTES, MOST_FILES, Reading,
    git::{Facts, Tracked},
    ignores::{IGNORE_FILE, Ignores, LARGEST_IGNORE_FILE, OuterRules, RuleFile},
};
use crate::{
    Context, Error, ErrorKind, Result,
    base::{files, parallel},
    content::{
        index::{Content, Fence, Folder, Item, Leaf},
        objects::{Packing, Sink},
    },
    host::git::Repository,
};

pub(super) struct Walk<'a> {
    reading: &'a Reading<'a>,
    cache: Option<&'a Path>,
    /// Where the files are stored, if they are.
    pub(super) packing: Option<Packing<'a>>,
    /// The fence of the index that is being brought up to date.
    fence: Fence,
    files: AtomicU64,
    pub(super) bytes: AtomicU64,
    /// Whether that index is out of date.
    pub(super) stale: AtomicBool,
    pub(super) outer: Mutex<OuterRules>,
}

/// Where the walk is.
struct Place<'a> {
    folder: BorrowedFd<'a>,
    path: &'a [u8],
    depth: usize,
    /// Inside an ignored folder, only what git tracks counts.
    ignored: bool,
    rules: Ignores,
    repository: &'a Within,
    known: Option<&'a Folder>,
}

/// The innermost repository around a place.
#[derive(Default)]
struct Within {
    tracked: Tracked,
    /// How much of a path from the source's root names the repository's top.
    skip: usize,
    /// The way from the top down to the source's root, if that is lower.
    way_down: Vec<u8>,
}

impl<'a> Walk<'a> {
    pub(super) fn new(reading: &'a Reading<'a>, cache: Option<&'a Path>, fence: Fence) -> Self {
        let (files, bytes, stale, outer) = Default::default();
        let packing = reading.objects().map(Packing::new);
        Self { reading, cache, packing, fence, files, bytes, stale, outer }
    }

    pub(super) fn root(&self, known: Option<&Folder>) -> Result<(Folder, Tree)> {
        let source = self.reading.source;
        let folder = files::open_folder(rustix::fs::CWD, files::bytes(source))
            .map_err(|cause| unreadable(cause, source))?;
        let (repository, rules) = self.surroundings()?;
        let rules = self.begin_repository(b"", rules);
        let folder = folder.as_fd();
        self.folder(Place {
            folder,
            path: b"",
            depth: 1,
            ignored: false,
            rules,
            repository: &repository,
            known,
        })
    }

    /// The repository that the source is in, and its rules from above the source.
    fn surroundings(&self) -> Result<(Within, Vec<RuleFile>)> {
        let source = self.reading.source;
        let Some(repository) = Repository::around(source) else { return Ok(Default::default()) };
        let Facts { tracked, mut rules } = repository.facts(self.reading.host, self.cache)?;
        let mut folder = repository.top.clone();
        let way_down = source.strip_prefix(&folder).unwrap_or(source);
        for name in way_down.iter().map(|name| name.as_encoded_bytes()) {
            let file = folder.join(files::path(IGNORE_FILE));
            let text =
                files::if_readable(files::read_bounded(&file, LARGEST_IGNORE_FILE)).at("read", &file)?;
            rules.extend(text.map(|text| RuleFile { way_down: Vec::new(), text }));
            if Ignores::begin(b"", &rules).ignores(name, true) && !tracked.holds(files::bytes(way_down), true)
            {
                // The repository disowns this folder, so it is read as one outside git.
                return Ok(Default::default());
            }
            rules.iter_mut().for_each(|file| file.way_down = files::join(&file.way_down, name));
            folder.push(files::path(name));
        }
        Ok((Within { tracked, skip: 0, way_down: files::bytes(way_down).to_vec() }, rules))
    }

    fn begin_repository(&self, path: &[u8], rules: Vec<RuleFile>) -> Ignores {
        let chain = Ignores::begin(path, &rules);
        self.outer.lock().unwrap_or_else(PoisonError::into_inner).repositories.insert(path.to_vec(), rules);
        chain
    }

    fn shown(&self, path: &[u8]) -> PathBuf {
        self.reading.source.join(files::path(path))
    }

    fn folder(&self, place: Place<'_>) -> Result<(Folder, Tree)> {
        let mut names = match files::names(place.folder) {
            // It has been deleted since it was opened.
            Err(Errno::NOENT) if place.depth > 1 => Vec::new(),
            names => names.map_err(|cause| unreadable(cause, &self.shown(place.path)))?,
        };
        let has = |wanted: &[u8]| names.binary_search_by(|name| (**name).cmp(wanted)).is_ok();
        // The files of a submodule or a nested repository count, by that repository's own rules.
        let nested;
        let mut place = place;
        if place.depth > 1
            && has(b".git")
            && let Some(repository) = Repository::at(&self.shown(place.path))
        {
            let Facts { tracked, rules } = repository.facts(self.reading.host, self.cache)?;
            nested = Within { tracked, skip: place.path.len() + 1, way_down: Vec::new() };
            place = Place {
                rules: self.begin_repository(place.path, rules),
                repository: &nested,
                ignored: false,
                ..place
            };
        }
        let own_rules = if has(IGNORE_FILE) {
            files::if_readable(read_rules(place.folder))
                .at("read the ignore file of", &self.shown(place.path))?
        } else {
            None
        };
        place.rules = place.rules.with_own(place.path, own_rules.clone());
        names.retain(|name| TreePath::is_name(name));

        let found = parallel::map(names, |name| self.item(&place, name))?;
        let (items, nodes): (Vec<_>, Vec<_>) = found.into_iter().flatten().unzip();
        let nodes = items.iter().zip(nodes).filter_map(|(item, node)| Some((item.name.clone(), node?)));
        let tree = Tree::from_nodes(nodes)?;
        if let Some(text) = own_rules
            && tree.node(IGNORE_FILE).is_none()
        {
            self.outer
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .ignored
                .insert(place.path.to_vec(), text);
        }
        let folder =
            Folder { rules: place.id(), tree: *tree.digest().as_bytes(), items, ..Folder::default() };
        if place.known.is_none_or(|known| (known.rules, known.tree) != (folder.rules, folder.tree)) {
            self.stale.store(true, Relaxed);
            if let Some(packing) = &self.packing {
                packing.put_bytes(&tree.manifest())?;
            }
        }
        Ok((folder, tree))
    }

    fn item(&self, place: &Place<'_>, name: Box<[u8]>) -> Result<Option<(Item, Option<Node>)>> {
        let path = files::join(place.path, &name);
        let stat = match files::lstat(place.folder, &name) {
            Err(Errno::NOENT) => return Ok(None),
            stat => stat.map_err(|cause| unreadable(cause, &self.shown(&path)))?,
        };
        let kind = files::kind(&stat);
        let wanted = matches!(kind, FileType::Directory | FileType::RegularFile | FileType::Symlink);
        if !wanted || self.reading.excluded.iter().any(|excluded| excluded.as_bytes() == path) {
            return Ok(None);
        }
        let is_folder = kind.is_dir();
        let known = place.known.and_then(|known| known.item(&name));
        let same_rules = place.known.is_some_and(|known| known.rules == place.id());
        let ignored = match known.filter(|known| same_rules && known.content.is_folder() == is_folder) {
            Some(known) => known.ignored,
            None => {
                self.stale.store(true, Relaxed);
                place.ignored || place.rules.ignores(&path, is_folder)
            }
        };
        let Within { tracked, skip, way_down } = place.repository;
        let (content, node) = if ignored && !tracked.holds(&files::join(way_down, &path[*skip..]), is_folder)
        {
            (Content::Unread { is_folder }, None)
        } else if is_folder {
            if place.depth >= TreePath::MAX_DEPTH {
                return Err(self.too_large(&format!("more than {} levels of folders", TreePath::MAX_DEPTH)));
            }
            let folder = match files::open_folder(place.folder, &name) {
                Err(Errno::NOENT) => return Ok(None),
                folder => folder.map_err(|cause| unreadable(cause, &self.shown(&path)))?,
            };
            let (folder, tree) = self.folder(Place {
                folder: folder.as_fd(),
                path: &path,
                depth: place.depth + 1,
                ignored,
                rules: place.rules.clone(),
                repository: place.repository,
                known: place.known.and_then(|known| known.folder(&name)),
            })?;
            (Content::Folder(folder), Some(Node::Folder(tree)))
        } else {
            // An editor's or a build's temporary file may be gone by now.
            let is_gone = || files::lstat(place.folder, &name).is_err_and(|cause| cause == Errno::NOENT);
            let leaf = match self.leaf(place, &name, &path, &stat) {
                Err(error) if error.kind == ErrorKind::Host && is_gone() => return Ok(None),
                leaf => leaf?,
            };
            (Content::Leaf(leaf), Some(Node::Leaf(leaf.entry())))
        };
        Ok(Some((Item { name, ignored, content }, node)))
    }

    fn leaf(&self, place: &Place<'_>, name: &[u8], path: &[u8], stat: &Stat) -> Result<Leaf> {
        let files = self.files.fetch_add(1, Relaxed) + 1;
        if files > MOST_FILES {
            return Err(self.too_large(&format!("more than {MOST_FILES} files")));
        }
        if self.bytes.fetch_add(stat.st_size as u64, Relaxed).saturating_add(stat.st_size as u64) > MOST_BYTES
        {
            return Err(self.too_large(&format!(
                "more than {} GiB, with {}",
                MOST_BYTES >> 30,
                files::path(path).display()
            )));
        }
        if let Some(known) =
            place.known.and_then(|known| known.leaf(name)).filter(|k| self.fence.vouches(k, stat))
        {
            return Ok(*known);
        }
        self.stale.store(true, Relaxed);
        (self.reading.progress)(files, place.repository.tracked.count())?;
        let sink = self.packing.as_ref().map(|packing| packing as &dyn Sink);
        Leaf::read(place.folder, name, stat, &self.shown(path), sink).map_err(|error| {
            let error = Error::from(error);
            let unreadable = files::open_file(place.folder, name).is_err_and(|cause| cause == Errno::ACCESS);
            if unreadable { users(error) } else { error }
        })
    }

    fn too_large(&self, what: &str) -> Error {
        Error::input(format!("{} holds {what}", self.reading.source.display()))
            .hint("list what the task does not need in .gitignore, or name a smaller folder with --source")
    }
}

impl Place<'_> {
    /// Stands for all that decides whether a name here is ignored.
    fn id(&self) -> [u8; 16] {
        if self.ignored { [0xff; 16] } else { self.rules.id() }
    }
}

/// As in git, an ignore file that is a link is not followed.
fn read_rules(folder: BorrowedFd<'_>) -> std::io::Result<Vec<u8>> {
    let mut text = Vec::new();
    files::open_file(folder, IGNORE_FILE)?.take(LARGEST_IGNORE_FILE).read_to_end(&mut text)?;
    Ok(text)
}

fn unreadable(cause: Errno, path: &Path) -> Error {
    let error = Error::host(format!("cannot read {}: {cause}", path.display()));
    if files::is_the_hosts_fault(cause) { error } else { users(error) }
}

fn users(error: Error) -> Error {
    error.blame(ErrorKind::Input).hint("make it readable, or list it in .gitignore")
}
