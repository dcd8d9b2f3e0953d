//! Black-box tests that need other programs, which `.ci/run` installs.
//!
//! Run them with `cargo test --workspace --test tools`.

mod action;
mod agents;
mod c;
mod caches;
// `debian_kernel` runs these in its guest.
#[path = "../confinement/mod.rs"]
mod confinement;
mod contracts;
mod corpus;
mod debian_kernel;
mod git;
mod go;
mod gradle;
mod guides;
mod hooks;
mod lfs;
mod maven;
mod mcp;
mod node;
mod openssh;
mod openssl;
mod project;
mod python;
mod remote;
mod report;
mod ruby;
mod rust;
mod schemas;
mod servers;
#[path = "../support/mod.rs"]
mod support;
mod verifiers;

use std::path::{Path, PathBuf};

use support::{Fixture, cannot_run};

/// A fixture in which `program` can be found, if this machine has it.
#[track_caller]
fn fixture_with(program: &str) -> Option<Fixture> {
    let fixture = Fixture::new().with_toolchains();
    if fixture.sh(&format!("command -v {program} || true")).is_empty() {
        cannot_run(&format!("{program} is not installed"));
        return None;
    }
    Some(fixture)
}

/// A file of this repository.
fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A program that `.ci/run` puts under `target/`, if it is there.
#[track_caller]
fn installed(path: &str) -> Option<PathBuf> {
    let program = in_repository("target").join(path);
    if !program.exists() {
        cannot_run(&format!("`.ci/run` has not installed target/{path}"));
        return None;
    }
    Some(program)
}
