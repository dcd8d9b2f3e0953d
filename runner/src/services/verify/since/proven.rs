//! Whether a proof has seen the very tree of a pull request, and running its proofs on that tree again.

use std::{collections::BTreeSet, path::Path};

use terrarium_receipt::{Change, ChangeSet, Check, RunResult, Status, Tree, TreePath};

use super::{PullRequest, Rulebook, Since, chains, paths_of};
use crate::{
    Error, Result,
    base::files,
    content::merge,
    host::git::{Revision, RevisionReader, from_the_top, is_within},
    proof::terms::ProofTerms,
    services::{
        verify::{
            first_few_paths,
            rerun::{RerunOutcome, Subject},
        },
        work::Work,
    },
    store::Store,
};

fn folder_of(work: &Work) -> Option<&TreePath> {
    work.result.input.folder.as_ref()
}

fn all_lie_in(paths: &[TreePath], folders: &[Option<&TreePath>]) -> bool {
    let lies_in_one =
        |path| folders.iter().any(|folder| is_within(path, folder.map_or(b"", TreePath::as_bytes)));
    !folders.is_empty() && paths.iter().all(lies_in_one)
}

/// The tip of a pull request whose paths have been accounted for.
pub(super) struct Tip<'a> {
    pub(super) pull: &'a PullRequest<'a>,
    pub(super) rulebook: &'a Rulebook,
    pub(super) works: &'a [Work],
    pub(super) covered: &'a [TreePath],
    pub(super) uncovered: &'a [TreePath],
}

/// One proof to run again, for all the receipts that had it.
struct Proof<'a> {
    folder: Option<&'a TreePath>,
    terms: ProofTerms,
    runs: Vec<&'a RunResult>,
    /// The paths whose changes it judges, from the top of the repository.
    paths: BTreeSet<TreePath>,
}

impl<'a> Tip<'a> {
    /// Whether proofs have seen this tree just as it is.
    pub(super) fn is_proven(&self) -> Result<bool> {
        let mut witnesses = Vec::new();
        for work in self.works {
            if work.proven_tree() == Some(self.pull.new.source(folder_of(work))?.digest()) {
                witnesses.push(work);
            }
        }
        self.is_all_seen_by(&witnesses)
    }

    /// Whether the proofs of `witnesses` speak for every covered path.
    fn is_all_seen_by(&self, witnesses: &[&Work]) -> Result<bool> {
        let folders: Vec<_> = witnesses.iter().map(|work| folder_of(work)).collect();
        let is_in_their_sources = all_lie_in(self.covered, &folders);
        if !is_in_their_sources || self.rulebook.is_empty() {
            return Ok(is_in_their_sources);
        }
        // Under several rules, the proof of one task does not speak for the work of another.
        let commands = |work: &'_ Work| (folder_of(work).cloned(), work.result.task.proof.clone());
        let has_a_witness =
            |work: &&Work| witnesses.iter().any(|witness| commands(witness) == commands(work));
        let (seen, _) = chains::split(self.pull, self.works.iter().filter(has_a_witness))?;
        Ok(seen == self.covered)
    }

    /// The `tree` check.
    pub(super) fn check(
        &self,
        since: &Since,
        is_proven: bool,
        rerun: &Check,
        reader: &mut RevisionReader<'_>,
    ) -> Result<Check> {
        let found = if is_proven {
            Ok("a proof saw this very tree".to_owned())
        } else if rerun.status == Status::Held {
            Ok("no receipt is of this tree, but the rerun proved it".to_owned())
        } else if self.covered.is_empty() {
            return Ok(Check::skipped("tree", "no change is covered"));
        } else if since.allow_uncovered && self.is_proven_but_for_the_uncovered(reader)? {
            Ok("a proof saw this tree without the uncovered changes".to_owned())
        } else if since.allow_rebased {
            Ok("no proof saw this tree, which is allowed".to_owned())
        } else if self.pull.new.unread.is_empty() {
            Err("no proof saw this tree".to_owned())
        } else {
            Err(format!(
                "no proof saw this tree, where {} is not checked out",
                first_few_paths(&self.pull.new.unread)
            ))
        };
        Ok(Check::made("tree", found))
    }

    /// Whether the uncovered paths are all that sets this tree apart from one that a proof saw.
    fn is_proven_but_for_the_uncovered(&self, reader: &mut RevisionReader<'_>) -> Result<bool> {
        let repository = &self.pull.repository;
        let mut witnesses = Vec::new();
        for work in self.works {
            let began_on = work.result.input.commit.as_deref().map(|commit| repository.commit_of(commit));
            let began_on =
                began_on.transpose()?.flatten().map(|commit| reader.read(repository, &commit, None));
            for then in began_on.transpose()?.iter().chain([&self.pull.old]) {
                let undone = with_paths_of(then, &self.pull.new, self.uncovered, folder_of(work))?;
                let redone = undone.map(|tree| merge::by_file(&tree, &work.result.changes).tree);
                if redone.is_some_and(|tree| work.proven_tree() == Some(tree.digest())) {
                    witnesses.push(work);
                }
            }
        }
        self.is_all_seen_by(&witnesses)
    }

