//! A loop that an agent drives. It looks when it is asked to, and no budget keeps it from passing.

use jiff::Timestamp;
use terrarium_receipt::{Ending, RunResult};

use super::{Halt, Machine, Signature, attempt::validation};

impl Machine {
    pub(super) fn record_check(&mut self, result: &RunResult) {
        let (item, validation) = (self.plan.title.clone(), validation(result));
        self.last_signature = Some(Signature { item, tree: result.output_tree, validation, blocker: None });
    }

    /// The agent was sent back to work for the last look. To stop at the same again is no progress.
    pub(crate) fn sent_back(&mut self) {
        self.seen.extend(self.last_signature.clone());
    }

    /// The budget that has run out, if one has.
    pub(crate) fn spent(&self, now: Timestamp) -> Option<Halt> {
        let ticks = self.plan.max_ticks.filter(|most| self.looks >= *most);
        let ticks = ticks.map(|most| format!("its `max_ticks` of {most} is spent"));
        let time = (now >= self.deadline()).then(|| "its `max_time` has passed".to_owned());
        ticks.or(time).map(|detail| Halt::new(Ending::Budget, detail))
    }

    /// Why there is no use in sending the agent back.
    pub(crate) fn given_up(&self, now: Timestamp) -> Option<Halt> {
        if self.is_vacuous() {
            let detail = "the contract sets `must_fail_first`, but its gate held before any work";
            return Some(Halt::new(Ending::Blocked, detail));
        }
        let repeated = self.last_signature.as_ref().filter(|last| self.seen.contains(last)).map(|last| {
            let detail =
                format!("it came to the same tree and the same result ({}) as before", last.validation);
            Halt::new(Ending::NoProgress, detail)
        });
        self.spent(now).or(repeated)
    }

    pub(crate) fn is_met(&self) -> bool {
        self.gate_holds() && self.baseline.allows_a_pass() && !self.is_distrusted()
    }
}
