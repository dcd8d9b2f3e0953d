//! The driver: it does what the machine says, and writes down what happened.
//!
//! Every event goes into the loop's journal before the machine hears it. Opening a loop plays the
//! journal back, and verifies each receipt again from disk, so a loop that was killed goes on
//! from exactly where it was.

mod briefing;
mod closing;
mod drive;
mod find_backlog;
mod gate_check;
mod gate_record;
mod history;
mod jobs;
mod locking;
mod report;
mod terms;

use std::{
    fs::File,
    path::{Path, PathBuf},
};

pub use drive::{LoopObserver, Pace};
pub(crate) use gate_record::{Locked, damaged, verify_gate};
pub use history::{History, HistoryEntry};
use jiff::Timestamp;
pub use locking::Locking;
pub(crate) use locking::protect_as;
pub use report::Report;
use serde::{Deserialize, Serialize};
pub(crate) use terms::Terms;
use terrarium_policies::Host;
use terrarium_receipt::{Digest, Ending, Lock, RunId, Signable, Ticket, VerifiedReceipt, text};
use terrarium_runner::{
    Context, Error, ErrorKind, Result, files,
    run::Runner,
    store::{Store, StoredLoop},
    verify::Verifier,
};

use crate::machine::{Halt, Machine, Purpose, ReceiptOutcome, Unit};

/// One line of a loop's journal.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
enum Entry {
    Launched {
        purpose: Purpose,
        ticket: Ticket,
    },
    /// The run's receipt, whose payload has this digest, was consumed.
    Ended {
        run: RunId,
        payload: Digest,
    },
    Halted(Halt),
    /// The agent that drives it was sent back to work.
    SentBack,
    Resumed {
        note: Option<String>,
        max_ticks: Option<u32>,
        at: Timestamp,
    },
}

/// A loop, with its state played back.
pub struct Loop<'a> {
    runner: &'a Runner,
    stored: StoredLoop,
    pub(crate) lock: Lock,
    pub(crate) terms: Terms,
    machine: Machine,
}

/// The sole right to drive a loop. It ends with the process, however that ends.
#[derive(Debug)]
pub struct LoopLease {
    _lock: File,
}

impl LoopLease {
    /// Takes them, if no one has them. With `wait`, it waits until no one has.
    pub fn take(runner: &Runner, id: &str, wait: bool) -> Result<Option<Self>> {
        let folder = runner.store.loop_folder(id);
        let file = files::open_private(&folder).at("open", &folder)?;
        let taken = if wait { file.lock().is_ok() } else { file.try_lock().is_ok() };
        Ok(taken.then_some(Self { _lock: file }))
    }
}

impl<'a> Loop<'a> {
    /// Verifies the lock, and plays the journal back.
    pub fn open(runner: &'a Runner, id: &str) -> Result<Self> {
        let mut this = Self::unplayed(runner, id)?;
        for entry in this.entries()? {
            if !this.replay(entry)? {
                break;
            }
        }
        Ok(this)
    }

    fn unplayed(runner: &'a Runner, id: &str) -> Result<Self> {
        let (store, stored) = (&runner.store, runner.store.find_loop(id)?);
        let (lock, terms) = verify_lock(&stored, store, &runner.host)?;
        let tree = store.objects().tree(lock.tree)?;
        let backlog = terms.plan.backlog.as_ref().and_then(|path| tree.entry(path.as_bytes()));
        let backlog = backlog.map(|entry| checklist(store.objects().read(entry.digest)?)).transpose()?;
        let machine = Machine::new(terms.plan.clone(), tree, backlog, lock.locked_at);
        Ok(Self { runner, stored, lock, terms, machine })
    }

    fn entries(&self) -> Result<Vec<Entry>> {
        let journal = self.runner.store.journal(&self.stored.id)?;
        journal.iter().map(|entry| serde_json::from_str(entry).cannot("read the loop's journal")).collect()
    }

    /// Plays an entry back, and says whether it could be trusted.
    fn replay(&mut self, entry: Entry) -> Result<bool> {
        match self.play(entry) {
            Err(error) if error.kind == ErrorKind::Untrusted => {
                self.machine.distrust(Halt::new(Ending::Untrusted, error.message));
                Ok(false)
            }
            played => played.map(|()| true),
        }
    }

    /// Whether its workers run on other hosts, and whether their passes are proved again here.
    pub fn placement(&self) -> (bool, bool) {
        (self.terms.remote.is_some(), self.terms.plan.reprove)
    }

    pub fn stored(&self) -> &StoredLoop {
        &self.stored
    }

    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    pub fn source(&self) -> PathBuf {
        self.terms.source.clone().into()
    }

    /// The contract, step and policy files that no longer say what was locked.
    pub fn edited_since_the_lock(&self) -> impl Iterator<Item = &Path> {
        let read = self.terms.read.iter().map(|(path, then)| (Path::new(path), then));
        read.filter(|(path, then)| terms::fingerprint(path) != **then).map(|(path, _)| path)
    }

    /// Lets a loop go on, also one that has ended.
    pub fn resume(&mut self, _: &LoopLease, note: Option<String>, max_ticks: Option<u32>) -> Result<()> {
        self.may_be_driven(true)?;
        // One that is distrusted only ends again, and says so in place of its earlier reason.
        if !self.machine.is_distrusted() {
            self.record(Entry::Resumed { note, max_ticks, at: Timestamp::now() })?;
        }
        self.stored.ended = None;
        self.runner.store.set_loop_end(&self.stored.id, None)
    }

