//! What a worker's run comes to: a candidate, a draft or a crash, and whether that is progress.

use std::time::Duration;

use terrarium_receipt::{Digest, Ending, Reason, RunId, RunResult, Verdict, VerifiedReceipt};
use terrarium_runner::rules::Rules;

use super::{
    Attempts, Candidate, Fate, Halt, Machine, Setback, Signature, Unit, handoff::Handoff, items::SetAside,
};

/// The waits before a worker that crashed is tried again. After the last, the loop gives up.
const BACK_OFF: [Duration; 3] = [Duration::from_secs(1), Duration::from_secs(3), Duration::from_secs(9)];

impl Machine {
    /// A worker has ended. `written` is the text that a planning worker gave the backlog file.
    pub(super) fn on_worker_run(&mut self, unit: Unit, receipt: &VerifiedReceipt, written: Option<String>) {
        let result = receipt.result();
        if self.on_failure_of_the_api(unit, result) {
            return;
        }
        self.waits_in_a_row = 0;
        if self.halt_if_out_of_budget(unit, result) {
            self.rejected.push(result.run_id);
            self.hand_on(unit, result, "the loop's budget ran out".to_owned());
            return;
        }
        if result.handoff.is_some() {
            self.handoff.clone_from(&result.handoff);
        }
        let crashed = is_crash(result);
        if !crashed {
            self.attempts(unit).interruption = None;
            // The user's note has reached a worker that could act on it.
            self.note = None;
            self.attempts(unit).crashes = 0;
            self.attempts(unit).not_before = None;
        }
        if unit == Unit::Planning && !crashed {
            self.create_backlog(result, written);
            return;
        }

        self.note_if_blocked(unit, result);
        let broken_rule = self.broken_rule(result);
        let proved = result.passed_a_proof();
        if proved && broken_rule.is_none() {
            let candidate = Candidate {
                unit,
                worker: receipt.clone(),
                proved: None,
                proved_on: None,
                failure: None,
                rechecks: Vec::new(),
                tests: Vec::new(),
            };
            self.candidates.push_back(candidate);
            return;
        }

        // An agent can be told to leave a path alone. A command would only repeat its edits on top of themselves.
        let broke_a_rule = broken_rule.is_some() || !result.violations.is_empty();
        let starts_again = broke_a_rule && result.task.run.is_some();
        let why = match broken_rule {
            Some(rule) if proved => rule,
            _ => result.detail.clone(),
        };
        let setback = Setback { run: result.run_id, why };
        let earlier_failure = self.last_failure;
        self.reject_worker(unit, result.run_id, setback.clone());
        let mut has_new_draft = false;
        if starts_again {
            self.take_out_of_the_draft(unit, result);
        } else {
            has_new_draft = self.keep_draft(unit, result);
        }
        if crashed && !has_new_draft {
            self.on_crash(unit, result);
        } else if self.set_aside_if_unproven(unit, result) {
            self.last_failure = earlier_failure.or(self.last_failure);
        } else {
            self.count_a_failure(unit, setback);
            self.check_progress(unit, result, result.output_tree, judgement(result));
            self.set_aside_if_blocked(unit, result);
        }
    }

    /// Deals with a worker that the API would not serve, or whose spending could not be measured. It says
    /// whether this was one.
    fn on_failure_of_the_api(&mut self, unit: Unit, result: &RunResult) -> bool {
        match result.api_fault {
            Some(fault) if fault.is_temporary() => {
                self.wait_for_the_api(fault, result);
                self.hand_on(unit, result, fault.to_string());
                return true;
            }
            Some(fault) => self.halt(Halt::new(Ending::Error, fault.to_string())),
            None if matches!(result.reason, Some(Reason::KeyRejected | Reason::Unmeasured)) => {
                self.halt(Halt::new(Ending::Error, &result.detail));
            }
            None => return false,
        }
        self.rejected.push(result.run_id);
        self.hand_on(unit, result, result.detail.clone());
        // This run shows why the loop cannot go on.
        self.last_failure = Some(result.run_id);
        true
    }

    /// A worker was cancelled, or its controller died.
    pub(super) fn on_worker_cut_short(&mut self, unit: Unit, result: &RunResult) {
        let cause = match &self.halt {
            _ if result.reason == Some(Reason::Orphaned) => "the loop's controller was killed",
            _ if result.finished_at >= self.deadline() => "the loop's `max_time` had passed",
            Some(halt) if halt.reason == Ending::Stopped => "the loop was stopped",
            _ => "its run was cancelled, or its terminal was closed",
        };
        self.rejected.push(result.run_id);
        self.hand_on(unit, result, cause.to_owned());
    }

