//! A run, from its ticket to its receipt.
//!
//! Every way of starting one ends in [`Runner::seal`], the only function that judges and signs.

pub mod agent_ipc;
mod attempt;
mod baselines;
mod editable;
mod execute;
mod facts;
mod failure;
mod idempotency;
mod interactive;
mod judge;
mod log;
mod order;
mod orphans;
mod phase;
mod plan;
mod progress_file;
mod queue;
mod remote;
mod setup_inputs;
mod short_folder;
mod usage_file;
mod watchdog;

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    sync::OnceLock,
    thread,
};

use facts::Facts;
pub use failure::{
    changes_for_a_worker, failed_step, failed_trial, failure_output, feedback, for_a_worker, setup_steps,
    what_failed,
};
pub use idempotency::IdempotencyKey;
use jiff::Timestamp;
pub(crate) use log::signed_logs;
pub use log::{log_path, log_tail, trial_log_path};
pub use order::Order;
pub use orphans::reap_orphans;
use phase::{Launch, Purpose};
pub use queue::Queued;
pub(crate) use remote::{Dispatcher, Unanswered};
use terrarium_policies::{Host, Policy};
use terrarium_receipt::{
    RunId, RunResult, SigningKey, Ticket,
    record::{Input, TaskRecord, Usage},
    sign,
};
pub use usage_file::{last_activity, usage_so_far};

pub use crate::base::{
    progress::{Chore, Observer, Stream, Unobserved},
    step::Step,
};
use crate::{
    Cancel, CancelFifo, Context, Error, Result,
    base::{
        budget::{Budget, Caps},
        files::{self, Durability},
        log::OrLog,
        plain_path, waiting,
    },
    content::apply,
    host::{
        snapshot::{Reading, Snapshot},
        workspace::{self, Carried},
    },
    job::Job,
    spec::agent::Agent,
    store::{NewRun, Store},
};

const PARTIAL_CLONE: &str = "this is a partial clone, and a sandbox cannot fetch, so the agent's `git blame` and \
                             `git log -p` may fail; `git fetch --refetch --no-filter` gets the old files";

const UNFINISHED_APPLY: &str = "an `apply` to this checkout was interrupted, or is under way, so it may hold half of a \
                                change; the same `terrarium apply` again finishes it";

/// Runs jobs, and signs their receipts. Any number of threads may share one.
#[derive(Debug)]
pub struct Runner {
    pub store: Store,
    pub host: Host,
    key: SigningKey,
    /// The way to the workers, once the runner has connected.
    pub(crate) dispatcher: OnceLock<Box<dyn Dispatcher>>,
    /// The task of the agent that drives a gate through this runner.
    driving_agent: OnceLock<TaskRecord>,
}

/// A run whose ticket is stored. If it is dropped, it will be signed as orphaned.
pub struct Begun<'a> {
    runner: &'a Runner,
    order: Order<'a>,
    result: RunResult,
    carried: Vec<Carried>,
    /// The budget that it shares with other runs.
    shared_budget: Option<Budget>,
    /// Where `terrarium cancel` asks, from any process, for the run to stop.
    cancel_fifo: CancelFifo,
    /// A shared lock on the run's folder, which shows that the run is alive.
    _alive: File,
}

/// A run that has been signed.
#[derive(Clone, Debug)]
pub struct Finished {
    /// This is only for showing. To act on a result, verify its receipt.
    pub result: RunResult,
    /// The text of the receipt.
    pub receipt: String,
    /// Where the receipt is stored.
    pub path: PathBuf,
    /// What the user might do about an `error`.
    pub hint: Option<String>,
}

impl Runner {
    pub fn open(host: Host) -> Result<Self> {
        Self::of(Store::open(&host)?, host)
    }

    /// As [`open`](Self::open), with a store that is open already.
    pub fn of(store: Store, host: Host) -> Result<Self> {
        let key = store.signing_key(&host)?;
        let runner = Self { store, host, key, dispatcher: OnceLock::new(), driving_agent: OnceLock::new() };
        runner.reap();
        Ok(runner)
    }

    pub fn key(&self) -> &SigningKey {
        &self.key
    }

    /// Reads the job's source into the store.
    pub fn snapshot(&self, job: &Job, cancel: &Cancel, observer: &dyn Observer) -> Result<Snapshot> {
        if apply::is_unfinished(&job.setting.source, &self.store.applies()) {
            waiting::notice(UNFINISHED_APPLY);
        }
        let progress = |done, total| cancel.check().map(|()| observer.progress(Chore::Reading, done, total));
        let snapshot = Snapshot::take(&Reading {
            source: &job.setting.source,
            excluded: &job.excluded,
            host: &self.host,
            store: Some(&self.store),
            progress: &progress,
        })?;
        if job.record.agent.is_some() && snapshot.git.as_ref().is_some_and(|git| git.is_partial) {
            observer.note(PARTIAL_CLONE);
        }
        Ok(snapshot)
    }

