//! The sandbox, the workspace and the store behind the `terrarium` command.
//!
//! This crate serves that command, and is no library for others: use `terrarium-receipt`.

mod claim;
mod error;
mod prompt;

pub mod shell;
pub mod store;
pub mod task;

pub use error::{Context, Error, ErrorKind, Result};