    /// Refuses a gate's loop and, if workers are to start, any loop of a project whose gate is on.
    fn may_be_driven(&self, starts_workers: bool) -> Result<()> {
        if self.terms.plan.driven {
            return Err(Error::input(format!(
                "{} is a gate's loop, which only its agent drives",
                self.stored.id
            ))
            .hint("`terrarium gate check` runs its proof, and `terrarium gate off` ends it"));
        }
        match starts_workers {
            true => gate_record::refuse_loops(&self.runner.store, &self.runner.host, &[&self.source()]),
            false => Ok(()),
        }
    }

    fn play(&mut self, entry: Entry) -> Result<()> {
        match entry {
            Entry::Launched { purpose, ticket } => self.machine.launched(purpose, ticket),
            Entry::SentBack => self.machine.sent_back(),
            Entry::Halted(halt) => self.machine.halt(halt),
            Entry::Resumed { note, max_ticks, at } => self.machine.resume(note, max_ticks, at),
            Entry::Ended { run, payload } => {
                let receipt = self.receipt(run)?;
                if receipt.digest() != payload {
                    return Err(Error::untrusted(format!(
                        "the receipt of {run} is not the one that this loop consumed"
                    )));
                }
                self.hear(&receipt)?;
            }
        }
        Ok(())
    }

    fn record(&mut self, entry: Entry) -> Result<()> {
        self.append(&entry, None).and_then(|_| self.play(entry))
    }

    fn append(&self, entry: &Entry, consuming: Option<&VerifiedReceipt>) -> Result<bool> {
        self.runner.store.append(
            &self.stored.id,
            &serde_json::to_string(entry).cannot("encode an event")?,
            consuming,
        )
    }

    /// Reads a receipt back from disk, and verifies it against the ticket that this loop minted.
    fn receipt(&self, run: RunId) -> Result<VerifiedReceipt> {
        let mut verifier = Verifier::local(&self.runner.store, &self.runner.host)?;
        let ticket =
            self.machine.pending_runs().map(|(ticket, _)| ticket).find(|ticket| ticket.run_id == run);
        let not_out = || Error::untrusted(format!("the journal has a receipt of {run}, but no ticket"));
        verifier.expect.ticket = Some(ticket.ok_or_else(not_out)?.clone());
        let path = self.runner.store.receipt_path(run);
        verifier.file(&path)?.or_error(&path)
    }

    /// Consumes the receipt of a run that has ended, and gives it to the machine.
    fn reap(&mut self, run: RunId) -> Result<Option<(Purpose, VerifiedReceipt)>> {
        let consumed = self.receipt(run).and_then(|receipt| {
            match self.append(&Entry::Ended { run, payload: receipt.digest() }, Some(&receipt))? {
                true => Ok(receipt),
                false => Err(Error::untrusted(format!("the receipt of {run} has already been consumed"))),
            }
        });
        match consumed {
            Ok(receipt) => Ok(self.hear(&receipt)?.map(|purpose| (purpose, receipt))),
            Err(error) if error.kind == ErrorKind::Untrusted => {
                self.machine.distrust(Halt::new(Ending::Untrusted, error.message));
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    fn hear(&mut self, receipt: &VerifiedReceipt) -> Result<Option<Purpose>> {
        let result = receipt.result();
        let plans = self
            .machine
            .pending_runs()
            .any(|(t, purpose)| t.run_id == result.run_id && purpose == Purpose::Work(Unit::Planning));
        let written = result
            .changes
            .iter()
            .find(|change| plans && Some(&change.path) == self.terms.plan.backlog.as_ref());
        let objects = self.runner.store.objects();
        let written = written
            .and_then(|change| change.after)
            .filter(|entry| objects.size(entry.digest) < Some(1 << 20));
        let written = written
            .map(|entry| objects.read(entry.digest))
            .transpose()?
            .and_then(|bytes| checklist(bytes).ok());
        Ok(match self.machine.ended(receipt, written) {
            ReceiptOutcome::Counted(purpose) => Some(purpose),
            ReceiptOutcome::Ignored => None,
        })
    }
}

/// Verifies the lock of a loop, and reads the terms that it signs.
fn verify_lock(stored: &StoredLoop, store: &Store, host: &Host) -> Result<(Lock, Terms)> {
    let distrust = |why: &dyn std::fmt::Display| {
        Error::untrusted(format!("the lock of {} cannot be trusted: {why}", stored.id))
    };
    let lock =
        Lock::open(stored.lock.as_bytes(), &store.trusted_keys(host)?).map_err(|why| distrust(&why))?.record;
    if lock.loop_id != stored.id || lock.terms != Digest::of(&stored.terms) {
        return Err(distrust(&"what is stored is not what it signs"));
    }
    let terms: Terms = serde_json::from_str(&stored.terms).cannot("read the locked contract")?;
    Ok((lock, terms))
}

/// The text of a backlog. UTF-8 is kept byte for byte, so that a tick changes one character.
fn checklist(bytes: Vec<u8>) -> Result<String> {
    match String::from_utf8(bytes) {
        Ok(text) if !text.contains('\0') => Ok(text),
        other => {
            let bytes = other.map_or_else(|error| error.into_bytes(), String::into_bytes);
            text::decode(&bytes)
                .map(Into::into)
                .map_err(|error| Error::input(format!("the backlog cannot be read: {error}")))
        }
    }
}

#[deprecated(note = "renamed to `LoopLease`")]
pub type Reins = LoopLease;

#[deprecated(note = "renamed to `HistoryEntry`")]
pub type Turn = HistoryEntry;

#[deprecated(note = "renamed to `LoopObserver`")]
pub use self::LoopObserver as Audience;
