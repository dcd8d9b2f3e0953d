//! The `base` check: the run began with its task and its protected files as they are in a git revision.
//!
//! A run cannot change what its task protects, but someone could have weakened those files before it
//! began. So the difference between the revision and the run's input is judged by the task's rules.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use tempfile::TempDir;
use terrarium_policies::{Host, steering_entry};
use terrarium_receipt::{
    Change, ChangeSet, Entry, EntryKind, MAX_RECEIPT_BYTES, RunResult, Tree, TreePath, is_receipt,
    record::TaskRecord,
};

use super::{ExpectedTask, ExpectedTree, Verifier, first_few, policy::looser};
use crate::{
    Context, Error, Result,
    base::files,
    content::{
        objects::Objects,
        rules::{Patterns, Rules},
    },
    host::git::{
        Filters, RECEIPTS_FOLDER, Repository, Revision, RevisionReader, from_the_top, is_within, short_commit,
    },
    job::{ContractPart, ContractTerms, Options, TaskSource, resolve_source},
    proof::test_files::TestFiles,
    spec::task::Contract,
};

/// The largest file that is parsed to compare one protected key in it.
const LARGEST_KEYED: u64 = 4 << 20;

/// A revision, and what the task protects in it.
#[derive(Debug)]
pub struct ExpectedBase {
    pub(super) commit: String,
    revision: Revision,
    /// The way from the top of the repository down to the source.
    folder: Option<TreePath>,
    /// The task's terms in the revision, or the reason why no receipt can agree with the revision.
    terms: Result<Terms, String>,
    /// Holds the revision's files, and the input's version of those in which only some keys are protected.
    objects: Objects,
    _scratch: TempDir,
}

/// What a run of the task would have been held to, had it begun from the revision.
#[derive(Debug)]
struct Terms {
    rules: TaskRecord,
    parts: Vec<ContractPart>,
    host: Host,
}

impl ExpectedBase {
    /// Reads the revision `name` from the git repository around the source.
    ///
    /// The source is the folder of `tree`, or else the one that a run from `cwd` would have.
    pub fn read(
        name: &str,
        task: &ExpectedTask,
        tree: Option<&ExpectedTree>,
        cwd: &Path,
        host: &Host,
    ) -> Result<Self> {
        let given = TaskSource { task: task.contract.task.clone(), path: Some(task.path.clone()) };
        let source = match tree {
            Some(tree) => tree.root.clone(),
            None => {
                resolve_source(Some(&given), &Options { cwd: cwd.to_owned(), ..Options::default() }, host)?
            }
        };
        let repository = Repository::needed_by("--base", &source)?;
        let folder = repository.way_to(&source);
        let outside = || {
            Error::input(format!("--base: {} is not in {}", task.path.display(), repository.top.display()))
                .hint("give --task the task file of the checkout")
        };
        // From here on, `file` and `source` are relative to the top of the repository.
        let file = with_canonical_folder(&cwd.join(&task.path)).ok_or_else(outside)?;
        let file = file.strip_prefix(&repository.top).map_err(|_| outside())?;
        let source = source.strip_prefix(&repository.top).map_err(|_| outside())?;

        let commit = repository.named_commit("--base", name)?;
        let scratch = files::scratch()?;
        let root = scratch.path().canonicalize().at("open", scratch.path())?;
        let top = root.join("tree");
        let objects = Objects::new(root.join("objects"));
        let revision = RevisionReader::new(&objects, Filters::Skip).read(&repository, &commit, None)?;
        revision.write_out(&objects, &top)?;

        let source_tree = Some(revision.source(folder.as_ref())?).filter(|tree| !tree.is_empty());
        let task_in_revision = Contract::read(&top.join(file));
        let terms = match (task_in_revision, source_tree) {
            (Err(error), _) => {
                tracing::debug!("the task cannot be read in commit {commit}: {error}");
                Err(format!("it has no task {}", file.display()))
            }
            (Ok(found), _) if found.task.fingerprint != task.fingerprint() => {
                Err(format!("{} was edited", file.display()))
            }
            (Ok(_), None) => Err(format!("it has no folder {}", source.display())),
            (Ok(_), Some(tree)) => {
                // The temporary folder means nothing to the reader, so it is cut from the message.
                let temporary = format!("{}/", top.display());
                Terms::work_out(task, &top.join(file), &top.join(source), &tree, &objects, host)
                    .map_err(|error| error.message.replace(&temporary, ""))
            }
        };
        Ok(Self { commit, revision, folder, terms, objects, _scratch: scratch })
    }

