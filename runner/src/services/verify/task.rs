//! Holding a receipt to a task file: the same proof, and changes that the file allows.

use std::path::{Path, PathBuf};

use terrarium_receipt::{
    ChangeSet, Digest, RunResult, Verdict,
    record::{Command, TaskRecord},
};

use crate::{
    Result,
    content::rules::{Patterns, Rules},
    spec::task::Contract,
};

/// The task that a receipt must be about.
#[derive(Clone, Debug)]
pub struct ExpectedTask {
    pub(super) path: PathBuf,
    pub(super) contract: Contract,
    /// The proof that the verifier accepts for a file that has none.
    pub(super) proof: Option<Command>,
}

impl ExpectedTask {
    /// Reads a task file or a loop's contract.
    pub fn read(path: &Path, proof: Option<String>) -> Result<Self> {
        Ok(Self { path: path.to_owned(), contract: Contract::read(path)?, proof: proof.map(Command::Shell) })
    }

    pub(super) fn fingerprint(&self) -> Digest {
        self.contract.task.fingerprint
    }

    /// Whether the file has a key that only a loop obeys.
    fn is_of_a_loop(&self) -> bool {
        let Contract { task: _, check, steps, backlog, every, max_ticks, max_time, screen } = &self.contract;
        let has_limit = every.is_some() || max_ticks.is_some() || max_time.is_some();
        has_limit || check.is_some() || !steps.is_empty() || backlog.is_some() || screen.is_some()
    }

    /// What steers the proof. Only the file's own `scope` frees any of it, never a flag's.
    fn steering(&self, used: &TaskRecord) -> Result<Vec<String>> {
        let mut steering = used.steering.clone();
        // One key of a file cannot be judged without the content, so a file that a flag freed counts whole.
        let keyed = used.steering.iter().filter_map(|entry| Some(entry.split_once('#')?.0.to_owned()));
        let keyed = Patterns::new(&keyed.collect::<Vec<_>>())?;
        let named = used.scope.iter().filter(|_| self.contract.task.scope.is_none()).flatten();
        steering.extend(named.filter(|path| keyed.covers(path.as_bytes())).cloned());
        Ok(steering)
    }

    /// The fingerprint covers the file, but flags could have added to it.
    pub(super) fn holds(&self, result: &RunResult) -> Result<String, String> {
        // A loop's gate has the contract's fingerprint and proof, and may hold while steps or items are open.
        if self.is_of_a_loop() && result.closes.is_none() {
            return Err("the file is a loop's contract, and this is not a loop's closing receipt".to_owned());
        }
        let wanted = self.contract.task.proof.as_ref().or(self.proof.as_ref());
        if self.proof.is_some() && wanted != self.proof.as_ref() {
            return Err("--proof is not the proof of the task file".to_owned());
        }
        match (wanted, &result.task.proof) {
            (None, Some(used)) => {
                return Err(format!(
                    "its proof `{used}` came from a flag; to accept that, repeat it with --proof"
                ));
            }
            (Some(wanted), used) if used.as_ref() != Some(wanted) => {
                return Err(format!("its proof is not `{wanted}`"));
            }
            _ => {}
        }
        if self.contract.task.must_fail_first && !result.task.must_fail_first {
            return Err("the proof was not made to fail first".to_owned());
        }
        // A run that says that it broke the rules is telling the truth.
        if !matches!(result.verdict, Verdict::Passed | Verdict::Unproven) {
            return Ok("the proof is the task's".to_owned());
        }
        let mut rules = TaskRecord::default();
        rules.scope.clone_from(&self.contract.task.scope);
        rules.protect = self.contract.task.protect.clone().unwrap_or_default();
        rules.always_protected.clone_from(&result.task.always_protected);
        rules.steering = self.steering(&result.task).map_err(|error| error.message)?;
        // A loop's chain shows that only its controller edited the backlog.
        let backlog = result.closes.as_ref().and_then(|record| record.backlog.as_ref());
        let changes: Vec<_> =
            result.changes.iter().filter(|change| Some(&change.path) != backlog).cloned().collect();
        let changes = ChangeSet::try_from(changes).map_err(|error| error.to_string())?;
        match Rules::new(&rules)
            .and_then(|rules| rules.judge(&changes, None))
            .map_err(|error| error.message)?
        {
            Some(violation) => Err(violation.detail),
            None => Ok("the proof is the task's, and its `scope` and `protect` allow the changes".to_owned()),
        }
    }
}
