//! seccomp's user notification: a call of the program waits until the supervisor has answered it.

use std::{
    io, mem,
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
};

use rustix::io::Errno;
use seccompiler::sock_filter;

use super::check;

/// The descriptor on which a filter's notifications arrive.
pub(crate) struct Listener(OwnedFd);

/// One call that waits.
#[derive(Clone, Copy)]
pub(crate) struct Notification {
    id: u64,
    pub(crate) thread: u32,
    pub(crate) call: libc::c_long,
    pub(crate) arguments: [u64; 6],
}

/// How a call ends.
#[derive(Clone, Copy)]
pub(crate) enum Reply {
    /// The supervisor has made it or refused it. It returns 0, or this error.
    Done(Result<(), Errno>),
    /// The kernel makes it. It reads memory and descriptors anew, so no check of those holds for it.
    Continue,
}

impl Notification {
    /// Writes to the memory of whichever thread has its id by now.
    pub(crate) fn write_memory(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        let local = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
        let remote = libc::iovec { iov_base: address as *mut libc::c_void, iov_len: bytes.len() };
        // SAFETY: the kernel only reads `bytes`, and checks the address. That is another process's, since this one has no filter.
        check(unsafe { libc::process_vm_writev(self.thread as i32, &local, 1, &remote, 1, 0) } as i64)
            .map(drop)
    }
}

impl Listener {
    /// Installs `filter` on this thread. It fails with `EBUSY` if an earlier filter has a listener.
    pub(crate) fn install(filter: &[sock_filter]) -> io::Result<Self> {
        let length = u16::try_from(filter.len()).map_err(io::Error::other)?;
        let program = libc::sock_fprog { len: length, filter: filter.as_ptr().cast_mut().cast() };
        let install = |flags: libc::c_ulong| {
            let flags = flags | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
            // SAFETY: the kernel only reads the program, whose instructions have C's layout. The call gives a
            // new descriptor that nothing else owns.
            unsafe {
                check(libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program))
                    .map(|fd| Self(OwnedFd::from_raw_fd(fd as i32)))
            }
        };
        // With this flag, from Linux 5.19 on, a signal cannot restart a call that the supervisor has begun to make.
        install(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV).or_else(|_| install(0))
    }

    /// Has the kernel switch between the caller and the supervisor on one core, which is faster. It needs Linux 6.6.
    pub(crate) fn of(fd: OwnedFd) -> Self {
        const SYNC_WAKE_UP: libc::c_ulong = 1;
        // SAFETY: this request takes its argument by value.
        unsafe { libc::ioctl(fd.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
        Self(fd)
    }

    /// Takes the next call, once `poll` has said that there is one. There is none if its thread has gone on.
    pub(crate) fn receive(&self) -> Option<Notification> {
        // SAFETY: the struct is plain integers, and the request's number holds its size.
        let found = unsafe {
            let mut found: libc::seccomp_notif = mem::zeroed();
            check(libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut found)).ok()?;
            found
        };
        Some(Notification {
            id: found.id,
            thread: found.pid,
            call: found.data.nr.into(),
            arguments: found.data.args,
        })
    }

    /// Whether the call still waits, so that its thread's id has not gone to another.
    pub(crate) fn is_waiting(&self, notification: &Notification) -> bool {
        // SAFETY: the kernel only reads the id.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &notification.id) == 0 }
    }

    /// A failure means that the thread has gone on, and there is nobody to tell.
    pub(crate) fn reply(&self, notification: &Notification, reply: Reply) {
        let (error, flags) = match reply {
            Reply::Done(outcome) => (outcome.err().map_or(0, Errno::raw_os_error), 0),
            Reply::Continue => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
        };
        let response = libc::seccomp_notif_resp { id: notification.id, val: 0, error: -error, flags };
        // SAFETY: the kernel only reads the response.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &response) };
    }

    /// Ends the call by giving its thread a copy of `fd`. Gives the number that the copy has there.
    pub(crate) fn reply_with(
        &self,
        notification: &Notification,
        fd: BorrowedFd<'_>,
        closes_on_exec: bool,
    ) -> Result<i32, Errno> {
        let request = libc::seccomp_notif_addfd {
            id: notification.id,
            flags: libc::SECCOMP_ADDFD_FLAG_SEND as u32,
            srcfd: fd.as_raw_fd() as u32,
            newfd: 0,
            newfd_flags: if closes_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        // SAFETY: the kernel only reads the request.
        let number =
            check(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &request) });
        number.map(|number| number as i32).map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))
    }

    /// Whether the kernel knows [`reply_with`](Self::reply_with), as it does from Linux 5.14 on.
    pub(crate) fn can_reply_with_a_descriptor(&self) -> bool {
        let nobody = Notification { id: 0, thread: 0, call: 0, arguments: [0; 6] };
        self.reply_with(&nobody, self.as_fd(), true) == Err(Errno::NOENT)
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
