//! The sandbox, the workspace and the store behind the `terrarium` command.
//!
//! This crate serves that command, and is no library for others: use `terrarium-receipt`.

mod error;

pub mod store;

pub use error::{Context, Error, ErrorKind, Result};
