//! Whether a receipt counts, and what the gate's receipts mean.

use terrarium_receipt::{Basis, Digest, Ending, Reason, RunResult, Verdict, VerifiedReceipt};

use super::{Effects, GateRun, Halt, Machine, Out, Purpose, Unit, handoff::Handoff};

/// What became of a receipt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReceiptOutcome {
    /// It answered a ticket that was out. That ticket is now used up.
    Counted(Purpose),
    /// It is late, repeated, or another loop's. Nothing has changed.
    Ignored,
}

impl Machine {
    /// A run has ended. `written` is the text that a planning worker gave the backlog file.
    pub fn ended(&mut self, receipt: &VerifiedReceipt, written: Option<String>) -> ReceiptOutcome {
        let result = receipt.result();
        let Some(out) = self.take_ticket(result) else { return ReceiptOutcome::Ignored };
        self.news = Effects { candidate: self.candidates.front().map(|first| first.unit), fates: Vec::new() };
        let proved = (result.verdict, result.basis) == (Verdict::Passed, Some(Basis::Proof));
        // A `setup` that fails may be the tree's fault. A host that fails says nothing of the tree.
        let ran = result.reason != Some(Reason::HostFailed);
        match out.purpose {
            _ if !self.is_as_asked(&out, result, proved) => {
                let detail = format!("{} is not the run that was asked for", result.run_id);
                self.halt(Halt::new(Ending::Untrusted, detail));
            }
            // Cut short, it says nothing of the work. The same is simply asked for again.
            _ if result.verdict == Verdict::Cancelled || result.reason == Some(Reason::Orphaned) => {
                self.rejected.extend(matches!(out.purpose, Purpose::Work(_)).then_some(result.run_id));
            }
            Purpose::Screen => self.second_opinion = Some(Handoff(result).opinion()),
            Purpose::Work(unit) => self.worked(unit, receipt, proved, written),
            Purpose::Watch if !matches!(result.reason, Some(Reason::CouldNotStart | Reason::KeyRejected)) => {
                self.watched(result, proved)
            }
            Purpose::Gate if ran => {
                self.gate_ran(result, out.input, proved);
                self.retry_baseline(result);
            }
            Purpose::Reprove(_) if ran => self.reproved(result, proved),
            Purpose::Recheck(other) if ran => self.rechecked(other, result, proved),
            _ => self.halt(Halt::new(Ending::Error, format!("a proof could not be run: {}", result.detail))),
        }
        self.settle();
        ReceiptOutcome::Counted(out.purpose)
    }

    /// Uses up the ticket that `result` answers, if it is still out.
    fn take_ticket(&mut self, result: &RunResult) -> Option<Out> {
        self.out.get(&result.run_id).filter(|out| out.ticket == result.ticket())?;
        self.out.remove(&result.run_id)
    }

    /// Whether it ran on the tree that it was given and, if it passed, on the proof that it was given.
    fn is_as_asked(&self, out: &Out, result: &RunResult, proved: bool) -> bool {
        let same_proof = result.task.proof.as_ref() == self.proof_for(out.purpose);
        let same_output = out.proves.is_none_or(|tree| tree == result.output_tree);
        result.input.tree == out.input && result.closes.is_none() && (!proved || same_proof && same_output)
    }

    fn gate_ran(&mut self, result: &RunResult, tree: Digest, held: bool) {
        if self.gate.is_none() {
            self.tests_at_lock = result.proof.as_ref().and_then(|proof| proof.tests);
        }
        self.record_baseline(result, held);
        self.gate = Some(GateRun { run: result.run_id, tree, held });
    }

    fn watched(&mut self, result: &RunResult, held: bool) {
        self.gate_ran(result, result.output_tree, held);
        if self.plan.driven {
            self.record_check(result);
        }
        self.attempts(Unit::Goal).not_before = result.finished_at.saturating_add(self.plan.every).ok();
        if let Some(tree) = self.made(result).filter(|_| held) {
            self.accept(Unit::Goal, result.run_id, tree, result);
        }
    }
}
