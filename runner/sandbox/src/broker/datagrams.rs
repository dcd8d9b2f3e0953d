//! UDP sockets that can neither send nor receive, which only Java gets.
//!
//! Each datagram names its own address, so UDP is refused. But Java lists the network's interfaces through such a
//! socket, and Gradle does not start without one. Other programs are better served by an error at once.

use std::{
    net::{Ipv4Addr, SocketAddr},
    os::fd::OwnedFd,
};

use rustix::{
    io::Errno,
    net::{self, AddressFamily, SendFlags, Shutdown, SocketType},
};

use crate::sys;

/// Any program can take this name. It gains only a socket that leads nowhere.
pub(super) const PROGRAM: &[u8] = b"java";

/// Makes a new UDP `socket` useless for good. It is tied to the loopback device already.
pub(super) fn silence(socket: &OwnedFd) -> Result<(), Errno> {
    if !shutting_stops_sending()? {
        return Err(Errno::PERM);
    }
    shut(socket);
    sys::drop_all_incoming(socket).map_err(|_| Errno::PERM)
}

/// Linux answers that the socket is not connected, and shuts it all the same. Nothing opens it again.
fn shut(socket: &OwnedFd) {
    let _ = net::shutdown(socket, Shutdown::Write);
}

/// No manual promises that, so it is tried on a socket that sends to itself.
fn shutting_stops_sending() -> Result<bool, Errno> {
    let socket = net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    net::bind(&socket, &SocketAddr::from((Ipv4Addr::LOCALHOST, 0)))?;
    shut(&socket);
    Ok(net::sendto(&socket, &[], SendFlags::NOSIGNAL, &net::getsockname(&socket)?) == Err(Errno::PIPE))
}
