//! The one way from a driving agent's sandbox to its controller.
//!
//! It is made of FIFOs, which work in both tiers at every Landlock ABI, with sockets still refused.
//! The sandbox may open them, but can make, remove and rename nothing in their folder. Each caller
//! takes the pair that is there, and the listener puts a new pair in its place.

mod connection;
mod trees;

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

pub use connection::Connection;
use rustix::{
    event::{PollFd, PollFlags, poll},
    fs::{CWD, Mode, OFlags},
};
pub use trees::{AgentClient, TreeExchange};

use crate::{
    Cancel, Context, Result,
    base::{files, log::OrLog},
};

/// The variable that names the channel's folder in the sandbox.
pub(crate) const VARIABLE: &str = "TERRARIUM_GATE";
/// The channel's folder, inside its run's folder.
pub(crate) const FOLDER: &str = "door";
/// The channel's folder holds a folder of FIFOs, and a link to the workspace as the sandbox sees it.
pub(crate) const PIPES: &str = "pipes";
pub(crate) const WORKSPACE: &str = "workspace";
const ASK: &str = "ask";
const ANSWER: &str = "answer";

/// The controller's end of the channel.
pub struct AgentListener {
    folder: PathBuf,
    /// The next caller's `ask`, and its `answer`, held open so that opening it does not block.
    next: (File, File),
}

impl AgentListener {
    pub(crate) fn make(folder: PathBuf) -> Result<Self> {
        let pipes = folder.join(PIPES);
        let next = files::make_private(&pipes).and_then(|()| new_pair(&pipes)).at("make", &pipes)?;
        Ok(Self { folder, next })
    }

    /// Waits for a caller. Gives `None` once `closed` is cancelled, which also ends every connection.
    pub fn accept(&mut self, closed: &Cancel) -> Result<Option<Connection>> {
        let pipes = self.folder.join(PIPES);
        while await_ready(&self.next.0, PollFlags::IN, Some(closed)).is_ok() {
            let answer = open(&pipes.join(ANSWER), OFlags::WRONLY);
            let (ask, _) = std::mem::replace(&mut self.next, new_pair(&pipes).at("renew", &pipes)?);
            // Without a reader of the answer, the caller has gone.
            let Ok(answer) = answer else { continue };
            let mut line = Connection::new(ask, answer, Some(closed.clone()));
            if line.read_exact(&mut [0]).and_then(|()| line.write_all(&[0])).is_ok() {
                return Ok(Some(line));
            }
        }
        Ok(None)
    }
}

impl Drop for AgentListener {
    fn drop(&mut self) {
        files::remove(&self.folder).or_log("remove an agent's channel");
    }
}

fn call(folder: &Path) -> io::Result<Connection> {
    let pipes = folder.join(PIPES);
    // The lock is held until the greeting, by when the next caller's pair is in place.
    let turn = File::open(&pipes)?;
    crate::base::waiting::lock(&turn, "another command of this agent")?;
    let answer = open(&pipes.join(ANSWER), OFlags::RDONLY)?;
    let mut line = Connection::new(answer, open(&pipes.join(ASK), OFlags::WRONLY)?, None);
    line.write_all(&[0])?;
    line.read_exact(&mut [0]).map(|()| line)
}

fn new_pair(pipes: &Path) -> io::Result<(File, File)> {
    let make = |name, access| {
        let path = pipes.join(name);
        let _ = fs::remove_file(&path);
        rustix::fs::mkfifoat(CWD, &path, Mode::RUSR | Mode::WUSR)?;
        open(&path, access)
    };
    Ok((make(ASK, OFlags::RDONLY)?, make(ANSWER, OFlags::RDWR)?))
}

fn open(path: &Path, access: OFlags) -> io::Result<File> {
    let flags = access | OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
}

fn await_ready(file: &File, events: PollFlags, closed: Option<&Cancel>) -> io::Result<()> {
    let wakeups = closed.into_iter().flat_map(Cancel::fds);
    let mut fds: Vec<_> = wakeups.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
    fds.push(PollFd::new(file, events));
    rustix::io::retry_on_intr(|| poll(&mut fds, None))?;
    closed.and_then(Cancel::signal).map_or(Ok(()), |_| Err(io::ErrorKind::ConnectionAborted.into()))
}
