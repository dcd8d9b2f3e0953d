//! Running a batch, and reading how one stands from its receipts.

use std::{
    fs::File,
    sync::{Mutex, PoisonError},
    thread,
};

use rustix::process::{Resource, Signal, getrlimit};
use terrarium_receipt::{RunId, RunResult, Ticket, VerifiedReceipt, record::Usage};
use terrarium_runner::{
    Cancel, CancelFifo, Context, Error, Result,
    budget::{Budget, Caps},
    files,
    run::{Observer, Order, Queued, Runner},
    store::{Store, StoredBatch, StoredRun},
    verify::Verifier,
    waiting,
};

use crate::{
    gate_state::mark,
    join::{Join, Rule},
    panics::catch_panic,
};

/// Whoever is watching a batch.
pub trait BatchObserver: Sync {
    fn started(&self, run: &RunResult);
    /// A run's agents have spent this much so far.
    fn spent(&self, _run: RunId, _usage: Usage) {}
    /// A run is cancelled before its start, because its project's gate has since been armed or locked.
    fn held_back(&self, _run: RunId) {}
    /// A run has something to tell the user, such as an error of a remote worker.
    fn note(&self, _note: &str) {}
    fn ended(&self, run: RunId, receipt: &Result<VerifiedReceipt>);
}

/// A batch whose tickets are stored. If it is dropped, its runs will be signed as cancelled.
pub struct Batch<'a> {
    runner: &'a Runner,
    stored: StoredBatch,
    rule: Rule,
    queue: Vec<Queued<'a>>,
    /// What all its runs draw on together.
    budget: Option<Budget>,
    /// This is cancelled by a signal, by `terrarium cancel`, or when the join is decided.
    stop: Cancel,
    _cancel_listener: CancelFifo,
    _alive: File,
}

/// How many runs this process has the descriptors for at once, beside so many snapshots.
pub fn most_jobs(snapshots: usize) -> usize {
    const RESERVED: usize = 32;
    const PER_RUN: usize = 32;
    let limit = getrlimit(Resource::Nofile).current.and_then(|limit| usize::try_from(limit).ok());
    (limit.unwrap_or(usize::MAX).saturating_sub(RESERVED + snapshots) / PER_RUN).max(1)
}

impl<'a> Batch<'a> {
    pub fn begin(runner: &'a Runner, rule: Rule, orders: Vec<Order<'a>>, cancel: &Cancel) -> Result<Self> {
        let id = crate::mint_id("batch");
        let folder = runner.store.batch_folder(&id);
        let alive = files::open_private(&folder).at("make", &folder)?;
        alive.lock().at("lock", &folder)?;
        let stop = cancel.child()?;
        let switch = stop.clone();
        let cancel_listener = CancelFifo::listen(&folder, move || switch.cancel(Signal::TERM))?;
        let tickets = orders.iter().map(|order| order.ticket.clone()).collect();
        let stored = StoredBatch { id, join: rule.to_string(), tickets };
        let queue = runner.enqueue(&stored.id, &stored.join, orders)?;
        Ok(Self {
            runner,
            stored,
            rule,
            queue,
            budget: None,
            stop,
            _cancel_listener: cancel_listener,
            _alive: alive,
        })
    }

    /// Holds all its runs together to `caps`. The caps of each job that has an agent must be no higher.
    #[must_use]
    pub fn capped(self, caps: Caps) -> Self {
        let is_shared = !caps.is_empty() && self.queue.len() > 1;
        Self { budget: is_shared.then(|| Budget::new(caps, Usage::default())), ..self }
    }

    pub fn stored(&self) -> &StoredBatch {
        &self.stored
    }

    /// Runs `jobs` at a time, in order, until the join is decided, and cancels the rest.
    pub fn drive(self, jobs: usize, observer: &dyn BatchObserver) {
        let Self { runner, stored, rule, queue, budget, stop, _alive, _cancel_listener } = self;
        let join = Mutex::new(Join::new(rule, &stored.tickets));
        let queue = Mutex::new(queue.into_iter());
        let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
        let work = || {
            while let Some(run) = next() {
                let ticket = run.result().ticket();
                let finished = catch_panic(|| finish(runner, run, budget.clone(), &stop, observer))
                    .unwrap_or_else(|panic| {
                        // Nothing else would sign the run while this batch is alive.
                        runner.cancel_run(ticket.run_id).and(Err(panic))
                    });
                let receipt = finished
                    .and_then(|()| Verifier::local(&runner.store, &runner.host)?.stored_against(&ticket));
                let mut join = join.lock().unwrap_or_else(PoisonError::into_inner);
                match &receipt {
                    Ok(receipt) => join.on_receipt(receipt),
                    Err(_) => join.lose(ticket.run_id),
                }
                if join.outcome().is_some() {
                    stop.cancel(Signal::TERM);
                }
                drop(join);
                observer.ended(ticket.run_id, &receipt);
            }
        };
        thread::scope(|scope| {
            // With fewer threads than were asked for, it is only slower.
            for _ in 1..jobs.min(stored.tickets.len()) {
                if let Err(error) = thread::Builder::new().spawn_scoped(scope, work) {
                    tracing::warn!(%error, "the batch runs with fewer threads than were asked for");
                }
            }
            work();
        });
    }
}

