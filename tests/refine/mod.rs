//! `refine`: scans by hand, the places that they write, and the hooks that start them.

mod idle;
mod places;
mod scans;

use serde_json::{Value, json};

use crate::support::{Fixture, Run, text};

const SETTINGS: &str = ".terrarium/refine.toml";
const INBOX: &str = "ai-suggestions/inbox.md";

fn idea(kind: &str, title: &str) -> Value {
    citing(kind, title, &["state.txt:1"])
}

fn citing(kind: &str, title: &str, sources: &[&str]) -> Value {
    json!({ "kind": kind, "title": title, "body": "The state is broken.", "sources": sources })
}

/// From now on the agent runs `script`, and then suggests `ideas`.
fn agent(f: &Fixture, script: &str, ideas: &[Value]) {
    let handoff = json!({ "suggestions": ideas });
    let claim = r#"echo "TERRARIUM_RESULT={\"nonce\":\"$TERRARIUM_NONCE\",\"summary\":\"looked\"}""#;
    f.write("../agent.sh", format!("{script}\ncat <<'END'\nTERRARIUM_HANDOFF={handoff}\nEND\n{claim}\n"));
}

fn project(ideas: &[Value]) -> Fixture {
    let mut f = Fixture::new();
    f.set_env("TERRARIUM_AGENT", format!("bash {}", f.absolute("../agent.sh")));
    agent(&f, "", ideas);
    f
}

#[track_caller]
fn scan(f: &Fixture) -> Value {
    f.cli("refine --json").code(0).json()
}

#[track_caller]
fn status(f: &Fixture) -> Value {
    f.cli("refine status --json").code(0).json()
}

/// One field of each in a list.
#[track_caller]
fn each<'a>(list: &'a Value, key: &str) -> Vec<&'a str> {
    list.as_array().expect("a list").iter().map(|one| text(&one[key])).collect()
}

/// Every name and byte of the project and of the folder beside it.
fn everything(f: &Fixture) -> String {
    f.sh("find . ../outside | sort; find . ../outside -type f -exec sha256sum {} + | sort")
}

#[test]
fn the_example_keeps_what_is_sound_and_nothing_else() {
    let f = Fixture::new();
    let mut script = f.program(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/refine/run.sh"));
    let outcome = script.env("TERRARIUM", f.binary()).finish();
    outcome.code(0).says("2 suggestions").says("the snapshot has no cache.sh").says("ai-suggestion: true");
    outcome.says("suggested before").says("last ");
    assert!(!f.store().exists(), "the script has a store of its own");
}
