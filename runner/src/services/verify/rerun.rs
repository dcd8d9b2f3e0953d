//! The `rerun` check: the proof passes again, on the signed tree and under the verifier's policy.

use std::{
    fs,
    path::{Path, PathBuf},
};

use terrarium_policies::Host;
use terrarium_receipt::{
    Change, ChangeSet, Check, Node, RunResult, Tree, Verdict,
    record::{TaskRecord, Tier},
};

use super::Verifier;
use crate::{
    Cancel, Context, Error, Result,
    base::{files, log::OrLog, progress::Unobserved},
    content::objects::Objects,
    host::{
        git::{Filters, Repository, RevisionReader, is_object_id},
        launcher::TierChoice,
    },
    job::{DEFAULT_TIMEOUT, Job, JobBuilder, Options, SettledTask},
    proof::terms::{ProofTerms, StatedTerms},
    run::{Order, Runner, what_failed},
    spec::task::{TestTerms, milliseconds},
    store::Store,
};

const NAME: &str = "rerun";
/// How many lines of a failed step's output are shown.
const TAIL_LINES: usize = 3;
const LACKS_THE_TIER: &str = "; it passed in the namespaces tier, and this rerun had the portable tier, which may lack \
                              what the proof needs (`terrarium doctor` says how to get namespaces here)";

/// The sandbox in which proofs are run again. Nothing in a receipt can widen it.
pub struct Rerun {
    /// The name of a built-in policy, or a policy file relative to `cwd`.
    pub policy: String,
    pub cwd: PathBuf,
    pub tier: TierChoice,
    pub host: Host,
    pub cancel: Cancel,
}

/// The `rerun` check of one receipt.
pub(super) struct RerunOutcome {
    pub(super) check: Check,
    /// The exit code of the proof, if it ran and the check failed.
    pub(super) exit_code: Option<i32>,
}

impl RerunOutcome {
    pub(super) fn skipped(why: &str) -> Self {
        Self { check: Check::skipped(NAME, why), exit_code: None }
    }

    pub(super) fn held(detail: String) -> Self {
        Self { check: Check::made(NAME, Ok(detail)), exit_code: None }
    }

    pub(super) fn failed(why: &str, exit_code: Option<i32>) -> Self {
        Self { check: Check::made(NAME, Err(why.to_owned())), exit_code }
    }
}

/// A proof that is to be run again.
pub(super) struct Subject<'a> {
    pub(super) terms: ProofTerms,
    /// The folder that gives the toolchains and the carried paths. Every other file is the signed tree's.
    pub(super) source: PathBuf,
    pub(super) carry: Option<Vec<String>>,
    /// The runs whose work it is.
    pub(super) runs: Vec<&'a RunResult>,
}

impl Rerun {
    /// Runs the proof of a run that passed, in a temporary store of its own.
    ///
    /// An error means that the proof could not be run, which says nothing about the receipt.
    pub(super) fn check(&self, result: &RunResult, verifier: &Verifier<'_>) -> Result<RerunOutcome> {
        if result.verdict != Verdict::Passed {
            return Ok(RerunOutcome::skipped("the run did not pass"));
        }
        let mut stated = stated_terms(result, verifier);
        if stated.proof.is_none() {
            return Ok(RerunOutcome::failed("the task has no proof to run again", None));
        }
        // While this is held, `gc` removes none of the signed tree's files from the store.
        let _hold = verifier.store.map(Store::hold_objects).transpose()?;
        let Some(tree) = verifier.output_of(result) else {
            let why = "the signed tree is not at hand: it takes --tree, or the store that made the run";
            return Ok(RerunOutcome::failed(why, None));
        };
        let scratch = files::scratch()?;
        let runner = self.runner(scratch.path())?;
        let expected = stated.tests.expect;
        let old_tree = expected.and_then(|_| old_tree(result, verifier, runner.store.objects()));
        if old_tree.is_none() {
            stated.tests.expect = None;
        }
        let steps = verifier.embedded(result).map_err(Error::untrusted)?;
        let runs = steps.iter().map(|step| &step.result).chain([result]).collect();
        let subject = subject(stated, result, runs, verifier, scratch.path())?;
        let is_compared = old_tree.is_some();
        match self.run(&subject, old_tree, tree, &runner, verifier.store)? {
            Ok(again) if expected.is_some() && !is_compared => Ok(self.by_counts(result, &again)),
            Ok(_) => {
                Ok(RerunOutcome::held(format!("the proof passed again, under the policy {}", self.policy)))
            }
            Err(failure) => Ok(failure),
        }
    }

