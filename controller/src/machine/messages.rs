//! What the machine and its driver say to each other.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use terrarium_receipt::{Change, Digest, Ending, RunId, Tree};

/// What one worker works on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Unit {
    /// The whole goal.
    Goal,
    /// Breaking the goal down, where there is no backlog yet.
    Planning,
    /// The backlog item at this place.
    Item(usize),
    Step(usize),
}

/// Why a run is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Purpose {
    /// The gate, on the state.
    Gate,
    /// The gate, on a fresh snapshot.
    Watch,
    /// A worker. This is a tick.
    Work(Unit),
    /// A unit's proof again, with its changes on a state that has moved.
    Reprove(Unit),
    /// Another proof that those changes must not break: an accepted step's, or the contract's `check`.
    Recheck(Unit),
    /// A second opinion on the gate's output.
    Screen,
}

/// A run to make.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Launch {
    pub purpose: Purpose,
    pub input: Tree,
    /// What the workspace begins as, and the run that those changes came from.
    pub seed: Option<(Tree, RunId)>,
}

#[derive(Clone, Debug)]
pub enum Action {
    Launch(Launch),
    /// Nothing can be done until a run ends, or until this time.
    Wait(Timestamp),
    /// Cancel every run that is out, and wait for their receipts.
    Cancel,
    End(Halt),
}

/// Why the loop ends.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Halt {
    pub reason: Ending,
    pub detail: String,
}

impl Halt {
    pub fn new(reason: Ending, detail: impl Into<String>) -> Self {
        Self { reason, detail: detail.into() }
    }
}

/// One move of the state.
#[derive(Clone, Debug)]
pub enum Move {
    Step { unit: Unit, run: RunId, summary: String },
    Backlog { change: Change, tree: Digest },
}

/// What a tick came to. To come to the same twice is to make no progress.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Signature {
    pub item: String,
    pub tree: Digest,
    pub validation: String,
    pub blocker: Option<String>,
}

/// Something that went wrong, for the next worker to hear of.
#[derive(Clone, Debug)]
pub(crate) struct Setback {
    /// The run whose output shows it.
    pub(crate) run: RunId,
    pub(crate) why: String,
}

/// What one receipt led to, for whoever is watching. No decision rests on it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Effects {
    /// Whose changes were waiting on their other proofs.
    pub candidate: Option<Unit>,
    pub fates: Vec<(Unit, Fate)>,
}

/// What became of a worker's changes, or of its item.
#[derive(Clone, Debug)]
pub enum Fate {
    Accepted,
    Rejected(String),
    KeptAsDraft,
    TickedOff,
    StaysOpen(String),
}
