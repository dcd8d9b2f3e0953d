//! `prove`.

use super::{FIX, project, verify};
use crate::support::{Fixture, changed_paths};

fn on_a_branch(front: &str) -> Fixture {
    let f = project(front);
    f.sh("git checkout -qb work; echo fixed > state.txt");
    f
}

#[test]
fn work_that_is_not_committed_yet_is_proved_as_it_will_be_committed() {
    let f = on_a_branch(&format!("{FIX}\nmust_fail_first: true"));
    f.write("src/new.txt", "new\n");
    let index = f.sh("sha256sum .git/index");
    let result = f.cli("prove task.md --base main --json").passed();
    assert_eq!(changed_paths(&result), ["src/new.txt", "state.txt"]);
    assert!(result["child"].is_null() && result["baseline"]["exitCode"] == 1, "{result}");
    assert_eq!(f.sh("sha256sum .git/index"), index);
    verify(&f, "").code(3).says("not committed");
    f.commit();
    verify(&f, "--rules task.md").code(0).says("a proof saw this very tree");
    f.cli("verify last --task task.md --tree . --base main").code(0);
}

#[test]
fn once_the_work_is_committed_an_untracked_note_is_left_out() {
    let f = on_a_branch(FIX);
    f.commit();
    f.sh("git checkout -q main; echo later > src/later; git add -A; git commit -qm later; git checkout -q work");
    f.write("notes.txt", "to do\n");
    let outcome = f.cli("prove task.md --base main --json");
    assert_eq!(changed_paths(&outcome.says("notes.txt").passed()), ["state.txt"]);
}

#[test]
fn every_rule_of_the_task_holds_and_a_failure_leaves_no_receipt_in_the_branch() {
    let edits = [
        ("echo . > tests/wanted", "protected-path"),
        ("echo true > check.sh", "protected-path"),
        ("sed -i /scope/d task.md", "protected-path"),
        ("echo else > deploy.sh", "out-of-scope"),
        ("echo poison > src/new", "proof-failed"),
    ];
    for (edit, reason) in edits {
        let f = on_a_branch(FIX);
        f.sh(edit);
        f.cli("prove task.md --base main --json").ended("failed", reason);
        f.commit();
        f.cli("prove task.md --base main --json").ended("failed", reason);
        assert!(!f.exists(".terrarium"));
    }
}

#[test]
fn what_cannot_be_proved_is_refused() {
    let f = on_a_branch("run: 'true'");
    f.cli("prove task.md --base main --json").refused(2).says("has no proof");
    f.cli("prove task.md --base nowhere --proof true --json").refused(2).says("no such commit");
    f.assert_nothing_ran();
}

#[test]
fn the_receipt_is_not_written_through_a_link() {
    let f = on_a_branch("proof: sh check.sh");
    f.sh("ln -s ../outside .terrarium");
    assert!(!f.cli("prove task.md --base main").status.success());
    assert_eq!(f.sh("ls -A ../outside"), "");
}
