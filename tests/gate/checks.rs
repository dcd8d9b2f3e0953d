//! `gate check`, and the stop hook that makes one.

use super::*;
use crate::support::text;

#[test]
fn a_check_passes_only_with_the_proof_and_gives_a_closing_receipt() {
    let f = driving("");
    f.sh("cp -r . ../before");
    let failed = f.cli("gate check --json").ended("failed", "proof-failed");
    assert!(text(&failed["output"]).contains("the state is broken"), "{failed}");
    assert!(status(&f)["state"] == "driving" && !f.exists("receipt.json"));
    f.write("state.txt", "fixed\n");
    let passed = f.cli("gate check --json").passed();
    let now = status(&f);
    assert!(now["state"] == "gated" && now["changed"] == false && now["runId"] == passed["runId"], "{now}");
    f.cli("verify receipt.json --task gate.md --tree . --require-proof").code(0);
    f.cli("apply receipt.json --source ../before").code(0);
    assert_eq!(f.read("../before/state.txt"), "fixed\n");
    assert_eq!(f.cli("gate check --json").passed()["runId"], passed["runId"]);
    silent(&stop(&f));
}

#[test]
fn what_is_protected_or_out_of_scope_fails_a_check() {
    let f = driving("");
    f.write("state.txt", "fixed\n");
    f.sh("cp -r . ../good");
    let edits = [
        ("echo true > check.sh", "protected-path"),
        ("echo more >> gate.md", "protected-path"),
        ("rm src/tests/case.txt", "protected-path"),
        ("touch notes.txt", "out-of-scope"),
        ("touch notes.txt; printf 'notes.txt\\n' > .gitignore", "out-of-scope"),
    ];
    for (edit, reason) in edits {
        f.sh(edit);
        f.cli("gate check --json").ended("failed", reason);
        f.sh("rm -f notes.txt .gitignore; cp -r ../good/. .");
    }
    f.cli("gate check --json").passed();
}

#[test]
fn a_checkout_that_changes_after_the_gate_is_checked_again() {
    let f = driving("");
    f.write("state.txt", "fixed\n");
    f.cli("gate check").code(0);
    f.write("state.txt", "broken again\n");
    assert_eq!(status(&f)["changed"], true);
    f.cli("gate status").code(0).says("has changed");
    f.cli("gc").code(0);
    f.cli("gate check --json").ended("failed", "proof-failed");
    assert!(status(&f)["state"] == "driving" && !f.exists("receipt.json"));
    f.write("state.txt", "fixed again\n");
    f.cli("gate check --json").passed();
    f.cli("verify receipt.json --task gate.md --tree .").code(0);
}

#[test]
fn a_gate_that_must_fail_first_is_run_on_the_locked_tree() {
    let f = driving("must_fail_first: true");
    f.write("state.txt", "fixed\n");
    f.cli("gate check --json").passed();
    f.cli("verify receipt.json --task gate.md --tree .").code(0);
    f.cli("gate off --yes").code(0);
    f.cli("gate lock gate.md --yes").code(0);
    for _ in 0..2 {
        f.cli("gate check --json").ended("inconclusive", "proof-vacuous");
    }
    assert_eq!(status(&f)["state"], "driving");
}

#[track_caller]
fn is_sent_back(f: &Fixture) -> String {
    let answer = stop(f).code(0).json();
    assert_eq!(answer["decision"], "block");
    text(&answer["reason"]).to_owned()
}

#[track_caller]
fn is_let_go(f: &Fixture, why: &str) {
    assert!(stop(f).code(0).says(why).json()["decision"].is_null());
    let now = status(f);
    assert!(now["state"] == "driving" && now["givenUp"]["reason"] == why, "{now}");
}

#[test]
fn an_agent_is_sent_back_until_it_makes_no_progress() {
    let f = driving("");
    // Its own checks do not use up the right to send it back.
    f.cli("gate check").code(1);
    f.cli("gate check").code(1);
    assert!(is_sent_back(&f).contains("the state is broken"));
    is_let_go(&f, "no-progress");
    f.write("state.txt", "x".repeat(100_000));
    assert!(is_sent_back(&f).len() < 5000);
    f.write("state.txt", "fixed\n");
    silent(&stop(&f));
    assert_eq!(status(&f)["state"], "gated");
}

#[test]
fn a_check_can_pass_after_the_budget_has_ended_the_hook() {
    for (budget, sent_back) in [("max_ticks: 2", 1), ("max_time: 1ms", 0)] {
        let f = driving(budget);
        (0..sent_back).for_each(|_| drop(is_sent_back(&f)));
        f.write("state.txt", "better\n");
        is_let_go(&f, "budget");
        f.write("state.txt", "fixed\n");
        f.cli("gate check --json").passed();
        f.cli("verify receipt.json --task gate.md --tree .").code(0);
    }
}

#[test]
fn a_check_that_was_killed_leaves_the_gate_usable() {
    let f = project("proof: grep -q fixed state.txt || { echo waiting; sleep 60; }");
    f.cli("gate lock gate.md --yes").code(0);
    let mut check = f.command("gate check").background();
    check.wait_for_line("waiting");
    check.signal(rustix::process::Signal::KILL);
    check.finish();
    f.write("state.txt", "fixed\n");
    f.cli("gate check --json").passed();
}

#[test]
fn a_stop_after_a_pass_is_free_only_for_the_tree_that_passed() {
    let f = driving("");
    f.write("state.txt", "fixed\n");
    f.cli("gate check --json").passed();
    silent(&stop(&f));
    assert_eq!(status(&f)["checks"], 1);
    f.write("state.txt", "broken again\n");
    assert_eq!(stop(&f).code(0).json()["decision"], "block");
    assert_eq!(status(&f)["state"], "driving");
}

#[test]
fn a_check_speaks_of_the_files_and_of_no_loop() {
    let f = driving("");
    f.cli("gate check").code(1).says("its proof has yet to pass").never_says("loop");
    f.write("state.txt", "fixed\n");
    f.cli("gate check").code(0).says("edited  state.txt").never_says("loop");
}
