//! The loop, as a pure state machine.
//!
//! [`Machine::next`] says what to do, and changes nothing. The events [`Machine::launched`],
//! [`Machine::ended`], [`Machine::halt`] and [`Machine::resume`] say what has happened. The loop's
//! *state* is a tree, and it moves only when `ended` is given a [`VerifiedReceipt`] that answers the
//! ticket of a pending run.
//!
//! To see how a loop comes to pass, read these files in order:
//!
//! 1. `receipts.rs` decides whether a receipt counts, and records what the gate found.
//! 2. `baseline.rs` holds the loop to `must_fail_first`.
//! 3. `attempt.rs` makes a worker's pass a candidate, if it keeps to the contract's rules.
//! 4. `accept.rs` moves the state to a candidate that has passed all its proofs. `group.rs` lets steps share those.
//! 5. `items.rs` ticks off the backlog.
//! 6. `expectation.rs` adds what `expect` calls for, and stops at a flaky proof.
//! 7. `decide.rs` ends the loop as `gate-met`, on the conditions in `is_met`.
//!
//! `drafts.rs`, `turns.rs`, `budget.rs` and `api_wait.rs` decide only who works next, on what and when.

mod accept;
mod api_wait;
mod attempt;
mod baseline;
mod budget;
mod decide;
mod drafts;
mod expectation;
mod gate_mode;
mod group;
mod handoff;
mod items;
mod messages;
mod queries;
mod receipts;
mod turns;

use std::{
    collections::{BTreeMap, BTreeSet, HashSet, VecDeque},
    time::Duration,
};

pub use api_wait::ApiWait;
use baseline::Baseline;
use group::Group;
use items::SetAside;
use jiff::Timestamp;
pub(crate) use messages::Setback;
pub use messages::{Action, Effects, Fate, Halt, Launch, Move, Purpose, Signature, Unit};
pub use receipts::ReceiptOutcome;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use terrarium_receipt::{
    ChangeSet, Digest, Ending, ItemTests, RunId, RunResult, Ticket, Tree, TreePath, VerifiedReceipt,
    record::{Command, Screen, TaskRecord, TestRecord, Usage},
};
use terrarium_runner::budget::Caps;
use turns::Tries;

use crate::backlog::{Backlog, Dialect};

/// What the machine needs to know of a contract.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Plan {
    /// The goal, in one line.
    pub title: String,
    /// The gate, as its `proof`, with the scope and the protected paths that bind every worker.
    pub rules: TaskRecord,
    /// Whether the contract has a worker of its own, apart from those of its steps.
    pub has_worker: bool,
    /// Whether this is gate mode, where the user's own agent does the work and asks for each check.
    #[serde(default)]
    pub driven: bool,
    /// Whether every pass is proved again, as one that comes from another host may need to be.
    pub reprove: bool,
    /// The proof that each worker has to pass. Without it, that proof is the gate.
    pub check: Option<Command>,
    pub steps: Vec<StepPlan>,
    /// Where the backlog is, or is to be written.
    pub backlog: Option<TreePath>,
    /// Whether an agent gives a second opinion on the gate's output.
    pub has_screen: bool,
    /// The wait between a watch's runs, and the longest wait before a retry.
    pub every: Duration,
    pub max_ticks: Option<u32>,
    pub max_time: Duration,
    /// How many steps may be worked on at once.
    pub jobs: usize,
}

/// The rest of a contract. Other programs build a [`Plan`] field by field, so newer keys go here.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct MorePlan {
    /// The failed ticks on one item before the others get their turn, and the next model is tried.
    pub attempts: Option<u32>,
    /// The models of the contract's own worker, in the order in which they are tried.
    pub models: Vec<String>,
    /// The same for each of [`Plan::steps`].
    pub step_models: Vec<Vec<String>>,
    /// Whether several steps may be held to the other steps' proofs together. An older lock's journal has them one by one.
    pub groups_steps: bool,
    /// The plans with no checkboxes that `backlog: auto` passed over. Until it has a backlog, they are open work.
    pub(crate) prose_plans: Vec<TreePath>,
    /// Whether the backlog is read as version 0.1.0 read it.
    has_strict_backlog: bool,
}

impl MorePlan {
    /// For a lock from version 0.1.0, which has none of this.
    pub(crate) fn of_an_old_lock() -> Self {
        Self { has_strict_backlog: true, ..Self::default() }
    }

    /// The models for the workers on `unit`, in the order in which they are tried.
    pub(crate) fn models_of(&self, unit: Unit) -> &[String] {
        match unit {
            Unit::Step(index) => self.step_models.get(index).map_or(&[], Vec::as_slice),
            _ => &self.models,
        }
    }

