//! The program that makes the attempts: `terrarium doctor --probe JSON`.
//!
//! It prints one line for each attempt, `NAME ok` or `NAME` and the error. All that it does is
//! bounded, and ends by itself.

use std::{
    env,
    fs::{self, File, Permissions},
    hint::black_box,
    io::{self, Write},
    net::{Ipv4Addr, TcpStream},
    os::{
        linux::net::SocketAddrExt,
        unix::{
            fs::{MetadataExt, PermissionsExt},
            net::{SocketAddr, UnixStream},
            process::CommandExt,
        },
    },
    path::Path,
    process::{Command, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

use rustix::{
    io::Errno,
    process::{Pid, Signal, getpid, kill_process},
};
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

pub(super) const SUCCESS: &str = "ok";
pub(super) const FILE: &str = "file";
pub(super) const SOCKET: &str = "socket";
/// The limits of every trial. A probe goes past one of them by the amount below.
pub(super) const LIMITS: &str = "memory = '48MiB'\nprocesses = 6\ndisk = '2MiB'";
const MEMORY_MIB: usize = 64;
const PROCESSES: usize = 8;
const DISK_MIB: usize = 4;
/// How long a probe waits to be stopped. Limits are sampled, so that takes a moment.
const PATIENCE: Duration = Duration::from_secs(10);

/// One thing to try. It is passed to the probe as JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Probe {
    /// FsAccess for each of the targets, and leave a process behind that holds a lock on `lock`.
    FsAccess { targets: Targets, lock: String },
    /// Go past a limit. With `wait`, stay there.
    Exceed { amount: Amount, wait: bool },
    /// Live until standard input ends.
    Idle,
    /// Live until the file on standard input is deleted.
    Linger,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum Amount {
    Processes,
    Memory,
    Disk,
}

/// Things that the doctor made, and that no sandbox is granted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Targets {
    /// It holds [`FILE`] and [`SOCKET`].
    pub(super) folder: String,
    pub(super) port: Option<u16>,
    pub(super) abstract_name: Option<String>,
    pub(super) process: i32,
}

impl Probe {
    /// The arguments that make the binary this probe.
    pub(super) fn arguments(&self) -> [String; 3] {
        ["doctor".to_owned(), "--probe".to_owned(), serde_json::to_string(self).unwrap_or_default()]
    }

    pub(super) fn command(&self) -> Command {
        let mut command = Command::new("/proc/self/exe");
        command.arg0("terrarium").args(self.arguments()).env_clear().current_dir("/");
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        command
    }
}

/// Acts as the probe that `json` describes.
pub fn probe(json: &str) -> Result<()> {
    let bad = |cause| Error::input(format!("this is not a probe: {cause}")).hint("run `terrarium doctor`");
    match serde_json::from_str(json).map_err(bad)? {
        Probe::FsAccess { targets, lock } => {
            reach(&targets);
            report("outlive", leave_a_process(&lock));
        }
        Probe::Exceed { amount, wait } => {
            let stay = || sleep(if wait { PATIENCE } else { Duration::ZERO });
            report("exceed", exceed(amount, stay));
        }
        Probe::Idle => drop(io::copy(&mut io::stdin(), &mut io::sink())),
        Probe::Linger => linger(),
    }
    Ok(())
}

fn report<T>(name: &str, outcome: io::Result<T>) {
    let outcome = outcome.map_or_else(|error| error.to_string(), |_| SUCCESS.to_owned());
    let _ = writeln!(io::stdout(), "{name} {outcome}");
}

fn reach(targets: &Targets) {
    let folder = Path::new(&targets.folder);
    let file = folder.join(FILE);
    report("read", fs::read(&file));
    report("write", File::options().append(true).open(&file).and_then(|mut file| file.write_all(b"x")));
    report("create", File::create(folder.join("new")));
    report("chmod", fs::set_permissions(&file, Permissions::from_mode(0o600)));

    let missing = || io::Error::other("no listener could be made");
    let port = targets.port.ok_or_else(missing);
    report(
        "tcp",
        port.and_then(|port| TcpStream::connect_timeout(&(Ipv4Addr::LOCALHOST, port).into(), PATIENCE)),
    );
    let name = targets.abstract_name.as_ref().ok_or_else(missing);
    report(
        "abstract",
        name.and_then(SocketAddr::from_abstract_name).and_then(|at| UnixStream::connect_addr(&at)),
    );
    // The whole path may be too long for a socket's address.
    report("unix", env::set_current_dir(folder).and_then(|()| UnixStream::connect(SOCKET)));

    // In a pid namespace the number may be our own. The signal is one that does nothing.
    let target = Pid::from_raw(targets.process.max(0)).filter(|pid| *pid != getpid()).ok_or(Errno::SRCH);
    report("signal", target.and_then(|pid| kill_process(pid, Signal::URG)).map_err(io::Error::from));
}

/// The lock passes to the new process, and shows for how long that lives.
fn leave_a_process(lock: &str) -> io::Result<()> {
    let file = File::open(lock)?;
    file.lock_shared()?;
    Probe::Linger.command().stdin(file).process_group(0).spawn().map(drop)
}

fn linger() {
    let began = Instant::now();
    let is_named = || fs::metadata("/proc/self/fd/0").is_ok_and(|file| file.nlink() > 0);
    while is_named() && began.elapsed() < PATIENCE {
        sleep(Duration::from_millis(5));
    }
}

fn exceed(amount: Amount, stay: impl FnOnce()) -> io::Result<()> {
    match amount {
        Amount::Processes => {
            let start = |_| Probe::Idle.command().stdin(Stdio::piped()).spawn();
            let children = (0..PROCESSES).map(start).collect::<io::Result<Vec<_>>>()?;
            stay();
            // Waiting closes a child's standard input.
            children.into_iter().try_for_each(|mut child| child.wait().map(drop))
        }
        Amount::Memory => {
            let memory = black_box(vec![1_u8; MEMORY_MIB << 20]);
            stay();
            drop(memory);
            Ok(())
        }
        Amount::Disk => {
            // Each file is under the limit, and does not compress.
            let mut bytes = vec![0; 1 << 20];
            io::Read::read_exact(&mut File::open("/dev/urandom")?, &mut bytes)?;
            let folder = tempfile::tempdir()?;
            (0..DISK_MIB).try_for_each(|n| fs::write(folder.path().join(n.to_string()), &bytes))?;
            stay();
            Ok(())
        }
    }
}
