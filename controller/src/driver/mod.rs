//! The driver: it does what the machine says, and writes down what happened.
//!
//! Every event goes into the loop's journal before the machine is given it. Opening a loop plays the
//! journal back, and verifies each receipt again from disk, so a loop that was killed goes on
//! from exactly where it was.
//!
//! `locking.rs` signs the lock, `drive.rs` starts the runs, `gate_check.rs` does so in gate mode, and
//! `closing.rs` signs the closing receipt. This file keeps the journal, and verifies every receipt.

mod briefing;
mod broken;
mod closing;
mod closing_size;
mod denial;
mod details;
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
    fs::{File, TryLockError},
    path::{Path, PathBuf},
};

pub use details::{Draft, LoopDetails, Waiting};
pub use drive::{LoopObserver, Pace};
pub(crate) use gate_record::{Locked, damaged, verify_gate};
pub use history::{History, HistoryEntry};
use jiff::Timestamp;
pub use locking::Locking;
pub(crate) use locking::Replaced;
pub use report::Report;
use serde::{Deserialize, Serialize};
pub(crate) use terms::Terms;
use terrarium_policies::Host;
use terrarium_receipt::{Digest, Ending, Lock, RunId, RunResult, Signable, Ticket, VerifiedReceipt, text};
use terrarium_runner::{
    Context, Error, ErrorKind, Result,
    budget::Caps,
    files,
    run::Runner,
    sandbox::TierChoice,
    store::{Store, StoredLoop},
    verify::Verifier,
    waiting,
};

use crate::machine::{Halt, Machine, Purpose, ReceiptOutcome, Unit};

/// A planning worker's backlog is read only if it is smaller than this, in bytes.
const LARGEST_BACKLOG: u64 = 1 << 20;

/// One line of a loop's journal.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
enum Entry {
    /// A ticket was minted. Its run starts only once this line is stored.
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
    /// In gate mode, the agent was sent back to work.
    SentBack,
    Resumed {
        note: Option<String>,
        max_ticks: Option<u32>,
        at: Timestamp,
    },
    /// The user set these caps, in place of those before.
    Capped(Caps),
}

/// A loop, with its state played back.
pub struct Loop<'a> {
    runner: &'a Runner,
    stored: StoredLoop,
    pub(crate) lock: Lock,
    pub(crate) terms: Terms,
    machine: Machine,
    /// What the user can do about a gate that the sandbox kept from running.
    hints: Vec<String>,
}

/// The sole right to drive a loop. It ends with the process, however that ends.
#[derive(Debug)]
pub struct LoopLease {
    _lock: File,
}

impl LoopLease {
    /// Takes the lease of the loop `id`, unless another process has it. With `wait`, it waits for its turn.
    pub fn take(runner: &Runner, id: &str, wait: bool) -> Result<Option<Self>> {
        let folder = runner.store.loop_folder(id);
        let file = files::open_private(&folder).at("open", &folder)?;
        if wait {
            waiting::lock(&file, &format!("the process that drives {id}")).at("lock", &folder)?;
        }
        let locked = try_for_a_moment(&file);
        if let Err(TryLockError::Error(error)) = &locked {
            tracing::warn!(%error, id, "the loop's folder could not be locked");
        }
        Ok(locked.is_ok().then_some(Self { _lock: file }))
    }
}

/// A program that a killed process was starting has its lock too, until it has been loaded.
fn try_for_a_moment(file: &File) -> Result<(), TryLockError> {
    const TRIES: u32 = 20;
    const PAUSE: std::time::Duration = std::time::Duration::from_millis(10);
    for _ in 1..TRIES {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => std::thread::sleep(PAUSE),
            outcome => return outcome,
        }
    }
    file.try_lock()
}

impl<'a> Loop<'a> {
    /// Verifies the lock, and plays the journal back.
    pub fn open(runner: &'a Runner, id: &str) -> Result<Self> {
        Self::played(runner, id).map_err(|error| broken::with_a_way_out(error, runner, id))
    }

    fn played(runner: &'a Runner, id: &str) -> Result<Self> {
        let mut this = Self::unplayed(runner, id)?;
        for entry in this.entries()? {
            let is_trusted = this.replay(entry)?;
            if !is_trusted {
                break;
            }
        }
        Ok(this)
    }

