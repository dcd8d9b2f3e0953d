//! The documents that commands print with `--json`, and the codes that they exit with.

use std::fs::File;

use serde_json::{Value, json};

use super::{Lines, assert_kept, frozen, shape};
use crate::support::{Fixture, Marker, Outcome, Run, text, wait_until};

const LISTS: [&str; 5] = ["json-runs", "json-many-runs", "json-loops", "json-agents", "json-set-up"];

const FIX: &str = "run: echo fixed > state.txt";
const PROOF: &str = "proof: grep fixed state.txt";
const CLAIM: &str = r#"echo "TERRARIUM_RESULT={\"nonce\":\"$TERRARIUM_NONCE\",\"summary\":\"looked\"}""#;

/// A project in git with a task that passes, one that fails, and a contract that is met in one tick.
/// Every host has the portable tier, and below ABI 6 that leaves something unenforced, so the documents have the
/// same fields everywhere.
pub(super) fn project() -> Fixture {
    let f = Fixture::new().tier("portable").abi(5);
    write_task(&f, "fix.md", &format!("{FIX}\n{PROOF}"));
    write_task(&f, "lie.md", &format!("run: exit 0\n{PROOF}"));
    write_task(&f, "loop.md", &format!("{FIX}\n{PROOF}\nscope: [state.txt]"));
    f.write(".gitignore", "*.json\n*.html\n.env\n");
    f.commit();
    f
}

fn write_task(f: &Fixture, name: &str, front: &str) {
    f.write(name, format!("---\n{front}\n---\n# Repair the state\n"));
}

/// Runs commands in a [`project`], and records what each gave.
struct Scenario {
    f: Fixture,
    lines: Lines,
}

impl Scenario {
    fn new() -> Self {
        Self { f: project(), lines: Lines::new() }
    }

    /// Runs a command with `--json`. A remark in brackets, which tells two uses apart, is left off.
    #[track_caller]
    fn run(&mut self, label: &str) -> Value {
        let words = label.split(" (").next().unwrap();
        self.run_as(label, words)
    }

    /// The same for a command that has an id in it, and so cannot be its own label.
    #[track_caller]
    fn run_as(&mut self, label: &str, words: &str) -> Value {
        let outcome = self.f.cli(&format!("--json {words}"));
        self.record(label, &outcome)
    }

    #[track_caller]
    fn record(&mut self, label: &str, outcome: &Outcome) -> Value {
        // A test that fails shows this.
        println!("{outcome}");
        let document = outcome.json();
        self.lines.insert(format!("{label}: exits with {}", outcome.status.code().unwrap()));
        self.lines.extend(shape::of_document(label, &document));
        document
    }

    /// From now on the agent prints this handoff, and then a claim.
    fn agent_hands_off(&mut self, handoff: &Value) {
        self.f.write("../agent.sh", format!("cat <<'END'\nTERRARIUM_HANDOFF={handoff}\nEND\n{CLAIM}\n"));
        self.f.set_env("TERRARIUM_AGENT", format!("bash {}", self.f.absolute("../agent.sh")));
    }
}

#[test]
fn the_documents_of_a_run_are_kept() {
    let mut s = Scenario::new();
    s.f.write(".env", "ignored");
    let terms = "setup: exit 0\nmust_fail_first: true\nscope: [state.txt]\nprotect: [lie.md]";
    s.f.agent_task("echo fixed > state.txt; claim", &format!("{PROOF}\n{terms}"));
    s.run("run task.md --dry-run");
    s.run("run task.md --challenge abc");
    s.run("show last");
    s.run("diff last");
    s.run("logs last");
    s.run("report last");
    s.run("list");
    s.run("verify receipt.json --task task.md --require-proof");
    s.run("verify receipt.json --challenge other");

    let outcome = s.f.cli("run fix.md");
    let line = outcome.code(0).stdout.strip_prefix("TERRARIUM_RESULT=").expect("the result's line");
    s.lines.extend(shape::of_document("run fix.md (its line)", &serde_json::from_str(line).unwrap()));

    s.run("run lie.md");
    s.run("verify last (it failed)");
    s.run("apply last (it failed)");
    s.run("run -- ./absent");
    s.run("run absent.md");
    s.run("run --unheard-of");
    s.f.cli("run fix.md").code(0);
    s.run("apply last");
    assert_kept("json-runs", &s.lines);
}

#[test]
fn the_documents_of_many_runs_are_kept() {
    let mut s = Scenario::new();
    s.run("batch fix.md lie.md --join settled");
    s.run("batch lie.md");
    s.run("events --subscriber ci");

    let marker = Marker::new();
    write_task(&s.f, "hang.md", &format!("run: sleep {marker}\ntimeout: 3m"));
    s.run("run hang.md --detach");
    wait_until("the child sleeps", || marker.sleepers() == 1);
    s.run("show last (it runs)");
    s.run("wait last --timeout 1s");
    s.run("cancel last");
    s.run("wait last");

    let batch = s.run("batch hang.md --detach");
    wait_until("the child sleeps", || marker.sleepers() == 1);
    s.run_as("show BATCH", &format!("show {}", text(&batch["batchId"])));
    s.run_as("cancel BATCH", &format!("cancel {}", text(&batch["batchId"])));
    assert_kept("json-many-runs", &s.lines);
}

