use std::{fs::File, io::Read, path::Path};

use serde_json::json;
use terrarium_receipt::{Hasher, record::Phase};
use terrarium_runner::{
    Context, Error, Result,
    run::{Step, Stream, log_path},
};

use crate::{
    exit::Exit,
    output::{self, text::Lines},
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
    #[arg(long, group = "step")]
    proof: bool,
    /// Print the output of the proof's run before any change
    #[arg(long, group = "step")]
    baseline: bool,
    /// Print the setup's output
    #[arg(long, group = "step")]
    setup: bool,
    /// Print the stored bytes, terminal escapes and all
    #[arg(long)]
    raw: bool,
}

impl Args {
    pub(crate) fn run(self, session: &Session) -> Result<Exit> {
        let store = session.store()?;
        let found = session.find(&store, &self.run)?;
        let (id, result) = match &found {
            Found::Running(run) => (run.ticket.run_id, None),
            Found::Ended(ended) => (ended.receipt.result().run_id, Some(ended.receipt.result())),
        };
        let failed_setup = result
            .and_then(terrarium_runner::run::failed_step)
            .filter(|step| step.stage() == Step::Setup.stage());
        let (step, phase) = match self {
            Self { proof: true, .. } => (Step::Proof, result.and_then(|result| result.proof.as_ref())),
            Self { baseline: true, .. } => {
                (Step::Baseline, result.and_then(|result| result.baseline.as_ref()))
            }
            Self { setup: true, .. } => (failed_setup.unwrap_or(Step::Setup), None),
            _ => (Step::Child, result.and_then(|result| result.child.as_ref())),
        };
        let [stdout, stderr] =
            [Stream::Stdout, Stream::Stderr].map(|stream| log_path(&store, id, step, stream));
        if let Some(Phase { stdout: signed_out, stderr: signed_err, .. }) = phase {
            for (path, signed) in [(&stdout, signed_out), (&stderr, signed_err)] {
                let mut hasher = Hasher::default();
                let found = chunks(path, |bytes| {
                    hasher.update(bytes);
                    Ok(())
                })?;
                if hasher.finish() != signed.sha256 {
                    return Err(match found {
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
                &json!({ "runId": id, "step": step.name(), "stdout": read(&stdout), "stderr": read(&stderr) }),
            )?;
        } else {
            self.pass_on(&stdout, |bytes| output::print(bytes))?;
            self.pass_on(&stderr, |bytes| {
                output::tell(bytes);
                Ok(())
            })?;
        }
        Ok(Exit::Success)
    }

    fn pass_on(&self, path: &Path, write: impl Fn(&[u8]) -> Result<()>) -> Result<()> {
        let mut lines = Lines::default();
        chunks(path, |bytes| if self.raw { write(bytes) } else { write(lines.feed(bytes, "").as_bytes()) })?;
        write(lines.take("").as_bytes())
    }
}

/// Gives a file to `each` in pieces, and says whether there was one.
fn chunks(path: &Path, mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<bool> {
    let Ok(mut file) = File::open(path) else { return Ok(false) };
    let mut buffer = vec![0; 64 << 10];
    while let read @ 1.. = file.read(&mut buffer).at("read", path)? {
        each(&buffer[..read])?;
    }
    Ok(true)
}