    fn dialect(&self) -> Dialect {
        if self.has_strict_backlog { Dialect::Strict } else { Dialect::AsWritten }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StepPlan {
    pub name: String,
    /// The steps that have to be accepted first, as indexes into [`Plan::steps`].
    pub needs: Vec<usize>,
    pub proof: Command,
}

impl Plan {
    /// Whether the loop starts no worker, and only runs its gate on the checkout. Gate mode is such a loop.
    pub(crate) fn is_watch(&self) -> bool {
        !self.has_worker && self.steps.is_empty()
    }
}

/// A run that has been launched, and whose receipt has not come yet.
#[derive(Clone, Debug)]
struct PendingRun {
    ticket: Ticket,
    purpose: Purpose,
    /// The input tree that its receipt has to name.
    input: Digest,
    /// The output tree that its receipt has to name, where that is known before the run.
    expected_output: Option<Digest>,
}

/// A worker's changes that passed their own proof, and wait to be accepted.
#[derive(Clone, Debug)]
struct Candidate {
    unit: Unit,
    worker: VerifiedReceipt,
    /// The run that passed with these changes, and the tree that it proved.
    proved: Option<(RunId, Tree)>,
    /// The tree that this run began from.
    proved_on: Option<Digest>,
    /// The units whose proofs that tree has still to pass.
    rechecks: Vec<Unit>,
    /// A proof that failed while it was judged with a group. That is not given another try on the same tree.
    failure: Option<(Purpose, Box<RunResult>)>,
    /// What its proofs so far have found of the tests.
    tests: Vec<TestRecord>,
}

/// How the attempts at one unit have gone.
#[derive(Clone, Debug, Default)]
struct Attempts {
    /// The allowed changes of the last attempt that was not accepted. The next worker begins from them.
    draft: Option<(ChangeSet, RunId)>,
    setback: Option<Setback>,
    /// What ended the last worker, if that was no fault of its own.
    interruption: Option<String>,
    /// How many workers in a row have crashed.
    crashes: u32,
    /// Whether the last attempt was rejected for breaking the proof of an accepted step.
    just_broke_a_step: bool,
    /// The earliest time for the next attempt.
    not_before: Option<Timestamp>,
}

/// A run of the gate: the tree that it ran on, and whether it passed there.
#[derive(Clone, Debug)]
pub struct GateRun {
    pub(crate) run: RunId,
    pub(crate) tree: Digest,
    pub(crate) held: bool,
}

#[derive(Clone, Debug)]
pub struct Machine {
    plan: Plan,
    more: MorePlan,
    /// The snapshot that the lock signs.
    locked_tree: Tree,
    /// The state: the locked tree with every move of `chain`.
    tree: Tree,
    chain: Vec<Move>,
    /// The workers whose changes were not accepted.
    rejected: Vec<RunId>,
    /// How many workers have been started, less those that the API failed.
    ticks: u32,
    /// How often the gate has been run on the checkout, by a watch or in gate mode.
    watch_runs: u32,
    pending: BTreeMap<RunId, PendingRun>,
    /// Every run that was ever launched, so that no ticket is used twice.
    minted: HashSet<RunId>,
    /// Candidates are judged one at a time, from the front.
    candidates: VecDeque<Candidate>,
    /// The steps that come between the state and those candidates.
    group: Group,
    attempts: BTreeMap<Unit, Attempts>,
    tries: BTreeMap<Unit, Tries>,
    accepted_steps: BTreeSet<usize>,
    /// The backlog, once the state has that file.
    backlog: Option<Backlog>,
    /// Items that are not handed out again until the next resume.
    set_aside: BTreeMap<usize, SetAside>,
    /// Items that a person must now finish.
    prepared: BTreeSet<usize>,
    /// The gate's last run, which may have been on an earlier tree.
    gate: Option<GateRun>,
    baseline: Baseline,
    /// How many tests the gate ran on the locked tree.
    tests_at_lock: Option<u64>,
    /// The tests that the accepted work on each unit fixed or added.
    tests_of_units: BTreeMap<Unit, ItemTests>,
    /// The run in which a repeat of a proof failed. The loop cannot pass until the user resumes it.
    flaky: Option<(RunId, Halt)>,
    /// Why the last worker could not go on.
    blocked: Option<Halt>,
    second_opinion: Option<Screen>,
    /// The signatures that ticks have come to, each with its model's place in the list. One that comes again is
    /// no progress.
    seen: HashSet<(Signature, usize)>,
    last_signature: Option<Signature>,
    /// The last handoff that any worker printed.
    handoff: Option<Map<String, Value>>,
    /// The user's note for the next worker.
    note: Option<String>,
    /// When `max_time` began to count: at the lock, or at the last resume.
    budget_start: Timestamp,
    caps: Caps,
    /// What the runs that have ended spent.
    usage: Usage,
    /// The last wait for the API, which may be over.
    api_wait: Option<ApiWait>,
    /// How many waits there have been since a worker last ended without the API's fault.
    waits_in_a_row: u32,
    /// The run whose output shows what went wrong last.
    last_failure: Option<RunId>,
    /// When the last run ended.
    last_receipt_at: Option<Timestamp>,
    was_resumed: bool,
    /// Why the loop is to end, once that is known.
    halt: Option<Halt>,
    effects: Effects,
}

impl Machine {
    /// A loop that has just been locked. `backlog` is the text of that file, if `tree` has it.
    pub fn new(plan: Plan, tree: Tree, backlog: Option<String>, locked_at: Timestamp) -> Self {
        Self::with(plan, MorePlan::default(), tree, backlog, locked_at)
    }

    /// As [`new`](Self::new), with the rest of the contract.
    pub fn with(
        plan: Plan,
        more: MorePlan,
        tree: Tree,
        backlog: Option<String>,
        locked_at: Timestamp,
    ) -> Self {
        Self {
            baseline: Baseline::of(&plan),
            caps: Caps::of(&plan.rules),
            backlog: backlog.map(|text| Backlog::parse(text, more.dialect())),
            plan,
            more,
            locked_tree: tree.clone(),
            tree,
            chain: Vec::new(),
            rejected: Vec::new(),
            ticks: 0,
            watch_runs: 0,
            pending: BTreeMap::new(),
            minted: HashSet::new(),
            candidates: VecDeque::new(),
            group: Group::default(),
            attempts: BTreeMap::new(),
            accepted_steps: BTreeSet::new(),
            tries: BTreeMap::new(),
            set_aside: BTreeMap::new(),
            prepared: BTreeSet::new(),
            gate: None,
            tests_at_lock: None,
            tests_of_units: BTreeMap::new(),
            flaky: None,
            blocked: None,
            second_opinion: None,
            seen: HashSet::new(),
            last_signature: None,
            handoff: None,
            note: None,
            budget_start: locked_at,
            usage: Usage::default(),
            api_wait: None,
            waits_in_a_row: 0,
            last_failure: None,
            last_receipt_at: None,
            was_resumed: false,
            halt: None,
            effects: Effects::default(),
        }
    }

    /// Records that a ticket has been minted for the launch that [`next`](Self::next) asked for.
    pub fn launched(&mut self, purpose: Purpose, ticket: Ticket) {
        let is_new = self.minted.insert(ticket.run_id);
        if !is_new {
            self.halt(Halt::new(Ending::Untrusted, format!("{} was launched twice", ticket.run_id)));
            return;
        }
        let launch = self.launch_for(purpose);
        let input = launch.input.digest();
        let expected_output = match purpose {
            // A child, or the checkout, decides what these runs end with.
            Purpose::Work(_) | Purpose::Screen | Purpose::Watch => None,
            Purpose::Gate | Purpose::Reprove(_) | Purpose::Recheck(_) => {
                Some(launch.seed.map_or(input, |(seed, _)| seed.digest()))
            }
        };
        match purpose {
            Purpose::Work(unit) => {
                self.ticks += 1;
                self.begin_a_try(unit);
                // Version 0.1.0 started more workers after a blocked one, and its journals say so.
                self.blocked = None;
            }
            Purpose::Watch => self.watch_runs += 1,
            Purpose::Recheck(unit) if self.is_for_the_group(unit) => self.close_the_group(),
            _ => {}
        }
        self.pending.insert(ticket.run_id, PendingRun { ticket, purpose, input, expected_output });
    }

    /// Records that the loop is to end.
    ///
    /// If it already was, `untrusted` replaces any other reason, `stopped` any but that, and `error` any but
    /// those two. Otherwise the first reason stands.
    pub fn halt(&mut self, halt: Halt) {
        let rank = |halt: &Halt| match halt.reason {
            Ending::Untrusted => 3,
            Ending::Stopped => 2,
            Ending::Error => 1,
            _ => 0,
        };
        if self.halt.as_ref().is_none_or(|old| rank(&halt) > rank(old)) {
            self.halt = Some(halt);
        }
    }

    /// Records that a receipt did not verify. The loop ends without waiting for any pending run.
    pub(crate) fn distrust(&mut self, halt: Halt) {
        self.pending.clear();
        self.halt(halt);
    }

    pub fn is_distrusted(&self) -> bool {
        self.is_halted_as(Ending::Untrusted)
    }

    fn is_halted_as(&self, reason: Ending) -> bool {
        self.halt.as_ref().is_some_and(|halt| halt.reason == reason)
    }

    /// The time at which the loop's `max_time` is up.
    pub(crate) fn deadline(&self) -> Timestamp {
        self.budget_start.saturating_add(self.plan.max_time).unwrap_or(Timestamp::MAX)
    }

    /// Lets the loop go on, perhaps with a note for the next worker or with another budget.
    pub fn resume(&mut self, note: Option<String>, max_ticks: Option<u32>, now: Timestamp) {
        if note.is_some() {
            self.note = note;
        }
        if max_ticks.is_some() {
            self.plan.max_ticks = max_ticks;
        }
        // A loop that was only killed goes on waiting. After an ending, the user may have mended the cause.
        if self.halt.take().is_some() {
            self.api_wait = None;
            self.waits_in_a_row = 0;
        }
        self.was_resumed = true;
        self.flaky = None;
        self.blocked = None;
        self.budget_start = now;
        self.set_aside.clear();
        self.baseline.reset_tries();
        for attempts in self.attempts.values_mut() {
            attempts.crashes = 0;
            attempts.just_broke_a_step = false;
            attempts.not_before = None;
        }
    }
}

#[deprecated(note = "renamed to `Effects`")]
pub type News = Effects;

#[deprecated(note = "renamed to `ReceiptOutcome`")]
pub use self::ReceiptOutcome as Heard;
