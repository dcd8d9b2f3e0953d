//! `--tree`: exactly the tree that was signed.

use super::{TASK, clone_of, project, verify, work};
use crate::support::Fixture;

const FLAGS: &str = "--task task.md --tree .";

#[track_caller]
fn each_difference_is_named(ci: &Fixture) {
    verify(ci, FLAGS).code(0);
    for (edit, file) in [
        ("printf x >> state.txt", "state.txt"),
        ("printf x >> notes.txt", "notes.txt"),
        ("chmod +x state.txt", "state.txt"),
        ("chmod +x notes.txt", "notes.txt"),
        ("rm notes.txt", "notes.txt"),
        ("touch extra.txt", "extra.txt"),
    ] {
        ci.sh(edit);
        verify(ci, FLAGS).code(3).says("not the tree that was signed").says(file);
        ci.sh("git reset -q --hard; git clean -qf");
    }
    verify(ci, FLAGS).code(0);
}

#[test]
fn a_fresh_clone_verifies_until_a_byte_a_bit_or_a_file_differs() {
    let f = project(TASK);
    work(&f);
    each_difference_is_named(&clone_of(&f));
}

#[test]
fn so_does_a_loop_whose_controller_edited_the_backlog() {
    let f = project("run: sh worker.sh\nproof: sh check.sh\nscope: [state.txt]\nbacklog: TODO.md");
    f.write("worker.sh", r#"echo fixed > state.txt; echo 'TERRARIUM_HANDOFF={"status":"done"}'"#);
    f.write("TODO.md", "- [ ] repair the state\n");
    f.commit();
    f.cli("loop run task.md").code(0);
    f.cli("apply receipt.json").code(0);
    let ci = clone_of(&f);
    assert!(ci.read("TODO.md").contains("[x]"));
    each_difference_is_named(&ci);
    verify(&ci, &format!("{FLAGS} --base HEAD~ --policy default --rerun")).code(0);
    verify(&ci, &format!("{FLAGS} --base base")).code(3).says("TODO.md was added");
}

#[test]
fn a_source_that_is_a_subfolder_is_the_tree() {
    let f = Fixture::new();
    f.write("app/state.txt", "broken\n");
    f.write("app/tests/wanted", "fixed\n");
    f.task(
        "source: app\nrun: echo fixed > state.txt\nproof: grep -f tests/wanted state.txt\nprotect: [tests]",
    );
    f.commit();
    work(&f);
    let ci = clone_of(&f);
    verify(&ci, "--task task.md --tree app --base HEAD~ --rerun").code(0);
    verify(&ci, FLAGS).code(3).says("its subfolder app");
    ci.sh("chmod +x app/state.txt");
    verify(&ci, "--tree app").code(3).says("state.txt");

    f.write("app/tests/wanted", ".\n");
    work(&f);
    f.cli("verify receipt.json --task task.md --base HEAD").code(3).says("tests/wanted was edited");
}
