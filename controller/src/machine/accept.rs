//! From a worker's pass to the state. A child's changes get there only through [`Machine::accept`].

use terrarium_receipt::{Digest, Ending, RunId, RunResult, Tree};

use super::{Candidate, Fate, GateRun, Halt, Machine, Move, Purpose, Setback, Unit, attempt::validation};

impl Machine {
    /// Takes the candidates, in order, as far as they go without another run.
    pub(super) fn settle(&mut self) {
        while let Some(mut candidate) = self.candidates.pop_front() {
            let worker = candidate.worker.result();
            if let (None, Some(tree)) = (&candidate.proved, self.made(worker).filter(|_| !self.plan.reprove))
            {
                (candidate.proved, candidate.rechecks) =
                    (Some((worker.run_id, tree)), self.rechecks(candidate.unit));
            }
            match (&candidate.proved, self.tree.apply(&worker.changes)) {
                (Some(_), _) if candidate.rechecks.is_empty() => self.admit(candidate),
                (None, Err(conflict)) => {
                    let why =
                        format!("{} was also changed by a step that was accepted meanwhile", conflict.path);
                    self.turn_away(&candidate, self.tree.digest(), Setback { run: worker.run_id, why });
                }
                _ => return self.candidates.push_front(candidate),
            }
        }
    }

    /// The first candidate's own proof has been run again, on the state as it now is.
    pub(super) fn reproved(&mut self, result: &RunResult, proved: bool) {
        let Some(mut candidate) = self.candidates.pop_front() else { return };
        if let Some(tree) = self.made(result).filter(|_| proved) {
            (candidate.proved, candidate.rechecks) =
                (Some((result.run_id, tree)), self.rechecks(candidate.unit));
            return self.candidates.push_front(candidate);
        }
        let why = match candidate.worker.result().input.tree == result.input.tree {
            true => format!("it passed on its worker, but not here: {}", result.detail),
            false => format!("it passed alone, but not with what was accepted meanwhile: {}", result.detail),
        };
        self.turn_away(&candidate, result.output_tree, Setback { run: result.run_id, why });
    }

    /// The proof of `other` has been run on the first candidate's tree.
    pub(super) fn rechecked(&mut self, other: Unit, result: &RunResult, proved: bool) {
        let Some(mut candidate) = self.candidates.pop_front() else { return };
        let (unit, run) = (candidate.unit, result.run_id);
        if proved {
            candidate.rechecks.retain(|unit| *unit != other);
            self.candidates.push_front(candidate);
        } else if let Unit::Step(_) = other {
            let why = format!("it breaks the proof of the accepted step `{}`", self.name(other));
            if self.attempts(unit).just_broke_a_step {
                let detail = format!("twice running, `{}` was rejected: {why}", self.name(unit));
                self.halt(Halt::new(Ending::Blocked, detail));
            }
            self.turn_away(&candidate, result.output_tree, Setback { run, why });
            self.attempts(unit).just_broke_a_step = true;
        } else {
            let why = "it does not pass the contract's `check`".to_owned();
            self.turn_away(&candidate, result.output_tree, Setback { run, why });
            // It is at odds with nothing that was accepted: it is only unfinished.
            self.keep_draft(unit, candidate.worker.result());
        }
    }

    /// The other proofs that a change for `unit` must pass, each once.
    fn rechecks(&self, unit: Unit) -> Vec<Unit> {
        let check = self.plan.check.as_ref().map(|_| Unit::Goal);
        let (mut proofs, mut others) = (vec![self.proof_for(Purpose::Work(unit))], Vec::new());
        for other in self.accepted_steps.iter().copied().map(Unit::Step).chain(check) {
            let proof = self.proof_for(Purpose::Recheck(other));
            if !proofs.contains(&proof) {
                proofs.push(proof);
                others.push(other);
            }
        }
        others
    }

    /// The state with the changes of `result`, if that is the tree which it was run on and signed for.
    pub(super) fn made(&self, result: &RunResult) -> Option<Tree> {
        let tree = self.tree.apply(&result.changes).ok().filter(|_| result.input.tree == self.tree.digest());
        tree.filter(|tree| tree.digest() == result.output_tree)
    }

    /// Accepts a candidate that has passed all its proofs.
    fn admit(&mut self, Candidate { unit, worker, proved, .. }: Candidate) {
        let (result, Some((run, tree))) = (worker.result(), proved) else { return };
        self.accept(unit, run, tree, result);
        self.news.fates.push((unit, Fate::Accepted));
        self.attempts.remove(&unit);
        if let Unit::Step(place) = unit {
            self.accepted_steps.insert(place);
        } else if self.proof_for(Purpose::Work(unit)) == self.plan.rules.proof.as_ref() {
            // Its proof was the gate, on this very tree.
            self.gate = Some(GateRun { run, tree: self.tree.digest(), held: true });
        }
        self.checkpoint(unit, result, self.tree.digest(), validation(result));
        self.update_backlog(unit, result);
    }

    pub(super) fn accept(&mut self, unit: Unit, run: RunId, tree: Tree, worker: &RunResult) {
        self.tree = tree;
        self.chain.push(Move::Step { unit, run, summary: worker.summary.clone() });
    }

    /// Rejects a candidate. Its unit starts afresh, because its changes do not fit the state.
    fn turn_away(&mut self, candidate: &Candidate, tree: Digest, setback: Setback) {
        let worker = candidate.worker.result();
        self.attempts(candidate.unit).draft = None;
        self.checkpoint(candidate.unit, worker, tree, setback.why.clone());
        self.reject(candidate.unit, worker.run_id, setback);
    }
}
