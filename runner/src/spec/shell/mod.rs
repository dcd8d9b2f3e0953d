//! Turning a [`Command`] into a program to start.

#[cfg(test)]
mod tests;

use terrarium_policies::shell::command_ends;
use terrarium_receipt::record::Command;

pub(crate) use terrarium_policies::shell::simple_commands;

/// Ends the shell with the last command's status, unless that is 0. It starts no process, and
/// holds no newline, so bash's line numbers stay those of the proof.
const CHECK: &str = "; case $? in 0) ;; *) exit ;; esac";

fn bash(text: String) -> Vec<String> {
    ["bash", "-eo", "pipefail", "-c"].into_iter().map(String::from).chain([text]).collect()
}

/// The program and arguments that run `command`.
pub fn argv(command: &Command) -> Vec<String> {
    match command {
        Command::Shell(text) => bash(text.clone()),
        Command::Argv(argv) => argv.clone(),
    }
}

/// Like [`argv`], but the shell ends at the first top-level command that does not exit 0.
///
/// That includes `a && b` and `! a`, which `-e` lets through, and commands after `set +e`.
pub(crate) fn proof_argv(command: &Command) -> Vec<String> {
    let Command::Shell(text) = command else { return argv(command) };
    let ends = match command_ends(text) {
        Ok(ends) => ends,
        // Bash only warns of an open here-document, and drops the commands that it swallowed.
        Err(flaw) => return bash(format!("echo 'syntax error in the proof: {flaw}' >&2; exit 2")),
    };
    let mut checked = String::new();
    let mut ends = ends.into_iter().peekable();
    for (at, character) in text.char_indices() {
        if ends.next_if(|end| *end <= at).is_some() {
            checked.push_str(CHECK);
        }
        checked.push(character);
    }
    bash(checked)
}

/// Whether there is nothing to run in it: only space and comments.
pub fn is_blank(command: &Command) -> bool {
    match command {
        Command::Shell(text) => {
            text.lines().map(str::trim).all(|line| matches!(line, "" | "\\") || line.starts_with('#'))
        }
        Command::Argv(argv) => argv.first().is_none_or(|program| program.trim().is_empty()),
    }
}
