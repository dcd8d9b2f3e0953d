//! Moving a run or a loop, with its changes and logs, to another store.
//!
//! The file is a tar archive with no compression, so it can never fill more disk than it takes. It has only plain
//! files, in this order:
//!
//! ```text
//! runs/ID/receipt.json    first that of the run or the loop, and then those of the runs that belong to it
//! runs/ID/task.md         a run's task file
//! runs/ID/STEP.STREAM     a log
//! objects/SHA256          the content of a changed file, before or after
//! ```
//!
//! Every file but a receipt must have a digest that one of the receipts before it signs.

mod export;
mod import;

pub use export::export;
pub use import::{Destination, import};
use serde::Serialize;
use terrarium_receipt::{Change, Digest, Link, RunId, RunResult};

const RECEIPT: &str = "receipt.json";
const TASK: &str = "task.md";

/// What an archive holds.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Contents {
    /// The run, or the loop's closing receipt.
    pub run_id: RunId,
    /// How many runs it has, with that one.
    pub runs: usize,
    pub logs: usize,
    /// How many versions of changed files it has.
    pub files: usize,
}

/// The digests of what `changes` replace, and of what they put there.
fn content_of<'a>(changes: impl IntoIterator<Item = &'a Change>) -> impl Iterator<Item = Digest> {
    changes.into_iter().flat_map(|change| [change.before, change.after]).flatten().map(|entry| entry.digest)
}

/// As [`content_of`] the changes of a run. A loop's closing receipt also signs each version of its backlog.
fn signed_content(result: &RunResult) -> impl Iterator<Item = Digest> {
    let links = result.closes.iter().flat_map(|record| &record.chain);
    let edits =
        links.filter_map(|link| if let Link::Backlog { change, .. } = link { Some(change) } else { None });
    content_of(result.changes.iter().chain(edits))
}

/// Whether the archive of `main` may have `other`: a run of its loop, or the run that it began from.
fn belongs_to(main: &RunResult, other: &RunResult) -> bool {
    let is_of_its_loop =
        main.closes.as_ref().is_some_and(|record| other.parent.as_ref() == Some(&record.loop_id));
    other.run_id != main.run_id && (is_of_its_loop || main.from == Some(other.run_id))
}