/// Passes on what one run spends and its notes, and nothing else of it.
struct SpendingOf<'a>(RunId, &'a dyn BatchObserver);

impl Observer for SpendingOf<'_> {
    fn spent(&self, usage: Usage) {
        self.1.spent(self.0, usage);
    }

    fn note(&self, note: &str) {
        self.1.note(note);
    }
}

/// Takes one run to its receipt.
fn finish(
    runner: &Runner,
    run: Queued<'_>,
    budget: Option<Budget>,
    stop: &Cancel,
    observer: &dyn BatchObserver,
) -> Result<()> {
    let id = run.id();
    if stop.signal().is_some() {
        return runner.cancel_run(id);
    }
    if is_barred_by_a_gate(&runner.store, run.result())? {
        observer.held_back(id);
        return runner.cancel_run(id);
    }
    observer.started(run.result());
    match run.start()? {
        Some(begun) => begun.sharing(budget).finish(stop, &SpendingOf(id, observer)).map(drop),
        None => runner.await_run(id),
    }
}

/// Whether the gate of the run's project is on, with no lock or with another than the run was prepared under.
fn is_barred_by_a_gate(store: &Store, run: &RunResult) -> Result<bool> {
    let Some(stored) = store.run(run.run_id)? else { return Ok(false) };
    let Some(gate) = store.gate_around(&[&stored.source])? else { return Ok(false) };
    Ok(gate.loop_id.is_none_or(|lock| !run.task.from_flags.contains(&mark(&lock))))
}

/// Sleeps until every run of a batch is signed, and signs those that its process left.
pub fn await_batch(runner: &Runner, batch: &StoredBatch) -> Result<()> {
    if let Ok(folder) = File::open(runner.store.batch_folder(&batch.id)) {
        waiting::lock_shared(&folder, &format!("{} to end", batch.id))
            .cannot(format_args!("wait for {}", batch.id))?;
    }
    batch.tickets.iter().try_for_each(|ticket| runner.await_run(ticket.run_id))
}

/// Where one run of a batch stands.
pub enum Member {
    Unfinished(StoredRun),
    Ended(Box<VerifiedReceipt>),
    /// It has no receipt that can be trusted.
    Lost(Ticket, Error),
}

/// Where a batch stands.
pub struct BatchStatus {
    /// In the order given.
    pub runs: Vec<Member>,
    /// Whether the join succeeded, once every run has ended.
    pub ok: Option<bool>,
    pub winners: Vec<RunId>,
}

impl BatchStatus {
    /// Verifies every receipt, and plays them through the join in the order of their signed times.
    pub fn of(batch: &StoredBatch, store: &Store, host: &terrarium_policies::Host) -> Result<Self> {
        let verifier = Verifier::local(store, host)?;
        let member = |ticket: &Ticket| {
            Ok(match store.run(ticket.run_id)?.filter(|run| run.verdict.is_none()) {
                Some(run) => Member::Unfinished(run),
                None => match verifier.stored_against(ticket) {
                    Ok(receipt) => Member::Ended(Box::new(receipt)),
                    Err(error) => Member::Lost(ticket.clone(), error),
                },
            })
        };
        let runs = batch.tickets.iter().map(member).collect::<Result<Vec<_>>>()?;
        let mut join = Join::new(batch.join.parse().map_err(Error::host)?, &batch.tickets);
        let mut receipts = Vec::new();
        for run in &runs {
            match run {
                Member::Unfinished(_) => return Ok(Self { runs, ok: None, winners: Vec::new() }),
                Member::Ended(receipt) => receipts.push(receipt),
                // It has no time that can be believed, and may have been the first to fail.
                Member::Lost(ticket, _) => join.lose(ticket.run_id),
            }
        }
        receipts.sort_by_key(|receipt| receipt.result().finished_at);
        receipts.into_iter().for_each(|receipt| join.on_receipt(receipt));
        Ok(Self { ok: join.outcome(), winners: join.winners().to_vec(), runs })
    }
}

#[deprecated(note = "renamed to `BatchStatus`")]
pub type Standing = BatchStatus;

#[deprecated(note = "renamed to `BatchObserver`")]
pub use self::BatchObserver as Audience;
