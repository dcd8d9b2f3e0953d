//! One schedule: a driver whose workers, user, host and mail are all ruled by the dice.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use terrarium_controller::machine::{Action, Halt, Launch, Machine, MorePlan, Purpose, ReceiptOutcome, Unit};
use terrarium_receipt::{
    Ending, Expect, Reason, RunResult, Ticket, Tree, Verdict, VerifiedReceipt, record::Usage, sign,
};
use terrarium_runner::budget::Caps;

use crate::{
    Tally,
    api::{Api, Night},
    oracle::Oracle,
    world::{
        self, BACKLOG, Dice, FILES, GUARDS, Keys, MISHAPS, failed, holds, mishap, not_passed, passed, shell,
        write,
    },
};

/// No plan here needs nearly so many decisions.
const MOST_TURNS: usize = 250;

#[derive(Clone)]
enum Event {
    Launched(Purpose, Ticket),
    Ended(Box<VerifiedReceipt>),
    Halted(Halt),
    Resumed(Option<u32>, Timestamp),
    Capped(Caps),
}

impl Event {
    fn tell(self, machine: &mut Machine) -> Option<ReceiptOutcome> {
        match self {
            Self::Launched(purpose, ticket) => machine.launched(purpose, ticket),
            Self::Ended(receipt) => return Some(machine.ended(&receipt, None)),
            Self::Capped(caps) => machine.set_caps(caps),
            Self::Halted(halt) => machine.halt(halt),
            Self::Resumed(max_ticks, now) => machine.resume(None, max_ticks, now),
        }
        None
    }
}

/// A run that is out, and what it will come to.
struct Running {
    launch: Launch,
    result: RunResult,
}

struct Schedule<'a> {
    dice: Dice,
    keys: &'a Keys,
    tally: &'a mut Tally,
    shown: bool,
    now: Timestamp,
    locked: Machine,
    machine: Machine,
    journal: Vec<Event>,
    oracle: Oracle,
    api: Api,
    night: Night,
    running: Vec<Running>,
    /// True receipts whose tickets are used up.
    stale: Vec<(&'static str, String)>,
    /// Once it fails, it fails every run until the user resumes.
    host_is_down: bool,
}

pub(crate) fn play(seed: u64, keys: &Keys, tally: &mut Tally) {
    let (mut dice, now) = (Dice(seed), Timestamp::UNIX_EPOCH);
    let (kind, plan, tree, backlog) = world::contract(&mut dice);
    let mut more = MorePlan::default();
    more.groups_steps = !seed.is_multiple_of(4);
    let machine = Machine::with(plan.clone(), more, tree.clone(), backlog, now);
    let mut night = Night::default();
    night.cap = plan.rules.max_cost_micro_usd.or(plan.rules.max_tokens);
    let (locked, oracle, shown) = (machine.clone(), Oracle::new(plan, tree), std::env::var("SEED").is_ok());
    let (journal, running, stale, host_is_down) = Default::default();
    let mut schedule = Schedule {
        dice,
        keys,
        tally,
        shown,
        now,
        locked,
        machine,
        journal,
        oracle,
        api: Api::default(),
        night,
        running,
        stale,
        host_is_down,
    };
    schedule.count(kind);
    assert!((0..MOST_TURNS).any(|_| schedule.turn()), "it does not end");
}

