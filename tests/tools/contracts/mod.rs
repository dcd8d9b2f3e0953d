//! The contracts of `examples/contracts`, under their own policies, with stand-ins for `gh` and `glab`.

use serde_json::{Value, json};

use crate::{
    fixture_with, in_repository,
    support::{Fixture, Outcome, Run, text},
};

/// A project that has the contracts, and beside it the stand-ins with their state.
fn project() -> Option<Fixture> {
    let mut f = fixture_with("jq")?;
    f.write_executable("../bin/gh", include_str!("gh.sh"));
    f.write_executable("../bin/glab", include_str!("glab.sh"));
    f.write("../forge/queue", "");
    f.program("cp").arg("-r").arg(in_repository("examples/contracts")).arg(".").finish().code(0);
    f.commit();
    f.set_env("PATH", format!("{}:{}", f.absolute("../bin"), f.sh("echo $PATH").trim()));
    f.set_env("FORGE", f.path("../forge"));
    Some(f)
}

/// Runs a contract with an agent that is this script.
fn run(f: &Fixture, name: &str, script: &str) -> Outcome {
    let claim = r#"echo "TERRARIUM_RESULT={\"nonce\":\"$TERRARIUM_NONCE\",\"summary\":\"done\"}""#;
    f.write_executable("../bin/worker", &format!("#!/bin/bash -e\n{script}\n{claim}\n"));
    let own = format!("contracts/{name}/policy.toml");
    let parent = if f.exists(&own) { f.absolute(&own) } else { "default".to_owned() };
    let grants = format!("[env]\npass = ['FORGE']\n[files]\nwrite = [{:?}]", f.absolute("../forge"));
    f.write("../policy.toml", format!("extends = {parent:?}\n{grants}\n"));
    f.cli(&format!(
        "loop run contracts/{name}/loop.md --new --agent worker --policy ../policy.toml --apply --json"
    ))
}

fn gate(f: &Fixture, folder: &str) -> Outcome {
    let mut bash = f.program("bash");
    bash.arg("proof.sh").current_dir(f.path(folder)).envs([("ISSUE", "1"), ("GH_REPO", "o/n")]).finish()
}

#[test]
fn an_issue_becomes_a_green_pull_request() {
    let Some(f) = project() else { return };
    let gate = || gate(&f, "contracts/github-issue");
    gate().code(1).says("No pull request");
    let checks = |other: Value| json!([{ "name": "test", "conclusion": "SUCCESS" }, other]);
    let rollup = checks(json!({ "context": "lint", "state": "SUCCESS" }));
    let green =
        json!({ "state": "OPEN", "isDraft": false, "mergeable": "MERGEABLE", "statusCheckRollup": rollup });
    for (key, value, fault) in [
        ("state", json!("CLOSED"), "was closed"),
        ("isDraft", json!(true), "a draft"),
        ("mergeable", json!("CONFLICTING"), "CONFLICTING"),
        ("statusCheckRollup", json!([]), "no check has succeeded"),
        ("statusCheckRollup", checks(json!({ "name": "slow", "conclusion": "" })), "slow is not green"),
        ("statusCheckRollup", checks(json!({ "context": "lint", "state": "FAILURE" })), "lint is not green"),
    ] {
        let mut pull = green.clone();
        pull[key] = value;
        f.write("../forge/pull.json", pull.to_string());
        gate().code(1).says(fault);
    }
    f.write("../forge/green.json", green.to_string());
    let report = run(&f, "github-issue", "touch fix; gh pr create --body \"Closes #$ISSUE\"").code(0).json();
    assert_eq!(report["ticks"], 1);
    gate().code(0);
}

#[test]
fn the_review_queue_is_read_anew_on_each_tick() {
    let Some(f) = project() else { return };
    let gate = || gate(&f, "contracts/gitlab-reviews");
    let request =
        |iid: u8, sha: &str| json!({ "project_id": 5, "iid": iid, "sha": sha, "draft": false }).to_string();
    f.write("../forge/queue", request(1, "aaa"));
    f.write("../forge/notes-1", r#"{"author": {"username": "other"}, "body": "Reviewed aaa"}"#);
    gate().code(1).says("5 1 aaa");
    let write = "read -r project number commit < <(bash queue.sh); mkdir -p reviews
        file=reviews/$project-$number-$commit.md; echo \"Reviewed $commit\" > $file";
    assert_eq!(run(&f, "gitlab-reviews", write).code(1).json()["accepted"], json!([]));

    // A second request arrives during the first tick.
    let arrive = format!("[ $TERRARIUM_TICK != 1 ] || echo '{}' >> $FORGE/queue", request(2, "bbb"));
    let post = "glab api projects/$project/merge_requests/$number/notes -F body=@$file";
    let report = run(&f, "gitlab-reviews", &format!("{write}\n{post}\n{arrive}")).code(0).json();
    assert_eq!(report["accepted"].as_array().unwrap().len(), 2);
    gate().code(0);

    f.write("../forge/queue", request(1, "ccc"));
    gate().code(1).says("5 1 ccc");
    f.sh("rm ../forge/queue");
    assert!(!gate().status.success());
}

#[test]
fn a_review_covers_the_last_loop() {
    let Some(f) = project() else { return };
    f.task("run: touch $TERRARIUM_TICK\nproof: test -e 2");
    let last = f.cli("loop run task.md --json").code(0).json();
    f.program(f.path("contracts/last-loop/collect.sh")).env("TERRARIUM", f.binary()).finish().code(0);
    let gate = || gate(&f, "contracts/last-loop");
    gate().code(1).says("does not exist");
    let (id, rejected) = (text(&last["loopId"]), text(&last["rejected"][0]));
    let review =
        format!("## Ending\n{id} gate-met\n## Rejected\n{rejected} proof-failed\n## Change\nAdd a check.");
    for (right, wrong, fault) in [
        ("gate-met", "budget", "does not give gate-met"),
        ("proof-failed", "timeout", "has no line with"),
        ("a check", "ter_ffff", "not a run of this loop"),
        ("Add a check.", "", "proposes no change"),
    ] {
        f.write("contracts/last-loop/REVIEW.md", review.replace(right, wrong));
        gate().code(1).says(fault);
    }
    assert_eq!(run(&f, "last-loop", &format!("echo '{review}' > REVIEW.md")).code(0).json()["ticks"], 1);
    gate().code(0);
}