    /// Compares the run's task files, policies and protected files with those of the revision.
    pub(super) fn holds(&self, result: &RunResult, verifier: &Verifier<'_>) -> Result<String, String> {
        let commit = short_commit(&self.commit);
        let differs = |why: &str| format!("the run did not begin from what commit {commit} holds: {why}");
        let terms = self.terms.as_ref().map_err(|why| differs(why))?;
        let input = verifier.input_of(result).ok_or(
            "the run's input is not at hand: it takes a --tree that matches, or the store that made the run",
        )?;
        let mut findings = terms.task_and_policy_differences(result, verifier)?;
        let changes = self.changes_to(&input, result).map_err(|error| error.message)?;
        findings.extend(
            self.protected_changes(terms, &changes, result, verifier).map_err(|error| error.message)?,
        );
        findings.extend(edited_tests(&changes, result).map_err(|error| error.message)?);
        if findings.is_empty() {
            Ok(format!("the task and what it protects were as in commit {commit}"))
        } else {
            Err(differs(&first_few(findings)))
        }
    }

    /// The paths that differ between the revision and the run's input, if that is at hand.
    pub(super) fn outside(&self, result: &RunResult, verifier: &Verifier<'_>) -> Vec<TreePath> {
        let changes = verifier.input_of(result).and_then(|input| self.changes_to(&input, result).ok());
        changes.into_iter().flatten().map(|change| change.path).collect()
    }

    /// What differs between the revision and the run's `input`. A file that is as git stores it does not.
    fn changes_to(&self, input: &Tree, result: &RunResult) -> Result<Vec<Change>> {
        let mut changes = Vec::new();
        for change in self.revision.source(self.folder.as_ref())?.diff(input).iter() {
            let path = from_the_top(self.folder.as_ref(), &change.path)?;
            let is_a_receipt =
                is_within(&path, RECEIPTS_FOLDER.as_bytes()) || self.is_earlier_receipt(change, result);
            if !is_a_receipt && !self.revision.has(&path, change.after) {
                changes.push(change.clone());
            }
        }
        Ok(changes)
    }

    /// Whether the revision has a receipt at the path that the run kept for its own receipt. That path
    /// is left out of a run's input, so the file only seems to have been deleted.
    fn is_earlier_receipt(&self, change: &Change, result: &RunResult) -> bool {
        let is_small =
            |entry: &Entry| self.objects.size(entry.digest).is_some_and(|size| size <= MAX_RECEIPT_BYTES);
        let before = change.before.filter(|entry| entry.kind != EntryKind::Link).filter(is_small);
        result.input.receipt_path.as_ref() == Some(&change.path)
            && before
                .is_some_and(|entry| self.objects.read(entry.digest).is_ok_and(|bytes| is_receipt(&bytes)))
    }

    /// Lists the protected paths among the `changes` from the revision to the run's input.
    fn protected_changes(
        &self,
        terms: &Terms,
        changes: &[Change],
        result: &RunResult,
        verifier: &Verifier<'_>,
    ) -> Result<Vec<String>> {
        // The receipt can add to what the revision protects, but can never take anything away.
        let mut rules = terms.rules.clone();
        rules.protect.extend_from_slice(&result.task.protect);
        rules.always_protected.extend_from_slice(&result.task.always_protected);
        rules.steering.extend_from_slice(&result.task.steering);
        let keyed =
            rules.steering.iter().filter_map(|entry| steering_entry::keyed_glob(entry).map(str::to_owned));
        let keyed = Patterns::new(&keyed.collect::<Vec<_>>())?;
        let rules = Rules::new(&rules)?;

        // Every change is judged by its path. A change to a file in which some keys are protected is
        // also judged by its content, for which both versions must be in `self.objects`.
        let mut by_path = Vec::new();
        let mut by_content = Vec::new();
        for change in changes {
            by_path.push(change.clone());
            if keyed.covers(change.path.as_bytes()) {
                let after = self.load_input_version(change, result, verifier)?;
                if change.before != after {
                    by_content.push(Change { after, ..change.clone() });
                }
            }
        }

        let mut findings = Vec::new();
        for (changes, objects) in [(by_path, None), (by_content, Some(&self.objects))] {
            let changes = ChangeSet::try_from(changes)?;
            for change in rules.protected(&changes, objects)? {
                let finding = format!("{} was {}", change.path, change.verb());
                if !findings.contains(&finding) {
                    findings.push(finding);
                }
            }
        }
        Ok(findings)
    }

