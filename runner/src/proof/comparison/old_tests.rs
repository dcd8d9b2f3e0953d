//! Whether the input's tests are all still there, and pass as they were written.

use std::collections::{BTreeMap, BTreeSet};

use super::{Comparison, Fault, documented_item, function_name, owned};
use crate::proof::ledger::{Ledger, Outcome, Status};

impl Comparison {
    /// Every test of the input must pass on the new code as it was written, and still be there.
    pub(super) fn check_old_tests(&self, baseline: &Outcome, originals: &Outcome) -> Result<(), Fault> {
        let now = &self.proof.ledger;
        let mut lost = BTreeSet::new();
        let mut changed = BTreeSet::new();
        let mut renamed = Vec::new();
        let mut successors = Successors::among(self.added().into_iter().filter(|id| now.passed(id)), now);
        let failing_stems: BTreeSet<String> =
            self.failures(&originals.ledger).iter().map(|id| stem(id)).collect();
        for id in self.old_tests().into_iter().filter(|id| !self.exempt.covers(id)) {
            let held = originals.ledger.passed(id) || (originals.ledger.ran(id) && self.may_fail(id));
            let name = baseline
                .ledger
                .tests
                .get(id)
                .or(originals.ledger.tests.get(id))
                .map_or("", |test| &test.name);
            let is_movable = match documented_item(name) {
                Some(item) => self.moved_doctests.contains(item),
                None => self.moved_tests.contains(function_name(name)),
            };
            let was_moved = is_movable && baseline.ledger.passed(id);
            let is_gone_from_both = !now.tests.contains_key(id) && !originals.ledger.tests.contains_key(id);
            if now.ran(id) {
                let was_left_out = was_moved && !originals.ledger.ran(id) && originals.succeeded;
                if !held && !was_left_out {
                    changed.insert(id);
                }
            } else if now.tests.contains_key(id) {
                lost.insert(id);
            } else if originals.ledger.passed(id) {
                renamed.push(id);
            } else if is_gone_from_both && was_moved && successors.take_by_function(name) {
                // It passes in another module.
            } else if is_gone_from_both && baseline.ledger.passed(id) && successors.take_by_stem(id) {
                // Its id holds a value that differs from run to run.
                if failing_stems.contains(&stem(id)) {
                    changed.insert(id);
                }
            } else if baseline.ledger.passed(id) && originals.ledger.ran(id) && successors.take_by_stem(id) {
                // A row of a table was edited, and its values are part of its id.
                changed.insert(id);
            } else if is_gone_from_both && successors.take_by_function(name) {
                // It is in another module, and may not be the same test there.
                changed.insert(id);
            } else if is_gone_from_both && self.could_not_load(originals, id) {
                changed.insert(id);
                renamed.push(id);
            } else {
                lost.insert(id);
            }
        }
        if renamed.len() > successors.left {
            lost.extend(renamed);
        }
        if !lost.is_empty() {
            return Err(Fault::Lost(owned(lost)));
        }
        let unloaded = originals.ledger.broken.iter().filter(|suite| !self.may_fail(suite));
        changed.extend(unloaded.map(String::as_str));
        let are_unchecked = self.originals_failed_unseen(originals) || self.originals_are_partial;
        if changed.is_empty() && !are_unchecked { Ok(()) } else { Err(Fault::Changed(owned(changed))) }
    }

