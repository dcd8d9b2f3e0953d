//! What the ledgers of a run mean, and which trial is needed next. It is pure.
//!
//! [`Comparison::next`] is asked again after each trial, until it has found a fault or needs no more.

mod record;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use terrarium_receipt::record::{Expectation, Trial};

use super::{
    exempt::Exempt,
    ledger::{Ledger, Outcome, Status},
};

/// The terms that the tests are held to, and what has been run so far.
#[derive(Debug, Default)]
pub(crate) struct Comparison {
    pub(crate) expect: Option<Expectation>,
    pub(crate) exempt: Exempt,
    /// Whether what failed on the input may go on failing.
    pub(crate) failures_may_stay: bool,
    /// How many more times the proof must pass.
    pub(crate) repeats_due: usize,
    /// The runners that are known to have exited 0 if the proof did.
    pub(crate) deciding_runners: Vec<&'static str>,
    /// Whether a test or a test's data of the input was edited or deleted.
    pub(crate) old_tests_were_edited: bool,
    /// Whether a Rust file can no longer be parsed, so that its original tests could not be put back.
    pub(crate) originals_are_partial: bool,
    /// The names of Rust's inline tests that are now in another module, and otherwise the same.
    pub(crate) moved: BTreeSet<String>,
    /// The files that changed.
    pub(crate) changed_files: BTreeSet<String>,

    /// The proof on the input.
    pub(crate) baseline: Option<Outcome>,
    /// The proof on the output.
    pub(crate) proof: Outcome,
    /// What an earlier run found on that same output.
    pub(crate) earlier: Option<Outcome>,
    pub(crate) originals: Option<Outcome>,
    pub(crate) regression: Option<Outcome>,
    pub(crate) canary: Option<Outcome>,
    pub(crate) repeats: Vec<Outcome>,
}

/// Why the tests do not bear out a pass. The lists hold ids.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// The proof failed. If tests that failed before too are all that fails, they could be exempted.
    ProofFailed {
        are_old_failures: bool,
    },
    NoReport,
    /// A runner did not finish its report.
    Unfinished,
    /// The proof exited 0, although tests failed.
    Contradiction,
    /// Only exempt tests failed, but the runner stopped at one.
    StoppedEarly,
    Lost(Vec<String>),
    Changed(Vec<String>),
    NothingFixed,
    CanaryPassed,
    Flaky(Vec<String>),
}

/// What keeps the comparison from passing the work.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Obstacle {
    Needs(Trial),
    Fault(Fault),
}

impl From<Fault> for Obstacle {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl Comparison {
    /// It is `Ok` only if every trial that the terms call for has been made, and the tests bear out a pass.
    pub(crate) fn next(&self) -> Result<(), Obstacle> {
        if let Some(expect) = self.expect {
            let baseline = self.baseline.as_ref().ok_or(Fault::NoReport)?;
            self.check_against_earlier()?;
            self.check_outcome(&self.proof)?;
            let originals = self.originals.as_ref().ok_or(Obstacle::Needs(Trial::Originals))?;
            self.check_old_tests(baseline, originals)?;
            if expect == Expectation::Progress && self.fixed().is_empty() {
                let is_tried = self.regression.is_some();
                return Err(if is_tried {
                    Fault::NothingFixed.into()
                } else {
                    Obstacle::Needs(Trial::Regression)
                });
            }
            if !self.canary_targets().is_empty() {
                self.check_canary(self.canary.as_ref().ok_or(Obstacle::Needs(Trial::Canary))?)?;
            }
        } else {
            self.check_outcome(&self.proof)?;
        }
        for repeat in &self.repeats {
            self.check_repeat(repeat)?;
        }
        if self.repeats.len() < self.repeats_due { Err(Obstacle::Needs(Trial::Repeat)) } else { Ok(()) }
    }

    /// Whether the proof counts as a success although it failed, or although some test did.
    pub(crate) fn rests_on_tests(&self) -> bool {
        !self.proof.succeeded || self.proof.ledger.failing().any(|id| self.may_fail(id))
    }

    fn may_fail(&self, id: &str) -> bool {
        let failed_before = |baseline: &Outcome| {
            baseline.ledger.status(id) == Some(Status::Failed)
                || (!baseline.succeeded && !baseline.ledger.tests.contains_key(id))
        };
        self.exempt.covers(id)
            || (self.failures_may_stay && self.baseline.as_ref().is_some_and(failed_before))
    }

    /// The failures in `ledger` that count against the work.
    fn failures(&self, ledger: &Ledger) -> Vec<String> {
        ledger.failing().filter(|id| !self.may_fail(id)).map(str::to_owned).collect()
    }

    /// Holds one run of the proof to its own exit status.
    pub(crate) fn check_outcome(&self, outcome: &Outcome) -> Result<(), Fault> {
        if outcome.succeeded {
            self.check_success(&outcome.ledger)
        } else {
            self.check_failure(&outcome.ledger)
        }
    }

