//! What the runner asks of a supervisor, and what the supervisor answers.

use std::{collections::BTreeMap, ffi::OsString, path::Path, time::Duration};

use serde::{Deserialize, Serialize};

/// Everything about one sandboxed program. Paths are `OsString`s because they need not be UTF-8.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub confinement: Confinement,
    /// With no words, the sandbox is set up in full and nothing is run.
    pub argv: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
    pub cwd: OsString,
    /// The file to open as standard input, as the program sees it.
    pub stdin: OsString,
    /// Whether that is a terminal, which then controls the program and takes its output.
    pub on_terminal: bool,
    /// What the program may touch, as it sees it.
    pub grants: Vec<Grant>,
    /// What the `namespaces` tier builds its root from.
    pub mounts: Vec<Mount>,
    /// An empty folder, on which the `namespaces` tier builds that root.
    pub staging: OsString,
    /// A folder to hold a shared lock on for as long as any process may be alive.
    pub hold: Option<OsString>,
    pub network: Network,
    pub gateway_port: Option<u16>,
    /// The ports of the host's loopback that the program may connect to.
    pub forwarded_ports: Vec<u16>,
    /// Whether a folder of the user's, which may hold a socket, is granted for reading only.
    pub shows_sockets: bool,
    /// Whether to note each path that the program uses. That needs [`brokering`](crate::brokering) to be possible.
    pub traces: bool,
    pub limits: Limits,
    /// The runner keeps this time, and says when it is up.
    pub timeout: Duration,
}

impl Plan {
    /// Whether the supervisor makes and connects the program's sockets.
    pub(crate) fn brokers_sockets(&self) -> bool {
        self.confinement.brokering == Brokering::On && self.network != Network::Host
    }

    /// Whether Landlock keeps the program from the host's Unix sockets, by path and by abstract name.
    pub(crate) fn landlock_guards_unix_sockets(&self) -> bool {
        self.confinement.abi >= 9 && self.confinement.scoped
    }

    /// The ports of the host's loopback that are open to the program.
    pub(crate) fn host_ports(&self) -> impl Iterator<Item = u16> {
        self.gateway_port.iter().chain(&self.forwarded_ports).copied()
    }
}

/// The kernel's means that a sandbox is built with.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Confinement {
    pub tier: Tier,
    /// The Landlock ABI to use.
    pub abi: u8,
    /// Whether Landlock keeps signals and abstract sockets inside.
    pub scoped: bool,
    pub brokering: Brokering,
}

/// Whether the supervisor makes, on the program's behalf, the calls that Landlock cannot judge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Brokering {
    On,
    /// The tier has no need of it, or the kernel does not allow it.
    Off,
    /// An outer sandbox does that already, and the kernel allows only one. Landlock does not see what it does.
    Taken,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Tier {
    /// Landlock and seccomp, inside namespaces.
    Namespaces,
    /// Landlock and seccomp alone.
    Portable,
}

/// The most that all the processes of a sandbox may use together. Sizes are in bytes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Limits {
    pub memory: u64,
    pub processes: u64,
    pub disk: u64,
}

/// The limit that a program went past.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Limit {
    Memory,
    Processes,
    Disk,
    /// Its folders are nested too deep for the disk that they take to be measured.
    Depth,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Access {
    /// List folders, and nothing more.
    List,
    /// Read and execute.
    Read,
    /// Write to the files that are there, but make and remove none.
    Use,
    Write,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub path: OsString,
    pub access: Access,
}

impl Grant {
    pub fn new(path: impl AsRef<Path>, access: Access) -> Self {
        Self { path: path.as_ref().into(), access }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    /// Where it appears. No part of this path is a link.
    pub at: OsString,
    pub kind: MountKind,
}

impl Mount {
    pub fn new(at: impl AsRef<Path>, kind: MountKind) -> Self {
        Self { at: at.as_ref().into(), kind }
    }

    pub fn bind(from: impl AsRef<Path>, at: impl AsRef<Path>, access: Access) -> Self {
        Self::new(at, MountKind::Bind { from: from.as_ref().into(), writable: access == Access::Write })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MountKind {
    Bind {
        from: OsString,
        writable: bool,
    },
    /// Writes go to `upper`.
    Overlay {
        lower: OsString,
        upper: OsString,
        work: OsString,
    },
    Link {
        target: OsString,
    },
}

/// From the narrowest to the widest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Network {
    Off,
    /// Only the runner's gateway, on loopback.
    Gateway,
    Host,
}

/// The supervisor's one answer. When it is sent, no process of the sandbox is alive.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Report {
    /// The sandbox could not be built. Nothing ran.
    SetupFailed(String),
    /// The sandbox stood, but `execve` gave this error. Nothing ran.
    ExecFailed(i32),
    Ended(Ended),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ended {
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub timed_out: bool,
    pub limit: Option<Limit>,
    pub wall: Duration,
    pub cpu: Duration,
    pub peak_memory: u64,
    /// Every path that the program used, if the plan asked for them and none can have been missed.
    pub trace: Option<Trace>,
}

/// Paths as a program sees them, each with the most that it did there. No link lies on the way to one.
pub type Trace = BTreeMap<OsString, Use>;

/// How much of what lies at a path a program has used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Use {
    /// It has opened it, changed it, or asked whether it is there.
    Looked,
    /// It may also know the names in it.
    Listed,
    /// It has moved it, with all that it holds.
    Moved,
}
