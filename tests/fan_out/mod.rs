//! Detached runs, batches and the event feed.

mod batches;
mod detached;
mod events;
mod keys;

use serde_json::Value;

use crate::support::{Fixture, Marker, text};

/// A project with `pass.md`, `fail.md`, and `hang.md`, which sleeps until it is stopped.
fn project() -> (Fixture, Marker) {
    let (fixture, marker) = (Fixture::new(), Marker::new());
    task(&fixture, "pass", "echo fixed > state.txt");
    task(&fixture, "fail", "exit 3");
    task(&fixture, "hang", &format!("echo draft > state.txt; sleep {marker}"));
    (fixture, marker)
}

fn task(fixture: &Fixture, name: &str, script: &str) {
    fixture.write(&format!("{name}.md"), format!("---\nrun: |\n  {script}\ntimeout: 3m\n---\n# {name}\n"));
}

/// Shell text that waits until the test writes `../outside/go`, and the flag that lets it look.
fn until_go(fixture: &Fixture) -> (String, String) {
    let folder = fixture.absolute("../outside");
    let flag = fixture.policy(&format!("[files]\nread = [\"{folder}\"]"));
    (format!("until test -e {folder}/go; do sleep 0.02; done"), flag)
}

/// Runs a command with `--detach`, and gives the id that it prints.
#[track_caller]
fn detach(fixture: &Fixture, words: &str) -> String {
    fixture.cli(&format!("{words} --detach")).code(0).stdout.trim().to_owned()
}

/// One field of each item of a list.
#[track_caller]
fn each<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    list.as_array().expect("a list").iter().map(|item| text(&item[field])).collect()
}
