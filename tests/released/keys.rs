//! The keys of tasks, contracts and policies, and the fields of receipts.

use super::{assert_kept, frozen, shape};
use crate::support::Fixture;

/// Between them, these use every released key. Some keys exclude others.
const TASKS: [&str; 2] = [
    "run: exit 0\nproof: exit 0\nsetup: exit 0\nmust_fail_first: true\nscope: [src]\nprotect: [tests]
carry: deps\noutputs: dist\nsource: .\npolicy: default\ntimeout: 1m\nproof_timeout: 90s\nat_most_once: true",
    "agent: claude\nmodel: small\nmax_turns: 3",
];
const CONTRACTS: [&str; 2] = [
    "run: exit 0\nproof: exit 0\ncheck: exit 0\nbacklog: BACKLOG.md\nevery: 1s\nmax_ticks: 2\nmax_time: 1h
screen: [bash, screen.sh]",
    "proof: exit 0\nsteps: [{name: a, task: step.md}, {name: b, task: step.md, needs: [a]}]",
];

#[test]
fn task_and_contract_keys_are_kept() {
    assert_kept("task-keys", &shape::of_schema("task", &terrarium_runner::task::schema()));
}

/// Front matter is not read by the type that gives the schema, so the two could part.
#[test]
fn the_binary_reads_every_released_task_key() {
    let f = Fixture::new();
    f.write("BACKLOG.md", "- [ ] Repair the state\n");
    f.write("step.md", "---\nrun: exit 0\n---\n# A step\n");
    let samples = [TASKS, CONTRACTS].concat();
    for front in &samples {
        f.task(front);
        f.cli("policy allow task.md").code(0);
    }
    f.task("run: exit 0\nunheard_of: 1");
    f.cli("policy allow task.md").code(2).says("unheard_of");

    let used = samples.join("\n");
    for line in frozen("task-keys") {
        let Some(path) = line.strip_prefix("task: .") else { continue };
        let key = path.split([' ', '[']).next().unwrap();
        assert!(used.lines().any(|line| line.starts_with(&format!("{key}:"))), "no sample uses `{key}`");
    }
}

#[test]
fn policy_keys_are_kept() {
    assert_kept("policy-keys", &shape::of_schema("policy", &terrarium_policies::Policy::schema()));
}

#[test]
fn receipt_fields_are_kept() {
    let mut lines = shape::of_schema("receipt", &terrarium_receipt::schema::receipt());
    lines.extend(shape::of_schema("statement", &terrarium_receipt::schema::statement()));
    assert_kept("receipt-fields", &lines);
}
