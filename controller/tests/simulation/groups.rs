//! Many independent steps, each of which writes a file that its proof asks for.

use std::{
    collections::{HashSet, VecDeque},
    time::Duration,
};

use jiff::Timestamp;
use terrarium_controller::machine::{Action, Launch, Machine, MorePlan, Move, Plan, Purpose, StepPlan, Unit};
use terrarium_receipt::{Ending, Expect, Tree, sign};

use crate::world::{Dice, Keys, failed, passed, run, shell, write};

#[derive(Clone, Copy)]
struct Night {
    steps: usize,
    jobs: usize,
    /// How long each worker takes. Proofs take no time.
    work: Duration,
    /// The step whose first worker breaks the proof of the other one.
    breaks: Option<(usize, usize)>,
}

/// What came of a night.
struct Morning {
    runs: usize,
    reproofs: usize,
    rejected: usize,
    /// The longest that a worker's pass waited to be accepted.
    longest_wait: Duration,
}

fn holds(step: usize, tree: &Tree) -> bool {
    tree.entry(format!("done-{step}").as_bytes()).is_some()
        && tree.entry(format!("broken-{step}").as_bytes()).is_none()
}

impl Night {
    fn machine(self) -> Machine {
        let step = |number: usize| StepPlan {
            name: number.to_string(),
            needs: Vec::new(),
            proof: shell(&number.to_string()),
        };
        let mut plan = Plan {
            steps: (0..self.steps).map(step).collect(),
            jobs: self.jobs,
            max_time: Duration::from_secs(86_400),
            ..Plan::default()
        };
        plan.rules.proof = Some(shell("gate"));
        let mut more = MorePlan::default();
        more.groups_steps = true;
        Machine::with(plan, more, Tree::default(), None, Timestamp::UNIX_EPOCH)
    }

    fn play(mut self) -> Morning {
        let (mut machine, mut dice, keys) = (self.machine(), Dice(1), Keys::new());
        let (mut now, mut runs, mut longest_wait) = (Timestamp::UNIX_EPOCH, 0, Duration::ZERO);
        let mut running = VecDeque::new();
        let mut reproofs = 0;
        let mut failures = HashSet::new();
        let mut passed_at = vec![now; self.steps];
        loop {
            match machine.next(now) {
                Action::Launch(launch) => {
                    let ticket = dice.ticket();
                    machine.launched(launch.purpose, ticket.clone());
                    runs += 1;
                    reproofs += usize::from(matches!(launch.purpose, Purpose::Reprove(_)));
                    // Workers end one by one.
                    let stagger = Duration::from_secs(dice.below(self.work.as_secs() as usize + 1) as u64);
                    let takes = if let Purpose::Work(_) = launch.purpose {
                        self.work + stagger
                    } else {
                        Duration::ZERO
                    };
                    running.push_back((now + takes, ticket, launch));
                    running.make_contiguous().sort_by_key(|(end, ..)| *end);
                }
                Action::Wait(until) if running.front().is_none_or(|(end, ..)| *end > until) => now = until,
                Action::Wait(_) => {
                    let (end, ticket, launch) = running.pop_front().unwrap();
                    now = end;
                    if let Purpose::Work(Unit::Step(step)) = launch.purpose {
                        passed_at[step] = now;
                    }
                    let (output, does_hold) = self.carry_out(&launch);
                    assert!(does_hold || failures.insert((launch.purpose, output.digest())), "a second try");
                    let result =
                        run(ticket, machine.proof_for(launch.purpose).cloned(), &launch.input, &output, now);
                    let text =
                        sign(&if does_hold { passed(result) } else { failed(result) }, &keys.own).unwrap();
                    let before = machine.chain().len();
                    machine.ended(&keys.verify(&text, &Expect::default()).unwrap(), None);
                    for (place, accepted) in machine.chain().iter().enumerate() {
                        let Move::Step { unit: Unit::Step(step), .. } = accepted else {
                            panic!("{accepted:?}")
                        };
                        assert!(holds(*step, machine.tree()), "the state breaks the accepted step {step}");
                        if place >= before {
                            longest_wait =
                                longest_wait.max(now.duration_since(passed_at[*step]).unsigned_abs());
                        }
                    }
                }
                Action::Cancel => panic!("nothing was stopped"),
                Action::End(halt) => {
                    assert_eq!((halt.reason, machine.chain().len()), (Ending::GateMet, self.steps));
                    return Morning { runs, reproofs, rejected: machine.rejected().len(), longest_wait };
                }
            }
        }
    }

    /// The tree that a run ends with, and whether its proof holds there.
    fn carry_out(&mut self, launch: &Launch) -> (Tree, bool) {
        let mut tree = launch.seed.as_ref().map_or(&launch.input, |(seed, _)| seed).clone();
        if let Purpose::Work(Unit::Step(step)) = launch.purpose {
            write(&mut tree, &format!("done-{step}"), "");
            if let Some((_, victim)) = self.breaks.take_if(|(culprit, _)| *culprit == step) {
                write(&mut tree, &format!("broken-{victim}"), "");
            }
        }
        let does_hold = match launch.purpose {
            Purpose::Work(Unit::Step(step))
            | Purpose::Reprove(Unit::Step(step))
            | Purpose::Recheck(Unit::Step(step)) => holds(step, &tree),
            _ => (0..self.steps).all(|step| holds(step, &tree)),
        };
        (tree, does_hold)
    }
}

#[test]
fn independent_steps_take_at_most_five_runs_each() {
    for steps in [10, 17, 30, 33] {
        for (jobs, seconds) in [(8, 0), (8, 20), (1, 10), (2, 10)] {
            let morning = Night { steps, jobs, work: Duration::from_secs(seconds), breaks: None }.play();
            assert!(morning.runs <= 5 * steps, "{} runs for {steps} steps, {jobs} at once", morning.runs);
            assert_eq!(morning.rejected, 0);
        }
    }
}

#[test]
fn steps_that_are_done_one_after_another_are_not_proved_again() {
    let morning = Night { steps: 16, jobs: 1, work: Duration::from_secs(10), breaks: None }.play();
    assert_eq!(morning.reproofs, 0, "a worker began without the steps that had passed");
}

#[test]
fn no_step_waits_long_for_slow_workers() {
    let morning = Night { steps: 30, jobs: 2, work: Duration::from_secs(1200), breaks: None }.play();
    assert_eq!(morning.longest_wait, Duration::from_secs(600));
}

#[test]
fn of_a_group_only_the_step_at_fault_is_done_again() {
    for culprit in 9..20 {
        for victim in [0, culprit - 8] {
            let night =
                Night { steps: 20, jobs: 4, work: Duration::from_secs(5), breaks: Some((culprit, victim)) };
            assert_eq!(night.play().rejected, 1, "where {culprit} breaks {victim}");
        }
    }
}
