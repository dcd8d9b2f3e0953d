//! Content-addressed files. Whatever is read is hashed again, so damage shows on use.

mod packing;

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, Read, Seek, Take, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use tempfile::NamedTempFile;
use terrarium_receipt::{Digest, Node, Tree};

pub(crate) use packing::Packing;

use super::{
    packs::{self, Packs},
    pins::{OwnPins, Pin, SWEEPER},
};
use crate::{
    Error, Result,
    base::{
        files,
        log::OrLog,
        typed_error::{TypedContext, TypedResult},
    },
};

/// Files up to this size are hashed in memory before anything is written.
const SMALL: usize = 1 << 20;

/// A folder of files, each named by the SHA-256 of its content. Those of a large snapshot may be in a pack instead.
#[derive(Debug)]
pub struct Objects {
    root: PathBuf,
    packs: Option<Packs>,
    /// Roughly the disk that this process has filled with new objects.
    added: AtomicU64,
    pins: OwnPins,
}

/// Where the content of a file that is being read is put.
pub(crate) trait Sink {
    fn put_bytes(&self, bytes: &[u8]) -> TypedResult<Digest>;
    fn put_file(&self, file: &mut File, size: u64, name: &Path) -> TypedResult<Digest>;
}

impl Sink for Objects {
    fn put_bytes(&self, bytes: &[u8]) -> TypedResult<Digest> {
        self.put_bytes(bytes)
    }

    fn put_file(&self, file: &mut File, size: u64, name: &Path) -> TypedResult<Digest> {
        self.put_file(file, size, name)
    }
}

impl Objects {
    /// The most names that a stored tree may have.
    pub(crate) const MAX_TREE_NODES: u64 = 10_000_000;

    /// Uses `root`, which is made when the first object is stored.
    pub(crate) fn new(root: PathBuf) -> Self {
        Self { root, packs: None, added: AtomicU64::new(0), pins: OwnPins::default() }
    }

    /// Also uses the packs in `folder`.
    pub(crate) fn with_packs(self, folder: PathBuf) -> Self {
        Self { packs: Some(Packs::new(folder)), ..self }
    }

    /// Waits until no sweep is under way. While the file is open, none begins.
    pub(crate) fn hold(&self) -> TypedResult<File> {
        files::lock_shared(&self.root, SWEEPER).at("lock", &self.root)
    }

    /// Makes a pin in `folder`.
    pub(crate) fn pin(&self, folder: &Path) -> TypedResult<Pin> {
        let _hold = self.hold()?;
        self.pins.make(folder).at("write in", folder)
    }

    /// Comes before an object is looked for or written, so that no sweep takes it from a process that has a pin.
    pub(crate) fn claim(&self, digest: Digest) -> TypedResult<()> {
        if self.pins.add(digest).cannot("note an object in the store")? {
            self.hold()?;
        }
        Ok(())
    }

    /// The disk that new objects have taken since this was last asked.
    pub(crate) fn take_added(&self) -> u64 {
        self.added.swap(0, Relaxed)
    }

    /// Counts a copy that stays in the store, as a layer or a kept workspace does.
    pub(crate) fn count_added(&self, bytes: u64) {
        self.added.fetch_add(bytes, Relaxed);
    }

    fn persist(&self, temp: NamedTempFile, path: &Path, size: u64) -> TypedResult<()> {
        self.added.fetch_add(size.next_multiple_of(4096), Relaxed);
        temp.persist(path).map(drop).at("write", path)
    }

    /// Where an object is, unless it is in a pack. No pack holds one of more than 1 MiB.
    pub(crate) fn path(&self, digest: Digest) -> PathBuf {
        let hex = digest.to_string();
        self.root.join(&hex[..2]).join(&hex[2..])
    }

    /// The size of an object, if it is there.
    pub fn size(&self, digest: Digest) -> Option<u64> {
        let own = self.size_of_its_file(digest);
        own.filter(|size| *size > 0).or_else(|| Some(self.find_packed(digest).ok()??.0.limit())).or(own)
    }

    fn size_of_its_file(&self, digest: Digest) -> Option<u64> {
        fs::metadata(self.path(digest)).ok().map(|metadata| metadata.len())
    }

    /// The disk that an object takes.
    pub(crate) fn disk_use(&self, digest: Digest) -> u64 {
        match files::lstat(rustix::fs::CWD, files::bytes(&self.path(digest))) {
            Ok(stat) => files::disk_use(&stat),
            Err(_) => self.size(digest).unwrap_or(0),
        }
    }

