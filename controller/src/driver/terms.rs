//! All that a loop runs by, fixed when it is locked. From then on no file of the user's is read for it.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use terrarium_receipt::{
    Digest,
    record::{Command, TaskRecord},
};
use terrarium_runner::{
    Context, Error, ProofTerms, Result,
    budget::Caps,
    files::{self, Durability},
    job::{Job, JobBuilder, Options, SettledTask},
    run::Runner,
    sandbox::TierChoice,
};

use crate::machine::{MorePlan, Plan, Purpose, Unit};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Terms {
    pub(crate) plan: Plan,
    #[serde(default = "MorePlan::of_an_old_lock")]
    pub(crate) more: MorePlan,
    pub(crate) source: OsString,
    /// Where the closing receipt was to go, which is no part of the tree.
    pub(crate) out: Option<OsString>,
    /// In gate mode, the contract's file.
    #[serde(default)]
    pub(crate) driven_by: Option<OsString>,
    /// The commit that the checkout was at when the loop, or in gate mode its gate, was first locked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) commit: Option<String>,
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

    /// This task, also protecting all that the `locked` terms do.
    pub(crate) fn protecting_all_of(self, locked: &ProofTerms) -> Self {
        let mut terms = ProofTerms::of(&self.record);
        terms.protect_all_of(locked);
        Self { record: terms.recorded_in(self.record), ..self }
    }
}

/// What a loop gives one run's agent, beyond what was locked.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Allowance {
    /// The model, in place of the first that its task lists.
    pub(crate) model: Option<String>,
    /// What is left of the loop's caps.
    pub(crate) caps: Caps,
}

impl Terms {
    /// The job for runs with this purpose. `folder` is the loop's own.
    pub(crate) fn job(&self, purpose: Purpose, runner: &Runner, folder: &Path) -> Result<Job> {
        self.job_with(purpose, &Allowance::default(), runner, folder)
    }

    /// Refuses `caps` that the loop's agents cannot be held to, with any of their models.
    pub(crate) fn check_measurable(&self, caps: Caps, runner: &Runner, folder: &Path) -> Result<()> {
        let units = (0..self.steps.len()).map(Unit::Step).chain([Unit::Goal]);
        let workers = units.map(|unit| (Purpose::Work(unit), self.more.models_of(unit)));
        let screen = self.screen.as_ref().map(|_| (Purpose::Screen, &[][..]));
        let mut has_an_agent = false;
        for (purpose, models) in workers.chain(screen) {
            let record = &self.own_part(purpose).unwrap_or(&self.contract).record;
            let has_own_screen = record.screen.is_some() && self.own_part(purpose).is_some();
            if record.agent.is_none() && !has_own_screen {
                continue;
            }
            has_an_agent = true;
            let first = models.is_empty().then_some(None);
            for model in models.iter().cloned().map(Some).chain(first) {
                self.job_with(purpose, &Allowance { model, caps }, runner, folder)?;
            }
        }
        if !has_an_agent && !caps.is_empty() {
            let key = caps.key();
            return Err(Error::input(format!(
                "`{key}` cannot be measured, as terrarium starts no agent here"
            ))
            .hint(format!("give the contract an `agent` and use `terrarium loop run`, or drop `{key}`")));
        }
        Ok(())
    }

    pub(crate) fn job_with(
        &self,
        purpose: Purpose,
        allowance: &Allowance,
        runner: &Runner,
        folder: &Path,
    ) -> Result<Job> {
        let part = self.own_part(purpose).unwrap_or(&self.contract);
        let mut options = self.options(part, folder)?;
        // Only workers run on other hosts.
        if let (Purpose::Work(_), Some(url)) = (purpose, &self.remote) {
            runner.connect(&url.parse()?, None)?;
            options.remote = Some(url.clone());
        }
        // Any run of the loop may execute code that one of its agents wrote.
        let workers = self.steps.iter().chain([&self.contract]).map(|part| &part.record);
        JobBuilder::of_settled(self.task(purpose, allowance), &options)
            .with_policy_name(&part.policy_name)
            .withholding_keys_of(workers.chain(runner.driving_agent()))
            .prepare(&runner.store, &runner.host)
    }

    /// The job of the user's own `agent`, which works under the contract's rules and policy.
    pub(crate) fn interactive_job(&self, agent: &[String], runner: &Runner, folder: &Path) -> Result<Job> {
        JobBuilder::of_settled(
            self.task(Purpose::Watch, &Allowance::default()),
            &self.options(&self.contract, folder)?,
        )
        .with_policy_name(&self.contract.policy_name)
        .interactive(agent, self.plan.max_time)
        .prepare(&runner.store, &runner.host)
    }

