//! The script that the GitHub action and the GitLab job call.

use crate::support::{Fixture, Outcome, Run};

/// A project whose passing change is applied and committed, after the commit `HEAD~`.
fn delivered() -> Fixture {
    let mut f = Fixture::new();
    f.task("run: echo fixed > state.txt\nproof: grep -qx fixed state.txt");
    f.commit();
    f.cli("run task.md --apply").code(0);
    f.commit();
    let key = f.cli("key export").code(0).stdout.clone();
    f.set_env("TERRARIUM_VERIFY_KEY", key);
    f.set_env("TERRARIUM_HOME", f.path("../no-store"));
    f
}

fn verify(f: &Fixture, settings: &[(&str, &str)]) -> Outcome {
    let mut script = f.program(concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/ci/verify.sh"));
    script.envs(settings.iter().map(|(name, value)| (format!("TERRARIUM_VERIFY_{name}"), value)));
    script.env("TERRARIUM", f.binary()).finish()
}

#[test]
fn the_script_passes_only_what_verify_passes() {
    let f = delivered();
    let all =
        [("TASK", "task.md"), ("TREE", "."), ("REQUIRE_PROOF", "true"), ("MAX_AGE", "1h"), ("BASE", "")];
    verify(&f, &all).code(0);
    verify(&f, &[("MAX_AGE", "1ms")]).code(3).says("expired");
    f.write("../other.md", "Another task\n");
    verify(&f, &[("TASK", "../other.md")]).code(3);
    f.write("state.txt", "fixed, and more\n");
    verify(&f, &all).code(3);
}

#[test]
fn the_script_takes_several_keys_and_receipts_or_a_keys_path() {
    let (f, other) = (delivered(), Fixture::new());
    other.cli("run -- true").code(0);
    f.write("../two words.json", other.read("receipt.json"));
    let theirs = other.cli("key export").stdout.clone();
    let both = f.sh("printenv TERRARIUM_VERIFY_KEY") + &theirs;
    let receipts = ("RECEIPTS", "receipt.json\n\n../two words.json\n");
    verify(&f, &[receipts]).code(3);
    verify(&f, &[receipts, ("KEY", &both)]).code(0);
    verify(&f, &[receipts, ("KEY", &both), ("REQUIRE_PROOF", "true")]).code(3).says("no proof");
    f.write("../theirs.pub", theirs);
    verify(&f, &[("RECEIPTS", "../two words.json"), ("KEY", "../theirs.pub")]).code(0);
}

#[test]
fn a_bad_setting_is_refused_and_never_run() {
    let f = delivered();
    let private = f.read("../store/keys/signing.pem");
    for setting in
        [("KEY", ""), ("KEY", &private), ("RERUN", "yes"), ("TREES", "."), ("TASK", "$(touch made)")]
    {
        verify(&f, &[setting]).code(2).never_says("BEGIN PRIVATE");
    }
    assert!(!verify(&f, &[("RECEIPTS", "--help")]).status.success());
    assert!(!f.exists("made"));
}

#[test]
fn the_action_refuses_to_run_with_no_task() {
    let f = delivered();
    let (_, step) = include_str!("../../action.yml").rsplit_once("run: |\n").unwrap();
    for (task, code) in [("task.md", 0), ("", 2)] {
        let mut bash = f.program("bash");
        bash.args(["-ec", step]).env("GITHUB_ACTION_PATH", env!("CARGO_MANIFEST_DIR"));
        bash.env("TERRARIUM", f.binary()).env("TERRARIUM_VERIFY_TASK", task).finish().code(code);
    }
}
