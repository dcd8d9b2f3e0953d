//! `terrarium verify --since`: the flags, the output and the exit code for a whole pull request.

use std::{fs, path::PathBuf};

use terrarium_policies::Policy;
use terrarium_receipt::Status;
use terrarium_runner::{
    Context, Result,
    verify::{Coverage, Since, Verifier},
};

use super::Args;
use crate::{
    exit::Exit,
    keyring::Keyring,
    output::{
        self, Paint, coverage,
        reports::{self, Row},
    },
    session::Session,
};

#[derive(clap::Args)]
#[command(next_help_heading = "Pull requests")]
pub(super) struct Flags {
    /// Require that the receipts which HEAD adds cover all that it changes since its merge base with this revision
    #[arg(long, value_name = "REV")]
    #[arg(conflicts_with_all = ["receipts", "task", "tree", "base", "run_id", "nonce", "consume"])]
    pub(super) since: Option<String>,
    /// Hold each receipt to this task's terms as they are in that revision, whatever its prompt (repeatable)
    #[arg(long, value_name = "FILE", requires = "since", conflicts_with = "receipts")]
    pub(super) rules: Vec<PathBuf>,
    /// Accept changes that no receipt covers
    #[arg(long, requires = "since", conflicts_with = "receipts")]
    allow_uncovered: bool,
    /// Accept a tree that no proof saw, as after a rebase
    #[arg(long, requires = "since", conflicts_with = "receipts")]
    allow_rebased: bool,
}

impl Args {
    pub(super) fn verify_since(
        &self,
        session: &Session,
        revision: &str,
        mut verifier: Verifier<'_>,
        keyring: &Keyring<'_>,
    ) -> Result<Exit> {
        let mut since = Since::new(revision, &session.cwd, &session.host);
        since.rules.clone_from(&self.pull_request.rules);
        since.allow_uncovered = self.pull_request.allow_uncovered;
        since.allow_rebased = self.pull_request.allow_rebased;
        since.allow_unproven = self.allow_unproven;
        // The proof is run again once for the whole, and not for each receipt.
        since.rerun = verifier.rerun.take();
        since.trusted_files = self.key.iter().cloned().chain(keyring.files()).collect();
        if let Some(name) = &self.policy {
            since.trusted_files.push(name.into());
            since.trusted_files.extend(Policy::load(name, &session.cwd, &session.host)?.files);
        }
        let mut found = verifier.since(&since)?;
        found.receipts.iter_mut().for_each(|(_, receipt)| keyring.name_the_signer(receipt));
        let exit = if found.is_accepted() { Exit::Success } else { Exit::Untrusted };

        if let Some(path) = &self.junit {
            let made = found.checks.iter().filter(|check| check.status != Status::NotChecked);
            fs::write(path, reports::junit(&made.map(Row::of_check).collect::<Vec<_>>()))
                .at("write", path)?;
        }
        if let Some(path) = &self.markdown {
            fs::write(path, coverage::markdown(&found, keyring)).at("write", path)?;
        }
        if session.json {
            output::document(&coverage::value(&found, keyring, exit))?;
        } else if !session.quiet {
            output::print(coverage::sheet(&found, keyring, Paint::stdout()))?;
        }
        if !session.quiet {
            self.print_hints(found.receipts.iter().map(|(_, receipt)| receipt), found.rerun_exit_code);
            self.hint_for_first_failure(&found, revision);
        }
        Ok(exit)
    }

    fn hint_for_first_failure(&self, found: &Coverage, revision: &str) {
        let task = self.pull_request.rules.first().map_or("TASK.md".into(), |file| file.to_string_lossy());
        let prove = format!("`terrarium prove {task} --base {revision}`");
        let Some(first) = found.checks.iter().find(|check| check.status == Status::Failed) else { return };
        let hint = match first.name {
            "checkout" => "commit those edits, or set them aside with `git stash`".to_owned(),
            "keys" => format!(
                "rebase on {revision}; keys are best kept outside the repository, such as in a CI variable"
            ),
            "receipts" => format!("remove that file with `git rm`; {prove} then signs the branch as it is"),
            "coverage" => format!(
                "{prove} signs the branch as it is; commit its receipt\nif {revision} has those changes already, rebase on it first"
            ),
            "tree" => format!("add --rerun to prove it here, or run {prove} and commit its receipt"),
            _ => return,
        };
        output::hint(&hint);
    }
}
