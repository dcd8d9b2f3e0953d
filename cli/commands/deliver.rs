//! Getting a run's work to the user: into the checkout, or onto a branch.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use clap::builder::NonEmptyStringValueParser;
use serde_json::{Value, json};
use terrarium_controller::gate::Guard;
use terrarium_policies::Host;
use terrarium_receipt::{ChangeSet, RunId, RunResult, TreePath, VerifiedReceipt, record::Command};
use terrarium_runner::{
    Cancel, Result,
    apply::{Applied, apply},
    delivery::{Branch, Delivery, branch_has_run, check_branch, holds_proven_tree, uncommitted_files},
    files,
    run::{Finished, Observer, Runner},
    sandbox::TierChoice,
    store::Store,
};

use super::pending_branch::PendingBranch;
use crate::{
    output::{
        progress::Progress,
        summary::{self, Sheet},
    },
    session::Session,
};

#[derive(Clone, Default, clap::Args)]
pub(super) struct BranchFlag {
    /// Commit the work that passed, with its receipts, on this new branch. The checkout is left alone
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub(super) branch: Option<String>,
}

impl BranchFlag {
    /// Refuses now, and not after a night's work, a branch that could not be made in the repository of `source`.
    pub(super) fn check(&self, source: &Path) -> Result<()> {
        self.branch.as_deref().map_or(Ok(()), |name| check_branch(source, name))
    }

    /// Whether the branch has been made already, of this very run.
    pub(super) fn has_run(&self, source: &Path, run: RunId) -> bool {
        self.branch.as_deref().is_some_and(|name| branch_has_run(source, name, run))
    }

    /// The branch to make at the end of a run or a loop on `source`, if one was asked for.
    pub(super) fn order<'a>(
        &'a self,
        source: &'a Path,
        tier: TierChoice,
        cancel: &'a Cancel,
    ) -> Option<BranchOrder<'a>> {
        Some(BranchOrder {
            name: self.branch.as_deref()?,
            onto: None,
            awaited: None,
            proving: Proving::plainly(source, tier, cancel),
        })
    }

    /// Tells the user of the files that the run will see, and that the branch will not have.
    pub(super) fn note_uncommitted(&self, source: &Path, progress: &Progress) -> Result<()> {
        let paths = if self.branch.is_some() { uncommitted_files(source)? } else { Vec::new() };
        let names: Vec<String> = paths.iter().map(TreePath::to_string).collect();
        if !names.is_empty() {
            let names = summary::some_ids(&names, names.len() as u64);
            progress.note(&format!(
                "the branch will lack what is not committed: {names}. If the work needs that, commit it first"
            ));
        }
        Ok(())
    }
}

/// A branch that is to be made.
pub(super) struct BranchOrder<'a> {
    pub(super) name: &'a str,
    pub(super) onto: Option<&'a str>,
    pub(super) proving: Proving<'a>,
    /// For a detached run, what `wait` waits for.
    pub(super) awaited: Option<&'a PendingBranch>,
}

/// How a tree that no proof saw is proved.
pub(super) struct Proving<'a> {
    pub(super) source: &'a Path,
    pub(super) tier: TierChoice,
    /// A policy in place of the run's own.
    pub(super) policy: Option<String>,
    pub(super) force: bool,
    pub(super) cancel: &'a Cancel,
}

impl<'a> Proving<'a> {
    /// Under the run's own policy, and only if the proof passes.
    pub(super) fn plainly(source: &'a Path, tier: TierChoice, cancel: &'a Cancel) -> Self {
        Self { source, tier, policy: None, force: false, cancel }
    }

    /// Has `deliver` deliver the work of the receipt in the file `receipt`, and shows any proof as it runs.
    pub(super) fn with<T>(
        &self,
        session: &Session,
        runner: &Runner,
        receipt: &Path,
        deliver: impl FnOnce(&Delivery<'_>) -> Result<T>,
    ) -> Result<T> {
        let progress = Progress::start(session.quiet);
        let mut delivery = Delivery::new(runner, receipt, self.source, self.cancel, &progress)?;
        delivery.tier = self.tier;
        delivery.policy.clone_from(&self.policy);
        delivery.force = self.force;
        deliver(&delivery)
    }
}

/// What was done with the work, for a summary.
#[derive(Default)]
pub(super) struct Delivered {
    rows: Vec<(&'static str, String)>,
    /// The commands that the user is likely to want now.
    next: Vec<String>,
    /// What it adds to the document of `--json`.
    fields: serde_json::Map<String, Value>,
}

impl Delivered {
    /// Writes the changes of `receipt` to the canonical `root`.
    pub(super) fn apply(
        &mut self,
        store: &Store,
        host: &Host,
        receipt: &VerifiedReceipt,
        root: &Path,
    ) -> Result<()> {
        let result = receipt.result();
        self.rows.push(("applied", write_changes(store, host, result.run_id, &result.changes, root)?));
        let is_proven = is_proven_here(store, host, receipt, root);
        self.rows.extend(unproven_note(result, is_proven).map(|note| ("note", note)));
        self.fields.insert("treeProven".to_owned(), is_proven.into());
        Ok(())
    }

