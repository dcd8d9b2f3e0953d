//! Which tests went from failing to passing.

use std::collections::BTreeSet;

use super::{Comparison, documented_item};
use crate::proof::ledger::{Ledger, Outcome, Status};

impl Comparison {
    /// The tests that pass now and fail on the old code. An exempt test may pass by luck, so it is never one.
    pub(crate) fn fixed(&self) -> BTreeSet<&str> {
        let Some(baseline) = &self.baseline else { return BTreeSet::new() };
        let originals = self.originals.as_ref().unwrap_or(&self.proof);
        let (mut fixed, not_run) = self.failed_in(baseline, &originals.ledger);
        fixed.extend(not_run);
        let Some(regression) = &self.regression else { return fixed };

        let (failed, not_run) = self.failed_in(regression, &self.proof.ledger);
        fixed.extend(failed);
        fixed.extend(self.doctests_of_new_items(regression));
        if !self.edits.adds_substance {
            return fixed;
        }
        // New tests that do not compile on the old code take the old ones with them. Those are not fixed.
        let added = self.added();
        let is_edited = |id: &str| self.edits.edited.contains(&self.proof.ledger.tests[id].file);
        let new: Vec<&str> = not_run.iter().copied().filter(|id| added.contains(id)).collect();
        let edited: Vec<&str> = not_run.iter().copied().filter(|id| is_edited(id)).collect();
        let likeliest = [new, edited].into_iter().find(|ids| !ids.is_empty());
        fixed.extend(likeliest.unwrap_or_else(|| not_run.into_iter().collect()));
        fixed
    }

    /// Of the tests that pass in `new`: those that failed in `old`, and those that `old` failed to run.
    fn failed_in<'a>(&self, old: &Outcome, new: &'a Ledger) -> (BTreeSet<&'a str>, BTreeSet<&'a str>) {
        // A failing test may have ended the proof, and then the tests that it never reached did not fail.
        let has_no_other_cause = !old.ledger.ids_with(Status::Failed).any(|id| !self.exempt.covers(id));
        let files_that_ran: BTreeSet<&str> =
            old.ledger.tests.values().map(|test| test.file.as_str()).collect();
        let failed_to_run = |id: &str| {
            let did_not_build = !old.succeeded && !files_that_ran.contains(new.tests[id].file.as_str());
            let died = did_not_build || !old.ledger.unfinished.is_empty();
            old.ledger.is_in_broken_suite(id) || (has_no_other_cause && old.ledger.broken.is_empty() && died)
        };
        let passing = || new.ids_with(Status::Passed).filter(|id| !self.exempt.covers(id));
        let failed = passing().filter(|id| old.ledger.status(id) == Some(Status::Failed));
        let not_run = passing().filter(|id| !old.ledger.tests.contains_key(*id) && failed_to_run(id));
        (failed.collect(), not_run.collect())
    }

    /// The new doctests that the old code has no place for, as it lacks the item that they document.
    fn doctests_of_new_items(&self, regression: &Outcome) -> Vec<&str> {
        let is_of_a_new_item = |id: &&str| {
            let test = &self.proof.ledger.tests[*id];
            test.status == Status::Passed
                && !regression.ledger.tests.contains_key(*id)
                && !self.exempt.covers(id)
                && documented_item(&test.name).is_some_and(|item| self.new_items.contains(item))
        };
        self.added().into_iter().filter(is_of_a_new_item).collect()
    }

    /// Whether the only progress is of new tests that assert nothing, and merely do not load on the old code.
    pub(crate) fn progress_asserts_nothing(&self) -> bool {
        let Some(regression) = &self.regression else { return false };
        let now = &self.proof.ledger;
        !self.edits.adds_an_assertion
            && self.fixed().iter().all(|id| !regression.ledger.ran(id) && !now.tests[*id].is_a_doctest())
    }
}
