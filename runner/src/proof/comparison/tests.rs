//! Each case gives the outcomes of some runs as text: `a+` passed, `a-` failed, `a~` was skipped, and `a!`
//! could not be loaded. A run succeeded unless something in it failed, or it has the word `exit1`.

use super::*;
use crate::proof::ledger::{Canary, TestResult};

fn outcome(text: &str) -> Outcome {
    let mut ledger = Ledger::default();
    ledger.runners.insert("pytest".to_owned());
    for word in text.split_whitespace() {
        let (id, mark) = word.split_at(word.len() - 1);
        let status = match mark {
            "+" => Status::Passed,
            "-" => Status::Failed,
            "~" => Status::Skipped,
            _ => {
                ledger.broken.extend((mark == "!").then(|| id.to_owned()));
                ledger.unfinished.extend((word == "cut").then(|| "pytest".to_owned()));
                ledger.stopped_early |= word == "stopped";
                continue;
            }
        };
        let (file, name) = id.split_once("::").unwrap_or(("", id));
        ledger.add(
            id.to_owned(),
            TestResult { runner: "pytest".into(), file: file.into(), name: name.into(), status },
        );
    }
    let has_failed = ledger.failing().next().is_some() || text.contains("exit1");
    Outcome { succeeded: !has_failed || text.contains("exit0"), ledger }
}

fn canary(text: &str) -> Option<Outcome> {
    let mut run = outcome(text);
    run.ledger.planted = Some(vec![Canary { token: "planted".into(), broken_test: Some("target".into()) }]);
    Some(run)
}

/// Every trial has been made, under `progress`. The regression tree is the input.
fn compared(baseline: &str, proof: &str, originals: &str) -> Comparison {
    Comparison {
        expect: Some(Expectation::Progress),
        baseline: Some(outcome(baseline)),
        proof: outcome(proof),
        originals: Some(outcome(originals)),
        regression: Some(outcome(baseline)),
        canary: canary("planted-"),
        edits: TestEdits { adds_substance: true, ..TestEdits::default() },
        ..Comparison::default()
    }
}

fn ids(text: &str) -> Vec<String> {
    text.split_whitespace().map(str::to_owned).collect()
}

fn fault(comparison: &Comparison) -> Option<Fault> {
    match comparison.next() {
        Ok(()) => None,
        Err(Obstacle::Fault(fault)) => Some(fault),
        Err(Obstacle::Needs(trial)) => panic!("it needs the {trial} trial"),
    }
}

