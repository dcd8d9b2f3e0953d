//! What to do next, and whether the loop has passed.

use jiff::Timestamp;
use terrarium_receipt::{ChangeSet, Ending, RunId, Tree};
use terrarium_runner::merge;

use super::{Action, Halt, Launch, Machine, Purpose, Unit};
use crate::backlog::Backlog;

/// Why no tick can be started now.
enum Pause {
    Until(Timestamp),
    /// None will be, unless a pending run changes that.
    ForGood(Halt),
}

impl Machine {
    /// The one next thing to do at `now`. It is the same until an event comes, or time passes.
    pub fn next(&self, now: Timestamp) -> Action {
        let deadline = self.deadline();
        let is_idle = self.pending.is_empty();
        let end_at_once = |halt: Halt| if is_idle { Action::End(halt) } else { Action::Cancel };

        if let Some(halt) = &self.halt
            && matches!(halt.reason, Ending::Stopped | Ending::Untrusted)
        {
            return end_at_once(halt.clone());
        }
        let has_failed = self.is_halted_as(Ending::Error);
        if is_idle && self.is_met() {
            let lacks_opinion = self.plan.has_screen && self.second_opinion.is_none();
            if lacks_opinion && now < deadline && !has_failed && self.cap_reached().is_none() {
                return Action::Launch(self.launch_for(Purpose::Screen));
            }
            return Action::End(Halt::gate_met());
        }
        if now >= deadline {
            let mut halt = Halt::out_of_time();
            if let Some(wait) = self.api_wait.filter(|wait| wait.until >= deadline) {
                halt.detail += &format!(" while it waited: {}", wait.fault);
            }
            return end_at_once(halt);
        }
        // A loop that is out of ticks or of progress still proves the work that it has.
        if !has_failed && let Some(purpose) = self.next_proof(now) {
            return Action::Launch(self.launch_for(purpose));
        }
        let wake_at =
            self.group.due_at().filter(|time| *time > now).map_or(deadline, |time| time.min(deadline));
        match self.next_tick(now) {
            Ok(purpose) => Action::Launch(self.launch_for(purpose)),
            Err(Pause::Until(time)) => Action::Wait(time.min(wake_at)),
            Err(Pause::ForGood(halt)) if is_idle => Action::End(halt),
            // The work of a pending run may yet be accepted.
            Err(Pause::ForGood(_)) => Action::Wait(wake_at),
        }
    }

    /// Whether the loop has passed. No loop ends as `gate-met` unless this is true, in gate mode either.
    pub(crate) fn is_met(&self) -> bool {
        self.gate_holds()
            && self.baseline.allows_a_pass()
            && self.nothing_is_open()
            && self.candidates.is_empty()
            && self.flaky.is_none()
            && !self.is_distrusted()
    }

    /// Whether the gate's last run passed, and was on the state as it is now.
    pub(crate) fn gate_holds(&self) -> bool {
        self.gate.as_ref().is_some_and(|gate| gate.held && gate.tree == self.tree.digest())
    }

    /// Whether the gate has yet to be run on the state as it is now.
    pub(super) fn gate_is_stale(&self) -> bool {
        self.gate.as_ref().is_none_or(|gate| gate.tree != self.tree.digest())
    }

    /// Whether every step is accepted, and every item of the backlog is ticked off.
    pub(super) fn nothing_is_open(&self) -> bool {
        let steps_are_done = self.accepted_steps.len() == self.plan.steps.len();
        let is_done = |backlog: &Backlog| backlog.open().next().is_none() && backlog.overlooked().is_empty();
        let items_are_done = self.backlog.as_ref().map_or(self.more.prose_plans.is_empty(), is_done);
        steps_are_done && items_are_done
    }

    /// The proof that has to be run before more is decided, if there is one. Such proofs run one at a time.
    fn next_proof(&self, now: Timestamp) -> Option<Purpose> {
        if self.pending.values().any(|run| !matches!(run.purpose, Purpose::Work(_))) {
            return None;
        }
        let has_more_workers = !self.pending.is_empty() || self.next_tick(now).is_ok();
        if let Some(recheck) = self.next_recheck_of_the_group(now, has_more_workers) {
            return Some(recheck);
        }
        if let Some(candidate) = self.candidates.front() {
            return match candidate.proved {
                None => Some(Purpose::Reprove(candidate.unit)),
                Some(_) => candidate.rechecks.first().map(|unit| Purpose::Recheck(*unit)),
            };
        }
        let gate_is_due = match self.baseline.due_at() {
            Some(time) => time <= now,
            // Under `expect` the gate costs several runs, and each tick has been held to its tests already.
            None if self.expects_tests() && self.gate.is_some() && !self.nothing_is_open() => false,
            None => self.gate_is_stale() && !self.plan.is_watch() && self.flaky.is_none(),
        };
        (gate_is_due && self.pending.is_empty()).then_some(Purpose::Gate)
    }

