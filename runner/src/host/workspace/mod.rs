//! The workspace: a private, writable view of a tree, for one sandbox at a time.

mod beside;
mod carry;
mod change_watch;
mod copy;
mod dates;
mod dropped;
mod excess;
mod layer;
mod leftovers;
mod mirror;
mod outputs;
mod overlay;
mod scan;
mod sync;
mod write_order;
mod writes;

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

pub(crate) use beside::Beside;
pub(crate) use carry::{Carried, select};
use copy::Copy;
pub(crate) use copy::abandon;
use dates::Dates;
pub(crate) use dates::ROOM_FOR_DATES;
pub(crate) use excess::cut_to_fit;
use mirror::Mirror;
pub(crate) use outputs::Outputs;
use overlay::Overlay;
use scan::scan;
pub(crate) use scan::{Filter, Found, Scanned, scan_what_fits, survey};
use sync::{Strays, Sync};
use terrarium_policies::Host;
use terrarium_receipt::{Tree, TreePath};
pub(crate) use write_order::WriteOrder;
pub(crate) use writes::{WriteWatch, Writes};

use crate::{
    Cancel, Context, Error, Result,
    base::{
        files,
        log::OrLog,
        plain_path,
        progress::{Observer, Unobserved},
        typed_error::TypedResult,
    },
    content::{
        index::{Fence, Index},
        rules::Patterns,
    },
    host::{
        cache::Caches,
        snapshot::{Snapshot, refresh_index, write_fresh_git},
    },
    store::Store,
};
use terrarium_sandbox::{Mount, MountKind};

/// In an overlay a folder cannot be renamed, so a project gets one only from this many files or bytes on.
const OVERLAY_FROM_FILES: u64 = 3000;
const OVERLAY_FROM_BYTES: u64 = 256 << 20;

/// The kind of workspace that `TERRARIUM_WORKSPACE` asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Preference {
    Auto,
    /// No overlay, not even for what is carried, and nothing is kept.
    Copy,
    /// As `Copy`, but it is kept for the next run.
    Kept,
    /// An overlay wherever one can be had.
    Overlay,
}

impl Preference {
    pub(crate) fn of(host: &Host) -> Result<Self> {
        match host.var("TERRARIUM_WORKSPACE").unwrap_or_default().as_encoded_bytes() {
            b"" | b"auto" => Ok(Self::Auto),
            b"copy" => Ok(Self::Copy),
            b"kept" => Ok(Self::Kept),
            b"overlay" => Ok(Self::Overlay),
            _ => Err(Error::input("TERRARIUM_WORKSPACE is not `auto`, `copy`, `kept` or `overlay`")),
        }
    }
}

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
    /// The mount that shows it at `at`. `work` is a fresh path, for a mount that needs a folder.
    fn mount(&self, at: &Path, work: &Path) -> Result<Mount>;
    /// Where all that a program writes goes, and what it is to be read against.
    fn found(&self) -> Found<'_>;
}

/// What all the workspaces of one run have in common.
#[derive(Clone, Copy)]
pub(crate) struct WorkspaceContext<'a> {
    pub(crate) snapshot: &'a Snapshot,
    pub(crate) store: &'a Store,
    pub(crate) cancel: &'a Cancel,
    pub(crate) observer: &'a dyn Observer,
    /// The run's own folder, which is removed when the run ends.
    pub(crate) scratch: &'a Path,
    pub(crate) preference: Preference,
    /// Whether a `setup` runs in it first, whose tracked changes must be undone.
    pub(crate) has_setup: bool,
    /// Whether no program of the run is granted the [folder](plain_path::PARENT) to which a workspace can be moved.
    pub(crate) may_leave_the_store: bool,
    /// The most bytes that its copies of carried folders and of caches may keep in the store, unless caches are off.
    pub(crate) room_for_caches: &'a (dyn Fn() -> Option<u64> + std::marker::Sync),
}

