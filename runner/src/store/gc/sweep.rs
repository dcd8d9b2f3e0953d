//! Deleting the caches and objects that are not kept, and what killed processes have left.
//!
//! The caller has the only lock on the objects, so no snapshot is being taken and no workspace is being begun.

use std::{
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use terrarium_receipt::Digest;

use super::{
    super::{CACHE, OBJECTS, RUNS, Store, WORK, repair::holds_a_run},
    entries,
    holdings::RunHolding,
    kept::{Kept, Wanted},
    remove, size,
};
use crate::{
    Context, Result,
    base::plain_path,
    content::{
        index::{self, Index},
        pins::Pinned,
    },
};

/// A run's folder is made a moment before its ticket is stored, and a file is written under another name first.
const OLD_ENOUGH: Duration = Duration::from_secs(60 * 60);

pub(super) struct Sweep<'a> {
    pub(super) store: &'a Store,
    pub(super) pinned: &'a Pinned,
    pub(super) runs: &'a [RunHolding],
}

impl Sweep<'_> {
    /// Keeps the caches that fit in `room`, with the objects that they vouch for, and deletes all the rest.
    pub(super) fn run(&self, kept: &mut Kept<'_>, room: u64) -> Result<()> {
        self.caches(kept, room)?;
        self.objects(kept)?;
        self.workspaces()?;
        self.run_folders()
    }

    fn caches(&self, kept: &mut Kept<'_>, room: u64) -> Result<()> {
        let folder = self.store.root.join(CACHE);
        // A run that is not signed yet may have the only copy of its work in a kept workspace.
        let unsigned =
            self.runs.iter().filter(|run| run.is_unsigned).map(|run| self.store.cache(&run.source));
        let in_use: HashSet<_> =
            unsigned.chain(self.pinned.sources.iter().map(|it| folder.join(it.short()))).collect();
        let sources: HashSet<_> = self.runs.iter().map(|run| &run.source).collect();
        let is_gone = |source: &&PathBuf| source.try_exists().is_ok_and(|exists| !exists);
        let of_gone_projects: HashSet<_> =
            sources.into_iter().filter(is_gone).map(|it| self.store.cache(it)).collect();

        for cache in entries(&folder)?.into_iter().filter(|path| !path.is_file()) {
            let is_in_use = in_use.contains(&cache);
            let is_wanted = is_in_use || !of_gone_projects.contains(&cache);
            if is_wanted && keep_cache(&cache, kept, if is_in_use { u64::MAX } else { room })? {
                self.temporary_files_in(&cache)?;
                continue;
            }
            remove(&cache.join("index"))?;
            if !is_in_use {
                remove(&cache)?;
            }
        }
        Ok(())
    }

    fn objects(&self, kept: &Kept<'_>) -> Result<()> {
        let wanted: HashSet<_> = kept.objects.iter().map(|digest| self.store.objects.path(*digest)).collect();
        let may_go =
            |path: &&PathBuf| !wanted.contains(*path) && (!is_temporary(path) || self.is_abandoned(path));
        for top in entries(&self.store.root.join(OBJECTS))? {
            let is_a_folder = !is_temporary(&top) && !top.is_file();
            let files = if is_a_folder { entries(&top)? } else { vec![top.clone()] };
            files.iter().filter(may_go).try_for_each(|path| remove(path))?;
            // A live process may be about to write in an empty one.
            if is_a_folder && !self.pinned.has_owners {
                let _ = fs::remove_dir(top);
            }
        }
        Ok(self.store.objects.sweep_packs(|digest| kept.objects.contains(&digest))?)
    }

    fn workspaces(&self) -> Result<()> {
        let scratch_of = |run: &RunHolding| self.store.scratch(run.id, &run.source);
        let in_use: HashSet<_> = self.runs.iter().filter(|run| run.is_unsigned).map(scratch_of).collect();
        let mut found = entries(&self.store.root.join(WORK))?;
        // A live process may keep a temporary folder there for as long as it runs.
        found.retain(|path| !is_temporary(path) || !self.pinned.has_owners);
        // With the store inside a project, its workspaces are elsewhere.
        let has_it_elsewhere =
            |run: &&RunHolding| run.source.is_absolute() && self.store.root.starts_with(&run.source);
        found.extend(self.runs.iter().filter(has_it_elsewhere).map(scratch_of));
        for scratch in found.iter().filter(|scratch| !in_use.contains(*scratch)) {
            plain_path::remove_with(scratch).at("remove", scratch)?;
        }
        Ok(())
    }

    fn run_folders(&self) -> Result<()> {
        let listed: HashSet<_> = self.runs.iter().map(|run| self.store.run_folder(run.id)).collect();
        for folder in entries(&self.store.root.join(RUNS))?.iter().filter(|it| !listed.contains(*it)) {
            if !holds_a_run(folder) && self.is_abandoned(folder) {
                remove(folder)?;
            }
        }
        for run in self.runs.iter().filter(|run| !run.is_unsigned) {
            remove(&self.store.progress_path(run.id))?;
            self.temporary_files_in(&self.store.run_folder(run.id))?;
        }
        Ok(())
    }

    fn temporary_files_in(&self, folder: &Path) -> Result<()> {
        let abandoned =
            entries(folder)?.into_iter().filter(|path| is_temporary(path) && self.is_abandoned(path));
        abandoned.into_iter().try_for_each(|file| remove(&file))
    }

    /// Whether no live process can be in the middle of making `path`.
    fn is_abandoned(&self, path: &Path) -> bool {
        let age = path.symlink_metadata().ok().and_then(|found| found.modified().ok()?.elapsed().ok());
        !self.pinned.has_owners || age.is_some_and(|age| age > OLD_ENOUGH)
    }
}

/// A stat cache vouches that the objects of its tree are in the store, so it stays only with those.
fn keep_cache(cache: &Path, kept: &mut Kept<'_>, room: u64) -> Result<bool> {
    let Some(index) = index::load::<Index>(&cache.join("index")) else { return Ok(false) };
    let tree = Digest::from_bytes(index.root.tree);
    let fits =
        kept.keep_within(&Wanted { trees: &[tree], other_bytes: size(cache), ..Wanted::default() }, room)?;
    Ok(fits && kept.has_tree(tree))
}

/// Whether `path` is a file that is being written, and has yet to get its name.
fn is_temporary(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".tmp"))
}
