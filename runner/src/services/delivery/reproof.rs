//! Proving a run's work on another tree, under the run's own terms.

use terrarium_policies::{Host, Policy};
use terrarium_receipt::{RunResult, Tree, Verdict, VerifiedReceipt};

use super::Delivery;
use crate::{
    Error, Result,
    base::{budget::Caps, files},
    host::snapshot::Snapshot,
    job::{Job, JobBuilder, Options, SettledTask},
    proof::terms::ProofTerms,
    run::{Finished, Order},
    services::verify::Verifier,
    spec::task::Task,
    store::Store,
};

/// What the `fromFlags` of such a run has. Its `from` is the run whose work it proves.
const MARK: &str = "reproof";

/// If `receipt` only proves another run's work on another tree, the receipt of that run.
pub fn first_run_of(
    receipt: &VerifiedReceipt,
    store: &Store,
    host: &Host,
) -> Result<Option<VerifiedReceipt>> {
    let result = receipt.result();
    let is_a_reproof = result.child.is_none() && result.task.from_flags.iter().any(|flag| flag == MARK);
    match result.from {
        Some(first) if is_a_reproof && store.run(first)?.is_some() => {
            Verifier::stored(store, host, first).map(Some)
        }
        _ => Ok(None),
    }
}

/// A tree that is about to be delivered.
pub(super) struct Candidate<'a> {
    /// What messages call it.
    pub(super) name: &'a str,
    /// The checkout, which gives the toolchains and the carried paths.
    pub(super) snapshot: &'a Snapshot,
    /// The tree without the work.
    pub(super) input: Tree,
    pub(super) tree: Tree,
    /// The commit that `input` was read from, if it is not the checkout.
    pub(super) commit: Option<&'a str>,
}

impl Delivery<'_> {
    /// Proves the candidate, if the work has passed a proof at all. Unless it is forced, a failure is an error.
    pub(super) fn prove(&self, candidate: Candidate<'_>) -> Result<Option<Finished>> {
        let Some((passed, terms)) = self.work.last_pass().zip(self.work.terms()) else { return Ok(None) };
        let objects = self.runner.store.objects();
        objects.put_tree(&candidate.input, None)?;
        objects.put_tree(&candidate.tree, Some(&candidate.input))?;

        self.observer.note(&format!("no proof has seen {}, so it is proved now", candidate.name));
        for (step, terms) in self.work.earlier_proofs() {
            let finished = self.run_proof(&candidate, step, terms)?;
            if !finished.result.passed_a_proof() {
                return Ok(Some(finished));
            }
        }
        self.run_proof(&candidate, passed, terms).map(Some)
    }

    fn run_proof(
        &self,
        candidate: &Candidate<'_>,
        passed: &RunResult,
        mut terms: ProofTerms,
    ) -> Result<Finished> {
        let Candidate { name, snapshot, commit, .. } = *candidate;
        terms.drop_hidden_missing_from(&candidate.input);
        let job = self.job(passed, &terms, commit.is_none())?;
        let order = Order {
            input: candidate.input.clone(),
            seed: Some(candidate.tree.clone()),
            from: Some(self.work.result.run_id),
            ..Order::new(&job, snapshot)?
        };
        let mut begun = self.runner.begin(order)?;
        if let Some(commit) = commit {
            begun = begun.on_commit(commit);
        }
        let finished = begun.finish(self.cancel, self.observer)?;
        let RunResult { run_id, verdict, detail, .. } = &finished.result;
        match verdict {
            Verdict::Cancelled => Err(Error::refused(format!("the proof of {name} was cancelled"))),
            Verdict::Passed => Ok(finished),
            _ if self.force => Ok(finished),
            Verdict::Error => {
                let error = Error::host(format!("{name} could not be proved: {detail}"));
                Err(error.hint(finished.hint.clone().unwrap_or_else(|| format!("`terrarium show {run_id}` shows why"))))
            }
            _ => Err(Error::refused(format!("the work does not pass on {name}: {detail}")).hint(format!(
                "`terrarium show {run_id}` shows why\nthe work is kept; `terrarium apply {} --force`, with --branch or \
                 --merge, takes it all the same",
                self.work.result.run_id
            ))),
        }
    }

    /// The job of `passed` without its child.
    fn job(&self, passed: &RunResult, terms: &ProofTerms, is_of_the_checkout: bool) -> Result<Job> {
        let mut record = terms.recorded_in(passed.task.clone());
        record.title.clone_from(&self.work.result.task.title);
        record.run = None;
        record.agent = None;
        record.model = None;
        record.max_turns = None;
        record.stall_timeout_ms = None;
        record.screen = None;
        Caps::default().write_into(&mut record);
        terrarium_policies::add_new(&mut record.from_flags, [MARK.to_owned()]);

        let store = &self.runner.store;
        let text = store.task_text(passed.run_id, passed.task_fingerprint)?;
        let contract = store.task_text(self.work.result.run_id, self.work.result.task_fingerprint)?;
        let carry = text.iter().chain(&contract).find_map(|text| Task::carry_in(text));
        let mut task = SettledTask::new("the run's task", record);
        task = task.with_text(&text.unwrap_or_default(), passed.task_fingerprint, "");
        if let Some(carry) = carry {
            task = task.carrying(carry);
        }
        let out = self.work.result.input.receipt_path.as_ref().filter(|_| is_of_the_checkout);
        let options = Options {
            cwd: self.source.clone(),
            source: Some(self.source.clone()),
            policy: Some(self.policy_of(passed)?),
            challenge: passed.challenge.clone(),
            tier: self.tier,
            out: out.map(|path| files::path(path.as_bytes()).to_owned()),
            ..Options::default()
        };
        let name = self.policy.as_ref().unwrap_or(&passed.policy.name);
        let builder = JobBuilder::of_settled(task, &options).with_policy_name(name);
        builder.running_the_work_of(&self.work.runs()).prepare(store, &self.runner.host)
    }

    /// A policy file that a receipt only names is never read: it may be another machine's, and was not approved here.
    fn policy_of(&self, passed: &RunResult) -> Result<String> {
        let name = &passed.policy.name;
        if let Some(users) = &self.policy {
            return Ok(users.clone());
        }
        if Policy::BUILT_IN.contains(&name.as_str()) {
            return Ok(name.clone());
        }
        // A closing receipt was never run, but the last of the runs inside it had the same policy.
        let last_inside = self.work.inner.last().filter(|_| passed.closes.is_some());
        let run = last_inside.map_or(passed.run_id, |run| run.result.run_id);
        let copy = self.runner.store.policy_path(run);
        if copy.is_file() {
            return Ok(copy.to_string_lossy().into_owned());
        }
        Err(Error::input(format!(
            "the work needs a new proof, and the store has no copy of its policy {name}"
        ))
        .hint("name the policy with `terrarium apply --policy`"))
    }
}
