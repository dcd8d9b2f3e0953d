//! `loop status`, `loop list` and `loop stop`: showing where a loop stands.

use serde_json::json;
use terrarium_controller::driver::{Loop, LoopDetails, LoopLease, Report};
use terrarium_receipt::{RunResult, record::Command};
use terrarium_runner::{
    CancelFifo, Result,
    run::Runner,
    store::{Store, StoredLoop},
    verify::Verifier,
};

use super::{Name, driving::next_commands, ending, leads::was_applied, warn_of_edits};
use crate::{
    commands::{
        on_end::OnEnd,
        pending_branch::{BranchState, PendingBranch},
    },
    exit::Exit,
    output::{self, Paint, audience, loop_view, progress::Progress, summary::Sheet, text},
    session::Session,
};

pub(super) fn show(session: &Session, report: &Report, details: Option<&LoopDetails>) -> Result<()> {
    show_and_notify(session, report, details, None)
}

/// Prints the report. If the loop has ended, it then runs `on_end`.
pub(super) fn show_and_notify(
    session: &Session,
    report: &Report,
    details: Option<&LoopDetails>,
    on_end: Option<&OnEnd>,
) -> Result<()> {
    // The closing receipt only adds the tests, so the report is shown without one that cannot be read.
    let store = session.store()?;
    let closing = report.run_id.and_then(|id| Verifier::stored(&store, &session.host, id).ok());
    let closing = closing.map(|receipt| audience::shown(receipt.result()).into_owned());
    let document = loop_view::value(report, details, closing.as_ref());
    let printed = if session.json {
        output::document(&document)
    } else {
        let mut sheet = loop_view::sheet(report, details, closing.as_ref(), Paint::stdout());
        if let Some(closing) = &closing {
            say_where_the_work_is(&mut sheet, &store, report, closing)?;
        }
        output::print(sheet.text)
    };
    warn(details);
    if let Some(on_end) = on_end.filter(|_| report.reason.is_some()) {
        on_end.run(&document);
    }
    printed
}

/// Nobody saw a detached loop end, so this tells of its branch, and of what to type.
fn say_where_the_work_is(
    sheet: &mut Sheet,
    store: &Store,
    report: &Report,
    closing: &RunResult,
) -> Result<()> {
    match PendingBranch::state_of_a_loop(store, closing.run_id)? {
        BranchState::Made(name) => {
            sheet.rows("branch", [format!("{name} was made")]);
            let log = ["git", "log", "--patch", &format!("HEAD..{name}")].map(str::to_owned);
            sheet.rows("next", [Command::Argv(log.to_vec()).to_string()]);
            return Ok(());
        }
        BranchState::BeingMade => sheet.rows("branch", ["it is being made"]),
        BranchState::Failed(why) => sheet.rows("branch", [format!("it was not made: {why}")]),
        BranchState::NotNeeded => {}
    }
    sheet.rows("next", next_commands(report, closing, was_applied(store, closing)?));
    Ok(())
}

/// Gives the loop's warning, if it has one, also under `--quiet`.
pub(super) fn warn(details: Option<&LoopDetails>) {
    if let Some(warning) = details.and_then(|details| details.warning.as_ref()) {
        output::tell(format!("{} {}\n", Paint::stderr().doubtful("warning:"), text::line(warning)));
    }
}

pub(super) fn stop(session: &Session, runner: &Runner, name: &Name, on_end: &OnEnd) -> Result<Exit> {
    let id = name.existing(&runner.store)?.id;
    let lease = loop {
        // A driver that has only just begun does not listen yet.
        let was_told = CancelFifo::send(&runner.store.loop_folder(&id));
        match LoopLease::take(runner, &id, was_told)? {
            Some(lease) => break lease,
            None => std::thread::sleep(std::time::Duration::from_millis(20)),
        }
    };
    let stored = runner.store.find_loop(&id)?;
    if let Some(report) = Report::of_ended(&stored)? {
        return show(session, &report, LoopDetails::of_ended(&stored).as_ref()).map(|()| Exit::Success);
    }
    let (report, this) = Loop::stop_even_if_broken(runner, &stored, &lease, &Progress::start(true))?;
    drop(lease);
    show_and_notify(session, &report, this.and_then(|this| this.details()).as_ref(), Some(on_end))
        .map(|()| Exit::Success)
}

pub(super) fn status(session: &Session, runner: &Runner, name: &Name) -> Result<Exit> {
    let stored = name.existing(&runner.store)?;
    if let Some(report) = Report::of_ended(&stored)? {
        return show(session, &report, LoopDetails::of_ended(&stored).as_ref()).map(|()| Exit::Success);
    }
    let this = Loop::open(runner, &stored.id)?;
    warn_of_edits(session, &this);
    show(session, &this.current_report(), this.details().as_ref())?;
    if !session.json && !CancelFifo::has_listener(&runner.store.loop_folder(&stored.id)) {
        output::tell(
            "note: no process is driving it; `loop run`, `loop resume` and `loop tick` go on from here\n",
        );
    }
    Ok(if this.machine().is_distrusted() { Exit::Untrusted } else { Exit::Success })
}

pub(super) fn list(session: &Session) -> Result<Exit> {
    let loops = session.store()?.loops()?;
    if session.json {
        let value = |stored: &StoredLoop| {
            json!({
                "loopId": stored.id, "title": stored.title, "contract": stored.contract.to_string_lossy(),
                "state": if stored.ended.is_some() { "ended" } else { "running" }, "reason": ending(stored),
            })
        };
        return output::document(&loops.iter().map(value).collect::<Vec<_>>()).map(|()| Exit::Success);
    }
    for stored in &loops {
        let padding = " ".repeat(12 - loop_view::state(ending(stored), Paint::none()).len());
        let (state, contract) = (
            loop_view::state(ending(stored), Paint::stdout()),
            text::line(&stored.contract.to_string_lossy()),
        );
        output::print(format!("{}  {state}{padding}{contract}\n", stored.id))?;
    }
    Ok(Exit::Success)
}
