//! Not paying for workers when it is the sandbox, and not the code, that fails the gate.

use terrarium_policies::Stage;
use terrarium_receipt::{Ending, Reason};
use terrarium_runner::{
    Result,
    run::{failed_step, failure_output},
    verify::Verifier,
};

use super::{Entry, Loop};
use crate::machine::{Halt, Purpose};

/// How much of the end of the gate's output is searched.
const SEARCHED_LINES: usize = 200;

impl Loop<'_> {
    /// Ends a loop whose gate was denied something on the locked tree, and says whether it did.
    ///
    /// This is read from the gate's output, and so may be wrong. A loop that is resumed is not asked again.
    pub(super) fn halt_if_denied(&mut self) -> Result<bool> {
        if !self.machine.is_fresh() {
            return Ok(false);
        }
        let hints = self.denials()?;
        let Some(finding) = hints.first().and_then(|hint| hint.lines().next()) else { return Ok(false) };
        let detail = format!(
            "no child was started, as the proof fails on something that the sandbox denies: {finding}"
        );
        self.record(Entry::Halted(Halt::new(Ending::Error, detail)))?;
        self.hints = hints;
        Ok(true)
    }

    fn denials(&self) -> Result<Vec<String>> {
        let Some(gate) = self.machine.gate().filter(|gate| !gate.held) else { return Ok(Vec::new()) };
        let store = &self.runner.store;
        let receipt = Verifier::stored(store, &self.runner.host, gate.run)?;
        let result = receipt.result();
        let job = self.terms.job(Purpose::Gate, self.runner, &store.loop_folder(&self.stored.id))?;
        Ok(match result.reason {
            // The tests that were denied something may be the ones that are allowed to fail.
            Some(Reason::ProofFailed) if !result.task.exempt.is_empty() => Vec::new(),
            Some(Reason::ProofFailed | Reason::SetupFailed) => {
                let Some(step) = failed_step(result) else { return Ok(Vec::new()) };
                // Tools warn of a closed network or a cache that they cannot write, and go on all the same.
                let output = failure_output(gate.run, step, store, SEARCHED_LINES);
                let errors: Vec<_> =
                    output.lines().filter(|line| !line.to_lowercase().contains("warn")).collect();
                job.advise(step.stage(), &errors.join("\n"))
            }
            Some(Reason::CouldNotStart) => {
                // A program that is only missing has no hint, and may be the one that the worker is to write.
                let diagnosis = job.exec_diagnosis(Stage::Proof, &job.setting.source);
                diagnosis.and_then(|error| Some(vec![error.message, error.hint?])).unwrap_or_default()
            }
            _ => Vec::new(),
        })
    }
}
