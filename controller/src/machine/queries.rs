//! Where a loop stands: all that can be read from the machine.

use std::collections::HashSet;

use serde_json::{Map, Value};
use terrarium_receipt::{
    RunId, Ticket, Tree,
    record::{Command, Screen},
};

use super::{Effects, GateRun, Machine, Move, Plan, Purpose, Setback, Signature, Unit};
use crate::backlog::{Backlog, Needs};

impl Machine {
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// The state: the first snapshot, with every accepted change set.
    pub fn tree(&self) -> &Tree {
        &self.tree
    }

    pub fn chain(&self) -> &[Move] {
        &self.chain
    }

    /// The receipts that moved the state, in order.
    pub(crate) fn accepted(&self) -> impl DoubleEndedIterator<Item = (Unit, RunId, &str)> {
        self.chain.iter().filter_map(|step| match step {
            Move::Step { unit, run, summary } => Some((*unit, *run, summary.as_str())),
            Move::Backlog { .. } => None,
        })
    }

    pub fn rejected(&self) -> &[RunId] {
        &self.rejected
    }

    /// How many workers have been started.
    pub fn ticks(&self) -> u32 {
        self.ticks
    }

    /// How often a watch has run its gate.
    pub(crate) fn watch_runs(&self) -> u32 {
        self.looks
    }

    /// What the last receipt led to.
    pub fn last_effects(&self) -> &Effects {
        &self.news
    }

    /// The tickets that are out.
    pub fn pending_runs(&self) -> impl Iterator<Item = (&Ticket, Purpose)> {
        self.out.values().map(|out| (&out.ticket, out.purpose))
    }

    #[deprecated(note = "renamed to `last_effects`")]
    pub fn news(&self) -> &Effects {
        self.last_effects()
    }

    #[deprecated(note = "renamed to `pending_runs`")]
    pub fn out(&self) -> impl Iterator<Item = (&Ticket, Purpose)> {
        self.pending_runs()
    }

    /// The gate's last run, which may have been on an earlier tree.
    pub fn gate(&self) -> Option<&GateRun> {
        self.gate.as_ref()
    }

    pub(crate) fn tests_at_lock(&self) -> Option<u64> {
        self.tests_at_lock
    }

    pub fn second_opinion(&self) -> Option<&Screen> {
        self.second_opinion.as_ref()
    }

    pub(crate) fn last_signature(&self) -> Option<&Signature> {
        self.last_signature.as_ref()
    }

    pub(crate) fn handoff(&self) -> Option<&Map<String, Value>> {
        self.handoff.as_ref()
    }

    /// The user's word for the next worker.
    pub(crate) fn note(&self) -> Option<&str> {
        self.note.as_deref()
    }

    pub(crate) fn setback(&self, unit: Unit) -> Option<&Setback> {
        self.attempts.get(&unit)?.setback.as_ref()
    }

    /// The failed attempts that the next workers would begin from.
    pub(crate) fn drafts(&self) -> impl Iterator<Item = RunId> {
        self.attempts.values().filter_map(|attempts| Some(attempts.draft.as_ref()?.1))
    }

    pub fn backlog_text(&self) -> Option<&str> {
        self.backlog.as_ref().map(Backlog::text)
    }

    /// Whether `unit` may only be prepared.
    pub(crate) fn is_to_prepare(&self, unit: Unit) -> bool {
        let (Unit::Item(place), Some(backlog)) = (unit, &self.backlog) else { return false };
        backlog.item(place).is_some_and(|item| item.needs == Needs::Finishing)
    }

    pub fn name(&self, unit: Unit) -> &str {
        let name = match unit {
            Unit::Goal => None,
            Unit::Planning => Some("write the backlog"),
            Unit::Item(place) => {
                self.backlog.as_ref().and_then(|backlog| backlog.item(place)).map(|item| item.text.as_str())
            }
            Unit::Step(place) => self.plan.steps.get(place).map(|step| step.name.as_str()),
        };
        name.unwrap_or(&self.plan.title)
    }

    /// The proof that a run with this purpose must have had.
    pub fn proof_for(&self, purpose: Purpose) -> Option<&Command> {
        let gate = self.plan.rules.proof.as_ref();
        match purpose {
            Purpose::Gate | Purpose::Watch => gate,
            Purpose::Screen | Purpose::Work(Unit::Planning) => None,
            Purpose::Work(unit) | Purpose::Reprove(unit) | Purpose::Recheck(unit) => match unit {
                Unit::Step(place) => self.plan.steps.get(place).map(|step| &step.proof),
                _ => self.plan.check.as_ref().or(gate),
            },
        }
    }

    /// The steps and the items that this loop has finished.
    pub(crate) fn closed(&self) -> Vec<&str> {
        let is_closed = |unit: &Unit| match unit {
            Unit::Item(place) => {
                self.backlog.as_ref().and_then(|backlog| backlog.item(*place)).is_some_and(|item| item.done)
            }
            other => matches!(other, Unit::Step(_)),
        };
        let mut listed = HashSet::new();
        let units =
            self.accepted().map(|(unit, ..)| unit).filter(|unit| is_closed(unit) && listed.insert(*unit));
        units.map(|unit| self.name(unit)).collect()
    }

    /// The steps and the items that are still open, and the gate if it does not hold.
    pub fn remaining(&self) -> Vec<String> {
        let steps =
            self.plan.steps.iter().enumerate().filter(|(place, _)| !self.accepted_steps.contains(place));
        let items = self.backlog.iter().flat_map(Backlog::open).map(|(place, item)| {
            match self.set_aside.get(&place) {
                Some(why) => format!("{}: {why}", item.text),
                None if self.prepared.contains(&place) => {
                    format!("{}: it is prepared, and a person must finish it", item.text)
                }
                None => item.text.clone(),
            }
        });
        let gate = (!self.gate_holds()).then(|| "the gate".to_owned());
        steps.map(|(_, step)| format!("step {}", step.name)).chain(items).chain(gate).collect()
    }
}
