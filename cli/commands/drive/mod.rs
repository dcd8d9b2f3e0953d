//! `drive`: the user's own agent in the sandbox, with the gate outside it.

mod children;
mod client;
mod protocol;
mod server;

use std::{
    panic::{self, AssertUnwindSafe},
    path::PathBuf,
    thread,
};

pub(crate) use client::{forward, stop};
use rustix::process::Signal;
use serde_json::json;
use terrarium_controller::gate::{Checked, Gate, InteractiveSession};
use terrarium_receipt::{RunId, Verdict};
use terrarium_runner::{
    Cancel, Context, Error, Result,
    job::{MoreOptions, TaskSource, resolve_source},
    run::{Finished, Observer, Runner, Step},
    task::Contract,
};

use super::{
    conclusion::{Conclusion, Summary, Text, conclude, read_verified},
    deliver::Delivered,
    job_flags::JobFlags,
    out_file::OutFile,
};
use crate::{
    exit::Exit,
    output::{
        self,
        progress::Progress,
        summary::{self, Sheet},
        text,
    },
    session::{self, Session},
};

/// Lock a contract, and run your own interactive agent in the sandbox until it exits
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  terrarium drive loop.md --apply -- claude\n  terrarium drive loop.md -- bash"
)]
pub(crate) struct Args {
    /// A contract file, or the id of the gate's lock
    #[arg(value_name = "LOOP")]
    name: PathBuf,
    /// The agent and its arguments. A preset's name gets that preset's key
    #[arg(last = true, required = true, value_name = "AGENT")]
    command: Vec<String>,
    /// Where to write the closing receipt; `-` prints it
    #[arg(long, value_name = "FILE", default_value = "receipt.json")]
    out: PathBuf,
    /// If the gate is met, write the changes to the checkout
    #[arg(long)]
    apply: bool,
    #[command(flatten)]
    job: JobFlags,
}

impl Args {
    pub(crate) fn run(self, session: &Session) -> Result<Exit> {
        let cancel = session::cancel_on_signals()?;
        let out = OutFile::check(&self.out, session.json)?;
        out.clear()?;
        let runner = Runner::open(session.host.clone())?;
        let gate = self.lock(session, &runner, &cancel)?;
        let interactive = gate.interactive_session(&self.command)?;
        let Finished { result, hint, .. } = work(session, &runner, &interactive, &cancel)?;
        let kept = format!("`terrarium diff {}` shows the agent's work", result.run_id);
        if result.verdict == Verdict::Cancelled {
            output::fail(
                &Error::refused("the agent was stopped, and the gate not checked").hint(kept),
                session.json,
            );
            return Ok(cancel.signal().map_or(Exit::NotPassed, Exit::Cancelled));
        } else if result.verdict == Verdict::Error {
            return Err(Error::host(result.detail).hint(hint.unwrap_or(kept)));
        }
        let progress = Progress::start(session.quiet);
        if result.verdict != Verdict::Unproven {
            progress.note(&result.detail);
        }
        let tree = runner.store.objects().tree(result.output_tree)?;
        let checked =
            interactive.gate().map_err(|error| error.hint(kept))?.check(Some(tree), &cancel, &progress)?;
        drop(progress);
        let finished = read_verified(&runner, checked.run_id)?;
        let passed = checked.passed && finished.result.verdict == Verdict::Passed;
        let conclusion = Conclusion {
            finished: &finished,
            out: &out,
            writes_receipt: passed,
            apply_to: (self.apply && passed).then_some(gate.project()),
            branch: None,
            exit: exit_of(&checked),
            on_end: None,
        };
        let sheet = summary::sheet(&finished.result, &runner.store, out.summary_paint());
        let exit = conclude(session, &runner, conclusion, |delivered| {
            summarize(sheet, &checked, result.run_id, delivered)
        })?;
        Ok(cancel.signal().filter(|_| !checked.passed).map_or(exit, Exit::Cancelled))
    }

