//! The verifier: the only way from bytes to a [`VerifiedReceipt`].

use std::{fmt::Display, time::Duration};

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use crate::{
    Basis, Digest, PublicKey, Refusal, RunResult, Ticket, Verdict,
    envelope::Envelope,
    statement::{self, Opened},
};

/// How far ahead of the verifier's clock the signer's may be.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(5);

/// How a check came out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    /// It was made, and held.
    Held,
    /// It was made, and the receipt cannot be trusted.
    Failed,
    /// It was not asked for, or could not be reached.
    NotChecked,
}

/// One thing that a verifier looked at.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// A short, fixed name, such as `signature` or `nonce`.
    pub name: &'static str,
    /// How it came out.
    pub status: Status,
    /// What was found.
    pub detail: String,
}

impl Check {
    /// A check that held (`Ok`) or failed (`Err`), with what was found.
    pub fn made(name: &'static str, found: Result<String, String>) -> Self {
        match found {
            Ok(detail) => Self { name, status: Status::Held, detail },
            Err(detail) => Self { name, status: Status::Failed, detail },
        }
    }

    /// A check that was not made, and why not.
    pub fn skipped(name: &'static str, why: &str) -> Self {
        Self { name, status: Status::NotChecked, detail: why.to_owned() }
    }

    /// A check that is made only if the caller asked for it.
    pub fn if_asked(name: &'static str, found: Option<Result<String, String>>) -> Self {
        found.map_or_else(|| Self::skipped(name, "not asked for"), |found| Self::made(name, found))
    }
}

impl Refusal {
    /// The refusal as a list of checks, like that of [`Correlation::checks`].
    pub fn checks(&self) -> Vec<Check> {
        let failed = self.failed_check();
        match self {
            Self::Signature(_) => vec![failed],
            Self::Unreadable(_) | Self::Untrusted(_) => {
                vec![Check::skipped("signature", "it could not be reached"), failed]
            }
            // These are found only after the signature has been verified.
            Self::Type(_) | Self::Header(_) | Self::Chain(_) => {
                vec![Check::made("signature", Ok("made by a trusted key".to_owned())), failed]
            }
        }
    }

    fn failed_check(&self) -> Check {
        let name = match self {
            Self::Unreadable(_) => "format",
            Self::Signature(_) => "signature",
            Self::Untrusted(_) => "trust",
            Self::Type(_) => "type",
            Self::Header(_) => "header",
            Self::Chain(_) => "chain",
        };
        Check::made(name, Err(self.to_string()))
    }
}

/// What the caller knows, and the receipt must agree with. What is `None` is not checked.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Expect {
    /// The ticket that was minted for the run.
    pub ticket: Option<Ticket>,
    /// The task's fingerprint.
    pub task_fingerprint: Option<Digest>,
    /// The run's id.
    pub run_id: Option<String>,
    /// The run's nonce.
    pub nonce: Option<String>,
    /// The challenge that the run was given.
    pub challenge: Option<String>,
    /// How long ago the run may have ended, and what time it is now.
    pub max_age: Option<(Duration, Timestamp)>,
    /// Whether a pass must rest on a proof.
    pub require_proof: bool,
}

impl Expect {
    /// Expects the answer to `ticket`.
    pub fn ticket(ticket: Ticket) -> Self {
        Self { ticket: Some(ticket), ..Self::default() }
    }
}

/// A receipt that a trusted key signed. It may still be about another run or another task.
#[derive(Clone, Debug)]
pub struct Authentic {
    result: RunResult,
    signer: Digest,
    digest: Digest,
}

impl Authentic {
    /// Checks the signature, the types and the header of the receipt in `bytes`, and a loop's chain.
    pub fn open(bytes: &[u8], trusted: &[PublicKey]) -> Result<Self, Refusal> {
        let receipt = Self::of_run(&Envelope::parse(bytes)?, trusted)?;
        if let Some(record) = &receipt.result.closes {
            record.check(&receipt.result, trusted).map_err(Refusal::Chain)?;
        }
        Ok(receipt)
    }

    pub(crate) fn into_result(self) -> RunResult {
        self.result
    }

    /// As [`open`](Self::open), but follows no chain.
    pub(crate) fn of_run(envelope: &Envelope, trusted: &[PublicKey]) -> Result<Self, Refusal> {
        let Opened::<RunResult> { predicate: result, signer, payload } = statement::open(envelope, trusted)?;
        if let Some(why) = result.contradiction() {
            return Err(Refusal::Type(why.to_owned()));
        }
        statement::check_header(envelope, &result)?;
        Ok(Self { result, signer, digest: payload })
    }

    /// What was signed.
    pub fn result(&self) -> &RunResult {
        &self.result
    }

