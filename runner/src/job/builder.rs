//! Making a [`Job`]. All that a caller adds to a task is given here, before the job is checked.

use std::time::Duration;

use terrarium_policies::{Host, Stage, add_new};
use terrarium_receipt::{
    RunResult, TreePath,
    record::{Protection, TaskRecord, Tier},
};

use super::{
    Child, FsAccess, Job, MoreOptions, Options, STAGES, Setting, SettledTask, TaskSource, approval,
    interactive::InteractiveAgent, record,
};
use crate::{
    Error, Result,
    base::budget::Caps,
    host::{
        git::receipts_folder_in,
        launcher::{Sandbox, TierChoice},
        workspace::Preference,
    },
    proof::{evidence, terms::ProofTerms},
    spec::{
        agent::{Author, Secrets},
        task::Task,
    },
    store::Store,
};

/// How many runs may be inside one another.
const DEEPEST: u32 = 3;

const UNKNOWN_RUNNER: &str = "the proof calls no test runner that terrarium can see, so nothing that steers one is \
                              protected; `expect` needs a known runner, or `junit`";

/// A task on its way to being a [`Job`]. No public method makes a pass easier to get.
#[must_use]
pub struct JobBuilder<'a> {
    given: TaskSource,
    /// With `None`, the terms are worked out from the task, the flags and the project's files.
    settled: Option<SettledTask>,
    options: &'a Options,
    /// The terms of the lock that the task runs under, and the mark of that lock.
    lock: Option<(ProofTerms, String)>,
    /// A loop's backlog, whose edits a job with no child does not judge.
    backlog: Option<TreePath>,
    policy_name: Option<String>,
    more: MoreOptions,
    required: Vec<Protection>,
    /// Those whose work the job runs, besides its own agent.
    authors: Vec<Author>,
    users_store: Option<&'a Store>,
    interactive: Option<InteractiveAgent<'a>>,
}

impl<'a> JobBuilder<'a> {
    /// Begins with a task as its file states it.
    pub fn of_task(given: TaskSource, options: &'a Options) -> Self {
        Self {
            given,
            settled: None,
            options,
            lock: None,
            backlog: None,
            policy_name: None,
            more: MoreOptions::default(),
            required: Vec::new(),
            authors: Vec::new(),
            users_store: None,
            interactive: None,
        }
    }

    /// Begins with a task whose terms are settled. Those `options` that would add to its record are not used.
    pub fn of_settled(task: SettledTask, options: &'a Options) -> Self {
        let builder = Self::of_task(task.source(), options);
        Self { settled: Some(task), ..builder }
    }

    /// Protects all that `locked` does, and takes its `scope` if the task has none. The receipt's
    /// `fromFlags` gets `mark`, to say which lock gave the job its rules.
    pub fn under_lock(self, locked: ProofTerms, mark: String) -> Self {
        Self { lock: Some((locked, mark)), ..self }
    }

    /// For a job with no child: does not judge the edits of a contract's backlog.
    pub(crate) fn passing_over(self, backlog: Option<TreePath>) -> Self {
        Self { backlog, ..self }
    }

    /// Adds the flags that `Options` has no field for.
    pub fn with(self, more: MoreOptions) -> Self {
        Self { more, ..self }
    }

    /// Records the policy under `name`, for a policy that is read from a stored copy of its file.
    pub fn with_policy_name(self, name: &str) -> Self {
        Self { policy_name: Some(name.to_owned()), ..self }
    }

    /// Keeps the run from falling back to a sandbox that lacks these. The caller checks the job's first
    /// choice, [`Job::sandbox`], for them.
    pub fn requiring(self, protections: &[Protection]) -> Self {
        Self { required: protections.to_vec(), ..self }
    }

