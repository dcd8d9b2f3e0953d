use std::{
    collections::{HashMap, hash_map::Entry},
    num::NonZeroUsize,
    path::PathBuf,
};

use terrarium_controller::{
    batch::{Batch, BatchStatus, await_batch, most_jobs},
    gate::prepare_with,
    join::Rule,
};
use terrarium_runner::{
    Cancel, Error, ErrorKind, Result,
    budget::Caps,
    job::{Job, Options, TaskSource},
    run::{Observer, Order, Runner},
};

use super::{
    gc,
    job_flags::{JobFlags, RemoteFlags},
    on_end::OnEndFlag,
};
use crate::{
    detach::{self, PendingDetach, Side},
    exit::Exit,
    output::{
        self,
        batch_view::{self, Table},
        progress::Progress,
    },
    session::{self, Session},
};

const MOST_TASKS: usize = 1000;

/// Run many tasks from one snapshot, and join their receipts
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  terrarium batch tasks/*.md --jobs 4\n  terrarium batch a.md b.md c.md --join any"
)]
pub(crate) struct Args {
    /// The task files, up to 1,000. One that is given twice runs twice
    #[arg(value_name = "TASK.md", required = true)]
    tasks: Vec<PathBuf>,
    /// What the batch needs: all, settled, any, race or quorum=K
    #[arg(long, value_name = "JOIN", default_value = "all")]
    join: Rule,
    /// How many tasks run at once [default: the cores, and at least 4; with --remote, twice the remote workers' jobs]
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Print the batch's id, and go on in the background
    #[arg(long)]
    detach: bool,
    #[command(flatten)]
    job: JobFlags,
    #[command(flatten)]
    on_end: OnEndFlag,
    #[command(flatten)]
    remote: RemoteFlags,
}

impl Args {
    pub(crate) fn run(self, session: &Session) -> Result<Exit> {
        let count = self.tasks.len();
        if count > MOST_TASKS {
            return Err(Error::input(format!(
                "a batch takes up to {MOST_TASKS} tasks, and this has {count}"
            ))
            .hint("split it into several"));
        }
        if matches!(self.join, Rule::Quorum(needed) if needed > count) {
            return Err(Error::input(format!("{} cannot be met by a batch of {count}", self.join))
                .hint("lower it, or give more tasks"));
        }
        let detaching = match self.detach.then(detach::fork_off).transpose()? {
            Some(Side::Done(exit)) => return Ok(exit),
            Some(Side::Copy(detaching)) => Some(detaching),
            None => None,
        };
        session::until_signalled(session, |cancel| self.run_until(session, cancel, detaching))
    }

    fn run_until(self, session: &Session, cancel: &Cancel, detaching: Option<PendingDetach>) -> Result<Exit> {
        let runner = Runner::open(session.host.clone())?;
        let progress = Progress::start(session.quiet);
        let jobs = self.prepare(session, &runner)?;
        let on_end = self.on_end.resolve(session);
        let remote = self.remote.connect(&runner)?;
        let mut notes: Vec<_> = jobs.iter().flat_map(|job| &job.notes).collect();
        notes.sort();
        notes.dedup();
        notes.into_iter().for_each(|note| progress.note(note));
        let mut snapshots = HashMap::new();
        for job in &jobs {
            if let Entry::Vacant(place) = snapshots.entry(&job.setting.source) {
                place.insert(runner.snapshot(job, cancel, &progress)?);
            }
        }
        let orders = jobs.iter().map(|job| Order::new(job, &snapshots[&job.setting.source]));
        let batch =
            Batch::begin(&runner, self.join, orders.collect::<Result<_>>()?, cancel)?.capped(self.job.caps());
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        // With twice what the workers can run, the next order is always in the queue.
        let usual = || remote.map_or_else(|| cores().max(4), |remote| 2 * remote.capacity(&runner));
        let wanted = self.jobs.map_or_else(usual, usize::from).min(jobs.len());
        let at_once = wanted.min(most_jobs(snapshots.len()));
        if at_once < wanted {
            progress
                .note(&format!("the limit on open files (`ulimit -n`) leaves room for {at_once} at once"));
        }
        drop(progress);

        let stored = batch.stored().clone();
        let show = || batch_view::show(session, &runner.store, &stored);
        if let Some(detaching) = detaching {
            if session.json { show().map(drop) } else { output::print(format!("{}\n", stored.id)) }?;
            detaching.release(&runner.store.batch_folder(&stored.id).join("output.log"))?;
        }
        batch.drive(at_once, &Table::start(&stored, session.quiet));
        let ended = await_batch(&runner, &stored)
            .and_then(|()| BatchStatus::of(&stored, &runner.store, &session.host));
        let standing = ended.inspect_err(|error| on_end.run_for_error(error))?;
        let printed =
            if self.detach { Ok(()) } else { batch_view::print(session, &runner.store, &stored, &standing) };
        on_end.run(&batch_view::document(&runner.store, &stored, &standing));
        printed?;
        drop(snapshots);
        gc::when_needed(session, &runner.store);
        let exit = if self.detach { Exit::Success } else { Exit::of_batch(&standing) };
        Ok(cancel.signal().filter(|_| exit != Exit::Success).map_or(exit, Exit::Cancelled))
    }

    /// A task keeps its own caps, and also gets the batch's if it has an agent. A command spends nothing.
    fn job_of(&self, given: TaskSource, options: &Options, runner: &Runner) -> Result<Job> {
        let mut more = self.job.more();
        let spends_nothing = given.task.run.is_some() && given.task.screen().is_none();
        let has_no_cap = spends_nothing || more.caps.is_empty();
        more.caps = if has_no_cap { Caps::default() } else { more.caps.and(given.task.caps()) };
        prepare_with(more, given, options, runner)
    }

    /// Refuses caps on the whole batch that could not be measured.
    fn check_caps(&self, jobs: &[Job], options: &Options) -> Result<()> {
        let caps = self.job.caps();
        let (why, hint) = if caps.is_empty() {
            return Ok(());
        } else if !jobs.iter().any(|job| job.has_preset() || job.record.screen.is_some()) {
            ("none of its tasks has an agent", "drop the flag")
        } else if options.remote.is_some() && jobs.len() > 1 {
            ("its tasks run on other hosts", "give each task a cap of its own")
        } else {
            return Ok(());
        };
        Err(Error::input(format!("the batch's `{}` cannot be measured, as {why}", caps.key())).hint(hint))
    }

    /// Every job, or an error with the reason of each that cannot run.
    fn prepare(&self, session: &Session, runner: &Runner) -> Result<Vec<Job>> {
        let options = self.remote.place(self.job.clone().options(session, None))?;
        let (mut jobs, mut reasons, mut kind) = (Vec::new(), Vec::new(), ErrorKind::Input);
        for path in &self.tasks {
            match TaskSource::read(path).and_then(|given| self.job_of(given, &options, runner)) {
                Ok(job) => jobs.push(job),
                Err(error) => {
                    let (name, reason) = (path.display().to_string(), error.with_hint());
                    reasons.push(if reason.starts_with(&name) {
                        reason
                    } else {
                        format!("{name}: {reason}")
                    });
                    kind = if error.kind == ErrorKind::Input { kind } else { error.kind };
                }
            }
        }
        if reasons.is_empty() {
            self.check_caps(&jobs, &options)?;
            return Ok(jobs);
        }
        let heading =
            format!("{} of {} tasks cannot run, so none was started", reasons.len(), self.tasks.len());
        Err(Error::input(heading).listing(reasons.iter().flat_map(|reason| reason.lines())).blame(kind))
    }
}