    /// Compares the receipt with what the caller expects.
    pub fn correlate(self, expect: &Expect) -> Correlation {
        let result = &self.result;
        let held = |name, detail: &str| Check::made(name, Ok(detail.to_owned()));
        let ticket = expect.ticket.as_ref().map(|ticket| match *ticket == result.ticket() {
            true => Ok("the run id, fingerprint and nonce are the ticket's".to_owned()),
            false => Err(format!("it does not answer the ticket of {}", ticket.run_id)),
        });
        let challenge = expect.challenge.as_ref().map(|wanted| match &result.challenge {
            Some(found) => same(found, wanted),
            None => Err("the run was given no challenge".to_owned()),
        });
        let mut checks = vec![
            held("signature", "Ed25519, over the stored payload"),
            held("trust", &format!("signed by the trusted key {}", self.signer.short())),
            held("type", statement::Predicate::predicate_type(result)),
            held("header", "agrees with what was signed"),
            ticket.map_or_else(|| Check::skipped("ticket", "none is at hand"), |t| Check::made("ticket", t)),
            Check::if_asked("task", expect.task_fingerprint.map(|f| same(&result.task_fingerprint, &f))),
            Check::if_asked("run-id", expect.run_id.as_ref().map(|id| same(&result.run_id.to_string(), id))),
            Check::if_asked("nonce", expect.nonce.as_ref().map(|n| same(&result.nonce.to_string(), n))),
            Check::if_asked("challenge", challenge),
            Check::if_asked("age", expect.max_age.map(|(most, now)| age(result.finished_at, most, now))),
            Check::if_asked("proof", expect.require_proof.then(|| rests_on_proof(result))),
        ];
        checks.extend(result.closes.as_ref().map(|record| {
            held("chain", &format!("leads from the lock to the final tree; links: {}", record.chain.len()))
        }));
        Correlation { receipt: self, checks }
    }
}

fn same<T: PartialEq + Display>(found: &T, wanted: &T) -> Result<String, String> {
    if found == wanted {
        Ok(found.to_string())
    } else {
        Err(format!("the receipt has {found}, not {wanted}"))
    }
}

fn age(finished: Timestamp, most: Duration, now: Timestamp) -> Result<String, String> {
    let age = now.duration_since(finished);
    let shown = SignedDuration::from_millis(i64::try_from(age.as_millis()).unwrap_or(i64::MAX));
    if age < -CLOCK_SKEW {
        Err(format!("it is dated {finished}, which is in the future"))
    } else if age.is_positive() && age.unsigned_abs() > most {
        Err(format!("it has expired: it is {shown:#} old"))
    } else {
        Ok(format!("{shown:#} old"))
    }
}

/// A run that has a proof and failed is an honest failure, not a receipt to distrust.
fn rests_on_proof(result: &RunResult) -> Result<String, String> {
    match (&result.task.proof, result.basis) {
        (Some(proof), None | Some(Basis::Proof)) => Ok(proof.to_string()),
        _ => Err("the task has no proof".to_owned()),
    }
}

/// The checks that were made on an authentic receipt.
#[derive(Clone, Debug)]
#[must_use]
pub struct Correlation {
    receipt: Authentic,
    checks: Vec<Check>,
}

impl Correlation {
    /// What was signed, whether or not the checks held.
    pub fn result(&self) -> &RunResult {
        &self.receipt.result
    }

    /// Every check so far.
    pub fn checks(&self) -> &[Check] {
        &self.checks
    }

    /// Adds a check of the caller's own, such as one that reads files.
    pub fn add(&mut self, check: Check) {
        self.checks.push(check);
    }

    /// The verified receipt, or the first check that failed.
    pub fn verified(self) -> Result<VerifiedReceipt, Check> {
        match self.checks.into_iter().find(|check| check.status == Status::Failed) {
            Some(failed) => Err(failed),
            None => Ok(VerifiedReceipt(self.receipt)),
        }
    }
}

/// A receipt that is authentic and agrees with all that its verifier expected.
///
/// [`Correlation::verified`] is the only way to one:
///
/// ```
/// # use terrarium_receipt::{Authentic, Expect, VerifiedReceipt};
/// fn check(receipt: Authentic) -> Option<VerifiedReceipt> {
///     receipt.correlate(&Expect::default()).verified().ok()
/// }
/// ```
///
/// It cannot be built, converted to, or parsed:
///
/// ```compile_fail
/// # use terrarium_receipt::{Authentic, VerifiedReceipt};
/// fn build(receipt: Authentic) -> VerifiedReceipt { VerifiedReceipt(receipt) }
/// ```
/// ```compile_fail
/// # use terrarium_receipt::{Authentic, VerifiedReceipt};
/// fn convert(receipt: Authentic) -> VerifiedReceipt { receipt.into() }
/// ```
/// ```compile_fail
/// # use terrarium_receipt::VerifiedReceipt;
/// fn parse(text: &str) -> Option<VerifiedReceipt> { serde_json::from_str(text).ok() }
/// ```
///
/// Nor can what it says be changed:
///
/// ```compile_fail
/// # use terrarium_receipt::{Verdict, VerifiedReceipt};
/// fn edit(mut receipt: VerifiedReceipt) { receipt.result().verdict = Verdict::Passed }
/// ```
#[derive(Clone, Debug)]
pub struct VerifiedReceipt(Authentic);

impl VerifiedReceipt {
    /// Opens the receipt in `bytes`, which a `trusted` key must have signed as the answer to `ticket`.
    ///
    /// This is [`Authentic::open`] followed by [`Authentic::correlate`], for a caller who expects
    /// nothing else. The error is the first check that failed.
    pub fn open_against(bytes: &[u8], trusted: &[PublicKey], ticket: &Ticket) -> Result<Self, Check> {
        let authentic = Authentic::open(bytes, trusted).map_err(|refusal| refusal.failed_check())?;
        authentic.correlate(&Expect::ticket(ticket.clone())).verified()
    }

    /// What was signed.
    pub fn result(&self) -> &RunResult {
        &self.0.result
    }

    /// Whether the verdict is `passed`.
    pub fn passed(&self) -> bool {
        self.0.result.verdict == Verdict::Passed
    }

    /// The id of the trusted key that signed it.
    pub fn signer(&self) -> Digest {
        self.0.signer
    }

    /// The digest of the signed payload, which no reformatting of the file changes.
    pub fn digest(&self) -> Digest {
        self.0.digest
    }
}
