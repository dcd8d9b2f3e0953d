//! An order, as it travels to a worker.

use std::{collections::BTreeMap, time::Duration};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use terrarium_receipt::{
    Digest, RunId, RunResult, Signable, Ticket,
    record::{Input, TaskRecord},
};

use super::LONGEST_DEADLINE;
use crate::{
    Error, Result,
    base::budget::Caps,
    host::launcher::TierChoice,
    run::{Order, Runner},
    spec::task::TestTerms,
};

/// How long an order may wait for a worker, by default.
const IN_THE_QUEUE: Duration = Duration::from_secs(60 * 60);

/// The first line of the policy of an order with terms that version 0.1.0 does not know.
///
/// Such a worker would pass over those terms, and so show its child the hidden files or spend past a cap. It
/// takes only a policy that begins with `extends`, so this line makes it refuse the order at once.
pub(super) const NEWER_TERMS: &str = "# This order has terms that version 0.1.0 does not know.\n";

/// The last line of the policy of an order whose input no agent has written to. Only such an order fills a worker's caches.
///
/// It is a comment, since a worker of version 0.1.0 refuses an order with a field that it does not know.
const OWN_TREE: &str = "\n# The input is the sender's own tree.\n";

fn has_newer_terms(task: &TaskRecord) -> bool {
    let limits_its_agent = !Caps::of(task).is_empty() || task.stall_timeout_ms.is_some();
    !TestTerms::of(task).is_empty() || task.screen.is_some() || limits_its_agent
}

/// One run to make. It holds the value of no variable that a policy passes.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct SignedOrder {
    pub(super) ticket: Ticket,
    pub(super) issued_at: Timestamp,
    pub(super) deadline: Timestamp,
    /// The name of the project's folder, which some tools go by.
    pub(super) project: String,
    /// The task file, and the part of it that is the prompt.
    pub(super) text: String,
    pub(super) body: String,
    pub(super) task: TaskRecord,
    pub(super) policy_name: String,
    /// The policy and its parents, as one file.
    pub(super) policy: String,
    pub(super) tier: TierChoice,
    pub(super) input: Input,
    pub(super) seed: Option<Digest>,
    /// The ignore rules that the tree does not hold, as a blob.
    pub(super) ignores: Digest,
    pub(super) challenge: Option<String>,
    pub(super) context: Option<String>,
    /// A loop's own variables.
    pub(super) env: BTreeMap<String, String>,
    pub(super) parent: Option<String>,
    pub(super) from: Option<RunId>,
    pub(super) tests_before: Option<u64>,
}

impl Signable for SignedOrder {
    const TYPE: &str = "urn:terrarium:order:v1";

    fn subjects(&self) -> Vec<(&'static str, Digest)> {
        vec![("task", self.ticket.task_fingerprint), ("tree", self.input.tree)]
    }
}

impl SignedOrder {
    pub(super) fn is_of_the_senders_own_tree(&self) -> bool {
        self.policy.ends_with(OWN_TREE)
    }

    pub(super) fn of(
        order: &Order<'_>,
        draft: &RunResult,
        runner: &Runner,
        deadline: Option<Duration>,
    ) -> Result<Self> {
        let (job, task, now) = (order.job, &draft.task, Timestamp::now());
        // Besides the baseline and the proof there are the trials. A setup may run before each step, and
        // the whole may be done twice.
        let trials = if task.expect.is_some() { 3 } else { 0 };
        let proofs = 1 + trials + u64::from(task.repeat.unwrap_or(1));
        let steps = if task.setup.is_some() { proofs + 2 } else { 1 };
        let limits = task
            .timeout_ms
            .saturating_mul(steps)
            .saturating_add(task.proof_timeout_ms.saturating_mul(proofs));
        let usual = IN_THE_QUEUE.saturating_add(Duration::from_millis(limits).saturating_mul(2));
        let time = deadline.unwrap_or(usual).min(LONGEST_DEADLINE);
        let mark = if has_newer_terms(task) { NEWER_TERMS } else { "" };
        let is_own = draft.input.tree == order.snapshot.tree.digest()
            && order.snapshot.may_fill_a_cache(&runner.store);
        let last_line = if is_own { OWN_TREE } else { "" };
        let text = |text: &std::ffi::OsStr| text.to_string_lossy().into_owned();
        let ignores = postcard::to_stdvec(&order.snapshot.rules).map_err(Error::host)?;
        Ok(Self {
            ticket: draft.ticket(),
            issued_at: now,
            deadline: now + SignedDuration::from_millis(time.as_millis() as i64),
            project: text(job.setting.source.file_name().unwrap_or_default()),
            text: job.task.text.clone(),
            body: job.task.body.clone(),
            task: task.clone(),
            policy_name: draft.policy.name.clone(),
            policy: format!("{mark}{}{last_line}", job.setting.policy.to_toml(&runner.host)),
            tier: job.tier,
            input: draft.input.clone(),
            seed: order.seed.as_ref().map(|seed| seed.digest()),
            ignores: runner.store.objects().put(&ignores)?,
            challenge: draft.challenge.clone(),
            context: order.context.clone(),
            env: order.env.iter().map(|(name, value)| (text(name), text(value))).collect(),
            parent: draft.parent.clone(),
            from: draft.from,
            tests_before: order.tests_before,
        })
    }
}
