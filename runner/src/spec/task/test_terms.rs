//! The keys that say how a task's tests are judged.

use terrarium_receipt::record::{Expectation, TaskRecord};

/// Each field is the key of that name, as [`TaskRecord`] describes it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct TestTerms {
    pub(crate) expect: Option<Expectation>,
    pub(crate) tests: Option<Vec<String>>,
    pub(crate) exempt: Vec<String>,
    pub(crate) hidden: Vec<String>,
    pub(crate) repeat: Option<u32>,
    pub(crate) junit: Vec<String>,
}

impl TestTerms {
    pub(crate) fn of(record: &TaskRecord) -> Self {
        Self {
            expect: record.expect,
            tests: record.tests.clone(),
            exempt: record.exempt.clone(),
            hidden: record.hidden.clone(),
            repeat: record.repeat,
            junit: record.junit.clone(),
        }
    }

    pub(crate) fn write_into(self, record: &mut TaskRecord) {
        let Self { expect, tests, exempt, hidden, repeat, junit } = self;
        record.expect = expect;
        record.tests = tests;
        record.exempt = exempt;
        record.hidden = hidden;
        record.repeat = repeat;
        record.junit = junit;
    }

    /// Whether no key is set.
    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether the verdict rests on the result of each test.
    pub(crate) fn needs_a_ledger(&self) -> bool {
        self.expect.is_some() || !self.exempt.is_empty()
    }
}
