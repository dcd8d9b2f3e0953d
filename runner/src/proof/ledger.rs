//! The result of each test in one run of a proof.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use serde::{Deserialize, Serialize};
use terrarium_receipt::{Digest, record::TestCounts};

/// How a test ended. Of two results under one id, the greater counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Status {
    Skipped,
    Passed,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TestResult {
    pub(crate) runner: String,
    /// The test's file. For go it is the package's folder, and for Rust the crate's root file.
    pub(crate) file: String,
    /// The test's id without its suite.
    pub(crate) name: String,
    pub(crate) status: Status,
}

impl TestResult {
    pub(crate) fn is_a_doctest(&self) -> bool {
        self.name.starts_with("doc ")
    }

    /// Whether it is an ordinary test of a known runner, beside which another can be written.
    pub(crate) fn can_have_a_canary(&self) -> bool {
        let is_a_go_example = self.runner == "go" && !self.name.starts_with("Test");
        self.runner != "junit" && !self.is_a_doctest() && !is_a_go_example
    }
}

/// All that the runners of one proof reported. The code under test ran in their processes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Ledger {
    /// The tests by their ids.
    pub(crate) tests: BTreeMap<String, TestResult>,
    /// The folders, files or classes that could not be loaded. Each is the beginning of the ids of its tests.
    pub(crate) broken: BTreeSet<String>,
    /// The runners that were started.
    pub(crate) runners: BTreeSet<String>,
    /// The runners that began a report and did not end it.
    pub(crate) unfinished: BTreeSet<String>,
    /// Whether a runner stopped at a failure, and left other tests unrun.
    pub(crate) stopped_early: bool,
    /// What was planted for the canary, if the runner let that be done.
    pub(crate) planted: Option<Vec<Canary>>,
}

/// The failing tests that were planted beside one test.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Canary {
    /// The random word in the name of each new test.
    pub(crate) token: String,
    /// The id of the existing test that was made to fail, if one was.
    pub(crate) broken_test: Option<String>,
}

/// The id of the test `name` in `suite`. The end of a very long one is replaced by its digest.
pub(crate) fn test_id(suite: &str, name: &str) -> String {
    const LONGEST: usize = 2000;
    let id = if suite.is_empty() { name.to_owned() } else { format!("{suite}::{name}") };
    if id.len() <= LONGEST {
        id
    } else {
        format!("{}…{}", &id[..id.floor_char_boundary(LONGEST)], Digest::of(&id))
    }
}

impl Ledger {
    pub(crate) fn add(&mut self, id: String, result: TestResult) {
        if self.status(&id).is_none_or(|earlier| earlier < result.status) {
            self.tests.insert(id, result);
        }
    }

    /// A test's name may hold the path of its `workspace`, which differs from run to run unless it is the `source`'s.
    pub(crate) fn replace_path(&mut self, workspace: &Path, source: &Path) {
        if workspace == source {
            return;
        }
        let (workspace, source) = (workspace.to_string_lossy(), source.to_string_lossy());
        for (id, result) in std::mem::take(&mut self.tests) {
            self.add(id.replace(&*workspace, &source), result);
        }
    }

    pub(crate) fn status(&self, id: &str) -> Option<Status> {
        self.tests.get(id).map(|test| test.status)
    }

    pub(crate) fn passed(&self, id: &str) -> bool {
        self.status(id) == Some(Status::Passed)
    }

    pub(crate) fn has_a_passing_canary(&self) -> bool {
        self.has_a_canary(Status::Passed)
    }

    /// Whether a test that was planted, or made to fail, has this `status`.
    pub(crate) fn has_a_canary(&self, status: Status) -> bool {
        let is_planted = |id: &str| {
            self.planted
                .iter()
                .flatten()
                .any(|one| id.contains(&one.token) || one.broken_test.as_deref() == Some(id))
        };
        self.ids_with(status).any(is_planted)
    }

    /// Whether the test passed or failed.
    pub(crate) fn ran(&self, id: &str) -> bool {
        self.status(id).is_some_and(|status| status != Status::Skipped)
    }

    pub(crate) fn ids_with(&self, status: Status) -> impl Iterator<Item = &str> {
        self.tests.iter().filter(move |(_, test)| test.status == status).map(|(id, _)| id.as_str())
    }

    /// The tests that passed or failed.
    pub(crate) fn ids_that_ran(&self) -> impl Iterator<Item = &str> {
        self.tests.iter().filter(|(_, test)| test.status != Status::Skipped).map(|(id, _)| id.as_str())
    }

    /// The tests that failed, and what could not be loaded.
    pub(crate) fn failing(&self) -> impl Iterator<Item = &str> {
        self.ids_with(Status::Failed).chain(self.broken.iter().map(String::as_str))
    }

    /// Whether the test lies in something that could not be loaded.
    pub(crate) fn is_in_broken_suite(&self, id: &str) -> bool {
        let suite_ends = id.match_indices([':', '.', '/']).map(|(at, _)| at);
        suite_ends.chain([0, id.len()]).any(|end| self.broken.contains(&id[..end]))
    }

    /// The files that hold its tests, where the runner names them and they hold nothing else.
    pub(crate) fn test_files(&self) -> BTreeSet<String> {
        let names_a_file = |test: &&TestResult| {
            let is_in_source =
                test.is_a_doctest() && [".py", ".pyx"].iter().any(|end| test.file.ends_with(end));
            !["cargo", "nextest", "go", "junit"].contains(&test.runner.as_str()) && !is_in_source
        };
        self.tests.values().filter(names_a_file).map(|test| test.file.clone()).collect()
    }

    pub(crate) fn files_with_doctests(&self) -> BTreeSet<String> {
        self.tests.values().filter(|test| test.is_a_doctest()).map(|test| test.file.clone()).collect()
    }

    pub(crate) fn counts(&self) -> TestCounts {
        let mut counts = TestCounts::default();
        counts.passed = self.ids_with(Status::Passed).count() as u64;
        counts.failed = self.failing().count() as u64;
        counts.skipped = self.ids_with(Status::Skipped).count() as u64;
        counts
    }
}

/// How one run of a proof ended.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Outcome {
    /// Whether the proof exited 0, in time.
    pub(crate) succeeded: bool,
    pub(crate) ledger: Ledger,
}

impl Outcome {
    /// Whether the proof failed before any test was reported, as it does when the tree does not compile.
    pub(crate) fn did_not_compile(&self) -> bool {
        !self.succeeded && self.ledger.tests.is_empty() && self.ledger.broken.is_empty()
    }

    /// The counts, unless there is no list of tests to count.
    pub(crate) fn counts(&self) -> Option<TestCounts> {
        let has_a_list = !self.ledger.runners.is_empty() && !self.did_not_compile();
        has_a_list.then(|| self.ledger.counts())
    }
}
