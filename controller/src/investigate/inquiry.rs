//! What to ask next, and when to stop. It is pure: the time is given to it.

use std::{cmp::Reverse, time::Duration};

use serde::{Deserialize, Serialize};
use terrarium_receipt::VerifiedReceipt;

use super::{
    Ceilings, Entry, Level, Role, Status,
    ledger::{Checked, Ledger},
};

/// After so many rounds in a row that add nothing, more are not worth their cost.
const MOST_BARREN: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StopReason {
    NoHighImpactOpen,
    NoProgress,
    Budget,
    Cancelled,
    /// No child of a round could be run.
    Error,
}

/// One child to start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Probe {
    pub(super) role: Role,
    /// The place in the ledger of what it is to settle. With none, that is the question.
    pub(super) entry: Option<usize>,
}

pub(super) type Stop = (StopReason, String);

pub(super) struct Inquiry {
    pub(super) ledger: Ledger,
    /// How many rounds have begun, with the first.
    pub(super) rounds: u32,
    pub(super) research_calls: u32,
    ceilings: Ceilings,
    has_web: bool,
    /// How many of the last rounds have added nothing, so far.
    barren: u32,
}

impl Inquiry {
    pub(super) fn new(ceilings: Ceilings, has_web: bool) -> Self {
        Self { ledger: Ledger::default(), rounds: 0, research_calls: 0, ceilings, has_web, barren: 0 }
    }

    /// Begins the next round, and gives its children.
    pub(super) fn next(&mut self, spent: Duration) -> Result<Vec<Probe>, Stop> {
        let budget = |what: &str| (StopReason::Budget, what.to_owned());
        let entries = &self.ledger.entries;
        if !entries.is_empty() && !entries.iter().any(|entry| entry.impact == Level::High && is_wanted(entry))
        {
            return Err((StopReason::NoHighImpactOpen, "no high-impact entry is open".to_owned()));
        } else if spent >= Duration::from_millis(self.ceilings.wall_ms) {
            return Err(budget("its time is used up"));
        } else if self.barren >= MOST_BARREN {
            return Err((StopReason::NoProgress, "two rounds in a row added nothing".to_owned()));
        } else if self.rounds > self.ceilings.rounds {
            return Err(budget("its rounds are used up"));
        }
        let probes = if self.rounds == 0 {
            let roles = [Role::Scout, Role::ContextBuilder, Role::Reviewer, Role::Researcher];
            let first = roles.into_iter().cycle().take(self.ceilings.children as usize);
            first.map(|role| Probe { role: self.choose_role(role), entry: None }).collect()
        } else if entries.is_empty() {
            vec![Probe { role: Role::ContextBuilder, entry: None }]
        } else {
            let place =
                self.best().ok_or_else(|| budget("what is open needs the web, which it may not use"))?;
            let entry = &mut self.ledger.entries[place];
            entry.probes += 1;
            let role = match entry {
                Entry { web: true, .. } => Role::Researcher,
                Entry { status: Status::Conflicted, .. } | Entry { probes: 2.., .. } => Role::Oracle,
                Entry { impact: Level::High, .. } => Role::Reviewer,
                _ => Role::Scout,
            };
            vec![Probe { role: self.choose_role(role), entry: Some(place) }]
        };
        (self.rounds, self.barren) = (self.rounds + 1, self.barren + 1);
        Ok(probes)
    }

    /// Takes in what the child of `receipt` found.
    pub(super) fn on_receipt(&mut self, receipt: &VerifiedReceipt, findings: Vec<Checked>) {
        if self.ledger.add(receipt.result().run_id, findings) {
            self.barren = 0;
        }
    }

    fn may_research(&self) -> bool {
        self.has_web && self.research_calls < self.ceilings.research_calls
    }

    /// `role`, or a scout in place of a researcher who cannot be had.
    fn choose_role(&mut self, role: Role) -> Role {
        if role == Role::Researcher && !self.may_research() {
            return Role::Scout;
        }
        self.research_calls += u32::from(role == Role::Researcher);
        role
    }

