//! Telling runs to stop.

use std::{
    io::{self, PipeReader, PipeWriter},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use rustix::{
    event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll},
    process::Signal,
};

use crate::{Context, Doorbell, Error, Result};

/// A switch that can be thrown once, from any thread, and waited for beside other descriptors.
#[derive(Clone, Debug)]
pub struct Cancel(Arc<Switch>);

#[derive(Debug)]
struct Switch {
    signal: OnceLock<Signal>,
    wire: Wire,
    parent: Option<Cancel>,
}

/// What becomes readable when a switch is thrown.
#[derive(Debug)]
enum Wire {
    Event(OwnedFd),
    Bell(Doorbell),
    /// A signal's handler stores its number, and then writes.
    Signals {
        number: Arc<AtomicUsize>,
        reader: PipeReader,
        writer: PipeWriter,
    },
}

impl AsFd for Wire {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Event(event) => event.as_fd(),
            Self::Bell(bell) => bell.as_fd(),
            Self::Signals { reader, .. } => reader.as_fd(),
        }
    }
}

impl Switch {
    /// It makes no system call, and so does not hear a bell.
    fn thrown(&self) -> Option<Signal> {
        if let Wire::Signals { number, .. } = &self.wire
            && let Some(signal) = Signal::from_named_raw(number.load(SeqCst) as i32)
        {
            let _ = self.signal.set(signal);
        }
        self.signal.get().copied()
    }
}

impl Cancel {
    pub fn new() -> Result<Self> {
        Self::under(None)
    }

    /// A switch that these signals throw. From here on, they do not end this process.
    pub fn on_signals(signals: impl IntoIterator<Item = Signal>) -> Result<Self> {
        let listen = || {
            let (number, (reader, writer)) = (Arc::<AtomicUsize>::default(), io::pipe()?);
            for signal in signals.into_iter().map(Signal::as_raw) {
                signal_hook::flag::register_usize(signal, Arc::clone(&number), signal as usize)?;
                signal_hook::low_level::pipe::register(signal, writer.try_clone()?)?;
            }
            io::Result::Ok(Wire::Signals { number, reader, writer })
        };
        let wire = listen().cannot("handle signals")?;
        Ok(Self(Arc::new(Switch { signal: OnceLock::new(), wire, parent: None })))
    }

    /// A switch that is thrown with this one, and can also be thrown alone.
    pub fn child(&self) -> Result<Self> {
        Self::under(Some(self.clone()))
    }

    /// A switch that is thrown with this one, and when another process rings `bell`.
    pub(crate) fn or_bell(&self, bell: Doorbell) -> Self {
        Self(Arc::new(Switch { signal: OnceLock::new(), wire: Wire::Bell(bell), parent: Some(self.clone()) }))
    }

    fn under(parent: Option<Cancel>) -> Result<Self> {
        let event = eventfd(0, EventfdFlags::CLOEXEC).cannot("make an eventfd")?;
        Ok(Self(Arc::new(Switch { signal: OnceLock::new(), wire: Wire::Event(event), parent })))
    }

    /// Throws the switch. A running program gets `signal` first, and is killed if it stays.
    pub fn cancel(&self, signal: Signal) {
        if self.0.signal.set(signal).is_ok() {
            let end = match &self.0.wire {
                Wire::Signals { writer, .. } => writer.as_fd(),
                wire => wire.as_fd(),
            };
            let _ = rustix::io::write(end, &1_u64.to_ne_bytes());
        }
    }

    /// The signal that it was thrown with, if it has been.
    pub fn signal(&self) -> Option<Signal> {
        if matches!(&self.0.wire, Wire::Bell(bell) if rustix::io::ioctl_fionread(bell).is_ok_and(|n| n > 0)) {
            let _ = self.0.signal.set(Signal::TERM);
        }
        self.0.parent.as_ref().and_then(Cancel::signal).or(self.0.thrown())
    }

    /// Fails once the switch is thrown, so that long work stops early. It is called for every file, so
    /// it makes no system call, and leaves a bell to be heard when that work is done.
    pub(crate) fn check(&self) -> Result<()> {
        match self.chain().any(|switch| switch.thrown().is_some()) {
            true => Err(Error::host("the run was cancelled")),
            false => Ok(()),
        }
    }

    /// Sleeps for `time`, or until the switch is thrown, and says whether it was.
    pub fn sleep(&self, time: Duration) -> bool {
        let mut fds: Vec<_> = self.fds().map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let _ = poll(&mut fds, Timespec::try_from(time).ok().as_ref());
        self.signal().is_some()
    }

    /// Sleeps until `input` can be read, or the switch is thrown, and says whether it was.
    pub fn await_input(&self, input: BorrowedFd<'_>) -> bool {
        let fds = self.fds().chain([input]);
        let mut fds: Vec<_> = fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        while poll(&mut fds, None) == Err(rustix::io::Errno::INTR) {}
        self.signal().is_some()
    }

    /// Descriptors of which one is readable once the switch is thrown.
    pub(crate) fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.chain().map(|switch| switch.wire.as_fd())
    }

    fn chain(&self) -> impl Iterator<Item = &Switch> {
        std::iter::successors(Some(self), |cancel| cancel.0.parent.as_ref()).map(|cancel| &*cancel.0)
    }
}
