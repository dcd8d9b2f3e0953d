//! Running a loop: launch what the machine asks for, and sleep until a run ends.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        mpsc::{self, Receiver, Sender},
    },
    thread::{self, Scope},
    time::Duration,
};

use jiff::Timestamp;
use rustix::process::Signal;
use terrarium_receipt::{ChangeSet, Ending, RunId, Tree, VerifiedReceipt};
use terrarium_runner::{
    Cancel, CancelFifo, Context, Error, Result,
    budget::Budget,
    job::Job,
    merge,
    rules::Rules,
    run::{Observer, Order, Unobserved},
    snapshot::Snapshot,
    store::Pin,
};

use super::{Entry, Loop, LoopLease, Report, terms::Allowance};
use crate::{
    machine::{Action, ApiWait, Halt, Launch, Machine, Purpose, Unit},
    panics::catch_panic,
};

/// The clock of a sleep stands still while the host is suspended, so the time is read again this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// Is told how a loop is going. Nothing that it is given can be trusted to be plain text.
pub trait LoopObserver: Sync {
    /// A run is about to start. Gives the observer for that run.
    fn launching(&self, machine: &Machine, purpose: Purpose) -> Box<dyn Observer + Send + '_>;
    /// The machine has counted a run's receipt.
    fn on_receipt(&self, machine: &Machine, purpose: Purpose, receipt: &VerifiedReceipt) {
        #[allow(deprecated, reason = "an observer may implement only the old name")]
        self.heard(machine, purpose, receipt);
    }
    #[deprecated(note = "renamed to `on_receipt`")]
    fn heard(&self, _machine: &Machine, _purpose: Purpose, _receipt: &VerifiedReceipt) {}
    /// Nothing is running, and the next tick is due after `time`.
    fn waiting(&self, time: Duration);
    /// Nothing is running, and no worker will start until `wait` is over. This is called again now and then.
    fn waiting_for_the_api(&self, _machine: &Machine, wait: ApiWait) {
        self.waiting(Duration::try_from(wait.until.duration_since(Timestamp::now())).unwrap_or_default());
    }
}

/// How far one call of [`Loop::drive`] takes a loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pace {
    /// Go on to the end, and wait `countdown` seconds before each new worker.
    ToTheEnd { countdown: u32 },
    /// Do one tick, with the proofs that it calls for.
    OneTick,
    /// Run the gate if it is due, and start no worker.
    UpToTheFirstWorker,
}

/// The last message of a run's thread.
enum ThreadEnd {
    /// The run's receipt is in the store.
    Signed(RunId),
    /// No receipt could be stored.
    Failed(Error),
    /// The thread panicked, perhaps before the run was signed.
    Panicked(RunId, Error),
}

/// What lasts for as long as one process drives a loop.
struct Drive<'scope, 'env> {
    scope: &'scope Scope<'scope, 'env>,
    observer: &'env dyn LoopObserver,
    /// This is cancelled by a signal, or by `loop stop`.
    stop: &'env Cancel,
    /// This cancels the runs. It follows `stop`, and is also cancelled when the machine asks for that.
    cancel_runs: &'env Cancel,
    /// The latest job of each purpose, and the allowance that it was prepared with.
    jobs: HashMap<Purpose, (Allowance, Arc<Job>)>,
    /// The loop's caps, where steps that run side by side have to share them.
    budget: Option<Budget>,
    /// The snapshot gives the runs their mtimes, history and carried folders, but not their tree.
    snapshot: Option<Arc<Snapshot>>,
    end_sender: Sender<ThreadEnd>,
    ends: Receiver<ThreadEnd>,
    /// How many threads have yet to send their [`ThreadEnd`].
    running: usize,
    has_recorded_stop: bool,
    /// This keeps what the driver stores for a run, until that run's own record does.
    pin: Pin,
}

