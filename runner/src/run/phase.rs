//! One program in one fresh sandbox, with a HOME and a TMPDIR that no other has seen.

use std::{
    ffi::OsString,
    fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    time::Duration,
};

use jiff::Timestamp;
use rustix::process::Signal;
use terrarium_policies::{Stage, Tools};
use terrarium_receipt::record::{Limit, Phase, Tier};

use super::{Observer, Order, Runner, Stream, log::LogWriter, log_path};
use crate::{
    Cancel, Context, Error, Result,
    agent::Session,
    files,
    gateway::{Allowed, Gateway},
    job::Places,
    sandbox::{Access, Ended, Grant, Launcher, Mount, Network, Plan, Report, Sandbox, Terminal},
    shell,
    workspace::{GIT_OBJECTS, Workspace},
};

const PROMPT_FILE: &str = "prompt.md";

/// The programs that a run may have, in their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    BaselineSetup,
    /// The proof, on the input.
    Baseline,
    Setup,
    Child,
    ProofSetup,
    Proof,
}

impl Step {
    pub const ALL: [Self; 6] =
        [Self::BaselineSetup, Self::Baseline, Self::Setup, Self::Child, Self::ProofSetup, Self::Proof];

    pub fn name(self) -> &'static str {
        match self {
            Self::BaselineSetup => "baseline-setup",
            Self::Baseline => "baseline",
            Self::Setup => "setup",
            Self::Child => "child",
            Self::ProofSetup => "proof-setup",
            Self::Proof => "proof",
        }
    }

    /// Whose grants it runs under.
    pub fn stage(self) -> Stage {
        match self {
            Self::BaselineSetup | Self::Setup | Self::ProofSetup => Stage::Setup,
            Self::Child => Stage::Child,
            Self::Baseline | Self::Proof => Stage::Proof,
        }
    }

    /// The run of `setup` that comes before it.
    pub(super) fn setup(self) -> Self {
        match self {
            Self::Baseline => Self::BaselineSetup,
            Self::Proof => Self::ProofSetup,
            _ => Self::Setup,
        }
    }
}

/// Why a run goes no further.
pub(super) enum Failure {
    /// What has been noted already decides the verdict.
    Stopped,
    /// The sandbox could not be built, and nothing ran in it.
    Sandbox(String),
    /// The program could not be started.
    Program(Error),
    Setup(Error),
    /// The agent's API turned its key down.
    Key(Error),
    Host(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Host(error)
    }
}

/// What all the steps of a run have in common.
pub(super) struct Launch<'a> {
    pub(super) runner: &'a Runner,
    pub(super) order: &'a Order<'a>,
    pub(super) sandbox: Sandbox,
    pub(super) scratch: &'a Path,
    pub(super) cancel: &'a Cancel,
    pub(super) observer: &'a dyn Observer,
}

