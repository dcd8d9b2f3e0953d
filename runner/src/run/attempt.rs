//! The steps of a run, in their order: baseline, child, rules, proof. Nothing is judged here.

mod build_caches;
mod canary;
mod carried;
mod doubts;
mod go_includes;
mod proof;
mod screen;
mod setup;
mod setup_cache;
mod tampering;

use terrarium_receipt::{
    ChangeSet, RunResult, Tree, TreePath,
    record::{Limit, Phase, Trial, Usage},
};

use super::{
    Order,
    baselines::Baseline,
    facts::{Check, Facts},
    phase::{Launch, Purpose, Ran, Stop},
    progress_file::{self, Salvage},
};
use crate::{
    Error, Result,
    base::{files, log::OrLog, step::Step, typed_error::TypedResult},
    content::{objects::Objects, rules::Patterns},
    host::{
        git::undo_conversions,
        workspace::{Carried, Filter, Scanned, Workspace, WriteOrder, WriteWatch, Writes, cut_to_fit},
    },
    proof::{hidden::Hidden, terms::ProofTerms},
    spec::agent::{ChildReport, Session},
};

/// One try at a run, in one kind of sandbox.
pub(super) struct Attempt<'a> {
    pub(super) launch: Launch<'a>,
    pub(super) workspace: Workspace<'a>,
    pub(super) result: &'a mut RunResult,
    pub(super) facts: Facts,
    /// Whether any program has been started. From then on, no other kind of sandbox is tried.
    pub(super) has_started: bool,
    terms: ProofTerms,
    hidden: Hidden,
    /// The proof on the input, once that is known.
    baseline: Option<Baseline>,
    /// The ignored paths that the next sandbox will see.
    carried: Vec<Carried>,
    dependencies: carried::Dependencies,
    builds: build_caches::BuildCaches,
    /// The order in which the child wrote the files that it changed.
    write_order: WriteOrder,
    child_has_started: bool,
    /// When the latest step's setup had ended, by the clock that stamps files.
    step_began: i128,
    /// Whether a file may have come and gone unseen during a proof.
    missed_writes: bool,
}

impl<'a> Attempt<'a> {
    pub(super) fn new(
        launch: Launch<'a>,
        workspace: Workspace<'a>,
        result: &'a mut RunResult,
        carried: Vec<Carried>,
    ) -> Result<Self> {
        Ok(Self {
            hidden: Hidden::of(&result.task, &launch.order.input, launch.runner.store.objects())?,
            baseline: None,
            dependencies: carried::Dependencies::as_of(launch.order.snapshot),
            builds: Default::default(),
            write_order: WriteOrder::default(),
            terms: ProofTerms::of(&result.task),
            facts: Facts::nothing_checked(),
            has_started: false,
            child_has_started: false,
            step_began: 0,
            missed_writes: false,
            launch,
            workspace,
            result,
            carried,
        })
    }

    /// Runs all that the order calls for, and notes in the result and the facts what happened.
    pub(super) fn run(&mut self) -> Result<(), Stop> {
        let Order { job, input, seed, .. } = self.launch.order;
        let start = seed.as_ref().unwrap_or(input);
        // The edits of a seed are recorded first, so that they are kept whatever happens next.
        self.record_output(start.clone())?;
        if self.facts.too_large.is_some() {
            return Err(Stop::Decided);
        }
        self.stop_if_nothing_is_left_to_spend()?;
        self.find_build_caches()?;
        self.find_baseline()?;
        let output = if job.child.is_some() { self.run_child(start)? } else { start.clone() };

        let work = self.work()?;
        let violation = self.terms.violation(&work, Some(self.objects()))?;
        self.facts.changes_allowed = Check::made(violation);
        self.stop_if_decided()?;

        let child_failed = self.result.child.as_ref().is_some_and(|child| !child.succeeded());
        if child_failed || self.result.api_fault.is_some() || !self.terms.has_proof() {
            return Ok(());
        }
        if self.result.task.expect.is_some() {
            self.facts.something_changed = Check::made(work.is_empty().then_some(()));
            if work.is_empty() && job.child.is_some() {
                return Ok(());
            }
        }
        if job.child.is_none() {
            progress_file::save(&self.launch.runner.store, self.result, None)?;
        }
        self.prove(&output)?;
        self.ask_for_a_second_opinion(&output);
        Ok(())
    }