    /// The `rerun` check. Its store is made in `scratch`. No command is run unless `all_else_holds`.
    pub(super) fn rerun(
        &self,
        since: &Since,
        all_else_holds: bool,
        scratch: &Path,
        users_store: Option<&Store>,
    ) -> Result<RerunOutcome> {
        let Some(rerun) = &since.rerun else { return Ok(RerunOutcome::skipped("not asked for")) };
        if !all_else_holds {
            return Ok(RerunOutcome::skipped("another check failed"));
        }
        let proofs = self.proofs()?;
        if self.pull.changed.is_empty() || (proofs.is_empty() && self.covered.is_empty()) {
            return Ok(RerunOutcome::skipped("no change is covered"));
        }
        let folders: Vec<_> = proofs.iter().map(|proof| proof.folder).collect();
        if !all_lie_in(self.covered, &folders) {
            return Ok(RerunOutcome::failed("no receipt of these changes has a proof to run again", None));
        }

        let (old, new) = self.with_lfs_content()?;
        let runner = rerun.runner(scratch)?;
        let count = proofs.len();
        // A submodule may be one that CI is not allowed to fetch, so the proof is tried without it.
        let lacking = if new.unread.is_empty() {
            String::new()
        } else {
            format!("; it ran without {}, which is not checked out", first_few_paths(&new.unread))
        };
        for Proof { folder, mut terms, runs, paths } in proofs {
            let tree = new.source(folder)?;
            let judged: Vec<_> = self.covered.iter().filter(|path| paths.contains(path)).cloned().collect();
            let input = with_paths_of(&old, &new, &judged, folder)?.unwrap_or(old.source(folder)?);
            let changes = input.diff(&tree);
            if changes.is_empty() {
                terms.drop_expectation();
            }
            terms.drop_baseline();
            terms.drop_hidden_missing_from(&input);
            terms.allow(&changes, self.pull.objects)?;
            let source = self.pull.repository.top.join(files::path(folder.map_or(b"", TreePath::as_bytes)));
            let rules = self.rulebook.0.iter().find(|rules| rules.terms.runs_the_same_as(&terms));
            let carry = rules.and_then(|rules| rules.task.contract.task.carry.clone());
            let subject = Subject { terms, source, carry, runs };
            if let Err(mut failure) = rerun.run(&subject, Some(input), tree, &runner, users_store)? {
                failure.check.detail += &lacking;
                return Ok(failure);
            }
        }
        let what = if count == 1 { "the proof".to_owned() } else { format!("all {count} proofs") };
        Ok(RerunOutcome::held(format!(
            "{what} passed again on this tree, under the policy {}{lacking}",
            rerun.policy
        )))
    }

    /// Each distinct proof of the receipts. Where no receipt has one, they are those of the rules.
    fn proofs(&self) -> Result<Vec<Proof<'a>>> {
        let mut proofs: Vec<Proof<'a>> = Vec::new();
        let mut without_a_proof = BTreeSet::new();
        for work in self.works {
            let (folder, paths) = (folder_of(work), paths_of(work)?);
            let Some(mut terms) = work.terms() else {
                without_a_proof.extend(paths);
                continue;
            };
            // What a run protected was worked out from its own input, so the rules add what they protect.
            for rules in self.rulebook.0.iter().filter(|rules| rules.folder.as_ref() == folder) {
                if rules.terms.runs_the_same_as(&terms) {
                    terms.protect_all_of(&rules.terms);
                }
            }
            match proofs
                .iter_mut()
                .find(|proof| proof.folder == folder && proof.terms.judges_the_same_as(&terms))
            {
                Some(proof) => {
                    proof.runs.extend(work.runs());
                    proof.paths.extend(paths);
                }
                None => proofs.push(Proof { folder, terms, runs: work.runs(), paths }),
            }
            for (_, terms) in work.earlier_proofs() {
                proofs.push(Proof { folder, terms, runs: work.runs(), paths: BTreeSet::new() });
            }
        }
        // A run with no proof, such as a formatter's, is judged by the proofs of the others.
        proofs.iter_mut().for_each(|proof| proof.paths.extend(without_a_proof.iter().cloned()));
        if proofs.is_empty() {
            let of_rules = self.rulebook.0.iter().map(|rules| Proof {
                folder: rules.folder.as_ref(),
                terms: rules.terms.clone(),
                runs: Vec::new(),
                paths: BTreeSet::new(),
            });
            proofs.extend(of_rules);
        }
        Ok(proofs)
    }

    /// Both commits, with the content of their LFS files. A proof that saw a pointer would be of another tree.
    fn with_lfs_content(&self) -> Result<(Revision, Revision)> {
        let (mut old, mut new) = (self.pull.old.clone(), self.pull.new.clone());
        let missing = new.load_lfs(self.pull.objects)?;
        if !missing.is_empty() {
            return Err(Error::input(format!(
                "--rerun: this clone lacks the content of {}",
                first_few_paths(&missing)
            ))
            .hint("run `git lfs pull`; on GitHub, give the checkout `lfs: true`"));
        }
        old.load_lfs(self.pull.objects)?;
        Ok((old, new))
    }
}

/// The source `folder` of `new`, with `paths` as `old` has them, unless a file would then lie below another.
fn with_paths_of(
    old: &Revision,
    new: &Revision,
    paths: &[TreePath],
    folder: Option<&TreePath>,
) -> Result<Option<Tree>> {
    let tree = new.source(folder)?;
    let mut undone: Vec<Change> = Vec::new();
    for change in tree.diff(&old.source(folder)?).iter() {
        if paths.binary_search(&from_the_top(folder, &change.path)?).is_ok() {
            undone.push(change.clone());
        }
    }
    Ok(tree.apply(&ChangeSet::try_from(undone)?).ok())
}
