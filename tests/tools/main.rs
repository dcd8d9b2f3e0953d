//! Black-box tests that need other programs, which `.ci/run` installs.
//!
//! Run them with `cargo test --workspace --test tools`.

mod c;
mod git;
mod go;
mod node;
mod openssl;
mod project;
mod python;
mod rust;
#[path = "../support/mod.rs"]
mod support;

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
