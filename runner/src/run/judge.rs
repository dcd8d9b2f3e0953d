//! From what happened to a verdict.
//!
//! A run is judged in two stages. The first looks for something that went wrong. If it finds nothing,
//! the second requires evidence that each check was made, and held. Only then can a run pass.

mod test_faults;
#[cfg(test)]
mod tests;

use std::time::Duration;

use jiff::SignedDuration;
use terrarium_policies::show_size;
use terrarium_receipt::{
    Basis, Reason, RunResult, Verdict,
    record::{CacheKind, Limit, Phase},
};

use super::facts::Facts;
use crate::base::budget::Caps;
use crate::host::launcher::DEEPEST;

/// The most paths that a receipt lists as violations.
const MOST_LISTED: usize = 20;

struct Ruling {
    verdict: Verdict,
    reason: Option<Reason>,
    detail: String,
}

impl Ruling {
    fn new(verdict: Verdict, reason: Reason, detail: impl Into<String>) -> Self {
        Self { verdict, reason: Some(reason), detail: detail.into() }
    }

    fn without_reason(verdict: Verdict, detail: &str) -> Self {
        Self { verdict, reason: None, detail: detail.to_owned() }
    }
}

/// Writes the verdict, and all that explains it, into `result`.
pub(super) fn judge(result: &mut RunResult, facts: &Facts) {
    let ruling = interruption(facts)
        .or_else(|| broken_rule(result, facts))
        .or_else(|| timeout(result))
        .or_else(|| failed_program(result, facts).map(|ruling| blocked(result, facts, ruling)))
        .or_else(|| missing_evidence(result, facts))
        .unwrap_or_else(|| success(result, facts));
    result.verdict = ruling.verdict;
    result.reason = ruling.reason;
    result.detail = match facts.api_trouble {
        Some(fault) => format!("{fault}; {}", ruling.detail),
        None => ruling.detail,
    };

    let basis = match &result.task.proof {
        Some(_) if facts.rests_on_tests => Basis::Tests,
        Some(_) => Basis::Proof,
        None => Basis::Exit,
    };
    result.basis = (result.verdict == Verdict::Passed).then_some(basis);
    result.summary = facts.summary.as_ref().unwrap_or(&result.detail).clone();
    result.limit = facts.within_limits.fault().copied();
    let paths = facts.violation().map(|violation| &violation.paths).or(facts.protected_unchanged.fault());
    result.violations = paths.into_iter().flatten().take(MOST_LISTED).cloned().collect();
}

/// The run was cancelled, or the host failed. This says nothing of the work.
fn interruption(facts: &Facts) -> Option<Ruling> {
    if facts.cancelled {
        return Some(Ruling::without_reason(Verdict::Cancelled, "the run was cancelled"));
    }
    let (reason, error) = facts.error.as_ref()?;
    Some(Ruling::new(Verdict::Error, *reason, &error.message))
}

/// The work leaked a secret, changed what it may not, or went past a limit.
fn broken_rule(result: &RunResult, facts: &Facts) -> Option<Ruling> {
    if let Some(violation) = facts.violation() {
        return Some(Ruling::new(Verdict::Failed, violation.reason, &violation.detail));
    }
    if let Some(path) = facts.protected_unchanged.fault().and_then(|paths| paths.first()) {
        // The code under test chose this path, and could spell a hidden test in it.
        let path = if result.task.hidden.is_empty() { path.to_string() } else { "a file".to_owned() };
        let detail = format!("{path} decides the proof, but changed while the proof ran");
        return Some(Ruling::new(Verdict::Failed, Reason::ProtectedPath, detail));
    }
    let limit = facts.within_limits.fault()?;
    Some(Ruling::new(Verdict::Failed, Reason::LimitExceeded, exceeded(*limit, result, facts)))
}

