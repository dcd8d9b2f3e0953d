//! What the ledgers of a run mean, and which trial is needed next. It is pure.
//!
//! [`Comparison::next`] is asked again after each trial, until it has found a fault or needs no more.

mod old_tests;
mod progress;
mod record;
mod short_canary;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use terrarium_receipt::record::{Expectation, Trial};

use super::{
    commands::DecidingRunner,
    definitions::Definitions,
    exempt::Exempt,
    ledger::{Ledger, Outcome, Status},
    test_edits::TestEdits,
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
    pub(crate) deciding_runners: Vec<DecidingRunner>,
    /// How the output's tests differ from the input's.
    pub(crate) edits: TestEdits,
    /// Whether a source file can no longer be read, so that its original tests could not be put back.
    pub(crate) originals_are_partial: bool,
    /// The names of Rust's inline tests that pass in another module, and are otherwise the same.
    pub(crate) moved_tests: BTreeSet<String>,
    /// The names of the items that have the same doctests in another module.
    pub(crate) moved_doctests: BTreeSet<String>,
    /// The names of the items that only the output has.
    pub(crate) new_items: BTreeSet<String>,

    /// The proof on the input.
    pub(crate) baseline: Option<Outcome>,
    /// The proof on the output.
    pub(crate) proof: Outcome,
    /// What an earlier run found on that same output.
    pub(crate) earlier: Option<Outcome>,
    /// Whether that run was of the same loop, which is then trying its luck.
    pub(crate) is_a_retry: bool,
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

    /// Notes what moved and what is new. In another module the same text may test other code, or not be built at
    /// all. So only a test that passed, and passes, may move.
    pub(crate) fn note_definitions(&mut self, definitions: &Definitions) {
        let names_with = |run: &Outcome, status: Status| -> BTreeSet<String> {
            let tests = run.ledger.tests.values().filter(|test| test.status == status);
            tests.map(|test| function_name(&test.name).to_owned()).collect()
        };
        let Some(baseline) = &self.baseline else { return };
        let passed = &names_with(baseline, Status::Passed) - &names_with(baseline, Status::Failed);
        let still_pass = &passed & &names_with(&self.proof, Status::Passed);
        self.moved_tests = &definitions.moved_tests() & &still_pass;
        self.moved_doctests = definitions.moved_doctests();
        self.new_items = definitions.new_items();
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
        let deciding = |name: &str| self.deciding_runners.iter().rfind(|runner| runner.name == name);
        let must_finish = |name: &str| self.expect.is_some() || deciding(name).is_some();
        let counts =
            |name: &str| self.expect.is_some() || deciding(name).is_some_and(|runner| runner.is_last);
        if self.expect.is_some() && ledger.runners.is_empty() {
            return Err(Fault::NoReport);
        }
        if ledger.unfinished.iter().any(|runner| must_finish(runner)) {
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

    /// A test that passed on this very tree in an earlier run, and fails now, has failed a repeat. So has one
    /// that failed, and passes when a loop tries the same tree again.
    fn check_against_earlier(&self) -> Result<(), Fault> {
        let Some(earlier) = &self.earlier else { return Ok(()) };
        let mut flaky = self.fails_only_in(&self.proof.ledger, &earlier.ledger);
        if self.is_a_retry {
            flaky.extend(self.fails_only_in(&earlier.ledger, &self.proof.ledger));
        }
        if flaky.is_empty() { Ok(()) } else { Err(Fault::Flaky(flaky)) }
    }

    /// The tests that pass in `good`, and that fail in `bad` or do not load there.
    fn fails_only_in(&self, bad: &Ledger, good: &Ledger) -> Vec<String> {
        let fails =
            |id: &str| bad.status(id).map_or(bad.is_in_broken_suite(id), |status| status == Status::Failed);
        owned(good.ids_with(Status::Passed).filter(|id| fails(id) && !self.may_fail(id)))
    }

    /// The passing tests beside which canaries are to be planted: first those that the pass rests on.
    pub(crate) fn canary_targets(&self) -> Vec<&str> {
        const MOST_TARGETS: usize = 8;
        let now = &self.proof.ledger;
        let can_be_planted_by = |id: &&str| now.passed(id) && now.tests[*id].can_have_a_canary();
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
        let (one_passed, one_failed) = (ledger.has_a_passing_canary(), ledger.has_a_canary(Status::Failed));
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

/// The last part of the path of a Rust test, or of the item that a doctest documents.
fn function_name(name: &str) -> &str {
    documented_item(name).unwrap_or_else(|| name.rsplit("::").next().unwrap_or(name))
}

/// The name of the item that the test `name` documents, if it is a doctest.
fn documented_item(name: &str) -> Option<&str> {
    let path = name.strip_prefix("doc ")?.split('#').next()?;
    path.trim_end().rsplit([':', '.']).next()
}

fn owned<'a>(ids: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    ids.into_iter().map(str::to_owned).collect()
}
