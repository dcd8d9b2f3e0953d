//! The work that one receipt stands for: a run's changes, or a loop's accepted steps.

use terrarium_receipt::{Digest, Ending, LoopRun, PublicKey, RunResult, TreePath};

use crate::{Error, Result, proof::terms::ProofTerms};

pub(super) struct Work {
    pub(super) result: RunResult,
    /// A loop's accepted steps in order, and then its gate if that was met.
    pub(super) inner: Vec<LoopRun>,
}

impl Work {
    /// `result` has been verified with `keys`.
    pub(super) fn of(result: &RunResult, keys: &[PublicKey]) -> Result<Self> {
        let inner =
            result.closes.as_ref().map(|record| record.runs(keys)).transpose().map_err(Error::untrusted)?;
        Ok(Self { result: result.clone(), inner: inner.unwrap_or_default() })
    }

    /// The receipt's own run, after those inside it.
    pub(super) fn runs(&self) -> Vec<&RunResult> {
        self.inner.iter().map(|run| &run.result).chain([&self.result]).collect()
    }

    /// The run that passed the last proof of this work. Of a loop that ended early, that is its last accepted step.
    pub(super) fn last_pass(&self) -> Option<&RunResult> {
        let is_distrusted =
            self.result.closes.as_ref().is_some_and(|record| record.reason == Ending::Untrusted);
        if self.result.passed_a_proof() {
            Some(&self.result)
        } else if is_distrusted {
            None
        } else {
            self.inner.last().map(|run| &run.result)
        }
    }

    /// The tree that the last proof saw.
    pub(super) fn proven_tree(&self) -> Option<Digest> {
        self.last_pass().map(|run| run.output_tree)
    }

    /// Whether it is one of a loop's own runs. Such a run counts only inside the loop's closing receipt.
    pub(super) fn is_part_of_a_loop(&self) -> bool {
        self.result.closes.is_none()
            && self.result.parent.as_ref().is_some_and(|parent| parent.starts_with("loop_"))
    }

    /// The file whose edits are a loop's bookkeeping, and not work.
    pub(super) fn backlog(&self) -> Option<&TreePath> {
        match &self.result.closes {
            Some(record) => record.backlog.as_ref(),
            None if self.result.child.is_none() => self.result.task.backlog.as_ref(),
            None => None,
        }
    }

    /// The terms of the last proof, for a run that is given all of the work at once.
    pub(super) fn terms(&self) -> Option<ProofTerms> {
        Some(self.terms_of(self.last_pass()?))
    }

    /// Of a loop that ended early, the other proofs that its accepted steps must still pass, each with a run that had it.
    pub(super) fn earlier_proofs(&self) -> Vec<(&RunResult, ProofTerms)> {
        let mut proofs: Vec<(&RunResult, ProofTerms)> = Vec::new();
        let Some(last) = self.terms().filter(|_| !self.result.passed_a_proof()) else { return proofs };
        for run in self.inner.iter().map(|step| &step.result) {
            let mut terms = self.terms_of(run);
            let is_known = proofs.iter().any(|(_, other)| other.runs_the_same_as(&terms));
            if terms.has_proof() && !is_known && !last.runs_the_same_as(&terms) {
                terms.drop_baseline();
                terms.drop_expectation();
                proofs.push((run, terms));
            }
        }
        proofs
    }

    fn terms_of(&self, run: &RunResult) -> ProofTerms {
        let mut terms = ProofTerms::of(&run.task);
        for step in &self.inner {
            terms.allow_all_of(&ProofTerms::of(&step.result.task));
        }
        if self.result.closes.is_some() && self.result.passed_a_proof() {
            terms.close_a_loop();
        }
        if let Some(backlog) = self.backlog() {
            terms.always_pass_over_backlog(backlog);
        }
        terms
    }
}
