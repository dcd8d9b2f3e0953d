//! The predicate of a receipt.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{
    Basis, ChangeSet, Digest, LOOP_TYPE, LoopRecord, Nonce, RESULT_TYPE, Reason, RunId, Ticket, TreePath,
    Verdict,
    record::{
        AgentRecord, ApiFault, Expectation, Input, Limit, Opinion, Phase, PolicyRecord, SandboxRecord,
        Screen, TaskRecord, TestRecord, Usage,
    },
    statement::Predicate,
};

/// Everything that the runner says about one run. It holds no variable's value and no secret.
///
/// On its own this is only data. One that can be believed comes from a
/// [`VerifiedReceipt`](crate::VerifiedReceipt).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RunResult {
    /// The run's name.
    pub run_id: RunId,
    /// The digest of the task file.
    pub task_fingerprint: Digest,
    /// The ticket's nonce.
    pub nonce: Nonce,
    /// A value that whoever will verify chose before the run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub challenge: Option<String>,
    /// The runner's judgement.
    pub verdict: Verdict,
    /// Why it did not pass.
    pub reason: Option<Reason>,
    /// What a pass rests on.
    pub basis: Option<Basis>,
    /// The summary in the agent's claim; without one, the same as `detail`. An agent may lie in it.
    pub summary: String,
    /// The verdict in the runner's own words.
    pub detail: String,
    /// The first of the paths that broke `scope` or `protect`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub violations: Vec<TreePath>,
    /// The limit that the run went past.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<Limit>,
    /// When the ticket was minted.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub started_at: Timestamp,
    /// When the run was judged.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub finished_at: Timestamp,
    /// The task, with defaults and flags filled in.
    pub task: TaskRecord,
    /// What the sandboxes were granted.
    pub policy: PolicyRecord,
    /// What the sandboxes enforced.
    pub sandbox: SandboxRecord,
    /// What the run started from.
    pub input: Input,
    /// What the child changed.
    pub changes: ChangeSet,
    /// The digest of `changes`.
    pub change_set: Digest,
    /// The first of the files that the child made and that look like work, but that an ignore rule left out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ignored: Vec<TreePath>,
    /// The digest of the input tree with the changes made. This is what the proof saw.
    pub output_tree: Digest,
    /// The proof's run on the input, for `must_fail_first` or `expect`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Phase>,
    /// Each run of the task's `setup`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub setup: Vec<Phase>,
    /// How the child ended.
    pub child: Option<Phase>,
    /// The agent, if it was run by a preset.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<AgentRecord>,
    /// All that the run's agents spent, its screen too. In a closing receipt, all that the loop's did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    /// The failure of the API on which the agent ended, if it did so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub api_fault: Option<ApiFault>,
    /// The names of the variables whose secret a sandbox was given.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<String>,
    /// How the proof ended.
    pub proof: Option<Phase>,
    /// What became of the tests, if the proof's test runner reported them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tests: Option<TestRecord>,
    /// The child's `TERRARIUM_HANDOFF`. These are the child's words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handoff: Option<Map<String, Value>>,
    /// The run, or loop, that started this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
    /// The run whose changes seeded the workspace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<RunId>,
    /// Whether there is cause to doubt a pass. It is advice, and no part of the verdict.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evidence: Option<Screen>,
    /// An agent's second opinion on a pass. It too is only advice.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub screen: Option<Screen>,
    /// The loop that this receipt closes.
    #[serde(rename = "loop", default, skip_serializing_if = "Option::is_none")]
    pub closes: Option<LoopRecord>,
}

impl RunResult {
    /// The result of a run that has only begun. Until it is judged, it reads `error`, `orphaned`.
    pub fn begin(
        ticket: Ticket,
        now: Timestamp,
        task: TaskRecord,
        policy: PolicyRecord,
        sandbox: SandboxRecord,
        input: Input,
    ) -> Self {
        let changes = ChangeSet::default();
        Self {
            run_id: ticket.run_id,
            task_fingerprint: ticket.task_fingerprint,
            nonce: ticket.nonce,
            challenge: None,
            verdict: Verdict::Error,
            reason: Some(Reason::Orphaned),
            basis: None,
            summary: String::new(),
            detail: String::new(),
            violations: Vec::new(),
            limit: None,
            started_at: now,
            finished_at: now,
            task,
            policy,
            sandbox,
            change_set: changes.digest(),
            changes,
            ignored: Vec::new(),
            output_tree: input.tree,
            input,
            baseline: None,
            setup: Vec::new(),
            child: None,
            agent: None,
            usage: None,
            api_fault: None,
            secrets: Vec::new(),
            proof: None,
            tests: None,
            handoff: None,
            parent: None,
            from: None,
            evidence: None,
            screen: None,
            closes: None,
        }
    }

