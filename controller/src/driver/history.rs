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
    /// In the order in which they were started.
    pub turns: Vec<HistoryEntry>,
    /// From the first snapshot to the state.
    pub changes: ChangeSet,
    pub remains: Vec<String>,
    /// Whether a receipt did not verify. The runs after it are listed, and have no fate.
    pub is_distrusted: bool,
}

impl History {
    pub fn of(runner: &Runner, id: &str) -> Result<Self> {
        let mut this = Loop::unplayed(runner, id)?;
        let first = this.machine.tree().clone();
        let (mut turns, mut is_sound) = (Vec::new(), true);
        for entry in this.entries()? {
            if let Entry::Launched { purpose, ticket } = &entry {
                let name = match *purpose {
                    Purpose::Work(unit) | Purpose::Reprove(unit) | Purpose::Recheck(unit) => {
                        this.machine.name(unit)
                    }
                    Purpose::Gate | Purpose::Watch | Purpose::Screen => &this.terms.plan.title,
                };
                let (ticket, name) = (ticket.clone(), name.to_owned());
                turns.push(HistoryEntry { ticket, purpose: *purpose, name, fates: Vec::new() });
            }
            let has_news = matches!(entry, Entry::Ended { .. });
            is_sound = is_sound && this.replay(entry)?;
            // A unit has one worker at a time, so its fate is that of its latest.
            for (unit, fate) in this.machine.last_effects().fates.iter().filter(|_| is_sound && has_news) {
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
