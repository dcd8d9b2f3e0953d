//! Verifying receipts with what a host has: its keys, its stored tickets, a task file and a checkout.
//!
//! A receipt is accepted if none of its checks fails. [`Verifier::file`] makes them in this order:
//!
//! 1. `terrarium_receipt` checks the signature, and compares the receipt with the run's ticket and
//!    with the rest of [`Verifier::expect`]. `workers.rs` limits what a worker's key may have signed.
//! 2. The check `first` is made if the store sent the run to a remote worker.
//! 3. The checks `rules`, `tree`, `base` and `policy` are made if they were asked for. They are in
//!    `task.rs`, `tree.rs`, `base.rs` and `policy.rs`.
//! 4. If nothing has failed, `rerun.rs` runs the proof again, and then the receipt is consumed. Each
//!    of these is also done only if it was asked for.
//!
//! An accepted receipt is a true record of a run, which may have failed. The caller reads the verdict.
//!
//! [`Verifier::since`], in `since/`, verifies all the receipts of a pull request against what it changes.

mod base;
mod many;
mod mistakes;
mod place;
mod policy;
mod rerun;
mod since;
mod task;
mod tree;
mod workers;

use std::{io, path::Path};

pub use base::ExpectedBase;
pub use many::receipts_in;
pub use policy::ExpectedPolicy;
pub use rerun::Rerun;
use rerun::RerunOutcome;
pub use since::{Coverage, Since};
pub use task::ExpectedTask;
use terrarium_policies::Host;
use terrarium_receipt::{
    Authentic, Change, ChangeSet, Check, Correlation, Digest, Expect, LoopRun, MAX_RECEIPT_BYTES, PublicKey,
    Reason, Refusal, RunId, RunResult, Status, Ticket, Tree, TreePath, Verdict, VerifiedReceipt,
};
pub use tree::ExpectedTree;

use crate::{Error, Result, base::files, store::Store};

/// The conditions that a receipt must satisfy. A condition that is `None` is not checked.
pub struct Verifier<'a> {
    /// The only keys that are trusted in full. Those in `expect.workers` count for answers to the store's orders.
    pub keys: Vec<PublicKey>,
    /// The store in which tickets are looked up and receipts are consumed.
    pub store: Option<&'a Store>,
    /// The values that the receipt must have. A ticket here is used in place of the store's.
    pub expect: Expect,
    /// The task file that the run must have been of.
    pub task: Option<ExpectedTask>,
    /// The folder that must hold exactly the tree that the run left.
    pub tree: Option<ExpectedTree>,
    /// The git revision whose task and protected files the run must have begun with.
    pub base: Option<ExpectedBase>,
    /// The loosest policy that the run may have had.
    pub policy: Option<ExpectedPolicy>,
    /// How to run the proof again. It must then pass again.
    pub rerun: Option<Rerun>,
    /// Whether a receipt is accepted only once.
    pub consume: bool,
    /// Whether to accept a remote worker's receipt that the coordinator did not take as the run's
    /// answer. This is for callers that use only the receipt's changes.
    pub allow_late: bool,
}

/// Everything that was found out about one receipt.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Verification {
    /// The checks, in the order in which they were made.
    pub checks: Vec<Check>,
    /// What was signed, if a trusted key signed it. It may be about another run or another task.
    pub authentic: Option<Signed>,
    /// The receipt, if no check failed.
    pub verified: Option<VerifiedReceipt>,
    /// The exit code of the proof, if it was run again and the `rerun` check failed.
    pub rerun_exit_code: Option<i32>,
    /// The paths that differed from the expected base when the run began. No receipt covers those changes.
    pub outside: Vec<TreePath>,
}

/// A summary of what a trusted key signed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Signed {
    pub run_id: RunId,
    pub verdict: Verdict,
    pub reason: Option<Reason>,
    /// The id of the key.
    pub signer: Digest,
}

impl Verification {
    fn refused(refusal: &Refusal) -> Self {
        Self {
            checks: refusal.checks(),
            authentic: None,
            verified: None,
            rerun_exit_code: None,
            outside: Vec::new(),
        }
    }

