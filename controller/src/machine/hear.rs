//! What a receipt means for the loop. The state moves nowhere but in [`Machine::accept`].

use std::time::Duration;

use terrarium_receipt::{
    Basis, Change, ChangeSet, Digest, Ending, Entry, EntryKind, Reason, RunId, RunResult, Tree, Verdict,
    VerifiedReceipt, record::Limit,
};
use terrarium_runner::rules::Rules;

use super::{
    Attempts, Candidate, GateRun, Halt, Machine, Move, Purpose, Setback, Signature, Unit, handoff::Handoff,
    standing,
};
use crate::backlog::Backlog;

/// The waits before a worker that crashed is tried again. Then the loop gives up.
const BACK_OFF: [Duration; 3] = [Duration::from_secs(1), Duration::from_secs(3), Duration::from_secs(9)];

/// What became of a receipt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Heard {
    /// It answered a ticket that was out. That ticket is now used up.
    Counted(Purpose),
    /// It is late, repeated, or another loop's. Nothing has changed.
    Ignored,
}

impl Machine {
    /// A run has ended. `written` is the text that a planning worker gave the backlog file.
    pub fn ended(&mut self, receipt: &VerifiedReceipt, written: Option<String>) -> Heard {
        let result = receipt.result();
        let answers = self.out.get(&result.run_id).is_some_and(|out| out.ticket == result.ticket());
        let Some(out) = answers.then(|| self.out.remove(&result.run_id)).flatten() else {
            return Heard::Ignored;
        };
        let proved = (result.verdict, result.basis) == (Verdict::Passed, Some(Basis::Proof));
        let as_asked = result.input.tree == out.input
            && result.closes.is_none()
            && (!proved || result.task.proof.as_ref() == self.proof_for(out.purpose))
            && (!proved || out.proves.is_none_or(|tree| tree == result.output_tree));
        match out.purpose {
            _ if !as_asked => self.halt(Halt::new(
                Ending::Untrusted,
                format!("{} is not the run that was asked for", result.run_id),
            )),
            // Cut short, it says nothing of the work. The same is simply asked for again.
            _ if result.verdict == Verdict::Cancelled || result.reason == Some(Reason::Orphaned) => {
                self.rejected.extend(matches!(out.purpose, Purpose::Work(_)).then_some(result.run_id));
            }
            Purpose::Screen => self.second_opinion = Some(Handoff(result).opinion()),
            Purpose::Work(unit) => self.worked(unit, receipt, proved, written),
            Purpose::Watch if result.reason != Some(Reason::CouldNotStart) => self.watched(result, proved),
            Purpose::Gate if !is_fatal(result) => self.gate_ran(result, proved),
            Purpose::Reprove(_) | Purpose::Recheck(_) if !is_fatal(result) => {
                self.proved_again(out.purpose, result, proved)
            }
            _ => self.halt(Halt::new(Ending::Error, format!("a proof could not be run: {}", result.detail))),
        }
        self.settle();
        Heard::Counted(out.purpose)
    }

    fn gate_ran(&mut self, result: &RunResult, held: bool) {
        if self.gate.is_none() {
            self.tests_at_lock = result.proof.as_ref().and_then(|proof| proof.tests);
        }
        self.gate = Some(GateRun { run: result.run_id, tree: result.output_tree, held });
    }

    fn watched(&mut self, result: &RunResult, held: bool) {
        self.gate_ran(result, held);
        self.attempts(Unit::Goal).not_before = result.finished_at.saturating_add(self.plan.every).ok();
        if let Some(tree) = self.made(result).filter(|_| held) {
            self.accept(Unit::Goal, result.run_id, tree, result);
        }
    }

