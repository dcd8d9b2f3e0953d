//! What another program does to a stored layer or a kept copy never reaches a verdict.

use serde_json::Value;

use super::{Project, projects, sharing::waiting};
use crate::support::{Run, changed_paths};

const SUITE: &str = "for test in tests/*.sh; do sh $test; done";

/// A project for each back end that keeps files in the store, with a suite that fails.
fn failing_projects() -> impl Iterator<Item = Project> {
    projects().filter(|p| p.kind != "copy").inspect(|p| {
        p.f.write("tests/fails.sh", "test -e tests/skip || exit 1\n");
        p.f.write("tests/passes.sh", "exit 0\n");
    })
}

/// Runs `damage` in the stored folder that holds the tests.
fn in_stored_tests(p: &Project, damage: &str) {
    p.f.sh(&format!(
        "cd \"$(dirname \"$(find ../store/cache -name passes.sh)\")\"; test -e passes.sh; {damage}"
    ));
}

#[test]
fn damage_between_runs_is_mended() {
    for p in failing_projects() {
        for damage in [
            "rm fails.sh",
            ": > fails.sh",
            "touch skip",
            "cp -p fails.sh ../old; sed s/1/0/ ../old > fails.sh; touch -r ../old fails.sh; rm ../old",
            "rm fails.sh; find ../../.. -maxdepth 2 -name index -delete",
        ] {
            p.output("true");
            in_stored_tests(&p, damage);
            let result = p.run("", "echo fixed > state.txt", SUITE).json();
            assert_eq!(result["reason"], "proof-failed", "after: {damage}");
        }
        assert_eq!(p.slots().len(), 1, "a damaged workspace is mended in its place");
    }
}

#[test]
fn no_child_builds_on_a_file_that_was_damaged_between_runs() {
    for p in failing_projects() {
        p.f.sh("mkdir z; cd z; seq 1500 | xargs touch");
        p.output("true");
        in_stored_tests(&p, "echo damaged > passes.sh");
        assert_eq!(p.output("cat tests/passes.sh"), "exit 0\n");
    }
}

#[test]
fn damage_to_a_layer_while_the_child_runs_does_not_reach_the_proof() {
    for p in failing_projects().filter(|p| p.kind == "overlay") {
        let run = waiting(&p, "run", "echo fixed > state.txt", SUITE);
        in_stored_tests(&p, "rm fails.sh");
        p.f.write("../outside/go", "");
        assert_eq!(run.finish().json()["reason"], "proof-failed");
    }
}

/// Deletes the failing test while the child or the proof, whichever is `SLOW_SUITE`, waits to run the suite.
fn lose_a_test_during(p: &Project, flags: &str, child: &str, proof: &str) -> Value {
    let outside = p.f.absolute("../outside");
    let flags = format!("{flags} {}", p.f.policy(&format!("[files]\nread = [{outside:?}]")));
    let slow_suite = format!("echo waiting; until test -e {outside}/go; do sleep 0.05; done; {SUITE}");
    let [child, proof] = [child, proof].map(|text| text.replace("SLOW_SUITE", &slow_suite));
    let mut run = p.command(&flags, &child, &proof).background();
    run.wait_for_line("waiting");
    in_stored_tests(p, "rm fails.sh");
    p.f.write("../outside/go", "");
    run.finish().json()
}

#[test]
fn a_proof_whose_layer_is_damaged_under_it_is_run_again() {
    for p in failing_projects().filter(|p| p.kind == "overlay") {
        let result = lose_a_test_during(&p, "", "echo fixed > state.txt", "SLOW_SUITE");
        assert_eq!(result["reason"], "proof-failed");
    }
}

#[test]
fn a_command_whose_layer_is_damaged_under_it_does_not_pass_and_keeps_its_work() {
    for p in failing_projects().filter(|p| p.kind == "overlay") {
        let result = lose_a_test_during(&p, "", "echo fixed > state.txt; SLOW_SUITE", "");
        assert_eq!(result["child"]["exitCode"], 0, "the command was to be fooled");
        assert_eq!(result["reason"], "host-failed");
        assert_eq!(changed_paths(&result), ["state.txt"]);
    }
}

#[test]
fn a_protected_file_that_a_copy_loses_while_the_proof_runs_is_no_pass() {
    for p in failing_projects().filter(|p| p.kind == "kept") {
        let result = lose_a_test_during(&p, "--protect tests", "echo fixed > state.txt", "SLOW_SUITE");
        assert_eq!(result["proof"]["exitCode"], 0, "the proof was to be fooled");
        assert_eq!(result["reason"], "protected-path");
    }
}
