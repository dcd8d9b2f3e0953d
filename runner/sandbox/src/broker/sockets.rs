//! The program's stream sockets, which connect only to what the sandbox itself listens on.
//!
//! The supervisor makes each one, ties it to the loopback device, and keeps a copy. It calls `listen` or `connect` on
//! that copy, and then closes it, so that data never passes through here.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    fs,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    os::fd::{AsFd, OwnedFd},
    path::Path,
    time::{Duration, Instant},
};

use libc::c_int;
use rustix::{
    io::Errno,
    net::{self, AddressFamily, Protocol, SocketAddrAny, SocketAddrUnix, SocketFlags, SocketType},
};

use super::{
    address::Address,
    caller::{Caller, path_of},
    datagrams,
    listeners::Listeners,
    writable::{Writable, place_of},
};
use crate::{
    Plan, processes,
    sys::{self, Alarm, Listener, Notification, Reply},
};

/// Once it has this many copies, the supervisor looks for those of sockets that were closed unused.
const FEWEST_SWEPT: usize = 64;
/// A connection waits when its listener's queue is full. This many are tried again in each pause.
const RETRIES_AT_ONCE: usize = 16;
const RETRY_PAUSE: Duration = Duration::from_millis(10);

/// The supervisor's copy of a socket that neither listens nor is connected.
struct Unused {
    socket: OwnedFd,
    /// The entry in `/proc` of the descriptor that it was given out as.
    given_as: String,
}

/// A call of `connect`, with the supervisor's own copy of its arguments.
struct Connection {
    notification: Notification,
    inode: u64,
    address: Address,
    /// The socket file that a path led to.
    file: Option<OwnedFd>,
}

pub(super) struct Sockets<'a> {
    plan: &'a Plan,
    /// Any call on a socket can be made to block, even `close`.
    alarm: Alarm,
    /// The key is the socket's inode.
    unused: HashMap<u64, Unused>,
    next_sweep_at: usize,
    listeners: Listeners,
    waiting: VecDeque<Connection>,
    /// The sockets whose connection failed, or is still being made with nobody waiting for it.
    unsettled: VecDeque<u64>,
    next_retry: Instant,
}

impl<'a> Sockets<'a> {
    pub(super) fn new(plan: &'a Plan, alarm: Alarm) -> Result<Self, Errno> {
        Ok(Self {
            plan,
            alarm,
            unused: HashMap::new(),
            next_sweep_at: FEWEST_SWEPT,
            listeners: Listeners::new()?,
            waiting: VecDeque::new(),
            unsettled: VecDeque::new(),
            next_retry: Instant::now(),
        })
    }

    /// Answers a call of `socket`. The filter has checked its family, its type and its protocol.
    pub(super) fn make(&mut self, notification: &Notification, listener: &Listener) -> Result<(), Errno> {
        if self.unused.len() >= self.next_sweep_at {
            self.close_the_abandoned(|_, _| true);
            self.next_sweep_at = FEWEST_SWEPT + self.unused.len() * 2;
        }
        let [family, kind, protocol, ..] = notification.arguments.map(|argument| argument as u32);
        let family = AddressFamily::from_raw(family as u16);
        let protocol = protocol.try_into().ok().map(Protocol::from_raw);
        let socket = net::socket_with(family, SocketType::from_raw(kind), SocketFlags::CLOEXEC, protocol)?;
        if family != AddressFamily::UNIX {
            sys::tie_to_loopback(&socket).map_err(|_| Errno::PERM)?;
        }
        let closes_on_exec = kind & SocketFlags::CLOEXEC.bits() != 0;
        if net::sockopt::socket_type(&socket)? == SocketType::DGRAM {
            if !Caller::of(notification, listener)?.runs(datagrams::PROGRAM) {
                return Err(Errno::PERM);
            }
            datagrams::silence(&socket)?;
            return listener.reply_with(notification, socket.as_fd(), closes_on_exec).map(drop);
        }
        let inode = rustix::fs::fstat(&socket)?.st_ino;
        let number = listener.reply_with(notification, socket.as_fd(), closes_on_exec)?;
        self.unused
            .insert(inode, Unused { socket, given_as: format!("/proc/{}/fd/{number}", notification.thread) });
        Ok(())
    }

