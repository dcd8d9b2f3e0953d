//! The parts of a [`RunResult`](crate::RunResult).
//!
//! Later versions add fields. Build one of these from its `Default` and set what is known.

use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Digest, TreePath, verdict::named};

/// Something to run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Command {
    /// Text for `bash -eo pipefail`.
    Shell(String),
    /// A program and its arguments, exactly.
    Argv(Vec<String>),
}

impl fmt::Display for Command {
    /// Writes it as it would be typed into a shell.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quote = |word: &String| {
            let plain = |c: char| c.is_alphanumeric() || "%+,-./:=@_".contains(c);
            if !word.is_empty() && word.chars().all(plain) {
                word.clone()
            } else {
                format!("'{}'", word.replace('\'', r"'\''"))
            }
        };
        match self {
            Self::Shell(text) => f.write_str(text.trim()),
            Self::Argv(argv) => f.write_str(&argv.iter().map(quote).collect::<Vec<_>>().join(" ")),
        }
    }
}

/// A task as it was run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct TaskRecord {
    /// The task's first heading or line.
    pub title: String,
    /// Where the task file is, if it is inside the source.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<TreePath>,
    /// A command child.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<Command>,
    /// An agent child: a preset's name, or a program and its arguments.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<Command>,
    /// The model that the agent was asked to use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The most turns that the agent was given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_turns: Option<u32>,
    /// What the runner ran after the child.
    pub proof: Option<Command>,
    /// What installed the dependencies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub setup: Option<Command>,
    /// Whether the proof had to fail on the input.
    pub must_fail_first: bool,
    /// What may change. `null` is everything.
    pub scope: Option<Vec<String>>,
    /// What may not change.
    pub protect: Vec<String>,
    /// The task file, its policy files and the proof's scripts, which may never change.
    pub always_protected: Vec<TreePath>,
    /// Globs for the files that steer the proof's test runner, which `scope` must name to free.
    pub steering: Vec<String>,
    /// Ignored paths that belong in the change set.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub outputs: Vec<String>,
    /// The child's time limit.
    pub timeout_ms: u64,
    /// The proof's time limit.
    pub proof_timeout_ms: u64,
    /// Whether no second worker was to be given the order.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub at_most_once: bool,
    /// The keys that came from the command line, and so are not covered by the fingerprint.
    pub from_flags: Vec<String>,
}

/// A policy with its parents merged in.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct PolicyRecord {
    /// A built-in's name, or the file's.
    pub name: String,
    /// The protections without which the run would have been refused.
    pub require: Vec<Protection>,
    /// The toolchain presets that added their read-only grants.
    pub toolchains: Vec<String>,
    /// What every phase was granted.
    pub grants: Grants,
    /// What only `setup` was granted.
    #[serde(skip_serializing_if = "Grants::is_empty")]
    pub setup: Grants,
    /// What only the child was granted.
    #[serde(skip_serializing_if = "Grants::is_empty")]
    pub child: Grants,
    /// What only the proof was granted.
    #[serde(skip_serializing_if = "Grants::is_empty")]
    pub proof: Grants,
    /// The limits on each phase.
    pub limits: Limits,
}

/// What a policy grants beyond the system's folders and the toolchains.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Grants {
    /// Readable paths. `~` is the runner's home folder.
    pub read: Vec<String>,
    /// Writable paths.
    pub write: Vec<String>,
    /// Hosts that may be reached through the proxy.
    pub hosts: Vec<String>,
    /// Whether the host's whole network is open.
    pub host_network: bool,
    /// The names of the variables that were passed or set.
    pub env: Vec<String>,
}

impl Grants {
    /// Whether it grants nothing.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// Limits on the whole process tree of one phase.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Limits {
    /// Bytes of memory in use.
    pub memory: u64,
    /// Processes at one time.
    pub processes: u64,
    /// Bytes written to disk.
    pub disk: u64,
    /// Bytes kept of each output stream.
    pub output: u64,
}

named! {
    /// A limit that ends a run.
    Limit {
        /// The policy's `memory`.
        Memory = "memory",
        /// The policy's `processes`.
        Processes = "processes",
        /// The policy's `disk`.
        Disk = "disk",
        /// The size or depth of a change set.
        Changes = "changes",
        /// The task's `max_turns`.
        Turns = "turns",
    }
}

named! {
    /// How an agent came by its API key.
    #[derive(Default)]
    Credential {
        /// It had a token for this run only, and the runner added the key outside the sandbox.
        Injected = "injected",
        /// It had the key itself.
        Held = "held",
        /// Its preset needs none.
        #[default]
        None = "none",
    }
}

