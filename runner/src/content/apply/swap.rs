//! The renames that make a change set, and those that take it back.
//!
//! What the staging folder holds for the Nth change says how far that change has come: `N.new` until
//! the new file is in place, `N.old` once the old one is out of it, and `N.folder` once an emptied
//! folder has made way. The user may write at any time, so a file is checked after it is moved.

use std::{
    collections::BTreeSet,
    fs::Permissions,
    io::{self, Write},
    os::unix::fs::{PermissionsExt, fchown},
};

use rustix::fs::Stat;
use terrarium_receipt::{Change, Entry, EntryKind, TreePath};

use super::{
    Checkout,
    folder::{Folder, Found, above},
    journal::Plan,
    step,
    survey::{read_path, refusal},
};
use crate::{Context, Error, Result};

/// With more changes than this, one sync of the file system is quicker than one for each file.
const MAX_SYNCS: usize = 64;
/// The longest target that Linux lets a link have.
const MAX_LINK_BYTES: u64 = 4095;

pub(super) struct Swap<'a> {
    checkout: &'a Checkout<'a>,
    plan: &'a Plan,
    staging: Folder,
}

/// One change, and its names in the staging folder.
struct Slot<'a> {
    change: &'a Change,
    new: String,
    old: String,
    folder: String,
}

impl<'a> Swap<'a> {
    /// Makes the staging folder, and writes every new file into it.
    pub(super) fn stage(checkout: &'a Checkout<'a>, plan: &'a Plan) -> Result<Self> {
        let make = || {
            let staging =
                checkout.root.make(plan.staging.as_bytes(), 0o700)?.ok_or(io::ErrorKind::NotFound)?;
            // If a crash leaves the folder behind, it must not be committed.
            staging.create(b".gitignore", 0o600)?.write_all(b"*\n")?;
            io::Result::Ok(staging)
        };
        let swap = Self { checkout, plan, staging: make().at("write in", checkout.path)? };
        for slot in swap.slots() {
            if let Some(entry) = slot.change.after {
                swap.stage_entry(&slot, entry)?;
            }
        }
        swap.sync([])?;
        Ok(swap)
    }

    /// Takes up an earlier swap, if its staging folder is still there.
    pub(super) fn resume(checkout: &'a Checkout<'a>, plan: &'a Plan) -> Result<Option<Self>> {
        let staging = checkout.root.child(plan.staging.as_bytes()).at("read", checkout.path)?;
        Ok(staging.map(|staging| Self { checkout, plan, staging }))
    }

    fn slots(&self) -> impl Iterator<Item = Slot<'a>> + use<'a> {
        self.plan.changes.iter().enumerate().map(|(n, change)| {
            let [new, old, folder] = ["new", "old", "folder"].map(|role| format!("{n}.{role}"));
            Slot { change, new, old, folder }
        })
    }

    fn stage_entry(&self, slot: &Slot, entry: Entry) -> Result<()> {
        let (objects, path) = (self.checkout.objects, &slot.change.path);
        let writing = format!("write {path}");
        if entry.kind == EntryKind::Link {
            if objects.size(entry.digest).is_some_and(|size| size > MAX_LINK_BYTES) {
                return Err(Error::host(format!("cannot {writing}: the link's target is too long")));
            }
            return self.staging.link(slot.new.as_bytes(), &objects.read(entry.digest)?).cannot(&writing);
        }
        let executable = entry.kind == EntryKind::Executable;
        let edited = match slot.change.before {
            Some(before) if before.kind != EntryKind::Link => self.with(path, Folder::stat)?.flatten(),
            _ => None,
        };
        let mode = if executable { 0o777 } else { 0o666 };
        let mut file = self.staging.create(slot.new.as_bytes(), mode).cannot(&writing)?;
        step().cannot(&writing)?;
        objects.copy_to(entry.digest, &mut file)?;
        if let Some(old) = edited {
            // Only root may give a file away, and an editor does no better.
            let _ = fchown(&file, Some(old.st_uid), Some(old.st_gid))
                .or_else(|_| fchown(&file, None, Some(old.st_gid)));
            file.set_permissions(Permissions::from_mode(kept_mode(&old, executable))).cannot(&writing)?;
        }
        if self.plan.changes.len() <= MAX_SYNCS {
            file.sync_all().cannot(&writing)?;
        }
        Ok(())
    }

    /// Makes every change. Deleting first lets a file take a folder's place, and the reverse.
    pub(super) fn forward(&self) -> Result<()> {
        for slot in self.slots().filter(|slot| slot.change.after.is_none()) {
            self.take_old(&slot)?;
        }
        for path in &self.plan.new_folders {
            if self.with(path, |parent, name| parent.make(name, 0o777))?.flatten().is_none() {
                return Err(meanwhile(path));
            }
        }
        for slot in self.slots().filter(|slot| slot.change.after.is_some()) {
            let path = &slot.change.path;
            if slot.change.before.is_some() {
                self.take_old(&slot)?;
            } else if read_path(&self.checkout.root, path)? == Found::Folder {
                self.take(path, &slot.folder)?;
                if self.holds_files(&slot.folder)? {
                    return Err(meanwhile(path));
                }
            }
            if !self.put(&slot.new, path)? {
                return Err(meanwhile(path));
            }
        }
        self.sync(self.plan.changes.iter())
    }

    fn take_old(&self, slot: &Slot) -> Result<()> {
        let path = &slot.change.path;
        let taken = self.take(path, &slot.old)? && self.staged(&slot.old)?.entry() == slot.change.before;
        if taken { Ok(()) } else { Err(meanwhile(path)) }
    }

