//! Whether the output is for a person or for an agent, from which a task's `hidden` tests are kept.

use std::borrow::Cow;

use terrarium_receipt::RunResult;
use terrarium_runner::run::for_a_worker;

/// `drive` and the MCP server set this on the commands whose output they pass to an agent.
pub(crate) const FOR_AN_AGENT: &str = "TERRARIUM_FOR_AGENT";

pub(crate) fn is_an_agent() -> bool {
    std::env::var_os(FOR_AN_AGENT).is_some()
}

/// As much of `result` as the audience may see.
pub(crate) fn shown(result: &RunResult) -> Cow<'_, RunResult> {
    if is_an_agent() { Cow::Owned(for_a_worker(result)) } else { Cow::Borrowed(result) }
}
