//! The workspace: a private, writable view of a tree, for one sandbox at a time.

mod carry;
mod excess;
mod scan;
mod sync;

use std::{
    fs,
    path::{Path, PathBuf},
};

pub(crate) use carry::{Carried, select};
pub(crate) use excess::cut_to_fit;
use scan::scan;
pub(crate) use scan::{Filter, scan_what_fits};
use sync::{Strays, Sync};
use terrarium_receipt::{Change, EntryKind, Tree};

use crate::{
    Cancel, Context, Result, files,
    index::Index,
    sandbox::{Access, Mount, MountKind},
    snapshot::Snapshot,
    store::Objects,
};

/// Where the `namespaces` tier shows the user's git objects, as the workspace hides their own path.
pub(crate) const GIT_OBJECTS: &str = "/run/terrarium/git-objects";

/// How a workspace can reach its sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mounting {
    /// It is used where it is, so it is not at the source's path.
    None,
    /// It is bound over the source's path.
    Binds,
    /// As `Binds`, and what is large is shown through an overlay, not copied.
    Overlays,
}

/// What holds the tree of a workspace.
trait Backing {
    /// Makes it hold `tree`, and nothing of what it held before.
    fn fill(&mut self, sync: &Sync<'_>, tree: &Tree) -> Result<()>;
    /// The host's folder into which more can be put, and where all that a program writes goes.
    fn folder(&self) -> &Path;
    /// The mount that shows it at `at`. `work` is a fresh path, for a mount that needs a folder.
    fn mount(&self, at: &Path, work: &Path) -> Result<Mount>;
    /// The tree that it holds now.
    fn read(&self, filter: &Filter<'_>, objects: &Objects) -> Result<Tree>;
    /// As `read`, but what is too large is left out, and it says why.
    fn read_what_fits(&self, filter: &Filter<'_>, objects: &Objects) -> Result<(Tree, Option<String>)>;
    /// Goes back from `found` to `tree`, and keeps whatever is in neither.
    fn revert(&mut self, sync: &Sync<'_>, found: &Tree, tree: &Tree) -> Result<()>;
}

/// A plain copy.
struct Copy {
    root: PathBuf,
    known: Index,
    /// Whether a write always shows in a ctime here. If not, no stamp is believed.
    stamps_hold: bool,
}

impl Copy {
    fn sync(&mut self, sync: &Sync<'_>, tree: &Tree, strays: Strays<'_>) -> Result<()> {
        self.known = sync.run(&self.root, tree, &std::mem::take(&mut self.known), strays)?;
        if !self.stamps_hold {
            self.known.fence = Default::default();
        }
        Ok(())
    }
}

impl Backing for Copy {
    fn fill(&mut self, sync: &Sync<'_>, tree: &Tree) -> Result<()> {
        let parent = self.root.parent().unwrap_or(&self.root);
        fs::create_dir_all(parent).at("make", parent)?;
        self.sync(sync, tree, Strays::All)
    }

    fn folder(&self) -> &Path {
        &self.root
    }

    fn mount(&self, at: &Path, _: &Path) -> Result<Mount> {
        Ok(Mount::bind(&self.root, at, Access::Write))
    }

    fn read(&self, filter: &Filter<'_>, objects: &Objects) -> Result<Tree> {
        scan(&self.root, &self.known, filter, objects)
    }

    fn read_what_fits(&self, filter: &Filter<'_>, objects: &Objects) -> Result<(Tree, Option<String>)> {
        scan_what_fits(&self.root, &self.known, filter, objects)
    }

    fn revert(&mut self, sync: &Sync<'_>, found: &Tree, tree: &Tree) -> Result<()> {
        self.sync(sync, tree, Strays::In(Some(found)))
    }
}

/// On tmpfs a write through a mapping leaves the ctime alone, and NFS and FUSE have their own clocks.
fn stamps_hold(folder: &Path) -> bool {
    const EXT4_XFS_BTRFS_F2FS: [u32; 4] = [0xef53, 0x5846_5342, 0x9123_683e, 0xf2f5_2010];
    rustix::fs::statfs(folder).is_ok_and(|fs| EXT4_XFS_BTRFS_F2FS.contains(&(fs.f_type as u32)))
}

pub(crate) struct Workspace<'a> {
    snapshot: &'a Snapshot,
    objects: &'a Objects,
    cancel: &'a Cancel,
    /// The run's own folder, which is removed when the run ends.
    scratch: &'a Path,
    mounting: Mounting,
    backing: Box<dyn Backing>,
    /// The carried folders that are shown through overlays, each with its upper layer.
    overlaid: Vec<(Carried, PathBuf)>,
    /// Whether every file has the current time.
    rebuild: bool,
}

impl<'a> Workspace<'a> {
    pub(crate) fn new(
        snapshot: &'a Snapshot,
        objects: &'a Objects,
        cancel: &'a Cancel,
        scratch: &'a Path,
        mounting: Mounting,
    ) -> Self {
        // Some tools take a project's name from its folder's.
        let root =
            scratch.join(format!("tree/{}", snapshot.source.file_name().unwrap_or_default().display()));
        let backing = Box::new(Copy { root, known: Index::default(), stamps_hold: stamps_hold(scratch) });
        Self { snapshot, objects, cancel, scratch, mounting, backing, overlaid: Vec::new(), rebuild: false }
    }

    /// Where a sandboxed program sees it.
    pub(crate) fn path(&self) -> &Path {
        if self.mounting == Mounting::None { self.backing.folder() } else { &self.snapshot.source }
    }

    /// Where the host sees what programs write in it.
    pub(crate) fn folder(&self) -> &Path {
        self.backing.folder()
    }

    fn sync(&self) -> Sync<'a> {
        let Index { fence, root, .. } = &self.snapshot.index;
        Sync {
            objects: self.objects,
            cancel: self.cancel,
            source: Some(root).filter(|_| !self.rebuild),
            recent: *fence,
        }
    }

    /// Whether a build tool could take an output in `carried` for fresh, though it is not of `tree`.
    ///
    /// Such tools compare the mtimes of the files that they read last time. A new link shows them the
    /// old mtime of its target, and a file that came or went may show them nothing.
    fn must_rebuild(&self, tree: &Tree, carried: &[Carried]) -> bool {
        if carried.is_empty() {
            return false;
        }
        let changes = self.snapshot.tree.diff(tree);
        let is_link = |change: &Change| change.after.is_some_and(|entry| entry.kind == EntryKind::Link);
        let came_or_went = |change: &Change| change.before.is_none() || change.after.is_none();
        changes.iter().any(is_link)
            || (carried.iter().any(|carried| carried.rebuild)
                && (self.mounting == Mounting::None || changes.iter().any(came_or_went)))
    }

    /// Makes it hold `tree`, a new private `.git` and new views of `carried`, and nothing else.
    pub(crate) fn fill(&mut self, tree: &Tree, carried: &[Carried]) -> Result<()> {
        let moved = self.mounting == Mounting::None;
        self.rebuild = self.must_rebuild(tree, carried);
        let (sync, source, root) = (self.sync(), &self.snapshot.source, self.backing.folder().to_owned());
        self.backing.fill(&sync, tree)?;
        if let Some(git) = &self.snapshot.git {
            let objects = if moved { &git.objects } else { Path::new(GIT_OBJECTS) };
            git.write(&root.join(".git"), objects).cannot("make the workspace's .git")?;
        }
        let uppers = self.scratch.join("carried");
        self.overlaid.clear();
        files::remove(&uppers).at("remove", &uppers)?;
        for carried in carried.iter().filter(|carried| has_room(tree, carried.path.as_bytes())) {
            carry::make_parents(&root, carried.relative())?;
            if self.mounting == Mounting::Overlays && carried.can_overlay(source) {
                let (upper, mount_point) =
                    (uppers.join(self.overlaid.len().to_string()), root.join(carried.relative()));
                fs::create_dir_all(&upper).and_then(|()| fs::create_dir(mount_point)).at("make", &upper)?;
                self.overlaid.push((carried.clone(), upper));
            } else {
                carried.copy(source, &root, moved, self.cancel)?;
            }
        }
        Ok(())
    }

    /// The mounts for one sandbox. `fresh` is an empty folder that is removed after it.
    pub(crate) fn mounts(&self, fresh: &Path) -> Result<Vec<Mount>> {
        let source = &self.snapshot.source;
        let mut mounts = vec![self.backing.mount(source, &fresh.join("work"))?];
        for (number, (carried, upper)) in self.overlaid.iter().enumerate() {
            // `setup` has run in this folder, and could have left a link on the way to the mount.
            let mount_point = self.folder().join(carried.relative());
            if mount_point.canonicalize().is_ok_and(|real| real == mount_point) {
                let (lower, work) = (source.join(carried.relative()), fresh.join(format!("work-{number}")));
                fs::create_dir(&work).at("make", &work)?;
                let kind = MountKind::Overlay {
                    lower: vec![lower.clone().into()],
                    upper: upper.into(),
                    work: work.into(),
                };
                mounts.push(Mount::new(lower, kind));
            }
        }
        Ok(mounts)
    }

    /// Whether any of its mounts is an overlay.
    pub(crate) fn has_overlays(&self) -> bool {
        !self.overlaid.is_empty()
    }

    /// The tree that it holds now. New content is stored.
    pub(crate) fn read(&self, filter: &Filter<'_>) -> Result<Tree> {
        self.backing.read(filter, self.objects)
    }

    /// As [`read`](Self::read), but what is too large is left out, and it says why.
    pub(crate) fn read_what_fits(&self, filter: &Filter<'_>) -> Result<(Tree, Option<String>)> {
        self.backing.read_what_fits(filter, self.objects)
    }

    /// Undoes all that `filter` counts as a change from `tree`, and keeps the rest.
    pub(crate) fn keep_only_ignored(&mut self, tree: &Tree, filter: &Filter<'_>) -> Result<()> {
        let (found, sync) = (self.read(filter)?, self.sync());
        self.backing.revert(&sync, &found, tree)
    }
}

/// Whether `tree` has nothing at `path`, and no file or link on the way to it.
fn has_room(tree: &Tree, path: &[u8]) -> bool {
    tree.node(path).is_none()
        && memchr::memchr_iter(b'/', path).all(|slash| tree.entry(&path[..slash]).is_none())
}