    /// Whether the originals failed in a way that no test's result shows, and an edit of the tests may be why.
    ///
    /// A demand for coverage also fails them, as they lack the new tests. Each edited file is then seen to pass.
    fn originals_failed_unseen(&self, originals: &Outcome) -> bool {
        if *originals == self.proof {
            return false;
        }
        let has_failed = self.check_outcome(originals).is_err();
        let files: BTreeSet<&str> = originals.ledger.tests.values().map(|test| test.file.as_str()).collect();
        let is_unseen = |path: &String| match path.rsplit_once('.') {
            // A package that does not compile reports nothing, not even beside an exempt failure.
            Some((_, "go")) => {
                !originals.succeeded
                    && !files.contains(path.rsplit_once('/').map_or("", |(folder, _)| folder))
            }
            Some((_, "rs")) => has_failed && files.is_empty(),
            _ => has_failed && !files.contains(path.as_str()),
        };
        let was_cut_short = has_failed && !originals.ledger.unfinished.is_empty() && !files.is_empty();
        was_cut_short || self.edits.edited.iter().any(is_unseen)
    }

    /// Whether the originals leave the test out because its old text does not fit the new code.
    fn could_not_load(&self, originals: &Outcome, id: &str) -> bool {
        let is_another_run = *originals != self.proof;
        is_another_run && !originals.succeeded && !originals.ledger.tests.contains_key(id)
    }

    /// The tests that the input has. A baseline that failed may not have reached them all, but the originals do.
    fn old_tests(&self) -> BTreeSet<&str> {
        let Some(baseline) = &self.baseline else { return BTreeSet::new() };
        let is_whole = baseline.succeeded && baseline.ledger.unfinished.is_empty();
        let mut old: BTreeSet<&str> = baseline.ledger.ids_that_ran().collect();
        if !is_whole {
            let originals = &self.originals.as_ref().unwrap_or(&self.proof).ledger;
            // A test whose id differs from run to run is counted once, under the id that it had at first.
            let gone =
                baseline.ledger.ids_with(Status::Passed).filter(|id| !originals.tests.contains_key(*id));
            let mut gone = Successors::among(gone, &baseline.ledger);
            let unreached = originals.ids_that_ran().filter(|id| !baseline.ledger.tests.contains_key(*id));
            old.extend(unreached.filter(|id| !gone.take_by_stem(id)));
        }
        old
    }

    /// The tests that run now, and that the input did not have.
    pub(super) fn added(&self) -> BTreeSet<&str> {
        let Some(baseline) = &self.baseline else { return BTreeSet::new() };
        let old = self.old_tests();
        let is_new = |id: &&str| !old.contains(id) && !baseline.ledger.tests.contains_key(*id);
        self.proof.ledger.ids_that_ran().filter(is_new).collect()
    }
}

/// The tests of one run that could each stand for one of another run, under another id.
struct Successors {
    by_function: BTreeMap<String, usize>,
    by_stem: BTreeMap<String, usize>,
    /// How many have taken no other's place.
    left: usize,
}

impl Successors {
    fn among<'a>(ids: impl Iterator<Item = &'a str>, ledger: &Ledger) -> Self {
        let mut this = Self { by_function: BTreeMap::new(), by_stem: BTreeMap::new(), left: 0 };
        for id in ids {
            *this.by_function.entry(function_name(&ledger.tests[id].name).to_owned()).or_default() += 1;
            *this.by_stem.entry(stem(id)).or_default() += 1;
            this.left += 1;
        }
        this
    }

    fn take_by_function(&mut self, name: &str) -> bool {
        take_one(self.by_function.get_mut(function_name(name)), &mut self.left)
    }

    fn take_by_stem(&mut self, id: &str) -> bool {
        take_one(self.by_stem.get_mut(&stem(id)), &mut self.left)
    }
}

fn take_one(count: Option<&mut usize>, left: &mut usize) -> bool {
    let Some(count) = count.filter(|count| **count > 0 && *left > 0) else { return false };
    *count -= 1;
    *left -= 1;
    true
}

/// An id without its parameters, and without the words that hold a digit, such as a time or an address.
fn stem(id: &str) -> String {
    let without_parameters = id.split('[').next().unwrap_or(id);
    let words = without_parameters.split(|c: char| !c.is_alphanumeric());
    words.filter(|word| !word.contains(|c: char| c.is_ascii_digit())).collect::<Vec<_>>().join(" ")
}
