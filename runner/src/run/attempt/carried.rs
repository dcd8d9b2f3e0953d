//! Carried paths are not hashed, so a step that saw one change does not count.

use terrarium_policies::add_new;

use super::Attempt;
use crate::{
    Error,
    base::files,
    content::index::Fence,
    host::{
        snapshot::{Reading, Snapshot},
        workspace::Carried,
    },
    run::{facts::Check, phase::Stop},
};

/// How often the dependencies may change under one run.
const MOST_CHANGES: u32 = 3;

/// Since when the carried dependencies have been as they are.
pub(super) struct Dependencies {
    unchanged_since: Fence,
    changes: u32,
}

impl Dependencies {
    pub(super) fn as_of(snapshot: &Snapshot) -> Self {
        Self { unchanged_since: snapshot.taken, changes: 0 }
    }
}

impl Attempt<'_> {
    /// Notes that no carried path has changed, or else makes ready for the deciding step to be run again.
    ///
    /// A build may now be of other sources, so it is left out. The tests cannot run without their dependencies, which
    /// may hold such a build too. So those are taken as they are now only if the checkout has no other sources.
    pub(super) fn check_carried_paths(&mut self) -> Result<(), Stop> {
        let snapshot = self.launch.order.snapshot;
        let is_a_changed_build =
            |it: &mut Carried| !it.holds_dependencies() && it.changed_since(&snapshot.source, snapshot.taken);
        let builds: Vec<_> = self.carried.extract_if(.., is_a_changed_build).collect();
        let since = self.dependencies.unchanged_since;
        let mut dependencies = self.carried.iter().filter(|it| it.holds_dependencies());
        let changed = dependencies.find(|it| it.changed_since(&snapshot.source, since)).cloned();
        if builds.is_empty() && changed.is_none() {
            self.facts.carried_unchanged = Check::Held;
        }
        for Carried { path, .. } in builds {
            self.launch
                .observer
                .note(&format!("{path} changed during the run, so this is run again without it"));
            self.result.input.withheld.push(path);
        }

        let Some(Carried { path, .. }) = changed else { return Ok(()) };
        self.dependencies.changes += 1;
        add_new(&mut self.result.input.reinstalled, [path.clone()]);
        self.result.proof = None;
        self.facts.tests_hold = Check::NotMade;
        let runner = self.launch.runner;
        let now = Snapshot::take(&Reading {
            source: &snapshot.source,
            excluded: &snapshot.excluded,
            host: &runner.host,
            store: Some(&runner.store),
            progress: &|_, _| self.launch.cancel.check(),
        })?;
        let is_there = snapshot.source.join(files::path(path.as_bytes())).exists();
        if !is_there || now.tree != snapshot.tree || self.dependencies.changes > MOST_CHANGES {
            let error =
                Error::host(format!("the dependencies in {path} changed in your checkout during the run"));
            return Err(error
                .hint("the work is kept; once they are installed, run the task with `--from last`")
                .into());
        }
        self.dependencies.unchanged_since = now.taken;
        self.launch.observer.note(&format!(
            "the dependencies in {path} changed during the run, so this is run again with them"
        ));
        self.baseline = None;
        self.find_baseline()
    }
}
