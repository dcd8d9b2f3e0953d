//! Judging the tests of a run. The known runners have their corpus in `tools/corpus`.

mod baselines;
mod doubts;
mod expect;
mod hidden;
mod tampering;

use crate::support::{Fixture, Outcome, SUITE};

/// Runs `work` as an agent, under the suite and these further keys.
#[track_caller]
fn judge(f: &Fixture, work: &str, keys: &str) -> Outcome {
    f.run_agent(&format!("{work}\nclaim"), &format!("{SUITE}\n{keys}"))
}
