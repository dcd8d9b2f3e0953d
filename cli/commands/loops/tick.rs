//! `loop tick`.

use terrarium_controller::{
    driver::{Locking, Loop, LoopDetails, LoopLease, Pace, Report},
    heartbeat::report_tick,
};
use terrarium_runner::{
    ErrorKind, Result,
    run::{Observer, Runner},
    verify::Verifier,
};

use super::{Name, Placement, awake::StayAwake, exit_after, note_unused, status, warn_of_edits};
use crate::{
    commands::{gc, job_flags::JobFlags, on_end::OnEnd},
    exit::Exit,
    output::progress::Progress,
    session::{self, Session},
};

pub(super) fn tick(
    session: &Session,
    runner: &Runner,
    name: &Name,
    job: JobFlags,
    on_end: &OnEnd,
    placement: &Placement,
) -> Result<Exit> {
    let (cancel, progress) = (session::cancel_on_signals()?, Progress::start(session.quiet));
    let (path, latest) =
        name.find(&runner.store).inspect_err(|_| report_tick(&session.host, &name.name, None))?;
    // To a heartbeat, a tick that fails from here on is one whose loop goes on.
    report_tick(&session.host, &path, None);
    if latest.as_ref().is_none_or(|stored| stored.ended.is_none()) {
        placement.remote.connect(runner)?;
    }
    let caps = job.caps();
    let stored = match latest {
        Some(stored) => {
            note_unused(&job, &progress);
            stored
        }
        None => {
            let more = job.more();
            let options = placement.place(job.options(session, None))?;
            Locking { runner, path: &path, options: &options, max_ticks: None, previous: None }
                .lock_with(more, &cancel, &progress)?
        }
    };
    let lease = LoopLease::take(runner, &stored.id, false)?;
    let mut this = match (Loop::open(runner, &stored.id), Report::of_ended(&stored)?) {
        (Err(error), Some(report)) if error.kind != ErrorKind::Untrusted => {
            // Its first snapshot may be gone, and a loop that has ended needs none.
            verify_closing(runner, &report)?;
            drop(progress);
            report_tick(&session.host, &path, report.reason);
            status::show(session, &report, LoopDetails::of_ended(&stored).as_ref())?;
            return Ok(exit_after(&report, &cancel));
        }
        (opened, _) => opened?,
    };
    placement.check(&this)?;
    warn_of_edits(session, &this);
    let had_ended = this.stored().ended.is_some();
    let report = match (Report::of_ended(this.stored())?, &lease) {
        (Some(report), _) => {
            if caps.or(this.machine().caps()) != this.machine().caps() {
                progress.note("this loop has ended; `loop resume` takes a new cap and goes on");
            }
            verify_closing(runner, &report)?;
            report
        }
        (None, Some(lease)) => {
            this.set_caps(lease, caps)?;
            let _awake = StayAwake::during(&this, &session.host);
            this.drive(lease, Pace::OneTick, &cancel, &progress)
                .inspect_err(|error| on_end.run_for_error(error))?
        }
        (None, None) => {
            progress.note("another process is in the middle of a tick");
            this.current_report()
        }
    };
    drop(progress);
    report_tick(&session.host, &path, report.reason);
    drop(lease);
    let on_end = (!had_ended).then_some(on_end);
    status::show_and_notify(session, &report, this.details().as_ref(), on_end)?;
    gc::when_needed(session, &runner.store);
    Ok(exit_after(&report, &cancel))
}

/// No exit 0 rests on the database alone.
fn verify_closing(runner: &Runner, report: &Report) -> Result<()> {
    report.run_id.map(|id| Verifier::stored(&runner.store, &runner.host, id)).transpose().map(drop)
}
