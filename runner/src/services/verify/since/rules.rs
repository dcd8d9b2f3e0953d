//! The `rules` check of a pull request's receipt: its run had the terms that a task file has in the base branch.
//!
//! The fingerprint is not compared, so that any prompt will do. Nothing that the pull request holds is believed.

use std::path::{Component, Path, PathBuf};

use terrarium_policies::Host;
use terrarium_receipt::{Change, ChangeSet, Check, TreePath};

use super::{PullRequest, Since};
use crate::{
    Error, Result,
    base::files,
    content::objects::Objects,
    host::git::{Repository, Revision, from_the_top, short_commit},
    job::{ContractPart, ContractTerms},
    proof::terms::ProofTerms,
    services::{
        verify::{ExpectedTask, Verifier, base::with_canonical_folder, first_few, policy::looser},
        work::Work,
    },
    spec::task::Contract,
};

/// The task files of `--rules`.
pub(super) struct Rulebook(pub(super) Vec<TaskRules>);

/// One task file, as the base branch has it.
pub(super) struct TaskRules {
    /// Its path from the top of the repository.
    name: PathBuf,
    /// Its path is in the temporary copy of the base branch, as is `source`.
    pub(super) task: ExpectedTask,
    source: PathBuf,
    /// The way from the top of the repository down to its source.
    pub(super) folder: Option<TreePath>,
    pub(super) terms: ProofTerms,
    /// Where a loop of it could have its backlog.
    backlogs: Vec<TreePath>,
    parts: Vec<ContractPart>,
    host: Host,
}

impl Rulebook {
    /// Reads the task files from `commit`, which is written out to `top` for that.
    pub(super) fn read(
        since: &Since,
        repository: &Repository,
        (commit, revision): (&str, &Revision),
        objects: &Objects,
        top: &Path,
    ) -> Result<Self> {
        if since.rules.is_empty() {
            return Ok(Self(Vec::new()));
        }
        revision.write_out(objects, top)?;
        let mut all = Vec::new();
        for given in &since.rules {
            let refuse = |why: &str| Error::input(format!("--rules {}: {why}", given.display()));
            let name = name_from(&repository.top, &since.cwd.join(given));
            let file = top.join(name.ok_or_else(|| refuse("it is not in the repository"))?);
            let file = with_canonical_folder(&file).unwrap_or(file);
            let is_inside = file.canonicalize().is_ok_and(|real| real.starts_with(top));
            let Some(name) = file.strip_prefix(top).ok().filter(|_| is_inside) else {
                return Err(refuse(&format!("commit {} has no such file", short_commit(commit)))
                    .hint("merge a task file before the work that is held to it"));
            };
            // The temporary folder means nothing to the reader, so it is cut from the message.
            let temporary = format!("{}/", top.display());
            let mut rules = TaskRules::read(name, top, &since.host)
                .map_err(|error| Error { message: error.message.replace(&temporary, ""), ..error })?;
            let tree = revision.source(rules.folder.as_ref())?;
            rules.terms.protect_through_links(&tree, objects)?;
            rules.backlogs =
                rules.task.contract.backlog_places(&rules.task.path, &rules.source, &tree, objects);
            all.push(rules);
        }
        Ok(Self(all))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The `rules` check, which holds if `work` kept to any one of the files. With no file, it is not made.
    pub(super) fn check(
        &self,
        work: &Work,
        pull: &PullRequest<'_>,
        verifier: &Verifier<'_>,
    ) -> Result<Option<Check>> {
        let mut faults = Vec::new();
        for rules in &self.0 {
            match rules.fault(work, pull, verifier.policy.is_some())? {
                Some(fault) => faults.push(format!("by {}, {fault}", rules.name.display())),
                None => {
                    return Ok(Some(Check::made("rules", Ok(format!("those of {}", rules.name.display())))));
                }
            }
        }
        Ok((!faults.is_empty()).then(|| Check::made("rules", Err(first_few(faults)))))
    }
}

/// The way from the canonical `top` down to `path`. No link below `top` is followed, as the pull request chose those.
fn name_from(top: &Path, path: &Path) -> Option<PathBuf> {
    let mut plain = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir {
            plain.pop();
        } else {
            plain.push(component);
        }
    }
    let is_the_top = |folder: &&Path| folder.canonicalize().is_ok_and(|real| real == top);
    let outermost = plain.ancestors().filter(is_the_top).last()?;
    plain.strip_prefix(outermost).ok().map(Path::to_owned)
}

