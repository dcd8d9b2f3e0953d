//! What a child inherits, and `gate accept`.

use super::*;
use crate::support::{lists, text};

const FIX: &str = "echo fixed > state.txt";

#[track_caller]
fn accept(f: &Fixture, run: &Value) -> Outcome {
    f.cli(&format!("gate accept {} --json", text(&run["runId"])))
}

#[test]
fn a_child_inherits_the_scope_and_what_is_protected() {
    let f = driving("");
    f.run_shell("", "touch notes.txt").ended("failed", "out-of-scope");
    f.run_shell("--protect state.txt", "rm src/tests/case.txt").ended("failed", "protected-path");
    f.run_shell("", "echo true > check.sh").ended("failed", "protected-path");
    f.run_shell("--scope src/*.txt", FIX).ended("failed", "out-of-scope");
    f.run_shell("--scope src/*.txt", "touch src/a.txt").passed();
}

#[test]
fn a_child_inherits_the_policy() {
    let f = project(TERMS);
    let policy = f.policy("[env]\nset = { COLOUR = 'green' }");
    f.cli(&format!("gate lock gate.md --yes {policy}")).code(0);
    f.policy("");
    let result = f.run_shell("", "test $COLOUR = green").passed();
    assert!(lists(&result["policy"]["grants"]["env"], "COLOUR"));
    f.run_shell("--policy default", "test -z \"$COLOUR\"").passed();
}

#[test]
fn what_would_widen_the_lock_is_refused() {
    let f = driving("");
    let flags = ["--scope docs", "--scope **", "--source ../outside", &f.policy("[network]\nhost = true")];
    for flag in flags {
        f.run_shell(flag, "true").refused(2);
    }
    f.write("../wide.md", markdown("run: 'true'\nscope: [src, docs]"));
    f.cli("run ../wide.md --json").refused(2).says("`docs` is not within the locked scope");
    f.assert_nothing_ran();
}

#[test]
fn a_child_cannot_free_what_steers_the_proof() {
    let f = project("proof: pytest\nscope: [src]");
    f.cli("gate lock gate.md --yes").code(0);
    f.run_shell("--scope src/conftest.py", "true").refused(2).says("steers");
}

#[test]
fn a_receipt_is_accepted_once_and_a_conflict_does_not_use_it_up() {
    let f = driving("");
    let child = f.run_shell("", FIX).passed();
    f.write("state.txt", "the agent's own edit\n");
    accept(&f, &child).refused(1);
    f.write("state.txt", "broken\n");
    accept(&f, &child).code(0);
    assert_eq!(f.read("state.txt"), "fixed\n");
    // The child's receipt.json is no change out of scope.
    f.cli("gate check --json").passed();
    f.write("state.txt", "broken\n");
    accept(&f, &child).refused(3).says("consumed");
    assert_eq!(f.read("state.txt"), "broken\n");
}

#[test]
fn a_child_of_a_batch_is_narrowed_and_can_be_accepted() {
    let f = driving("");
    f.write("../good.md", markdown(&format!("run: {FIX}")));
    f.write("../stray.md", markdown("run: touch notes.txt"));
    let batch = f.cli("batch ../good.md ../stray.md --join settled --json").code(1).json();
    assert_eq!(batch["runs"][1]["reason"], "out-of-scope");
    accept(&f, &batch["runs"][0]).code(0);
    f.cli("gate check --json").passed();
}

#[test]
fn only_a_child_of_this_lock_that_passed_is_accepted() {
    let f = project(TERMS);
    let before = f.run_shell("", FIX).passed();
    f.cli("gate lock gate.md --yes").code(0);
    let earlier = f.run_shell("", FIX).passed();
    f.cli("gate off --yes").code(0);
    accept(&f, &earlier).refused(2);
    f.cli("gate lock gate.md --yes").code(0);
    for run in [&before, &earlier] {
        accept(&f, run).refused(3).says("no child of this lock");
    }
    let failed = f.run_shell("--proof false", FIX).ended("failed", "proof-failed");
    accept(&f, &failed).refused(1).says("did not pass");
    let good = f.run_shell("", FIX).passed();
    let receipt = |run: &Value| f.store().join(format!("runs/{}/receipt.json", text(&run["runId"])));
    std::fs::copy(receipt(&good), receipt(&failed)).unwrap();
    accept(&f, &failed).refused(3);
    assert_eq!(f.read("state.txt"), "broken\n");
}

#[test]
fn under_an_armed_gate_no_command_writes_the_checkout() {
    let f = project(TERMS);
    f.run_shell("", FIX).passed();
    let receipt = f.read("receipt.json");
    f.cli("gate arm").code(0);
    for words in ["run --json -- true", "loop run gate.md --json", "apply last --json"] {
        f.cli(words).refused(2).says("armed");
        assert_eq!((f.read("receipt.json"), f.read("state.txt")), (receipt.clone(), "broken\n".to_owned()));
    }
    f.cli("gate off --yes").code(0);
    f.cli("apply last").code(0);
}

#[test]
fn a_child_is_not_accepted_into_an_armed_project_inside_the_checkout() {
    let f = project(TERMS);
    f.write("src/inner/file", "old\n");
    f.cli("gate arm --source src/inner").code(0);
    f.cli("gate lock gate.md --yes").code(0);
    let child = f.run_shell("", "echo new > src/inner/file").passed();
    accept(&f, &child).refused(2).says("armed");
    assert_eq!(f.read("src/inner/file"), "old\n");
}

#[test]
fn a_receipt_that_a_repair_counts_as_consumed_writes_no_file() {
    let f = driving("");
    let run = f.run_shell("", FIX).passed();
    let other = Fixture::new();
    other.run_shell("", "true").passed();
    f.write("../other.pub", &other.cli("key export").stdout);
    f.cli("key trust ../other.pub").code(0);
    f.sh(&format!("cp -r {:?}/runs/* ../store/runs", other.store()));
    f.cli("doctor --repair").code(0).says("count as consumed");
    accept(&f, &run).refused(3).says("consumed");
    assert_eq!(f.read("state.txt"), "broken\n");
}
