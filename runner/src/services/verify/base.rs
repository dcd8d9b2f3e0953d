//! Holding a run's input to a git revision: nothing that judges the work was weakened beforehand.

use std::path::{Path, PathBuf};

use tempfile::TempDir;
use terrarium_policies::{Host, Policy};
use terrarium_receipt::{
    Change, ChangeSet, Digest, Entry, EntryKind, MAX_RECEIPT_BYTES, RunResult, Tree, is_receipt,
    record::TaskRecord,
};

use super::{ExpectedTask, ExpectedTree, Verifier, first_few, revision};
use crate::{
    Context, Error, Result,
    base::files,
    content::{
        objects::Objects,
        rules::{Patterns, Rules},
    },
    host::snapshot::Repository,
    job::{Options, Setting, TaskSource, resolve_source},
    proof::terms::{ProofTerms, StatedTerms},
    spec::task::Contract,
};

/// No larger file is parsed for one key.
const LARGEST_KEYED: u64 = 4 << 20;

/// A revision, and what the task protects in it.
#[derive(Debug)]
pub struct ExpectedBase {
    commit: String,
    /// Or why no receipt can agree with the revision.
    terms: Result<Terms, String>,
    objects: Objects,
    _scratch: TempDir,
}

#[derive(Debug)]
struct Terms {
    /// The revision's copy of the source.
    source: PathBuf,
    tree: Tree,
    rules: TaskRecord,
    /// The task, and then each step of a contract.
    parts: Vec<Part>,
    host: Host,
}

#[derive(Debug)]
struct Part {
    step: Option<String>,
    fingerprint: Digest,
    /// A policy with a file outside the source, which the input cannot vouch for.
    outer_policy: Option<Policy>,
}