    /// Programs find a free port by binding a socket and closing it, and the copy would keep that port taken.
    ///
    /// Any address is harmless: the socket is tied to the loopback device, and Landlock judges a path.
    pub(super) fn bind(&mut self) -> Reply {
        self.close_the_abandoned(|_, socket| net::getsockname(socket).is_ok_and(is_bound));
        Reply::Continue
    }

    pub(super) fn listen(&mut self, notification: &Notification, caller: &Caller) -> Result<(), Errno> {
        let [number, backlog, ..] = notification.arguments.map(|argument| argument as c_int);
        let inode = caller.socket(number)?;
        let Some(Unused { socket, .. }) = self.unused.get(&inode) else {
            // Left to the kernel, a socket that was shut down could listen at another port than the one noted for it.
            return if self.listeners.has(inode) { Ok(()) } else { Err(Errno::INVAL) };
        };
        net::listen(socket, backlog)?;
        self.listeners.add(inode, socket)?;
        self.close(inode);
        Ok(())
    }

    /// There is no reply yet if the connection has to wait.
    pub(super) fn connect(
        &mut self,
        notification: &Notification,
        caller: &Caller,
        writable: &Writable,
    ) -> Result<Option<Reply>, Errno> {
        let [number, pointer, length, ..] = notification.arguments;
        let inode = caller.socket(number as c_int)?;
        if !self.unused.contains_key(&inode) {
            return self.connect_without_a_copy(&caller.protocol_of(number as c_int)?).map(Some);
        }
        if length as u32 > Address::LONGEST {
            return Err(Errno::INVAL);
        }
        let address = Address::parse(&caller.bytes(pointer, length as u32 as usize)?)?;
        let mut connection = Connection { notification: *notification, inode, address, file: None };
        if let Address::Path(path) = &connection.address {
            let file = caller.resolve(libc::AT_FDCWD, path, true)?;
            if !writable.has(&place_of(&file)?) {
                return Err(Errno::ACCESS);
            }
            connection.file = Some(file);
        }
        Ok(self.advance(connection))
    }

    /// Answers `connect` on a socket that is in use already, or that the supervisor did not make.
    fn connect_without_a_copy(&self, protocol: &[u8]) -> Result<Reply, Errno> {
        if protocol.starts_with(b"UDP") {
            return Err(Errno::PERM);
        }
        // Landlock then refuses every port and every Unix socket of the host, whatever is put in this one's place.
        if self.plan.landlock_guards_unix_sockets() && !protocol.starts_with(b"TCP") {
            return Ok(Reply::Continue);
        }
        Err(if protocol == b"NETLINK" { Errno::ACCESS } else { Errno::ISCONN })
    }

    pub(super) fn time_to_next_retry(&self) -> Option<Duration> {
        let has_work = !self.waiting.is_empty() || !self.unsettled.is_empty();
        has_work.then(|| self.next_retry.saturating_duration_since(Instant::now()))
    }

    pub(super) fn retry(&mut self, listener: &Listener) {
        if self.time_to_next_retry() != Some(Duration::ZERO) {
            return;
        }
        for _ in 0..self.waiting.len().min(RETRIES_AT_ONCE) {
            let Some(connection) = self.waiting.pop_front() else { break };
            let notification = connection.notification;
            if !listener.is_waiting(&notification) {
                self.settle(connection.inode);
            } else if let Some(reply) = self.advance(connection) {
                listener.reply(&notification, reply);
            }
        }
        let due: Vec<u64> = self.unsettled.drain(..self.unsettled.len().min(RETRIES_AT_ONCE)).collect();
        self.close_the_abandoned(|inode, _| due.contains(&inode));
        for inode in due {
            self.settle(inode);
        }
        self.next_retry = Instant::now() + RETRY_PAUSE;
    }

    /// Makes the connection, or puts it among those that wait.
    fn advance(&mut self, connection: Connection) -> Option<Reply> {
        let outcome = self.try_to_connect(&connection);
        if outcome == Err(Errno::INTR) {
            self.waiting.push_back(connection);
            return None;
        }
        self.settle(connection.inode);
        Some(Reply::Done(outcome))
    }

