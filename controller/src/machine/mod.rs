//! The loop, as a pure state machine.
//!
//! [`Machine::next`] says what to do, and changes nothing. The events [`Machine::launched`],
//! [`Machine::ended`], [`Machine::halt`] and [`Machine::resume`] say what has happened. The state is
//! a tree, and it moves only when `ended` is given a [`VerifiedReceipt`] that answers a ticket
//! which is still out.

mod accept;
mod attempt;
mod baseline;
mod decide;
mod gate_mode;
mod handoff;
mod items;
mod messages;
mod queries;
mod receipts;

use std::{
    collections::{BTreeMap, BTreeSet, HashSet, VecDeque},
    time::Duration,
};

use baseline::Baseline;
use jiff::Timestamp;
pub(crate) use messages::Setback;
pub use messages::{Action, Effects, Fate, Halt, Launch, Move, Purpose, Signature, Unit};
pub use receipts::ReceiptOutcome;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use terrarium_receipt::{
    ChangeSet, Digest, Ending, RunId, Ticket, Tree, TreePath, VerifiedReceipt,
    record::{Command, Screen, TaskRecord},
};

use crate::backlog::Backlog;

/// What the machine needs to know of a contract.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Plan {
    /// The goal in a line.
    pub title: String,
    /// The gate, as its `proof`, with the scope and the protected paths that bind every worker.
    pub rules: TaskRecord,
    pub has_worker: bool,
    /// Whether the user's own agent does the work, in gate mode, and asks for each look.
    #[serde(default)]
    pub driven: bool,
    /// Whether every pass is proved again, as one that comes from another host may need to be.
    pub reprove: bool,
    pub check: Option<Command>,
    pub steps: Vec<StepPlan>,
    /// Where the backlog is, or is to be written.
    pub backlog: Option<TreePath>,
    pub has_screen: bool,
    pub every: Duration,
    pub max_ticks: Option<u32>,
    pub max_time: Duration,
    /// How many steps may be worked on at once.
    pub jobs: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StepPlan {
    pub name: String,
    /// Places in [`Plan::steps`].
    pub needs: Vec<usize>,
    pub proof: Command,
}

impl Plan {
    /// Whether the loop only watches its gate.
    pub(crate) fn is_watch(&self) -> bool {
        !self.has_worker && self.steps.is_empty()
    }
}

/// A run that has been launched and has not been heard from.
#[derive(Clone, Debug)]
struct Out {
    ticket: Ticket,
    purpose: Purpose,
    input: Digest,
    /// For a run with no child, the tree that it must have proved.
    proves: Option<Digest>,
}

/// Changes that passed their own proof, and wait to be accepted. Only the first is looked at.
#[derive(Clone, Debug)]
struct Candidate {
    unit: Unit,
    worker: VerifiedReceipt,
    /// The receipt that has passed on the present state, and the tree that it leads to.
    proved: Option<(RunId, Tree)>,
    /// The other proofs that it has still to pass.
    rechecks: Vec<Unit>,
}

/// How the attempts at one unit have gone.
#[derive(Clone, Debug, Default)]
struct Attempts {
    /// The last failed attempt whose changes were allowed. It is never the state.
    draft: Option<(ChangeSet, RunId)>,
    setback: Option<Setback>,
    /// In a row.
    crashes: u32,
    just_broke_a_step: bool,
    not_before: Option<Timestamp>,
}

/// The gate's last word.
#[derive(Clone, Debug)]
pub struct GateRun {
    pub(crate) run: RunId,
    pub(crate) tree: Digest,
    pub(crate) held: bool,
}

