//! A pty for an interactive child, and the relay between it and the user's terminal.
//!
//! The child never holds the user's terminal, so it can neither type into it nor keep it.

use std::{
    fs::{self, File},
    io::{self, IsTerminal, Write},
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    path::PathBuf,
    thread,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{Mode, OFlags},
    io::Errno,
    process::Signal,
    stdio,
    termios::{
        LocalModes, OptionalActions, SpecialCodeIndex, Termios, Winsize, tcgetattr, tcgetwinsize, tcsetattr,
        tcsetwinsize,
    },
};

use crate::{Cancel, Context, Result};

/// How often the window's size is looked at, and the end of input is repeated.
const POLL_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
const USUAL_SIZE: Winsize = Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 };

pub(crate) struct Terminal {
    master: OwnedFd,
    /// While it is open, the master never reads as hung up.
    slave: OwnedFd,
    /// The slave's name on the host.
    pub(crate) path: PathBuf,
}

impl Terminal {
    pub(crate) fn open() -> Result<Self> {
        let open = || -> io::Result<Self> {
            let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC | OFlags::NONBLOCK;
            let master = rustix::fs::open("/dev/ptmx", flags, Mode::empty())?;
            let slave = terrarium_sandbox::open_slave(master.as_fd())?;
            let modes = tcgetattr(stdio::stdin()).or_else(|_| {
                tcgetattr(&slave).map(|mut modes| {
                    modes.local_modes.remove(LocalModes::ECHO);
                    modes
                })
            })?;
            tcsetattr(&slave, OptionalActions::Now, &modes)?;
            tcsetwinsize(&master, window())?;
            Ok(Self { path: fs::read_link(format!("/proc/self/fd/{}", slave.as_raw_fd()))?, master, slave })
        };
        open().cannot("make a terminal for the agent")
    }

    /// Where all that the child writes can be read.
    pub(crate) fn output(&self) -> Result<File> {
        self.master.try_clone().map(File::from).cannot("read the agent's terminal")
    }

    /// Shows the child's output as it is. A terminal that has gone is no reason to stop.
    pub(crate) fn show(bytes: &[u8]) {
        let _ = if io::stdout().is_terminal() {
            io::stdout().write_all(bytes).and_then(|()| io::stdout().flush())
        } else {
            io::stderr().write_all(bytes)
        };
    }

    /// Passes on the user's keys and window size while `run` runs.
    pub(crate) fn relay<T>(&self, run: impl FnOnce() -> Result<T>) -> Result<T> {
        let done = Cancel::new()?;
        thread::scope(|scope| {
            let _raw = Raw::enter(&done);
            thread::Builder::new().spawn_scoped(scope, || self.pass_input(&done)).cannot("start a thread")?;
            run()
        })
    }

    fn pass_input(&self, done: &Cancel) {
        let (mut pending, mut has_ended, mut size) = (Vec::new(), false, None);
        while done.signal().is_none() {
            let mut fds: Vec<_> = match (pending.is_empty(), has_ended) {
                (false, _) => vec![PollFd::new(&self.master, PollFlags::OUT)],
                (true, false) => vec![PollFd::from_borrowed_fd(stdio::stdin(), PollFlags::IN)],
                (true, true) => Vec::new(),
            };
            fds.extend(done.fds().map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
            let _ = poll(&mut fds, Some(&POLL_INTERVAL));
            let is_ready = fds.first().is_some_and(|fd| !fd.revents().is_empty());
            let now = window();
            if size.replace(now) != Some(now) {
                let _ = tcsetwinsize(&self.master, now);
            }
            if !pending.is_empty() {
                pending.drain(..rustix::io::write(&self.master, &pending).unwrap_or(0));
            } else if has_ended {
                // A terminal has no lasting end of input, so each reader is told anew.
                let modes = tcgetattr(&self.slave).ok().filter(|_| !has_input(self.slave.as_fd()));
                pending.extend(modes.map(|modes| modes.special_codes[SpecialCodeIndex::VEOF]));
            } else if is_ready {
                let mut keys = [0; 4096];
                match rustix::io::read(stdio::stdin(), &mut keys[..]) {
                    Ok(length @ 1..) => pending.extend(&keys[..length]),
                    Err(Errno::INTR | Errno::AGAIN) => {}
                    Ok(0) | Err(_) => has_ended = true,
                }
            }
        }
    }
}

fn has_input(fd: BorrowedFd<'_>) -> bool {
    poll(&mut [PollFd::from_borrowed_fd(fd, PollFlags::IN)], Some(&Timespec::default())) != Ok(0)
}

fn window() -> Winsize {
    let sizes = [stdio::stdin(), stdio::stdout(), stdio::stderr()].map(tcgetwinsize);
    sizes.into_iter().flatten().find(|size| size.ws_col > 0).unwrap_or(USUAL_SIZE)
}

/// The user's terminal in raw mode. Dropping it ends the relay, and puts the modes back.
struct Raw<'a> {
    before: Option<Termios>,
    done: &'a Cancel,
}

impl<'a> Raw<'a> {
    fn enter(done: &'a Cancel) -> Self {
        let before = tcgetattr(stdio::stdin()).ok();
        if let Some(mut raw) = before.clone() {
            raw.make_raw();
            let _ = tcsetattr(stdio::stdin(), OptionalActions::Now, &raw);
        }
        Self { before, done }
    }
}

impl Drop for Raw<'_> {
    fn drop(&mut self) {
        self.done.cancel(Signal::TERM);
        if let Some(before) = &self.before {
            // Unread input may be the terminal's answer to the child, which the user's shell must not get.
            let _ = tcsetattr(stdio::stdin(), OptionalActions::Flush, before);
        }
    }
}
