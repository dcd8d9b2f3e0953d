//! A timer that interrupts the supervisor's own system calls, so that a program cannot make one of them block.

use std::{
    io,
    mem::{self, MaybeUninit},
    ptr,
};

use super::{SingleThreaded, check};

const INTERVAL_MICROSECONDS: libc::suseconds_t = 250;

/// Proof that SIGALRM does nothing but interrupt.
pub(crate) struct Alarm(());

extern "C" fn do_nothing(_: libc::c_int) {}

impl Alarm {
    pub(crate) fn install(_: &SingleThreaded) -> io::Result<Self> {
        let mut set = MaybeUninit::<libc::sigset_t>::uninit();
        // SAFETY: zero is a valid `sigaction` with no flag, the handler touches nothing, and the set is
        // initialised before it is read.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            action.sa_sigaction = do_nothing as *const () as libc::sighandler_t;
            check(libc::sigaction(libc::SIGALRM, &action, ptr::null_mut()))?;
            libc::sigemptyset(set.as_mut_ptr());
            libc::sigaddset(set.as_mut_ptr(), libc::SIGALRM);
            check(libc::sigprocmask(libc::SIG_UNBLOCK, set.as_ptr(), ptr::null_mut()))?;
        }
        Ok(Self(()))
    }

    /// Runs `work`. Each of its calls that would sleep fails with `EINTR` within a moment.
    pub(crate) fn interrupting<T>(&self, work: impl FnOnce() -> T) -> T {
        set_interval(INTERVAL_MICROSECONDS);
        let outcome = work();
        set_interval(0);
        outcome
    }
}

fn set_interval(microseconds: libc::suseconds_t) {
    let interval = libc::timeval { tv_sec: 0, tv_usec: microseconds };
    let timer = libc::itimerval { it_interval: interval, it_value: interval };
    // SAFETY: the kernel only reads `timer`, which outlives the call.
    unsafe { libc::setitimer(libc::ITIMER_REAL, &timer, ptr::null_mut()) };
}
