//! `expect` in a loop: each accepted tick loses no test, and the gate judges the whole work against the locked tree.
//!
//! This also has the two ways in which a loop hands over to a person: a blocked worker, and a flaky proof.

use terrarium_receipt::{Ending, ItemTests, Reason, RunResult, record::TestRecord};

use super::{Halt, Machine, Purpose, Unit, handoff::Handoff};

/// The most tests that are listed for one item, of each kind.
const MOST_LISTED: usize = 20;

impl Unit {
    /// As the unit of a [`Purpose::Recheck`]: the gate's tests, of which a candidate must lose none.
    ///
    /// `Purpose` can gain no variant, and a planner has no proof of its own to recheck.
    pub const NO_TEST_LOST: Self = Self::Planning;
}

impl Machine {
    pub(super) fn expects_tests(&self) -> bool {
        self.plan.rules.expect.is_some()
    }

    /// Whether the changes of a worker on `unit` have yet to be held to the gate's tests.
    pub(super) fn may_have_lost_a_test(&self, unit: Unit, worker: &RunResult) -> bool {
        let ran_the_gate = self.proof_for(Purpose::Work(unit)) == self.plan.rules.proof.as_ref();
        self.expects_tests() && !ran_the_gate && !worker.changes.is_empty()
    }

    /// Notes the tests that accepted work on `unit` has fixed or added.
    pub(super) fn credit_tests(&mut self, unit: Unit, records: &[TestRecord]) {
        let credited = self.tests_of_units.entry(unit).or_default();
        for record in records {
            for (list, ids) in [(&mut credited.fixed, &record.fixed), (&mut credited.added, &record.added)] {
                terrarium_policies::add_new(list, ids.iter().cloned());
                list.truncate(MOST_LISTED);
            }
        }
    }

    /// Under `expect`, the tests of each step and item that is finished.
    pub(crate) fn tests_of_closed_units(&self) -> Vec<ItemTests> {
        if !self.expects_tests() {
            return Vec::new();
        }
        let named = |unit: Unit| {
            let mut tests = self.tests_of_units.get(&unit).cloned().unwrap_or_default();
            tests.name = self.name(unit).to_owned();
            tests
        };
        self.closed_units().into_iter().map(named).collect()
    }

    /// A failed repeat is final, as trying until the proof is lucky would pass anything that sometimes works.
    pub(super) fn note_if_flaky(&mut self, result: &RunResult) {
        if result.reason == Some(Reason::Flaky) {
            let halt = Halt::new(Ending::Blocked, format!("the proof is flaky: {}", result.detail));
            self.flaky = Some((result.run_id, halt));
        }
    }

    /// If a worker on the goal or on a step says that it is blocked, no further worker starts. Its work is
    /// still judged, and may yet meet the gate. A blocked item is only set aside.
    pub(super) fn note_if_blocked(&mut self, unit: Unit, result: &RunResult) {
        let holds_up_the_loop = match unit {
            Unit::Goal => true,
            Unit::Step(_) => !result.passed_a_proof(),
            Unit::Item(_) | Unit::Planning => false,
        };
        let handoff = Handoff(result);
        if holds_up_the_loop && handoff.has_status("blocked") {
            self.blocked =
                Some(Halt::new(Ending::Blocked, format!("the child is blocked: {}", handoff.why_blocked())));
        }
    }

    /// The ending that waits for a person, if there is one.
    pub(super) fn needs_a_person(&self) -> Option<Halt> {
        self.flaky.as_ref().map(|(_, halt)| halt).or(self.blocked.as_ref()).cloned()
    }
}
