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
    content::rules::Patterns,
    proof::terms::{ProofTerms, StatedTerms},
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
        let Contract { task: _, check, steps, backlog, every, attempts, max_ticks, max_time, screen: _ } =
            &self.contract;
        let has_limit = every.is_some() || attempts.is_some() || max_ticks.is_some() || max_time.is_some();
        has_limit || check.is_some() || !steps.is_empty() || backlog.is_some()
    }

    /// The terms that the file allows: its own `scope` and `protect`, with the files that the run protected.
    fn terms(&self, used: &TaskRecord) -> Result<ProofTerms> {
        let file = &self.contract.task;
        let protect = [file.protect.clone().unwrap_or_default(), file.test_terms().hidden].concat();
        let mut terms =
            ProofTerms::new(StatedTerms { scope: file.scope.clone(), protect, ..StatedTerms::default() });
        terms.protect_proof_of(&ProofTerms::of(used));

        // Only the file's own `scope` can free a steering file; a `--scope` flag cannot. The verifier has no
        // content by which to judge one key of a file, so if a flag freed such a file, all of it is protected.
        let scope_came_from_a_flag = file.scope.is_none();
        if scope_came_from_a_flag {
            let keyed = used.steering.iter().filter_map(|entry| steering_entry::keyed_glob(entry));
            let keyed = Patterns::new(&keyed.map(str::to_owned).collect::<Vec<_>>())?;
            for path in used.scope.iter().flatten().filter(|path| keyed.covers(path.as_bytes())) {
                terms.protect_as_steering(path.as_bytes());
            }
        }
        Ok(terms)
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

    pub(super) fn check_proof(&self, used: &TaskRecord) -> Result<(), String> {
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
        self.check_test_terms(used)
    }

    /// The run may have had an `expect` from a flag, and hidden more under a lock. All else is the file's.
    fn check_test_terms(&self, used: &TaskRecord) -> Result<(), String> {
        let wanted = self.contract.task.test_terms();
        let checks = [
            ("expect", used.expect >= wanted.expect && !used.failures_may_stay),
            ("tests", used.tests == wanted.tests),
            ("exempt", used.exempt == wanted.exempt),
            (
                "hidden",
                wanted.hidden.iter().all(|path| used.hidden.contains(path)) && !used.hidden_from_proof,
            ),
            ("repeat", used.repeat >= wanted.repeat),
            ("junit", used.junit == wanted.junit),
        ];
        match checks.into_iter().find(|(_, held)| !held) {
            Some((key, _)) => Err(format!("it was not held to the task's `{key}`")),
            None => Ok(()),
        }
    }

    fn check_changes(&self, result: &RunResult) -> Result<(), String> {
        // A loop's backlog is left out, because the `chain` check has shown that only the loop's
        // controller edited it.
        let backlog = result.closes.as_ref().and_then(|record| record.backlog.as_ref());
        let changes: Vec<_> =
            result.changes.iter().filter(|change| Some(&change.path) != backlog).cloned().collect();
        let changes = ChangeSet::try_from(changes).map_err(|error| error.to_string())?;

        let terms = self.terms(&result.task).map_err(|error| error.message)?;
        let violation = terms.violation(&changes, None).map_err(|error| error.message)?;
        match violation {
            Some(violation) => Err(violation.detail),
            None => Ok(()),
        }
    }
}
