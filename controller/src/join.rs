//! When a batch is decided, and how. It is pure: receipts go in, in the order in which they finished.

use std::{collections::HashMap, fmt, str::FromStr};

use terrarium_receipt::{RunId, Ticket, Verdict, VerifiedReceipt};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// Every run must pass, and the first that does not ends it.
    All,
    /// Every run must pass, and all are waited for.
    Settled,
    /// The first to pass.
    Any,
    /// The first to finish, which must have passed. A run that was cancelled has left the race.
    Race,
    /// The first so many to pass.
    Quorum(usize),
}

impl FromStr for Rule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let quorum =
            text.strip_prefix("quorum=").and_then(|count| count.parse().ok()).filter(|count| *count > 0);
        let named =
            [Self::All, Self::Settled, Self::Any, Self::Race].into_iter().find(|r| r.to_string() == text);
        named
            .or(quorum.map(Self::Quorum))
            .ok_or_else(|| "a join is all, settled, any, race, or quorum=K with K at least 1".to_owned())
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => f.write_str("all"),
            Self::Settled => f.write_str("settled"),
            Self::Any => f.write_str("any"),
            Self::Race => f.write_str("race"),
            Self::Quorum(count) => write!(f, "quorum={count}"),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Join {
    rule: Rule,
    needed: usize,
    /// The tickets that have no answer yet.
    open: HashMap<RunId, Ticket>,
    winners: Vec<RunId>,
    outcome: Option<bool>,
}

impl Join {
    pub fn new(rule: Rule, tickets: &[Ticket]) -> Self {
        let open: HashMap<_, _> = tickets.iter().map(|ticket| (ticket.run_id, ticket.clone())).collect();
        let needed = match rule {
            Rule::All | Rule::Settled => open.len(),
            Rule::Any | Rule::Race => 1,
            Rule::Quorum(count) => count,
        };
        // Nothing succeeds without a pass.
        let needed = needed.max(1);
        Self { rule, needed, outcome: (needed > open.len()).then_some(false), open, winners: Vec::new() }
    }

    /// Counts a receipt, if it is the first answer to one of the tickets.
    pub fn on_receipt(&mut self, receipt: &VerifiedReceipt) {
        let result = receipt.result();
        if self.open.get(&result.run_id) == Some(&result.ticket()) {
            self.close(result.run_id, Some(result.verdict));
        }
    }

    #[deprecated(note = "renamed to `on_receipt`")]
    pub fn hear(&mut self, receipt: &VerifiedReceipt) {
        self.on_receipt(receipt);
    }

    /// A run has ended with no receipt that can be trusted.
    pub fn lose(&mut self, run: RunId) {
        self.close(run, None);
    }

    /// Whether it has succeeded, once that is decided. It never changes after that.
    pub fn outcome(&self) -> Option<bool> {
        self.outcome
    }

    /// The runs whose passes were counted, in the order in which they came.
    pub(crate) fn winners(&self) -> &[RunId] {
        &self.winners
    }

    fn close(&mut self, run: RunId, verdict: Option<Verdict>) {
        if self.outcome.is_some() || self.open.remove(&run).is_none() {
            return;
        }
        self.winners.extend((verdict == Some(Verdict::Passed)).then_some(run));
        let is_met = self.winners.len() >= self.needed;
        let is_decided = match self.rule {
            Rule::Settled => self.open.is_empty(),
            Rule::Race if verdict != Some(Verdict::Cancelled) => true,
            _ => is_met || self.winners.len() + self.open.len() < self.needed,
        };
        self.outcome = is_decided.then_some(is_met);
    }
}