impl<'a> Loop<'a> {
    /// Drives the loop. When this returns, nothing of it is running.
    ///
    /// A `cancel` by SIGHUP ends the runs and not the loop, which can go on as if it had been killed.
    pub fn drive(
        &mut self,
        _: &LoopLease,
        pace: Pace,
        cancel: &Cancel,
        observer: &dyn LoopObserver,
    ) -> Result<Report> {
        self.refuse_gate_mode()?;
        // A loop that is only being stopped starts no worker, so a gate does not stand in its way.
        if cancel.signal().is_none() {
            self.refuse_gated_project()?;
        }
        let stop = cancel.child()?;
        let cancel_runs = stop.child()?;
        let folder = self.runner.store.loop_folder(&self.stored.id);
        let stop_on_request = stop.clone();
        let _stop_listener = CancelFifo::listen(&folder, move || stop_on_request.cancel(Signal::TERM))?;

        for run in self.pending_run_ids() {
            self.runner.await_run(run)?;
            if let Some((purpose, receipt)) = self.consume_receipt(run)? {
                observer.on_receipt(&self.machine, purpose, &receipt);
            }
        }
        let pin = self.runner.store.pin()?;
        let halt = thread::scope(|scope| {
            let (end_sender, ends) = mpsc::channel();
            let mut drive = Drive {
                scope,
                observer,
                stop: &stop,
                cancel_runs: &cancel_runs,
                jobs: HashMap::new(),
                budget: self.shared_budget(),
                snapshot: None,
                end_sender,
                ends,
                running: 0,
                has_recorded_stop: false,
                pin,
            };
            // The scope waits for every run, so the runs are cancelled however the loop was left.
            let halt = catch_panic(|| self.obey_machine(&mut drive, pace)).flatten();
            cancel_runs.cancel(Signal::TERM);
            halt
        })?;
        match halt {
            Some(halt) => self.close(halt),
            None => Ok(self.current_report()),
        }
    }

    fn shared_budget(&self) -> Option<Budget> {
        let caps = self.machine.caps();
        let runs_side_by_side = self.terms.steps.len() > 1 && self.terms.remote.is_none();
        (runs_side_by_side && !caps.is_empty()).then(|| Budget::new(caps, self.machine.usage()))
    }

    /// Ends a loop that no process is driving.
    pub fn stop(&mut self, lease: &LoopLease, observer: &dyn LoopObserver) -> Result<Report> {
        let stopped = Cancel::new()?;
        stopped.cancel(Signal::TERM);
        self.drive(lease, Pace::OneTick, &stopped, observer)
    }

