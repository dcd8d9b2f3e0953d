//! A loop that cannot be played back, or cannot be closed. It can still be ended, and its workers' receipts applied.

use terrarium_receipt::{Ending, RunId};
use terrarium_runner::{Context, Error, ErrorKind, Result, run::Runner, store::StoredLoop, verify::Verifier};

use super::{Entry, Loop, LoopLease, LoopObserver, Report};
use crate::machine::Purpose;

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
        let (cause, accepted) = match Self::played(runner, &stored.id) {
            Ok(mut this) => {
                this.refuse_gate_mode()?;
                match this.stop(lease, observer) {
                    Ok(report) => return Ok((report, Some(this))),
                    Err(cause) => (cause, this.machine.accepted().map(|(_, run, _)| run).collect()),
                }
            }
            Err(cause) if is_a_gates(runner, stored)? => return Err(cause),
            Err(cause) => (cause, workers_that_passed(runner, stored)?),
        };
        let report = report_of_a_broken_loop(stored, &cause, accepted);
        runner
            .store
            .end_broken_loop(&stored.id, &serde_json::to_string(&report).cannot("encode the report")?)?;
        Ok((report, None))
    }

    /// Whether a loop cannot be opened and has started no run, so that nothing is lost by replacing it.
    pub fn is_broken_from_the_start(runner: &'a Runner, stored: &StoredLoop) -> Result<bool> {
        let has_not_begun = stored.ended.is_none() && runner.store.journal(&stored.id)?.is_empty();
        Ok(has_not_begun
            && Self::played(runner, &stored.id).is_err_and(|error| error.kind == ErrorKind::Input))
    }
}

/// The workers in the journal whose receipts verify, passed and have changes. Only a replay knows which were accepted.
fn workers_that_passed(runner: &Runner, stored: &StoredLoop) -> Result<Vec<RunId>> {
    let verifier = Verifier::local(&runner.store, &runner.host)?;
    let passed = |line: &String| {
        let Ok(Entry::Launched { purpose: Purpose::Work(_), ticket }) = serde_json::from_str(line) else {
            return None;
        };
        let receipt = verifier.stored_against(&ticket).ok()?;
        (receipt.passed() && !receipt.result().changes.is_empty()).then_some(ticket.run_id)
    };
    Ok(runner.store.journal(&stored.id)?.iter().filter_map(passed).collect())
}

fn report_of_a_broken_loop(stored: &StoredLoop, cause: &Error, accepted: Vec<RunId>) -> Report {
    let mut restart = "start again with `loop run --new`".to_owned();
    if !accepted.is_empty() {
        let ids: Vec<_> = accepted.iter().map(RunId::to_string).collect();
        restart = format!(
            "`terrarium apply` takes the work that passed, in this order: {}; then {restart}",
            ids.join(" ")
        );
    }
    Report {
        loop_id: stored.id.clone(),
        title: stored.title.clone(),
        contract: stored.contract.to_string_lossy().into_owned(),
        state: "ended".to_owned(),
        reason: Some(Ending::Error),
        detail: Some(format!("it was stopped with no closing receipt, as it is broken: {cause}")),
        ticks: u32::try_from(accepted.len()).unwrap_or(u32::MAX),
        looks: None,
        accepted,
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
        remains: Vec::new(),
        drafts: Vec::new(),
        restart: Some(restart),
    }
}
