use std::{
    io::IsTerminal,
    path::{Path, PathBuf},
};

use serde_json::json;
use terrarium_controller::{
    driver::{Locking, Loop, LoopLease, Pace, Report},
    gate::Guard,
    heartbeat::report_tick,
};
use terrarium_receipt::{Ending, RunResult, Verdict};
use terrarium_runner::{
    Cancel, CancelFifo, Context, Error, Result,
    job::Options,
    run::{Observer, Runner},
    store::{Store, StoredLoop},
    verify::Verifier,
};

use super::{
    conclusion::{Conclusion, Summary, Text, conclude, read_verified},
    gc,
    job_flags::{JobFlags, RemoteFlags},
    out_file::OutFile,
};
use crate::{
    detach::{self, Side},
    exit::Exit,
    output::{self, Paint, audience, loop_view, progress::Progress, summary, text},
    session::{self, Session},
};

const COUNTDOWN: u32 = 3;

/// Run a contract's worker (its agent or command) again and again, until its gate holds
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  terrarium loop run loop.md --apply\n  terrarium loop resume loop.md --note 'try the parser first'"
)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Lock a contract and run it to its end, or go on with its unfinished loop
    #[command(after_help = "Example:\n  terrarium loop run loop.md --agent claude --max-ticks 5 --apply")]
    Run {
        #[command(flatten)]
        driving: Driving,
        #[command(flatten)]
        job: JobFlags,
        /// Lock the contract afresh, even if its last loop could be resumed
        #[arg(long)]
        new: bool,
        #[command(flatten)]
        placement: Placement,
    },
    /// Do one tick and exit, with 75 if the loop goes on
    #[command(after_help = "Example:\n  terrarium loop tick loop.md")]
    Tick {
        #[command(flatten)]
        name: Name,
        #[command(flatten)]
        job: JobFlags,
        #[command(flatten)]
        placement: Placement,
    },
    /// Go on with a loop that was stopped, or that ended short of its gate
    #[command(
        after_help = "Example:\n  terrarium loop resume loop.md --max-ticks 30 --note 'try the parser first'"
    )]
    Resume {
        #[command(flatten)]
        driving: Driving,
        /// Something for the next worker to be told
        #[arg(long, value_name = "TEXT")]
        note: Option<String>,
        #[command(flatten)]
        remote: RemoteFlags,
    },
    /// Stop a loop, from any terminal, until it is resumed
    #[command(after_help = "Example:\n  terrarium loop stop loop.md")]
    Stop(Name),
    /// Show where a loop stands
    #[command(after_help = "Example:\n  terrarium loop status loop.md --json")]
    Status(Name),
    /// List the loops, newest first
    List,
}

#[derive(clap::Args)]
struct Name {
    /// A contract file, which stands for its latest loop, or a loop id
    #[arg(value_name = "LOOP")]
    name: PathBuf,
}

#[derive(clap::Args)]
struct Driving {
    #[command(flatten)]
    name: Name,
    /// Where to write the closing receipt; `-` prints it [default: receipt.json, or none with --detach]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// If the gate is met, write the changes to the checkout
    #[arg(long)]
    apply: bool,
    /// The most workers to start in all, in place of the contract's `max_ticks`
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_ticks: Option<u32>,
    /// Do not count down before each worker
    #[arg(long, short)]
    yes: bool,
    /// Print the loop's id, and go on in the background
    #[arg(long)]
    detach: bool,
}

#[derive(clap::Args)]
struct Placement {
    #[command(flatten)]
    remote: RemoteFlags,
    /// Prove each remote pass again on this host, before it is accepted
    #[arg(long, requires = "remote", help_heading = "Other hosts")]
    reprove: bool,
}

impl Placement {
    fn place(&self, options: Options) -> Result<Options> {
        self.remote.place(Options { reprove: self.reprove, ..options })
    }

    /// A loop runs where it was locked to run. A flag that says otherwise must not pass for heeded.
    fn check(&self, this: &Loop<'_>) -> Result<()> {
        let asked = self.place(Options::default())?;
        let (is_remote, reproves) = this.placement();
        match (asked.remote.is_some() && !is_remote) || (asked.reprove && !reproves) {
            true => Err(Error::input(format!(
                "{} was locked without that --remote or --reprove",
                this.stored().id
            ))
            .hint("`terrarium loop run --new` locks the contract afresh")),
            false => Ok(()),
        }
    }
}

