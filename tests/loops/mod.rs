//! `terrarium loop`, from the lock to the closing receipt.

mod backlog;
mod broken;
mod closing;
mod crashes;
mod expect;
mod fail_first;
mod gated;
mod lock;
pub(crate) mod project;
mod screen;
mod steps;
mod stopping;
mod ticks;
mod view;
mod watch;
