//! The files that a pull request adds to the folder of receipts, and which of them can cover a change.

use std::{collections::HashSet, io::Cursor, path::PathBuf};

use terrarium_receipt::{
    Change, Check, EntryKind, MAX_RECEIPT_BYTES, Refusal, Status, TreePath, Verdict, VerifiedReceipt,
};

use super::{PullRequest, Rulebook, is_in_the_folder_of_receipts};
use crate::{
    Error, Result,
    base::files,
    host::git::{RECEIPTS_FOLDER, from_the_top, is_within, names_in, receipts_folder, run_named_by},
    services::{
        verify::{Signed, Verification, Verifier, first_few},
        work::Work,
    },
};

/// A receipt that fails only these checks is a true record. It does no harm once others cover all of its work.
const CHECKS_OF_TERMS: [&str; 4] = ["age", "policy", "proof", "rules"];

#[derive(Default)]
pub(super) struct Receipts {
    pub(super) found: Vec<(PathBuf, Verification)>,
    /// Those that verify, but cover nothing, each with the reason.
    pub(super) set_aside: Vec<(PathBuf, &'static str)>,
    /// The work of those that can cover a change, oldest first.
    pub(super) works: Vec<Work>,
}

impl Receipts {
    /// `base` is the commit whose history has the receipts of earlier pull requests.
    pub(super) fn of(
        pull: &PullRequest<'_>,
        base: &str,
        verifier: &Verifier<'_>,
        rulebook: &Rulebook,
        allow_unproven: bool,
    ) -> Result<Self> {
        let mut this = Self::default();
        // A submodule's history is not searched for earlier receipts, so none may hold the folder.
        let folder = receipts_folder()?;
        let overlaps =
            |path: &&TreePath| is_in_the_folder_of_receipts(path) || is_within(&folder, path.as_bytes());
        for path in pull.new.submodules.keys().filter(overlaps) {
            this.found.push((as_path(path), refused("it is a submodule")));
        }
        let earlier = earlier_receipts(pull, base)?;
        let changes = pull.old.tree.diff(&pull.new.tree);
        // An earlier receipt may be deleted, as the history still has it.
        for change in changes.iter().filter(|it| is_in_the_folder_of_receipts(&it.path) && it.after.is_some())
        {
            let mut found = open(change, pull, verifier)?;
            if let Some(receipt) = &found.verified {
                let work = Work::of(receipt.result(), &verifier.keys_of_steps())?;
                let is_replayed = earlier.contains(&change.path) || was_committed_alone(pull, base, &work)?;
                match why_set_aside(&work, is_replayed, rulebook, allow_unproven) {
                    Some(why) => this.set_aside.push((as_path(&change.path), why)),
                    None => {
                        require_history(pull, base, receipt)?;
                        add_check(&mut found, rulebook.check(&work, pull, verifier)?);
                        if found.verified.is_some() {
                            this.works.push(work);
                        }
                    }
                }
            }
            this.found.push((as_path(&change.path), found));
        }
        Ok(this)
    }

