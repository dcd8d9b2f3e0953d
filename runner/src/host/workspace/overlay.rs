//! A workspace that is an overlay: one frozen layer for all the runs of a snapshot, and an upper
//! folder that holds only what differs from it.

use std::{
    fs,
    os::fd::{AsFd, BorrowedFd},
    path::{Path, PathBuf},
};

use rustix::fs::{CWD, FileType, Mode, mkdirat, mknodat};
use terrarium_receipt::{Node, Tree};
use terrarium_sandbox::{Mount, MountKind};

use super::{
    Backing,
    layer::Layer,
    scan::Found,
    sync::{Sync, write_leaf},
};
use crate::{Context, Result, base::files, host::snapshot::Snapshot};

pub(super) struct Overlay {
    pub(super) layer: Layer,
    /// What the layer holds.
    lower: Tree,
    upper: PathBuf,
}

impl Overlay {
    /// An overlay on a layer in `cache` that has just been written or checked.
    pub(super) fn new(snapshot: &Snapshot, sync: &Sync<'_>, cache: &Path, scratch: &Path) -> Result<Self> {
        let layer = Layer::of(snapshot, sync, cache)?;
        Ok(Self { layer, lower: snapshot.tree.clone(), upper: scratch.join("upper") })
    }
}

impl Backing for Overlay {
    fn fill(&mut self, sync: &Sync<'_>, tree: &Tree) -> Result<()> {
        files::remove(&self.upper).at("remove", &self.upper)?;
        cover(sync, (CWD, files::bytes(&self.upper)), Some(&self.lower), tree, &self.upper)
    }

    fn mount(&self, at: &Path, work: &Path) -> Result<Mount> {
        fs::create_dir(work).at("make", work)?;
        let (lower, upper) = (self.layer.root.clone().into(), self.upper.clone().into());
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