    /// Keeps the keys of these tasks' agents out of the job, as when it runs those agents' code.
    pub fn withholding_keys_of<'r>(mut self, tasks: impl IntoIterator<Item = &'r TaskRecord>) -> Self {
        self.authors.extend(tasks.into_iter().map(|task| Author::Task(Box::new(task.clone()))));
        self
    }

    /// Keeps the job from the keys of those who wrote the work of `runs`, as the first proofs of that work were kept.
    pub(crate) fn running_the_work_of(self, runs: &[&RunResult]) -> Self {
        let tasks = || runs.iter().map(|run| &run.task);
        // A gate's checks have no child, and its children begin from what the user's own agent wrote.
        let has_no_child = tasks().all(|task| task.agent.is_none() && task.run.is_none());
        let has_a_gate = tasks().flat_map(|task| &task.from_flags).any(|flag| flag.starts_with("gate:"));
        let mut builder = self.withholding_keys_of(tasks());
        if has_no_child || has_a_gate {
            builder.authors.push(Author::Unknown);
        }
        builder
    }

    /// Runs the user's own `argv` in place of the task's child, for at most `time`, on a terminal and with
    /// a channel to its controller. Such a job has no proof, and so can never pass.
    pub fn interactive(self, argv: &'a [String], time: Duration) -> Self {
        Self { interactive: Some(InteractiveAgent { argv, time }), ..self }
    }

    /// For a job in a scratch store: approvals are those of the user's own `store`, which stays closed to it.
    pub(crate) fn on_behalf_of(self, store: Option<&'a Store>) -> Self {
        Self { users_store: store, ..self }
    }

    /// Settles and checks everything that needs no run.
    pub fn prepare(self, store: &Store, host: &Host) -> Result<Job> {
        let options = self.options;
        let depth = nesting_depth(host)?;
        let mut setting = Setting::resolve(Some(&self.given), options, host)?;
        if setting.source.starts_with(store.root()) {
            return Err(Error::input(format!("the source {} is inside the store", setting.source.display()))
                .hint("set TERRARIUM_HOME to a folder of its own"));
        }
        let mut notes = Vec::new();
        let mut child = self.child(host, &mut notes)?;
        let grants = setting.policy.grants(Stage::Child);
        let has_network = grants.host_network || !grants.hosts.is_empty();
        // A lock's policy cannot be added to.
        if self.more.researches && has_network && self.lock.is_none() && options.cap.is_none() {
            setting.policy.allow_provider_tools();
        }
        if let Some(agent) = child.as_mut().and_then(|child| child.preset.as_mut()) {
            agent.has_provider_tools = setting.policy.grants(Stage::Child).provider_tools;
            agent.check_routing_in(&setting.source, host, &mut notes)?;
            notes.append(&mut agent.notes);
        }
        let record = self.record(&setting, child.as_ref())?;
        if let Some(child) = &mut child {
            child.hold_to(&record, &self.given, host)?;
        }
        let fs_access = FsAccess::of_stages(&setting, &record, child.as_ref(), store.root(), host)?;
        let task_file = if self.settled.is_none() { self.given.path.as_deref() } else { None };
        approval::require(&setting.requests, task_file, self.users_store.unwrap_or(store))?;

        let is_remote = options.remote.is_some();
        if is_remote {
            Secrets::refuse_in(&setting.policy)?;
        }
        // A worker's own host decides what its sandbox can do.
        let tier = if is_remote { TierChoice::Only(Tier::Portable) } else { options.tier };
        let (sandbox, fallback_note) = Sandbox::choose(tier, store)?;
        notes.extend(
            setting.withheld.iter().map(|line| format!("the worker's policy withholds this: {line}")),
        );
        notes.extend(fallback_note);

        let has_stage = [record.setup.is_some(), child.is_some(), record.proof.is_some()];
        let stages = STAGES.into_iter().filter(|stage| has_stage[*stage as usize]);
        let passed: Vec<_> = stages.flat_map(|stage| setting.policy.grants(stage).pass).collect();
        let secrets = Secrets::of(child.as_ref().and_then(|child| child.preset.as_ref()), &passed, host);

        let out = options.out.as_ref().and_then(|out| setting.within(&options.cwd.join(out)));
        let stores = [store].into_iter().chain(self.users_store);
        let mut excluded: Vec<_> = stores.filter_map(|store| setting.within(store.root())).collect();
        excluded.extend(out.clone());
        excluded.extend(receipts_folder_in(&setting.source)?);

        if record.expect.is_some()
            && record.runners.is_empty()
            && record.junit.is_empty()
            && self.settled.is_none()
        {
            notes.push(UNKNOWN_RUNNER.to_owned());
        }
        let screen = self.screen(&record, store, host)?;

        // A run reads it too late to refuse a wrong value.
        crate::base::config::caches_by_variable(host)?;
        let mut job = Job {
            screen,
            task: self.given.task,
            challenge: options.challenge.clone(),
            tier: options.tier,
            workspace: Preference::of(host)?,
            host: host.clone(),
            is_interactive: self.interactive.is_some(),
            is_remote,
            secrets,
            excluded,
            record,
            setting,
            sandbox,
            notes,
            child,
            out,
            depth,
            fs_access,
        };
        if !is_remote {
            job.check_required(sandbox)?;
        }
        if let Some(store) = self.users_store {
            refuse_grants_on(store, &job)?;
        }
        if let Some(name) = self.policy_name {
            job.setting.policy.name = name;
        }
        add_new(&mut job.setting.policy.require, self.required);
        for author in &self.authors {
            job.withhold_keys_of(author);
        }
        Ok(job)
    }

    /// The job of the record's `screen`. It has the task's policy, reads the work, and changes nothing.
    fn screen(&self, record: &TaskRecord, store: &Store, host: &Host) -> Result<Option<Box<Job>>> {
        let has_a_pass_to_screen = record.proof.is_some() && !self.options.without_child;
        let Some(agent) = record.screen.clone().filter(|_| has_a_pass_to_screen) else { return Ok(None) };
        let main = &self.given.task;
        let task = Task {
            title: main.title.clone(),
            body: evidence::question(&main.body),
            agent: Some(agent),
            scope: Some(Vec::new()),
            carry: Some(Vec::new()),
            source: main.source.clone(),
            policy: main.policy.clone(),
            timeout: main.timeout,
            ..Task::blank()
        };
        let Options { cwd, policy, source, tier, cap, remote, .. } = self.options.clone();
        let options = Options { cwd, policy, source, tier, cap, remote, ..Options::default() };
        let given = TaskSource { task, path: self.given.path.clone() };
        // It spends from the run's budget, so it has to be as measurable as the child.
        let more = MoreOptions { caps: Caps::of(record), ..MoreOptions::default() };
        JobBuilder::of_task(given, &options).with(more).prepare(store, host).map(|job| Some(Box::new(job)))
    }

    fn child(&self, host: &Host, notes: &mut Vec<String>) -> Result<Option<Child>> {
        if let Some(agent) = &self.interactive {
            return agent.child(host).map(Some);
        }
        match &self.settled {
            Some(settled) => Child::of_settled(&self.given, settled.agent_is_users, self.options, host),
            None if self.options.without_child => Ok(None),
            None => Child::of_task(&self.given, self.options, host, notes).map(Some),
        }
    }

    fn record(&self, setting: &Setting, child: Option<&Child>) -> Result<TaskRecord> {
        let mut record = match &self.settled {
            Some(settled) => {
                record::validate(&settled.record, &self.given, setting)?;
                settled.record.clone()
            }
            None => record::resolve(&self.given, self.options, setting, child, self.more)?,
        };
        if let Some((locked, mark)) = &self.lock {
            let mut terms = ProofTerms::of(&record);
            terms.inherit_scope(locked);
            terms.protect_all_of(locked);
            record = terms.recorded_in(record);
            record.hidden_from_proof = !record.hidden.is_empty() && !terms.runs_the_same_as(locked);
            record.from_flags.push(mark.clone());
        }
        if let Some(backlog) = &self.backlog {
            let mut terms = ProofTerms::of(&record);
            terms.always_pass_over_backlog(backlog);
            record = terms.recorded_in(record);
        }
        // What a lost worker spent is not known, so another must not get the same caps again.
        record.at_most_once |= self.options.remote.is_some() && !Caps::of(&record).is_empty();
        if let (Some(agent), Some(child)) = (&self.interactive, child) {
            record = agent.record(record, child);
        }
        Ok(record)
    }
}

/// How many runs this process is inside.
fn nesting_depth(host: &Host) -> Result<u32> {
    let Some(text) = host.var("TERRARIUM_DEPTH") else { return Ok(0) };
    match text.to_str().and_then(|text| text.parse().ok()) {
        Some(depth) if depth < DEEPEST => Ok(depth),
        _ => Err(Error::input(format!(
            "runs may be nested to a depth of {DEEPEST}, and this one would be deeper"
        ))),
    }
}

/// Refuses a job whose sandboxes could open `store`.
fn refuse_grants_on(store: &Store, job: &Job) -> Result<()> {
    let root = store.root();
    let stages = STAGES.into_iter().filter(|stage| job.command(*stage).is_some());
    let mut openings = stages.flat_map(|stage| &job.fs_access(stage).openings);
    match openings.find(|opening| root.starts_with(&opening.path) || opening.path.starts_with(root)) {
        None => Ok(()),
        Some(opening) => Err(Error::input(format!(
            "{} would open the store and its key at {}",
            opening.rule,
            root.display()
        ))
        .hint("grant a narrower folder, or move the store with TERRARIUM_HOME")),
    }
}
