use rustix::process::Signal;
use serde_json::Value;

use super::{each, project};
use crate::support::{Fixture, Run, text, wait_until};

#[track_caller]
fn numbers(fixture: &Fixture, flags: &str) -> Vec<u64> {
    let feed = fixture.cli(&format!("events --json {flags}")).code(0).json();
    feed["events"].as_array().unwrap().iter().map(|event| event["seq"].as_u64().unwrap()).collect()
}

#[test]
fn an_event_names_the_receipt_and_never_a_verdict() {
    let (fixture, _) = project();
    fixture.cli("run pass.md").code(0);
    let failed = fixture.cli("run fail.md --json").json();
    let feed = fixture.cli("events --json").code(0).never_says("passed").never_says("failed").json();
    assert_eq!(each(&feed["events"], "type"), ["finished"; 2]);
    let last = &feed["events"][1];
    assert_eq!([&last["runId"], &last["receipt"]], [&failed["runId"], &failed["receipt"]]);
    fixture.cli("events").says(&format!("2 finished {}", text(&failed["runId"])));
}

#[test]
fn each_subscriber_gets_an_event_until_it_acknowledges_it() {
    let (fixture, _) = project();
    fixture.cli("batch pass.md pass.md pass.md").code(0);
    assert_eq!(numbers(&fixture, "--subscriber a --limit 2"), [1, 2]);
    assert_eq!(numbers(&fixture, "--subscriber a"), [1, 2, 3]);
    assert_eq!(numbers(&fixture, "--subscriber a --ack 2"), [3]);
    assert_eq!(numbers(&fixture, "--subscriber a --ack 1"), [3]);
    fixture.cli("events --subscriber a --ack 4 --json").refused(2);
    fixture.cli("events --ack 1 --json").refused(2);
    assert_eq!(numbers(&fixture, "--subscriber a"), [3]);
    fixture.cli("gc --force --max-size 1").code(0);
    fixture.cli("run pass.md").code(0);
    assert_eq!(numbers(&fixture, "--subscriber late"), [1, 2, 3, 4]);
}

#[test]
fn a_follower_hears_of_every_run_once_also_of_one_whose_runner_was_killed() {
    let (fixture, marker) = project();
    fixture.cli("run pass.md").code(0);
    let follower = fixture.command("events --follow --json --limit 6").background();
    wait_until("the old event is printed", || follower.stdout().lines().count() == 1);
    fixture.cli("batch pass.md fail.md pass.md fail.md --join settled").code(1);
    wait_until("the batch's events are printed", || follower.stdout().lines().count() == 5);
    let mut runner = fixture.command("run hang.md").background();
    runner.wait_until("the child sleeps", || marker.sleepers() == 1);
    runner.signal(Signal::KILL);
    let lines = follower.finish().code(0).stdout.clone();
    let heard: Value = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect();
    assert_eq!(heard, fixture.cli("events --json").json()["events"]);
    let runs = Value::from(fixture.runs());
    let [mut heard, mut runs] = [&heard, &runs].map(|list| each(list, "runId"));
    heard.sort_unstable();
    runs.sort_unstable();
    assert_eq!(heard, runs);
}
