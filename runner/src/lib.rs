//! The sandbox, the workspace and the store behind the `terrarium` command.
//!
//! This crate is internal to that command, which pins its exact version: any release may change it.
//! Other programs use `terrarium-receipt`.
//!
//! A task becomes a [`job::Job`] by passing every check that needs no run. A [`run::Runner`] takes
//! its [`snapshot`], runs it in the [`sandbox`], and signs the result into the [`store`], from
//! where [`verify`] reads it back.

mod agent;
mod cancel;
mod claim;
mod doorbell;
mod error;
#[cfg(test)]
mod fixtures;
mod gateway;
mod index;
mod objects;
mod parallel;
mod progress;
mod prompt;
mod redact;
mod step;
mod watch;
mod workspace;

pub mod apply;
pub mod config;
pub mod doctor;
pub mod door;
pub mod evidence;
pub mod files;
pub mod job;
pub mod patch;
pub mod remote;
pub mod rules;
pub mod run;
pub mod sandbox;
pub mod shell;
pub mod snapshot;
pub mod store;
pub mod task;
pub mod verify;

pub use cancel::Cancel;
pub use doorbell::Doorbell;
pub use error::{Context, Error, ErrorKind, Result};
pub use watch::Watch;
