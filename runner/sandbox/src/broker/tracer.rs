//! Noting each path that a program uses, so that the runner can tell what its result depends on.
//!
//! This guards nothing. A call goes on with whatever its arguments are by then, so a program could hide a path from
//! the trace. It cannot hide the files from which it was itself loaded.

use std::{
    ffi::{OsStr, OsString},
    fs,
    io::Read,
    os::unix::{ffi::OsStrExt, fs::OpenOptionsExt},
    path::{Component, Path, PathBuf},
};

use libc::{AT_FDCWD, c_long};
use rustix::io::Errno;

use super::caller::Caller;
use crate::{
    Plan, Trace,
    Use::{self, Listed, Looked, Moved},
    sys::Notification,
};
use Named::{At, Descriptor, Plain};

/// A longer trace is given up.
const MOST_PATHS: usize = 1_000_000;
/// The kernel follows no more.
const MOST_LINKS: u32 = 40;
const MOST_INTERPRETERS: u32 = 5;
const LONGEST_FIRST_LINE: u64 = 256;

/// How a call names a path, by the position of its argument.
#[derive(Clone, Copy)]
enum Named {
    Plain(usize),
    /// A folder's descriptor, and after it a path.
    At(usize),
    Descriptor(usize),
}

/// Each call whose result depends on what lies at a path. Whether a folder can be removed depends on its names.
const CALLS: &[(&[c_long], &[Named], Use)] = &[
    (
        &[
            libc::SYS_openat,
            libc::SYS_openat2,
            libc::SYS_newfstatat,
            libc::SYS_statx,
            libc::SYS_faccessat,
            libc::SYS_faccessat2,
            libc::SYS_readlinkat,
            libc::SYS_execveat,
            libc::SYS_mkdirat,
            libc::SYS_mknodat,
            libc::SYS_fchmodat,
            libc::SYS_fchmodat2,
            libc::SYS_fchownat,
            libc::SYS_utimensat,
        ],
        &[At(0)],
        Looked,
    ),
    (
        &[
            libc::SYS_execve,
            libc::SYS_chdir,
            libc::SYS_truncate,
            libc::SYS_statfs,
            libc::SYS_getxattr,
            libc::SYS_lgetxattr,
            libc::SYS_listxattr,
            libc::SYS_llistxattr,
        ],
        &[Plain(0)],
        Looked,
    ),
    (&[libc::SYS_symlinkat], &[At(1)], Looked),
    (&[libc::SYS_linkat], &[At(0), At(2)], Looked),
    (&[libc::SYS_getdents64], &[Descriptor(0)], Listed),
    (&[libc::SYS_unlinkat], &[At(0)], Listed),
    (&[libc::SYS_renameat, libc::SYS_renameat2], &[At(0), At(2)], Moved),
    #[cfg(target_arch = "x86_64")]
    (
        &[
            libc::SYS_open,
            libc::SYS_creat,
            libc::SYS_stat,
            libc::SYS_lstat,
            libc::SYS_access,
            libc::SYS_readlink,
            libc::SYS_mkdir,
            libc::SYS_mknod,
            libc::SYS_unlink,
            libc::SYS_chmod,
            libc::SYS_chown,
            libc::SYS_lchown,
            libc::SYS_utime,
            libc::SYS_utimes,
        ],
        &[Plain(0)],
        Looked,
    ),
    #[cfg(target_arch = "x86_64")]
    (&[libc::SYS_symlink], &[Plain(1)], Looked),
    #[cfg(target_arch = "x86_64")]
    (&[libc::SYS_link], &[Plain(0), Plain(1)], Looked),
    #[cfg(target_arch = "x86_64")]
    (&[libc::SYS_getdents], &[Descriptor(0)], Listed),
    #[cfg(target_arch = "x86_64")]
    (&[libc::SYS_rmdir], &[Plain(0)], Listed),
    #[cfg(target_arch = "x86_64")]
    (&[libc::SYS_rename], &[Plain(0), Plain(1)], Moved),
];

pub(crate) fn traced_calls() -> Vec<c_long> {
    CALLS.iter().flat_map(|(calls, ..)| calls.iter().copied()).collect()
}

pub(super) fn is_traced(call: c_long) -> bool {
    CALLS.iter().any(|(calls, ..)| calls.contains(&call))
}

/// Adds `SA_RESTART` to the handler of SIGCHLD that the caller is installing.
///
/// A signal ends the wait for the supervisor. In a shell with jobs, a `stat` would otherwise fail whenever one of them ends.
pub(super) fn restart_calls_after(call: &Notification, caller: &Caller) -> Result<(), Errno> {
    let address = call.arguments[1];
    // The kernel's `struct sigaction` begins with the handler and the flags.
    let start = caller.bytes(address, 16)?;
    let [handler, flags] = start.as_chunks().0 else { return Err(Errno::FAULT) };
    if u64::from_ne_bytes(*handler) <= libc::SIG_IGN as u64 {
        return Ok(());
    }
    caller.write(call, address + 8, &(u64::from_ne_bytes(*flags) | libc::SA_RESTART as u64).to_ne_bytes())
}

