//! What stands in for `cargo`, `go`, `node` and Python on `PATH`, where the verdict rests on the ledger.
//!
//! It puts back a hook that the proof has dropped, as `PYTHONPATH=src pytest` does. For cargo and go it
//! also plants the canary, which has to be there before they compile. Then it becomes the real program.

use std::{
    env,
    ffi::OsString,
    io,
    path::{Path, PathBuf},
    process::{self, Command, ExitStatus},
};

use rustix::fs::Access;
use terrarium_policies::test_runner;

use super::{
    STAND_IN_FOLDER, plant,
    program::{self, Report},
    with_hook,
};
use crate::proof::report::Event;

/// This is set where cargo has been told to go on after a test program fails.
const NO_FAIL_FAST: &str = "TERRARIUM_TEST_NO_FAIL_FAST";
/// The process that last came through here, and the program that it asked for.
const LAST_CALLER: &str = "TERRARIUM_TEST_CALLER";

pub(super) fn goes_on_after_a_failure() -> bool {
    env::var_os(NO_FAIL_FAST).is_some()
}

pub(super) fn main(own_path: &Path, mut words: Vec<OsString>) -> io::Result<ExitStatus> {
    let folder = own_path.parent().unwrap_or(own_path).canonicalize()?;
    let texts: Vec<String> = words.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let name = texts.first().ok_or(io::ErrorKind::InvalidInput)?;
    let stand_ins = folder.join(STAND_IN_FOLDER);
    let path = env::var_os("PATH").unwrap_or_default();
    let entries: Vec<PathBuf> = env::split_paths(&path).collect();
    let mut others = entries.clone();
    others.retain(|entry| entry.canonicalize().is_ok_and(|real| real != stand_ins));

    // A version manager's own stand-in searches `PATH` in turn, and may have found this one again.
    let caller = format!("{} {name}", process::id());
    let is_called_back = env::var(LAST_CALLER).is_ok_and(|last| last == caller);
    let is_program = |file: &PathBuf| file.is_file() && rustix::fs::access(file, Access::EXEC_OK).is_ok();
    let real = others.iter().map(|entry| entry.join(name)).find(is_program).ok_or(io::ErrorKind::NotFound)?;
    let mut command = Command::new(real);
    command.env(LAST_CALLER, caller);
    if is_called_back {
        command.env("PATH", env::join_paths(others).map_err(io::Error::other)?);
    } else if let Some(reports) = program::reports_folder() {
        let variable = match name.as_str() {
            "cargo" => None,
            "go" => Some("GOFLAGS"),
            "node" => Some("NODE_OPTIONS"),
            _ => Some("PYTHONPATH"),
        };
        if let Some(variable) = variable {
            command.env(variable, with_hook(variable, env::var_os(variable).as_deref(), &folder));
        }
        if let Some(runner @ ("cargo" | "nextest" | "go")) = test_runner::called_by(&texts) {
            Report::new(&reports, &Event::Compiling { runner: runner.to_owned() })?;
            plant::plant(&folder, &reports)?;
            if runner != "go" && keep_cargo_going(&texts, &mut words) {
                command.env(NO_FAIL_FAST, "1");
            }
        }
    }
    command.args(&words[1..]);
    program::hand_over(command)
}

/// Adds `--no-fail-fast`, unless the user has said how to treat a failure. Says whether it is in force.
fn keep_cargo_going(texts: &[String], words: &mut Vec<OsString>) -> bool {
    let own_words = || texts.iter().take_while(|word| *word != "--");
    if own_words().any(|word| word == "--no-fail-fast" || word == "--nff") {
        return true;
    }
    if own_words().any(|word| word == "--fail-fast" || word == "--ff" || word.starts_with("--max-fail")) {
        return false;
    }
    words.insert(own_words().count(), "--no-fail-fast".into());
    true
}
