//! Which program of a run failed, what it printed, and how much of that a worker may be told.

use terrarium_receipt::{
    ChangeSet, Reason, RunId, RunResult, Verdict,
    record::{CacheKind, Phase, TestRecord, Trial},
};

use super::{
    Step, Stream,
    log::{log_tail, named_log_path},
};
use crate::{Result, proof::hidden::Hidden, store::Store};

/// The steps that a result's runs of `setup` came before, in order. A receipt lists them without names.
pub fn setup_steps(result: &RunResult) -> impl Iterator<Item = (Step, &Phase)> {
    let RunResult { task, baseline, .. } = result;
    let failed_at_the_baseline = task.expect.is_some() && result.tests.is_none();
    let steps = [
        (Step::BaselineSetup, task.must_fail_first || baseline.is_some() || failed_at_the_baseline, baseline),
        (Step::Setup, task.run.is_some() || task.agent.is_some(), &result.child),
        (Step::ProofSetup, true, &result.proof),
    ];
    let was_cached =
        |step: &Option<Phase>| step.as_ref().is_some_and(|step| step.saw_a_cache(CacheKind::Setup));
    let ran = steps.into_iter().filter(move |(_, was_due, step)| *was_due && !was_cached(step));
    ran.map(|(step, ..)| step).zip(&result.setup)
}

/// The trial whose output says why the run did not pass.
pub fn failed_trial(result: &RunResult) -> Option<Trial> {
    let last = result.tests.as_ref()?.trials.last()?.trial;
    let reasons = [Reason::TestChanged, Reason::TestLost, Reason::CanaryPassed, Reason::Flaky];
    reasons.contains(&result.reason?).then_some(last)
}

/// The last lines of the step or the trial that failed.
pub fn what_failed(result: &RunResult, store: &Store, most: usize) -> String {
    let name = failed_trial(result).map(Trial::as_str).or(failed_step(result).map(Step::name));
    name.map(|name| last_lines(result.run_id, name, store, most)).unwrap_or_default()
}

/// As [`what_failed`], for a worker. Whatever ran beside hidden files may have printed them, so it is left out.
pub fn feedback(result: &RunResult, store: &Store, most: usize) -> String {
    let saw_no_hidden_file =
        result.task.hidden.is_empty() || matches!(failed_step(result), Some(Step::Child | Step::Setup));
    if saw_no_hidden_file { what_failed(result, store, most) } else { String::new() }
}

/// `result` as a worker may see it. Under `hidden`, it has no text that the proof's run could have chosen.
pub fn for_a_worker(result: &RunResult) -> RunResult {
    let mut shown = result.clone();
    if result.task.hidden.is_empty() {
        return shown;
    }
    if let Some(tests) = &mut shown.tests {
        tests.ledger = None;
        let TestRecord { runner, fixed, added, failing, lost, changed, flaky, trials, .. } = tests;
        [fixed, added, failing, lost, changed, flaky].into_iter().for_each(Vec::clear);
        runner.clear();
        trials.clear();
    }
    for phase in shown.proof.iter_mut().chain(&mut shown.baseline).chain(&mut shown.setup) {
        let mut plain = Phase::default();
        plain.exit_code = Some(i32::from(!phase.succeeded()));
        plain.timed_out = phase.timed_out;
        plain.started_at = phase.started_at;
        *phase = plain;
    }
    shown.violations.retain(|path| result.changes.iter().any(|change| change.path == *path));
    shown.screen = None;
    shown.closes = None;
    shown
}

/// The changes of `result` without the old content of a `hidden` file, which a patch would show.
pub fn changes_for_a_worker(result: &RunResult, store: &Store) -> Result<ChangeSet> {
    if result.task.hidden.is_empty() {
        return Ok(result.changes.clone());
    }
    Hidden::new(&result.task.hidden)?.conceal_changes(&result.changes, store.objects())
}

/// The step whose output says why the run did not pass.
pub fn failed_step(result: &RunResult) -> Option<Step> {
    let failed = |phase: Option<&Phase>| phase.is_some_and(|phase| !phase.succeeded());
    let awaits_a_baseline = (result.task.must_fail_first && result.baseline.is_none())
        || (result.task.expect.is_some() && result.tests.is_none());
    if result.reason == Some(Reason::NoLedger) && result.baseline.is_some() {
        return Some(Step::Baseline);
    }
    let setup = match (&result.child, awaits_a_baseline) {
        (Some(_), _) => Step::ProofSetup,
        (None, true) => Step::BaselineSetup,
        (None, false) if result.task.run.is_none() && result.task.agent.is_none() => Step::ProofSetup,
        (None, false) => Step::Setup,
    };
    let steps = [
        (Step::Proof, result.proof.as_ref()),
        (Step::Child, result.child.as_ref()),
        (setup, result.setup.last()),
    ];
    steps
        .into_iter()
        .find(|(_, phase)| result.verdict != Verdict::Cancelled && !result.passed_a_proof() && failed(*phase))
        .map(|(step, _)| step)
}

/// The last lines of both of a step's streams. Where both have many, each gets half.
pub fn failure_output(run: RunId, step: Step, store: &Store, most: usize) -> String {
    last_lines(run, step.name(), store, most)
}

fn last_lines(run: RunId, name: &str, store: &Store, most: usize) -> String {
    let tails =
        [Stream::Stdout, Stream::Stderr].map(|stream| log_tail(&named_log_path(store, run, name, stream)));
    let [stdout, stderr] =
        tails.each_ref().map(|tail| tail.lines().filter(|line| !line.trim().is_empty()).collect::<Vec<_>>());
    let of_stderr = stderr.len().min(most - stdout.len().min(most * 2 / 3));
    let of_stdout = stdout.len().min(most - of_stderr);
    [&stdout[stdout.len() - of_stdout..], &stderr[stderr.len() - of_stderr..]].concat().join("\n")
}
