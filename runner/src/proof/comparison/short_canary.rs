//! When two runs of a few tests can stand for a canary of the whole suite.
//!
//! In the first, the targets are made to fail, as in any canary, among their neighbours. In the second they are left as they are, so that
//! they call the changed code before the planted tests run, and every fixed test must pass without the rest of the suite.

use std::collections::BTreeSet;

use terrarium_receipt::record::Expectation;

use super::Comparison;
use crate::proof::ledger::{Outcome, Status, TestResult};

impl Comparison {
    /// The tests that a short canary runs, if it can do.
    ///
    /// Without progress, a pass rests on every test alike. One that is repeated is worth the whole time.
    pub(crate) fn short_canary_tests(&self) -> Option<Vec<&TestResult>> {
        let ledger = &self.proof.ledger;
        let ids: BTreeSet<&str> = self.fixed().into_iter().chain(self.canary_targets()).collect();
        let tests: Vec<_> = ids.into_iter().map(|id| ledger.tests.get(id)).collect::<Option<_>>()?;
        let fixed_are_few = self.fixed().len() * 2 <= ledger.ids_with(Status::Passed).count();
        let can_do = self.expect == Some(Expectation::Progress)
            && self.repeats_due == 0
            && fixed_are_few
            && tests.iter().all(|test| test.can_have_a_canary());
        can_do.then_some(tests)
    }

    /// The tests that share a file with a fixed one, and so are the likeliest to call the changed code. They are at most
    /// a quarter of all.
    pub(crate) fn neighbours_of_the_fixed(&self) -> Vec<&str> {
        let ledger = &self.proof.ledger;
        let fixed = self.fixed();
        let files: BTreeSet<_> =
            fixed.iter().filter_map(|id| ledger.tests.get(*id)).map(|test| &test.file).collect();
        let is_a_neighbour = |id: &&str| !fixed.contains(id) && files.contains(&ledger.tests[*id].file);
        let most = ledger.ids_with(Status::Passed).count().div_ceil(4);
        let targets = self.canary_targets();
        ledger
            .ids_with(Status::Passed)
            .filter(is_a_neighbour)
            .filter(|id| !targets.contains(id))
            .take(most)
            .collect()
    }

    /// Whether something was planted in `run`, and was seen to fail.
    pub(crate) fn shows_a_failure(&self, run: &Outcome) -> bool {
        run.ledger.planted.as_ref().is_some_and(|planted| !planted.is_empty())
            && self.check_canary(run).is_ok()
    }

    pub(crate) fn passes_the_fixed_tests(&self, run: &Outcome) -> bool {
        self.fixed().into_iter().all(|id| run.ledger.passed(id))
    }
}
