//! The controller's own edits of the backlog. No worker's edit of that file reaches the state.

use terrarium_receipt::{Change, ChangeSet, Digest, Ending, Entry, EntryKind, Reason, RunResult};

use super::{Fate, Halt, Machine, Move, Setback, Unit, handoff::Handoff};
use crate::backlog::{Backlog, Needs};

/// Why an open item is not handed out.
#[derive(Clone, Debug)]
pub(super) enum SetAside {
    /// Its worker said that it is blocked, for this reason.
    Blocked(String),
    /// Its worker said that it is done and changed nothing, so there is nothing for a proof to show.
    Unproven,
    /// Its workers repeat themselves. The loop ends so once the other items are done.
    Stuck(Halt),
}

impl SetAside {
    pub(super) fn why(&self) -> &str {
        match self {
            Self::Blocked(why) => why,
            Self::Unproven => "it is unproven: its child said that it is done, and changed nothing",
            Self::Stuck(halt) if halt.reason == Ending::NoProgress => "its ticks make no progress",
            Self::Stuck(halt) => &halt.detail,
        }
    }
}

impl Machine {
    /// Writes the first backlog, from the planning worker's suggestions or else from the goal.
    pub(super) fn create_backlog(&mut self, result: &RunResult, written: Option<String>) {
        let mut backlog =
            Backlog::parse(written.unwrap_or_default(), self.more.dialect()).copy_of_what_is_open();
        for item in Handoff(result).new_items() {
            backlog.add(item);
        }
        if backlog.open().next().is_none() {
            backlog.add(&self.plan.title);
        }
        self.backlog = Some(backlog);
        self.write_backlog();
        self.attempts.remove(&Unit::Planning);
        self.keep_planners_work(result);
    }

    /// Keeps what a planning worker changed besides the backlog, as the draft of the first item.
    fn keep_planners_work(&mut self, result: &RunResult) {
        let Some(first) = self.next_item() else { return };
        let changes = self.allowed_changes(first, result);
        if changes.is_empty() {
            return;
        }
        self.attempts(first).draft = Some((changes, result.run_id));
        self.effects.fates.push((Unit::Planning, Fate::KeptAsDraft));
    }

    /// Acts on the handoff of a worker whose changes have been accepted.
    pub(super) fn update_backlog(&mut self, unit: Unit, result: &RunResult) {
        if let Unit::Item(index) = unit {
            self.update_item(index, result);
        }
        let Some(backlog) = &mut self.backlog else { return };
        for item in Handoff(result).new_items() {
            backlog.add(item);
        }
        self.set_aside_if_blocked(unit, result);
        self.write_backlog();
    }

    /// Ticks off the item at `index`, or records why it stays open.
    fn update_item(&mut self, index: usize, result: &RunResult) {
        let unit = Unit::Item(index);
        let is_only_prepared = self.is_to_prepare(unit);
        if !is_only_prepared && self.set_aside_if_unproven(unit, result) {
            return;
        }
        let Some(backlog) = &mut self.backlog else { return };
        let handoff = Handoff(result);
        let stays_open = |why: &str| (unit, Fate::StaysOpen(why.to_owned()));

        if handoff.has_status("partial") {
            self.effects.fates.push(stays_open("the child said `partial`"));
            self.count_against_the_item(unit);
        } else if handoff.has_status("blocked") {
            // `set_aside_if_blocked` deals with it.
        } else if is_only_prepared {
            self.prepared.insert(index);
            self.effects.fates.push(stays_open("a person must finish it"));
        } else if let Some(why) = why_not_done(backlog, index, result) {
            self.effects.fates.push(stays_open(why));
            let why = format!("the item stays open, because {why}");
            let setback = Setback { run: result.run_id, why };
            self.attempts(unit).setback = Some(setback.clone());
            self.count_a_failure(unit, setback);
        } else {
            backlog.tick_off(index);
            self.effects.fates.push((unit, Fate::TickedOff));
        }
    }

