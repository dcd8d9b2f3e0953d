//! No argument widens the server's policy, or leaves its project.

use serde_json::json;

use super::Client;
use crate::support::{Fixture, text};

#[test]
fn the_policy_is_the_one_that_the_server_began_with() {
    let f = Fixture::new();
    f.write("../private/note", "text");
    let grant = format!("[files]\nread = [{:?}]", f.absolute("../private"));
    f.write("wide.toml", &grant);
    let read = format!("cat {}", f.absolute("../private/note"));
    f.task(&format!("run: {read}\npolicy: wide.toml"));
    f.cli("policy allow task.md").code(0);
    f.cli("run task.md --out /dev/null").code(0);

    let mut client = Client::new(&f, "");
    assert_eq!(client.run(json!({ "task": "task.md" }))["reason"], "child-failed");
    let smuggled = json!({ "command": read, "proof": "true\"\npolicy: wide.toml\n---\n" });
    assert_eq!(client.run(smuggled)["reason"], "child-failed");

    let mut client = Client::new(&f, "--policy wide.toml");
    assert_eq!(client.run(json!({ "command": read }))["passed"], true);
    f.write("wide.toml", format!("{grant}\n[env]\npass = [\"MORE\"]"));
    client.refuses("spawn", json!({ "command": "true" }), "has changed since the server started");
}

#[test]
fn no_path_leaves_the_project() {
    let f = Fixture::new();
    let task = |front: &str| format!("---\nrun: 'true'\nproof: 'true'\n{front}\n---\n");
    f.write("outer.md", task(""));
    f.write("inner/up.md", task("source: .."));
    f.write("inner/linked.md", task("source: door"));
    f.write("inner/steps.md", task("steps: [{ name: a, task: ../outer.md }]"));
    f.sh("ln -s ../outer.md inner/link.md; ln -s .. inner/door");
    f.commit();
    let mut client = Client::new(&f, "--source inner");
    let absolute = f.absolute("outer.md");
    for name in ["../outer.md", &absolute, "link.md", "door/outer.md", "up.md", "linked.md", "--help"] {
        let why = "is not in the project";
        client.refuses("spawn", json!({ "task": name }), why);
        client.refuses("spawn_batch", json!({ "tasks": [{ "command": "true" }, { "task": name }] }), why);
        client.refuses("loop_start", json!({ "contract": name }), why);
        client.refuses("gate", json!({ "action": "propose", "contract": name }), why);
    }
    client.refuses("loop_start", json!({ "contract": "steps.md" }), "is not in the project");
    f.write("inner/policy.md", task("policy: ../outer.md"));
    client.refuses(
        "gate",
        json!({ "action": "propose", "contract": "policy.md" }),
        "cannot name a policy file",
    );
    client.refuses("events", json!({ "subscriber": "--follow" }), "cannot be used as a name");
    f.assert_nothing_ran();
    assert_eq!(client.call("gate", json!({ "action": "status" }))["gate"]["source"], f.absolute("inner"));

    f.write("inner/sub/here", "");
    f.write("inner/--apply", "---\nrun: touch made; test -e here\nsource: sub\n---\n");
    assert_eq!(client.run(json!({ "task": "--apply" }))["passed"], true);
    assert!(!f.exists("inner/sub/made"));
}

#[test]
fn another_project_is_out_of_sight() {
    let f = Fixture::new();
    f.write("app/file", "");
    f.write("app2/loop.md", "---\nrun: touch made\nproof: test -e made\n---\n");
    let (mut ours, mut theirs) = (Client::new(&f, "--source app"), Client::new(&f, "--source app2"));
    let other = theirs.run(json!({ "command": "true", "idempotencyKey": "same" }));
    let batch = theirs.call("spawn_batch", json!({ "tasks": [{ "command": "true" }] }))["batchId"].clone();
    theirs.wait(text(&batch));
    let looped = f.cli("loop run app2/loop.md --source app2 --json").code(0).json();

    for id in [&other["runId"], &batch, &other["receipt"], &json!("last"), &json!("ter_"), &json!("--help")] {
        for tool in ["status", "wait", "read", "verify", "cancel"] {
            ours.refuses(tool, json!({ "id": id }), "this project has no run");
        }
        ours.refuses("gate", json!({ "action": "accept", "id": id }), "this project has no run");
    }
    ours.refuses("loop_status", json!({ "id": looped["loopId"] }), "this project has no loop");
    for (tool, list) in [("status", "runs"), ("events", "events"), ("loop_status", "loops")] {
        assert_eq!(ours.call(tool, json!({}))[list], json!([]));
    }

    let own = ours.run(json!({ "command": "false", "idempotencyKey": "same" }));
    let seq = ours.call("events", json!({}))["events"][0]["seq"].clone();
    ours.call("events", json!({ "ack": seq }));
    assert_eq!(theirs.call("events", json!({}))["events"][0]["runId"], other["runId"]);

    // A receipt that passed, in a file with the name of a run that did not.
    std::fs::copy(text(&other["receipt"]), f.path("app").join(text(&own["runId"]))).unwrap();
    ours.refuses("wait", json!({ "id": own["runId"] }), "this project has no run");
}

#[test]
fn a_stricter_policy_of_a_task_is_kept_or_the_task_is_refused() {
    let f = Fixture::new();
    f.task("run: touch made\nproof: 'true'\npolicy: readonly");
    let (mut client, task) = (Client::new(&f, ""), json!({ "task": "task.md" }));
    assert_eq!(client.run(task.clone())["reason"], "out-of-scope");
    client.refuses("spawn_batch", json!({ "tasks": [task, { "command": "true" }] }), "stricter");
    f.write("small.toml", "[limits]\nprocesses = 20");
    f.task("run: 'true'\nproof: 'true'\npolicy: small.toml");
    client.refuses("spawn", task.clone(), "stricter");
    client.refuses("loop_start", json!({ "contract": "task.md" }), "stricter");
    assert_eq!(Client::new(&f, "--policy small.toml").run(task)["passed"], true);
}

#[test]
fn a_server_that_began_read_only_stays_so() {
    let f = Fixture::new();
    f.write("own.toml", "extends = 'readonly'");
    f.task("run: touch made\npolicy: default");
    let mut client = Client::new(&f, "--policy own.toml");
    assert_eq!(client.run(json!({ "task": "task.md" }))["reason"], "out-of-scope");
    f.write("own.toml", "extends = 'default'");
    client.refuses("spawn", json!({ "command": "touch made" }), "has changed since the server started");
}
