use std::path::PathBuf;

use clap::builder::NonEmptyStringValueParser;
use serde_json::Value;
use terrarium_controller::gate::prepare_with;
use terrarium_receipt::{RunId, Verdict, record::Usage};
use terrarium_runner::{
    Cancel, Context, Result,
    budget::Caps,
    job::{Job, TaskSource},
    run::{Finished, IdempotencyKey, Observer, Order, Runner, Unobserved, failed_step, failure_output},
    store::{Store, StoredRun},
    task::Task,
};

use super::{
    conclusion::{Conclusion, Summary, Text, conclude},
    deliver::{BranchFlag, BranchOrder, Delivered},
    dry_run, gc,
    job_flags::{JobFlags, RemoteFlags},
    on_end::{OnEnd, OnEndFlag},
    out_file::OutFile,
    pending_branch::PendingBranch,
    wait,
};
use crate::{
    detach::{self, PendingDetach, Side},
    exit::Exit,
    output::{self, Paint, progress::Progress, summary},
    session::{self, Ended, Session},
};

/// How much of a failed step's output is searched for a denial.
const ADVICE_LINES: usize = 200;

/// Run a task in a sandbox, run its proof, and sign a receipt
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  terrarium run task.md\n  terrarium run task.md --prompt 'Accept two-digit years' --branch years\n  \
terrarium run --proof 'cargo test' -- cargo fmt"
)]
pub(crate) struct Args {
    /// The task file
    #[arg(value_name = "TASK.md", required_unless_present = "command", conflicts_with = "command")]
    task: Option<PathBuf>,
    /// A command to run as the child, with no task file
    #[arg(last = true, value_name = "CMD")]
    command: Vec<String>,
    /// The work to do, in place of the task file's body. Its front matter still holds
    #[arg(long, value_name = "TEXT", conflicts_with = "command", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// Where to write the receipt; `-` prints it [default: receipt.json, or none with --branch]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    job: JobFlags,
    /// Begin from the changes of an earlier run, which are judged again
    #[arg(long, value_name = "RUN")]
    from: Option<String>,
    /// If the run passes, write its changes to the checkout
    #[arg(long)]
    apply: bool,
    #[command(flatten)]
    branch: BranchFlag,
    /// Exit 0 also when an agent finishes a task that has no proof
    #[arg(long)]
    allow_unproven: bool,
    /// Show the commands, the prompt and the grants, and run nothing
    #[arg(long)]
    dry_run: bool,
    /// Print the run's id, and go on in the background. The checkout is not written
    #[arg(long, conflicts_with_all = ["out", "apply", "dry_run", "allow_unproven"])]
    detach: bool,
    /// If a run of this project has this key already, give that run and start no other
    #[arg(long, value_name = "KEY", conflicts_with = "dry_run", value_parser = NonEmptyStringValueParser::new())]
    idempotency_key: Option<String>,
    #[command(flatten)]
    on_end: OnEndFlag,
    #[command(flatten)]
    remote: RemoteFlags,
}

impl Args {
    pub(crate) fn run(self, session: &Session) -> Result<Exit> {
        let detaching = match self.detach.then(detach::fork_off).transpose()? {
            Some(Side::Done(exit)) => return Ok(exit),
            Some(Side::Copy(detaching)) => Some(detaching),
            None => {
                terrarium_runner::sandbox::warm_up(self.job.tier(), &session.host);
                None
            }
        };
        session::until_signalled(session, |cancel| self.run_until(session, cancel, detaching))
    }

