//! Changing a file's mode, owner, times or attributes for the program, inside its write grants alone.

use std::{os::fd::OwnedFd, path::Path};

use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW, c_int, c_long};
use rustix::{
    fs::{self, AtFlags, FileType, Gid, Mode, Timespec, Timestamps, Uid, XattrFlags},
    io::Errno,
};

use super::{
    caller::{Caller, path_of},
    writable::{Writable, place_of},
};
use crate::{DEVICES, sys::Notification};

pub(crate) const METADATA_CALLS: &[c_long] = &[
    libc::SYS_fchmod,
    libc::SYS_fchmodat,
    libc::SYS_fchmodat2,
    libc::SYS_fchown,
    libc::SYS_fchownat,
    libc::SYS_utimensat,
    libc::SYS_setxattr,
    libc::SYS_lsetxattr,
    libc::SYS_fsetxattr,
    libc::SYS_removexattr,
    libc::SYS_lremovexattr,
    libc::SYS_fremovexattr,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chmod,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chown,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_lchown,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_utime,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_utimes,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_futimesat,
];

const LARGEST_ATTRIBUTE: u64 = 64 << 10;

enum Change {
    Mode(u64),
    Owner(u64, u64),
    Times(Timestamps),
    SetAttribute { name: Vec<u8>, value: Vec<u8>, flags: u64 },
    RemoveAttribute(Vec<u8>),
}

/// How a call names its file.
enum Target {
    Descriptor(u64),
    /// A descriptor of a folder, the address of a path, and the flags of the `*at` calls.
    At(u64, u64, u64),
}

/// How a call gives each of its two times.
#[derive(Clone, Copy)]
#[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
enum Precision {
    Seconds,
    Microseconds,
    Nanoseconds,
}

/// Makes the call of `notification`, which is one of [`METADATA_CALLS`].
pub(super) fn change(notification: &Notification, caller: &Caller, writable: &Writable) -> Result<(), Errno> {
    let (target, change) = decode(notification, caller)?;
    let file = open(&target, caller)?;
    let (place, stat) = (place_of(&file)?, fs::fstat(&file)?);
    let kind = FileType::from_raw_mode(stat.st_mode);
    let is_a_channel = place.is_relative() && (kind.is_fifo() || kind.is_socket());
    let is_in_memory = stat.st_nlink == 0 && place.as_os_str().as_encoded_bytes().starts_with(b"/memfd:");
    // A device is granted so that it can be used. Its mode is for the whole host.
    let is_a_device = kind.is_char_device() || kind.is_block_device();
    if (writable.has(&place) && !is_a_device) || is_a_channel || is_in_memory {
        return apply(&change, &file, kind);
    }
    // Scripts touch their log file, which may be /dev/null.
    let touches_a_device = matches!(change, Change::Times(_)) && DEVICES.map(Path::new).contains(&&*place);
    if touches_a_device { Ok(()) } else { Err(Errno::PERM) }
}

