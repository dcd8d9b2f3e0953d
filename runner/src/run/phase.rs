//! One program in one fresh sandbox, with a HOME and a TMPDIR that no other has seen.

use std::{
    io,
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use rustix::process::Signal;
use terrarium_policies::Stage;
use terrarium_receipt::{
    Tree,
    record::{Limit, Phase, Tier, Trial},
};

use super::{
    Observer, Order, Runner, Step, Stream,
    log::{LogWriter, named_log_path},
    short_folder::ShortFolder,
};
use crate::{
    Cancel, Context, Error, Result,
    base::{budget::Budget, files, typed_error::TypedError},
    content::rules::Patterns,
    host::{
        gateway::{Allowed, Gateway, Traffic},
        launcher::{Launcher, Sandbox, Stdout, Terminal},
        workspace::{Beside, Outputs, Workspace},
    },
    proof::{hooks::Canaries, junit, ledger::Ledger, report, summary_lines},
    spec::{
        agent::{Agent, AgentSandbox, Project, Session},
        task::milliseconds,
    },
};
use terrarium_sandbox::{Ended, Network, Report, Trace};

/// Why a run goes no further.
pub(super) enum Stop {
    /// The facts so far already decide the verdict.
    Decided,
    /// The sandbox could not be built, and nothing ran in it.
    NoSandbox(String),
    /// The sandbox was built, but its program could not be started.
    CouldNotStart(Error),
    SetupFailed(Error),
    /// The task sets `expect`, and the proof gives no result for each test.
    NoLedger(Error),
    /// The agent's API turned its key down.
    KeyRejected(Error),
    /// What the agent spent could not be held to its cap.
    Unmeasured(Error),
    HostFailed(Error),
    /// The child's work could not be stored, so that the workspace has the only copy.
    WorkNotSaved(TypedError),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::HostFailed(error)
    }
}

impl From<TypedError> for Stop {
    fn from(error: TypedError) -> Self {
        Self::HostFailed(error.into())
    }
}

/// What all the steps of a run have in common.
#[derive(Clone, Copy)]
pub(super) struct Launch<'a> {
    pub(super) runner: &'a Runner,
    pub(super) order: &'a Order<'a>,
    pub(super) sandbox: Sandbox,
    pub(super) scratch: &'a Path,
    pub(super) cancel: &'a Cancel,
    pub(super) observer: &'a dyn Observer,
    pub(super) purpose: Purpose<'a>,
    /// Whether each path that the program uses is noted.
    pub(super) traces: bool,
    /// The run's own caps, and all that its agents have spent.
    pub(super) budget: &'a Budget,
    /// The budget of the batch or the loop, if the run draws on that beside other runs.
    pub(super) shared_budget: Option<&'a Budget>,
}

