//! The order of things in a run: baseline, child, change set, proof.

use std::{
    fs,
    os::unix::fs::DirBuilderExt,
    path::Path,
    time::{Duration, Instant},
};

use terrarium_policies::Stage;
use terrarium_receipt::{
    Reason, RunResult, Tree, TreePath,
    record::{Limit, Phase, Tier},
};

use super::{
    Observer, Order, Runner, Step,
    judge::Facts,
    orphans::{self, Salvage},
    phase::{Failure, Launch},
};
use crate::{
    Cancel, Context, Error, ErrorKind, Result,
    content::rules::{Patterns, Rules},
    host::{
        launcher::{Sandbox, TierChoice},
        workspace::{Carried, Filter, Mounting, Site, Workspace, cut_to_fit},
    },
    spec::agent::{Heard, Session},
};

/// A run that is over sooner cannot have left much, and the next one clears that.
const BRIEF: Duration = Duration::from_secs(1);

/// Runs all that the order calls for, and notes what happened. Nothing is judged here.
pub(super) fn attempt(
    runner: &Runner,
    order: &Order<'_>,
    result: &mut RunResult,
    carried: Vec<Carried>,
    scratch: &Path,
    cancel: &Cancel,
    observer: &dyn Observer,
) -> Facts {
    let (job, began) = (order.job, Instant::now());
    let mounting = if job.sandbox.tier == Tier::Namespaces { Mounting::Overlays } else { Mounting::None };
    let (snapshot, store, has_setup) = (order.snapshot, &runner.store, job.record.setup.is_some());
    let site = Site { snapshot, store, cancel, observer, scratch, preference: job.workspace, has_setup };
    let workspace = |mounting| Workspace::new(site, mounting);
    let launch = Launch { runner, order, sandbox: job.sandbox, scratch, cancel, observer };
    let mut attempt = Attempt {
        launch,
        workspace: workspace(mounting),
        result,
        carried,
        facts: Facts::default(),
        has_run: false,
    };
    let mut outcome =
        fs::DirBuilder::new().mode(0o700).create(scratch).at("make", scratch).map_err(Failure::Host);
    while outcome.is_ok() {
        outcome = attempt.all();
        // Whether mounts work is only known by trying. Until something has run, a simpler way can be.
        let Some(Failure::Sandbox(why)) = outcome.as_ref().err().filter(|_| !attempt.has_run) else { break };
        let portable = Sandbox::portable().ok().filter(|portable| job.check_required(*portable).is_ok());
        if attempt.workspace.has_overlays() {
            attempt.workspace = workspace(Mounting::Binds);
        } else if let Some(portable) =
            portable.filter(|p| *p != attempt.launch.sandbox && job.tier == TierChoice::Auto)
        {
            observer.note(&Sandbox::settled(why));
            let _ = fs::remove_file(runner.store.memo("namespaces"));
            attempt.workspace = workspace(Mounting::None);
            attempt.launch.sandbox = portable;
            attempt.result.sandbox = job.sandbox_record(portable);
        } else {
            break;
        }
        outcome = Ok(());
    }
    let may_be_large = began.elapsed() > BRIEF || attempt.facts.limit.is_some() || store.is_nearly_full();
    if may_be_large && attempt.facts.unsaved.is_none() {
        attempt.workspace.tidy();
    }
    let mut facts = attempt.facts;
    facts.error = match outcome {
        Ok(()) | Err(Failure::Stopped) => None,
        Err(Failure::Sandbox(why)) => {
            Some((Reason::CouldNotStart, Error::host(format!("the sandbox could not be built: {why}"))))
        }
        Err(Failure::Program(error)) => Some((Reason::CouldNotStart, error)),
        Err(Failure::Key(error)) => Some((Reason::KeyRejected, error)),
        Err(Failure::Setup(error)) => Some((Reason::SetupFailed, error)),
        Err(Failure::Host(error)) => {
            // If an object was damaged or missing, reading the source anew will store it again.
            if cancel.signal().is_none() {
                let _ = fs::remove_file(runner.store.cache(&job.setting.source).join("index"));
            }
            Some((Reason::HostFailed, error))
        }
    };
    facts
}

struct Attempt<'a> {
    launch: Launch<'a>,
    workspace: Workspace<'a>,
    result: &'a mut RunResult,
    /// What the next sandbox will see.
    carried: Vec<Carried>,
    facts: Facts,
    has_run: bool,
}

