//! A project's caches: what a setup or a build has left on the user's own tree.
//!
//! A cache is written once, and no sandbox is ever granted it. Each step gets a copy, which also shows whether another
//! program has changed the cache since.

use std::{
    cmp::Reverse,
    fs::{self, File},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use terrarium_receipt::{Digest, record::CacheRecord};

use crate::{
    Context, Result,
    base::{files, log::OrLog},
    content::index::{self, Fence},
};

/// Registries and system libraries change unseen, so a cache is used for a day. This is in nanoseconds.
pub(crate) const LIFETIME: i128 = 24 * 60 * 60 * 1_000_000_000;
/// How many are kept for one project.
const MOST_KEPT: usize = 32;
/// The file that is written last. Without it, no run takes the cache.
const LABEL: &str = "label";
const DETAILS: &str = "details";
const FILES: &str = "files";
const HOLDER: &str = "another run that is filling a cache";

#[derive(Serialize, Deserialize)]
struct Label {
    /// The digest of the terms under which it was filled.
    key: Digest,
    record: CacheRecord,
    /// All its files have an older ctime.
    filled_at: Fence,
    /// Nothing is synced, so it does not outlast a reboot.
    boot: Vec<u8>,
    bytes: u64,
}

impl Label {
    fn read(folder: &Path) -> Option<Self> {
        let is_fresh = |label: &Self| {
            (0..LIFETIME).contains(&(files::now() - label.filled_at.0)) && label.boot == files::boot_id()
        };
        index::load(&folder.join(LABEL)).filter(is_fresh)
    }
}

/// One cache. `T` is what its kind has to know about it.
pub(crate) struct Cache<T> {
    pub(crate) record: CacheRecord,
    pub(crate) details: T,
    folder: PathBuf,
    filled_at: Fence,
    /// While any run has this shared lock, the cache is not dropped for a newer one.
    _in_use: File,
}

/// A folder of a cache, of which a workspace makes its copy.
#[derive(Clone, Debug)]
pub(crate) struct Original {
    pub(super) folder: PathBuf,
    pub(super) filled_at: Fence,
    label: PathBuf,
}

impl Original {
    /// Keeps every run from taking a cache that has been damaged.
    pub(super) fn withdraw(&self) -> Result<()> {
        tracing::warn!("the cache {} is not as it was filled", self.folder.display());
        files::remove(&self.label).at("remove", &self.label)
    }
}

impl<T> Cache<T> {
    /// The folder `name` among those that it was filled with.
    pub(crate) fn original(&self, name: &str) -> Original {
        Original {
            folder: self.folder.join(FILES).join(name),
            filled_at: self.filled_at,
            label: self.folder.join(LABEL),
        }
    }

    pub(crate) fn is_withdrawn(&self) -> bool {
        !self.folder.join(LABEL).exists()
    }
}

pub(crate) struct Caches {
    folder: PathBuf,
    /// The most bytes that they may take together.
    pub(crate) room: u64,
}

impl Caches {
    pub(super) fn new(of_project: &Path, room: u64) -> Self {
        Self { folder: of_project.join("shared"), room }
    }

    /// The newest one that was filled under `key`.
    pub(crate) fn find<T: DeserializeOwned>(&self, key: Digest) -> Option<Cache<T>> {
        let (folder, _) =
            self.all().into_iter().find(|(_, label)| label.as_ref().is_some_and(|it| it.key == key))?;
        open(folder)
    }

    /// Makes one of at most `bytes`, in the place of any other under `key`. `fill` writes into the folder that it is given.
    pub(crate) fn add<T: Serialize + DeserializeOwned>(
        &self,
        (key, record): (Digest, CacheRecord),
        details: &T,
        bytes: u64,
        fill: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<Option<Cache<T>>> {
        let folder = self.folder.join(files::random_name());
        let _in_use = self.while_locked(|| {
            self.make_room(key, bytes);
            fs::create_dir(&folder).and_then(|()| files::lock_shared(&folder, HOLDER)).at("make", &folder)
        })?;
        fill(&folder.join(FILES))
            .inspect_err(|_| files::remove(&folder).or_log("remove a part of a cache"))?;
        index::save(&folder.join(DETAILS), details);
        files::let_the_clock_tick();
        let label = Label { key, record, filled_at: Fence::now(), boot: files::boot_id(), bytes };
        index::save(&folder.join(LABEL), &label);
        Ok(open(folder))
    }

    /// Keeps any other run from taking a new cache for an abandoned one.
    fn while_locked<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let _lock = files::make_private(&self.folder)
            .and_then(|()| files::lock(&self.folder, HOLDER))
            .at("lock", &self.folder)?;
        work()
    }

    /// Drops those that are spent, replaced or the oldest, as far as no run is using them.
    fn make_room(&self, new_key: Digest, new_bytes: u64) {
        let (mut bytes, mut count) = (new_bytes, 1);
        for (folder, label) in self.all() {
            let fits =
                |label: &Label| label.key != new_key && bytes + label.bytes <= self.room && count < MOST_KEPT;
            if let Some(label) = label.filter(fits) {
                bytes += label.bytes;
                count += 1;
            } else if let Some(_lock) = File::open(&folder).ok().filter(|file| file.try_lock().is_ok()) {
                files::remove(&folder.join(LABEL))
                    .and_then(|()| files::remove(&folder))
                    .or_log("drop a cache");
            }
        }
    }

    /// Each folder with its label, if that still holds, from the newest on.
    fn all(&self) -> Vec<(PathBuf, Option<Label>)> {
        let folders = fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let mut all: Vec<_> = folders.map(|folder| (folder.clone(), Label::read(&folder))).collect();
        all.sort_by_key(|(_, label)| Reverse(label.as_ref().map(|label| label.filled_at.0)));
        all
    }
}

fn open<T: DeserializeOwned>(folder: PathBuf) -> Option<Cache<T>> {
    let in_use = File::open(&folder).ok().filter(|file| file.try_lock_shared().is_ok())?;
    let Label { record, filled_at, .. } = Label::read(&folder)?;
    Some(Cache { record, details: index::load(&folder.join(DETAILS))?, folder, filled_at, _in_use: in_use })
}