fn timeout(result: &RunResult) -> Option<Ruling> {
    let timed_out = |phase: &Option<Phase>| phase.as_ref().is_some_and(|phase| phase.timed_out);
    if timed_out(&result.child) {
        let detail = format!("the child was still running after {}", time(result.task.timeout_ms));
        return Some(Ruling::new(Verdict::Timeout, Reason::Child, detail));
    }
    if timed_out(&result.proof) || timed_out(&result.baseline) {
        let detail = format!("the proof was still running after {}", time(result.task.proof_timeout_ms));
        return Some(Ruling::new(Verdict::Timeout, Reason::Proof, detail));
    }
    None
}

/// The baseline, the child or the proof did not end as it must.
fn failed_program(result: &RunResult, facts: &Facts) -> Option<Ruling> {
    let passed_first =
        result.baseline.as_ref().is_some_and(Phase::succeeded) || facts.only_exempt_failed_first;
    if result.task.must_fail_first && passed_first {
        let detail = "the proof passes before any change, so it proves nothing";
        return Some(Ruling::new(Verdict::Inconclusive, Reason::ProofVacuous, detail));
    }
    if let Some(error) = facts.no_agent_error.fault() {
        let detail = format!("the agent reported an error: {error}");
        return Some(Ruling::new(Verdict::Failed, Reason::ChildFailed, detail));
    }
    if let Some(child) = result.child.as_ref().filter(|child| !child.succeeded()) {
        return Some(Ruling::new(
            Verdict::Failed,
            Reason::ChildFailed,
            format!("the child {}", ending(child)),
        ));
    }
    if let Some((reason, why)) = facts.claim_valid.fault() {
        return Some(Ruling::new(Verdict::Inconclusive, *reason, why));
    }
    if let Some(fault) = facts.tests_hold.fault() {
        return Some(test_faults::ruling(fault, result));
    }
    if facts.something_changed.fault().is_some() {
        return Some(Ruling::new(Verdict::Failed, Reason::NoChange, "nothing was changed"));
    }
    let proof = result.proof.as_ref().filter(|proof| !proof.succeeded() && !facts.rests_on_tests)?;
    Some(Ruling::new(Verdict::Failed, Reason::ProofFailed, format!("the proof {}", ending(proof))))
}

/// Where the child said that it cannot honestly finish and its work does not pass, that is the reason given.
fn blocked(result: &RunResult, facts: &Facts, ruling: Ruling) -> Ruling {
    const LONGEST_BLOCKER: usize = 500;
    let said = |field: &str| Some(result.handoff.as_ref()?.get(field)?.as_str()?.trim());
    let said_blocked = said("status").is_some_and(|status| status.eq_ignore_ascii_case("blocked"));
    let work_falls_short = result.task.proof.is_some() && !facts.tests_hold.held();
    // A failed repeat is final, whatever the child says.
    if !said_blocked || !work_falls_short || ruling.reason == Some(Reason::Flaky) {
        return ruling;
    }
    let blocker: String =
        said("blocker").unwrap_or("it gave no reason").chars().take(LONGEST_BLOCKER).collect();
    Ruling::new(
        Verdict::Failed,
        Reason::Blocked,
        format!("the child is blocked: {blocker} ({})", ruling.detail),
    )
}

