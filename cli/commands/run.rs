use std::path::PathBuf;

use terrarium_receipt::Verdict;
use terrarium_runner::{
    Cancel, Error, Result,
    job::{Given, Job},
    run::{Finished, Observer, Order, Runner},
    task::Task,
    verify::Verifier,
};

use super::{
    apply, dry_run, gc,
    job_flags::{self, JobFlags},
    out_file::OutFile,
};
use crate::{
    exit::Exit,
    output::{self, Paint, progress::Progress, summary},
    session::{self, Session},
};

/// How much of a failed step's output is searched for a denial.
const ADVICE_LINES: usize = 200;

/// Run a task in a sandbox, run its proof, and sign a receipt
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  terrarium run task.md\n  terrarium run --proof 'cargo test' -- cargo fmt"
)]
pub(crate) struct Args {
    /// The task file
    #[arg(value_name = "TASK.md", required_unless_present = "command", conflicts_with = "command")]
    task: Option<PathBuf>,
    /// A command to run as the child, with no task file
    #[arg(last = true, value_name = "CMD")]
    command: Vec<String>,
    /// Where to write the receipt; `-` prints it
    #[arg(long, value_name = "FILE", default_value = "receipt.json")]
    out: PathBuf,
    #[command(flatten)]
    job: JobFlags,
    /// Begin from the changes of an earlier run, which are judged again
    #[arg(long, value_name = "RUN")]
    from: Option<String>,
    /// If the run passes, write its changes to the checkout
    #[arg(long)]
    apply: bool,
    /// Exit 0 also when an agent finishes a task that has no proof
    #[arg(long)]
    allow_unproven: bool,
    /// Show the commands, the prompt and the grants, and run nothing
    #[arg(long)]
    dry_run: bool,
}

impl Args {
    pub(crate) fn run(self, session: &Session) -> Result<Exit> {
        terrarium_runner::sandbox::warm_up(self.job.tier());
        let cancel = session::cancel_on_signals()?;
        let outcome = self.run_until(session, &cancel);
        match (cancel.signal(), outcome) {
            (Some(signal), Err(error)) => {
                output::fail(&error, session.json);
                Ok(Exit::Cancelled(signal))
            }
            (_, outcome) => outcome,
        }
    }

    fn run_until(self, session: &Session, cancel: &Cancel) -> Result<Exit> {
        let out = OutFile::check(&self.out, session.json)?;
        // The draft may be named by the very file that is about to go.
        let draft = self.from.as_ref().map(|name| session.find_ended(&session.store()?, name)).transpose();
        if !self.dry_run {
            out.clear()?;
        }
        let (draft, given) = (draft?, self.given()?);
        let runner = Runner::open(session.host.clone())?;
        let job = job_flags::prepare(given, &self.job.clone().options(session, out.path()), &runner)?;
        let progress = Progress::start(session.quiet);
        job.notes.iter().for_each(|note| progress.note(note));
        let snapshot = runner.snapshot(&job, cancel, &progress)?;
        let mut order = Order::new(&job, &snapshot)?;
        if let Some(draft) = draft {
            order.seed_from(draft.receipt.result())?;
        }
        if self.dry_run {
            drop(progress);
            return dry_run::show(session, &runner, &order);
        }
        let finished = runner.begin(order)?.finish(cancel, &progress)?;
        drop(progress);
        out.write(&finished.receipt, &finished.path)?;
        let exit = match cancel.signal().filter(|_| finished.result.verdict == Verdict::Cancelled) {
            Some(signal) => Exit::Cancelled(signal),
            None => Exit::of_run(finished.result.verdict, self.allow_unproven),
        };
        let applied = (self.apply && exit == Exit::Success).then(|| {
            let receipt = Verifier::stored(&runner.store, &runner.host, finished.result.run_id)?;
            apply::write(&runner.store, &receipt, &job.setting.source)
        });
        report(session, &runner, &job, &finished, &out, applied.as_ref())?;
        drop(snapshot);
        gc::when_needed(session, &runner.store);
        Ok(if let Some(Err(error)) = applied { output::fail(&error, false) } else { exit })
    }

    fn given(&self) -> Result<Given> {
        match &self.task {
            Some(path) => Given::read(path),
            None => Ok(Given { task: Task::one_off(&self.command)?, path: None }),
        }
    }
}

fn report(
    session: &Session,
    runner: &Runner,
    job: &Job,
    Finished { result, path, hint, .. }: &Finished,
    out: &OutFile,
    applied: Option<&Result<String, Error>>,
) -> Result<()> {
    let advice = terrarium_runner::run::failed_step(result).map(|step| {
        job.advise(
            step.stage(),
            &terrarium_runner::run::failure_output(result.run_id, step, &runner.store, ADVICE_LINES),
        )
    });
    let hints: Vec<_> = hint.iter().cloned().chain(advice.into_iter().flatten()).collect();
    if !session.quiet {
        let receipt = out.path().unwrap_or_else(|| path.clone()).display().to_string();
        let mut sheet = summary::sheet(result, &runner.store, Paint::stderr());
        sheet.row("hint", &hints.join("\n"));
        sheet.rows("sandbox", [summary::sandbox(result)]);
        sheet.rows("receipt", [&receipt]);
        match applied {
            Some(Ok(done)) => sheet.rows("applied", [done]),
            _ => sheet.rows("next", summary::next_commands(result, &receipt)),
        }
        output::tell(sheet.text);
    }
    match out {
        OutFile::Stdout => Ok(()),
        _ if session.json => {
            let mut value = summary::value(result, path);
            if !hints.is_empty() {
                value["hints"] = hints.into();
            }
            if let Some(Err(error)) = applied {
                value["error"] = output::error_value(error);
            }
            output::document(&value)
        }
        _ => output::print(summary::line(result, path)),
    }
}