    /// Stores the ticket. From here on, the run ends in a receipt.
    pub fn begin<'a>(&'a self, order: Order<'a>) -> Result<Begun<'a>> {
        let (result, carried) = self.draft(&order)?;
        // The files of a seed were stored by another run, which `gc` may drop.
        let seeded = order.seed.iter().map(|seed| order.input.diff(seed)).collect::<Vec<_>>();
        for entry in seeded.iter().flat_map(|changes| changes.iter()).filter_map(|change| change.after) {
            self.store.objects().claim(entry.digest)?;
        }
        let (alive, cancel_fifo) =
            self.register(&result, &order.job.setting.source, &order.job.task.text, order.key)?;
        Ok(Begun { runner: self, order, result, carried, shared_budget: None, cancel_fifo, _alive: alive })
    }

    /// All that is known of a run before it starts.
    pub fn preview(&self, order: &Order<'_>) -> Result<RunResult> {
        self.draft(order).map(|(result, _)| result)
    }

    /// The result as far as it is settled before the run, and the ignored paths that its sandboxes get.
    fn draft(&self, order: &Order<'_>) -> Result<(RunResult, Vec<Carried>)> {
        let Order { job, snapshot, .. } = order;
        let mut terms = job.terms();
        terms.require_hidden_in(&order.input)?;
        terms.protect_through_links(&order.input, self.store.objects())?;
        let task = terms.recorded_in(job.record.clone());
        let carry = if job.is_remote { &[] } else { &job.setting.carry[..] };
        let (carried, left_out) = workspace::select(snapshot, carry)?;
        let mut input = Input::new(order.input.digest(), order.input.count());
        note_place_in_git(&mut input, job, snapshot)?;
        input.carried = carried.iter().map(|carried| carried.path.clone()).collect();
        input.left_out = left_out;
        input.receipt_path.clone_from(&job.out);
        let (policy, sandbox) = (job.policy_record(), job.sandbox_record(job.sandbox));
        let mut result =
            RunResult::begin(order.ticket.clone(), Timestamp::now(), task, policy, sandbox, input);
        result.challenge.clone_from(&job.challenge);
        result.parent.clone_from(&order.parent);
        result.from = order.from;
        result.agent = job.agent().map(Agent::record);
        result.secrets = job.secrets.held();
        Ok((result, carried))
    }

    /// Judges a run, signs it, and makes its receipt and its change set durable.
    fn seal(&self, mut result: RunResult, facts: &Facts) -> Result<Finished> {
        let hint = facts.error.as_ref().and_then(|(_, error)| error.hint.clone());
        judge::judge(&mut result, facts);
        result.finished_at = Timestamp::now();
        tracing::info!("{} is {}: {}", result.run_id, result.verdict, result.detail);
        self.sign_and_store(result, hint)
    }

    /// Signs and stores the closing receipt of a loop, whose verdict rests on the chain that it embeds.
    pub fn sign_closing(&self, closing: RunResult, source: &Path, contract: &str) -> Result<Finished> {
        if closing.closes.is_none() {
            return Err(Error::host("only a loop's closing receipt is signed without being judged"));
        }
        let RunResult { task, policy, sandbox, input, .. } = closing.clone();
        let draft = RunResult::begin(closing.ticket(), closing.finished_at, task, policy, sandbox, input);
        let _alive = self.register(&draft, source, contract, None)?;
        self.store.note_source(draft.run_id, source);
        self.store.sync_log();
        self.sign_and_store(closing, None)
    }

    /// Stores a ticket, and gives the lock that shows its run to be alive, and the FIFO that cancels it.
    fn register(
        &self,
        draft: &RunResult,
        source: &Path,
        task: &str,
        key: Option<IdempotencyKey>,
    ) -> Result<(File, CancelFifo)> {
        let folder = self.store.run_folder(draft.run_id);
        fs::create_dir(&folder).at("make", &folder)?;
        let alive = hold(&folder)?;
        let cancel_fifo = CancelFifo::make(&folder)?;
        let key = key.map(|key| key.digests);
        if let Err(error) = self.store.begin_run(&NewRun { draft, source, task, queued: false, key }) {
            files::remove(&folder).or_log("remove the folder of a run that did not begin");
            return Err(error);
        }
        Ok((alive, cancel_fifo))
    }

    fn sign_and_store(&self, result: RunResult, hint: Option<String>) -> Result<Finished> {
        let receipt = sign(&result, &self.key).cannot("encode the receipt")?;
        self.store_signed(result, receipt, hint)
    }

