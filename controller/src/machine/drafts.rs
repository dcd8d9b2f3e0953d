//! Keeping the work that was not accepted, whatever ended its worker.

use std::collections::BTreeMap;

use terrarium_policies::steering_entry;
use terrarium_receipt::{
    Change, ChangeSet, RunId, RunResult, Verdict,
    record::{Limit, TaskRecord},
};
use terrarium_runner::{
    merge,
    rules::{Patterns, Rules},
};

use super::{Fate, Machine, Unit, attempt::is_crash};

impl Machine {
    /// Makes the run's allowed changes the unit's draft, and says whether they differ from the draft before.
    pub(super) fn keep_draft(&mut self, unit: Unit, result: &RunResult) -> bool {
        // Only a part of too large a change set is kept, and it would make the next one too large as well.
        if result.limit == Some(Limit::Changes) {
            return false;
        }
        let mut changes = self.allowed_changes(unit, result);
        // A run that was lost, or whose child never started, has not undone the draft that it was given.
        let was_judged = !matches!(result.verdict, Verdict::Error | Verdict::Cancelled);
        if changes.is_empty() && !(was_judged && result.changes.is_empty()) {
            return false;
        }
        let has_finished =
            was_judged && result.verdict != Verdict::Timeout && result.limit.is_none() && !is_crash(result);
        if !has_finished {
            changes = self.with_conflicts_of_the_draft(unit, changes);
        }
        let has_changes = !changes.is_empty();
        if has_changes {
            self.effects.fates.push((unit, Fate::KeptAsDraft));
        }
        let draft = &mut self.attempts(unit).draft;
        let differs = draft.as_ref().map_or(has_changes, |(old, _)| *old != changes);
        if differs {
            *draft = has_changes.then_some((changes, result.run_id));
        }
        differs
    }

    /// Adds the part of the old draft that did not fit the state. A worker gets that only as a patch, and
    /// one that was cut short may not have dealt with it.
    fn with_conflicts_of_the_draft(&self, unit: Unit, changes: ChangeSet) -> ChangeSet {
        let Some((old, _)) = self.draft(unit) else { return changes };
        let conflicts = merge::by_file(self.base(), old).conflicts;
        // Of two changes to one path, the later is kept.
        let by_path: BTreeMap<_, _> =
            conflicts.iter().chain(changes.iter()).map(|change| (&change.path, change)).collect();
        ChangeSet::try_from(by_path.into_values().cloned().collect::<Vec<_>>()).unwrap_or_default()
    }

    /// Takes out of the unit's draft the very changes that broke a rule in `result`. A draft can hold such a
    /// change if its worker was killed before any rule was judged.
    pub(super) fn take_out_of_the_draft(&mut self, unit: Unit, result: &RunResult) {
        let Some((draft, run)) = self.draft(unit) else { return };
        let broke_a_rule =
            |change: &Change| result.violations.contains(&change.path) && result.changes.contains(change);
        let rest: Vec<_> = draft.iter().filter(|change| !broke_a_rule(change)).cloned().collect();
        self.attempts(unit).draft =
            ChangeSet::try_from(rest).ok().filter(|rest| !rest.is_empty()).map(|rest| (rest, run));
    }

    /// Those of the run's changes that both its own task and the contract allow.
    pub(super) fn allowed_changes(&self, unit: Unit, result: &RunResult) -> ChangeSet {
        let mut of_contract = self.contract_rules(result);
        if unit == Unit::Planning {
            of_contract.always_protected.retain(|path| Some(path) != self.plan.backlog.as_ref());
        }
        // The runner had the content of the files, and so may have found more than the rules alone show.
        let mut own = result.task.clone();
        own.always_protected.extend(result.violations.iter().cloned());
        let allowed_by = |task, changes: &ChangeSet| Rules::new(task)?.allowed(changes, None);
        allowed_by(&own, &result.changes)
            .and_then(|changes| allowed_by(&of_contract, &changes))
            .unwrap_or_default()
    }

    /// The contract's rules, as they can be held against `result` without the content of any file.
    pub(super) fn contract_rules(&self, result: &RunResult) -> TaskRecord {
        let mut rules = self.plan.rules.clone();
        rules.always_protected.extend(self.plan.backlog.clone());
        // An entry `FILE#KEY` protects one key of a file. Judging that takes the file's content, which only
        // the runner has. Where the runner did not judge the key, the whole file is protected.
        for entry in &mut rules.steering {
            let Some(glob) = steering_entry::keyed_glob(entry) else { continue };
            let runner_judged_the_key = result.task.steering.contains(entry) && !scope_frees(result, glob);
            if !runner_judged_the_key {
                *entry = glob.to_owned();
            }
        }
        rules
    }

    /// The draft that the next worker on `unit` begins from, and the run that left it.
    pub fn draft(&self, unit: Unit) -> Option<(&ChangeSet, RunId)> {
        let (changes, run) = self.attempts.get(&unit)?.draft.as_ref()?;
        Some((changes, *run))
    }

    /// Each draft and the run that left it, oldest first.
    pub(crate) fn drafts(&self) -> Vec<(&ChangeSet, RunId)> {
        let mut drafts: Vec<_> = self.attempts.keys().filter_map(|unit| self.draft(*unit)).collect();
        drafts.sort_by_key(|(_, run)| *run);
        drafts
    }
}

/// Whether the run's `scope` names a file that `glob` matches, which lifts the runner's protection of it.
/// A glob that cannot be read counts as freed, so that the caller protects the whole file.
fn scope_frees(result: &RunResult, glob: &str) -> bool {
    let Ok(files) = Patterns::new(&[glob.to_owned()]) else { return true };
    result.task.scope.iter().flatten().any(|named| files.covers(named.as_bytes()))
}
