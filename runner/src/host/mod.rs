//! What a run needs of this machine: its source, a workspace, a sandbox and a way to the network.

pub(crate) mod account;
pub(crate) mod cache;
pub(crate) mod gateway;
pub(crate) mod git;
pub(crate) mod launcher;
pub mod snapshot;
pub(crate) mod workspace;