    /// The proof exited 0. Its reports must agree.
    fn check_success(&self, ledger: &Ledger) -> Result<(), Fault> {
        let counts = |runner: &str| self.expect.is_some() || self.deciding_runners.contains(&runner);
        if self.expect.is_some() && ledger.runners.is_empty() {
            return Err(Fault::NoReport);
        }
        if ledger.unfinished.iter().any(|runner| counts(runner)) {
            return Err(Fault::Unfinished);
        }
        let mut failures = self.failures(ledger);
        failures.retain(|id| match ledger.tests.get(id) {
            Some(test) => counts(&test.runner),
            None => ledger.runners.iter().all(|runner| counts(runner)),
        });
        if failures.is_empty() { Ok(()) } else { Err(Fault::Contradiction) }
    }

    /// The proof did not exit 0. That stands, unless tests that may fail account for it.
    fn check_failure(&self, ledger: &Ledger) -> Result<(), Fault> {
        let failures = self.failures(ledger);
        let failed_before = self.baseline.as_ref().is_some_and(|baseline| !baseline.succeeded);
        if failures.is_empty() && self.failures_may_stay && failed_before {
            return Ok(());
        }
        if !failures.is_empty() || ledger.failing().next().is_none() {
            let before: BTreeSet<&str> = self.baseline.iter().flat_map(|run| run.ledger.failing()).collect();
            let are_all_old = failures.iter().all(|id| before.contains(id.as_str()));
            return Err(Fault::ProofFailed { are_old_failures: are_all_old && !failures.is_empty() });
        }
        if !ledger.unfinished.is_empty() {
            return Err(Fault::Unfinished);
        }
        if ledger.stopped_early { Err(Fault::StoppedEarly) } else { Ok(()) }
    }

    /// A test that passed on this very tree in an earlier run, and fails now, has failed a repeat.
    fn check_against_earlier(&self) -> Result<(), Fault> {
        let Some(earlier) = &self.earlier else { return Ok(()) };
        let mut flaky = self.failures(&self.proof.ledger);
        flaky.retain(|id| earlier.ledger.passed(id));
        if flaky.is_empty() { Ok(()) } else { Err(Fault::Flaky(flaky)) }
    }