impl Launch<'_> {
    pub(super) fn start(&self, step: Step) -> Result<Launcher> {
        Launcher::start(self.sandbox, self.order.job.network(step.stage()), &self.runner.store.staging())
    }

    /// Runs a step to its end. When this returns, its processes are dead. Its folders go before the
    /// next step begins. `meanwhile` is called as the sandbox is built, before its program starts.
    pub(super) fn run(
        &self,
        mut launcher: Launcher,
        step: Step,
        workspace: &Workspace<'_>,
        mut session: Option<&mut Session<'_>>,
        meanwhile: impl FnOnce() -> Result<()>,
    ) -> Result<(Phase, Option<Limit>), Failure> {
        let (job, id) = (self.order.job, self.order.ticket.run_id);
        let fresh = self.scratch.join("own");
        files::remove(&fresh).at("remove", &fresh)?;
        let gateway = self.gateway(&launcher, step.stage(), session.as_deref())?;
        let mut plan = self.plan(step, workspace, &fresh, gateway.as_ref().map(Gateway::port))?;
        if let Some(session) = &session {
            session.furnish(&mut plan.env, &fresh.join("home"), plan.gateway_port)?;
        }
        let terminal = (job.drives && step == Step::Child).then(Terminal::open).transpose()?;
        if let Some(terminal) = &terminal {
            launcher.attach(terminal)?;
            self.seat(&mut plan, terminal)?;
        }
        launcher.send(&plan);
        meanwhile()?;
        let mut writable = vec![self.scratch.to_owned(), workspace.folder().to_owned()];
        writable.dedup_by(|inner, outer| inner.starts_with(outer));
        writable
            .extend(job.reach(step.stage()).openings.iter().filter(|o| o.writable).map(|o| o.path.clone()));
        let mut logs = [Stream::Stdout, Stream::Stderr]
            .map(|stream| LogWriter::new(log_path(&self.runner.store, id, step, stream), plan.limits.output));

        self.observer.step(step);
        let started_at = Timestamp::now();
        let stop = session.as_deref().map_or(self.cancel, Session::stop).clone();
        let mut sink = |stream, bytes: &[u8]| {
            let shown = session.as_mut().map_or(bytes.into(), |session| session.hear(stream, bytes));
            if terminal.is_none() {
                self.observer.output(stream, &shown);
            }
            logs[stream as usize].write(bytes)
        };
        let report = job.secrets.filter(&mut sink, |output| match &terminal {
            None => launcher.run(&plan, &writable, &stop, output),
            // The filter holds back what may begin a secret, which would delay the echo of a key.
            Some(terminal) => terminal.relay(|| {
                launcher.run(&plan, &writable, &stop, &mut |stream, bytes| {
                    Terminal::show(bytes);
                    output(stream, bytes)
                })
            }),
        });
        let traffic = gateway.map(Gateway::stop).unwrap_or_default();
        let turns = session.and_then(|session| session.end(&traffic));
        if self.runner.store.is_nearly_full() {
            files::remove(&fresh).at("remove", &fresh)?;
        }
        let ended = match report? {
            Report::SetupFailed(why) => return Err(Failure::Sandbox(why)),
            Report::ExecFailed(errno) => {
                let cause = io::Error::from_raw_os_error(errno);
                let plain = Error::host(format!("cannot start {}: {cause}", plan.argv[0].display()));
                return Err(Failure::Program(
                    job.obstacle(step.stage(), workspace.originals()).unwrap_or(plain),
                ));
            }
            Report::Ended(ended) => ended,
        };
        let Ended { exit_code, signal, timed_out, limit, wall, cpu, peak_memory } = ended;
        let [stdout, stderr] = logs;
        let mut phase = Phase::default();
        (phase.exit_code, phase.signal, phase.timed_out) = (exit_code, signal, timed_out);
        (phase.started_at, phase.wall_ms, phase.cpu_ms) =
            (started_at, wall.as_millis() as u64, cpu.as_millis() as u64);
        (phase.peak_memory, phase.stdout, phase.stderr) = (peak_memory, stdout.finish()?, stderr.finish()?);
        [phase.reached, phase.refused] = [traffic.reached, traffic.refused]
            .map(|hosts| hosts.iter().map(|host| job.secrets.clean(host)).collect());
        if matches!(step.stage(), Stage::Proof) {
            let logs =
                [Stream::Stdout, Stream::Stderr].map(|stream| log_path(&self.runner.store, id, step, stream));
            phase.tests = crate::evidence::count_tests(&logs);
        }
        // These are a shell's words for "I could not start it".
        if matches!(exit_code, Some(126 | 127))
            && let Some(error) = job.closed_interpreter(step.stage(), workspace.originals())
        {
            return Err(Failure::Program(error));
        }
        Ok((phase, limit.or(turns)))
    }

    fn gateway(
        &self,
        launcher: &Launcher,
        stage: Stage,
        session: Option<&Session<'_>>,
    ) -> Result<Option<Gateway>> {
        let job = self.order.job;
        let mut allowed = Allowed { hosts: job.setting.policy.grants(stage).hosts, api: None };
        session.map(|session| session.allow(&mut allowed)).transpose()?;
        if job.network(stage) != Network::Gateway && allowed.api.is_none() {
            return Ok(None);
        }
        let stop = session.map(|session| session.stop().clone());
        let give_up = move || stop.iter().for_each(|stop| stop.cancel(Signal::TERM));
        launcher.listener()?.map(|listener| Gateway::start(listener, allowed, &job.host, give_up)).transpose()
    }

    fn plan(
        &self,
        step: Step,
        workspace: &Workspace<'_>,
        fresh: &Path,
        gateway: Option<u16>,
    ) -> Result<Plan> {
        let Order { job, ticket, .. } = self.order;
        let stage = step.stage();
        let own = Own::make(fresh, &job.setting.tools).at("make", fresh)?;
        let (places, grants, mounts) = self.view(stage, workspace, &own, fresh)?;
        let places = Places { gateway, ..places };
        let mut env = job.environment(stage, &places);
        let mut stdin = PathBuf::from("/dev/null");
        let argv = match (job.child.as_ref().filter(|_| step == Step::Child), job.command(stage)) {
            (Some(child), _) => {
                let prompt = self.order.prompt();
                fs::write(own.inbox.join(PROMPT_FILE), &prompt).cannot("write the prompt")?;
                let (argv, has_prompt) = child.argv(&prompt, job.record.model.as_deref());
                if child.is_agent && !has_prompt {
                    stdin = places.inbox.join(PROMPT_FILE);
                }
                let told: [(&str, Option<OsString>); 6] = [
                    ("TERRARIUM_RUN_ID", Some(ticket.run_id.to_string().into())),
                    ("TERRARIUM_TASK_FINGERPRINT", Some(ticket.task_fingerprint.to_string().into())),
                    ("TERRARIUM_NONCE", Some(ticket.nonce.as_str().into())),
                    ("TERRARIUM_PROMPT_FILE", Some(places.inbox.join(PROMPT_FILE).into())),
                    ("TERRARIUM_MODEL", job.record.model.clone().map(Into::into)),
                    ("TERRARIUM_MAX_TURNS", job.record.max_turns.map(|turns| turns.to_string().into())),
                ];
                env.extend(told.into_iter().filter_map(|(name, value)| Some((name.into(), value?))));
                env.extend(self.order.env.iter().cloned());
                argv
            }
            (None, Some(setup)) if matches!(stage, Stage::Setup) => shell::argv(setup),
            (None, proof) => proof.map(shell::proof_argv).unwrap_or_default(),
        };
        let Some((program, arguments)) = argv.split_first() else {
            return Err(Error::host(format!("the {} has no program", step.name())));
        };
        let timeout =
            if matches!(stage, Stage::Proof) { job.record.proof_timeout_ms } else { job.record.timeout_ms };
        Ok(Plan {
            sandbox: self.sandbox,
            argv: [job.relocate(program, &places.workspace)]
                .into_iter()
                .chain(arguments.iter().map(Into::into))
                .collect(),
            env: env.into_iter().collect(),
            cwd: places.workspace.into(),
            stdin: stdin.into(),
            on_terminal: false,
            staging: self.runner.store.staging().into(),
            hold: Some(self.runner.store.run_folder(ticket.run_id).into()),
            network: job.network(stage),
            gateway_port: gateway,
            shows_sockets: job.setting.policy.grants(stage).read.iter().any(|path| path.is_dir()),
            limits: job.setting.policy.limits,
            timeout: Duration::from_millis(timeout),
            grants,
            mounts,
        })
    }

    /// Where the program finds things, what it may touch, and what is mounted to make that so.
    fn view(
        &self,
        stage: Stage,
        workspace: &Workspace<'_>,
        own: &Own,
        fresh: &Path,
    ) -> Result<(Places, Vec<Grant>, Vec<Mount>)> {
        let (reach, git) = (self.order.job.reach(stage), self.order.snapshot.git.as_ref());
        let mounted = self.sandbox.tier == Tier::Namespaces;
        let seen =
            |inside: &str, outside: &Path| if mounted { PathBuf::from(inside) } else { outside.to_owned() };
        let fetched = self.scratch.join("fetched");
        let places = Places {
            gateway: None,
            fetched: seen("/run/terrarium/fetched", &fetched),
            workspace: workspace.path().to_owned(),
            home: seen("/run/terrarium/home", &own.home),
            tmp: seen("/tmp", &own.tmp),
            inbox: seen("/run/terrarium/bin", &own.inbox),
        };
        // With its own binary, a child can run tasks in turn.
        let binary = std::env::current_exe().ok().filter(|binary| binary.exists());
        let binary = binary.map(|binary| (seen("/run/terrarium/terrarium", &binary), binary));
        if let Some((seen, _)) = &binary {
            symlink(seen, own.inbox.join("terrarium")).cannot("link terrarium into the sandbox")?;
        }
        let mut shared = vec![
            (places.home.clone(), own.home.clone(), Access::Write),
            (places.tmp.clone(), own.tmp.clone(), Access::Write),
            (places.inbox.clone(), own.inbox.clone(), Access::Read),
        ];
        if self.order.job.private_caches().next().is_some() {
            // Each step follows a setup of its own, so the proof gets nothing that the child left here.
            if matches!(stage, Stage::Setup) {
                files::remove(&fetched).and_then(|()| fs::create_dir(&fetched)).at("empty", &fetched)?;
            }
            shared.push((places.fetched.clone(), fetched, Access::Write));
        }
        shared.extend(binary.map(|(seen, binary)| (seen, binary, Access::Read)));
        shared.extend(git.map(|git| (seen(GIT_OBJECTS, &git.objects), git.objects.clone(), Access::Read)));
        shared.extend(
            git.iter().flat_map(|git| &git.alternates).map(|path| (path.clone(), path.clone(), Access::Read)),
        );

        let mut grants: Vec<_> =
            reach.grants().chain([Grant::new(&places.workspace, Access::Write)]).collect();
        grants.extend(shared.iter().map(|(seen, _, access)| Grant::new(seen, *access)));
        let mut mounts = Vec::new();
        if mounted {
            mounts.extend(shared.iter().map(|(seen, path, access)| Mount::bind(path, seen, *access)));
            mounts.extend(reach.mounts(&places.workspace));
            mounts.extend(workspace.mounts(fresh)?);
        }
        Ok((places, grants, mounts))
    }
}

/// A step's own folders, as the host sees them.
struct Own {
    home: PathBuf,
    tmp: PathBuf,
    inbox: PathBuf,
}

impl Own {
    fn make(fresh: &Path, tools: &Tools) -> io::Result<Self> {
        let [home, tmp, inbox] = ["home", "tmp", "bin"].map(|name| fresh.join(name));
        [fresh, &home, &tmp, &inbox].into_iter().try_for_each(fs::create_dir)?;
        tools.home_files.iter().try_for_each(|(name, text)| fs::write(home.join(name), text))?;
        for (name, target) in &tools.home_links {
            let link = home.join(name);
            link.parent().map_or(Ok(()), fs::create_dir_all)?;
            symlink(target, link)?;
        }
        Ok(Self { home, tmp, inbox })
    }
}