/// What to do with the loop that a name stands for.
enum Intent {
    Run { job: JobFlags, new: bool },
    Resume { note: Option<String> },
}

impl Args {
    pub(crate) fn run(self, session: &Session) -> Result<Exit> {
        let runner = || Runner::open(session.host.clone());
        match self.action {
            Action::Run { driving, job, new, placement } => {
                driving.drive(session, Intent::Run { job, new }, &placement)
            }
            Action::Resume { driving, note, remote } => {
                driving.drive(session, Intent::Resume { note }, &Placement { remote, reprove: false })
            }
            Action::Tick { name, job, placement } => tick(session, &runner()?, &name, job, &placement),
            Action::Stop(name) => stop(session, &runner()?, &name),
            Action::Status(name) => status(session, &runner()?, &name),
            Action::List => list(session),
        }
    }
}

impl Name {
    /// The contract's canonical path, and its latest loop if it has one.
    fn find(&self, store: &Store) -> Result<(PathBuf, Option<StoredLoop>)> {
        if let Some(id) = self.name.to_str().filter(|name| name.starts_with("loop_") && !self.name.exists()) {
            return store.find_loop(id).map(|found| (found.contract.clone(), Some(found)));
        }
        // The file may be gone, and its loop still there.
        let path = std::path::absolute(&self.name).at("find", &self.name)?;
        let folder = path.parent().and_then(|folder| folder.canonicalize().ok());
        let path = folder.zip(path.file_name()).map_or(path.clone(), |(folder, name)| folder.join(name));
        store.latest_loop(&path).map(|latest| (path, latest))
    }

    fn existing(&self, store: &Store) -> Result<StoredLoop> {
        let name = self.name.display();
        let none = || {
            Error::input(format!("{name} has no loop yet"))
                .hint(format!("start one with `terrarium loop run {name}`"))
        };
        self.find(store)?.1.ok_or_else(none)
    }
}