    /// Takes back every change that was made, except where the user has written since.
    pub(super) fn back(&self) -> Result<()> {
        let root = &self.checkout.root;
        for slot in self.slots().filter(|slot| slot.change.after.is_some()) {
            let path = &slot.change.path;
            if !self.has(&slot.new)? && read_path(root, path)?.entry() == slot.change.after {
                self.take(path, &slot.new)?;
            }
            if self.differs(&slot.new, slot.change.after)? {
                self.give_back(&slot.new, path)?;
            }
        }
        self.checkout.remove_new_folders(self.plan)?;
        for slot in self.slots() {
            if self.holds_files(&slot.folder)? {
                self.give_back(&slot.folder, &slot.change.path)?;
            } else if self.has(&slot.folder)? {
                self.put(&slot.folder, &slot.change.path)?;
            }
        }
        for slot in self.slots() {
            // A new file that did not come back was edited or deleted by the user, and that stands.
            let superseded = slot.change.after.is_some() && !self.has(&slot.new)?;
            if self.differs(&slot.old, slot.change.before)? {
                self.give_back(&slot.old, &slot.change.path)?;
            } else if self.has(&slot.old)? && !superseded {
                self.put(&slot.old, &slot.change.path)?;
            }
        }
        self.sync(self.plan.changes.iter())
    }

    /// Whether every change was made, whatever the user has done since.
    pub(super) fn is_complete(&self) -> Result<bool> {
        for slot in self.slots() {
            if self.has(&slot.new)? || self.has(&slot.old)? != slot.change.before.is_some() {
                return Ok(false);
            }
        }
        Ok(!self.holds_an_edit()?)
    }

    /// Whether something was moved aside just as the user wrote to it.
    pub(super) fn holds_an_edit(&self) -> Result<bool> {
        for slot in self.slots() {
            if self.differs(&slot.old, slot.change.before)?
                || self.differs(&slot.new, slot.change.after)?
                || self.holds_files(&slot.folder)?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Returns the user's own work to its place, or else says where it is.
    fn give_back(&self, staged: &str, path: &TreePath) -> Result<()> {
        if self.put(staged, path)? {
            return Ok(());
        }
        let kept = self.checkout.path.join(&self.plan.staging).join(staged);
        Err(Error::refused(format!(
            "{path} was written twice while an apply ran, and the earlier version is in {}",
            kept.display()
        ))
        .hint("move that out of its folder, then apply again"))
    }

    fn take(&self, path: &TreePath, staged: &str) -> Result<bool> {
        Ok(self.with(path, |parent, name| parent.rename(name, &self.staging, staged.as_bytes()))?
            == Some(true))
    }

    fn put(&self, staged: &str, path: &TreePath) -> Result<bool> {
        Ok(self.with(path, |parent, name| self.staging.rename(staged.as_bytes(), parent, name))?
            == Some(true))
    }

    /// Acts on the last name of `path`, if only folders lead there.
    fn with<T>(
        &self,
        path: &TreePath,
        act: impl FnOnce(&Folder, &[u8]) -> io::Result<T>,
    ) -> Result<Option<T>> {
        let parent = self.checkout.root.parent(path.as_bytes());
        let acted = parent.and_then(|parent| parent.map(|(folder, name)| act(&folder, name)).transpose());
        acted.cannot(format_args!("write {path}"))
    }

    fn has(&self, staged: &str) -> Result<bool> {
        Ok(self.staging.stat(staged.as_bytes()).at("read in", self.checkout.path)?.is_some())
    }

    fn staged(&self, staged: &str) -> Result<Found> {
        self.staging.read_entry(staged.as_bytes()).at("read in", self.checkout.path)
    }

    /// Whether something other than `expected` has this name.
    fn differs(&self, staged: &str, expected: Option<Entry>) -> Result<bool> {
        let found = self.staged(staged)?;
        Ok(found != Found::Nothing && Some(found) != expected.map(Found::Leaf))
    }

    fn holds_files(&self, staged: &str) -> Result<bool> {
        let find = || self.staging.stranger(staged.as_bytes(), b"", &|_| false);
        Ok(self.has(staged)? && find().at("read in", self.checkout.path)?.is_some())
    }

    /// Makes durable the staging folder, the root, and the folders above `changes`.
    fn sync(&self, changes: impl IntoIterator<Item = &'a Change>) -> Result<()> {
        let root = &self.checkout.root;
        let sync = || {
            if self.plan.changes.len() > MAX_SYNCS {
                return root.sync_everything();
            }
            let paths = changes.into_iter().flat_map(|change| above(change.path.as_bytes()));
            for path in paths.collect::<BTreeSet<_>>() {
                if let Some((parent, name)) = root.parent(path)? {
                    parent.child(name)?.map_or(Ok(()), |folder| folder.sync())?;
                }
            }
            self.staging.sync()?;
            root.sync()
        };
        sync().at("write in", self.checkout.path)
    }
}

/// An edited file's permissions. As when any file is written, set-user-id and the like are dropped.
fn kept_mode(old: &Stat, executable: bool) -> u32 {
    let mode = old.st_mode & 0o777;
    match (mode & 0o100 != 0, executable) {
        (false, true) => mode | 0o100 | (mode & 0o044) >> 2,
        (true, false) => mode & !0o111,
        _ => mode,
    }
}

fn meanwhile(path: &TreePath) -> Error {
    refusal(&format!("{path} was changed just now"))
}
