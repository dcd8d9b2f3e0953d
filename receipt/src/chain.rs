//! A loop's signed records: the lock that it begins with, and the chain in its closing receipt.
//!
//! No judge gives a closing receipt its verdict. `LoopRecord::check` takes the judge's place: every verifier
//! runs it, and refuses a `passed` that the embedded receipts do not bear out.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Authentic, Change, Check, Digest, PublicKey, Reason, Refusal, RunId, RunResult, Signable, TreePath,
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
        Self {
            loop_id,
            locked_at: now,
            task_fingerprint,
            tree,
            task: TaskRecord::default(),
            policy: PolicyRecord::default(),
            backlog: None,
            terms,
            revision: EMBEDS_BASELINE,
        }
    }

    /// Whether `run` had this lock's contract as its task, and the locked gate as its proof.
    fn is_gate_of(&self, run: &RunResult) -> bool {
        run.task_fingerprint == self.task_fingerprint && run.task.proof == self.task.proof
    }

    /// Whether `run` judged the tests by this lock's terms and, under `expect`, against the locked tree.
    fn tests_were_judged_in(&self, run: &RunResult) -> bool {
        let locked = &self.task;
        let has_the_terms = run.task.expect == locked.expect
            && run.task.tests == locked.tests
            && run.task.exempt == locked.exempt
            && run.task.junit == locked.junit
            && run.task.repeat >= locked.repeat
            && !run.task.failures_may_stay;
        has_the_terms && (locked.expect.is_none() || run.input.tree == self.tree)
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
    /// Makes the link for an accepted step.
    pub fn step(name: impl Into<String>, receipt: Value) -> Self {
        Self::Step { name: name.into(), receipt }
    }

    /// Makes the link for an edit of the backlog.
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

/// The tests that show one finished step or backlog item. With none, only its worker's word does.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ItemTests {
    /// The step's name, or the item's text.
    pub name: String,
    /// The first of the tests that its work made pass.
    pub fixed: Vec<String>,
    /// The first of the tests that its work added.
    pub added: Vec<String>,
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
    /// The path of the backlog, which has to be the one in the lock.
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
    /// Under `expect`, each step and backlog item that was finished.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub items: Vec<ItemTests>,
    /// From 1, a loop that meets its gate under `must_fail_first` has to have a `baseline`.
    #[serde(default, skip_serializing_if = "is_zero")]
    revision: u32,
}

impl LoopRecord {
    /// The record of a loop that has not moved.
    pub fn new(loop_id: String, reason: Ending, lock: Value) -> Self {
        Self {
            loop_id,
            reason,
            ticks: 0,
            lock,
            backlog: None,
            chain: Vec::new(),
            gate: None,
            rejected: Vec::new(),
            baseline: None,
            items: Vec::new(),
            revision: EMBEDS_BASELINE,
        }
    }

    /// Checks that the embedded receipts bear out all that `closing` says. The error names the first flaw.
    pub(crate) fn check(&self, closing: &RunResult, trusted: &[PublicKey]) -> Result<(), String> {
        let lock = self.open_lock(closing, trusted)?;
        self.check_chain(&lock, closing, trusted)?;
        let says_passed = closing.verdict == Verdict::Passed;
        let met_its_gate = self.reason == Ending::GateMet;
        if says_passed != met_its_gate {
            return Err(format!("it says `{}`, but ended as `{}`", closing.verdict, self.reason));
        }
        if met_its_gate {
            self.check_gate(&lock, closing, trusted)?;
        }
        self.check_baseline(&lock, trusted)
    }

    /// Opens the lock, which a trusted key must have signed for the very loop that `closing` describes.
    fn open_lock(&self, closing: &RunResult, trusted: &[PublicKey]) -> Result<Lock, String> {
        let opened = embedded(&self.lock).and_then(|envelope| statement::open(&envelope, trusted));
        let lock: Lock = opened.map_err(|refusal| format!("its lock: {refusal}"))?.predicate;
        let is_this_loop = lock.loop_id == self.loop_id
            && lock.backlog == self.backlog
            && lock.task_fingerprint == closing.task_fingerprint
            && lock.tree == closing.input.tree
            && lock.task == closing.task
            && lock.policy == closing.policy;
        if !is_this_loop {
            return Err("it is not the loop that its lock describes".to_owned());
        }
        Ok(lock)
    }

    /// Checks that the links lead from the locked tree to the final tree and the changes that `closing` names.
    fn check_chain(&self, lock: &Lock, closing: &RunResult, trusted: &[PublicKey]) -> Result<(), String> {
        let mut walk = ChainWalk::from_lock(lock);
        for (link, number) in self.chain.iter().zip(1..) {
            let followed = match link {
                Link::Step { receipt, .. } => {
                    self.open_pass(receipt, trusted).and_then(|run| walk.follow_run(&run))
                }
                Link::Backlog { change, tree } => walk.follow_backlog_edit(change, *tree),
            };
            followed.map_err(|why| format!("link {number}: {why}"))?;
        }
        if walk.tree != closing.output_tree || !walk.net_changes().eq(closing.changes.iter().cloned()) {
            return Err("its steps do not add up to its final tree".to_owned());
        }
        Ok(())
    }

