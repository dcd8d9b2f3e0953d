//! A reader that stalls, a runner that is stopped, and a lock that another process holds.

use std::{fs::File, thread, time::Duration};

use rustix::process::Signal;

use crate::support::{Background, Fixture, Run, changed_paths, wait_until};

/// This is more than any pipe holds.
const CHATTY: &str = "seq 200000; echo fixed > state.txt";

/// Starts `words` with both streams going to a pipe that nothing reads.
fn with_a_stalled_reader(f: &Fixture, words: &str) -> Background {
    f.sh("rm -f ../pipe; mkfifo ../pipe");
    f.program("bash").arg("-c").arg(format!("exec {:?} {words} 1<>../pipe 2>&1", f.binary())).background()
}

#[test]
fn a_stalled_reader_does_not_stall_the_child() {
    for words in ["run task.md", "loop run task.md"] {
        let f = Fixture::new();
        f.task(&format!("run: {CHATTY}\nproof: seq 200000; grep fixed state.txt"));
        let mut run = with_a_stalled_reader(&f, words);
        run.wait_until("it has passed", || f.runs().iter().any(|run| run["verdict"] == "passed"));
        run.signal(Signal::TERM);
        assert!(run.finish().status.code().is_some());
    }
}

#[test]
fn a_run_whose_reader_has_stalled_can_be_cancelled() {
    let f = Fixture::new();
    f.task(&format!("run: {CHATTY}; echo waiting; sleep 600"));
    let mut run = with_a_stalled_reader(&f, "run task.md");
    run.wait_until("the child waits", || f.cli("logs last").stdout.ends_with("waiting\n"));
    f.cli("cancel last").code(0);
    let result = f.cli("show last --json").json();
    assert!(result["verdict"] == "cancelled" && changed_paths(&result) == ["state.txt"], "{result}");
    run.signal(Signal::TERM);
    assert!(run.finish().status.code().is_some());
}

#[test]
fn a_document_that_a_signal_cuts_short_is_no_success() {
    let f = Fixture::new();
    f.task("run: seq 1500 | xargs touch");
    let mut run = with_a_stalled_reader(&f, "run task.md --json --quiet");
    run.wait_until("it has its receipt", || f.exists("receipt.json"));
    run.signal(Signal::TERM);
    assert!(run.finish().status.code().is_some_and(|code| code > 0));
}

#[test]
fn time_in_which_the_runner_is_stopped_does_not_count() {
    let f = Fixture::new();
    let go = f.absolute("../outside/go");
    let policy = f.policy(&format!("[files]\nread = [{:?}]", f.absolute("../outside")));
    f.task(&format!("run: echo waiting; until test -e {go}; do sleep 0.02; done; {CHATTY}\ntimeout: 6s"));
    let mut run = f.command(&format!("run task.md --json {policy}")).background();
    run.wait_for_line("waiting");
    run.signal(Signal::STOP);
    f.write("../outside/go", "");
    thread::sleep(Duration::from_millis(6500));
    run.signal(Signal::CONT);
    run.finish().passed();
}

#[test]
fn a_wait_for_a_lock_says_what_it_is_for_and_a_signal_ends_it() {
    let f = Fixture::new();
    f.run_shell("", "echo fixed > state.txt").passed();
    for (folder, words, holder) in [
        ("../store/objects", "run -- true", "that is sweeping the store"),
        ("", "run --apply -- touch new", "another `apply` to this folder"),
    ] {
        let lock = File::open(f.path(folder)).unwrap();
        lock.lock().unwrap();
        let mut run = f.command(words).background();
        run.wait_for_line(holder);
        run.signal(Signal::INT);
        assert!(!run.finish().says("a signal ended the wait").status.success());

        let mut run = f.command(words).background();
        run.wait_for_line(holder);
        drop(lock);
        run.finish().code(0);
    }
    wait_until("every run has ended", || f.runs().iter().all(|run| run["verdict"].is_string()));
}
