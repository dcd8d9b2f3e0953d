//! `loop run` and `loop resume`.

use std::{io::IsTerminal, path::PathBuf, thread, time::Duration};

use rustix::process::Signal;
use terrarium_controller::{
    driver::{Locking, Loop, LoopDetails, LoopLease, Pace, Report},
    gate::Guard,
};
use terrarium_receipt::{Ending, RunResult, Verdict};
use terrarium_runner::{
    Cancel, Context, Error, Result,
    budget::Caps,
    job::{Options, TaskSource, resolve_source},
    run::{Observer, Runner},
    store::StoredLoop,
    task::Contract,
};

use super::{
    Name, Placement, awake::StayAwake, ending, exit, exit_after, leads::was_applied, note_unused, status,
    warn_of_edits,
};
use crate::{
    commands::{
        conclusion::{Conclusion, Summary, Text, conclude, read_verified},
        deliver::{BranchFlag, Delivered},
        gc,
        job_flags::JobFlags,
        on_end::OnEndFlag,
        out_file::OutFile,
    },
    detach::{self, PendingDetach, Side},
    exit::Exit,
    output::{self, loop_view, progress::Progress, summary},
    session::{self, Session},
};

const COUNTDOWN: u32 = 3;
const PATIENCE_FOR_A_DENIAL: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub(super) struct Driving {
    #[command(flatten)]
    name: Name,
    /// Where to write the closing receipt; `-` prints it [default: receipt.json, or none with --detach or --branch]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// If the loop passes, write the changes to the checkout
    #[arg(long)]
    apply: bool,
    #[command(flatten)]
    branch: BranchFlag,
    /// The most tries of the agent or command in all, in place of the contract's `max_ticks`
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_ticks: Option<u32>,
    /// Do not count down before each tick
    #[arg(long, short)]
    yes: bool,
    /// Print the loop's id, and go on in the background
    #[arg(long)]
    detach: bool,
    #[command(flatten)]
    on_end: OnEndFlag,
}

/// What to do with the loop that a name stands for.
pub(super) enum Intent {
    Run { job: Box<JobFlags>, new: bool, prompt: Option<String> },
    Resume { note: Option<String>, caps: Caps },
}

impl Driving {
    pub(super) fn drive(self, session: &Session, intent: Intent, placement: &Placement) -> Result<Exit> {
        let detaching = match self.detach.then(detach::fork_off).transpose()? {
            Some(Side::Done(exit)) => return Ok(exit),
            Some(Side::Copy(detaching)) => Some(detaching),
            None => None,
        };
        let cancel = session::cancel_on_signals()?;
        let out = OutFile::or_usual(
            self.out.as_deref(),
            self.detach || self.branch.branch.is_some(),
            session.json,
        )?;
        out.check_gate(None, &session.host)?.clear()?;
        let runner = Runner::open(session.host.clone())?;
        let progress = Progress::start(session.quiet || self.detach);
        placement.remote.connect(&runner)?;
        let options = |job: JobFlags| placement.place(job.options(session, out.path()));
        let on_end = self.on_end.resolve(session);
        let caps = match &intent {
            Intent::Run { job, .. } => job.caps(),
            Intent::Resume { caps, .. } => *caps,
        };
        let (stored, resume) = self.choose(&runner, intent, &options, &cancel, &progress)?;
        let lease = LoopLease::take(&runner, &stored.id, false)?.ok_or_else(|| busy(&stored))?;
        let mut this = Loop::open(&runner, &stored.id)?;
        placement.check(&this)?;
        self.branch.check(&this.source())?;
        if self.apply {
            // The write would be refused in any case. Saying so now keeps even the receipt out of the project.
            Guard::let_write(Some(&runner.store), &runner.host, &this.source())?;
        }
        warn_of_edits(session, &this);
        if let Some(note) = resume.filter(|_| ending(this.stored()) != Some(Ending::GateMet)) {
            this.set_caps(&lease, caps)?;
            this.resume(&lease, note, self.max_ticks)?;
        }
        let had_ended = this.stored().ended.is_some();
        let mut progress = progress;
        if let Some(detaching) = detaching.filter(|_| !had_ended) {
            go_into_the_background(session, &runner, &mut this, &lease, &cancel, detaching)?;
            progress = Progress::start(session.quiet);
        }
        let is_watched =
            !self.yes && !session.quiet && std::io::stdin().is_terminal() && std::io::stderr().is_terminal();
        let pace = Pace::ToTheEnd { countdown: if is_watched { COUNTDOWN } else { 0 } };
        let driven = match Report::of_ended(this.stored())? {
            Some(report) => Ok(report),
            None => {
                let _awake = StayAwake::during(&this, &session.host);
                this.drive(&lease, pace, &cancel, &progress)
            }
        };
        drop((progress, lease));
        let report = driven.inspect_err(|error| on_end.run_for_error(error))?;
        let details = this.details();
        let Some(closing) = report.run_id else {
            // Only a hang-up leaves a loop unfinished here, and then there may be no terminal to print on.
            if report.reason.is_none() {
                output::tell(
                    "note: the terminal was closed; the work is kept, and `loop run` goes on from here\n",
                );
            }
            let _ = status::show(session, &report, details.as_ref());
            return Ok(exit_after(&report, &cancel));
        };
        let finished = read_verified(&runner, closing)?;
        let source = this.source();
        let applies = self.apply && finished.result.verdict == Verdict::Passed;
        // A loop that ended early gets a branch of its accepted steps too, unless the user has just interrupted it.
        let has_work = report.reason != Some(Ending::Untrusted) && !finished.result.changes.is_empty();
        let gets_a_branch =
            (finished.result.verdict == Verdict::Passed || has_work) && cancel.signal().is_none();
        let is_applied = was_applied(&runner.store, &finished.result)?;
        let conclusion = Conclusion {
            finished: &finished,
            out: &out,
            writes_receipt: true,
            apply_to: applies.then_some(source.as_path()),
            branch: self.branch.order(&source, this.tier(), &cancel).filter(|_| gets_a_branch),
            exit: exit(&report),
            on_end: (!had_ended).then_some(&on_end),
        };
        let concluded = conclude(session, &runner, conclusion, |delivered| {
            summarize(&report, details.as_ref(), (&finished.result, is_applied), &out, delivered)
        })?;
        status::warn(details.as_ref());
        gc::when_needed(session, &runner.store);
        Ok(if report.reason == Some(Ending::Stopped) { exit_after(&report, &cancel) } else { concluded })
    }

