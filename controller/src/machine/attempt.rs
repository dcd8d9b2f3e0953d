//! What a worker's run comes to: a candidate, a draft or a crash, and whether that is progress.

use std::time::Duration;

use terrarium_policies::steering_entry;
use terrarium_receipt::{Digest, Ending, Reason, RunId, RunResult, Verdict, VerifiedReceipt, record::Limit};
use terrarium_runner::rules::{Patterns, Rules};

use super::{Attempts, Candidate, Fate, Halt, Machine, Setback, Signature, Unit, handoff::Handoff};

/// The waits before a worker that crashed is tried again. After the last, the loop gives up.
const BACK_OFF: [Duration; 3] = [Duration::from_secs(1), Duration::from_secs(3), Duration::from_secs(9)];

impl Machine {
    /// A worker has ended. `written` is the text that a planning worker gave the backlog file.
    pub(super) fn on_worker_run(&mut self, unit: Unit, receipt: &VerifiedReceipt, written: Option<String>) {
        let result = receipt.result();
        if result.handoff.is_some() {
            self.handoff.clone_from(&result.handoff);
        }
        let crashed = is_crash(result);
        if !crashed {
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
                rechecks: Vec::new(),
                tests: Vec::new(),
            };
            self.candidates.push_back(candidate);
            return;
        }

        let changes_are_allowed = broken_rule.is_none() && result.violations.is_empty();
        let changes_are_whole = result.limit != Some(Limit::Changes) && result.verdict != Verdict::Error;
        let why = match broken_rule {
            Some(rule) if proved => rule,
            _ => result.detail.clone(),
        };
        self.reject_worker(unit, result.run_id, Setback { run: result.run_id, why });
        let mut has_new_draft = false;
        if changes_are_allowed && changes_are_whole {
            has_new_draft = self.keep_draft(unit, result);
        }
        if crashed && !has_new_draft {
            self.on_crash(unit, result);
        } else {
            self.check_progress(unit, result, result.output_tree, judgement(result));
            self.set_aside_if_blocked(unit, result);
        }
    }

    /// Says which of the contract's rules the run's changes break, if any.
    ///
    /// The runner judged them by the run's own task, and a step's task may allow more than its contract.
    fn broken_rule(&self, result: &RunResult) -> Option<String> {
        let mut rules = self.plan.rules.clone();
        rules.always_protected.extend(self.plan.backlog.clone());
        // An entry `FILE#KEY` protects one key of a file. Judging that takes the file's content, which only
        // the runner has. Where the runner did not judge the key, the whole file is protected.
        for entry in &mut rules.steering {
            let Some(glob) = steering_entry::keyed_glob(entry) else { continue };
            let runner_judged_the_key = result.task.steering.contains(entry) && !scope_frees(result, glob);
            if !runner_judged_the_key {
                *entry = glob.to_owned();
            }
        }
        match Rules::new(&rules).and_then(|rules| rules.judge(&result.changes, None)) {
            Ok(violation) => violation.map(|violation| violation.detail),
            Err(error) => Some(error.message),
        }
    }

    /// Makes the run's changes the unit's draft, and says whether they differ from the draft before.
    pub(super) fn keep_draft(&mut self, unit: Unit, result: &RunResult) -> bool {
        let has_changes = !result.changes.is_empty();
        if has_changes {
            self.effects.fates.push((unit, Fate::KeptAsDraft));
        }
        let draft = &mut self.attempts(unit).draft;
        let differs = match draft {
            Some((old, _)) => *old != result.changes,
            None => has_changes,
        };
        if differs {
            *draft = has_changes.then(|| (result.changes.clone(), result.run_id));
        }
        differs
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
            return;
        }
        attempts.not_before = None;
        let halt = if result.verdict == Verdict::Error {
            Halt::new(Ending::Error, format!("the worker could not be run: {}", result.detail))
        } else {
            let detail = format!("the worker failed {} times running: {}", attempts.crashes, result.detail);
            Halt::new(Ending::NoProgress, detail)
        };
        self.halt(halt);
    }

    /// Records that a worker's changes are not accepted, and why.
    pub(super) fn reject_worker(&mut self, unit: Unit, worker: RunId, setback: Setback) {
        self.rejected.push(worker);
        self.effects.fates.push((unit, Fate::Rejected(setback.why.clone())));
        let attempts = self.attempts(unit);
        attempts.setback = Some(setback);
        // If this rejection is for breaking a step, `on_recheck_run` sets the flag again.
        attempts.just_broke_a_step = false;
    }

    fn signature(&self, unit: Unit, result: &RunResult, tree: Digest, validation: String) -> Signature {
        Signature { item: self.name(unit).to_owned(), tree, validation, blocker: Handoff(result).blocker() }
    }

    /// Records what a tick came to, and ends the loop as `no-progress` if an earlier tick came to the same.
    pub(super) fn check_progress(
        &mut self,
        unit: Unit,
        result: &RunResult,
        tree: Digest,
        validation: String,
    ) {
        let signature = self.signature(unit, result, tree, validation);
        let is_new = self.seen.insert(signature.clone());
        if !is_new && result.reason == Some(Reason::TestChanged) {
            let detail = format!("the worker holds to its edit of a test: {}", result.detail);
            self.halt(Halt::new(Ending::Blocked, detail));
        } else if !is_new {
            let Signature { item, validation, .. } = &signature;
            let detail =
                format!("`{item}` came to the same tree and the same result ({validation}) as before");
            self.halt(Halt::new(Ending::NoProgress, detail));
        }
        self.last_signature = Some(signature);
    }

    pub(super) fn attempts(&mut self, unit: Unit) -> &mut Attempts {
        self.attempts.entry(unit).or_default()
    }
}

/// Whether the run's `scope` names a file that `glob` matches, which lifts the runner's protection of it.
/// A glob that cannot be read counts as freed, so that the caller protects the whole file.
fn scope_frees(result: &RunResult, glob: &str) -> bool {
    let Ok(files) = Patterns::new(&[glob.to_owned()]) else { return true };
    result.task.scope.iter().flatten().any(|named| files.covers(named.as_bytes()))
}

/// A run's verdict and reason, for its signature. The output is left out, so a new timestamp changes nothing.
pub(super) fn judgement(result: &RunResult) -> String {
    match result.reason {
        Some(reason) => format!("{}, {reason}", result.verdict),
        None => result.verdict.to_string(),
    }
}

/// Whether the worker itself failed, as opposed to finishing work that then did not pass.
fn is_crash(result: &RunResult) -> bool {
    result.verdict == Verdict::Error
        || matches!(result.reason, Some(Reason::ChildFailed | Reason::ClaimMissing))
}
