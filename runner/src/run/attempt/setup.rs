//! Filling the workspace for a step, with what the task's `setup` installs.

use terrarium_policies::Stage;
use terrarium_receipt::{Tree, record::CacheRecord};
use terrarium_sandbox::Trace;

use super::Attempt;
use crate::{
    Error,
    base::step::Step,
    content::{index::Fence, rules::Patterns},
    host::workspace::{Beside, Carried},
    run::{
        judge,
        phase::{Launch, Purpose, Ran, Stop},
    },
};

/// What a step is to begin on.
pub(super) struct Filling<'a> {
    pub(super) launch: Launch<'a>,
    pub(super) step: Step,
    pub(super) tree: &'a Tree,
    pub(super) carried: &'a [Carried],
    /// Whether `tree` is the snapshot's, but for any hidden files.
    pub(super) is_the_users_tree: bool,
}

/// A workspace that is ready, with the cache that took the place of its setup, if one did.
type Ready = Option<CacheRecord>;

impl Attempt<'_> {
    /// Gives `None` if a cache turned out to be damaged. That has been withdrawn, and the filling must begin again.
    pub(super) fn fill_and_set_up(&mut self, filling: &Filling<'_>) -> Result<Option<Ready>, Stop> {
        let &Filling { launch, step, tree, carried, .. } = filling;
        let lookup = self.look_up_the_setup(filling);
        if let Some(cache) = lookup.hit() {
            return Ok(self.fill_from_the_cache(filling, cache)?.map(Some));
        }
        let began = Fence::now();
        let recording = lookup.begin_recording();
        let Some(dated) = self.fill(tree, carried, began)? else { return Ok(None) };
        let recording = recording.map(|recording| recording.of(&self.workspace));
        match self.run_setup(Launch { traces: recording.is_some(), ..launch }, step.setup(), tree, tree) {
            Ok(trace) => {
                // Undoing its edits has written the children's files again. They are older than what it has made of them.
                if launch.order.job.command(Stage::Setup).is_some() {
                    self.workspace.put_in_order(tree, &self.write_order, dated)?;
                }
                self.date_what_was_installed(filling, began)?;
                if let Some((recording, trace)) = recording.zip(trace) {
                    self.keep_the_setup(filling, recording, &trace);
                }
            }
            Err(Stop::SetupFailed(_))
                if step == Step::Child
                    && matches!(launch.purpose, Purpose::Own)
                    && self.has_a_draft_to_mend() =>
            {
                return Ok(self.set_up_without_the_draft(launch, tree, carried)?.then_some(None));
            }
            Err(stop) => return Err(stop),
        }
        Ok(Some(None))
    }

    /// A cached build may have been made from other files than those that a setup has installed `since` then.
    fn date_what_was_installed(&self, filling: &Filling<'_>, since: Fence) -> Result<(), Error> {
        let has_a_setup = filling.launch.order.job.command(Stage::Setup).is_some();
        if !has_a_setup || !filling.carried.iter().any(Carried::is_a_cached_build) {
            return Ok(());
        }
        let mut installed = self.workspace.paths_outside(filling.tree)?;
        installed.retain(|path| filling.carried.iter().all(|carried| !carried.lies_in(path)));
        self.workspace.renew_dates(&installed, since)
    }

    /// Gives the earliest date of the children's files, or `None` if a cache among `carried` was damaged.
    ///
    /// `set_up` is when the setup began: now for one that is about to run, and earlier for a cached one.
    pub(super) fn fill(
        &mut self,
        tree: &Tree,
        carried: &[Carried],
        set_up: Fence,
    ) -> Result<Option<Fence>, Stop> {
        let installed = self.launch.order.job.command(Stage::Setup).map(|_| set_up);
        let is_intact = self.workspace.fill(tree, carried, installed)?;
        let dated = self.workspace.finish_filling(tree, &self.write_order)?;
        Ok(is_intact.then_some(dated))
    }

    /// Whether the child begins from a draft, and the setup will be run again on what it leaves.
    fn has_a_draft_to_mend(&self) -> bool {
        !self.result.changes.is_empty() && self.terms.has_proof()
    }

    /// A draft that breaks the setup could never be mended if no child could start on it. So the setup is
    /// run on the input, and the `draft` is laid over what it installed.
    fn set_up_without_the_draft(
        &mut self,
        launch: Launch<'_>,
        draft: &Tree,
        carried: &[Carried],
    ) -> Result<bool, Stop> {
        launch.observer.note("the setup fails on the draft, so it is run on the input for the child");
        self.result.setup.pop();
        let input = &launch.order.input;
        let input =
            if self.result.task.hidden.is_empty() { input.clone() } else { self.hidden.conceal(input) };
        if self.fill(&input, carried, Fence::now())?.is_none() {
            return Ok(false);
        }
        self.run_setup(launch, Step::Setup, &input, draft)?;
        self.workspace.put_in_order(draft, &self.write_order, Fence::now())?;
        Ok(true)
    }

    /// Runs the task's setup, if it has one, on a workspace that holds `tree`. Afterwards the workspace holds
    /// `then`, and the ignored files that the setup made.
    fn run_setup(
        &mut self,
        launch: Launch<'_>,
        step: Step,
        tree: &Tree,
        then: &Tree,
    ) -> Result<Option<Trace>, Stop> {
        let Some(setup) = launch.order.job.command(Stage::Setup) else { return Ok(None) };
        if launch.order.job.private_caches().next().is_some() {
            self.workspace.provide(Beside::Fetched, None)?;
        }
        let launcher = launch.start(step)?;
        let Ran { phase, exceeded, is_too_deep, trace, .. } =
            launch.run(launcher, step, (&self.workspace, tree), None, || Ok(()))?;
        self.has_started = true;
        // A warm-up decides nothing. What ended its setup will end the next one too.
        if !matches!(launch.purpose, Purpose::WarmUp(_)) {
            self.facts.note_limit(exceeded);
            self.facts.is_too_deep |= is_too_deep;
        }
        if let Purpose::Own = launch.purpose {
            self.result.setup.push(phase.clone());
        }
        self.stop_if_decided()?;
        if !phase.succeeded() || exceeded.is_some() {
            let error = Error::host(format!("the setup `{setup}` {}", judge::ending(&phase)));
            let flag = match launch.purpose {
                Purpose::Trial(trial, _) => format!("--trial {trial}"),
                _ => "--setup".to_owned(),
            };
            let hint = format!("`terrarium logs {flag} {}` shows why", self.result.run_id);
            return Err(Stop::SetupFailed(error.hint(hint)));
        }
        let outputs = Patterns::new(&self.result.task.outputs)?;
        let excluded = self.excluded();
        let filter = self.filter(tree, &outputs, &excluded);
        self.workspace.keep_only_ignored(then, &filter)?;
        Ok(trace)
    }
}
