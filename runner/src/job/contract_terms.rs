//! What a task file or a loop's contract holds all of its work to, worked out without running it.

use std::path::Path;

use terrarium_policies::{Host, Policy};
use terrarium_receipt::{Digest, record::Command};

use super::{Options, Setting, TaskSource};
use crate::{
    Result,
    proof::terms::{ProofTerms, StatedTerms},
    spec::task::Contract,
};

pub(crate) struct ContractTerms {
    /// The file's own proof and rules. They also protect each step's files, but not a backlog.
    pub(crate) terms: ProofTerms,
    /// The file itself, followed by the task file of each step.
    pub(crate) parts: Vec<ContractPart>,
}

/// One task file of a contract.
#[derive(Debug)]
pub(crate) struct ContractPart {
    /// The name of the step, or `None` for the contract's own file.
    pub(crate) step: Option<String>,
    pub(crate) fingerprint: Digest,
    pub(crate) policy: Policy,
    /// What its own worker may not change. Another step may.
    pub(crate) protect: Vec<String>,
    /// Whether one of the policy's files is outside the source, and so not in a run's input.
    pub(crate) has_outer_policy: bool,
}

impl ContractTerms {
    /// `contract` was read from `file`, and works on `source`. `proof` is from a flag, for a file that has none.
    pub(crate) fn of(
        contract: &Contract,
        proof: Option<&Command>,
        file: &Path,
        source: &Path,
        host: &Host,
    ) -> Result<Self> {
        let (main, folder) = (&contract.task, file.parent().unwrap_or(source));
        let mut tasks = vec![(None, TaskSource { task: main.clone(), path: Some(file.to_owned()) })];
        for step in &contract.steps {
            tasks.push((Some(step.name.clone()), TaskSource::read(&folder.join(&step.task))?));
        }
        let options =
            Options { cwd: source.to_owned(), source: Some(source.to_owned()), ..Options::default() };
        let mut protect = main.protect.clone().unwrap_or_default();
        protect.extend(tasks.iter().flat_map(|(_, given)| given.task.test_terms().hidden));
        let mut terms = ProofTerms::new(StatedTerms {
            proof: main.proof.as_ref().or(proof).cloned(),
            setup: main.setup.clone(),
            timeout: main.proof_timeout,
            must_fail_first: main.must_fail_first,
            scope: main.scope.clone(),
            protect,
            tests: main.test_terms(),
        });
        let mut parts = Vec::new();
        for (step, given) in tasks {
            let Setting { source, policy, .. } = Setting::resolve(Some(&given), &options, host)?;
            for file in given.path.iter().chain(&policy.files) {
                terms.protect_file(file, &source);
            }
            let commands =
                [given.task.proof.as_ref(), given.task.setup.as_ref(), proof, contract.check.as_ref()];
            for command in commands.into_iter().flatten() {
                terms.protect_command(command, &source)?;
            }
            let has_outer_policy = policy.files.iter().any(|file| !file.starts_with(&source));
            let (fingerprint, protect) = (given.task.fingerprint, given.task.protect.unwrap_or_default());
            parts.push(ContractPart { step, fingerprint, policy, protect, has_outer_policy });
        }
        Ok(Self { terms, parts })
    }
}
