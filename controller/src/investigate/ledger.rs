//! The evidence so far. Only this module sets a status.

use serde::{Deserialize, Serialize};
use terrarium_policies::add_new;
use terrarium_receipt::RunId;

use super::{Level, finding::Finding};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Open,
    /// It has a confidence, and a source that terrarium has checked.
    Verified,
    Conflicted,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub id: String,
    pub claim: String,
    pub source: Option<String>,
    pub(crate) quote: Option<String>,
    pub confidence: Option<Level>,
    pub impact: Level,
    pub status: Status,
    pub next_probe: Option<String>,
    /// Why it would not count as verified, even with no conflict.
    pub(crate) doubt: Option<String>,
    pub(crate) contradicts: Vec<String>,
    /// The runs that reported it.
    pub(crate) runs: Vec<RunId>,
    #[serde(skip)]
    pub(super) cost: Level,
    #[serde(skip)]
    pub(super) web: bool,
    #[serde(skip)]
    pub(super) probes: u32,
}

/// A finding, and why its source did not hold, if it did not.
pub(super) type Checked = (Finding, Result<(), String>);

#[derive(Default)]
pub(super) struct Ledger {
    pub(super) entries: Vec<Entry>,
}

impl Ledger {
    /// Takes in one run's findings. Says whether an entry was added, or changed its status.
    pub(super) fn add(&mut self, run: RunId, findings: Vec<Checked>) -> bool {
        let statuses = |ledger: &Self| ledger.entries.iter().map(|entry| entry.status).collect::<Vec<_>>();
        let before = statuses(self);
        let known = before.len();
        let places: Vec<_> = findings.iter().map(|checked| self.merge(run, checked, known)).collect();
        for ((finding, _), &place) in findings.iter().zip(&places) {
            for name in &finding.contradicts {
                // A child may number its own findings as the ledger does. Then it is taken to mean both.
                let own = findings.iter().position(|(other, _)| other.name.as_ref() == Some(name));
                for other in own.map(|at| places[at]).into_iter().chain(self.place(name, known)) {
                    self.oppose(place, other);
                }
            }
        }
        let senses: Vec<_> = self.entries.iter().map(|entry| sense(&entry.claim)).collect();
        for (place, (words, denied)) in senses.iter().enumerate().skip(known) {
            let opposed =
                senses.iter().enumerate().filter(|(_, other)| other.0 == *words && other.1 != *denied);
            opposed.for_each(|(other, _)| self.oppose(place, other));
        }
        for entry in &mut self.entries {
            entry.status = match entry.doubt {
                _ if !entry.contradicts.is_empty() => Status::Conflicted,
                Some(_) => Status::Open,
                None => Status::Verified,
            };
        }
        statuses(self) != before
    }

    /// The entry with this id, among the first `known`, which are all that a child can have seen.
    fn place(&self, id: &str, known: usize) -> Option<usize> {
        self.entries[..known].iter().position(|entry| entry.id.eq_ignore_ascii_case(id))
    }

    fn merge(&mut self, run: RunId, (finding, held): &Checked, known: usize) -> usize {
        let Finding { claim, source, quote, confidence, impact, next_probe, cost, web, .. } = finding.clone();
        let doubt =
            held.clone().err().or_else(|| confidence.is_none().then(|| "it has no confidence".to_owned()));
        // What denies an entry is no source for it, whatever the child says.
        let agrees = |place: &usize| {
            let entry = &self.entries[*place];
            let ((ours, we_deny), (theirs, they_deny)) = (sense(&claim), sense(&entry.claim));
            !finding.contradicts.iter().any(|id| id.eq_ignore_ascii_case(&entry.id))
                && (ours != theirs || we_deny == they_deny)
        };
        let supported = finding.supports.as_ref().and_then(|id| self.place(id, known)).filter(agrees);
        let same = self.entries.iter().position(|entry| plain(&entry.claim) == plain(&claim));
        let Some(place) = same.or(supported) else {
            self.entries.push(Entry {
                id: format!("E{}", self.entries.len() + 1),
                status: Status::Open,
                contradicts: Vec::new(),
                runs: vec![run],
                probes: 0,
                claim,
                source,
                quote,
                confidence,
                impact,
                next_probe,
                doubt,
                cost,
                web,
            });
            return self.entries.len() - 1;
        };
        let entry = &mut self.entries[place];
        // No child can end the search by saying that an entry matters less.
        entry.impact = entry.impact.max(impact);
        add_new(&mut entry.runs, [run]);
        if entry.doubt.is_some() && (doubt.is_none() || entry.source.is_none()) {
            (entry.source, entry.quote, entry.confidence, entry.doubt) = (source, quote, confidence, doubt);
        }
        if next_probe.is_some() {
            (entry.next_probe, entry.cost, entry.web) = (next_probe, cost, web);
        }
        place
    }

    fn oppose(&mut self, one: usize, other: usize) {
        for (from, to) in [(one, other), (other, one)].into_iter().filter(|_| one != other) {
            let id = self.entries[to].id.clone();
            add_new(&mut self.entries[from].contradicts, [id]);
        }
    }
}

/// A claim without its case, its spacing or its full stop.
fn plain(claim: &str) -> String {
    claim
        .to_lowercase()
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
        .trim_end_matches(['.', '!'])
        .to_owned()
}

/// A claim's words without those of English denial, and whether it denies them.
fn sense(claim: &str) -> (Vec<String>, bool) {
    let mut text = plain(claim).replace('’', "'");
    for (short, long) in [("can't", "can not"), ("cannot", "can not"), ("won't", "will not"), ("n't", " not")]
    {
        text = text.replace(short, long);
    }
    let (mut words, mut denied) = (Vec::new(), false);
    for word in text.split_whitespace() {
        match word {
            "not" | "no" | "never" => denied = !denied,
            "do" | "does" | "did" | "a" | "an" | "any" | "the" | "always" => {}
            "has" => words.push("hav".to_owned()),
            _ => words.push(word.trim_end_matches(['s', 'e']).to_owned()),
        }
    }
    (words, denied)
}