pub(crate) struct Workspace<'a> {
    context: WorkspaceContext<'a>,
    mounting: Mounting,
    copy: Copy,
    /// Whether `copy` is the one to go on with. Finding a kept one is put off until it is needed.
    copy_is_chosen: bool,
    /// While there is one, it takes the copy's place.
    overlay: Option<Overlay>,
    /// The carried folders that are shown through overlays, each with its upper layer.
    overlaid: Vec<(Carried, PathBuf)>,
    /// The folders beside it that programs get, and whether each is a copy of a cache.
    provided: Vec<(Beside, bool)>,
    /// The latest copies of carried folders and of caches, by the file that holds their stamps.
    mirrored: BTreeMap<PathBuf, Vec<Mirror>>,
    /// Whether any copy of a carried folder or of a cache is too large to be kept.
    is_too_large: bool,
    dates: Dates,
    /// Whether its `.git` has the user's history. That holds every committed file, also one that is hidden.
    has_history: bool,
}

impl<'a> Workspace<'a> {
    pub(crate) fn new(context: WorkspaceContext<'a>, mounting: Mounting) -> Self {
        let copies_only = matches!(context.preference, Preference::Copy | Preference::Kept);
        let mounting = if copies_only && mounting == Mounting::Overlays { Mounting::Binds } else { mounting };
        let copy = Copy::fresh(context.scratch, context.name());
        Self {
            context,
            mounting,
            copy,
            copy_is_chosen: false,
            overlay: None,
            overlaid: Vec::new(),
            provided: Vec::new(),
            mirrored: BTreeMap::new(),
            is_too_large: false,
            dates: Dates::default(),
            has_history: true,
        }
    }

    /// Says whether it is to have the user's history from the next filling on, or else one commit of its tree.
    pub(crate) fn show_history(&mut self, has_history: bool) {
        self.has_history = has_history;
    }

    pub(crate) fn has_history(&self) -> bool {
        self.has_history
    }

    /// Notes what lies at `patterns` now, so that what a program then writes there can be read.
    pub(crate) fn outputs(&self, patterns: Patterns) -> Outputs {
        let carried =
            self.overlaid.iter().map(|(carried, upper)| (upper.clone(), carried.path.as_bytes().to_vec()));
        Outputs::before(carried.chain([(self.folder().to_owned(), Vec::new())]).collect(), patterns)
    }

    fn backing(&self) -> &dyn Backing {
        self.overlay.as_ref().map_or(&self.copy, |overlay| overlay)
    }

    /// Where a sandboxed program sees it.
    pub(crate) fn path(&self) -> &Path {
        if self.mounting == Mounting::None { self.folder() } else { &self.context.snapshot.source }
    }

    /// The folder that it is mounted over, if it is mounted.
    pub(crate) fn hides(&self) -> Option<&Path> {
        (self.mounting != Mounting::None).then_some(&self.context.snapshot.source)
    }

    /// Where the host sees what programs write in it.
    pub(crate) fn folder(&self) -> &Path {
        self.found().root
    }

    /// Where the host sees the files that it began with.
    pub(crate) fn originals(&self) -> &Path {
        self.overlay.as_ref().map_or(self.folder(), |overlay| &overlay.layer.root)
    }