impl Driving {
    fn drive(self, session: &Session, intent: Intent, placement: &Placement) -> Result<Exit> {
        let detaching = match self.detach.then(detach::fork_off).transpose()? {
            Some(Side::Done(exit)) => return Ok(exit),
            Some(Side::Copy(detaching)) => Some(detaching),
            None => None,
        };
        let cancel = session::cancel_on_signals()?;
        let default = Path::new(if self.detach { "/dev/null" } else { "receipt.json" });
        let out = OutFile::check(self.out.as_deref().unwrap_or(default), session.json)?;
        out.check_gate(None, &session.host)?.clear()?;
        let runner = Runner::open(session.host.clone())?;
        let progress = Progress::start(session.quiet || self.detach);
        placement.remote.connect(&runner)?;
        let options = |job: JobFlags| placement.place(job.options(session, out.path()));
        let (stored, resume) = self.choose(&runner, intent, &options, &cancel, &progress)?;
        let lease = LoopLease::take(&runner, &stored.id, false)?.ok_or_else(|| busy(&stored))?;
        let mut this = Loop::open(&runner, &stored.id)?;
        placement.check(&this)?;
        if self.apply {
            // The write would be refused in any case. Saying so now keeps even the receipt out of the project.
            Guard::let_write(Some(&runner.store), &runner.host, &this.source())?;
        }
        warn_of_edits(session, &this);
        if let Some(note) = resume.filter(|_| ending(this.stored()) != Some(Ending::GateMet)) {
            this.resume(&lease, note, self.max_ticks)?;
        }
        let mut progress = progress;
        if let Some(detaching) = detaching.filter(|_| this.stored().ended.is_none()) {
            if session.json {
                output::document(&this.current_report())
            } else {
                output::print(format!("{}\n", stored.id))
            }?;
            detaching.release(&runner.store.loop_folder(&stored.id).join("output.log"))?;
            progress = Progress::start(session.quiet);
        }
        let is_watched =
            !self.yes && !session.quiet && std::io::stdin().is_terminal() && std::io::stderr().is_terminal();
        let pace = Pace::ToTheEnd { countdown: if is_watched { COUNTDOWN } else { 0 } };
        let report = Report::of_ended(this.stored())?
            .map_or_else(|| this.drive(&lease, pace, &cancel, &progress), Ok)?;
        drop((progress, lease));
        let Some(closing) = report.run_id else { return show(session, &report) };
        let finished = read_verified(&runner, closing)?;
        let source = this.source();
        let applies = self.apply && finished.result.verdict == Verdict::Passed;
        let conclusion = Conclusion {
            finished: &finished,
            out: &out,
            writes_receipt: true,
            apply_to: applies.then_some(source.as_path()),
            exit: exit(&report),
        };
        let exit = conclude(session, &runner, conclusion, |applied| {
            summarize(&report, &finished.result, &out, applied)
        })?;
        gc::when_needed(session, &runner.store);
        Ok(cancel.signal().filter(|_| report.reason == Some(Ending::Stopped)).map_or(exit, Exit::Cancelled))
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
        let (job, new) = match intent {
            Intent::Resume { note } => return Ok((self.name.existing(&runner.store)?, Some(note))),
            Intent::Run { job, new } => (job, new),
        };
        let (path, latest) = self.name.find(&runner.store)?;
        if let Some(old) = &latest {
            let by_id = !self.name.name.exists();
            if !new && (by_id || ending(old) != Some(Ending::GateMet)) {
                let raises_budget =
                    self.max_ticks.is_some() && matches!(ending(old), None | Some(Ending::Budget));
                if !raises_budget && old.ended.is_some() {
                    progress.note("this contract's loop has ended; `loop resume` goes on with it, and `loop run --new` starts afresh");
                }
                note_unused(&job, progress);
                return Ok((old.clone(), raises_budget.then_some(None)));
            }
            let lease = LoopLease::take(runner, &old.id, false)?.ok_or_else(|| busy(old))?;
            if old.ended.is_none() {
                Loop::open(runner, &old.id)?.stop(&lease, progress)?;
            }
        }
        let expect = job.expect();
        let (options, previous) = (options(job)?, latest.as_ref().map(|old| old.id.as_str()));
        let locking = Locking { runner, path: &path, options: &options, max_ticks: self.max_ticks, previous };
        Ok((locking.lock_expecting(expect, cancel, progress)?, None))
    }
}

/// The stop proof of a loop that has ended with the closing receipt `closing`.
fn summarize(report: &Report, closing: &RunResult, out: &OutFile, applied: Option<&str>) -> Summary {
    let mut shown = report.clone();
    if let Some(path) = out.path() {
        shown.receipt = Some(path.to_string_lossy().into_owned());
    }
    let mut sheet = loop_view::sheet(&shown, Some(closing), out.summary_paint());
    // What a watch saw is in the checkout already.
    let has_changes_to_apply = !closing.changes.is_empty() && report.looks.is_none();
    if let Some(done) = applied {
        sheet.rows("applied", [done]);
    } else if has_changes_to_apply {
        let id = summary::short_id(closing.run_id);
        let partial = if closing.verdict == Verdict::Passed { "" } else { " --partial" };
        sheet.rows("next", [format!("terrarium diff {id}"), format!("terrarium apply{partial} {id}")]);
    }
    Summary { text: Text::Sheet(sheet.text), document: loop_view::value(report, Some(closing)) }
}

fn ending(stored: &StoredLoop) -> Option<Ending> {
    stored.ended.as_ref().map(|(reason, _)| *reason)
}

fn busy(stored: &StoredLoop) -> Error {
    Error::input(format!("{} is being run by another process", stored.id))
        .hint("`terrarium loop status` shows it, and `terrarium loop stop` stops it")
}

fn note_unused(flags: &JobFlags, progress: &Progress) {
    if flags.sets_terms() {
        progress.note("this loop keeps the flags that it was locked with; `loop run --new` takes new ones");
    }
}

