//! Single schedules, for rules about what is kept and retried, on which the oracle is silent.

use jiff::Timestamp;
use serde_json::json;
use terrarium_controller::machine::{Action, Halt, Launch, Machine, Plan, Purpose, StepPlan, Unit};
use terrarium_receipt::{Ending, Expect, Reason, Tree, Verdict, sign};

use crate::world::{self, BACKLOG, Dice, Keys, failed, holds, mishap, not_passed, passed, shell, write};

const NOW: Timestamp = Timestamp::UNIX_EPOCH;

struct Script(Machine, Dice, Keys);

impl Script {
    /// Lets the next run end with no word on the work.
    fn lose(&mut self, verdict: Verdict, reason: Option<Reason>) {
        let Action::Launch(launch) = self.0.next(NOW) else { panic!("no run is due") };
        let ticket = self.1.ticket();
        self.0.launched(launch.purpose, ticket.clone());
        let result = not_passed(world::run(ticket, None, &launch.input, &launch.input, NOW), verdict, reason);
        self.0.ended(&self.2.verify(&sign(&result, &self.2.own).unwrap(), &Expect::default()).unwrap(), None);
    }

    fn new(steps: &[&str], backlog: Option<&str>) -> Self {
        let step = |name: &&str| StepPlan { name: (*name).to_owned(), needs: Vec::new(), proof: shell(name) };
        let mut plan = Plan { has_worker: true, steps: steps.iter().map(step).collect(), ..Plan::default() };
        (plan.rules.proof, plan.check) = (Some(shell("gate")), Some(shell("check")));
        (plan.max_time, plan.backlog) = (std::time::Duration::MAX, backlog.map(|_| BACKLOG.parse().unwrap()));
        let mut tree = Tree::default();
        backlog.iter().for_each(|text| write(&mut tree, BACKLOG, text));
        Self(Machine::new(plan, tree, backlog.map(str::to_owned), NOW), Dice(1), Keys::new())
    }

    /// Runs proofs until a worker is due, or the loop ends.
    fn next(&mut self) -> Result<Launch, Ending> {
        match self.0.next(NOW) {
            Action::Launch(launch) if matches!(launch.purpose, Purpose::Work(_)) => Ok(launch),
            Action::Launch(launch) => {
                self.run(launch, &[], "");
                self.next()
            }
            Action::End(halt) => Err(halt.reason),
            other => panic!("{other:?}"),
        }
    }

    fn work(&mut self, edits: &[(&str, u8)], status: &str) {
        let launch = self.next().unwrap();
        self.run(launch, edits, status);
    }

    fn run(&mut self, launch: Launch, edits: &[(&str, u8)], status: &str) {
        let (ticket, proof) = (self.1.ticket(), self.0.proof_for(launch.purpose).cloned().unwrap());
        self.0.launched(launch.purpose, ticket.clone());
        let mut tree = launch.seed.map_or(launch.input.clone(), |seed| seed.0);
        edits.iter().for_each(|(name, value)| write(&mut tree, name, [*value]));
        let mut result = world::run(ticket, Some(proof.clone()), &launch.input, &tree, NOW);
        result.handoff = json!({ "status": status }).as_object().cloned();
        let result = match holds(&proof, &tree) {
            true => passed(result),
            false => failed(result),
        };
        self.0.ended(&self.2.verify(&sign(&result, &self.2.own).unwrap(), &Expect::default()).unwrap(), None);
    }
}

#[test]
fn only_two_broken_steps_running_block_the_loop() {
    let mut script = Script::new(&["a", "b"], None);
    script.work(&[("a", 1)], "");
    script.work(&[("b", 3)], "");
    script.work(&[("b", 0)], "");
    script.work(&[("b", 3), ("x", 1)], "");
    script.work(&[("b", 3), ("x", 2)], "");
    assert_eq!(script.next().err(), Some(Ending::Blocked));
}

#[test]
fn a_step_that_fails_only_the_check_is_the_next_draft() {
    let mut script = Script::new(&["b"], None);
    script.work(&[("a", 3), ("b", 1)], "");
    assert!(script.next().unwrap().seed.is_some_and(|(draft, _)| holds(&shell("b"), &draft)));
    assert!(script.0.chain().is_empty());
}

