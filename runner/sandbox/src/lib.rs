//! The supervisor: the process that confines one program, watches it, and kills what it leaves behind.
//!
//! The runner has threads, and it is not safe to `fork` in a threaded process. So it starts a fresh
//! copy of its own binary, which becomes the supervisor, and sends it a [`Plan`]:
//!
//! ```text
//! runner ── socket ──► supervisor ── fork ──► program
//!                      supervisor.rs          confine.rs
//!                      namespaces.rs          seccomp/
//!                      broker/  ◄── the calls that seccomp hands over
//! ```
//!
//! When the runner dies, however it dies, the supervisor reads end of file from the socket and kills
//! every process below it.
//!
//! All of terrarium's `unsafe` code is in this crate's module `sys`. The crate is a private part of
//! `terrarium-runner`, which pins its exact version. Other programs use `terrarium_runner::sandbox`.

mod broker;
mod confine;
mod error;
mod namespaces;
mod plan;
mod processes;
pub mod protocol;
mod seccomp;
mod supervisor;
mod sys;

pub use broker::brokering;
pub use confine::{DEVICES, can_scope};
pub use plan::{
    Access, Brokering, Confinement, Ended, Grant, Limit, Limits, Mount, MountKind, Network, Plan, Report,
    Tier, Trace, Use,
};
pub use supervisor::supervise_if_asked;
pub use sys::{landlock_abi, open_slave};
