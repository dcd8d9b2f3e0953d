//! Everything that is printed. Results go to stdout; progress and errors go to stderr.

pub(crate) mod audience;
pub(crate) mod batch_view;
pub(crate) mod console;
pub(crate) mod coverage;
pub(crate) mod investigation;
pub(crate) mod loop_view;
pub(crate) mod progress;
pub(crate) mod reports;
pub(crate) mod spending;
pub(crate) mod summary;
pub(crate) mod text;
pub(crate) mod verification;

use std::{
    io::{self, IsTerminal},
    os::fd::AsFd,
};

use serde::Serialize;
use serde_json::json;
use terrarium_runner::{Cancel, Context, Error, ErrorKind, Result};

use crate::exit::Exit;

/// Writes to stdout. A reader that has gone, as `head` does, is no error.
pub(crate) fn print(text: impl AsRef<[u8]>) -> Result<()> {
    match console::write_to_stdout(text.as_ref()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.cannot("write to stdout"),
    }
}

/// Writes to stderr. If that fails, there is nowhere left to say so.
pub(crate) fn tell(text: impl AsRef<[u8]>) {
    console::write_to_stderr(text.as_ref());
}

/// Shows a notice of the runner's, such as what it waits for.
pub(crate) fn notice(notice: &str) {
    console::say(format!("{} {}\n", Paint::stderr().strong("note:"), text::line(notice)));
}

/// Fails unless the user agrees, with `yes` or on the terminal.
pub(crate) fn ask(yes: bool, question: &str) -> Result<()> {
    ask_until(yes, question, None)
}

/// As [`ask`], for a caller that catches signals. A read alone would outlast Ctrl-C.
pub(crate) fn ask_until(yes: bool, question: &str, cancel: Option<&Cancel>) -> Result<()> {
    if yes {
        return Ok(());
    }
    if !(io::stdin().is_terminal() && io::stderr().is_terminal()) {
        return Err(Error::input("this is the user's decision, and there is no terminal to ask on")
            .hint("the user can run it in a terminal, or add --yes"));
    }
    tell(format!("{question} [y/N] "));
    if cancel.is_some_and(|cancel| cancel.await_input(io::stdin().as_fd())) {
        tell("\n");
        return Err(Error::refused("the question was cancelled"));
    }
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).cannot("read the answer")?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Error::refused("the answer was not yes, so nothing has changed")),
    }
}

/// Prints the one document of `--json`.
pub(crate) fn document(value: &impl Serialize) -> Result<()> {
    print(text::json(&serde_json::to_string_pretty(value).cannot("encode JSON")?) + "\n")
}

/// Says on stderr what the user can do about it.
pub(crate) fn hint(advice: &str) {
    tell(format!("{} {}\n", Paint::stderr().strong("hint:"), text::lines(advice)));
}

/// Reports an error, and gives its exit code.
pub(crate) fn fail(error: &Error, json: bool) -> Exit {
    let paint = Paint::stderr();
    tell(format!("{} {}\n", paint.bad("error:"), text::lines(&error.message)));
    if let Some(hint) = &error.hint {
        self::hint(hint);
    }
    if json {
        error_document(error);
    }
    error.kind.into()
}

pub(crate) fn error_value(error: &Error) -> serde_json::Value {
    let kind = match error.kind {
        ErrorKind::Refused => "refused",
        ErrorKind::Input => "input",
        ErrorKind::Untrusted => "untrusted",
        ErrorKind::Host => "host",
    };
    json!({ "kind": kind, "message": error.message, "hint": error.hint })
}

pub(crate) fn error_document(error: &Error) {
    let _ = document(&json!({ "error": error_value(error) }));
}

/// Colours, where a stream is a terminal that wants them.
#[derive(Clone, Copy)]
pub(crate) struct Paint(bool);

impl Paint {
    pub(crate) fn stdout() -> Self {
        Self::of(&io::stdout())
    }

    pub(crate) fn stderr() -> Self {
        Self::of(&io::stderr())
    }

    pub(crate) fn none() -> Self {
        Self(false)
    }

    fn of(stream: &impl IsTerminal) -> Self {
        let refused = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        Self(!refused && stream.is_terminal() && std::env::var_os("TERM").is_some_and(|term| term != "dumb"))
    }

    fn with(self, code: &str, text: &str) -> String {
        if self.0 { format!("\x1b[{code}m{text}\x1b[0m") } else { text.to_owned() }
    }

    pub(crate) fn good(self, text: &str) -> String {
        self.with("1;32", text)
    }

    pub(crate) fn bad(self, text: &str) -> String {
        self.with("1;31", text)
    }

    pub(crate) fn doubtful(self, text: &str) -> String {
        self.with("1;33", text)
    }

    pub(crate) fn strong(self, text: &str) -> String {
        self.with("1", text)
    }

    pub(crate) fn faint(self, text: &str) -> String {
        self.with("2", text)
    }
}
