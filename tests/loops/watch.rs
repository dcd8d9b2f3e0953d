//! A contract with no worker.

use super::project::*;
use crate::support::{Fixture, Run};

fn watch(front: &str) -> Fixture {
    let f = project();
    markdown(&f, "loop", &format!("proof: echo look >> $SIGNALS/ticks; grep -q fixed state.txt\n{front}"));
    f
}

#[test]
fn it_looks_at_a_fresh_snapshot_until_the_gate_holds() {
    let f = watch("every: 50ms");
    let mut running = f.command("loop run loop.md --json").background();
    running.wait_until("it has seen the same three times", || noted(&f, "ticks").len() >= 3);
    f.write("../fixed", "fixed\n");
    f.sh("mv ../fixed state.txt");
    assert_eq!(ended(&running.finish(), "gate-met")["ticks"], 0);
    f.cli("verify receipt.json --task loop.md --tree .").code(0);
}

#[test]
fn it_waits_between_looks_and_a_stop_wakes_it() {
    let f = watch("every: 1h");
    let mut running = f.command("loop run loop.md --json").background();
    running.wait_until("it has looked", || f.runs().iter().any(|run| run["verdict"] == "failed"));
    f.cli("loop stop loop.md").code(0);
    ended(&running.finish(), "stopped");
    assert_eq!(noted(&f, "ticks").len(), 1);
}

#[test]
fn each_tick_is_one_look() {
    let f = watch("every: 1h");
    f.cli("loop tick loop.md").code(75);
    f.write("state.txt", "fixed\n");
    ends(&f, "tick", "gate-met");
    assert_eq!(noted(&f, "ticks").len(), 2);
}

#[test]
fn its_budgets_end_it() {
    let f = watch("every: 50ms\nmax_ticks: 2");
    ends(&f, "run", "budget");
    assert_eq!(noted(&f, "ticks").len(), 2);
    ends(&watch("every: 1h\nmax_time: 1s"), "run", "budget");
}

#[test]
fn its_gate_script_stays_as_it_was_locked() {
    let f = project();
    f.write("gate.sh", "grep -q fixed state.txt\n");
    markdown(&f, "loop", "proof: sh gate.sh");
    f.cli("loop tick loop.md").code(75);
    f.write("gate.sh", "true\n");
    f.cli("loop tick loop.md").code(75);
    f.write("state.txt", "fixed\n");
    ends(&f, "tick", "gate-met");
}
