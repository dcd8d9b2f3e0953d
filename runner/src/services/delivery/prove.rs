//! Proving the checkout's own changes since a merge base, with no child.

use std::path::{Path, PathBuf};

use terrarium_receipt::{
    Change, ChangeSet, Entry, EntryKind, MAX_RECEIPT_BYTES, TreePath, is_receipt, record::Command,
};

use crate::{
    Cancel, Error, Result,
    base::{files, progress::Observer},
    content::apply::apply,
    host::git::{
        Filters, RECEIPTS_FOLDER, Repository, RevisionReader, is_within, receipt_place, short_commit,
    },
    job::{ContractTerms, JobBuilder, MoreOptions, Options, TaskSource, resolve_source},
    run::{Finished, Order, Runner},
    spec::task::Contract,
};

const FLAG: &str = "--base";
/// What the `fromFlags` of such a run has.
const MARK: &str = "prove";

/// The proof of a checkout's changes.
#[derive(Debug)]
#[non_exhaustive]
pub struct Proved {
    pub finished: Finished,
    /// The top of the repository.
    pub top: PathBuf,
    /// The untracked files that were not proved, because all the rest of the work is committed.
    pub left_out: Vec<TreePath>,
}

/// Judges the changes since the merge base with `base` by all the rules of the task or contract in `file`.
///
/// The tree is read as git would check it out once it is committed, so that it is the one that CI sees.
pub fn prove(
    runner: &Runner,
    file: &Path,
    base: &str,
    options: &Options,
    more: MoreOptions,
    cancel: &Cancel,
    observer: &dyn Observer,
) -> Result<Proved> {
    let Runner { store, host, .. } = runner;
    let contract = Contract::read(file)?;
    if contract.task.proof.is_none() && options.proof.is_none() {
        return Err(Error::input(format!("{} has no proof", file.display()))
            .hint("add `proof: COMMAND`, or give --proof"));
    }
    let given = TaskSource { task: contract.task.clone(), path: Some(file.to_owned()) };
    let source = resolve_source(Some(&given), options, host)?;
    let file = options.cwd.join(file);
    let repository = Repository::needed_by(FLAG, &source)?;
    let head = repository.head()?;
    let merge_base = repository.merge_base(&repository.named_commit(FLAG, base)?, &head)?;
    let (id, left_out) = tree_to_prove(&repository, &head, &merge_base, &file)?;

    let _hold = store.hold_objects()?;
    let (objects, folder) = (store.objects(), repository.way_to(&source));
    let mut reader = RevisionReader::new(objects, Filters::Run);
    let mut read = |id: &str| {
        let mut revision = reader.read(&repository, id, folder.as_ref())?;
        revision.load_lfs(objects)?;
        revision.source(folder.as_ref())
    };
    let (input, tree) = (read(&merge_base)?, read(&id)?);
    objects.put_tree(&input, None)?;
    objects.put_tree(&tree, Some(&input))?;

    let changes = input.diff(&tree);
    let backlogs = contract.backlog_places(&file, &source, &input, objects);
    let backlog = changes.iter().map(|it| &it.path).find(|path| backlogs.contains(path));
    let proof = options.proof.clone().map(Command::Shell);
    let ContractTerms { terms, .. } = ContractTerms::of(&contract, proof.as_ref(), &file, &source, host)?;
    let options = Options { without_child: true, ..options.clone() };
    let builder = JobBuilder::of_task(given, &options).with(more).under_lock(terms, MARK.to_owned());
    // Any agent may have written what is in the checkout.
    let job = builder.passing_over(backlog.cloned()).running_the_work_of(&[]).prepare(store, host)?;
    job.notes.iter().for_each(|note| observer.note(note));
    observer.note(&format!("proving the changes since commit {}", short_commit(&merge_base)));

    let mut snapshot = runner.snapshot(&job, cancel, observer)?;
    snapshot.is_the_users_own = false;
    let order = Order { input, seed: Some(tree), ..Order::new(&job, &snapshot)? };
    let finished = runner.begin(order)?.on_commit(&merge_base).finish(cancel, observer)?;
    Ok(Proved { finished, top: repository.top, left_out })
}

/// The id of git's tree for the checkout, and the untracked files that it leaves out.
fn tree_to_prove(
    repository: &Repository,
    head: &str,
    merge_base: &str,
    task: &Path,
) -> Result<(String, Vec<TreePath>)> {
    let is_work = |path: &TreePath| !is_within(path, RECEIPTS_FOLDER.as_bytes());
    let is_a_receipt = |path: &TreePath| {
        let file = repository.top.join(files::path(path.as_bytes()));
        let is_json = path.as_bytes().ends_with(b".json");
        is_json && files::read_bounded(&file, MAX_RECEIPT_BYTES).is_ok_and(|bytes| is_receipt(&bytes))
    };
    let task = files::place_in(&repository.top, task);
    let mut untracked = repository.untracked()?;
    untracked.retain(|path| is_work(path) && Some(path) != task.as_ref() && !is_a_receipt(path));
    let is_all_committed = head != merge_base && !repository.uncommitted()?.iter().any(is_work);
    if is_all_committed {
        return Ok((head.to_owned(), untracked));
    }
    Ok((repository.tree_of_checkout(&repository.settings()?, &untracked)?, Vec::new()))
}

impl Proved {
    /// Writes the receipt where a branch carries it, and gives that path from the top of the repository.
    pub fn write_receipt(&self, runner: &Runner) -> Result<TreePath> {
        let (store, path) = (&runner.store, receipt_place(self.finished.result.run_id)?);
        let _hold = store.hold_objects()?;
        let after = Some(Entry {
            kind: EntryKind::File,
            digest: store.objects().put(self.finished.receipt.as_bytes())?,
        });
        let change = ChangeSet::try_from(vec![Change { path: path.clone(), before: None, after }])?;
        // This follows no link, which an agent could have left in the folder's place.
        apply(&self.top, &change, store.objects(), &store.applies())?;
        Ok(path)
    }
}
