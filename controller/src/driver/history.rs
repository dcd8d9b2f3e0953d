//! Every run that a loop has started, and what became of each worker's changes.

use terrarium_receipt::{ChangeSet, Ticket};
use terrarium_runner::{Result, run::Runner};

use super::{Entry, Loop};
use crate::machine::{Fate, Purpose};

/// One run of a loop.
pub struct HistoryEntry {
    pub ticket: Ticket,
    pub purpose: Purpose,
    /// The step, the item or the goal that it was for.
    pub name: String,
    pub fates: Vec<Fate>,
}

/// A loop's journal, played back over its verified receipts.
pub struct History {
    pub title: String,
    /// The runs, in the order in which they were started.
    pub turns: Vec<HistoryEntry>,
    /// The changes from the locked tree to the state.
    pub changes: ChangeSet,
    pub remains: Vec<String>,
    /// Whether a receipt did not verify. The runs after it are listed, and have no fate.
    pub is_distrusted: bool,
}

impl History {
    pub fn of(runner: &Runner, id: &str) -> Result<Self> {
        let mut this = Loop::unplayed(runner, id)?;
        let first = this.machine.tree().clone();
        let mut turns = Vec::new();
        let mut is_trusted = true;
        for entry in this.entries()? {
            if let Entry::Launched { purpose, ticket } = &entry {
                let name = match *purpose {
                    Purpose::Work(unit) | Purpose::Reprove(unit) | Purpose::Recheck(unit) => {
                        this.machine.name(unit)
                    }
                    Purpose::Gate | Purpose::Watch | Purpose::Screen => &this.terms.plan.title,
                };
                let name = name.to_owned();
                turns.push(HistoryEntry {
                    ticket: ticket.clone(),
                    purpose: *purpose,
                    name,
                    fates: Vec::new(),
                });
            }
            let is_receipt = matches!(entry, Entry::Ended { .. });
            if is_trusted {
                is_trusted = this.replay(entry)?;
            }
            if !(is_trusted && is_receipt) {
                continue;
            }
            // A unit has one worker at a time, so a fate belongs to that unit's latest worker.
            for (unit, fate) in &this.machine.last_effects().fates {
                if let Some(worker) = turns.iter_mut().rfind(|turn| turn.purpose == Purpose::Work(*unit)) {
                    worker.fates.push(fate.clone());
                }
            }
        }
        Ok(Self {
            title: this.terms.plan.title.clone(),
            changes: first.diff(this.machine.tree()),
            remains: this.machine.remaining(),
            is_distrusted: this.machine.is_distrusted(),
            turns,
        })
    }
}