    /// Does what the machine says until the loop ends, and gives the reason. At [`Pace::OneTick`] it gives
    /// `None` once the tick is over.
    fn obey_machine<'env>(&mut self, drive: &mut Drive<'_, 'env>, pace: Pace) -> Result<Option<Halt>>
    where
        'a: 'env,
    {
        let mut has_ticked = false;
        // Workers that start together are one tick to `loop tick`, and have one countdown.
        let mut is_starting_a_tick = false;
        loop {
            if drive.stop.signal() == Some(Signal::HUP) {
                while drive.running > 0 {
                    self.await_a_run(drive, LONGEST_SLEEP)?;
                }
                return Ok(None);
            }
            self.record_any_stop(drive)?;
            let now = Timestamp::now();
            // Whoever calls `loop tick` keeps the time, so that tick does not wait until it is due. Only the
            // API knows when its own wait is over.
            let api_wait = self.machine.waiting(now);
            let skips_waiting =
                pace == Pace::OneTick && !has_ticked && drive.running == 0 && api_wait.is_none();
            let action = match self.machine.next(now) {
                Action::Wait(due) if skips_waiting && due < self.machine.deadline() => self.machine.next(due),
                action => action,
            };

            let mut wake_at = Timestamp::MAX;
            match action {
                Action::End(halt) => return Ok(Some(halt)),
                Action::Cancel => drive.cancel_runs.cancel(Signal::TERM),
                Action::Wait(time) => wake_at = time,
                Action::Launch(launch) => {
                    let is_tick = matches!(launch.purpose, Purpose::Work(_) | Purpose::Watch);
                    let begins_a_tick = is_tick && !is_starting_a_tick;
                    let is_one_tick_too_many = match pace {
                        Pace::OneTick => begins_a_tick && has_ticked,
                        Pace::UpToTheFirstWorker => is_tick,
                        Pace::ToTheEnd { .. } => false,
                    };
                    if matches!(launch.purpose, Purpose::Work(_)) && !has_ticked && self.halt_if_denied()? {
                        continue;
                    }
                    if is_tick && self.halt_if_full()? {
                        continue;
                    }
                    if !is_one_tick_too_many && !self.must_wait_for_its_share(drive, launch.purpose) {
                        self.start_unless_stopped(drive, launch, pace, begins_a_tick)?;
                        has_ticked |= is_tick;
                        is_starting_a_tick = is_tick;
                        continue;
                    }
                }
            }
            is_starting_a_tick = false;

            let time = Duration::try_from(wake_at.duration_since(now)).unwrap_or_default();
            if drive.running > 0 {
                self.await_a_run(drive, time.min(LONGEST_SLEEP))?;
                continue;
            }
            match api_wait {
                Some(wait) => drive.observer.waiting_for_the_api(&self.machine, wait),
                None if matches!(pace, Pace::ToTheEnd { .. }) => drive.observer.waiting(time),
                None => {}
            }
            if !matches!(pace, Pace::ToTheEnd { .. }) {
                return Ok(None);
            }
            drive.stop.sleep(time.min(LONGEST_SLEEP));
        }
    }

    /// Workers on other hosts cannot share a budget. Under a cap they run one at a time, each with all that is left.
    fn must_wait_for_its_share(&self, drive: &Drive<'_, '_>, purpose: Purpose) -> bool {
        let is_remote_worker = self.terms.remote.is_some() && matches!(purpose, Purpose::Work(_));
        is_remote_worker && drive.running > 0 && !self.machine.caps().is_empty()
    }

    fn record_any_stop(&mut self, drive: &mut Drive<'_, '_>) -> Result<()> {
        let is_stopped = drive.stop.signal().is_some_and(|signal| signal != Signal::HUP);
        if !is_stopped || drive.has_recorded_stop {
            return Ok(());
        }
        drive.has_recorded_stop = true;
        self.record(Entry::Halted(Halt::new(Ending::Stopped, "the user stopped it")))
    }

    /// Waits at most `time` for a run to end, and gives its receipt to the machine.
    fn await_a_run(&mut self, drive: &mut Drive<'_, '_>, time: Duration) -> Result<()> {
        let Ok(end) = drive.ends.recv_timeout(time) else { return Ok(()) };
        drive.running -= 1;
        // A stop comes into the journal before the runs that it cancelled, so that it is known as their cause.
        self.record_any_stop(drive)?;
        let run = match end {
            ThreadEnd::Signed(run) => run,
            ThreadEnd::Failed(error) => return Err(error),
            ThreadEnd::Panicked(run, error) => {
                self.record(Entry::Halted(Halt::new(Ending::Error, error.with_hint())))?;
                // This signs the run as orphaned, and keeps the work that its child had done.
                self.runner.await_run(run)?;
                run
            }
        };
        let Some((purpose, receipt)) = self.consume_receipt(run)? else { return Ok(()) };
        let input = &receipt.result().input;
        if !input.withheld.is_empty() || !input.reinstalled.is_empty() {
            // The user has changed a carried folder. The next snapshot takes it as it now is.
            drive.snapshot = None;
        }
        drive.observer.on_receipt(&self.machine, purpose, &receipt);
        if drive.running == 0 {
            drive.pin = self.runner.store.pin()?;
        }
        self.runner.store.collect_when_needed(&self.runner.host);
        Ok(())
    }