    /// A runner with a store of its own in `scratch`, whose objects are in `scratch/store/objects`.
    pub(super) fn runner(&self, scratch: &Path) -> Result<Runner> {
        let mut host = self.host.clone();
        // The second run's receipt is thrown away. It must not be signed by a key that anyone trusts.
        host.vars.retain(|name, _| name != "TERRARIUM_SIGNING_KEY");
        host.vars.insert("TERRARIUM_HOME".into(), scratch.join("store").into());
        Runner::open(host)
    }

    /// Proves `tree`, and judges its changes from the `old` tree if there is one. Gives the pass, or the failed check.
    pub(super) fn run(
        &self,
        subject: &Subject<'_>,
        old: Option<Tree>,
        tree: Tree,
        runner: &Runner,
        users_store: Option<&Store>,
    ) -> Result<Result<RunResult, RerunOutcome>> {
        let job = self.job(subject, runner, users_store)?;
        let mut snapshot = runner.snapshot(&job, &self.cancel, &Unobserved)?;
        snapshot.is_the_users_own = false;
        let objects = runner.store.objects();
        copy_missing_files(&tree, objects, users_store.map(Store::objects))?;
        objects.put_tree(&tree, None)?;
        let order = match old {
            Some(input) => {
                objects.put_tree(&input, Some(&tree))?;
                Order { input, seed: Some(tree), ..Order::new(&job, &snapshot)? }
            }
            None => Order { input: tree, ..Order::new(&job, &snapshot)? },
        };
        let again = runner.begin(order)?.finish(&self.cancel, &Unobserved)?.result;
        if again.verdict == Verdict::Passed {
            return Ok(Ok(again));
        }
        let mut why = describe_failure(&again, &runner.store);
        let had_namespaces = subject.runs.iter().any(|run| run.sandbox.tier == Tier::Namespaces);
        if had_namespaces && again.sandbox.tier != Tier::Namespaces {
            why += LACKS_THE_TIER;
        }
        if matches!(again.verdict, Verdict::Error | Verdict::Cancelled) {
            return Err(Error::host(format!("the proof could not be run again: {why}")));
        }
        let exit_code = again.proof.and_then(|proof| proof.exit_code);
        Ok(Err(RerunOutcome::failed(
            &format!("run again under the policy {}, {why}", self.policy),
            exit_code,
        )))
    }

    /// Without the old files no test can be compared with its former self, but as many must pass as were signed.
    fn by_counts(&self, signed: &RunResult, again: &RunResult) -> RerunOutcome {
        let passed = |result: &RunResult| {
            result.tests.as_ref().and_then(|tests| tests.after).map_or(0, |counts| counts.passed)
        };
        let (wanted, found) = (passed(signed), passed(again));
        if found < wanted {
            let why = format!(
                "run again under the policy {}, {found} tests passed, where the receipt has {wanted}",
                self.policy
            );
            return RerunOutcome::failed(&why, None);
        }
        RerunOutcome::held(format!(
            "{found} tests passed again, under the policy {}; the old files are not at hand, so `expect` was not judged again",
            self.policy
        ))
    }

    fn job(&self, subject: &Subject<'_>, runner: &Runner, users_store: Option<&Store>) -> Result<Job> {
        let mut record = subject.terms.recorded_in(TaskRecord::default());
        record.timeout_ms = milliseconds(DEFAULT_TIMEOUT);
        let mut task = SettledTask::new("the signed task", record);
        if let Some(carry) = &subject.carry {
            task = task.carrying(carry.clone());
        }
        let options = Options {
            cwd: self.cwd.clone(),
            source: Some(subject.source.clone()),
            policy: Some(self.policy.clone()),
            tier: self.tier,
            ..Options::default()
        };
        let builder = JobBuilder::of_settled(task, &options).running_the_work_of(&subject.runs);
        builder.on_behalf_of(users_store).prepare(&runner.store, &runner.host)
    }
}

