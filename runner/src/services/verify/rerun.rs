//! Running a receipt's proof again, on the tree that it signed and under the verifier's policy.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use terrarium_policies::Host;
use terrarium_receipt::{Check, Node, RunResult, Tree, Verdict, record::TaskRecord};

use super::Verifier;
use crate::{
    Cancel, Context, Error, Result,
    base::{files, progress::Unobserved},
    content::objects::Objects,
    host::launcher::TierChoice,
    job::{Job, JobBuilder, Options, SettledTask},
    proof::terms::{ProofTerms, StatedTerms},
    run::{Order, Runner, failed_step, failure_output},
    store::Store,
};

const NAME: &str = "rerun";
const SETUP_TIMEOUT_MS: u64 = 30 * 60 * 1000;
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
        let stated = stated_terms(result, verifier);
        if stated.proof.is_none() {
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
        let job = self.job(stated, result, verifier, &runner, scratch.path())?;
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
        stated: StatedTerms,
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
        let source = source.unwrap_or(empty);

        let mut terms = ProofTerms::new(stated);
        terms.protect_own_commands(&source)?;
        terms.protect_proof_of(&ProofTerms::of(&result.task));
        let mut record = terms.recorded_in(TaskRecord::default());
        record.timeout_ms = SETUP_TIMEOUT_MS;
        let mut task = SettledTask::new("the signed task", record);
        if let Some(carry) = verifier.task.as_ref().and_then(|expected| expected.contract.task.carry.clone())
        {
            task = task.carrying(carry);
        }
        let options = Options {
            cwd: self.cwd.clone(),
            source: Some(source),
            policy: Some(self.policy.clone()),
            tier: self.tier,
            ..Options::default()
        };
        // The proof runs an agent's code, so it is kept from that agent's key, as it was the first time.
        let steps = verifier.embedded(result).map_err(Error::untrusted)?;
        let tasks = steps.iter().map(|step| &step.result.task).chain([&result.task]);
        JobBuilder::of_settled(task, &options)
            .withholding_keys_of(tasks)
            .on_behalf_of(verifier.store)
            .prepare(&runner.store, &runner.host)
    }
}

/// The receipt's rules, with the task file's commands if there is a file, and otherwise the receipt's.
fn stated_terms(result: &RunResult, verifier: &Verifier<'_>) -> StatedTerms {
    let signed = &result.task;
    let rules = StatedTerms {
        scope: signed.scope.clone(),
        protect: signed.protect.clone(),
        ..StatedTerms::default()
    };
    let Some(expected) = &verifier.task else {
        return StatedTerms { proof: signed.proof.clone(), setup: signed.setup.clone(), ..rules };
    };
    let file = &expected.contract.task;
    let proof = file.proof.clone().or_else(|| expected.proof.clone());
    StatedTerms { proof, setup: file.setup.clone(), timeout: file.proof_timeout, ..rules }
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
