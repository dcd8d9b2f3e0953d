//! `--rerun`: the signed tree, the verifier's policy.

use super::{TASK, clone_of, project, verify, work};

#[test]
fn the_proof_runs_on_the_signed_tree_and_leaves_nothing() {
    let f = project(TASK);
    f.cli("run task.md").code(0);
    // The checkout still says `broken`, so only the store has the tree.
    f.cli("verify receipt.json --rerun").code(0).says("passed again");
    assert_eq!(f.runs().len(), 1);
    f.cli("apply last").code(0);

    let mut ci = clone_of(&f);
    ci.set_env("TMPDIR", ci.path("../outside"));
    verify(&ci, "--rerun --tree . --task task.md").code(0).says("passed again");
    verify(&ci, "--rerun").code(3).says("not at hand");
    assert_eq!(ci.sh("ls -A ../outside; git status --porcelain --ignored"), "");
    ci.write("notes.txt", "other");
    verify(&ci, "--rerun --tree .").code(3).never_says("passed again");
}

#[test]
fn the_policy_is_the_verifiers_and_never_the_receipts() {
    let f = project("run: exit 0\nproof: test \"$WIDE\" = yes\npolicy: wide.toml");
    f.write("wide.toml", "[env]\nset = { WIDE = \"yes\" }\n");
    f.cli("policy allow task.md").code(0);
    work(&f);
    f.cli("verify receipt.json --rerun --task task.md").code(3).says("run again under the policy default");
    let ci = clone_of(&f);
    verify(&ci, "--rerun --tree . --task task.md").code(3).says("exited with status 1");
    verify(&ci, "--rerun --tree . --policy wide.toml").code(0).says("passed again");
}

#[test]
fn no_policy_opens_the_verifiers_own_store() {
    let f = project(TASK);
    work(&f);
    let policy = f.policy(&format!("[files]\nread = [{:?}]", f.absolute("../store/keys")));
    f.cli(&format!("verify receipt.json --rerun --json {policy}")).refused(2).says("would open the store");
}

#[test]
fn only_a_pass_on_a_proof_can_be_confirmed() {
    let f = project("run: exit 0\nproof: exit 1");
    f.cli("run task.md").code(1);
    f.cli("verify receipt.json --rerun").code(1);
    f.cli("run -- true").code(0);
    f.cli("verify receipt.json --rerun").code(3).says("no proof to run again");
}

#[test]
fn the_hint_to_install_a_program_follows_the_exit_code_and_not_the_output() {
    const HINT: &str = "install them first";
    for (proof, is_hinted) in [
        ("proof: test -n \"$WIDE\" || no-such-program", true),
        ("proof: test -n \"$WIDE\" || { echo status 127; exit 1; }", false),
    ] {
        let f = project(&format!("run: exit 0\n{proof}\npolicy: wide.toml"));
        f.write("wide.toml", "[env]\nset = { WIDE = \"yes\" }\n");
        f.cli("policy allow task.md").code(0);
        work(&f);
        let verify = f.cli("verify receipt.json --rerun");
        assert_eq!(verify.code(3).stderr.contains(HINT), is_hinted, "{verify}");
    }
}

#[test]
fn a_checkout_that_has_moved_on_does_not_stop_a_rerun() {
    let f = project("run: exit 0\nproof: sh check.sh");
    f.write("check.sh", "true\n");
    f.cli("run task.md").code(0);
    f.write("check.sh", "if true; then\n");
    f.cli("verify last --rerun").code(0).says("passed again");
}

#[test]
fn the_tests_are_judged_again_with_the_old_files_from_git() {
    let f = crate::support::Fixture::new().with_red_suite();
    f.write(".gitignore", "report.xml\n");
    // Outside the machine that made the run, the test passes on the old code too.
    f.write("tests/fixed.sh", "grep -q fixed state.txt || test \"$TZ\" = elsewhere\n");
    f.task(&format!("run: echo fixed > state.txt\n{}\nexpect: progress", crate::support::SUITE));
    f.commit();
    work(&f);
    let mut ci = clone_of(&f);
    verify(&ci, "--tree . --task task.md --rerun").code(0).says("the proof passed again");
    ci.set_env("TZ", "elsewhere");
    verify(&ci, "--tree . --task task.md --rerun").code(3).says("no test fails on the old code");
    ci.sh("rm -rf .git");
    verify(&ci, "--tree . --task task.md --rerun")
        .code(0)
        .says("2 tests passed again")
        .says("not judged again");
}
