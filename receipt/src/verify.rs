//! The verifier: the only way from bytes to a [`VerifiedReceipt`].
//!
//! [`Authentic::open`] checks who signed a receipt, and [`Authentic::correlate`] checks what it is about.
//! [`Correlation::verified`] then accepts the receipt if no check has failed.

use std::{fmt::Display, time::Duration};

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use crate::{
    Basis, Digest, PublicKey, Refusal, RunResult, Ticket, Verdict,
    envelope::Envelope,
    statement::{self, Opened},
};

/// How far the signer's clock may be ahead of the verifier's.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(5);

/// How a check came out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    /// The check was made, and the receipt satisfied it.
    Held,
    /// The check was made, and the receipt cannot be trusted.
    Failed,
    /// The check was not asked for, or an earlier failure kept it from being made.
    NotChecked,
}

/// One check of a receipt, and its result.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// A short, fixed name, such as `signature` or `nonce`.
    pub name: &'static str,
    /// How the check came out.
    pub status: Status,
    /// What was found, in words for people.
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
        match found {
            Some(found) => Self::made(name, found),
            None => Self::skipped(name, "not asked for"),
        }
    }
}

impl Refusal {
    /// The refusal as a list of checks, like that of [`Correlation::checks`].
    pub fn checks(&self) -> Vec<Check> {
        let failed = self.failed_check();
        match self {
            Self::Signature(_) => vec![failed],
            Self::Missing | Self::Unreadable(_) | Self::Untrusted(_) => {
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
            Self::Missing | Self::Unreadable(_) => "format",
            Self::Signature(_) => "signature",
            Self::Untrusted(_) => "trust",
            Self::Type(_) => "type",
            Self::Header(_) => "header",
            Self::Chain(_) => "chain",
        };
        Check::made(name, Err(self.to_string()))
    }
}

/// The values that a receipt must agree with. A field that is `None` is not checked.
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
    /// Whether to refuse a receipt that records a doubt.
    pub no_doubts: bool,
    /// Keys that are believed only as remote workers. A receipt that one of them signed must answer `ticket`.
    pub workers: Vec<PublicKey>,
}

impl Expect {
    /// Expects the receipt to have the run id, the fingerprint and the nonce of `ticket`.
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

    /// Makes the checks of [`open`](Self::open), except for that of a loop's chain.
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

    /// The id of the trusted key that signed it.
    pub fn signer(&self) -> Digest {
        self.signer
    }

    /// Compares the receipt with what the caller expects.
    pub fn correlate(self, expect: &Expect) -> Correlation {
        let result = &self.result;
        let ticket = match &expect.ticket {
            Some(ticket) => Check::made("ticket", answers_ticket(result, ticket)),
            None if expect.workers.iter().any(|worker| worker.id() == self.signer) => {
                Check::made("ticket", Err("a worker signed it, and no ticket is at hand".to_owned()))
            }
            None => Check::skipped("ticket", "none is at hand"),
        };
        // Each of these is `None` if the caller did not ask for it.
        let task = expect.task_fingerprint.map(|wanted| same(&result.task_fingerprint, &wanted));
        let run_id = expect.run_id.as_ref().map(|wanted| same(&result.run_id.to_string(), wanted));
        let nonce = expect.nonce.as_ref().map(|wanted| same(&result.nonce.to_string(), wanted));
        let challenge = expect.challenge.as_ref().map(|wanted| has_challenge(result, wanted));
        let age = expect.max_age.map(|(max_age, now)| is_fresh(result.finished_at, max_age, now));
        let proof = expect.require_proof.then(|| rests_on_proof(result));

        // `open` made the checks that are listed as held. Had one failed, there would be no `Authentic`.
        let held = |name, detail: &str| Check::made(name, Ok(detail.to_owned()));
        let mut checks = vec![
            held("signature", "Ed25519, over the stored payload"),
            held("trust", &format!("signed by the trusted key {}", self.signer.short())),
            held("type", statement::Predicate::predicate_type(result)),
            held("header", "agrees with what was signed"),
            ticket,
            Check::if_asked("task", task),
            Check::if_asked("run-id", run_id),
            Check::if_asked("nonce", nonce),
            Check::if_asked("challenge", challenge),
            Check::if_asked("age", age),
            Check::if_asked("proof", proof),
        ];
        if expect.no_doubts {
            checks.push(Check::made("doubts", has_no_doubts(result)));
        }
        if let Some(record) = &result.closes {
            let links = record.chain.len();
            checks.push(held("chain", &format!("leads from the lock to the final tree; links: {links}")));
        }
        checks.extend(result.baseline_check());
        Correlation { receipt: self, checks }
    }
}

fn answers_ticket(result: &RunResult, ticket: &Ticket) -> Result<String, String> {
    if result.ticket() == *ticket {
        Ok("the run id, fingerprint and nonce are the ticket's".to_owned())
    } else {
        Err(format!("it does not answer the ticket of {}", ticket.run_id))
    }
}

fn has_challenge(result: &RunResult, wanted: &str) -> Result<String, String> {
    match &result.challenge {
        Some(found) => same(found.as_str(), wanted),
        None => Err("the run was given no challenge".to_owned()),
    }
}

fn same<T: PartialEq + Display + ?Sized>(found: &T, wanted: &T) -> Result<String, String> {
    if found == wanted {
        Ok(found.to_string())
    } else {
        Err(format!("the receipt has {found}, not {wanted}"))
    }
}

/// Checks that a run ended at most `max_age` ago, and not in the future.
fn is_fresh(finished: Timestamp, max_age: Duration, now: Timestamp) -> Result<String, String> {
    let age = now.duration_since(finished);
    let shown = SignedDuration::from_millis(i64::try_from(age.as_millis()).unwrap_or(i64::MAX));
    if age < -CLOCK_SKEW {
        Err(format!("it is dated {finished}, which is in the future"))
    } else if age.is_positive() && age.unsigned_abs() > max_age {
        Err(format!("it has expired: it is {shown:#} old"))
    } else {
        Ok(format!("{shown:#} old"))
    }
}

/// Checks that neither the runner nor a screen doubts the work.
fn has_no_doubts(result: &RunResult) -> Result<String, String> {
    let doubts = result.doubts();
    if doubts.is_empty() { Ok("it records none".to_owned()) } else { Err(doubts.join("; ")) }
}

/// Checks that the task has a proof, and that a pass rests on that proof.
///
/// A run that failed has no basis. It satisfies this check, since its receipt is a true record of a failure.
fn rests_on_proof(result: &RunResult) -> Result<String, String> {
    match (&result.task.proof, result.basis) {
        (Some(proof), None | Some(Basis::Proof | Basis::Tests)) => Ok(proof.to_string()),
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

/// A receipt that is authentic and agrees with everything that its verifier expected.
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
