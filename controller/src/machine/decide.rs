//! What to do next.

use jiff::Timestamp;
use terrarium_receipt::{Ending, Tree};

use super::{Action, Halt, Launch, Machine, Purpose, Unit};

impl Machine {
    /// The one next thing to do at `now`. It is the same until an event comes, or time passes.
    pub fn next(&self, now: Timestamp) -> Action {
        let deadline = self.deadline();
        let idle = self.out.is_empty();
        let is_urgent = |halt: &&Halt| matches!(halt.reason, Ending::Stopped | Ending::Untrusted);
        if let Some(halt) = self.halt.as_ref().filter(is_urgent) {
            return if idle { Action::End(halt.clone()) } else { Action::Cancel };
        }
        let is_met = self.gate_holds() && self.nothing_is_open() && self.candidates.is_empty();
        let wants_opinion = self.plan.has_screen
            && self.second_opinion.is_none()
            && now < deadline
            && self.halt.as_ref().is_none_or(|halt| halt.reason != Ending::Error);
        if is_met && idle && self.baseline.allows_a_pass() {
            return match wants_opinion {
                true => Action::Launch(self.launch(Purpose::Screen)),
                false => Action::End(Halt::new(Ending::GateMet, "the gate holds")),
            };
        }
        if now >= deadline {
            return if idle {
                Action::End(Halt::new(Ending::Budget, "its `max_time` has passed"))
            } else {
                Action::Cancel
            };
        }
        let is_broken = self.halt.as_ref().is_some_and(|halt| halt.reason == Ending::Error);
        if let Some(purpose) = self.next_proof(now).filter(|_| !is_broken) {
            return Action::Launch(self.launch(purpose));
        }
        match self.next_tick(now) {
            Ok(purpose) => Action::Launch(self.launch(purpose)),
            Err(Pause::Until(time)) => Action::Wait(time.min(deadline)),
            // Whatever is still out may yet be accepted.
            Err(Pause::ForGood(_)) if !idle => Action::Wait(deadline),
            Err(Pause::ForGood(halt)) => Action::End(halt),
        }
    }

    /// A proof that must be run before more is decided. They run one at a time.
    fn next_proof(&self, now: Timestamp) -> Option<Purpose> {
        if self.out.values().any(|out| !matches!(out.purpose, Purpose::Work(_))) {
            return None;
        }
        if let Some(candidate) = self.candidates.front() {
            return match candidate.proved {
                None => Some(Purpose::Reprove(candidate.unit)),
                Some(_) => candidate.rechecks.first().map(|unit| Purpose::Recheck(*unit)),
            };
        }
        let gate_is_due = match self.baseline.due_at() {
            Some(time) => time <= now,
            None => self.gate_is_stale() && !self.plan.is_watch(),
        };
        (gate_is_due && self.out.is_empty()).then_some(Purpose::Gate)
    }

    fn next_tick(&self, now: Timestamp) -> Result<Purpose, Pause> {
        let ends = |reason, detail: &str| Err(Pause::ForGood(Halt::new(reason, detail)));
        if let Some(halt) = &self.halt {
            return Err(Pause::ForGood(halt.clone()));
        }
        if self.is_vacuous() {
            return ends(
                Ending::Blocked,
                "the contract sets `must_fail_first`, but its gate held before any work",
            );
        }
        if let Some(time) = self.baseline.due_at() {
            return Err(Pause::Until(if self.out.is_empty() { time } else { Timestamp::MAX }));
        }
        let ready = self.ready();
        if ready.is_empty() {
            return match self.nothing_is_open() {
                true => ends(
                    Ending::Blocked,
                    "every step is accepted, but the gate does not hold, and there is no worker",
                ),
                false => ends(Ending::Blocked, "all that is left in the backlog needs a person"),
            };
        }
        let spent = if self.plan.is_watch() { self.looks } else { self.ticks };
        if let Some(most) = self.plan.max_ticks.filter(|most| spent >= *most) {
            return ends(Ending::Budget, &format!("its `max_ticks` of {most} is spent"));
        }
        let not_before = |unit: &Unit| {
            self.attempts.get(unit).and_then(|attempts| attempts.not_before).unwrap_or(Timestamp::MIN)
        };
        match ready.iter().find(|unit| not_before(unit) <= now) {
            Some(_) if self.plan.is_watch() => Ok(Purpose::Watch),
            Some(unit) => Ok(Purpose::Work(*unit)),
            None => Err(Pause::Until(ready.iter().map(not_before).min().unwrap_or(Timestamp::MAX))),
        }
    }

