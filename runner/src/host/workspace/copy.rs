//! A workspace that is a copy. It is kept between runs, and brought up to date by stat.

use std::{
    fs::{self, File, Permissions},
    os::{
        fd::AsFd,
        unix::fs::{PermissionsExt, symlink},
    },
    path::{Path, PathBuf},
};

use rustix::fs::{CWD, fremovexattr};
use terrarium_receipt::Tree;

use super::{
    Backing,
    scan::Found,
    sync::{FOLDER_MODE, Strays, Sync, is_plain, open_or_make},
};
use crate::{
    Context, Result,
    base::{files, log::OrLog, plain_path::PlainFolder},
    content::index::{self, Index},
};
use terrarium_sandbox::{Access, Mount};

/// Any more that run at once get a copy that is thrown away.
const MOST_KEPT: usize = 16;
/// A link to the folder of the run that last had a kept copy.
const OWNER: &str = "owner";
/// The file with the name that a kept copy has whenever it is moved. Builds and installs hold their own path.
const PLAIN_NAME: &str = "plain-name";
/// An index that is out of date only makes more files be written, so a few in a large tree are not
/// worth saving it for.
const WORTH_SAVING: u64 = 20;
const ACLS: [&str; 2] = ["system.posix_acl_default", "system.posix_acl_access"];

pub(super) struct Copy {
    root: PathBuf,
    known: Index,
    /// Whether a write always shows in a ctime here. If not, no stamp is believed.
    stamps_hold: bool,
    /// The paths in it that a filling leaves alone, although the tree lacks them.
    pub(super) spared: Vec<PathBuf>,
    /// For one that is kept: its slot, and the lock that makes it this run's.
    kept: Option<(PathBuf, File)>,
    /// For one that was moved: where it belongs, and the folder that holds it now.
    moved: Option<(PathBuf, PlainFolder)>,
}

impl Copy {
    /// A copy that goes when `scratch` does. Some tools take a project's name from its folder's.
    pub(super) fn fresh(scratch: &Path, name: &Path) -> Self {
        Self {
            root: scratch.join("tree").join(name),
            known: Index::default(),
            // `scratch` has yet to be made.
            stamps_hold: stamps_hold(scratch.parent().unwrap_or(scratch)),
            spared: Vec::new(),
            kept: None,
            moved: None,
        }
    }

    /// One of the copies in `cache` that no other run is using.
    pub(super) fn kept(cache: &Path, scratch: &Path, name: &Path) -> Option<Self> {
        let take = |slot: PathBuf| {
            let lock = files::open_private(&slot).ok().filter(|file| file.try_lock().is_ok())?;
            // A run whose runner died has no lock, but its work is here until its own folder is gone.
            let owner = slot.join(OWNER);
            if owner.exists() && !is_owner(&slot, scratch) {
                return None;
            }
            files::remove(&owner).and_then(|()| symlink(scratch, &owner)).ok()?;
            Some(Self {
                root: slot.join("tree").join(name),
                known: index::load(&slot.join("index")).unwrap_or_default(),
                stamps_hold: true,
                spared: Vec::new(),
                kept: Some((slot, lock)),
                moved: None,
            })
        };
        if stamps_hold(cache) { slots(cache).find_map(take) } else { None }
    }

    /// The folder in the store that holds it, if it is kept.
    pub(super) fn slot(&self) -> Option<&Path> {
        self.kept.as_ref().map(|(slot, _)| slot.as_path())
    }

    /// Moves it, if that takes only a rename.
    pub(super) fn move_to_a_plain_path(&mut self, scratch: &Path) {
        let plain_name = self.slot().map_or_else(|| Some(files::random_name()), plain_name_of);
        let folder = plain_name.and_then(|name| PlainFolder::make(scratch, &name));
        let (Some(folder), Some(name)) = (folder, self.root.file_name()) else { return };
        let new_root = folder.path.join(name);
        if !self.root.exists() || fs::rename(&self.root, &new_root).is_ok() {
            self.moved = Some((std::mem::replace(&mut self.root, new_root), folder));
        }
    }

    pub(super) fn move_back(self) {
        if self.kept.is_some()
            && let Some((home, _)) = &self.moved
        {
            let parent = home.parent().unwrap_or(home);
            fs::create_dir_all(parent).and_then(|()| fs::rename(&self.root, home)).or_log("keep a copy");
        }
    }

