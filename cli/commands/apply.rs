use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use serde_json::json;
use terrarium_controller::gate::Guard;
use terrarium_policies::Host;
use terrarium_receipt::{ChangeSet, VerifiedReceipt};
use terrarium_runner::{
    Error, Result,
    apply::{Applied, apply},
    files,
    job::{Options, resolve_source},
    store::Store,
};

use crate::{
    exit::Exit,
    output::{self, Paint, summary, text},
    session::Session,
};

/// Verify a run, then write its changes to the checkout: all of them, or none
#[derive(clap::Args)]
#[command(after_help = "Example:\n  terrarium apply last")]
pub(crate) struct Args {
    /// A run id, the beginning of one, `last`, or a receipt file
    run: String,
    /// Take the changes of a run that did not pass. Your own edits are still never overwritten
    #[arg(long)]
    force: bool,
    /// Take the accepted steps of a loop that ended short of its gate
    #[arg(long)]
    partial: bool,
    /// The folder to write to, in place of the one that the run read
    #[arg(long, value_name = "DIR")]
    source: Option<PathBuf>,
}

impl Args {
    pub(crate) fn run(self, session: &Session) -> Result<Exit> {
        let store = session.store()?;
        let ended = session.find_ended(&store, &self.run)?;
        let result = ended.receipt.result();
        let is_loop = result.closes.is_some();
        if !(ended.receipt.passed() || self.force || (self.partial && is_loop)) {
            let flag = if is_loop {
                "the steps that were accepted, add --partial"
            } else {
                "its changes all the same, add --force"
            };
            let verdict = summary::verdict(result.verdict, result.reason, Paint::none());
            return Err(Error::refused(format!(
                "{} did not pass: it is {verdict}, as {}",
                result.run_id, result.detail
            ))
            .hint(format!("to take {flag}")));
        }
        let source = self.source.or(ended.stored.map(|run| run.source));
        let root = resolve_source(
            None,
            &Options { cwd: session.cwd.clone(), source, ..Options::default() },
            &session.host,
        )?;
        let done = write(&store, &session.host, &ended.receipt, &root)?;
        if session.json {
            output::document(
                &json!({ "runId": result.run_id, "source": root.to_string_lossy(), "changes": result.changes }),
            )?;
        } else if !session.quiet {
            output::print(format!("applied: {}\n", text::line(&done)))?;
        }
        Ok(Exit::Success)
    }
}

/// Writes the changes of `receipt` to the canonical `root`, and says what was done.
///
/// No other function applies a receipt to a checkout, so this is where a gate is consulted.
pub(super) fn write(store: &Store, host: &Host, receipt: &VerifiedReceipt, root: &Path) -> Result<String> {
    let result = receipt.result();
    refuse_if_gated(store, host, root, &result.changes)?;
    let applied = apply(root, &result.changes, store.objects(), &store.applies())?;
    store.mark_applied(result.run_id)?;
    Ok(match (result.changes.len(), applied) {
        (0, _) => "the run changed nothing".to_owned(),
        (_, Applied::Already) => format!("{} already had these changes", root.display()),
        (1, Applied::Written) => format!("1 change to {}", root.display()),
        (count, Applied::Written) => format!("{count} changes to {}", root.display()),
    })
}

/// Refuses if a gate forbids writes to `root`, or to a project below it that `changes` reach into.
fn refuse_if_gated(store: &Store, host: &Host, root: &Path, changes: &ChangeSet) -> Result<()> {
    Guard::let_write(Some(store), host, root)?;
    let folders: BTreeSet<&Path> =
        changes.iter().filter_map(|change| files::path(change.path.as_bytes()).parent()).collect();
    folders.iter().try_for_each(|folder| Guard::let_write(Some(store), host, &root.join(folder)))
}
