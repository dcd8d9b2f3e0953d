//! What must be true of a loop, worked out from the runs that really took place.

use std::collections::{BTreeSet, HashMap};

use terrarium_controller::machine::{Launch, Machine, Move, Plan, Purpose, Unit};
use terrarium_receipt::{ChangeSet, Digest, Ending, Reason, RunId, RunResult, Tree, Verdict};

use crate::world::{BACKLOG, MISHAPS, holds, is_rigged, shell};

pub(crate) struct Oracle {
    plan: Plan,
    first: Tree,
    state: Tree,
    /// The true passes that have been delivered, and have not moved the state yet.
    passes: HashMap<RunId, (Purpose, RunResult)>,
    /// For each unit, its workers' passes that have not been accepted.
    earned: HashMap<Unit, u32>,
    moves: usize,
    steps: BTreeSet<usize>,
    workers: u32,
    /// Items that an accepted worker, with changes, said were done.
    done: usize,
    /// The first run in which the gate ran and failed on the locked tree.
    failed_first: Option<RunId>,
    /// Runs of the gate that ended in a mishap while it had yet to fail first.
    baseline_mishaps: u32,
    /// Whether any run has ended in a way that may end the loop as `error` at once.
    saw_fatal_error: bool,
}

impl Oracle {
    pub(crate) fn new(plan: Plan, first: Tree) -> Self {
        let (passes, earned, steps) = Default::default();
        Self {
            plan,
            state: first.clone(),
            first,
            passes,
            earned,
            moves: 0,
            steps,
            workers: 0,
            done: 0,
            failed_first: None,
            baseline_mishaps: 0,
            saw_fatal_error: false,
        }
    }

    pub(crate) fn raise_budget(&mut self) -> Option<u32> {
        self.plan.max_ticks = self.plan.max_ticks.map(|most| most + 1);
        self.plan.max_ticks
    }

    pub(crate) fn retried_the_baseline(&self) -> bool {
        self.baseline_mishaps > 0
    }

    fn has_yet_to_fail_first(&self) -> bool {
        self.plan.rules.must_fail_first && self.failed_first.is_none()
    }

    pub(crate) fn launched(&mut self, launch: &Launch, machine: &Machine) {
        if self.has_yet_to_fail_first() {
            assert_eq!(launch.purpose, Purpose::Gate, "it went on before its gate had failed");
        }
        let Purpose::Work(unit) = launch.purpose else { return };
        self.workers += 1;
        assert!(Some(self.workers) <= self.plan.max_ticks, "more workers than the budget");
        let working: Vec<_> =
            machine.pending_runs().filter(|(_, purpose)| matches!(purpose, Purpose::Work(_))).collect();
        assert!(working.len() < self.plan.jobs, "more workers at once than `jobs`");
        assert!(working.iter().all(|(_, purpose)| *purpose != launch.purpose), "two workers on one unit");
        let is_of_a_step = |(purpose, _): &&(Purpose, RunResult)| {
            matches!(purpose, Purpose::Work(Unit::Step(_)) | Purpose::Reprove(Unit::Step(_)))
        };
        let mut proved = self.passes.values().filter(is_of_a_step).map(|(_, pass)| pass.output_tree);
        let input = launch.input.digest();
        assert!(
            input == self.state.digest() || proved.any(|tree| tree == input),
            "a worker's input is unproved"
        );
        assert!(!launch.seed.as_ref().is_some_and(|(tree, _)| is_rigged(tree)), "a forbidden draft");
        assert!(!machine.name(unit).contains("gated"), "a gated item was handed out");
        if let Unit::Step(place) = unit {
            assert!(self.plan.steps[place].needs.iter().all(|need| self.steps.contains(need)), "too early");
        }
    }

    /// The first true receipt of a run is about to be delivered.
    pub(crate) fn delivered(&mut self, purpose: Purpose, result: &RunResult) {
        let is_baseline = purpose == Purpose::Gate && self.has_yet_to_fail_first();
        match result.api_fault {
            Some(fault) if fault.is_temporary() => self.workers -= 1,
            Some(_) => self.saw_fatal_error = true,
            None => {}
        }
        match result.reason {
            Some(Reason::ProofFailed) if is_baseline && result.output_tree == self.first.digest() => {
                self.failed_first = Some(result.run_id);
            }
            Some(reason) if is_baseline && MISHAPS.contains(&reason) => self.baseline_mishaps += 1,
            Some(Reason::HostFailed) => self.saw_fatal_error = true,
            Some(Reason::CouldNotStart) if purpose == Purpose::Watch => self.saw_fatal_error = true,
            _ => {}
        }
        if result.verdict == Verdict::Passed {
            self.passes.insert(result.run_id, (purpose, result.clone()));
            if let Purpose::Work(unit) = purpose {
                *self.earned.entry(unit).or_default() += 1;
            }
        }
    }

