//! What a run's tests showed.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Phase;
use crate::{Digest, RunId, verdict::named};

named! {
    /// What the tests must show for a run to pass.
    Expectation {
        /// Something changed, and every test that passed on the input still passes as it was written.
        NoRegression = "no-regression",
        /// That, and some test fails on the old code and passes on the new.
        Progress = "progress",
    }
}

named! {
    /// A further run of the proof, made to find out what its pass is worth.
    Trial {
        /// The new code, with the tests as they were in the input.
        Originals = "originals",
        /// The old code, with the new tests.
        Regression = "regression",
        /// The new code and tests, with a planted test that must fail.
        Canary = "canary",
        /// The same again.
        Repeat = "repeat",
    }
}

/// How many tests ended in each way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct TestCounts {
    /// Those that passed.
    pub passed: u64,
    /// Those that failed. A file of tests that could not be loaded counts as one.
    pub failed: u64,
    /// Those that were skipped, or were expected to fail.
    pub skipped: u64,
}

/// How long each list of a [`TestRecord`] was before it was cut.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is named after its list")]
pub struct TestTotals {
    pub fixed: u64,
    pub added: u64,
    pub failing: u64,
    pub lost: u64,
    pub changed: u64,
    pub flaky: u64,
    /// The tests that pass, and are neither fixed nor added.
    pub kept: u64,
}

/// One trial, and how its proof ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct TrialRecord {
    /// Which trial it was.
    pub trial: Trial,
    /// The digest of the tree that it ran on.
    pub tree: Digest,
    /// How the proof ended.
    pub proof: Phase,
    /// Whether the runner was asked for only some tests: the fixed ones, their neighbours and those that were planted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub narrowed: bool,
}

impl TrialRecord {
    /// The record of a trial.
    pub fn new(trial: Trial, tree: Digest, proof: Phase) -> Self {
        Self { trial, tree, proof, narrowed: false }
    }
}

/// The tests before and after the work. Their ids are the project's own text, and long lists are cut.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct TestRecord {
    /// The test runner that reported, or several with commas between them.
    pub runner: String,
    /// The tests on the input. It is `null` if they were not run there, or did not compile.
    pub before: Option<TestCounts>,
    /// The tests on the output. It is `null` if they were not run there, or did not compile.
    pub after: Option<TestCounts>,
    /// The tests that fail on the old code and pass on the new.
    pub fixed: Vec<String>,
    /// The tests that the input did not have.
    pub added: Vec<String>,
    /// The tests that fail on the output, exempt ones too.
    pub failing: Vec<String>,
    /// The input's tests that are now missing or skipped.
    pub lost: Vec<String>,
    /// The input's tests that do not pass as they were written.
    pub changed: Vec<String>,
    /// The tests that both passed and failed on the output.
    pub flaky: Vec<String>,
    /// The lengths of the whole lists.
    pub totals: TestTotals,
    /// The digest of every test's id and result, before and after.
    pub ledger: Option<Digest>,
    /// The earlier run whose result on the same input was used as the baseline.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline_from: Option<RunId>,
    /// The further runs of the proof, in order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub trials: Vec<TrialRecord>,
}

impl fmt::Display for TestRecord {
    /// Writes the counts, as in "fixed 2, added 3, 412 still pass". It names no test.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let TestTotals { fixed, added, lost, changed, flaky, kept, .. } = self.totals;
        let mut parts = Vec::new();
        match (self.before, self.after) {
            (None, None) => parts.push("no test was reported".to_owned()),
            (Some(before), None) => {
                parts.push(format!("{} passing and {} failing before", before.passed, before.failed));
            }
            (Some(before), Some(after)) if after.failed > 0 => {
                parts.push(format!("{} failing before, {} now", before.failed, after.failed));
            }
            (None, Some(after)) if after.failed > 0 => parts.push(format!("{} failing", after.failed)),
            _ => {}
        }
        let changes =
            [("fixed", fixed), ("added", added), ("lost", lost), ("changed", changed), ("flaky", flaky)];
        let happened = changes.into_iter().filter(|(_, count)| *count > 0);
        parts.extend(happened.map(|(what, count)| format!("{what} {count}")));
        if self.after.is_some() {
            let still = if self.before.is_some() { "still " } else { "" };
            let verb = if kept == 1 { "passes" } else { "pass" };
            parts.push(format!("{kept} {still}{verb}"));
        }
        f.write_str(&parts.join(", "))
    }
}
