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

use super::{Runner, facts::Facts, progress_file, short_folder::ShortFolder, usage_so_far};
use crate::{
    CancelFifo, Context, Error, Result,
    base::{files, log::OrLog, typed_error::TypedError},
    host::workspace,
    spec::agent::record_usage,
    store::{Store, StoredRun},
};

/// The error of a run that is left unsigned, because its workspace holds the only copy of its work.
pub(super) fn unsaved_work(error: &TypedError, id: RunId, scratch: &Path) -> Error {
    let when = if error.is_full_disk() { "free some disk space, and then " } else { "" };
    Error::host(format!("the changes of {id} are not saved yet: {error}")).hint(format!(
        "{when}`terrarium show {id}` saves them and signs the run; to give them up, delete {}",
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
            if let Some(_lock) = lock_if_dead(&self.store, &run) {
                self.adopt(&run).or_log("sign an orphaned run");
            }
        }
    }

    /// Sleeps until a run has ended, and signs it if its runner died first.
    pub fn await_run(&self, id: RunId) -> Result<()> {
        self.await_turn(id)?;
        let Some(run) = self.store.run(id)?.filter(|run| run.verdict.is_none()) else { return Ok(()) };
        let folder = self.store.run_folder(id);
        let _lock = files::lock(&folder).at("wait for", &folder)?;
        self.adopt(&run)
    }

    /// Signs a run that no process has. The caller holds the sole lock on its folder.
    pub(super) fn adopt(&self, run: &StoredRun) -> Result<()> {
        let store = &self.store;
        let id = run.ticket.run_id;
        // It may have ended since it was listed.
        let Some(draft) = store.draft(id)? else { return Ok(()) };
        let _hold = store.hold_objects()?;
        let scratch = store.scratch(id, &run.source);
        ShortFolder::remove_of(&scratch);
        if let Ok(receipt) = fs::read(store.receipt_path(id)) {
            // The runner died between writing the receipt and saying so. A run has one receipt only.
            let trusted = store.answering_keys(&self.host)?;
            let verified = VerifiedReceipt::open_against(&receipt, &trusted, &run.ticket);
            store.end_run(verified.as_ref().map_or(&draft, |verified| verified.result()))?;
        } else if store.run(id)?.is_some_and(|run| run.queued) && !progress_file::exists(store, id) {
            self.seal(draft, &Facts::cancelled())?;
        } else {
            self.seal_as_orphaned(draft, &scratch)?;
        }
        progress_file::remove(store, id);
        CancelFifo::remove(&store.run_folder(id));
        workspace::plain_path::remove_of(&scratch);
        workspace::abandon(&store.cache(&run.source), &scratch);
        files::remove(&scratch).at("remove", &scratch)
    }

    /// Saves what the child of a dead runner left in its workspace, and signs the run with that.
    fn seal_as_orphaned(&self, draft: RunResult, scratch: &Path) -> Result<()> {
        let id = draft.run_id;
        let (mut result, salvage) = progress_file::load(&self.store, id).unwrap_or((draft, None));
        if let Some(usage) =
            usage_so_far(&self.store, id).filter(|usage| usage.tokens() > 0 || usage.cost_micro_usd > 0)
        {
            result.usage = Some(usage);
            // Once the child has ended, its record has its own share.
            if let Some(agent) = result.agent.as_mut().filter(|_| result.child.is_none()) {
                record_usage(agent, usage);
            }
        }
        let recovered = match salvage {
            None => Ok(None),
            // Once the run's folder is gone, another run may have had its kept copy.
            Some(_) if !scratch.exists() => Err(Error::host("its folder has been deleted").into()),
            Some(salvage) => salvage.recover(&mut result, &self.store, &self.host),
        };
        let lost = match recovered {
            Ok(None) => String::new(),
            Ok(Some(why)) => format!("; only a part of the change set is kept: {why}"),
            Err(error) if error.is_full_disk() => return Err(unsaved_work(&error, id, scratch)),
            Err(error) => format!("; the child's changes could not be read: {error}"),
        };
        let error = Error::host(format!("the runner died before it could judge the run{lost}"));
        self.seal(result, &Facts::error(Reason::Orphaned, error))?;
        Ok(())
    }
}
