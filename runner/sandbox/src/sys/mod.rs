//! The system calls that have no safe wrapper. All of terrarium's `unsafe` is in this module.

#![allow(unsafe_code)]

mod alarm;
mod notify;

use std::{ffi::CString, io, mem::MaybeUninit, os::unix::ffi::OsStrExt, path::Path, ptr, time::Duration};

pub(crate) use alarm::Alarm;
pub(crate) use notify::{Listener, Notification, Reply};
use rustix::{process::Pid, thread::UnshareFlags};

/// Proof that this is the supervisor, which starts no thread and owns all its descriptors.
pub(crate) struct SingleThreaded(());

impl SingleThreaded {
    /// Closes every inherited descriptor but the standard three, and blocks every signal.
    ///
    /// Only the supervisor calls this, as the first thing that its `main` does.
    pub(crate) fn begin() -> io::Result<Self> {
        // SAFETY: nothing has been opened yet, so no value in this process owns a descriptor above 2.
        check(unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) })?;
        let this = Self(());
        this.block_signals(true)?;
        // A signal that the user's shell ignored would stay ignored through `execve`.
        for signal in (1..32).filter(|signal| ![libc::SIGKILL, libc::SIGSTOP].contains(signal)) {
            // SAFETY: the default action runs no code of ours.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        Ok(this)
    }

    /// Blocks all signals, or none.
    pub(crate) fn block_signals(&self, all: bool) -> io::Result<()> {
        let mut set = MaybeUninit::<libc::sigset_t>::uninit();
        // SAFETY: the first call initialises the set, and the second only reads it.
        check(unsafe {
            let fill = if all { libc::sigfillset } else { libc::sigemptyset };
            fill(set.as_mut_ptr());
            libc::sigprocmask(libc::SIG_SETMASK, set.as_ptr(), ptr::null_mut())
        })
        .map(drop)
    }

    /// Gives the child's id in the parent, and `None` in the child.
    pub(crate) fn fork(&self) -> io::Result<Option<Pid>> {
        // SAFETY: there is one thread, so the child inherits no lock that is held.
        check(unsafe { libc::fork() }).map(|pid| Pid::from_raw(pid as i32))
    }

    pub(crate) fn unshare(&self, flags: UnshareFlags) -> io::Result<()> {
        // SAFETY: unsharing can only surprise another thread, and there is none.
        Ok(unsafe { rustix::thread::unshare_unsafe(flags) }?)
    }
}

fn check(result: impl Into<i64>) -> io::Result<i64> {
    match result.into() {
        ..0 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}

/// The newest Landlock ABI that the kernel says it has.
pub fn landlock_abi() -> io::Result<i64> {
    const LANDLOCK_CREATE_RULESET_VERSION: u32 = 1;
    // SAFETY: with this flag the kernel reads no memory and makes no descriptor.
    check(unsafe {
        libc::syscall(
            libc::SYS_landlock_create_ruleset,
            ptr::null::<u8>(),
            0,
            LANDLOCK_CREATE_RULESET_VERSION,
        )
    })
}

/// Makes the mount at `path` read-only, and with `recursive` all the mounts below it.
pub(crate) fn make_read_only(path: &Path, recursive: bool) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    let attr =
        libc::mount_attr { attr_set: libc::MOUNT_ATTR_RDONLY, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let flags = if recursive { libc::AT_RECURSIVE } else { 0 };
    // SAFETY: the kernel only reads `path` and `attr`, which outlive the call and have the sizes given.
    check(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            libc::AT_FDCWD,
            path.as_ptr(),
            flags,
            &attr,
            size_of_val(&attr),
        )
    })
    .map(drop)
}

/// Brings `lo` up, through any socket of its network namespace.
pub(crate) fn raise_loopback(socket: impl std::os::fd::AsFd) -> io::Result<()> {
    use std::os::fd::AsRawFd;
    let mut request = libc::ifreq {
        ifr_name: [0; libc::IFNAMSIZ],
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_flags: libc::IFF_UP as libc::c_short },
    };
    request.ifr_name[..2].copy_from_slice(&b"lo".map(|byte| byte as libc::c_char));
    // SAFETY: SIOCSIFFLAGS only reads an `ifreq`, and this one outlives the call.
    check(unsafe { libc::ioctl(socket.as_fd().as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) }).map(drop)
}

/// Lets `socket` send and receive on the loopback device alone. Only a process with a capability can undo that.
pub(crate) fn tie_to_loopback(socket: impl std::os::fd::AsFd) -> io::Result<()> {
    use std::os::fd::AsRawFd;
    let (fd, name) = (socket.as_fd().as_raw_fd(), b"lo");
    // SAFETY: the kernel only reads `name`, which has the length given.
    check(unsafe {
        libc::setsockopt(fd, libc::SOL_SOCKET, libc::SO_BINDTODEVICE, name.as_ptr().cast(), name.len() as _)
    })
    .map(drop)
}

/// Has `socket` drop every packet that arrives. Nobody can undo that.
pub(crate) fn drop_all_incoming(socket: impl std::os::fd::AsFd) -> io::Result<()> {
    use std::os::fd::AsRawFd;
    let fd = socket.as_fd().as_raw_fd();
    let mut keep_nothing =
        libc::sock_filter { code: (libc::BPF_RET | libc::BPF_K) as u16, jt: 0, jf: 0, k: 0 };
    let filter = libc::sock_fprog { len: 1, filter: &raw mut keep_nothing };
    let on: libc::c_int = 1;
    // SAFETY: the kernel only reads the filter, its one instruction and `on`, which have the sizes given.
    unsafe {
        let (value, size) = ((&raw const filter).cast(), size_of_val(&filter) as _);
        check(libc::setsockopt(fd, libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, value, size))?;
        let (value, size) = ((&raw const on).cast(), size_of_val(&on) as _);
        check(libc::setsockopt(fd, libc::SOL_SOCKET, libc::SO_LOCK_FILTER, value, size)).map(drop)
    }
}

/// Unlocks the slave of a new pty, and opens it.
pub fn open_slave(master: std::os::fd::BorrowedFd<'_>) -> io::Result<std::os::fd::OwnedFd> {
    use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
    let flags = libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC;
    // SAFETY: neither call touches our memory, and the second gives a new descriptor that nothing else owns.
    unsafe {
        check(libc::unlockpt(master.as_raw_fd()))?;
        check(libc::ioctl(master.as_raw_fd(), libc::TIOCGPTPEER as _, flags))
            .map(|fd| OwnedFd::from_raw_fd(fd as i32))
    }
}

/// The processor time of all reaped descendants, and the largest resident size of any one, in bytes.
pub(crate) fn reaped_usage() -> (Duration, u64) {
    // SAFETY: `rusage` is plain integers, for which zero is valid, and the kernel only writes to it.
    let usage = unsafe {
        let mut usage = MaybeUninit::<libc::rusage>::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, usage.as_mut_ptr());
        usage.assume_init()
    };
    let time =
        |t: libc::timeval| Duration::from_secs(t.tv_sec as u64) + Duration::from_micros(t.tv_usec as u64);
    (time(usage.ru_utime) + time(usage.ru_stime), usage.ru_maxrss as u64 * 1024)
}