#[test]
fn the_documents_of_loops_are_kept() {
    let mut s = Scenario::new();
    s.run("loop run loop.md");
    s.run("show last (a closing receipt)");
    write_task(&s.f, "slow.md", "run: echo more >> state.txt\nproof: test $(wc -l < state.txt) = 4");
    s.run("loop tick slow.md");
    s.run("loop status slow.md");
    s.run("loop list");
    s.run("loop stop slow.md");
    s.run("loop resume slow.md --max-ticks 2");
    s.run("loop run loop.md --new --detach");
    wait_until("the loop ends", || s.f.cli("loop status loop.md --json").json()["state"] == "ended");

    let tick = format!("{} loop tick loop.md", s.f.binary().display());
    s.f.write("loops.yaml", format!("loops:\n  tick:\n    schedule: every 1s\n    run: {tick}\n"));
    s.run("heartbeat list");
    s.run("heartbeat run tick");
    s.run("heartbeat logs tick");
    s.run("heartbeat watch");
    assert_kept("json-loops", &s.lines);
}

#[test]
fn the_documents_of_the_commands_for_agents_are_kept() {
    let mut s = Scenario::new();
    let finding = json!({
        "claim": "The state is broken", "source": "state.txt:1", "quote": "broken",
        "confidence": "high", "impact": "high",
    });
    s.agent_hands_off(&json!({ "evidence": [finding], "inspected": ["state.txt"] }));
    let report = s.run("investigate Why?");
    s.f.write("report.json", report.to_string());
    s.run("investigate --verify report.json");

    let sound =
        json!({ "kind": "inbox", "title": "Mend it", "body": "It is broken.", "sources": ["state.txt:1"] });
    let unsound =
        json!({ "kind": "adr", "title": "Drop it", "body": "It is old.", "sources": ["absent.txt:1"] });
    s.agent_hands_off(&json!({ "suggestions": [sound, unsound] }));
    s.run("refine");
    s.run("refine on");
    s.run("refine status");
    s.run("refine off");
    s.run("refine --detach");
    wait_until("the scan ends", || s.f.cli("refine status --json").json()["scanning"] == false);
    s.run("connect claude --yes");

    write_task(&s.f, "gate.md", &format!("{PROOF}\nscope: [state.txt]"));
    s.run("gate arm");
    s.run("gate propose gate.md");
    s.run("gate lock gate.md --yes");
    s.run("gate check (not met)");
    s.f.write("../event", json!({ "hook_event_name": "Stop", "cwd": s.f.path("") }).to_string());
    let answer = s.f.command("hook").stdin(File::open(s.f.path("../event")).unwrap()).finish();
    s.record("hook (a stop)", &answer);
    s.f.cli("run fix.md").code(0);
    s.run("gate accept last");
    s.run("gate check (met)");
    s.run("gate status");
    s.run("gate off --yes");

    s.f.write("state.txt", "broken\n");
    s.run("drive gate.md -- sed -i s/broken/fixed/ state.txt");
    assert_kept("json-agents", &s.lines);
}

#[test]
fn the_documents_of_setting_up_are_kept() {
    let mut s = Scenario::new();
    s.f.write("Makefile", "test:\n\ttrue\n");
    s.run("init");
    s.run("completions bash");
    s.run("policy list");
    s.run("policy show strict");
    s.run("policy why /usr/bin/env");
    s.run("policy why ../outside");
    write_task(&s.f, "carry.md", "run: exit 0\ncarry: deps");
    s.run("policy allow carry.md");

    let other = Fixture::new();
    s.f.write("other.pub", &other.cli("key export").code(0).stdout);
    s.run("key export");
    s.run("key trust other.pub");
    s.run("key show");
    s.run("key untrust other.pub");
    s.run("key rotate");

    s.f.cli("run fix.md").code(0);
    s.run("doctor");
    s.run("doctor --apparmor");
    s.run("gc");
    assert_kept("json-set-up", &s.lines);
}

#[test]
fn every_released_command_is_in_a_scenario() {
    // `mcp` has lists of its own, `worker` needs a NATS server, and `help` prints no JSON.
    let left_out = ["mcp", "worker", "help"];
    let recorded: Lines = LISTS.into_iter().flat_map(frozen).collect();
    for line in frozen("flags") {
        let Some((parent, name)) = line.split_once(": command ") else { continue };
        let command = format!("{parent} {name}").replace("terrarium ", "");
        let is_recorded = recorded
            .iter()
            .any(|line| line.strip_prefix(&command).is_some_and(|rest| rest.starts_with([' ', ':'])));
        assert!(is_recorded || left_out.contains(&name), "no scenario runs `{command}`");
    }
}
