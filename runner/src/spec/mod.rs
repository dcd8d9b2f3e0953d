//! What a run is asked to do: the task, its commands, its agent, and the claim that the agent owes.

pub(crate) mod agent;
pub(crate) mod claim;
pub(crate) mod prompt;
pub mod shell;
pub mod task;
