//! What a loop's report has besides its [`Report`]: time, money, the wait and where to look next.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use terrarium_receipt::{ChangeSet, Ending, RunId, record::Usage};
use terrarium_runner::{
    Result,
    budget::Caps,
    merge,
    run::{last_activity, usage_so_far},
    store::StoredLoop,
};

use super::Loop;
use crate::machine::Machine;

const NO_CHILD: &str = "the proof passed before any work, so no child was started and nothing was done. To have \
the work done on a green suite, add `expect: progress` to the contract, or `expect: no-regression` for a refactor";

/// Other programs build a [`Report`](super::Report) field by field, so newer fields go here. In JSON the two are
/// one object.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct LoopDetails {
    /// All that it has spent, with the runs that are under way.
    pub usage: Usage,
    pub caps: Caps,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting: Option<Waiting>,
    /// When it was locked.
    pub started_at: Timestamp,
    /// The time from then until now, or until it ended.
    pub elapsed_ms: u64,
    /// When one of its runs last ended, printed anything or was sent anything by its API.
    pub last_activity_at: Timestamp,
    /// The run whose output shows what went wrong last.
    pub last_failure: Option<RunId>,
    /// The backlog items that were set aside because they needed no change.
    pub unproven: Vec<String>,
    /// What the user can do about a gate that the sandbox kept from running.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hints: Vec<String>,
    /// Something that the user must not miss.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

/// A wait for the API.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Waiting {
    pub until: Timestamp,
    pub why: String,
}

/// The newest work of a loop that was not accepted. No proof stands behind it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Draft {
    /// The worker that left it.
    pub run: RunId,
    /// Its changes to the state.
    pub alone: ChangeSet,
    /// The changes from the locked tree: all the accepted work, and then the draft.
    pub with_accepted: ChangeSet,
    /// The changes that are in neither, because work that was accepted later changed the same lines.
    pub conflicts: ChangeSet,
}

impl LoopDetails {
    /// The details that a loop ended with. One that version 0.1.0 ended has none.
    pub fn of_ended(stored: &StoredLoop) -> Option<Self> {
        serde_json::from_str(&stored.ended.as_ref()?.1).ok()
    }
}

impl Loop<'_> {
    /// The details as they are now, or as they were when the loop ended.
    pub fn details(&self) -> Option<LoopDetails> {
        match self.stored.ended {
            Some(_) => LoopDetails::of_ended(&self.stored),
            None => Some(self.details_now(None)),
        }
    }

    pub fn newest_draft(&self) -> Result<Option<Draft>> {
        let machine = self.machine_with_all_receipts();
        let Some((changes, run)) = machine.drafts().pop() else { return Ok(None) };
        let objects = self.runner.store.objects();
        if let Some(text) = machine.backlog_text() {
            objects.put(text.as_bytes())?;
        }
        let merged = merge::by_line(machine.tree(), changes, objects)?;
        Ok(Some(Draft {
            run,
            alone: machine.tree().diff(&merged.tree),
            with_accepted: machine.locked_tree().diff(&merged.tree),
            conflicts: merged.conflicts,
        }))
    }

    pub(super) fn details_now(&self, ending: Option<Ending>) -> LoopDetails {
        let machine = self.machine_with_all_receipts();
        let store = &self.runner.store;
        let now = Timestamp::now();
        let pending: Vec<_> = machine.pending_runs().map(|(ticket, _)| ticket.run_id).collect();
        let activity = pending.iter().filter_map(|run| last_activity(store, *run));
        let wait = machine.waiting(now).filter(|_| ending.is_none());
        let is_met = ending == Some(Ending::GateMet);
        let did_nothing = is_met && machine.ticks() == 0 && !machine.plan().is_watch();
        LoopDetails {
            usage: pending
                .iter()
                .filter_map(|run| usage_so_far(store, *run))
                .fold(machine.usage(), Usage::plus),
            caps: machine.caps(),
            waiting: wait.map(|wait| Waiting { until: wait.until, why: wait.fault.to_string() }),
            started_at: self.lock.locked_at,
            elapsed_ms: u64::try_from(now.duration_since(self.lock.locked_at).as_millis()).unwrap_or(0),
            last_activity_at: activity.chain(machine.last_receipt_at()).max().unwrap_or(self.lock.locked_at),
            last_failure: machine.last_failure().filter(|_| !is_met),
            unproven: machine.unproven(),
            hints: self.hints.clone(),
            warning: did_nothing.then(|| NO_CHILD.to_owned()).or_else(|| unpriced_warning(&machine)),
        }
    }
}

fn unpriced_warning(machine: &Machine) -> Option<String> {
    let tokens = machine.usage().unpriced_tokens;
    let is_missing_from_a_cap = tokens > 0 && machine.caps().max_cost_micro_usd.is_some();
    is_missing_from_a_cap
        .then(|| format!("{tokens} tokens had no known price, and do not count towards `max_cost`"))
}
