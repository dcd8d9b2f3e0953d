//! `verify --since`: the receipts that a pull request adds must account for all that it changes.
//!
//! It compares two commits, HEAD and its merge base, and needs no store. Each of its checks must hold:
//!
//! | Check | Holds if |
//! |---|---|
//! | `checkout` | No tracked file has been edited since HEAD |
//! | `keys` | The keys and the policy that it is verified with are as the base has them |
//! | `receipts` | All that it adds to the folder of receipts verifies (`receipts.rs`, `rules.rs`) |
//! | `coverage` | Passing receipts lead from each path's old content to its present one (`chains.rs`) |
//! | `tree` | A proof saw this very tree (`proven.rs`) |
//! | `rerun` | The proofs pass again on it (`proven.rs`) |

mod chains;
mod proven;
mod receipts;
mod rules;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use proven::Tip;
use receipts::Receipts;
use rules::Rulebook;
use terrarium_policies::Host;
use terrarium_receipt::{Check, Entry, EntryKind, Status, TreePath};

use super::{Rerun, Verification, Verifier, first_few_paths};
use crate::{
    Context, Result,
    base::files,
    content::objects::Objects,
    host::git::{
        Filters, RECEIPTS_FOLDER, Repository, Revision, RevisionReader, from_the_top, is_within, short_commit,
    },
    services::work::Work,
};

/// A pull request to verify: the commit that is checked out, against the branch that it is to be merged into.
#[non_exhaustive]
pub struct Since {
    /// That branch, or one of its commits.
    pub revision: String,
    /// A folder of the checkout, from which relative paths begin.
    pub cwd: PathBuf,
    pub host: Host,
    /// Task files. If there are any, each receipt must keep to the terms that one of them has in `revision`.
    pub rules: Vec<PathBuf>,
    /// The files and folders that the verifier's keys and policy were read from.
    pub trusted_files: Vec<PathBuf>,
    /// How to run the proofs again. They must then pass again.
    pub rerun: Option<Rerun>,
    pub allow_uncovered: bool,
    /// Whether to accept a tree that no proof saw, if each of its changes is covered.
    pub allow_rebased: bool,
    /// Whether an agent's run that had no proof covers its changes.
    pub allow_unproven: bool,
}

/// What was found out about a pull request.
#[derive(Debug)]
#[non_exhaustive]
pub struct Coverage {
    pub merge_base: String,
    /// The checks of the whole, in the order in which they were made.
    pub checks: Vec<Check>,
    /// Each file that the pull request adds to the folder of receipts.
    pub receipts: Vec<(PathBuf, Verification)>,
    /// Those of them that cover nothing, each with the reason.
    pub set_aside: Vec<(PathBuf, &'static str)>,
    pub covered: Vec<TreePath>,
    pub uncovered: Vec<TreePath>,
    /// Whether one of its receipts is of a proof that saw this very tree.
    pub tree_proven: bool,
    /// The exit code of the proof, if it was run again and the `rerun` check failed.
    pub rerun_exit_code: Option<i32>,
}

impl Coverage {
    pub fn is_accepted(&self) -> bool {
        has_no_failure(&self.checks)
    }
}

fn has_no_failure(checks: &[Check]) -> bool {
    checks.iter().all(|check| check.status != Status::Failed)
}

impl Since {
    /// Allows nothing, and has no rules.
    pub fn new(revision: &str, cwd: &Path, host: &Host) -> Self {
        Self {
            revision: revision.to_owned(),
            cwd: cwd.to_owned(),
            host: host.clone(),
            rules: Vec::new(),
            trusted_files: Vec::new(),
            rerun: None,
            allow_uncovered: false,
            allow_rebased: false,
            allow_unproven: false,
        }
    }
}

/// The two commits that are compared.
struct PullRequest<'a> {
    repository: Repository,
    /// It has the files of both.
    objects: &'a Objects,
    old: Revision,
    new: Revision,
    /// The paths that differ, apart from the folder of receipts.
    changed: BTreeSet<TreePath>,
}

