use std::{
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use rustix::process::Signal;
use terrarium_controller::batch::await_batch;
use terrarium_receipt::{RunId, RunResult, Verdict};
use terrarium_runner::{Cancel, Context, Result, run::Runner, store::Store, task::parse_duration};

use super::{pending_branch::PendingBranch, show};
use crate::{
    exit::Exit,
    output::batch_view,
    session::{Found, Session},
};

/// Wait for a run or a batch to end, and exit as it would have
#[derive(clap::Args)]
#[command(after_help = "Example:\n  terrarium wait \"$(terrarium run task.md --detach)\" --timeout 10m")]
pub(crate) struct Args {
    /// A run id or a batch id, the beginning of one, or `last`
    #[arg(value_name = "RUN|BATCH", default_value = "last")]
    run: String,
    /// Give up after this long, with exit 75. The work goes on
    #[arg(long, value_name = "DURATION", value_parser = parse_timeout)]
    timeout: Option<Duration>,
    /// Exit 0 also when a single run is `unproven`
    #[arg(long)]
    allow_unproven: bool,
}

/// With no time at all, it only looks.
fn parse_timeout(text: &str) -> Result<Duration, String> {
    match text {
        "0" | "0s" => Ok(Duration::ZERO),
        _ => parse_duration(text).map_err(|error| error.to_string()),
    }
}

impl Args {
    pub(crate) fn run(self, session: &Session) -> Result<Exit> {
        let (store, never) = (session.store()?, Cancel::new()?);
        if let Some(batch) = session.find_batch(&store, &self.run)? {
            let awaited = batch.clone();
            at_most(self.timeout, &never, session, move |runner| await_batch(runner, &awaited))?;
            return batch_view::show(session, &store, &batch).map(|standing| Exit::of_batch(&standing));
        }
        let start = Instant::now();
        let mut found = session.find(&store, &self.run)?;
        if let Found::Running(run) = &found {
            let id = run.ticket.run_id;
            at_most(self.timeout, &never, session, move |runner| runner.await_run(id))?;
            found = session.find(&store, &id.to_string())?;
        }
        let mut exit = Exit::GoesOn;
        if let Found::Ended(ended) = &found {
            let RunResult { run_id, verdict, .. } = *ended.receipt.result();
            exit = Exit::of_run(verdict, self.allow_unproven);
            let left = self.timeout.map(|timeout| timeout.saturating_sub(start.elapsed()));
            if verdict == Verdict::Passed && !await_branch(&store, run_id, left)? {
                exit = Exit::GoesOn;
            }
        }
        show::run(session, &store, found).map(|()| exit)
    }
}

/// Waits for the branch of a detached run, and says whether that is settled within `timeout`.
fn await_branch(store: &Store, run: RunId, timeout: Option<Duration>) -> Result<bool> {
    const PAUSE: Duration = Duration::from_millis(50);
    let start = Instant::now();
    while !PendingBranch::is_settled(store, run)? {
        if timeout.is_some_and(|timeout| start.elapsed() >= timeout) {
            return Ok(false);
        }
        thread::sleep(PAUSE);
    }
    Ok(true)
}

/// Gives `wait` until `timeout` or `cancel`. A lock cannot be waited for with either, so it has a
/// thread, which ends with the process.
pub(super) fn at_most(
    timeout: Option<Duration>,
    cancel: &Cancel,
    session: &Session,
    wait: impl FnOnce(&Runner) -> Result<()> + Send + 'static,
) -> Result<()> {
    let (runner, over) = (Runner::open(session.host.clone())?, cancel.child()?);
    let ((tell, told), switch, start) = (mpsc::channel(), over.clone(), Instant::now());
    let waiter = move || {
        let waited = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| wait(&runner)));
        // The caller is gone if its time has run out.
        let _ = tell
            .send(waited.unwrap_or_else(|_| {
                Err(terrarium_runner::Error::host("terrarium panicked while it waited"))
            }));
        switch.cancel(Signal::TERM);
    };
    thread::Builder::new().spawn(waiter).cannot("start a thread")?;
    while let Some(left) = timeout.unwrap_or(Duration::MAX).checked_sub(start.elapsed())
        && !over.sleep(left)
    {}
    told.try_recv().unwrap_or(Ok(()))
}
