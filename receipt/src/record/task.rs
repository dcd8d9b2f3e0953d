//! What a run was asked to do, and what it started from.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Expectation;
use crate::{Digest, TreePath};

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
    /// The most that the agent could spend, in millionths of a US dollar.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_cost_micro_usd: Option<u64>,
    /// The most tokens that it could send and be sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_tokens: Option<u64>,
    /// How long it could be silent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stall_timeout_ms: Option<u64>,
    /// What the runner ran after the child.
    pub proof: Option<Command>,
    /// What installed the dependencies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub setup: Option<Command>,
    /// Whether the proof had to fail on the input.
    pub must_fail_first: bool,
    /// What the tests had to show. Without it, the proof's exit status is judged.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expect: Option<Expectation>,
    /// The paths of test code and test data, in place of the usual names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tests: Option<Vec<String>>,
    /// The ids or globs of the tests that may fail, vanish or change.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub exempt: Vec<String>,
    /// The paths that only the proof sees. They may not change.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hidden: Vec<String>,
    /// Whether the proof does not see them either, because an agent chose it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub hidden_from_proof: bool,
    /// How many times in all the proof had to pass, if that was set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repeat: Option<u32>,
    /// The paths of the JUnit XML that the proof writes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub junit: Vec<String>,
    /// The agent that was to give a second opinion on a pass.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub screen: Option<Command>,
    /// Under `expect`, the known test runners that the proof was seen to call.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub runners: Vec<String>,
    /// Whether what failed on the input could go on failing, as in one tick of a longer loop.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub failures_may_stay: bool,
    /// A loop's backlog. In a run with no child, its edits are not work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backlog: Option<TreePath>,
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
    /// The way from the top of the repository down to the source, if that is lower.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub folder: Option<TreePath>,
    /// The first of the files whose executable bit is not the commit's, where `core.fileMode` hides that.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stray_modes: Vec<TreePath>,
    /// Ignored paths that the sandboxes saw. Their content is not hashed.
    #[serde(default)]
    pub carried: Vec<TreePath>,
    /// Carried paths that were withheld from the proof, because they changed during the run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub withheld: Vec<TreePath>,
    /// Carried dependencies that changed during the run. The child may have seen other ones than the proof.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reinstalled: Vec<TreePath>,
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
        let (stray_modes, carried, withheld, reinstalled, left_out) = Default::default();
        Self {
            tree,
            files,
            commit: None,
            folder: None,
            stray_modes,
            carried,
            withheld,
            reinstalled,
            left_out,
            receipt_path: None,
        }
    }
}
