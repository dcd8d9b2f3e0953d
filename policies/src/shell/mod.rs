//! Reading shell text for what it would run. Nothing is expanded or started.

mod calls;
mod options;
mod scripts;
mod syntax;
#[cfg(test)]
mod tests;

use terrarium_receipt::record::Command;

pub(crate) use calls::{is_assignment, name as program_name, read_command, read_text};
pub(crate) use options::values;
pub(crate) use scripts::{RunBy, join, scripts};
pub(crate) use syntax::{Item, Reading, Simple, TooComplex};

/// The byte offset of the end of each top-level foreground command that has another after it.
///
/// The error says why `text` is not a whole script.
pub fn command_ends(text: &str) -> Result<Vec<usize>, &'static str> {
    syntax::command_ends(text)
}

/// The words of each simple command, as far as the text shows them.
///
/// Assignments and wrappers such as `env` and `timeout` are dropped, and `bash -c` is looked into.
/// A launcher gives two entries: `uv run pytest`, then `pytest`. Text that is nested too deeply to
/// read gives none, so use [`Tools::proof_files`](crate::Tools::proof_files) to decide what to protect.
pub fn simple_commands(command: &Command) -> Vec<Vec<String>> {
    let Ok(reading) = read_command(command) else { return Vec::new() };
    let words = |item| if let Item::Command(simple) = item { Some(simple.words) } else { None };
    reading.items.into_iter().filter_map(words).collect()
}
