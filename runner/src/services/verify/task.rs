//! The `rules` check: the run had the task file's proof, and made only changes that the file allows.
//!
//! The `task` check has compared the file's fingerprint. That is not enough, because flags can add to a
//! task without changing its fingerprint.

use std::path::{Path, PathBuf};

use terrarium_policies::steering_entry;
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
    /// The proof from `verify --proof`, which is accepted if the file has none.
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

    /// The paths that steer the proof, which the run must not have changed. Only the task file's own
    /// `scope` can allow a change to one of them; a `--scope` flag cannot.
    fn steering(&self, used: &TaskRecord) -> Result<Vec<String>> {
        let mut steering = used.steering.clone();
        // An entry may protect just one key of a file. The verifier has no content to judge that key by, so
        // if a flag put such a file in scope, the whole file is protected.
        let keyed =
            used.steering.iter().filter_map(|entry| steering_entry::keyed_glob(entry).map(str::to_owned));
        let keyed = Patterns::new(&keyed.collect::<Vec<_>>())?;
        let scope_came_from_a_flag = self.contract.task.scope.is_none();
        if scope_came_from_a_flag {
            let in_scope = used.scope.iter().flatten();
            let freed = in_scope.filter(|path| keyed.covers(path.as_bytes()));
            steering.extend(freed.map(|path| steering_entry::for_path(path.as_bytes())));
        }
        Ok(steering)
    }

    /// Compares the run's proof with the file's, and judges its changes again by the file's rules.
    pub(super) fn holds(&self, result: &RunResult) -> Result<String, String> {
        // A run of a loop's gate has the contract's fingerprint and proof, and can pass while the loop
        // still has steps or backlog items to do. Only the closing receipt shows that the loop is done.
        if self.is_of_a_loop() && result.closes.is_none() {
            return Err("the file is a loop's contract, and this is not a loop's closing receipt".to_owned());
        }
        self.check_proof(&result.task)?;
        // A run that did not succeed may have broken the rules. Its receipt is still a true record.
        if !matches!(result.verdict, Verdict::Passed | Verdict::Unproven) {
            return Ok("the proof is the task's".to_owned());
        }
        self.check_changes(result)?;
        Ok("the proof is the task's, and its `scope` and `protect` allow the changes".to_owned())
    }

    fn check_proof(&self, used: &TaskRecord) -> Result<(), String> {
        let in_file = self.contract.task.proof.as_ref();
        let from_flag = self.proof.as_ref();
        if in_file.is_some() && from_flag.is_some() && in_file != from_flag {
            return Err("--proof is not the proof of the task file".to_owned());
        }
        match (in_file.or(from_flag), used.proof.as_ref()) {
            (None, Some(proof)) => {
                return Err(format!(
                    "its proof `{proof}` came from a flag; to accept that, repeat it with --proof"
                ));
            }
            (Some(wanted), proof) if proof != Some(wanted) => {
                return Err(format!("its proof is not `{wanted}`"));
            }
            _ => {}
        }
        if self.contract.task.must_fail_first && !used.must_fail_first {
            return Err("the proof was not made to fail first".to_owned());
        }
        Ok(())
    }

    fn check_changes(&self, result: &RunResult) -> Result<(), String> {
        let mut rules = TaskRecord::default();
        rules.scope.clone_from(&self.contract.task.scope);
        rules.protect = self.contract.task.protect.clone().unwrap_or_default();
        rules.always_protected.clone_from(&result.task.always_protected);
        rules.steering = self.steering(&result.task).map_err(|error| error.message)?;

        // A loop's backlog is left out, because the `chain` check has shown that only the loop's
        // controller edited it.
        let backlog = result.closes.as_ref().and_then(|record| record.backlog.as_ref());
        let changes: Vec<_> =
            result.changes.iter().filter(|change| Some(&change.path) != backlog).cloned().collect();
        let changes = ChangeSet::try_from(changes).map_err(|error| error.to_string())?;

        let rules = Rules::new(&rules).map_err(|error| error.message)?;
        let violation = rules.judge(&changes, None).map_err(|error| error.message)?;
        match violation {
            Some(violation) => Err(violation.detail),
            None => Ok(()),
        }
    }
}
