//! Running one program in a sandbox.
//!
//! The runner has threads, and `fork` in a threaded process is a trap. So it starts a fresh copy
//! of its own binary, the supervisor, and sends it a [`Plan`]:
//!
//! ```text
//! runner ── socket ──► supervisor ── fork ──► program
//! launch.rs            supervisor.rs          confine.rs, seccomp.rs
//!                      namespaces.rs
//! ```
//!
//! The socket is also a lifeline. When the runner dies, however it dies, the supervisor reads end
//! of file and kills every process below it.

mod confine;
mod disk;
mod kernel;
mod launch;
mod namespaces;
mod plan;
mod processes;
mod seccomp;
mod supervisor;
mod sys;
mod terminal;

pub(crate) use confine::DEVICES;
pub use kernel::{Sandbox, TierChoice};
pub(crate) use launch::Launcher;
pub use launch::warm_up;
pub(crate) use plan::{Access, Ended, Grant, Mount, MountKind, Network, Plan, Report};
pub use supervisor::supervise_if_asked;
pub(crate) use terminal::Terminal;

/// The Landlock ABI that the kernel has, which may be newer than the one in use.
pub(crate) fn kernel_abi() -> Option<i64> {
    sys::landlock_abi().ok()
}