fn subject<'a>(
    stated: StatedTerms,
    result: &RunResult,
    runs: Vec<&'a RunResult>,
    verifier: &Verifier<'_>,
    scratch: &Path,
) -> Result<Subject<'a>> {
    let source = match (&verifier.tree, verifier.store) {
        (Some(tree), _) => Some(tree.root.clone()),
        (None, Some(store)) => store.run(result.run_id)?.map(|run| run.source).filter(|path| path.is_dir()),
        (None, None) => None,
    };
    let empty = scratch.join("project");
    fs::create_dir(&empty).at("make", &empty)?;
    let source = source.unwrap_or(empty);

    let mut terms = ProofTerms::new(stated);
    // Only the folder of `--tree` is known to hold the signed files. Any other may have moved on.
    if verifier.tree.is_some() {
        terms.protect_own_commands(&source)?;
    }
    terms.protect_proof_of(&ProofTerms::of(&result.task));
    let mut record = terms.recorded_in(TaskRecord::default());
    record.runners.clone_from(&result.task.runners);
    let carry = verifier.task.as_ref().and_then(|expected| expected.contract.task.carry.clone());
    Ok(Subject { terms: ProofTerms::of(&record), source, carry, runs })
}

/// The receipt's rules, with the task file's commands if there is a file, and otherwise the receipt's.
fn stated_terms(result: &RunResult, verifier: &Verifier<'_>) -> StatedTerms {
    let signed = &result.task;
    let rules = StatedTerms {
        scope: signed.scope.clone(),
        protect: signed.protect.clone(),
        tests: TestTerms::of(signed),
        ..StatedTerms::default()
    };
    let Some(expected) = &verifier.task else {
        return StatedTerms { proof: signed.proof.clone(), setup: signed.setup.clone(), ..rules };
    };
    let file = &expected.contract.task;
    let proof = file.proof.clone().or_else(|| expected.proof.clone());
    StatedTerms { proof, setup: file.setup.clone(), timeout: file.proof_timeout, ..rules }
}

/// The tree that the work began from, if the old content of every changed file can be put into `objects`.
///
/// It is looked for in the store, and then in the run's commit and in that of `--base`. A loop's backlog is
/// left as the loop left it, since its edits are no part of the work.
fn old_tree(result: &RunResult, verifier: &Verifier<'_>, objects: &Objects) -> Option<Tree> {
    let backlog =
        result.closes.as_ref().and_then(|record| record.backlog.as_ref()).or(result.task.backlog.as_ref());
    let work: Vec<Change> =
        result.changes.iter().filter(|change| Some(&change.path) != backlog).cloned().collect();
    let mut lacking = Vec::new();
    for entry in work.iter().filter_map(|change| change.before) {
        match verifier.store.and_then(|store| store.objects().read(entry.digest).ok()) {
            Some(bytes) => objects.put(&bytes).or_log("copy an old file"),
            None => lacking.push(entry.digest),
        }
    }
    let repository = verifier.tree.as_ref().and_then(|tree| Repository::around(&tree.root));
    let commits = result.input.commit.iter().chain(verifier.base.as_ref().map(|base| &base.commit));
    let mut reader = RevisionReader::new(objects, Filters::Skip);
    for commit in commits.filter(|id| is_object_id(id.as_bytes())) {
        let Some(repository) = &repository else { break };
        if !lacking.iter().all(|digest| objects.has(*digest)) {
            let revision = reader.read(repository, commit, None);
            revision
                .and_then(|mut revision| revision.load_lfs(objects))
                .or_log("read the old files from git");
        }
    }
    if !work.iter().filter_map(|change| change.before).all(|entry| objects.has(entry.digest)) {
        return None;
    }
    verifier.output_of(result)?.apply(&ChangeSet::try_from(work).ok()?.reversed()).ok()
}

/// Says on one line why `run` did not pass, with the last lines of the failed step's output.
fn describe_failure(run: &RunResult, store: &Store) -> String {
    let output = what_failed(run, store, TAIL_LINES);
    if output.is_empty() {
        run.detail.clone()
    } else {
        format!("{}: {}", run.detail, output.replace('\n', " / "))
    }
}

/// Copies each file of `tree` that `objects` lacks from `stored`, and checks its digest.
fn copy_missing_files(tree: &Tree, objects: &Objects, stored: Option<&Objects>) -> Result<()> {
    for (name, node) in tree.nodes() {
        match node {
            Node::Folder(folder) => copy_missing_files(folder, objects, stored)?,
            Node::Leaf(entry) if objects.has(entry.digest) => {}
            Node::Leaf(entry) => {
                let name = files::path(name).display();
                let lost = || Error::host(format!("the signed content of {name} is not at hand"));
                let stored = stored.ok_or_else(lost)?;
                let size = stored.size(entry.digest).ok_or_else(lost)?;
                let (mut content, path) = stored.open(entry.digest)?;
                let copied = objects.put_stream(&mut content, size, &path)?;
                if copied != entry.digest {
                    return Err(lost());
                }
            }
        }
    }
    Ok(())
}