    /// The loop to drive, and whether it is to be resumed, and with what note.
    fn choose(
        &self,
        runner: &Runner,
        intent: Intent,
        options: &dyn Fn(JobFlags) -> Result<Options>,
        cancel: &Cancel,
        progress: &Progress,
    ) -> Result<(StoredLoop, Option<Option<String>>)> {
        let (job, new, prompt) = match intent {
            Intent::Resume { note, .. } => return Ok((self.name.existing(&runner.store)?, Some(note))),
            Intent::Run { job, new, prompt } => (*job, new, prompt),
        };
        let (path, latest) = self.name.find(&runner.store)?;
        let read_with = |prompt: String| Contract::read_with_prompt(&path, &prompt, job.proof.is_some());
        let with_prompt = prompt.map(read_with).transpose()?;
        if let Some(old) = &latest {
            let new = new
                || Loop::is_broken_from_the_start(runner, old)?
                || has_another_goal(runner, old, with_prompt.as_ref())?;
            let by_id = !self.name.name.exists();
            if !new && (by_id || ending(old) != Some(Ending::GateMet)) {
                let sets_a_budget = self.max_ticks.is_some() || !job.caps().is_empty();
                let raises_budget = sets_a_budget && matches!(ending(old), None | Some(Ending::Budget));
                if !raises_budget && old.ended.is_some() {
                    progress.note("this contract's loop has ended; `loop resume` goes on with it, and `loop run --new` starts afresh");
                }
                note_unused(&job, progress);
                return Ok((old.clone(), raises_budget.then_some(None)));
            }
            let lease = LoopLease::take(runner, &old.id, false)?.ok_or_else(|| busy(old))?;
            if old.ended.is_none() {
                let (report, closed) = Loop::stop_even_if_broken(runner, old, &lease, progress)?;
                if closed.is_none() && report.ticks > 0 {
                    progress.note(&format!(
                        "the last loop was broken; `loop status {}` says how to take its work",
                        old.id
                    ));
                }
            }
        }
        let mut more = job.more();
        more.has_prompt = with_prompt.is_some();
        let contract = with_prompt.map_or_else(|| Contract::read(&path), Ok)?;
        let (options, previous) = (options(job)?, latest.as_ref().map(|old| old.id.as_str()));
        if self.branch.branch.is_some() {
            let given = TaskSource { task: contract.task.clone(), path: Some(path.clone()) };
            let source = resolve_source(Some(&given), &options, &runner.host)?;
            self.branch.check(&source)?;
            self.branch.note_uncommitted(&source, progress)?;
        }
        let locking = Locking { runner, path: &path, options: &options, max_ticks: self.max_ticks, previous };
        Ok((locking.lock_contract(contract, more, cancel, progress)?, None))
    }
}

