//! What every other layer needs: errors, files, cancelling, progress, money and the user's config.

pub(crate) mod awake;
pub mod budget;
pub(crate) mod cancel;
pub(crate) mod cancel_fifo;
pub mod config;
pub(crate) mod error;
pub mod files;
pub(crate) mod log;
pub(crate) mod parallel;
pub(crate) mod plain_path;
pub(crate) mod prices;
pub(crate) mod progress;
pub(crate) mod redact;
pub(crate) mod step;
pub(crate) mod typed_error;
pub mod waiting;
pub(crate) mod watch;