#[test]
fn resume_retries_a_blocked_item_and_not_a_prepared_one() {
    let mut script = Script::new(&[], Some("- [ ] one (prepare: keys)\n- [ ] two (prepare: keys)\n"));
    script.work(&[("a", 1)], "done");
    script.work(&[], "blocked");
    assert_eq!(script.next().err(), Some(Ending::Blocked));
    script.0.resume(None, None, NOW);
    assert_eq!(script.next().unwrap().purpose, Purpose::Work(Unit::Item(1)));
}

#[test]
fn a_ticket_cannot_be_put_out_again() {
    let mut script = Script::new(&[], None);
    script.next().unwrap();
    script.0.launched(Purpose::Work(Unit::Goal), Dice(1).ticket());
    assert_eq!(script.next().err(), Some(Ending::Untrusted));
}

#[test]
fn a_failed_host_ends_a_loop_that_was_already_ending() {
    let mut script = Script::new(&[], None);
    script.work(&[("a", 1)], "");
    script.0.halt(Halt::new(Ending::NoProgress, "again"));
    script.lose(Verdict::Error, Some(Reason::HostFailed));
    assert!(matches!(script.0.next(NOW), Action::End(halt) if halt.reason == Ending::Error));
}

#[test]
fn a_look_that_was_cut_short_is_not_the_gate_failing_first() {
    let mut plan = Plan { max_time: std::time::Duration::MAX, ..Plan::default() };
    (plan.rules.proof, plan.rules.must_fail_first) = (Some(shell("true")), true);
    let mut script = Script(Machine::new(plan, Tree::default(), None, NOW), Dice(1), Keys::new());
    script.lose(Verdict::Cancelled, None);
    assert_eq!(script.next().err(), Some(Ending::Blocked));
}

/// Version 0.1.0 took any ending of the gate for its first failure, and went on to the worker.
#[test]
fn an_old_journal_with_no_baseline_is_played_back_and_then_gets_one() {
    for (gate, ending) in [("a", Ending::GateMet), ("true", Ending::Blocked)] {
        let mut plan = Plan { has_worker: true, max_time: std::time::Duration::MAX, ..Plan::default() };
        plan.check = Some(shell("check"));
        plan.rules.proof = Some(shell(gate));
        plan.rules.must_fail_first = true;
        let locked = Tree::default();
        let mut worked = locked.clone();
        write(&mut worked, "a", [1]);
        let mut script = Script(Machine::new(plan, locked.clone(), None, NOW), Dice(1), Keys::new());

        let mut run =
            |proof, input, output| world::run(script.1.ticket(), Some(shell(proof)), input, output, NOW);
        let journal = [
            (Purpose::Gate, mishap(run(gate, &locked, &locked), Reason::SetupFailed)),
            (Purpose::Work(Unit::Goal), passed(run("check", &locked, &worked))),
            (Purpose::Gate, passed(run(gate, &worked, &worked))),
        ];
        for (purpose, result) in journal {
            script.0.launched(purpose, result.ticket());
            let receipt = script.2.verify(&sign(&result, &script.2.own).unwrap(), &Expect::default());
            script.0.ended(&receipt.unwrap(), None);
        }
        assert_eq!(script.0.tree().digest(), worked.digest());
        assert_eq!(script.next().err(), Some(ending));
        assert_eq!(script.0.failed_baseline().is_some(), ending == Ending::GateMet);
    }
}

#[test]
fn a_screen_whose_thread_panicked_is_not_started_again() {
    let mut plan =
        Plan { has_worker: true, has_screen: true, max_time: std::time::Duration::MAX, ..Plan::default() };
    plan.rules.proof = Some(shell("true"));
    let mut script = Script(Machine::new(plan, Tree::default(), None, NOW), Dice(1), Keys::new());
    let Action::Launch(gate) = script.0.next(NOW) else { panic!("the gate is due") };
    script.run(gate, &[], "");
    script.lose(Verdict::Error, Some(Reason::Orphaned));
    assert!(matches!(script.0.next(NOW), Action::Launch(launch) if launch.purpose == Purpose::Screen));
    script.0.halt(Halt::new(Ending::Error, "terrarium panicked"));
    assert!(matches!(script.0.next(NOW), Action::End(halt) if halt.reason == Ending::GateMet));
}
