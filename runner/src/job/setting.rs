//! The project that a task works on, and the grants that its sandboxes get.

use std::path::{Path, PathBuf};

use terrarium_policies::{Carry, Host, Policy, Tools};
use terrarium_receipt::{
    TreePath,
    record::{Command, TaskRecord},
};

use super::{Options, Request, TaskSource, approval, resolve_source};
use crate::{Result, base::files, proof::terms::ProofTerms};

/// The project and the grants that a task comes to, before anyone has approved them.
#[derive(Clone, Debug)]
pub struct Setting {
    /// A canonical path.
    pub source: PathBuf,
    pub policy: Policy,
    pub(crate) tools: Tools,
    pub(crate) carry: Vec<Carry>,
    /// What the policy lost to its cap.
    pub(super) withheld: Vec<String>,
    /// What the project's own files ask for beyond the default.
    pub requests: Vec<Request>,
}

impl Setting {
    /// The setting of a task, or with `None`, of a one-off command.
    pub fn resolve(given: Option<&TaskSource>, options: &Options, host: &Host) -> Result<Self> {
        let source = resolve_source(given, options, host)?;
        let mut policy = load_policy(given, options, host)?;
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
        files::place_in(&self.source, path)
    }

    /// As [`ProofTerms::protect_command`]. It cannot refuse, so where that fails it protects every path.
    #[deprecated(note = "use `ProofTerms::protect_command`")]
    pub fn protect_command(&self, record: &mut TaskRecord, command: &Command) {
        let mut terms = ProofTerms::of(record);
        if terms.protect_command(command, &self.source).is_err() {
            terms.protect_everything();
        }
        *record = terms.recorded_in(record.clone());
    }
}

/// The policy that `--policy` names, or else the task's, which is looked for beside the task's file.
fn load_policy(given: Option<&TaskSource>, options: &Options, host: &Host) -> Result<Policy> {
    if let Some(users) = &options.policy {
        return Ok(Policy::load(users, &options.cwd, host)?);
    }
    let Some(named) = given.and_then(|given| given.task.policy.as_deref()) else {
        return Ok(Policy::load("default", &options.cwd, host)?);
    };
    let file = given.and_then(|given| given.path.as_ref()).map(|path| options.cwd.join(path));
    let folder = file.as_deref().and_then(Path::parent).unwrap_or(&options.cwd);
    Ok(Policy::load(named, folder, host)?)
}
