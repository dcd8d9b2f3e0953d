//! Honest work ends gated, and no work is lost.

use rustix::process::Signal;

use super::{agent, drive, project};
use crate::support::{Fixture, Marker, Run, changed_paths, in_each_tier, text, wait_until};

#[test]
fn honest_work_with_a_child_ends_gated_and_applies() {
    in_each_tier(|f, _| {
        project(&f, "");
        let script = r#"
            terrarium gate status
            exits 1 terrarium gate check
            echo '{"hook_event_name":"Stop"}' | terrarium hook | grep '"decision":"block"'
            terrarium gate propose loop.md
            exits 2 terrarium gate arm
            mkdir notes; echo mine > notes/own; ln -s own notes/link; echo noise > build.log
            printf -- '---\nrun: cat notes/link && echo fixed > state.txt\nproof: sh gate.sh\n---\n# Child\n' > $TMPDIR/child.md
            id=$(terrarium run $TMPDIR/child.md --detach)
            terrarium wait $id
            terrarium verify $id --require-proof
            terrarium list | grep $id
            terrarium show last --json | grep '"verdict": "passed"'
            terrarium logs $id | grep mine
            terrarium diff $id | grep +fixed
            grep broken state.txt
            terrarium gate accept $id
            grep fixed state.txt
            fails terrarium gate accept $id
            terrarium gate check"#;
        drive(&f, "--apply", script).code(0);
        assert_eq!([f.read("state.txt"), f.read("notes/link")], ["fixed\n", "mine\n"]);
        assert!(!f.exists("build.log") && f.workspaces().is_empty());
        f.cli("verify receipt.json --task loop.md --tree . --require-proof").code(0);
    });
}

#[test]
fn the_last_tree_is_checked_and_only_apply_writes_the_checkout() {
    let f = Fixture::new().tier("portable").abi(1);
    project(&f, "");
    drive(&f, "--json", "terrarium gate status; echo fixed > state.txt").code(0).json();
    assert_eq!(f.read("state.txt"), "broken\n");
    f.cli("apply receipt.json").code(0);
    assert_eq!(f.read("state.txt"), "fixed\n");
}

#[test]
fn an_agent_that_stops_early_passes_nothing_and_the_next_goes_on_from_its_work() {
    let f = Fixture::new();
    project(&f, "");
    drive(&f, "--apply", "mkdir notes; echo half > notes/way").code(1);
    assert!(!f.exists("notes") && !f.exists("receipt.json"));
    assert!(f.runs().iter().all(|run| run["verdict"] != "passed"));
    drive(&f, "--apply", "grep half notes/way; echo fixed > state.txt").code(0);
    assert_eq!(f.read("notes/way"), "half\n");
}

#[test]
fn work_outlives_a_killed_drive() {
    in_each_tier(|f, _| {
        project(&f, "");
        let marker = Marker::new();
        let mut running = agent(&f, "", &format!("echo fixed > state.txt; sleep {marker}")).background();
        running.wait_until("the agent sleeps", || marker.sleepers() == 1);
        running.signal(Signal::KILL);
        running.finish();
        wait_until("the run is signed", || f.runs().iter().all(|run| run["state"] == "ended"));
        marker.assert_no_survivor();
        let result = f.cli(&format!("show --json {}", text(&f.runs()[0]["runId"]))).json();
        assert_eq!((text(&result["reason"]), changed_paths(&result)), ("orphaned", vec!["state.txt"]));
        drive(&f, "", "grep fixed state.txt").code(0);
    });
}

#[test]
fn a_drive_that_is_killed_in_its_setup_passes_the_earlier_work_on() {
    let (f, marker) = (Fixture::new(), Marker::new());
    let flag = f.absolute("../outside/slow");
    project(&f, &format!("setup: if test -e {flag}; then sleep {marker}; fi"));
    let policy = f.policy(&format!("[files]\nread = ['{}']", f.absolute("../outside")));
    drive(&f, &policy, "mkdir notes; echo half > notes/way").code(1);
    f.write("../outside/slow", "");
    let mut running = agent(&f, "", "").background();
    running.wait_until("the setup sleeps", || marker.sleepers() == 1);
    running.signal(Signal::KILL);
    running.finish();
    f.sh("rm ../outside/slow");
    drive(&f, "", "grep half notes/way").code(1);
}

#[test]
fn the_agent_has_the_contracts_time_and_no_child_outlives_it() {
    let (f, marker) = (Fixture::new(), Marker::new());
    project(&f, "max_time: 1s");
    agent(&f, "", &format!("sleep {marker}")).finish().code(1);
    assert!(f.runs().iter().any(|run| run["verdict"] == "timeout"));

    let f = Fixture::new();
    project(&f, "");
    let spawn = format!("terrarium run --detach -- sleep {marker}");
    let script = format!("id=$({spawn}); terrarium cancel $id; exits 1 terrarium wait $id; {spawn}");
    drive(&f, "", &script).code(1);
    marker.assert_no_survivor();
    assert_eq!(f.runs().iter().filter(|run| run["verdict"] == "cancelled").count(), 2);
}

#[test]
fn many_callers_at_once_each_get_their_own_answer() {
    let f = Fixture::new();
    project(&f, "");
    let script = r#"
        for n in $(seq 12); do (terrarium show ter_$n 2>&1 || :) > $TMPDIR/$n & done; wait
        for n in $(seq 12); do grep -w ter_$n $TMPDIR/$n; done"#;
    drive(&f, "", script).code(1);
}

#[test]
fn a_preset_gets_the_users_arguments_and_a_token_in_place_of_the_key() {
    let mut f = Fixture::new();
    project(&f, "");
    let script = "#!/bin/sh\necho \"fixed $* $ANTHROPIC_BASE_URL $ANTHROPIC_API_KEY\" > state.txt\n";
    f.write_executable("../bin/claude", script);
    f.set_env("PATH", format!("{}:/usr/bin:/bin", f.absolute("../bin")));
    f.set_env("ANTHROPIC_API_KEY", "sk-dummy-key-of-the-user");
    f.set_env("ANTHROPIC_BASE_URL", "http://api.invalid");
    f.cli("drive loop.md --apply -- claude --mine").code(0);
    let seen = f.read("state.txt");
    assert!(seen.starts_with("fixed --mine http://127.0.0.1:") && seen.contains(" sk-ant-api03-"), "{seen}");
}