    /// Keeps an agent from starting when other runs have spent the budget that it shares with them.
    fn stop_if_nothing_is_left_to_spend(&mut self) -> Result<(), Stop> {
        let shared = self.launch.shared_budget.filter(|_| self.launch.order.job.has_preset());
        let Some(budget) = shared.filter(|budget| budget.reached().is_some()) else { return Ok(()) };
        self.facts.note_limit(budget.reached());
        self.facts.caps_reached = Some(budget.caps());
        Err(Stop::Decided)
    }

    /// The changes that are judged. In a run with no child, an edit of a loop's backlog is the controller's.
    fn work(&self) -> Result<ChangeSet> {
        let RunResult { task, changes, .. } = &*self.result;
        let backlog = if self.launch.order.job.child.is_none() { task.backlog.as_ref() } else { None };
        let work: Vec<_> = changes.iter().filter(|change| Some(&change.path) != backlog).cloned().collect();
        Ok(ChangeSet::try_from(work)?)
    }

    /// Runs the child, and gives the tree that it left.
    fn run_child(&mut self, start: &Tree) -> Result<Tree, Stop> {
        let task = &self.result.task;
        let exit_status_decides = task.agent.is_none() && task.proof.is_none();
        loop {
            let (phase, output) = self.run_child_once(start)?;
            if !exit_status_decides || !phase.succeeded() || self.is_decided() {
                return Ok(output);
            }
            if !self.check_workspace() {
                return Err(damaged_workspace());
            }
            self.check_carried_paths()?;
            if self.facts.carried_unchanged.held() {
                return Ok(output);
            }
        }
    }

    fn run_child_once(&mut self, start: &Tree) -> Result<(Phase, Tree), Stop> {
        let Order { job, ticket, .. } = self.launch.order;
        let mut session =
            Session::new(job.agent(), &job.secrets, ticket, self.launch.budgets(), self.launch.cancel)?;
        let ran = match self.run_step(self.launch, Step::Child, start, Some(&mut session), None) {
            Err(stop) if !self.child_has_started => return Err(stop),
            // A child that has started may have left work, which is saved however it ended.
            ran => ran.map(|(ran, _)| ran.phase),
        };
        let mut report = session.finish();
        self.result.child = ran.as_ref().ok().cloned();
        self.note_api_fault(&report);
        let key_rejection = report.key_rejection.take();
        let unmeasured = report.unmeasured.take();
        self.note_report(report);

        self.note_worktrees();
        let output = self.save_work().map_err(Stop::WorkNotSaved)?;
        if let Some(error) = key_rejection {
            return Err(Stop::KeyRejected(error));
        }
        if let Some(error) = unmeasured {
            return Err(Stop::Unmeasured(error));
        }
        Ok((ran?, output))
    }

    /// A subagent's own file can give it a worktree, which claude removes only if nothing was changed in it.
    fn note_worktrees(&self) {
        let folder = self.workspace.folder().join(".claude/worktrees");
        if std::fs::read_dir(folder).is_ok_and(|mut worktrees| worktrees.next().is_some()) {
            self.launch
                .observer
                .note("the agent left work in .claude/worktrees; only what it merged is kept");
        }
    }

    /// Records the API's fault if the agent ended on it, and so neither finished nor was stopped for another reason.
    fn note_api_fault(&mut self, report: &ChildReport) {
        let has_finished = report.claim.is_ok() || self.launch.order.job.is_interactive;
        let is_refused = report.key_rejection.is_some()
            || report.unmeasured.is_some()
            || self.facts.within_limits.fault().is_some();
        if is_refused || self.launch.cancel.signal().is_some() {
            return;
        }
        if !has_finished {
            self.result.api_fault = report.api_fault;
        }
        if !has_finished || !self.result.child.as_ref().is_some_and(Phase::succeeded) {
            self.facts.api_trouble = report.api_fault;
        }
    }

