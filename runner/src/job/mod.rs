//! The preflight: everything that can be checked and settled before anything runs.
//!
//! A real run and `--dry-run` both begin by making a [`Job`], so what passes one passes the other.

mod advice;
mod approval;
mod backlog_places;
mod builder;
mod child;
mod contract_terms;
mod editable;
mod environment;
mod exec_diagnosis;
mod explain;
mod fs_access;
mod grant_suggestion;
mod interactive;
mod record;
mod setting;
mod settled;
mod source;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

pub use approval::Request;
pub use builder::JobBuilder;
pub(crate) use child::Child;
pub use child::default_agent;
pub(crate) use contract_terms::{ContractPart, ContractTerms};
pub(crate) use environment::Places;
pub use explain::{Addition, Explanation};
pub use fs_access::{FsAccess, Opening};
pub(crate) use record::DEFAULT_TIMEOUT;
pub use setting::Setting;
pub use settled::SettledTask;
pub use source::{project_around, resolve_source};
use terrarium_policies::{Host, Policy, Stage};
use terrarium_receipt::{
    TreePath,
    record::{Command, Expectation, PolicyRecord, Protection, SandboxRecord, TaskRecord},
};

use crate::{
    Error, Result,
    base::budget::Caps,
    host::{
        launcher::{Sandbox, TierChoice},
        workspace::Preference,
    },
    proof::terms::ProofTerms,
    spec::{
        agent::{Agent, Author, Secrets},
        task::Task,
    },
    store::Store,
};
use terrarium_sandbox::Network;

const STAGES: [Stage; 3] = [Stage::Setup, Stage::Child, Stage::Proof];

/// What the user said on the command line.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// What relative paths begin from.
    pub cwd: PathBuf,
    pub agent: Option<String>,
    pub model: Option<String>,
    pub proof: Option<String>,
    pub timeout: Option<Duration>,
    pub scope: Vec<String>,
    pub protect: Vec<String>,
    pub policy: Option<String>,
    pub source: Option<PathBuf>,
    pub challenge: Option<String>,
    pub tier: TierChoice,
    /// Where the receipt will be written, which is then no part of the tree.
    pub out: Option<PathBuf>,
    /// Whether only the proof will be run, so that the task needs no child.
    pub without_child: bool,
    /// Whether the policy loses its network.
    pub offline: bool,
    /// Whether the policy loses every right to write.
    pub read_only: bool,
    /// The most that the policy may grant.
    pub cap: Option<Policy>,
    /// The server through which a worker on another host is to run it.
    pub remote: Option<String>,
    /// For a loop: whether a worker's pass is proved again on this host.
    pub reprove: bool,
}

/// What the user said on the command line, besides the [`Options`]. Other programs build those field by
/// field, so newer flags go here.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct MoreOptions {
    /// The `expect` of a task that has none. A task file that sets another is refused.
    pub expect: Option<Expectation>,
    /// Caps in place of the task's own.
    pub caps: Caps,
    /// Whether a child that the policy gives any network also gets the tools that its provider runs.
    pub researches: bool,
    /// Whether the task's body is that of `--prompt`.
    pub has_prompt: bool,
}

/// A task, and the file that it came from. One with no file is the user's own command.
#[derive(Clone, Debug)]
pub struct TaskSource {
    pub task: Task,
    pub path: Option<PathBuf>,
}

impl TaskSource {
    pub fn read(path: &Path) -> Result<Self> {
        Ok(Self { task: Task::read_before_flags(path)?, path: Some(path.to_owned()) })
    }
}

#[deprecated(note = "use `TaskSource`")]
pub type Given = TaskSource;

#[deprecated(note = "use `FsAccess`")]
pub type Reach = FsAccess;

/// A task that is ready to run. It was checked as a whole, so it is not to be edited.
#[derive(Clone, Debug)]
pub struct Job {
    pub task: Task,
    /// The task with its defaults, flags and protected files filled in.
    pub record: TaskRecord,
    pub setting: Setting,
    pub sandbox: Sandbox,
    pub(crate) challenge: Option<String>,
    /// Things that the user should hear once.
    pub notes: Vec<String>,
    pub(crate) tier: TierChoice,
    pub(crate) workspace: Preference,
    pub(crate) child: Option<Child>,
    /// The job of the agent that gives a second opinion on a pass.
    pub(crate) screen: Option<Box<Job>>,
    /// Whether the child is an interactive agent, with a terminal and a channel to its controller.
    pub(crate) is_interactive: bool,
    pub(crate) is_remote: bool,
    pub(crate) secrets: Secrets,
    pub(crate) host: Host,
    /// Where the receipt will be written, if that is inside the source.
    pub(crate) out: Option<TreePath>,
    /// The paths that are no part of the tree: the receipt's, the folder of a branch's receipts, and the store's.
    pub(crate) excluded: Vec<TreePath>,
    /// How many runs this one is inside.
    depth: u32,
    fs_access: [FsAccess; 3],
}

