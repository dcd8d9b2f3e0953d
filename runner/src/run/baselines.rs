//! Stored baselines: how a proof ended on a tree, signed, so that the next run on that tree need not find out again.

use std::{collections::BTreeSet, fs, path::PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::json;
use terrarium_receipt::{Digest, MAX_RECEIPT_BYTES, RunId, RunResult, Signable, Tree, TreePath};

use super::phase::Launch;
use crate::{
    Context, Result,
    base::{
        files::{self, Durability},
        log::OrLog,
    },
    content::index::Fence,
    host::workspace::Carried,
    proof::ledger::Outcome,
};

/// Toolchains are upgraded and tests read the date, so a baseline is used for a day. This is in nanoseconds.
const LIFETIME: i128 = 24 * 60 * 60 * 1_000_000_000;
/// How many are kept for one project.
const MOST_KEPT: usize = 32;

/// One run of a proof, as a later run compares itself with it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Baseline {
    pub(super) run_id: RunId,
    /// The loop or the batch that the run was a part of.
    pub(super) parent: Option<String>,
    pub(super) outcome: Outcome,
    /// The test files and protected files that the proof wrote to.
    pub(super) rewritten: BTreeSet<TreePath>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    /// The digest of the tree, and of all else that the outcome depends on.
    key: Digest,
    /// When the run's snapshot was taken, in nanoseconds since 1970.
    taken: i64,
    baseline: Baseline,
}

impl Signable for Stored {
    const TYPE: &str = "urn:terrarium:baseline:v1";

    fn subjects(&self) -> Vec<(&'static str, Digest)> {
        vec![("terms", self.key)]
    }
}

/// The baselines that fit one run's terms and sandbox.
pub(super) struct Baselines<'a> {
    pub(super) launch: Launch<'a>,
    pub(super) result: &'a RunResult,
    pub(super) carried: &'a [Carried],
}

impl Baselines<'_> {
    /// The baseline of `tree`, if this host signed one lately, and no carried path has changed since.
    pub(super) fn load(&self, tree: &Tree) -> Option<Baseline> {
        let Launch { runner, order, .. } = self.launch;
        let key = self.key(tree);
        let bytes = files::read_bounded(&self.folder().join(key.to_string()), MAX_RECEIPT_BYTES).ok()?;
        let stored = Stored::open(&bytes, &[runner.key().public()]).ok()?.record;
        let taken = Fence(stored.taken.into());
        let is_fresh = (0..LIFETIME).contains(&(jiff::Timestamp::now().as_nanosecond() - taken.0));
        let has_changed = |carried: &Carried| carried.changed_since(&order.snapshot.source, taken);
        (stored.key == key && is_fresh && !self.carried.iter().any(has_changed)).then_some(stored.baseline)
    }

    /// A baseline that cannot be stored only costs the next run some time.
    pub(super) fn save(&self, tree: &Tree, baseline: &Baseline) {
        // One with no tests is quickly had again, and its cause may lie outside the tree.
        if !baseline.outcome.ledger.tests.is_empty() {
            self.write(tree, baseline).or_log("store a baseline");
        }
    }

    /// Drops the baseline of a tree whose tests have turned out to be flaky.
    pub(super) fn forget(&self, tree: &Tree) {
        files::remove(&self.folder().join(self.key(tree).to_string())).or_log("remove a baseline");
    }

    fn write(&self, tree: &Tree, baseline: &Baseline) -> Result<()> {
        let Launch { runner, order, .. } = self.launch;
        let taken = i64::try_from(order.snapshot.taken.0).unwrap_or_default();
        let stored = Stored { key: self.key(tree), taken, baseline: baseline.clone() };
        let text = stored.sign(runner.key()).cannot("encode a baseline")?;
        let folder = self.folder();
        let path = folder.join(stored.key.to_string());
        files::make_private(&folder).at("make", &folder)?;
        files::replace(&path, text.as_bytes(), 0o600, Durability::Process).at("write", &path)?;

        let entries = fs::read_dir(&folder).at("read", &folder)?.flatten();
        let mut dated: Vec<_> = entries
            .filter_map(|entry| Some((entry.metadata().ok()?.modified().ok()?, entry.path())))
            .collect();
        dated.sort();
        dated.iter().rev().skip(MOST_KEPT).try_for_each(|(_, path)| files::remove(path).at("remove", path))
    }

    fn folder(&self) -> PathBuf {
        self.launch.runner.store.cache(&self.launch.order.snapshot.source).join("baselines")
    }

    fn key(&self, tree: &Tree) -> Digest {
        let RunResult { task, policy, sandbox, .. } = self.result;
        let job = self.launch.order.job;
        let mut tree = tree.clone();
        if let Some(backlog) = &task.backlog {
            tree.remove(backlog);
        }
        let carried: Vec<_> = self.carried.iter().map(|carried| &carried.path).collect();
        let terms = json!([
            env!("CARGO_PKG_VERSION"),
            tree.digest(),
            [&task.proof, &task.setup],
            [&task.junit, &task.protect, &task.hidden],
            task.tests,
            task.hidden_from_proof,
            policy,
            sandbox,
            carried,
            job.proof_variables(),
        ]);
        Digest::of(terms.to_string())
    }
}