    /// Records what the child said of its own work.
    fn note_report(&mut self, report: ChildReport) {
        if let Some(fault) = report.handoff_fault {
            self.launch.observer.note(&format!("the child's last handoff was left out, as it {fault}"));
        }
        self.result.handoff = report.handoff;
        self.result.agent = report.record;
        self.note_usage();
        self.facts.caps_reached = report.caps_reached;
        self.facts.no_agent_error = Check::made(report.error);
        let owes_a_claim = self.result.task.agent.is_some() && !self.launch.order.job.is_interactive;
        if owes_a_claim {
            self.facts.summary = report.claim.as_ref().ok().cloned();
            self.facts.claim_valid = Check::made(report.claim.err());
        }
    }

    fn note_usage(&mut self) {
        let spent = self.launch.budget.spent();
        self.result.usage = (spent != Usage::default()).then_some(spent);
    }

    /// Stores what the child left. After this, the workspace is not needed to recover it.
    fn save_work(&mut self) -> TypedResult<Tree> {
        let Order { job, input, .. } = self.launch.order;
        let outputs = Patterns::new(&self.result.task.outputs)?;
        let excluded = self.excluded();
        let scanned = self.workspace.read_what_fits(&self.filter(input, &outputs, &excluded))?;
        self.result.ignored = self.workspace.dropped_work(&scanned, self.step_began);
        self.result.ignored.retain(|path| job.secrets.clean(&path.to_string()) == path.to_string());
        let Scanned { tree: mut output, cut, .. } = scanned;
        self.hidden.restore(&mut output, input);
        self.undo_conversions(&mut output)?;
        let leak = job.secrets.take_out(input, &mut output, self.objects())?;
        self.facts.no_secret_leaked = Check::made(leak);
        if let Some(why) = cut {
            self.note_too_large(job.secrets.clean(&why));
        }
        let output = self.record_output(output)?;
        self.write_order = WriteOrder::of(&self.result.changes, self.workspace.folder());
        let cache = self.launch.runner.store.cache(&self.launch.order.snapshot.source);
        self.write_order.remember(&cache).or_log("note the order of a child's files");
        progress_file::save(&self.launch.runner.store, self.result, None)?;
        Ok(output)
    }

    /// Takes out of `output` what only git has rewritten, and says so.
    fn undo_conversions(&self, output: &mut Tree) -> TypedResult<()> {
        let Order { input, snapshot, .. } = self.launch.order;
        let undone = undo_conversions(&snapshot.source, [input, &snapshot.tree], output, self.objects())?;
        for path in &undone.stored_forms {
            self.launch.observer.note(&format!(
                "git wrote {path} as it stores it, without its filter; the file is left as it was"
            ));
        }
        if let [first, more @ ..] = &undone.reverts[..] {
            let others = if more.is_empty() { String::new() } else { format!(" and {} more", more.len()) };
            self.launch.observer.note(&format!(
                "only what git converts, such as line ends, was changed in {first}{others}; that is left out"
            ));
        }
        Ok(())
    }

    /// Makes `output`, or as much of it as a receipt can list, the run's result.
    fn record_output(&mut self, mut output: Tree) -> TypedResult<Tree> {
        let input = &self.launch.order.input;
        if let Some((part, why)) = cut_to_fit(input, &output)? {
            output = part;
            self.note_too_large(why);
        }
        self.objects().put_manifests(&output, Some(input))?;
        self.result.set_changes(input.diff(&output), output.digest());
        Ok(output)
    }

    /// Notes, and says, whether the last step saw the files that it was meant to.
    fn check_workspace(&mut self) -> bool {
        self.facts.workspace_intact =
            if self.workspace.is_intact() { Check::Held } else { Check::Failed(()) };
        self.facts.workspace_intact.held()
    }

