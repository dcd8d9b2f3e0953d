//! From a worker's pass to the state. Changes get there only through [`Machine::move_state`].
//!
//! A candidate is accepted once its own proof has passed with its changes on the present state, and the
//! resulting tree has passed the proof of every accepted step and the contract's `check`. Steps may pass those
//! together, as a [group](super::group).

use terrarium_receipt::{Digest, Ending, RunId, RunResult, Tree};

use super::{Candidate, Fate, GateRun, Halt, Machine, Move, Purpose, Setback, Unit, attempt::judgement};

impl Candidate {
    pub(super) fn forget_its_proofs(&mut self) {
        self.proved = None;
        self.proved_on = None;
        self.rechecks.clear();
        self.tests.clear();
    }
}

impl Machine {
    /// Accepts or rejects candidates, in order, until one needs another run.
    pub(super) fn advance_candidates(&mut self) {
        while self.group.is_open()
            && let Some(mut candidate) = self.candidates.pop_front()
        {
            if self.reject_if_it_failed_on_the_state(&candidate) {
                continue;
            }
            if candidate.proved_on.is_some_and(|tree| tree != self.base().digest()) {
                candidate.forget_its_proofs();
            }
            let receipt = candidate.worker.clone();
            let worker = receipt.result();
            // The worker's own pass is enough, if the state has not moved since it started.
            if candidate.proved.is_none()
                && !self.plan.reprove
                && let Some(tree) = self.state_after(worker)
            {
                self.note_its_own_proof(&mut candidate, worker, tree);
            }

            if candidate.proved.is_some() && candidate.rechecks.is_empty() {
                self.accept_or_add_to_the_group(candidate);
            } else if candidate.proved.is_none()
                && let Err(conflict) = self.base().apply(&worker.changes)
            {
                if !self.group.is_empty() {
                    return self.wait_for_the_group(candidate);
                }
                let why = format!("{} was also changed by a step that was accepted meanwhile", conflict.path);
                self.reject_candidate(&candidate, self.tree.digest(), Setback { run: worker.run_id, why });
            } else {
                self.candidates.push_front(candidate);
                return;
            }
        }
    }

    /// Rejects a candidate that failed on top of a group which has since become the state, and says whether it did.
    fn reject_if_it_failed_on_the_state(&mut self, candidate: &Candidate) -> bool {
        match &candidate.failure {
            Some((_, run)) if run.input.tree != self.tree.digest() || !self.group.is_empty() => return false,
            Some((Purpose::Reprove(_), run)) => self.reject_for_its_own_proof(candidate, run),
            Some((Purpose::Recheck(Unit::NO_TEST_LOST), run)) => {
                self.reject_for_a_recheck(candidate, Unit::NO_TEST_LOST, run)
            }
            _ => return false,
        }
        true
    }

    /// In `run`, the candidate's own proof has passed on `tree`.
    fn note_its_own_proof(&self, candidate: &mut Candidate, run: &RunResult, tree: Tree) {
        let unit = candidate.unit;
        candidate.proved = Some((run.run_id, tree));
        candidate.proved_on = Some(run.input.tree);
        candidate.rechecks =
            if self.goes_into_a_group(unit) { Vec::new() } else { self.rechecks_for(unit, &[]) };
        candidate.rechecks.extend(self.may_have_lost_a_test(unit, run).then_some(Unit::NO_TEST_LOST));
        candidate.tests.extend(run.tests.clone());
    }

    /// The first candidate's own proof has been run again, with its changes on the present state.
    pub(super) fn on_reprove_run(&mut self, result: &RunResult) {
        let Some(mut candidate) = self.candidates.pop_front() else { return };
        if result.passed_a_proof()
            && let Some(tree) = self.state_after(result)
        {
            self.note_its_own_proof(&mut candidate, result, tree);
            self.candidates.push_front(candidate);
            return;
        }
        if !self.group.is_empty() {
            candidate.failure = Some((Purpose::Reprove(candidate.unit), Box::new(result.clone())));
            return self.wait_for_the_group(candidate);
        }
        self.reject_for_its_own_proof(&candidate, result);
    }

    fn reject_for_its_own_proof(&mut self, candidate: &Candidate, result: &RunResult) {
        let state_has_moved = candidate.worker.result().input.tree != result.input.tree;
        let why = if state_has_moved {
            format!("it passed alone, but not with what was accepted meanwhile: {}", result.detail)
        } else {
            format!("it passed on its worker, but not here: {}", result.detail)
        };
        self.reject_candidate(candidate, result.output_tree, Setback { run: result.run_id, why });
    }

