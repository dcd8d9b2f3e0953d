//! Runs whose runner died. Whoever next uses the store saves their work and signs them.
//!
//! A live run's runner and supervisor hold a shared lock on its folder. Whoever can take that lock
//! alone knows that every process of the run is dead.

use std::{
    ffi::OsString,
    fs::{self, File},
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use terrarium_policies::Host;
use terrarium_receipt::{Authentic, Digest, Expect, Reason, RunId, RunResult, Tree, TreePath};

use super::{Runner, judge::Facts};
use crate::{
    CancelFifo, Context, Error, Result,
    base::files,
    content::rules::Patterns,
    host::{
        snapshot::OuterRules,
        workspace::{self, Filter, Found, Workspace},
    },
    spec::agent::Secrets,
    store::{Store, StoredRun},
};

/// How to read the change set out of a workspace in which the child was running.
#[derive(Serialize, Deserialize)]
pub(super) struct Salvage {
    folder: OsString,
    /// The tree below it, if it is the upper folder of an overlay.
    #[serde(default)]
    lower: Option<Digest>,
    rules: Vec<u8>,
    excluded: Vec<TreePath>,
}

impl Salvage {
    pub(super) fn of(workspace: &Workspace<'_>, rules: &OuterRules, excluded: Vec<TreePath>) -> Self {
        Self {
            folder: workspace.folder().into(),
            lower: workspace.found().lower.map(Tree::digest),
            rules: postcard::to_stdvec(rules).unwrap_or_default(),
            excluded,
        }
    }

    /// Says why, if only a part of the changes fits.
    fn recover(&self, result: &mut RunResult, store: &Store, host: &Host) -> Result<Option<String>> {
        let objects = store.objects();
        let input = objects.tree(result.input.tree)?;
        let filter = Filter {
            input: &input,
            rules: Some(&postcard::from_bytes(&self.rules).map_err(Error::host)?),
            outputs: &Patterns::new(&result.task.outputs)?,
            excluded: &self.excluded,
            most_bytes: result.policy.limits.disk,
        };
        let lower = self.lower.map(|lower| objects.tree(lower)).transpose()?;
        let found = Found { root: Path::new(&self.folder), known: None, lower: lower.as_ref() };
        let (mut output, mut cut) = workspace::scan_what_fits(found, &filter, objects)?;
        let leak = Secrets::named(&result.secrets, host).take_out(&input, &mut output, objects)?;
        cut = leak.map(|leak| leak.detail).or(cut);
        if let Some((part, why)) = workspace::cut_to_fit(&input, &output)? {
            (output, cut) = (part, cut.or(Some(why)));
        }
        objects.put_tree(&output, Some(&input))?;
        result.set_changes(input.diff(&output), output.digest());
        Ok(cut)
    }
}

/// The error of a run that is left unsigned, because its workspace holds the only copy of its work.
pub(super) fn unsaved_work(error: Error, id: RunId, scratch: &Path) -> Error {
    let when = if error.is_full_disk() { "free some disk space, and then " } else { "" };
    Error::host(format!("the changes of {id} are not saved yet: {error}")).hint(format!(
        "{when}`terrarium show {id}` saves them and signs the run; to give them up, delete {}",
        scratch.display()
    ))
}

fn progress_path(store: &Store, id: RunId) -> PathBuf {
    store.run_folder(id).join("progress")
}

/// Notes how far a run has come, in case this is as far as it comes. The last whole line counts.
/// Replacing the file would make ext4 write it out.
pub(super) fn save_progress(store: &Store, result: &RunResult, salvage: Option<Salvage>) -> Result<()> {
    let json = serde_json::to_vec(&(result, salvage)).cannot("encode the run")?;
    let path = progress_path(store, result.run_id);
    let file = File::options().create(true).append(true).mode(0o600).open(&path);
    file.and_then(|mut file| file.write_all(&[b"\n", &json[..]].concat())).at("write", &path)
}

fn last_progress(store: &Store, id: RunId) -> Option<(RunResult, Option<Salvage>)> {
    let lines = fs::read(progress_path(store, id)).ok()?;
    lines.rsplit(|byte| *byte == b'\n').find_map(|line| serde_json::from_slice(line).ok())
}

pub(super) fn remove_progress(store: &Store, id: RunId) {
    let _ = fs::remove_file(progress_path(store, id));
}

/// Signs the orphans of `store`, if it has any. A command that only reads calls this first.
pub fn reap_orphans(store: &Store, host: &Host) {
    if store.unfinished_runs().is_ok_and(|runs| runs.iter().any(|run| lock_if_dead(store, run).is_some())) {
        // Opening a runner reaps.
        let _ = Runner::open(host.clone());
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
    /// One that cannot be signed now, as on a full disk, is tried again next time.
    pub(crate) fn reap(&self) {
        for run in self.store.unfinished_runs().unwrap_or_default() {
            if let Some(_lock) = lock_if_dead(&self.store, &run) {
                let _ = self.adopt(&run);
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
        let (store, id) = (&self.store, run.ticket.run_id);
        // It may have ended since it was listed.
        let Some(draft) = store.draft(id)? else { return Ok(()) };
        let (_hold, scratch) = (store.hold_objects()?, store.scratch(id, &run.source));
        match fs::read(store.receipt_path(id)) {
            // The runner died between writing the receipt and saying so. A run has one receipt only.
            Ok(receipt) => {
                let signed = Authentic::open(&receipt, &store.trusted_keys(&self.host)?).ok();
                let verified =
                    signed.and_then(|s| s.correlate(&Expect::ticket(run.ticket.clone())).verified().ok());
                store.end_run(verified.as_ref().map_or(&draft, |verified| verified.result()))?;
            }
            Err(_) if store.run(id)?.is_some_and(|run| run.queued) && !progress_path(store, id).exists() => {
                self.seal(draft, Facts { cancelled: true, ..Facts::default() })?;
            }
            Err(_) => {
                let (mut result, salvage) = last_progress(store, id).unwrap_or((draft, None));
                let recover = |salvage: Salvage| match scratch.exists() {
                    true => salvage.recover(&mut result, store, &self.host),
                    // Another run may have had its kept copy since.
                    false => Err(Error::host("its folder has been deleted")),
                };
                let lost = match salvage.map_or(Ok(None), recover) {
                    Ok(None) => String::new(),
                    Ok(Some(why)) => format!("; only a part of the change set is kept: {why}"),
                    Err(error) if error.is_full_disk() => {
                        return Err(unsaved_work(error, id, &scratch));
                    }
                    Err(error) => format!("; the child's changes could not be read: {error}"),
                };
                let error = Error::host(format!("the runner died before it could judge the run{lost}"));
                self.seal(result, Facts { error: Some((Reason::Orphaned, error)), ..Facts::default() })?;
            }
        }
        remove_progress(store, id);
        CancelFifo::remove(&store.run_folder(id));
        workspace::abandon(&store.cache(&run.source), &scratch);
        files::remove(&scratch).at("remove", &scratch)
    }
}
