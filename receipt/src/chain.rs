//! A loop's signed records: the lock that it begins with, and the chain in its closing receipt.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Authentic, Basis, Change, Digest, Entry, PublicKey, Refusal, RunId, RunResult, Signable, TreePath,
    Verdict,
    envelope::Envelope,
    record::{PolicyRecord, TaskRecord},
    statement,
    verdict::named,
};

/// The `predicateType` of a loop's closing receipt.
pub const LOOP_TYPE: &str = "urn:terrarium:loop:v1";
/// The `predicateType` of a loop's lock.
pub const LOCK_TYPE: &str = "urn:terrarium:lock:v1";

named! {
    /// Why a loop ended.
    Ending {
        /// Its gate holds, and nothing is left open.
        GateMet = "gate-met",
        /// It came to a checkpoint that it had seen before.
        NoProgress = "no-progress",
        /// Its ticks or its time ran out.
        Budget = "budget",
        /// The user stopped it.
        Stopped = "stopped",
        /// What is left needs a person.
        Blocked = "blocked",
        /// One of its receipts did not verify.
        Untrusted = "untrusted",
        /// A worker or the gate could not be run.
        Error = "error",
    }
}

/// What a loop is held to, signed before any child starts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Lock {
    /// The loop's name.
    pub loop_id: String,
    /// When it was locked.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub locked_at: Timestamp,
    /// The digest of the contract, which holds the goal.
    pub task_fingerprint: Digest,
    /// The first snapshot. It holds the protected files as they must stay.
    pub tree: Digest,
    /// The gate, as `proof`, with the scope and what is protected.
    pub task: TaskRecord,
    /// The gate's policy.
    pub policy: PolicyRecord,
    /// The checklist, which only the controller may edit.
    pub backlog: Option<TreePath>,
    /// The digest of all that the loop runs by: the contract, the steps' tasks and their policies.
    pub terms: Digest,
}

impl Lock {
    /// A lock with no backlog.
    pub fn new(
        loop_id: String,
        task_fingerprint: Digest,
        tree: Digest,
        terms: Digest,
        now: Timestamp,
    ) -> Self {
        let (task, policy) = Default::default();
        Self { loop_id, locked_at: now, task_fingerprint, tree, task, policy, backlog: None, terms }
    }
}

impl Signable for Lock {
    const TYPE: &str = LOCK_TYPE;

    fn subjects(&self) -> Vec<(&'static str, Digest)> {
        vec![("contract", self.task_fingerprint), ("tree", self.tree)]
    }
}

/// One move of a loop's state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Link {
    /// An accepted step.
    #[non_exhaustive]
    Step {
        /// The step, the backlog item or the goal that it worked on.
        name: String,
        /// Its receipt, whole.
        receipt: Value,
    },
    /// The controller's own edit of the backlog.
    #[non_exhaustive]
    Backlog {
        /// The edit.
        change: Change,
        /// The tree that it leads to.
        tree: Digest,
    },
}

impl Link {
    /// A [`Step`](Self::Step).
    pub fn step(name: impl Into<String>, receipt: Value) -> Self {
        Self::Step { name: name.into(), receipt }
    }

    /// A [`Backlog`](Self::Backlog).
    pub fn backlog(change: Change, tree: Digest) -> Self {
        Self::Backlog { change, tree }
    }
}

/// A run of a loop that passed its proof, from a receipt inside the closing one.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LoopRun {
    /// The name of its step. The gate has none.
    pub step: Option<String>,
    /// What was signed.
    pub result: RunResult,
}

/// What a closing receipt has beyond a run's. With it, the receipt verifies with no store.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct LoopRecord {
    /// The loop's name.
    pub loop_id: String,
    /// Why it ended.
    pub reason: Ending,
    /// How many workers were started.
    pub ticks: u32,
    /// The envelope of its [`Lock`].
    pub lock: Value,
    /// The lock's backlog.
    pub backlog: Option<TreePath>,
    /// Every move from the first snapshot to the final tree, in order.
    pub chain: Vec<Link>,
    /// The receipt of the gate's run on the final tree, if there was one.
    pub gate: Option<Value>,
    /// The workers whose changes were not accepted.
    pub rejected: Vec<RunId>,
}

impl LoopRecord {
    /// The record of a loop that has not moved.
    pub fn new(loop_id: String, reason: Ending, lock: Value) -> Self {
        let (backlog, chain, gate, rejected) = Default::default();
        Self { loop_id, reason, ticks: 0, lock, backlog, chain, gate, rejected }
    }

