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

use crate::{CancelFifo, Context, Error, Result};

/// A flag that any thread can set once, and that can be waited for beside other descriptors.
#[derive(Clone, Debug)]
pub struct Cancel(Arc<State>);

#[derive(Debug)]
struct State {
    signal: OnceLock<Signal>,
    wakeup: Wakeup,
    parent: Option<Cancel>,
}

/// The descriptor that becomes readable when the flag is set.
#[derive(Debug)]
enum Wakeup {
    Event(OwnedFd),
    Fifo(CancelFifo),
    /// A signal's handler stores its number, and then writes.
    Signals {
        number: Arc<AtomicUsize>,
        reader: PipeReader,
        writer: PipeWriter,
    },
}

impl AsFd for Wakeup {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Event(event) => event.as_fd(),
            Self::Fifo(cancel_fifo) => cancel_fifo.as_fd(),
            Self::Signals { reader, .. } => reader.as_fd(),
        }
    }
}

impl State {
    /// The signal that cancelled it, as far as is known without a system call. That leaves out a FIFO.
    fn known_signal(&self) -> Option<Signal> {
        if let Wakeup::Signals { number, .. } = &self.wakeup
            && let Some(signal) = Signal::from_named_raw(number.load(SeqCst) as i32)
        {
            let _ = self.signal.set(signal);
        }
        self.signal.get().copied()
    }
}

impl Cancel {
    pub fn new() -> Result<Self> {
        Self::with_parent(None)
    }

    /// A flag that these signals set. From here on, they do not end this process.
    pub fn on_signals(signals: impl IntoIterator<Item = Signal>) -> Result<Self> {
        let listen = || {
            let (number, (reader, writer)) = (Arc::<AtomicUsize>::default(), io::pipe()?);
            for signal in signals.into_iter().map(Signal::as_raw) {
                signal_hook::flag::register_usize(signal, Arc::clone(&number), signal as usize)?;
                signal_hook::low_level::pipe::register(signal, writer.try_clone()?)?;
            }
            io::Result::Ok(Wakeup::Signals { number, reader, writer })
        };
        let wakeup = listen().cannot("handle signals")?;
        let this = Self(Arc::new(State { signal: OnceLock::new(), wakeup, parent: None }));
        super::waiting::watch_signals(&this);
        Ok(this)
    }

    /// A flag that is set with this one, and can also be set alone.
    pub fn child(&self) -> Result<Self> {
        Self::with_parent(Some(self.clone()))
    }

    /// A flag that is set with this one, and when another process writes to `cancel_fifo`.
    pub(crate) fn or_fifo(&self, cancel_fifo: CancelFifo) -> Self {
        Self(Arc::new(State {
            signal: OnceLock::new(),
            wakeup: Wakeup::Fifo(cancel_fifo),
            parent: Some(self.clone()),
        }))
    }

    fn with_parent(parent: Option<Cancel>) -> Result<Self> {
        let event = eventfd(0, EventfdFlags::CLOEXEC).cannot("make an eventfd")?;
        Ok(Self(Arc::new(State { signal: OnceLock::new(), wakeup: Wakeup::Event(event), parent })))
    }

    /// Sets the flag. A running program gets `signal` first, and is killed if it stays.
    pub fn cancel(&self, signal: Signal) {
        if self.0.signal.set(signal).is_ok() {
            let end = match &self.0.wakeup {
                Wakeup::Signals { writer, .. } => writer.as_fd(),
                wakeup => wakeup.as_fd(),
            };
            let _ = rustix::io::write(end, &1_u64.to_ne_bytes());
        }
    }

    /// The signal that it was cancelled with, if it has been cancelled.
    pub fn signal(&self) -> Option<Signal> {
        if matches!(&self.0.wakeup, Wakeup::Fifo(cancel_fifo) if rustix::io::ioctl_fionread(cancel_fifo).is_ok_and(|n| n > 0))
        {
            let _ = self.0.signal.set(Signal::TERM);
        }
        self.0.parent.as_ref().and_then(Cancel::signal).or(self.0.known_signal())
    }

    /// Fails once the flag is set, so that long work stops early. It is called for every file, so
    /// it makes no system call, and a request through a FIFO is only seen when that work is done.
    pub(crate) fn check(&self) -> Result<()> {
        if self.chain().any(|state| state.known_signal().is_some()) {
            return Err(Error::host("the run was cancelled"));
        }
        Ok(())
    }

    /// Sleeps for `time`, or until the flag is set, and says whether it was.
    pub fn sleep(&self, time: Duration) -> bool {
        let mut fds: Vec<_> = self.fds().map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let _ = poll(&mut fds, Timespec::try_from(time).ok().as_ref());
        self.signal().is_some()
    }

    /// Sleeps until `input` can be read, or the flag is set, and says whether it was.
    pub fn await_input(&self, input: BorrowedFd<'_>) -> bool {
        let fds = self.fds().chain([input]);
        let mut fds: Vec<_> = fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        while poll(&mut fds, None) == Err(rustix::io::Errno::INTR) {}
        self.signal().is_some()
    }

    /// Descriptors of which one is readable once the flag is set.
    pub(crate) fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.chain().map(|state| state.wakeup.as_fd())
    }

    fn chain(&self) -> impl Iterator<Item = &State> {
        std::iter::successors(Some(self), |cancel| cancel.0.parent.as_ref()).map(|cancel| &*cancel.0)
    }
}