fn warn_of_edits(session: &Session, this: &Loop<'_>) {
    let matters = ending(this.stored()) != Some(Ending::GateMet) && !session.quiet;
    for path in this.edited_since_the_lock().filter(|_| matters) {
        let name = text::line(&path.to_string_lossy());
        output::tell(format!(
            "note: {name} has changed since it was locked. What was locked still holds; `loop run --new` locks it afresh\n"
        ));
    }
}

fn exit(report: &Report) -> Exit {
    match report.reason {
        None => Exit::GoesOn,
        Some(Ending::GateMet) => Exit::Success,
        Some(Ending::Untrusted) => Exit::Untrusted,
        Some(Ending::Error) => Exit::HostFailed,
        Some(_) => Exit::NotPassed,
    }
}

fn show(session: &Session, report: &Report) -> Result<Exit> {
    // The closing receipt only adds the tests, so the report is shown without one that cannot be read.
    let store = session.store()?;
    let closing = report.run_id.and_then(|id| Verifier::stored(&store, &session.host, id).ok());
    let closing = closing.map(|receipt| audience::shown(receipt.result()).into_owned());
    if session.json {
        output::document(&loop_view::value(report, closing.as_ref()))
    } else {
        output::print(loop_view::sheet(report, closing.as_ref(), Paint::stdout()).text)
    }?;
    Ok(exit(report))
}

fn tick(
    session: &Session,
    runner: &Runner,
    name: &Name,
    job: JobFlags,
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
    let stored = match latest {
        Some(stored) => {
            note_unused(&job, &progress);
            stored
        }
        None => {
            let expect = job.expect();
            let options = placement.place(job.options(session, None))?;
            Locking { runner, path: &path, options: &options, max_ticks: None, previous: None }
                .lock_expecting(expect, &cancel, &progress)?
        }
    };
    let lease = LoopLease::take(runner, &stored.id, false)?;
    let mut this = Loop::open(runner, &stored.id)?;
    placement.check(&this)?;
    warn_of_edits(session, &this);
    let report = match (Report::of_ended(this.stored())?, &lease) {
        (Some(report), _) => {
            // No exit 0 rests on the database alone.
            report.run_id.map(|id| Verifier::stored(&runner.store, &runner.host, id)).transpose()?;
            report
        }
        (None, Some(lease)) => this.drive(lease, Pace::OneTick, &cancel, &progress)?,
        (None, None) => {
            progress.note("another process is in the middle of a tick");
            this.current_report()
        }
    };
    drop(progress);
    report_tick(&session.host, &path, report.reason);
    let exit = show(session, &report)?;
    gc::when_needed(session, &runner.store);
    Ok(cancel.signal().filter(|_| report.reason == Some(Ending::Stopped)).map_or(exit, Exit::Cancelled))
}

fn stop(session: &Session, runner: &Runner, name: &Name) -> Result<Exit> {
    let id = name.existing(&runner.store)?.id;
    let lease = loop {
        // A driver that has only just begun does not listen yet.
        let was_told = CancelFifo::send(&runner.store.loop_folder(&id));
        match LoopLease::take(runner, &id, was_told)? {
            Some(lease) => break lease,
            None => std::thread::sleep(std::time::Duration::from_millis(20)),
        }
    };
    let report = match Report::of_ended(&runner.store.find_loop(&id)?)? {
        Some(report) => report,
        None => Loop::open(runner, &id)?.stop(&lease, &Progress::start(true))?,
    };
    show(session, &report).map(|_| Exit::Success)
}

fn status(session: &Session, runner: &Runner, name: &Name) -> Result<Exit> {
    let stored = name.existing(&runner.store)?;
    if let Some(report) = Report::of_ended(&stored)? {
        return show(session, &report).map(|_| Exit::Success);
    }
    let this = Loop::open(runner, &stored.id)?;
    warn_of_edits(session, &this);
    show(session, &this.current_report())?;
    if !session.json && !CancelFifo::has_listener(&runner.store.loop_folder(&stored.id)) {
        output::tell(
            "note: no process is driving it; `loop run`, `loop resume` and `loop tick` go on from here\n",
        );
    }
    Ok(if this.machine().is_distrusted() { Exit::Untrusted } else { Exit::Success })
}

fn list(session: &Session) -> Result<Exit> {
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
