//! Running a receipt's proof again, on the tree that it signed and under the verifier's policy.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use terrarium_policies::{Host, Stage};
use terrarium_receipt::{Check, Node, RunResult, Tree, Verdict};

use super::Verifier;
use crate::{
    Cancel, Context, Error, Result,
    base::{files, progress::Unobserved},
    content::objects::Objects,
    host::launcher::TierChoice,
    job::{Job, Options, Setting, TaskSource},
    run::{Order, Runner, failed_step, failure_output},
    spec::task::Task,
    store::Store,
};

const NAME: &str = "rerun";
const TAIL_LINES: usize = 3;

/// How proofs are run again. Nothing in a receipt widens it.
pub struct Rerun {
    /// A built-in's name, or a file relative to `cwd`.
    pub policy: String,
    pub cwd: PathBuf,
    pub tier: TierChoice,
    pub host: Host,
    pub cancel: Cancel,
}

impl Rerun {
    /// An error means that the proof could not be run, which says nothing of the receipt.
    pub(super) fn check(&self, result: &RunResult, verifier: &Verifier<'_>) -> Result<Check> {
        let failed = |why: &str| Ok(Check::made(NAME, Err(why.to_owned())));
        if result.verdict != Verdict::Passed {
            return Ok(Check::skipped(NAME, "the run did not pass"));
        }
        let task = proof_alone(result, verifier);
        if task.proof.is_none() {
            return failed("the task has no proof to run again");
        }
        let _hold = verifier.store.map(Store::hold_objects).transpose()?;
        let Some(tree) = verifier.output_of(result) else {
            return failed("the signed tree is not at hand: it takes --tree, or the store that made the run");
        };
        let scratch = super::scratch()?;
        let mut host = self.host.clone();
        // The second run is nobody's record, so a key that is trusted must not sign it.
        host.vars.retain(|name, _| name != "TERRARIUM_SIGNING_KEY");
        host.vars.insert("TERRARIUM_HOME".into(), scratch.path().join("store").into());
        let runner = Runner::open(host)?;
        let job = self.job(task, result, verifier, &runner, scratch.path())?;
        let snapshot = runner.snapshot(&job, &self.cancel, &Unobserved)?;
        supply(&tree, runner.store.objects(), verifier.store.map(Store::objects))?;
        runner.store.objects().put_tree(&tree, None)?;
        let order = Order { input: tree, ..Order::new(&job, &snapshot)? };
        let again = runner.begin(order)?.finish(&self.cancel, &Unobserved)?.result;
        let tail =
            failed_step(&again).map(|step| failure_output(again.run_id, step, &runner.store, TAIL_LINES));
        let tail =
            tail.filter(|tail| !tail.is_empty()).map(|tail| format!(": {}", tail.replace('\n', " / ")));
        let why = format!("{}{}", again.detail, tail.unwrap_or_default());
        match again.verdict {
            Verdict::Passed => {
                Ok(Check::made(NAME, Ok(format!("the proof passed again, under {}", self.policy))))
            }
            Verdict::Error | Verdict::Cancelled => {
                Err(Error::host(format!("the proof of {} could not be run again: {why}", result.run_id)))
            }
            _ => failed(&format!("run again under {}, {why}", self.policy)),
        }
    }

    fn job(
        &self,
        task: Task,
        result: &RunResult,
        verifier: &Verifier<'_>,
        runner: &Runner,
        scratch: &Path,
    ) -> Result<Job> {
        // The source gives the toolchains and the carried paths. Every other file is the signed tree's.
        let source = match (&verifier.tree, verifier.store) {
            (Some(tree), _) => Some(tree.root.clone()),
            (None, Some(store)) => {
                store.run(result.run_id)?.map(|run| run.source).filter(|path| path.is_dir())
            }
            (None, None) => None,
        };
        let empty = scratch.join("project");
        fs::create_dir(&empty).at("make", &empty)?;
        let options = Options {
            cwd: self.cwd.clone(),
            source: Some(source.unwrap_or(empty)),
            policy: Some(self.policy.clone()),
            tier: self.tier,
            without_child: true,
            ..Options::default()
        };
        let given = TaskSource { task, path: None };
        if let Some(store) = verifier.store {
            for request in Setting::resolve(Some(&given), &options, &runner.host)?.requests {
                if request.is_approved(store)? {
                    request.approve(&runner.store)?;
                }
            }
        }
        let mut job = Job::prepare(given, &options, &runner.store, &runner.host)?;
        // The proof runs an agent's code, so it is kept from that agent's key, as it was the first time.
        let steps = verifier.embedded(result).map_err(Error::untrusted)?;
        steps.iter().map(|step| &step.result).chain([result]).for_each(|run| job.withhold_key_of(&run.task));
        job.record.always_protected.extend_from_slice(&result.task.always_protected);
        job.record.steering.extend_from_slice(&result.task.steering);
        if let Some(store) = verifier.store.map(Store::root) {
            let mut open =
                [Stage::Setup, Stage::Proof].into_iter().flat_map(|stage| &job.fs_access(stage).openings);
            if let Some(open) =
                open.find(|open| store.starts_with(&open.path) || open.path.starts_with(store))
            {
                return Err(Error::input(format!(
                    "{} would open the store and its key at {}",
                    open.rule,
                    store.display()
                ))
                .hint("grant a narrower folder, or move the store with TERRARIUM_HOME"));
            }
            job.excluded.extend(job.setting.within(store));
        }
        Ok(job)
    }
}

/// The task file's proof if there is one at hand, and otherwise the receipt's.
fn proof_alone(result: &RunResult, verifier: &Verifier<'_>) -> Task {
    let mut task = Task::blank();
    task.scope.clone_from(&result.task.scope);
    task.protect = Some(result.task.protect.clone());
    match &verifier.task {
        Some(expected) => {
            let file = &expected.contract.task;
            task.proof = file.proof.clone().or_else(|| expected.proof.clone());
            (task.setup, task.carry, task.proof_timeout) =
                (file.setup.clone(), file.carry.clone(), file.proof_timeout);
        }
        None => (task.proof, task.setup) = (result.task.proof.clone(), result.task.setup.clone()),
    }
    task
}

/// Copies the files of `tree` that `objects` lacks from `stored`.
fn supply(tree: &Tree, objects: &Objects, stored: Option<&Objects>) -> Result<()> {
    for (name, node) in tree.nodes() {
        match node {
            Node::Folder(folder) => supply(folder, objects, stored)?,
            Node::Leaf(entry) if objects.has(entry.digest) => {}
            Node::Leaf(entry) => {
                let lost = || {
                    Error::host(format!(
                        "the signed content of {} is not at hand",
                        files::path(name).display()
                    ))
                };
                let stored = stored.ok_or_else(lost)?;
                let (path, size) = (stored.path(entry.digest), stored.size(entry.digest).ok_or_else(lost)?);
                if objects.put_file(&mut File::open(&path).at("open", &path)?, size, &path)? != entry.digest {
                    return Err(lost());
                }
            }
        }
    }
    Ok(())
}
