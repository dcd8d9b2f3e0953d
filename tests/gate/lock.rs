//! Arming, proposing, locking and leaving.

use super::*;
use crate::support::text;

#[test]
fn an_armed_gate_starts_no_child() {
    let f = project(TERMS);
    assert_eq!(f.cli("gate arm --json").code(0).json()["state"], "armed");
    f.task("run: echo fixed > state.txt\nproof: bash check.sh");
    for words in [
        "run task.md",
        "run --detach task.md",
        "batch task.md",
        "loop run task.md",
        "loop tick task.md",
        "gate check",
    ] {
        f.cli(&format!("{words} --json")).refused(2).says("armed");
    }
    let from_outside = format!("run --source {} -- true", f.absolute(""));
    f.command(&from_outside).current_dir(f.path("../outside")).finish().code(2).says("armed");
    f.assert_nothing_ran();
    assert_eq!(f.cli("gate off --yes --json").code(0).json()["state"], "off");
    f.cli("run task.md --json").passed();
}

#[test]
fn a_loop_that_began_before_the_gate_does_not_go_on_under_it() {
    let f = project("run: echo line >> count\nproof: 'false'");
    f.cli("loop tick gate.md").code(75);
    f.cli("gate arm").code(0);
    for words in ["run", "tick", "resume"] {
        f.cli(&format!("loop {words} gate.md --json")).refused(2).says("armed");
    }
    f.cli("loop stop gate.md").code(0);
}

#[test]
fn a_running_loop_starts_no_more_workers() {
    let f = project(
        "run: echo line >> count; echo working; until test -e $GO; do sleep 0.02; done\nproof: 'false'",
    );
    f.write("../signals/none", "");
    let signals = f.absolute("../signals");
    let policy = f.policy(&format!("[files]\nread = ['{signals}']\n[env]\nset = {{ GO = '{signals}/go' }}"));
    let mut running = f.command(&format!("loop run gate.md --json {policy}")).background();
    running.wait_for_line("working");
    f.cli("gate arm").code(0);
    f.write("../signals/go", "");
    running.finish().refused(2).says("armed");
    assert_eq!(f.cli("loop status gate.md --json").json()["ticks"], 1);
}

#[test]
fn a_proposal_is_checked_and_waits_for_the_user() {
    let f = project(TERMS);
    fed(&f, "gate propose - --json", &markdown(TERMS)).refused(2).says("off");
    f.cli("gate arm").code(0);
    f.cli("gate lock --yes --json").refused(2).says("no contract has been proposed");
    for bad in ["scope: [src]", "proof: 'true'\nbacklog: auto", "proof: 'true'\nsource: ..", "prof: x"] {
        fed(&f, "gate propose - --json", &markdown(bad)).refused(2);
    }
    assert!(status(&f)["proposal"].is_null());
    let proposed = fed(&f, "gate propose - --json", &markdown(TERMS)).code(0).json();
    assert_eq!((&proposed["state"], &proposed["proposal"]), (&json!("armed"), &json!(markdown(TERMS))));
    let locked = f.cli("gate lock --yes --json").code(0).json();
    assert!(locked["state"] == "driving" && locked["proposal"].is_null(), "{locked}");
    f.write("state.txt", "fixed\n");
    f.cli("gate check").code(0);
    f.cli(&format!("verify receipt.json --task {} --tree .", text(&locked["contract"]))).code(0);
}

#[test]
fn with_no_terminal_only_yes_locks_or_leaves() {
    let f = project(TERMS);
    fed(&f, "gate lock gate.md --json", "y\n").refused(2).says("--yes");
    assert_eq!(status(&f)["state"], "off");
    f.cli("gate lock gate.md --yes").code(0);
    fed(&f, "gate off --json", "y\n").refused(2);
    f.cli("gate arm --json").refused(2);
    assert_eq!(status(&f)["state"], "driving");
}

#[test]
fn on_a_terminal_the_user_sees_the_terms_and_decides() {
    let f = project(TERMS);
    let answer = |word: &str| {
        let line = format!("{} gate lock gate.md", f.binary().display());
        f.sh(&format!("echo {word} | script -qec '{line}' /dev/null || true"))
    };
    let shown = answer("n");
    assert!(shown.contains("bash check.sh") && shown.contains("src/tests"), "{shown}");
    assert_eq!(status(&f)["state"], "off");
    answer("y");
    assert_eq!(status(&f)["state"], "driving");
}

#[test]
fn a_second_lock_cannot_ask_for_less() {
    let f = driving("");
    let first = status(&f);
    let wider = [
        TERMS.replace("bash check.sh", "'true'"),
        TERMS.replace("state.txt, src", "state.txt, src, docs"),
        TERMS.replace("scope: [state.txt, src]\n", ""),
        TERMS.replace("[src/tests]", "[src/tests/case.txt]"),
        format!("{TERMS}\nsetup: echo fixed > state.txt"),
    ];
    for front in wider {
        f.write("../other.md", markdown(&front));
        for words in ["lock --yes", "propose"] {
            f.cli(&format!("gate {words} ../other.md --json")).refused(2).says("can only be narrowed");
        }
    }
    let policy = f.policy("[network]\nhost = true");
    f.cli(&format!("gate lock gate.md --yes --json {policy}")).refused(2).says("can only be narrowed");
    assert_eq!(status(&f), first);
}

#[test]
fn a_narrower_lock_keeps_the_first_snapshot() {
    let f = driving("");
    f.write("state.txt", "fixed\n");
    f.write("src/early.txt", "written under the first lock\n");
    f.write("gate.md", markdown(&TERMS.replace("state.txt, src", "state.txt")));
    f.cli("gate lock gate.md --yes").code(0);
    f.cli("gate check --json").ended("failed", "out-of-scope");
    f.sh("rm src/early.txt");
    f.cli("gate check --json").passed();
    f.cli("verify receipt.json --task gate.md --tree .").code(0);
}

#[test]
fn no_loop_command_drives_a_gates_loop() {
    let f = driving("");
    let id = text(&status(&f)["loopId"]).to_owned();
    f.write("state.txt", "fixed\n");
    for words in ["run", "tick", "resume", "stop"] {
        f.cli(&format!("loop {words} {id} --json")).refused(2).says("gate check");
    }
    f.cli("loop run gate.md --json").refused(2);
    f.assert_nothing_ran();
    f.cli("gate off --yes").code(0);
    f.cli(&format!("loop resume {id} --json")).refused(2);
    f.cli("loop run gate.md").code(0);
}
