//! A loop's signed records: the lock that it begins with, and the chain in its closing receipt.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Authentic, Basis, Change, Check, Digest, Entry, PublicKey, Reason, Refusal, RunId, RunResult, Signable,
    TreePath, Verdict,
    envelope::Envelope,
    record::{PolicyRecord, TaskRecord},
    statement,
    verdict::named,
};

/// The `predicateType` of a loop's closing receipt.
pub const LOOP_TYPE: &str = "urn:terrarium:loop:v1";
/// The `predicateType` of a loop's lock.
pub const LOCK_TYPE: &str = "urn:terrarium:lock:v1";

/// The revision from which a loop that passes under `must_fail_first` has to embed its baseline.
/// Every new [`Lock`] and [`LoopRecord`] has it. Only parsing an older one gives revision 0.
const EMBEDS_BASELINE: u32 = 1;

fn is_zero(revision: &u32) -> bool {
    *revision == 0
}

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
    /// From 1, the loop's closing receipt is held to the rules of [`LoopRecord::baseline`].
    #[serde(default, skip_serializing_if = "is_zero")]
    revision: u32,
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
        Self {
            loop_id,
            locked_at: now,
            task_fingerprint,
            tree,
            task,
            policy,
            backlog: None,
            terms,
            revision: EMBEDS_BASELINE,
        }
    }

    /// Whether `run` had this lock's contract as its task, and the locked gate as its proof.
    fn is_gate_of(&self, run: &RunResult) -> bool {
        run.task_fingerprint == self.task_fingerprint && run.task.proof == self.task.proof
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
    /// Under `must_fail_first`, the receipt of the run in which the gate failed on the locked tree.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Value>,
    /// From 1, a loop that meets its gate under `must_fail_first` has to have a `baseline`.
    #[serde(default, skip_serializing_if = "is_zero")]
    revision: u32,
}

impl LoopRecord {
    /// The record of a loop that has not moved.
    pub fn new(loop_id: String, reason: Ending, lock: Value) -> Self {
        let (backlog, chain, gate, rejected) = Default::default();
        Self {
            loop_id,
            reason,
            ticks: 0,
            lock,
            backlog,
            chain,
            gate,
            rejected,
            baseline: None,
            revision: EMBEDS_BASELINE,
        }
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
        self.check_baseline(&lock, trusted)
    }

    /// Checks that the embedded baseline is a failure of the locked gate on the locked tree, and that
    /// a pass which needs a baseline has one.
    fn check_baseline(&self, lock: &Lock, trusted: &[PublicKey]) -> Result<(), String> {
        let Some(receipt) = &self.baseline else {
            let needs_baseline = lock.task.must_fail_first && self.reason == Ending::GateMet;
            let predates_baselines = lock.revision < EMBEDS_BASELINE && self.revision < EMBEDS_BASELINE;
            if needs_baseline && !predates_baselines {
                return Err("its gate had to fail first, but it has no receipt of that failure".to_owned());
            }
            return Ok(());
        };
        let run = self.open_run(receipt, trusted).map_err(|why| format!("its baseline: {why}"))?;
        if run.input.tree != lock.tree || run.output_tree != lock.tree {
            return Err(format!("its baseline: {} was not run on the locked tree", run.run_id));
        }
        if !lock.is_gate_of(&run) || run.task.setup != lock.task.setup {
            return Err(format!("its baseline: {} is not a run of the locked gate", run.run_id));
        }
        if !run.proof_ran_and_failed() {
            return Err(format!("its baseline: the proof of {} did not run and fail", run.run_id));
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
        let run = self.open_run(receipt, trusted)?;
        if run.verdict != Verdict::Passed || run.basis != Some(Basis::Proof) {
            return Err(format!("{} did not pass a proof", run.run_id));
        }
        Ok(run)
    }

    /// Opens an embedded receipt, which a trusted key must have signed for a run of this loop.
    fn open_run(&self, receipt: &Value, trusted: &[PublicKey]) -> Result<RunResult, String> {
        let envelope = embedded(receipt).map_err(|refusal| refusal.to_string())?;
        let run = Authentic::of_run(&envelope, trusted).map_err(|refusal| refusal.to_string())?.into_result();
        if run.closes.is_some() || run.parent.as_ref() != Some(&self.loop_id) {
            return Err(format!("{} is no run of this loop", run.run_id));
        }
        Ok(run)
    }
}

impl RunResult {
    /// Whether the proof started, ended by itself without success, and nothing else went wrong.
    ///
    /// Only such a run shows that a gate failed first. A `setup` that fails, a timeout, a limit or a
    /// broken rule says nothing of what the proof would have found.
    pub fn proof_ran_and_failed(&self) -> bool {
        let Some(proof) = &self.proof else { return false };
        let ended_by_itself = !proof.timed_out && (proof.exit_code.is_some() || proof.signal.is_some());
        let is_judged_a_failure = self.verdict == Verdict::Failed && self.reason == Some(Reason::ProofFailed);
        let broke_no_rule = self.limit.is_none() && self.violations.is_empty();
        ended_by_itself && !proof.succeeded() && is_judged_a_failure && broke_no_rule
    }

    /// For a loop that passed under `must_fail_first`, the `baseline` check: whether the closing receipt
    /// shows the failure. It is `not checked` for a receipt from before that run was embedded.
    ///
    /// This only reports. It means something only for a result that [`Authentic::open`] has accepted.
    pub fn baseline_check(&self) -> Option<Check> {
        const NAME: &str = "baseline";
        let record = self.closes.as_ref()?;
        if !self.task.must_fail_first || record.reason != Ending::GateMet {
            return None;
        }
        Some(match record.baseline {
            Some(_) => Check::made(NAME, Ok("the gate ran and failed on the locked tree".to_owned())),
            None => Check::skipped(
                NAME,
                "the receipt is of an older format, and does not show that the gate failed first",
            ),
        })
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
