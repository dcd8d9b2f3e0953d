//! The files by which a change could make a proof exit 0 without the tests passing.
//!
//! [`scripts`] finds the scripts that a command runs, and all that they call. [`walk`] then takes
//! each call to its tool's files. Whatever either cannot read is an error, never a shorter list.

mod check_names;
mod just;
mod make;
mod makefile;
mod packages;
mod project;
mod python;
mod raw_text;
mod scripts;
mod walk;

use std::path::Path;

use terrarium_receipt::{TreePath, record::Command};

use super::Tools;
use super::preset::runners;
use crate::shell::{self, Simple};
use crate::{PolicyError, steering_entry, test_runner};
use project::Project;
use walk::Walk;

type Result<T, E = PolicyError> = std::result::Result<T, E>;

/// The files that decide what a command does.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProofFiles {
    /// The existing scripts that it runs directly.
    pub scripts: Vec<TreePath>,
    /// [Entries](crate::steering_entry) for its other scripts, and for what steers the tools it calls.
    pub steering: Vec<String>,
    /// The [known test runners](crate::test_runner) that it was seen to call.
    pub test_runners: Vec<String>,
    /// The words of each call of such a runner that may be made at the top of the source, after any assignments.
    pub test_calls: Vec<Vec<String>>,
    /// The files that it gives to `node --test`. They are scripts to node, and tests to a person.
    pub named_tests: Vec<TreePath>,
    /// A command that follows one which runs tests, in the command's text or in a script, and does more than print.
    pub after_the_tests: Option<String>,
}

impl Tools {
    /// The files that decide what `command` does, in `source` as it is now.
    ///
    /// Shell scripts, `package.json` scripts, make goals and just recipes are followed. It is an error if one of
    /// them cannot be read, cannot be understood or is too large.
    pub fn proof_files(command: &Command, source: &Path) -> Result<ProofFiles, PolicyError> {
        let project = Project::new(source);
        let runners = runners();
        let found = scripts::find(project, command)?;
        let mut walk = Walk::new(project, &runners);
        for script in &found.freeable {
            walk.protect(script);
        }
        walk.calls(&found.calls, "")?;
        let test_runners = walk.test_runners.iter().map(|name| (*name).to_owned()).collect();
        let named_tests =
            walk.named_tests.iter().filter_map(|path| TreePath::new(raw_text::to_bytes(path)).ok()).collect();
        let after_the_tests = test_runner::command_after_the_tests(&shell::simple_commands(command))
            .or(walk.after_the_tests.take());
        Ok(ProofFiles {
            after_the_tests,
            scripts: found.direct,
            test_calls: std::mem::take(&mut walk.test_calls),
            steering: walk.into_entries(),
            test_runners,
            named_tests,
        })
    }

    /// [Entries](crate::steering_entry) for what steers the runners that these commands call.
    ///
    /// Where [`Tools::proof_files`] would give an error, this gives `**`, which covers everything.
    #[deprecated(note = "use `Tools::proof_files`, which says what it could not read")]
    pub fn steering(proof_commands: &[Vec<String>], source: &Path) -> Vec<String> {
        let call = |words: &Vec<String>| Simple { words: words.clone(), ..Simple::default() };
        let calls: Vec<_> = proof_commands.iter().map(call).collect();
        let runners = runners();
        let mut walk = Walk::new(Project::new(source), &runners);
        match walk.calls(&calls, "") {
            Ok(()) => walk.into_entries(),
            Err(_) => vec!["**".to_owned()],
        }
    }
}

/// The entry for a path that is [`raw_text`].
fn entry_for(path: &str) -> String {
    steering_entry::for_path(&raw_text::to_bytes(path))
}

/// The error for something that hides which files the proof depends on.
fn cannot_follow(place: &str, cause: impl std::fmt::Display, fix: &str) -> PolicyError {
    let place = raw_text::to_bytes(place);
    let cause = format!("cannot tell which files the proof depends on: {cause}");
    PolicyError::new(String::from_utf8_lossy(&place), cause).hint(fix)
}