    pub(crate) fn found(&self) -> Found<'_> {
        self.backing().found()
    }

    fn sync(&self) -> Sync<'a> {
        let WorkspaceContext { snapshot, store, cancel, observer, .. } = self.context;
        let Index { fence, root, .. } = &snapshot.index;
        Sync {
            objects: store.objects(),
            cancel,
            observer,
            source: if self.dates.are_all_new { None } else { Some(root) },
            source_date: self.dates.of_the_source,
            recent: Fence(fence.0.max(self.dates.newest_cache)),
        }
    }

    /// Fills the kind of backing that suits `tree`.
    fn fill_backing(&mut self, tree: &Tree, carried: &[Carried]) -> Result<()> {
        let WorkspaceContext { snapshot, store, scratch, has_setup, .. } = self.context;
        let (sync, cache) = (self.sync(), store.cache(&snapshot.source));
        // A mount point cannot be made below a folder that the upper marks as deleted.
        let has_parent = |carried: &Carried| {
            let parent = carried.relative().parent().map(files::bytes).unwrap_or_default();
            parent.is_empty() || tree.folder(parent).is_some()
        };
        let fits = self.mounting == Mounting::Overlays
            && !has_setup
            && !self.dates.are_all_new
            && carried.iter().all(|carried| carried.cached.is_none())
            && carried.iter().all(has_parent);
        if fits && self.context.is_worth_an_overlay() {
            let overlay = match self.overlay.take() {
                Some(overlay) => overlay,
                None => Overlay::new(snapshot, &sync, &cache, scratch)?,
            };
            return self.overlay.insert(overlay).fill(&sync, tree);
        }
        self.overlay = None;
        self.choose_copy();
        self.count_a_new_copy();
        let mirrored = carried.iter().filter(|carried| !self.shows_by_overlay(carried));
        self.copy.spared = mirrored.map(|carried| carried.relative().to_owned()).collect();
        self.copy.fill(&sync, tree)
    }

    fn count_a_new_copy(&self) {
        if self.copy.slot().is_some() && self.copy.found().known.is_none_or(|known| known.files == 0) {
            self.context.store.objects().count_added(self.context.snapshot.index.bytes);
        }
    }

    fn shows_by_overlay(&self, carried: &Carried) -> bool {
        self.mounting == Mounting::Overlays && carried.can_overlay(&self.context.snapshot.source)
    }

    /// The folder that holds all that is its own, but for a tree that has been moved.
    fn own_folder(&self) -> &Path {
        self.copy.slot().unwrap_or(self.context.scratch)
    }

    /// Brings copies up to date, whose stamps are kept under `name`. Says whether every cache among them was intact.
    fn update(&mut self, mirrors: Vec<Mirror>, name: &str) -> Result<bool> {
        let record = self.own_folder().join(format!("{name}-stamps"));
        self.mirrored.remove(&record);
        if mirrors.is_empty() {
            return Ok(true);
        }
        let room = (self.context.room_for_caches)();
        let has_stamps = room.is_some() && copy::stamps_hold(self.own_folder());
        let updated = mirror::update(&mirrors, has_stamps.then_some(&*record), self.context.cancel)?;
        self.mirrored.insert(record, mirrors);
        if room.is_none_or(|room| updated.bytes > room) {
            self.is_too_large = true;
        } else if self.copy.slot().is_some() {
            self.context.store.objects().count_added(updated.new_bytes);
        }
        Ok(!updated.found_damage)
    }

    /// The project's caches, unless they are off.
    pub(crate) fn caches(&self) -> Option<Caches> {
        let WorkspaceContext { snapshot, store, room_for_caches, .. } = self.context;
        room_for_caches().map(|room| Caches::new(&store.cache(&snapshot.source), room))
    }

    /// Where programs will see it, if that is the same in later runs, and copies of caches can be kept with it.
    pub(crate) fn lasting_path(&mut self) -> Option<&Path> {
        self.choose_copy();
        self.copy.slot().map(|_| self.hides().unwrap_or(self.copy.found().root))
    }

    fn choose_copy(&mut self) {
        let WorkspaceContext { snapshot, store, scratch, preference, .. } = self.context;
        let cache = store.cache(&snapshot.source);
        // Tools look upward, so a copy is never kept inside the project.
        let may_keep = preference != Preference::Copy && !cache.starts_with(&snapshot.source);
        if self.copy_is_chosen {
            return;
        }
        self.copy_is_chosen = true;
        if may_keep && let Some(kept) = Copy::kept(&cache, scratch, self.context.name()) {
            self.copy = kept;
        }
        if self.context.may_leave_the_store && self.hidden_folder_above().is_some() {
            self.copy.move_to_a_plain_path(scratch);
        }
    }

    /// The hidden folder that programs see it below, unless the project lies below one too.
    pub(crate) fn hidden_folder_above(&self) -> Option<&Path> {
        if plain_path::hidden_name_in(&self.context.snapshot.source).is_some() {
            return None;
        }
        plain_path::hidden_name_in(self.path())
    }

    /// Lets go of it once its work is saved. A kept copy that was moved goes back into the store.
    pub(crate) fn release(self) {
        self.copy.move_back();
    }

    /// Makes it hold `tree`, a new private `.git` and new views of `carried`, and nothing else.
    ///
    /// If the task has a setup, the next program sees the files of one run of it, which began at `installed`.
    /// Says whether every cache that it drew on was intact. If not, it must be filled again.
    pub(crate) fn fill(
        &mut self,
        tree: &Tree,
        carried: &[Carried],
        installed: Option<Fence>,
    ) -> Result<bool> {
        let moved = self.mounting == Mounting::None;
        self.dates = Dates::of(&self.context.snapshot.tree, tree, carried, moved, installed);
        self.fill_backing(tree, carried)?;
        let (source, root) = (&self.context.snapshot.source, self.folder().to_owned());
        self.write_git(tree)?;
        let uppers = self.context.scratch.join("carried");
        self.overlaid.clear();
        files::remove(&uppers).at("remove", &uppers)?;
        let mut mirrors = Vec::new();
        for carried in carried.iter().filter(|carried| has_room(tree, carried.path.as_bytes())) {
            carry::make_parents(&root, carried.relative())?;
            if self.shows_by_overlay(carried) {
                let (upper, mount_point) =
                    (uppers.join(self.overlaid.len().to_string()), root.join(carried.relative()));
                fs::create_dir_all(&upper).and_then(|()| fs::create_dir(mount_point)).at("make", &upper)?;
                self.overlaid.push((carried.clone(), upper));
            } else {
                mirrors.push(carried.mirror(source, &root, moved)?);
            }
        }
        self.update(mirrors, "carried")
    }

    fn write_git(&self, tree: &Tree) -> Result<()> {
        let Some(git) = &self.context.snapshot.git else { return Ok(()) };
        if self.has_history {
            git.write(self.folder(), tree, self.hides()).cannot("make the workspace's .git")
        } else {
            write_fresh_git(&self.folder().join(".git"), tree, self.context.store.objects())
        }
    }

    /// Gives the files of `tree` the times that the children's `order` calls for, from `earliest` on.
    pub(crate) fn put_in_order(&self, tree: &Tree, order: &WriteOrder, earliest: Fence) -> Result<()> {
        let WorkspaceContext { snapshot, store, .. } = self.context;
        order.restore(&snapshot.tree, tree, self.folder(), &store.cache(&snapshot.source), earliest)
    }

    /// Puts the files of `tree` in order, and has git note their dates. Gives the earliest date.
    ///
    /// It has just been filled. No program may have run in it since, as git obeys its `.git` on the host.
    pub(crate) fn finish_filling(&self, tree: &Tree, order: &WriteOrder) -> Result<Fence> {
        let (snapshot, earliest) = (self.context.snapshot, Fence::now());
        self.put_in_order(tree, order, earliest)?;
        let has_a_fresh_git = snapshot.git.is_some() && (!self.has_history || !snapshot.is_of_a_folder());
        // The host does not see the files of an overlay.
        if has_a_fresh_git && self.overlay.is_none() {
            refresh_index(self.folder());
        }
        Ok(earliest)
    }

    /// Makes only its top folder, and says so, if it is a copy whose mounts do not depend on what it
    /// holds. Its sandbox can then be built while [`fill_late`](Self::fill_late) runs.
    pub(crate) fn begin(&mut self, carried: &[Carried]) -> Result<bool> {
        let may_overlay = self.mounting == Mounting::Overlays && self.context.is_worth_an_overlay();
        if !carried.is_empty() || self.context.has_setup || may_overlay {
            return Ok(false);
        }
        self.choose_copy();
        self.count_a_new_copy();
        self.overlaid.clear();
        self.copy.spared.clear();
        self.dates = Dates::default();
        self.copy.begin()
    }

    /// As [`fill`](Self::fill), after `begin`. What it gives is for [`remember`](Self::remember).
    pub(crate) fn fill_late(&self, tree: &Tree) -> Result<Index> {
        let stamps = self.copy.bring_to(&self.sync(), tree, Strays::All)?;
        self.write_git(tree).map(|()| stamps)
    }

    /// Whether [`tidy`](Self::tidy) has to be called, however short the run was.
    pub(crate) fn holds_too_much(&self) -> bool {
        self.is_too_large
    }

    /// Takes out of a kept copy what programs left in it, such as a build, so that it does not lie in the store.
    ///
    /// Its copies of carried folders and of caches are brought back for the next run, or removed if it is to be `thorough`.
    pub(crate) fn tidy(&mut self, thorough: bool) {
        if self.copy.slot().is_none() {
            return;
        }
        if thorough || self.is_too_large {
            self.copy.spared.clear();
            self.provided.clear();
            self.mirrored.clear();
        }
        for beside in Beside::ALL.into_iter().filter(|beside| !self.provided.contains(&(*beside, true))) {
            files::remove(&self.place_of(beside)).or_log("tidy a kept copy");
        }
        // This is also done after the run was cancelled, so it has a flag of its own.
        if self.overlay.is_none()
            && let Ok(cancel) = Cancel::new()
        {
            let sync = Sync { cancel: &cancel, observer: &Unobserved, ..self.sync() };
            self.copy.bring_to(&sync, &self.context.snapshot.tree, Strays::All).or_log("tidy a kept copy");
            // A program could have left a link on the way to a copy, and a folder that was not provided is gone.
            let is_in_place = |mirror: &Mirror| files::is_reached_without_links(&mirror.to);
            for (record, mirrors) in &mut self.mirrored {
                mirrors.retain(is_in_place);
                mirror::update(mirrors, Some(record), &cancel).or_log("tidy a kept copy");
            }
        }
    }

    pub(crate) fn remember(&mut self, stamps: Index) {
        self.copy.remember(stamps);
    }

    /// The mounts for one sandbox. `fresh` is an empty folder that is removed after it.
    pub(crate) fn mounts(&self, fresh: &Path) -> Result<Vec<Mount>> {
        let source = &self.context.snapshot.source;
        let mut mounts = vec![self.backing().mount(source, &fresh.join("work"))?];
        for (number, (carried, upper)) in self.overlaid.iter().enumerate() {
            // `setup` has run in this folder, and could have left a link on the way to the mount.
            let mount_point = self.folder().join(carried.relative());
            if files::is_reached_without_links(&mount_point) {
                let (lower, work) = (source.join(carried.relative()), fresh.join(format!("work-{number}")));
                fs::create_dir(&work).at("make", &work)?;
                let kind = MountKind::Overlay {
                    lower: lower.clone().into(),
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
        self.overlay.is_some() || !self.overlaid.is_empty()
    }

    /// The tree that it holds now. New content is stored.
    pub(crate) fn read(&self, filter: &Filter<'_>) -> TypedResult<Tree> {
        scan(self.found(), filter, self.context.store.objects())
    }

    /// Whether the files that [`read`](Self::read) takes on trust, those of a layer, are as they were written.
    pub(crate) fn is_intact(&self) -> bool {
        self.overlay.as_ref().is_none_or(|overlay| overlay.layer.is_intact())
    }

    /// Lets go of a damaged layer, so that the next [`fill`](Self::fill) writes it again.
    pub(crate) fn discard_layer(&mut self) {
        self.overlay = None;
    }

    /// As [`read`](Self::read), but what is too large is left out, and it says why.
    pub(crate) fn read_what_fits(&self, filter: &Filter<'_>) -> TypedResult<Scanned> {
        scan_what_fits(self.found(), filter, self.context.store.objects())
    }

    /// The first of the files that a scan left out as ignored, were written `since`, and look like work.
    pub(crate) fn dropped_work(&self, scanned: &Scanned, since: i128) -> Vec<TreePath> {
        dropped::work_among(scanned, self.folder(), &self.context.snapshot.source, since)
    }

    /// Undoes all that `filter` counts as a change from `tree`, and keeps the rest.
    pub(crate) fn keep_only_ignored(&mut self, tree: &Tree, filter: &Filter<'_>) -> Result<()> {
        let (found, sync) = (self.read(filter)?, self.sync());
        self.copy.revert(&sync, &found, tree)
    }
}

impl<'a> WorkspaceContext<'a> {
    fn is_large(&self) -> bool {
        self.snapshot.index.files >= OVERLAY_FROM_FILES || self.snapshot.index.bytes >= OVERLAY_FROM_BYTES
    }

    fn is_worth_an_overlay(&self) -> bool {
        self.is_large() || self.preference == Preference::Overlay
    }

    fn name(&self) -> &'a Path {
        Path::new(self.snapshot.source.file_name().unwrap_or_default())
    }
}

/// Whether `tree` has nothing at `path`, and no file or link on the way to it.
fn has_room(tree: &Tree, path: &[u8]) -> bool {
    tree.node(path).is_none()
        && memchr::memchr_iter(b'/', path).all(|slash| tree.entry(&path[..slash]).is_none())
}
