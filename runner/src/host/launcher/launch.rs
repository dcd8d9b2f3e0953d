//! The runner's side of a sandbox: start the supervisor, pass on the output, wait for its report.

use std::{
    io::{self, Read, Write},
    net::{Ipv4Addr, TcpListener},
    os::{
        fd::OwnedFd,
        unix::{net::UnixStream, process::CommandExt},
    },
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::Mutex,
    thread::{self, JoinHandle},
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
    process::Signal,
};
use terrarium_policies::Host;
use terrarium_receipt::record::Tier;
use terrarium_sandbox::{
    Network, Plan, Report,
    protocol::{self, Mode},
};

use super::{Sandbox, Terminal, TierChoice, disk::DiskWatch};
use crate::{
    Cancel, Context, Error, Result,
    base::{awake::AwakeClock, log::OrLog, progress::Stream},
    store::Store,
};

/// Supervisors that have reported. Tearing namespaces down is slow, and no run waits for that.
static EXITING: Mutex<Vec<Child>> = Mutex::new(Vec::new());

/// A supervisor that was started before anyone knew its plan.
static SPARE: Mutex<Option<JoinHandle<Result<Launcher>>>> = Mutex::new(None);

/// What a program's standard output is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stdout {
    Pipe,
    /// No other process can write to this through `/proc/PID/fd`, and the program cannot open `/dev/stdout`.
    Socket,
}

impl Stdout {
    /// The end to read, and the program's.
    fn open(self) -> io::Result<(io::PipeReader, OwnedFd)> {
        match self {
            Self::Pipe => io::pipe().map(|(ours, theirs)| (ours, theirs.into())),
            Self::Socket => {
                UnixStream::pair().map(|(ours, theirs)| (OwnedFd::from(ours).into(), theirs.into()))
            }
        }
    }
}

/// A supervisor that waits for its plan. Started early, it gets ready while the workspace is made.
pub(crate) struct Launcher {
    supervisor: Option<Child>,
    mode: Mode,
    control: UnixStream,
    pipes: Vec<(Stream, io::PipeReader)>,
}

/// Starts the supervisor that the next run will most likely want, so that it loads and makes its
/// namespaces on another core while this one reads the task. If it is not wanted, it exits.
pub fn warm_up(choice: TierChoice, host: &Host) {
    let mode = if choice == TierChoice::Only(Tier::Portable) { Mode::Portable } else { Mode::OwnNetwork };
    if let Ok(mut spare) = SPARE.lock() {
        let staging = Store::expected_staging(host);
        let start = move || {
            let launcher = Launcher::spawn(mode, &[], staging, Stdout::Pipe);
            if mode == Mode::Portable {
                // Its answer is remembered.
                terrarium_sandbox::brokering();
            }
            launcher
        };
        *spare = thread::Builder::new().spawn(start).ok();
    }
}

impl Launcher {
    pub(crate) fn start(
        sandbox: Sandbox,
        network: Network,
        forwarded: &[u16],
        staging: &Path,
        stdout: Stdout,
    ) -> Result<Self> {
        let mode = match (sandbox.tier, network) {
            (Tier::Namespaces, Network::Host) => Mode::HostNetwork,
            (Tier::Namespaces, Network::Gateway) => Mode::Gateway,
            (Tier::Namespaces, _) => Mode::OwnNetwork,
            _ => Mode::Portable,
        };
        let spare = SPARE.lock().ok().and_then(|mut spare| spare.take()?.join().ok()?.ok());
        spare
            .filter(|spare| spare.mode == mode && stdout == Stdout::Pipe)
            .map_or_else(|| Self::spawn(mode, forwarded, Some(staging.to_owned()), stdout), Ok)
    }

    fn spawn(mode: Mode, forwarded: &[u16], staging: Option<PathBuf>, stdout: Stdout) -> Result<Self> {
        let start = || -> io::Result<Self> {
            let (control, theirs) = UnixStream::pair()?;
            let (stdout, stdout_end) = stdout.open()?;
            let (stderr, stderr_end) = io::pipe()?;
            // In a group of its own, so that Ctrl-C reaches the runner alone.
            let supervisor = Command::new("/proc/self/exe")
                .arg0(protocol::NAME)
                .arg(mode.name())
                .arg(protocol::ports_argument(forwarded))
                .args(staging)
                .env_clear()
                .process_group(0)
                .stdin(Stdio::from(OwnedFd::from(theirs)))
                .stdout(stdout_end)
                .stderr(stderr_end)
                .spawn()?;
            let pipes = vec![(Stream::Stdout, stdout), (Stream::Stderr, stderr)];
            Ok(Self { supervisor: Some(supervisor), mode, control, pipes })
        };
        start().cannot("start the sandbox's supervisor")
    }

