//! What is built on runs: verifying their receipts, delivering their work, moving them to another store, making
//! them on other hosts, and examining the host.

pub mod archive;
pub mod delivery;
pub mod doctor;
pub mod remote;
pub mod verify;
mod work;
