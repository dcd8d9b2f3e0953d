//! From what happened to a verdict. `passed` is what is left when nothing else applies.

use std::time::Duration;

use jiff::SignedDuration;
use terrarium_policies::show_size;
use terrarium_receipt::{
    Basis, Reason, RunResult, TreePath, Verdict,
    record::{Limit, Phase},
};

use crate::{Error, content::rules::Violation};

/// What happened in a run, besides what its result records.
#[derive(Default)]
pub(super) struct Facts {
    pub(super) cancelled: bool,
    pub(super) error: Option<(Reason, Error)>,
    pub(super) violation: Option<Violation>,
    /// Protected paths that were different after the proof.
    pub(super) tampered: Vec<TreePath>,
    pub(super) limit: Option<Limit>,
    /// Why the change set could not be kept whole.
    pub(super) too_large: Option<String>,
    /// Why the child's work is still only in the workspace.
    pub(super) unsaved: Option<Error>,
    pub(super) child_was_started: bool,
    /// An error that an agent reported, whatever its exit status.
    pub(super) agent_error: Option<String>,
    /// An agent's summary, or what is wrong with its claim.
    pub(super) claim: Option<Result<String, (Reason, String)>>,
}

pub(super) fn judge(result: &mut RunResult, facts: Facts) {
    const MOST_LISTED: usize = 20;
    (result.verdict, result.reason, result.detail) = verdict(result, &facts);
    let basis = if result.task.proof.is_some() { Basis::Proof } else { Basis::Exit };
    result.basis = (result.verdict == Verdict::Passed).then_some(basis);
    result.summary = facts.claim.and_then(Result::ok).unwrap_or_else(|| result.detail.clone());
    result.violations = facts.violation.map_or(facts.tampered, |violation| violation.paths);
    result.violations.truncate(MOST_LISTED);
    result.limit = facts.limit;
}

/// The first that applies wins: cancelled, error, secret, protected path, scope, limit, timeout, child, claim, proof.
fn verdict(result: &RunResult, facts: &Facts) -> (Verdict, Option<Reason>, String) {
    let RunResult { task, baseline, child, proof, .. } = result;
    let timed_out = |phase: &Option<Phase>| phase.as_ref().is_some_and(|phase| phase.timed_out);
    let unfinished =
        || (Verdict::Error, Some(Reason::HostFailed), "the run ended before all of it had run".to_owned());
    let (verdict, reason, detail) = if facts.cancelled {
        return (Verdict::Cancelled, None, "the run was cancelled".to_owned());
    } else if let Some((reason, error)) = &facts.error {
        (Verdict::Error, *reason, error.message.clone())
    } else if let Some(violation) = &facts.violation {
        (Verdict::Failed, violation.reason, violation.detail.clone())
    } else if let Some(path) = facts.tampered.first() {
        (
            Verdict::Failed,
            Reason::ProtectedPath,
            format!("{path} is protected, but changed while the proof ran"),
        )
    } else if let Some(limit) = facts.limit {
        (Verdict::Failed, Reason::LimitExceeded, exceeded(limit, result, facts))
    } else if timed_out(child) {
        (
            Verdict::Timeout,
            Reason::Child,
            format!("the child was still running after {}", time(task.timeout_ms)),
        )
    } else if timed_out(proof) || timed_out(baseline) {
        (
            Verdict::Timeout,
            Reason::Proof,
            format!("the proof was still running after {}", time(task.proof_timeout_ms)),
        )
    } else if baseline.as_ref().is_some_and(Phase::succeeded) {
        (
            Verdict::Inconclusive,
            Reason::ProofVacuous,
            "the proof passes before any change, so it proves nothing".to_owned(),
        )
    } else if (task.must_fail_first && baseline.is_none())
        || (child.is_none() && (task.run.is_some() || task.agent.is_some()))
    {
        return unfinished();
    } else if let Some(error) = &facts.agent_error {
        (Verdict::Failed, Reason::ChildFailed, format!("the agent reported an error: {error}"))
    } else if let Some(child) = child.as_ref().filter(|child| !child.succeeded()) {
        (Verdict::Failed, Reason::ChildFailed, format!("the child {}", ending(child)))
    } else if let Some(Err((reason, why))) = &facts.claim {
        (Verdict::Inconclusive, *reason, why.clone())
    } else {
        match (&task.proof, proof, child) {
            (Some(_), Some(proof), _) if proof.succeeded() => {
                return (Verdict::Passed, None, "the proof passed".to_owned());
            }
            (Some(_), Some(proof), _) => {
                (Verdict::Failed, Reason::ProofFailed, format!("the proof {}", ending(proof)))
            }
            (None, _, Some(_)) if task.agent.is_none() => {
                return (Verdict::Passed, None, "the command exited 0".to_owned());
            }
            (None, _, Some(_)) if facts.claim.is_none() => (
                Verdict::Unproven,
                Reason::NoProof,
                "the agent has exited; only the gate judges its work".to_owned(),
            ),
            (None, _, Some(_)) => (
                Verdict::Unproven,
                Reason::NoProof,
                "the agent says that it is done, but the task has no proof".to_owned(),
            ),
            _ => return unfinished(),
        }
    };
    (verdict, Some(reason), detail)
}

fn exceeded(limit: Limit, result: &RunResult, facts: &Facts) -> String {
    let limits = result.policy.limits;
    let amount = match limit {
        Limit::Memory => show_size(limits.memory),
        Limit::Disk => show_size(limits.disk),
        Limit::Processes => limits.processes.to_string(),
        Limit::Turns => result.task.max_turns.map_or("its own".to_owned(), |turns| turns.to_string()),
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
