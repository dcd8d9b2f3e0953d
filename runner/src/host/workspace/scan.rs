//! Reading back what a child left. Every process is dead by now, but all that it left is hostile.

use std::{
    os::fd::{AsFd, BorrowedFd},
    path::Path,
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use rustix::fs::{AtFlags, CWD, FileType, Mode, Stat, chmodat};
use terrarium_receipt::{Node, Tree, TreePath};

use super::excess::{Bulk, Excess, MOST_CHANGES};
use crate::{
    Result,
    base::{
        files, parallel,
        typed_error::{TypedContext, TypedError, TypedResult},
    },
    content::{
        index::{Fence, Folder, Index, Leaf},
        objects::{Objects, Sink},
        rules::Patterns,
    },
    host::snapshot::{IGNORE_FILE, Ignores, OuterRules},
};

/// Folders that only tools write to.
const CACHES: [&[u8]; 5] =
    [b"__pycache__", b".pytest_cache", b".mypy_cache", b".ruff_cache", b"node_modules"];

/// Decides which new paths count. It knows only the input, so that a child cannot change it.
pub(crate) struct Filter<'a> {
    /// Every path of this tree counts, and its ignore files judge the others.
    pub(crate) input: &'a Tree,
    /// With `None`, no new path counts.
    pub(crate) rules: Option<&'a OuterRules>,
    /// Ignored paths that count all the same.
    pub(crate) outputs: &'a Patterns,
    /// Paths that never count.
    pub(crate) excluded: &'a [TreePath],
    /// The most bytes that are read. Sparse files take no disk, but time to hash.
    pub(crate) most_bytes: u64,
}

impl Filter<'_> {
    /// Whether a scan of a folder that holds `tree` would count `path`, which is new in it.
    pub(crate) fn admits(&self, path: &TreePath, tree: &Tree, objects: &Objects) -> Result<bool> {
        let Some(outer) = self.rules else { return Ok(false) };
        let (mut rules, mut ignored, mut here) = (Ignores::default(), false, Vec::new());
        let (mut input, mut beside) = (Some(self.input), Some(tree));
        for (depth, name) in (1..).zip(path.components()) {
            rules = outer.enter(&rules, &here, ignore_file(input, objects)?);
            here = files::join(&here, name);
            let is_new = input.and_then(|tree| tree.node(name)).is_none();
            if is_new && self.excluded.iter().any(|excluded| excluded.as_bytes() == here) {
                return Ok(false);
            }
            let is_folder = here != path.as_bytes();
            input = input.and_then(|tree| tree.folder(name));
            let exists = |name: &[u8]| beside.is_some_and(|tree| tree.node(name).is_some());
            let cache = is_folder && is_cache(name, depth, input, exists);
            ignored = ignored || cache || rules.ignores(&here, is_folder);
            beside = beside.and_then(|tree| tree.folder(name));
        }
        Ok(!ignored || self.outputs.covers(&here))
    }
}

fn ignore_file(folder: Option<&Tree>, objects: &Objects) -> Result<Option<Vec<u8>>> {
    let own = folder.and_then(|tree| tree.entry(IGNORE_FILE));
    own.filter(|entry| entry.kind != terrarium_receipt::EntryKind::Link)
        .map(|e| objects.read(e.digest))
        .transpose()
}

/// A folder that a program has written to.
#[derive(Clone, Copy)]
pub(crate) struct Found<'a> {
    pub(crate) root: &'a Path,
    /// The stamps that its files had before.
    pub(crate) known: Option<&'a Index>,
    /// If it is the upper folder of an overlay, what shows through it.
    pub(crate) lower: Option<&'a Tree>,
}

/// What a scan found.
pub(crate) struct Scanned {
    pub(crate) tree: Tree,
    /// Why the tree is not all that was there, if that was too large.
    pub(crate) cut: Option<String>,
    /// The new files, and the topmost new folders, that an ignore rule left out.
    pub(super) ignored: Vec<Vec<u8>>,
}

/// Reads the tree that was found. Too large a change is [`TypedError::TooLarge`].
pub(crate) fn scan(found: Found<'_>, filter: &Filter<'_>, objects: &Objects) -> TypedResult<Tree> {
    Ok(walk(found, filter, objects, Pass::Whole)?.tree)
}

/// As [`scan`], but it stores nothing, and `objects` need only hold the input's ignore files.
pub(crate) fn survey(root: &Path, filter: &Filter<'_>, objects: &Objects) -> TypedResult<Tree> {
    Ok(walk(Found { root, known: None, lower: None }, filter, objects, Pass::Survey)?.tree)
}

/// As [`scan`], but of too large a change it gives the part that fits, and why that is not all.
pub(crate) fn scan_what_fits(
    found: Found<'_>,
    filter: &Filter<'_>,
    objects: &Objects,
) -> TypedResult<Scanned> {
    let why = match walk(found, filter, objects, Pass::Whole) {
        Err(TypedError::TooLarge(why)) => why,
        whole => return whole,
    };
    let bulk = Mutex::default();
    walk(found, filter, objects, Pass::Measure(&bulk))?;
    let excess = bulk.into_inner().unwrap_or_else(PoisonError::into_inner).excess(filter.most_bytes);
    Ok(Scanned { cut: Some(why), ..walk(found, filter, objects, Pass::Without(&excess))? })
}

