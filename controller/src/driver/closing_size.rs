//! A closing receipt embeds the receipt of every accepted step, and no verifier reads one past a certain size.

use terrarium_receipt::{Ending, MAX_RECEIPT_BYTES, RunId, RunResult};
use terrarium_runner::{Context, Error, Result};

use super::{Entry, Loop};
use crate::machine::Halt;

/// This is for what a receipt has besides its payload, and for the lock and the tests' names inside that.
const SLACK: u64 = 2 << 20;
const IS_FULL: &str = "its closing receipt has no room for more steps";

fn in_base64(bytes: u64) -> u64 {
    bytes / 3 * 4
}

pub(super) fn fits(closing: &RunResult) -> Result<bool> {
    let payload = serde_json::to_vec(closing).cannot("encode the closing receipt")?;
    Ok(in_base64(payload.len() as u64) + SLACK / 2 <= MAX_RECEIPT_BYTES)
}

impl Loop<'_> {
    /// Ends a loop whose closing receipt might not fit after one more step, and says whether it did.
    pub(super) fn halt_if_full(&mut self) -> Result<bool> {
        let is_full = self.is_full()?;
        if is_full {
            self.record(Entry::Halted(Halt::new(Ending::Budget, IS_FULL)))?;
        }
        Ok(is_full)
    }

    pub(super) fn is_full(&self) -> Result<bool> {
        let size = |run: RunId| self.runner.store.receipt_path(run).metadata().map_or(0, |file| file.len());
        let steps: Vec<u64> = self.machine.accepted().map(|(_, run, _)| size(run)).collect();
        let (chain, next_step) = (steps.iter().sum::<u64>(), steps.iter().copied().max().unwrap_or(0));
        let gate = self.machine.gate().map_or(0, |gate| size(gate.run));
        // Besides the receipts, it lists all the changes itself.
        let overflows = |changes: u64| {
            in_base64(chain + next_step + gate) + changes + next_step + SLACK > MAX_RECEIPT_BYTES
        };
        // The steps' own lists are at least as long as that.
        if !overflows(chain) {
            return Ok(false);
        }
        let changes = self.runner.store.objects().tree(self.lock.tree)?.diff(self.machine.tree());
        Ok(overflows(in_base64(serde_json::to_vec(&changes).cannot("encode the changes")?.len() as u64)))
    }

    /// A closing receipt with only the first of the accepted steps, for a loop whose last step outgrew the guess.
    pub(super) fn shortened_closing(&self) -> Result<(RunResult, Halt)> {
        let accepted: Vec<RunId> = self.machine.accepted().map(|(_, run, _)| run).collect();
        let mut left_out = 0;
        while left_out < accepted.len() {
            left_out = (left_out * 2).clamp(1, accepted.len());
            let earlier = self.before_accepting(accepted[accepted.len() - left_out])?;
            // The steps before that one may have been accepted only together with it.
            let later = &accepted[earlier.machine.accepted().count()..];
            let halt = Halt::new(Ending::Budget, format!("{IS_FULL}; {}", self.how_to_take(later)));
            let closing = earlier.closing_result(&halt)?;
            if fits(&closing)? {
                return Ok((closing, halt));
            }
        }
        Err(Error::host("the closing receipt would be too large to verify"))
    }

    fn how_to_take(&self, later: &[RunId]) -> String {
        let ids: Vec<_> = later.iter().map(RunId::to_string).collect();
        format!("after `apply --partial`, `apply` takes each of these too, in this order: {}", ids.join(" "))
    }

    /// The loop as it was before the worker `run` had ended.
    fn before_accepting(&self, run: RunId) -> Result<Self> {
        let mut earlier = Self::unplayed(self.runner, &self.stored.id)?;
        for entry in self.entries()? {
            if matches!(entry, Entry::Ended { run: ended, .. } if ended == run) {
                break;
            }
            earlier.play(entry)?;
        }
        earlier.store_backlog()?;
        Ok(earlier)
    }
}
