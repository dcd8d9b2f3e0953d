//! Every way to end short of the gate, and going on from there.

use rustix::process::Signal;

use super::project::*;
use crate::support::{Fixture, Marker, Run};

/// A loop whose second worker sleeps until it is cancelled.
fn sleeping(marker: &Marker) -> Fixture {
    contract(
        &format!("if test $TERRARIUM_TICK = 2; then send paused; sleep {marker}; fi\n{COUNT}"),
        &count_to(3),
    )
}

#[test]
fn timestamps_are_not_progress() {
    let f = contract(
        r#"date +%s%N; echo tried > state.txt; handoff "\"blocker\":\"down since $(date +%s%N)\"""#,
        "proof: date +%s%N; grep -q fixed state.txt",
    );
    assert_eq!(tally(&ends(&f, "run", "no-progress")), [2, 0, 2]);
}

#[test]
fn going_round_in_a_circle_is_not_progress() {
    let f =
        contract("if test -e flag; then rm flag; else touch flag; fi", &format!("check: 'true'\n{FIXED}"));
    assert_eq!(ends(&f, "run", "no-progress")["ticks"], 3);
}

#[test]
fn a_worker_that_fails_at_once_is_retried_and_the_stop_can_be_resumed() {
    let f = contract(
        "date +%s%3N >> $SIGNALS/times; sent lifted || { echo rate limit >&2; exit 1; }; echo fixed > state.txt",
        &format!("{FIXED}\nevery: 300ms"),
    );
    assert_eq!(tally(&ends(&f, "run", "no-progress")), [4, 0, 4]);
    let times: Vec<u64> = noted(&f, "times").iter().map(|time| time.parse().unwrap()).collect();
    assert!(times.windows(2).all(|pair| pair[1] - pair[0] >= 300), "it did not back off: {times:?}");

    send(&f, "lifted");
    assert_eq!(tally(&ends(&f, "resume", "gate-met")), [5, 1, 4]);
}

#[test]
fn a_worker_that_cannot_start_is_an_error() {
    let f = project();
    f.write_executable("worker", "#!/absent/interpreter\n");
    markdown(&f, "loop", &format!("run: [./worker]\n{FIXED}"));
    ends(&f, "run", "error");
}

#[test]
fn a_spent_budget_holds_until_it_is_raised_or_the_loop_is_new() {
    let f = contract(COUNT, &format!("{}\nmax_ticks: 2", count_to(3)));
    let id = ends(&f, "run", "budget")["loopId"].clone();
    for words in ["run", "tick", "resume"] {
        assert_eq!(ends(&f, words, "budget")["loopId"], id);
    }
    assert_eq!(noted(&f, "ticks"), ["1", "2"]);

    assert_ne!(ends(&f, "run --new", "budget")["loopId"], id);
    assert_eq!(tally(&ends(&f, "resume --max-ticks 3", "gate-met")), [3, 3, 0]);
}

#[test]
fn max_time_cancels_the_worker() {
    let marker = Marker::new();
    let f = contract(&format!("sleep {marker}"), &format!("{FIXED}\nmax_time: 1s"));
    ends(&f, "run", "budget");
    marker.assert_no_survivor();
}

#[test]
fn a_stop_from_another_process_lasts_until_resume_whose_note_reaches_the_next_worker() {
    let marker = Marker::new();
    let f = sleeping(&marker);
    let running = paused(&f);
    assert_eq!(status(&f)["state"], "running");
    f.cli("loop stop loop.md").code(0);
    assert_eq!(tally(&ended(&running.finish(), "stopped")), [2, 1, 1]);
    marker.assert_no_survivor();
    f.cli("verify receipt.json").code(1);
    for words in ["run", "tick"] {
        assert_eq!(ends(&f, words, "stopped")["ticks"], 2);
    }

    ended(&f.command("loop resume loop.md --json --note").arg("mind the gap").finish(), "gate-met");
    prompt_says(&f, 3, &["mind the gap"]);
    assert!(!prompt_says(&f, 4, &[]).contains("mind the gap"));
}

#[test]
fn a_loop_that_nothing_drives_can_be_stopped() {
    let f = contract(COUNT, &count_to(3));
    f.cli("loop tick loop.md").code(75);
    f.cli("loop stop loop.md").code(0);
    assert_eq!(status(&f)["reason"], "stopped");
    assert_eq!(ends(&f, "tick", "stopped")["ticks"], 1);
    ends(&f, "resume", "gate-met");
}

#[test]
fn a_signal_stops_the_loop_with_a_closing_receipt() {
    for (signal, code) in [(Signal::INT, 130), (Signal::TERM, 143)] {
        let marker = Marker::new();
        let f = sleeping(&marker);
        let mut running = paused(&f);
        running.signal(signal);
        assert_eq!(running.finish().code(code).json()["reason"], "stopped");
        marker.assert_no_survivor();
        f.cli("verify receipt.json").code(1);
        assert_eq!(tally(&ends(&f, "resume", "gate-met")), [4, 3, 1]);
    }
}

#[test]
fn an_ending_prints_a_summary() {
    let f = contract(
        r#"echo line >> count; handoff '"status":"done"'"#,
        &format!("{FIXED}\ncheck: 'true'\nscope: count\nbacklog: auto\nmax_ticks: 1"),
    );
    f.write("TODO.md", "- [ ] sweep\n- [ ] polish\n");
    let run = f.cli("loop run loop.md");
    let proof = run.code(1).stdout.to_lowercase();
    for word in [
        "budget",
        "scope",
        "count",
        "done  ",
        "sweep",
        "has not passed",
        "last tick",
        "polish",
        "--max-ticks",
    ] {
        assert!(proof.contains(word), "expected {word:?}\n{run}");
    }
}

#[test]
fn gc_keeps_what_a_resume_needs() {
    let f = contract(
        &format!("{COUNT}; if test $TERRARIUM_TICK = 2; then echo draft > bad; else rm -f bad; fi"),
        "check: test ! -e bad\nproof: grep -q broken state.txt && test $(wc -l < count) = 3",
    );
    ends(&f, "run --max-ticks 2", "budget");
    // The checkout can no longer stand in for the snapshot.
    f.write("state.txt", "edited\n");
    f.cli("gc --max-size 1").code(0);
    assert_eq!(tally(&ends(&f, "resume --max-ticks 3", "gate-met")), [3, 2, 1]);
    f.cli("gc --max-size 1").code(0);
    f.cli("apply receipt.json").code(0);
    assert_eq!(f.read("count"), "line\n".repeat(3));
}

#[test]
fn only_on_a_terminal_and_without_yes_is_there_a_countdown() {
    let mut f = contract("echo fixed > state.txt", FIXED);
    f.set_env("TERM", "xterm");
    f.write("../terminal.c", include_str!("terminal.c"));
    f.sh("cc ../terminal.c -o ../bin/terminal");
    let on_terminal =
        |words: &str| f.program(f.path("../bin/terminal")).arg(f.binary()).args(words.split(' ')).finish();
    on_terminal("loop run loop.md").code(0).says("next tick in");
    on_terminal("loop run loop.md --yes").code(0).never_says("next tick in");
    f.cli("loop run loop.md").code(0).never_says("next tick in");
}
