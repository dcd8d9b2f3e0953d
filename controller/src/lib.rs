//! The loop controller behind the `terrarium` command.
//!
//! [`machine`] decides, and is pure: events go in and actions come out, with no clock, file or
//! process inside. [`driver`] does what it says. Live runs, resume and `loop status` all play the
//! same events through the same machine. [`join`] and [`batch`] are the same pair for a batch.
//!
//! What is public here keeps working in every later release. A program that only reads receipts
//! needs no more than `terrarium-receipt`.

mod backlog;
pub mod batch;
mod citation;
pub mod driver;
pub mod gate;
mod gate_state;
pub mod heartbeat;
mod internal_task;
pub mod investigate;
pub mod join;
pub mod machine;
mod panics;
pub mod refine;

/// A new id for a batch, a loop or an investigation. Like a run's, it sorts by time.
fn mint_id(kind: &str) -> String {
    terrarium_receipt::RunId::mint().to_string().replacen("ter", kind, 1)
}