/// What a step is run for.
#[derive(Clone, Copy)]
pub(super) enum Purpose<'a> {
    /// It is the run's own baseline, child or proof, or the setup of one.
    Own,
    /// It is a further run of the proof, with what is to be planted in it.
    Trial(Trial, &'a Canaries),
    /// It is the agent that gives a second opinion.
    Screen,
    /// It is this command in place of the proof, which builds the user's own tree for a cache, or the setup of that.
    WarmUp(&'a [String]),
}

/// A step that has ended.
pub(super) struct Ran {
    pub(super) phase: Phase,
    /// The limit that it went past.
    pub(super) exceeded: Option<Limit>,
    /// Whether that is the disk's only because its folders are too deep to measure.
    pub(super) is_too_deep: bool,
    /// What its test runners reported, if it was a proof.
    pub(super) ledger: Ledger,
    /// The paths that it used, if they were asked for and could all be noted.
    pub(super) trace: Option<Trace>,
}

/// The folder, among a step's own, in which its test runners report.
pub(super) const REPORTS: &str = "reports";

impl Launch<'_> {
    pub(super) fn start(&self, step: Step) -> Result<Launcher> {
        let job = self.order.job;
        let is_private = step == Step::Child && job.agent().is_some_and(Agent::has_private_output);
        let stdout = if is_private { Stdout::Socket } else { Stdout::Pipe };
        let forwarded = job.setting.policy.grants(step.stage()).forward;
        Launcher::start(
            self.sandbox,
            job.network(step.stage()),
            &forwarded,
            &self.runner.store.staging(),
            stdout,
        )
    }

    /// The run's own budget, and then the one that it shares.
    pub(super) fn budgets(&self) -> Vec<Budget> {
        [self.budget].into_iter().chain(self.shared_budget).cloned().collect()
    }

    /// Runs a step to its end, in a `workspace` that holds `tree`.
    ///
    /// When this returns, the step's processes are dead. `before_the_program` is called while the
    /// sandbox is built, and the program starts only if it succeeds.
    pub(super) fn run(
        &self,
        mut launcher: Launcher,
        step: Step,
        (workspace, tree): (&Workspace<'_>, &Tree),
        mut session: Option<&mut Session<'_>>,
        before_the_program: impl FnOnce() -> Result<()>,
    ) -> Result<Ran, Stop> {
        let job = self.order.job;
        // This holds the step's HOME and TMPDIR. What the last step left in them goes first.
        let fresh = self.scratch.join("own");
        files::remove(&fresh).at("remove", &fresh)?;
        let gateway = self.start_gateway(&launcher, step.stage(), session.as_deref())?;
        let is_portable = self.sandbox.tier == Tier::Portable;
        let short =
            is_portable.then(|| ShortFolder::make(self.scratch, &job.setting.source, &job.host)).flatten();
        let tmp = short.as_ref().map_or_else(|| fresh.join("tmp"), |short| short.path.clone());
        let mut plan = self.plan(step, workspace, &fresh, &tmp, gateway.as_ref().map(Gateway::port))?;
        if let Some(session) = &session {
            let notes = session.configure(AgentSandbox {
                env: &mut plan.env,
                home: &fresh.join("home"),
                gateway_port: plan.gateway_port,
                binary: self.binary().as_ref().map(|(seen, _)| seen.as_path()),
                project: Project { tree, objects: self.runner.store.objects(), root: workspace.path() },
            })?;
            notes.iter().for_each(|note| self.observer.note(note));
        }
        let is_interactive = job.is_interactive && step == Step::Child;
        let terminal = is_interactive.then(Terminal::open).transpose()?;
        if let Some(terminal) = &terminal {
            launcher.attach(terminal)?;
            self.make_interactive(&mut plan, terminal)?;
        }
        launcher.send(&plan);
        before_the_program()?;
        let has_junit = step.stage() == Stage::Proof && !job.record.junit.is_empty();
        let junit = if has_junit { Some(workspace.outputs(Patterns::new(&job.record.junit)?)) } else { None };

        tracing::debug!("starting the {} of {}", step.name(), self.order.ticket.run_id);
        match self.purpose {
            Purpose::Own => self.observer.step(step),
            Purpose::Trial(trial, _) => self.observer.trial(trial),
            Purpose::Screen => self.observer.note("asking for a second opinion"),
            Purpose::WarmUp(_) => {}
        }
        let started_at = Timestamp::now();
        let mut writable = self.writable_folders(step.stage(), workspace);
        writable.extend(short.as_ref().map(|short| short.path.clone()));
        let stop = session.as_deref().map_or(self.cancel, Session::stop).clone();
        let mut logs =
            self.log_paths(step).map(|path| LogWriter::new(path, job.setting.policy.limits.output));
        let activity = session.as_deref().and_then(Session::activity);
        let mut on_output = |stream, bytes: &[u8]| {
            let shown = session.as_mut().map_or(bytes.into(), |session| session.on_output(stream, bytes));
            if terminal.is_none() && matches!(self.purpose, Purpose::Own) {
                self.observer.output(stream, &shown);
            }
            logs[stream as usize].write(bytes)
        };
        let run_to_the_end = || {
            job.secrets.filter(&mut on_output, |output| match &terminal {
                None => launcher.run(&plan, &writable, &stop, output),
                // The terminal gets the output unfiltered, as the filter holds back whatever may begin a
                // secret, which would delay the echo of a keystroke.
                Some(terminal) => terminal.relay(|| {
                    launcher.run(&plan, &writable, &stop, &mut |stream, bytes| {
                        Terminal::show(bytes);
                        output(stream, bytes)
                    })
                }),
            })
        };
        let report = match &activity {
            Some(activity) => self.watching(activity, &stop, run_to_the_end),
            None => run_to_the_end(),
        };
        let traffic = gateway.map(Gateway::stop).unwrap_or_default();
        let agent_limit = session.and_then(|session| session.end(&traffic));
        let mut ledger =
            if step.stage() == Stage::Proof { self.read_ledger(junit, &fresh) } else { Ledger::default() };
        ledger.replace_path(workspace.path(), &job.setting.source);
        if self.runner.store.is_nearly_full() {
            files::remove(&fresh).at("remove", &fresh)?;
        }

        let ended = match report? {
            Report::Ended(ended) => ended,
            Report::SetupFailed(why) => return Err(Stop::NoSandbox(why)),
            Report::ExecFailed(errno) => {
                let cause = io::Error::from_raw_os_error(errno);
                let plain = Error::host(format!("cannot start {}: {cause}", plan.argv[0].display()));
                let diagnosis = job.exec_diagnosis(step.stage(), workspace.originals());
                return Err(Stop::CouldNotStart(diagnosis.unwrap_or(plain)));
            }
        };
        let mut phase = self.record(started_at, &ended, logs, &traffic)?;
        if !ledger.runners.is_empty() {
            phase.tests = Some(ledger.counts().passed);
        } else if step.stage() == Stage::Proof {
            phase.tests = summary_lines::count_passed(&self.log_paths(step));
        }
        // A shell exits with one of these when it cannot start a program.
        if matches!(ended.exit_code, Some(126 | 127))
            && let Some(error) = job.closed_interpreter(step.stage(), workspace.originals())
        {
            return Err(Stop::CouldNotStart(error));
        }
        let is_too_deep = ended.limit == Some(terrarium_sandbox::Limit::Depth);
        let exceeded = ended.limit.map(recorded_limit).or(agent_limit);
        Ok(Ran { phase, exceeded, is_too_deep, ledger, trace: ended.trace })
    }

    fn read_ledger(&self, junit: Option<Outputs>, fresh: &Path) -> Ledger {
        let Some(junit) = junit else { return report::read_all(&fresh.join(REPORTS)) };
        // A folder of reports also holds other files.
        let is_named = |path: &[u8]| self.order.job.record.junit.iter().any(|named| named.as_bytes() == path);
        junit::read_all(junit.read(|path| path.ends_with(b".xml") || is_named(path)))
    }

    /// What a receipt says of a step that has ended.
    fn record(
        &self,
        started_at: Timestamp,
        ended: &Ended,
        [stdout, stderr]: [LogWriter; 2],
        traffic: &Traffic,
    ) -> Result<Phase> {
        let secrets = &self.order.job.secrets;
        let mut phase = Phase::default();
        phase.exit_code = ended.exit_code;
        phase.signal = ended.signal;
        phase.timed_out = ended.timed_out;
        phase.started_at = started_at;
        phase.wall_ms = milliseconds(ended.wall);
        phase.cpu_ms = milliseconds(ended.cpu);
        phase.peak_memory = ended.peak_memory;
        phase.stdout = stdout.finish()?;
        phase.stderr = stderr.finish()?;
        phase.reached = traffic.reached.iter().map(|host| secrets.clean(host)).collect();
        phase.refused = traffic.refused.iter().map(|host| secrets.clean(host)).collect();
        Ok(phase)
    }

    fn log_paths(&self, step: Step) -> [PathBuf; 2] {
        let id = self.order.ticket.run_id;
        let name = match self.purpose {
            Purpose::Own => step.name(),
            Purpose::Trial(trial, _) => trial.as_str(),
            Purpose::Screen => "screen",
            Purpose::WarmUp(_) => "warm-up",
        };
        [Stream::Stdout, Stream::Stderr].map(|stream| named_log_path(&self.runner.store, id, name, stream))
    }

    /// The host's folders in which a step can use disk.
    fn writable_folders(&self, stage: Stage, workspace: &Workspace<'_>) -> Vec<PathBuf> {
        let mut folders = vec![self.scratch.to_owned()];
        let own = Beside::ALL.into_iter().filter_map(|beside| workspace.beside(beside));
        folders.extend(
            own.chain([workspace.folder().to_owned()]).filter(|folder| !folder.starts_with(self.scratch)),
        );
        let granted = self.order.job.fs_access(stage).openings.iter().filter(|opening| opening.writable);
        folders.extend(granted.map(|opening| opening.path.clone()));
        folders
    }

    /// Starts the proxy, if the step may reach any host or an agent's API through it.
    fn start_gateway(
        &self,
        launcher: &Launcher,
        stage: Stage,
        session: Option<&Session<'_>>,
    ) -> Result<Option<Gateway>> {
        let job = self.order.job;
        let grants = job.setting.policy.grants(stage);
        let mut allowed = Allowed { hosts: grants.hosts, api: None, forwarded: Vec::new() };
        if let Some(session) = session {
            session.allow(&mut allowed)?;
        }
        if job.network(stage) != Network::Gateway && allowed.api.is_none() {
            return Ok(None);
        }
        let Some((listener, forwarded)) = launcher.listeners(&grants.forward)? else { return Ok(None) };
        allowed.forwarded = forwarded;
        let stop = session.map(|session| session.stop().clone());
        let stop_the_agent = move || {
            if let Some(stop) = &stop {
                stop.cancel(Signal::TERM);
            }
        };
        Gateway::start(listener, allowed, &job.host, stop_the_agent).map(Some)
    }
}

fn recorded_limit(limit: terrarium_sandbox::Limit) -> Limit {
    match limit {
        terrarium_sandbox::Limit::Memory => Limit::Memory,
        terrarium_sandbox::Limit::Processes => Limit::Processes,
        terrarium_sandbox::Limit::Disk | terrarium_sandbox::Limit::Depth => Limit::Disk,
    }
}
