//! The preflight: everything that can be checked and settled before anything runs.
//!
//! A real run and `--dry-run` both begin by making a [`Job`], so what passes one passes the other.

mod advice;
mod approval;
mod child;
mod environment;
mod exec_diagnosis;
mod explain;
mod fs_access;
mod grant_suggestion;
mod interactive;
mod record;
mod source;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

pub use approval::Request;
pub(crate) use child::Child;
pub use child::default_agent;
pub(crate) use environment::Places;
pub use explain::{Addition, Explanation};
pub use fs_access::{FsAccess, Opening};
pub use source::{project_around, resolve_source};
use terrarium_policies::{Carry, Host, Policy, Stage, Tools};
use terrarium_receipt::{
    TreePath,
    record::{Command, PolicyRecord, Protection, SandboxRecord, TaskRecord, Tier},
};

use crate::{
    Error, Result,
    base::files,
    host::{
        launcher::{Sandbox, TierChoice},
        workspace::Preference,
    },
    spec::{
        agent::{Agent, Secrets},
        task::Task,
    },
    store::Store,
};
use terrarium_sandbox::Network;

const STAGES: [Stage; 3] = [Stage::Setup, Stage::Child, Stage::Proof];
/// How many runs may be inside one another.
const DEEPEST: u32 = 3;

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

/// A task, and the file that it came from. One with no file is the user's own command.
#[derive(Clone, Debug)]
pub struct TaskSource {
    pub task: Task,
    pub path: Option<PathBuf>,
}

impl TaskSource {
    pub fn read(path: &Path) -> Result<Self> {
        Ok(Self { task: Task::read(path)?, path: Some(path.to_owned()) })
    }
}

// DEPRECATE TaskSource
pub type Given = TaskSource;

// DEPRECATE FsAccess
pub type Reach = FsAccess;

/// The project and the grants that a task comes to, before anyone has approved them.
#[derive(Clone, Debug)]
pub struct Setting {
    /// A canonical path.
    pub source: PathBuf,
    pub policy: Policy,
    pub(crate) tools: Tools,
    pub(crate) carry: Vec<Carry>,
    /// What the policy lost to its cap.
    withheld: Vec<String>,
    /// What the project's own files ask for beyond the default.
    pub requests: Vec<Request>,
}

/// A task that is ready to run.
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
    /// Whether the child is an interactive agent, with a terminal and a door.
    pub(crate) drives: bool,
    pub(crate) is_remote: bool,
    pub(crate) secrets: Secrets,
    pub(crate) host: Host,
    /// Where the receipt will be written, if that is inside the source.
    pub(crate) out: Option<TreePath>,
    /// That, and the store if it is inside too.
    pub(crate) excluded: Vec<TreePath>,
    /// How many runs this one is inside.
    depth: u32,
    fs_access: [FsAccess; 3],
}

