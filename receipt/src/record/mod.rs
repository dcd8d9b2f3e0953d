//! The parts of a [`RunResult`](crate::RunResult).
//!
//! Later versions add fields. Build one of these from its `Default` or its `new`, and set what is known.

mod api;
mod outcome;
mod sandbox;
mod task;
mod test_results;

pub use api::{ApiFault, ApiFaultKind, Usage};
pub use outcome::{
    AgentRecord, CacheKind, CacheRecord, Credential, Log, Opinion, Phase, ProviderTools, Screen, UserSetup,
};
pub use sandbox::{Grants, Limit, Limits, PolicyRecord, Protection, SandboxRecord, Tier};
pub use task::{Command, Input, TaskRecord};
pub use test_results::{Expectation, TestCounts, TestRecord, TestTotals, Trial, TrialRecord};
