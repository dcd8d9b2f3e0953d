//! Delivering a run's work: as a branch, or merged into a checkout that has moved on.
//!
//! Either can lead to a tree that no proof saw. That very tree is then proved first, by a run with no child under
//! the first run's terms. [`prove`] makes such a run of the user's own changes.

mod branch;
mod builder;
mod commits;
mod merge;
mod message;
mod prove;
mod reproof;

use std::path::{Path, PathBuf};

pub use branch::{Branch, branch_has_run, check_branch, uncommitted_files};
pub use merge::Merge;
pub use prove::{Proved, prove};
pub use reproof::first_run_of;
use terrarium_policies::Host;
use terrarium_receipt::{MAX_RECEIPT_BYTES, RunResult, VerifiedReceipt};

use super::{verify::Verifier, work::Work};
use crate::{
    Cancel, Context, Error, Result,
    base::{files, progress::Observer},
    content::rules::Patterns,
    host::{
        git::receipts_folder_in,
        launcher::TierChoice,
        snapshot::{Reading, Snapshot},
    },
    run::Runner,
    store::Store,
};

/// The work of one receipt, on its way to the user.
#[non_exhaustive]
pub struct Delivery<'a> {
    runner: &'a Runner,
    work: Work,
    /// The text of its receipt.
    receipt: Vec<u8>,
    /// The canonical folder that the work is for.
    source: PathBuf,
    cancel: &'a Cancel,
    observer: &'a dyn Observer,
    /// The kind of sandbox for a proof.
    pub tier: TierChoice,
    /// A built-in policy, or the whole path of a policy file, in place of the run's own.
    pub policy: Option<String>,
    /// Whether to deliver a tree on which the proof fails.
    pub force: bool,
}

impl<'a> Delivery<'a> {
    /// Verifies the receipt in the file `receipt`. The caller has decided that its work is wanted, whatever its verdict.
    pub fn new(
        runner: &'a Runner,
        receipt: &Path,
        source: &Path,
        cancel: &'a Cancel,
        observer: &'a dyn Observer,
    ) -> Result<Self> {
        let verifier = Verifier::local(&runner.store, &runner.host)?;
        let bytes = files::read_bounded(receipt, MAX_RECEIPT_BYTES).at("read", receipt)?;
        let work = Work::of(verifier.bytes(&bytes)?.or_error(receipt)?.result(), &verifier.keys_of_steps())?;
        Ok(Self {
            runner,
            work,
            receipt: bytes,
            source: source.to_owned(),
            cancel,
            observer,
            tier: TierChoice::Auto,
            policy: None,
            force: false,
        })
    }

    fn snapshot(&self) -> Result<Snapshot> {
        snapshot_for(&self.work.result, &self.source, &self.runner.store, &self.runner.host, &|| {
            self.cancel.check()
        })
    }
}

/// Whether the canonical `source`, to which `receipt` has just been applied, is the very tree that its last proof saw.
pub fn holds_proven_tree(
    source: &Path,
    receipt: &VerifiedReceipt,
    store: &Store,
    host: &Host,
) -> Result<bool> {
    let work = Work::of(receipt.result(), &store.answering_keys(host)?)?;
    let Some(proven) = work.proven_tree() else { return Ok(false) };
    let mut tree = snapshot_for(&work.result, source, store, host, &|| Ok(()))?.tree.clone();
    // A snapshot does not see the ignored files that `outputs` made a part of the work.
    let outputs = Patterns::new(&work.result.task.outputs)?;
    for change in work.result.changes.iter().filter(|change| outputs.covers(change.path.as_bytes())) {
        if let Some(entry) = change.after.filter(|_| tree.node(change.path.as_bytes()).is_none()) {
            tree.insert(&change.path, entry).map_err(Error::host)?;
        }
    }
    Ok(tree.digest() == proven)
}

/// Reads `source` as the run of `result` did. An error of `check` stops it.
fn snapshot_for(
    result: &RunResult,
    source: &Path,
    store: &Store,
    host: &Host,
    check: &(dyn Fn() -> Result<()> + Sync),
) -> Result<Snapshot> {
    let excluded = [
        result.input.receipt_path.clone(),
        files::place_in(source, store.root()),
        receipts_folder_in(source)?,
    ];
    let excluded: Vec<_> = excluded.into_iter().flatten().collect();
    Snapshot::take(&Reading {
        source,
        excluded: &excluded,
        host,
        store: Some(store),
        progress: &|_, _| check(),
    })
}