impl Attempt<'_> {
    fn all(&mut self) -> Result<(), Failure> {
        let Order { job, input, seed, .. } = self.launch.order;
        let start = seed.as_ref().unwrap_or(input);
        // Whatever happens next, a draft's edits are not lost.
        self.record_output(start.clone())?;
        if self.facts.too_large.is_some() {
            return Err(Failure::Stopped);
        }
        if job.record.must_fail_first {
            let baseline = self.step(Step::Baseline, input, None)?;
            let failed = !baseline.succeeded() && !baseline.timed_out;
            self.result.baseline = Some(baseline);
            self.go_on_if(failed)?;
        }
        let output = if job.child.is_some() { self.child(start)? } else { start.clone() };
        let rules = Rules::new(&self.result.task)?;
        let objects = self.launch.runner.store.objects();
        self.facts.violation =
            self.facts.violation.take().or(rules.judge(&self.result.changes, Some(objects))?);
        self.go_on_if(job.record.proof.is_some() && self.result.child.as_ref().is_none_or(Phase::succeeded))?;

        if job.child.is_none() {
            orphans::save_progress(&self.launch.runner.store, self.result, None)?;
        }
        loop {
            self.result.proof = Some(self.step(Step::Proof, &output, None)?);
            if !self.withhold_what_was_rebuilt() {
                break;
            }
        }
        // The code under test ran with the right to write. It must not have rewritten the tests.
        let watched = rules.guarded(&output)?;
        if !watched.is_empty() {
            self.workspace.check_layer_at(&watched)?;
            let changes = watched.diff(&rules.guarded(&self.read_again(&watched)?)?);
            let breaches = rules
                .protected(&changes, Some(objects))?
                .into_iter()
                .filter(|change| change.before.is_some());
            self.facts.tampered = breaches.map(|change| change.path.clone()).collect();
        }
        Ok(())
    }

    /// Stops the run unless `condition` holds and nothing has gone wrong so far.
    fn go_on_if(&self, condition: bool) -> Result<(), Failure> {
        let clear = self.facts.limit.is_none()
            && self.facts.violation.is_none()
            && self.facts.agent_error.is_none()
            && self.launch.cancel.signal().is_none();
        if condition && clear { Ok(()) } else { Err(Failure::Stopped) }
    }

    /// Runs the child, and gives the tree that it left.
    fn child(&mut self, start: &Tree) -> Result<Tree, Failure> {
        let Order { job, ticket, .. } = self.launch.order;
        let is_agent = job.record.agent.is_some();
        loop {
            let mut session = Session::new(job.agent(), &job.secrets, ticket, self.launch.cancel)?;
            let ran = self.step(Step::Child, start, Some(&mut session));
            if ran.is_err() && !self.facts.child_was_started {
                return ran.map(|_| start.clone());
            }
            let Heard { claim, handoff, record, error, rejection } = session.finish();
            (self.result.handoff, self.result.agent) = (handoff, record);
            (self.facts.claim, self.facts.agent_error) = ((is_agent && !job.drives).then_some(claim), error);
            self.result.child = ran.as_ref().ok().cloned();
            let output = self.save_work().inspect_err(|error| self.facts.unsaved = Some(error.clone()));
            rejection.map_or(Ok(()), |error| Err(Failure::Key(error)))?;
            // With no proof, a command's own exit status is the pass, so it is the one to run again.
            let decides = !is_agent && job.record.proof.is_none();
            if !(ran?.succeeded() && output.is_ok() && decides && self.withhold_what_was_rebuilt()) {
                return Ok(output?);
            }
        }
    }

    /// Runs one step on a fresh workspace that holds `tree`.
    fn step(&mut self, step: Step, tree: &Tree, session: Option<&mut Session<'_>>) -> Result<Phase, Failure> {
        let job = self.launch.order.job;
        let launcher = self.launch.start(step)?;
        let fills_late = !self.has_run && self.workspace.begin(&self.carried)?;
        if !fills_late {
            self.workspace.fill(tree, &self.carried)?;
        }
        if let Some(setup) = job.command(Stage::Setup) {
            let before = step.setup();
            let (phase, limit) =
                self.launch.run(self.launch.start(before)?, before, &self.workspace, None, || Ok(()))?;
            (self.has_run, self.facts.limit) = (true, limit);
            self.result.setup.push(phase.clone());
            self.go_on_if(true)?;
            if !phase.succeeded() {
                let error = Error::host(format!("the setup `{setup}` {}", super::judge::ending(&phase)));
                return Err(Failure::Setup(
                    error.hint(format!("`terrarium logs --setup {}` shows why", self.result.run_id)),
                ));
            }
            let outputs = Patterns::new(&job.record.outputs)?;
            let excluded = self.excluded();
            self.workspace.keep_only_ignored(tree, &self.filter(tree, true, &outputs, &excluded))?;
        }
        self.go_on_if(true)?;
        let (mut stamps, mut is_ready) = (None, false);
        let ran = self.launch.run(launcher, step, &self.workspace, session, || {
            stamps = fills_late.then(|| self.workspace.fill_late(tree)).transpose()?;
            if step == Step::Child {
                let salvage =
                    Salvage::of(&self.workspace, &self.launch.order.snapshot.rules, self.excluded());
                orphans::save_progress(&self.launch.runner.store, self.result, Some(salvage))?;
            }
            self.launch.cancel.check().inspect(|()| is_ready = true)
        });
        stamps.into_iter().for_each(|stamps| self.workspace.remember(stamps));
        let started = is_ready && !matches!(ran, Err(Failure::Sandbox(_)));
        self.has_run |= started;
        self.facts.child_was_started |= started && step == Step::Child;
        let (phase, limit) = ran?;
        self.facts.limit = limit;
        Ok(phase)
    }

    /// The paths at which nothing new counts.
    fn excluded(&self) -> Vec<TreePath> {
        self.launch.order.snapshot.excluded.iter().chain(&self.result.input.carried).cloned().collect()
    }

    fn filter<'f>(
        &self,
        input: &'f Tree,
        new_paths: bool,
        outputs: &'f Patterns,
        excluded: &'f [TreePath],
    ) -> Filter<'f>
    where
        Self: 'f,
    {
        let rules = Some(&self.launch.order.snapshot.rules).filter(|_| new_paths);
        Filter { input, rules, outputs, excluded, most_bytes: self.result.policy.limits.disk }
    }

    /// Stores what the child left. After this, the workspace is not needed to recover it.
    fn save_work(&mut self) -> Result<Tree> {
        let (outputs, excluded) = (Patterns::new(&self.result.task.outputs)?, self.excluded());
        let filter = self.filter(&self.launch.order.input, true, &outputs, &excluded);
        let (mut output, cut) = self.workspace.read_what_fits(&filter)?;
        let (Order { job, input, .. }, objects) = (self.launch.order, self.launch.runner.store.objects());
        self.facts.violation = job.secrets.take_out(input, &mut output, objects)?;
        cut.into_iter().for_each(|why| self.too_large(job.secrets.clean(&why)));
        let output = self.record_output(output)?;
        orphans::save_progress(&self.launch.runner.store, self.result, None).map(|()| output)
    }

    /// What the workspace now has at the paths of `tree`.
    fn read_again(&mut self, tree: &Tree) -> Result<Tree, Failure> {
        match self.workspace.read(&self.filter(tree, false, &Patterns::new(&[])?, &self.excluded())) {
            Err(error) if error.kind == ErrorKind::Refused => {
                self.too_large(error.message);
                Err(Failure::Stopped)
            }
            read => Ok(read?),
        }
    }

    /// Makes `output`, or as much of it as a receipt can list, the run's result.
    fn record_output(&mut self, mut output: Tree) -> Result<Tree> {
        let input = &self.launch.order.input;
        if let Some((part, why)) = cut_to_fit(input, &output)? {
            output = part;
            self.too_large(why);
        }
        self.launch.runner.store.objects().put_tree(&output, Some(input))?;
        self.result.set_changes(input.diff(&output), output.digest());
        Ok(output)
    }

    fn too_large(&mut self, why: String) {
        self.facts.limit.get_or_insert(Limit::Changes);
        self.facts.too_large.get_or_insert(why);
    }

    /// Carried paths are not hashed. One that changed during the run may have been built from other
    /// sources, so the result does not count. Says whether there was one, which the next step lacks.
    fn withhold_what_was_rebuilt(&mut self) -> bool {
        let snapshot = self.launch.order.snapshot;
        if self.go_on_if(true).is_err() {
            return false;
        }
        let rebuilt =
            self.carried.extract_if(.., |carried| carried.changed_since(&snapshot.source, snapshot.taken));
        let rebuilt: Vec<_> = rebuilt.map(|carried| carried.path).collect();
        for path in &rebuilt {
            self.launch
                .observer
                .note(&format!("{path} changed during the run, so this is run again without it"));
        }
        self.result.input.withheld.extend_from_slice(&rebuilt);
        !rebuilt.is_empty()
    }
}
