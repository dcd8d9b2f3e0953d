//! The calls that are handed to the supervisor, and those that would lead around its checks.

use libc::c_int;

use super::{
    SOCKET_TYPE, add_tuning_of_a_process,
    compile::{
        Action,
        Arg::{Is, IsNot, Masked},
        Calls,
    },
};
use crate::{Plan, broker::METADATA_CALLS};

/// This is `setxattrat`. It and some later calls change metadata, and programs do without them on Linux 6.12.
pub(super) const FIRST_UNKNOWN_CALL: u32 = 463;

/// The requests of `ioctl` that change a file through a descriptor which is open only for reading.
const ATTRIBUTE_REQUESTS: [u32; 6] = [
    0x4008_6602, // FS_IOC_SETFLAGS
    0x401c_5820, // FS_IOC_FSSETXATTR
    0x4008_7602, // FS_IOC_SETVERSION
    0x4008_6604, // EXT4_IOC_SETVERSION
    0x4080_6685, // FS_IOC_ENABLE_VERITY
    0x800c_6613, // FS_IOC_SET_ENCRYPTION_POLICY
];

/// With these options the kernel announces an address of the program's choice, on any of the host's networks.
const JOINING_A_GROUP: [(c_int, c_int); 8] = [
    (libc::IPPROTO_IP, libc::IP_ADD_MEMBERSHIP),
    (libc::IPPROTO_IP, libc::IP_ADD_SOURCE_MEMBERSHIP),
    (libc::IPPROTO_IP, libc::MCAST_JOIN_GROUP),
    (libc::IPPROTO_IP, libc::MCAST_JOIN_SOURCE_GROUP),
    (libc::IPPROTO_IPV6, libc::IPV6_ADD_MEMBERSHIP),
    (libc::IPPROTO_IPV6, libc::IPV6_JOIN_ANYCAST),
    (libc::IPPROTO_IPV6, libc::MCAST_JOIN_GROUP),
    (libc::IPPROTO_IPV6, libc::MCAST_JOIN_SOURCE_GROUP),
];

pub(super) fn lists(plan: &Plan) -> [(Calls, Action); 4] {
    let [mut denied, mut busy, mut pretended, mut handed_over] = <[Calls; 4]>::default();
    handed_over.always(METADATA_CALLS);
    for request in ATTRIBUTE_REQUESTS {
        denied.when(&[libc::SYS_ioctl], &[Is(1, request as c_int)]);
    }
    add_tuning_of_a_process(&mut handed_over, |at| IsNot(at, 0));
    // The kernel refuses a second listener only while the first is open. A later one would answer in its place.
    let listener = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as c_int;
    busy.when(&[libc::SYS_seccomp], &[Masked(1, listener, listener)]);
    // The supervisor could not read the arguments of a process that hides its memory.
    pretended.when(&[libc::SYS_prctl], &[Is(0, libc::PR_SET_DUMPABLE)]);

    if plan.brokers_sockets() {
        let of_kind = |family, kind| [Is(0, family), Masked(1, SOCKET_TYPE, kind)];
        for family in [libc::AF_INET, libc::AF_INET6, libc::AF_UNIX] {
            handed_over.when(&[libc::SYS_socket], &of_kind(family, libc::SOCK_STREAM));
        }
        handed_over.when(&[libc::SYS_socket], &of_kind(libc::AF_UNIX, libc::SOCK_SEQPACKET));
        for family in [libc::AF_INET, libc::AF_INET6] {
            handed_over.when(&[libc::SYS_socket], &of_kind(family, libc::SOCK_DGRAM));
        }
        for (level, option) in JOINING_A_GROUP {
            denied.when(&[libc::SYS_setsockopt], &[Is(1, level), Is(2, option)]);
        }
        handed_over.always(&[libc::SYS_bind, libc::SYS_listen, libc::SYS_connect]);
        // With this, the program could listen on the port of another of the user's programs, and so seem to own it.
        pretended.when(&[libc::SYS_setsockopt], &[Is(1, libc::SOL_SOCKET), Is(2, libc::SO_REUSEPORT)]);
        // This puts a connection off until the first write, when its port may be another program's.
        denied.when(&[libc::SYS_setsockopt], &[Is(1, libc::IPPROTO_TCP), Is(2, libc::TCP_FASTOPEN_CONNECT)]);
    }
    [
        (denied, Action::Fail(libc::EPERM)),
        (busy, Action::Fail(libc::EBUSY)),
        (pretended, Action::Pretend),
        (handed_over, Action::HandOver),
    ]
}
