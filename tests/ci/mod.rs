//! `verify` as a CI job uses it: a fresh clone, a pinned key and no store.

mod base;
mod many;
mod policy;
mod rerun;
mod script;
mod text;
mod tree;

use crate::support::{Fixture, Outcome};

const TASK: &str = "run: echo fixed > state.txt\nproof: sh check.sh\nprotect: [tests]";

/// A committed project whose task passes. The commit is tagged `base`.
fn project(front: &str) -> Fixture {
    let f = Fixture::new();
    f.write("check.sh", "grep -f tests/wanted state.txt\n");
    f.write("tests/wanted", "fixed\n");
    f.write("notes.txt", "notes\n");
    f.task(front);
    f.commit();
    f.sh("git tag base");
    f
}

/// Runs `task.md`, and applies its change.
#[track_caller]
fn work(f: &Fixture) {
    f.cli("run task.md --json --apply").code(0);
}

/// Another machine, with a clone of what `f` commits now, and its public key.
fn clone_of(f: &Fixture) -> Fixture {
    f.commit();
    let ci = Fixture::new();
    ci.write("../ci.pub", &f.cli("key export").code(0).stdout);
    ci.sh(&format!("rm state.txt; git clone -q {} .", f.absolute("")));
    ci
}

/// Verifies the committed receipt, which must make no store.
#[track_caller]
fn verify(ci: &Fixture, flags: &str) -> Outcome {
    let outcome = ci.cli(&format!("verify receipt.json --key ../ci.pub {flags}"));
    assert!(!ci.store().exists() && !ci.exists("../home/.local"), "a store was made\n{outcome}");
    outcome
}

/// A contract with one step, whose task has this front matter too.
fn contract_with_a_step(front: &str) -> Fixture {
    let f = Fixture::new();
    f.write("steps/one.md", format!("---\nrun: echo fixed > state.txt\n{front}\n---\n# One\n"));
    f.task("proof: grep fixed state.txt\nsteps:\n  - name: one\n    task: steps/one.md");
    f
}