    /// The loop as it was when it was locked.
    fn unplayed(runner: &'a Runner, id: &str) -> Result<Self> {
        let store = &runner.store;
        let stored = store.find_loop(id)?;
        let (lock, terms) = verify_lock(&stored, store, &runner.host)?;
        let tree = store.objects().tree(lock.tree)?;
        let backlog = match terms.plan.backlog.as_ref().and_then(|path| tree.entry(path.as_bytes())) {
            Some(entry) => Some(backlog_text(store.objects().read(entry.digest)?)?),
            None => None,
        };
        let machine = Machine::with(terms.plan.clone(), terms.more.clone(), tree, backlog, lock.locked_at);
        Ok(Self { runner, stored, lock, terms, machine, hints: Vec::new() })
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

    /// The kind of sandbox that it was locked to run in.
    pub fn tier(&self) -> TierChoice {
        self.terms.tier
    }

    /// The body that the contract of a loop had when it was locked.
    pub fn locked_goal(runner: &Runner, stored: &StoredLoop) -> Result<String> {
        let (_, terms) = verify_lock(stored, &runner.store, &runner.host)?;
        Ok(terms.contract.body)
    }

    /// The contract, step and policy files that no longer say what was locked.
    pub fn edited_since_the_lock(&self) -> impl Iterator<Item = &Path> {
        let read = self.terms.read.iter().map(|(path, then)| (Path::new(path), then));
        read.filter(|(path, then)| terms::fingerprint(path) != **then).map(|(path, _)| path)
    }

    /// Lets a loop go on, also one that has ended.
    pub fn resume(&mut self, _: &LoopLease, note: Option<String>, max_ticks: Option<u32>) -> Result<()> {
        self.refuse_gate_mode()?;
        self.refuse_gated_project()?;
        // A loop with a receipt that does not verify stays halted, and ends again as `untrusted`.
        if !self.machine.is_distrusted() {
            self.record(Entry::Resumed { note, max_ticks, at: Timestamp::now() })?;
        }
        self.stored.ended = None;
        self.runner.store.set_loop_end(&self.stored.id, None)
    }

    /// Puts these caps in place of the loop's own. They count all that it has spent since its lock.
    pub fn set_caps(&mut self, _: &LoopLease, caps: Caps) -> Result<()> {
        if caps.or(self.machine.caps()) == self.machine.caps() || self.machine.is_distrusted() {
            return Ok(());
        }
        self.terms.check_measurable(caps, self.runner, &self.runner.store.loop_folder(&self.stored.id))?;
        self.record(Entry::Capped(caps))
    }

    /// The machine as it will be once it has the receipts that were signed after their driver died.
    fn machine_with_all_receipts(&self) -> Machine {
        let mut machine = self.machine.clone();
        for receipt in self.pending_run_ids().into_iter().filter_map(|run| self.verified_receipt(run).ok()) {
            machine.ended(&receipt, None);
        }
        machine
    }

    /// Refuses a loop in gate mode, which only its agent drives.
    fn refuse_gate_mode(&self) -> Result<()> {
        if !self.terms.plan.driven {
            return Ok(());
        }
        let why = format!("{} belongs to a gate, and only your own agent works on it", self.stored.id);
        Err(Error::input(why).hint("`terrarium gate check` runs its proof, and `terrarium gate off` ends it"))
    }

    /// Refuses to go on while the gate of the loop's project is on.
    fn refuse_gated_project(&self) -> Result<()> {
        gate_record::refuse_loops(&self.runner.store, &self.runner.host, &[&self.source()])
    }

    /// Gives an entry of the journal to the machine.
    fn play(&mut self, entry: Entry) -> Result<()> {
        match entry {
            Entry::Launched { purpose, ticket } => self.machine.launched(purpose, ticket),
            Entry::SentBack => self.machine.sent_back(),
            Entry::Capped(caps) => self.machine.set_caps(caps),
            Entry::Halted(halt) => self.machine.halt(halt),
            Entry::Resumed { note, max_ticks, at } => self.machine.resume(note, max_ticks, at),
            Entry::Ended { run, payload } => {
                let receipt = self.verified_receipt(run)?;
                if receipt.digest() != payload {
                    return Err(Error::untrusted(format!(
                        "the receipt of {run} is not the one that this loop consumed"
                    )));
                }
                self.give_to_machine(&receipt)?;
            }
        }
        Ok(())
    }

    /// Writes an entry in the journal, and then gives it to the machine.
    fn record(&mut self, entry: Entry) -> Result<()> {
        self.append(&entry, None)?;
        self.play(entry)
    }

    /// Writes an entry in the journal, and marks `consuming` as consumed in the same transaction. Gives
    /// `false`, and writes nothing, if that receipt was consumed before.
    fn append(&self, entry: &Entry, consuming: Option<&VerifiedReceipt>) -> Result<bool> {
        let line = serde_json::to_string(entry).cannot("encode an event")?;
        self.runner.store.append(&self.stored.id, &line, consuming)
    }

    /// The runs whose receipts have yet to come. After a replay, they are those of a driver that died.
    fn pending_run_ids(&self) -> Vec<RunId> {
        self.machine.pending_runs().map(|(ticket, _)| ticket.run_id).collect()
    }

    fn pending_run(&self, run: RunId) -> Option<(&Ticket, Purpose)> {
        self.machine.pending_runs().find(|(ticket, _)| ticket.run_id == run)
    }

    /// Reads a receipt back from disk, and verifies it against the ticket that this loop minted.
    fn verified_receipt(&self, run: RunId) -> Result<VerifiedReceipt> {
        let Some((ticket, _)) = self.pending_run(run) else {
            return Err(Error::untrusted(format!("the journal has a receipt of {run}, but no ticket")));
        };
        Verifier::local(&self.runner.store, &self.runner.host)?.stored_against(ticket)
    }

    /// Consumes the receipt of a run that has ended, and gives it to the machine. Gives `None` if it did not
    /// count. A receipt that cannot be trusted is no error here: it halts the loop as `untrusted`.
    fn consume_receipt(&mut self, run: RunId) -> Result<Option<(Purpose, VerifiedReceipt)>> {
        let receipt = match self.journal_receipt(run) {
            Err(error) if error.kind == ErrorKind::Untrusted => {
                self.machine.distrust(Halt::new(Ending::Untrusted, error.message));
                return Ok(None);
            }
            receipt => receipt?,
        };
        match self.give_to_machine(&receipt)? {
            ReceiptOutcome::Counted(purpose) => Ok(Some((purpose, receipt))),
            ReceiptOutcome::Ignored => Ok(None),
        }
    }

    /// Verifies a run's receipt, and writes in the journal that it has been consumed.
    fn journal_receipt(&self, run: RunId) -> Result<VerifiedReceipt> {
        let receipt = self.verified_receipt(run)?;
        let is_first_use = self.append(&Entry::Ended { run, payload: receipt.digest() }, Some(&receipt))?;
        if !is_first_use {
            return Err(Error::untrusted(format!("the receipt of {run} has already been consumed")));
        }
        Ok(receipt)
    }

    fn give_to_machine(&mut self, receipt: &VerifiedReceipt) -> Result<ReceiptOutcome> {
        let written = self.planned_backlog(receipt.result())?;
        Ok(self.machine.ended(receipt, written))
    }

    /// The text that a planning worker gave the backlog file. The machine reads no file, so it is given this.
    fn planned_backlog(&self, result: &RunResult) -> Result<Option<String>> {
        let Some((_, Purpose::Work(Unit::Planning))) = self.pending_run(result.run_id) else {
            return Ok(None);
        };
        let change =
            result.changes.iter().find(|change| Some(&change.path) == self.terms.plan.backlog.as_ref());
        let Some(file) = change.and_then(|change| change.after) else { return Ok(None) };
        let objects = self.runner.store.objects();
        if objects.size(file.digest).is_some_and(|size| size >= LARGEST_BACKLOG) {
            return Ok(None);
        }
        let text = backlog_text(objects.read(file.digest)?);
        Ok(text.inspect_err(|error| tracing::warn!(%error, "the planning child's backlog is left out")).ok())
    }
}

/// Verifies the lock of a loop, and reads the terms that it signs.
fn verify_lock(stored: &StoredLoop, store: &Store, host: &Host) -> Result<(Lock, Terms)> {
    let untrusted = |why: &dyn std::fmt::Display| {
        Error::untrusted(format!("the lock of {} cannot be trusted: {why}", stored.id))
    };
    let keys = store.trusted_keys(host)?;
    let lock = Lock::open(stored.lock.as_bytes(), &keys).map_err(|why| untrusted(&why))?.record;
    if lock.loop_id != stored.id || lock.terms != Digest::of(&stored.terms) {
        return Err(untrusted(&"what is stored is not what it signs"));
    }
    let terms: Terms = serde_json::from_str(&stored.terms).cannot("read the locked contract")?;
    Ok((lock, terms))
}

/// The text of a backlog. UTF-8 is kept byte for byte, so that ticking off an item changes only its box.
pub(super) fn backlog_text(bytes: Vec<u8>) -> Result<String> {
    // UTF-16 text can also be valid UTF-8, but then it holds NULs.
    if let Ok(text) = str::from_utf8(&bytes)
        && !text.contains('\0')
    {
        return Ok(text.to_owned());
    }
    let text =
        text::decode(&bytes).map_err(|error| Error::input(format!("the backlog cannot be read: {error}")))?;
    Ok(text.into_owned())
}

#[deprecated(note = "renamed to `LoopLease`")]
pub type Reins = LoopLease;

#[deprecated(note = "renamed to `HistoryEntry`")]
pub type Turn = HistoryEntry;

#[deprecated(note = "renamed to `LoopObserver`")]
pub use self::LoopObserver as Audience;
