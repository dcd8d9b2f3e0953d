use super::{detach, project};
use crate::support::{Run, text};

#[test]
fn callers_that_race_with_one_key_get_one_run() {
    let (fixture, _) = project();
    let start =
        |flag| fixture.command(&format!("run pass.md --json --idempotency-key k {flag}")).background();
    let callers =
        ["--detach", "--out ../a.json", "--detach", "--out ../b.json", "--detach", "--detach"].map(start);
    let answers = callers.map(|caller| caller.finish().code(0).json());
    let runs = fixture.runs();
    assert_eq!(runs.len(), 1);
    assert!(answers.iter().all(|answer| answer["runId"] == runs[0]["runId"]), "{answers:?}");
    assert_eq!(fixture.read("../a.json"), fixture.read("../b.json"));
    fixture.cli("verify ../a.json --task pass.md").code(0);
    assert_eq!(std::fs::read_dir(fixture.store().join("runs")).unwrap().count(), 1);
}

#[test]
fn a_key_stands_for_one_task_of_one_project() {
    let (fixture, _) = project();
    let first = detach(&fixture, "run fail.md --idempotency-key k");
    let again = fixture.cli("run fail.md --idempotency-key k --json").ended("failed", "child-failed");
    assert_eq!(text(&again["runId"]), first);
    for other in ["pass.md", "fail.md --proof false", "fail.md --policy readonly", "fail.md --challenge c"] {
        fixture.cli(&format!("run {other} --idempotency-key k --json")).refused(2).says(&first);
    }
    assert_eq!(fixture.runs().len(), 1);
    fixture.cli("run pass.md --idempotency-key other --json").passed();
    fixture.write("../second/pass.md", fixture.read("pass.md"));
    let mut elsewhere = fixture.command("run pass.md --idempotency-key k --json");
    elsewhere.current_dir(fixture.path("../second")).finish().passed();
    assert_eq!(fixture.runs().len(), 3);
}
