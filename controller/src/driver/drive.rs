//! Running a loop: launch what the machine asks for, and sleep until a run ends.

use std::{
    collections::HashMap,
    sync::{Arc, mpsc},
    thread::{self, Scope},
    time::Duration,
};

use jiff::Timestamp;
use rustix::process::Signal;
use terrarium_receipt::{ChangeSet, Ending, RunId, Tree, VerifiedReceipt};
use terrarium_runner::{
    Cancel, Context, Doorbell, Error, Result,
    job::Job,
    rules::Rules,
    run::{Observer, Order, Unobserved},
    snapshot::Snapshot,
};

use super::{Entry, Loop, LoopLease, Report};
use crate::{
    machine::{Action, Halt, Launch, Machine, Purpose, Unit},
    panics::catch_panic,
};

/// Whoever is watching a loop. Nothing that it is given can be trusted to be plain text.
pub trait LoopObserver: Sync {
    /// A run is about to start. Gives what watches it.
    fn launching(&self, machine: &Machine, purpose: Purpose) -> Box<dyn Observer + Send + '_>;
    /// The machine has counted a run's receipt.
    fn on_receipt(&self, machine: &Machine, purpose: Purpose, receipt: &VerifiedReceipt) {
        #[allow(deprecated, reason = "an observer may implement only the old name")]
        self.heard(machine, purpose, receipt);
    }
    #[deprecated(note = "renamed to `on_receipt`")]
    fn heard(&self, _machine: &Machine, _purpose: Purpose, _receipt: &VerifiedReceipt) {}
    /// Nothing is running, and the next tick is this far off.
    fn waiting(&self, time: Duration);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pace {
    /// Go on to the end, and wait so many seconds before each new worker.
    ToTheEnd {
        countdown: u32,
    },
    OneTick,
}

/// The last message of a run's thread. The outer error is a panic, and the inner a receipt that was not stored.
type Done = (RunId, Result<Result<()>>);

/// What lasts for as long as one process drives a loop.
struct Drive<'scope, 'env> {
    scope: &'scope Scope<'scope, 'env>,
    audience: &'env dyn LoopObserver,
    /// Thrown by a signal, or by `loop stop`.
    stop: &'env Cancel,
    /// Thrown with that, or when time is up.
    runs: &'env Cancel,
    jobs: HashMap<Purpose, Arc<Job>>,
    /// It gives the runs their mtimes, history and carried folders. Their tree is the loop's.
    snapshot: Option<Arc<Snapshot>>,
    done: (mpsc::Sender<Done>, mpsc::Receiver<Done>),
    running: usize,
}

impl<'a> Loop<'a> {
    /// Drives the loop. When this returns, nothing of it is running.
    pub fn drive(
        &mut self,
        _: &LoopLease,
        pace: Pace,
        cancel: &Cancel,
        audience: &dyn LoopObserver,
    ) -> Result<Report> {
        self.may_be_driven(cancel.signal().is_none())?;
        let _objects = self.runner.store.hold_objects()?;
        let stop = cancel.child()?;
        let (runs, bell) = (stop.child()?, stop.clone());
        let _doorbell = Doorbell::hang(&self.runner.store.loop_folder(&self.stored.id), move || {
            bell.cancel(Signal::TERM)
        })?;
        // What was running when the last driver died.
        for run in self.machine.pending_runs().map(|(ticket, _)| ticket.run_id).collect::<Vec<_>>() {
            self.runner.await_run(run)?;
            self.reap(run)?
                .inspect(|(purpose, receipt)| audience.on_receipt(&self.machine, *purpose, receipt));
        }
        let halt = thread::scope(|scope| {
            let (jobs, done) = (HashMap::new(), mpsc::channel());
            let mut drive =
                Drive { scope, audience, stop: &stop, runs: &runs, jobs, snapshot: None, done, running: 0 };
            let halt = catch_panic(|| self.turn(&mut drive, pace)).flatten();
            runs.cancel(Signal::TERM);
            halt
        })?;
        match halt {
            Some(halt) => self.close(halt),
            None => Ok(self.current_report()),
        }
    }

