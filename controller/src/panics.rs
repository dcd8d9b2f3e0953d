//! Turning a panic into an error, so that whoever waits for a thread's answer always gets one.

use std::panic::{self, AssertUnwindSafe};

use terrarium_runner::{Error, Result};

/// Runs `work`, and gives a panic in it as an error of the host. The panic is still printed.
///
/// The caller must not go on using anything that `work` may have left half changed.
pub(crate) fn catch_panic<T>(work: impl FnOnce() -> T) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).map_err(|payload| {
        let formatted = payload.downcast_ref::<String>().map(String::as_str);
        let message = formatted.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Error::host(format!("terrarium panicked: {message}"))
            .hint("this is a bug in terrarium; please report it")
    })
}
