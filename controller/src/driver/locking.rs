//! Locking a contract: reading every file that it names, once, and signing what they say.

use std::{collections::BTreeSet, path::Path, time::Duration};

use jiff::Timestamp;
use terrarium_receipt::{ChangeSet, Digest, Lock, Signable, Tree, TreePath, record::TaskRecord};
use terrarium_runner::{
    Cancel, Context, Error, ProofTerms, Result,
    budget::Caps,
    job::{Job, MoreOptions, Options},
    run::{Observer, Runner},
    store::StoredLoop,
    task::Contract,
};

use super::{
    Loop,
    gate_record::refuse_loops,
    terms::{Part, Terms, fingerprint},
};
use crate::machine::{MorePlan, Plan, StepPlan};

const EVERY: Duration = Duration::from_secs(30);
const MAX_TICKS: u32 = 20;
const MAX_TIME: Duration = Duration::from_secs(24 * 60 * 60);
const STEPS_AT_ONCE: usize = 8;

/// A contract that has been read, and what to run it with.
pub struct Locking<'a> {
    pub runner: &'a Runner,
    /// The contract's canonical path.
    pub path: &'a Path,
    pub options: &'a Options,
    pub max_ticks: Option<u32>,
    /// The id of the contract's latest loop. Locking fails if another process has begun a later one.
    pub previous: Option<&'a str>,
}

/// Who does the work.
enum Mode<'a> {
    /// The loop starts workers of its own.
    Workers,
    /// The user's own agent works, in gate mode.
    Driven(Option<Replaced<'a>>),
}

/// The lock that a new one takes the place of.
#[derive(Clone, Copy)]
pub(crate) struct Replaced<'a> {
    pub(crate) old: &'a Loop<'a>,
    /// What the user has agreed to add to its snapshot.
    pub(crate) taken: &'a ChangeSet,
}

