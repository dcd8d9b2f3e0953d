//! Kills, full disks, damage and odd files: nothing is lost, and nothing is misread.

mod causes;
mod excess;
mod full_disk;
mod injected;
mod kills;
mod mounts;
mod packs;
mod repair;
mod saved_files;
mod store;
mod trees;
mod version_1;
mod waiting;

use serde_json::Value;

use crate::support::{Fixture, text, wait_until};

/// Every run in the store has one receipt, which is authentic and its own. Gives their results.
#[track_caller]
fn signed_runs(f: &Fixture) -> Vec<Value> {
    // A killed runner's supervisor may still be ending its processes.
    wait_until("every run has ended", || f.runs().iter().all(|run| run["verdict"].is_string()));
    let result = |run: &Value| {
        let id = text(&run["runId"]);
        let receipt = f.absolute(&format!("../store/runs/{id}/receipt.json"));
        f.cli(&format!("verify {receipt} --run-id {id}")).code(i32::from(run["verdict"] != "passed"));
        f.cli(&format!("show {id} --json")).json()
    };
    f.runs().iter().map(result).collect()
}
