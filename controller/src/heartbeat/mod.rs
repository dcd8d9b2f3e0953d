//! The heartbeat: the commands of a `loops.yaml`, run on their schedules.
//!
//! `scheduler` decides what starts when, and is pure. [`watch()`] gives it the time, and does what it
//! says. The commands are the user's own, and run on the host.

mod beat;
mod file;
mod schedule;
mod scheduler;
#[cfg(test)]
mod simulation;
mod syntax;
mod ticks;
mod trail;
mod watch;

pub use beat::{Beat, beat};
pub use file::{Entry, LoopsFile};
pub use schedule::local_time;
pub use ticks::{Loops, report_tick};
pub use trail::{Record, Trail};
pub use watch::{News, watch};