    /// Checks that the locked gate passed on the final tree.
    fn check_gate(&self, lock: &Lock, closing: &RunResult, trusted: &[PublicKey]) -> Result<(), String> {
        let receipt = self.gate.as_ref().ok_or("it has no receipt of its proof")?;
        let run = self.open_pass(receipt, trusted).map_err(|why| format!("its proof: {why}"))?;
        if !lock.is_gate_of(&run) || run.output_tree != closing.output_tree {
            return Err("the locked proof was not run on its final tree".to_owned());
        }
        if !lock.tests_were_judged_in(&run) {
            return Err("its proof did not hold the tests to the lock".to_owned());
        }
        Ok(())
    }

    /// Checks that the embedded baseline is a failure of the locked gate on the locked tree, and that
    /// a pass which needs a baseline has one.
    fn check_baseline(&self, lock: &Lock, trusted: &[PublicKey]) -> Result<(), String> {
        let Some(receipt) = &self.baseline else {
            let needs_baseline = lock.task.must_fail_first && self.reason == Ending::GateMet;
            let predates_baselines = lock.revision < EMBEDS_BASELINE && self.revision < EMBEDS_BASELINE;
            if needs_baseline && !predates_baselines {
                return Err("its proof had to fail first, but it has no receipt of that failure".to_owned());
            }
            return Ok(());
        };
        let run = self.open_run(receipt, trusted).map_err(|why| format!("its baseline: {why}"))?;
        if run.input.tree != lock.tree || run.output_tree != lock.tree {
            return Err(format!("its baseline: {} was not run on the locked tree", run.run_id));
        }
        if !lock.is_gate_of(&run) || run.task.setup != lock.task.setup {
            return Err(format!("its baseline: {} is not a run of the locked proof", run.run_id));
        }
        if !run.proof_ran_and_failed() {
            return Err(format!("its baseline: the proof of {} did not run and fail", run.run_id));
        }
        Ok(())
    }

    /// Opens the passes that the loop rests on: each step, and then the gate if it was met.
    ///
    /// The error says which of them no `trusted` key signed, or is no pass of this loop.
    pub fn runs(&self, trusted: &[PublicKey]) -> Result<Vec<LoopRun>, String> {
        let mut runs = Vec::new();
        for link in &self.chain {
            if let Link::Step { name, receipt } = link {
                runs.push(LoopRun { step: Some(name.clone()), result: self.open_pass(receipt, trusted)? });
            }
        }
        if self.reason == Ending::GateMet
            && let Some(receipt) = &self.gate
        {
            runs.push(LoopRun { step: None, result: self.open_pass(receipt, trusted)? });
        }
        Ok(runs)
    }

    /// Opens an embedded receipt, which must be of a run of this loop that passed a proof.
    fn open_pass(&self, receipt: &Value, trusted: &[PublicKey]) -> Result<RunResult, String> {
        let run = self.open_run(receipt, trusted)?;
        if !run.passed_a_proof() {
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
            Some(_) => Check::made(NAME, Ok("the proof ran and failed on the locked tree".to_owned())),
            None => Check::skipped(
                NAME,
                "the receipt is of an older format, and does not show that the proof failed first",
            ),
        })
    }
}

/// Reads an envelope that is embedded in a closing receipt. Nothing is verified yet.
fn embedded(envelope: &Value) -> Result<Envelope, Refusal> {
    Envelope::deserialize(envelope).map_err(|error| Refusal::Unreadable(error.to_string()))
}

/// How far the links of a chain have led, from its lock.
struct ChainWalk<'a> {
    backlog: Option<&'a TreePath>,
    /// The tree after the last link.
    tree: Digest,
    runs: HashSet<RunId>,
    /// For each path that a link has changed, the change from the locked tree to `tree`.
    changes: BTreeMap<TreePath, Change>,
}

impl<'a> ChainWalk<'a> {
    fn from_lock(lock: &'a Lock) -> Self {
        Self {
            backlog: lock.backlog.as_ref(),
            tree: lock.tree,
            runs: HashSet::new(),
            changes: BTreeMap::new(),
        }
    }

    /// Follows an accepted run. It has to begin from the tree so far, and to leave the backlog alone.
    fn follow_run(&mut self, run: &RunResult) -> Result<(), String> {
        let is_new = self.runs.insert(run.run_id);
        if !is_new || run.input.tree != self.tree {
            return Err(format!("{} does not follow the link before it", run.run_id));
        }
        if run.changes.iter().any(|change| Some(&change.path) == self.backlog) {
            return Err("a child edited the backlog".to_owned());
        }
        for change in run.changes.iter() {
            self.add(change)?;
        }
        self.tree = run.output_tree;
        Ok(())
    }

    /// Follows an edit by the controller. No proof covers it, so it may change only the backlog.
    fn follow_backlog_edit(&mut self, change: &Change, tree: Digest) -> Result<(), String> {
        if Some(&change.path) != self.backlog {
            return Err("it edits a file that is not the backlog".to_owned());
        }
        self.add(change)?;
        self.tree = tree;
        Ok(())
    }

    fn add(&mut self, change: &Change) -> Result<(), String> {
        let Some(so_far) = self.changes.get_mut(&change.path) else {
            self.changes.insert(change.path.clone(), change.clone());
            return Ok(());
        };
        if so_far.after != change.before {
            return Err(format!("{} is not as the links before left it", change.path));
        }
        so_far.after = change.after;
        Ok(())
    }

    /// The changes from the locked tree to the last one, in the order of their paths.
    fn net_changes(self) -> impl Iterator<Item = Change> {
        self.changes.into_values().filter(|change| change.before != change.after)
    }
}
