//! The system calls that are refused because Landlock does not see them, each with its reason.

use std::collections::BTreeMap;

use crate::{Network, Plan, Tier, error::Context};
use libc::{c_int, c_long};
use rustix::process::Pid;
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};

/// A test of one argument, by its position. All but `NotNull` look at the low 32 bits, as the
/// kernel does for these calls, so that high bits cannot hide a value.
#[derive(Clone, Copy)]
enum Arg {
    Is(u8, c_int),
    IsNot(u8, c_int),
    /// The bits in the mask have this value.
    Masked(u8, c_int, c_int),
    NotNull(u8),
}
use Arg::{Is, IsNot, Masked, NotNull};

/// For each call, the cases in which it is refused. A case with no test is every case.
#[derive(Default)]
struct Refused(BTreeMap<c_long, Vec<Vec<Arg>>>);

impl Refused {
    fn always(&mut self, calls: &[c_long]) {
        self.when(calls, &[]);
    }

    fn when(&mut self, calls: &[c_long], all: &[Arg]) {
        for call in calls {
            self.0.entry(*call).or_default().push(all.to_vec());
        }
    }
}

const SOCKET_TYPE: c_int = 0xf;
const F_SETSIG: c_int = 10;
const IOPRIO_WHO_PROCESS: c_int = 1;

