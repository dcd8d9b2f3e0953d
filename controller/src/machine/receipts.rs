//! Whether a receipt counts, and what the gate's receipts mean.

use terrarium_receipt::{Digest, Ending, Reason, RunResult, Verdict, VerifiedReceipt};

use super::{Effects, GateRun, Halt, Machine, PendingRun, Purpose, Unit, handoff::Handoff};

/// What became of a receipt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReceiptOutcome {
    /// It answered the ticket of a pending run. That ticket is now used up.
    Counted(Purpose),
    /// It is late, repeated, or another loop's. Nothing has changed.
    Ignored,
}

impl Machine {
    /// Records that a run has ended. `written` is the text that a planning worker gave the backlog file.
    pub fn ended(&mut self, receipt: &VerifiedReceipt, written: Option<String>) -> ReceiptOutcome {
        let result = receipt.result();
        let Some(run) = self.take_pending_run(result) else { return ReceiptOutcome::Ignored };
        let judged = self.last_of_a_closed_group().or(self.candidates.front());
        self.effects = Effects { candidate: judged.map(|candidate| candidate.unit), fates: Vec::new() };
        self.last_receipt_at = Some(result.finished_at);

        self.count_spending(result);

        let was_cut_short = result.verdict == Verdict::Cancelled || result.reason == Some(Reason::Orphaned);
        if !self.is_as_asked(&run, result) {
            let detail = format!("{} is not the run that was asked for", result.run_id);
            self.halt(Halt::new(Ending::Untrusted, detail));
        } else if was_cut_short {
            // Such a run says nothing of the work, so `next` will ask for the same again.
            if let Purpose::Work(unit) = run.purpose {
                self.on_worker_cut_short(unit, result);
            }
            if run.purpose == Purpose::Watch && self.plan.driven {
                self.watch_runs = self.watch_runs.saturating_sub(1);
            }
        } else if could_not_run(run.purpose, result) {
            self.halt(Halt::new(Ending::Error, format!("a proof could not be run: {}", result.detail)));
        } else {
            self.note_if_flaky(result);
            match run.purpose {
                Purpose::Gate => {
                    self.record_gate_run(result, run.expected_output.unwrap_or(run.input));
                    self.retry_baseline(result);
                }
                Purpose::Watch => self.on_watch_run(result),
                Purpose::Work(unit) => self.on_worker_run(unit, receipt, written),
                Purpose::Reprove(_) => self.on_reprove_run(result),
                Purpose::Recheck(other) if self.is_for_the_group(other) => {
                    self.on_group_recheck_run(other, result)
                }
                Purpose::Recheck(other) => self.on_recheck_run(other, result),
                Purpose::Screen => self.second_opinion = Some(Handoff(result).opinion()),
            }
        }
        self.advance_candidates();
        ReceiptOutcome::Counted(run.purpose)
    }

    /// Uses up the ticket that `result` answers, if its run is still pending.
    fn take_pending_run(&mut self, result: &RunResult) -> Option<PendingRun> {
        let pending = self.pending.get(&result.run_id)?;
        if pending.ticket != result.ticket() {
            return None;
        }
        self.pending.remove(&result.run_id)
    }

    /// Whether the run began from the tree that it was given and, if it passed, did so with the expected
    /// proof on the expected tree.
    fn is_as_asked(&self, run: &PendingRun, result: &RunResult) -> bool {
        if result.input.tree != run.input || result.closes.is_some() {
            return false;
        }
        if !result.passed_a_proof() {
            return true;
        }
        let same_proof = result.task.proof.as_ref() == self.proof_for(run.purpose);
        let same_output = run.expected_output.is_none_or(|tree| tree == result.output_tree);
        let is_of_the_gate = matches!(run.purpose, Purpose::Gate | Purpose::Watch);
        let same_expectation = !is_of_the_gate || result.task.expect == self.plan.rules.expect;
        same_proof && same_output && same_expectation
    }

    /// Records what the gate found on `tree`.
    fn record_gate_run(&mut self, result: &RunResult, tree: Digest) {
        let held = result.passed_a_proof();
        if self.gate.is_none() {
            self.tests_at_lock = result.proof.as_ref().and_then(|proof| proof.tests);
        }
        // Before any work, a gate that fails is no news.
        if !held && (tree != self.locked_tree.digest() || self.last_failure.is_none()) {
            self.last_failure = Some(result.run_id);
        }
        self.record_baseline(result, held);
        self.gate = Some(GateRun { run: result.run_id, tree, held });
    }

    /// The gate has been run on the checkout. If it held, that checkout becomes the state.
    fn on_watch_run(&mut self, result: &RunResult) {
        self.record_gate_run(result, result.output_tree);
        if self.plan.driven {
            self.record_check(result);
        }
        self.attempts(Unit::Goal).not_before = result.finished_at.saturating_add(self.plan.every).ok();
        if result.passed_a_proof() && self.expects_tests() {
            // Each such run has judged all the work, so it takes the place of any before it.
            self.tree = self.locked_tree.clone();
            self.chain.clear();
        }
        if result.passed_a_proof()
            && let Some(tree) = self.state_after(result)
        {
            self.move_state(Unit::Goal, result.run_id, tree, result);
        }
    }
}

/// Whether a proof failed to run in a way that says nothing of the tree, and so ends the loop.
fn could_not_run(purpose: Purpose, result: &RunResult) -> bool {
    match purpose {
        _ if result.reason == Some(Reason::NoLedger) => true,
        // A `setup` that fails may be the tree's fault, and a worker may mend it. A failed host is not.
        Purpose::Gate | Purpose::Reprove(_) | Purpose::Recheck(_) => {
            result.reason == Some(Reason::HostFailed)
        }
        // A watch outlasts a failed host, but would wait for ever on a gate that cannot start.
        Purpose::Watch => matches!(result.reason, Some(Reason::CouldNotStart | Reason::KeyRejected)),
        // A worker is retried, and the screen's failure is only recorded.
        Purpose::Work(_) | Purpose::Screen => false,
    }
}