#[test]
fn the_baseline_the_proof_and_the_originals_decide() {
    let rows = [
        ("a+ b-", "a+ b+", "a+ b+", None),
        ("a+ b-", "a+ c+", "a+ b+", None),
        ("a+ b- c~", "a+ b+", "a+ b+ c~", None),
        ("t[1]+ b-", "t[2]+ b+", "t[2]+ b+", None),
        ("t[1]+ b-", "t[2]+ b+", "t[3]+ b+", None),
        ("t[1]+ b-", "t[2]+ b+", "t[3]- b+", Some(Fault::Changed(ids("t[1]")))),
        ("t[1]+ b-", "t[2]+ b+", "t[1]- b+", Some(Fault::Changed(ids("t[1]")))),
        ("x::a+ b-", "y::a+ b+", "b+", Some(Fault::Changed(ids("x::a")))),
        ("t[1]+ t[2]+ b-", "t[3]+ b+", "t[3]+ b+", Some(Fault::Lost(ids("t[2]")))),
        ("a+ b-", "a+ b-", "a+ b-", Some(Fault::ProofFailed { are_old_failures: true })),
        ("a+ b-", "a- b-", "a- b-", Some(Fault::ProofFailed { are_old_failures: false })),
        ("a+ b-", "a+ b+ exit1", "a+ b+", Some(Fault::ProofFailed { are_old_failures: false })),
        ("a+ b-", "a+ cut", "a+ cut", Some(Fault::Unfinished)),
        ("a+ b-", "a+ b- exit0", "a+ b-", Some(Fault::Contradiction)),
        ("a+ b-", "a+", "a+", Some(Fault::Lost(ids("b")))),
        ("a+ b-", "a+ b~ c+", "a+ b+", Some(Fault::Lost(ids("b")))),
        ("a+ b-", "a+ c+", "a+ b-", Some(Fault::Lost(ids("b")))),
        ("a+ b-", "b+", "a+ b+", Some(Fault::Lost(ids("a")))),
        ("a+ b-", "b+ c~", "a+ b+", Some(Fault::Lost(ids("a")))),
        ("t[1]- a+", "t[2]+ a+", "t[2]+ a+", Some(Fault::Lost(ids("t[1]")))),
        ("b- stopped", "b+", "b+ unreached+", Some(Fault::Lost(ids("unreached")))),
        ("a+ b-", "a+ b+", "a+ b-", Some(Fault::Changed(ids("b")))),
        ("a+ b-", "a+ b+", "exit1", Some(Fault::Changed(ids("a b")))),
        ("b- stopped", "b+ unreached+", "b+ unreached-", Some(Fault::Changed(ids("unreached")))),
        ("a+", "a+", "a+", Some(Fault::NothingFixed)),
    ];
    for (baseline, proof, originals, wanted) in rows {
        assert_eq!(
            fault(&compared(baseline, proof, originals)),
            wanted,
            "{baseline} | {proof} | {originals}"
        );
    }
}

#[test]
fn a_test_that_the_baseline_never_reached_is_neither_added_nor_fixed() {
    let comparison = compared("x::b- stopped", "x::b+ y::unreached+", "x::b+ y::unreached+");
    assert_eq!((comparison.fixed(), comparison.added()), (["x::b"].into(), [].into()));
}

#[test]
fn what_does_not_compile_on_the_old_code_fails_there() {
    for baseline in ["exit1", "x!"] {
        let comparison = compared(baseline, "x::a+", "x::a+");
        assert_eq!((fault(&comparison), comparison.fixed()), (None, ["x::a"].into()));
    }
    let mut feature = compared("x::a+", "x::a+ x::new+", "x::a+");
    for (regression, fixed) in [
        ("exit1", "x::new"),
        ("x!", "x::new"),
        ("x::a+ x::new-", "x::new"),
        ("x::a+ x::new+", ""),
        ("x::a+", ""),
    ] {
        feature.regression = Some(outcome(regression));
        assert_eq!(owned(feature.fixed()), ids(fixed), "{regression}");
    }
    feature.regression = Some(outcome("x!"));
    feature.edits.adds_substance = false;
    assert_eq!(fault(&feature), Some(Fault::NothingFixed));
}

#[test]
fn originals_that_fail_count_unless_each_edited_file_was_seen_to_pass() {
    let rows = [
        ("exit1", "exit1", "x", false),
        ("x::a-", "x::a+ exit1", "x", true),
        ("x::a-", "x::a+ exit1", "wanted.txt", false),
        ("x::a-", "x::a+ exit1", "x/a_test.go", true),
        ("x::a-", "x::a+ exit1", "y/a_test.go", false),
        ("x::a-", "x::a+ exit1 cut", "x", false),
    ];
    for (baseline, originals, edited, holds) in rows {
        let mut comparison = compared(baseline, "x::a+", originals);
        comparison.edits.edited.insert(edited.to_owned());
        assert_eq!(
            fault(&comparison),
            (!holds).then_some(Fault::Changed(Vec::new())),
            "{originals} | {edited}"
        );
    }
}

