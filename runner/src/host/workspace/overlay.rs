//! A workspace that is an overlay: one frozen layer for all the runs of a snapshot, and an upper
//! folder that holds only what differs from it.

use std::{
    fs::{self, File},
    os::fd::{AsFd, BorrowedFd},
    path::{Path, PathBuf},
};

use rustix::fs::{CWD, FileType, Mode, mkdirat, mknodat};
use terrarium_receipt::{Hasher, Node, Tree};

use super::{
    Backing,
    copy::stamps_hold,
    scan::Found,
    sync::{Strays, Sync, write_leaf},
};
use crate::{
    Context, Result,
    base::files::{self, Durability},
    content::index::{self, Content, Folder, Index},
    host::snapshot::Snapshot,
};
use terrarium_sandbox::{Mount, MountKind};

pub(super) struct Overlay {
    layer: PathBuf,
    /// What the layer holds.
    lower: Tree,
    upper: PathBuf,
    /// While any run has this shared lock, the layer stays as it is.
    _in_use: File,
}

impl Overlay {
    /// Finds the snapshot's layer in `cache`, or brings one that no run is using up to date.
    pub(super) fn new(snapshot: &Snapshot, sync: &Sync<'_>, cache: &Path, scratch: &Path) -> Result<Self> {
        let look = look(snapshot);
        let open = |folder: &Path| files::open_private(folder).at("open", folder);
        // Runs that start together wait for one layer, where each would otherwise make its own.
        let choosing = open(cache)?;
        choosing.lock().at("lock", cache)?;
        let slots = || (0_u32..).map(|number| cache.join(format!("layer-{number}")));
        let made = slots()
            .take_while(|slot| slot.exists())
            .find(|slot| fs::read(slot.join("look")).is_ok_and(|has| has == look));
        let is_free = |slot: &PathBuf| File::open(slot).ok().is_none_or(|file| file.try_lock().is_ok());
        let slot = made.clone().or_else(|| slots().find(is_free)).unwrap_or_default();
        let (in_use, layer) = (open(&slot)?, slot.join("tree"));
        in_use.lock_shared().at("lock", &slot)?;
        if made.is_none() {
            let (label, stamps) = (slot.join("look"), slot.join("index"));
            files::remove(&label).at("remove", &label)?;
            let known: Index = index::load(&stamps).filter(|_| stamps_hold(cache)).unwrap_or_default();
            sync.objects.count_added(if known.files == 0 { snapshot.index.bytes } else { 0 });
            index::save(&stamps, &sync.run(&layer, &snapshot.tree, &known, Strays::All)?.0);
            files::replace(&label, &look, 0o600, Durability::Process).at("write", &label)?;
        }
        Ok(Self { layer, lower: snapshot.tree.clone(), upper: scratch.join("upper"), _in_use: in_use })
    }

    /// Where the files are that no one has written.
    pub(super) fn layer(&self) -> &Path {
        &self.layer
    }
}

/// Stands for a snapshot's files with their mtimes. After a reboot, which may have followed a loss
/// of power, a layer is checked against its stamps again.
fn look(snapshot: &Snapshot) -> Vec<u8> {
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
    hasher.update(&fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default());
    hasher.update(snapshot.tree.digest().as_bytes());
    add_mtimes(&snapshot.index.root, &mut hasher);
    hasher.finish().to_string().into_bytes()
}

impl Backing for Overlay {
    fn fill(&mut self, sync: &Sync<'_>, tree: &Tree) -> Result<()> {
        files::remove(&self.upper).at("remove", &self.upper)?;
        cover(sync, (CWD, files::bytes(&self.upper)), Some(&self.lower), tree, &self.upper)
    }

    fn mount(&self, at: &Path, work: &Path) -> Result<Mount> {
        fs::create_dir(work).at("make", work)?;
        let (lower, upper) = (self.layer.clone().into(), self.upper.clone().into());
        Ok(Mount::new(at, MountKind::Overlay { lower, upper, work: work.into() }))
    }

    fn found(&self) -> Found<'_> {
        Found { root: &self.upper, known: None, lower: Some(&self.lower) }
    }
}

/// Makes an upper folder that, over `lower`, shows `wanted`. What it writes has the current time.
fn cover(
    sync: &Sync<'_>,
    (parent, name): (BorrowedFd<'_>, &[u8]),
    lower: Option<&Tree>,
    wanted: &Tree,
    shown: &Path,
) -> Result<()> {
    sync.cancel.check()?;
    let folder = mkdirat(parent, name, Mode::from_raw_mode(0o755))
        .and_then(|()| files::open_folder(parent, name))
        .at("make", shown)?;
    for (name, _) in lower.into_iter().flat_map(Tree::nodes).filter(|(name, _)| wanted.node(name).is_none()) {
        // This is how overlayfs marks a name as deleted, and anyone may make one.
        mknodat(&folder, name, FileType::CharacterDevice, Mode::empty(), 0).at("hide a file in", shown)?;
    }
    for (name, node) in
        wanted.nodes().filter(|(name, node)| lower.and_then(|lower| lower.node(name)) != Some(node))
    {
        let shown = shown.join(files::path(name));
        match node {
            Node::Leaf(entry) => write_leaf(sync.objects, folder.as_fd(), name, *entry, &shown)?,
            Node::Folder(inner) => cover(
                sync,
                (folder.as_fd(), name),
                lower.and_then(|lower| lower.folder(name)),
                inner,
                &shown,
            )?,
        }
    }
    Ok(())
}
