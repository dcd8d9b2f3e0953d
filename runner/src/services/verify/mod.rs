//! Verifying with what a host has at hand: its keys, its stored tickets, a task file and a checkout.

mod base;
mod many;
mod policy;
mod rerun;
mod revision;
mod task;
mod tree;

use std::path::Path;

pub use base::ExpectedBase;
pub use many::receipts_in;
pub use policy::ExpectedPolicy;
pub use rerun::Rerun;
pub use task::ExpectedTask;
use terrarium_policies::Host;
use terrarium_receipt::{
    Authentic, Change, ChangeSet, Check, Correlation, Expect, LoopRun, MAX_RECEIPT_BYTES, PublicKey, Reason,
    Refusal, RunId, RunResult, Status, Ticket, Tree, Verdict, VerifiedReceipt,
};
pub use tree::ExpectedTree;

use crate::{Context, Error, Result, base::files, store::Store};

/// What a receipt must satisfy.
pub struct Verifier<'a> {
    /// The only keys that are trusted.
    pub keys: Vec<PublicKey>,
    /// Where tickets are looked up, and receipts are consumed.
    pub store: Option<&'a Store>,
    pub expect: Expect,
    pub task: Option<ExpectedTask>,
    pub tree: Option<ExpectedTree>,
    pub base: Option<ExpectedBase>,
    pub policy: Option<ExpectedPolicy>,
    pub rerun: Option<Rerun>,
    /// Whether a receipt is accepted only once.
    pub consume: bool,
    /// Whether a worker's receipt will do that the coordinator did not take, as it may for a draft.
    pub allow_late: bool,
}

/// All that was found out about one receipt.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Verification {
    pub checks: Vec<Check>,
    /// What was signed, if a trusted key signed it. It may be about something else.
    pub authentic: Option<Signed>,
    /// The receipt, if no check failed.
    pub verified: Option<VerifiedReceipt>,
}

/// The gist of what a trusted key signed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Signed {
    pub run_id: RunId,
    pub verdict: Verdict,
    pub reason: Option<Reason>,
}

impl Verification {
    fn refused(refusal: &Refusal) -> Self {
        Self { checks: refusal.checks(), authentic: None, verified: None }
    }

    /// The receipt, or an error that names the first check that failed.
    pub fn or_error(self, name: &Path) -> Result<VerifiedReceipt> {
        let failed = self.checks.into_iter().find(|check| check.status == Status::Failed);
        let why = failed.map(|check| check.detail).unwrap_or_default();
        self.verified.ok_or_else(|| Error::untrusted(format!("{} cannot be trusted: {why}", name.display())))
    }
}

impl<'a> Verifier<'a> {
    /// Trusts the local keys, and expects the stored ticket.
    pub fn local(store: &'a Store, host: &Host) -> Result<Self> {
        Ok(Self::trusting(store.trusted_keys(host)?, Some(store)))
    }