    /// Ends a loop that no process is driving.
    pub fn stop(&mut self, lease: &LoopLease, audience: &dyn LoopObserver) -> Result<Report> {
        let stopped = Cancel::new()?;
        stopped.cancel(Signal::TERM);
        self.drive(lease, Pace::OneTick, &stopped, audience)
    }

    /// Goes on until the loop ends or, for one tick, until the next is due.
    fn turn<'env>(&mut self, drive: &mut Drive<'_, 'env>, pace: Pace) -> Result<Option<Halt>>
    where
        'a: 'env,
    {
        // Workers that start together are one tick to `loop tick`, and have one countdown.
        let (mut has_ticked, mut is_starting, mut is_stopped) = (false, false, false);
        loop {
            if drive.stop.signal().is_some() && !std::mem::replace(&mut is_stopped, true) {
                self.record(Entry::Halted(Halt::new(Ending::Stopped, "the user stopped it")))?;
            }
            let now = Timestamp::now();
            let action = match self.machine.next(now) {
                // Whoever calls `loop tick` keeps the time.
                Action::Wait(due)
                    if pace == Pace::OneTick
                        && !has_ticked
                        && drive.running == 0
                        && due < self.machine.deadline() =>
                {
                    self.machine.next(due)
                }
                action => action,
            };
            let mut until = Timestamp::MAX;
            match action {
                Action::End(halt) => return Ok(Some(halt)),
                Action::Cancel => drive.runs.cancel(Signal::TERM),
                Action::Wait(time) => until = time,
                Action::Launch(launch) => {
                    let is_tick = matches!(launch.purpose, Purpose::Work(_) | Purpose::Watch);
                    if !(is_tick && !is_starting && has_ticked && pace == Pace::OneTick) {
                        let is_new_worker = matches!(launch.purpose, Purpose::Work(_)) && !is_starting;
                        if !(is_new_worker && drive.is_stopped_in_countdown(pace)) {
                            self.start(drive, launch)
                                .or_else(|error| drive.stop.signal().map(drop).ok_or(error))?;
                        }
                        (has_ticked, is_starting) = (has_ticked || is_tick, is_tick);
                        continue;
                    }
                }
            }
            is_starting = false;
            let time = Duration::try_from(until.duration_since(now)).unwrap_or_default();
            if drive.running == 0 {
                if pace == Pace::OneTick {
                    return Ok(None);
                }
                drive.audience.waiting(time);
                // The clock that this sleeps by stands still while the machine is suspended.
                drive.stop.sleep(time.min(Duration::from_secs(60)));
            } else if let Ok((run, stored)) = drive.done.1.recv_timeout(time) {
                drive.running -= 1;
                match stored {
                    Ok(stored) => stored?,
                    Err(panic) => {
                        self.record(Entry::Halted(Halt::new(Ending::Error, panic.with_hint())))?;
                        self.runner.await_run(run)?;
                    }
                }
                if let Some((purpose, receipt)) = self.reap(run)? {
                    // The user has rebuilt a carried folder. A new snapshot takes it as it now is.
                    drive.snapshot.take_if(|_| !receipt.result().input.withheld.is_empty());
                    drive.audience.on_receipt(&self.machine, purpose, &receipt);
                }
            }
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
        let (runner, objects) = (self.runner, self.runner.store.objects());
        // A gate may have been armed since the loop began.
        self.may_be_driven(matches!(purpose, Purpose::Work(_)))?;
        let job = self.job(drive, purpose)?;
        let snapshot = match drive.snapshot.take().filter(|_| purpose != Purpose::Watch) {
            Some(snapshot) => snapshot,
            None => Arc::new(runner.snapshot(&job, drive.stop, &Unobserved)?),
        };
        drive.snapshot = Some(snapshot.clone());
        self.store_state()?;
        objects.put_tree(&input, Some(self.machine.tree()))?;
        let from = seed.as_ref().map(|(_, run)| *run);
        let seed = match purpose {
            Purpose::Watch => Some(self.as_locked(snapshot.tree(), &job)?),
            _ => seed.map(|(tree, _)| tree),
        };
        let (context, env) = (self.briefing(purpose, from), self.variables(purpose));
        let (parent, tests_before) = (Some(self.stored.id.clone()), self.tests_to_expect(purpose));
        let observer = drive.audience.launching(&self.machine, purpose);
        let ((minted, ticket), (go, gone)) = (mpsc::channel(), mpsc::channel());
        let (done, runs) = (drive.done.0.clone(), drive.runs);
        let run = move || {
            let order = Order::new(&job, &snapshot).map(|order| Order {
                input,
                seed,
                from,
                context,
                env,
                parent,
                tests_before,
                ..order
            });
            let begun = order.and_then(|order| catch_panic(|| runner.begin(order)).flatten());
            let _ = minted.send(begun.as_ref().map(|begun| begun.ticket()).map_err(Clone::clone));
            if let (Ok(begun), Ok(())) = (begun, gone.recv()) {
                let id = begun.id();
                let finished = catch_panic(move || begun.finish(runs, &*observer).map(drop));
                let _ = done.send((id, finished));
            }
        };
        thread::Builder::new().spawn_scoped(drive.scope, run).cannot("start a thread")?;
        let ticket = ticket.recv().map_err(Error::host)??;
        self.record(Entry::Launched { purpose, ticket })?;
        drive.running += 1;
        go.send(()).map_err(Error::host)
    }

    fn job(&self, drive: &mut Drive<'_, '_>, purpose: Purpose) -> Result<Arc<Job>> {
        // Every item has the job of the goal.
        let kind = match purpose {
            Purpose::Work(Unit::Item(_)) => Purpose::Work(Unit::Goal),
            Purpose::Reprove(unit) | Purpose::Recheck(unit) => {
                Purpose::Recheck(if matches!(unit, Unit::Step(_)) { unit } else { Unit::Goal })
            }
            other => other,
        };
        if let Some(job) = drive.jobs.get(&kind) {
            return Ok(job.clone());
        }
        let job =
            Arc::new(self.terms.job(kind, self.runner, &self.runner.store.loop_folder(&self.stored.id))?);
        drive.jobs.insert(kind, job.clone());
        Ok(job)
    }

    /// Stores what the controller's own edit of the backlog has added to the state.
    pub(super) fn store_state(&self) -> Result<()> {
        let objects = self.runner.store.objects();
        let Some((path, text)) = self.terms.plan.backlog.as_ref().zip(self.machine.backlog_text()) else {
            return Ok(());
        };
        objects.put(text.as_bytes())?;
        let mut folder = Some(self.machine.tree());
        for name in path.components() {
            folder.map(|folder| objects.put(&folder.manifest())).transpose()?;
            folder = folder.and_then(|folder| folder.folder(name));
        }
        Ok(())
    }

    /// A watch looks at the checkout as it is now, but its protected files stay as they were locked.
    fn as_locked(&self, fresh: &Tree, job: &Job) -> Result<Tree> {
        let (changes, objects) = (self.machine.tree().diff(fresh), self.runner.store.objects());
        let mut record = job.record.clone();
        terrarium_runner::rules::through_links(&mut record, self.machine.tree(), objects)?;
        let protected = Rules::new(&record)?.protected(&changes, Some(objects))?;
        let undo = ChangeSet::try_from(protected.into_iter().cloned().collect::<Vec<_>>())?.reversed();
        // Where they cannot be put back, the run will say that they have changed.
        Ok(fresh.apply(&undo).unwrap_or_else(|_| fresh.clone()))
    }

    fn tests_to_expect(&self, purpose: Purpose) -> Option<u64> {
        self.machine
            .tests_at_lock()
            .filter(|_| self.machine.proof_for(purpose) == self.machine.proof_for(Purpose::Gate))
    }
}

impl Drive<'_, '_> {
    /// Gives the user time to step in.
    fn is_stopped_in_countdown(&self, pace: Pace) -> bool {
        let Pace::ToTheEnd { countdown } = pace else { return false };
        (1..=countdown).rev().any(|left| {
            self.audience.waiting(Duration::from_secs(left.into()));
            self.stop.sleep(Duration::from_secs(1))
        })
    }
}
