//! What speaks against believing a pass. It is recorded and shown, and never changes a verdict.

use terrarium_receipt::{
    Tree,
    record::{Opinion, Screen, Trial},
};

use super::Attempt;
use crate::{
    Result,
    proof::{
        audit::{self, FixedTest, Work},
        comparison::Comparison,
        test_files::TestFiles,
    },
};

impl Attempt<'_> {
    /// `doubtful` with the grounds, or `supported` if tests were compared. A bare count is neither.
    pub(super) fn evidence(
        &self,
        output: &Tree,
        test_files: &TestFiles,
        comparison: &Comparison,
    ) -> Result<Option<Screen>> {
        let (input, objects) = (&self.launch.order.input, self.objects());
        let ledger = &comparison.proof.ledger;
        let fixed = comparison.fixed().into_iter().filter_map(|id| ledger.tests.get(id));
        let fixed: Vec<_> =
            fixed.map(|test| FixedTest { file: test.file.clone(), name: test.name.clone() }).collect();

        let mut doubts = self.doubts_about_the_run(comparison);
        let loaded = comparison.baseline.iter().flat_map(|baseline| baseline.ledger.test_files()).collect();
        let work = Work { input, output, objects, test_files, fixed: &fixed, loaded: &loaded };
        doubts.extend(audit::doubts(&work)?);
        if !doubts.is_empty() {
            return Ok(Some(Screen::new(
                Opinion::Doubtful,
                self.launch.order.job.secrets.clean(&doubts.join("; ")),
            )));
        }
        let Some(baseline) = comparison.baseline.as_ref().filter(|_| comparison.expect.is_some()) else {
            return Ok(None);
        };
        let old_tests = if baseline.did_not_compile() {
            "the input did not compile, so it gave no list of tests"
        } else {
            "the input's tests pass as they were written"
        };
        let last_trial =
            self.result.tests.iter().flat_map(|tests| &tests.trials).rfind(|it| it.trial == Trial::Canary);
        let canary = if last_trial.is_some_and(|canary| canary.narrowed) {
            "a planted test failed as it should, in a run of a part of the suite"
        } else if comparison.canary.is_some() {
            "a planted test failed as it should"
        } else {
            "no test could be planted"
        };
        Ok(Some(Screen::new(Opinion::Supported, format!("{old_tests}, and {canary}"))))
    }

    fn doubts_about_the_run(&self, comparison: &Comparison) -> Vec<String> {
        let passed = self.result.proof.as_ref().and_then(|proof| proof.tests);
        let passed_before =
            self.launch.order.tests_before.or(self.result.baseline.as_ref().and_then(|run| run.tests));
        let ledger = &comparison.proof.ledger;
        let mut doubts = Vec::new();
        match (passed, passed_before) {
            (Some(0), _) if !comparison.failures_may_stay => {
                doubts.push("the proof passed, but ran no test".to_owned())
            }
            (Some(now), Some(before)) if now < before && comparison.expect.is_none() => {
                doubts.push(format!("the proof passed with {now} tests, where there were {before}"));
            }
            _ => {}
        }
        // Without `expect`, these fail a run only where the runner is a command of the proof itself.
        if !ledger.unfinished.is_empty() && comparison.proof.succeeded {
            doubts.push("a test runner did not finish its report".to_owned());
        }
        if comparison.expect.is_none() && ledger.failing().any(|id| !comparison.exempt.covers(id)) {
            doubts.push("the proof exited 0, although a test failed".to_owned());
        }
        doubts
            .extend(comparison.edits.gutted.iter().map(|path| format!("{path} lost most of its assertions")));
        if comparison.progress_asserts_nothing() {
            doubts.push(
                "the new tests assert nothing, and fail on the old code only because they do not load"
                    .to_owned(),
            );
        }
        if self.missed_writes {
            doubts.push("the proof made and moved too many files for all of them to be watched".to_owned());
        }
        if comparison.lacks_a_canary() {
            doubts.push(
                "no failing test could be planted, so the runner's results were taken on trust".to_owned(),
            );
        }
        doubts
    }
}
