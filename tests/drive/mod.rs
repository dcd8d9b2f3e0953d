//! `drive`, with scripted agents.

mod boundary;
mod terminal;
mod work;

use std::process::Command;

use crate::support::{Fixture, Outcome, Run};

/// `exits CODE COMMAND…` and `fails COMMAND…` end the script unless the command does so.
const PRELUDE: &str = r#"set -eu
trap 'echo "line $LINENO failed: $BASH_COMMAND"' ERR
exits() { local code=0; "${@:2}" || code=$?; [ $code = "$1" ] || { echo "exit $code, not $1: ${*:2}"; exit 1; }; }
fails() { if "$@"; then echo "this worked: $*"; exit 1; fi; }
"#;
const FINISHED: &str = "the script reached its end";

/// A project in git whose gate holds once `state.txt` says `fixed`.
fn project(f: &Fixture, front: &str) {
    let terms = format!("proof: sh gate.sh\nscope: [state.txt, notes]\n{front}");
    f.write("loop.md", format!("---\n{terms}\n---\n# Repair the state\n"));
    f.write("gate.sh", "grep -q fixed state.txt\n");
    f.write(".gitignore", "*.log\nreceipt.json\n");
    f.commit();
}

fn agent(f: &Fixture, flags: &str, script: &str) -> Command {
    let mut command = f.command(&format!("drive loop.md {flags} -- bash -c"));
    command.arg(format!("{PRELUDE}{script}\necho {FINISHED} | tr a-z A-Z"));
    command
}

/// Runs an agent, every line of whose script must succeed.
#[track_caller]
fn drive(f: &Fixture, flags: &str, script: &str) -> Outcome {
    let outcome = agent(f, flags, script).finish();
    outcome.says(&FINISHED.to_uppercase());
    outcome
}
