//! Finding the files that a command depends on for its meaning, which a child must not change.

use std::path::Path;

use terrarium_policies::{Tools, add_new};
use terrarium_receipt::{TreePath, record::Command};

use crate::{Result, base::files, spec::shell};

/// The files that decide what a command does.
#[derive(Debug, Default)]
pub(crate) struct Protected {
    /// The scripts that it runs directly. Nothing frees these.
    pub(crate) always: Vec<TreePath>,
    /// Patterns for the files that steer the tools which it calls. Naming one in `scope` frees it.
    pub(crate) steering: Vec<String>,
}

/// The scripts that `command` runs in `source`, and the files that steer the tools which they call.
pub(crate) fn protected_by(command: &Command, source: &Path) -> Result<Protected> {
    let mut found = Protected::default();
    const MOST_SCRIPTS: usize = 32;
    let (mut pending, mut calls, mut seen) = (vec![(command.clone(), true)], Vec::new(), Vec::new());
    while let Some((command, is_direct)) = pending.pop() {
        calls.extend(shell::simple_commands(&command));
        for script in shell::scripts(&command) {
            let file = source.join(&script);
            let Ok(path) = TreePath::new(script.as_str()) else { continue };
            if file.is_dir() || seen.contains(&script) {
                continue;
            }
            if is_direct && file.is_file() {
                add_new(&mut found.always, [path]);
            } else if is_direct || looks_like_a_check(&script) {
                // `scope` can free these: the child may be meant to write the one, and to fix the other.
                add_new(&mut found.steering, [globset::escape(&script)]);
            }
            seen.push(script);
            pending
                .extend(shell_text(&file).filter(|_| seen.len() <= MOST_SCRIPTS).map(|text| (text, false)));
        }
    }
    add_new(&mut found.steering, Tools::steering(&calls, source));
    Ok(found)
}

/// What a test script runs is often the program under test, which must stay free to change.
fn looks_like_a_check(script: &str) -> bool {
    ["test", "check", "spec", "verify", "proof", "assert"]
        .iter()
        .any(|word| script.to_lowercase().contains(word))
}

/// The text of a shell script.
fn shell_text(file: &Path) -> Option<Command> {
    let text = String::from_utf8(files::read_bounded(file, 256 << 10).ok()?).ok()?;
    let is_shell = match text.lines().next()?.strip_prefix("#!") {
        Some(line) => line.split([' ', '/']).any(|word| matches!(word, "sh" | "bash" | "dash" | "zsh")),
        None => file.extension().is_none_or(|extension| extension == "sh" || extension == "bash"),
    };
    is_shell.then_some(Command::Shell(text))
}
