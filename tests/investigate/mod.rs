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
