//! The system calls of a run, a recovery, an `apply` and a `gc` fail in turn. The work can be had all the same.
//!
//! A seed picks some of the calls. With `TERRARIUM_EVERY_FAULT=1` each one fails, once and for good.

use std::env;

use proptest::{
    prelude::Rng,
    test_runner::{RngAlgorithm, TestRng},
};
use rustix::process::Signal;

use super::signed_runs;
use crate::support::{Fixture, Outcome, Run, text, wait_until};

const ERRORS: [&str; 3] = ["ENOSPC", "EMFILE", "EIO"];
const SEED: [u8; 32] = [20; 32];
/// The calls are cut into this many stretches, and one of each fails.
const SAMPLES: u32 = 40;
const WORK: &str = "echo fixed > state.txt; rm old.txt; mkdir -p new/deep; seq 3 > new/deep/file";
const HAS_THE_WORK: &str = "grep -qx fixed state.txt; test ! -e old.txt; seq 3 | cmp - new/deep/file";

fn project() -> Fixture {
    let f = Fixture::new();
    f.write("../inject.c", include_str!("inject.c"));
    f.write("old.txt", "old\n");
    f.sh("cc -o ../bin/inject ../inject.c");
    f.run_shell("", "true").passed();
    f
}

/// Runs `words` with the calls from `first` to `last` failing. Gives the outcome, and how many calls there were.
fn inject(f: &Fixture, error: &str, (first, last): (u32, u32), words: &str) -> (Outcome, u32) {
    let mut command = f.program(f.path("../bin/inject"));
    command.args([error, &first.to_string(), &last.to_string()]).arg(f.path("../")).arg(f.binary());
    let outcome = command.args(words.split(' ')).finish();
    let calls = outcome.stderr.lines().last().and_then(|line| line.parse().ok());
    let calls = calls.unwrap_or_else(|| panic!("the faults could not be injected\n{outcome}"));
    (outcome, calls)
}

/// Starts `words` again and again from the fixture's present state, with other calls failing, and has each outcome checked.
fn with_each_fault(f: &Fixture, words: &str, check: impl Fn(&Outcome)) {
    f.sh("mkdir ../saved; cp -a . ../saved/project; cp -a ../store ../outside ../saved");
    let restore = || f.sh("cd ..; rm -rf project store outside; cp -a saved/* .");
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &SEED);
    for error in ERRORS {
        restore();
        let (clean, calls) = inject(f, error, (0, 0), words);
        check(clean.code(0));
        let mut faults: Vec<_> = (1..=calls).flat_map(|call| [(call, call), (call, u32::MAX)]).collect();
        if env::var_os("TERRARIUM_EVERY_FAULT").is_none() {
            let stretches = faults.chunks(faults.len().div_ceil(SAMPLES as usize));
            faults = stretches.map(|stretch| stretch[random.next_u32() as usize % stretch.len()]).collect();
        }
        let mut noticed = 0;
        for fault in &faults {
            println!("{error} at {fault:?} of {calls} calls");
            restore();
            let (outcome, _) = inject(f, error, *fault, words);
            assert!(outcome.status.code().is_some_and(|code| code <= 4), "{outcome}");
            noticed += usize::from(!outcome.status.success() || outcome.stderr.contains("not signed yet"));
            println!("{outcome}");
            check(outcome.never_says("panicked"));
            f.run_shell("", "test -f state.txt").passed();
        }
        assert!(noticed > 0, "no {error} had any effect");
    }
}

fn take_the_work(f: &Fixture, run: &str) {
    f.cli(&format!("apply {run} --force")).code(0);
    f.sh(HAS_THE_WORK);
}

#[test]
fn in_a_run() {
    let f = project();
    let finished = f.absolute("../outside/finished");
    let policy = f.policy(&format!("[child.files]\nwrite = [{:?}]", f.absolute("../outside")));
    f.write(".gitignore", ".env\nreceipt.json\n");
    f.write(".env", "no sandbox may see this");
    f.task(&format!("run: cat .env || true; {WORK}; touch {finished}\nproof: {HAS_THE_WORK}"));
    with_each_fault(&f, &format!("run task.md {policy}"), |outcome| {
        outcome.never_says("no sandbox may see this");
        let runs = signed_runs(&f);
        assert!(!outcome.status.success() || (runs.len() == 2 && runs[0]["verdict"] == "passed"), "{runs:?}");
        if f.exists("../outside/finished") {
            take_the_work(&f, "last");
        }
    });
}

#[test]
fn in_a_recovery() {
    let f = project();
    let mut run = f.command("run -- bash -c").arg(format!("{WORK}; echo finished; sleep 600")).background();
    run.wait_for_line("finished");
    run.signal(Signal::KILL);
    drop(run.finish());
    wait_until("the sandbox has ended", || {
        f.sh("for run in ../store/runs/*; do flock -n $run true || echo alive; done").is_empty()
    });
    with_each_fault(&f, "list", |_| {
        assert_eq!(signed_runs(&f)[0]["reason"], "orphaned");
        take_the_work(&f, "last");
    });
}

#[test]
fn in_an_apply() {
    let f = project();
    f.run_shell("", WORK).passed();
    with_each_fault(&f, "apply last", |outcome| {
        if outcome.status.success() {
            f.sh(HAS_THE_WORK);
        }
        let is_whole = f.sh("cat state.txt || true") == "broken\n" && f.exists("old.txt") && !f.exists("new");
        let has_it_all = f.program("bash").args(["-ec", HAS_THE_WORK]).finish().status.success();
        if !is_whole && !has_it_all {
            f.cli("run --dry-run -- true").says("was interrupted");
        }
        take_the_work(&f, "last");
        assert_eq!(f.sh("ls -A"), "new\nreceipt.json\nstate.txt\n");
    });
}

#[test]
fn in_a_gc() {
    let f = project();
    f.write("loop.md", "---\nrun: echo x >> count\ncheck: 'true'\nproof: test $(wc -l < count) = 2 && grep -q then input\n---\n# Count\n");
    f.write("input", "as it was then");
    f.cli("loop run loop.md --max-ticks 1").code(1);
    f.write("input", "as it is now");
    let unapplied = f.run_shell("", WORK).passed();
    f.write("input", "and later");
    f.run_shell("", "seq 10000").passed();
    with_each_fault(&f, "gc --max-size 1KiB", |_| {
        f.cli("loop resume loop.md --max-ticks 2").code(0);
        take_the_work(&f, text(&unapplied["runId"]));
    });
}