    /// The units that could be handed out. Steps come first, and only they run side by side.
    fn ready(&self) -> Vec<Unit> {
        let busy = |unit| {
            self.out.values().any(|out| out.purpose == Purpose::Work(unit))
                || self.candidates.iter().any(|c| c.unit == unit)
        };
        let working = self.out.values().filter(|out| matches!(out.purpose, Purpose::Work(_))).count();
        let gate_is_out = self
            .out
            .values()
            .any(|out| matches!(out.purpose, Purpose::Gate | Purpose::Watch | Purpose::Screen));
        if gate_is_out || working >= self.plan.jobs.max(1) {
            return Vec::new();
        }
        if self.accepted_steps.len() < self.plan.steps.len() {
            let is_ready = |place: &usize| {
                let needs_are_met =
                    self.plan.steps[*place].needs.iter().all(|need| self.accepted_steps.contains(need));
                needs_are_met && !self.accepted_steps.contains(place) && !busy(Unit::Step(*place))
            };
            return (0..self.plan.steps.len()).filter(is_ready).map(Unit::Step).collect();
        }
        if !self.out.is_empty()
            || !self.candidates.is_empty()
            || !(self.plan.has_worker || self.plan.is_watch())
        {
            return Vec::new();
        }
        match &self.backlog {
            None if self.plan.backlog.is_some() => vec![Unit::Planning],
            _ if !self.nothing_is_open() => self.next_item().into_iter().collect(),
            _ => vec![Unit::Goal],
        }
    }

    /// The trees for a run with this purpose, now.
    pub(crate) fn launch(&self, purpose: Purpose) -> Launch {
        let on_state = |changes, run| self.tree.apply(changes).ok().map(|tree: Tree| (tree, run));
        let candidate = self.candidates.front();
        let (input, seed) = match purpose {
            Purpose::Work(unit) => {
                let draft = self.attempts.get(&unit).and_then(|attempts| attempts.draft.as_ref());
                (None, draft.and_then(|(changes, run)| on_state(changes, *run)))
            }
            Purpose::Reprove(_) => {
                (None, candidate.map(|c| c.worker.result()).and_then(|r| on_state(&r.changes, r.run_id)))
            }
            // The other proof's own scope has no say in these changes, so for it they are the input.
            Purpose::Recheck(_) => {
                (candidate.and_then(|c| c.proved.as_ref()).map(|(_, tree)| tree.clone()), None)
            }
            Purpose::Gate if self.gate_is_for_baseline() => (Some(self.locked_tree.clone()), None),
            Purpose::Gate | Purpose::Watch | Purpose::Screen => (None, None),
        };
        Launch { purpose, input: input.unwrap_or_else(|| self.tree.clone()), seed }
    }

    pub(crate) fn gate_holds(&self) -> bool {
        self.gate.as_ref().is_some_and(|gate| gate.held && gate.tree == self.tree.digest())
    }

    pub(super) fn gate_is_stale(&self) -> bool {
        self.gate.as_ref().is_none_or(|gate| gate.tree != self.tree.digest())
    }

    fn nothing_is_open(&self) -> bool {
        self.accepted_steps.len() == self.plan.steps.len()
            && self.backlog.as_ref().is_none_or(|backlog| backlog.open().next().is_none())
    }
}

/// Why no worker can be started now.
enum Pause {
    Until(Timestamp),
    ForGood(Halt),
}
