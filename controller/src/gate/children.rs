//! The children of a driving agent: what they inherit, and how their work is taken.

use terrarium_receipt::{RunId, VerifiedReceipt, record::TaskRecord};
use terrarium_runner::{
    Error, ProofTerms, Result,
    job::{Job, JobBuilder, MoreOptions, Options, TaskSource, resolve_source},
    rules::Rules,
    run::Runner,
    verify::Verifier,
};

use super::{Gate, Guard, Operation, State, narrowing};
use crate::gate_state::mark;

/// The job of any task that the user or an agent starts: narrowed if a gate is on for its source
/// or for the current folder, and otherwise as it is.
pub fn prepare(given: TaskSource, options: &Options, runner: &Runner) -> Result<Job> {
    prepare_with(MoreOptions::default(), given, options, runner)
}

/// As [`prepare`], with the flags that `Options` has no field for.
pub fn prepare_with(more: MoreOptions, given: TaskSource, options: &Options, runner: &Runner) -> Result<Job> {
    prepare_without_keys_of(&[], more, given, options, runner)
}

/// As [`prepare_with`], for a job that may run the code of these `agents`, and so must not get their keys.
pub(crate) fn prepare_without_keys_of(
    agents: &[TaskRecord],
    more: MoreOptions,
    given: TaskSource,
    options: &Options,
    runner: &Runner,
) -> Result<Job> {
    let Runner { store, host, .. } = runner;
    let source = resolve_source(Some(&given), options, host)?;
    match Guard::around(store, host, &[&options.cwd, &source])? {
        Some(guard) => Gate { runner, project: guard.project, more }.narrow(agents, given, options),
        None => {
            JobBuilder::of_task(given, options).with(more).withholding_keys_of(agents).prepare(store, host)
        }
    }
}

impl Gate<'_> {
    /// The job of a child. It inherits the locked scope, protected paths and policy, and a task or a
    /// flag that would widen them is bad input. With the gate off, it is the ordinary job.
    ///
    /// The job does not get the keys of `agents`.
    pub(crate) fn narrow(&self, agents: &[TaskRecord], given: TaskSource, options: &Options) -> Result<Job> {
        let Runner { store, host, .. } = self.runner;
        let guard = self.guard()?;
        let locked = guard.as_ref().map(Guard::verified_lock).transpose()?.flatten();
        guard.as_ref().map_or(State::Off, |guard| guard.state).allows(Operation::Spawn)?;
        let Some(locked) = locked else {
            return JobBuilder::of_task(given, options)
                .with(self.more)
                .withholding_keys_of(agents)
                .prepare(store, host);
        };
        let lock = &locked.lock;
        let (policy_file, policy) = narrowing::policy(self.runner, lock, &locked.terms)?;
        let mut options = self.at_home(&given, options)?;
        let inherits_policy = given.task.policy.is_none() && options.policy.is_none();
        if inherits_policy {
            options.policy = Some(policy_file);
        }
        options.tier = narrowing::tier(locked.terms.tier, options.tier)?;

        let mut builder = JobBuilder::of_task(given, &options)
            .under_lock(ProofTerms::of(&lock.task), mark(&lock.loop_id))
            .with(self.more)
            .requiring(&policy.require)
            .withholding_keys_of(agents);
        if inherits_policy {
            builder = builder.with_policy_name(&lock.policy.name);
        }
        let job = builder.prepare(store, host)?;
        narrowing::scope(&lock.task, &job.record)?;
        narrowing::grants(self.runner, &policy, &job)?;
        Ok(job)
    }

    /// Verifies a child's receipt, has `write` put its changes where the agent works, and consumes it.
    /// If `write` fails, as in a conflict, the receipt can still be accepted later.
    pub fn accept(
        &self,
        run: RunId,
        write: impl FnOnce(&VerifiedReceipt) -> Result<()>,
    ) -> Result<VerifiedReceipt> {
        let store = &self.runner.store;
        let (_turn, this) = self.begin_locked(Operation::Accept)?;
        let stored = store.run(run)?.ok_or_else(|| Error::untrusted(format!("{run} has no ticket here")))?;
        if stored.verdict.is_none() {
            return Err(Error::input(format!("{run} is still running")).hint("wait for it to end"));
        }
        let receipt = Verifier::local(store, &self.runner.host)?.stored_against(&stored.ticket)?;
        let result = receipt.result();
        if !result.task.from_flags.contains(&mark(&this.lock.loop_id)) {
            return Err(Error::untrusted(format!("{run} is no child of this lock"))
                .hint(format!("run its task again, with `--from {run}` to keep its work")));
        }
        if !receipt.passed() {
            return Err(Error::refused(format!(
                "{run} did not pass: it is {}, as {}",
                result.verdict, result.detail
            ))
            .hint(format!("`terrarium run TASK --from {run}` builds on it")));
        }
        if let Some(violation) = Rules::new(&this.lock.task)?.judge(&result.changes, Some(store.objects()))? {
            return Err(Error::refused(format!("{run} breaks the lock: {}", violation.detail)));
        }
        let spent = || Error::untrusted(format!("the receipt of {run} has already been consumed"));
        if !store.can_consume(&receipt)? {
            return Err(spent());
        }
        write(&receipt)?;
        store.consume(&receipt)?.then_some(receipt).ok_or_else(spent)
    }
}
