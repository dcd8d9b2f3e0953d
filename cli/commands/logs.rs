use std::{fs::File, io::Read, os::unix::fs::MetadataExt, path::Path, time::Duration};

use serde_json::json;
use terrarium_receipt::{
    Hasher, RunId, RunResult,
    record::{CacheKind, Phase, Trial},
};
use terrarium_runner::{
    Context, Error, Result, Watch,
    run::{Step, Stream, failed_step, failed_trial, log_path, reap_orphans, setup_steps, trial_log_path},
    store::Store,
};

use super::loops::leads;
use crate::{
    exit::Exit,
    output::{
        self, audience, summary,
        text::{self, Lines},
    },
    session::{Found, Session},
};

/// Print what the child wrote: its stdout on stdout, and its stderr on stderr
#[derive(clap::Args)]
#[command(after_help = "Example:\n  terrarium logs --proof last")]
pub(crate) struct Args {
    /// A run id, the beginning of one, `last`, or a receipt file
    #[arg(default_value = "last")]
    run: String,
    /// Print the proof's output
    #[arg(long, group = "phase")]
    proof: bool,
    /// Print the output of the proof's run before any change
    #[arg(long, group = "phase")]
    baseline: bool,
    /// Print the setup's output
    #[arg(long, group = "phase")]
    setup: bool,
    /// Print the output of a further run of the proof: originals, regression, canary or repeat
    #[arg(long, group = "phase", value_name = "NAME", conflicts_with = "follow", value_parser = trial)]
    trial: Option<Trial>,
    /// Print the stored bytes, terminal escapes and all
    #[arg(long)]
    raw: bool,
    /// Go on printing until the run has ended
    #[arg(long, short)]
    follow: bool,
}

fn trial(name: &str) -> Result<Trial, &'static str> {
    Trial::from_name(name).ok_or("the trials are originals, regression, canary and repeat")
}

/// The child's setup, or if a cache took its place, the last one that was run.
fn setup_that_ran(result: Option<&RunResult>) -> Step {
    let steps: Vec<_> = result.into_iter().flat_map(setup_steps).map(|(step, _)| step).collect();
    steps.last().copied().filter(|_| !steps.contains(&Step::Setup)).unwrap_or(Step::Setup)
}

/// For a run that had no need to run its setup, the one that did.
fn run_with_the_setup(result: &RunResult) -> Option<RunId> {
    let mut caches = result.child.iter().chain(&result.proof).flat_map(|step| &step.caches);
    caches
        .find(|cache| cache.kind == CacheKind::Setup && result.setup.is_empty())
        .map(|cache| cache.filled_by)
}

impl Args {
    pub(crate) fn run(mut self, session: &Session) -> Result<Exit> {
        let store = session.store()?;
        let mut found = session.find(&store, &self.run)?;
        if let Some(failure) = self.turn_to_the_last_failure(session, &store, &found)? {
            found = failure;
        }
        self.refuse_what_is_hidden(&store, &found)?;
        let mut tails = [Stream::Stdout, Stream::Stderr].map(|stream| Tail {
            stream,
            raw: self.raw,
            file: None,
            lines: Lines::default(),
        });
        if let (Found::Running(run), true) = (&found, self.follow) {
            let id = run.ticket.run_id;
            self.follow(session, &store, id, if session.json { &mut [] } else { &mut tails })?;
            found = session.find(&store, &id.to_string())?;
        }
        let (id, result) = match &found {
            Found::Running(run) => (run.ticket.run_id, None),
            Found::Ended(ended) => (ended.receipt.result().run_id, Some(ended.receipt.result())),
        };
        let failed_setup = result.and_then(failed_step).filter(|step| step.stage() == Step::Setup.stage());
        let (step, phase) = match self {
            Self { proof: true, .. } => (Step::Proof, result.and_then(|result| result.proof.as_ref())),
            Self { baseline: true, .. } => {
                (Step::Baseline, result.and_then(|result| result.baseline.as_ref()))
            }
            Self { trial: Some(trial), .. } => {
                let mut trials = result
                    .and_then(|result| result.tests.as_ref())
                    .into_iter()
                    .flat_map(|tests| &tests.trials);
                (Step::Proof, trials.rfind(|record| record.trial == trial).map(|record| &record.proof))
            }
            Self { setup: true, .. } => (failed_setup.unwrap_or_else(|| setup_that_ran(result)), None),
            _ => (Step::Child, result.and_then(|result| result.child.as_ref())),
        };
        let name = self.trial.map_or(step.name(), Trial::as_str);
        let [stdout, stderr] = [Stream::Stdout, Stream::Stderr].map(|stream| match self.trial {
            Some(trial) => trial_log_path(&store, id, trial, stream),
            None => log_path(&store, id, step, stream),
        });
        if let Some(Phase { stdout: signed_out, stderr: signed_err, .. }) = phase {
            for (path, signed) in [(&stdout, signed_out), (&stderr, signed_err)] {
                let mut hasher = Hasher::default();
                let mut file = File::open(path).ok();
                if let Some(file) = &mut file {
                    chunks(file, path, |bytes| {
                        hasher.update(bytes);
                        Ok(())
                    })?;
                }
                if hasher.finish() != signed.sha256 {
                    return Err(match file.is_some() {
                        true => {
                            Error::untrusted(format!("{} is not the log that was signed", path.display()))
                        }
                        false => Error::host(format!("the store does not hold the logs of {id}")),
                    });
                }
            }
        }
        if session.json {
            let read =
                |path: &Path| String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned();
            output::document(
                &json!({ "runId": id, "phase": name, "stdout": read(&stdout), "stderr": read(&stderr) }),
            )?;
        } else if result.is_some()
            && phase.is_none()
            && (self.proof || self.baseline || (self.trial.is_some() && !stdout.exists() && !stderr.exists()))
        {
            output::tell(format!("note: {id} ran no {name}\n"));
        } else if let Some(other) = result.filter(|_| self.setup).and_then(run_with_the_setup) {
            output::tell(format!("note: {id} took the setup's result from a cache, which {other} filled\n"));
        } else {
            for (mut tail, path) in tails.into_iter().zip([stdout, stderr]) {
                tail.catch_up(&path)?;
                let rest = tail.lines.take("");
                tail.write(rest.as_bytes())?;
            }
        }
        Ok(Exit::Success)
    }

