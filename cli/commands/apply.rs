use std::path::{Path, PathBuf};

use serde_json::json;
use terrarium_policies::Policy;
use terrarium_receipt::RunResult;
use terrarium_runner::{Cancel, Error, ErrorKind, Result, run::Runner, store::Store};

use super::{
    deliver::{
        BranchFlag, BranchOrder, Delivered, Proving, describe_proof, is_proven_here, proof_value,
        refuse_if_gated, unproven_note, write_changes,
    },
    job_flags::TierFlag,
    loops::leads::{DraftUse, loop_of, was_applied},
};
use crate::{
    exit::Exit,
    output::{
        self, Paint,
        summary::{self, Sheet},
        text,
    },
    session::{self, Ended, Session},
};

/// Verify a run, then write its changes to the checkout or to a branch: all, or none
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  terrarium apply last\n  terrarium apply last --merge\n  \
terrarium apply last --branch fix-login --onto origin/main")]
pub(crate) struct Args {
    /// A run id, the beginning of one, `last`, or a receipt file
    run: String,
    /// Take the changes of a run that did not pass. Your own edits are still never overwritten
    #[arg(long)]
    force: bool,
    /// Take the accepted steps of a loop that ended before its proof passed
    #[arg(long)]
    partial: bool,
    /// Take those steps and the loop's newest draft, which no proof has passed
    #[arg(long, conflicts_with_all = ["partial", "merge", "branch"])]
    draft: bool,
    /// Merge three ways into a checkout that has moved on, if the proof passes on the result
    #[arg(long, conflicts_with = "branch")]
    merge: bool,
    #[command(flatten)]
    branch: BranchFlag,
    /// Start the branch at this commit, in place of the one that the run began on
    #[arg(long, value_name = "REV", requires = "branch")]
    onto: Option<String>,
    /// The folder to write to, in place of the one that the run read
    #[arg(long, value_name = "DIR")]
    source: Option<PathBuf>,
    /// The policy for the proof of a merge or a branch, in place of the run's
    #[arg(long)]
    policy: Option<String>,
    /// The kind of sandbox for that proof
    #[arg(long, env = "TERRARIUM_TIER", hide_env_values = true, value_enum, default_value_t)]
    tier: TierFlag,
}

impl Args {
    pub(crate) fn run(self, session: &Session) -> Result<Exit> {
        if self.merge || self.branch.branch.is_some() {
            return session::until_signalled(session, |cancel| self.deliver(session, cancel));
        }
        self.write(session, &session.store()?)
    }

    /// Writes the changes as they are.
    fn write(&self, session: &Session, store: &Store) -> Result<Exit> {
        let ended = session.find_work(store, &self.run)?;
        let result = ended.receipt.result();
        let is_loop = result.closes.is_some();
        let draft_use = match DraftUse::of(session, &self.run, result, self.draft)? {
            // `--partial` alone never writes what no proof has passed.
            DraftUse::Take(_) if !self.draft && !self.force => DraftUse::Mention,
            other => other,
        };
        self.require_a_pass(&ended, &draft_use)?;
        let root = self.root(session, &ended)?;
        let (run, mut changes) = match &draft_use {
            DraftUse::Take(draft) => (draft.run, &draft.with_accepted),
            _ => (result.run_id, &result.changes),
        };
        refuse_if_gated(store, &session.host, &root, changes)?;
        let mut written = write_changes(store, &session.host, run, changes, &root);
        // After `--partial`, the checkout has the accepted work already.
        if let DraftUse::Take(draft) = &draft_use
            && written.as_ref().is_err_and(|error| error.kind == ErrorKind::Refused)
            && was_applied(store, result)?
        {
            changes = &draft.alone;
            written = write_changes(store, &session.host, run, changes, &root);
        }
        let done = written.map_err(|error| {
            let is_a_loops_child = loop_of(result).is_some() && !is_loop && !self.draft;
            if error.kind == ErrorKind::Refused && is_a_loops_child {
                let hint =
                    "it began from its loop's accepted work; --draft takes that work with the newest draft";
                return error.hint(hint);
            }
            if error.kind == ErrorKind::Refused && !self.draft {
                let id = summary::short_id(result.run_id);
                let partial = if self.partial { " --partial" } else { "" };
                let merge = format!(
                    "`terrarium apply {id}{partial} --merge` merges three ways, and proves the result"
                );
                let hint = error.hint.iter().chain([&merge]).cloned().collect::<Vec<_>>().join("\n");
                return error.hint(hint);
            }
            error
        })?;
        draft_use.explain(session, "apply", result);
        let is_proven = is_proven_here(store, &session.host, &ended.receipt, &root);
        if session.json {
            let source = root.to_string_lossy();
            output::document(
                &json!({ "runId": run, "source": source, "changes": changes, "treeProven": is_proven }),
            )?;
        } else if !session.quiet {
            output::print(format!("applied: {}\n", text::line(&done)))?;
            let note = unproven_note(result, is_proven).filter(|_| !matches!(draft_use, DraftUse::Take(_)));
            note.into_iter().for_each(|note| output::tell(format!("note: {note}\n")));
        }
        Ok(Exit::Success)
    }

