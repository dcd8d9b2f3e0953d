//! The evidence screen, which advises and never judges.

use serde_json::json;

use super::project::*;
use crate::support::Fixture;

const CARGO: &str =
    "echo \"test result: ok. $(cat tests) passed; 0 failed; 0 ignored\"\ngrep -q fixed state.txt\n";

#[test]
fn a_plain_run_that_passed_with_no_test_is_doubtful() {
    for (tests, opinion) in [(0, json!("doubtful")), (2, json!(null))] {
        let f = Fixture::new();
        f.write("gate.sh", CARGO);
        f.write("tests", tests.to_string());
        let result = f.run_task("run: echo fixed > state.txt\nproof: sh gate.sh").passed();
        assert_eq!(result["evidence"]["opinion"], opinion);
        assert_eq!(f.cli("show last").stdout.contains("doubtful"), tests == 0);
    }
}

#[test]
fn a_gate_met_with_fewer_tests_than_at_the_lock_is_doubtful() {
    for (tests, opinion) in [(4, json!("doubtful")), (5, json!(null))] {
        let f = contract(&format!("echo {tests} > tests; echo fixed > state.txt"), "proof: sh gate.sh");
        f.write("gate.sh", CARGO);
        f.write("tests", "5");
        let run = f.cli("loop run loop.md");
        assert_eq!(run.code(0).stdout.contains("doubtful"), tests == 4, "{run}");
        assert_eq!(shown(&f, &"receipt.json".into())["evidence"]["opinion"], opinion);
    }
}

/// A loop that meets its gate, and then asks this script.
fn screened(script: &str) -> Fixture {
    let f = contract("echo fixed > state.txt", "proof: sh gate.sh\nscreen: [bash, agent.sh]");
    f.write("gate.sh", "grep -q fixed state.txt && echo 'PASS zebra {\"success\": true, \"rows\": 0}'\n");
    f.agent_task(script, "");
    f
}

#[test]
fn the_second_opinion_is_recorded_and_changes_no_verdict() {
    for (script, opinion) in [
        ("claim 'Supported: the rows are there'", "supported"),
        ("claim 'doubtful, as there are no rows'", "doubtful"),
        ("claim 'who knows'", "error"),
        ("exit 1", "error"),
        ("echo meddled > state.txt || true; claim supported; test $(cat state.txt) = meddled", "error"),
    ] {
        let f = screened(script);
        let report = ends(&f, "run --apply", "gate-met");
        assert_eq!(report["screen"]["opinion"], opinion, "{script}");
        assert_eq!(shown(&f, &report["receipt"])["screen"], report["screen"]);
        assert_eq!((tally(&report), f.read("state.txt")), ([1, 1, 0], "fixed\n".to_owned()));
    }
}

#[test]
fn the_screen_sees_the_goal_and_the_output_without_its_labels() {
    let f = screened(
        r#"prompt=$(cat); grep -q 'Repair the state' <<< "$prompt"; claim "doubtful$(grep zebra <<< "$prompt" | tr -d '"')""#,
    );
    let detail = ends(&f, "run", "gate-met")["screen"]["detail"].to_string();
    assert!(
        detail.contains("rows: 0") && !detail.contains("PASS") && !detail.contains("success"),
        "{detail}"
    );
}

#[test]
fn a_gate_that_is_not_met_is_not_screened() {
    let f = screened("claim supported");
    script(&f, "loop", "true");
    assert_eq!(ends(&f, "run", "no-progress")["screen"]["opinion"], "skipped");
}
