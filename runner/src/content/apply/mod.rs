//! Writes a change set to a checkout: all of it or none, and never through a link.
//!
//! New content is first written to a staging folder in the checkout. From then on files are only
//! renamed, old ones into that folder and new ones out of it, so undoing needs no free space and
//! nothing is ever overwritten. A journal in the store tells the next `apply` what was under way.

mod folder;
mod journal;
mod survey;
mod swap;
#[cfg(test)]
mod tests;

use std::{io, path::Path};

use terrarium_receipt::{Change, ChangeSet};

use crate::{Context, Error, Result, content::objects::Objects};
use folder::Folder;
use journal::{Journal, Phase, Plan};
use survey::{Survey, holds_result};
use swap::Swap;

/// What [`apply`] did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Applied {
    /// It made every change.
    Written,
    /// Every path already was as the change set leaves it.
    Already,
}

/// Makes `changes` in the folder `root`, or refuses and changes nothing.
///
/// First it finishes or undoes an earlier call on `root` that was cut short, which it learns of
/// from `journals`, a folder in the store.
pub fn apply(root: &Path, changes: &ChangeSet, objects: &Objects, journals: &Path) -> Result<Applied> {
    let path = root.canonicalize().at("open", root)?;
    let checkout = Checkout { root: Folder::lock(&path).at("lock", root)?, path: &path, objects };
    let (journal, repair) = (Journal::new(journals, &path, "apply"), Journal::new(journals, &path, "repair"));
    checkout.settle(&repair, None)?;
    checkout.settle(&journal, Some(&repair))?;
    if holds_result(&checkout.root, changes)? {
        return Ok(Applied::Already);
    }
    checkout.write(changes, &journal).map(|()| Applied::Written)
}

/// Whether an `apply` to the canonical folder `root` has begun and not ended.
pub(crate) fn is_unfinished(root: &Path, journals: &Path) -> bool {
    journals.exists()
        && ["apply", "repair"].iter().any(|purpose| Journal::new(journals, root, purpose).exists())
}

struct Checkout<'a> {
    root: Folder,
    path: &'a Path,
    objects: &'a Objects,
}

impl Checkout<'_> {
    fn write(&self, changes: &ChangeSet, journal: &Journal) -> Result<()> {
        let new_folders = Survey::of(&self.root, changes)?.new_folders_or_refusal()?;
        for entry in changes.iter().filter_map(|change| change.after) {
            self.objects.copy_to(entry.digest, &mut io::sink())?;
        }
        let inode = self.root.inode().at("read", self.path)?;
        let plan = Plan::new(inode, changes.clone(), new_folders).cannot("name a staging folder")?;
        let attempt = || {
            journal.begin(&plan)?;
            let swap = Swap::stage(self, &plan)?;
            journal.advance(Phase::Staging, Phase::Swapping)?;
            swap.forward()?;
            journal.advance(Phase::Swapping, Phase::Done)
        };
        match (attempt(), self.settle(journal, None)) {
            (Ok(()), Ok(_)) | (Err(_), Ok(true)) => Ok(()),
            (Err(error), Ok(false)) => Err(error),
            (Ok(()), Err(error)) => Err(Error::host(format!("the changes were written, but {error}"))
                .hint("run `terrarium apply` again to tidy up")),
            (Err(error), Err(later)) => Err(Error::host(format!("{error}; and then {later}"))
                .hint("run `terrarium apply` again: it first finishes or undoes this one")),
        }
    }

    /// Ends the work that `journal` records, if any, and says whether its changes now stand.
    fn settle(&self, journal: &Journal, repair: Option<&Journal>) -> Result<bool> {
        let Some((mut phase, plan)) = journal.read()? else { return Ok(false) };
        if phase == Phase::Swapping {
            let swap = Swap::resume(self, &plan)?;
            let done = match &swap {
                Some(swap) => swap.is_complete()? || (!swap.holds_an_edit()? && self.holds(&plan)?),
                None => self.holds(&plan)?,
            };
            match (swap, repair) {
                _ if done => {}
                (Some(swap), _) => swap.back()?,
                (None, Some(repair)) => self.undo_from_store(&plan, repair)?,
                (None, None) => {}
            }
            phase = if done { Phase::Done } else { Phase::Staging };
            journal.advance(Phase::Swapping, phase)?;
        }
        if phase == Phase::Done {
            self.remove_emptied(&plan.changes)?;
        }
        self.root.remove_all(plan.staging.as_bytes()).at("remove", &self.path.join(&plan.staging))?;
        journal.end(phase)?;
        Ok(phase == Phase::Done)
    }

    fn holds(&self, plan: &Plan) -> Result<bool> {
        holds_result(&self.root, &plan.changes)
    }

    /// Undoes a swap whose staging folder, with the old files, is gone, as after `git clean`.
    fn undo_from_store(&self, plan: &Plan, repair: &Journal) -> Result<()> {
        if self.root.inode().at("read", self.path)? != plan.inode {
            return Ok(());
        }
        let mut undo = Vec::new();
        for change in plan.changes.iter() {
            let now = survey::read_path(&self.root, &change.path)?.entry();
            if now != change.before && (now == change.after || now.is_none()) {
                undo.push(Change { path: change.path.clone(), before: now, after: change.before });
            }
        }
        let in_the_way = Survey::of(&self.root, &undo)?.conflicts;
        undo.retain(|change| !in_the_way.contains_key(&change.path));
        self.write(&undo.try_into()?, repair)?;
        self.remove_new_folders(plan)
    }

    fn remove_new_folders(&self, plan: &Plan) -> Result<()> {
        for path in plan.new_folders.iter().rev() {
            self.root.remove_if_empty(path.as_bytes()).cannot(format_args!("remove {path}"))?;
        }
        Ok(())
    }

    fn remove_emptied(&self, changes: &ChangeSet) -> Result<()> {
        for change in changes.iter().filter(|change| change.after.is_none()) {
            for folder in folder::above(change.path.as_bytes()).rev() {
                if !self.root.remove_if_empty(folder).cannot(format_args!("tidy above {}", change.path))? {
                    break;
                }
            }
        }
        Ok(())
    }
}

/// Comes before each write. The tests stop or fail an `apply` at every one of them.
#[cfg(not(test))]
fn step() -> io::Result<()> {
    Ok(())
}

#[cfg(test)]
use tests::step;