    fn find_packed(&self, digest: Digest) -> io::Result<Option<(Take<File>, PathBuf)>> {
        self.packs.as_ref().map_or(Ok(None), |packs| packs.open(digest))
    }

    /// An object's bytes, and the file that holds them. An empty file may be one whose writer was killed.
    fn find(&self, digest: Digest) -> io::Result<Option<(Take<File>, PathBuf)>> {
        let path = self.path(digest);
        let Some(file) = files::if_there(File::open(&path))? else { return self.find_packed(digest) };
        let size = file.metadata()?.len();
        let packed = if size == 0 { self.find_packed(digest)? } else { None };
        Ok(packed.or(Some((file.take(size), path))))
    }

    /// Gives an object's bytes as they are stored, unchecked, and the file that holds them.
    pub(crate) fn open(&self, digest: Digest) -> Result<(Take<File>, PathBuf)> {
        self.find(digest).at("open", &self.path(digest))?.ok_or_else(|| {
            Error::host(format!("the store does not hold object {}", digest.short()))
                .hint("`terrarium gc` may have dropped it, or the run was made with another store")
        })
    }

    /// Drops from every pack the objects that are not `wanted`. The caller has the only lock on the objects.
    pub(crate) fn sweep_packs(&self, wanted: impl Fn(Digest) -> bool) -> TypedResult<()> {
        let Some(packs) = &self.packs else { return Ok(()) };
        let paths = packs.paths().at("read", packs.folder())?;
        paths.iter().try_for_each(|path| packs::keep_only(path, &wanted).at("sweep", path))
    }

    /// Whether an object is there. One whose writer was killed before it wrote is not.
    pub(crate) fn has(&self, digest: Digest) -> bool {
        self.size(digest).is_some_and(|size| size > 0 || digest == Digest::of([]))
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.root
    }

    /// Stores `bytes`.
    pub fn put(&self, bytes: &[u8]) -> Result<Digest> {
        Ok(self.put_bytes(bytes)?)
    }

    /// As [`put`](Self::put), with an error that tells a full disk from other causes.
    pub(crate) fn put_bytes(&self, bytes: &[u8]) -> TypedResult<Digest> {
        let digest = Digest::of(bytes);
        self.claim(digest)?;
        let (path, size) = (self.path(digest), bytes.len() as u64);
        // Nothing refers to an object until some call here has returned, so a new one is written in place.
        if let Ok(mut new) = File::options().write(true).create_new(true).mode(0o600).open(&path) {
            self.count_added(size.next_multiple_of(4096));
            new.write_all(bytes).at("write", &path)?;
        } else if self.size_of_its_file(digest) != Some(size) {
            // One that is short is being written, or its writer died.
            let mut temp = temp_in(path.parent().unwrap_or(&self.root))?;
            temp.write_all(bytes).at("write", &path)?;
            self.persist(temp, &path, size)?;
        }
        Ok(digest)
    }

    /// Stores the rest of `file`, which is called `name` in errors, in constant memory.
    pub(crate) fn put_file(
        &self,
        file: &mut (impl Read + Seek),
        size: u64,
        name: &Path,
    ) -> TypedResult<Digest> {
        match read_if_small(file, size, name)? {
            Some(bytes) => self.put_bytes(&bytes),
            None => self.put_large(file, size, name),
        }
    }

    /// Stores the file at `path`.
    pub(crate) fn put_path(&self, path: &Path) -> TypedResult<Digest> {
        let mut file = File::open(path).at("open", path)?;
        let size = file.metadata().at("read", path)?.len();
        self.put_file(&mut file, size, path)
    }

    /// As [`put_file`](Self::put_file), for a stream that ends after at most `size` bytes.
    pub(crate) fn put_stream(&self, stream: &mut impl Read, size: u64, name: &Path) -> TypedResult<Digest> {
        if size > SMALL as u64 {
            return self.put_large(stream, size, name);
        }
        let mut bytes = Vec::with_capacity(size as usize);
        stream.read_to_end(&mut bytes).at("read", name)?;
        self.put_bytes(&bytes)
    }

    fn put_large(&self, file: &mut impl Read, size: u64, name: &Path) -> TypedResult<Digest> {
        let mut temp = temp_in(&self.root)?;
        let digest = files::copy_hashing(file, &mut temp, size).at("store", name)?;
        self.claim(digest)?;
        let path = self.path(digest);
        fs::create_dir_all(path.parent().unwrap_or(&self.root)).at("create", &path)?;
        self.persist(temp, &path, size)?;
        Ok(digest)
    }

