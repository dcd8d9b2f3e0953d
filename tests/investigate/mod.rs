//! `investigate`, with agents that follow a script.

mod budget;
mod ledger;
mod report;
mod roles;

use serde_json::Value;

use crate::support::{Fixture, Outcome, Run, text};

/// `report` prints its arguments as the evidence, and then a claim. `$role` is what the prompt says.
const PRELUDE: &str = r#"prompt=$(cat)
role=$(sed -n 's/^# You are the //p' <<<"$prompt")
probing() { grep -A2 '^## Settle' <<<"$prompt" | grep -q "\"id\":\"$1\""; }
report() {
  local IFS=,
  echo "TERRARIUM_HANDOFF={\"evidence\":[$*],\"inspected\":[\"src\",\"invented.txt\"]}"
  echo "TERRARIUM_RESULT={\"nonce\":\"$TERRARIUM_NONCE\",\"summary\":\"looked\"}"
}
"#;

/// A finding that holds.
const SOUND: &str = r#"'{"claim":"Years have four digits","source":"src/dates.txt:2","quote":"four digits","confidence":"high","impact":"high"}'"#;

fn project(script: &str) -> Fixture {
    let mut f = Fixture::new();
    f.write("src/dates.txt", "Dates\nA year has   four digits.\nA month has two.\n");
    f.write("../agent.sh", format!("{PRELUDE}{script}\n"));
    f.set_env("TERRARIUM_AGENT", format!("bash {}", f.absolute("../agent.sh")));
    f
}

#[track_caller]
fn ask(f: &Fixture, flags: &str) -> Outcome {
    f.command(&format!("investigate {flags}")).arg("How long is a year?").finish()
}

/// One field of each item of a list.
#[track_caller]
fn each<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|item| text(&item[field])).collect()
}

#[test]
fn an_example_shows_its_commands_as_they_would_be_typed() {
    let f = Fixture::new();
    let words = ["plain/a.md", "two words?", "it's", "it's $HOME", ""];
    let script = concat!("source '", env!("CARGO_MANIFEST_DIR"), "/examples/common.sh'; show true \"$@\"");
    let outcome =
        f.program("bash").args(["-c", script, "-"]).args(words).env("TERRARIUM", f.binary()).finish();
    assert_eq!(outcome.code(0).stdout.trim(), r#"$ true plain/a.md 'two words?' "it's" 'it'\''s $HOME' ''"#);
}