    fn run_until(self, session: &Session, cancel: &Cancel, detaching: Option<PendingDetach>) -> Result<Exit> {
        let out = OutFile::or_usual(
            self.out.as_deref(),
            self.detach || self.branch.branch.is_some(),
            session.json,
        )?;
        let draft = self.from.as_ref().map(|name| session.find_draft(&session.store()?, name)).transpose();
        let store = Store::existing(&session.host);
        // The receipt that the run is to start from stays until the run is sure to start.
        let is_the_draft =
            |name: &String| out.holds(name.as_ref(), draft.as_ref().ok().and_then(Option::as_deref));
        let keeps_the_draft = self.from.as_ref().is_some_and(is_the_draft);
        if !self.dry_run {
            out.check_gate(store.as_ref().ok().and_then(Option::as_ref), &session.host)?;
        }
        if !self.dry_run && !keeps_the_draft {
            out.clear()?;
        }
        let (draft, given) = (draft?, self.given()?);
        let store = store?.map_or_else(|| Store::open(&session.host), Ok)?;
        let runner = Runner::of(store, session.host.clone())?;
        let options = self.remote.place(self.job.clone().options(session, out.path()))?;
        let mut more = self.job.more();
        more.has_prompt = self.prompt.is_some();
        let job = prepare_with(more, given, &options, &runner)?;
        let from = draft.as_ref().map(|draft| draft.result().run_id);
        let key = self.idempotency_key.as_ref().map(|key| IdempotencyKey::new(key, &job, from));
        let first_run = || key.map_or(Ok(None), |key| key.first_run(&runner.store));
        let has_its_branch =
            |first: &StoredRun| self.branch.has_run(&job.setting.source, first.ticket.run_id);
        if !first_run()?.as_ref().is_some_and(has_its_branch) {
            self.branch.check(&job.setting.source)?;
        }
        let on_end = self.on_end.resolve(session);
        self.remote.connect(&runner)?;
        let progress = Progress::start(session.quiet);
        progress.show_spending(Usage::default(), Caps::of(&job.record));
        job.notes.iter().for_each(|note| progress.note(note));
        self.branch.note_uncommitted(&job.setting.source, &progress)?;
        if job.record.agent.is_some() && job.task.body.contains(super::init::PLACEHOLDER) {
            progress
                .note("the task still has the text that `init` wrote; replace it with what you want done, or give --prompt");
        }
        let finish = |finished: Finished, on_end: Option<&OnEnd>, awaited: Option<&PendingBranch>| {
            let exit = match (finished.result.verdict, cancel.signal()) {
                (Verdict::Cancelled, Some(signal)) => Exit::Cancelled(signal),
                (verdict, _) => Exit::of_run(verdict, self.allow_unproven),
            };
            let source = Some(job.setting.source.as_path()).filter(|_| exit == Exit::Success);
            let apply_to = source.filter(|_| self.apply);
            let branch = source.filter(|source| !self.branch.has_run(source, finished.result.run_id));
            let branch = branch.and_then(|source| self.branch.order(source, self.job.tier(), cancel));
            let branch = branch.map(|order| BranchOrder { awaited, ..order });
            let conclusion = Conclusion {
                finished: &finished,
                out: &out,
                writes_receipt: true,
                apply_to,
                branch,
                exit,
                on_end,
            };
            conclude(session, &runner, conclusion, |delivered| {
                summarize(session, &runner, &job, &finished, &out, delivered)
            })
        };
        let repeat = |first: StoredRun, progress: Progress| {
            progress
                .note(&format!("{} has this key already, so no other run is started", first.ticket.run_id));
            drop(progress);
            match self.detach {
                true => announce(session, &first).map(|()| Exit::Success),
                false => finish(outcome_of(session, &runner, first.ticket.run_id, cancel)?, None, None),
            }
        };
        if let Some(first) = first_run()? {
            return repeat(first, progress);
        }
        let snapshot = runner.snapshot(&job, cancel, &progress)?;
        let mut order = Order { key, ..Order::new(&job, &snapshot)? };
        if let Some(draft) = draft {
            order.seed_from(draft.result())?;
        }
        if self.dry_run {
            drop(progress);
            return dry_run::show(session, &runner, &order);
        }
        if keeps_the_draft {
            runner.preview(&order)?;
            out.clear()?;
        }
        let begun = match runner.begin(order) {
            Ok(begun) => begun,
            // Of callers that race with one key, one stores its ticket.
            Err(error) => return repeat(first_run()?.ok_or(error)?, progress),
        };
        let exit = if let Some(detaching) = detaching {
            drop(progress);
            let awaited =
                self.branch.branch.as_ref().map(|_| PendingBranch::announce(&runner.store, begun.id()));
            let awaited = awaited.transpose()?;
            announce(session, &runner.store.find_run(&begun.id().to_string())?)?;
            detaching.release(&runner.store.run_folder(begun.id()).join("output.log"))?;
            let finished =
                begun.finish(cancel, &Unobserved).inspect_err(|error| on_end.run_for_error(error))?;
            if awaited.is_some() {
                finish(finished, Some(&on_end), awaited.as_ref())?;
            } else {
                on_end.run(&document(&finished, &hints(&runner, &job, &finished)));
            }
            Exit::Success
        } else {
            let finished = begun.finish(cancel, &progress);
            drop(progress);
            finish(finished.inspect_err(|error| on_end.run_for_error(error))?, Some(&on_end), None)?
        };
        drop(snapshot);
        gc::when_needed(session, &runner.store);
        Ok(exit)
    }

