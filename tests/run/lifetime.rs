//! However a run ends, it is recorded and no process outlives it.

use std::io;

use rustix::process::Signal;

use crate::support::{Fixture, Marker, Run, changed_paths, in_each_tier, wait_until};

#[test]
fn a_timeout_kills_processes_that_detach_and_ignore_sigterm() {
    in_each_tier(|f, _| {
        let marker = Marker::new();
        let run = f.run_task(&format!(
            "run: trap '' TERM; ./probe detach sleep {marker}; sleep {marker}\ntimeout: 1s"
        ));
        assert_eq!(run.ended("timeout", "child")["child"]["timedOut"], true);
        marker.assert_no_survivor();
    });
}

#[test]
fn a_child_that_exits_0_when_its_time_is_up_has_still_timed_out() {
    Fixture::new()
        .run_shell("--timeout 1s", "trap 'exit 0' TERM; sleep 300 & wait")
        .ended("timeout", "child");
}

#[test]
fn the_proof_has_its_own_timeout() {
    let marker = Marker::new();
    Fixture::new()
        .run_task(&format!("run: exit 0\nproof: sleep {marker}\nproof_timeout: 1"))
        .ended("timeout", "proof");
    marker.assert_no_survivor();
}

#[test]
fn a_silent_child_is_left_alone() {
    Fixture::new().cli("run --json -- sleep 1.5").passed();
}

#[test]
fn stdin_is_at_its_end_even_if_the_runners_is_an_idle_pipe() {
    let (reader, _idle) = io::pipe().unwrap();
    Fixture::new().command("run --json -- cat").stdin(reader).finish().passed();
}

#[test]
fn a_signal_reaches_the_child_and_the_run_is_signed_as_cancelled() {
    in_each_tier(|f, _| {
        for (signal, code) in [(Signal::INT, 130), (Signal::TERM, 143)] {
            let marker = Marker::new();
            f.task(&format!(
                "run: trap 'touch goodbye; exit 0' INT TERM; ./probe detach sleep {marker}; sleep {marker} & wait
protect: goodbye"
            ));
            let mut run = f.command("run task.md --json").background();
            run.wait_until("both sleep", || marker.sleepers() == 2);
            run.signal(signal);
            let result = run.finish().code(code).json();
            assert_eq!(result["verdict"], "cancelled");
            assert_eq!(changed_paths(&result), ["goodbye"]);
            marker.assert_no_survivor();
            assert_eq!(
                f.cli("verify receipt.json --json").code(1).json()["receipts"][0]["verdict"],
                "cancelled"
            );
        }
    });
}

#[test]
fn a_signal_during_the_proof_cancels_too() {
    let (f, marker) = (Fixture::new(), Marker::new());
    f.task(&format!("run: exit 0\nproof: sleep {marker}"));
    let mut run = f.command("run task.md --json").background();
    run.wait_until("the proof sleeps", || marker.sleepers() == 1);
    run.signal(Signal::TERM);
    assert_eq!(run.finish().code(143).json()["verdict"], "cancelled");
    marker.assert_no_survivor();
}

#[test]
fn a_killed_runner_leaves_no_process_no_workspace_and_no_old_pass() {
    in_each_tier(|f, _| {
        f.cli("run -- true").code(0);
        let marker = Marker::new();
        f.task(&format!("run: ./probe detach sleep {marker}; sleep {marker}"));
        let mut run = f.command("run task.md").background();
        run.wait_until("both sleep", || marker.sleepers() == 2);
        run.signal(Signal::KILL);
        run.finish();
        wait_until("the sleepers are dead", || marker.sleepers() == 0);
        assert!(!f.exists("receipt.json"));

        wait_until("the run reads as orphaned", || f.runs().iter().any(|run| run["reason"] == "orphaned"));
        assert_eq!(f.cli("show last --json").json()["verdict"], "error");
        f.cli("run -- true").code(0);
        assert!(f.workspaces().is_empty(), "{:?}", f.workspaces());
    });
}

#[test]
fn many_runs_share_a_new_store_and_its_one_key() {
    let f = Fixture::new();
    let start = |n| f.command(&format!("run --json --out ../outside/{n}.json -- true")).background();
    let runs: Vec<_> = (0..6).map(start).collect();
    for run in runs {
        run.finish().passed();
    }
    assert_eq!(f.runs().len(), 6);
    f.write("../key.pem", &f.cli("key export").stdout);
    f.command("verify --key ../key.pem")
        .args((0..6).map(|n| format!("../outside/{n}.json")))
        .finish()
        .code(0);
}

#[test]
fn what_a_child_leaves_running_is_dead_before_its_work_is_read() {
    in_each_tier(|f, _| {
        let marker = Marker::new();
        let hold = format!("./probe detach sleep {marker} > /dev/null 2>&1");
        let policy = f.policy(&format!("[files]\nread = [{:?}]", f.absolute("../outside")));
        f.task(&format!(
            "run: {hold}\nproof: echo proving; until test -e {}; do sleep 0.02; done",
            f.absolute("../outside/go")
        ));
        let mut run = f.command(&format!("run task.md --json {policy}")).background();
        run.wait_for_line("proving");
        marker.assert_no_survivor();
        f.write("../outside/go", "");
        run.finish().passed();
    });
}
