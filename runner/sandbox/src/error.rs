//! The failures of a sandbox's set-up. They cross a socket to the runner, which only shows them, so
//! they are text.

use std::fmt::Display;

/// Says what was being done when a system call failed.
pub(crate) trait Context<T> {
    /// The message is "cannot `action`: cause".
    fn cannot(self, action: impl Display) -> Result<T, String>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn cannot(self, action: impl Display) -> Result<T, String> {
        self.map_err(|cause| format!("cannot {action}: {cause}"))
    }
}
