//! Logging the errors that do not stop anything. `TERRARIUM_LOG` shows them.

use std::fmt::Display;

pub(crate) trait OrLog {
    /// Goes on whatever the outcome, and logs a failure as "cannot `action`: cause".
    fn or_log(self, action: &str);
}

impl<T, E: Display> OrLog for Result<T, E> {
    fn or_log(self, action: &str) {
        if let Err(error) = self {
            tracing::warn!("cannot {action}: {error}");
        }
    }
}