    /// Makes a branch of the work of `result`, whose receipt is in the file `receipt`.
    pub(super) fn branch(
        &mut self,
        session: &Session,
        runner: &Runner,
        (result, receipt): (&RunResult, &Path),
        order: &BranchOrder<'_>,
    ) -> Result<()> {
        let name = order.name;
        let of_a_loop = PendingBranch::of_a_loop(&runner.store, result)?;
        let made = order.proving.with(session, runner, receipt, |delivery| delivery.branch(name, order.onto));
        if let Some(awaited) = order.awaited.or(of_a_loop.as_ref()) {
            awaited.settle(made.as_ref().map(|branch| branch.as_ref().map(|_| name)))?;
        }
        let Some(branch) = made? else {
            self.rows.push(("branch", "none, as there is no change to commit".to_owned()));
            self.fields.insert("branch".to_owned(), Value::Null);
            return Ok(());
        };
        let count = branch.commits.len();
        let start = branch.start.get(..12).unwrap_or(&branch.start);
        self.rows.push((
            "branch",
            format!("{name}: {count} commit{} on {start}", if count == 1 { "" } else { "s" }),
        ));
        self.rows.push(("", describe_proof("its tip", branch.is_proven, branch.proof.as_ref())));
        self.next = publishing_commands(&branch, name, result);
        let value = json!({
            "name": name, "start": branch.start, "commits": branch.commits, "treeProven": branch.is_proven,
            "proof": branch.proof.as_ref().map(proof_value), "next": self.next,
        });
        self.fields.insert("branch".to_owned(), value);
        Ok(())
    }

    /// Adds its rows to `sheet`. If nothing was delivered, the sheet ends with the commands `otherwise`.
    pub(super) fn show(&self, sheet: &mut Sheet, otherwise: impl IntoIterator<Item = String>) {
        for (label, value) in &self.rows {
            sheet.rows(label, [value]);
        }
        if self.rows.is_empty() {
            sheet.rows("next", otherwise);
        } else {
            sheet.rows("next", &self.next);
        }
    }

    /// Says so if the changes of `result` are only in the store.
    pub(super) fn show_the_checkout(&self, sheet: &mut Sheet, result: &RunResult) {
        if self.rows.is_empty() && !result.changes.is_empty() {
            sheet.rows("checkout", ["untouched; the changes are kept in the store"]);
        }
    }

    pub(super) fn add_to(&self, document: &mut Value) {
        for (name, value) in &self.fields {
            document[name] = value.clone();
        }
    }
}

/// Says whether, and by which run, `tree` was proved.
pub(super) fn describe_proof(tree: &str, is_proven: bool, proof: Option<&Finished>) -> String {
    match (is_proven, proof.map(|proof| &proof.result)) {
        (true, None) => format!("{tree} is the very tree that the proof saw"),
        (true, Some(run)) => format!("{tree} passed the proof, in {}", run.run_id),
        (false, None) => format!("no proof has passed on {tree}"),
        (false, Some(run)) => format!("{tree} did not pass, in {}: {}", run.run_id, run.detail),
    }
}

pub(super) fn proof_value(proof: &Finished) -> Value {
    json!({ "runId": proof.result.run_id, "verdict": proof.result.verdict, "receipt": proof.path.to_string_lossy() })
}

fn publishing_commands(branch: &Branch, name: &str, result: &RunResult) -> Vec<String> {
    let typed =
        |words: &[&str]| Command::Argv(words.iter().map(|word| (*word).to_owned()).collect()).to_string();
    let (remote, address) = branch.remote.as_ref().map_or(("origin", ""), |(name, address)| (name, address));
    let body = format!("terrarium report {} --markdown -", summary::short_id(result.run_id));
    let title = &result.task.title;
    let open = if address.contains("gitlab") {
        let create = typed(&["glab", "mr", "create", "--source-branch", name, "--title", title]);
        format!("{create} --description \"$({body})\"")
    } else {
        format!(
            "{body} | {}",
            typed(&["gh", "pr", "create", "--head", name, "--title", title, "--body-file", "-"])
        )
    };
    vec![typed(&["git", "push", "-u", remote, name]), open]
}

/// The work has been written by now, so a failure to read the checkout again must not fail the command.
pub(super) fn is_proven_here(store: &Store, host: &Host, receipt: &VerifiedReceipt, root: &Path) -> bool {
    let holds = holds_proven_tree(root, receipt, store, host);
    holds.inspect_err(|error| tracing::warn!(%error, "the checkout cannot be read again")).unwrap_or(false)
}

/// What to say when work that passed a proof has been written to a checkout that has moved on.
pub(super) fn unproven_note(result: &RunResult, is_proven: bool) -> Option<String> {
    let partial = if result.passed_a_proof() { "" } else { " --partial" };
    let has_a_pass = result.passed_a_proof() || (result.closes.is_some() && !result.changes.is_empty());
    (has_a_pass && !is_proven).then(|| {
        let id = summary::short_id(result.run_id);
        format!(
            "the checkout is now a tree that no proof saw; `terrarium apply {id}{partial} --merge` proves it"
        )
    })
}

/// No other function writes a run's changes to a checkout, so this is where a gate is consulted.
pub(super) fn write_changes(
    store: &Store,
    host: &Host,
    run: RunId,
    changes: &ChangeSet,
    root: &Path,
) -> Result<String> {
    refuse_if_gated(store, host, root, changes)?;
    let applied = apply(root, changes, store.objects(), &store.applies())?;
    store.mark_applied(run)?;
    Ok(match (changes.len(), applied) {
        (0, _) => "the run changed nothing".to_owned(),
        (_, Applied::Already) => format!("{} already had these changes", root.display()),
        (1, Applied::Written) => format!("1 change to {}", root.display()),
        (count, Applied::Written) => format!("{count} changes to {}", root.display()),
    })
}

/// Refuses if a gate forbids writes to `root`, or to a project below it that `changes` reach into.
pub(super) fn refuse_if_gated(store: &Store, host: &Host, root: &Path, changes: &ChangeSet) -> Result<()> {
    Guard::let_write(Some(store), host, root)?;
    let folders: BTreeSet<PathBuf> = changes
        .iter()
        .filter_map(|change| Some(root.join(files::path(change.path.as_bytes()).parent()?)))
        .collect();
    folders.iter().try_for_each(|folder| Guard::let_write(Some(store), host, folder))
}
