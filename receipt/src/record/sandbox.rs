//! What the sandboxes were granted, and what they enforced.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::verdict::named;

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
    /// The ports of the host's loopback that appear on the sandbox's own.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub forward: Vec<u16>,
    /// Whether the host's whole network is open.
    pub host_network: bool,
    /// Whether an agent's model may use the tools that its provider runs, such as web search.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub provider_tools: bool,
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
        /// The `max_cost` of the task, or of its batch or loop.
        Cost = "cost",
        /// The `max_tokens` of the task, or of its batch or loop.
        Tokens = "tokens",
    }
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
    /// In the portable tier, whether the supervisor made the calls on sockets and metadata. If not, there was no loopback.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub brokered: Option<bool>,
    /// The protections that were in force.
    pub enforced: Vec<Protection>,
    /// Those that were not.
    pub unenforced: Vec<Protection>,
}