    /// Trusts these keys alone, and expects the ticket that `store` has.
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
        self.judge_one(self.open_file(&path), Some(ticket))?.or_error(&path)
    }

    /// Verifies the receipt at `path`. An error is the host's failure, never the receipt's.
    pub fn file(&self, path: &Path) -> Result<Verification> {
        self.judge_one(self.open_file(path), None)
    }

    pub fn bytes(&self, bytes: &[u8]) -> Result<Verification> {
        self.judge_one(self.open(bytes), None)
    }

    fn open_file(&self, path: &Path) -> Result<Authentic, Refusal> {
        let bytes = files::read_bounded(path, MAX_RECEIPT_BYTES);
        self.open(&bytes.map_err(|error| Refusal::Unreadable(format!("it cannot be read: {error}")))?)
    }

    fn open(&self, bytes: &[u8]) -> Result<Authentic, Refusal> {
        Authentic::open(bytes, &self.keys).map_err(|refusal| mistaken_for_a_receipt(bytes).unwrap_or(refusal))
    }

    fn judge_one(&self, opened: Result<Authentic, Refusal>, asked: Option<&Ticket>) -> Result<Verification> {
        self.judge_all(vec![opened], asked)?.pop().ok_or_else(|| Error::host("the receipt was not judged"))
    }

    fn judge_all(
        &self,
        opened: Vec<Result<Authentic, Refusal>>,
        asked: Option<&Ticket>,
    ) -> Result<Vec<Verification>> {
        let ids = opened.iter().flatten().map(|authentic| authentic.result().run_id);
        let store = self.store.filter(|_| self.expect.ticket.is_none());
        let mut tickets = store.map(|store| store.tickets(ids)).transpose()?.unwrap_or_default().into_iter();
        let judge = |opened| match opened {
            Ok(authentic) => self.judge(authentic, tickets.next().flatten(), asked),
            Err(refusal) => Ok(Verification::refused(&refusal)),
        };
        opened.into_iter().map(judge).collect()
    }

    fn judge(
        &self,
        authentic: Authentic,
        ticket: Option<(Ticket, bool)>,
        asked: Option<&Ticket>,
    ) -> Result<Verification> {
        let RunResult { run_id, verdict, reason, .. } = *authentic.result();
        let correlation = self.correlate(authentic, ticket, asked)?;
        let mut checks = correlation.checks().to_vec();
        let mut verified = correlation.verified().ok();
        // This comes last, so that a receipt which fails another check is not used up.
        checks.push(match (&verified, self.store.filter(|_| self.consume)) {
            (Some(receipt), Some(store)) if store.consume(receipt)? => {
                Check::made("consume", Ok("its first use".to_owned()))
            }
            (Some(_), _) if self.consume => {
                verified = None;
                Check::made("consume", Err("it has already been consumed".to_owned()))
            }
            _ => {
                Check::skipped("consume", if self.consume { "another check failed" } else { "not asked for" })
            }
        });
        Ok(Verification { checks, authentic: Some(Signed { run_id, verdict, reason }), verified })
    }

    fn correlate(
        &self,
        authentic: Authentic,
        stored: Option<(Ticket, bool)>,
        asked: Option<&Ticket>,
    ) -> Result<Correlation> {
        let mut expect = self.expect.clone();
        let first = stored
            .as_ref()
            .filter(|(_, is_remote)| *is_remote && !self.allow_late)
            .map(|_| self.is_first(&authentic));
        // The receipt must answer every ticket at hand, so one that it does not answer is checked first.
        let stored = stored.map(|(ticket, _)| ticket);
        let tickets = [asked, self.expect.ticket.as_ref(), stored.as_ref()];
        let answered = authentic.result().ticket();
        let unanswered = tickets.into_iter().flatten().find(|ticket| **ticket != answered);
        expect.ticket = unanswered.or(tickets.into_iter().flatten().next()).cloned();
        expect.task_fingerprint =
            self.task.as_ref().map(ExpectedTask::fingerprint).or(expect.task_fingerprint);
        let mut correlation = authentic.correlate(&expect);
        first.into_iter().for_each(|check| correlation.add(check));
        let rules = self.task.as_ref().map(|task| task.holds(correlation.result()));
        correlation.add(Check::if_asked("rules", rules));
        let tree = self.tree.as_ref().map(|tree| tree.holds(correlation.result(), self.store));
        correlation.add(Check::if_asked("tree", tree));
        let base = self.base.as_ref().map(|base| base.holds(correlation.result(), self));
        correlation.add(Check::if_asked("base", base));
        let policy = self.policy.as_ref().map(|policy| policy.holds(correlation.result(), self));
        correlation.add(Check::if_asked("policy", policy));
        // No command is run for a receipt that is already refused.
        let refused = correlation.checks().iter().any(|check| check.status == Status::Failed);
        correlation.add(match &self.rerun {
            None => Check::if_asked("rerun", None),
            Some(_) if refused => Check::skipped("rerun", "another check failed"),
            Some(rerun) => rerun.check(correlation.result(), self)?,
        });
        Ok(correlation)
    }

    /// An order may be answered twice, or too late. Its nonce is spent on the receipt that the store took.
    fn is_first(&self, authentic: &Authentic) -> Check {
        let id = authentic.result().run_id;
        let taken = self.store.and_then(|store| self.open_file(&store.receipt_path(id)).ok());
        Check::made(
            "first",
            match taken.is_some_and(|taken| taken.result() == authentic.result()) {
                true => Ok("it is the answer that the coordinator took".to_owned()),
                false => Err(format!(
                    "the coordinator did not take it as the answer to {id}; only `diff` and `run --from` do"
                )),
            },
        )
    }

    /// The tree that the run left, from the folder or the store. Its digest is the signed one.
    fn output_of(&self, result: &RunResult) -> Option<Tree> {
        let folder = self.tree.as_ref().and_then(|tree| tree.signed(result));
        folder.or_else(|| self.store?.objects().tree(result.output_tree).ok())
    }

    /// The tree that the run began from. Its digest is the signed one.
    fn input_of(&self, result: &RunResult) -> Option<Tree> {
        let undo = |change: &Change| Change {
            path: change.path.clone(),
            before: change.after,
            after: change.before,
        };
        let undone = ChangeSet::try_from(result.changes.iter().map(undo).collect::<Vec<_>>()).ok()?;
        let input = self.output_of(result)?.apply(&undone).ok()?;
        (input.digest() == result.input.tree).then_some(input)
    }

    /// The runs inside a loop's closing receipt: each step with its name, and the gate.
    fn embedded(&self, result: &RunResult) -> Result<Vec<LoopRun>, String> {
        result.closes.as_ref().map_or(Ok(Vec::new()), |record| record.runs(&self.keys))
    }
}

/// A private folder that is removed when it is dropped.
fn scratch() -> Result<tempfile::TempDir> {
    let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
    tempfile::Builder::new()
        .prefix("terrarium-")
        .permissions(private)
        .tempdir()
        .cannot("make a temporary folder")
}

/// The beginning of a list of findings, on one line.
fn first_few(mut found: Vec<String>) -> String {
    const MOST_NAMED: usize = 5;
    let more = found.len().saturating_sub(MOST_NAMED);
    found.truncate(MOST_NAMED);
    found.extend((more > 0).then(|| format!("and {more} more")));
    found.join("; ")
}

/// Recognises what `run` prints, which people take for the receipt, and says where that is.
fn mistaken_for_a_receipt(bytes: &[u8]) -> Option<Refusal> {
    let text = terrarium_receipt::text::decode(bytes).ok()?;
    let line = text.lines().rev().find_map(|line| line.strip_prefix(crate::spec::claim::CLAIM));
    let printed: serde_json::Value = serde_json::from_str(line.unwrap_or(&text)).ok()?;
    if printed.get("investigationId").is_some() {
        let hint = "this is an investigation's report; `terrarium investigate --verify` checks it";
        return Some(Refusal::Unreadable(hint.to_owned()));
    }
    let path = printed.get("receipt").filter(|_| printed.get("payload").is_none())?.as_str()?;
    Some(Refusal::Unreadable(format!(
        "this is the result that `terrarium run` prints, which is not signed; it says that the receipt is at {path}"
    )))
}
