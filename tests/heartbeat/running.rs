//! Commands, their logs, their locks and their signals.

use rustix::process::Signal;
use serde_json::json;

use super::{count, project};
use crate::support::{Marker, Run, text, wait_until};

/// It ends when the test says so, or has gone.
const HELD: &str = "echo >> starts; while [ -e state.txt ]; do sleep 0.02; done";

#[test]
fn run_uses_a_login_shell_and_exits_with_its_status() {
    let f = project(&[
        (
            "greet",
            "bad",
            r"shopt -q login_shell && printf '%s\e]0;x\a\n' $LOOP_NAME; cat; echo oh >&2; exit 42",
        ),
        ("die", "", "kill -USR1 $$"),
    ]);
    let outcome = f.cli("heartbeat run greet");
    assert_eq!((&*outcome.code(42).stdout, &*outcome.stderr), ("greet\\u{1b}]0;x\\u{7}\n", "oh\n"));
    assert_eq!(f.cli("heartbeat run greet --json").code(42).json()["exitCode"], 42);
    f.cli("heartbeat logs greet").code(0).says("greet\\u{1b}").says("oh\n").says("greet: exit 42");
    f.cli("heartbeat run die").code(128 + Signal::USR1.as_raw());
}

#[test]
fn logs_are_the_latest_runs_last_lines_and_are_bounded() {
    let f = project(&[("../../up", "", "seq $(cat many)"), ("______up", "", "true")]);
    f.cli("heartbeat logs ../../up").code(0).says("never run");
    for many in (1..12).chain([500_000]) {
        f.write("many", many.to_string());
        f.cli("heartbeat run ../../up --quiet").code(0);
    }
    assert_eq!(f.cli("heartbeat logs ../../up").stdout.lines().count(), 40);
    let logs = f.cli("heartbeat logs ../../up 2 --json").json();
    assert_eq!(logs["lines"], json!(["499999", "500000"]));
    let log = std::fs::read_to_string(text(&logs["log"])).unwrap();
    assert!(log.len() <= 1 << 20 && log.starts_with("[earlier output was dropped]\n"));
    assert_eq!(f.sh("ls ../store/heartbeats/*/*/*.log | wc -l").trim(), "10");
    f.cli("heartbeat logs ______up").says("never run");
}

#[test]
fn an_entry_overlaps_itself_in_no_process_even_after_a_kill() {
    let f = project(&[("held", "every 20ms", HELD)]);
    let mut first = f.command("heartbeat watch").background();
    first.wait_until("it starts", || f.exists("starts"));
    first.wait_for_line("held: skipped, as it is still running");
    f.command("heartbeat watch").background().wait_for_line("held: skipped, as it is still running");
    first.signal(Signal::KILL);
    first.finish();
    f.cli("heartbeat run held --json").refused(2).says("already running");
    f.cli("heartbeat list").says("running, started");
    assert_eq!(count(&f, "starts"), 1);
    f.sh("rm state.txt");
    wait_until("the command ends", || f.cli("heartbeat list").stdout.contains("interrupted"));
    f.cli("heartbeat run held").code(0);
}

#[test]
fn what_a_command_leaves_in_the_background_does_not_keep_its_turn() {
    let f = project(&[("daemon", "", &format!("{{ {HELD}; }} <&0 >/dev/null 2>&1 &"))]);
    f.cli("heartbeat run daemon").code(0);
    f.cli("heartbeat run daemon").code(0);
}

#[test]
fn max_concurrent_makes_the_rest_wait_and_a_bad_entry_stops_no_other() {
    let alone = "mkdir busy || touch clash; sleep 0.05; rmdir busy; echo >> $LOOP_NAME";
    let f = project(&[("bad", "61 * * * *", alone), ("a", "every 10ms", alone), ("b", "* * * * *", alone)]);
    let lost = "  lost:\n    run: true\n    cwd: gone\n    schedule: every 1h\nmax_concurrent: 1\n";
    f.write("loops.yaml", f.read("loops.yaml") + lost);
    let mut watch = f.command("heartbeat watch").background();
    watch.wait_until("both have run", || count(&f, "a") > 3 && count(&f, "b") > 0);
    assert!(!f.exists("clash") && !f.exists("bad"));
    watch.signal(Signal::TERM);
    watch.finish().code(143).says("\"bad\" is skipped").says("is no folder");
}

#[test]
fn a_signal_reaches_the_commands_and_waits_for_them() {
    for (words, signal, code) in
        [("watch", Signal::INT, 130), ("watch", Signal::TERM, 143), ("run nap", Signal::TERM, 7)]
    {
        let marker = Marker::new();
        let nap = format!("trap 'sleep 0.1; touch tidied; exit 7' INT TERM; sleep {marker}");
        let f = project(&[("nap", "every 1h", &nap)]);
        let mut heartbeat = f.command(&format!("heartbeat {words} --json")).background();
        heartbeat.wait_until("it sleeps", || marker.sleepers() == 1);
        heartbeat.signal(signal);
        heartbeat.finish().code(code).json();
        marker.assert_no_survivor();
        assert!(f.exists("tidied"));
    }
}

#[test]
fn a_command_that_ignores_the_signal_is_killed() {
    let marker = Marker::new();
    let f = project(&[("deaf", "every 1h", &format!("trap '' TERM; sleep {marker}"))]);
    let mut watch = f.command("heartbeat watch").background();
    watch.wait_until("it sleeps", || marker.sleepers() == 1);
    watch.signal(Signal::TERM);
    watch.finish().code(143).says("deaf: exit 137");
    wait_until("it is gone", || marker.sleepers() == 0);
}
