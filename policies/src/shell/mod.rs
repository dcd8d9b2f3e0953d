//! Reading shell text for what it would run. Nothing is expanded or started.

mod calls;
mod syntax;

pub use calls::{scripts, simple_commands};

/// The byte offset of the end of each top-level foreground command that has another after it.
///
/// The error says why `text` is not a whole script.
pub fn command_ends(text: &str) -> Result<Vec<usize>, &'static str> {
    let script = syntax::parse(text);
    match script.flaw {
        Some(flaw) => Err(flaw),
        None => Ok(script.joints),
    }
}