    /// Makes the top folder, and says whether filling will leave it in place. It will not on a file
    /// system that gives every new folder an attribute, or another mode.
    pub(super) fn begin(&self) -> Result<bool> {
        let parent = self.root.parent().unwrap_or(&self.root);
        fs::create_dir_all(parent).at("make", parent)?;
        let open = || open_or_make(CWD, files::bytes(&self.root), Strays::All);
        // Where `metadata` is unenforced, an earlier run's `chmod` may have strayed upward.
        let reopen = |_| fs::set_permissions(parent, Permissions::from_mode(0o700)).and_then(|()| open());
        let (folder, names) = open().or_else(reopen).at("make", &self.root)?;
        if !names.is_empty() {
            return Ok(true);
        }
        // An ACL that it has just inherited would be taken for a child's.
        for acl in ACLS {
            let _ = fremovexattr(&folder, acl);
        }
        Ok(is_plain(folder.as_fd(), FOLDER_MODE))
    }

    pub(super) fn remember(&mut self, stamps: Index) {
        self.known = stamps;
        if !self.stamps_hold {
            self.known.fence = Default::default();
        }
    }

    /// Goes back from `found` to `tree`, and keeps whatever is in neither.
    pub(super) fn revert(&mut self, sync: &Sync<'_>, found: &Tree, tree: &Tree) -> Result<()> {
        self.sync(sync, tree, Strays::In(Some(found)))
    }

    fn sync(&mut self, sync: &Sync<'_>, tree: &Tree, strays: Strays<'_>) -> Result<()> {
        self.bring_to(sync, tree, strays).map(|stamps| self.remember(stamps))
    }

    /// Makes it hold `tree`, and gives the new stamps.
    pub(super) fn bring_to(&self, sync: &Sync<'_>, tree: &Tree, strays: Strays<'_>) -> Result<Index> {
        let spared: Vec<_> = self.spared.iter().map(|path| self.root.join(path)).collect();
        let strays = if let Strays::All = strays { Strays::AllBut(&spared) } else { strays };
        let (stamps, handled) = sync.run(&self.root, tree, &self.known, strays)?;
        let is_worth_saving = handled > WORTH_SAVING.min(stamps.files / 10);
        if is_worth_saving && let Some(slot) = self.slot() {
            index::save(&slot.join("index"), &stamps);
        }
        Ok(stamps)
    }
}

fn plain_name_of(slot: &Path) -> Option<String> {
    let file = slot.join(PLAIN_NAME);
    let is_whole = |name: &String| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_hexdigit());
    let mint = || Some(files::random_name()).filter(|name| fs::write(&file, name).is_ok());
    fs::read_to_string(&file).ok().filter(is_whole).or_else(mint)
}

fn slots(cache: &Path) -> impl Iterator<Item = PathBuf> {
    (0..MOST_KEPT).map(move |number| cache.join(format!("kept-{number}")))
}

fn is_owner(slot: &Path, scratch: &Path) -> bool {
    fs::read_link(slot.join(OWNER)).is_ok_and(|owner| owner == scratch)
}

/// Empties the kept copy of the dead run whose folder is `scratch`.
pub(crate) fn abandon(cache: &Path, scratch: &Path) {
    for slot in slots(cache).filter(|slot| is_owner(slot, scratch)) {
        let lock = File::open(&slot).ok().filter(|file| file.try_lock().is_ok());
        if lock.is_some() && is_owner(&slot, scratch) {
            for part in ["tree", super::beside::FOLDER] {
                files::remove(&slot.join(part)).or_log("empty a dead run's kept copy");
            }
        }
    }
}

impl Backing for Copy {
    fn fill(&mut self, sync: &Sync<'_>, tree: &Tree) -> Result<()> {
        self.begin()?;
        self.sync(sync, tree, Strays::All)
    }

    fn mount(&self, at: &Path, _: &Path) -> Result<Mount> {
        Ok(Mount::bind(&self.root, at, Access::Write))
    }

    fn found(&self) -> Found<'_> {
        Found { root: &self.root, known: Some(&self.known), lower: None }
    }
}

/// On tmpfs a write through a mapping leaves the ctime alone, and NFS and FUSE have their own clocks.
pub(super) fn stamps_hold(folder: &Path) -> bool {
    const EXT4_XFS_BTRFS_F2FS: [u32; 4] = [0xef53, 0x5846_5342, 0x9123_683e, 0xf2f5_2010];
    rustix::fs::statfs(folder).is_ok_and(|fs| EXT4_XFS_BTRFS_F2FS.contains(&(fs.f_type as u32)))
}
