//! A throw-away store and project, and the things for a probe to aim at.

use std::{
    fs::{self, File, Permissions},
    net::{Ipv4Addr, TcpListener},
    os::{
        fd::AsRawFd,
        linux::net::SocketAddrExt,
        unix::{
            fs::PermissionsExt,
            net::{SocketAddr, UnixListener},
        },
    },
    path::{Path, PathBuf},
    process::{Child, Stdio},
};

use tempfile::{TempDir, TempPath};
use terrarium_policies::Host;
use terrarium_receipt::{Digest, RunResult, Verdict, record::Tier};

use super::probe::{FILE, LIMITS, Probe, SOCKET, Targets};
use crate::{
    Cancel, Context, Error, Result,
    base::{
        progress::{Stream, Unobserved},
        step::Step,
    },
    host::launcher::TierChoice,
    job::{Job, Options, TaskSource},
    run::{Order, Runner, log_path, log_tail},
    spec::task::Task,
};

pub(super) struct Lab<'a> {
    pub(super) targets: Targets,
    runner: Runner,
    cancel: &'a Cancel,
    process: Child,
    /// Inside another sandbox some cannot be made. Attempts on those fail outside too, and count for nothing.
    _listeners: (Option<TcpListener>, [Option<UnixListener>; 2]),
    root: TempDir,
}

impl<'a> Lab<'a> {
    pub(super) fn build(host: &Host, cancel: &'a Cancel) -> Result<Self> {
        let temp = std::env::temp_dir();
        let mut builder = tempfile::Builder::new();
        builder.prefix("terrarium-doctor-").permissions(Permissions::from_mode(0o700));
        let root = (temp.canonicalize().and_then(|temp| builder.tempdir_in(temp)))
            .at("make a folder for the trials in", &temp)
            .map_err(|error| error.hint("set TMPDIR to a folder that you can write"))?;
        let at = |name: &str| root.path().join(name);
        let outside = at("outside");
        let furnish = || {
            ["project", "home", "outside", "locks"]
                .into_iter()
                .try_for_each(|name| fs::create_dir(at(name)))?;
            fs::write(at("policy.toml"), format!("[files]\nread = 'locks'\n[limits]\n{LIMITS}\n"))?;
            fs::write(outside.join(FILE), "outside\n")?;
            File::open(&outside)
        };
        let folder = furnish().at("write in", root.path())?;

        // Of the user's settings, only the depth decides whether a run can start.
        let mut vars = host.vars.clone();
        vars.retain(|name, _| name == "TERRARIUM_DEPTH");
        vars.insert("TERRARIUM_HOME".into(), at("store").into());
        let runner = Runner::open(Host { home: Some(at("home")), vars })?;

        let not_bound = |error: &std::io::Error| tracing::warn!("a probe will have no listener: {error}");
        let tcp = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).inspect_err(not_bound).ok();
        let by_path = UnixListener::bind(format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()))
            .inspect_err(not_bound)
            .ok();
        let folder = text(&outside)?;
        let name = format!("terrarium-doctor-{}", Digest::of(&folder).short());
        let by_name = SocketAddr::from_abstract_name(&name)
            .and_then(|at| UnixListener::bind_addr(&at))
            .inspect_err(not_bound)
            .ok();
        let process =
            Probe::Idle.command().stdin(Stdio::piped()).spawn().cannot("start a process to aim at")?;
        let targets = Targets {
            folder,
            port: tcp.as_ref().and_then(|tcp| tcp.local_addr().ok()).map(|address| address.port()),
            abstract_name: by_name.as_ref().map(|_| name),
            process: rustix::process::Pid::from_child(&process).as_raw_pid(),
        };
        Ok(Self { targets, runner, cancel, process, _listeners: (tcp, [by_path, by_name]), root })
    }

    pub(super) fn staging(&self) -> PathBuf {
        self.runner.store.staging()
    }

    /// A new file that a probe can open, in a sandbox too.
    pub(super) fn lock_file(&self) -> Result<TempPath> {
        let file = tempfile::NamedTempFile::new_in(self.root.path().join("locks"));
        Ok(file.at("write in", self.root.path())?.into_temp_path())
    }

    /// What `probe` prints with no sandbox around it.
    pub(super) fn run_bare(&self, probe: &Probe) -> Result<String> {
        let output = probe.command().env("TMPDIR", self.root.path()).stdout(Stdio::piped()).output();
        Ok(String::from_utf8_lossy(&output.cannot("start a probe")?.stdout).into_owned())
    }

    /// Runs `probe` as `terrarium run -- CMD` would. Gives the result, and what it printed.
    pub(super) fn run(&self, probe: &Probe, tier: Tier) -> Result<(RunResult, String)> {
        let Self { runner, cancel, .. } = self;
        let argv: Vec<_> = std::iter::once("terrarium".to_owned()).chain(probe.arguments()).collect();
        let options = Options {
            cwd: self.root.path().to_owned(),
            source: Some("project".into()),
            policy: Some("./policy.toml".to_owned()),
            timeout: Some(std::time::Duration::from_secs(60)),
            tier: TierChoice::Only(tier),
            ..Options::default()
        };
        let given = TaskSource { task: Task::one_off(&argv)?, path: None };
        let job = Job::prepare(given, &options, &runner.store, &runner.host)?;
        let snapshot = runner.snapshot(&job, cancel, &Unobserved)?;
        let result = runner.begin(Order::new(&job, &snapshot)?)?.finish(cancel, &Unobserved)?.result;
        let log = |stream| log_tail(&log_path(&runner.store, result.run_id, Step::Child, stream));
        if result.verdict != Verdict::Passed && result.limit.is_none() {
            let message = format!("a trial run failed: {} {}", result.detail, log(Stream::Stderr));
            return Err(Error::host(message.trim_end()));
        }
        let printed = log(Stream::Stdout);
        Ok((result, printed))
    }
}

impl Drop for Lab<'_> {
    fn drop(&mut self) {
        // This closes its standard input, at which it exits.
        let _ = self.process.wait();
    }
}

pub(super) fn text(path: &Path) -> Result<String> {
    let unfit =
        || Error::host(format!("{} is not UTF-8", path.display())).hint("set TMPDIR to another folder");
    path.to_str().map(str::to_owned).ok_or_else(unfit)
}
