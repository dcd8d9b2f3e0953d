//! `TERRARIUM_LOG` shows what a command does and the errors that it goes on after.

use crate::support::Fixture;

const TASK: &str = "run: 'true'\nproof: 'true'";

#[test]
fn nothing_is_logged_unless_it_is_asked_for_and_then_only_to_stderr() {
    let mut f = Fixture::new();
    f.run_task(TASK).never_says("terrarium_runner").passed();

    f.set_env("TERRARIUM_LOG", "debug");
    let run = f.run_task(TASK);
    run.passed();
    assert!(run.stderr.contains("starting the proof"), "{run}");

    f.set_env("TERRARIUM_LOG", "info");
    f.run_task(TASK).says("is passed").never_says("starting the proof").passed();
}

#[test]
fn an_error_that_stops_nothing_is_logged() {
    let mut f = Fixture::new();
    f.run_task(TASK).passed();
    f.sh("for index in ../store/cache/*/index; do rm $index; mkdir -p $index/in-the-way; done");
    f.set_env("TERRARIUM_LOG", "warn");
    f.run_task(TASK).says("cannot save an index").passed();
}

#[test]
fn a_setting_that_is_no_level_is_refused() {
    let mut f = Fixture::new();
    f.set_env("TERRARIUM_LOG", "verbose");
    f.run_task(TASK).refused(2).says("TERRARIUM_LOG").says("debug");
}
