use std::{
    io::{self, BufWriter, Write},
    os::unix::ffi::OsStrExt,
};

use serde_json::json;
use terrarium_runner::{
    Context, Result,
    job::project_around,
    patch::{self, ObjectFormat},
    run::changes_for_a_worker,
};

use super::loops::leads::DraftUse;
use crate::{
    exit::Exit,
    output::{self, audience},
    session::Session,
};

/// Print a run's changes as a patch that `git apply` takes
#[derive(clap::Args)]
#[command(after_help = "Example:\n  terrarium diff last | git apply --stat")]
pub(crate) struct Args {
    /// A run id, the beginning of one, `last`, or a receipt file
    #[arg(default_value = "last")]
    run: String,
    /// For a loop, print its accepted work together with its newest draft
    #[arg(long)]
    draft: bool,
}

impl Args {
    pub(crate) fn run(self, session: &Session) -> Result<Exit> {
        let store = session.store()?;
        let receipt = session.find_draft(&store, &self.run)?;
        let stored = store.run(receipt.result().run_id)?;
        let mut result = receipt.result().clone();
        let draft_use = DraftUse::of(session, &self.run, &result, self.draft)?;
        draft_use.explain(session, "diff", &result);
        if let DraftUse::Take(draft) = draft_use {
            result.run_id = draft.run;
            result.changes = draft.with_accepted;
        }
        let changes = if audience::is_an_agent() {
            changes_for_a_worker(&result, &store)?
        } else {
            result.changes.clone()
        };
        // git reads the paths of a patch from the top level, wherever it is run.
        let below_top =
            stored.as_ref().and_then(|run| run.source.strip_prefix(project_around(&run.source)).ok());
        let prefix = below_top.map_or(&[][..], |path| path.as_os_str().as_bytes());
        let format = ObjectFormat::around(stored.as_ref().map_or(&session.cwd, |run| &run.source));
        if session.json {
            let mut text = Vec::new();
            patch::write_for(format, &changes, store.objects(), prefix, &mut text)?;
            let patch = String::from_utf8_lossy(&text);
            output::document(&json!({ "runId": result.run_id, "changes": changes, "patch": patch }))?;
        } else if changes.is_empty() {
            if !session.quiet {
                output::tell(format!("note: {} changed nothing\n", result.run_id));
            }
        } else {
            let mut stdout = BufWriter::new(Stdout);
            patch::write_for(format, &changes, store.objects(), prefix, &mut stdout)?;
            stdout.flush().cannot("write to stdout")?;
        }
        Ok(Exit::Success)
    }
}

/// Standard output, whose reader may leave early.
struct Stdout;

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        output::print(bytes).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