/// A check that this task calls for was not made, or did not hold.
fn missing_evidence(result: &RunResult, facts: &Facts) -> Option<Ruling> {
    let RunResult { task, setup, baseline, child, proof, .. } = result;
    let has_agent = task.agent.is_some();
    let has_child = has_agent || task.run.is_some();
    let has_proof = task.proof.is_some();
    // An agent's word decides nothing, so without a proof its run cannot pass.
    let can_pass = has_proof || !has_agent;

    let succeeded = |phase: &Option<Phase>| phase.as_ref().is_some_and(Phase::succeeded);
    let failed_first = baseline.as_ref().is_some_and(|phase| !phase.succeeded() && !phase.timed_out);
    let steps = [baseline, child, proof].into_iter().flatten();
    let setups_due = steps.filter(|step| !step.saw_a_cache(CacheKind::Setup)).count();
    let each_step_was_set_up = setup.len() >= setups_due && setup.iter().all(Phase::succeeded);

    // Each row has whether the check applies, whether it held, and what it shows.
    let checks = [
        (true, has_child || has_proof, "there was anything to run"),
        (task.setup.is_some(), each_step_was_set_up, "the setup succeeded before each step"),
        (task.must_fail_first, failed_first, "the proof fails before the change"),
        (has_child, succeeded(child), "the child succeeded"),
        (has_child, facts.no_secret_leaked.held(), "the changes hold no secret"),
        (has_agent, facts.no_agent_error.held(), "the agent reported no error"),
        (has_agent && has_proof, facts.claim_valid.held(), "the agent's claim is valid"),
        (true, facts.changes_allowed.held(), "the changes are allowed"),
        (has_proof, succeeded(proof) || (proof.is_some() && facts.rests_on_tests), "the proof passed"),
        (has_proof, facts.tests_hold.held(), "the tests bear the proof out"),
        (task.expect.is_some(), facts.something_changed.held(), "something changed"),
        (has_proof, facts.protected_unchanged.held(), "the proof left the protected files alone"),
        (can_pass, facts.carried_unchanged.held(), "the carried paths did not change"),
        (can_pass, facts.workspace_intact.held(), "the workspace was intact"),
        (true, facts.within_limits.held(), "the run kept to its limits"),
    ];
    let (.., what) = checks.into_iter().find(|(applies, held, _)| *applies && !held)?;
    let detail = format!("the run ended before it was shown that {what}");
    Some(Ruling::new(Verdict::Error, Reason::HostFailed, detail))
}

/// Every check that applies has held.
fn success(result: &RunResult, facts: &Facts) -> Ruling {
    if result.task.proof.is_some() {
        let how = if facts.rests_on_tests {
            "no test failed but those that `exempt` allows"
        } else {
            "the proof passed"
        };
        let is_compared = result.task.expect.is_some() || facts.rests_on_tests;
        let detail = match &result.tests {
            Some(tests) if is_compared => format!("{how}: {tests}"),
            _ => how.to_owned(),
        };
        return Ruling::without_reason(Verdict::Passed, &detail);
    }
    if result.task.agent.is_none() {
        return Ruling::without_reason(Verdict::Passed, "the command exited 0");
    }
    // An interactive agent is not asked for a claim.
    let detail = if facts.claim_valid.held() {
        "the agent says that it is done, but the task has no proof"
    } else {
        "the agent has exited; only the gate judges its work"
    };
    Ruling::new(Verdict::Unproven, Reason::NoProof, detail)
}

fn exceeded(limit: Limit, result: &RunResult, facts: &Facts) -> String {
    let limits = result.policy.limits;
    let amount = match limit {
        Limit::Memory => show_size(limits.memory),
        Limit::Disk if facts.is_too_deep => {
            return format!(
                "it nested more than {DEEPEST} folders, which is too deep to hold to the `disk` limit"
            );
        }
        Limit::Disk => show_size(limits.disk),
        Limit::Processes => limits.processes.to_string(),
        Limit::Turns => result.task.max_turns.map_or("its own".to_owned(), |turns| turns.to_string()),
        Limit::Cost | Limit::Tokens => {
            let caps = facts.caps_reached.unwrap_or(Caps::of(&result.task));
            return format!("the agent has spent the {}, and may ask for no more", caps.allowance(limit));
        }
        _ => {
            return format!(
                "only a part of the change set is kept: {}",
                facts.too_large.as_deref().unwrap_or("it is too large")
            );
        }
    };
    let cut = if facts.too_large.is_some() { ", and only a part of the change set is kept" } else { "" };
    format!("the run went past its `{limit}` limit of {amount}{cut}")
}

fn time(milliseconds: u64) -> String {
    format!(
        "{:#}",
        SignedDuration::try_from(Duration::from_millis(milliseconds)).unwrap_or(SignedDuration::MAX)
    )
}

/// How a program that did not succeed ended, as the rest of a sentence.
pub(super) fn ending(phase: &Phase) -> String {
    match (phase.exit_code, phase.signal) {
        _ if phase.timed_out => "ran out of time".to_owned(),
        (Some(code), _) => format!("exited with status {code}"),
        (None, Some(signal)) => format!("was killed by signal {signal}"),
        (None, None) => "was stopped".to_owned(),
    }
}
