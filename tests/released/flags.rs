//! Commands, arguments and flags, as the binary's own help gives them.

use super::{Lines, assert_kept};
use crate::support::Fixture;

/// Help indents the name of a flag by at most this much, and the rest of its description by more.
const NAME_INDENT: usize = 6;

#[test]
fn commands_and_flags_are_kept() {
    let mut lines = Lines::new();
    describe_command(&Fixture::new(), "terrarium", &mut lines);
    assert_kept("flags", &lines);
}

#[test]
fn values_that_help_does_not_list_are_kept() {
    let f = Fixture::new();
    for alias in ["high", "reversible", "medium", "low", "irreversible"] {
        f.cli(&format!("investigate --reversibility {alias} --help")).code(0);
    }
    f.cli("investigate --reversibility unheard-of --help").code(2);
}

/// Adds the lines of `command`, which begins with `terrarium`, and of every command below it.
fn describe_command(f: &Fixture, command: &str, lines: &mut Lines) {
    let help = f.cli(&format!("{} -h", command.trim_start_matches("terrarium")));
    let mut arguments = 0;
    for entry in entries(&help.code(0).stdout) {
        let (names, description) = entry.split_once("  ").unwrap_or((&entry, ""));
        let subject = if names.starts_with('-') {
            describe_flag(command, names, lines)
        } else if names.starts_with(['<', '[']) {
            arguments += 1;
            describe_argument(command, arguments, names, lines)
        } else {
            lines.insert(format!("{command}: command {names}"));
            if names != "help" {
                describe_command(f, &format!("{command} {names}"), lines);
            }
            continue;
        };
        for value in bracketed(description, "possible values") {
            lines.insert(format!("{command}: {subject} = {value}"));
        }
        for variable in bracketed(description, "env") {
            lines.insert(format!("{command}: {subject} is read from {variable}"));
        }
    }
}

/// `names` is such as `-n, --limit <N>`. Gives the long name.
fn describe_flag(command: &str, names: &str, lines: &mut Lines) -> String {
    let (names, kind) = match names.split_once(" <") {
        Some((names, _)) => (names, "takes a value"),
        None => (names, "is a switch"),
    };
    let mut long = names;
    if let Some((short, rest)) = names.split_once(", ") {
        long = rest;
        lines.insert(format!("{command}: {long} is also {short}"));
    }
    lines.insert(format!("{command}: {long} {kind}"));
    long.to_owned()
}

/// `name` is such as `<FILE>` or `[CMD]...`. Only people read it, so the position stands for it.
fn describe_argument(command: &str, position: usize, name: &str, lines: &mut Lines) -> String {
    let subject = format!("argument {position}");
    lines.insert(format!("{command}: {subject}"));
    if name.starts_with('[') {
        lines.insert(format!("{command}: {subject} is optional"));
    }
    if name.ends_with("...") {
        lines.insert(format!("{command}: {subject} repeats"));
    }
    subject
}

/// Each command, argument or flag of a help text, on one line: its names, two spaces, and the rest.
fn entries(help: &str) -> Vec<String> {
    let mut entries: Vec<String> = Vec::new();
    let mut in_examples = false;
    for line in help.lines().filter(|line| !line.trim().is_empty()) {
        let content = line.trim();
        let indent = line.len() - line.trim_start().len();
        if indent == 0 {
            in_examples = line.starts_with("Example") || line.starts_with("Start with");
        } else if in_examples {
            continue;
        } else if indent <= NAME_INDENT {
            entries.push(format!("{content}  "));
        } else if let Some(entry) = entries.last_mut() {
            entry.push_str(&format!(" {content}"));
        }
    }
    entries
}

/// The items of `[heading: a, b]` in a description.
fn bracketed(description: &str, heading: &str) -> Vec<String> {
    let unwrapped = description.split_whitespace().collect::<Vec<_>>().join(" ");
    let Some((_, rest)) = unwrapped.split_once(&format!("[{heading}: ")) else { return Vec::new() };
    let (items, _) = rest.split_once(']').expect("a closing bracket");
    items.split(", ").map(str::to_owned).collect()
}