    /// Makes a branch, or merges.
    fn deliver(&self, session: &Session, cancel: &Cancel) -> Result<Exit> {
        let runner = Runner::open(session.host.clone())?;
        let store = &runner.store;
        let ended = session.find_work(store, &self.run)?;
        self.require_a_pass(&ended, &DraftUse::None)?;
        let (result, root) = (ended.receipt.result(), self.root(session, &ended)?);
        let proving = Proving {
            policy: self.policy.as_deref().map(|name| whole_name(name, &session.cwd)),
            force: self.force,
            ..Proving::plainly(&root, self.tier.into(), cancel)
        };
        let Some(name) = &self.branch.branch else {
            return merge(session, &runner, result, &ended.path, &proving);
        };
        let mut delivered = Delivered::default();
        let order = BranchOrder { name, onto: self.onto.as_deref(), proving, awaited: None };
        delivered.branch(session, &runner, (result, &ended.path), &order)?;
        if session.json {
            let source = root.to_string_lossy();
            let mut document = json!({ "runId": result.run_id, "source": source, "changes": result.changes });
            delivered.add_to(&mut document);
            output::document(&document)?;
        } else if !session.quiet {
            let mut sheet = Sheet::new(&text::clipped(&result.task.title, 72), Paint::stdout());
            delivered.show(&mut sheet, []);
            output::print(sheet.text)?;
        }
        Ok(Exit::Success)
    }

    fn require_a_pass(&self, ended: &Ended, draft_use: &DraftUse) -> Result<()> {
        let result = ended.receipt.result();
        let is_loop = result.closes.is_some();
        if ended.receipt.passed() || self.force || self.draft || (self.partial && is_loop) {
            return Ok(());
        }
        let hint = match (is_loop, draft_use) {
            (false, _) => "to take its changes all the same, add --force",
            (true, DraftUse::None) => "to take the steps that were accepted, add --partial",
            (true, _) => {
                "to take the steps that were accepted, add --partial; --draft adds the newest draft too"
            }
        };
        let verdict = summary::verdict(result.verdict, result.reason, Paint::none());
        let why = format!(
            "{} did not pass, so nothing was written. It ended as {verdict}: {}",
            result.run_id, result.detail
        );
        Err(Error::refused(why).hint(hint))
    }

    fn root(&self, session: &Session, ended: &Ended) -> Result<PathBuf> {
        // A run that was listed again by a repair may not know its project.
        let of_the_run =
            ended.stored.as_ref().map(|run| run.source.clone()).filter(|source| source.is_absolute());
        if let (None, Some(gone)) = (&self.source, of_the_run.as_ref().filter(|source| !source.exists())) {
            return Err(Error::input(format!("the run's project {} was moved or deleted", gone.display()))
                .hint("name its new place with --source"));
        }
        session.source(self.source.clone().or(of_the_run))
    }
}

/// A built-in policy's name, or else the whole path of a policy file.
fn whole_name(policy: &str, cwd: &Path) -> String {
    if Policy::BUILT_IN.contains(&policy) || policy.starts_with('~') {
        return policy.to_owned();
    }
    cwd.join(policy).to_string_lossy().into_owned()
}

fn merge(
    session: &Session,
    runner: &Runner,
    result: &RunResult,
    receipt: &Path,
    proving: &Proving<'_>,
) -> Result<Exit> {
    let (store, host, root) = (&runner.store, &runner.host, proving.source);
    refuse_if_gated(store, host, root, &result.changes)?;
    let merge = proving.with(session, runner, receipt, |delivery| delivery.merge())?;
    let written = write_changes(store, host, result.run_id, &merge.changes, root)?;
    if let Some(proof) = &merge.proof {
        store.mark_applied(proof.result.run_id)?;
    }
    if session.json {
        output::document(&json!({
            "runId": result.run_id, "source": root.to_string_lossy(), "changes": merge.changes,
            "treeProven": merge.is_proven, "proof": merge.proof.as_ref().map(proof_value),
        }))?;
    } else if !session.quiet {
        let done = if merge.changes.is_empty() {
            format!("{} already had these changes", root.display())
        } else {
            written
        };
        let proved = describe_proof("the merged tree", merge.is_proven, merge.proof.as_ref());
        output::print(format!("merged: {}\n{}\n", text::line(&done), text::line(&proved)))?;
    }
    Ok(Exit::Success)
}