    /// Runs one step, after the task's setup, on a fresh workspace that holds `tree`.
    ///
    /// `watched` is the files, and the folders, of which it gives what the step wrote.
    fn run_step(
        &mut self,
        launch: Launch<'_>,
        step: Step,
        tree: &Tree,
        session: Option<&mut Session<'_>>,
        watched: Option<(Tree, Option<Tree>)>,
    ) -> Result<(Ran, Writes), Stop> {
        self.facts.workspace_intact = Check::NotMade;
        let launcher = launch.start(step)?;
        let is_own = matches!(launch.purpose, Purpose::Own);
        let task = &self.result.task;
        let conceals = !task.hidden.is_empty() && (step == Step::Child || task.hidden_from_proof);
        let is_the_users_tree = *tree == launch.order.snapshot.tree;
        let tree = &if conceals { self.hidden.conceal(tree) } else { tree.clone() };
        self.workspace.show_history(!conceals);

        let (fills_late, caches) = loop {
            let (carried, mut caches) = self.provide_builds(launch, conceals)?;
            // Where it can be, the first workspace is filled while its sandbox is built.
            if !self.has_started && self.workspace.begin(&carried)? {
                break (true, caches);
            }
            let filling = setup::Filling { launch, step, tree, carried: &carried, is_the_users_tree };
            if let Some(of_the_setup) = self.fill_and_set_up(&filling)? {
                caches.extend(of_the_setup);
                break (false, caches);
            }
        };
        self.stop_if_decided()?;

        self.step_began = files::now();
        let mut stamps = None;
        let mut watch = None;
        let mut was_released = false;
        let before_the_program = || {
            if fills_late {
                stamps = Some(self.workspace.fill_late(tree)?);
                self.workspace.finish_filling(tree, &self.write_order)?;
            }
            if step == Step::Child && is_own {
                let salvage = Salvage::of(&self.workspace, &launch.order.snapshot.rules, self.excluded());
                progress_file::save(&launch.runner.store, self.result, Some(salvage))?;
            }
            if let Some((files, folders)) = watched {
                watch = Some(WriteWatch::begin(self.workspace.folder(), files, folders)?);
            }
            launch.cancel.check()?;
            was_released = true;
            Ok(())
        };
        let ran = launch.run(launcher, step, (&self.workspace, tree), session, before_the_program);
        if let Some(stamps) = stamps {
            self.workspace.remember(stamps);
        }
        if was_released && !matches!(ran, Err(Stop::NoSandbox(_))) {
            self.has_started = true;
            self.child_has_started |= step == Step::Child;
        }
        let mut ran = ran?;
        ran.phase.caches = caches;
        // A new test may well exhaust the old code, and a screen only advises.
        if !matches!(launch.purpose, Purpose::Trial(Trial::Regression, _) | Purpose::Screen) {
            self.facts.note_limit(ran.exceeded);
            self.facts.is_too_deep |= ran.is_too_deep;
        }
        Ok((ran, watch.map(WriteWatch::end).unwrap_or_default()))
    }

    /// Whether the run was cancelled, or something has gone wrong that no later step can make good.
    fn is_decided(&self) -> bool {
        self.facts.within_limits.fault().is_some()
            || self.facts.violation().is_some()
            || self.facts.protected_unchanged.fault().is_some()
            || self.facts.no_agent_error.fault().is_some()
            || self.launch.cancel.signal().is_some()
    }

    fn stop_if_decided(&self) -> Result<(), Stop> {
        if self.is_decided() { Err(Stop::Decided) } else { Ok(()) }
    }

    fn note_too_large(&mut self, why: String) {
        self.facts.note_limit(Some(Limit::Changes));
        self.facts.too_large.get_or_insert(why);
    }

    /// The paths at which nothing new counts.
    fn excluded(&self) -> Vec<TreePath> {
        let carried = self.result.input.carried.iter().chain(self.builds.path());
        self.launch.order.snapshot.excluded.iter().chain(carried).cloned().collect()
    }

    /// The filter that counts every change from `input`, but for new paths that are ignored or excluded.
    fn filter<'f>(&self, input: &'f Tree, outputs: &'f Patterns, excluded: &'f [TreePath]) -> Filter<'f>
    where
        'a: 'f,
    {
        let rules = Some(&self.launch.order.snapshot.rules);
        Filter { input, rules, outputs, excluded, most_bytes: self.result.policy.limits.disk }
    }

    fn objects(&self) -> &'a Objects {
        self.launch.runner.store.objects()
    }
}

fn damaged_workspace() -> Stop {
    let error = Error::host("another program changed the workspace's files in the store during the run");
    Stop::HostFailed(
        error.hint("keep cleaners out of the store; `terrarium run TASK --from last` keeps the work"),
    )
}