fn decode(notification: &Notification, caller: &Caller) -> Result<(Target, Change), Errno> {
    use Target::{At, Descriptor};
    let [a, b, c, d, e, _] = notification.arguments;
    let path = At(AT_FDCWD as u64, a, 0);
    let link = At(AT_FDCWD as u64, a, AT_SYMLINK_NOFOLLOW as u64);
    let set_attribute = || {
        let length = if d > LARGEST_ATTRIBUTE { Err(Errno::TOOBIG) } else { Ok(d as usize) };
        Ok(Change::SetAttribute { name: caller.string(b)?, value: caller.bytes(c, length?)?, flags: e })
    };
    let remove_attribute = || caller.string(b).map(Change::RemoveAttribute);
    Ok(match notification.call {
        libc::SYS_fchmod => (Descriptor(a), Change::Mode(b)),
        libc::SYS_fchmodat => (At(a, b, 0), Change::Mode(c)),
        libc::SYS_fchmodat2 => (At(a, b, d), Change::Mode(c)),
        libc::SYS_fchown => (Descriptor(a), Change::Owner(b, c)),
        libc::SYS_fchownat => (At(a, b, e), Change::Owner(c, d)),
        libc::SYS_utimensat if b == 0 => (Descriptor(a), times(caller, c, Precision::Nanoseconds)?),
        libc::SYS_utimensat => (At(a, b, d), times(caller, c, Precision::Nanoseconds)?),
        libc::SYS_setxattr => (path, set_attribute()?),
        libc::SYS_lsetxattr => (link, set_attribute()?),
        libc::SYS_fsetxattr => (Descriptor(a), set_attribute()?),
        libc::SYS_removexattr => (path, remove_attribute()?),
        libc::SYS_lremovexattr => (link, remove_attribute()?),
        libc::SYS_fremovexattr => (Descriptor(a), remove_attribute()?),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_chmod => (path, Change::Mode(b)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_chown => (path, Change::Owner(b, c)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_lchown => (link, Change::Owner(b, c)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_utime => (path, times(caller, b, Precision::Seconds)?),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_utimes => (path, times(caller, b, Precision::Microseconds)?),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_futimesat if b == 0 => (Descriptor(a), times(caller, c, Precision::Microseconds)?),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_futimesat => (At(a, b, 0), times(caller, c, Precision::Microseconds)?),
        _ => return Err(Errno::NOSYS),
    })
}

/// Reads the times of last access and last change. With no address, both are now.
fn times(caller: &Caller, address: u64, precision: Precision) -> Result<Change, Errno> {
    let read = |index: u64| {
        if address == 0 {
            return Ok(Timespec { tv_sec: 0, tv_nsec: fs::UTIME_NOW });
        }
        let word = |at: u64| {
            let bytes = caller.bytes(address.wrapping_add(at * 8), 8)?;
            bytes.try_into().map(i64::from_ne_bytes).map_err(|_| Errno::FAULT)
        };
        Ok(match precision {
            Precision::Seconds => Timespec { tv_sec: word(index)?, tv_nsec: 0 },
            Precision::Microseconds => {
                Timespec { tv_sec: word(index * 2)?, tv_nsec: word(index * 2 + 1)?.saturating_mul(1000) }
            }
            Precision::Nanoseconds => Timespec { tv_sec: word(index * 2)?, tv_nsec: word(index * 2 + 1)? },
        })
    };
    Ok(Change::Times(Timestamps { last_access: read(0)?, last_modification: read(1)? }))
}

fn open(target: &Target, caller: &Caller) -> Result<OwnedFd, Errno> {
    let (folder, path, flags) = match *target {
        Target::Descriptor(number) if (number as c_int) < 0 => return Err(Errno::BADF),
        Target::Descriptor(number) => return caller.file(number as c_int),
        Target::At(folder, address, flags) => (folder as c_int, caller.string(address)?, flags as c_int),
    };
    if flags & !(AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) != 0 {
        return Err(Errno::INVAL);
    }
    if path.is_empty() && flags & AT_EMPTY_PATH != 0 {
        return caller.file(folder);
    }
    caller.resolve(folder, &path, flags & AT_SYMLINK_NOFOLLOW == 0)
}

/// No path that the program can alter is used here, so the change reaches the very file that was checked.
fn apply(change: &Change, file: &OwnedFd, kind: FileType) -> Result<(), Errno> {
    // An id of -1 leaves it as it is.
    let given = |id: u64| Some(id as u32).filter(|id| *id != u32::MAX);
    match change {
        Change::Owner(user, group) => {
            let (user, group) = (given(*user).map(Uid::from_raw), given(*group).map(Gid::from_raw));
            fs::chownat(file, "", user, group, AtFlags::EMPTY_PATH)
        }
        Change::Times(times) => fs::utimensat(file, "", times, AtFlags::EMPTY_PATH),
        _ if kind.is_symlink() => Err(Errno::OPNOTSUPP),
        Change::Mode(mode) => fs::chmod(path_of(file), Mode::from_raw_mode(*mode as u32 & 0o7777)),
        Change::SetAttribute { name, value, flags } => {
            fs::setxattr(path_of(file), &name[..], value, XattrFlags::from_bits_retain(*flags as u32))
        }
        Change::RemoveAttribute(name) => fs::removexattr(path_of(file), &name[..]),
    }
}
