//! The process that starts the program, watches it, and kills all that it leaves behind.
//!
//! In the `namespaces` tier it is process 1 of the sandbox. In the portable tier it is a subreaper,
//! so that a descendant whose parent has gone becomes its child. It holds no key and no variable.

use std::{
    fs::File,
    io::{self, Read},
    net::{Ipv4Addr, TcpListener},
    os::{fd::AsFd, unix::net::UnixStream},
    process::exit,
    time::{Duration, Instant},
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    process::{
        DumpableBehavior, Pid, PidfdFlags, Signal, WaitOptions, WaitStatus, getpid, kill_process_group,
        pidfd_open, set_child_subreaper, set_dumpable_behavior, wait,
    },
};
use terrarium_receipt::record::{Limit, Tier};

use super::{
    Ended, Plan, Report, confine, namespaces,
    plan::{self, Step},
    processes::{self, Usage},
    sys::{self, Alone},
};

/// The `argv[0]` that makes the binary a supervisor.
pub(super) const NAME: &str = "terrarium-supervisor";
pub(super) const PORTABLE: &str = "portable";
pub(super) const OWN_NETWORK: &str = "namespaces";
pub(super) const GATEWAY: &str = "namespaces-with-gateway";
pub(super) const HOST_NETWORK: &str = "namespaces-with-host-network";

/// What the runner sends when the workspace is ready for the program.
pub(super) const GO: u8 = 0;

/// How long a program has to exit after the first signal.
const GRACE: Duration = Duration::from_secs(2);
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Becomes the supervisor, and never returns, if this process was started as one.
///
/// Every binary that runs tasks calls this first in its `main`.
pub fn supervise_if_asked() {
    let mut args = std::env::args_os();
    if args.next().is_none_or(|name| name != NAME) {
        return;
    }
    let mode = args.next().unwrap_or_default();
    let alone = Alone::begin().step("close inherited descriptors");
    let Ok(control) = io::stdin().as_fd().try_clone_to_owned().map(UnixStream::from) else { exit(1) };
    let mut entered = alone.and_then(|alone| match mode == PORTABLE {
        true => Ok(alone),
        false => namespaces::enter(&alone, mode != HOST_NETWORK).map(|()| alone),
    });
    if mode == GATEWAY {
        // A socket stays in the network that made it. Through this one the runner listens inside.
        let listen = |_| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).step("listen on loopback");
        let listener = entered.as_ref().map_err(Clone::clone).and_then(listen);
        let _ = plan::send_descriptor(&control, listener.as_ref().ok().map(AsFd::as_fd));
        entered = listener.and(entered);
    }
    let report = entered.and_then(|alone| {
        // A new store has no such folder yet.
        let begun = args.next().filter(|at| mode != PORTABLE && namespaces::begin_root(at.as_ref()).is_ok());
        // With no plan, the runner has no more use for us.
        let Ok(plan) = plan::receive::<Plan>(&control) else { exit(0) };
        if plan.sandbox.tier == Tier::Namespaces && begun.as_ref() != Some(&plan.staging) {
            namespaces::begin_root(plan.staging.as_ref())?;
        }
        supervise(&alone, &plan, &control)
    });
    let _ = plan::send(&control, &report.unwrap_or_else(Report::SetupFailed));
    exit(0)
}

fn supervise(alone: &Alone, plan: &Plan, control: &UnixStream) -> Result<Report, String> {
    let hold = plan.hold.as_ref().map(File::open).transpose().step("open the run's folder")?;
    hold.iter().try_for_each(File::lock_shared).step("lock the run's folder")?;
    if plan.sandbox.tier == Tier::Namespaces {
        namespaces::finish_root(plan)?;
    }
    set_child_subreaper(Some(getpid())).step("become a subreaper")?;
    set_dumpable_behavior(DumpableBehavior::NotDumpable).step("hide the supervisor's memory")?;

    // The pipe closes on `execve`, which tells a failure to start from the program's own exit.
    let (failure, failure_end) = io::pipe().step("make a pipe")?;
    let supervisor = getpid();
    let Some(program) = alone.fork().step("fork")? else {
        let _ = plan::send(&failure_end, &confine::exec(alone, plan, supervisor, control));
        exit(127)
    };
    drop(failure_end);
    let mut watch = Watch { plan, program, status: None, ended: Ended::default() };
    let failed = plan::receive::<Report>(&failure);
    let began = Instant::now();
    let watched = match failed {
        Ok(report) => Ok(Some(report)),
        Err(_) => watch.until_the_end(control, began).map(|()| None),
    };
    processes::kill_all(&mut |pid, status| watch.reaped(pid, status));
    Ok(watched?.unwrap_or_else(|| Report::Ended(watch.finish(began))))
}

struct Watch<'a> {
    plan: &'a Plan,
    program: Pid,
    status: Option<WaitStatus>,
    ended: Ended,
}

impl Watch<'_> {
    /// Returns when the program has exited, or when it is time to kill it.
    fn until_the_end(&mut self, mut control: &UnixStream, began: Instant) -> Result<(), String> {
        let exited = pidfd_open(self.program, PidfdFlags::empty()).step("watch the program")?;
        let mut deadline = began + self.plan.timeout;
        let mut next_sample = began + SHORTEST_PAUSE;
        let mut stopping = false;
        loop {
            let pause = deadline.min(next_sample).saturating_duration_since(Instant::now());
            let mut fds = [PollFd::new(&control, PollFlags::IN), PollFd::new(&exited, PollFlags::IN)];
            let _ = poll(&mut fds, Timespec::try_from(pause).ok().as_ref());
            let asked = !fds[0].revents().is_empty();
            let others_live = self.reap();
            let now = Instant::now();
            if others_live && (now >= next_sample || self.status.is_some()) {
                self.sample();
                next_sample = now + (now.elapsed() * 100).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            }
            if self.status.is_some() || self.ended.limit.is_some() || (stopping && now >= deadline) {
                return Ok(());
            }
            let signal = if asked {
                let mut number = [0];
                match control.read(&mut number).map(|read| (read, Signal::from_named_raw(number[0].into()))) {
                    Ok((1, Some(signal))) if signal != Signal::KILL => signal,
                    // The runner wants it killed, or is dead.
                    _ => return Ok(()),
                }
            } else if now >= deadline {
                self.ended.timed_out = true;
                Signal::TERM
            } else {
                continue;
            };
            // The program is not reaped yet, so its group's id cannot have gone to another.
            let _ = kill_process_group(self.program, signal);
            if !stopping {
                (stopping, deadline) = (true, now + GRACE);
            }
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
        // These two catch what began and ended between two samples.
        let spike = (largest > self.plan.limits.memory).then_some(Limit::Memory);
        let huge_file = (signal == Some(Signal::XFSZ.as_raw())).then_some(Limit::Disk);
        Ended {
            exit_code: self.status.and_then(WaitStatus::exit_status),
            signal,
            timed_out: self.ended.timed_out,
            limit: self.ended.limit.or(spike).or(huge_file),
            wall: began.elapsed(),
            cpu,
            peak_memory: self.ended.peak_memory.max(largest),
        }
    }
}
