//! What was seen of the programs that ran.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Digest, RunId, verdict::named};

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

named! {
    /// What became of requests for the tools that a model's provider runs, such as web search.
    ProviderTools {
        /// The runner read each request, and passed on none that asked for one.
        Refused = "refused",
        /// The policy allowed them.
        Allowed = "allowed",
        /// The agent called its API by itself, so the runner saw no request.
        Unchecked = "unchecked",
    }
}

/// What the user's config gave an agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct UserSetup {
    /// The digest of the files, the MCP servers and the arguments.
    pub digest: Digest,
    /// How many files were copied in.
    pub files: u64,
    /// The names of the MCP servers.
    pub mcp_servers: Vec<String>,
}

impl UserSetup {
    /// A set-up with this digest, and as yet no file or server.
    pub fn new(digest: Digest) -> Self {
        Self { digest, files: 0, mcp_servers: Vec::new() }
    }
}

/// An agent that was run by a preset.
///
/// The tokens and the cost are the runner's count of the API's replies, or else the agent's own report.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct AgentRecord {
    /// The preset's name.
    pub preset: String,
    /// The model that it reported, or else the one that it was asked to use.
    pub model: Option<String>,
    /// How many turns it took, with those of its subagents.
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
    /// Whether its model could use the tools that the provider runs. Version 0.1.0 did not say, or refuse them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider_tools: Option<ProviderTools>,
    /// What the requests that were refused for that asked for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub refused_tools: Vec<String>,
    /// What the user's config gave it, if anything.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_setup: Option<UserSetup>,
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
    /// How many tests passed in a proof, if its test runner is a known one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tests: Option<u64>,
    /// The first of the hosts that it reached through the proxy, as `host:port`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reached: Vec<String>,
    /// The first of those that it was refused.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refused: Vec<String>,
    /// The caches of which it had a private view.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub caches: Vec<CacheRecord>,
}

named! {
    /// What a cache holds.
    CacheKind {
        /// What the task's `setup` installed. The program got that in place of a run of it.
        Setup = "setup",
        /// Go's build cache.
        Go = "go",
        /// cargo's `target` folder.
        Cargo = "cargo",
    }
}

/// A cache that a program saw.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct CacheRecord {
    /// What it holds.
    pub kind: CacheKind,
    /// The digest of the user's own tree that it was filled from.
    pub tree: Digest,
    /// The run that filled it, before its child began.
    pub filled_by: RunId,
}

impl CacheRecord {
    /// A cache that a run filled from `tree`.
    pub fn new(kind: CacheKind, tree: Digest, filled_by: RunId) -> Self {
        Self { kind, tree, filled_by }
    }
}

impl Phase {
    /// Whether it exited 0, in time.
    pub fn succeeded(&self) -> bool {
        self.exit_code == Some(0) && !self.timed_out
    }

    /// Whether it had a copy of a cache of this kind.
    pub fn saw_a_cache(&self, kind: CacheKind) -> bool {
        self.caches.iter().any(|cache| cache.kind == kind)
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