    /// Puts the input's version of a changed file in `self.objects`, and returns its entry.
    ///
    /// A folder from `--tree` has only the version that the run left. That version is used instead,
    /// because the run was not allowed to change the protected keys.
    fn load_input_version(
        &self,
        change: &Change,
        result: &RunResult,
        verifier: &Verifier<'_>,
    ) -> Result<Option<Entry>> {
        if let Some(folder) = &verifier.tree
            && folder.signed(result).is_some()
        {
            let entry = folder.tree.entry(change.path.as_bytes());
            if entry.is_some_and(|entry| entry.kind != EntryKind::Link) {
                let file = folder.root.join(files::path(change.path.as_bytes()));
                let bytes = files::read_bounded(&file, LARGEST_KEYED).at("read", &file)?;
                self.objects.put(&bytes)?;
            }
            return Ok(entry);
        }
        if let (Some(store), Some(entry)) = (verifier.store, change.after) {
            let bytes = store.objects().read(entry.digest)?;
            self.objects.put(&bytes)?;
        }
        Ok(change.after)
    }
}

/// Resolves the links in the folder of `file`, but not `file` itself if it is one.
pub(super) fn with_canonical_folder(file: &Path) -> Option<PathBuf> {
    let folder = file.parent()?.canonicalize().ok()?;
    Some(folder.join(file.file_name()?))
}

/// Under `expect`, the run was held to the tests of its input. So those of the revision must be in it whole.
fn edited_tests(changes: &[Change], result: &RunResult) -> Result<Vec<String>> {
    if result.task.expect.is_none() {
        return Ok(Vec::new());
    }
    let test_files = TestFiles::new(result.task.tests.as_deref(), &BTreeSet::new())?;
    let of_tests = changes
        .iter()
        .filter(|change| change.before.is_some() && test_files.holds_by_name(change.path.as_bytes()));
    Ok(of_tests.map(|change| format!("the test file {} was {}", change.path, change.verb())).collect())
}

impl Terms {
    /// Works out what a run of the task would protect, had it begun from the revision.
    fn work_out(
        task: &ExpectedTask,
        file: &Path,
        source: &Path,
        tree: &Tree,
        objects: &Objects,
        host: &Host,
    ) -> Result<Self> {
        let ContractTerms { mut terms, parts } =
            ContractTerms::of(&task.contract, task.proof.as_ref(), file, source, host)?;
        for part in &parts {
            terms.protect_patterns(&part.protect);
        }
        if let Some(backlog) = &task.contract.backlog {
            terms.protect_file(&file.with_file_name(backlog), source);
        }
        terms.protect_through_links(tree, objects)?;
        Ok(Self { rules: terms.recorded_in(TaskRecord::default()), parts, host: host.clone() })
    }

    /// Compares the signed fingerprints and policies with the revision's task and policy files. Those
    /// files may be outside the source, where a comparison of trees would not see them.
    fn task_and_policy_differences(
        &self,
        result: &RunResult,
        verifier: &Verifier<'_>,
    ) -> Result<Vec<String>, String> {
        let embedded = verifier.embedded(result)?;
        let mut findings = Vec::new();
        for part in &self.parts {
            let runs: Vec<&RunResult> = if part.step.is_some() {
                embedded.iter().filter(|run| run.step == part.step).map(|run| &run.result).collect()
            } else {
                vec![result]
            };
            for run in runs {
                if run.task_fingerprint != part.fingerprint {
                    findings.push(format!("{} ran another task file", part.step.as_deref().unwrap_or("it")));
                }
                if part.has_outer_policy {
                    findings.extend(looser(&part.policy, run, &self.host));
                }
            }
        }
        Ok(findings)
    }
}
