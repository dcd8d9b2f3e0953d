//! Loops that end before any worker, `--on-end`, and staying awake until the end.

use serde_json::Value;

use crate::{
    loops::project::{FIXED, contract, ends, noted, paused, pausing_in, with_worker},
    support::{Fixture, Run, text, wait_until},
};

const FIX: &str = "echo fixed > state.txt";

#[test]
fn a_gate_that_the_sandbox_denies_something_gets_a_hint_and_no_worker() {
    let f = contract(FIX, "");
    f.write("../outside/data", "fixed\n");
    let data = f.absolute("../outside/data");
    with_worker(&f, "loop", FIX, &format!("proof: grep fixed {data} || grep fixed state.txt"));
    let report = ends(&f, "run", "error");
    assert!(noted(&f, "ticks").is_empty());
    assert!(text(&report["hints"][1]).contains("read = ["), "{report}");
    f.cli("loop status loop.md").says(&format!("{data} is outside every grant")).says("read = [");
    // The hint is a guess, which the user may overrule.
    ends(&f, "resume", "gate-met");

    with_worker(&f, "loop", FIX, &format!("proof: grep fixed {data}\nbacklog: PLAN.md"));
    f.write("PLAN.md", "- [ ] one\n");
    f.cli("loop run loop.md --detach").code(0).says("the loop has ended as error").says("read = [");
    f.cli("loop stop loop.md").code(0);

    let warns = "proof: echo Warning - Could not resolve host; grep fixed state.txt";
    ends(&contract(FIX, warns), "run", "gate-met");
}

#[test]
fn a_gate_that_holds_before_any_work_is_said_loudly_also_when_detached() {
    for flags in ["--quiet", "--detach", "--detach --json"] {
        let f = contract(FIX, "proof: 'true'");
        let outcome = f.cli(&format!("loop run loop.md {flags}"));
        outcome.code(0);
        assert!(outcome.stderr.contains("warning: the proof passed before any work"), "{outcome}");
        assert!(outcome.stderr.contains("`expect: progress`"), "{outcome}");
        f.cli("loop stop loop.md").code(0).says("no child was started");
    }
    contract(FIX, FIXED).cli("loop run loop.md").code(0).never_says("warning");
}

/// The documents that the command has been given so far.
fn told(f: &Fixture) -> Vec<Value> {
    let text = std::fs::read_to_string(f.path("../told")).unwrap_or_default();
    serde_json::Deserializer::from_str(&text).into_iter().map_while(Result::ok).collect()
}

#[test]
fn on_end_gets_the_json_document_once_and_changes_no_exit_code() {
    let f = contract(FIX, FIXED);
    let command = "cat >> ../told; echo noise; exit 3";
    for (count, words) in
        ["run loop.md", "batch loop.md", "loop run loop.md", "loop run loop.md --new"].iter().enumerate()
    {
        let outcome = f.command(&format!("{words} --json --on-end")).arg(command).finish();
        assert_eq!(told(&f)[count..], [outcome.code(0).says("--on-end command failed").json()]);
    }
    // This only shows an ending that there has been.
    f.command("loop tick loop.md --on-end").arg(command).finish().code(0);
    assert_eq!(told(&f).len(), 4);
}

#[test]
fn on_end_comes_from_the_user_s_config_also_in_the_background_and_never_from_the_project() {
    let f = contract(FIX, FIXED);
    f.write("../home/.config/terrarium/config.toml", "on_end = 'cat >> ../told'");
    for (count, words) in ["run", "batch", "loop run"].iter().enumerate() {
        f.cli(&format!("{words} loop.md --detach")).code(0);
        wait_until("the command has run", || told(&f).len() == count + 1);
    }
    let ends = told(&f);
    assert!(ends[0]["verdict"] == "passed" && ends[1]["ok"] == true && ends[2]["reason"] == "gate-met");
    f.run_task("run: 'true'\non_end: touch planted").refused(2).says("unknown key `on_end`");
}

#[test]
fn a_working_loop_holds_an_idle_inhibitor_until_it_is_killed() {
    let mut f = contract(&pausing_in(1), FIXED);
    let log = f.absolute("../inhibit");
    f.write_executable(
        "../bin/systemd-inhibit",
        &format!("#!/bin/sh\necho \"$@\" > {log}; cat; echo over >> {log}"),
    );
    f.set_env("PATH", format!("{}:/usr/bin:/bin", f.absolute("../bin")));
    let mut running = paused(&f);
    running.wait_until("the lock is taken", || {
        f.exists("../inhibit") && f.read("../inhibit").contains("--what=idle")
    });
    assert!(!f.read("../inhibit").contains("over"));
    drop(running);
    wait_until("the lock is given back", || f.read("../inhibit").contains("over"));
}
