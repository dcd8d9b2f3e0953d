//! `--base`: nothing that judges the work was weakened before the run.

use super::{TASK, clone_of, contract_with_a_step, project, verify, work};

const FLAGS: &str = "--task task.md --tree . --base base";

#[test]
fn what_was_weakened_before_the_run_is_named() {
    for (edit, found) in [
        ("sed -i s/^protect.*// task.md", "task.md was edited"),
        ("echo . > tests/wanted", "tests/wanted was edited"),
        ("touch tests/skip", "tests/skip was added"),
        ("echo true > check.sh", "check.sh was edited"),
        ("echo '# more' >> policy.toml", "policy.toml was edited"),
    ] {
        let f = project(&format!("{TASK}\npolicy: policy.toml"));
        f.write("policy.toml", "extends = \"default\"\n");
        f.commit();
        f.sh(&format!("git tag -f base; {edit}"));
        work(&f);
        f.cli("verify receipt.json --task task.md --base base").code(3).says(found);
        let ci = clone_of(&f);
        verify(&ci, "--task task.md --tree .").code(0);
        verify(&ci, FLAGS).code(3).says(found);
    }
}

#[test]
fn the_input_is_compared_and_never_a_checkout_that_was_put_right() {
    let f = project(TASK);
    f.write("tests/wanted", ".\n");
    work(&f);
    f.write("tests/wanted", "fixed\n");
    f.cli("verify receipt.json --task task.md --base base").code(3).says("tests/wanted was edited");
    let ci = clone_of(&f);
    for flags in [FLAGS, "--task task.md --base base"] {
        verify(&ci, flags).code(3).says("input is not at hand").never_says("held        base");
    }
}

#[test]
fn the_verifier_protects_what_the_receipt_does_not() {
    // With the script gone, the runner sees nothing that it calls.
    let f = project("run: echo fixed > state.txt\nproof: sh outer.sh || true");
    f.write("outer.sh", "sh check.sh\n");
    f.commit();
    f.sh("git tag -f base; rm outer.sh; echo true > check.sh");
    let signed = f.cli("run task.md --json --apply").code(0).stdout.clone();
    assert!(!signed.contains("check.sh"), "{signed}");
    verify(&clone_of(&f), FLAGS).code(3).says("outer.sh was deleted").says("check.sh was edited");
}

#[test]
fn other_files_and_other_keys_may_differ() {
    for (test, code) in [("real", 0), ("true", 3)] {
        let f = project("run: echo fixed > state.txt\nproof: true || npm test");
        f.write("package.json", r#"{"version": "1", "scripts": {"test": "real"}}"#);
        f.commit();
        f.sh("git tag -f base; echo more >> notes.txt");
        f.write("package.json", format!(r#"{{"version": "2", "scripts": {{"test": "{test}"}}}}"#));
        work(&f);
        f.cli("verify receipt.json --task task.md --base base").code(code);
        verify(&clone_of(&f), FLAGS).code(code);
    }
}

#[test]
fn a_contracts_step_files_count() {
    let f = contract_with_a_step("");
    f.commit();
    f.sh("git tag base; sed -i 's/^run/proof: exit 0\\nrun/' steps/one.md");
    f.cli("loop run task.md").code(0);
    f.cli("apply receipt.json").code(0);
    let ci = clone_of(&f);
    verify(&ci, FLAGS).code(3).says("steps/one.md was edited");
    verify(&ci, "--task task.md --tree . --base HEAD").code(0);
}

#[test]
fn a_revision_is_a_commit_and_never_an_option() {
    let f = project(TASK);
    work(&f);
    for name in ["missing", "--output=written", "--all", "", "HEAD:tests", "^HEAD", "HEAD..HEAD"] {
        f.cli(&format!("verify receipt.json --task task.md --json --base={name}")).refused(2);
    }
    assert!(!f.exists("written"));
    f.cli("verify receipt.json --base HEAD").code(2).says("--task");
}

#[test]
fn under_expect_a_test_that_was_weakened_before_the_run_is_found() {
    let f = crate::support::Fixture::new().with_red_suite();
    f.task(&format!("run: echo fixed > state.txt\n{}\nexpect: progress", crate::support::SUITE));
    f.commit();
    f.write("tests/mine.sh", "true\n");
    f.cli("run task.md").code(0);
    f.cli("verify receipt.json --task task.md --base HEAD").code(0);
    f.write("tests/present.sh", "true\n");
    f.cli("run task.md").code(0);
    f.cli("verify receipt.json --task task.md --base HEAD").code(3).says("tests/present.sh was edited");
}
