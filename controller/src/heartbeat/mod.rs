//! The heartbeat: the commands of a `loops.yaml`, run on their schedules.
//!
//! `scheduler` decides what starts when, and is pure. [`watch()`] gives it the time, and does what it
//! says. The commands are the user's own, and run on the host.

mod entry_log;
mod execute;
mod file;
mod schedule;
mod scheduler;
#[cfg(test)]
mod simulation;
mod syntax;
mod ticks;
mod watch;

pub use entry_log::{Record, Trail};
pub use execute::{Beat, beat};
pub use file::{Entry, LoopsFile};
pub use schedule::local_time;
pub use ticks::{Loops, report_tick};
pub use watch::{News, watch};
