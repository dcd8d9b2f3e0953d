//! The process that starts the program, watches it, and kills all that it leaves behind.
//!
//! In the `namespaces` tier it is process 1 of the sandbox. In the portable tier it is a subreaper,
//! so that a descendant whose parent has gone becomes its child. It holds no key and no variable.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, Read},
    net::TcpListener,
    os::{fd::AsFd, unix::net::UnixStream},
    process::exit,
    time::{Duration, Instant},
};

use crate::{
    Ended, Plan, Report, Tier,
    broker::Broker,
    confine,
    error::Context,
    namespaces,
    processes::{self, Usage},
    protocol::{self, Mode},
    sys::{self, SingleThreaded},
};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    process::{
        DumpableBehavior, Pid, PidfdFlags, Signal, WaitOptions, WaitStatus, getpid, kill_process_group,
        pidfd_open, set_child_subreaper, set_dumpable_behavior, wait,
    },
};

/// How long a program has to exit after the first signal.
const GRACE: Duration = Duration::from_secs(2);
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Becomes the supervisor, and never returns, if this process was started as one.
///
/// Every binary that runs tasks calls this first in its `main`.
pub fn supervise_if_asked() {
    let mut args = std::env::args_os();
    if args.next().is_none_or(|name| name != protocol::NAME) {
        return;
    }
    let Some(mode) = args.next().and_then(|name| Mode::from_name(&name)) else { exit(1) };
    let forwarded = protocol::parse_ports(&args.next().unwrap_or_default());
    let staging = args.next();
    let single_threaded = SingleThreaded::begin().cannot("close inherited descriptors");
    let Ok(control) = io::stdin().as_fd().try_clone_to_owned().map(UnixStream::from) else { exit(1) };

    let mut entered = single_threaded.and_then(|single_threaded| enter_namespaces(single_threaded, mode));
    if mode == Mode::Gateway {
        entered = send_listeners(entered, &forwarded, &control);
    }
    let report = entered.and_then(|single_threaded| {
        let plan = await_plan(mode, staging, &control)?;
        supervise(&single_threaded, &plan, &control)
    });
    // If this fails, the runner is dead and there is nobody to tell.
    let _ = protocol::send(&control, &report.unwrap_or_else(Report::SetupFailed));
    exit(0)
}

fn enter_namespaces(single_threaded: SingleThreaded, mode: Mode) -> Result<SingleThreaded, String> {
    if mode != Mode::Portable {
        namespaces::enter(&single_threaded, mode != Mode::HostNetwork)?;
    }
    Ok(single_threaded)
}

/// Gives the runner sockets that listen inside, as a socket stays in the network that made it.
///
/// The runner waits for these messages, so they are also sent, without a socket, after a failure.
fn send_listeners<T>(
    mut entered: Result<T, String>,
    forwarded: &[u16],
    control: &UnixStream,
) -> Result<T, String> {
    for address in protocol::listening_addresses(forwarded) {
        let listener = entered.is_ok().then(|| TcpListener::bind(address));
        let _ = protocol::send_descriptor(control, listener.iter().flatten().next().map(AsFd::as_fd));
        // A kernel may have no IPv6.
        if let Some(Err(error)) = listener.filter(|_| address.is_ipv4()) {
            entered = Err(format!("cannot listen on {address}: {error}"));
        }
    }
    entered
}

/// Waits for the plan, and meanwhile begins the sandbox's root on the folder that the runner expects to use.
fn await_plan(mode: Mode, expected_staging: Option<OsString>, control: &UnixStream) -> Result<Plan, String> {
    let mut root_begun_at = None;
    if mode != Mode::Portable
        && let Some(staging) = expected_staging
    {
        // This fails in a new store, which has no such folder yet.
        root_begun_at = namespaces::begin_root(staging.as_ref()).ok().map(|()| staging);
    }
    // A runner that sends no plan has no more use for this supervisor.
    let Ok(plan) = protocol::receive::<Plan>(control) else { exit(0) };
    if plan.confinement.tier == Tier::Namespaces && root_begun_at.as_ref() != Some(&plan.staging) {
        namespaces::begin_root(plan.staging.as_ref())?;
    }
    Ok(plan)
}

