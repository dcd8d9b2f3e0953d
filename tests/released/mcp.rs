//! The MCP server's tools: their names, their parameters and the fields of their results.

use std::io::{self, PipeWriter, Write};

use serde_json::{Value, json};

use super::{Lines, assert_kept, documents::project, shape};
use crate::support::{Background, Fixture, Run, text, wait_until};

struct Session {
    server: Background,
    requests: PipeWriter,
    sent: usize,
    results: Lines,
}

impl Session {
    fn start(f: &Fixture) -> Self {
        let (input, requests) = io::pipe().unwrap();
        let server = f.command("mcp").stdin(input).background();
        let mut session = Self { server, requests, sent: 0, results: Lines::new() };
        let client = json!({ "name": "test", "version": "1" });
        let hello = json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client });
        session.request("initialize", hello);
        let ready = json!({ "jsonrpc": "2.0", "method": "notifications/initialized" });
        writeln!(session.requests, "{ready}").unwrap();
        session
    }

    fn request(&mut self, method: &str, params: Value) -> Value {
        self.sent += 1;
        let request = json!({ "jsonrpc": "2.0", "id": self.sent, "method": method, "params": params });
        writeln!(self.requests, "{request}").unwrap();
        let answers = || self.server.stdout().matches('\n').count();
        wait_until(&format!("{request} is answered"), || answers() == self.sent);
        let mut answer: Value = serde_json::from_str(self.server.stdout().lines().last().unwrap()).unwrap();
        assert!(answer["result"].is_object(), "{request}: {answer}");
        answer["result"].take()
    }

    /// Calls the tool that is the first word of `label`, and records the fields of its result.
    fn call(&mut self, label: &str, arguments: Value) -> Value {
        let name = format!("terrarium_{}", label.split(' ').next().unwrap());
        let mut result = self.request("tools/call", json!({ "name": name, "arguments": arguments }));
        let content = result["structuredContent"].take();
        self.results.insert(format!("terrarium_{label}: isError = {}", result["isError"]));
        self.results.extend(shape::of_document(&format!("terrarium_{label}"), &content));
        content
    }
}

#[test]
fn tools_and_their_parameters_are_kept() {
    let f = Fixture::new();
    let listed = Session::start(&f).request("tools/list", json!({}));
    let tools = listed["tools"].as_array().unwrap();
    let lines = tools.iter().flat_map(|tool| shape::of_schema(text(&tool["name"]), &tool["inputSchema"]));
    assert_kept("mcp-tools", &lines.collect());
}

#[test]
fn the_results_of_tools_are_kept() {
    let f = project();
    let mut session = Session::start(&f);
    let run = session.call("spawn", json!({ "task": "fix.md" }))["runId"].take();
    session.call("wait (a run)", json!({ "id": run, "timeoutSeconds": 100 }));
    session.call("status (a run)", json!({ "id": run }));
    session.call("status (all runs)", json!({}));
    session.call("read", json!({ "id": run, "part": "diff" }));
    session.call("verify", json!({ "id": run, "task": "fix.md", "requireProof": true }));
    session.call("verify (another task)", json!({ "id": run, "task": "lie.md" }));
    session.call("cancel", json!({ "id": run }));
    session.call("events", json!({}));
    session.call("spawn (no such task)", json!({ "task": "absent.md" }));

    let batch = session.call("spawn_batch", json!({ "tasks": [{ "task": "fix.md" }] }))["batchId"].take();
    session.call("wait (a batch)", json!({ "id": batch, "timeoutSeconds": 100 }));
    session.call("status (a batch)", json!({ "id": batch }));

    let id = session.call("loop_start", json!({ "contract": "loop.md" }))["loopId"].take();
    wait_until("the loop ends", || f.cli("loop status loop.md --json").json()["state"] == "ended");
    session.call("loop_status (a loop)", json!({ "id": id }));
    session.call("loop_status (all loops)", json!({}));

    session.call("doctor", json!({}));
    session.call("gate", json!({ "action": "status" }));
    assert_kept("mcp-results", &session.results);
}