impl Job {
    /// The job of a task, with nothing added to it. [`JobBuilder`] makes the others.
    pub fn prepare(given: TaskSource, options: &Options, store: &Store, host: &Host) -> Result<Self> {
        JobBuilder::of_task(given, options).prepare(store, host)
    }

    /// What its proof is held to.
    pub fn terms(&self) -> ProofTerms {
        ProofTerms::of(&self.record)
    }

    /// What the program of a stage is, if the task has that stage.
    pub fn command(&self, stage: Stage) -> Option<&Command> {
        match stage {
            Stage::Setup => self.record.setup.as_ref(),
            Stage::Child => self.child.as_ref().map(|child| &child.command),
            Stage::Proof => self.record.proof.as_ref(),
        }
    }

    /// What a stage may read and write outside its workspace.
    pub fn fs_access(&self, stage: Stage) -> &FsAccess {
        &self.fs_access[stage as usize]
    }

    /// Whether any stage may read `folder`, which is outside its workspace.
    pub(crate) fn reaches(&self, folder: &Path) -> bool {
        let folder = explain::real(folder);
        self.fs_access.iter().any(|of_stage| of_stage.opens(&folder, false).is_some())
    }

    #[deprecated(note = "use `fs_access`")]
    pub fn reach(&self, stage: Stage) -> &FsAccess {
        self.fs_access(stage)
    }

    #[deprecated(note = "use `exec_diagnosis`")]
    pub fn obstacle(&self, stage: Stage, root: &Path) -> Option<Error> {
        self.exec_diagnosis(stage, root)
    }

    #[deprecated(note = "use `JobBuilder::withholding_keys_of`")]
    pub fn withhold_key_of(&mut self, worker: &TaskRecord) {
        self.withhold_keys_of(&Author::Task(Box::new(worker.clone())));
    }

    pub(crate) fn withhold_keys_of(&mut self, author: &Author) {
        let passed: Vec<_> =
            STAGES.iter().flat_map(|stage| self.setting.policy.grants(*stage).pass).collect();
        self.secrets.withhold_keys_of(author, &passed, &self.host);
    }

    /// Whether the child is a preset's agent, here or on the worker that is to run it.
    pub fn has_preset(&self) -> bool {
        self.child.as_ref().is_some_and(Child::is_preset)
    }

    /// The child's preset, if it has one.
    pub(crate) fn agent(&self) -> Option<&Agent> {
        self.child.as_ref()?.preset.as_ref()
    }

    pub(crate) fn network(&self, stage: Stage) -> Network {
        let calls_out = stage == Stage::Child && self.agent().is_some_and(Agent::needs_gateway);
        match self.setting.policy.grants(stage) {
            grants if grants.host_network => Network::Host,
            grants if grants.hosts.is_empty() && grants.forward.is_empty() && !calls_out => Network::Off,
            _ => Network::Gateway,
        }
    }

    pub fn policy_record(&self) -> PolicyRecord {
        let mut record = self.setting.policy.record(&self.host);
        record.toolchains.clone_from(&self.setting.tools.names);
        record
    }

    /// What `sandbox` enforces in every stage that this job has.
    pub fn sandbox_record(&self, sandbox: Sandbox) -> SandboxRecord {
        if self.is_remote {
            // Only a worker's own receipt can say that anything was enforced.
            let mut none = SandboxRecord::default();
            none.unenforced = Protection::ALL.to_vec();
            return none;
        }
        let used = STAGES.into_iter().filter(|stage| self.command(*stage).is_some());
        sandbox.record(used.map(|stage| self.network(stage)).max().unwrap_or(Network::Off))
    }

    /// Refuses a sandbox that lacks something which the policy requires.
    pub(crate) fn check_required(&self, sandbox: Sandbox) -> Result<()> {
        let Policy { name, require, .. } = &self.setting.policy;
        let mut missing = self.sandbox_record(sandbox).unenforced;
        missing.retain(|protection| require.contains(protection));
        if missing.is_empty() {
            return Ok(());
        }
        let names: Vec<_> = missing.iter().map(|protection| format!("`{protection}`")).collect();
        let error = Error::host(format!(
            "the policy {name} requires {}, which the {} tier cannot enforce for this run, so nothing was run",
            names.join(" and "),
            sandbox.tier,
        ));
        if missing == [Protection::Network] {
            return Err(error.hint("the policy also opens the network; drop one or the other"));
        }
        Err(error.hint("the namespaces tier can; `terrarium doctor` says how to get it on this host"))
    }
}

impl From<terrarium_policies::PolicyError> for Error {
    fn from(error: terrarium_policies::PolicyError) -> Self {
        Self { hint: error.hint, ..Self::input(error.message) }
    }
}