    /// Follows the chain from the lock to the tree that `closing` names.
    pub(crate) fn check(&self, closing: &RunResult, trusted: &[PublicKey]) -> Result<(), String> {
        let lock: Lock = embedded(&self.lock)
            .and_then(|envelope| statement::open(&envelope, trusted))
            .map_err(|refusal| format!("its lock: {refusal}"))?
            .predicate;
        let locked = (&lock.loop_id, lock.task_fingerprint, lock.tree, &lock.task, &lock.backlog);
        if locked
            != (&self.loop_id, closing.task_fingerprint, closing.input.tree, &closing.task, &self.backlog)
            || lock.policy != closing.policy
        {
            return Err("it is not the loop that its lock describes".to_owned());
        }
        let (mut tree, mut seen, mut sum) = (lock.tree, HashSet::new(), Sum::default());
        for (link, number) in self.chain.iter().zip(1..) {
            let broken = |why: &dyn std::fmt::Display| format!("link {number}: {why}");
            match link {
                Link::Step { receipt, .. } => {
                    let step = self.proved(receipt, trusted).map_err(|why| broken(&why))?;
                    if step.input.tree != tree || !seen.insert(step.run_id) {
                        return Err(broken(&format!("{} does not follow the link before it", step.run_id)));
                    }
                    if step.changes.iter().any(|change| Some(&change.path) == lock.backlog.as_ref()) {
                        return Err(broken(&"a worker edited the backlog"));
                    }
                    step.changes.iter().try_for_each(|change| sum.add(change)).map_err(|why| broken(&why))?;
                    tree = step.output_tree;
                }
                Link::Backlog { change, tree: next } if Some(&change.path) == lock.backlog.as_ref() => {
                    sum.add(change).map_err(|why| broken(&why))?;
                    tree = *next;
                }
                Link::Backlog { .. } => return Err(broken(&"it edits a file that is not the backlog")),
            }
        }
        if tree != closing.output_tree || !sum.changes().eq(closing.changes.iter().cloned()) {
            return Err("its steps do not add up to its final tree".to_owned());
        }
        if (closing.verdict == Verdict::Passed) != (self.reason == Ending::GateMet) {
            return Err(format!("it says `{}`, but ended as `{}`", closing.verdict, self.reason));
        }
        if self.reason == Ending::GateMet {
            let gate = self.gate.as_ref().ok_or("it has no receipt of its gate")?;
            let gate = self.proved(gate, trusted).map_err(|why| format!("its gate: {why}"))?;
            if (gate.output_tree, &gate.task.proof, gate.task_fingerprint)
                != (tree, &lock.task.proof, lock.task_fingerprint)
            {
                return Err("the locked gate was not run on its final tree".to_owned());
            }
        }
        Ok(())
    }

    /// Opens the runs that it rests on: each step, and then a gate that was met.
    ///
    /// The error says which of them no `trusted` key signed, or is no pass of this loop.
    pub fn runs(&self, trusted: &[PublicKey]) -> Result<Vec<LoopRun>, String> {
        let steps = self.chain.iter().filter_map(|link| match link {
            Link::Step { name, receipt, .. } => Some((Some(name.clone()), receipt)),
            Link::Backlog { .. } => None,
        });
        let gate = self.gate.iter().filter(|_| self.reason == Ending::GateMet).map(|gate| (None, gate));
        steps
            .chain(gate)
            .map(|(step, receipt)| Ok(LoopRun { step, result: self.proved(receipt, trusted)? }))
            .collect()
    }

    /// Opens an embedded receipt, which must be of a run of this loop that passed a proof.
    fn proved(&self, receipt: &Value, trusted: &[PublicKey]) -> Result<RunResult, String> {
        let run = embedded(receipt).and_then(|envelope| Authentic::of_run(&envelope, trusted));
        let run = run.map_err(|refusal| refusal.to_string())?.into_result();
        if run.closes.is_some() || run.parent.as_ref() != Some(&self.loop_id) {
            Err(format!("{} is no run of this loop", run.run_id))
        } else if (run.verdict, run.basis) != (Verdict::Passed, Some(Basis::Proof)) {
            Err(format!("{} did not pass a proof", run.run_id))
        } else {
            Ok(run)
        }
    }
}

fn embedded(envelope: &Value) -> Result<Envelope, Refusal> {
    Envelope::deserialize(envelope).map_err(|error| Refusal::Unreadable(error.to_string()))
}

/// Change sets, one after another, as one.
#[derive(Default)]
struct Sum(BTreeMap<TreePath, (Option<Entry>, Option<Entry>)>);

impl Sum {
    fn add(&mut self, change: &Change) -> Result<(), String> {
        let (_, now) = self.0.entry(change.path.clone()).or_insert((change.before, change.before));
        if std::mem::replace(now, change.after) == change.before {
            Ok(())
        } else {
            Err(format!("{} is not as the links before left it", change.path))
        }
    }

    fn changes(self) -> impl Iterator<Item = Change> {
        let changes = self.0.into_iter().map(|(path, (before, after))| Change { path, before, after });
        changes.filter(|change| change.before != change.after)
    }
}