impl Locking<'_> {
    /// Signs the lock and stores the loop. No child has started when this returns.
    pub fn lock(&self, cancel: &Cancel, observer: &dyn Observer) -> Result<StoredLoop> {
        self.lock_with(MoreOptions::default(), cancel, observer)
    }

    /// As [`lock`](Self::lock), with the flags that `Options` has no field for.
    pub fn lock_with(
        &self,
        more: MoreOptions,
        cancel: &Cancel,
        observer: &dyn Observer,
    ) -> Result<StoredLoop> {
        self.lock_contract(Contract::read(self.path)?, more, cancel, observer)
    }

    /// As [`lock_with`](Self::lock_with), for a contract that the caller has read, as with another prompt.
    pub fn lock_contract(
        &self,
        contract: Contract,
        more: MoreOptions,
        cancel: &Cancel,
        observer: &dyn Observer,
    ) -> Result<StoredLoop> {
        let main = self.main_job(&contract, more)?;
        let Runner { store, host, .. } = self.runner;
        refuse_loops(store, host, &[&self.options.cwd, &main.setting.source])?;
        self.sign(contract, main, Mode::Workers, cancel, observer)
    }

    /// Locks a contract for gate mode, where `main` has no child. The loop is stored under the project's
    /// path. A lock that replaces another begins from that one's snapshot, and keeps all that it protected.
    pub(crate) fn lock_driven(
        &self,
        contract: Contract,
        main: Job,
        replaced: Option<Replaced<'_>>,
        cancel: &Cancel,
        observer: &dyn Observer,
    ) -> Result<StoredLoop> {
        self.sign(contract, main, Mode::Driven(replaced), cancel, observer)
    }

    /// The snapshot of an `old` lock, with what is `taken`, and with the new contract and its policies as they
    /// are `now`. Without those, the first check would find those protected files changed.
    fn first_snapshot(&self, Replaced { old, taken }: Replaced<'_>, main: &Job, now: &Tree) -> Result<Tree> {
        let objects = self.runner.store.objects();
        let first = objects.tree(old.lock.tree)?;
        let was_read = |path: &TreePath| {
            old.terms.read.iter().any(|(file, _)| main.setting.within(file.as_ref()).as_ref() == Some(path))
        };
        let mut tree = first.apply(taken).map_err(|conflict| {
            Error::input(format!("the new snapshot cannot be made: {conflict}"))
                .hint("run `terrarium gate off`, and lock again")
        })?;
        let policies = main.setting.policy.files.iter().filter_map(|file| main.setting.within(file));
        for path in policies.chain(main.record.path.clone()) {
            // Any other file of the old snapshot stays, so that a new lock cannot hide an edit of it.
            let may_replace = was_read(&path) || first.node(path.as_bytes()).is_none();
            if may_replace && let Some(entry) = now.entry(path.as_bytes()) {
                tree.remove(&path);
                let in_the_way = |_| Error::input(format!("{path} lies below a file of the first snapshot"));
                tree.insert(&path, entry).map_err(in_the_way)?;
            }
        }
        objects.put_tree(&tree, Some(&first))?;
        Ok(tree)
    }

    /// Takes the snapshot, fixes the terms, signs the lock over both, and stores the loop.
    fn sign(
        &self,
        contract: Contract,
        main: Job,
        mode: Mode<'_>,
        cancel: &Cancel,
        observer: &dyn Observer,
    ) -> Result<StoredLoop> {
        let Self { runner, path, options, .. } = *self;
        let driven = matches!(mode, Mode::Driven(_));
        // The locked policies are files in the store, and a policy is named by text.
        if runner.store.root().to_str().is_none() {
            return Err(Error::input("a loop needs a store whose path is UTF-8")
                .hint("set TERRARIUM_HOME to such a folder"));
        }
        for note in &main.notes {
            observer.note(note);
        }
        let step_job = |step: &terrarium_runner::task::Step| {
            self.step_job(&self.folder().join(&step.task), &contract, &main)
        };
        let steps: Vec<Job> = contract.steps.iter().map(step_job).collect::<Result<_>>()?;
        let snapshot = runner.snapshot(&main, cancel, observer)?;
        let tree = match mode {
            Mode::Driven(Some(replaced)) => self.first_snapshot(replaced, &main, snapshot.tree())?,
            _ => snapshot.tree().clone(),
        };
        let backlog =
            contract.backlog.as_deref().map(|name| self.backlog(name, &main, snapshot.tree())).transpose()?;
        // A loop that could never be opened must not be stored.
        if let Some((path, file)) =
            backlog.as_ref().and_then(|path| Some((path, tree.entry(path.as_bytes())?)))
        {
            super::backlog_text(runner.store.objects().read(file.digest)?)
                .map_err(|error| Error::input(format!("{path}: {error}")).hint("save it as UTF-8"))?;
        }

        // No worker may edit a file that the gate, the check or any step's proof depends on.
        let mut locked = main.terms();
        if let Mode::Driven(Some(Replaced { old, .. })) = mode {
            locked.protect_all_of(&ProofTerms::of(&old.lock.task));
        }
        if let Some(check) = &contract.check {
            locked.protect_command(check, &main.setting.source)?;
        }
        for step in &steps {
            locked.protect_proof_of(&step.terms());
            locked.hide_all_of(&step.terms());
        }
        if let Some(backlog) = &backlog {
            locked.protect_path(backlog.clone());
        }
        if driven {
            // The hook reads no tree, so the targets of protected links are added to the rules now.
            locked.protect_through_links(&tree, runner.store.objects())?;
        }
        let rules = locked.recorded_in(main.record.clone());
        locked.require_hidden_in(&tree)?;
        let part = |job: &Job| Part::of(job, runner).protecting_all_of(&locked);
        let step_files = contract.steps.iter().map(|step| self.folder().join(&step.task));
        let policies = steps.iter().chain([&main]).flat_map(|job| job.setting.policy.files.clone());
        let read: BTreeSet<_> = step_files.chain(policies).chain([path.to_owned()]).collect();
        let mut more = self.more_plan(&contract, &steps);
        if backlog.as_ref().is_some_and(|path| tree.entry(path.as_bytes()).is_none()) {
            more.prose_plans = self.prose_plans(&main, &tree);
        }
        let terms = Terms {
            read: read.iter().map(|file| (file.into(), fingerprint(file))).collect(),
            plan: self.plan(&contract, &rules, &steps, backlog, driven),
            more,
            driven_by: driven.then(|| path.into()),
            commit: match mode {
                Mode::Workers | Mode::Driven(None) => snapshot.head(),
                Mode::Driven(Some(replaced)) => replaced.old.terms.commit.clone(),
            },
            source: main.setting.source.clone().into(),
            out: options.out.as_ref().map(|out| options.cwd.join(out).into()),
            tier: options.tier,
            challenge: options.challenge.clone(),
            remote: options.remote.clone(),
            contract: part(&main),
            steps: steps.iter().map(part).collect(),
            screen: contract.screen.clone().map(|agent| self.screen(agent, &contract, &main)).transpose()?,
        };
        let text = serde_json::to_string(&terms).cannot("encode the contract")?;
        let id = crate::mint_id("loop");
        self.check_agents(&terms, &id)?;
        let tree = tree.digest();
        let mut lock =
            Lock::new(id.clone(), contract.task.fingerprint, tree, Digest::of(&text), Timestamp::now());
        lock.task = rules;
        lock.policy = main.policy_record();
        lock.backlog.clone_from(&terms.plan.backlog);
        let lock = lock.sign(runner.key()).cannot("encode the lock")?;
        let stored = StoredLoop {
            id,
            contract: if driven { main.setting.source } else { path.to_owned() },
            title: contract.task.title,
            lock,
            terms: text,
            ended: None,
        };
        let was_added = runner.store.add_loop(&stored, tree, self.previous)?;
        if !was_added {
            return Err(Error::input(format!("another process has just begun a loop of {}", path.display())));
        }
        Ok(stored)
    }

    /// Refuses now, and not in the middle of the night, a cap that cannot be measured or a model with no key.
    fn check_agents(&self, terms: &Terms, id: &str) -> Result<()> {
        let caps = Caps::of(&terms.plan.rules);
        let lists_models =
            terms.more.step_models.iter().chain([&terms.more.models]).any(|models| models.len() > 1);
        if caps.is_empty() && !lists_models {
            return Ok(());
        }
        let folder = self.runner.store.loop_folder(id);
        terms.check_measurable(caps, self.runner, &folder).inspect_err(|_| {
            if let Err(error) = std::fs::remove_dir_all(&folder) {
                tracing::debug!(%error, "a loop that was not locked has no folder to remove");
            }
        })
    }

    fn more_plan(&self, contract: &Contract, steps: &[Job]) -> MorePlan {
        let mut more = MorePlan::default();
        more.attempts = contract.attempts;
        more.groups_steps = true;
        // `--model` takes the place of every list.
        if self.options.model.is_none() {
            more.models = contract.task.models();
            let own_or_inherited = |own: Vec<String>| if own.is_empty() { more.models.clone() } else { own };
            more.step_models = steps.iter().map(|step| own_or_inherited(step.task.models())).collect();
        }
        more
    }

    /// The folder of the contract, from which its paths begin.
    pub(super) fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(self.path)
    }

    fn plan(
        &self,
        contract: &Contract,
        rules: &TaskRecord,
        steps: &[Job],
        backlog: Option<TreePath>,
        driven: bool,
    ) -> Plan {
        let index_of = |name: &String| contract.steps.iter().position(|step| step.name == *name);
        let steps = contract.steps.iter().zip(steps).filter_map(|(step, job)| {
            let needs = step.needs.iter().filter_map(index_of).collect();
            Some(StepPlan { name: step.name.clone(), needs, proof: job.record.proof.clone()? })
        });
        let mut plan = Plan {
            title: contract.task.title.clone(),
            rules: rules.clone(),
            has_worker: rules.run.is_some() || rules.agent.is_some(),
            driven,
            check: contract.check.clone(),
            steps: steps.collect(),
            backlog,
            reprove: self.options.reprove,
            has_screen: contract.screen.is_some(),
            every: contract.every.unwrap_or(EVERY),
            max_ticks: self.max_ticks.or(contract.max_ticks),
            max_time: contract.max_time.unwrap_or(MAX_TIME),
            jobs: STEPS_AT_ONCE,
        };
        // Only a plain watch has no limit by default.
        if driven || !plan.is_watch() {
            plan.max_ticks.get_or_insert(MAX_TICKS);
        }
        plan
    }
}