    /// The ticket that this result answers.
    pub fn ticket(&self) -> Ticket {
        Ticket { run_id: self.run_id, task_fingerprint: self.task_fingerprint, nonce: self.nonce.clone() }
    }

    /// Records the change set and the tree that it leads to.
    pub fn set_changes(&mut self, changes: ChangeSet, output_tree: Digest) {
        self.change_set = changes.digest();
        self.changes = changes;
        self.output_tree = output_tree;
    }

    /// Whether it passed, and on a proof that the runner ran.
    pub fn passed_a_proof(&self) -> bool {
        self.verdict == Verdict::Passed && matches!(self.basis, Some(Basis::Proof | Basis::Tests))
    }

    /// What the run spent. A receipt from before [`usage`](Self::usage) has only its agent's report.
    pub fn spent(&self) -> Usage {
        let reported = |agent: &AgentRecord| {
            let input_tokens = agent.input_tokens.unwrap_or(0);
            let output_tokens = agent.output_tokens.unwrap_or(0);
            let tokens = input_tokens.saturating_add(output_tokens);
            Usage {
                input_tokens,
                output_tokens,
                cost_micro_usd: agent.cost_micro_usd.unwrap_or(0),
                unpriced_tokens: if agent.cost_micro_usd.is_some() { 0 } else { tokens },
            }
        };
        self.usage.or(self.agent.as_ref().map(reported)).unwrap_or_default()
    }

    /// The grounds on which the runner or a screen doubts the work.
    pub fn doubts(&self) -> Vec<&str> {
        let opinions = self.evidence.iter().chain(&self.screen);
        let doubtful = opinions.filter(|found| found.opinion == Opinion::Doubtful);
        doubtful.map(|found| found.detail.as_str()).collect()
    }

    /// Says how the result contradicts itself, which no honest runner's does.
    pub(crate) fn contradiction(&self) -> Option<&'static str> {
        let succeeded = |phase: &Option<Phase>| phase.as_ref().is_some_and(Phase::succeeded);
        let supported = match self.basis {
            Some(Basis::Proof) => self.task.proof.is_some() && succeeded(&self.proof),
            Some(Basis::Exit) => {
                self.task.proof.is_none() && self.task.agent.is_none() && succeeded(&self.child)
            }
            Some(Basis::Tests) => {
                let tests_may_fail = !self.task.exempt.is_empty() || self.task.failures_may_stay;
                self.task.proof.is_some() && self.proof.is_some() && self.tests.is_some() && tests_may_fail
            }
            None => false,
        };
        let vacuous = self.task.must_fail_first && succeeded(&self.baseline);
        let faulted = vacuous || self.limit.is_some() || !self.violations.is_empty();
        if self.changes.digest() != self.change_set {
            Some("its changes do not have the digest that it names")
        } else if self.changes.is_empty() != (self.input.tree == self.output_tree) {
            Some("its changes do not lead from its input to its output")
        } else if self.verdict == Verdict::Passed && !(supported && self.reason.is_none()) {
            Some("it says `passed`, but not on a proof or a child that exited 0")
        } else if self.verdict == Verdict::Passed && faulted {
            Some("it says `passed`, but records a broken rule, a limit or a proof that passed on the input")
        } else if self.verdict == Verdict::Passed && !self.tests_are_as_expected() {
            Some("it says `passed`, but its tests do not show what the task expects")
        } else {
            None
        }
    }

    fn tests_are_as_expected(&self) -> bool {
        let Some(expect) = self.task.expect else { return true };
        let Some(TestRecord { totals, .. }) = &self.tests else { return false };
        let has_no_fault = totals.lost == 0 && totals.changed == 0 && totals.flaky == 0;
        has_no_fault && !self.changes.is_empty() && (expect == Expectation::NoRegression || totals.fixed > 0)
    }
}

impl Predicate for RunResult {
    fn predicate_type(&self) -> &'static str {
        if self.closes.is_some() { LOOP_TYPE } else { RESULT_TYPE }
    }

    fn subjects(&self) -> Vec<(&'static str, Digest)> {
        vec![("tree", self.output_tree), ("changes", self.change_set)]
    }
}