    /// The worker to start now or, in a watch, the next run of the gate.
    fn next_tick(&self, now: Timestamp) -> Result<Purpose, Pause> {
        if let Some(halt) = self.halt.clone().or_else(|| self.needs_a_person()) {
            return Err(Pause::ForGood(halt));
        }
        if self.is_vacuous() {
            return Err(Pause::ForGood(Halt::vacuous()));
        }
        if let Some(time) = self.baseline.due_at() {
            // While a run is pending, only its end can make the baseline due.
            return Err(Pause::Until(if self.pending.is_empty() { time } else { Timestamp::MAX }));
        }
        let ready = self.ready_units();
        if ready.is_empty() && self.nothing_is_open() {
            let detail = "every step is accepted, but the contract's proof fails, and the contract has no agent or command of its own";
            return Err(Pause::ForGood(Halt::new(Ending::Blocked, detail)));
        }
        if ready.is_empty() {
            return Err(Pause::ForGood(self.no_item_is_left()));
        }
        if let Some(halt) = self.cap_reached().or_else(|| self.ticks_spent()) {
            return Err(Pause::ForGood(halt));
        }
        if let Some(wait) = self.waiting(now) {
            return Err(Pause::Until(wait.until));
        }
        match ready.iter().find(|unit| self.earliest_start(**unit) <= now) {
            Some(_) if self.plan.is_watch() => Ok(Purpose::Watch),
            Some(unit) => Ok(Purpose::Work(*unit)),
            None => {
                let soonest = ready.iter().map(|unit| self.earliest_start(*unit)).min();
                Err(Pause::Until(soonest.unwrap_or(Timestamp::MAX)))
            }
        }
    }

    /// The ending for a loop that has used up its `max_ticks`, if this one has.
    pub(super) fn ticks_spent(&self) -> Option<Halt> {
        let most = self.plan.max_ticks?;
        let spent = if self.plan.is_watch() { self.watch_runs } else { self.ticks };
        (spent >= most).then(|| Halt::new(Ending::Budget, format!("its `max_ticks` of {most} is spent")))
    }

    fn earliest_start(&self, unit: Unit) -> Timestamp {
        self.attempts.get(&unit).and_then(|attempts| attempts.not_before).unwrap_or(Timestamp::MIN)
    }

    /// The units that could be handed to a worker. Steps come first, and only they run side by side.
    fn ready_units(&self) -> Vec<Unit> {
        let purposes = || self.pending.values().map(|run| run.purpose);
        let workers = purposes().filter(|purpose| matches!(purpose, Purpose::Work(_))).count();
        let gate_is_running =
            purposes().any(|purpose| matches!(purpose, Purpose::Gate | Purpose::Watch | Purpose::Screen));
        if gate_is_running || workers >= self.plan.jobs.max(1) {
            return Vec::new();
        }
        if self.accepted_steps.len() < self.plan.steps.len() {
            return (0..self.plan.steps.len())
                .filter(|index| self.step_is_ready(*index))
                .map(Unit::Step)
                .collect();
        }
        let is_busy = !self.pending.is_empty() || !self.candidates.is_empty();
        let has_only_steps = !self.plan.has_worker && !self.plan.is_watch();
        if is_busy || has_only_steps {
            Vec::new()
        } else if self.plan.backlog.is_some() && self.backlog.is_none() {
            vec![Unit::Planning]
        } else if self.nothing_is_open() {
            vec![Unit::Goal]
        } else {
            self.next_item().into_iter().collect()
        }
    }

    /// Whether a step is still to be done, has all that it needs, and is not being worked on or judged.
    fn step_is_ready(&self, index: usize) -> bool {
        let unit = Unit::Step(index);
        let needs_are_met =
            self.plan.steps[index].needs.iter().all(|need| self.accepted_steps.contains(need));
        let has_worker = self.pending.values().any(|run| run.purpose == Purpose::Work(unit));
        let has_candidate =
            self.candidates.iter().any(|candidate| candidate.unit == unit) || self.group.has(unit);
        needs_are_met && !self.accepted_steps.contains(&index) && !has_worker && !has_candidate
    }

    /// The input tree and the seed that a run with this purpose would get now.
    pub(crate) fn launch_for(&self, purpose: Purpose) -> Launch {
        let mut launch = Launch { purpose, input: self.tree.clone(), seed: None };
        let candidate = self.candidates.front();
        match purpose {
            Purpose::Work(unit) => {
                launch.input = self.base().clone();
                // Where other work has since changed the same file, the driver goes on to merge the lines.
                launch.seed =
                    self.draft(unit).map(|(changes, run)| (merge::by_file(self.base(), changes).tree, run));
            }
            Purpose::Reprove(_) => {
                launch.input = self.base().clone();
                let worker = candidate.map(|candidate| candidate.worker.result());
                launch.seed = worker.and_then(|worker| self.seed_from(&worker.changes, worker.run_id));
            }
            Purpose::Recheck(unit) if self.is_for_the_group(unit) => launch.input = self.base().clone(),
            Purpose::Recheck(Unit::NO_TEST_LOST) => {
                launch.input = self.base().clone();
                launch.seed =
                    candidate.and_then(|candidate| candidate.proved.clone()).map(|(run, tree)| (tree, run));
            }
            Purpose::Recheck(_) => {
                // The changes are part of the input, so that the other unit's `scope` does not judge them.
                if let Some((_, tree)) = candidate.and_then(|candidate| candidate.proved.as_ref()) {
                    launch.input = tree.clone();
                }
            }
            Purpose::Gate if self.gate_is_for_baseline() => launch.input = self.locked_tree.clone(),
            // Under `expect`, the gate judges all the work since the lock.
            Purpose::Gate if self.expects_tests() => {
                if let Some((_, last_run, _)) = self.accepted().next_back() {
                    launch.input = self.locked_tree.clone();
                    launch.seed = Some((self.tree.clone(), last_run));
                }
            }
            Purpose::Watch if self.expects_tests() => launch.input = self.locked_tree.clone(),
            Purpose::Gate | Purpose::Watch | Purpose::Screen => {}
        }
        launch
    }

    /// The base with the `changes` of `run`, unless they conflict with it.
    fn seed_from(&self, changes: &ChangeSet, run: RunId) -> Option<(Tree, RunId)> {
        let tree = self.base().apply(changes).ok()?;
        Some((tree, run))
    }
}