impl ExpectedBase {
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
        let repository = Repository::around(&source).ok_or_else(|| {
            Error::input(format!("--base: {} is not in a git repository", source.display()))
        })?;
        let file = cwd.join(&task.path);
        let file = file.parent().and_then(|folder| Some(folder.canonicalize().ok()?.join(file.file_name()?)));
        let inside = |path: &Path| path.strip_prefix(&repository.top).ok().map(Path::to_owned);
        let (file, source) = file.as_deref().and_then(inside).zip(inside(&source)).ok_or_else(|| {
            Error::input(format!("--base: {} is not in {}", task.path.display(), repository.top.display()))
                .hint("give --task the task file of the checkout")
        })?;
        let commit = revision::resolve(&repository, name)?;
        let scratch = super::scratch()?;
        let root = scratch.path().canonicalize().at("open", scratch.path())?;
        let (top, objects) = (root.join("tree"), Objects::new(root.join("objects")));
        let whole = revision::write_out(&repository, &commit, &top, &objects)?;
        let tree =
            if source.as_os_str().is_empty() { Some(&whole) } else { whole.folder(files::bytes(&source)) };
        let terms = match (Contract::read(&top.join(&file)).ok().map(|found| found.task.fingerprint), tree) {
            (None, _) => Err(format!("it has no task {}", file.display())),
            (Some(found), _) if found != task.fingerprint() => Err(format!("{} was edited", file.display())),
            (_, None) => Err(format!("it has no folder {}", source.display())),
            (_, Some(tree)) => {
                Terms::work_out(task, &top.join(file), &top.join(source), tree, &objects, host)
                    .map_err(|error| error.message.replace(&format!("{}/", top.display()), ""))
            }
        };
        Ok(Self { commit, terms, objects, _scratch: scratch })
    }

    pub(super) fn holds(&self, result: &RunResult, verifier: &Verifier<'_>) -> Result<String, String> {
        let commit = self.commit.get(..12).unwrap_or(&self.commit);
        let differs = |why: &str| format!("the run did not begin from what commit {commit} holds: {why}");
        let terms = self.terms.as_ref().map_err(|why| differs(why))?;
        let input = verifier.input_of(result).ok_or(
            "the run's input is not at hand: it takes a --tree that matches, or the store that made the run",
        )?;
        let mut found = terms.unlike_its_parts(result, verifier)?;
        found.extend(self.weakened(terms, &input, result, verifier).map_err(|error| error.message)?);
        match found.is_empty() {
            true => Ok(format!("the task and what it protects were as in commit {commit}")),
            false => Err(differs(&first_few(found))),
        }
    }

    fn weakened(
        &self,
        terms: &Terms,
        input: &Tree,
        result: &RunResult,
        verifier: &Verifier<'_>,
    ) -> Result<Vec<String>> {
        // The receipt can add to what is protected, and can free nothing.
        let mut rules = terms.rules.clone();
        rules.protect.extend_from_slice(&result.task.protect);
        rules.always_protected.extend_from_slice(&result.task.always_protected);
        rules.steering.extend_from_slice(&result.task.steering);
        let keyed = rules.steering.iter().filter_map(|entry| Some(entry.split_once('#')?.0.to_owned()));
        let keyed = Patterns::new(&keyed.collect::<Vec<_>>())?;
        let in_base = |change: &Change, most| {
            let file = terms.source.join(files::path(change.path.as_bytes()));
            change
                .before
                .filter(|entry| entry.kind != EntryKind::Link)
                .and_then(|_| files::read_bounded(&file, most).ok())
        };
        let (rules, mut found) = (Rules::new(&rules)?, Vec::new());
        let (mut whole, mut partial) = (Vec::new(), Vec::new());
        for change in terms.tree.diff(input).iter() {
            if result.input.receipt_path.as_ref() == Some(&change.path)
                && in_base(change, MAX_RECEIPT_BYTES).is_some_and(|bytes| is_receipt(&bytes))
            {
                continue;
            }
            whole.push(change.clone());
            if keyed.covers(change.path.as_bytes()) {
                in_base(change, LARGEST_KEYED).map(|bytes| self.objects.put(&bytes)).transpose()?;
                partial.push(Change { after: self.fetch(change, result, verifier)?, ..change.clone() });
            }
        }
        partial.retain(|change| change.before != change.after);
        for (changes, objects) in [(whole, None), (partial, Some(&self.objects))] {
            for change in rules.protected(&ChangeSet::try_from(changes)?, objects)? {
                let line = format!("{} was {}", change.path, change.verb());
                found.extend((!found.contains(&line)).then_some(line));
            }
        }
        Ok(found)
    }

    /// Stores the content by which one key of an input's file is judged, and gives its entry.
    ///
    /// A folder holds only what the run left. That stands in, as a run may not change the key.
    fn fetch(&self, change: &Change, result: &RunResult, verifier: &Verifier<'_>) -> Result<Option<Entry>> {
        let bytes = match verifier.tree.as_ref().filter(|tree| tree.signed(result).is_some()) {
            Some(tree) => {
                let left = tree.tree.entry(change.path.as_bytes());
                if left.is_some_and(|entry| entry.kind != EntryKind::Link) {
                    let file = tree.root.join(files::path(change.path.as_bytes()));
                    self.objects.put(&files::read_bounded(&file, LARGEST_KEYED).at("read", &file)?)?;
                }
                return Ok(left);
            }
            None => verifier.store.zip(change.after).map(|(store, entry)| store.objects().read(entry.digest)),
        };
        bytes.map(|bytes| self.objects.put(&bytes?)).transpose()?;
        Ok(change.after)
    }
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
        let (contract, folder) = (&task.contract, file.parent().unwrap_or(source));
        let mut tasks = vec![(None, TaskSource { task: contract.task.clone(), path: Some(file.to_owned()) })];
        for step in &contract.steps {
            tasks.push((Some(step.name.clone()), TaskSource::read(&folder.join(&step.task))?));
        }
        let options =
            Options { cwd: source.to_owned(), source: Some(source.to_owned()), ..Options::default() };
        let protect =
            tasks.iter().flat_map(|(_, given)| given.task.protect.iter().flatten()).cloned().collect();
        let mut terms = ProofTerms::new(StatedTerms {
            scope: contract.task.scope.clone(),
            protect,
            ..StatedTerms::default()
        });
        let mut parts = Vec::new();
        for (step, given) in tasks {
            let setting = Setting::resolve(Some(&given), &options, host)?;
            let backlog = contract.backlog.as_ref().map(|name| folder.join(name));
            for file in given.path.iter().chain(&setting.policy.files).chain(&backlog) {
                terms.protect_file(file, &setting.source);
            }
            for command in
                [&given.task.proof, &given.task.setup, &task.proof, &contract.check].into_iter().flatten()
            {
                terms.protect_command(command, &setting.source)?;
            }
            let is_outer = setting.policy.files.iter().any(|file| !file.starts_with(&setting.source));
            let outer_policy = is_outer.then_some(setting.policy);
            parts.push(Part { step, fingerprint: given.task.fingerprint, outer_policy });
        }
        terms.protect_through_links(tree, objects)?;
        let rules = terms.recorded_in(TaskRecord::default());
        Ok(Self { source: source.to_owned(), tree: tree.clone(), rules, parts, host: host.clone() })
    }

    /// Task and policy files may lie outside the source, so what was signed of them is compared too.
    fn unlike_its_parts(&self, result: &RunResult, verifier: &Verifier<'_>) -> Result<Vec<String>, String> {
        let (steps, mut found) = (verifier.embedded(result)?, Vec::new());
        for part in &self.parts {
            let of_step = steps.iter().filter(|run| run.step.is_some() && run.step == part.step);
            for run in of_step.map(|run| &run.result).chain(part.step.is_none().then_some(result)) {
                if run.task_fingerprint != part.fingerprint {
                    found.push(format!("{} ran another task file", part.step.as_deref().unwrap_or("it")));
                }
                let looser = |policy| super::policy::looser(policy, run, &self.host);
                found.extend(part.outer_policy.iter().flat_map(looser));
            }
        }
        Ok(found)
    }
}
