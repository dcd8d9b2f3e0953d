//! A layer: a snapshot written out once in the store, which all its runs see through overlays.
//!
//! No sandbox can write to a layer, but the user's other programs can, such as a disk cleaner. A run
//! reads back only its upper folder and takes the layer on trust, so the layer is checked when
//! a run takes it, lest a child build on a damaged file, and again after each step that decides the verdict.

use std::{
    fs::{self, File},
    os::fd::{AsFd, BorrowedFd},
    path::{Path, PathBuf},
};

use rustix::fs::{CWD, fstat};
use terrarium_receipt::Hasher;

use super::{
    copy::stamps_hold,
    sync::{FOLDER_MODE, Strays, Sync},
};
use crate::{
    Context, Result,
    base::{
        files::{self, Durability, Stamp},
        parallel, waiting,
    },
    content::index::{self, Content, Folder, Index, Item, Leaf},
    host::snapshot::Snapshot,
};

/// The file in a layer's slot that says which snapshot it holds. Without it, no run takes the layer.
const LABEL: &str = "look";

pub(super) struct Layer {
    slot: PathBuf,
    /// The folder that holds the files.
    pub(super) root: PathBuf,
    /// The stamps that its files had when they were written.
    stamps: Index,
    /// While any run has this shared lock, terrarium leaves the layer as it is.
    _in_use: File,
}

impl Drop for Layer {
    fn drop(&mut self) {
        parallel::discard(self.stamps.files >= parallel::WORTH_THREADS, std::mem::take(&mut self.stamps));
    }
}

impl Layer {
    /// Gives a layer in `cache` that holds exactly the snapshot: one that is there and intact, or else
    /// one that no run is using, brought up to date.
    pub(super) fn of(snapshot: &Snapshot, sync: &Sync<'_>, cache: &Path) -> Result<Self> {
        let label = label(snapshot);
        loop {
            // Runs that start together wait for one layer, where each would otherwise make its own.
            let choosing = files::open_private(cache).at("open", cache)?;
            waiting::lock(&choosing, "another run that is writing out the project's files")
                .at("lock", cache)?;
            let has_label = |slot: &PathBuf| fs::read(slot.join(LABEL)).is_ok_and(|has| has == label);
            let Some(slot) = slots(cache).take_while(|slot| slot.exists()).find(has_label) else {
                return Self::write(snapshot, sync, cache, &label);
            };
            let layer = Self::open(slot)?;
            drop(choosing);
            if layer.is_intact() {
                return Ok(layer);
            }
            layer.withdraw()?;
        }
    }

    fn open(slot: PathBuf) -> Result<Self> {
        let in_use = files::open_private(&slot).at("open", &slot)?;
        in_use.lock_shared().at("lock", &slot)?;
        let stamps = index::load(&slot.join("index")).unwrap_or_default();
        Ok(Self { root: slot.join("tree"), slot, stamps, _in_use: in_use })
    }

    /// Writes the snapshot into the first slot that no run is using. The caller has the lock on `cache`.
    fn write(snapshot: &Snapshot, sync: &Sync<'_>, cache: &Path, label: &[u8]) -> Result<Self> {
        let is_free = |slot: &PathBuf| File::open(slot).ok().is_none_or(|file| file.try_lock().is_ok());
        let mut layer = Self::open(slots(cache).find(is_free).unwrap_or_default())?;
        layer.withdraw()?;
        if !stamps_hold(cache) {
            layer.stamps = Index::default();
        }
        if layer.stamps.files == 0 {
            sync.objects.count_added(snapshot.index.bytes);
        }
        (layer.stamps, _) = sync.run(&layer.root, &snapshot.tree, &layer.stamps, Strays::All)?;
        index::save(&layer.slot.join("index"), &layer.stamps);
        let path = layer.slot.join(LABEL);
        files::replace(&path, label, 0o600, Durability::Process).at("write", &path)?;
        Ok(layer)
    }

    /// Keeps further runs from taking this layer until it has been written again.
    fn withdraw(&self) -> Result<()> {
        let path = self.slot.join(LABEL);
        files::remove(&path).at("remove", &path)
    }

    /// Whether it has every file as it was written, and no other.
    pub(super) fn is_intact(&self) -> bool {
        // Stamps that were lost describe no tree at all, and so vouch for none.
        let has_stamps = self.stamps.fence.0 != 0;
        let is_large = self.stamps.files >= parallel::WORTH_THREADS;
        let check = || self.folder_is_intact(CWD, files::bytes(&self.root), &self.stamps.root);
        let is_intact = has_stamps && parallel::spread(is_large, check);
        if !is_intact {
            tracing::warn!("the layer {} is not as it was written", self.root.display());
        }
        is_intact
    }

    fn folder_is_intact(&self, parent: BorrowedFd<'_>, name: &[u8], known: &Folder) -> bool {
        let Ok((stat, folder)) = files::open_folder(parent, name).and_then(|it| Ok((fstat(&it)?, it))) else {
            return false;
        };
        let is_unchanged = Stamp::of(&stat) == known.stamp && self.stamps.fence.is_after(&known.stamp);
        let known_names = known.items.iter().map(|item| &item.name);
        let has_its_names =
            is_unchanged || files::names(&folder).is_ok_and(|names| names.iter().eq(known_names));
        let item_is_intact = |item: &Item| match &item.content {
            Content::Leaf(leaf) => self.leaf_is_intact(folder.as_fd(), &item.name, leaf),
            Content::Folder(inner) => self.folder_is_intact(folder.as_fd(), &item.name, inner),
            Content::Unread { .. } => false,
        };
        stat.st_mode & 0o777 == FOLDER_MODE && has_its_names && parallel::all(&known.items, item_is_intact)
    }

    fn leaf_is_intact(&self, folder: BorrowedFd<'_>, name: &[u8], known: &Leaf) -> bool {
        let Ok(stat) = files::lstat(folder, name) else { return false };
        if self.stamps.fence.vouches(known, &stat) {
            return true;
        }
        // A stamp from the clock's last tick proves nothing, so such a file is read.
        known.stamp == Stamp::of(&stat)
            && Leaf::read(folder, name, &stat, files::path(name), None)
                .is_ok_and(|now| now.entry() == known.entry())
    }
}

fn slots(cache: &Path) -> impl Iterator<Item = PathBuf> {
    (0_u32..).map(move |number| cache.join(format!("layer-{number}")))
}

/// Stands for a snapshot's files with their mtimes. It differs after a reboot.
fn label(snapshot: &Snapshot) -> Vec<u8> {
    fn add_mtimes(folder: &Folder, hasher: &mut Hasher) {
        for item in &folder.items {
            match &item.content {
                Content::Leaf(leaf) => hasher.update(&leaf.stamp.mtime.to_ne_bytes()),
                Content::Folder(inner) => add_mtimes(inner, hasher),
                Content::Unread { .. } => {}
            }
        }
    }
    let mut hasher = Hasher::default();
    hasher.update(&files::boot_id());
    hasher.update(snapshot.tree.digest().as_bytes());
    add_mtimes(&snapshot.index.root, &mut hasher);
    hasher.finish().to_string().into_bytes()
}
