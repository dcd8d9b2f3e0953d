//! All that a loop runs by, fixed when it is locked. From then on no file of the user's is read for it.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    time::Duration,
};

use serde::{Deserialize, Serialize};
use terrarium_receipt::{Digest, record::TaskRecord};
use terrarium_runner::{
    Context, Result,
    files::{self, Durability},
    job::{Given, Job, Options},
    run::Runner,
    sandbox::TierChoice,
    task::Task,
};

use crate::machine::{Plan, Purpose, Unit};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Terms {
    pub(crate) plan: Plan,
    pub(crate) source: OsString,
    /// Where the closing receipt was to go, which is no part of the tree.
    pub(crate) out: Option<OsString>,
    /// In gate mode, the contract's file.
    #[serde(default)]
    pub(crate) driven_by: Option<OsString>,
    pub(crate) tier: TierChoice,
    pub(crate) challenge: Option<String>,
    /// The server through which the workers run, without its login.
    pub(crate) remote: Option<String>,
    /// The contract. Its record has the worker, if there is one.
    pub(crate) contract: Part,
    pub(crate) steps: Vec<Part>,
    pub(crate) screen: Option<Part>,
    /// The files that all this was read from, only so that the user can be told of an edit.
    pub(crate) read: Vec<(OsString, Option<Digest>)>,
}

pub(crate) fn fingerprint(path: &Path) -> Option<Digest> {
    terrarium_receipt::text::fingerprint(&files::read_bounded(path, 4 << 20).ok()?).ok()
}

/// One task, with its policy and its protected files as they were.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Part {
    pub(crate) text: String,
    pub(crate) body: String,
    pub(crate) record: TaskRecord,
    pub(crate) carry: Vec<String>,
    policy_name: String,
    /// The policy and its parents, as one file.
    policy: String,
}

impl Part {
    /// Writes its policy into `folder`, the loop's own.
    pub(crate) fn policy_file(&self, folder: &Path) -> Result<PathBuf> {
        let path = folder.join(format!("policy-{}.toml", Digest::of(&self.policy).short()));
        files::make_private(folder).at("make", folder)?;
        files::replace(&path, self.policy.as_bytes(), 0o600, Durability::Process).at("write", &path)?;
        Ok(path)
    }

    pub(crate) fn of(job: &Job, runner: &Runner) -> Self {
        Self {
            text: job.task.text.clone(),
            body: job.task.body.clone(),
            record: job.record.clone(),
            carry: job.setting.carried_paths(),
            policy_name: job.setting.policy.name.clone(),
            policy: job.setting.policy.to_toml(&runner.host),
        }
    }
}

impl Terms {
    /// The job for runs with this purpose. `folder` is the loop's own.
    pub(crate) fn job(&self, purpose: Purpose, runner: &Runner, folder: &Path) -> Result<Job> {
        let unit = match purpose {
            Purpose::Work(unit) | Purpose::Reprove(unit) | Purpose::Recheck(unit) => Some(unit),
            Purpose::Gate | Purpose::Watch | Purpose::Screen => None,
        };
        let part = match unit {
            Some(Unit::Step(place)) => self.steps.get(place),
            _ => self.screen.as_ref().filter(|_| purpose == Purpose::Screen),
        };
        let mut record = part.unwrap_or(&self.contract).record.clone();
        if part.is_none() {
            // For a contract, this is said of the gate at lock time, and not of every step.
            record.must_fail_first = false;
            record.proof = unit.and(self.plan.check.clone()).or(record.proof);
        }
        if !matches!(purpose, Purpose::Work(_) | Purpose::Screen) {
            (record.run, record.agent, record.must_fail_first) = (None, None, false);
        }
        if purpose == Purpose::Watch && !self.plan.driven {
            // No worker made what differs from the first snapshot.
            record.scope = None;
        }
        if let (Some(Unit::Planning), Some(backlog)) = (unit, &self.plan.backlog) {
            record.proof = None;
            record.always_protected.retain(|path| path != backlog);
            record.scope.iter_mut().for_each(|scope| scope.push(backlog.to_string()));
        }
        let remote = self.remote.clone().filter(|_| matches!(purpose, Purpose::Work(_)));
        remote.iter().try_for_each(|url| runner.connect(&url.parse()?, None).map(drop))?;
        self.prepare((part.unwrap_or(&self.contract), record), remote, runner, folder)
    }

    fn prepare(
        &self,
        (part, record): (&Part, TaskRecord),
        remote: Option<String>,
        runner: &Runner,
        folder: &Path,
    ) -> Result<Job> {
        let policy = part.policy_file(folder)?;
        let users_agent =
            record.agent.as_ref().filter(|_| record.from_flags.iter().any(|key| key == "agent"));
        let task = Task {
            text: part.text.clone(),
            fingerprint: Digest::of(&part.text),
            title: record.title.clone(),
            body: part.body.clone(),
            run: record.run.clone(),
            agent: record.agent.clone().filter(|_| users_agent.is_none()),
            model: record.model.clone(),
            max_turns: record.max_turns,
            proof: record.proof.clone(),
            setup: record.setup.clone(),
            carry: Some(part.carry.clone()),
            outputs: record.outputs.clone(),
            timeout: Some(Duration::from_millis(record.timeout_ms)),
            ..Task::blank()
        };
        let options = Options {
            cwd: self.source.clone().into(),
            source: Some(self.source.clone().into()),
            agent: users_agent.map(command_line),
            policy: Some(policy.to_string_lossy().into_owned()),
            challenge: self.challenge.clone(),
            tier: self.tier,
            out: self.out.clone().map(Into::into),
            without_child: record.run.is_none() && record.agent.is_none(),
            remote,
            ..Options::default()
        };
        let given = Given { task, path: Some("the locked contract".into()) };
        let mut job = Job::prepare(given, &options, &runner.store, &runner.host)?;
        job.record = record;
        self.steps.iter().chain([&self.contract]).for_each(|part| job.withhold_key_of(&part.record));
        runner.withhold_drivers_key(&mut job);
        job.setting.policy.name.clone_from(&part.policy_name);
        Ok(job)
    }
}

/// An agent as `--agent` would name it. A bare word would be taken for a preset, so an argv's is quoted.
fn command_line(agent: &terrarium_receipt::record::Command) -> String {
    let line = agent.to_string();
    let is_argv = matches!(agent, terrarium_receipt::record::Command::Argv(_));
    if is_argv && !line.contains([' ', '\'']) { format!("'{line}'") } else { line }
}