    /// Returns the receipt, or an error that names the first check that failed.
    pub fn or_error(self, name: &Path) -> Result<VerifiedReceipt> {
        if let Some(receipt) = self.verified {
            return Ok(receipt);
        }
        let failed = self.checks.into_iter().find(|check| check.status == Status::Failed);
        let why = failed.map(|check| check.detail).unwrap_or_default();
        Err(Error::untrusted(format!("{} cannot be trusted: {why}", name.display())))
    }
}

/// A receipt whose signature has been checked, and nothing else yet.
struct Candidate<'t> {
    authentic: Authentic,
    /// The run whose place in the store the receipt was read from. It must be that run's receipt.
    stored_as: Option<RunId>,
    /// A ticket that the caller gave for this receipt alone.
    ticket: Option<&'t Ticket>,
}

impl Candidate<'_> {
    /// The run whose stored ticket the receipt must answer.
    fn expected_run(&self) -> RunId {
        self.stored_as.unwrap_or(self.authentic.result().run_id)
    }
}

/// The ticket that the store recorded before a run began.
struct StoredTicket {
    ticket: Ticket,
    /// Whether the run was offered to remote workers.
    is_remote: bool,
}

impl<'a> Verifier<'a> {
    /// A verifier that trusts the local keys and the store's workers, and expects the ticket that `store` has.
    pub fn local(store: &'a Store, host: &Host) -> Result<Self> {
        let mut verifier = Self::trusting(store.trusted_keys(host)?, Some(store));
        verifier.expect.workers = store.worker_keys(host)?;
        Ok(verifier)
    }

    /// A verifier that trusts these keys alone, and expects the ticket that `store` has.
    pub fn trusting(keys: Vec<PublicKey>, store: Option<&'a Store>) -> Self {
        Self {
            keys,
            store,
            expect: Expect::default(),
            task: None,
            tree: None,
            base: None,
            policy: None,
            rerun: None,
            consume: false,
            allow_late: false,
        }
    }

    /// Reads the stored receipt of `id` back from disk. It must be that run's, and no other's.
    pub fn stored(store: &'a Store, host: &Host, id: RunId) -> Result<VerifiedReceipt> {
        let mut verifier = Self::local(store, host)?;
        verifier.expect.run_id = Some(id.to_string());
        let path = store.receipt_path(id);
        verifier.file(&path)?.or_error(&path)
    }

    /// Reads the store's receipt of the run that `ticket` names, and verifies that it answers `ticket`.
    /// All of this verifier's other checks are made too.
    pub fn stored_against(&self, ticket: &Ticket) -> Result<VerifiedReceipt> {
        let no_store = || Error::host(format!("there is no store to read {} from", ticket.run_id));
        let path = self.store.ok_or_else(no_store)?.receipt_path(ticket.run_id);
        let opened = self.open_file(&path).map(|candidate| Candidate { ticket: Some(ticket), ..candidate });
        self.judge_one(opened)?.or_error(&path)
    }

    /// Verifies the receipt at `path`. If that is a run's place in the store, the receipt must be that run's.
    ///
    /// A bad receipt gives a [`Verification`] with a failed check. An error means that the host failed.
    pub fn file(&self, path: &Path) -> Result<Verification> {
        self.judge_one(self.open_file(path))
    }

    /// Verifies the receipt in `bytes`, as [`file`](Self::file) does.
    pub fn bytes(&self, bytes: &[u8]) -> Result<Verification> {
        self.judge_one(self.open_bytes(bytes))
    }