    /// Follows the machine's new moves, each of which must be justified.
    pub(crate) fn follow(&mut self, machine: &Machine) {
        for step in &machine.chain()[self.moves..] {
            match step {
                Move::Step { unit, run, .. } => self.advance(*unit, *run),
                Move::Backlog { change, .. } => {
                    assert_eq!(change.path.to_string(), BACKLOG);
                    self.state =
                        self.state.apply(&ChangeSet::try_from(vec![change.clone()]).unwrap()).unwrap();
                }
            }
        }
        if machine.chain()[self.moves..].iter().any(|step| matches!(step, Move::Step { .. })) {
            let proofs = self.steps.iter().map(|place| &self.plan.steps[*place].proof);
            for proof in proofs.chain(&self.plan.check) {
                assert!(holds(proof, &self.state), "the state breaks the proof `{proof}`");
            }
        }
        self.moves = machine.chain().len();
        assert_eq!(machine.tree().digest(), self.state.digest(), "the state moved with no link");
        let file = self.state.entry(BACKLOG.as_bytes()).map(|entry| entry.digest);
        assert_eq!(machine.backlog_text().map(Digest::of), file, "the backlog is not the state's");
        let ticked = machine.backlog_text().unwrap_or_default().lines();
        let ticked: Vec<_> = ticked.filter(|line| line.contains("[x]") && !line.contains("old")).collect();
        assert!(ticked.len() <= self.done, "an item was ticked off without a pass that said `done`");
        assert!(!ticked.concat().contains("keys"), "an item that needs a person was ticked off");
    }

    fn advance(&mut self, unit: Unit, run: RunId) {
        let (purpose, result) =
            self.passes.remove(&run).expect("it advanced on a bad receipt, or twice on one");
        assert_eq!(result.input.tree, self.state.digest(), "it advanced on a proof of another state");
        self.state = self.state.apply(&result.changes).unwrap();
        assert!(!is_rigged(&self.state), "a protected file changed");
        if purpose == Purpose::Watch {
            return assert!(holds(&shell("gate"), &self.state));
        }
        let earned = self.earned.entry(unit).or_default();
        *earned = earned.checked_sub(1).expect("it advanced twice on one worker");
        match unit {
            Unit::Step(place) => assert!(self.steps.insert(place), "a step was accepted twice"),
            _ => assert!(self.plan.check.is_some() || holds(&shell("gate"), &self.state)),
        }
        assert!(result.task.proof.as_ref().is_some_and(|own| holds(own, &self.state)), "its own proof fails");
        let said_done = result.handoff.is_some_and(|handoff| handoff["status"] == "done");
        self.done += usize::from(said_done && !result.changes.is_empty());
    }

    pub(crate) fn ended(&self, reason: Ending, machine: &Machine) {
        assert_eq!(machine.pending_runs().count(), 0, "something was left running");
        assert_eq!(machine.ticks(), self.workers);
        assert_eq!(
            machine.failed_baseline(),
            self.failed_first,
            "the closing receipt would embed another run"
        );
        if reason == Ending::Error {
            assert!(self.saw_fatal_error || self.baseline_mishaps >= 3, "a passing mishap lost the loop");
        }
        if reason == Ending::GateMet {
            assert!(!self.has_yet_to_fail_first(), "gate-met, but the gate never ran and failed");
            assert!(holds(&shell("gate"), &self.state), "gate-met, but the gate does not hold");
            assert_eq!(self.steps.len(), self.plan.steps.len(), "gate-met with a step open");
            assert!(
                !machine.backlog_text().unwrap_or_default().contains("[ ]"),
                "gate-met with an item open"
            );
            let vacuous = self.plan.rules.must_fail_first && holds(&shell("gate"), &self.first);
            assert!(!vacuous, "gate-met on a gate that had to fail first");
        }
    }
}