    /// Closes the copy of a socket that is connected. Any other is kept, as the program may call `connect` on it again.
    fn settle(&mut self, inode: u64) {
        let Some(Unused { socket, .. }) = self.unused.get(&inode) else { return };
        if net::getpeername(socket).is_ok() {
            self.close(inode);
        } else if !self.unsettled.contains(&inode) {
            self.unsettled.push_back(inode);
        }
    }

    fn try_to_connect(&mut self, Connection { inode, address, file, .. }: &Connection) -> Result<(), Errno> {
        let Unused { socket, .. } = self.unused.get(inode).ok_or(Errno::ISCONN)?;
        // A connection that had to wait may have been made meanwhile, and its listener closed.
        if net::getpeername(socket).is_ok() {
            return Ok(());
        }
        let destination: SocketAddrAny = match (address, file) {
            (_, Some(file)) => SocketAddrUnix::new(path_of(file))?.into(),
            (Address::Ip(ip), _) if !ip.ip().to_canonical().is_loopback() => return Err(Errno::NETUNREACH),
            (Address::Ip(ip), _) if is_granted(self.plan, *ip) || self.listeners.takes(socket, address) => {
                (*ip).into()
            }
            (Address::Abstract(name), _) if self.listeners.takes(socket, address) => {
                SocketAddrUnix::new_abstract_name(name)?.into()
            }
            _ => return Err(Errno::CONNREFUSED),
        };
        self.alarm.interrupting(|| net::connect(socket, &destination))
    }

    fn close(&mut self, inode: u64) {
        let unused = self.unused.remove(&inode);
        self.alarm.interrupting(|| drop(unused));
    }

    /// Closes those copies that `is_due` picks, of sockets that no process of the sandbox has any more.
    fn close_the_abandoned(&mut self, is_due: impl Fn(u64, &OwnedFd) -> bool) {
        let has_moved = |(inode, unused): &(&u64, &Unused)| {
            is_due(**inode, &unused.socket) && socket_at(Path::new(&unused.given_as)) != Some(**inode)
        };
        let mut abandoned: HashSet<u64> =
            self.unused.iter().filter(has_moved).map(|(inode, _)| *inode).collect();
        if abandoned.is_empty() {
            return;
        }
        for folder in processes::descendants().into_iter().filter_map(processes::live_thread) {
            for entry in fs::read_dir(format!("{folder}/fd")).into_iter().flatten().flatten() {
                if let Some(inode) = socket_at(&entry.path())
                    && abandoned.remove(&inode)
                    && let Some(unused) = self.unused.get_mut(&inode)
                {
                    unused.given_as = entry.path().to_string_lossy().into_owned();
                }
            }
        }
        for inode in abandoned {
            self.close(inode);
        }
    }
}

impl Drop for Sockets<'_> {
    /// The program can make the last `close` of a socket wait for as long as it likes.
    fn drop(&mut self) {
        let unused = std::mem::take(&mut self.unused);
        self.alarm.interrupting(|| drop(unused));
    }
}

/// Whether `address` is the gateway's, or that of a forwarded port.
fn is_granted(plan: &Plan, address: SocketAddr) -> bool {
    match address.ip().to_canonical() {
        IpAddr::V4(Ipv4Addr::LOCALHOST) => plan.host_ports().any(|port| port == address.port()),
        IpAddr::V6(Ipv6Addr::LOCALHOST) => plan.forwarded_ports.contains(&address.port()),
        _ => false,
    }
}

/// Whether a socket with this name holds a port or an abstract name.
fn is_bound(name: SocketAddrAny) -> bool {
    let has_a_port = SocketAddr::try_from(name.clone()).is_ok_and(|address| address.port() != 0);
    has_a_port || SocketAddrUnix::try_from(name).is_ok_and(|address| address.abstract_name().is_some())
}

/// The inode of the socket that an entry of `/proc/PID/fd` stands for.
fn socket_at(entry: &Path) -> Option<u64> {
    fs::read_link(entry).ok()?.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
}