    fn worked(&mut self, unit: Unit, receipt: &VerifiedReceipt, proved: bool, written: Option<String>) {
        let result = receipt.result();
        self.handoff = result.handoff.clone().or(self.handoff.take());
        let crashed = is_crash(result);
        if !crashed {
            (self.note, self.attempts(unit).crashes, self.attempts(unit).not_before) = (None, 0, None);
        }
        if unit == Unit::Planning && !crashed {
            return self.planned(result, written);
        }
        // A step's task may be wider than its contract. The contract wins.
        let broken_rule = Rules::new(&self.plan.rules).and_then(|rules| rules.judge(&result.changes, None));
        let broken_rule = broken_rule
            .map_or_else(|error| Some(error.message), |found| found.map(|violation| violation.detail));
        if proved && broken_rule.is_none() {
            let proved = self.made(result).map(|tree| (result.run_id, tree));
            return self.candidates.push_back(Candidate {
                unit,
                worker: receipt.clone(),
                proved,
                rechecks: Vec::new(),
            });
        }
        let is_allowed =
            broken_rule.is_none() && result.violations.is_empty() && result.limit != Some(Limit::Changes);
        let old = self.attempts(unit).draft.as_ref().map(|(changes, _)| changes.clone()).unwrap_or_default();
        let moved = is_allowed && result.verdict != Verdict::Error && old != result.changes;
        if moved {
            self.attempts(unit).draft =
                Some((result.changes.clone(), result.run_id)).filter(|_| !result.changes.is_empty());
        }
        let why = broken_rule.filter(|_| proved).unwrap_or_else(|| result.detail.clone());
        self.reject(unit, result.run_id, Setback { run: result.run_id, why });
        if crashed && !moved {
            self.crashed(unit, result);
        } else {
            self.checkpoint(unit, result, result.output_tree, validation(result));
            self.set_aside_if_blocked(unit, result);
        }
    }

    fn crashed(&mut self, unit: Unit, result: &RunResult) {
        let (every, attempts) = (self.plan.every, self.attempts(unit));
        let wait =
            BACK_OFF.get(attempts.crashes as usize).filter(|_| result.reason != Some(Reason::CouldNotStart));
        attempts.crashes += 1;
        attempts.not_before = wait.and_then(|wait| result.finished_at.saturating_add(every.min(*wait)).ok());
        let times = attempts.crashes;
        self.last_signature = Some(self.signature(unit, result, result.output_tree, validation(result)));
        match (wait, result.verdict) {
            (Some(_), _) => {}
            (None, Verdict::Error) => {
                self.halt(Halt::new(Ending::Error, format!("the worker could not be run: {}", result.detail)))
            }
            (None, _) => self.halt(Halt::new(
                Ending::NoProgress,
                format!("the worker failed {times} times running: {}", result.detail),
            )),
        }
    }

    /// The controller writes the first backlog, from the worker's suggestions or else from the goal.
    fn planned(&mut self, result: &RunResult, written: Option<String>) {
        let mut backlog = Backlog::parse("# Backlog\n\n".to_owned());
        let suggested = Backlog::parse(written.unwrap_or_default());
        suggested.open().for_each(|(_, item)| backlog.add(&item.text));
        Handoff(result).new_items().for_each(|item| backlog.add(item));
        if backlog.open().next().is_none() {
            backlog.add(&self.plan.title);
        }
        self.backlog = Some(backlog);
        self.write_backlog();
        // Any work that it did besides is not lost, and not accepted either.
        let others = result.changes.iter().filter(|change| Some(&change.path) != self.plan.backlog.as_ref());
        let draft = ChangeSet::try_from(others.cloned().collect::<Vec<_>>()).ok();
        let draft = draft.filter(|changes| !changes.is_empty() && result.violations.is_empty());
        self.attempts(Unit::Item(0)).draft = draft.map(|changes| (changes, result.run_id));
    }