    /// The `receipts` check. `all_is_covered` says whether the receipts that verify leave no path uncovered.
    pub(super) fn check(&self, all_is_covered: bool) -> Result<String, String> {
        let (mut faults, mut superseded) = (Vec::new(), 0);
        for (path, found) in &self.found {
            let failed: Vec<&Check> =
                found.checks.iter().filter(|check| check.status == Status::Failed).collect();
            let Some(first) = failed.first() else { continue };
            let is_a_true_record = failed.iter().all(|check| CHECKS_OF_TERMS.contains(&check.name));
            let claims_a_pass =
                |signed: &Signed| [Verdict::Passed, Verdict::Unproven].contains(&signed.verdict);
            let claims_nothing = !found.authentic.as_ref().is_some_and(claims_a_pass);
            if is_a_true_record && (all_is_covered || claims_nothing) {
                superseded += 1;
            } else {
                faults.push(format!("{}: {}", path.display(), first.detail));
            }
        }
        match (self.found.len(), superseded) {
            _ if !faults.is_empty() => Err(first_few(faults)),
            (0, _) => Ok(format!("it adds none to {RECEIPTS_FOLDER}")),
            (all, 0) if self.set_aside.is_empty() => Ok(format!("it adds {all}, and each verifies")),
            (all, 0) => {
                Ok(format!("it adds {all}, and each is authentic; set aside: {}", self.set_aside.len()))
            }
            (all, _) if !all_is_covered => Ok(format!("it adds {all}; {superseded} of them did not pass")),
            (all, _) => Ok(format!(
                "it adds {all}; {superseded} of them fall short, but others cover all of their work"
            )),
        }
    }
}

fn as_path(path: &TreePath) -> PathBuf {
    files::path(path.as_bytes()).to_owned()
}

fn refused(why: &str) -> Verification {
    Verification::refused(&Refusal::Unreadable(format!(
        "{why}, and {RECEIPTS_FOLDER} may hold nothing but receipts"
    )))
}

/// Verifies the file that `change` leaves in the folder.
fn open(change: &Change, pull: &PullRequest<'_>, verifier: &Verifier<'_>) -> Result<Verification> {
    let Some(entry) = change.after.filter(|entry| entry.kind == EntryKind::File) else {
        return Ok(refused("it is a link or an executable"));
    };
    let Some(id) = run_named_by(&change.path) else { return Ok(refused("its name is not RUN_ID.json")) };
    if pull.new.is_in_lfs(&change.path) {
        return Ok(Verification::refused(&Refusal::Unreadable(format!(
            "it is kept in LFS; end .gitattributes with the line `{RECEIPTS_FOLDER}/* -filter`"
        ))));
    }
    if pull.objects.size(entry.digest).is_none_or(|size| size > MAX_RECEIPT_BYTES) {
        return Ok(refused("it is too large"));
    }
    let mut found = verifier.bytes(&pull.objects.read(entry.digest)?)?;
    if let Some(signed) = found.authentic.as_ref().filter(|signed| signed.run_id != id) {
        let why = format!("it is the receipt of {}, under another run's name", signed.run_id);
        add_check(&mut found, Some(Check::made("run-id", Err(why))));
    }
    Ok(found)
}

/// Puts `check` in place of the one of that name which was not made.
fn add_check(found: &mut Verification, check: Option<Check>) {
    let Some(check) = check else { return };
    if check.status == Status::Failed {
        found.verified = None;
    }
    found.checks.retain(|other| other.name != check.name);
    found.checks.push(check);
}

fn why_set_aside(
    work: &Work,
    is_replayed: bool,
    rulebook: &Rulebook,
    allow_unproven: bool,
) -> Option<&'static str> {
    let verdict = work.result.verdict;
    if is_replayed {
        Some("an earlier pull request has used it")
    } else if work.is_part_of_a_loop() {
        // Otherwise a run could be taken out of an earlier closing receipt, and be replayed under its own name.
        Some("it is a step of a loop, and counts through the loop's closing receipt")
    } else if verdict == Verdict::Passed || (verdict == Verdict::Unproven && allow_unproven) {
        None
    } else if work.last_pass().is_none() {
        Some("it did not pass")
    } else if rulebook.is_empty() {
        // It closes a loop that ended early, and each of the steps in it has passed a proof.
        None
    } else {
        Some("its loop did not pass")
    }
}

/// Every path that the folder of receipts has ever had in the history of `base`. A revert does not free a receipt.
fn earlier_receipts(pull: &PullRequest<'_>, base: &str) -> Result<HashSet<TreePath>> {
    let (repository, settings) = (&pull.repository, pull.repository.settings()?);
    let commits = repository.git(&["rev-list", "--full-history", base, "--", RECEIPTS_FOLDER]);
    let commits = commits.fetching_if_partial(&settings).output()?;
    let names = ["--no-commit-id", "--name-only", "--no-renames", "-z", "--", RECEIPTS_FOLDER];
    let diff = repository.git(&[&["diff-tree", "--stdin", "-r", "-m", "--root"], &names[..]].concat());
    let listed = diff.fetching_if_partial(&settings).input(Cursor::new(commits)).output()?;
    Ok(names_in(&listed).into_iter().collect())
}

/// Whether the history of `base` has had the receipt of `work` where the run wrote it, such as in `receipt.json`.
fn was_committed_alone(pull: &PullRequest<'_>, base: &str, work: &Work) -> Result<bool> {
    let (input, settings) = (&work.result.input, pull.repository.settings()?);
    let has_its_id = format!("-S{}", work.result.run_id);
    let search = ["log", "-1", "-m", "--full-history", "--no-patch", "--no-textconv", "--no-show-signature"];
    let mut log = pull
        .repository
        .git(&[&search[..], &["--format=%H", &has_its_id, base, "--", "receipt.json"]].concat());
    if let Some(path) = &input.receipt_path {
        log = log.argument(as_path(&from_the_top(input.folder.as_ref(), path)?));
    }
    Ok(!log.fetching_if_partial(&settings).output()?.is_empty())
}

/// A shallow clone shows that a receipt is unused only if its history reaches back to where the run began.
fn require_history(pull: &PullRequest<'_>, base: &str, receipt: &VerifiedReceipt) -> Result<()> {
    let repository = &pull.repository;
    if repository.git(&["rev-parse", "--is-shallow-repository"]).line()? != "true" {
        return Ok(());
    }
    let began_on = receipt.result().input.commit.as_deref().map(|commit| repository.commit_of(commit));
    if began_on.transpose()?.flatten().is_some_and(|commit| repository.merge_base(base, &commit).is_ok()) {
        return Ok(());
    }
    let id = receipt.result().run_id;
    Err(Error::input(format!("this clone is too shallow to show that no earlier pull request has used {id}"))
        .hint("run `git fetch --unshallow`"))
}
