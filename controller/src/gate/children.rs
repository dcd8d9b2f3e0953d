//! The children of a driving agent: what they inherit, and how their work is taken.

use terrarium_receipt::{RunId, VerifiedReceipt};
use terrarium_runner::{
    Error, Result,
    job::{Given, Job, Options, resolve_source},
    rules::Rules,
    run::Runner,
    verify::Verifier,
};

use super::{Gate, Guard, Operation, State, narrowing};
use crate::driver::protect_as;

/// The job of any task that the user or an agent starts: narrowed if a gate is on for its source
/// or for the current folder, and otherwise as it is.
pub fn prepare(given: Given, options: &Options, runner: &Runner) -> Result<Job> {
    let source = resolve_source(Some(&given), options, &runner.host)?;
    match Guard::around(&runner.store, &runner.host, &[&options.cwd, &source])? {
        Some(guard) => Gate { runner, project: guard.project }.narrow(given, options),
        None => Job::prepare(given, options, &runner.store, &runner.host),
    }
}

/// What a child's signed `fromFlags` holds, to say which lock gave it its rules.
pub(super) fn mark(loop_id: &str) -> String {
    format!("gate:{loop_id}")
}

impl Gate<'_> {
    /// The job of a child. It inherits the locked scope, protected paths and policy, and a task or a
    /// flag that would widen them is bad input. With the gate off, it is the ordinary job.
    pub(crate) fn narrow(&self, given: Given, options: &Options) -> Result<Job> {
        let Runner { store, host, .. } = self.runner;
        let guard = self.guard()?;
        let locked = guard.as_ref().map(Guard::verified_lock).transpose()?.flatten();
        guard.as_ref().map_or(State::Off, |guard| guard.state).allows(Operation::Spawn)?;
        let Some(locked) = locked else { return Job::prepare(given, options, store, host) };
        let (rules, mut options) = (&locked.lock.task, self.at_home(&given, options)?);
        let (file, policy) = narrowing::policy(self.runner, &locked.lock, &locked.terms)?;
        let inherits = given.task.policy.is_none() && options.policy.is_none();
        if inherits {
            options.policy = Some(file);
        }
        options.tier = narrowing::tier(locked.terms.tier, options.tier)?;
        let mut job = Job::prepare(given, &options, store, host)?;
        if inherits {
            job.setting.policy.name.clone_from(&locked.lock.policy.name);
        }
        job.record.scope = job.record.scope.take().or(rules.scope.clone());
        narrowing::scope(rules, &job.record)?;
        narrowing::grants(self.runner, &policy, &job)?;
        let required = &mut job.setting.policy.require;
        required
            .extend(policy.require.iter().filter(|one| !required.contains(one)).copied().collect::<Vec<_>>());
        protect_as(&mut job.record, rules, true);
        job.record.from_flags.push(mark(&locked.lock.loop_id));
        Ok(job)
    }

    /// Verifies a child's receipt, has `write` put its changes where the agent works, and consumes it.
    /// If `write` fails, as in a conflict, the receipt can still be accepted later.
    pub fn accept(
        &self,
        run: RunId,
        write: impl FnOnce(&VerifiedReceipt) -> Result<()>,
    ) -> Result<VerifiedReceipt> {
        let (store, (_turn, this)) = (&self.runner.store, self.begin_locked(Operation::Accept)?);
        let stored = store.run(run)?.ok_or_else(|| Error::untrusted(format!("{run} has no ticket here")))?;
        if stored.verdict.is_none() {
            return Err(Error::input(format!("{run} is still running")).hint("wait for it to end"));
        }
        let mut verifier = Verifier::local(store, &self.runner.host)?;
        verifier.expect.ticket = Some(stored.ticket);
        let path = store.receipt_path(run);
        let receipt = verifier.file(&path)?.or_error(&path)?;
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
        if store.is_consumed(run)? {
            return Err(spent());
        }
        write(&receipt)?;
        store.consume(&receipt)?.then_some(receipt).ok_or_else(spent)
    }
}
