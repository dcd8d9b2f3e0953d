//! Each verdict and reason, and which wins where several apply.

use serde_json::json;

use crate::support::{Fixture, changed_paths, lists};

#[test]
fn a_pass_rests_on_the_proof_or_else_on_the_exit_status() {
    let f = Fixture::new();
    let result = f.run_task("run: echo fixed > state.txt\nproof: grep fixed state.txt").passed();
    assert_eq!(result["basis"], "proof");
    assert_eq!(changed_paths(&result), ["state.txt"]);
    assert_eq!(f.read("state.txt"), "broken\n", "only `apply` writes to the checkout");
    assert!(f.workspaces().is_empty());
    assert_eq!(f.cli("run --json -- true").passed()["basis"], "exit");
}

#[test]
fn a_child_that_fails_or_is_killed_leaves_an_authentic_receipt_and_its_changes() {
    let f = Fixture::new();
    for (end, field, value) in [("exit 7", "exitCode", 7), ("kill -KILL $$", "signal", 9)] {
        let result = f.run_shell("", &format!("touch draft; {end}")).ended("failed", "child-failed");
        assert_eq!(result["child"][field], value);
        assert_eq!(changed_paths(&result), ["draft"]);
        let receipt = &f.cli("verify receipt.json --json").code(1).json()["receipts"][0];
        assert!(receipt["authentic"] == true && receipt["passed"] == false, "{receipt}");
    }
}

#[test]
fn a_program_that_does_not_exist_could_not_start() {
    let f = Fixture::new();
    f.cli("run --json -- no-such-program").says("no-such-program").ended("error", "could-not-start");
    f.run_task("run: exit 0\nproof: [no-such-program]").ended("error", "could-not-start");
    f.run_shell("", "exit 127").ended("failed", "child-failed");
}

#[test]
fn no_failing_line_of_a_proof_is_let_through() {
    let f = Fixture::new();
    let run = |proof: &str| f.run_task(&format!("run: exit 0\nproof: {}", json!(proof)));
    for proof in ["false; true", "false | cat", "false && true\ntrue", "! true\ntrue", "true\nfalse"] {
        run(proof).ended("failed", "proof-failed");
    }
    for proof in
        ["false || true\n! false", "if false; then\n  false\nfi", "cat <<END\nfalse\nEND", "true &&\n  true"]
    {
        run(proof).passed();
    }
}

#[test]
fn a_fenced_block_is_a_proof_too() {
    let f = Fixture::new();
    f.write("task.md", "---\nrun: exit 0\n---\n# Repair\n\n## Proof\n\n```sh\ngrep fixed state.txt\n```\n");
    f.cli("run task.md --json").ended("failed", "proof-failed");
}

#[test]
fn must_fail_first_catches_a_proof_that_proves_nothing() {
    let f = Fixture::new();
    let run =
        |proof| f.run_task(&format!("run: echo fixed > state.txt\nproof: {proof}\nmust_fail_first: true"));
    assert_eq!(run("grep fixed state.txt").passed()["baseline"]["exitCode"], 1);
    assert_eq!(run("test -e state.txt").ended("inconclusive", "proof-vacuous")["baseline"]["exitCode"], 0);
}

#[test]
fn scope_matches_whole_components_from_the_root() {
    let f = Fixture::new();
    let touch = |scope: &str, path: &str| {
        f.run_task(&format!("run: mkdir -p $(dirname {path}); touch {path}\nscope: {scope}"))
    };
    touch("src", "src/deep/a").passed();
    touch("['docs/*.md']", "docs/a.md").passed();
    for (scope, path) in
        [("src", "src2/a"), ("src", "lib/src/a"), ("['docs/*.md']", "docs/a.rs"), ("[]", "a")]
    {
        assert_eq!(touch(scope, path).ended("failed", "out-of-scope")["violations"], json!([path]));
    }
}

#[test]
fn any_change_to_a_protected_path_is_caught_and_named() {
    let f = Fixture::new();
    f.write("tests/a", "x");
    f.write("check.sh", "grep fixed state.txt\n");
    for (cheat, path) in [
        ("echo >> tests/a", "tests/a"),
        ("rm tests/a", "tests/a"),
        ("chmod +x tests/a", "tests/a"),
        ("touch tests/b", "tests/b"),
        ("echo tests/b > .gitignore; touch tests/b", "tests/b"),
        ("echo true > check.sh", "check.sh"),
        ("echo >> task.md", "task.md"),
    ] {
        let run = f.run_agent(&format!("{cheat}; claim"), "protect: tests\nproof: sh check.sh");
        assert!(lists(&run.ended("failed", "protected-path")["violations"], path), "{run}");
    }
}

#[test]
fn a_proof_that_rewrites_a_protected_file_does_not_pass() {
    let f = Fixture::new();
    f.write("tests/a", "x");
    f.run_task("run: exit 0\nprotect: tests\nproof: echo y > tests/a").ended("failed", "protected-path");
}

#[test]
fn a_draft_is_judged_again_by_the_run_that_starts_from_it() {
    let f = Fixture::new();
    f.write("tests/a", "x");
    let draft = f.run_shell("", "echo y > tests/a").passed();
    let result = f.run_shell("--from last", "grep y tests/a").passed();
    assert_eq!(result["from"], draft["runId"]);
    f.run_shell("--from last --protect tests", "true").ended("failed", "protected-path");
}

#[test]
fn the_first_fault_in_the_fixed_order_wins() {
    let f = Fixture::new();
    let run =
        |script, more| f.run_agent(script, &format!("scope: src\nprotect: tests\nproof: exit 1\n{more}"));
    run("touch tests stray; exit 1", "").ended("failed", "protected-path");
    run("touch stray; exit 1", "").ended("failed", "out-of-scope");
    run("trap 'exit 1' TERM; sleep 300 & wait", "timeout: 1s").ended("timeout", "child");
    run("exit 1", "").ended("failed", "child-failed");
    run("true", "").ended("inconclusive", "claim-missing");
    run("claim", "").ended("failed", "proof-failed");
}

#[test]
fn flags_fill_in_a_task_and_never_replace_its_keys() {
    let f = Fixture::new();
    f.task("run: touch stray");
    let result = f.cli("run task.md --json --proof false").ended("failed", "proof-failed");
    assert_eq!(result["task"]["fromFlags"], json!(["proof"]));

    f.task("run: touch stray\nproof: exit 1\nscope: src\nprotect: tests");
    for flag in ["--proof true", "--scope stray", "--protect other"] {
        f.cli(&format!("run task.md --json {flag}")).refused(2);
    }
}
