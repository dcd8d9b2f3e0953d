use rustix::process::Signal;
use serde_json::json;
use terrarium_controller::batch::most_jobs;
use terrarium_policies::Policy;
use terrarium_runner::{
    Cancel, Result,
    remote::{Address, Worker, WorkerEvent},
    run::Runner,
};

use super::{gc, job_flags::TierFlag};
use crate::{
    exit::Exit,
    output::{self, Paint, summary, text},
    session::{self, Session},
};

/// Be a remote worker: run other hosts' tasks, as a NATS server hands them out
#[derive(clap::Args)]
#[command(after_help = "Example:\n  terrarium worker --remote nats://build-box:4222 --jobs 4\n\n\
SIGTERM lets it finish the runs that it has. SIGINT stops them, and gives them back.")]
pub(crate) struct Args {
    /// The server
    #[arg(long, value_name = "URL")]
    remote: String,
    /// How many tasks run at once [default: the number of cores]
    #[arg(long, short, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    jobs: Option<u16>,
    /// The most that an order may be granted: a built-in policy or a policy file
    #[arg(long, default_value = "default")]
    policy: String,
    /// The kind of sandbox
    #[arg(long, env = "TERRARIUM_TIER", hide_env_values = true, value_enum, default_value_t)]
    tier: TierFlag,
}

impl Args {
    pub(crate) fn run(self, session: &Session) -> Result<Exit> {
        let address: Address = self.remote.parse()?;
        let cap = Policy::load(&self.policy, &session.cwd, &session.host)?;
        let runner = Runner::open(session.host.clone())?;
        let worker = Worker::connect(&runner, &address, cap, self.tier.into())?;
        let (drain, abort) = (session::cancel_on_signals()?, Cancel::on_signals([Signal::INT])?);
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        let jobs = self.jobs.map_or_else(cores, usize::from).min(most_jobs(0)).min(256) as u16;
        let key = runner.key().public().id();
        worker.serve(jobs, (&drain, &abort), &|event| {
            let line = match event {
                WorkerEvent::Ready => {
                    format!("worker {} is ready on {address}, for {jobs} at once", key.short())
                }
                WorkerEvent::Took { run, title, from } => {
                    format!("{run} from {}: {}", from.short(), text::line(title))
                }
                WorkerEvent::Answered(result) => {
                    gc::when_needed(session, &runner.store);
                    format!(
                        "{} {}",
                        result.run_id,
                        summary::verdict(result.verdict, result.reason, Paint::stderr())
                    )
                }
                WorkerEvent::Refused { run, why } => text::line(&format!("{run} refused: {why}")),
                WorkerEvent::Note(note) => format!("note: {}", text::line(note)),
            };
            if !session.quiet {
                output::tell(line + "\n");
            }
        })?;
        if session.json {
            output::document(&json!({ "keyid": key, "drained": abort.signal().is_none() }))?;
        }
        Ok(abort.signal().map_or(Exit::Success, Exit::Cancelled))
    }
}
