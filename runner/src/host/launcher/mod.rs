//! The runner's side of a sandbox: choosing a tier, starting a supervisor, and relaying what its
//! program writes. The supervisor itself is the crate `terrarium-sandbox`.

mod disk;
mod kernel;
mod launch;
mod terminal;

pub(crate) use disk::DEEPEST;
pub use kernel::{Sandbox, TierChoice};
pub use launch::warm_up;
pub(crate) use launch::{Launcher, Stdout};
pub(crate) use terminal::Terminal;
