mod awake;
mod driving;
pub(crate) mod leads;
mod status;
mod tick;

use std::path::PathBuf;

use terrarium_controller::driver::{Loop, Report};
use terrarium_receipt::Ending;
use terrarium_runner::{
    Cancel, Context, Error, Result,
    job::Options,
    run::{Observer, Runner},
    store::{Store, StoredLoop},
};

use self::driving::{Driving, Intent};
use super::{
    job_flags::{CapFlags, JobFlags, RemoteFlags},
    on_end::OnEndFlag,
};
use crate::{
    exit::Exit,
    output::{self, progress::Progress, text},
    session::Session,
};

/// Run a task again and again, until its proof passes or its budget is spent
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  terrarium loop run task.md --agent claude --max-cost 5 --branch night\n  terrarium loop status task.md\n  terrarium loop resume task.md --note 'try the parser first'"
)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Start a loop on a task file (its contract), or go on with that file's unfinished loop
    #[command(
        after_help = "Example:\n  terrarium loop run loop.md --agent claude --max-ticks 5 --branch night"
    )]
    Run {
        #[command(flatten)]
        driving: Driving,
        #[command(flatten)]
        job: JobFlags,
        /// The goal, in place of the contract's body. Its front matter still holds
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        prompt: Option<String>,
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
        on_end: OnEndFlag,
        #[command(flatten)]
        placement: Placement,
    },
    /// Go on with a loop that was stopped, or that ended before its proof passed
    #[command(
        after_help = "Example:\n  terrarium loop resume loop.md --max-ticks 30 --note 'try the parser first'"
    )]
    Resume {
        #[command(flatten)]
        driving: Driving,
        /// Something for the next child to be told
        #[arg(long, value_name = "TEXT")]
        note: Option<String>,
        #[command(flatten)]
        caps: CapFlags,
        #[command(flatten)]
        remote: RemoteFlags,
    },
    /// Stop a loop, from any terminal, until it is resumed
    #[command(after_help = "Example:\n  terrarium loop stop loop.md")]
    Stop {
        #[command(flatten)]
        name: Name,
        #[command(flatten)]
        on_end: OnEndFlag,
    },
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

impl Args {
    pub(crate) fn run(self, session: &Session) -> Result<Exit> {
        let runner = || Runner::open(session.host.clone());
        match self.action {
            Action::Run { driving, job, prompt, new, placement } => {
                driving.drive(session, Intent::Run { job: Box::new(job), new, prompt }, &placement)
            }
            Action::Resume { driving, note, caps, remote } => driving.drive(
                session,
                Intent::Resume { note, caps: caps.caps() },
                &Placement { remote, reprove: false },
            ),
            Action::Tick { name, job, on_end, placement } => {
                tick::tick(session, &runner()?, &name, job, &on_end.resolve(session), &placement)
            }
            Action::Stop { name, on_end } => {
                status::stop(session, &runner()?, &name, &on_end.resolve(session))
            }
            Action::Status(name) => status::status(session, &runner()?, &name),
            Action::List => status::list(session),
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

fn ending(stored: &StoredLoop) -> Option<Ending> {
    stored.ended.as_ref().map(|(reason, _)| *reason)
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

/// As [`exit`], but for a loop that a signal stopped or interrupted.
fn exit_after(report: &Report, cancel: &Cancel) -> Exit {
    match cancel.signal() {
        Some(signal) if matches!(report.reason, None | Some(Ending::Stopped)) => Exit::Cancelled(signal),
        _ => exit(report),
    }
}