    fn given(&self) -> Result<TaskSource> {
        match (&self.task, &self.prompt) {
            (Some(path), None) => TaskSource::read(path),
            (Some(path), Some(prompt)) => {
                let task = Task::read_with_prompt(path, prompt, self.job.proof.is_some())?;
                Ok(TaskSource { task, path: Some(path.clone()) })
            }
            (None, _) => Ok(TaskSource { task: Task::one_off(&self.command)?, path: None }),
        }
    }
}

/// What `--detach` prints.
fn announce(session: &Session, run: &StoredRun) -> Result<()> {
    match session.json {
        true => output::document(&summary::unfinished(run)),
        false => output::print(format!("{}\n", run.ticket.run_id)),
    }
}

/// Waits for a run that another process began. A signal ends the wait, and not the run.
fn outcome_of(session: &Session, runner: &Runner, id: RunId, cancel: &Cancel) -> Result<Finished> {
    wait::at_most(None, cancel, session, move |runner| runner.await_run(id))?;
    let Ended { receipt, path, .. } = session.find_ended(&runner.store, &id.to_string())?;
    let text = std::fs::read_to_string(&path).at("read", &path)?;
    Ok(Finished { result: receipt.result().clone(), receipt: text, path, hint: None })
}

/// Shows the run to a person on stderr, and gives what is to be printed on stdout.
fn summarize(
    session: &Session,
    runner: &Runner,
    job: &Job,
    finished: &Finished,
    out: &OutFile,
    delivered: &Delivered,
) -> Summary {
    let Finished { result, path, .. } = finished;
    let hints = hints(runner, job, finished);
    if !session.quiet {
        let receipt = out.path().unwrap_or_else(|| path.clone()).display().to_string();
        let mut sheet = summary::sheet(result, &runner.store, Paint::stderr());
        sheet.row("hint", &hints.join("\n"));
        sheet.rows("sandbox", [summary::sandbox(result)]);
        sheet.rows("receipt", [&receipt]);
        delivered.show_the_checkout(&mut sheet, result);
        delivered.show(&mut sheet, summary::next_commands(result, &receipt));
        output::tell(sheet.text);
    }
    Summary { text: Text::ResultLine(summary::line(result, path)), document: document(finished, &hints) }
}

fn hints(runner: &Runner, job: &Job, finished: &Finished) -> Vec<String> {
    let of_the_api = finished.result.api_fault.map(summary::api_hint);
    let mut hints: Vec<_> = finished.hint.iter().cloned().chain(of_the_api).collect();
    if let Some(step) = failed_step(&finished.result) {
        let printed = failure_output(finished.result.run_id, step, &runner.store, ADVICE_LINES);
        let result = &finished.result;
        let phases = result.setup.iter().chain(&result.child).chain(&result.proof);
        let refused: Vec<_> = phases.flat_map(|phase| phase.refused.clone()).collect();
        hints.extend(job.advise_with_refusals(step.stage(), &printed, &refused));
    }
    hints
}

/// What `--json` prints.
fn document(finished: &Finished, hints: &[String]) -> Value {
    let mut document = summary::value(&finished.result, &finished.path);
    if !hints.is_empty() {
        document["hints"] = hints.into();
    }
    document
}
