//! All that can be read from the machine. Nothing here changes it.

use jiff::Timestamp;
use serde_json::{Map, Value};
use terrarium_receipt::{
    RunId, Ticket, Tree,
    record::{Command, Screen},
};

use super::{Effects, GateRun, Machine, Move, Plan, Purpose, SetAside, Setback, Signature, Unit};
use crate::backlog::{Backlog, Context, Item, Needs};

impl Machine {
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// The state: the first snapshot, with every accepted change set.
    pub fn tree(&self) -> &Tree {
        &self.tree
    }

    pub(crate) fn locked_tree(&self) -> &Tree {
        &self.locked_tree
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

    /// How many workers have been started, less those that the API failed.
    pub fn ticks(&self) -> u32 {
        self.ticks
    }

    /// How often a watch has run its gate.
    pub(crate) fn watch_runs(&self) -> u32 {
        self.watch_runs
    }

    /// What the last receipt led to.
    pub fn last_effects(&self) -> &Effects {
        &self.effects
    }

    /// The tickets of the runs whose receipts have yet to come.
    pub fn pending_runs(&self) -> impl Iterator<Item = (&Ticket, Purpose)> {
        self.pending.values().map(|run| (&run.ticket, run.purpose))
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

    /// The user's note for the next worker.
    pub(crate) fn note(&self) -> Option<&str> {
        self.note.as_deref()
    }

    pub(crate) fn setback(&self, unit: Unit) -> Option<&Setback> {
        self.attempts.get(&unit)?.setback.as_ref()
    }

    /// What ended the last worker on `unit`, if that was no fault of its own.
    pub(crate) fn interruption(&self, unit: Unit) -> Option<&str> {
        self.attempts.get(&unit)?.interruption.as_deref()
    }

    /// The run whose output shows what went wrong last.
    pub fn last_failure(&self) -> Option<RunId> {
        self.last_failure
    }

    pub(crate) fn last_receipt_at(&self) -> Option<Timestamp> {
        self.last_receipt_at
    }

    /// Whether no worker has had a tick, and the user has not told the loop to go on.
    pub(crate) fn is_fresh(&self) -> bool {
        self.ticks == 0 && !self.was_resumed
    }

    /// Whether it has workers, and the gate has yet to be run before the first.
    pub fn is_before_its_first_gate(&self) -> bool {
        self.gate.is_none() && self.is_fresh() && !self.plan.is_watch()
    }

    /// Whether the gate's first run may yet end the loop as `gate-met`, although it has a worker.
    pub fn may_need_no_worker(&self) -> bool {
        let gate_decides = self.gate.is_none() && self.nothing_is_open() && !self.plan.is_watch();
        gate_decides && !self.expects_tests() && !self.plan.rules.must_fail_first
    }

    /// What a reader of the backlog sees around an item.
    pub(crate) fn context_of(&self, index: usize) -> Context {
        self.backlog.as_ref().map(|backlog| backlog.context(index)).unwrap_or_default()
    }

    /// The open items that were set aside because they needed no change.
    pub(crate) fn unproven(&self) -> Vec<String> {
        let open = self.backlog.iter().flat_map(Backlog::open);
        let unproven =
            open.filter(|(index, _)| matches!(self.set_aside.get(index), Some(SetAside::Unproven)));
        unproven.map(|(_, item)| item.text.clone()).collect()
    }

    pub fn backlog_text(&self) -> Option<&str> {
        self.backlog.as_ref().map(Backlog::text)
    }

    /// Whether `unit` is an item that a worker may only prepare, for a person to finish.
    pub(crate) fn is_to_prepare(&self, unit: Unit) -> bool {
        let Unit::Item(index) = unit else { return false };
        self.item(index).is_some_and(|item| item.needs == Needs::Finishing)
    }

    /// The name of a step, the text of an item, or the title of the goal.
    pub fn name(&self, unit: Unit) -> &str {
        let name = match unit {
            Unit::Goal => None,
            Unit::Planning => Some("write the backlog"),
            Unit::Item(index) => self.item(index).map(|item| item.text.as_str()),
            Unit::Step(index) => self.plan.steps.get(index).map(|step| step.name.as_str()),
        };
        name.unwrap_or(&self.plan.title)
    }

    /// The proof that a run with this purpose must have had.
    pub fn proof_for(&self, purpose: Purpose) -> Option<&Command> {
        let gate = self.plan.rules.proof.as_ref();
        match purpose {
            Purpose::Gate | Purpose::Watch | Purpose::Recheck(Unit::NO_TEST_LOST) => gate,
            Purpose::Screen | Purpose::Work(Unit::Planning) => None,
            Purpose::Work(unit) | Purpose::Reprove(unit) | Purpose::Recheck(unit) => match unit {
                Unit::Step(index) => self.plan.steps.get(index).map(|step| &step.proof),
                _ => self.plan.check.as_ref().or(gate),
            },
        }
    }

    /// The names of the steps and the items that this loop has finished, in the order of their first move.
    pub(crate) fn closed(&self) -> Vec<&str> {
        self.closed_units().into_iter().map(|unit| self.name(unit)).collect()
    }

    pub(super) fn closed_units(&self) -> Vec<Unit> {
        let mut units = Vec::new();
        for (unit, ..) in self.accepted() {
            if self.is_closed(unit) && !units.contains(&unit) {
                units.push(unit);
            }
        }
        units
    }

    fn is_closed(&self, unit: Unit) -> bool {
        match unit {
            Unit::Step(index) => self.accepted_steps.contains(&index),
            Unit::Item(index) => self.item(index).is_some_and(|item| item.done),
            Unit::Goal | Unit::Planning => false,
        }
    }

    fn item(&self, index: usize) -> Option<&Item> {
        self.backlog.as_ref()?.item(index)
    }

    /// The steps and the items that are still open, and the gate if it does not hold.
    pub fn remaining(&self) -> Vec<String> {
        let mut remaining = Vec::new();
        for (index, step) in self.plan.steps.iter().enumerate() {
            if let Some(run) = self.group.run_of(Unit::Step(index)) {
                remaining.push(format!(
                    "step {}: it passed in {run}, and waits for the other steps' proofs",
                    step.name
                ));
            } else if !self.accepted_steps.contains(&index) {
                remaining.push(format!("step {}", step.name));
            }
        }
        for (index, item) in self.backlog.iter().flat_map(Backlog::open) {
            remaining.push(match self.set_aside.get(&index) {
                Some(set_aside) => format!("{}: {}", item.text, set_aside.why()),
                None if self.prepared.contains(&index) => {
                    format!("{}: it is prepared, and a person must finish it", item.text)
                }
                None => item.text.clone(),
            });
        }
        for text in self.backlog.iter().flat_map(Backlog::overlooked) {
            remaining.push(format!("{text}: the version that locked this loop could not read it"));
        }
        if self.backlog.is_none() {
            remaining.extend(self.more.prose_plans.iter().map(|path| format!("the plan in {path}")));
        }
        if !self.gate_holds() {
            remaining.push("the contract's proof".to_owned());
        }
        remaining
    }
}
