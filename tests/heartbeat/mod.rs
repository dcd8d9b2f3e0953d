//! `terrarium heartbeat`. What depends on the calendar is tested on virtual time, in the controller.

mod files;
mod retiring;
mod running;

use crate::support::{Fixture, Run};

/// A project with these entries, each a name, a schedule and a command. Its login shells find the binary.
fn project(entries: &[(&str, &str, &str)]) -> Fixture {
    let f = Fixture::new();
    f.write("../home/.bash_profile", format!("PATH='{}':$PATH\n", f.binary().parent().unwrap().display()));
    let entry =
        |(name, schedule, run): &(_, _, _)| format!("  {name}:\n    schedule: {schedule}\n    run: {run}\n");
    f.write("loops.yaml", format!("loops:\n{}", entries.iter().map(entry).collect::<String>()));
    f
}

/// How many lines the commands have added to a file.
fn count(f: &Fixture, path: &str) -> usize {
    std::fs::read_to_string(f.path(path)).unwrap_or_default().lines().count()
}

#[test]
fn the_example_ticks_its_loop_to_the_gate() {
    let f = Fixture::new();
    let mut script = f.program(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/heartbeat/run.sh"));
    let outcome = script.env("TERRARIUM", f.binary()).finish();
    outcome.code(0).says("count: exit 75").says("loop.md ended (gate-met)").says("nothing is left to watch");
    assert!(!f.store().exists(), "the script has a store of its own");
}