    fn proved_again(&mut self, purpose: Purpose, result: &RunResult, proved: bool) {
        let Some(mut candidate) = self.candidates.pop_front() else { return };
        let why = match (purpose, self.made(result)) {
            (Purpose::Reprove(_), Some(tree)) if proved => {
                (candidate.proved, candidate.rechecks) =
                    (Some((result.run_id, tree)), self.rechecks(candidate.unit));
                return self.candidates.push_front(candidate);
            }
            (Purpose::Recheck(passed), _) if proved => {
                candidate.rechecks.retain(|unit| *unit != passed);
                if candidate.rechecks.is_empty() {
                    return self.admit(candidate);
                }
                return self.candidates.push_front(candidate);
            }
            (Purpose::Recheck(Unit::Step(place)), _) => {
                let why =
                    format!("it breaks the proof of the accepted step `{}`", self.name(Unit::Step(place)));
                self.attempts(candidate.unit).breakages += 1;
                if self.attempts(candidate.unit).breakages >= 2 {
                    self.halt(Halt::new(
                        Ending::Blocked,
                        format!("twice running, `{}` was rejected: {why}", self.name(candidate.unit)),
                    ));
                }
                why
            }
            (Purpose::Recheck(_), _) => "it does not pass the contract's `check`".to_owned(),
            _ => format!("it passed alone, but not with what was accepted meanwhile: {}", result.detail),
        };
        if !matches!(purpose, Purpose::Recheck(Unit::Step(_))) {
            self.attempts(candidate.unit).breakages = 0;
        }
        self.turn_away(&candidate, result.output_tree, Setback { run: result.run_id, why });
    }

    /// Takes the first candidates as far as they go without another run.
    fn settle(&mut self) {
        let being_proved =
            self.out.values().any(|out| matches!(out.purpose, Purpose::Reprove(_) | Purpose::Recheck(_)));
        let is_new = |candidate: &mut Candidate| !being_proved && candidate.rechecks.is_empty();
        while let Some(mut candidate) = self.candidates.pop_front_if(is_new) {
            let worker = candidate.worker.result();
            // While it waited, the state may have moved, or moved back.
            candidate.proved = match candidate.proved.take() {
                Some((run, tree)) if run != worker.run_id => Some((run, tree)),
                _ => self.made(worker).map(|tree| (worker.run_id, tree)),
            };
            if candidate.proved.is_some() {
                candidate.rechecks = self.rechecks(candidate.unit);
            }
            match (&candidate.proved, self.tree.apply(&worker.changes)) {
                (Some(_), _) if candidate.rechecks.is_empty() => self.admit(candidate),
                (None, Err(conflict)) => {
                    let why =
                        format!("{} was also changed by a step that was accepted meanwhile", conflict.0);
                    self.turn_away(&candidate, self.tree.digest(), Setback { run: worker.run_id, why });
                }
                _ => return self.candidates.push_front(candidate),
            }
        }
    }

    /// The other proofs that a change for `unit` must pass, each once.
    fn rechecks(&self, unit: Unit) -> Vec<Unit> {
        let check = self.plan.check.as_ref().map(|_| Unit::Goal);
        let mut proofs = vec![self.proof_for(Purpose::Work(unit))];
        let mut is_new = |other: &Unit| {
            let proof = self.proof_for(Purpose::Recheck(*other));
            !proofs.contains(&proof) && {
                proofs.push(proof);
                true
            }
        };
        self.accepted_steps
            .iter()
            .copied()
            .map(Unit::Step)
            .chain(check)
            .filter(|other| is_new(other))
            .collect()
    }

    /// The state with the changes of `result`, if that is the tree which it was run on and signed for.
    fn made(&self, result: &RunResult) -> Option<Tree> {
        let tree = self.tree.apply(&result.changes).ok().filter(|_| result.input.tree == self.tree.digest());
        tree.filter(|tree| tree.digest() == result.output_tree)
    }