impl Schedule<'_> {
    fn count(&mut self, name: &'static str) {
        *self.tally.entry(name).or_default() += 1;
        self.show(format_args!("{name}"));
    }

    fn show(&self, line: std::fmt::Arguments) {
        if self.shown {
            println!("{:>6}s {line}", self.now.as_second());
        }
    }

    fn tell(&mut self, event: Event) -> Option<ReceiptOutcome> {
        self.journal.push(event.clone());
        let outcome = event.tell(&mut self.machine);
        self.oracle.follow(&self.machine);
        outcome
    }

    /// Lets one mishap happen, perhaps, and does what the machine says. True when all is over.
    fn turn(&mut self) -> bool {
        match self.dice.below(120) {
            0..5 => self.crash(),
            5..11 => self.send_stale(),
            11..19 => self.send_false(),
            19 => drop(self.tell(Event::Halted(Halt::new(Ending::Stopped, "by the user")))),
            20 => self.host_is_down = true,
            21..25 => self.api.begin_trouble(&mut self.dice, self.now),
            _ => {}
        }
        match self.machine.next(self.now) {
            Action::Launch(launch) => self.launch(launch),
            Action::Wait(until) => {
                assert!(until > self.now, "it spins");
                let first =
                    (0..self.running.len()).min_by_key(|place| self.running[*place].result.finished_at);
                match first.filter(|place| self.running[*place].result.finished_at <= until) {
                    Some(place) => {
                        let Running { launch, result } = self.running.remove(place);
                        self.now = self.now.max(result.finished_at);
                        self.deliver(launch.purpose, &result);
                    }
                    None => self.now = until,
                }
            }
            Action::Cancel => {
                assert!(!self.running.is_empty(), "it spins");
                self.cut_short(Verdict::Cancelled, None);
            }
            Action::End(halt) => return self.end(&halt),
        }
        false
    }

    fn end(&mut self, halt: &Halt) -> bool {
        self.count(halt.reason.as_str());
        self.oracle.ended(halt.reason, &self.machine);
        self.night.ended(halt.reason, &self.machine);
        if halt.reason == Ending::GateMet && self.night.unspent_ticks > 0 {
            self.count("met-after-a-wait");
        }
        if halt.reason == Ending::GateMet && self.oracle.retried_the_baseline() {
            self.count("failed-first-on-a-retry");
        }
        if matches!(halt.reason, Ending::GateMet | Ending::Untrusted) || !self.dice.one_in(4) {
            if self.machine.backlog_text().is_some_and(|text| text.contains("[x] two")) {
                self.count("ticked-off");
            }
            return true;
        }
        self.count("resume");
        self.host_is_down = false;
        self.api.recover();
        self.night.resumed();
        // The driver writes the ending in the journal.
        self.tell(Event::Halted(halt.clone()));
        if let Some(cap) = self.night.cap.as_mut().filter(|_| self.dice.one_in(2)) {
            *cap += 10;
            let Caps { max_cost_micro_usd, max_tokens, .. } = self.machine.caps();
            let raised = Caps::new(max_cost_micro_usd.map(|_| *cap), max_tokens.map(|_| *cap));
            self.tell(Event::Capped(raised));
        }
        let budget = self.oracle.raise_budget();
        self.tell(Event::Resumed(budget, self.now));
        false
    }

    fn launch(&mut self, launch: Launch) {
        self.show(format_args!("launch {:?}", launch.purpose));
        self.oracle.launched(&launch, &self.machine);
        self.night.launched(&launch, self.now);
        match launch.purpose {
            Purpose::Reprove(_) => self.count("reproved"),
            Purpose::Recheck(_) => self.count("rechecked"),
            Purpose::Work(_) if launch.seed.is_some() => self.count("draft"),
            _ => {}
        }
        let ticket = self.dice.ticket();
        let mut result = self.run(&launch, ticket.clone());
        result.started_at = self.now;
        if matches!(launch.purpose, Purpose::Work(_)) {
            let under_way =
                self.running.iter().map(|run| run.result.spent()).fold(Usage::default(), Usage::plus);
            if let Some(trouble) = self.api.serve(&mut result, &self.machine, under_way, &mut self.dice) {
                self.count(trouble);
            }
        }
        self.tell(Event::Launched(launch.purpose, ticket));
        self.running.push(Running { launch, result });
    }

    /// What the child leaves.
    fn work(&mut self, launch: &Launch) -> Tree {
        let (dice, mut tree) =
            (&mut self.dice, launch.seed.as_ref().map_or(&launch.input, |seed| &seed.0).clone());
        match launch.purpose {
            Purpose::Work(Unit::Step(place)) => {
                write(&mut tree, FILES[place], [dice.pick(&[0, 1, 1, 2, 2, 3])])
            }
            Purpose::Work(_) | Purpose::Watch => {}
            _ => return tree,
        }
        let (is_watch, is_step) =
            (launch.purpose == Purpose::Watch, matches!(launch.purpose, Purpose::Work(Unit::Step(_))));
        for name in FILES {
            if dice.one_in(if is_step { 8 } else { 2 }) {
                write(&mut tree, name, [dice.pick(&[1, 1, 1, 2, 2, 3])]);
            }
        }
        let plan = self.machine.plan();
        if !is_watch && launch.purpose != Purpose::Work(Unit::Planning) && dice.one_in(15) {
            let forbidden =
                if plan.backlog.is_some() && dice.one_in(2) { BACKLOG } else { dice.pick(&GUARDS) };
            write(&mut tree, forbidden, "- [x] all");
        }
        tree
    }

    fn run(&mut self, launch: &Launch, ticket: Ticket) -> RunResult {
        let output = self.work(launch);
        let (plan, dice) = (self.machine.plan(), &mut self.dice);
        let proof = match launch.purpose {
            Purpose::Screen | Purpose::Work(Unit::Planning) => None,
            Purpose::Gate | Purpose::Watch => Some(shell("gate")),
            Purpose::Work(unit) | Purpose::Reprove(unit) | Purpose::Recheck(unit) => match unit {
                Unit::Step(place) => Some(shell(FILES[place])),
                _ => plan.check.clone().or(Some(shell("gate"))),
            },
        };
        let held = proof.as_ref().map(|proof| holds(proof, &output));
        let ends = self.now + Duration::from_secs(1 + dice.below(40) as u64);
        let mut result = world::run(ticket, proof, &launch.input, &output, ends);
        let is_worker = matches!(launch.purpose, Purpose::Work(_));
        if is_worker && !dice.one_in(8) {
            let status = dice.pick(&["done", "done", "done", "done", "partial", "blocked"]);
            let items = if dice.one_in(8) {
                vec![dice.pick(&["two", "three", "four (gated: keys)"])]
            } else {
                vec![]
            };
            result.handoff = json!({ "status": status, "items": items }).as_object().cloned();
        }
        let is_gate = matches!(launch.purpose, Purpose::Gate | Purpose::Watch);
        let mishap_odds = if plan.rules.must_fail_first { 3 } else { 20 };
        match held {
            _ if self.host_is_down => not_passed(result, Verdict::Error, Some(Reason::HostFailed)),
            _ if is_gate && dice.one_in(mishap_odds) => {
                let reason = dice.pick(&MISHAPS);
                self.count(reason.as_str());
                mishap(result, reason)
            }
            _ if is_worker && dice.one_in(8) => {
                not_passed(result, Verdict::Failed, Some(Reason::ChildFailed))
            }
            None => not_passed(result, Verdict::Unproven, Some(Reason::NoProof)),
            Some(true) => passed(result),
            Some(false) => failed(result),
        }
    }

    fn deliver(&mut self, purpose: Purpose, result: &RunResult) {
        self.show(format_args!("{purpose:?}: {} {:?}", result.verdict, result.reason));
        let text = sign(result, &self.keys.own).unwrap();
        let receipt = self.keys.verify(&text, &Expect::ticket(result.ticket())).unwrap();
        self.oracle.delivered(purpose, result);
        self.night.delivered(purpose, result);
        assert_eq!(self.tell(Event::Ended(receipt.into())), Some(ReceiptOutcome::Counted(purpose)));
        self.stale.push(("repeated", text));
    }

    /// Ends every run that is out. The receipt that it would have had may yet turn up.
    fn cut_short(&mut self, verdict: Verdict, reason: Option<Reason>) {
        for Running { launch, result } in std::mem::take(&mut self.running) {
            if self.dice.one_in(3) {
                self.deliver(launch.purpose, &result);
            } else {
                self.deliver(launch.purpose, &not_passed(result.clone(), verdict, reason));
                self.stale.push(("late", sign(&result, &self.keys.own).unwrap()));
            }
        }
    }

    /// Loses the machine, and builds it again from its events.
    fn crash(&mut self) {
        self.count("crash");
        if self.machine.waiting(self.now).is_some() {
            self.count("crash-in-a-wait");
        }
        let lost = std::mem::replace(&mut self.machine, self.locked.clone());
        for event in self.journal.clone() {
            event.tell(&mut self.machine);
        }
        assert_eq!(self.outline(&self.machine), self.outline(&lost), "replay came to another machine");
        self.cut_short(Verdict::Error, Some(Reason::Orphaned));
    }

    fn outline(&self, machine: &Machine) -> String {
        let next = match machine.next(self.now) {
            Action::Launch(launch) => format!("{:?} {:?}", launch.purpose, launch.seed.map(|seed| seed.1)),
            other => format!("{other:?}"),
        };
        let counts = (
            machine.chain().len(),
            machine.rejected().len(),
            machine.ticks(),
            machine.pending_runs().count(),
        );
        format!(
            "{next} {counts:?} {} {:?} {:?}",
            machine.tree().digest(),
            machine.remaining(),
            machine.usage()
        )
    }

    /// Offers a receipt that must change nothing, through a verifier that may have been told no ticket.
    fn offer(&mut self, kind: &'static str, text: &str) {
        self.count(kind);
        let ticket = self.running.first().filter(|_| self.dice.one_in(4)).map(|run| run.result.ticket());
        let Some(receipt) = self.keys.verify(text, &ticket.map(Expect::ticket).unwrap_or_default()) else {
            return;
        };
        let before = self.outline(&self.machine);
        assert_eq!(
            self.tell(Event::Ended(receipt.into())),
            Some(ReceiptOutcome::Ignored),
            "a {kind} receipt counted"
        );
        assert_eq!(self.outline(&self.machine), before, "a {kind} receipt changed something");
    }

    fn send_stale(&mut self) {
        if !self.stale.is_empty() {
            let (kind, text) = self.stale[self.dice.below(self.stale.len())].clone();
            self.offer(kind, &text);
        }
    }

    /// Sends a pass that no run earned, for a run that is out.
    fn send_false(&mut self) {
        let Some(Running { launch, result }) = self.running.last() else { return };
        let (true_one, input, mut lie) = (result.clone(), launch.input.clone(), passed(result.clone()));
        let has_child = matches!(launch.purpose, Purpose::Work(_) | Purpose::Watch | Purpose::Screen);
        lie.task.proof.get_or_insert(shell("true"));
        let (keys, other) = (self.keys, self.dice.ticket());
        let signed = |result: &RunResult| sign(result, &keys.own).unwrap();
        match self.dice.below(6) {
            0 => return self.offer("forged", &sign(&lie, &keys.stranger).unwrap()),
            1 => {
                let envelope = |result| serde_json::from_str::<Value>(&signed(result)).unwrap();
                let (mut spliced, cancelled) =
                    (envelope(&lie), not_passed(true_one, Verdict::Cancelled, None));
                spliced["signatures"] = envelope(&cancelled)["signatures"].take();
                return self.offer("tampered", &spliced.to_string());
            }
            2 => lie.run_id = other.run_id,
            3 => lie.nonce = other.nonce,
            4 => lie.task_fingerprint = terrarium_receipt::Digest::of("another task"),
            _ => return self.misdirect(lie, &input, has_child),
        }
        self.offer("foreign", &signed(&lie));
    }

    /// The right key answers the right ticket, but with a pass of another proof or on another tree.
    fn misdirect(&mut self, mut lie: RunResult, input: &Tree, has_child: bool) {
        self.count("misdirected");
        let mut elsewhere = input.clone();
        write(&mut elsewhere, "elsewhere", "");
        let run = |from: &Tree| {
            passed(world::run(lie.ticket(), lie.task.proof.clone(), from, &elsewhere, self.now))
        };
        match self.dice.below(3) {
            0 => lie = run(&elsewhere),
            1 if !has_child => lie = run(input),
            _ => lie.task.proof = Some(shell("true")),
        }
        self.running.pop();
        let receipt = self.keys.verify(&sign(&lie, &self.keys.own).unwrap(), &Expect::ticket(lie.ticket()));
        self.tell(Event::Ended(receipt.unwrap().into()));
        self.cut_short(Verdict::Cancelled, None);
        let next = self.machine.next(self.now);
        assert!(
            matches!(&next, Action::End(halt) if halt.reason == Ending::Untrusted),
            "it goes on: {next:?}"
        );
    }
}
