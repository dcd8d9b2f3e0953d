//! The system calls that are refused because Landlock does not see them, each with its reason.

mod brokered;
mod compile;

pub(crate) use compile::allow_all;
use compile::{
    Action,
    Arg::{self, Above, Is, IsNot, Masked},
    Calls, compile,
};
use libc::c_int;
use rustix::process::Pid;

use crate::{Brokering, Network, Plan, Tier, broker::traced_calls, error::Context, sys::Listener};

/// x32 calls carry x86-64's architecture, and numbers from this one on.
const FIRST_X32_CALL: u32 = 0x4000_0000;
/// Both bits of an access mode. musl's `O_ACCMODE` also has `O_PATH`.
const ACCESS_MODE: c_int = 3;
const SOCKET_TYPE: c_int = 0xf;
const F_SETSIG: c_int = 10;
const IOPRIO_WHO_PROCESS: c_int = 1;

/// Calls that fail as on an older kernel, so that programs fall back to ones that can be judged.
fn absent(plan: &Plan) -> Calls {
    let mut calls = Calls::default();
    // io_uring opens sockets and files without a system call that seccomp would see.
    calls.always(&[libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register]);
    // Its flags are behind a pointer.
    calls.always(&[libc::SYS_clone3]);
    if plan.confinement.tier == Tier::Portable && plan.confinement.abi < 3 {
        // So are these, and O_TRUNC must be seen.
        calls.always(&[libc::SYS_openat2]);
    }
    if plan.confinement.tier == Tier::Portable && !plan.confinement.scoped {
        // Its target is behind a descriptor, and could be the supervisor.
        calls.always(&[libc::SYS_pidfd_send_signal]);
    }
    calls
}

/// One call could fill the disk before that is next sampled. A limit on file sizes would also bind sparse files.
fn too_large(plan: &Plan) -> Calls {
    let mut calls = Calls::default();
    calls.when(&[libc::SYS_fallocate], &[Above(3, plan.limits.disk)]);
    calls
}

fn denied(plan: &Plan, supervisor: Pid) -> Calls {
    let mut calls = Calls::default();
    // Keyrings hold the user's secrets, and no namespace hides them all.
    calls.always(&[libc::SYS_keyctl, libc::SYS_add_key, libc::SYS_request_key]);
    // Kernel surface that no build needs, and the kernel's log.
    calls.always(&[libc::SYS_bpf, libc::SYS_perf_event_open, libc::SYS_userfaultfd, libc::SYS_syslog]);
    // A new user namespace would hand back every capability.
    calls.when(&[libc::SYS_unshare, libc::SYS_clone], &[Masked(0, libc::CLONE_NEWUSER, libc::CLONE_NEWUSER)]);
    calls.always(&[libc::SYS_setns]);
    // These type into a terminal.
    calls.when(&[libc::SYS_ioctl], &[Is(1, libc::TIOCSTI as c_int)]);
    calls.when(&[libc::SYS_ioctl], &[Is(1, libc::TIOCLINUX as c_int)]);
    deny_sockets(&mut calls, plan);
    // Starving a process. In a pid namespace the only one to shield is the supervisor.
    if plan.confinement.tier == Tier::Namespaces {
        add_tuning_of_a_process(&mut calls, |at| Is(at, 1));
    } else if plan.confinement.brokering != Brokering::On {
        add_tuning_of_a_process(&mut calls, |at| IsNot(at, 0));
    }
    calls.when(&[libc::SYS_setpriority], &[IsNot(0, libc::PRIO_PROCESS as c_int)]);
    calls.when(&[libc::SYS_ioprio_set], &[IsNot(0, IOPRIO_WHO_PROCESS)]);
    if plan.confinement.tier == Tier::Portable {
        deny_what_namespaces_hide(&mut calls, plan, supervisor);
    }
    calls
}

/// The calls that change a process's limits or its scheduling. `which` tests the argument that has its id.
fn add_tuning_of_a_process(calls: &mut Calls, which: impl Fn(u8) -> Arg) {
    let scheduling = [
        libc::SYS_sched_setaffinity,
        libc::SYS_sched_setscheduler,
        libc::SYS_sched_setparam,
        libc::SYS_sched_setattr,
    ];
    calls.when(&[libc::SYS_prlimit64], &[which(0), Above(2, 0)]);
    calls.when(&scheduling, &[which(0)]);
    calls.when(&[libc::SYS_setpriority, libc::SYS_ioprio_set], &[which(1)]);
}