    /// A loop's closing receipt has no logs. For one that did not pass, this finds the run that failed last
    /// and, unless a flag has chosen one, selects the program that did.
    fn turn_to_the_last_failure(
        &mut self,
        session: &Session,
        store: &Store,
        found: &Found,
    ) -> Result<Option<Found>> {
        let Found::Ended(closing) = found else { return Ok(None) };
        let Some(id) = leads::last_failure(session, closing.receipt.result()) else {
            return Ok(None);
        };
        let failure = session.find_ended(store, &id.to_string())?;
        let result = failure.receipt.result();
        let mut note = format!("note: the loop's last failure is {id}: {}\n", text::line(&result.detail));
        if self.is_the_childs() && !audience::is_an_agent() {
            self.trial = failed_trial(result);
            match failed_step(result).filter(|_| self.trial.is_none()) {
                Some(Step::Proof) => self.proof = true,
                Some(Step::Baseline) => self.baseline = true,
                Some(Step::Setup | Step::ProofSetup | Step::BaselineSetup) => self.setup = true,
                Some(Step::Child) | None => {}
            }
            if !self.is_the_childs() && result.child.is_some() {
                note += &format!("note: `terrarium logs {}` has its child's output\n", summary::short_id(id));
            }
        }
        if !session.quiet {
            output::tell(note);
        }
        Ok(Some(Found::Ended(failure)))
    }

    fn is_the_childs(&self) -> bool {
        !(self.proof || self.baseline || self.setup || self.trial.is_some())
    }

    /// Only the child's own output is sure to hold nothing of the hidden tests, so an agent gets no other.
    fn refuse_what_is_hidden(&self, store: &Store, found: &Found) -> Result<()> {
        if self.is_the_childs() || !audience::is_an_agent() {
            return Ok(());
        }
        let hides_nothing = match found {
            Found::Running(run) => {
                store.draft(run.ticket.run_id)?.is_some_and(|draft| draft.task.hidden.is_empty())
            }
            Found::Ended(ended) => ended.receipt.result().task.hidden.is_empty(),
        };
        if hides_nothing {
            return Ok(());
        }
        Err(Error::refused("the task has hidden tests, so this output is for the user alone")
            .hint("run the tests that you can see yourself"))
    }

    /// Prints what is written until the run has ended.
    fn follow(&self, session: &Session, store: &Store, id: RunId, tails: &mut [Tail]) -> Result<()> {
        let flags = [(self.proof, Step::Proof), (self.baseline, Step::Baseline), (self.setup, Step::Setup)];
        let step = flags.into_iter().find(|(given, _)| *given).map_or(Step::Child, |(_, step)| step);
        let watch = Watch::on(&store.run_folder(id));
        while store.run(id)?.is_some_and(|run| run.verdict.is_none()) {
            tails.iter_mut().try_for_each(|tail| tail.catch_up(&log_path(store, id, step, tail.stream)))?;
            // A runner that is killed changes no file.
            watch.sleep(Some(Duration::from_secs(1)));
            reap_orphans(store, &session.host);
        }
        Ok(())
    }
}

/// One stream of a log that may still be growing.
struct Tail {
    stream: Stream,
    raw: bool,
    file: Option<File>,
    lines: Lines,
}

impl Tail {
    /// Prints what has been added since the last call.
    fn catch_up(&mut self, path: &Path) -> Result<()> {
        let Ok(current) = File::open(path) else { return Ok(()) };
        // A step that is run again begins a new file.
        let inode = |file: &File| file.metadata().map(|found| found.ino()).ok();
        let mut file = self.file.take().filter(|open| inode(open) == inode(&current)).unwrap_or(current);
        chunks(&mut file, path, |bytes| match self.raw {
            true => self.write(bytes),
            false => {
                let text = self.lines.feed(bytes, "");
                self.write(text.as_bytes())
            }
        })?;
        self.file = Some(file);
        Ok(())
    }

    fn write(&self, bytes: &[u8]) -> Result<()> {
        match self.stream {
            Stream::Stdout => output::print(bytes)?,
            Stream::Stderr => output::tell(bytes),
        }
        Ok(())
    }
}

/// Gives the rest of a file to `each` in pieces.
fn chunks(file: &mut File, path: &Path, mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let mut buffer = vec![0; 64 << 10];
    while let read @ 1.. = file.read(&mut buffer).at("read", path)? {
        each(&buffer[..read])?;
    }
    Ok(())
}