pub(super) struct Tracer {
    trace: Trace,
    has_missed_a_path: bool,
}

impl Tracer {
    /// The program itself is started before its calls can be read.
    pub(super) fn new(plan: &Plan) -> Self {
        let mut tracer = Self { trace: Trace::new(), has_missed_a_path: false };
        let program = Path::new(plan.argv.first().map_or(OsStr::new(""), OsString::as_os_str));
        let search = plan.env.iter().filter(|(name, _)| name == "PATH");
        let folders = search.flat_map(|(_, folders)| std::env::split_paths(folders));
        for folder in folders.chain([plan.cwd.clone().into()]) {
            tracer.follow(&folder.join(program), Looked, 0);
        }
        tracer
    }

    pub(super) fn finish(self) -> Option<Trace> {
        (!self.has_missed_a_path).then_some(self.trace)
    }

    pub(super) fn note(&mut self, notification: &Notification, caller: &Caller) {
        let Some((_, names, how)) = CALLS.iter().find(|(calls, ..)| calls.contains(&notification.call))
        else {
            return;
        };
        if self.has_missed_a_path {
            return;
        }
        if let Ok(program) = caller.program() {
            self.add(&program, Looked);
        }
        let starts_a_program = [libc::SYS_execve, libc::SYS_execveat].contains(&notification.call);
        for named in *names {
            match path_of(*named, &notification.arguments, caller) {
                Ok(Some(path)) if starts_a_program => {
                    self.follow_a_program(path, caller, notification.thread)
                }
                Ok(Some(path)) => drop(self.follow(&path, *how, notification.thread)),
                // With such an argument, or with its thread gone, the call finds no file either.
                Ok(None) | Err(Errno::FAULT | Errno::BADF | Errno::NAMETOOLONG | Errno::SRCH) => {}
                Err(_) => self.has_missed_a_path = true,
            }
        }
    }

    /// The kernel opens a script's interpreter without a call.
    fn follow_a_program(&mut self, mut path: PathBuf, caller: &Caller, thread: u32) {
        for _ in 0..=MOST_INTERPRETERS {
            let Some(interpreter) = interpreter_of(&self.follow(&path, Looked, thread)) else { return };
            path = caller.place_of(AT_FDCWD).unwrap_or_default().join(interpreter);
        }
    }

    /// Notes each link on the absolute `path` of a `thread`, and its end, which it gives.
    fn follow(&mut self, path: &Path, how: Use, thread: u32) -> PathBuf {
        let mut end = PathBuf::new();
        self.walk(&mut end, path, thread, &mut 0);
        self.add(&end, how);
        end
    }

    fn walk(&mut self, at: &mut PathBuf, path: &Path, thread: u32, links: &mut u32) {
        for component in path.components() {
            match component {
                Component::CurDir => continue,
                Component::ParentDir => {
                    self.add(at, Looked);
                    at.pop();
                    continue;
                }
                other => at.push(other),
            }
            if at == Path::new("/proc/self") || at == Path::new("/proc/thread-self") {
                at.set_file_name(thread.to_string());
            } else if *links < MOST_LINKS
                && let Ok(target) = fs::read_link(&at)
            {
                *links += 1;
                self.add(at, Looked);
                at.pop();
                self.walk(at, &target, thread, links);
            }
        }
    }

    fn add(&mut self, path: &Path, how: Use) {
        if let Some(known) = self.trace.get_mut(path.as_os_str()) {
            *known = how.max(*known);
        } else if self.trace.len() < MOST_PATHS {
            self.trace.insert(path.into(), how);
        } else {
            self.has_missed_a_path = true;
        }
    }
}

/// The path on the `#!` line of `script`.
fn interpreter_of(script: &Path) -> Option<PathBuf> {
    script.metadata().ok().filter(fs::Metadata::is_file)?;
    let file = fs::File::options().read(true).custom_flags(libc::O_NONBLOCK).open(script).ok()?;
    let mut start = Vec::new();
    file.take(LONGEST_FIRST_LINE).read_to_end(&mut start).ok()?;
    let mut words = start.strip_prefix(b"#!")?.trim_ascii_start().split(|byte| b" \t\n\0".contains(byte));
    words.next().map(|word| OsStr::from_bytes(word).into())
}

/// The absolute path that a call names. A call on a file that is open already names none, unless it lists that.
fn path_of(named: Named, arguments: &[u64; 6], caller: &Caller) -> Result<Option<PathBuf>, Errno> {
    let (folder, address) = match named {
        Descriptor(at) => return caller.place_of(arguments[at] as i32).map(Some),
        Plain(at) => (AT_FDCWD, arguments[at]),
        At(at) => (arguments[at] as i32, arguments[at + 1]),
    };
    let bytes = caller.string(address)?;
    let path = Path::new(OsStr::from_bytes(&bytes));
    if bytes.is_empty() {
        Ok(None)
    } else if path.is_absolute() {
        Ok(Some(path.to_owned()))
    } else {
        Ok(Some(caller.place_of(folder)?.join(path)))
    }
}
