//! The `policy` check: the run's sandbox was no looser than the verifier's policy.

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
    /// Loads a built-in policy by its name, or a policy file relative to `cwd`.
    pub fn read(name: &str, cwd: &Path, host: &Host) -> Result<Self> {
        Ok(Self { policy: Policy::load(name, cwd, host)?, host: host.clone() })
    }

    /// Compares the run with the policy. For a loop's closing receipt, each run inside it is compared too.
    pub(super) fn holds(&self, result: &RunResult, verifier: &Verifier<'_>) -> Result<String, String> {
        let mut findings = looser(&self.policy, result, &self.host);
        for LoopRun { step, result: run, .. } in verifier.embedded(result)? {
            let place = match step {
                Some(name) => format!("the step {name}"),
                None => "the contract's proof".to_owned(),
            };
            for finding in looser(&self.policy, &run, &self.host) {
                findings.push(format!("in {place}, {finding}"));
            }
        }
        if findings.is_empty() {
            Ok(format!("no looser than {}", self.policy.name))
        } else {
            Err(format!("looser than {}: {}", self.policy.name, first_few(findings)))
        }
    }
}

/// Lists each way in which `run` was looser than `policy`.
pub(super) fn looser(policy: &Policy, run: &RunResult, host: &Host) -> Vec<String> {
    let mut findings = policy.looser(&run.policy, &run.sandbox, host);
    // Only an empty scope forbids every change. A task with no scope may change any file.
    let was_read_only = run.task.scope.as_ref().is_some_and(|scope| scope.is_empty());
    if policy.read_only && !was_read_only {
        findings.push("the run could change files".to_owned());
    }
    findings
}