    /// Makes the change set durable, then the receipt, and only then notes that the run has ended.
    fn store_signed(&self, result: RunResult, receipt: String, hint: Option<String>) -> Result<Finished> {
        let new: Vec<_> = result.changes.iter().filter_map(|change| Some(change.after?.digest)).collect();
        self.store.objects().sync(&new)?;
        let path = self.store.receipt_path(result.run_id);
        files::replace(&path, receipt.as_bytes(), 0o600, Durability::Power).at("write", &path)?;
        self.store.end_run(&result)?;
        Ok(Finished { result, receipt, path, hint })
    }
}

fn note_place_in_git(input: &mut Input, job: &Job, snapshot: &Snapshot) -> Result<()> {
    let above = snapshot.repository_above();
    input.commit = match &above {
        Some(repository) => repository.commit_of("HEAD")?,
        None => snapshot.git.as_ref().and_then(|git| git.commit.clone()),
    };
    // A worker of version 0.1.0 would drop these fields, and its receipt would then be refused.
    if !job.is_remote {
        input.folder = above.and_then(|repository| repository.way_to(&snapshot.source));
        input.stray_modes = snapshot.git.as_ref().map(|git| git.stray_modes.clone()).unwrap_or_default();
    }
    Ok(())
}

/// Takes the shared lock that shows a run to be alive.
fn hold(folder: &Path) -> Result<File> {
    files::lock_shared(folder, "the process that is signing this run").at("lock", folder)
}

impl Begun<'_> {
    pub fn id(&self) -> RunId {
        self.result.run_id
    }

    pub fn ticket(&self) -> Ticket {
        self.result.ticket()
    }

    /// Has its agent also draw on `budget`, which other runs of this process share.
    ///
    /// The job's own caps must be set no higher, since those are what it was checked for.
    #[must_use]
    pub fn sharing(self, budget: Option<Budget>) -> Self {
        Self { shared_budget: budget, ..self }
    }

    /// Says which commit its input was read from, where that is not the one that is checked out.
    #[must_use]
    pub(crate) fn on_commit(mut self, commit: &str) -> Self {
        self.result.input.commit = Some(commit.to_owned());
        self.result.input.stray_modes.clear();
        self
    }

    /// A receipt has no variable's value, so a later proof under the same terms needs the policy itself.
    fn keep_policy(&self) -> std::io::Result<()> {
        let policy = &self.order.job.setting.policy;
        if Policy::BUILT_IN.contains(&policy.name.as_str()) {
            return Ok(());
        }
        let text = policy.to_toml(&self.runner.host);
        files::replace(&self.runner.store.policy_path(self.id()), text.as_bytes(), 0o600, Durability::Process)
    }

    /// Runs it, whatever happens, to a signed receipt. An error means that none could be stored.
    pub fn finish(self, cancel: &Cancel, observer: &dyn Observer) -> Result<Finished> {
        self.keep_policy().or_log("keep a copy of the policy");
        self.runner.store.note_source(self.id(), &self.order.job.setting.source);
        if self.order.job.is_remote {
            return self.finish_remotely(cancel, observer);
        }
        let Self { runner, order, mut result, carried, shared_budget, cancel_fifo, _alive } = self;
        let cancel = &cancel.or_fifo(cancel_fifo);
        let scratch = runner.store.scratch(result.run_id, &order.job.setting.source);
        let budget = Budget::new(Caps::of(&order.job.record), Usage::default());
        let launch = Launch {
            budget: &budget,
            shared_budget: shared_budget.as_ref(),
            runner,
            order: &order,
            sandbox: order.job.sandbox,
            scratch: &scratch,
            cancel,
            observer,
            purpose: Purpose::Own,
            traces: false,
        };
        let id = result.run_id;

        // The ticket reaches the disk while the child runs.
        let executed =
            in_parallel(|| runner.store.sync_log(), || execute::execute(launch, &mut result, carried));
        let facts = executed.map_err(|error| orphans::unsaved_work(error, id, &scratch))?;

        // The change set is in the store, so the workspace can go while the disk syncs the receipt.
        let remove_workspace = || plain_path::remove_with(&scratch).or_log("remove a run's workspace");
        let finished = if runner.store.is_nearly_full() {
            remove_workspace();
            runner.seal(result, &facts)?
        } else {
            in_parallel(remove_workspace, || runner.seal(result, &facts))?
        };
        progress_file::remove(&runner.store, id);
        Ok(finished)
    }
}

/// Does `aside` on another thread while `main` runs, or before it if no thread can be had.
fn in_parallel<T>(aside: impl Fn() + Sync, main: impl FnOnce() -> T) -> T {
    thread::scope(|scope| {
        if thread::Builder::new().spawn_scoped(scope, &aside).is_err() {
            aside();
        }
        main()
    })
}