    /// Every test of the input must pass on the new code as it was written, and still be there.
    fn check_old_tests(&self, baseline: &Outcome, originals: &Outcome) -> Result<(), Fault> {
        let now = &self.proof.ledger;
        let mut lost = BTreeSet::new();
        let mut changed = BTreeSet::new();
        let mut renamed = Vec::new();
        let mut successors = Successors::among(self.added().into_iter().filter(|id| now.passed(id)), now);
        for id in self.old_tests().into_iter().filter(|id| !self.exempt.covers(id)) {
            let held = originals.ledger.passed(id) || (originals.ledger.ran(id) && self.may_fail(id));
            let name = baseline
                .ledger
                .tests
                .get(id)
                .or(originals.ledger.tests.get(id))
                .map_or("", |test| &test.name);
            let was_moved = self.moved.contains(function_name(name));
            let is_gone_from_both = !now.tests.contains_key(id) && !originals.ledger.tests.contains_key(id);
            if now.ran(id) {
                if !held && !(was_moved && !originals.ledger.ran(id)) {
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
        let edited_to_compile =
            originals.did_not_compile() && self.old_tests_were_edited && !self.proof.did_not_compile();
        let are_unchecked = edited_to_compile || self.originals_are_partial;
        if changed.is_empty() && !are_unchecked { Ok(()) } else { Err(Fault::Changed(owned(changed))) }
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
            old.extend(self.originals.as_ref().unwrap_or(&self.proof).ledger.ids_that_ran());
        }
        old
    }

    /// The tests that run now, and that the input did not have.
    fn added(&self) -> BTreeSet<&str> {
        let Some(baseline) = &self.baseline else { return BTreeSet::new() };
        let old = self.old_tests();
        let is_new = |id: &&str| !old.contains(id) && !baseline.ledger.tests.contains_key(*id);
        self.proof.ledger.ids_that_ran().filter(is_new).collect()
    }

    /// The tests that pass now and fail on the old code. An exempt test may pass by luck, so it is never one.
    pub(crate) fn fixed(&self) -> BTreeSet<&str> {
        let Some(baseline) = &self.baseline else { return BTreeSet::new() };
        let originals = self.originals.as_ref().unwrap_or(&self.proof);
        let (mut fixed, not_run) = self.failed_in(baseline, &originals.ledger);
        fixed.extend(not_run);
        fixed.extend(self.moved_and_fixed(baseline));
        let Some(regression) = &self.regression else { return fixed };

        let (failed, not_run) = self.failed_in(regression, &self.proof.ledger);
        fixed.extend(failed);
        // New tests that do not compile on the old code take the old ones with them. Those are not fixed.
        let added = self.added();
        let is_edited = |id: &str| self.changed_files.contains(&self.proof.ledger.tests[id].file);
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

    /// The inline tests that failed in one module, and pass unchanged in another.
    fn moved_and_fixed(&self, baseline: &Outcome) -> Vec<&str> {
        let failed = baseline
            .ledger
            .tests
            .iter()
            .filter(|(id, test)| test.status == Status::Failed && !self.exempt.covers(id));
        let names: BTreeSet<&str> = failed.map(|(_, test)| function_name(&test.name)).collect();
        let now = &self.proof.ledger;
        let is_fixed = |id: &&str| {
            let name = function_name(&now.tests[*id].name);
            self.moved.contains(name) && names.contains(name) && !baseline.ledger.passed(id)
        };
        now.ids_with(Status::Passed).filter(is_fixed).collect()
    }

    /// The passing tests beside which canaries are to be planted: first those that the pass rests on.
    pub(crate) fn canary_targets(&self) -> Vec<&str> {
        const MOST_TARGETS: usize = 8;
        let now = &self.proof.ledger;
        let can_be_planted_by =
            |id: &&str| now.passed(id) && now.tests[*id].runner != "junit" && !now.tests[*id].is_a_doctest();
        let mut targets: Vec<&str> = self.fixed().into_iter().filter(can_be_planted_by).collect();
        targets.truncate(MOST_TARGETS);
        let mut files: BTreeSet<&str> = targets.iter().map(|id| now.tests[*id].file.as_str()).collect();
        for id in self.added().into_iter().chain(now.ids_with(Status::Passed)).filter(can_be_planted_by) {
            if targets.len() < MOST_TARGETS && files.insert(&now.tests[id].file) {
                targets.push(id);
            }
        }
        targets
    }

    /// No planted test may pass, and one must be seen to fail. A runner may stop at the first.
    fn check_canary(&self, canary: &Outcome) -> Result<(), Fault> {
        let ledger = &canary.ledger;
        let Some(planted) = &ledger.planted else {
            // Only cargo and go can be started in a way that passes by the planting.
            let may_be_unplanted = |runner: &String| ["cargo", "nextest", "go"].contains(&runner.as_str());
            let is_explained = !ledger.tests.is_empty() && ledger.runners.iter().all(may_be_unplanted);
            return if is_explained { Ok(()) } else { Err(Fault::CanaryPassed) };
        };
        let is_planted = |id: &&str| {
            planted.iter().any(|one| id.contains(&one.token) || one.broken_test.as_deref() == Some(*id))
        };
        let one_passed = ledger.ids_with(Status::Passed).any(|id| is_planted(&id));
        let one_failed = ledger.ids_with(Status::Failed).any(|id| is_planted(&id));
        if planted.is_empty() || (one_failed && !one_passed) { Ok(()) } else { Err(Fault::CanaryPassed) }
    }

    /// Whether a canary was called for, and none could be planted.
    pub(crate) fn lacks_a_canary(&self) -> bool {
        self.canary.as_ref().is_some_and(|run| run.ledger.planted.as_ref().is_none_or(Vec::is_empty))
    }

    /// A repeat must pass as the proof did, with as many tests.
    fn check_repeat(&self, repeat: &Outcome) -> Result<(), Fault> {
        let counted =
            |ledger: &Ledger| ledger.ids_with(Status::Passed).filter(|id| !self.may_fail(id)).count();
        let lost_a_pass = self.expect.is_some() && counted(&repeat.ledger) < counted(&self.proof.ledger);
        if self.check_outcome(repeat).is_ok() && !lost_a_pass {
            return Ok(());
        }
        let failures = self.failures(&repeat.ledger);
        if !failures.is_empty() {
            return Err(Fault::Flaky(failures));
        }
        let passed_once = self.proof.ledger.ids_with(Status::Passed);
        Err(Fault::Flaky(owned(passed_once.filter(|id| !repeat.ledger.passed(id) && !self.may_fail(id)))))
    }
}

/// The added tests that could each take the place of one that is gone.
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

/// The last part of a Rust test's path.
fn function_name(name: &str) -> &str {
    name.rsplit("::").next().unwrap_or(name)
}

/// An id without its parameters, and without the words that hold a digit, such as a time or an address.
fn stem(id: &str) -> String {
    let without_parameters = id.split('[').next().unwrap_or(id);
    let words = without_parameters.split(|c: char| !c.is_alphanumeric());
    words.filter(|word| !word.contains(|c: char| c.is_ascii_digit())).collect::<Vec<_>>().join(" ")
}

fn owned<'a>(ids: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    ids.into_iter().map(str::to_owned).collect()
}
