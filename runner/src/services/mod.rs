//! What is built on runs: verifying their receipts, making them on other hosts, and examining the host.

pub mod doctor;
pub mod remote;
pub mod verify;
