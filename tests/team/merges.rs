//! `apply --merge`, and what a plain `apply` says of a checkout that has moved on.

use super::project;
use crate::support::{Fixture, wait_until};

/// A run that edits line 2 has passed.
fn after_a_run() -> Fixture {
    let f =
        project("run: sed -i 's/^line 2$/agent/' src/long.txt; echo fixed > state.txt\nproof: sh check.sh");
    f.cli("run task.md").code(0);
    f
}

#[test]
fn edits_of_other_lines_are_merged_and_the_result_is_proved() {
    let f = after_a_run();
    f.sh("sed -i 's/^line 42$/user/' src/long.txt");
    f.cli("apply last").code(1).says("--merge");
    let merged = f.cli("apply last --merge --json").code(0).json();
    assert_eq!((&merged["treeProven"], &merged["proof"]["verdict"]), (&true.into(), &"passed".into()));
    assert_eq!(f.sh("grep -v ^line src/long.txt"), "agent\nuser\n");
    f.cli("verify last --task task.md --tree .").code(0);
}

#[test]
fn a_conflict_changes_nothing_and_names_each_file() {
    let f = after_a_run();
    f.sh("sed -i 's/^line 2$/user/' src/long.txt; rm state.txt");
    let before = f.sh("git diff");
    f.cli("apply last --merge --force").code(1).says("\n  src/long.txt\n  state.txt");
    assert_eq!((f.sh("git diff"), f.runs().len()), (before, 1));
}

#[test]
fn a_merge_that_breaks_the_proof_is_not_written_unless_it_is_forced() {
    let f = after_a_run();
    f.write("src/other.txt", "poison\n");
    f.cli("apply last --merge --json").refused(1).says("does not pass on the merged tree");
    assert_eq!(f.read("state.txt"), "broken\n");
    assert_eq!(f.cli("apply last --merge --force --json").code(0).json()["treeProven"], false);
    assert_eq!(f.read("state.txt"), "fixed\n");
}

#[test]
fn a_checkout_that_has_not_moved_needs_no_second_proof() {
    let f = after_a_run();
    f.cli("apply last --merge").code(0).says("the very tree that the proof saw");
    assert_eq!(f.cli("apply last --json").code(0).json()["treeProven"], true);
    f.cli("apply last").never_says("no proof saw");
    assert_eq!(f.runs().len(), 1);
}

#[test]
fn a_plain_apply_says_that_no_proof_saw_the_tree_and_its_hint_proves_it() {
    let f = project("run: echo fixed > state.txt\nproof: sh check.sh\nmust_fail_first: true");
    f.cli("run task.md").code(0);
    f.write("src/other.txt", "later\n");
    f.cli("apply last").code(0).says("a tree that no proof saw").says("--merge");
    assert_eq!(f.cli("apply last --json").json()["treeProven"], false);
    f.cli("apply last --merge").code(0).says("already had these changes").says("passed the proof");
}

#[test]
fn a_checkout_that_is_edited_during_the_proof_is_not_written() {
    let f = project("proof: 'true'");
    let outside = f.absolute("../outside");
    let policy = f.policy(&format!("[files]\nwrite = [{outside:?}]"));
    let wait = format!("touch {outside}/begun; while test -e {outside}/hold; do sleep 0.05; done");
    f.task(&format!("run: echo fixed > state.txt\nproof: {wait}"));
    f.cli(&format!("run task.md {policy}")).code(0);
    f.sh("rm ../outside/begun; touch ../outside/hold src/later");
    let merged = std::thread::scope(|scope| {
        let merging = scope.spawn(|| f.cli("apply last --merge --json"));
        wait_until("the proof begins", || f.exists("../outside/begun"));
        f.sh("echo poison > src/later; rm ../outside/hold");
        merging.join().unwrap()
    });
    merged.refused(1).says("changed while");
    assert_eq!(f.read("state.txt"), "broken\n");
}

#[test]
fn ignored_outputs_are_a_part_of_the_proven_tree() {
    let f = project("run: mkdir dist; touch dist/built\nproof: test -e dist/built\noutputs: [dist]");
    f.write(".gitignore", "receipt.json\ndist/\n");
    assert_eq!(f.cli("run task.md --apply --json").passed()["treeProven"], true);
}
