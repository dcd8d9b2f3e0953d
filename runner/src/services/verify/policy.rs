//! Holding a receipt to the verifier's policy.

use std::path::Path;

use terrarium_policies::{Host, Policy};
use terrarium_receipt::{LoopRun, RunResult};

use super::{Verifier, first_few};
use crate::Result;

/// The loosest policy that a run may have had.
#[derive(Debug)]
pub struct ExpectedPolicy {
    policy: Policy,
    host: Host,
}

impl ExpectedPolicy {
    /// Loads a built-in by its name, or a file relative to `cwd`.
    pub fn read(name: &str, cwd: &Path, host: &Host) -> Result<Self> {
        Ok(Self { policy: Policy::load(name, cwd, host)?, host: host.clone() })
    }

    pub(super) fn holds(&self, result: &RunResult, verifier: &Verifier<'_>) -> Result<String, String> {
        let mut found = looser(&self.policy, result, &self.host);
        for LoopRun { step, result: run, .. } in verifier.embedded(result)? {
            let place = step.map_or("the gate".to_owned(), |name| format!("the step {name}"));
            found.extend(
                looser(&self.policy, &run, &self.host).iter().map(|line| format!("in {place}, {line}")),
            );
        }
        match found.is_empty() {
            true => Ok(format!("no looser than {}", self.policy.name)),
            false => Err(format!("looser than {}: {}", self.policy.name, first_few(found))),
        }
    }
}

/// Each way in which `run` was looser than `policy`.
pub(super) fn looser(policy: &Policy, run: &RunResult, host: &Host) -> Vec<String> {
    let mut found = policy.looser(&run.policy, &run.sandbox, host);
    if policy.read_only && run.task.scope.as_ref().is_none_or(|scope| !scope.is_empty()) {
        found.push("the run could change files".to_owned());
    }
    found
}