#[derive(Clone, Copy)]
enum Pass<'a> {
    /// Reads all of it, or refuses.
    Whole,
    /// Likewise, and stores no file.
    Survey,
    /// Reads no file.
    Measure(&'a Mutex<Bulk>),
    Without(&'a Excess),
}

fn walk(found: Found<'_>, filter: &Filter<'_>, objects: &Objects, pass: Pass<'_>) -> TypedResult<Scanned> {
    let Found { root, known, lower } = found;
    let (new_files, bytes, ignored) = Default::default();
    let scan = Scan {
        filter,
        objects,
        pass,
        fence: known.map(|known| known.fence).unwrap_or_default(),
        new_files,
        bytes,
        ignored,
    };
    let place = Place {
        path: b"",
        crowd: b"",
        depth: 1,
        input: Some(filter.input),
        known: known.map(|known| &known.root),
        lower,
        rules: Ignores::default(),
        ignored: false,
    };
    // Where `metadata` is unenforced, a `chmod` that strays upward closes the way to the child's work.
    if let Some(parent) = root.parent().map(files::bytes) {
        let _ = files::lstat(CWD, parent).and_then(|stat| open_up(CWD, parent, &stat, 0o700));
    }
    let stat = files::lstat(CWD, files::bytes(root)).at("read", root)?;
    let is_large = known.is_some_and(|known| known.files >= parallel::WORTH_THREADS);
    let tree = parallel::spread(is_large, || scan.folder(CWD, files::bytes(root), &stat, place))?;
    Ok(Scanned {
        tree,
        cut: None,
        ignored: scan.ignored.into_inner().unwrap_or_else(PoisonError::into_inner),
    })
}

struct Scan<'a> {
    filter: &'a Filter<'a>,
    objects: &'a Objects,
    pass: Pass<'a>,
    fence: Fence,
    new_files: AtomicU64,
    bytes: AtomicU64,
    ignored: Mutex<Vec<Vec<u8>>>,
}

struct Place<'a> {
    path: &'a [u8],
    /// The topmost new folder on the way here, or else this folder.
    crowd: &'a [u8],
    depth: usize,
    input: Option<&'a Tree>,
    known: Option<&'a Folder>,
    lower: Option<&'a Tree>,
    rules: Ignores,
    /// Whether nothing new counts here, except `outputs`.
    ignored: bool,
}

