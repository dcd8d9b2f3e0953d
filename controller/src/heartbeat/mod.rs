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

pub use entry_log::{EntryLog, Record};
#[allow(deprecated, reason = "it is the old name of `execute`")]
pub use execute::beat;
pub use execute::{Execution, execute};
pub use file::{Entry, LoopsFile};
pub use schedule::local_time;
pub use ticks::{Loops, report_tick};
pub use watch::{EntryEvent, watch};

#[deprecated(note = "renamed to `Execution`")]
pub type Beat = Execution;

#[deprecated(note = "renamed to `EntryLog`")]
pub type Trail = EntryLog;

#[deprecated(note = "renamed to `EntryEvent`")]
pub use self::EntryEvent as News;
