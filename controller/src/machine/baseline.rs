//! `must_fail_first`: the gate has to run and fail on the locked tree before the loop may pass.
//!
//! That run is the loop's baseline. No worker starts, and no watch checks the checkout, until there is one.

use std::time::Duration;

use jiff::Timestamp;
use terrarium_receipt::{Ending, Reason, RunId, RunResult};

use super::{Halt, Machine, Plan};

/// The waits before a baseline that showed nothing is run again. After the last, the loop ends as an error.
const BACK_OFF: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(3)];

/// What is known of the gate on the locked tree.
#[derive(Clone, Copy, Debug)]
pub(super) enum Baseline {
    /// The contract does not set `must_fail_first`.
    NotRequired,
    /// The gate has yet to pass or fail there. `tries` runs have ended in some other way.
    Pending { tries: usize, retry_at: Timestamp },
    /// The gate ran and failed in this run, as the contract demands.
    Failed(RunId),
    /// The gate held before any work, so it proves nothing and the loop can never pass.
    Vacuous,
}

impl Baseline {
    const UNTRIED: Self = Self::Pending { tries: 0, retry_at: Timestamp::MIN };

    pub(super) fn of(plan: &Plan) -> Self {
        if plan.rules.must_fail_first { Self::UNTRIED } else { Self::NotRequired }
    }

    /// Whether the loop may pass, as far as `must_fail_first` goes.
    pub(super) fn allows_a_pass(self) -> bool {
        matches!(self, Self::NotRequired | Self::Failed(_))
    }

    /// When it is next to be run, if it still has to be.
    pub(super) fn due_at(self) -> Option<Timestamp> {
        match self {
            Self::Pending { retry_at, .. } => Some(retry_at),
            _ => None,
        }
    }

    /// Gives a baseline that is still pending all its tries again.
    pub(super) fn reset_tries(&mut self) {
        if let Self::Pending { .. } = self {
            *self = Self::UNTRIED;
        }
    }
}

impl Machine {
    /// Under `must_fail_first`, the run in which the gate failed on the locked tree, once there is one.
    pub fn failed_baseline(&self) -> Option<RunId> {
        match self.baseline {
            Baseline::Failed(run) => Some(run),
            _ => None,
        }
    }

    /// Whether the gate has to fail first, and has yet to pass or fail on the locked tree.
    pub(crate) fn needs_baseline(&self) -> bool {
        self.baseline.due_at().is_some()
    }

    /// Whether the gate had to fail first, and held.
    pub(crate) fn is_vacuous(&self) -> bool {
        matches!(self.baseline, Baseline::Vacuous)
    }

    /// Whether the next run of the gate is on the locked tree, and not on the state.
    ///
    /// The two differ only in a journal from version 0.1.0, which let workers start with no baseline. That
    /// version ran the gate on the state whenever the state had moved, so a replay has to do the same.
    pub(super) fn gate_is_for_baseline(&self) -> bool {
        self.needs_baseline() && (self.plan.is_watch() || !self.gate_is_stale())
    }

    /// Takes a run of the gate as the baseline, if it passed or failed on the locked tree.
    pub(super) fn record_baseline(&mut self, result: &RunResult, held: bool) {
        let locked_tree = self.locked_tree.digest();
        let is_on_locked_tree = result.input.tree == locked_tree && result.output_tree == locked_tree;
        let is_the_gate = result.task.proof == self.plan.rules.proof;
        if !(self.needs_baseline() && is_on_locked_tree && is_the_gate) {
            return;
        }
        // Under `expect`, a gate that holds on the locked tree ends as `no-change`.
        if held || result.reason == Some(Reason::NoChange) {
            self.baseline = Baseline::Vacuous;
        } else if result.proof_ran_and_failed() {
            self.baseline = Baseline::Failed(result.run_id);
            self.tests_at_lock = result.proof.as_ref().and_then(|proof| proof.tests);
        }
    }

    /// If the run in `result` was on the locked tree and left the baseline pending, sets the time of the
    /// next try, or ends the loop when the tries are used up.
    pub(super) fn retry_baseline(&mut self, result: &RunResult) {
        let Baseline::Pending { tries, .. } = self.baseline else { return };
        if result.input.tree != self.locked_tree.digest() {
            return;
        }
        if self.plan.driven {
            // The agent's next check is the next try. The signature lets it stop if that ends the same way.
            self.record_check(result);
            return;
        }
        let Some(wait) = BACK_OFF.get(tries) else {
            let detail = format!(
                "the contract sets `must_fail_first`, but in {} tries its gate neither passed nor failed on the \
                 locked tree: {}",
                tries + 1,
                result.detail
            );
            self.halt(Halt::new(Ending::Error, detail));
            return;
        };
        let retry_at =
            result.finished_at.saturating_add(self.plan.every.min(*wait)).unwrap_or(Timestamp::MAX);
        self.baseline = Baseline::Pending { tries: tries + 1, retry_at };
    }
}
