//! Merging a run's work into a checkout that has moved on. Nothing is written here.

use terrarium_receipt::{ChangeSet, Tree};

use super::{Delivery, reproof::Candidate};
use crate::{
    Error, Result,
    content::merge::{Merged, by_line},
    host::snapshot::Snapshot,
    run::Finished,
};

/// The most files of a conflict that are named.
const MOST_NAMED: usize = 50;

/// A merge that is ready to be applied.
#[derive(Debug)]
#[non_exhaustive]
pub struct Merge {
    /// The changes from the checkout, as it was read, to the merged tree.
    pub changes: ChangeSet,
    /// The run that was made to prove the merged tree, if one was needed.
    pub proof: Option<Finished>,
    /// Whether a proof has passed on that very tree.
    pub is_proven: bool,
    /// Keeps `gc` from the merged files.
    _checkout: Snapshot,
}

impl Delivery<'_> {
    /// Merges the work three ways with the source as it is now, and proves the result.
    pub fn merge(&self) -> Result<Merge> {
        let snapshot = self.snapshot()?;
        let Merged { tree, conflicts } =
            by_line(&snapshot.tree, &self.work.result.changes, self.runner.store.objects())?;
        if !conflicts.is_empty() {
            let id = self.work.result.run_id;
            return Err(conflict("your own changes", &conflicts).hint(format!(
                "nothing was written; `terrarium apply {id} --branch NAME` gives you a branch to merge by hand"
            )));
        }
        let changes = snapshot.tree.diff(&tree);
        if self.work.proven_tree() == Some(tree.digest()) {
            return Ok(Merge { changes, proof: None, is_proven: true, _checkout: snapshot });
        }
        let input = self.without_the_work(&snapshot.tree, &tree)?;
        let proof = self.prove(Candidate {
            name: "the merged tree",
            snapshot: &snapshot,
            input,
            tree,
            commit: None,
        })?;
        let has_moved = proof.is_some() && self.snapshot()?.tree != snapshot.tree;
        if has_moved && !self.force {
            return Err(Error::refused("the checkout changed while the merged tree was being proved")
                .hint("nothing was written; run the command again"));
        }
        let is_proven = !has_moved && proof.as_ref().is_some_and(|proof| proof.result.passed_a_proof());
        Ok(Merge { changes, proof, is_proven, _checkout: snapshot })
    }

    /// The tree that the `merged` one is compared with. That is the checkout, unless some of the work is in it already.
    fn without_the_work(&self, checkout: &Tree, merged: &Tree) -> Result<Tree> {
        let changes = &self.work.result.changes;
        if checkout.diff(merged).len() == changes.len() {
            return Ok(checkout.clone());
        }
        let undone = by_line(merged, &changes.reversed(), self.runner.store.objects())?;
        Ok(if undone.conflicts.is_empty() { undone.tree } else { checkout.clone() })
    }
}

/// The error for work that does not merge with `other`.
pub(super) fn conflict(other: &str, conflicts: &ChangeSet) -> Error {
    let named = conflicts.iter().take(MOST_NAMED).map(|change| &change.path);
    let more = (conflicts.len() > MOST_NAMED).then(|| format!("and {} more", conflicts.len() - MOST_NAMED));
    Error::refused(format!("the work conflicts with {other} in:")).listing(named).listing(more)
}
