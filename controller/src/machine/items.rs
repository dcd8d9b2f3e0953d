//! The controller's own edits of the backlog.

use terrarium_receipt::{Change, ChangeSet, Digest, Entry, EntryKind, RunResult};

use super::{Fate, Machine, Move, Setback, Unit, handoff::Handoff};
use crate::backlog::{Backlog, Needs};

impl Machine {
    /// Writes the first backlog, from the worker's suggestions or else from the goal.
    pub(super) fn planned(&mut self, result: &RunResult, written: Option<String>) {
        let mut backlog = Backlog::parse("# Backlog\n\n".to_owned());
        let suggested = Backlog::parse(written.unwrap_or_default());
        suggested.open().for_each(|(_, item)| backlog.add_needing(&item.text, item.needs));
        Handoff(result).new_items().for_each(|item| backlog.add(item));
        if backlog.open().next().is_none() {
            backlog.add(&self.plan.title);
        }
        self.backlog = Some(backlog);
        self.write_backlog();
        self.attempts.remove(&Unit::Planning);
        // Any work that it did besides is not lost, and not accepted either.
        let others = result.changes.iter().filter(|change| Some(&change.path) != self.plan.backlog.as_ref());
        let draft = ChangeSet::try_from(others.cloned().collect::<Vec<_>>()).ok();
        let is_allowed = result.violations.iter().all(|path| Some(path) == self.plan.backlog.as_ref());
        if let (Some(changes), Some(first)) =
            (draft.filter(|c| is_allowed && !c.is_empty()), self.next_item())
        {
            self.attempts(first).draft = Some((changes, result.run_id));
            self.news.fates.push((Unit::Planning, Fate::KeptAsDraft));
        }
    }

    /// Acts on the handoff of a worker whose changes have been accepted.
    pub(super) fn update_backlog(&mut self, unit: Unit, result: &RunResult) {
        let only_prepared = self.is_to_prepare(unit);
        let (handoff, Some(backlog)) = (Handoff(result), &mut self.backlog) else { return };
        let mut setback = None;
        if let Unit::Item(place) = unit {
            let own = backlog.item(place).map(|item| item.text.as_str());
            let is_another =
                |said: &str| own != Some(said) && backlog.open().any(|(_, item)| item.text == said);
            let stays_open = |why: &str| (unit, Fate::StaysOpen(why.to_owned()));
            if handoff.has_status("partial") {
                self.news.fates.push(stays_open("the worker said `partial`"));
            } else if handoff.has_status("blocked") {
                // It is set aside below.
            } else if only_prepared {
                self.prepared.insert(place);
                self.news.fates.push(stays_open("a person must finish it"));
            } else if !handoff.has_status("done") {
                setback =
                    Some("it printed no handoff line with a `status` of `done`, `partial` or `blocked`");
            } else if result.changes.is_empty() {
                setback = Some("it said `done`, but changed nothing");
            } else if handoff.text("item").is_some_and(is_another) {
                setback = Some("it said `done` of an item that it was not given");
            } else {
                backlog.tick_off(place);
                self.news.fates.push((unit, Fate::TickedOff));
            }
        }
        handoff.new_items().for_each(|item| backlog.add(item));
        if let Some(why) = setback {
            self.news.fates.push((unit, Fate::StaysOpen(why.to_owned())));
            let why = format!("the item stays open, because {why}");
            self.attempts(unit).setback = Some(Setback { run: result.run_id, why });
        }
        self.set_aside_if_blocked(unit, result);
        self.write_backlog();
    }

    pub(super) fn set_aside_if_blocked(&mut self, unit: Unit, result: &RunResult) {
        if let (Unit::Item(place), true) = (unit, Handoff(result).has_status("blocked")) {
            let obstacle = Handoff(result).obstacle();
            self.news.fates.push((unit, Fate::StaysOpen(format!("it is blocked: {obstacle}"))));
            self.set_aside.insert(place, obstacle);
        }
    }

    /// The item to hand out: the first that a worker can finish, else the first that it can prepare.
    pub(super) fn next_item(&self) -> Option<Unit> {
        let is_free = |place: &usize| !self.set_aside.contains_key(place) && !self.prepared.contains(place);
        let open = self.backlog.iter().flat_map(Backlog::open);
        let free = open.filter(|(place, item)| is_free(place) && item.needs != Needs::Everything);
        free.min_by_key(|(_, item)| item.needs).map(|(place, _)| Unit::Item(place))
    }

    /// Puts the backlog as it now is into the state, if it has changed.
    fn write_backlog(&mut self) {
        let Some((path, backlog)) = self.plan.backlog.clone().zip(self.backlog.as_ref()) else { return };
        let before = self.tree.entry(path.as_bytes());
        let kind = before.map_or(EntryKind::File, |entry| entry.kind);
        let change = Change { path, before, after: Some(Entry { kind, digest: Digest::of(backlog.text()) }) };
        let changes = ChangeSet::try_from(vec![change.clone()]).ok();
        if let Some(tree) = changes.and_then(|changes| self.tree.apply(&changes).ok()) {
            self.chain.push(Move::Backlog { change, tree: tree.digest() });
            self.tree = tree;
        }
    }
}
