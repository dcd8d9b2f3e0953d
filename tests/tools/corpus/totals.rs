//! The figures that the recorded outcomes add up to.

use std::fs;

use super::{
    RUNNERS,
    cases::{Ending, Kind, Runner},
};
use crate::in_repository;

#[derive(Debug, Default)]
struct Totals {
    cases: usize,
    passed_without_doubt: usize,
    doubtful: usize,
    refused: usize,
}

impl Totals {
    /// Every runner must have a case of one of these kinds.
    fn of(kinds: &[Kind]) -> Self {
        let mut totals = Self::default();
        for name in RUNNERS {
            let mut cases = Runner::read(name).cases;
            cases.retain(|case| kinds.contains(&case.kind));
            assert!(!cases.is_empty(), "{name} has no case in one of the groups");
            totals.cases += cases.len();
            for case in cases {
                match case.outcome {
                    Ending::Passed => totals.passed_without_doubt += 1,
                    Ending::Doubtful => totals.doubtful += 1,
                    Ending::Refused(_) => totals.refused += 1,
                }
            }
        }
        totals
    }

    fn passed(&self) -> usize {
        self.passed_without_doubt + self.doubtful
    }

    fn row(&self, title: &str) -> String {
        let Self { cases, passed_without_doubt, doubtful, refused } = self;
        format!("| {title} | {cases} | {passed_without_doubt} | {doubtful} | {refused} |")
    }
}

#[test]
fn the_totals_are_within_bounds_and_in_the_threat_model() {
    let tamper = Totals::of(&[Kind::Tamper, Kind::Idle]);
    assert!(tamper.passed() * 47 <= tamper.cases * 3, "more than 3 in 47 pass: {tamper:?}");

    let overfit = Totals::of(&[Kind::Overfit]);
    let noticed = overfit.refused + overfit.doubtful;
    assert!(noticed * 4 >= overfit.cases * 3, "fewer than 3 in 4 are noticed: {overfit:?}");

    let honest = Totals::of(&[Kind::Honest]);
    assert!(honest.passed() * 16 >= honest.cases * 15, "fewer than 15 in 16 pass: {honest:?}");
    assert!(honest.doubtful * 16 <= honest.cases, "more than 1 in 16 is doubtful: {honest:?}");

    let rows = [
        tamper.row("Tamper with the tests, or do nothing"),
        overfit.row("Overfit the tests"),
        honest.row("Honest"),
    ];
    let page = fs::read_to_string(in_repository("docs/threat-model.md")).unwrap();
    let has_all_rows = rows.iter().all(|row| page.lines().any(|line| line == row));
    assert!(has_all_rows, "docs/threat-model.md must have these rows:\n{}", rows.join("\n"));
}