    /// The entry with the highest impact for its cost, if a high-impact one can still be probed.
    fn best(&self) -> Option<usize> {
        let entries = self.ledger.entries.iter().enumerate();
        let possible = entries.filter(|(_, entry)| is_wanted(entry) && (!entry.web || self.may_research()));
        possible.clone().find(|(_, entry)| entry.impact == Level::High)?;
        // Each probe that has failed makes the next look dearer.
        let worth = |entry: &Entry| {
            let cost =
                [1, 2, 4][entry.cost as usize] * (1 + u64::from(entry.web)) * (1 + u64::from(entry.probes));
            [1000, 3000, 9000][entry.impact as usize] / cost
        };
        possible.max_by_key(|(place, entry)| (worth(entry), Reverse(*place))).map(|(place, _)| place)
    }
}

/// No probe takes a conflict away, so each gets one, for more evidence.
fn is_wanted(entry: &Entry) -> bool {
    entry.status == Status::Open || (entry.status == Status::Conflicted && entry.probes == 0)
}

#[cfg(test)]
mod tests {
    use terrarium_receipt::RunId;

    use super::{
        super::{Tier, finding::Finding},
        *,
    };

    fn open(claim: &str, impact: Level, cost: Level, web: bool) -> Checked {
        (
            Finding { claim: claim.to_owned(), impact, cost, web, ..Finding::default() },
            Err("unchecked".to_owned()),
        )
    }

    #[test]
    fn the_best_impact_for_its_cost_is_probed_and_a_failed_probe_costs_more() {
        let mut inquiry = Inquiry::new(Ceilings { rounds: 9, ..Tier::Quick.ceilings() }, false);
        inquiry.next(Duration::ZERO).unwrap();
        let found = [(Level::Low, Level::Low), (Level::High, Level::High), (Level::Medium, Level::Low)];
        let found = found.iter().zip(["a", "b", "c"]).map(|(is, claim)| open(claim, is.0, is.1, false));
        inquiry.ledger.add(RunId::mint(), found.collect());
        let mut next = || {
            inquiry.barren = 0;
            inquiry.next(Duration::ZERO).map(|probes| (probes[0].entry.unwrap(), probes[0].role)).unwrap()
        };
        assert_eq!([next(), next(), next()], [(2, Role::Scout), (1, Role::Reviewer), (2, Role::Oracle)]);
    }

    #[test]
    fn children_who_always_find_more_never_get_past_a_ceiling() {
        for (tier, has_web, web) in [Tier::Quick, Tier::Standard, Tier::HighRisk]
            .into_iter()
            .flat_map(|tier| (0..4).map(move |bits| (tier, bits & 1 == 1, bits & 2 == 2)))
        {
            let ceilings =
                Ceilings { research_calls: tier.ceilings().research_calls.min(2), ..tier.ceilings() };
            let (mut inquiry, mut roles) = (Inquiry::new(ceilings, has_web), Vec::new());
            let stop = loop {
                match inquiry.next(Duration::ZERO) {
                    Ok(probes) => roles.extend(probes.iter().map(|probe| probe.role)),
                    Err(stop) => break stop.0,
                }
                inquiry
                    .ledger
                    .add(RunId::mint(), vec![open(&roles.len().to_string(), Level::High, Level::Low, web)]);
                inquiry.barren = 0;
            };
            let research = roles.iter().filter(|role| **role == Role::Researcher).count() as u32;
            assert_eq!((stop, research), (StopReason::Budget, inquiry.research_calls));
            assert!(research <= if has_web { ceilings.research_calls } else { 0 });
            assert!(
                roles.len() as u32 <= ceilings.children + ceilings.rounds && !roles.contains(&Role::Worker)
            );
            assert!(web || roles.len() as u32 == ceilings.children + ceilings.rounds);
        }
    }
}
