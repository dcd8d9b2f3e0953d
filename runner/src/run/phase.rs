//! One program in one fresh sandbox, with a HOME and a TMPDIR that no other has seen.

use std::{io, path::Path};

use jiff::Timestamp;
use rustix::process::Signal;
use terrarium_policies::Stage;
use terrarium_receipt::record::{Limit, Phase};

use super::{Observer, Order, Runner, Step, Stream, log::LogWriter, log_path};
use crate::{
    Cancel, Context, Error, Result,
    base::files,
    host::{
        gateway::{Allowed, Gateway},
        launcher::{Launcher, Sandbox, Terminal},
        workspace::Workspace,
    },
    spec::agent::Session,
};
use terrarium_sandbox::{Ended, Network, Report};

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
        writable.extend(
            job.fs_access(step.stage()).openings.iter().filter(|o| o.writable).map(|o| o.path.clone()),
        );
        let mut logs = [Stream::Stdout, Stream::Stderr].map(|stream| {
            LogWriter::new(log_path(&self.runner.store, id, step, stream), job.setting.policy.limits.output)
        });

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
                    job.exec_diagnosis(step.stage(), workspace.originals()).unwrap_or(plain),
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
            phase.tests = crate::proof::evidence::count_tests(&logs);
        }
        // These are a shell's words for "I could not start it".
        if matches!(exit_code, Some(126 | 127))
            && let Some(error) = job.closed_interpreter(step.stage(), workspace.originals())
        {
            return Err(Failure::Program(error));
        }
        let limit = limit.map(|limit| match limit {
            terrarium_sandbox::Limit::Memory => Limit::Memory,
            terrarium_sandbox::Limit::Processes => Limit::Processes,
            terrarium_sandbox::Limit::Disk => Limit::Disk,
        });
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
}