#[test]
fn trials_are_asked_for_in_order_and_only_where_they_are_needed() {
    let mut comparison = compared("a+", "a+ b+", "");
    comparison.originals = None;
    comparison.regression = None;
    comparison.canary = None;
    comparison.repeats_due = 1;
    assert_eq!(comparison.next(), Err(Obstacle::Needs(Trial::Originals)));
    comparison.originals = Some(outcome("a+"));
    assert_eq!(comparison.next(), Err(Obstacle::Needs(Trial::Regression)));
    comparison.expect = Some(Expectation::NoRegression);
    assert_eq!(comparison.next(), Err(Obstacle::Needs(Trial::Canary)));
    comparison.canary = canary("planted-");
    assert_eq!(comparison.next(), Err(Obstacle::Needs(Trial::Repeat)));
    for (repeat, wanted) in
        [("a+ b+", None), ("a+ b-", Some(Fault::Flaky(ids("b")))), ("a+ b~", Some(Fault::Flaky(ids("b"))))]
    {
        comparison.repeats = vec![outcome(repeat)];
        assert_eq!(fault(&comparison), wanted);
    }
}

#[test]
fn a_canary_must_be_seen_to_fail_and_none_may_pass() {
    let rows = [
        ("target- planted~", true),
        ("planted-", true),
        ("planted- target+", false),
        ("a_planted+ target-", false),
        ("a+", false),
        ("exit1", false),
    ];
    for (text, holds) in rows {
        let comparison = Comparison { canary: canary(text), ..compared("a-", "a+", "a+") };
        assert_eq!(fault(&comparison), (!holds).then_some(Fault::CanaryPassed), "{text}");
    }
    let erased = Comparison { canary: Some(outcome("a+")), ..compared("a-", "a+", "a+") };
    assert_eq!(fault(&erased), Some(Fault::CanaryPassed));
}

#[test]
fn exempt_tests_excuse_a_failure_only_if_all_the_others_ran() {
    let rows = [
        ("a+ old-", None),
        ("a+", None),
        ("a+ old- stopped", Some(Fault::StoppedEarly)),
        ("a+ old- cut", Some(Fault::Unfinished)),
        ("a- old-", Some(Fault::ProofFailed { are_old_failures: true })),
    ];
    for (proof, wanted) in rows {
        let comparison =
            Comparison { exempt: Exempt::new(&ids("old")).unwrap(), ..compared("a- old-", proof, proof) };
        assert_eq!(fault(&comparison), wanted, "{proof}");
    }
    let lucky =
        Comparison { exempt: Exempt::new(&ids("old")).unwrap(), ..compared("a+ old-", "a+ old+", "a+ old+") };
    assert_eq!(fault(&lucky), Some(Fault::NothingFixed));
}

#[test]
fn without_expect_only_a_deciding_runner_can_contradict_the_exit_status() {
    for (proof, wanted) in [("cut", Fault::Unfinished), ("a- exit0", Fault::Contradiction)] {
        let mut comparison = Comparison { proof: outcome(proof), ..Comparison::default() };
        assert_eq!(fault(&comparison), None);
        comparison.deciding_runners = vec![DecidingRunner { name: "pytest", is_last: false }];
        assert_eq!(fault(&comparison), (wanted == Fault::Unfinished).then_some(Fault::Unfinished));
        comparison.deciding_runners[0].is_last = true;
        assert_eq!(fault(&comparison), Some(wanted));
    }
}

#[test]
fn a_test_that_ends_otherwise_on_the_same_tree_is_flaky() {
    let rows = [
        ("x::a+", "x::a-", false, true),
        ("x::a+", "x!", false, true),
        ("x::a-", "x::a+", true, true),
        ("x!", "x::a+", true, true),
        ("x!", "x::a+", false, false),
    ];
    for (earlier, proof, is_a_retry, is_flaky) in rows {
        let comparison =
            Comparison { earlier: Some(outcome(earlier)), is_a_retry, ..compared("x::a-", proof, proof) };
        assert_eq!(fault(&comparison), is_flaky.then(|| Fault::Flaky(ids("x::a"))), "{earlier} | {proof}");
    }
}
