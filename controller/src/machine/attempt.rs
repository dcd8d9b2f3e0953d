//! A worker's attempt: a candidate, a draft or a crash, and whether it is progress.

use std::time::Duration;

use terrarium_receipt::{Digest, Ending, Reason, RunId, RunResult, Verdict, VerifiedReceipt, record::Limit};
use terrarium_runner::rules::{Patterns, Rules};

use super::{Attempts, Candidate, Fate, Halt, Machine, Setback, Signature, Unit, handoff::Handoff};

/// The waits before a worker that crashed is tried again. Then the loop gives up.
const BACK_OFF: [Duration; 3] = [Duration::from_secs(1), Duration::from_secs(3), Duration::from_secs(9)];

impl Machine {
    pub(super) fn worked(
        &mut self,
        unit: Unit,
        receipt: &VerifiedReceipt,
        proved: bool,
        written: Option<String>,
    ) {
        let result = receipt.result();
        self.handoff = result.handoff.clone().or(self.handoff.take());
        let crashed = is_crash(result);
        if !crashed {
            (self.note, self.attempts(unit).crashes, self.attempts(unit).not_before) = (None, 0, None);
        }
        if unit == Unit::Planning && !crashed {
            return self.planned(result, written);
        }
        let broken_rule = self.broken_rule(result);
        if proved && broken_rule.is_none() {
            let candidate = Candidate { unit, worker: receipt.clone(), proved: None, rechecks: Vec::new() };
            return self.candidates.push_back(candidate);
        }
        let is_allowed =
            broken_rule.is_none() && result.violations.is_empty() && result.limit != Some(Limit::Changes);
        let why = broken_rule.filter(|_| proved).unwrap_or_else(|| result.detail.clone());
        self.reject(unit, result.run_id, Setback { run: result.run_id, why });
        let moved = is_allowed && result.verdict != Verdict::Error && self.keep_draft(unit, result);
        if crashed && !moved {
            self.crashed(unit, result);
        } else {
            self.checkpoint(unit, result, result.output_tree, validation(result));
            self.set_aside_if_blocked(unit, result);
        }
    }

    /// A step's task may be wider than its contract. The contract wins.
    fn broken_rule(&self, result: &RunResult) -> Option<String> {
        let mut rules = self.plan.rules.clone();
        rules.always_protected.extend(self.plan.backlog.clone());
        // Only the runner can judge one key of a file. Where it did not, the whole file is protected.
        for entry in &mut rules.steering {
            let Some((glob, _key)) = entry.split_once('#') else { continue };
            let is_freed = |files: Patterns| {
                result.task.scope.iter().flatten().any(|named| files.covers(named.as_bytes()))
            };
            if !result.task.steering.contains(entry)
                || Patterns::new(&[glob.to_owned()]).map_or(true, is_freed)
            {
                *entry = glob.to_owned();
            }
        }
        match Rules::new(&rules).and_then(|rules| rules.judge(&result.changes, None)) {
            Ok(found) => found.map(|violation| violation.detail),
            Err(error) => Some(error.message),
        }
    }

    /// Makes these changes the unit's draft, and says whether they differ from the last.
    pub(super) fn keep_draft(&mut self, unit: Unit, result: &RunResult) -> bool {
        self.news.fates.extend((!result.changes.is_empty()).then_some((unit, Fate::KeptAsDraft)));
        let draft = &mut self.attempts(unit).draft;
        let differs = draft.as_ref().map_or(!result.changes.is_empty(), |(old, _)| *old != result.changes);
        if differs {
            *draft = (!result.changes.is_empty()).then(|| (result.changes.clone(), result.run_id));
        }
        differs
    }

    fn crashed(&mut self, unit: Unit, result: &RunResult) {
        let (every, attempts) = (self.plan.every, self.attempts(unit));
        let wait =
            BACK_OFF.get(attempts.crashes as usize).filter(|_| result.reason != Some(Reason::CouldNotStart));
        attempts.crashes += 1;
        attempts.not_before = wait.and_then(|wait| result.finished_at.saturating_add(every.min(*wait)).ok());
        let times = attempts.crashes;
        self.last_signature = Some(self.signature(unit, result, result.output_tree, validation(result)));
        match (wait, result.verdict) {
            (Some(_), _) => {}
            (None, Verdict::Error) => {
                self.halt(Halt::new(Ending::Error, format!("the worker could not be run: {}", result.detail)))
            }
            (None, _) => self.halt(Halt::new(
                Ending::NoProgress,
                format!("the worker failed {times} times running: {}", result.detail),
            )),
        }
    }

    /// Turns a worker down. Whatever its fault, it ends a run of broken steps.
    pub(super) fn reject(&mut self, unit: Unit, worker: RunId, setback: Setback) {
        self.rejected.push(worker);
        self.news.fates.push((unit, Fate::Rejected(setback.why.clone())));
        let attempts = self.attempts(unit);
        (attempts.setback, attempts.just_broke_a_step) = (Some(setback), false);
    }

    fn signature(&self, unit: Unit, result: &RunResult, tree: Digest, validation: String) -> Signature {
        Signature { item: self.name(unit).to_owned(), tree, validation, blocker: Handoff(result).blocker() }
    }

    pub(super) fn checkpoint(&mut self, unit: Unit, result: &RunResult, tree: Digest, validation: String) {
        let signature = self.signature(unit, result, tree, validation);
        if !self.seen.insert(signature.clone()) {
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

/// How a run was judged. Nothing of its output is in this, so no timestamp is.
pub(super) fn validation(result: &RunResult) -> String {
    result.reason.map_or(result.verdict.to_string(), |reason| format!("{}, {reason}", result.verdict))
}

/// Whether the worker fell over, as against doing work that was found wanting.
fn is_crash(result: &RunResult) -> bool {
    result.verdict == Verdict::Error
        || matches!(result.reason, Some(Reason::ChildFailed | Reason::ClaimMissing))
}