    /// The proof of the unit `other` has been run on the first candidate's tree.
    pub(super) fn on_recheck_run(&mut self, other: Unit, result: &RunResult) {
        let Some(mut candidate) = self.candidates.pop_front() else { return };
        if result.passed_a_proof() {
            candidate.rechecks.retain(|unit| *unit != other);
            candidate.tests.extend(result.tests.clone());
            self.candidates.push_front(candidate);
        } else if self.group.is_empty() {
            self.reject_for_a_recheck(&candidate, other, result);
        } else {
            candidate.failure = Some((Purpose::Recheck(other), Box::new(result.clone())));
            self.wait_for_the_group(candidate);
        }
    }

    /// Rejects a candidate on whose tree the proof of the unit `other` has failed.
    pub(super) fn reject_for_a_recheck(&mut self, candidate: &Candidate, other: Unit, result: &RunResult) {
        let unit = candidate.unit;
        let run = result.run_id;
        if let Unit::Step(_) = other {
            let why = format!("it breaks the proof of the accepted step `{}`", self.name(other));
            if self.attempts(unit).just_broke_a_step {
                let detail = format!("twice running, `{}` was rejected: {why}", self.name(unit));
                self.halt(Halt::new(Ending::Blocked, detail));
            }
            self.reject_candidate(candidate, result.output_tree, Setback { run, why });
            self.attempts(unit).just_broke_a_step = true;
        } else {
            let why = match other {
                Unit::NO_TEST_LOST => format!("it does not keep the contract's tests: {}", result.detail),
                _ => "it does not pass the contract's `check`".to_owned(),
            };
            self.reject_candidate(candidate, result.output_tree, Setback { run, why });
            // The changes break no accepted step. They are only unfinished, so the next worker gets them.
            self.keep_draft(unit, candidate.worker.result());
        }
    }

    /// The other units whose proofs a change for `unit` must pass, if it follows the steps `before`. No command is listed twice.
    pub(super) fn rechecks_for(&self, unit: Unit, before: &[Unit]) -> Vec<Unit> {
        let accepted_steps = self.accepted_steps.iter().copied().map(Unit::Step);
        // The proof of `Unit::Goal` is the contract's `check`.
        let check = self.plan.check.is_some().then_some(Unit::Goal);
        let mut proofs = vec![self.proof_for(Purpose::Work(unit))];
        let mut others = Vec::new();
        for other in accepted_steps.chain(before.iter().copied()).chain(check) {
            let proof = self.proof_for(Purpose::Recheck(other));
            if !proofs.contains(&proof) {
                proofs.push(proof);
                others.push(other);
            }
        }
        others
    }

    /// The [base](Self::base) with the changes of `result`, if the run began from that and signed that very tree.
    pub(super) fn state_after(&self, result: &RunResult) -> Option<Tree> {
        if result.input.tree != self.base().digest() {
            return None;
        }
        let tree = self.base().apply(&result.changes).ok()?;
        (tree.digest() == result.output_tree).then_some(tree)
    }

    /// Accepts a candidate that has passed all its proofs.
    pub(super) fn accept_candidate(&mut self, Candidate { unit, worker, proved, tests, .. }: Candidate) {
        let Some((run, tree)) = proved else { return };
        let result = worker.result();
        self.move_state(unit, run, tree, result);
        self.effects.fates.push((unit, Fate::Accepted));
        self.attempts.remove(&unit);
        self.credit_tests(unit, &tests);
        if let Unit::Step(index) = unit {
            self.accepted_steps.insert(index);
        } else if !self.expects_tests()
            && self.proof_for(Purpose::Work(unit)) == self.plan.rules.proof.as_ref()
        {
            // The candidate's proof was the gate, on this very tree, so the gate need not run again.
            self.gate = Some(GateRun { run, tree: self.tree.digest(), held: true });
        }
        self.check_progress(unit, result, self.tree.digest(), judgement(result));
        self.update_backlog(unit, result);
    }

    /// Makes `tree` the state, and adds `run`, which proved it, to the chain.
    pub(super) fn move_state(&mut self, unit: Unit, run: RunId, tree: Tree, worker: &RunResult) {
        self.tree = tree;
        self.chain.push(Move::Step { unit, run, summary: worker.summary.clone() });
    }

    /// Rejects a candidate. Its unit starts afresh, because its changes do not fit the state.
    fn reject_candidate(&mut self, candidate: &Candidate, tree: Digest, setback: Setback) {
        let worker = candidate.worker.result();
        self.attempts(candidate.unit).draft = None;
        let why = setback.why.clone();
        self.reject_worker(candidate.unit, worker.run_id, setback);
        self.count_a_failure(candidate.unit, Setback { run: worker.run_id, why: why.clone() });
        self.check_progress(candidate.unit, worker, tree, why);
    }
}