    fn task(&self, purpose: Purpose, allowance: &Allowance) -> SettledTask {
        let own_part = self.own_part(purpose);
        let part = own_part.unwrap_or(&self.contract);
        let mut record = self.proof_terms(purpose, own_part).recorded_in(part.record.clone());
        if !has_child(purpose) {
            record.run = None;
            record.agent = None;
        }
        // The contract's `screen` is asked once, of the whole loop.
        if own_part.is_none() || !has_child(purpose) {
            record.screen = None;
        }
        if record.agent.is_some() || record.screen.is_some() {
            // The contract's own caps are those of the whole loop, and a step's are for each of its runs.
            let own_caps = own_part.map(|part| Caps::of(&part.record)).unwrap_or_default();
            own_caps.and(allowance.caps).write_into(&mut record);
            record.model = allowance.model.clone().or(record.model);
        } else {
            Caps::default().write_into(&mut record);
        }
        record.stall_timeout_ms = match record.agent {
            // Only a preset goes by its name.
            Some(Command::Shell(_)) => record.stall_timeout_ms.or(self.contract.record.stall_timeout_ms),
            _ => None,
        };
        SettledTask::new("the locked contract", record)
            .with_text(&part.text, Digest::of(&part.text), &part.body)
            .carrying(part.carry.clone())
            .settled_here()
    }

    fn options(&self, part: &Part, folder: &Path) -> Result<Options> {
        Ok(Options {
            cwd: self.source.clone().into(),
            source: Some(self.source.clone().into()),
            policy: Some(part.policy_file(folder)?.to_string_lossy().into_owned()),
            challenge: self.challenge.clone(),
            tier: self.tier,
            out: self.out.clone().map(Into::into),
            ..Options::default()
        })
    }

    /// The step's or the screen's task, for a run that is not of the contract's own.
    fn own_part(&self, purpose: Purpose) -> Option<&Part> {
        match (purpose, unit_of(purpose)) {
            (Purpose::Screen, _) => self.screen.as_ref(),
            (_, Some(Unit::Step(index))) => self.steps.get(index),
            _ => None,
        }
    }

    /// What a run with this purpose is held to. These are all the ways in which that differs from the lock.
    fn proof_terms(&self, purpose: Purpose, own_part: Option<&Part>) -> ProofTerms {
        let unit = unit_of(purpose);
        let mut terms = ProofTerms::of(&own_part.unwrap_or(&self.contract).record);
        // A contract's `must_fail_first` is met once for the whole loop, and a step's before its worker.
        if own_part.is_none() || !has_child(purpose) {
            terms.drop_baseline();
        }
        let contract = ProofTerms::of(&self.contract.record);
        match (unit, own_part, &self.plan.check) {
            _ if purpose == Purpose::Recheck(Unit::NO_TEST_LOST) => {
                terms.expect_no_loss();
                terms.let_failures_stay();
            }
            // Work on the contract's own goal or on a backlog item is proved by `check`, where there is one.
            (Some(_), None, Some(check)) if Some(check) != self.contract.record.proof.as_ref() => {
                terms.replace_proof(check.clone())
            }
            (Some(_), None, _) => terms.expect_no_loss(),
            (Some(_), Some(step), _) if step.record.proof == self.contract.record.proof => {
                terms.inherit_test_terms(&contract);
            }
            (Some(_), Some(_), _) => {}
            (None, None, _) => terms.close_a_loop(),
            (None, Some(_screen), _) => terms.hide_all_of(&contract),
        }
        // Another unit's proof is run on a candidate's tree, with no change to compare.
        if matches!(purpose, Purpose::Recheck(other) if other != Unit::NO_TEST_LOST) {
            terms.drop_expectation();
        }
        if let Some(backlog) = &self.plan.backlog {
            terms.pass_over_backlog(backlog);
        }
        // In a plain watch, it is the user and no worker who made the changes.
        if purpose == Purpose::Watch && !self.plan.driven {
            terms.drop_scope();
        }
        // A planner writes the backlog, which no proof can judge.
        if let (Purpose::Work(Unit::Planning), Some(backlog)) = (purpose, &self.plan.backlog) {
            terms.drop_proof();
            terms.free_path(backlog);
        }
        terms
    }
}

fn unit_of(purpose: Purpose) -> Option<Unit> {
    match purpose {
        Purpose::Work(unit) | Purpose::Reprove(unit) | Purpose::Recheck(unit) => Some(unit),
        Purpose::Gate | Purpose::Watch | Purpose::Screen => None,
    }
}

fn has_child(purpose: Purpose) -> bool {
    matches!(purpose, Purpose::Work(_) | Purpose::Screen)
}