impl Verifier<'_> {
    /// Verifies a pull request. Each of its receipts also gets this verifier's own checks.
    ///
    /// A bad pull request gives a [`Coverage`] with a failed check. An error means that it could not be examined.
    pub fn since(&self, since: &Since) -> Result<Coverage> {
        let repository = Repository::needed_by("--since", &since.cwd.canonicalize().at("open", &since.cwd)?)?;
        let base = repository.named_commit("--since", &since.revision)?;
        let head = repository.head()?;
        let merge_base = repository.merge_base(&base, &head)?;
        let scratch = files::scratch()?;
        let root = scratch.path().canonicalize().at("open", scratch.path())?;
        // A rerun's store is made around this folder, so that it has the files already.
        let objects = Objects::new(root.join("store/objects"));
        let mut reader = RevisionReader::new(&objects, Filters::Skip);
        let old = reader.read(&repository, &merge_base, None)?;
        let new = reader.read(&repository, &head, None)?;
        let target = reader.read(&repository, &base, None)?;
        let rulebook = Rulebook::read(since, &repository, (&base, &target), &objects, &root.join("base"))?;
        let pull = PullRequest {
            changed: chains::changed_paths(&old, &new),
            repository,
            objects: &objects,
            old,
            new,
        };

        let receipts = Receipts::of(&pull, &base, self, &rulebook, since.allow_unproven)?;
        let (covered, uncovered) = chains::split(&pull, &receipts.works)?;
        let tip = Tip {
            pull: &pull,
            rulebook: &rulebook,
            works: &receipts.works,
            covered: &covered,
            uncovered: &uncovered,
        };
        let tree_proven = tip.is_proven()?;
        let mut checks = vec![
            Check::made("checkout", pull.check_checkout(&head)?),
            Check::made("keys", pull.check_trusted_files(since, &target)),
            Check::made("receipts", receipts.check(uncovered.is_empty())),
            coverage_check(since, &merge_base, &covered, &uncovered),
        ];
        let rerun = tip.rerun(since, has_no_failure(&checks), &root, self.store)?;
        checks.push(tip.check(since, tree_proven, &rerun.check, &mut reader)?);
        checks.push(rerun.check);

        let Receipts { found, set_aside, .. } = receipts;
        let rerun_exit_code = rerun.exit_code;
        Ok(Coverage {
            merge_base,
            checks,
            receipts: found,
            set_aside,
            covered,
            uncovered,
            tree_proven,
            rerun_exit_code,
        })
    }
}

fn coverage_check(since: &Since, merge_base: &str, covered: &[TreePath], uncovered: &[TreePath]) -> Check {
    let (total, commit) = (covered.len() + uncovered.len(), short_commit(merge_base));
    let count =
        format!("of the paths that differ from {commit}, receipts cover {} of {total}", covered.len());
    let found = match (total, uncovered) {
        (0, _) => Ok(format!("nothing differs from {commit}")),
        (_, []) => Ok(count),
        _ if since.allow_uncovered => Ok(format!("{count}; the rest are allowed to be uncovered")),
        _ => Err(format!("{count}; uncovered: {}", first_few_paths(uncovered))),
    };
    Check::made("coverage", found)
}

impl PullRequest<'_> {
    /// Only commits are compared, so a user must not take an edit that they have not committed for verified.
    fn check_checkout(&self, head: &str) -> Result<Result<String, String>> {
        let mut edited = self.repository.maybe_uncommitted()?;
        edited.retain(|path| !self.new.unfiltered.contains(path) && !self.is_as_committed(path));
        Ok(if edited.is_empty() {
            Ok(format!("commit {}", short_commit(head)))
        } else {
            Err(format!(
                "only commits are verified, and these edits are not committed: {}",
                first_few_paths(&edited)
            ))
        })
    }

    fn is_as_committed(&self, path: &TreePath) -> bool {
        let Some(entry) = self.new.tree.entry(path.as_bytes()).filter(|entry| entry.kind != EntryKind::Link)
        else {
            return false;
        };
        let file = self.repository.top.join(files::path(path.as_bytes()));
        let is_a_file = file.symlink_metadata().is_ok_and(|found| found.is_file());
        let digest = is_a_file.then(|| self.objects.put_path(&file).ok()).flatten();
        digest.is_some_and(|digest| self.new.has(path, Some(Entry { digest, ..entry })))
    }

    /// A pull request that could add a key could sign its own receipts with it.
    fn check_trusted_files(&self, since: &Since, target: &Revision) -> Result<String, String> {
        let changed = self.trusted_among(&self.changed, since);
        if !changed.is_empty() {
            return Err(format!(
                "the pull request changes {}, which it is verified with",
                first_few_paths(&changed)
            ));
        }
        // A branch that starts at an old commit would bring back a key that has been revoked since.
        let mut stale = self.trusted_among(&chains::changed_paths(target, &self.new), since);
        stale.retain(|path| self.new.tree.node(path.as_bytes()).is_some());
        if !stale.is_empty() {
            return Err(format!(
                "it is verified with {}, which {} has changed since",
                first_few_paths(&stale),
                since.revision
            ));
        }
        Ok("the pull request changes no key or policy that it is verified with".to_owned())
    }

    /// Those of `paths` that decide which keys and which policy are trusted.
    fn trusted_among(&self, paths: &BTreeSet<TreePath>, since: &Since) -> BTreeSet<TreePath> {
        let place = |file: &Path| files::place_in(&self.repository.top, file);
        let mut found = BTreeSet::new();
        for file in since.trusted_files.iter().map(|file| since.cwd.join(file)) {
            // A link on the way to the file decides which file that is.
            found.extend(file.ancestors().filter_map(place).filter(|path| paths.contains(path)));
            if let Some(real) = file.canonicalize().ok().as_deref().and_then(place) {
                found.extend(paths.iter().filter(|path| is_within(path, real.as_bytes())).cloned());
            }
        }
        found
    }
}

fn is_in_the_folder_of_receipts(path: &TreePath) -> bool {
    is_within(path, RECEIPTS_FOLDER.as_bytes())
}

/// The paths, from the top of the repository, that `work` changed.
fn paths_of(work: &Work) -> Result<BTreeSet<TreePath>> {
    let folder = work.result.input.folder.as_ref();
    work.result.changes.iter().map(|change| from_the_top(folder, &change.path)).collect()
}