    fn open_file(&self, path: &Path) -> Result<Candidate<'static>, Refusal> {
        let bytes = files::read_bounded(path, MAX_RECEIPT_BYTES).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => Refusal::Missing,
            _ => Refusal::Unreadable(format!("it cannot be read: {error}")),
        })?;
        let mut candidate = self.open_bytes(&bytes)?;
        candidate.stored_as = self.store.and_then(|store| place::run_stored_at(store, path));
        Ok(candidate)
    }

    fn open_bytes(&self, bytes: &[u8]) -> Result<Candidate<'static>, Refusal> {
        match self.authenticate(bytes) {
            Ok(authentic) => Ok(Candidate { authentic, stored_as: None, ticket: None }),
            Err(refusal) => Err(mistakes::mistaken_for_a_receipt(bytes).unwrap_or(refusal)),
        }
    }

    fn judge_one(&self, opened: Result<Candidate<'_>, Refusal>) -> Result<Verification> {
        let mut verifications = self.judge_all(vec![opened])?;
        verifications.pop().ok_or_else(|| Error::host("the receipt was not judged"))
    }

    /// Returns one verification for each of `opened`, in the same order.
    fn judge_all(&self, opened: Vec<Result<Candidate<'_>, Refusal>>) -> Result<Vec<Verification>> {
        let runs: Vec<RunId> = opened.iter().flatten().map(Candidate::expected_run).collect();
        let mut tickets = self.stored_tickets(&runs)?.into_iter();
        let mut verifications = Vec::new();
        for receipt in opened {
            let verification = match receipt {
                Ok(candidate) => self.judge(candidate, tickets.next().flatten())?,
                Err(refusal) => Verification::refused(&refusal),
            };
            verifications.push(verification);
        }
        Ok(verifications)
    }

    /// Looks up the ticket of each run. The store is not asked if the caller expects a ticket of its own.
    fn stored_tickets(&self, runs: &[RunId]) -> Result<Vec<Option<StoredTicket>>> {
        let (Some(store), None) = (self.store, &self.expect.ticket) else {
            return Ok(runs.iter().map(|_| None).collect());
        };
        let rows = store.tickets(runs.iter().copied())?;
        let named = |(ticket, is_remote)| StoredTicket { ticket, is_remote };
        Ok(rows.into_iter().map(|row| row.map(named)).collect())
    }

    /// Makes every check that follows the signature's.
    fn judge(&self, candidate: Candidate<'_>, stored: Option<StoredTicket>) -> Result<Verification> {
        let RunResult { run_id, verdict, reason, .. } = *candidate.authentic.result();
        let signer = candidate.authentic.signer();
        let expect = self.expectations(&candidate, stored.as_ref());
        let mut correlation = candidate.authentic.correlate(&expect);

        let is_remote = stored.is_some_and(|stored| stored.is_remote) || self.is_only_a_worker(signer);
        if is_remote && !self.allow_late {
            correlation.add(self.check_first(correlation.result()));
        }
        for check in self.check_against_files(correlation.result()) {
            correlation.add(check);
        }
        let rerun = self.check_rerun(&correlation)?;
        correlation.add(rerun.check);
        // This comes last, so that a receipt which fails another check is not used up.
        correlation.add(self.check_consume(&correlation)?);

        Ok(Verification {
            checks: correlation.checks().to_vec(),
            authentic: Some(Signed { run_id, verdict, reason, signer }),
            outside: self
                .base
                .as_ref()
                .map(|base| base.outside(correlation.result(), self))
                .unwrap_or_default(),
            verified: correlation.verified().ok(),
            rerun_exit_code: rerun.exit_code,
        })
    }

    /// The caller's expectations, with what the store and the task file add for this receipt.
    fn expectations(&self, candidate: &Candidate<'_>, stored: Option<&StoredTicket>) -> Expect {
        let answered = candidate.authentic.result().ticket();
        let mut expect = self.expect.clone();

        // The receipt must answer every ticket at hand. `Expect` holds one, so it is given one that
        // the receipt does not answer, if there is any.
        let stored = stored.map(|stored| &stored.ticket);
        let tickets = [candidate.ticket, self.expect.ticket.as_ref(), stored];
        let tickets: Vec<&Ticket> = tickets.into_iter().flatten().collect();
        let unanswered = tickets.iter().find(|ticket| ***ticket != answered);
        expect.ticket = unanswered.or(tickets.first()).copied().cloned();

        // A receipt in another run's place is refused even if that run's ticket is not at hand.
        if candidate.expected_run() != answered.run_id {
            expect.run_id = Some(candidate.expected_run().to_string());
        }
        if let Some(task) = &self.task {
            expect.task_fingerprint = Some(task.fingerprint());
        }
        expect
    }

    /// Remote workers may answer one order twice, or too late. Only the receipt that the coordinator
    /// stored counts as the run's.
    fn check_first(&self, result: &RunResult) -> Check {
        let id = result.run_id;
        let path = self.store.map(|store| store.receipt_path(id));
        let stored = path.and_then(|path| self.open_file(&path).ok());
        let is_the_stored_one = stored.is_some_and(|stored| stored.authentic.result() == result);
        let found = if is_the_stored_one {
            Ok("it is the answer that the coordinator took".to_owned())
        } else {
            Err(format!(
                "the coordinator did not take it as the answer to {id}; only `diff` and `run --from` do"
            ))
        };
        Check::made("first", found)
    }

    /// Compares the run with the task file, the folder, the revision and the policy that were given.
    fn check_against_files(&self, result: &RunResult) -> [Check; 4] {
        let rules = self.task.as_ref().map(|task| task.holds(result));
        let tree = self.tree.as_ref().map(|tree| tree.holds(result, self.store));
        let base = self.base.as_ref().map(|base| base.holds(result, self));
        let policy = self.policy.as_ref().map(|policy| policy.holds(result, self));
        [
            Check::if_asked("rules", rules),
            Check::if_asked("tree", tree),
            Check::if_asked("base", base),
            Check::if_asked("policy", policy),
        ]
    }

    fn check_rerun(&self, so_far: &Correlation) -> Result<RerunOutcome> {
        let Some(rerun) = &self.rerun else {
            return Ok(RerunOutcome::skipped("not asked for"));
        };
        // No command is run for a receipt that is already refused.
        if so_far.checks().iter().any(|check| check.status == Status::Failed) {
            return Ok(RerunOutcome::skipped("another check failed"));
        }
        rerun.check(so_far.result(), self)
    }

    /// Records the receipt as used. The check fails if it was used before.
    fn check_consume(&self, so_far: &Correlation) -> Result<Check> {
        if !self.consume {
            return Ok(Check::skipped("consume", "not asked for"));
        }
        let Ok(receipt) = so_far.clone().verified() else {
            return Ok(Check::skipped("consume", "another check failed"));
        };
        let Some(store) = self.store else {
            return Ok(Check::made("consume", Err("there is no store to record its use in".to_owned())));
        };
        let is_first_use = store.consume(&receipt)?;
        let found = if is_first_use {
            Ok("its first use".to_owned())
        } else {
            Err("it has already been consumed".to_owned())
        };
        Ok(Check::made("consume", found))
    }

    /// The tree that the run left, read from the expected folder or else from the store.
    /// Its digest is the signed one.
    fn output_of(&self, result: &RunResult) -> Option<Tree> {
        let from_folder = self.tree.as_ref().and_then(|tree| tree.signed(result));
        if from_folder.is_some() {
            return from_folder;
        }
        let from_store = self.store?.objects().tree(result.output_tree);
        from_store.inspect_err(|error| tracing::debug!("the store has no signed tree: {error}")).ok()
    }

    /// The tree that the run began from, made by undoing the run's changes. Its digest is the signed one.
    fn input_of(&self, result: &RunResult) -> Option<Tree> {
        let undo = |change: &Change| Change {
            path: change.path.clone(),
            before: change.after,
            after: change.before,
        };
        let undone: Vec<Change> = result.changes.iter().map(undo).collect();
        let undone = ChangeSet::try_from(undone).ok()?;
        let input = self.output_of(result)?.apply(&undone).ok()?;
        (input.digest() == result.input.tree).then_some(input)
    }

    /// The runs inside a loop's closing receipt: its steps and its gate. Any other receipt has none.
    fn embedded(&self, result: &RunResult) -> Result<Vec<LoopRun>, String> {
        match &result.closes {
            Some(record) => record.runs(&self.keys_of_steps()),
            None => Ok(Vec::new()),
        }
    }
}

/// Joins the first few findings into one line, and counts the rest.
pub(super) fn first_few(mut findings: Vec<String>) -> String {
    const MOST_NAMED: usize = 5;
    if findings.len() > MOST_NAMED {
        let more = findings.len() - MOST_NAMED;
        findings.truncate(MOST_NAMED);
        findings.push(format!("and {more} more"));
    }
    findings.join("; ")
}

/// As [`first_few`], for paths.
pub(super) fn first_few_paths<'p>(paths: impl IntoIterator<Item = &'p TreePath>) -> String {
    first_few(paths.into_iter().map(TreePath::to_string).collect()).replace("; ", ", ")
}
