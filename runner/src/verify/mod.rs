//! Verifying with what a host has at hand: its keys, its stored tickets, and a task file.

mod task;
mod tree;

use std::path::Path;

pub use task::ExpectedTask;
use terrarium_policies::Host;
use terrarium_receipt::{
    Authentic, Check, Correlation, Expect, MAX_RECEIPT_BYTES, PublicKey, Refusal, RunId, RunResult, Status,
    VerifiedReceipt,
};
pub use tree::ExpectedTree;

use crate::{Error, Result, files, store::Store};

/// What a receipt must satisfy.
pub struct Verifier<'a> {
    /// The only keys that are trusted.
    pub keys: Vec<PublicKey>,
    /// Where tickets are looked up, and receipts are consumed.
    pub store: Option<&'a Store>,
    pub expect: Expect,
    pub task: Option<ExpectedTask>,
    pub tree: Option<ExpectedTree>,
    /// Whether a receipt is accepted only once.
    pub consume: bool,
}

/// All that was found out about one receipt.
#[derive(Clone, Debug)]
pub struct Verification {
    pub checks: Vec<Check>,
    /// What was signed, if a trusted key signed it. It may be about something else.
    pub authentic: Option<RunResult>,
    /// The receipt, if no check failed.
    pub verified: Option<VerifiedReceipt>,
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
        Ok(Self {
            keys: store.trusted_keys(host)?,
            store: Some(store),
            expect: Expect::default(),
            task: None,
            tree: None,
            consume: false,
        })
    }

    /// Reads the stored receipt of `id` back from disk. It must be that run's, and no other's.
    pub fn stored(store: &'a Store, host: &Host, id: RunId) -> Result<VerifiedReceipt> {
        let mut verifier = Self::local(store, host)?;
        verifier.expect.run_id = Some(id.to_string());
        let path = store.receipt_path(id);
        verifier.file(&path)?.or_error(&path)
    }

    /// Verifies the receipt at `path`. An error is the host's failure, never the receipt's.
    pub fn file(&self, path: &Path) -> Result<Verification> {
        match files::read_bounded(path, MAX_RECEIPT_BYTES) {
            Ok(bytes) => self.bytes(&bytes),
            Err(error) => {
                Ok(Verification::refused(&Refusal::Unreadable(format!("it cannot be read: {error}"))))
            }
        }
    }

    pub fn bytes(&self, bytes: &[u8]) -> Result<Verification> {
        let authentic = match Authentic::open(bytes, &self.keys) {
            Ok(authentic) => authentic,
            Err(refusal) => {
                return Ok(Verification::refused(&mistaken_for_a_receipt(bytes).unwrap_or(refusal)));
            }
        };
        let correlation = self.correlate(authentic)?;
        let (mut checks, result) = (correlation.checks().to_vec(), correlation.result().clone());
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
        Ok(Verification { checks, authentic: Some(result), verified })
    }

    fn correlate(&self, authentic: Authentic) -> Result<Correlation> {
        let mut expect = self.expect.clone();
        if let Some(store) = self.store.filter(|_| expect.ticket.is_none()) {
            expect.ticket = store.run(authentic.result().run_id)?.map(|run| run.ticket);
        }
        expect.task_fingerprint =
            self.task.as_ref().map(ExpectedTask::fingerprint).or(expect.task_fingerprint);
        let mut correlation = authentic.correlate(&expect);
        let rules = self.task.as_ref().map(|task| task.holds(correlation.result()));
        correlation.add(Check::if_asked("rules", rules));
        let tree = self.tree.as_ref().map(|tree| tree.holds(correlation.result(), self.store));
        correlation.add(Check::if_asked("tree", tree));
        Ok(correlation)
    }
}

/// Recognises what `run` prints, which people take for the receipt, and says where that is.
fn mistaken_for_a_receipt(bytes: &[u8]) -> Option<Refusal> {
    let text = terrarium_receipt::text::decode(bytes).ok()?;
    let line = text.lines().rev().find_map(|line| line.strip_prefix(crate::claim::CLAIM));
    let printed: serde_json::Value = serde_json::from_str(line.unwrap_or(&text)).ok()?;
    let path = printed.get("receipt").filter(|_| printed.get("payload").is_none())?.as_str()?;
    Some(Refusal::Unreadable(format!(
        "this is the result that `terrarium run` prints, which is not signed; it says that the receipt is at {path}"
    )))
}
