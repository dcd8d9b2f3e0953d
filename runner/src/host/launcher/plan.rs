//! What the runner and the supervisor say to each other.

use std::{
    ffi::OsString,
    io::{self, Read, Write},
    mem::MaybeUninit,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::Path,
    time::Duration,
};

use rustix::net;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use terrarium_receipt::record::{Limit, Limits};

use super::Sandbox;

/// Everything about one sandboxed program. Paths are `OsString`s because they need not be UTF-8.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Plan {
    pub(crate) sandbox: Sandbox,
    /// With no words, the sandbox is set up in full and nothing is run.
    pub(crate) argv: Vec<OsString>,
    pub(crate) env: Vec<(OsString, OsString)>,
    pub(crate) cwd: OsString,
    /// The file to open as standard input, as the program sees it.
    pub(crate) stdin: OsString,
    /// Whether that is a terminal, which then controls the program and takes its output.
    pub(crate) on_terminal: bool,
    /// What the program may touch, as it sees it.
    pub(crate) grants: Vec<Grant>,
    /// What the `namespaces` tier builds its root from.
    pub(crate) mounts: Vec<Mount>,
    /// An empty folder, on which the `namespaces` tier builds that root.
    pub(crate) staging: OsString,
    /// A folder to hold a shared lock on for as long as any process may be alive.
    pub(crate) hold: Option<OsString>,
    pub(crate) network: Network,
    pub(crate) gateway_port: Option<u16>,
    /// Whether a folder of the user's, which may hold a socket, is granted for reading only.
    pub(crate) shows_sockets: bool,
    pub(crate) limits: Limits,
    pub(crate) timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Access {
    /// List folders, and nothing more.
    List,
    /// Read and execute.
    Read,
    /// Write to the files that are there, but make and remove none.
    Use,
    Write,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Grant {
    pub(crate) path: OsString,
    pub(crate) access: Access,
}

impl Grant {
    pub(crate) fn new(path: impl AsRef<Path>, access: Access) -> Self {
        Self { path: path.as_ref().into(), access }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mount {
    /// Where it appears. No part of this path is a link.
    pub(crate) at: OsString,
    pub(crate) kind: MountKind,
}

impl Mount {
    pub(crate) fn new(at: impl AsRef<Path>, kind: MountKind) -> Self {
        Self { at: at.as_ref().into(), kind }
    }

    pub(crate) fn bind(from: impl AsRef<Path>, at: impl AsRef<Path>, access: Access) -> Self {
        Self::new(at, MountKind::Bind { from: from.as_ref().into(), writable: access == Access::Write })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum MountKind {
    Bind {
        from: OsString,
        writable: bool,
    },
    /// Writes go to `upper`.
    Overlay {
        lower: OsString,
        upper: OsString,
        work: OsString,
    },
    Link {
        target: OsString,
    },
}

/// From the narrowest to the widest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Network {
    Off,
    /// Only the runner's gateway, on loopback.
    Gateway,
    Host,
}

/// The supervisor's one answer. When it is sent, no process of the sandbox is alive.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Report {
    /// The sandbox could not be built. Nothing ran.
    SetupFailed(String),
    /// The sandbox stood, but `execve` gave this error. Nothing ran.
    ExecFailed(i32),
    Ended(Ended),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Ended {
    pub(crate) exit_code: Option<i32>,
    pub(crate) signal: Option<i32>,
    pub(crate) timed_out: bool,
    pub(crate) limit: Option<Limit>,
    pub(crate) wall: Duration,
    pub(crate) cpu: Duration,
    pub(crate) peak_memory: u64,
}

/// Writes a length, then the message.
pub(super) fn send(mut to: impl Write, message: &impl Serialize) -> io::Result<()> {
    let body = postcard::to_stdvec(message).map_err(io::Error::other)?;
    to.write_all(&[&body.len().to_ne_bytes()[..], &body].concat())
}

pub(super) fn receive<T: DeserializeOwned>(mut from: impl Read) -> io::Result<T> {
    let mut length = [0; size_of::<usize>()];
    from.read_exact(&mut length)?;
    let mut body = Vec::new();
    from.take(usize::from_ne_bytes(length) as u64).read_to_end(&mut body)?;
    postcard::from_bytes(&body).map_err(io::Error::other)
}

/// Sends one byte, and with it the descriptor if there is one.
pub(super) fn send_descriptor(to: impl AsFd, fd: Option<BorrowedFd<'_>>) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut rights = net::SendAncillaryBuffer::new(&mut space);
    rights.push(net::SendAncillaryMessage::ScmRights(fd.as_slice()));
    Ok(net::sendmsg(to, &[io::IoSlice::new(&[0])], &mut rights, net::SendFlags::NOSIGNAL).map(drop)?)
}

pub(super) fn receive_descriptor(from: impl AsFd) -> Option<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut rights = net::RecvAncillaryBuffer::new(&mut space);
    let flags = net::RecvFlags::CMSG_CLOEXEC;
    rustix::io::retry_on_intr(|| {
        net::recvmsg(&from, &mut [io::IoSliceMut::new(&mut [0])], &mut rights, flags)
    })
    .ok()?;
    rights.drain().find_map(|message| match message {
        net::RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
        _ => None,
    })
}

/// Names the step of a sandbox's set-up that failed.
pub(super) trait Step<T> {
    fn step(self, what: impl std::fmt::Display) -> Result<T, String>;
}

impl<T, E: std::fmt::Display> Step<T> for Result<T, E> {
    fn step(self, what: impl std::fmt::Display) -> Result<T, String> {
        self.map_err(|error| format!("cannot {what}: {error}"))
    }
}