    /// Writes an object to `out`, in constant memory. On an error, discard what was written.
    pub(crate) fn copy_to(&self, digest: Digest, out: &mut impl Write) -> Result<()> {
        let (mut content, path) = self.open(digest)?;
        let size = content.limit();
        if files::copy_hashing(&mut content, out, size).at("copy", &path)? == digest {
            return Ok(());
        }
        // With the damaged copy out of the way, the next snapshot stores a sound one.
        if path == self.path(digest) {
            fs::rename(&path, path.with_extension("damaged")).or_log("set a damaged object aside");
        } else {
            packs::drop_the_damaged(&path).or_log("drop the damaged objects of a pack");
        }
        Err(Error::host(format!(
            "the stored object {} is damaged: it does not match its digest",
            path.display()
        ))
        .hint("it has been set aside; run the task again to store it anew"))
    }

    /// Reads a whole object into memory.
    pub fn read(&self, digest: Digest) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.copy_to(digest, &mut bytes)?;
        Ok(bytes)
    }

    /// Stores the manifests of `tree`, except where `stored`, which is in the store, has the same.
    pub fn put_tree(&self, tree: &Tree, stored: Option<&Tree>) -> Result<()> {
        Ok(self.put_manifests(tree, stored)?)
    }

    /// As [`put_tree`](Self::put_tree), with an error that tells a full disk from other causes.
    pub(crate) fn put_manifests(&self, tree: &Tree, stored: Option<&Tree>) -> TypedResult<()> {
        if stored == Some(tree) {
            return Ok(());
        }
        for (name, node) in tree.nodes() {
            if let Node::Folder(folder) = node {
                self.put_manifests(folder, stored.and_then(|stored| stored.folder(name)))?;
            }
        }
        self.put_bytes(&tree.manifest()).map(drop)
    }

    /// Makes sure that these objects survive a loss of power.
    pub(crate) fn sync(&self, digests: &[Digest]) -> TypedResult<()> {
        /// Past this many, one pass over the whole file system is quicker.
        const ONE_BY_ONE: usize = 64;
        if digests.len() > ONE_BY_ONE {
            return rustix::fs::syncfs(File::open(&self.root).at("open", &self.root)?).at("sync", &self.root);
        }
        // A new name lasts only once its folder is synced, and that folder may be new too.
        let mut paths = BTreeSet::new();
        for digest in digests {
            let path = self.path(*digest);
            paths.insert(self.find(*digest).at("sync", &path)?.map_or(path, |(_, holder)| holder));
        }
        let folders: BTreeSet<_> = paths.iter().flat_map(|path| path.ancestors().skip(1).take(2)).collect();
        let sync = |path: &Path| File::open(path).and_then(|file| file.sync_all()).at("sync", path);
        paths.iter().map(PathBuf::as_path).chain(folders).try_for_each(sync)
    }

    /// Reads the tree with this digest.
    pub fn tree(&self, digest: Digest) -> Result<Tree> {
        Tree::load(digest, Self::MAX_TREE_NODES, &mut |digest| self.read(digest))
    }

    /// As [`tree`](Self::tree), but gives `None` if a part of it is lost for good, and not just unreadable now.
    pub(crate) fn tree_unless_lost(&self, digest: Digest) -> Result<Option<Tree>> {
        let mut may_pass = false;
        let tree = Tree::load(digest, Self::MAX_TREE_NODES, &mut |digest| {
            // A damaged object has been set aside by now.
            self.read(digest).inspect_err(|_| may_pass = !matches!(self.find(digest), Ok(None)))
        });
        if may_pass { tree.map(Some) } else { Ok(tree.ok()) }
    }
}

/// All of a `file` that is said to have `size` bytes, if it is small. Otherwise the file is left at its start.
fn read_if_small(file: &mut (impl Read + Seek), size: u64, name: &Path) -> TypedResult<Option<Vec<u8>>> {
    if size > SMALL as u64 {
        return Ok(None);
    }
    let mut bytes = Vec::with_capacity(size as usize + 1);
    Read::by_ref(file).take(SMALL as u64 + 1).read_to_end(&mut bytes).at("read", name)?;
    if bytes.len() > SMALL {
        file.rewind().at("read", name)?;
        return Ok(None);
    }
    Ok(Some(bytes))
}

fn temp_in(folder: &Path) -> TypedResult<NamedTempFile> {
    NamedTempFile::new_in(folder)
        .or_else(|_| fs::create_dir_all(folder).and_then(|()| NamedTempFile::new_in(folder)))
        .at("write in", folder)
}
