//! What a receipt says of a comparison.

use terrarium_receipt::{
    Digest, Hasher,
    record::{TestRecord, TrialRecord},
};

use super::{Comparison, Fault};
use crate::proof::ledger::{Outcome, Status};

/// The most ids in one list, and the most characters in one id.
const MOST_IDS: usize = 50;
const LONGEST_ID: usize = 300;

impl Comparison {
    /// `clean` takes secrets out of a text, since the code under test can choose a test's name.
    pub(crate) fn record(
        &self,
        fault: Option<&Fault>,
        trials: Vec<TrialRecord>,
        clean: &dyn Fn(&str) -> String,
    ) -> TestRecord {
        let list = |ids: Vec<&str>| {
            let shown = ids.iter().take(MOST_IDS).map(|id| clean(id).chars().take(LONGEST_ID).collect());
            (shown.collect(), ids.len() as u64)
        };
        let (fixed, added) = (self.fixed(), self.added());
        let now = &self.proof.ledger;
        let runners = self.baseline.iter().chain([&self.proof]).flat_map(|run| &run.ledger.runners);
        let runners: std::collections::BTreeSet<&str> = runners.map(String::as_str).collect();

        let mut record = TestRecord::default();
        record.runner = clean(&Vec::from_iter(runners).join(", ")).chars().take(LONGEST_ID).collect();
        record.before = self.baseline.as_ref().and_then(Outcome::counts);
        record.after = self.proof.counts();
        let is_kept = |id: &&str| !fixed.contains(id) && !added.contains(id);
        record.totals.kept = now.ids_with(Status::Passed).filter(is_kept).count() as u64;
        (record.fixed, record.totals.fixed) = list(fixed.into_iter().collect());
        (record.added, record.totals.added) = list(added.into_iter().collect());
        (record.failing, record.totals.failing) = list(now.failing().collect());
        match fault {
            Some(Fault::Lost(ids)) => (record.lost, record.totals.lost) = list(borrowed(ids)),
            Some(Fault::Changed(ids)) => (record.changed, record.totals.changed) = list(borrowed(ids)),
            Some(Fault::Flaky(ids)) => (record.flaky, record.totals.flaky) = list(borrowed(ids)),
            _ => {}
        }
        record.ledger = Some(self.digest());
        record.trials = trials;
        record
    }

    /// The digest of one line of JSON for each result: whether it is of the input, the id, and the status.
    fn digest(&self) -> Digest {
        let mut hasher = Hasher::default();
        let sides = self.baseline.iter().map(|run| ("before", run)).chain([("after", &self.proof)]);
        for (side, Outcome { ledger, .. }) in sides {
            let tests = ledger.tests.iter().map(|(id, test)| (id, test.status));
            for (id, status) in tests.chain(ledger.broken.iter().map(|suite| (suite, Status::Failed))) {
                hasher.update(format!("{}\n", serde_json::json!([side, id, status])).as_bytes());
            }
        }
        hasher.finish()
    }
}

fn borrowed(ids: &[String]) -> Vec<&str> {
    ids.iter().map(String::as_str).collect()
}
