//! What every command begins with: the host, the current folder, and how to speak.

use std::path::{Path, PathBuf};

use rustix::process::Signal;
use terrarium_policies::Host;
use terrarium_receipt::{Status, VerifiedReceipt};
use terrarium_runner::{
    Cancel, Context, Error, Result,
    delivery::first_run_of,
    job::{Options, project_around, resolve_source},
    run::reap_orphans,
    store::{Store, StoredBatch, StoredRun},
    verify::{Verification, Verifier},
};

use crate::{exit::Exit, output};

/// What to do about a file that was given as a run, by the check that it failed.
const FILE_HINTS: [(&str, &str); 2] = [
    (
        "trust",
        "if another machine signed it, run `terrarium key export` there, and `terrarium key trust` here, which believes all that it signs",
    ),
    ("format", "give a run id, `last`, or a receipt; `terrarium list` shows the runs"),
];

pub(crate) struct Session {
    pub(crate) host: Host,
    pub(crate) cwd: PathBuf,
    pub(crate) json: bool,
    pub(crate) quiet: bool,
}

/// What a `RUN` argument stands for.
pub(crate) enum Found {
    Running(StoredRun),
    Ended(Ended),
}

/// A run with a receipt that has just been verified.
pub(crate) struct Ended {
    pub(crate) receipt: Box<VerifiedReceipt>,
    pub(crate) path: PathBuf,
    /// It is missing for a receipt that was made with another store.
    pub(crate) stored: Option<StoredRun>,
}

impl Session {
    pub(crate) fn new(json: bool, quiet: bool) -> Result<Self> {
        Ok(Self {
            host: Host::current(),
            cwd: std::env::current_dir().cannot("find the current folder")?,
            json,
            quiet,
        })
    }

    /// Opens the store, and signs any run in it whose runner has died.
    pub(crate) fn store(&self) -> Result<Store> {
        Store::open(&self.host).inspect(|store| reap_orphans(store, &self.host))
    }

    /// The canonical `source`, or with none, the project around the current folder.
    pub(crate) fn source(&self, source: Option<PathBuf>) -> Result<PathBuf> {
        resolve_source(None, &Options { cwd: self.cwd.clone(), source, ..Options::default() }, &self.host)
    }

    /// Finds a run by its id, the beginning of one, `last`, or its receipt file.
    pub(crate) fn find(&self, store: &Store, name: &str) -> Result<Found> {
        let file = Path::new(name);
        if name != "last" && file.exists() && !file.is_dir() {
            let found = Verifier::local(store, &self.host)?.file(file)?;
            let hint = FILE_HINTS.into_iter().find(|(check, _)| failed(&found, check));
            let receipt = Box::new(found.or_error(file).map_err(|error| match hint {
                Some((_, hint)) => error.hint(hint),
                None => error,
            })?);
            let stored = store.run(receipt.result().run_id)?;
            let path =
                stored.as_ref().map_or(self.cwd.join(file), |run| store.receipt_path(run.ticket.run_id));
            return Ok(Found::Ended(Ended { receipt, path, stored }));
        }
        let run = self.stored_run(store, name)?;
        if run.verdict.is_none() {
            return Ok(Found::Running(run));
        }
        let receipt = Box::new(Verifier::stored(store, &self.host, run.ticket.run_id)?);
        Ok(Found::Ended(Ended { receipt, path: store.receipt_path(run.ticket.run_id), stored: Some(run) }))
    }

    /// The run of this id. One store serves every project, so `last` is this project's, if it has any.
    pub(crate) fn stored_run(&self, store: &Store, name: &str) -> Result<StoredRun> {
        if name != "last" {
            return store.find_run(name);
        }
        if let Some(run) = store.latest_run_of(&project_around(&self.cwd))? {
            return Ok(run);
        }
        let run = store.find_run(name)?;
        if !self.quiet {
            let source = output::text::line(&self.host.abbreviate(&run.source));
            output::tell(format!("note: this project has no runs, so `last` is a run of {source}\n"));
        }
        Ok(run)
    }

    /// The batch that `name` stands for, if it has the form of a batch's id.
    pub(crate) fn find_batch(&self, store: &Store, name: &str) -> Result<Option<StoredBatch>> {
        (name.starts_with("batch_") && !Path::new(name).is_file()).then(|| store.find_batch(name)).transpose()
    }

    /// As [`find_ended`](Self::find_ended), but `last` is never a run that only proved another's work on another tree.
    pub(crate) fn find_work(&self, store: &Store, name: &str) -> Result<Ended> {
        let ended = self.find_ended(store, name)?;
        match first_run_of(&ended.receipt, store, &self.host)? {
            Some(first) if name == "last" => self.find_ended(store, &first.result().run_id.to_string()),
            _ => Ok(ended),
        }
    }

    /// As [`find_work`](Self::find_work), for its changes alone. A worker's late receipt has those too.
    pub(crate) fn find_draft(&self, store: &Store, name: &str) -> Result<Box<VerifiedReceipt>> {
        self.find_work(store, name).map(|ended| ended.receipt).or_else(|error| {
            let verifier = Verifier { allow_late: true, ..Verifier::local(store, &self.host)? };
            verifier.file(Path::new(name))?.verified.map(Box::new).ok_or(error)
        })
    }

    /// As [`find`](Self::find), for a command that needs the run to have ended.
    pub(crate) fn find_ended(&self, store: &Store, name: &str) -> Result<Ended> {
        match self.find(store, name)? {
            Found::Ended(ended) => Ok(ended),
            Found::Running(run) => Err(Error::input(format!("{} is still running", run.ticket.run_id)).hint(
                "`terrarium wait` waits for it; if its runner has gone, it is signed as soon as its work can be saved",
            )),
        }
    }
}

/// Whether a receipt failed the check of this name.
pub(crate) fn failed(found: &Verification, name: &str) -> bool {
    found.checks.iter().any(|check| check.name == name && check.status == Status::Failed)
}

/// A switch that SIGINT, SIGTERM and SIGHUP throw. From here on, they do not end this process.
pub(crate) fn cancel_on_signals() -> Result<Cancel> {
    let hangup = Some(Signal::HUP).filter(|hangup| !is_ignored(hangup.as_raw()));
    Cancel::on_signals([Signal::INT, Signal::TERM].into_iter().chain(hangup))
}

/// Runs `work` under [`cancel_on_signals`]. If it fails after a signal, the exit is the signal's.
pub(crate) fn until_signalled(session: &Session, work: impl FnOnce(&Cancel) -> Result<Exit>) -> Result<Exit> {
    let cancel = cancel_on_signals()?;
    match (work(&cancel), cancel.signal()) {
        (Err(error), Some(signal)) => {
            output::fail(&error, session.json);
            Ok(Exit::Cancelled(signal))
        }
        (outcome, _) => outcome,
    }
}

/// Under `nohup`, a closed terminal must not cancel the run.
fn is_ignored(signal: i32) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
}