    /// If the worker called its item blocked, keeps that item from being handed out until the next resume.
    pub(super) fn set_aside_if_blocked(&mut self, unit: Unit, result: &RunResult) {
        let Unit::Item(index) = unit else { return };
        let handoff = Handoff(result);
        if handoff.has_status("blocked") {
            let why = handoff.why_blocked();
            self.effects.fates.push((unit, Fate::StaysOpen(format!("it is blocked: {why}"))));
            self.set_aside.insert(index, SetAside::Blocked(why));
        }
    }

    /// Sets aside an item of which its child said that it needs no change, and says whether this was one.
    pub(super) fn set_aside_if_unproven(&mut self, unit: Unit, result: &RunResult) -> bool {
        let Unit::Item(index) = unit else { return false };
        let ended_in_good_order =
            matches!(result.reason, None | Some(Reason::NoChange | Reason::ProofFailed));
        let is_unproven =
            ended_in_good_order && result.changes.is_empty() && Handoff(result).has_status("done");
        if is_unproven {
            self.put_aside(index, SetAside::Unproven);
        }
        is_unproven
    }

    pub(super) fn put_aside(&mut self, index: usize, why: SetAside) {
        self.effects.fates.retain(|(_, fate)| !matches!(fate, Fate::StaysOpen(_)));
        self.effects.fates.push((Unit::Item(index), Fate::StaysOpen(why.why().to_owned())));
        self.set_aside.insert(index, why);
    }

    /// The ending of a loop whose open items are all set aside or need a person.
    pub(super) fn no_item_is_left(&self) -> Halt {
        let open =
            || self.backlog.iter().flat_map(Backlog::open).map(|(index, _)| self.set_aside.get(&index));
        let stuck = open().find_map(|why| match why {
            Some(SetAside::Stuck(halt)) => Some(halt.clone()),
            _ => None,
        });
        let is_all_unproven = open().count() > 0 && open().all(|why| matches!(why, Some(SetAside::Unproven)));
        let detail = if is_all_unproven {
            "all that is left in the backlog needed no change, so only a person can tick it off"
        } else {
            "all that is left in the backlog needs a person"
        };
        stuck.unwrap_or_else(|| Halt::new(Ending::Blocked, detail))
    }

    /// The item to hand out: one that a worker can finish, else one that it can prepare. Of those, it is
    /// the first that has had the fewest turns.
    pub(super) fn next_item(&self) -> Option<Unit> {
        let available = self.backlog.as_ref()?.open().filter(|(index, item)| {
            let waits_for_a_person = self.set_aside.contains_key(index) || self.prepared.contains(index);
            !waits_for_a_person && item.needs != Needs::Everything
        });
        let (index, _) =
            available.min_by_key(|(index, item)| (item.needs, self.turns_taken(Unit::Item(*index))))?;
        Some(Unit::Item(index))
    }

    /// Puts the backlog's present text into the state, if the state has other text.
    fn write_backlog(&mut self) {
        let Some(path) = self.plan.backlog.clone() else { return };
        let Some(backlog) = &self.backlog else { return };
        let before = self.tree.entry(path.as_bytes());
        let kind = before.map_or(EntryKind::File, |entry| entry.kind);
        let change = Change { path, before, after: Some(Entry { kind, digest: Digest::of(backlog.text()) }) };
        // A change that changes nothing is no valid change set.
        let Ok(changes) = ChangeSet::try_from(vec![change.clone()]) else { return };
        let Ok(tree) = self.tree.apply(&changes) else { return };
        self.chain.push(Move::Backlog { change, tree: tree.digest() });
        self.tree = tree;
    }
}

/// Why an accepted worker's run does not finish the item at `index`, if it does not.
fn why_not_done(backlog: &Backlog, index: usize, result: &RunResult) -> Option<&'static str> {
    let handoff = Handoff(result);
    let own_item = backlog.item(index).map(|item| item.text.as_str());
    let is_another_open_item =
        |named: &str| own_item != Some(named) && backlog.open().any(|(_, item)| item.text == named);
    if !handoff.has_status("done") {
        Some("it printed no handoff line with a `status` of `done`, `partial` or `blocked`")
    } else if handoff.text("item").is_some_and(is_another_open_item) {
        Some("it said `done` of an item that it was not given")
    } else {
        None
    }
}
