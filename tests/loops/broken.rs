//! A loop that is broken, or too large to close, can be stopped and replaced, and its work taken.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

use crate::support::{Fixture, text};

const COUNTING: &str = "run: echo x >> count\ncheck: 'true'\nproof: test $(wc -l < count) = 9";

#[test]
fn a_backlog_in_another_encoding_is_refused_until_it_is_mended() {
    let f = Fixture::new();
    f.task("run: echo x >> count; echo 'TERRARIUM_HANDOFF={\"status\":\"done\"}'\nproof: 'true'\nbacklog: BACKLOG.md");
    f.write("BACKLOG.md", b"- [ ] caf\xe9\n");
    f.cli("loop run task.md").code(2).says("BACKLOG.md").says("UTF-8");
    assert_eq!(f.cli("loop list").code(0).stdout, "");
    f.write("BACKLOG.md", "- [ ] café\n");
    f.cli("loop run task.md").code(0);
}

/// A loop with two accepted steps, whose first snapshot is lost.
fn broken_loop() -> Fixture {
    let f = Fixture::new();
    f.task(COUNTING);
    tick_and_break(&f, 2);
    f
}

fn tick_and_break(f: &Fixture, ticks: usize) {
    let first = f.run_shell("--out /dev/null", "true").passed();
    for _ in 0..ticks {
        f.cli("loop tick task.md").code(75);
    }
    let (folder, name) = text(&first["input"]["tree"]).split_at(2);
    f.sh(&format!("rm ../store/objects/{folder}/{name} ../store/cache/*/index"));
}

fn apply_what_it_names(f: &Fixture, report: &serde_json::Value) {
    for run in text(&report["restart"]).split([' ', ';']).filter(|word| word.starts_with("ter_")) {
        f.cli(&format!("apply {run}")).code(0);
    }
}

#[test]
fn a_worker_that_passed_and_was_rejected_is_not_named() {
    let f = Fixture::new();
    f.write("a.md", "---\nrun: touch a\nproof: test -f a && test ! -f bad\n---\n# A\n");
    f.write(
        "b.md",
        "---\nrun: rm -f bad; test $TERRARIUM_TICK != 2 || touch bad; touch b\nproof: test -f b\n---\n# B\n",
    );
    f.write("c.md", "---\nrun: touch c\nproof: test -f c\n---\n# C\n");
    f.task("proof: test -f c\nsteps: [{name: a, task: a.md}, {name: b, task: b.md, needs: a}, {name: c, task: c.md, needs: b}]");
    tick_and_break(&f, 3);
    apply_what_it_names(&f, &f.cli("loop stop task.md --json").code(0).json());
    assert!(f.exists("a") && f.exists("b") && !f.exists("bad"));
}

#[test]
fn one_that_cannot_be_played_back_is_stopped_and_names_its_work() {
    let f = broken_loop();
    for words in ["loop run task.md", "loop status task.md", "loop tick task.md"] {
        f.cli(words).code(4).says("terrarium loop stop");
    }
    let report = f.cli("loop stop task.md --json").code(0).json();
    assert!(report["reason"] == "error" && report["runId"].is_null(), "{report}");
    f.cli("loop status task.md").code(0).says("in this order: ter_");
    apply_what_it_names(&f, &report);
    assert_eq!(f.read("count"), "x\nx\n");
    f.cli("loop tick task.md").code(4).says("broken");
    f.cli("loop list").code(0).says("error");
    f.cli("loop run task.md --new").code(0);
}

#[test]
fn one_that_cannot_be_played_back_is_replaced_by_new() {
    broken_loop().cli("loop run task.md --new").code(0).says("the last loop was broken");
}

/// Each tick rewrites so many files with long names that its receipt has about `megabytes`.
fn bulky_loop(megabytes: &str) -> Fixture {
    let f = Fixture::new();
    f.write(
        "work.sh",
        format!(
            "sizes=(0 {megabytes}); name=$(printf '%0240d' 0); touch tick-$TERRARIUM_TICK
            for level in $(seq 15); do mkdir -p $name; cd $name; done
            for file in $(seq $((sizes[TERRARIUM_TICK] * 200))); do echo $TERRARIUM_TICK > $file; done"
        ),
    );
    f.task("run: bash work.sh\ncheck: 'true'\nproof: test -f tick-9");
    f
}

#[test]
fn one_whose_closing_receipt_would_be_too_large_ends_in_time() {
    let f = bulky_loop("12 12 12");
    let report = f.cli("loop run task.md --json").code(1).says("no room for more steps").json();
    assert!(text(&report["restart"]).contains("--partial") && report["ticks"] == 2, "{report}");
    f.cli("verify receipt.json").code(1);
    f.cli("apply last --partial").code(0);
    assert!(f.exists("tick-1") && f.exists("tick-2"));
}

#[test]
fn a_step_that_outgrows_the_closing_receipt_is_applied_by_itself() {
    let f = bulky_loop("0 31");
    let report = f.cli("loop run task.md --json").code(1).json();
    let last = text(&report["accepted"][1]);
    assert!(text(&report["detail"]).ends_with(last), "{report}");
    f.cli("apply last --partial").code(0);
    assert!(f.exists("tick-1") && !f.exists("tick-2"));
    f.cli(&format!("apply {last}")).code(0);
    assert!(f.exists("tick-2"));
}

#[test]
fn a_store_whose_path_is_not_text_is_refused_before_the_loop_is_stored() {
    let mut f = Fixture::new();
    f.set_env("TERRARIUM_HOME", f.home().join(OsStr::from_bytes(b"caf\xe9")));
    f.task(COUNTING);
    f.cli("loop run task.md").code(2).says("path is UTF-8");
    assert_eq!(f.cli("loop list").code(0).stdout, "");
}