fn supervise(single_threaded: &SingleThreaded, plan: &Plan, control: &UnixStream) -> Result<Report, String> {
    let hold = plan.hold.as_ref().map(File::open).transpose().cannot("open the run's folder")?;
    hold.iter().try_for_each(File::lock_shared).cannot("lock the run's folder")?;
    if plan.confinement.tier == Tier::Namespaces {
        namespaces::finish_root(plan)?;
    }
    set_child_subreaper(Some(getpid())).cannot("become a subreaper")?;
    set_dumpable_behavior(DumpableBehavior::NotDumpable).cannot("hide the supervisor's memory")?;

    // The pipe closes on `execve`, which tells a failure to start from the program's own exit.
    let (failure, failure_end) = io::pipe().cannot("make a pipe")?;
    let (from_the_program, to_the_broker) = UnixStream::pair().cannot("make a socket pair")?;
    let supervisor = getpid();
    let Some(program) = single_threaded.fork().cannot("fork")? else {
        let failed = confine::exec(single_threaded, plan, supervisor, control, to_the_broker);
        let _ = protocol::send(&failure_end, &failed);
        exit(127)
    };
    drop((failure_end, to_the_broker));
    let mut monitor = Monitor { plan, program, status: None, ended: Ended::default() };
    let listener = protocol::receive_descriptor(from_the_program);
    // It is dropped only once every process is dead.
    let mut broker = listener.map(|listener| Broker::new(single_threaded, plan, listener)).transpose();
    if let Ok(Some(broker)) = &broker
        && plan.traces
    {
        broker.let_the_program_start(&failure);
    }
    let failed = protocol::receive::<Report>(&failure);
    let began = Instant::now();
    let watched = match failed {
        Ok(report) => Ok(Some(report)),
        Err(_) => match &mut broker {
            Ok(broker) => monitor.until_the_end(control, broker.as_mut(), began).map(|()| None),
            Err(why) => Err(why.clone()),
        },
    };
    processes::kill_all(&mut |pid, status| monitor.reaped(pid, status));
    let trace = broker.ok().flatten().and_then(Broker::into_trace);
    Ok(watched?.unwrap_or_else(|| Report::Ended(Ended { trace, ..monitor.finish(began) })))
}

struct Monitor<'a> {
    plan: &'a Plan,
    program: Pid,
    status: Option<WaitStatus>,
    ended: Ended,
}

impl Monitor<'_> {
    /// Returns when the program has exited, or when it is time to kill it.
    fn until_the_end(
        &mut self,
        mut control: &UnixStream,
        mut broker: Option<&mut Broker<'_>>,
        began: Instant,
    ) -> Result<(), String> {
        let exited = pidfd_open(self.program, PidfdFlags::empty()).cannot("watch the program")?;
        let mut next_sample = began + SHORTEST_PAUSE;
        let mut kill_at: Option<Instant> = None;
        loop {
            let pause =
                kill_at.unwrap_or(next_sample).min(next_sample).saturating_duration_since(Instant::now());
            let mut fds = vec![PollFd::new(&control, PollFlags::IN), PollFd::new(&exited, PollFlags::IN)];
            fds.extend(broker.as_deref().map(|broker| PollFd::new(broker, PollFlags::IN)));
            let pause =
                broker.as_deref().and_then(Broker::time_to_next_retry).map_or(pause, |time| time.min(pause));
            let _ = poll(&mut fds, Timespec::try_from(pause).ok().as_ref());
            let asked = !fds[0].revents().is_empty();
            let has_a_call = fds.get(2).is_some_and(|listener| listener.revents().contains(PollFlags::IN));
            if let Some(broker) = &mut broker {
                broker.serve(has_a_call);
            }
            let others_live = self.reap();
            let now = Instant::now();
            if others_live && (now >= next_sample || self.status.is_some()) {
                self.sample();
                next_sample = now + (now.elapsed() * 100).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            }
            if self.status.is_some() || self.ended.limit.is_some() || kill_at.is_some_and(|time| now >= time)
            {
                return Ok(());
            }
            if !asked {
                continue;
            }
            let mut number = [0];
            let signal = match control
                .read(&mut number)
                .map(|read| (read, Signal::from_named_raw(number[0].into())))
            {
                Ok((1, Some(signal))) if signal != Signal::KILL => signal,
                Ok((1, _)) if number == [protocol::TIME_IS_UP] => {
                    self.ended.timed_out = true;
                    Signal::TERM
                }
                // The runner wants it killed, or is dead.
                _ => return Ok(()),
            };
            // The program is not reaped yet, so its group's id cannot have gone to another.
            let _ = kill_process_group(self.program, signal);
            kill_at.get_or_insert(now + GRACE);
        }
    }

    /// Reaps those that have exited, and says whether any child is left.
    fn reap(&mut self) -> bool {
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) => self.reaped(pid, status),
                other => return other.is_ok(),
            }
        }
    }

    fn reaped(&mut self, pid: Pid, status: WaitStatus) {
        if pid == self.program {
            self.status.get_or_insert(status);
        }
    }

    fn sample(&mut self) {
        let usage = Usage::measure(self.plan);
        self.ended.peak_memory = self.ended.peak_memory.max(usage.memory);
        self.ended.limit = self.ended.limit.or(usage.exceeds(&self.plan.limits));
    }

    fn finish(self, began: Instant) -> Ended {
        let (cpu, largest) = sys::reaped_usage();
        let signal = self.status.and_then(WaitStatus::terminating_signal);
        Ended {
            exit_code: self.status.and_then(WaitStatus::exit_status),
            signal,
            timed_out: self.ended.timed_out,
            limit: self.ended.limit,
            wall: began.elapsed(),
            cpu,
            peak_memory: self.ended.peak_memory.max(largest),
            trace: None,
        }
    }
}
