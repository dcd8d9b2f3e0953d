//! Steps that are accepted together, so that the proofs of all the other steps are not run for each of them.
//!
//! Each member has passed its own proof on top of the members before it. The other proofs are run once, on the last
//! one's tree, and only then does the state move. If one fails, the group is halved until the step at fault is alone.

use std::{mem, time::Duration};

use jiff::Timestamp;
use terrarium_receipt::{RunId, RunResult, Tree};

use super::{Candidate, Machine, Purpose, Unit};

/// No step waits longer for others to join it, nor at all this near to the end of the loop's time.
const LONGEST_WAIT: Duration = Duration::from_secs(10 * 60);

#[derive(Clone, Debug, Default)]
pub(super) struct Group {
    members: Vec<Candidate>,
    /// Once it is closed, the units whose proofs its tree has still to pass.
    rechecks: Option<Vec<Unit>>,
    /// Whether the first candidate has failed on top of it, and waits to be judged again.
    holds_up_a_candidate: bool,
    /// When its first member joined.
    since: Option<Timestamp>,
}

impl Group {
    /// Whether a further step may join.
    pub(super) fn is_open(&self) -> bool {
        self.rechecks.is_none() && !self.holds_up_a_candidate
    }

    pub(super) fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub(super) fn has(&self, unit: Unit) -> bool {
        self.run_of(unit).is_some()
    }

    /// The run that proved a member.
    pub(super) fn run_of(&self, unit: Unit) -> Option<RunId> {
        let (run, _) = self.members.iter().find(|member| member.unit == unit)?.proved.as_ref()?;
        Some(*run)
    }

    /// When it stops waiting for further steps.
    pub(super) fn due_at(&self) -> Option<Timestamp> {
        self.since?.saturating_add(LONGEST_WAIT).ok()
    }
}

impl Machine {
    /// The tree that the next worker begins from, and the next candidate is judged on: the state, with the changes of the group.
    pub(super) fn base(&self) -> &Tree {
        let last = self.group.members.last().and_then(|member| member.proved.as_ref());
        last.map_or(&self.tree, |(_, tree)| tree)
    }

    /// Accepting a step may edit the backlog, which the next member's proof has not seen.
    pub(super) fn goes_into_a_group(&self, unit: Unit) -> bool {
        self.more.groups_steps && self.plan.backlog.is_none() && matches!(unit, Unit::Step(_))
    }

    /// Whether a recheck of `unit` is of the group's tree. The gate's tests are run for each member before it joins.
    pub(super) fn is_for_the_group(&self, unit: Unit) -> bool {
        !self.group.members.is_empty() && unit != Unit::NO_TEST_LOST
    }

    pub(super) fn last_of_a_closed_group(&self) -> Option<&Candidate> {
        self.group.members.last().filter(|_| self.group.rechecks.is_some())
    }

    pub(super) fn accept_or_add_to_the_group(&mut self, candidate: Candidate) {
        if !self.goes_into_a_group(candidate.unit) {
            return self.accept_candidate(candidate);
        }
        let failure = candidate.failure.clone();
        self.group.members.push(candidate);
        self.group.since = self.group.since.or(self.last_receipt_at);
        match failure {
            Some((Purpose::Recheck(other), run))
                if self.is_for_the_group(other) && run.input.tree == self.base().digest() =>
            {
                self.on_group_recheck_run(other, &run);
            }
            _ => self.accept_the_group_once_it_has_passed(),
        }
    }

    /// Holds back a candidate that has failed on top of the group, which may be the one at fault.
    pub(super) fn wait_for_the_group(&mut self, mut candidate: Candidate) {
        candidate.forget_its_proofs();
        self.candidates.push_front(candidate);
        self.group.holds_up_a_candidate = true;
    }

    fn rechecks_of_the_group(&self) -> Vec<Unit> {
        let units: Vec<_> = self.group.members.iter().map(|member| member.unit).collect();
        let all = || units.split_last().map(|(last, before)| self.rechecks_for(*last, before));
        self.group.rechecks.clone().or_else(all).unwrap_or_default()
    }

    pub(super) fn close_the_group(&mut self) {
        self.group.rechecks = Some(self.rechecks_of_the_group());
    }

    /// The next proof on the group's tree, if it is to wait for no further step.
    ///
    /// It waits until it is as large as all that is accepted, which keeps the rechecks under three for each step.
    pub(super) fn next_recheck_of_the_group(
        &self,
        now: Timestamp,
        has_more_workers: bool,
    ) -> Option<Purpose> {
        let group = &self.group;
        let is_late = group.due_at().is_some_and(|time| time <= now)
            || now.saturating_add(LONGEST_WAIT).is_ok_and(|then| then >= self.deadline());
        let mut needs = self.plan.steps.iter().flat_map(|step| &step.needs);
        let is_needed = needs.any(|need| group.has(Unit::Step(*need)));
        let is_large = group.members.len() >= self.accepted_steps.len();
        let is_complete = self.candidates.is_empty() && (is_large || is_needed || !has_more_workers);
        let is_due = !group.is_open() || is_late || is_complete;
        is_due.then(|| self.rechecks_of_the_group().first().copied().map(Purpose::Recheck))?
    }

    /// The proof of the unit `other` has been run on the group's tree.
    pub(super) fn on_group_recheck_run(&mut self, other: Unit, result: &RunResult) {
        if result.passed_a_proof() {
            self.group.rechecks.iter_mut().for_each(|rechecks| rechecks.retain(|unit| *unit != other));
            if let Some(last) = self.group.members.last_mut() {
                last.tests.extend(result.tests.clone());
            }
        } else if self.group.members.len() > 1 {
            if let Some(last) = self.group.members.last_mut() {
                last.failure = Some((Purpose::Recheck(other), Box::new(result.clone())));
            }
            self.halve_the_group(other);
        } else if let Some(only) = mem::take(&mut self.group).members.pop() {
            self.reject_for_a_recheck(&only, other, result);
        }
        self.accept_the_group_once_it_has_passed();
    }

    /// Sends the later half back. The proof of `failed` is the first that the earlier half has to pass.
    fn halve_the_group(&mut self, failed: Unit) {
        let half = self.group.members.len() / 2;
        for member in self.group.members.split_off(half).into_iter().rev() {
            self.candidates.push_front(member);
        }
        self.group.rechecks = None;
        self.close_the_group();
        self.group.rechecks.iter_mut().for_each(|rechecks| rechecks.sort_by_key(|unit| *unit != failed));
    }

    fn accept_the_group_once_it_has_passed(&mut self) {
        if self.rechecks_of_the_group().is_empty() {
            mem::take(&mut self.group).members.into_iter().for_each(|member| self.accept_candidate(member));
        }
    }
}