impl Job {
    pub fn prepare(given: TaskSource, options: &Options, store: &Store, host: &Host) -> Result<Self> {
        let depth = host.var("TERRARIUM_DEPTH").map_or(Some(0), |depth| depth.to_str()?.parse().ok());
        let depth = depth.filter(|depth| *depth < DEEPEST).ok_or_else(|| {
            Error::input(format!("runs may be nested to a depth of {DEEPEST}, and this one would be deeper"))
        })?;
        let mut notes = Vec::new();
        let setting = Setting::resolve(Some(&given), options, host)?;
        if setting.source.starts_with(store.root()) {
            return Err(Error::input(format!("the source {} is inside the store", setting.source.display()))
                .hint("set TERRARIUM_HOME to a folder of its own"));
        }
        let child = (!options.without_child)
            .then(|| Child::resolve(&given, options, host, &mut notes))
            .transpose()?;
        let record = record::resolve(&given, options, &setting, child.as_ref())?;
        let fs_access = FsAccess::of_stages(&setting, &record, child.as_ref(), store.root(), host)?;
        approval::require(&setting.requests, &given, store)?;
        let is_remote = options.remote.is_some();
        if is_remote {
            Secrets::refuse_in(&setting.policy)?;
        }
        // A worker's own host decides what its sandbox can do.
        let (sandbox, note) =
            Sandbox::choose(if is_remote { TierChoice::Only(Tier::Portable) } else { options.tier }, store)?;
        notes.extend(
            setting.withheld.iter().map(|line| format!("the worker's policy does not let it {line}")),
        );
        notes.extend(note);
        let out = options.out.as_ref().and_then(|out| setting.within(&options.cwd.join(out)));
        let used = [record.setup.is_some(), child.is_some(), record.proof.is_some()];
        let used = STAGES.into_iter().filter(|stage| used[*stage as usize]);
        let passed = used.flat_map(|stage| setting.policy.grants(stage).pass);
        let job = Self {
            secrets: Secrets::of(child.as_ref().and_then(|child| child.preset.as_ref()), passed, host),
            excluded: out.iter().cloned().chain(setting.within(store.root())).collect(),
            task: given.task,
            challenge: options.challenge.clone(),
            tier: options.tier,
            workspace: Preference::of(host)?,
            host: host.clone(),
            drives: false,
            is_remote,
            record,
            setting,
            sandbox,
            notes,
            child,
            out,
            depth,
            fs_access,
        };
        if is_remote { Ok(job) } else { job.check_required(sandbox).map(|()| job) }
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

    // DEPRECATE fs_access
    pub fn reach(&self, stage: Stage) -> &FsAccess {
        self.fs_access(stage)
    }

    // DEPRECATE exec_diagnosis
    pub fn obstacle(&self, stage: Stage, root: &Path) -> Option<Error> {
        self.exec_diagnosis(stage, root)
    }

    /// Keeps the key of another task's agent out of this job, as when it runs that agent's code.
    pub fn withhold_key_of(&mut self, worker: &TaskRecord) {
        let passed = STAGES.iter().flat_map(|stage| self.setting.policy.grants(*stage).pass).collect();
        self.secrets.withhold_key_of(worker, passed, &self.host);
    }

    /// The child's preset, if it has one.
    pub(crate) fn agent(&self) -> Option<&Agent> {
        self.child.as_ref()?.preset.as_ref()
    }

    pub(crate) fn network(&self, stage: Stage) -> Network {
        let calls_out = stage == Stage::Child && self.agent().is_some_and(Agent::needs_gateway);
        match self.setting.policy.grants(stage) {
            grants if grants.host_network => Network::Host,
            grants if grants.hosts.is_empty() && !calls_out => Network::Off,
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
        let names: Vec<_> = missing.iter().map(|protection| format!("`{protection}`")).collect();
        let error = Error::host(format!(
            "the policy {name} requires {}, which the {} tier cannot enforce for this run, so nothing was run",
            names.join(" and "),
            sandbox.tier,
        ));
        match missing[..] {
            [] => Ok(()),
            [Protection::Network] => {
                Err(error.hint("the policy also opens the network; drop one or the other"))
            }
            _ => {
                Err(error.hint("the namespaces tier can; `terrarium doctor` says how to get it on this host"))
            }
        }
    }
}

impl Setting {
    /// With no task, the setting of a one-off command.
    pub fn resolve(given: Option<&TaskSource>, options: &Options, host: &Host) -> Result<Self> {
        let source = resolve_source(given, options, host)?;
        let folder =
            given.and_then(|given| options.cwd.join(given.path.as_ref()?).parent().map(Path::to_owned));
        let named = given.and_then(|given| given.task.policy.as_deref());
        let mut policy = match (&options.policy, named, &folder) {
            (Some(users), ..) => Policy::load(users, &options.cwd, host),
            (None, Some(named), Some(folder)) => Policy::load(named, folder, host),
            (None, named, _) => Policy::load(named.unwrap_or("default"), &options.cwd, host),
        }?;
        policy.narrow(options.offline, options.read_only);
        let withheld = options.cap.as_ref().map(|cap| policy.cap(cap)).unwrap_or_default();
        let tools = Tools::detect(&source, host);
        let carry = match given.and_then(|given| given.task.carry.as_ref()) {
            None => tools.carry.clone(),
            Some(paths) => paths.iter().map(|path| approval::carry_rule(path, &tools)).collect(),
        };
        let mut setting = Self { source, policy, tools, carry, withheld, requests: Vec::new() };
        setting.requests = approval::requests(&setting, options.policy.is_some());
        Ok(setting)
    }

    /// The patterns of the paths that are carried.
    pub fn carried_paths(&self) -> Vec<String> {
        self.carry.iter().map(|carry| carry.path.clone()).collect()
    }

    /// The place of `path` in the source, if it is inside. Its last name is not followed.
    pub fn within(&self, path: &Path) -> Option<TreePath> {
        let real = path.parent()?.canonicalize().ok()?.join(path.file_name()?);
        TreePath::new(files::bytes(real.strip_prefix(&self.source).ok()?)).ok()
    }
}

impl From<terrarium_policies::PolicyError> for Error {
    fn from(error: terrarium_policies::PolicyError) -> Self {
        Self { hint: error.hint, ..Self::input(error.message) }
    }
}
