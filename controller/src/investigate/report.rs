//! The signed record of an investigation.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use terrarium_receipt::{Digest, RunId, Signable, Verdict};

use super::{Budget, Choice, Entry, Inventory, Role, Status, StopReason, Tier, Triage};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub investigation_id: String,
    pub question: String,
    /// The snapshot that every child saw.
    pub(crate) tree: Digest,
    pub(crate) started_at: Timestamp,
    pub(crate) finished_at: Timestamp,
    pub(crate) triage: Triage,
    pub tier: Tier,
    pub budget: Budget,
    pub inventory: Inventory,
    pub roles: BTreeMap<Role, Choice>,
    /// With the first.
    pub rounds: u32,
    pub(crate) research_calls: u32,
    pub runs: Vec<Child>,
    /// The runs in which sources that are commands were run again.
    pub(crate) checks: Vec<RunId>,
    pub ledger: Vec<Entry>,
    /// The paths of the snapshot that children say they read, and the hosts that were reached.
    pub inspected: BTreeSet<String>,
    pub unknowns: Vec<String>,
    pub stop_reason: StopReason,
    pub stop_detail: String,
    /// If a change was asked for.
    pub work: Option<Work>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Child {
    pub run_id: RunId,
    pub role: Role,
    pub round: u32,
    /// The entry that it was to settle.
    pub probe: Option<String>,
    /// There is none if its receipt could not be trusted.
    pub(crate) verdict: Option<Verdict>,
    /// Why its findings were not read.
    pub unread: Option<String>,
    pub(crate) turns: Option<u64>,
    pub(crate) cost_micro_usd: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Work {
    pub change: String,
    pub(crate) approved: bool,
    pub run_id: Option<RunId>,
    pub verdict: Option<Verdict>,
}

impl Signable for Report {
    const TYPE: &str = "urn:terrarium:investigation:v1";

    fn subjects(&self) -> Vec<(&'static str, Digest)> {
        vec![("tree", self.tree)]
    }
}

impl Report {
    pub fn count(&self, status: Status) -> usize {
        self.ledger.iter().filter(|entry| entry.status == status).count()
    }

    /// What is not known, by the ledger and the runs. It is never empty, as no search is complete.
    pub(super) fn what_is_unknown(&self) -> Vec<String> {
        let unsettled = self.ledger.iter().filter(|entry| entry.status != Status::Verified);
        let unsettled = unsettled.map(|Entry { id, claim, doubt, contradicts, .. }| match doubt {
            Some(doubt) if contradicts.is_empty() => format!("{id} is open, as {doubt}: {claim}"),
            _ => format!("{id} conflicts with {}: {claim}", contradicts.join(", ")),
        });
        let unread = self.runs.iter().filter_map(|Child { role, run_id, unread, .. }| {
            Some(format!("What the {role} of {run_id} found, which was not read: {}", unread.as_ref()?))
        });
        let answer =
            (self.count(Status::Verified) == 0).then(|| "The answer: nothing was verified".to_owned());
        let rest = "Whatever was not inspected, and whether each source means what its claim says".to_owned();
        answer.into_iter().chain(unsettled).chain(unread).chain([rest]).collect()
    }
}
