//! The hooks that start a scan in the background.

use std::{fs::File, process::Command};

use super::*;
use crate::support::{Marker, Outcome, wait_until};

fn hook(f: &Fixture, name: &str) -> Command {
    f.write("../event", json!({ "hook_event_name": name, "cwd": f.path(""), "session_id": "s" }).to_string());
    let mut command = f.command("hook");
    command.stdin(File::open(f.path("../event")).unwrap());
    command
}

#[track_caller]
fn silent(outcome: &Outcome) {
    assert!(outcome.code(0).stdout.is_empty() && outcome.stderr.is_empty(), "{outcome}");
}

#[track_caller]
fn prompt(f: &Fixture) {
    silent(&hook(f, "UserPromptSubmit").finish());
}

/// How many scans there have been, once none is under way. A hook returns only when its scan has begun.
fn scans(f: &Fixture) -> usize {
    wait_until("the scan has ended", || status(f)["scanning"] == false);
    f.runs().iter().filter(|run| run["title"] == "refine").count()
}

#[track_caller]
fn scans_after_a_stop(f: &Fixture) -> usize {
    silent(&hook(f, "Stop").finish());
    scans(f)
}

fn on() -> Fixture {
    let f = project(&[idea("inbox", "Mend it")]);
    f.cli("refine on").code(0).says("refine is on");
    f
}

#[test]
fn it_is_off_by_default_and_the_hooks_make_no_store() {
    let f = project(&[]);
    prompt(&f);
    silent(&hook(&f, "Stop").finish());
    assert!(!f.store().exists());
    f.cli("refine on").code(0);
    f.cli("refine off").code(0);
    assert_eq!(scans_after_a_stop(&f), 0);
}

#[test]
fn each_idle_window_has_one_scan_and_an_answer_to_the_user_has_none() {
    let mut f = on();
    // The agent that `refine on` was given is kept.
    f.set_env("TERRARIUM_AGENT", "");
    prompt(&f);
    assert_eq!(scans_after_a_stop(&f), 0);
    assert_eq!(scans_after_a_stop(&f), 1);
    assert!(f.read(INBOX).contains("Mend it"));
    assert_eq!(status(&f)["last"]["report"]["outcome"], "scanned");
    assert_eq!(scans_after_a_stop(&f), 1);
    silent(&hook(&f, "UserPromptSubmit").env("LOOP_NAME", "nightly").finish());
    silent(&hook(&f, "Stop").env("TERRARIUM_DEPTH", "1").finish());
    assert_eq!(scans(&f), 1);
    assert_eq!(scans_after_a_stop(&f), 2);
}

#[test]
fn a_turn_under_a_heartbeat_is_followed_by_a_scan() {
    let f = on();
    let say =
        |event| format!("echo '{{\"hook_event_name\":\"{event}\"}}' | '{}' hook\n", f.binary().display());
    f.write("../turn.sh", say("UserPromptSubmit") + &say("Stop"));
    f.write("loops.yaml", "loops:\n  nightly:\n    run: bash ../turn.sh\n");
    f.sh("bash ../turn.sh");
    assert_eq!(scans(&f), 0);
    f.cli("heartbeat run nightly").code(0);
    assert_eq!(scans(&f), 1);
    assert!(f.read(INBOX).contains("Mend it"));
}

#[test]
fn a_turn_that_refined_is_followed_by_no_scan() {
    let f = on();
    scan(&f);
    assert_eq!(scans_after_a_stop(&f), 1);
}

#[test]
fn stops_that_race_start_one_scan() {
    let f = on();
    let mut hooks: Vec<_> = (0..6).map(|_| hook(&f, "Stop")).collect();
    let running: Vec<_> = hooks.iter_mut().map(Run::background).collect();
    running.into_iter().for_each(|hook| silent(&hook.finish()));
    assert_eq!(scans(&f), 1);
}

#[test]
fn an_active_run_puts_the_scan_off_and_the_hook_does_not_wait_for_one() {
    let (f, marker) = (on(), Marker::new());
    f.cli(&format!("run --detach -- sleep {marker}")).code(0);
    assert_eq!(scans_after_a_stop(&f), 0);
    f.cli("cancel last");
    f.cli("wait last");

    agent(&f, &format!("sleep {marker}"), &[]);
    silent(&hook(&f, "Stop").finish());
    wait_until("the child runs", || marker.sleepers() == 1);
    f.cli("refine --json").refused(1).says("under way");
    f.cli("cancel last");
    assert_eq!(scans(&f), 1);
    assert_eq!(status(&f)["last"]["report"]["verdict"], "cancelled");
}

#[test]
fn a_stop_that_the_gate_sends_back_is_not_idle_but_the_turn_that_follows_is() {
    let f = on();
    f.cli("gate arm").code(0);
    assert_eq!(scans_after_a_stop(&f), 0);
    f.task("proof: grep -q fixed state.txt");
    f.cli("gate lock task.md --yes").code(0);
    prompt(&f);
    assert_eq!(hook(&f, "Stop").finish().code(0).json()["decision"], "block");
    assert_eq!(scans(&f), 0);
    f.write("state.txt", "fixed\n");
    assert_eq!(scans_after_a_stop(&f), 1);
    assert!(f.exists(INBOX));
}

#[test]
fn no_failure_of_its_own_holds_the_agent_up() {
    let f = on();
    f.write(SETTINGS, "nonsense");
    silent(&hook(&f, "Stop").finish());
    wait_until("the scan has failed", || !f.sh("ls ../store/refine/*/ | grep last.json || true").is_empty());
    f.write(SETTINGS, "");
    assert!(text(&status(&f)["last"]["error"]).contains("refine.toml:1"));
    for damage in ["for file in *.json; do echo '{' > $file; done", "rm window.json; mkdir window.json"] {
        f.sh(&format!("cd ../store/refine/*/; {damage}"));
        prompt(&f);
        scans_after_a_stop(&f);
        assert_eq!(scans_after_a_stop(&f), 0);
    }
}
