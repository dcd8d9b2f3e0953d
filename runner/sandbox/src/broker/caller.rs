//! The thread whose call waits: its memory, its descriptors, and paths as it sees them.

use std::{
    cell::OnceCell,
    ffi::OsString,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::ffi::OsStringExt,
    },
    path::PathBuf,
};

use rustix::{
    fs::{self, AtFlags, Mode, OFlags, ResolveFlags},
    io::{Errno, pread, pwrite},
};

use crate::sys::{Listener, Notification};

const PATH_ONLY: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
const LONGEST_PATH: usize = libc::PATH_MAX as usize;
/// Below each of these, a process finds its own descriptors.
const OWN_DESCRIPTORS: [&[u8]; 3] = [b"/proc/self/fd/", b"/proc/thread-self/fd/", b"/dev/fd/"];

pub(super) struct Caller {
    /// Its folder in `/proc`.
    folder: OwnedFd,
    memory: OnceCell<Result<OwnedFd, Errno>>,
}

impl Caller {
    pub(super) fn of(notification: &Notification, listener: &Listener) -> Result<Self, Errno> {
        let folder = fs::open(format!("/proc/{}", notification.thread), PATH_ONLY, Mode::empty())?;
        if !listener.is_waiting(notification) {
            return Err(Errno::SRCH);
        }
        Ok(Self { folder, memory: OnceCell::new() })
    }

    /// A copy of `length` bytes of its memory. The caller has bounded `length`.
    pub(super) fn bytes(&self, address: u64, length: usize) -> Result<Vec<u8>, Errno> {
        Some(self.at_most(address, length)?).filter(|bytes| bytes.len() == length).ok_or(Errno::FAULT)
    }

    pub(super) fn write(&self, call: &Notification, address: u64, bytes: &[u8]) -> Result<(), Errno> {
        match fs::openat(&self.folder, "mem", OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty()) {
            // This is the `/proc` of the sandbox's own pid namespace, where no id can go to a process outside.
            Err(Errno::ROFS) => call.write_memory(address, bytes).map_err(|_| Errno::FAULT),
            memory => pwrite(memory?, bytes, address).map(drop),
        }
    }

    /// A copy of a C string, without its NUL.
    pub(super) fn string(&self, address: u64) -> Result<Vec<u8>, Errno> {
        let mut bytes = self.at_most(address, LONGEST_PATH)?;
        let unended = if bytes.len() == LONGEST_PATH { Errno::NAMETOOLONG } else { Errno::FAULT };
        bytes.truncate(bytes.iter().position(|byte| *byte == 0).ok_or(unended)?);
        Ok(bytes)
    }

    /// The kernel reads up to the first page that is not mapped.
    fn at_most(&self, address: u64, length: usize) -> Result<Vec<u8>, Errno> {
        let open = || fs::openat(&self.folder, "mem", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty());
        let memory = self.memory.get_or_init(open).as_ref().map_err(|_| Errno::PERM)?;
        let mut bytes = vec![0; length];
        let read = pread(memory, &mut bytes, address).map_err(|_| Errno::FAULT)?;
        bytes.truncate(read);
        Ok(bytes)
    }

    /// Whether the program that it runs has this file name.
    pub(super) fn runs(&self, name: &[u8]) -> bool {
        self.program().is_ok_and(|path| path.file_name().is_some_and(|own| own.as_encoded_bytes() == name))
    }

    pub(super) fn program(&self) -> Result<PathBuf, Errno> {
        self.link("exe")
    }

    /// The path of what [`file`](Self::file) would give.
    pub(super) fn place_of(&self, number: i32) -> Result<PathBuf, Errno> {
        self.link(&link_to(number)).map_err(as_bad_descriptor)
    }

    fn link(&self, name: &str) -> Result<PathBuf, Errno> {
        Ok(OsString::from_vec(fs::readlinkat(&self.folder, name, Vec::new())?.into_bytes()).into())
    }

    /// The file that it has open as `number`, or for `AT_FDCWD` its current folder.
    pub(super) fn file(&self, number: i32) -> Result<OwnedFd, Errno> {
        fs::openat(&self.folder, link_to(number), PATH_ONLY, Mode::empty()).map_err(as_bad_descriptor)
    }

    /// The inode of the socket that it has open as `number`.
    pub(super) fn socket(&self, number: i32) -> Result<u64, Errno> {
        let stat =
            fs::statat(&self.folder, format!("fd/{number}"), AtFlags::empty()).map_err(as_bad_descriptor)?;
        if fs::FileType::from_raw_mode(stat.st_mode).is_socket() {
            Ok(stat.st_ino)
        } else {
            Err(Errno::NOTSOCK)
        }
    }

    /// The kernel's name for the protocol of that socket, such as `TCPv6`.
    pub(super) fn protocol_of(&self, number: i32) -> Result<Vec<u8>, Errno> {
        let mut name = [0; 32];
        let length = fs::getxattr(path_of(&self.file(number)?), "system.sockprotoname", &mut name)?;
        Ok(name.into_iter().take(length).take_while(|byte| *byte != 0).collect())
    }

    /// The file that `path` leads to from the descriptor `folder`. A last link is followed only if it `follows`.
    pub(super) fn resolve(&self, folder: i32, path: &[u8], follows: bool) -> Result<OwnedFd, Errno> {
        if let Some((number, rest)) = through_own_descriptor(path) {
            return match rest {
                None if follows => self.file(number),
                None => Err(Errno::PERM),
                Some(rest) => self.look_up(number, &[b"./", rest].concat(), follows),
            };
        }
        self.look_up(folder, path, follows)
    }

    fn look_up(&self, folder: i32, path: &[u8], follows: bool) -> Result<OwnedFd, Errno> {
        let flags = if follows { PATH_ONLY } else { PATH_ONLY | OFlags::NOFOLLOW };
        // The links in `/proc` would lead to the supervisor's own files, and into other processes and their mounts.
        let how = ResolveFlags::NO_MAGICLINKS;
        if path.starts_with(b"/") {
            fs::openat2(fs::CWD, path, flags, Mode::empty(), how)
        } else {
            fs::openat2(self.file(folder)?, path, flags, Mode::empty(), how)
        }
    }
}

/// The link in a process's folder to one of its descriptors.
fn link_to(number: i32) -> String {
    if number == libc::AT_FDCWD { "cwd".to_owned() } else { format!("fd/{number}") }
}

/// A path that leads to the very file that the supervisor has open as `file`.
pub(super) fn path_of(file: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

/// For a path such as `/proc/self/fd/3/name`, the descriptor and what follows it.
fn through_own_descriptor(path: &[u8]) -> Option<(i32, Option<&[u8]>)> {
    let below = OWN_DESCRIPTORS.iter().find_map(|start| path.strip_prefix(*start))?;
    let mut parts = below.splitn(2, |byte| *byte == b'/');
    let number: u32 = str::from_utf8(parts.next()?).ok()?.parse().ok()?;
    Some((number.try_into().ok()?, parts.next()))
}

fn as_bad_descriptor(error: Errno) -> Errno {
    if error == Errno::NOENT { Errno::BADF } else { error }
}
