//! Pins: what live processes need of the store, so that `gc` can sweep the rest while they run.
//!
//! A pin is a file of records that its owner keeps locked. A sweep has the only lock on the objects' folder, and reads
//! the pins once it has that. So an owner first writes a record, and then waits until no sweep is under way.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError, Weak},
};

use terrarium_receipt::{Digest, Nonce};

use crate::base::{files, log::OrLog};

/// Who has the only lock on the objects' folder.
pub(crate) const SWEEPER: &str = "a `terrarium gc` that is sweeping the store";
/// A record is one of these bytes, and a digest.
const TREE: u8 = b't';
const OBJECT: u8 = b'o';
const SOURCE: u8 = b's';
const RECORD_BYTES: usize = 33;

/// While this lives, `gc` keeps every object that this process stores.
#[derive(Debug)]
pub struct Pin(Arc<PinFile>);

#[derive(Debug)]
struct PinFile {
    path: PathBuf,
    /// This has the length of the whole records, after which a write that failed may have left a part of one.
    file: Mutex<(File, u64)>,
}

impl PinFile {
    fn add(&self, tag: u8, digest: Digest) -> io::Result<()> {
        let (file, length) = &mut *self.file.lock().unwrap_or_else(PoisonError::into_inner);
        file.write_all(&[&[tag][..], digest.as_bytes()].concat()).inspect_err(|_| {
            file.set_len(*length).or_log("shorten a pin");
        })?;
        *length += RECORD_BYTES as u64;
        Ok(())
    }
}

impl Drop for PinFile {
    fn drop(&mut self) {
        fs::remove_file(&self.path).or_log("remove a pin");
    }
}

impl Pin {
    /// Also keeps the whole of a `tree`, and the caches of its `source`. The caller holds the objects meanwhile.
    pub(crate) fn keep_snapshot(&self, tree: Digest, source: &Path) -> io::Result<()> {
        self.0.add(TREE, tree)?;
        self.0.add(SOURCE, Digest::of(files::bytes(source)))
    }
}

/// The pins of this process.
#[derive(Debug, Default)]
pub(super) struct OwnPins(Mutex<Vec<Weak<PinFile>>>);

impl OwnPins {
    /// Makes one in `folder`. The caller holds the objects, or a sweep could take it for a dead process's.
    pub(super) fn make(&self, folder: &Path) -> io::Result<Pin> {
        let path = folder.join(Nonce::mint()?.as_str());
        let file = File::options().append(true).create_new(true).mode(0o600).open(&path)?;
        file.try_lock()?;
        let pin = Arc::new(PinFile { path, file: Mutex::new((file, 0)) });
        let mut pins = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        pins.retain(|pin| pin.strong_count() > 0);
        pins.push(Arc::downgrade(&pin));
        Ok(Pin(pin))
    }

    /// Adds an object to each of them, and says whether there is any.
    pub(super) fn add(&self, digest: Digest) -> io::Result<bool> {
        let pins: Vec<_> =
            self.0.lock().unwrap_or_else(PoisonError::into_inner).iter().filter_map(Weak::upgrade).collect();
        pins.iter().try_for_each(|pin| pin.add(OBJECT, digest))?;
        Ok(!pins.is_empty())
    }
}

/// What the pins of all live processes keep.
#[derive(Default)]
pub(crate) struct Pinned {
    pub(crate) has_owners: bool,
    pub(crate) trees: Vec<Digest>,
    pub(crate) objects: Vec<Digest>,
    /// The digests of their sources' paths.
    pub(crate) sources: HashSet<Digest>,
}

impl Pinned {
    /// Reads the pins in `folder`, and removes those of dead processes. The caller has the only lock on the objects.
    pub(crate) fn read(folder: &Path) -> io::Result<Self> {
        let mut pinned = Self::default();
        for entry in files::if_there(fs::read_dir(folder))?.into_iter().flatten() {
            let path = entry?.path();
            let Some(file) = files::if_there(File::open(&path))? else { continue };
            if file.try_lock_shared().is_ok() {
                files::remove(&path)?;
                continue;
            }
            pinned.has_owners = true;
            let records = files::if_there(fs::read(&path))?.unwrap_or_default();
            for [tag, digest @ ..] in records.as_chunks::<RECORD_BYTES>().0 {
                let digest = Digest::from_bytes(*digest);
                match *tag {
                    TREE => pinned.trees.push(digest),
                    SOURCE => pinned.sources.extend([digest]),
                    _ => pinned.objects.push(digest),
                }
            }
        }
        Ok(pinned)
    }
}