    /// The project's gate, with the contract locked now unless it is already.
    fn lock<'a>(&self, session: &Session, runner: &'a Runner, cancel: &Cancel) -> Result<Gate<'a>> {
        let options = self.job.clone().options(session, None);
        if options.agent.is_some() || options.model.is_some() || options.timeout.is_some() {
            return Err(Error::input("`drive` takes no --agent, --model or --timeout")
                .hint("name the agent and its own flags after `--`; its time is the contract's `max_time`"));
        }
        let id = self.name.to_str().filter(|name| name.starts_with("loop_") && !self.name.exists());
        let task =
            id.is_none().then(|| Contract::read(&self.name)).transpose()?.map(|contract| contract.task);
        let given = task.map(|task| TaskSource { task, path: Some(self.name.clone()) });
        let gate = Gate::open(runner, &resolve_source(given.as_ref(), &options, &session.host)?)?;
        let gate = gate.with(self.job.more());
        let is_locked = gate.locked_contract()?.is_some_and(|(locked, fingerprint)| match &given {
            Some(given) => {
                given.task.fingerprint == fingerprint && !self.job.sets_terms() && self.job.caps().is_empty()
            }
            None => id == Some(&locked),
        });
        if let Some(id) = id.filter(|_| !is_locked) {
            return Err(Error::input(format!("{id} is not the lock of this project's gate"))
                .hint("name the contract's file"));
        } else if !is_locked {
            gate.lock(Some(&self.name), &options, &|_| Ok(()), cancel, &Progress::start(session.quiet))?;
        }
        // The flag is for the contract, and not for the children that the agent starts.
        Ok(gate.with(MoreOptions::default()))
    }
}

/// Says how the gate's last check ended, and what to do next. `agent_run` holds the agent's work.
fn summarize(mut sheet: Sheet, checked: &Checked, agent_run: RunId, delivered: &Delivered) -> Summary {
    let id = summary::short_id(checked.run_id);
    let leave = "terrarium gate off".to_owned();
    if !checked.passed {
        sheet.rows("gate", [format!("not met: {}", checked.detail)]);
        let go_on = "the same `drive` goes on from that work".to_owned();
        sheet.rows("next", [format!("terrarium diff {agent_run}"), go_on]);
    } else {
        delivered.show(&mut sheet, [format!("terrarium diff {id}"), format!("terrarium apply {id}")]);
        sheet.rows("then", [leave]);
    }
    let mut document = json!(checked);
    document["agentRunId"] = json!(agent_run);
    Summary { text: Text::Sheet(sheet.text), document }
}

fn exit_of(checked: &Checked) -> Exit {
    match checked.verdict {
        _ if checked.passed => Exit::Success,
        Verdict::Error => Exit::HostFailed,
        _ => Exit::NotPassed,
    }
}

/// Runs the agent to its receipt, and serves it meanwhile. Its children end with it.
fn work(
    session: &Session,
    runner: &Runner,
    interactive: &InteractiveSession<'_>,
    cancel: &Cancel,
) -> Result<Finished> {
    let notes = Notes { quiet: session.quiet };
    let snapshot = runner.snapshot(&interactive.job, cancel, &Progress::start(session.quiet))?;
    let begun = runner.begin(interactive.order(&snapshot, &notes)?)?;
    let (listener, intake) = begun.open_agent_channel()?;
    interactive.begun(begun.id())?;
    let server = server::Server::new(runner, interactive, &snapshot, intake, begun.id(), cancel.child()?);
    thread::scope(|scope| {
        let serve = || server.serve(listener, scope);
        let serving = thread::Builder::new().spawn_scoped(scope, serve).cannot("start a thread")?;
        // The scope waits for the server, so the server is stopped even after a panic.
        let finished = panic::catch_unwind(AssertUnwindSafe(|| begun.finish(cancel, &notes)));
        server.closed.cancel(Signal::TERM);
        let finished = finished.unwrap_or_else(|payload| panic::resume_unwind(payload));
        if let Ok(Err(error)) = serving.join() {
            notes.note(&format!("the agent lost its way to the gate: {error}"));
        }
        finished
    })
}

/// Progress with no status line, as the screen is the agent's.
struct Notes {
    quiet: bool,
}

impl Observer for Notes {
    fn step(&self, step: Step) {
        self.note(if step == Step::Child {
            "the agent starts, in a private workspace"
        } else {
            "running the setup"
        });
    }

    fn note(&self, note: &str) {
        if !self.quiet {
            output::tell(format!("note: {}\n", text::line(note)));
        }
    }
}