/// An agent that was run by a preset. The model and the counts are the agent's own report.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct AgentRecord {
    /// The preset's name.
    pub preset: String,
    /// The model that it reported, or else the one that it was asked to use.
    pub model: Option<String>,
    /// How many turns it began.
    pub turns: Option<u64>,
    /// The tokens sent to the model, cached ones too.
    pub input_tokens: Option<u64>,
    /// The tokens that the model wrote.
    pub output_tokens: Option<u64>,
    /// What they cost, in millionths of a US dollar.
    pub cost_micro_usd: Option<u64>,
    /// How it came by its key.
    pub credential: Credential,
    /// The hosts that the preset let it reach, besides its API and those of the policy.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<String>,
}

named! {
    /// Something that a sandbox can enforce.
    Protection {
        /// Files outside the grants cannot be read or written.
        Files = "files",
        /// Their modes, owners, times and attributes cannot be changed.
        Metadata = "metadata",
        /// No packet leaves, except as the policy allows.
        Network = "network",
        /// The host's Unix sockets cannot be reached.
        Sockets = "sockets",
        /// Processes outside cannot be signalled.
        Signals = "signals",
        /// Processes are limited in number, and none outlives its phase.
        Processes = "processes",
        /// Memory is limited.
        Memory = "memory",
        /// Disk use is limited.
        Disk = "disk",
    }
}

named! {
    /// How a sandbox is built.
    #[derive(Default)]
    Tier {
        /// Landlock and seccomp, inside user, mount, pid, ipc and network namespaces.
        Namespaces = "namespaces",
        /// Landlock and seccomp alone.
        #[default]
        Portable = "portable",
    }
}

/// What held in every sandbox of a run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SandboxRecord {
    /// The tier that was used.
    pub tier: Tier,
    /// The Landlock ABI that was used.
    pub landlock_abi: u8,
    /// The protections that were in force.
    pub enforced: Vec<Protection>,
    /// Those that were not.
    pub unenforced: Vec<Protection>,
}

/// What a run started from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Input {
    /// The digest of the input tree.
    pub tree: Digest,
    /// How many files and links it holds.
    pub files: u64,
    /// The commit that was checked out. The tree may differ from it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    /// Ignored paths that the sandboxes saw. Their content is not hashed.
    #[serde(default)]
    pub carried: Vec<TreePath>,
    /// Carried paths that were withheld from the proof, because they changed during the run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub withheld: Vec<TreePath>,
    /// The first of the ignored paths that no sandbox saw.
    #[serde(default)]
    pub left_out: Vec<TreePath>,
    /// Where the receipt was to be written. That path is no part of the tree.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub receipt_path: Option<TreePath>,
}

impl Input {
    /// An input of which only the tree is known.
    pub fn new(tree: Digest, files: u64) -> Self {
        let (carried, withheld, left_out) = Default::default();
        Self { tree, files, commit: None, carried, withheld, left_out, receipt_path: None }
    }
}

/// How one sandboxed program ended.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Phase {
    /// Its exit status, if it exited.
    pub exit_code: Option<i32>,
    /// The signal that it died of, if it did not.
    pub signal: Option<i32>,
    /// Whether it ran out of time.
    pub timed_out: bool,
    /// When it started.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub started_at: Timestamp,
    /// How long it ran.
    pub wall_ms: u64,
    /// The processor time of all its processes.
    pub cpu_ms: u64,
    /// The most memory that was seen in use, in bytes.
    pub peak_memory: u64,
    /// Its standard output.
    pub stdout: Log,
    /// Its standard error.
    pub stderr: Log,
    /// How many tests a proof says that it ran, if its test runner is a known one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tests: Option<u64>,
    /// The first of the hosts that it reached through the proxy, as `host:port`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reached: Vec<String>,
    /// The first of those that it was refused.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refused: Vec<String>,
}

impl Phase {
    /// Whether it exited 0, in time.
    pub fn succeeded(&self) -> bool {
        self.exit_code == Some(0) && !self.timed_out
    }
}

/// One stream of output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Log {
    /// The digest of the stored log.
    pub sha256: Digest,
    /// How many bytes the program wrote.
    pub bytes: u64,
    /// Whether the middle was cut from the stored log.
    pub truncated: bool,
}

impl Default for Log {
    fn default() -> Self {
        Self { sha256: Digest::of([]), bytes: 0, truncated: false }
    }
}

named! {
    /// What a screen makes of a proof's output.
    Opinion {
        /// The output shows what it should.
        Supported = "supported",
        /// It may not.
        Doubtful = "doubtful",
        /// The screen was not asked.
        Skipped = "skipped",
        /// It gave no usable answer.
        Error = "error",
    }
}

/// An opinion on a proof's output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Screen {
    /// The opinion.
    pub opinion: Opinion,
    /// Its grounds.
    pub detail: String,
}

impl Screen {
    /// An opinion with its grounds.
    pub fn new(opinion: Opinion, detail: impl Into<String>) -> Self {
        Self { opinion, detail: detail.into() }
    }
}
