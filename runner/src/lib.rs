//! The sandbox, the workspace and the store behind the `terrarium` command.
//!
//! This crate serves that command, and is no library for others: use `terrarium-receipt`.

mod claim;
mod error;
#[cfg(test)]
mod fixtures;
mod prompt;

pub mod apply;
pub mod patch;
pub mod rules;
pub mod shell;
pub mod store;
pub mod task;

pub use error::{Context, Error, ErrorKind, Result};
