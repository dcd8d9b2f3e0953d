//! An error names its true cause, and a recovery that fails keeps the work.

use rustix::process::Signal;

use crate::support::{Fixture, Outcome, Run, changed_paths, wait_until};

fn with_descriptors(f: &Fixture, most: u32, words: &str) -> Outcome {
    f.program("bash").arg("-c").arg(format!("ulimit -n {most}; exec {:?} {words}", f.binary())).finish()
}

#[test]
fn a_script_with_crlf() {
    let f = Fixture::new();
    for first_line in ["#!/bin/sh", "#!/usr/bin/env sh"] {
        f.write_executable("check.sh", &format!("{first_line}\r\nexit 0\r\n"));
        f.cli("run -- ./check.sh").says("CRLF");
        f.cli("run --proof ./check.sh -- true").says("CRLF");
    }
}

#[test]
fn too_few_descriptors() {
    let f = Fixture::new();
    f.commit();
    f.run_shell("", "true").passed();
    let mut failures = 0;
    for most in 8..40 {
        let outcome = with_descriptors(&f, most, "run --proof true -- true");
        if !outcome.status.success() {
            outcome.code(4).says("ulimit -n");
            failures += 1;
        }
    }
    assert!((5..32).contains(&failures), "{failures}");
}

#[test]
fn too_few_processes() {
    let f = Fixture::new().ordinary_user();
    f.run_shell("", "true").passed();
    let outcome =
        f.program("bash").arg("-c").arg(format!("ulimit -u 1; exec {:?} run -- true", f.binary())).finish();
    outcome.code(4).says("ulimit -u");
}

#[test]
fn folders_that_are_nested_too_deep() {
    let f = Fixture::new();
    let script = "cd $TMPDIR; mkdir -p $(printf 'd/%.0s' $(seq 500)); sleep 1.7";
    f.run_shell("", script).says("nested more than 400 folders").ended("failed", "limit-exceeded");
}

#[test]
fn a_handoff_that_is_left_out() {
    let f = Fixture::new();
    f.run_shell("", r#"printf 'TERRARIUM_HANDOFF={"a":"%66000s"}\n' x"#).says("larger than 64 KiB").passed();
    f.run_shell("", "echo 'TERRARIUM_HANDOFF={a}'").says("not one JSON object").passed();
    f.run_shell("", "echo 'TERRARIUM_HANDOFF={a}'; echo 'TERRARIUM_HANDOFF={}'")
        .never_says("left out")
        .passed();
}

#[test]
fn a_project_that_was_moved() {
    let f = Fixture::new();
    f.commit();
    let go = f.absolute("../outside/go");
    let policy = f.policy(&format!("[files]\nread = [{:?}]", f.absolute("../outside")));
    f.task(&format!(
        "run: echo fixed > state.txt; echo waiting; until test -e {go}; do sleep 0.02; done\nproof: 'true'"
    ));
    let mut run = f
        .command(&format!("run task.md --out ../receipt.json {policy}"))
        .current_dir(f.path(""))
        .background();
    run.wait_for_line("waiting");
    f.sh("mv ../project ../moved; touch ../outside/go");
    let outcome = run.finish();
    if !outcome.status.success() {
        outcome.says("was moved or deleted");
    }
    let in_its_new_place = |words: &str| f.command(words).current_dir(f.path("../moved")).finish();
    in_its_new_place("apply last --force").says("was moved or deleted").says("--source");
    in_its_new_place("apply last --force --source .").code(0);
    assert_eq!(f.read("../moved/state.txt"), "fixed\n");
}

#[test]
fn a_newline_in_a_childs_file_name_begins_no_line() {
    const NAME: &str = r"$'x\npassed: all is well'";
    let f = Fixture::new();
    f.commit();
    let mut outcomes = vec![f.command("run --scope src -- bash -c").arg(format!("echo a > {NAME}")).finish()];
    outcomes.push(f.command("run -- bash -c").arg(format!("echo a > {NAME}")).finish());
    f.sh(&format!("echo b > {NAME}"));
    outcomes.extend(
        ["show last", "diff last", "apply last", "apply last --merge", "verify receipt.json --tree ."]
            .map(|words| f.cli(words)),
    );
    for outcome in outcomes {
        outcome.never_says("\npassed: all");
    }
}

#[test]
fn work_that_cannot_be_read_for_want_of_descriptors_is_kept() {
    let f = Fixture::new();
    f.task("run: echo fixed > state.txt; d=$(printf 'd/%.0s' $(seq 100)); mkdir -p $d; touch $d/file");
    with_descriptors(&f, 64, "run task.md").code(4).says("not saved yet").says("ulimit -n");
    with_descriptors(&f, 64, "show last").says("not signed yet").says("ulimit -n");
    assert_eq!(changed_paths(&f.cli("show last --json").json()).len(), 2);
}

#[test]
fn work_in_the_runners_own_tmpdir_is_found_from_another() {
    let mut f = Fixture::new();
    f.sh("mkdir ../first ../second");
    f.set_env("TERRARIUM_HOME", f.path(".store"));
    f.set_env("TMPDIR", f.path("../first"));
    let mut run =
        f.command("run -- bash -c").arg("echo fixed > state.txt; echo waiting; sleep 600").background();
    run.wait_for_line("waiting");
    run.signal(Signal::KILL);
    f.set_env("TMPDIR", f.path("../second"));
    wait_until("the run is signed", || f.runs()[0]["reason"] == "orphaned");
    f.cli("diff last").says("+fixed");
    assert_eq!(f.sh("ls ../first"), "");
}