impl Scan<'_> {
    fn folder(
        &self,
        parent: BorrowedFd<'_>,
        name: &[u8],
        stat: &Stat,
        mut place: Place<'_>,
    ) -> TypedResult<Tree> {
        let shown = files::path(place.path);
        if place.depth > TreePath::MAX_DEPTH {
            let (Pass::Whole | Pass::Survey) = self.pass else { return Ok(Tree::default()) };
            return Err(TypedError::TooLarge(format!(
                "it made more than {} levels of folders",
                TreePath::MAX_DEPTH
            )));
        }
        open_up(parent, name, stat, 0o500).at("open", shown)?;
        let folder = files::open_folder(parent, name).at("open", shown)?;
        if let Some(outer) = self.filter.rules {
            place.rules = outer.enter(&place.rules, place.path, ignore_file(place.input, self.objects)?);
        }
        let mut names = files::names(&folder).at("read", shown)?;
        names.retain(|name| TreePath::is_name(name));
        // A name in the upper folder hides the lower one, and is a deletion unless it is a file or a folder.
        place.lower.take_if(|_| is_opaque(folder.as_fd()));
        let below = place.lower.into_iter().flat_map(Tree::nodes);
        let below = below.filter(|(name, _)| names.binary_search_by(|upper| (**upper).cmp(name)).is_err());
        let below: Vec<_> = below.map(|(name, node)| (name.into(), node.clone())).collect();
        if self.filter.rules.is_none() {
            names.retain(|name| place.input.is_some_and(|tree| tree.node(name).is_some()));
        }
        let nodes = parallel::map(names, |name| -> TypedResult<_> {
            Ok(self.node(folder.as_fd(), &name, &place)?.map(|node| (name, node)))
        })?;
        let tree = Tree::from_nodes(nodes.into_iter().flatten().chain(below))?;
        tree.digest();
        Ok(tree)
    }

    fn node(&self, folder: BorrowedFd<'_>, name: &[u8], place: &Place<'_>) -> TypedResult<Option<Node>> {
        let path = files::join(place.path, name);
        let shown = files::path(&path);
        let stat = files::lstat(folder, name).at("read", shown)?;
        let input = place.input.and_then(|tree| tree.node(name));
        if input.is_none() && self.filter.excluded.iter().any(|excluded| excluded.as_bytes() == path) {
            return Ok(None);
        }
        let ignores =
            |is_folder| place.ignored || self.filter.rules.is_none() || place.rules.ignores(&path, is_folder);
        match files::kind(&stat) {
            FileType::Directory => {
                let input = place.input.and_then(|tree| tree.folder(name));
                let exists = |name: &[u8]| {
                    files::lstat(folder, name).is_ok()
                        || place.lower.is_some_and(|tree| tree.node(name).is_some())
                };
                let is_a_cache = is_cache(name, place.depth, input, exists);
                let ignored = is_a_cache || ignores(true);
                let outputs = self.filter.outputs;
                if ignored && input.is_none() && !outputs.covers(&path) && !outputs.may_cover_below(&path) {
                    if !is_a_cache {
                        self.note_ignored(path);
                    }
                    return Ok(None);
                }
                let known = place.known.and_then(|known| known.folder(name));
                let inner = Place {
                    path: &path,
                    crowd: if place.input.is_some() { &path } else { place.crowd },
                    depth: place.depth + 1,
                    input,
                    known,
                    lower: place.lower.and_then(|lower| lower.folder(name)),
                    rules: place.rules.clone(),
                    ignored,
                };
                self.folder(folder, name, &stat, inner).map(|tree| Some(Node::Folder(tree)))
            }
            FileType::RegularFile | FileType::Symlink => {
                let before = if let Some(Node::Leaf(entry)) = input { Some(*entry) } else { None };
                if before.is_none() && ignores(false) && !self.filter.outputs.covers(&path) {
                    self.note_ignored(path);
                    return Ok(None);
                }
                let crowd = before.is_none().then_some(place.crowd);
                let known = place.known.and_then(|known| known.leaf(name));
                if let Some(known) = known.filter(|known| self.fence.vouches(known, &stat)) {
                    return Ok(Some(Node::Leaf(known.entry())));
                }
                let size = known.map(|known| known.stamp.size).or_else(|| self.objects.size(before?.digest));
                let grown = (stat.st_size as u64).saturating_sub(size.unwrap_or(0));
                match self.pass {
                    Pass::Whole | Pass::Survey => self.count(before.is_none(), grown)?,
                    Pass::Measure(bulk) => {
                        bulk.lock().unwrap_or_else(PoisonError::into_inner).add(path, crowd, grown);
                        return Ok(None);
                    }
                    Pass::Without(excess) if excess.holds(&path, crowd) => return Ok(before.map(Node::Leaf)),
                    Pass::Without(_) => {}
                }
                open_up(folder, name, &stat, 0o400).at("open", shown)?;
                // What is as in the input is stored already, perhaps in a pack.
                if let Some(before) = before.filter(|_| size == Some(stat.st_size as u64)) {
                    let entry = Leaf::read(folder, name, &stat, shown, None)?.entry();
                    if entry.digest == before.digest {
                        return Ok(Some(Node::Leaf(entry)));
                    }
                }
                let objects =
                    if matches!(self.pass, Pass::Survey) { None } else { Some(self.objects as &dyn Sink) };
                Ok(Some(Node::Leaf(Leaf::read(folder, name, &stat, shown, objects)?.entry())))
            }
            // As in git, a FIFO or a socket is no part of a tree.
            _ => Ok(None),
        }
    }

    fn note_ignored(&self, path: Vec<u8>) {
        let mut ignored = self.ignored.lock().unwrap_or_else(PoisonError::into_inner);
        if (ignored.len() as u64) < MOST_CHANGES {
            ignored.push(path);
        }
    }

    fn count(&self, is_new: bool, grown: u64) -> TypedResult<()> {
        if is_new && self.new_files.fetch_add(1, Relaxed) >= MOST_CHANGES {
            return Err(TypedError::TooLarge(format!("it added more than {MOST_CHANGES} files")));
        }
        if self.bytes.fetch_add(grown, Relaxed).saturating_add(grown) > self.filter.most_bytes {
            return Err(TypedError::TooLarge("its files are larger than the disk limit".to_owned()));
        }
        Ok(())
    }
}

/// `target` is also an ordinary name for a module, so it is a cache only where a build would put it.
///
/// `input` is what the input has in the folder, and `exists` looks for a name beside it.
fn is_cache(name: &[u8], depth: usize, input: Option<&Tree>, exists: impl Fn(&[u8]) -> bool) -> bool {
    let is_built = || name == b"target" && (depth == 1 || exists(b"Cargo.toml") || exists(b"pom.xml"));
    (CACHES.contains(&name) || is_built()) && (input.is_none() || name == b"__pycache__")
}

/// overlayfs marks a folder that was deleted and made again, and lets no program set that mark.
fn is_opaque(folder: BorrowedFd<'_>) -> bool {
    let mut value = [0; 1];
    rustix::fs::fgetxattr(folder, "user.overlay.opaque", &mut value[..]).is_ok() && value == *b"y"
}

/// Gives the owner back the right to read what the child closed.
fn open_up(folder: BorrowedFd<'_>, name: &[u8], stat: &Stat, needed: u32) -> rustix::io::Result<()> {
    if stat.st_mode & needed == needed || files::kind(stat) == FileType::Symlink {
        return Ok(());
    }
    chmodat(folder, name, Mode::from_raw_mode(stat.st_mode | needed), AtFlags::empty())
}
