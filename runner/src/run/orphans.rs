//! Runs whose runner died. Whoever next uses the store saves their work and signs them.
//!
//! A live run's runner and supervisor hold a shared lock on its folder. Whoever can take that lock
//! alone knows that every process of the run is dead.

use std::{
    fs::{self, File},
    path::Path,
};

use terrarium_policies::Host;
use terrarium_receipt::{Reason, RunId, RunResult, VerifiedReceipt};

use super::{
    Runner,
    facts::Facts,
    progress_file::{self, Salvage},
    short_folder::ShortFolder,
    usage_so_far,
};
use crate::{
    CancelFifo, Context, Error, Result,
    base::{files, log::OrLog, plain_path, typed_error::TypedError, waiting},
    host::workspace,
    spec::agent::record_usage,
    store::{Store, StoredRun},
};

/// The error of a run that is left unsigned, because its workspace holds the only copy of its work.
pub(super) fn unsaved_work(error: TypedError, id: RunId, scratch: &Path) -> Error {
    let Error { message, hint, .. } = error.into();
    let first = hint.map_or("once that is mended, ".to_owned(), |cure| format!("{cure}; then "));
    Error::host(format!("the changes of {id} are not saved yet: {message}")).hint(format!(
        "{first}`terrarium show {id}` saves them and signs the run; to give them up, delete {}",
        scratch.display()
    ))
}

/// Signs the orphans of `store`, if it has any. A command that only reads calls this first.
pub fn reap_orphans(store: &Store, host: &Host) {
    if store.unfinished_runs().is_ok_and(|runs| runs.iter().any(|run| lock_if_dead(store, run).is_some())) {
        // A runner signs the orphans as it is opened.
        Runner::open(host.clone()).or_log("open a runner to sign orphaned runs");
    }
}

fn lock_if_dead(store: &Store, run: &StoredRun) -> Option<File> {
    if run.is_waiting(store) {
        return None;
    }
    let folder = store.run_folder(run.ticket.run_id);
    let file = files::open_private(&folder);
    file.ok().filter(|file| file.try_lock().is_ok())
}

impl Runner {
    /// Signs every run whose runner has died. One that cannot be signed now, as on a full disk, is tried again next time.
    pub(crate) fn reap(&self) {
        for run in self.store.unfinished_runs().unwrap_or_default() {
            let Some(_lock) = lock_if_dead(&self.store, &run) else { continue };
            if let Err(error) = self.adopt(&run) {
                waiting::notice(&format!("a run whose runner died is not signed yet: {}", error.with_hint()));
            }
        }
    }

    /// Sleeps until a run has ended, and signs it if its runner died first.
    pub fn await_run(&self, id: RunId) -> Result<()> {
        self.await_turn(id)?;
        let Some(run) = self.store.run(id)?.filter(|run| run.verdict.is_none()) else { return Ok(()) };
        let folder = self.store.run_folder(id);
        let _lock = files::lock(&folder, &format!("{id} to end")).at("wait for", &folder)?;
        self.adopt(&run)
    }

    /// Signs a run that no process has. The caller holds the sole lock on its folder.
    pub(super) fn adopt(&self, run: &StoredRun) -> Result<()> {
        let store = &self.store;
        let id = run.ticket.run_id;
        // It may have ended since it was listed.
        let Some(draft) = store.draft(id)? else { return Ok(()) };
        let _hold = store.hold_objects()?;
        let progress = progress_file::load(store, id)?;
        let mut scratch = store.scratch(id, &run.source);
        if let Some((_, Some(salvage))) = &progress {
            scratch = salvage.scratch(scratch);
        }
        ShortFolder::remove_of(&scratch);
        let receipt_path = store.receipt_path(id);
        if let Some(receipt) = files::if_there(fs::read(&receipt_path)).at("read", &receipt_path)? {
            // The runner died between writing the receipt and saying so. A run has one receipt only.
            let trusted = store.answering_keys(&self.host)?;
            let verified = VerifiedReceipt::open_against(&receipt, &trusted, &run.ticket);
            store.end_run(verified.as_ref().map_or(&draft, |verified| verified.result()))?;
        } else if progress.is_none() && store.run(id)?.is_some_and(|run| run.queued) {
            self.seal(draft, &Facts::cancelled())?;
        } else {
            let (result, salvage) = progress.unwrap_or((draft, None));
            self.seal_as_orphaned(result, salvage, &scratch)?;
        }
        progress_file::remove(store, id);
        CancelFifo::remove(&store.run_folder(id));
        workspace::abandon(&store.cache(&run.source), &scratch);
        plain_path::remove_with(&scratch).or_log("remove a dead run's workspace");
        Ok(())
    }

    /// Saves what the child of a dead runner left in its workspace, and signs the run with that.
    ///
    /// If that cannot be saved, for whatever reason, the run stays unsigned and keeps its workspace.
    fn seal_as_orphaned(
        &self,
        mut result: RunResult,
        salvage: Option<Salvage>,
        scratch: &Path,
    ) -> Result<()> {
        let id = result.run_id;
        if let Some(usage) =
            usage_so_far(&self.store, id).filter(|usage| usage.tokens() > 0 || usage.cost_micro_usd > 0)
        {
            result.usage = Some(usage);
            // Once the child has ended, its record has its own share.
            if let Some(agent) = result.agent.as_mut().filter(|_| result.child.is_none()) {
                record_usage(agent, usage);
            }
        }
        let mut detail = "the runner died before it could judge the run".to_owned();
        if let Some(salvage) = salvage {
            let unsaved = |error| {
                let error = unsaved_work(error, id, scratch);
                let hint = format!(
                    "its files are in {}; {}",
                    salvage.folder().display(),
                    error.hint.as_deref().unwrap_or_default()
                );
                error.hint(hint)
            };
            if salvage.is_gone(scratch).map_err(unsaved)? {
                detail += "; the child's changes could not be read: its folder has been deleted";
            } else if let Some(why) =
                salvage.recover(&mut result, &self.store, &self.host).map_err(unsaved)?
            {
                detail += &format!("; only a part of the change set is kept: {why}");
            }
        }
        self.seal(result, &Facts::error(Reason::Orphaned, Error::host(detail)))?;
        Ok(())
    }
}
