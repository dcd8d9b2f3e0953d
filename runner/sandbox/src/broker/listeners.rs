//! The addresses at which the sandbox listens now.
//!
//! A copy of a listening socket would keep it open after the program has closed it. An entry of an epoll set does
//! not, and the kernel removes it with the socket. So the set says which of them are still there.

use std::{
    collections::{HashMap, HashSet},
    fs,
    net::{IpAddr, SocketAddr},
    os::fd::{AsRawFd, OwnedFd},
};

use rustix::{
    buffer::spare_capacity,
    event::{
        Timespec,
        epoll::{self, CreateFlags, EventData, EventFlags},
    },
    io::Errno,
    net::{self, SocketAddrUnix, SocketType, sockopt},
};

use super::address::Address;

/// Where one socket listens.
enum Endpoint {
    /// An IPv6 socket that listens on every address also `takes_ipv4`, unless it is told not to.
    Ip { address: SocketAddr, takes_ipv4: bool },
    /// Each type of socket has names of its own.
    Abstract(Vec<u8>, SocketType),
    /// A connection to a path is judged by its file.
    Path,
}

pub(super) struct Listeners {
    set: OwnedFd,
    /// Each socket's inode and endpoint, by the number of its entry. The kernel gives an inode out again in time.
    endpoints: HashMap<u64, (u64, Endpoint)>,
    last_entry: u64,
}

impl Listeners {
    pub(super) fn new() -> Result<Self, Errno> {
        Ok(Self { set: epoll::create(CreateFlags::CLOEXEC)?, endpoints: HashMap::new(), last_entry: 0 })
    }

    /// Notes a `socket` that has just begun to listen.
    pub(super) fn add(&mut self, inode: u64, socket: &OwnedFd) -> Result<(), Errno> {
        self.forget_the_closed();
        let name = net::getsockname(socket)?;
        let endpoint = match SocketAddr::try_from(name.clone()) {
            Ok(address) => Endpoint::Ip { address, takes_ipv4: sockopt::ipv6_v6only(socket) == Ok(false) },
            Err(_) => {
                let name = SocketAddrUnix::try_from(name)?;
                let kind = sockopt::socket_type(socket)?;
                name.abstract_name().map_or(Endpoint::Path, |name| Endpoint::Abstract(name.to_vec(), kind))
            }
        };
        self.last_entry += 1;
        // It asks for no event, and so gets only the one of a socket that was shut down.
        epoll::add(&self.set, socket, EventData::new_u64(self.last_entry), EventFlags::ONESHOT)?;
        self.endpoints.insert(self.last_entry, (inode, endpoint));
        Ok(())
    }

    pub(super) fn has(&mut self, inode: u64) -> bool {
        self.forget_the_closed();
        self.endpoints.values().any(|(own, _)| *own == inode)
    }

    /// Whether one of them would take a connection from `socket` to `address`. The kernel then lets no other program listen there.
    pub(super) fn takes(&mut self, socket: &OwnedFd, address: &Address) -> bool {
        self.forget_the_closed();
        self.endpoints.values().any(|(_, endpoint)| match (endpoint, address) {
            (Endpoint::Ip { address: own, takes_ipv4 }, Address::Ip(wanted)) => {
                own.port() == wanted.port() && covers(own.ip(), *takes_ipv4, wanted.ip())
            }
            (Endpoint::Abstract(own, kind), Address::Abstract(wanted)) => {
                own == wanted && sockopt::socket_type(socket) == Ok(*kind)
            }
            _ => false,
        })
    }

    fn forget_the_closed(&mut self) {
        let mut shut_down = Vec::with_capacity(self.endpoints.len() + 1);
        let at_once = Timespec::default();
        if epoll::wait(&self.set, spare_capacity(&mut shut_down), Some(&at_once)).is_err() {
            self.endpoints.clear();
        }
        for event in shut_down {
            self.endpoints.remove(&event.data.u64());
        }
        // Each entry has a line such as `tfd: 5 events: 18 data: 3 pos:0 ino:2f6a sdev:8`.
        let entries =
            fs::read_to_string(format!("/proc/self/fdinfo/{}", self.set.as_raw_fd())).unwrap_or_default();
        let data_of =
            |line: &str| u64::from_str_radix(line.split_once("data:")?.1.split_whitespace().next()?, 16).ok();
        let open: HashSet<u64> = entries.lines().filter_map(data_of).collect();
        self.endpoints.retain(|entry, _| open.contains(entry));
    }
}

fn covers(own: IpAddr, takes_ipv4: bool, wanted: IpAddr) -> bool {
    let (own, wanted) = (own.to_canonical(), wanted.to_canonical());
    let has_its_family = own.is_ipv4() == wanted.is_ipv4() || (own.is_ipv6() && takes_ipv4);
    own == wanted || (own.is_unspecified() && has_its_family)
}
