//! Nothing that a loop has made is written to a project whose gate is armed.

use super::project::*;
use crate::support::Run;

#[test]
fn a_finished_loop_is_not_applied() {
    let f = contract("echo fixed > state.txt", FIXED);
    ends(&f, "run --out /dev/null", "gate-met");
    f.cli("gate arm").code(0);
    for out in ["--out /dev/null", "--out -", "--out ../outside/receipt.json", "--detach", ""] {
        f.cli(&format!("loop resume loop.md --apply {out}")).code(2).says("armed");
        assert_eq!(f.read("state.txt"), "broken\n", "{out}");
    }
    assert!(!f.exists("receipt.json"));
    f.cli("gate off --yes").code(0);
    ends(&f, "resume --apply", "gate-met");
    assert_eq!(f.read("state.txt"), "fixed\n");
}

#[test]
fn nor_is_one_whose_gate_was_armed_while_it_ran() {
    let f = contract("send paused; await go; echo fixed > state.txt", FIXED);
    let mut running = f.command("loop run loop.md --apply --out /dev/null --json").background();
    running.wait_until("the worker has paused", || f.exists("../signals/paused"));
    f.cli("gate arm").code(0);
    send(&f, "go");
    let report = running.finish().code(2).says("armed").json();
    assert!(report["reason"] == "gate-met" && report["error"].is_object(), "{report}");
    assert_eq!(f.read("state.txt"), "broken\n");
}

#[test]
fn nor_are_changes_to_an_armed_project_inside_the_checkout() {
    let f = contract("echo fixed > state.txt; echo new > inner/file", FIXED);
    f.write("inner/file", "old\n");
    ends(&f, "run --out /dev/null", "gate-met");
    f.cli("gate arm --source inner").code(0);
    f.cli("loop resume loop.md --apply --out /dev/null").code(2).says("armed");
    f.cli("apply last").code(2).says("armed");
    assert_eq!([f.read("state.txt"), f.read("inner/file")], ["broken\n", "old\n"]);
}
