//! What a worker says of its item. A child wrote it, so it never stands in for a proof.

use serde_json::Value;
use terrarium_receipt::{
    RunResult, Verdict,
    record::{Opinion, Screen},
};

/// One handoff adds no more items than this.
const MOST_NEW_ITEMS: usize = 50;

/// Reads the `TERRARIUM_HANDOFF` line that a run recorded.
pub(super) struct Handoff<'a>(pub(super) &'a RunResult);

impl<'a> Handoff<'a> {
    fn field(&self, name: &str) -> Option<&'a Value> {
        self.0.handoff.as_ref()?.get(name)
    }

    pub(super) fn text(&self, name: &str) -> Option<&'a str> {
        self.field(name)?.as_str().map(str::trim).filter(|text| !text.is_empty())
    }

    pub(super) fn has_status(&self, status: &str) -> bool {
        self.text("status").is_some_and(|said| said.eq_ignore_ascii_case(status))
    }

    pub(super) fn new_items(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let lists = ["items", "new_items", "newItems"].map(|name| self.field(name).and_then(Value::as_array));
        lists.into_iter().flatten().flatten().filter_map(Value::as_str).take(MOST_NEW_ITEMS)
    }

    /// The blocker with its numbers taken out, so that a new timestamp in it does not count as progress.
    pub(super) fn blocker(&self) -> Option<String> {
        Some(self.text("blocker")?.chars().filter(|c| !c.is_ascii_digit()).take(500).collect())
    }

    /// Says what is in the way, and what would clear it.
    pub(super) fn why_blocked(&self) -> String {
        let blocker = self.text("blocker").unwrap_or("the child says that it is blocked");
        match self.text("unblocker") {
            Some(unblocker) => format!("{blocker}; it needs: {unblocker}"),
            None => blocker.to_owned(),
        }
    }

    /// The answer of the `screen` agent. That agent has no proof, so a run in good order is `unproven`.
    pub(super) fn opinion(&self) -> Screen {
        let result = self.0;
        let said = self.text("screen").unwrap_or(&result.summary).to_lowercase();
        let first_word = said.split(|c: char| !c.is_alphabetic()).find(|word| !word.is_empty());
        match first_word.and_then(Opinion::from_name) {
            Some(opinion) if result.verdict == Verdict::Unproven => Screen::new(opinion, &result.summary),
            _ => Screen::new(Opinion::Error, format!("the screen gave no usable answer: {}", result.summary)),
        }
    }
}
