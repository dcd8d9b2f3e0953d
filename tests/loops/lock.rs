//! What is pinned before any child starts.

use super::project::*;
use crate::support::{Fixture, Run};

const PROSE: &str = "# Terraloop: repair the state

## Goal (binary)
The state file says that it is fixed.

## Method (parallel-first)
Look, then edit.

## Children (terrarium)
One child for each fault.

## Stop gate
The state is no longer broken.
";

#[test]
fn a_contract_with_no_runnable_gate_is_refused() {
    for front in ["", "check: 'true'", "proof: '# later'"] {
        let f = contract(COUNT, front);
        f.cli("loop run loop.md --json").refused(2);
        f.assert_nothing_ran();
    }
}

#[test]
fn a_prose_contract_works_once_it_has_a_proof() {
    let mut f = Fixture::new();
    f.agent_task("grep -q 'Look, then edit'; echo fixed > state.txt; claim", "");
    f.set_env("TERRARIUM_AGENT", "bash agent.sh");
    f.write("loop.md", PROSE);
    f.cli("loop run loop.md").code(2).says("proof: ");
    f.assert_nothing_ran();

    f.write("loop.md", format!("{PROSE}\n```sh\ngrep -q fixed state.txt\n```\n"));
    assert_eq!(tally(&ends(&f, "run", "gate-met")), [1, 1, 0]);
}

#[test]
fn a_gate_that_holds_ends_the_loop_with_no_child() {
    let f = contract(COUNT, "proof: grep -q broken state.txt");
    assert_eq!(tally(&ends(&f, "run", "gate-met")), [0, 0, 0]);
    assert!(noted(&f, "ticks").is_empty());
    f.cli("verify receipt.json --task loop.md --tree .").code(0);
}

#[test]
fn with_must_fail_first_such_a_gate_proves_nothing() {
    let f = contract(COUNT, "proof: grep -q broken state.txt\nmust_fail_first: true");
    assert_eq!(ends(&f, "run", "blocked")["ticks"], 0);
}

#[test]
fn a_worker_cannot_edit_what_it_is_held_to() {
    for path in ["loop.md", "policy.toml", "gate.sh", "check.sh", "tests/a", "BACKLOG.md"] {
        let f = contract(
            &format!("echo fixed > state.txt; echo '# edit' >> {path}; handoff '\"status\":\"done\"'"),
            "proof: sh gate.sh\ncheck: sh check.sh\nprotect: tests\nbacklog: auto\nmax_ticks: 1",
        );
        f.write("gate.sh", "grep -q fixed state.txt\n");
        f.write("check.sh", "true\n");
        f.write("tests/a", "");
        f.write("BACKLOG.md", "- [ ] fix\n");
        let report = ends(&f, "run", "budget");
        assert_eq!(tally(&report), [1, 0, 1], "{path}");
        assert_eq!(shown(&f, &report["rejected"][0])["reason"], "protected-path", "{path}");
    }
}

#[test]
fn the_locked_contract_holds_after_an_edit_and_the_user_is_told() {
    let f = contract(COUNT, &count_to(3));
    f.cli("loop tick loop.md").code(75);
    with_worker(&f, "loop", "exit 1", "proof: 'true'");
    let run = f.cli("loop run loop.md --json");
    assert_eq!(tally(&ended(&run, "gate-met")), [3, 3, 0]);
    assert!(run.stderr.lines().any(|line| line.contains("loop.md") && line.contains("lock")), "{run}");
    f.cli("verify receipt.json").code(0);
    f.cli("verify receipt.json --task loop.md").code(3);
}

#[test]
fn the_locked_policy_holds_after_an_edit() {
    let f = project();
    let leak = f.absolute("../outside/leak");
    with_worker(&f, "loop", &format!("touch {leak} || true\n{COUNT}"), &count_to(2));
    f.cli("loop tick loop.md").code(75);
    let wider = format!("write = ['{}', ", f.absolute("../outside"));
    f.write("policy.toml", f.read("policy.toml").replace("write = [", &wider));
    f.cli("policy allow policy.toml").code(0);
    ends(&f, "run", "gate-met");
    assert!(!f.exists("../outside/leak"));

    ends(&f, "run", "gate-met");
    assert!(f.exists("../outside/leak"), "a new loop takes the new policy");
}

#[test]
fn a_policy_that_was_not_approved_is_refused() {
    let f = contract(COUNT, FIXED);
    f.write("policy.toml", "extends = 'default'\n[network]\nhost = true\n");
    f.cli("loop run loop.md --json").refused(2).says("policy allow");
    f.assert_nothing_ran();
}

#[test]
fn a_path_names_its_latest_loop_and_an_id_names_any() {
    let f = contract("echo fixed > state.txt", FIXED);
    f.cli("loop status loop.md --json").refused(2);
    let ids = [(); 2].map(|()| ends(&f, "run", "gate-met")["loopId"].as_str().unwrap().to_owned());
    assert_ne!(ids[0], ids[1]);
    assert_eq!(status(&f)["loopId"], ids[1]);
    assert_eq!(f.cli(&format!("loop status {} --json", ids[0])).json()["loopId"], ids[0]);
    f.cli("loop list").code(0).says(&ids[0]).says(&ids[1]);
}

#[test]
fn one_process_drives_a_loop_at_a_time() {
    let f = contract(&pausing_in(1), &count_to(2));
    let running = paused(&f);
    let second = f.command("loop run loop.md --out ../second.json --json").finish();
    second.refused(2);
    send(&f, "go");
    ended(&running.finish(), "gate-met");
    assert_eq!(noted(&f, "ticks"), ["1", "2"]);
}
