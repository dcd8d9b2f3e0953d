use terrarium_receipt::{TreePath, Verdict, record::Input};
use terrarium_runner::{Result, store::Store};

use crate::{
    exit::Exit,
    keyring::Keyring,
    output::{self, Paint, batch_view, summary, text},
    session::{Ended, Found, Session},
};

/// Show the result of a run or a batch
#[derive(clap::Args)]
#[command(after_help = "Example:\n  terrarium show last")]
pub(crate) struct Args {
    /// A run id or a batch id, the beginning of one, `last`, or a receipt file
    #[arg(default_value = "last")]
    run: String,
}

impl Args {
    pub(crate) fn run(self, session: &Session) -> Result<Exit> {
        let store = session.store()?;
        match session.find_batch(&store, &self.run)? {
            Some(batch) => batch_view::show(session, &store, &batch).map(drop),
            None => run(session, &store, session.find(&store, &self.run)?),
        }?;
        Ok(Exit::Success)
    }
}

pub(super) fn run(session: &Session, store: &Store, found: Found) -> Result<()> {
    let keyring = Keyring::read(&[], Some(store), &session.host)?;
    match found {
        Found::Running(run) if session.json => output::document(&summary::unfinished(&run)),
        Found::Running(run) => output::print(format!(
            "{} {}\n  {} since {:.0}\n",
            run.state(),
            text::clipped(&run.title, 72),
            run.ticket.run_id,
            run.started_at
        )),
        Found::Ended(Ended { receipt, path, .. }) if session.json => {
            let mut document = summary::value(receipt.result(), &path);
            if let Some(worker) = store.worker_of(&receipt, &session.host)? {
                document["worker"] = keyring.value(worker);
            }
            output::document(&document)
        }
        Found::Ended(Ended { receipt, path, stored }) => {
            let result = receipt.result();
            let mut sheet = summary::sheet(result, store, Paint::stdout());
            if let Some((command, child)) =
                result.task.run.as_ref().or(result.task.agent.as_ref()).zip(result.child.as_ref())
            {
                sheet.rows(
                    "child",
                    [format!("{}  ({})", text::clipped(&command.to_string(), 60), summary::ending(child))],
                );
            }
            sheet.rows("carried", result.input.carried.iter().map(|path| carried(path, &result.input)));
            let caches = result.proof.iter().chain(&result.child).take(1).flat_map(|step| &step.caches);
            sheet
                .rows("caches", caches.map(|cache| format!("{}, filled by {}", cache.kind, cache.filled_by)));
            if let Some(worker) = store.worker_of(&receipt, &session.host)? {
                sheet.rows("worker", [keyring.describe(worker)]);
                if result.verdict != Verdict::Passed {
                    sheet.rows("not sent", not_sent(&result.input));
                }
            }
            sheet.rows("sandbox", [summary::sandbox(result)]);
            sheet.rows("policy", [&result.policy.name]);
            sheet.rows("run", [format!("{} at {:.0}", result.run_id, result.started_at)]);
            sheet.rows(
                "source",
                stored.map(|run| {
                    format!("{}{}", run.source.display(), if run.applied { " (applied)" } else { "" })
                }),
            );
            let is_own = store.signs_with(receipt.signer(), &session.host);
            let whose = if is_own { ", this machine's own" } else { "" };
            sheet.rows("signer", [format!("{}{whose}", keyring.describe(receipt.signer()))]);
            sheet.rows("receipt", [path.to_string_lossy()]);
            sheet.rows("late", store.late_receipts(result.run_id).iter().map(|path| path.to_string_lossy()));
            output::print(sheet.text)
        }
    }
}

/// What the checkout had, and a remote worker did not get.
fn not_sent(input: &Input) -> impl Iterator<Item = String> {
    let ignored = input.left_out.iter().map(|path| format!("{path} (ignored)"));
    ignored.chain(input.commit.as_ref().map(|_| "git's history".to_owned()))
}

fn carried(path: &TreePath, input: &Input) -> String {
    if input.withheld.contains(path) {
        format!("{path} (it changed during the run, and was withheld)")
    } else if input.reinstalled.contains(path) {
        format!("{path} (it changed during the run)")
    } else {
        path.to_string()
    }
}