/// Whether `--prompt` asks for other work than that of the contract's `old` loop, which must then have ended.
fn has_another_goal(runner: &Runner, old: &StoredLoop, with_prompt: Option<&Contract>) -> Result<bool> {
    let Some(contract) = with_prompt else { return Ok(false) };
    if Loop::locked_goal(runner, old)? == contract.task.body {
        return Ok(false);
    }
    if old.ended.is_none() {
        return Err(Error::input(format!("{} is unfinished, and has another prompt", old.id))
            .hint("leave --prompt out to go on with it, or add --new to stop it and start afresh"));
    }
    Ok(true)
}

/// Prints the loop's id, and leaves the terminal.
///
/// The proof's first run can end a loop, and nobody would learn of that until the morning. So this waits for it:
/// to its end if it may hold already, and otherwise for as long as a denial takes to show.
fn go_into_the_background(
    session: &Session,
    runner: &Runner,
    this: &mut Loop<'_>,
    lease: &LoopLease,
    cancel: &Cancel,
    mut detaching: PendingDetach,
) -> Result<()> {
    let id = this.stored().id.clone();
    if session.json {
        output::document(&loop_view::value(&this.current_report(), this.details().as_ref(), None))
    } else {
        output::print(format!("{id}\n"))
    }?;
    let log = runner.store.loop_folder(&id).join("output.log");
    if !this.machine().is_before_its_first_gate() {
        return detaching.release(&log);
    }
    detaching.leave_the_session().cannot("leave the terminal")?;
    if !session.quiet && std::io::stderr().is_terminal() {
        output::tell("note: waiting for the proof's first run; Ctrl-C leaves the loop in the background\n");
    }
    let patience = if this.machine().may_need_no_worker() { Duration::MAX } else { PATIENCE_FOR_A_DENIAL };
    let has_run = Cancel::new()?;
    thread::scope(|scope| {
        let release = || {
            has_run.sleep(patience);
            detaching.release(&log)
        };
        let releasing = thread::Builder::new().spawn_scoped(scope, release).cannot("start a thread")?;
        let driven = this.drive(lease, Pace::UpToTheFirstWorker, cancel, &Progress::start(true));
        if let Ok(report) = &driven {
            tell_of_an_early_end(report, this.details().as_ref());
        }
        has_run.cancel(Signal::TERM);
        let released = releasing.join().map_err(|_| Error::host("the terminal could not be left"))?;
        driven.and(released)
    })
}

fn tell_of_an_early_end(report: &Report, details: Option<&LoopDetails>) {
    status::warn(details);
    let Some(reason) = report.reason.filter(|reason| *reason != Ending::GateMet) else { return };
    let detail = output::text::line(report.detail.as_deref().unwrap_or_default());
    output::tell(format!("warning: the loop has ended as {reason}: {detail}\n"));
    details.iter().flat_map(|details| &details.hints).for_each(|hint| output::hint(hint));
}

/// The summary of a loop that has ended with the closing receipt `closing`.
fn summarize(
    report: &Report,
    details: Option<&LoopDetails>,
    (closing, is_applied): (&RunResult, bool),
    out: &OutFile,
    delivered: &Delivered,
) -> Summary {
    let mut shown = report.clone();
    if let Some(path) = out.path() {
        shown.receipt = Some(path.to_string_lossy().into_owned());
    }
    let mut sheet = loop_view::sheet(&shown, details, Some(closing), out.summary_paint());
    if report.looks.is_none() && !is_applied {
        delivered.show_the_checkout(&mut sheet, closing);
    }
    delivered.show(&mut sheet, next_commands(report, closing, is_applied));
    Summary { text: Text::Sheet(sheet.text), document: loop_view::value(report, details, Some(closing)) }
}

pub(super) fn next_commands(report: &Report, closing: &RunResult, is_applied: bool) -> Vec<String> {
    let id = summary::short_id(closing.run_id);
    let has_passed = closing.verdict == Verdict::Passed;
    let mut next = Vec::new();
    // What a watch saw is in the checkout already.
    if !closing.changes.is_empty() && report.looks.is_none() && !is_applied {
        next.push(format!("terrarium diff {id}"));
        next.push(format!("terrarium apply{} {id}", if has_passed { "" } else { " --partial" }));
    }
    if !has_passed && !report.drafts.is_empty() {
        next.push(format!("terrarium apply --draft {id}"));
    }
    next
}

fn busy(stored: &StoredLoop) -> Error {
    Error::input(format!("{} is being run by another process", stored.id))
        .hint("`terrarium loop status` shows it, and `terrarium loop stop` stops it")
}
