//! The error that people read: what went wrong, whose fault it is, and what to do about it.

use std::{fmt, io, path::Path};

use rustix::io::Errno;

use super::typed_error::TypedContext;

/// The result of anything in the runner that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Whose fault an error is. Each kind has its own exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The work does not pass or does not fit, as in an `apply` conflict.
    Refused,
    /// Bad usage or a bad file. Nothing ran.
    Input,
    /// A receipt cannot be trusted.
    Untrusted,
    /// terrarium or the host failed.
    Host,
}

/// An error for a person to read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    /// The cause. For a bad file it begins `FILE:LINE: `.
    pub message: String,
    /// The likely fix.
    pub hint: Option<String>,
}

impl Error {
    fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        let message = on_one_line(message);
        let hint = cure_for_a_shortage(&message).map(str::to_owned);
        // A file that could not be opened for that reason is not a bad one.
        let kind = if hint.is_some() && kind == ErrorKind::Input { ErrorKind::Host } else { kind };
        Self { kind, message, hint }
    }

    /// Adds each item to the message, on a line of its own.
    #[must_use]
    pub fn listing(mut self, items: impl IntoIterator<Item = impl fmt::Display>) -> Self {
        for item in items {
            self.message += &format!("\n  {}", on_one_line(item));
        }
        self
    }

    pub fn refused(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Refused, message)
    }

    pub fn input(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Input, message)
    }

    pub fn untrusted(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Untrusted, message)
    }

    pub fn host(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Host, message)
    }

    #[must_use]
    pub fn hint(mut self, hint: impl fmt::Display) -> Self {
        self.hint = Some(hint.to_string());
        self
    }

    /// The cause and the fix as one text, for a report that lists several errors.
    pub fn with_hint(&self) -> String {
        self.hint.as_ref().map_or_else(|| self.message.clone(), |hint| format!("{}; {hint}", self.message))
    }

    /// The same error with another kind, and so another exit code.
    #[must_use]
    pub fn blame(mut self, kind: ErrorKind) -> Self {
        self.kind = kind;
        self
    }
}

/// What to do if `message` has the system's words for too few descriptors or processes.
///
/// Any call can fail so, also in git or in a supervisor, whose errors arrive as text.
fn cure_for_a_shortage(message: &str) -> Option<&'static str> {
    let has = |errno: Errno| message.contains(&io::Error::from(errno).to_string());
    if has(Errno::MFILE) || has(Errno::NFILE) {
        Some("there are too few file descriptors; raise `ulimit -n` to 1024 or more")
    } else if has(Errno::AGAIN) {
        Some("there may be too few processes or threads left; raise `ulimit -u`, or end some programs")
    } else {
        None
    }
}

/// A message may quote the name of a child's file, which must not begin a line of its own.
fn on_one_line(text: impl fmt::Display) -> String {
    text.to_string().trim_end_matches('\n').replace('\n', "\\n")
}

impl From<terrarium_receipt::Malformed> for Error {
    fn from(error: terrarium_receipt::Malformed) -> Self {
        Self::host(error)
    }
}

/// Turns a failed system call into an [`ErrorKind::Host`] error that says what was being done.
pub trait Context<T>: Sized {
    /// The message is "cannot `action`: cause".
    fn cannot(self, action: impl fmt::Display) -> Result<T>;

    /// The message is "cannot `verb` `path`: cause".
    fn at(self, verb: &str, path: &Path) -> Result<T> {
        self.cannot(format_args!("{verb} {}", path.display()))
    }
}

impl<T, E: Into<io::Error>> Context<T> for std::result::Result<T, E> {
    fn cannot(self, action: impl fmt::Display) -> Result<T> {
        Ok(TypedContext::cannot(self, action)?)
    }
}
