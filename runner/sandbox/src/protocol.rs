//! How the runner starts a supervisor, and what passes over the socket between them.
//!
//! 1. The runner starts its own binary as [`NAME`], with a [`Mode`], the forwarded ports and a staging folder
//!    as arguments, and the socket as standard input.
//! 2. In [`Mode::Gateway`], the supervisor sends a socket for each of the [`listening_addresses`].
//! 3. The runner sends a [`Plan`](crate::Plan), and then [`GO`] when the workspace is ready.
//! 4. Each further byte is the number of a signal with which to stop the program, or [`TIME_IS_UP`].
//! 5. The supervisor sends a [`Report`](crate::Report).

use std::{
    ffi::OsStr,
    io::{self, Read, Write},
    mem::MaybeUninit,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

use rustix::net;
use serde::{Serialize, de::DeserializeOwned};

/// The `argv[0]` that makes the binary a supervisor.
pub const NAME: &str = "terrarium-supervisor";

/// What the runner sends when the workspace is ready for the program.
pub const GO: u8 = 0;
/// The runner keeps the time, since only it can tell how long it was stopped, with the program's output waiting.
pub const TIME_IS_UP: u8 = u8::MAX;

/// The namespaces that a supervisor enters as it starts, before it has a plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// It enters none.
    Portable,
    /// It enters all of them, with a network that has only loopback.
    OwnNetwork,
    /// As `OwnNetwork`, and it hands the runner a listener on that loopback.
    Gateway,
    /// It enters all but the network's.
    HostNetwork,
}

impl Mode {
    /// The argument that asks for this mode.
    pub fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            Self::OwnNetwork => "namespaces",
            Self::Gateway => "namespaces-with-gateway",
            Self::HostNetwork => "namespaces-with-host-network",
        }
    }

    pub(crate) fn from_name(name: &OsStr) -> Option<Self> {
        let all = [Self::Portable, Self::OwnNetwork, Self::Gateway, Self::HostNetwork];
        all.into_iter().find(|mode| name == mode.name())
    }
}

/// The forwarded ports as one argument.
pub fn ports_argument(ports: &[u16]) -> String {
    ports.iter().map(u16::to_string).collect::<Vec<_>>().join(",")
}

pub(crate) fn parse_ports(argument: &OsStr) -> Vec<u16> {
    argument.to_string_lossy().split(',').filter_map(|port| port.parse().ok()).collect()
}

/// Where the runner listens inside a sandbox: on each forwarded port, and last on any port for the gateway.
pub fn listening_addresses(forwarded: &[u16]) -> impl Iterator<Item = SocketAddr> {
    let in_both_families =
        |port: &u16| [(Ipv4Addr::LOCALHOST, *port).into(), (Ipv6Addr::LOCALHOST, *port).into()];
    forwarded.iter().flat_map(in_both_families).chain([(Ipv4Addr::LOCALHOST, 0).into()])
}

/// Writes a length, then the message.
pub fn send(mut to: impl Write, message: &impl Serialize) -> io::Result<()> {
    let body = postcard::to_stdvec(message).map_err(io::Error::other)?;
    to.write_all(&[&body.len().to_ne_bytes()[..], &body].concat())
}

/// Reads one message that [`send`] wrote.
pub fn receive<T: DeserializeOwned>(mut from: impl Read) -> io::Result<T> {
    let mut length = [0; size_of::<usize>()];
    from.read_exact(&mut length)?;
    let mut body = Vec::new();
    from.take(usize::from_ne_bytes(length) as u64).read_to_end(&mut body)?;
    postcard::from_bytes(&body).map_err(io::Error::other)
}

/// Sends one byte, and with it the descriptor if there is one.
pub(crate) fn send_descriptor(to: impl AsFd, fd: Option<BorrowedFd<'_>>) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut rights = net::SendAncillaryBuffer::new(&mut space);
    rights.push(net::SendAncillaryMessage::ScmRights(fd.as_slice()));
    Ok(net::sendmsg(to, &[io::IoSlice::new(&[0])], &mut rights, net::SendFlags::NOSIGNAL).map(drop)?)
}

/// Reads the byte that comes with a descriptor, and gives that descriptor if there is one.
pub fn receive_descriptor(from: impl AsFd) -> Option<OwnedFd> {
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
