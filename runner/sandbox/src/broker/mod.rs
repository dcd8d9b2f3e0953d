//! The portable tier's broker: the supervisor makes, on the program's behalf, the calls that Landlock cannot judge.
//!
//! That gives the program a loopback of its own, and keeps it from the metadata of files outside its write grants.
//! In either tier, the same way also serves to [trace](tracer) a program.
//!
//! Another thread can change a call's memory and descriptors while it waits. So each argument is read once, and the
//! supervisor then checks and uses its own copy. A call is left to the kernel only where it is safe with any arguments.

mod address;
mod caller;
mod datagrams;
mod listeners;
mod metadata;
mod sockets;
mod tracer;
mod writable;

use std::{
    fs,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::OnceLock,
    thread,
    time::Duration,
};

use caller::Caller;
pub(crate) use metadata::METADATA_CALLS;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
    process::{Resource, Rlimit, getrlimit, setrlimit},
    thread::set_no_new_privs,
};
use sockets::Sockets;
use tracer::Tracer;
pub(crate) use tracer::traced_calls;
use writable::Writable;

use crate::{
    Brokering, Plan, Trace, confine,
    error::Context,
    processes, seccomp,
    sys::{Alarm, Listener, Notification, Reply, SingleThreaded},
};

/// Whether a supervisor that this process starts can be a broker.
pub fn brokering() -> Brokering {
    static FOUND: OnceLock<Brokering> = OnceLock::new();
    *FOUND.get_or_init(|| {
        // A filter stays on its thread for good, so a thread is made for the trial.
        let trial = thread::Builder::new().spawn(try_a_listener).ok().and_then(|thread| thread.join().ok());
        trial.unwrap_or(Brokering::Taken)
    })
}

fn try_a_listener() -> Brokering {
    let listener =
        set_no_new_privs(true).map_err(Into::into).and_then(|()| Listener::install(&seccomp::allow_all()));
    // From 2 on, Yama lets no process read the memory of its children.
    let yama = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let can_read_memory = ["", "0", "1"].contains(&yama.trim());
    match listener {
        Ok(listener) if can_read_memory && listener.can_reply_with_a_descriptor() => Brokering::On,
        Err(error) if error.raw_os_error() == Some(libc::EBUSY) => Brokering::Taken,
        _ => Brokering::Off,
    }
}

pub(crate) struct Broker<'a> {
    listener: Listener,
    writable: Writable,
    sockets: Sockets<'a>,
    tracer: Option<Tracer>,
    /// Whether it makes any call itself, and does not only trace.
    makes_calls: bool,
}

impl<'a> Broker<'a> {
    /// The program has been forked, so none of this reaches it.
    pub(crate) fn new(
        single_threaded: &SingleThreaded,
        plan: &'a Plan,
        listener: OwnedFd,
    ) -> Result<Self, String> {
        let makes_calls = plan.confinement.brokering == Brokering::On;
        if makes_calls {
            // A call that is made here must have no more rights than it would have had there.
            confine::drop_capabilities()?;
        }
        let most = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).cannot("raise a limit")?;
        let alarm = Alarm::install(single_threaded).cannot("handle SIGALRM")?;
        let sockets = Sockets::new(plan, alarm).cannot("watch the program's sockets")?;
        let tracer = plan.traces.then(|| Tracer::new(plan));
        Ok(Self {
            listener: Listener::of(listener),
            writable: Writable::of(plan),
            sockets,
            tracer,
            makes_calls,
        })
    }

    /// Lets through the calls that start a traced program, until `has_started` can be read.
    pub(crate) fn let_the_program_start(&self, has_started: impl AsFd) {
        const NOW: Timespec = Timespec { tv_sec: 0, tv_nsec: 0 };
        loop {
            let mut fds = [PollFd::new(&has_started, PollFlags::IN), PollFd::new(self, PollFlags::IN)];
            let _ = poll(&mut fds, None);
            if !fds[0].revents().is_empty() {
                return;
            }
            // `poll` may have looked at the pipe a moment before the program began.
            let is_starting = || poll(&mut [PollFd::new(&has_started, PollFlags::IN)], Some(&NOW)) == Ok(0);
            if fds[1].revents().contains(PollFlags::IN)
                && is_starting()
                && let Some(notification) = self.listener.receive()
            {
                self.listener.reply(&notification, Reply::Continue);
            }
        }
    }

    pub(crate) fn into_trace(self) -> Option<Trace> {
        self.tracer?.finish()
    }

    /// How soon [`serve`](Self::serve) must be called, even if no call arrives.
    pub(crate) fn time_to_next_retry(&self) -> Option<Duration> {
        self.sockets.time_to_next_retry()
    }

    /// Answers one call if it `has_a_call`, and goes on with the connections that had to wait. It waits for no socket.
    pub(crate) fn serve(&mut self, has_a_call: bool) {
        if has_a_call && let Some(notification) = self.listener.receive() {
            let reply = self.answer(&notification).unwrap_or_else(|error| Some(Reply::Done(Err(error))));
            if let Some(reply) = reply {
                self.listener.reply(&notification, reply);
            }
        }
        self.sockets.retry(&self.listener);
    }

    /// There is no reply if one has been given already, or is to be given later.
    fn answer(&mut self, notification: &Notification) -> Result<Option<Reply>, Errno> {
        let caller = || Caller::of(notification, &self.listener);
        if let Some(tracer) = &mut self.tracer
            && tracer::is_traced(notification.call)
        {
            tracer.note(notification, &caller()?);
            if !(self.makes_calls && METADATA_CALLS.contains(&notification.call)) {
                return Ok(Some(Reply::Continue));
            }
        }
        let [first, second, ..] = notification.arguments;
        let reply = match notification.call {
            libc::SYS_socket => return self.sockets.make(notification, &self.listener).map(|()| None),
            libc::SYS_connect => return self.sockets.connect(notification, &caller()?, &self.writable),
            libc::SYS_rt_sigaction => {
                let _ = caller().and_then(|caller| tracer::restart_calls_after(notification, &caller));
                Reply::Continue
            }
            libc::SYS_bind => self.sockets.bind(),
            libc::SYS_listen => Reply::Done(self.sockets.listen(notification, &caller()?)),
            call if METADATA_CALLS.contains(&call) => {
                Reply::Done(metadata::change(notification, &caller()?, &self.writable))
            }
            libc::SYS_setpriority | libc::SYS_ioprio_set => only_inside(second),
            // All the other calls that tune a process have its id first.
            _ => only_inside(first),
        };
        Ok(Some(reply))
    }
}

/// Lets a call on the process `id` through if that is the sandbox's own. An id is in a register, and cannot change.
fn only_inside(id: u64) -> Reply {
    if processes::is_a_descendant((id as u32).into()) {
        Reply::Continue
    } else {
        Reply::Done(Err(Errno::PERM))
    }
}

impl AsFd for Broker<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}