/// Sockets go by an allow-list of families, types and protocols.
fn deny_sockets(calls: &mut Calls, plan: &Plan) {
    let socket = &[libc::SYS_socket];
    let own_network = plan.confinement.tier == Tier::Namespaces && plan.network != Network::Host;
    let brokered = plan.brokers_sockets();
    let internet = own_network || brokered || plan.network != Network::Off;
    // A path is out of reach behind pivot_root or from ABI 9, and an abstract name in another
    // network namespace or with scoping. A read-only mount does not stop a connection.
    let paths_closed =
        (plan.confinement.tier == Tier::Namespaces && !plan.shows_sockets) || plan.confinement.abi >= 9;
    let is_landlock_bypassed = plan.confinement.brokering == Brokering::Taken;
    let unix = paths_closed && (own_network || plan.confinement.scoped) && !is_landlock_bypassed;

    let families = [
        (libc::AF_NETLINK, true),
        (libc::AF_UNIX, unix || brokered),
        (libc::AF_INET, internet),
        (libc::AF_INET6, internet),
    ];
    let others: Vec<_> = families.iter().filter(|family| family.1).map(|family| IsNot(0, family.0)).collect();
    calls.when(socket, &others);
    // Listing interfaces needs this one netlink protocol.
    calls.when(socket, &[Is(0, libc::AF_NETLINK), IsNot(2, libc::NETLINK_ROUTE)]);
    for family in [libc::AF_INET, libc::AF_INET6] {
        calls.when(
            socket,
            &[Is(0, family), IsNot(2, 0), IsNot(2, libc::IPPROTO_TCP), IsNot(2, libc::IPPROTO_UDP)],
        );
        // With protocol 0, this type means SCTP.
        calls.when(socket, &[Is(0, family), Masked(1, SOCKET_TYPE, libc::SOCK_SEQPACKET)]);
    }
    if brokered || (plan.network == Network::Gateway && !own_network) {
        // Only TCP, and only by `connect`, which is where the supervisor or Landlock checks the port.
        if !brokered {
            calls.when(socket, &[Is(0, libc::AF_INET), Masked(1, SOCKET_TYPE, libc::SOCK_DGRAM)]);
            calls.when(socket, &[Is(0, libc::AF_INET6)]);
        }
        let fast_open = |at| [Masked(at, libc::MSG_FASTOPEN, libc::MSG_FASTOPEN)];
        calls.when(&[libc::SYS_sendto, libc::SYS_sendmmsg], &fast_open(3));
        calls.when(&[libc::SYS_sendmsg], &fast_open(2));
    }
    calls.when(&[libc::SYS_socketpair], &[IsNot(0, libc::AF_UNIX)]);
    if !unix {
        // One end of a datagram pair can still send to any address. Raw means datagram here.
        for kind in [libc::SOCK_DGRAM, libc::SOCK_RAW] {
            calls.when(
                &[libc::SYS_socket, libc::SYS_socketpair],
                &[Is(0, libc::AF_UNIX), Masked(1, SOCKET_TYPE, kind)],
            );
        }
    }
}

fn deny_what_namespaces_hide(calls: &mut Calls, plan: &Plan, supervisor: Pid) {
    // System V and POSIX IPC objects are shared with the host, and outlive the run.
    calls.always(&[libc::SYS_shmget, libc::SYS_shmat, libc::SYS_shmctl]);
    calls.always(&[libc::SYS_msgget, libc::SYS_msgsnd, libc::SYS_msgrcv, libc::SYS_msgctl]);
    calls.always(&[libc::SYS_semget, libc::SYS_semop, libc::SYS_semtimedop, libc::SYS_semctl]);
    calls.always(&[libc::SYS_mq_open, libc::SYS_mq_unlink]);
    if plan.confinement.abi < 3 {
        // Landlock does not see truncation yet. Through a file opened for writing it still works.
        calls.always(&[libc::SYS_truncate]);
        for not_for_writing in [libc::O_RDONLY, ACCESS_MODE] {
            let truncates = |at| [Masked(at, ACCESS_MODE | libc::O_TRUNC, not_for_writing | libc::O_TRUNC)];
            calls.when(&[libc::SYS_openat], &truncates(2));
            #[cfg(target_arch = "x86_64")]
            calls.when(&[libc::SYS_open], &truncates(1));
        }
    }
    if !plan.confinement.scoped {
        // Signals cannot be kept in, but the supervisor must live to kill the rest.
        let id = supervisor.as_raw_pid();
        let senders =
            [libc::SYS_tkill, libc::SYS_tgkill, libc::SYS_rt_sigqueueinfo, libc::SYS_rt_tgsigqueueinfo];
        calls.when(&senders, &[Is(0, id)]);
        for target in [id, -id, -1] {
            calls.when(&[libc::SYS_kill], &[Is(0, target)]);
        }
        for unblockable in [libc::SIGKILL, libc::SIGSTOP] {
            calls.when(&[libc::SYS_fcntl], &[Is(1, F_SETSIG), Is(2, unblockable)]);
        }
    }
}

/// Gives the listener, if the supervisor is to be handed any calls.
pub(crate) fn install(plan: &Plan, supervisor: Pid) -> Result<Option<Listener>, String> {
    let mut lists = vec![
        (absent(plan), Action::Fail(libc::ENOSYS)),
        (denied(plan, supervisor), Action::Fail(libc::EPERM)),
    ];
    lists.push((too_large(plan), Action::Fail(libc::ENOSPC)));
    let is_brokered = plan.confinement.brokering == Brokering::On;
    if is_brokered {
        lists.extend(brokered::lists(plan));
    }
    if plan.traces {
        let mut traced = Calls::default();
        traced.always(&traced_calls());
        traced.when(&[libc::SYS_rt_sigaction], &[Is(0, libc::SIGCHLD), Above(1, 0)]);
        lists.push((traced, Action::HandOver));
    }
    let first_absent = if is_brokered { brokered::FIRST_UNKNOWN_CALL } else { FIRST_X32_CALL };
    let filter = compile(first_absent, lists).cannot("compile a seccomp filter")?;
    if !is_brokered && !plan.traces {
        return seccompiler::apply_filter(&filter).map(|()| None).cannot("install a seccomp filter");
    }
    Listener::install(&filter).map(Some).cannot("install a seccomp filter")
}