    /// Accepts a candidate that has passed all its proofs.
    fn admit(&mut self, Candidate { unit, worker, proved, .. }: Candidate) {
        let (result, Some((run, tree))) = (worker.result(), proved) else { return };
        self.accept(unit, run, tree, result);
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

    fn accept(&mut self, unit: Unit, run: RunId, tree: Tree, worker: &RunResult) {
        self.tree = tree;
        self.chain.push(Move::Step { unit, run, summary: worker.summary.clone() });
    }

    fn update_backlog(&mut self, unit: Unit, result: &RunResult) {
        let (handoff, Some(backlog)) = (Handoff(result), &mut self.backlog) else { return };
        let mut setback = None;
        if let Unit::Item(place) = unit {
            let own = backlog.item(place).map(|item| item.text.as_str());
            let is_another =
                |said: &str| own != Some(said) && backlog.open().any(|(_, item)| item.text == said);
            if standing::is_to_prepare(backlog, place) && !handoff.has_status("partial") {
                self.set_aside.insert(place, "it is prepared, and a person must finish it".to_owned());
            } else if !handoff.has_status("done") {
                setback =
                    handoff.text("status").is_none().then_some("it printed no handoff line with a `status`");
            } else if result.changes.is_empty() {
                setback = Some("it said `done`, but changed nothing");
            } else if handoff.text("item").is_some_and(is_another) {
                setback = Some("it said `done` of an item that it was not given");
            } else {
                backlog.tick_off(place);
            }
        }
        handoff.new_items().for_each(|item| backlog.add(item));
        if let Some(why) = setback {
            self.attempts(unit).setback =
                Some(Setback { run: result.run_id, why: format!("the item stays open, because {why}") });
        }
        self.set_aside_if_blocked(unit, result);
        self.write_backlog();
    }

    fn set_aside_if_blocked(&mut self, unit: Unit, result: &RunResult) {
        if let (Unit::Item(place), true) = (unit, Handoff(result).has_status("blocked")) {
            self.set_aside.insert(place, Handoff(result).obstacle());
        }
    }

    /// Puts the backlog as it now is into the state.
    fn write_backlog(&mut self) {
        let Some((path, backlog)) = self.plan.backlog.clone().zip(self.backlog.as_ref()) else { return };
        let before = self.tree.entry(path.as_bytes());
        let after = Entry {
            kind: before.map_or(EntryKind::File, |entry| entry.kind),
            digest: Digest::of(backlog.text()),
        };
        let change = Change { path, before, after: Some(after) };
        let changed =
            ChangeSet::try_from(vec![change.clone()]).ok().and_then(|changes| self.tree.apply(&changes).ok());
        if let Some(tree) = changed {
            self.chain.push(Move::Backlog { change, tree: tree.digest() });
            self.tree = tree;
        }
    }

    /// Rejects a candidate. It starts afresh, because its changes do not fit the state.
    fn turn_away(&mut self, candidate: &Candidate, tree: Digest, setback: Setback) {
        let worker = candidate.worker.result();
        self.attempts(candidate.unit).draft = None;
        self.checkpoint(candidate.unit, worker, tree, setback.why.clone());
        self.reject(candidate.unit, worker.run_id, setback);
    }

    fn reject(&mut self, unit: Unit, worker: RunId, setback: Setback) {
        self.rejected.push(worker);
        self.attempts(unit).setback = Some(setback);
    }

    fn signature(&self, unit: Unit, result: &RunResult, tree: Digest, validation: String) -> Signature {
        Signature { item: self.name(unit).to_owned(), tree, validation, blocker: Handoff(result).blocker() }
    }

    fn checkpoint(&mut self, unit: Unit, result: &RunResult, tree: Digest, validation: String) {
        let signature = self.signature(unit, result, tree, validation);
        if !self.seen.insert(signature.clone()) {
            let detail = format!(
                "`{}` came to the same tree and the same result ({}) as before",
                signature.item, signature.validation
            );
            self.halt(Halt::new(Ending::NoProgress, detail));
        }
        self.last_signature = Some(signature);
    }

    fn attempts(&mut self, unit: Unit) -> &mut Attempts {
        self.attempts.entry(unit).or_default()
    }
}

/// How a run was judged. Nothing of its output is in this, so no timestamp is.
fn validation(result: &RunResult) -> String {
    result.reason.map_or(result.verdict.to_string(), |reason| format!("{}, {reason}", result.verdict))
}

/// Whether the worker fell over, as against doing work that was found wanting.
fn is_crash(result: &RunResult) -> bool {
    result.verdict == Verdict::Error
        || matches!(result.reason, Some(Reason::ChildFailed | Reason::ClaimMissing))
}

/// Whether a proof's run says nothing of the tree. A `setup` that fails may be the tree's fault.
fn is_fatal(result: &RunResult) -> bool {
    result.reason == Some(Reason::HostFailed)
}