impl TaskRules {
    fn read(name: &Path, top: &Path, host: &Host) -> Result<Self> {
        let file = top.join(name);
        let contract = Contract::read(&file)?;
        if contract.task.proof.is_none() {
            return Err(Error::input(format!("--rules {}: the task has no proof", name.display()))
                .hint("add `proof: COMMAND` to it"));
        }
        let source = match &contract.task.source {
            Some(named) => {
                file.with_file_name(named).canonicalize().ok().filter(|source| source.starts_with(top))
            }
            None => Some(top.to_owned()),
        };
        let source = source.ok_or_else(|| {
            Error::input(format!("{}: its `source` is no folder of the repository", name.display()))
        })?;
        let ContractTerms { terms, parts } = ContractTerms::of(&contract, None, &file, &source, host)?;
        let folder = files::place_in(top, &source);
        let task = ExpectedTask { path: file, contract, proof: None };
        Ok(Self {
            name: name.to_owned(),
            task,
            source,
            folder,
            terms,
            backlogs: Vec::new(),
            parts,
            host: host.clone(),
        })
    }

    /// The first way in which `work` did not keep to these rules. `--policy`, if given, takes the place of the task's.
    fn fault(&self, work: &Work, pull: &PullRequest<'_>, has_own_policy: bool) -> Result<Option<String>> {
        let result = &work.result;
        if result.input.folder != self.folder {
            return Ok(Some("it worked on another folder".to_owned()));
        }
        if let Err(fault) = self.task.check_proof(&result.task) {
            return Ok(Some(fault));
        }
        if result.task.setup != self.task.contract.task.setup {
            return Ok(Some("it was not held to the task's `setup`".to_owned()));
        }
        if !has_own_policy && let Some(fault) = self.looser_policy(work) {
            return Ok(Some(format!("it was looser than the task's policy: {fault}")));
        }

        let is_the_backlog = |path: &TreePath| work.backlog() == Some(path) && self.backlogs.contains(path);
        let changes: Vec<Change> =
            result.changes.iter().filter(|it| !is_the_backlog(&it.path)).cloned().collect();
        // One key of a file can be judged only by content, and only the two commits' versions are at hand.
        let mut as_committed = Vec::new();
        for change in &changes {
            let path = from_the_top(self.folder.as_ref(), &change.path)?;
            let [before, after] = [&pull.old, &pull.new].map(|revision| revision.stored_entry(&path));
            as_committed.extend((before != after).then(|| Change {
                path: change.path.clone(),
                before,
                after,
            }));
        }
        for (changes, objects) in [(changes, None), (as_committed, Some(pull.objects))] {
            if let Some(violation) = self.terms.violation(&ChangeSet::try_from(changes)?, objects)? {
                return Ok(Some(violation.detail));
            }
        }
        Ok(None)
    }

    fn looser_policy(&self, work: &Work) -> Option<String> {
        let inner = work.inner.iter().map(|run| (run.step.as_ref(), &run.result));
        inner.chain([(None, &work.result)]).find_map(|(step, run)| {
            // A step that names no policy has the contract's.
            let own = self.parts.iter().filter(|part| part.step.is_none() || part.step.as_ref() == step);
            let findings = own.map(|part| looser(&part.policy, run, &self.host));
            findings.min_by_key(Vec::len)?.into_iter().next()
        })
    }
}
