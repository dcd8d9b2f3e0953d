//! What the system and the installed toolchains need in a sandbox.

mod detect;
mod pattern;
mod preset;
mod resolve;
mod starter;
mod steering;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

pub use steering::ProofFiles;

/// A path that every sandbox may read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Readable {
    /// The path, as programs name it. It may be a link, or lead through one.
    pub path: PathBuf,
    /// Why: `system`, `PATH`, or `toolchain NAME`.
    pub rule: String,
}

/// An ignored folder of the project that the sandboxes should see.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Carry {
    /// Relative to the source. A component may be `*` or `**`.
    pub path: String,
    /// Globs, relative to it, of small text files that name the source's absolute path. They must
    /// be rewritten when the workspace is elsewhere.
    pub rewrite: Vec<String>,
    /// Whether the sources must look newer than it when the workspace is elsewhere, because what
    /// was built there holds the source's path.
    pub rebuild: bool,
}

/// What one project needs on one host.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Tools {
    /// The toolchains that were found.
    pub names: Vec<String>,
    /// Existing paths to read. None holds the source or lies in it.
    pub read: Vec<Readable>,
    /// Variables to set.
    pub env: BTreeMap<String, OsString>,
    /// Variables to set, in whose values `{NAME}` stands for another variable of the sandbox.
    pub templates: BTreeMap<String, String>,
    /// Variables to set only in a phase that has no network.
    pub offline_env: BTreeMap<String, OsString>,
    /// Variables that name a download cache, each with the program that fills it.
    pub fetch_into: BTreeMap<String, String>,
    /// What to carry.
    pub carry: Vec<Carry>,
    /// Canonical paths that the project's files name and that are no known install. They are not
    /// in `read`, and need the user's approval.
    pub outside: Vec<PathBuf>,
    /// Links to make in the private home folder: a name, and its target.
    pub home_links: Vec<(String, PathBuf)>,
    /// Files to write directly in the private home folder: a name, and its text.
    pub home_files: BTreeMap<String, String>,
}

/// A first task for a project.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Starter {
    /// The toolchain that it was made for.
    pub toolchain: String,
    /// Shell text that runs the project's tests.
    pub proof: String,
    /// Where the sources are. Empty means that they have no folder of their own: set no `scope`.
    pub scope: Vec<String>,
    /// Where the tests are.
    pub protect: Vec<String>,
    /// Where the proof writes JUnit XML, if it does.
    pub junit: Vec<String>,
    /// Whether the proof gives no result for each test, so that the task cannot set `expect`.
    pub exit_status_only: bool,
}