    /// Keeps the work of a worker that was ended through no fault of its own, and the `cause` for the next.
    fn hand_on(&mut self, unit: Unit, result: &RunResult, cause: String) {
        self.keep_draft(unit, result);
        let attempts = self.attempts(unit);
        attempts.interruption = Some(cause);
        // An earlier attempt that was judged says more about the work than one that was cut short.
        let judged = attempts.setback.as_ref().map(|setback| setback.run);
        self.last_failure = judged.or(Some(result.run_id));
    }

    /// Says which of the contract's rules the run's changes break, if any.
    ///
    /// The runner judged them by the run's own task, and a step's task may allow more than its contract.
    fn broken_rule(&self, result: &RunResult) -> Option<String> {
        match Rules::new(&self.contract_rules(result)).and_then(|rules| rules.judge(&result.changes, None)) {
            Ok(violation) => violation.map(|violation| violation.detail),
            Err(error) => Some(error.message),
        }
    }

    /// Sets the time of the next attempt after a crash, or ends the loop if there is to be none.
    fn on_crash(&mut self, unit: Unit, result: &RunResult) {
        self.last_signature = Some(self.signature(unit, result, result.output_tree, judgement(result)));
        let longest_wait = self.plan.every;
        let attempts = self.attempts(unit);
        // A program that could not start will not start a second later either.
        let may_recover = result.reason != Some(Reason::CouldNotStart);
        let wait = if may_recover { BACK_OFF.get(attempts.crashes as usize) } else { None };
        attempts.crashes += 1;
        if let Some(wait) = wait {
            attempts.not_before = result.finished_at.saturating_add(longest_wait.min(*wait)).ok();
            self.count_against_the_model(unit);
            return;
        }
        attempts.not_before = None;
        let crashes = attempts.crashes;
        if result.verdict != Verdict::Error && self.turn_to_another_model(unit) {
            return;
        }
        let halt = if result.verdict == Verdict::Error {
            Halt::new(Ending::Error, format!("the child could not be run: {}", result.detail))
        } else {
            let detail = format!("the child failed {crashes} times running: {}", result.detail);
            Halt::new(Ending::NoProgress, detail)
        };
        self.halt(halt);
    }

    /// Records that a worker's changes are not accepted, and why.
    pub(super) fn reject_worker(&mut self, unit: Unit, worker: RunId, setback: Setback) {
        self.rejected.push(worker);
        self.last_failure = Some(setback.run);
        self.effects.fates.push((unit, Fate::Rejected(setback.why.clone())));
        let attempts = self.attempts(unit);
        attempts.setback = Some(setback);
        // If this rejection is for breaking a step, `on_recheck_run` sets the flag again.
        attempts.just_broke_a_step = false;
    }

    fn signature(&self, unit: Unit, result: &RunResult, tree: Digest, validation: String) -> Signature {
        Signature { item: self.name(unit).to_owned(), tree, validation, blocker: Handoff(result).blocker() }
    }

    /// Records what a tick came to. If an earlier tick came to the same, the next model gets the unit. With none
    /// left, an item is set aside, and any other unit ends the loop.
    pub(super) fn check_progress(
        &mut self,
        unit: Unit,
        result: &RunResult,
        tree: Digest,
        validation: String,
    ) {
        let signature = self.signature(unit, result, tree, validation);
        let is_new = self.seen.insert((signature.clone(), self.last_model(unit)));
        self.last_signature = Some(signature.clone());
        if is_new || self.turn_to_another_model(unit) {
            return;
        }
        let halt = if result.reason == Some(Reason::TestChanged) {
            Halt::new(Ending::Blocked, format!("the child holds to its edit of a test: {}", result.detail))
        } else {
            let Signature { item, validation, .. } = &signature;
            let detail =
                format!("`{item}` came to the same tree and the same result ({validation}) as before");
            Halt::new(Ending::NoProgress, detail)
        };
        match unit {
            Unit::Item(index) => self.put_aside(index, SetAside::Stuck(halt)),
            _ => self.halt(halt),
        }
    }

    pub(super) fn attempts(&mut self, unit: Unit) -> &mut Attempts {
        self.attempts.entry(unit).or_default()
    }
}

/// A run's verdict and reason, for its signature. The output is left out, so a new timestamp changes nothing.
pub(super) fn judgement(result: &RunResult) -> String {
    match result.reason {
        Some(reason) => format!("{}, {reason}", result.verdict),
        None => result.verdict.to_string(),
    }
}

/// Whether the worker itself failed, as opposed to finishing work that then did not pass.
pub(super) fn is_crash(result: &RunResult) -> bool {
    // A setup that held before the child and fails after it was broken by the work.
    let broke_the_setup = result.reason == Some(Reason::SetupFailed) && result.child.is_some();
    (result.verdict == Verdict::Error && !broke_the_setup)
        || matches!(result.reason, Some(Reason::ChildFailed | Reason::ClaimMissing))
}
