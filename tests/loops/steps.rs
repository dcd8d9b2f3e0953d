//! Steps that run side by side.

use super::project::*;
use crate::support::{Fixture, changed_paths};

const SIDE_BY_SIDE: &str = "steps:\n- {name: a, task: a.md}\n- {name: b, task: b.md}";
const IN_ORDER: &str = "steps:\n- {name: a, task: a.md}\n- {name: b, task: b.md, needs: a}";

/// Each step is a worker and its proof.
fn two_steps(front: &str, a: [&str; 2], b: [&str; 2]) -> Fixture {
    let f = project();
    for (name, [worker, proof]) in [("a", a), ("b", b)] {
        with_worker(&f, name, worker, &format!("proof: {proof}\ntimeout: 1m"));
    }
    markdown(&f, "loop", front);
    f
}

/// Neither worker can end before the other has begun, so both begin on the same state.
fn overlapping(gate: &str, a: [&str; 2], b: [&str; 2]) -> Fixture {
    let workers = [format!("send a; await b; {}", a[0]), format!("send b; await a; {}", b[0])];
    two_steps(&format!("proof: {gate}\n{SIDE_BY_SIDE}"), [&workers[0], a[1]], [&workers[1], b[1]])
}

#[test]
fn independent_steps_overlap_and_the_later_is_proved_again_on_the_new_state() {
    let f = overlapping("test -e a -a -e b", ["touch a", "test -e a"], ["touch b", "test -e b"]);
    let report = ends(&f, "run --apply", "gate-met");
    assert_eq!(tally(&report), [2, 2, 0]);
    let [first, second] = [0, 1].map(|place| shown(&f, &report["accepted"][place]));
    assert_eq!(second["input"]["tree"], first["outputTree"]);
    assert_eq!((changed_paths(&second).len(), &second["basis"]), (1, &"proof".into()));
    f.cli("verify receipt.json --task loop.md --tree .").code(0);
}

#[test]
fn a_step_waits_for_its_needs_and_runs_even_if_the_gate_holds() {
    let f = two_steps(
        &format!("proof: 'true'\n{IN_ORDER}"),
        ["echo made > a", "test -e a"],
        ["cp a b", "grep -q made b"],
    );
    assert_eq!(tally(&ends(&f, "run", "gate-met")), [2, 2, 0]);
    assert_eq!(noted(&f, "items"), ["a", "b"]);
}

#[test]
fn a_cycle_or_a_missing_task_is_bad_input() {
    for (steps, cause) in
        [(IN_ORDER.replace("a.md", "a.md, needs: b"), "cycle"), (IN_ORDER.replace("b.md", "c.md"), "c.md")]
    {
        let f = two_steps(&format!("{FIXED}\n{steps}"), [COUNT, "'true'"], [COUNT, "'true'"]);
        f.cli("loop run loop.md --json").refused(2).says(cause);
        f.assert_nothing_ran();
    }
}

#[test]
fn changes_that_pass_alone_and_fail_together_never_both_land() {
    // Each takes port 80 unless it is taken, and no port may be taken twice.
    let worker = "if grep -qs 80 *.port; then port=81; else port=80; fi; echo $port > $TERRARIUM_ITEM.port";
    let step = [worker, "test -z \"$(sort *.port | uniq -d)\""];
    let f = overlapping("test -e a.port -a -e b.port", step, step);
    assert_eq!(tally(&ends(&f, "run --apply", "gate-met")), [3, 2, 1]);
    assert_eq!(f.sh("sort *.port"), "80\n81\n");
    prompt_says(&f, 3, &["passed alone"]);
}

#[test]
fn of_two_edits_of_one_file_the_loser_is_retried() {
    let f = overlapping("'true'", ["echo a >> both", "grep a both"], ["echo b >> both", "grep b both"]);
    assert_eq!(tally(&ends(&f, "run --apply", "gate-met")), [3, 2, 1]);
    assert_eq!(f.sh("sort both"), "a\nb\n");
    prompt_says(&f, 3, &["both was also changed"]);
}

#[test]
fn a_step_that_breaks_an_earlier_one_is_rejected_and_twice_running_blocks() {
    let f = two_steps(
        &format!("proof: test -e b\n{IN_ORDER}"),
        ["touch a", "test -e a"],
        ["sent mended || rm a; touch b", "test -e b"],
    );
    let report = ends(&f, "run", "blocked");
    assert_eq!(tally(&report), [3, 1, 2]);
    assert_eq!(changed_paths(&shown(&f, &report["receipt"])), ["a"]);
    prompt_says(&f, 3, &["breaks", "`a`"]);

    send(&f, "mended");
    assert_eq!(tally(&ends(&f, "resume", "gate-met")), [4, 2, 2]);
}

#[test]
fn a_step_is_bound_by_the_contract_and_cannot_edit_another_step() {
    for path in ["b.md", "loop.md", "tests", "prove-b.sh"] {
        let f = two_steps(
            &format!("proof: 'true'\nprotect: tests\nmax_ticks: 1\n{IN_ORDER}"),
            [&format!("echo >> {path}"), "'true'"],
            ["touch b", "sh prove-b.sh"],
        );
        f.write("prove-b.sh", "test -e b\n");
        assert_eq!(tally(&ends(&f, "run", "budget")), [1, 0, 1], "{path}");
    }
}

#[test]
fn a_step_file_that_is_edited_after_the_lock_changes_nothing() {
    let f = two_steps(
        &format!("proof: test -e b\n{IN_ORDER}"),
        ["touch a", "test -e a"],
        ["touch b", "test -e b"],
    );
    f.cli("loop tick loop.md").code(75);
    markdown(&f, "b", "run: exit 1\nproof: 'false'");
    assert_eq!(tally(&ends(&f, "run", "gate-met")), [2, 2, 0]);
}

#[test]
fn finished_steps_are_not_a_met_gate() {
    let f = two_steps(&format!("{FIXED}\n{IN_ORDER}"), ["touch a", "test -e a"], ["touch b", "test -e b"]);
    assert_eq!(tally(&ends(&f, "run", "blocked")), [2, 2, 0]);
    f.cli("verify receipt.json").code(1);
}

#[test]
fn a_step_cannot_widen_the_contract_s_scope() {
    let f = project();
    with_worker(&f, "a", "touch a stray", "proof: test -e a\nscope: [a, stray]");
    markdown(&f, "loop", "proof: test -e a\nscope: a\nsteps: [{name: a, task: a.md}]");
    assert_eq!(tally(&ends(&f, "run", "no-progress")), [2, 0, 2]);
    prompt_says(&f, 2, &["stray"]);
}