    /// Starts a run, after the countdown if it is the first worker of a tick.
    fn start_unless_stopped<'env>(
        &mut self,
        drive: &mut Drive<'_, 'env>,
        launch: Launch,
        pace: Pace,
        begins_a_tick: bool,
    ) -> Result<()>
    where
        'a: 'env,
    {
        if begins_a_tick && matches!(launch.purpose, Purpose::Work(_)) {
            let was_stopped = drive.count_down(pace);
            if was_stopped {
                return Ok(());
            }
        }
        match self.start(drive, launch) {
            // A stop interrupts the snapshot with an error. The loop is then to end as `stopped`.
            Err(error) if drive.stop.signal().is_some() => {
                tracing::debug!(%error, "a run was not started, as its loop is being stopped");
                Ok(())
            }
            started => started,
        }
    }

    /// Stores a ticket, writes it in the journal, and only then lets the run begin.
    fn start<'env>(
        &mut self,
        drive: &mut Drive<'_, 'env>,
        Launch { purpose, input, seed }: Launch,
    ) -> Result<()>
    where
        'a: 'env,
    {
        let runner = self.runner;
        if let Purpose::Work(_) = purpose {
            // A gate may have been armed since the loop began.
            self.refuse_gated_project()?;
        }
        let job = self.job(drive, purpose)?;
        let snapshot = match &drive.snapshot {
            // A watch is there to see the checkout change, so it takes a new snapshot each time.
            Some(snapshot) if purpose != Purpose::Watch => snapshot.clone(),
            _ => Arc::new(runner.snapshot(&job, drive.stop, &Unobserved)?),
        };
        drive.snapshot = Some(snapshot.clone());
        self.store_backlog()?;
        runner.store.objects().put_tree(&input, Some(self.machine.tree()))?;

        let from = seed.as_ref().map(|(_, run)| *run);
        let draft = match purpose {
            Purpose::Work(unit) => self.machine.draft(unit),
            _ => None,
        };
        let draft =
            draft.map(|(changes, _)| merge::by_line(&input, changes, runner.store.objects())).transpose()?;
        let context = self.briefing(purpose, from.zip(draft.as_ref()));
        let seed = match purpose {
            Purpose::Watch => Some(self.with_protected_files_restored(snapshot.tree(), &job)?),
            Purpose::Work(_) => draft.map(|merged| merged.tree),
            _ => seed.map(|(tree, _)| tree),
        };
        let budget = drive.budget.clone();
        let env = self.variables(purpose);
        let parent = Some(self.stored.id.clone());
        let tests_before = self.tests_to_expect(purpose);
        let observer = drive.observer.launching(&self.machine, purpose);

        let (ticket_sender, ticket_receiver) = mpsc::channel();
        let (journaled_sender, journaled) = mpsc::channel();
        let end_sender = drive.end_sender.clone();
        let cancel = drive.cancel_runs;
        // A send below fails only if the driver has already left with an error. The next driver then finds
        // the run in the journal, or the next command signs it as orphaned.
        let run = move || {
            let begun = catch_panic(|| {
                let order = Order::new(&job, &snapshot)?;
                runner.begin(Order { input, seed, from, context, env, parent, tests_before, ..order })
            });
            let begun = match begun.flatten() {
                Ok(begun) => begun,
                Err(error) => {
                    let _ = ticket_sender.send(Err(error));
                    return;
                }
            };
            let _ = ticket_sender.send(Ok(begun.ticket()));
            let Ok(()) = journaled.recv() else { return };
            let id = begun.id();
            let end = match catch_panic(move || begun.sharing(budget).finish(cancel, &*observer)) {
                Ok(Ok(_)) => ThreadEnd::Signed(id),
                Ok(Err(error)) => ThreadEnd::Failed(error),
                Err(panic) => ThreadEnd::Panicked(id, panic),
            };
            let _ = end_sender.send(end);
        };
        thread::Builder::new().spawn_scoped(drive.scope, run).cannot("start a thread")?;
        let ticket = ticket_receiver.recv().map_err(Error::host)??;
        self.record(Entry::Launched { purpose, ticket })?;
        drive.running += 1;
        journaled_sender.send(()).map_err(Error::host)
    }

    /// The job for runs with this purpose. It is prepared once, and shared where purposes need the same.
    fn job(&self, drive: &mut Drive<'_, '_>, purpose: Purpose) -> Result<Arc<Job>> {
        let key = match purpose {
            Purpose::Work(Unit::Item(_)) => Purpose::Work(Unit::Goal),
            Purpose::Reprove(Unit::Item(_)) => Purpose::Reprove(Unit::Goal),
            other => other,
        };
        let allowance = self.allowance(purpose);
        if let Some((_, job)) = drive.jobs.get(&key).filter(|(then, _)| *then == allowance) {
            return Ok(job.clone());
        }
        let folder = self.runner.store.loop_folder(&self.stored.id);
        let job = Arc::new(self.terms.job_with(key, &allowance, self.runner, &folder)?);
        drive.jobs.insert(key, (allowance, job.clone()));
        Ok(job)
    }

    fn allowance(&self, purpose: Purpose) -> Allowance {
        let caps = self.machine.caps().left_after(self.machine.usage());
        match purpose {
            Purpose::Work(unit) => Allowance { model: self.machine.model_for(unit).map(str::to_owned), caps },
            Purpose::Screen => Allowance { model: None, caps },
            _ => Allowance::default(),
        }
    }

    /// Stores the backlog's text and the folders above it. The machine edits that file, and no run stores it.
    pub(super) fn store_backlog(&self) -> Result<()> {
        let Some(path) = &self.terms.plan.backlog else { return Ok(()) };
        let Some(text) = self.machine.backlog_text() else { return Ok(()) };
        let objects = self.runner.store.objects();
        objects.put(text.as_bytes())?;
        let mut folder = self.machine.tree();
        for name in path.components() {
            objects.put(&folder.manifest())?;
            let Some(inner) = folder.folder(name) else { break };
            folder = inner;
        }
        Ok(())
    }

    /// The tree that a watch proves: the `checkout` as it is now, with its protected files as they were locked.
    fn with_protected_files_restored(&self, checkout: &Tree, job: &Job) -> Result<Tree> {
        let objects = self.runner.store.objects();
        let mut record = job.record.clone();
        terrarium_runner::rules::through_links(&mut record, self.machine.tree(), objects)?;
        let changes = self.machine.tree().diff(checkout);
        let protected = Rules::new(&record)?.protected(&changes, Some(objects))?;
        let undo = ChangeSet::try_from(protected.into_iter().cloned().collect::<Vec<_>>())?.reversed();
        // If the files cannot be put back, the run fails because they have changed.
        Ok(checkout.apply(&undo).unwrap_or_else(|_| checkout.clone()))
    }

    /// How many tests the gate ran on the locked tree, if a run with this purpose has the gate as its proof.
    fn tests_to_expect(&self, purpose: Purpose) -> Option<u64> {
        let runs_the_gate = self.machine.proof_for(purpose) == self.machine.proof_for(Purpose::Gate);
        if runs_the_gate { self.machine.tests_at_lock() } else { None }
    }
}

impl Drive<'_, '_> {
    /// Gives the user time to stop the loop before a worker starts, and says whether they did.
    fn count_down(&self, pace: Pace) -> bool {
        let Pace::ToTheEnd { countdown } = pace else { return false };
        for seconds_left in (1..=countdown).rev() {
            self.observer.waiting(Duration::from_secs(seconds_left.into()));
            let was_stopped = self.stop.sleep(Duration::from_secs(1));
            if was_stopped {
                return true;
            }
        }
        false
    }
}