/// Calls that fail as on an older kernel, so that programs fall back to ones that can be judged.
fn absent(plan: &Plan) -> Refused {
    let mut calls = Refused::default();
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

fn denied(plan: &Plan, supervisor: Pid) -> Refused {
    let mut calls = Refused::default();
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
    let scheduling = [
        libc::SYS_sched_setaffinity,
        libc::SYS_sched_setscheduler,
        libc::SYS_sched_setparam,
        libc::SYS_sched_setattr,
    ];
    // Starving a process. In a pid namespace the only one to shield is the supervisor.
    let other = |at| if plan.confinement.tier == Tier::Namespaces { Is(at, 1) } else { IsNot(at, 0) };
    calls.when(&[libc::SYS_prlimit64], &[other(0), NotNull(2)]);
    calls.when(&scheduling, &[other(0)]);
    calls.when(&[libc::SYS_setpriority, libc::SYS_ioprio_set], &[other(1)]);
    calls.when(&[libc::SYS_setpriority], &[IsNot(0, libc::PRIO_PROCESS as c_int)]);
    calls.when(&[libc::SYS_ioprio_set], &[IsNot(0, IOPRIO_WHO_PROCESS)]);
    if plan.confinement.tier == Tier::Portable {
        deny_what_namespaces_hide(&mut calls, plan, supervisor);
    }
    calls
}

/// Sockets go by an allow-list of families, types and protocols.
fn deny_sockets(calls: &mut Refused, plan: &Plan) {
    let socket = &[libc::SYS_socket];
    let own_network = plan.confinement.tier == Tier::Namespaces && plan.network != Network::Host;
    let internet = own_network || plan.network != Network::Off;
    // A path is out of reach behind pivot_root or from ABI 9, and an abstract name in another
    // network namespace or with scoping. A read-only mount does not stop a connection.
    let paths_closed =
        (plan.confinement.tier == Tier::Namespaces && !plan.shows_sockets) || plan.confinement.abi >= 9;
    let unix = paths_closed && (own_network || plan.confinement.scoped);

    let families = [
        (libc::AF_NETLINK, true),
        (libc::AF_UNIX, unix),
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
    if plan.network == Network::Gateway && !own_network {
        // Only TCP, and only by `connect`, which is where Landlock checks the port.
        calls.when(socket, &[Is(0, libc::AF_INET6)]);
        calls.when(socket, &[Is(0, libc::AF_INET), Masked(1, SOCKET_TYPE, libc::SOCK_DGRAM)]);
        let fast_open = |at| [Masked(at, libc::MSG_FASTOPEN, libc::MSG_FASTOPEN)];
        calls.when(&[libc::SYS_sendto, libc::SYS_sendmmsg], &fast_open(3));
        calls.when(&[libc::SYS_sendmsg], &fast_open(2));
    }
    calls.when(&[libc::SYS_socketpair], &[IsNot(0, libc::AF_UNIX)]);
    if !unix {
        // One end of a datagram pair can still send to any address. Raw means datagram here.
        for kind in [libc::SOCK_DGRAM, libc::SOCK_RAW] {
            calls.when(&[libc::SYS_socketpair], &[Masked(1, SOCKET_TYPE, kind)]);
        }
    }
}

fn deny_what_namespaces_hide(calls: &mut Refused, plan: &Plan, supervisor: Pid) {
    // System V and POSIX IPC objects are shared with the host, and outlive the run.
    calls.always(&[libc::SYS_shmget, libc::SYS_shmat, libc::SYS_shmctl]);
    calls.always(&[libc::SYS_msgget, libc::SYS_msgsnd, libc::SYS_msgrcv, libc::SYS_msgctl]);
    calls.always(&[libc::SYS_semget, libc::SYS_semop, libc::SYS_semtimedop, libc::SYS_semctl]);
    calls.always(&[libc::SYS_mq_open, libc::SYS_mq_unlink]);
    if plan.confinement.abi < 3 {
        // Landlock does not see truncation yet. Through a file opened for writing it still works.
        calls.always(&[libc::SYS_truncate]);
        for not_for_writing in [libc::O_RDONLY, libc::O_ACCMODE] {
            let truncates =
                |at| [Masked(at, libc::O_ACCMODE | libc::O_TRUNC, not_for_writing | libc::O_TRUNC)];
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

pub(crate) fn install(plan: &Plan, supervisor: Pid) -> Result<(), String> {
    let absent = compile(absent(plan), libc::ENOSYS).cannot("compile a seccomp filter")?;
    let denied = compile(denied(plan, supervisor), libc::EPERM).cannot("compile a seccomp filter")?;
    for filter in [[refuse_x32(), absent].concat(), denied] {
        seccompiler::apply_filter(&filter).cannot("install a seccomp filter")?;
    }
    Ok(())
}

/// The filter that comes out kills a process that calls through another architecture's ABI.
fn compile(calls: Refused, errno: c_int) -> Result<BpfProgram, BackendError> {
    let low = |value: c_int| u64::from(value as u32);
    let condition = |arg: &Arg| match *arg {
        Is(at, value) => SeccompCondition::new(at, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, low(value)),
        IsNot(at, value) => SeccompCondition::new(at, SeccompCmpArgLen::Dword, SeccompCmpOp::Ne, low(value)),
        Masked(at, mask, value) => {
            SeccompCondition::new(at, SeccompCmpArgLen::Dword, SeccompCmpOp::MaskedEq(low(mask)), low(value))
        }
        NotNull(at) => SeccompCondition::new(at, SeccompCmpArgLen::Qword, SeccompCmpOp::Ne, 0),
    };
    let rule = |all: &Vec<Arg>| SeccompRule::new(all.iter().map(condition).collect::<Result<_, _>>()?);
    let mut rules = BTreeMap::new();
    for (call, cases) in calls.0 {
        let always = cases.iter().any(Vec::is_empty);
        rules.insert(
            call,
            if always { Vec::new() } else { cases.iter().map(rule).collect::<Result<_, _>>()? },
        );
    }
    let architecture = std::env::consts::ARCH.try_into()?;
    SeccompFilter::new(rules, SeccompAction::Allow, SeccompAction::Errno(errno as u32), architecture)?
        .try_into()
}

/// x32 calls carry x86-64's architecture and other numbers, so seccompiler would let them all by.
fn refuse_x32() -> BpfProgram {
    const X32_SYSCALL_BIT: u32 = 0x4000_0000;
    let instruction = |code: u32, jf, k| sock_filter { code: code as u16, jt: 0, jf, k };
    vec![
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        instruction(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, 1, X32_SYSCALL_BIT),
        instruction(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32),
    ]
}
