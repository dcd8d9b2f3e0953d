//! Branches, pull requests, and runs that move between the stores of a team.

mod archives;
mod branches;
mod git_setups;
mod keys;
mod loops;
mod merges;
mod prompts;
mod proving;
mod pull_requests;
mod trust;
mod week;

use serde_json::Value;

use crate::support::{Fixture, Outcome, Run, text};

const FIX: &str =
    "run: echo fixed > state.txt\nproof: sh check.sh\nscope: [state.txt, src]\nprotect: [tests]";

/// A project, committed on `main`, whose `task.md` has this front matter.
fn project(front: &str) -> Fixture {
    let f = Fixture::new();
    f.write("check.sh", "grep -qf tests/wanted state.txt && ! grep -rq poison src\n");
    f.write("tests/wanted", "fixed\n");
    f.write("src/long.txt", (1..=50).map(|line| format!("line {line}\n")).collect::<String>());
    f.write("deploy.sh", "echo deploy\n");
    f.write(".gitignore", "receipt.json\n");
    f.task(front);
    f.commit();
    f
}

/// Runs `task.md` to the branch `work`, and checks that out.
#[track_caller]
fn on_its_branch(f: &Fixture) -> Value {
    let result = f.cli("run task.md --json --branch work").passed();
    f.sh("git checkout -q work");
    result
}

/// Verifies the commit that is checked out as a CI job would: with the fixture's public key, and no store.
#[track_caller]
fn verify(f: &Fixture, flags: &str) -> Outcome {
    f.write("../dev.pub", &f.cli("key export").code(0).stdout);
    let mut command = f.command(&format!("verify --since main --key ../dev.pub {flags}"));
    let outcome = command.env("TERRARIUM_HOME", f.path("../no-store")).finish();
    assert!(!f.exists("../no-store"), "a store was made\n{outcome}");
    outcome
}

/// The strings of a JSON list.
#[track_caller]
fn strings(list: &Value) -> Vec<&str> {
    list.as_array().expect("a list").iter().map(text).collect()
}

/// The paths that `branch` changes, apart from its receipts.
fn changed_on(f: &Fixture, branch: &str) -> Vec<String> {
    let listed = f.sh(&format!("git diff --name-only main...{branch} -- . ':!.terrarium'"));
    listed.lines().map(str::to_owned).collect()
}
