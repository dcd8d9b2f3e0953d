//! Making a branch of a run's work. Only git's objects and one new ref are written.

use std::path::Path;

use terrarium_receipt::{RunId, TreePath};

use super::{Delivery, builder::Builder, commits::PlannedCommit, reproof::Candidate};
use crate::{
    Error, Result,
    host::git::{RECEIPTS_FOLDER, Repository, Settings, is_within, receipt_place, short_commit},
    run::Finished,
};

const FLAG: &str = "--branch";

/// A branch that has been made.
#[derive(Debug)]
#[non_exhaustive]
pub struct Branch {
    /// The commit that it starts at.
    pub start: String,
    /// Its own commits, oldest first.
    pub commits: Vec<String>,
    /// The run that was made to prove its tip, if one was needed.
    pub proof: Option<Finished>,
    /// Whether a proof has passed on the very tree of its tip.
    pub is_proven: bool,
    /// The name and the address of the remote that it would be pushed to.
    pub remote: Option<(String, String)>,
}

/// Refuses a `name` that no new branch of the repository around `source` can have.
pub fn check_branch(source: &Path, name: &str) -> Result<()> {
    let repository = Repository::needed_by(FLAG, source)?;
    repository.head()?;
    let reference = format!("refs/heads/{name}");
    let is_special = name.starts_with('-') || ["HEAD", "@"].contains(&name);
    if is_special || repository.ask(&["check-ref-format", &reference]).is_err() {
        return Err(Error::input(format!("{FLAG} {name}: git allows no branch of that name"))
            .hint("use letters, digits, dashes and slashes, as in night/fix-login"));
    }
    // git keeps `a` and `a/b` apart no more than a file system does.
    let branches = repository.git(&["for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads/"]).line()?;
    let is_in_the_way =
        |other: &&str| Path::new(other).starts_with(name) || Path::new(name).starts_with(other);
    match branches.lines().find(is_in_the_way) {
        Some(other) => {
            Err(Error::input(format!("{FLAG} {name}: the branch {other} exists, and is left as it is"))
                .hint("choose another name"))
        }
        None => Ok(()),
    }
}

/// Whether the repository around `source` has a branch `name` that carries the receipt of `run`.
pub fn branch_has_run(source: &Path, name: &str, run: RunId) -> bool {
    let Some((repository, place)) = Repository::around(source).zip(receipt_place(run).ok()) else {
        return false;
    };
    repository.ask(&["cat-file", "-e", &format!("refs/heads/{name}:{place}")]).is_ok()
}

/// The files of the canonical `source` that a run would see, and that its branch would lack or have otherwise.
pub fn uncommitted_files(source: &Path) -> Result<Vec<TreePath>> {
    let repository = Repository::needed_by(FLAG, source)?;
    let folder = repository.way_to(source);
    let mut paths = [repository.uncommitted()?, repository.untracked()?].concat();
    paths.retain(|path| is_within(path, folder.as_ref().map_or(b"", TreePath::as_bytes)));
    paths.retain(|path| !is_within(path, RECEIPTS_FOLDER.as_bytes()));
    Ok(paths)
}

