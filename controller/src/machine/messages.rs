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
    /// The backlog item with this index.
    Item(usize),
    /// The contract's step with this index.
    Step(usize),
}

/// Why a run is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Purpose {
    /// The gate, on the state or, for the baseline, on the locked tree.
    Gate,
    /// The gate, on the checkout as it is now: a watch's run, or a check in gate mode.
    Watch,
    /// A worker. This is a tick.
    Work(Unit),
    /// This unit's proof again, with its candidate's changes on the present state.
    Reprove(Unit),
    /// This unit's proof, on another unit's candidate. For [`Unit::Goal`], that is the contract's `check`.
    /// See also [`Unit::NO_TEST_LOST`].
    Recheck(Unit),
    /// A second opinion on the gate's output.
    Screen,
}

/// A run to make.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Launch {
    pub purpose: Purpose,
    /// The tree against which the run's changes are measured.
    pub input: Tree,
    /// The tree that the workspace begins as, if not `input`, and the run that its changes came from.
    pub seed: Option<(Tree, RunId)>,
}

/// What the driver is to do next.
#[derive(Clone, Debug)]
pub enum Action {
    Launch(Launch),
    /// Nothing can be done until a run ends, or until this time.
    Wait(Timestamp),
    /// Cancel every pending run, and wait for their receipts.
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

    /// The one ending that is a pass.
    pub(crate) fn gate_met() -> Self {
        Self::new(Ending::GateMet, "the contract is met")
    }

    pub(super) fn out_of_time() -> Self {
        Self::new(Ending::Budget, "its `max_time` has passed")
    }

    pub(super) fn vacuous() -> Self {
        Self::new(
            Ending::Blocked,
            "the contract sets `must_fail_first`, but its proof passed before any work",
        )
    }
}

/// One move of the state.
#[derive(Clone, Debug)]
pub enum Move {
    /// The changes of `run`, which passed a proof, were accepted.
    Step { unit: Unit, run: RunId, summary: String },
    /// The controller edited the backlog, which led to `tree`.
    Backlog { change: Change, tree: Digest },
}

/// What a tick came to. A loop in which the same signature comes up twice is making no progress.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Signature {
    pub item: String,
    pub tree: Digest,
    /// The verdict and its reason, or why a candidate was rejected.
    pub validation: String,
    pub blocker: Option<String>,
}

/// Something that went wrong, which the next worker is told about.
#[derive(Clone, Debug)]
pub(crate) struct Setback {
    /// The run whose output shows it.
    pub(crate) run: RunId,
    pub(crate) why: String,
}

/// What one receipt led to, to be shown to the user. No decision rests on it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Effects {
    /// The unit whose candidate was being judged when the receipt came.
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
