//! A loop that cannot be played back, or cannot be closed. It can still be ended, and its workers' receipts applied.

use terrarium_receipt::{Ending, RunId, VerifiedReceipt};
use terrarium_runner::{Context, Error, ErrorKind, Result, run::Runner, store::StoredLoop, verify::Verifier};

use super::{Entry, Loop, LoopLease, LoopObserver, Report};
use crate::machine::{Purpose, Unit};

const AFRESH: &str = "start again with `loop run --new`";

/// Adds what the user can do to the `error` with which the loop `id` failed to open.
pub(super) fn with_a_way_out(error: Error, runner: &Runner, id: &str) -> Error {
    let Ok(stored) = runner.store.find_loop(id) else { return error };
    if is_a_gates(runner, &stored).unwrap_or(true) {
        return error;
    }
    let way_out = format!(
        "`terrarium loop stop {}` ends it and says how to take its work, and `loop run --new` starts afresh",
        stored.id
    );
    let hint = error.hint.iter().chain([&way_out]).cloned().collect::<Vec<_>>().join("\n");
    error.hint(hint)
}

fn is_a_gates(runner: &Runner, stored: &StoredLoop) -> Result<bool> {
    let gate = runner.store.gate_around(&[&stored.contract])?;
    Ok(gate.is_some_and(|gate| gate.loop_id.as_ref() == Some(&stored.id)))
}

impl<'a> Loop<'a> {
    /// Ends a loop that no process is driving, whatever state it is in. Gives the loop too, if it could be closed.
    ///
    /// A broken one ends as `error` with no closing receipt. If the cause passes, it can be resumed.
    pub fn stop_even_if_broken(
        runner: &'a Runner,
        stored: &StoredLoop,
        lease: &LoopLease,
        observer: &dyn LoopObserver,
    ) -> Result<(Report, Option<Self>)> {
        let report = match Self::played(runner, &stored.id) {
            Ok(mut this) => {
                this.refuse_gate_mode()?;
                match this.stop(lease, observer) {
                    Ok(report) => return Ok((report, Some(this))),
                    Err(cause) => this.report_without_a_closing(&cause),
                }
            }
            Err(cause) if is_a_gates(runner, stored)? => return Err(cause),
            Err(cause) => report_without_a_replay(stored, &cause, &workers_with_changes(runner, stored)?),
        };
        let text = serde_json::to_string(&report).cannot("encode the report")?;
        runner.store.end_broken_loop(&stored.id, &text)?;
        Ok((report, None))
    }

    fn report_without_a_closing(&self, cause: &Error) -> Report {
        let report = self.current_report();
        let restart = match &report.accepted[..] {
            [] => AFRESH.to_owned(),
            runs => format!(
                "`terrarium apply` takes the accepted work, in this order: {}; then {AFRESH}",
                listed(runs)
            ),
        };
        ended(report, cause, restart)
    }

    /// Whether a loop cannot be opened and has started no run, so that nothing is lost by replacing it.
    pub fn is_broken_from_the_start(runner: &'a Runner, stored: &StoredLoop) -> Result<bool> {
        let has_not_begun = stored.ended.is_none() && runner.store.journal(&stored.id)?.is_empty();
        Ok(has_not_begun
            && Self::played(runner, &stored.id).is_err_and(|error| error.kind == ErrorKind::Input))
    }
}

fn ended(report: Report, cause: &Error, restart: String) -> Report {
    Report {
        state: "ended".to_owned(),
        reason: Some(Ending::Error),
        detail: Some(format!("it was stopped with no closing receipt, as it is broken: {cause}")),
        restart: Some(restart),
        ..report
    }
}

fn listed(runs: &[RunId]) -> String {
    runs.iter().map(RunId::to_string).collect::<Vec<_>>().join(" ")
}

/// The workers in the journal whose receipts verify and have changes, in order.
fn workers_with_changes(runner: &Runner, stored: &StoredLoop) -> Result<Vec<(Unit, VerifiedReceipt)>> {
    let verifier = Verifier::local(&runner.store, &runner.host)?;
    let worker = |line: &String| {
        let Ok(Entry::Launched { purpose: Purpose::Work(unit), ticket }) = serde_json::from_str(line) else {
            return None;
        };
        let receipt = verifier.stored_against(&ticket).ok()?;
        (!receipt.result().changes.is_empty()).then_some((unit, receipt))
    };
    Ok(runner.store.journal(&stored.id)?.iter().filter_map(worker).collect())
}

/// Those of the `workers` that passed and were not done over. Only a replay knows for sure which were accepted.
fn likely_accepted(workers: &[(Unit, VerifiedReceipt)]) -> Vec<RunId> {
    let mut runs = Vec::new();
    for (at, (unit, receipt)) in workers.iter().enumerate().filter(|(_, (_, receipt))| receipt.passed()) {
        let begins_alike = |later: &VerifiedReceipt| later.result().input.tree == receipt.result().input.tree;
        let does_it_over = |(of, later): &(Unit, VerifiedReceipt)| {
            of == unit && (matches!(unit, Unit::Step(_)) || begins_alike(later))
        };
        if !workers.iter().skip(at + 1).any(does_it_over) {
            runs.push(receipt.result().run_id);
        }
    }
    runs
}

fn report_without_a_replay(
    stored: &StoredLoop,
    cause: &Error,
    workers: &[(Unit, VerifiedReceipt)],
) -> Report {
    let restart = match &likely_accepted(workers)[..] {
        [] => AFRESH.to_owned(),
        runs => format!(
            "these runs passed and were not done over; look at each with `terrarium diff`, and `apply` them in this order: {}; then {AFRESH}",
            listed(runs)
        ),
    };
    let draft = workers.last().filter(|(_, receipt)| !receipt.passed());
    let report = Report {
        loop_id: stored.id.clone(),
        title: stored.title.clone(),
        contract: stored.contract.to_string_lossy().into_owned(),
        state: String::new(),
        reason: None,
        detail: None,
        ticks: u32::try_from(workers.len()).unwrap_or(u32::MAX),
        looks: None,
        accepted: Vec::new(),
        rejected: Vec::new(),
        run_id: None,
        receipt: None,
        scope: None,
        closed: Vec::new(),
        gate: None,
        gate_run: None,
        gate_holds: false,
        evidence: None,
        screen: None,
        last_signature: None,
        remains: vec!["it is not known".to_owned()],
        drafts: draft.iter().map(|(_, receipt)| receipt.result().run_id).collect(),
        restart: None,
    };
    ended(report, cause, restart)
}