#[derive(Clone, Debug)]
pub struct Machine {
    plan: Plan,
    locked_tree: Tree,
    tree: Tree,
    chain: Vec<Move>,
    rejected: Vec<RunId>,
    ticks: u32,
    /// How often a watch has looked.
    looks: u32,
    out: BTreeMap<RunId, Out>,
    /// Every ticket there has been, so that none is put out twice.
    minted: HashSet<RunId>,
    candidates: VecDeque<Candidate>,
    attempts: BTreeMap<Unit, Attempts>,
    accepted_steps: BTreeSet<usize>,
    /// `None` until there is a file.
    backlog: Option<Backlog>,
    /// Items that a worker called blocked, with why. They are tried again on resume.
    set_aside: BTreeMap<usize, String>,
    /// Items that a person must now finish.
    prepared: BTreeSet<usize>,
    gate: Option<GateRun>,
    baseline: Baseline,
    /// How many tests the gate ran on the first snapshot.
    tests_at_lock: Option<u64>,
    second_opinion: Option<Screen>,
    seen: HashSet<Signature>,
    last_signature: Option<Signature>,
    handoff: Option<Map<String, Value>>,
    note: Option<String>,
    /// When the time budget began.
    since: Timestamp,
    halt: Option<Halt>,
    news: Effects,
}

impl Machine {
    /// A loop that has just been locked. `backlog` is the text of that file, if `tree` has it.
    pub fn new(plan: Plan, tree: Tree, backlog: Option<String>, locked_at: Timestamp) -> Self {
        Self {
            baseline: Baseline::of(&plan),
            plan,
            locked_tree: tree.clone(),
            tree,
            chain: Vec::new(),
            rejected: Vec::new(),
            ticks: 0,
            looks: 0,
            out: BTreeMap::new(),
            minted: HashSet::new(),
            candidates: VecDeque::new(),
            attempts: BTreeMap::new(),
            accepted_steps: BTreeSet::new(),
            backlog: backlog.map(Backlog::parse),
            set_aside: BTreeMap::new(),
            prepared: BTreeSet::new(),
            gate: None,
            tests_at_lock: None,
            second_opinion: None,
            seen: HashSet::new(),
            last_signature: None,
            handoff: None,
            note: None,
            since: locked_at,
            halt: None,
            news: Effects::default(),
        }
    }

    /// A ticket has been minted for the launch that [`next`](Self::next) asked for.
    pub fn launched(&mut self, purpose: Purpose, ticket: Ticket) {
        if !self.minted.insert(ticket.run_id) {
            return self.halt(Halt::new(Ending::Untrusted, format!("{} was launched twice", ticket.run_id)));
        }
        let launch = self.launch(purpose);
        let has_child = matches!(purpose, Purpose::Work(_) | Purpose::Screen | Purpose::Watch);
        let proves =
            (!has_child).then(|| launch.seed.as_ref().map_or(&launch.input, |(tree, _)| tree).digest());
        self.ticks += u32::from(matches!(purpose, Purpose::Work(_)));
        self.looks += u32::from(purpose == Purpose::Watch);
        self.out.insert(ticket.run_id, Out { ticket, purpose, input: launch.input.digest(), proves });
    }

    /// The loop is to end. What outranks the work takes the place of an ending that the work led to.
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

    /// A receipt did not verify. The loop ends, and waits for none that is out.
    pub(crate) fn distrust(&mut self, halt: Halt) {
        self.out.clear();
        self.halt(halt);
    }

    pub fn is_distrusted(&self) -> bool {
        self.halt.as_ref().is_some_and(|halt| halt.reason == Ending::Untrusted)
    }

    /// When its `max_time` is up.
    pub(crate) fn deadline(&self) -> Timestamp {
        self.since.saturating_add(self.plan.max_time).unwrap_or(Timestamp::MAX)
    }

    /// The user wants it to go on, perhaps with a word for the next worker or with another budget.
    pub fn resume(&mut self, note: Option<String>, max_ticks: Option<u32>, now: Timestamp) {
        self.note = note.or(self.note.take());
        self.plan.max_ticks = max_ticks.or(self.plan.max_ticks);
        (self.halt, self.since) = (None, now);
        self.set_aside.clear();
        self.baseline.reset_tries();
        for attempts in self.attempts.values_mut() {
            (attempts.crashes, attempts.just_broke_a_step, attempts.not_before) = (0, false, None);
        }
    }
}

#[deprecated(note = "renamed to `Effects`")]
pub type News = Effects;

#[deprecated(note = "renamed to `ReceiptOutcome`")]
pub use self::ReceiptOutcome as Heard;
