//! The jobs of a contract: its own, each step's and the screen's.

use std::path::Path;

use terrarium_receipt::{Digest, record::Command};
use terrarium_runner::{
    Error, Result, evidence,
    job::{Job, JobBuilder, MoreOptions, Options, TaskSource, default_agent},
    task::{Contract, Task},
};

use super::{Locking, terms::Part};

impl Locking<'_> {
    fn prepare(&self, task: Task, path: &Path, options: &Options) -> Result<Job> {
        Job::prepare(
            TaskSource { task, path: Some(path.to_owned()) },
            options,
            &self.runner.store,
            &self.runner.host,
        )
    }

    pub(super) fn main_job(&self, contract: &Contract, more: MoreOptions) -> Result<Job> {
        let (task, name) = (&contract.task, self.path.display());
        if task.proof.is_none() && self.options.proof.is_none() {
            return Err(Error::input(format!("{name} has no proof that can be run, so nothing could tell that it is done")).hint(
                "add `proof: COMMAND` to its front matter, or a fenced block with the command under `## Stop gate`",
            ));
        }
        // A contract that says how often to look, and names no worker, is a watch whatever the default is.
        let by_default = contract.every.is_none() && default_agent(&self.runner.host)?.is_some();
        let has_worker =
            task.run.is_some() || task.agent.is_some() || self.options.agent.is_some() || by_default;
        if !has_worker
            && (contract.backlog.is_some() || (contract.check.is_some() && contract.steps.is_empty()))
        {
            return Err(Error::input(format!(
                "{name} has a `backlog` or a `check`, but no agent and no command"
            ))
            .hint("add `agent: NAME` or `run: COMMAND` to its front matter, or give --agent"));
        }
        let given = TaskSource { task: task.clone(), path: Some(self.path.to_owned()) };
        let options = Options { without_child: !has_worker, ..self.options.clone() };
        JobBuilder::of_task(given, &options).with(more).prepare(&self.runner.store, &self.runner.host)
    }

    /// A step's task, with what it omits taken from the contract.
    pub(super) fn step_job(&self, path: &Path, contract: &Contract, main: &Job) -> Result<Job> {
        let mut task = Task::read(path)?;
        let from = &contract.task;
        if task.run.is_none() && task.agent.is_none() {
            task.run.clone_from(&from.run);
            task.agent.clone_from(&from.agent);
        }
        let names_no_child = task.run.is_none() && task.agent.is_none();
        task.proof = task.proof.or(contract.check.clone()).or(main.record.proof.clone());
        task.scope = task.scope.or(main.record.scope.clone());
        task.setup = task.setup.or(from.setup.clone());
        task.carry = task.carry.or(from.carry.clone());
        task.model = task.model.or(from.model.clone());
        task.max_turns = task.max_turns.or(from.max_turns);
        task.timeout = task.timeout.or(from.timeout);
        task.proof_timeout = task.proof_timeout.or(from.proof_timeout);
        task.outputs.extend(from.outputs.iter().cloned());
        let inherited = main.setting.policy.files.first().map(|file| file.to_string_lossy().into_owned());
        task.policy = task.policy.or(inherited).or(from.policy.clone());
        let options = Options {
            source: Some(main.setting.source.clone()),
            agent: if names_no_child { self.options.agent.clone() } else { None },
            proof: None,
            scope: Vec::new(),
            protect: Vec::new(),
            ..self.options.clone()
        };
        self.prepare(task, path, &options)
    }

    pub(super) fn screen(&self, agent: Command, contract: &Contract, main: &Job) -> Result<Part> {
        let body = evidence::question(&contract.task.body);
        let task = Task {
            fingerprint: Digest::of(&body),
            title: "Does the work do what was asked?".to_owned(),
            text: body.clone(),
            body,
            agent: Some(agent),
            scope: Some(Vec::new()),
            carry: Some(Vec::new()),
            policy: contract.task.policy.clone(),
            timeout: contract.task.timeout,
            ..Task::blank()
        };
        let Options { cwd, policy, tier, .. } = self.options.clone();
        let options =
            Options { cwd, policy, tier, source: Some(main.setting.source.clone()), ..Options::default() };
        self.prepare(task, self.path, &options).map(|job| Part::of(&job, self.runner))
    }
}