    /// The listener for the gateway, and those for the `forwarded` ports, on the loopback that the program will see.
    ///
    /// A sandbox that was started for a gateway must be asked for them, once. If there are none, the report will say why.
    pub(crate) fn listeners(&self, forwarded: &[u16]) -> Result<Option<(TcpListener, Vec<TcpListener>)>> {
        if self.mode != Mode::Gateway {
            // That loopback is the host's, where the forwarded ports are already.
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).cannot("listen on loopback")?;
            return Ok(Some((listener, Vec::new())));
        }
        let receive = |_| protocol::receive_descriptor(&self.control).map(TcpListener::from);
        let mut received: Vec<_> = protocol::listening_addresses(forwarded).map(receive).collect();
        let gateway = received.pop().flatten();
        Ok(gateway.map(|gateway| (gateway, received.into_iter().flatten().collect())))
    }

    /// Reads the program's standard output from `terminal`, and not from a pipe.
    pub(crate) fn attach(&mut self, terminal: &Terminal) -> Result<()> {
        self.pipes.retain(|(stream, _)| *stream != Stream::Stdout);
        self.pipes.push((Stream::Stdout, OwnedFd::from(terminal.output()?).into()));
        Ok(())
    }

    /// Has the sandbox built. Its program waits for [`run`](Self::run).
    pub(crate) fn send(&self, plan: &Plan) {
        // If the supervisor has given up already, its report will say why.
        protocol::send(&self.control, plan).or_log("send the plan to a supervisor");
    }

    /// Runs the `plan` that was sent to its end. `writable` are the host's folders in which it can use disk.
    ///
    /// If `output` fails, the program is killed, and the error is given once it is dead.
    pub(crate) fn run(
        mut self,
        plan: &Plan,
        writable: &[PathBuf],
        cancel: &Cancel,
        output: &mut dyn FnMut(Stream, &[u8]) -> Result<()>,
    ) -> Result<Report> {
        let mut disk = DiskWatch::new(writable, plan.limits.disk);
        let _ = (&self.control).write_all(&[protocol::GO]);
        let mut clock = AwakeClock::start();
        let (mut is_stopping, mut cancelled, mut failure) = (false, false, None);
        loop {
            // A cancel stays readable, so it is waited for only until it has been passed on.
            let awaited_cancel = if cancelled { None } else { Some(cancel) };
            let (reported, readable) = self.wait(awaited_cancel, &disk)?;
            for stream in readable {
                let passed_on = self.pass_on(stream, output);
                if let Err(error) = passed_on
                    && failure.is_none()
                {
                    failure = Some(error);
                    self.signal(Signal::KILL);
                }
            }
            if reported {
                break;
            }
            if !cancelled && let Some(signal) = cancel.signal() {
                cancelled = true;
                is_stopping = true;
                self.signal(signal);
            }
            clock.tick();
            if !is_stopping && clock.elapsed() >= plan.timeout {
                is_stopping = true;
                let _ = (&self.control).write_all(&[protocol::TIME_IS_UP]);
            }
            if disk.is_exceeded() {
                self.signal(Signal::KILL);
            }
        }
        let mut report = protocol::receive(&self.control).map_err(|_| {
            Error::host("the sandbox's supervisor died without a report").hint("something outside killed it")
        })?;
        for (_, pipe) in &self.pipes {
            rustix::io::ioctl_fionbio(pipe, true).cannot("read the program's output")?;
        }
        for stream in [Stream::Stdout, Stream::Stderr] {
            while self.pass_on(stream, output)? {}
        }
        if let Report::Ended(ended) = &mut report {
            ended.limit = ended.limit.or(disk.finish(ended.wall));
        }
        failure.map_or(Ok(report), Err)
    }

    /// Sleeps until there is something to do. Gives whether the report is in, and what can be read.
    fn wait(&self, cancel: Option<&Cancel>, disk: &DiskWatch) -> Result<(bool, Vec<Stream>)> {
        let mut fds = vec![PollFd::new(&self.control, PollFlags::IN)];
        fds.extend(self.pipes.iter().map(|(_, pipe)| PollFd::new(pipe, PollFlags::IN)));
        fds.extend(
            cancel
                .iter()
                .flat_map(|cancel| cancel.fds())
                .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)),
        );
        match poll(&mut fds, Timespec::try_from(disk.time_to_next_poll()).ok().as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error).cannot("wait for the sandbox"),
        }
        let ready = |fd: &PollFd<'_>| !fd.revents().is_empty();
        let streams = self.pipes.iter().zip(&fds[1..]).filter(|(_, fd)| ready(fd));
        Ok((ready(&fds[0]), streams.map(|((stream, _), _)| *stream).collect()))
    }

    /// Passes on one read's worth of `stream`, and says whether there may be more.
    fn pass_on(
        &mut self,
        stream: Stream,
        output: &mut dyn FnMut(Stream, &[u8]) -> Result<()>,
    ) -> Result<bool> {
        let Some(at) = self.pipes.iter().position(|(open, _)| *open == stream) else { return Ok(false) };
        let mut buffer = [0; 64 << 10];
        match self.pipes[at].1.read(&mut buffer) {
            Ok(length @ 1..) => output(stream, &buffer[..length]).map(|()| true),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(true),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(false),
            Ok(0) | Err(_) => {
                self.pipes.remove(at);
                Ok(false)
            }
        }
    }

    /// Asks the supervisor to stop the program, beginning with `signal`.
    fn signal(&self, signal: Signal) {
        let _ = (&self.control).write_all(&[signal.as_raw() as u8]);
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        if let Ok(mut exiting) = EXITING.lock() {
            exiting.retain_mut(|supervisor| matches!(supervisor.try_wait(), Ok(None)));
            exiting.extend(self.supervisor.take());
        }
    }
}