impl Delivery<'_> {
    /// Makes the branch `name`, from the commit that the run began on or from `onto`.
    ///
    /// Gives `None`, and makes no branch, if that commit has all of the work or there is none.
    pub fn branch(&self, name: &str, onto: Option<&str>) -> Result<Option<Branch>> {
        check_branch(&self.source, name)?;
        let repository = Repository::needed_by(FLAG, &self.source)?;
        let start = self.start(&repository, onto)?;
        let (settings, store) = (repository.settings()?, &self.runner.store);
        let _hold = store.hold_objects()?;
        let mut builder = Builder::new(&repository, &settings, &start, &self.source, store.objects())?;
        let input = builder.tree.clone();

        let mut commits = Vec::new();
        for PlannedCommit { message, work, backlog, receipt } in self.planned_commits()? {
            self.cancel.check()?;
            let before = builder.tree.clone();
            builder.add_work(&work).map_err(|error| self.with_hint_to_apply(error))?;
            for edit in backlog {
                builder.add_if_it_fits(edit)?;
            }
            if builder.tree != before || work.is_empty() {
                commits.push((message, builder.stage(&before, receipt.as_slice())?));
            }
            if !self.force {
                let hint = format!(
                    "no branch was made; `terrarium apply {} --branch NAME --force` makes it all the same",
                    self.work.result.run_id
                );
                builder.refuse_a_leak(&before, &work).map_err(|error| error.hint(hint))?;
            }
        }
        let Some((_, last_tree)) = commits.last_mut().filter(|_| builder.tree != input) else {
            return Ok(None);
        };

        let result = &self.work.result;
        let unchanged = builder.tree.clone();
        *last_tree = builder.stage(&unchanged, &[(result.run_id, self.receipt.clone())])?;
        let tip = builder.read(last_tree)?.source(builder.folder.as_ref())?;
        if let Some(left_out) = builder.tree.diff(&tip).iter().find(|change| change.after.is_none()) {
            return Err(self
                .with_hint_to_apply(Error::refused(format!("git allows no file named {}", left_out.path))));
        }
        let mut is_proven = self.work.proven_tree() == Some(tip.digest());
        // Its receipt must also lead from the start to the tip, or it would not cover the branch in a pull request.
        let leads_there = result.input.tree == input.digest() && result.output_tree == tip.digest();
        let covers = leads_there && result.input.folder == builder.folder && !self.work.is_part_of_a_loop();
        let mut proof = None;
        if !(is_proven && covers) {
            let (snapshot, commit) =
                (&self.snapshot()?.with_git_at(&repository, &start)?, Some(start.as_str()));
            proof =
                self.prove(Candidate { name: "the branch's tree", snapshot, input, tree: tip, commit })?;
            is_proven = proof.as_ref().is_some_and(|proof| proof.result.passed_a_proof());
        }
        if let Some(Finished { result, receipt, .. }) = &proof {
            *last_tree = builder.stage(&unchanged, &[(result.run_id, receipt.clone().into_bytes())])?;
        }

        let mut ids: Vec<String> = Vec::new();
        for (message, tree) in &commits {
            ids.push(repository.commit(tree, ids.last().unwrap_or(&start), message)?);
        }
        create(&repository, &settings, name, ids.last().unwrap_or(&start))?;
        Ok(Some(Branch { start, commits: ids, proof, is_proven, remote: remote(&settings) }))
    }

    fn start(&self, repository: &Repository, onto: Option<&str>) -> Result<String> {
        if let Some(revision) = onto {
            return repository.named_commit("--onto", revision);
        }
        let result = &self.work.result;
        let began_on = result.input.commit.as_deref().map(|commit| repository.commit_of(commit));
        began_on.transpose()?.flatten().ok_or_else(|| {
            let why = match &result.input.commit {
                Some(commit) => {
                    format!("began on commit {}, which this repository lacks", short_commit(commit))
                }
                None => "names no commit that it began on".to_owned(),
            };
            Error::input(format!("{} {why}", result.run_id))
                .hint(format!("name one: `terrarium apply {} --branch NAME --onto HEAD`", result.run_id))
        })
    }

    fn with_hint_to_apply(&self, error: Error) -> Error {
        let id = self.work.result.run_id;
        error.hint(format!(
            "no branch was made, and the work is kept: `terrarium apply {id}` writes it to the checkout\n\
             if it builds on edits of yours, commit those, and run `terrarium apply {id} --branch NAME --onto HEAD`"
        ))
    }
}

/// The old value is empty, so git refuses if the branch has come into being meanwhile.
fn create(repository: &Repository, settings: &Settings, name: &str, tip: &str) -> Result<()> {
    let reference = format!("refs/heads/{name}");
    let update = repository.git(&[
        "update-ref",
        "--no-deref",
        "-m",
        "terrarium: made the branch",
        &reference,
        tip,
        "",
    ]);
    match update.without_configured_hooks(settings).output() {
        Ok(_) => Ok(()),
        Err(error) => Err(error.hint(format!("the commits are made; `git branch NAME {tip}` names them"))),
    }
}

fn remote(settings: &Settings) -> Option<(String, String)> {
    let preferred = settings.get("remote.pushdefault").into_iter().chain(["origin"]);
    let with_address =
        |name: &str| Some((name.to_owned(), settings.get(&format!("remote.{name}.url"))?.to_owned()));
    preferred.chain(settings.sections("remote")).find_map(with_address)
}
