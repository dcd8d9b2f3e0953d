//! `must_fail_first`: only a gate that ran and failed on the locked tree lets a loop pass.

use serde_json::{Value, json};

use super::{
    closing::{closing, resigned_gives, statement},
    project::*,
};
use crate::{receipts::forgery::use_known_key, support::Fixture};

const REPAIR: &str = "echo fixed > state.txt";
/// A `setup` that fails the first time that it is run.
const FLAKY_SETUP: &str = "setup: test -e $SIGNALS/tried || { touch $SIGNALS/tried; exit 1; }";

fn must_fail_first(worker: &str, front: &str) -> Fixture {
    contract(worker, &format!("must_fail_first: true\nevery: 10ms\n{front}"))
}

#[track_caller]
fn baseline_check(f: &Fixture, words: &str) -> Value {
    let found = f.cli(&format!("verify {words} --json")).code(0).json();
    let checks = found["receipts"][0]["checks"].as_array().unwrap();
    checks.iter().find(|check| check["name"] == "baseline").expect("a `baseline` check").clone()
}

#[test]
fn a_setup_that_fails_once_does_not_make_a_vacuous_gate_pass() {
    let f = must_fail_first(COUNT, &format!("proof: 'true'\n{FLAKY_SETUP}"));
    assert_eq!(ends(&f, "run", "blocked")["ticks"], 0);
}

#[test]
fn nor_does_it_in_a_watch_or_with_steps() {
    for steps in ["", "steps:\n- {name: a, task: a.md}"] {
        let f = project();
        with_worker(&f, "a", COUNT, "proof: test -e count");
        markdown(
            &f,
            "loop",
            &format!("proof: 'true'\nmust_fail_first: true\nevery: 10ms\n{FLAKY_SETUP}\n{steps}"),
        );
        assert_eq!(ends(&f, "run", "blocked")["ticks"], 0);
    }
}

#[test]
fn nor_does_it_in_gate_mode() {
    let f = project();
    markdown(&f, "gate", &format!("proof: 'true'\nmust_fail_first: true\n{FLAKY_SETUP}"));
    f.cli("gate lock gate.md --yes").code(0);
    f.cli("gate check --json").says("locked tree").ended("error", "setup-failed");
    f.cli("gate check --json").ended("inconclusive", "proof-vacuous");
    assert!(!f.exists("receipt.json"));
}

#[test]
fn a_setup_that_fails_once_does_not_lose_an_honest_loop() {
    let f = must_fail_first(REPAIR, &format!("{FIXED}\n{FLAKY_SETUP}"));
    assert_eq!(tally(&ends(&f, "run", "gate-met")), [1, 1, 0]);
    let closing = statement(&serde_json::from_str(&f.read("receipt.json")).unwrap());
    let baseline = &statement(&closing["predicate"]["loop"]["baseline"])["predicate"];
    assert_eq!(baseline["reason"], "proof-failed");
    assert_eq!(baseline["outputTree"], closing["predicate"]["input"]["tree"]);
    assert_eq!(baseline_check(&f, "receipt.json")["status"], "held");
}

#[test]
fn a_gate_that_never_runs_to_a_failure_ends_the_loop_before_any_worker() {
    let gates = [
        "proof: [./made-by-the-worker]",
        "proof: test -e count || sleep 100\nproof_timeout: 200ms",
        "proof: test -e count || echo edited > loop.md",
        "proof: 'true'\nsetup: test -e count",
    ];
    for gate in gates {
        let f = must_fail_first(&format!("{COUNT}; ln -s /bin/true made-by-the-worker"), gate);
        assert_eq!(ends(&f, "run", "error")["ticks"], 0, "{gate}");
    }
}

#[test]
fn such_a_loop_is_resumed_once_its_setup_works() {
    let f = must_fail_first(REPAIR, &format!("{FIXED}\nsetup: test -e $SIGNALS/mended"));
    ends(&f, "run", "error");
    send(&f, "mended");
    assert_eq!(tally(&ends(&f, "resume", "gate-met")), [1, 1, 0]);
}

#[test]
fn a_closing_receipt_without_its_failing_run_is_refused_even_under_a_trusted_signature() {
    let mut f = must_fail_first(REPAIR, FIXED);
    use_known_key(&mut f);
    let other = &closing(&f, "", "gate-met")["predicate"]["loop"];
    let honest = closing(&f, "", "gate-met");
    resigned_gives(&mut f, &honest, 0, "unchanged");

    let mut refused = |what: &str, edit: &dyn Fn(&mut Value)| {
        let mut made = honest.clone();
        edit(&mut made["predicate"]["loop"]);
        resigned_gives(&mut f, &made, 3, what);
    };
    refused("no baseline", &|record| record["baseline"] = Value::Null);
    refused("another loop's", &|record| record["baseline"] = other["baseline"].clone());
    refused("a pass in its place", &|record| record["baseline"] = record["gate"].clone());
    refused("unsigned", &|record| record["baseline"]["signatures"] = json!([]));
    refused("made to look old", &|record| {
        record.as_object_mut().unwrap().retain(|name, _| name != "baseline" && name != "revision");
    });
}

/// Version 1 made this receipt from the `loop.md` beside it, with the key of `fixtures/v1`.
#[test]
fn an_old_closing_receipt_verifies_and_is_said_not_to_show_the_failure() {
    let f = Fixture::new();
    f.write("old.json", include_str!("../fixtures/v1-fail-first/receipt.json"));
    f.write("loop.md", include_str!("../fixtures/v1-fail-first/loop.md"));
    f.write("key.pub", include_str!("../fixtures/v1/test-key.pub"));
    let words = "old.json --key key.pub --task loop.md";
    assert_eq!(baseline_check(&f, words)["status"], "not-checked");
    f.cli(&format!("verify {words} --markdown report.md")).code(0).says("does not show");
    assert!(f.read("report.md").contains("does not show"));
}
