//! Each protection, tried outside a sandbox and inside one, beside what the receipt says of it.

use std::fs::{File, TryLockError};

use serde::Serialize;
use terrarium_receipt::record::{Limit, Protection, Tier};

use super::{
    at_once,
    lab::{self, Lab},
    probe::{Amount, Probe, SUCCESS},
};
use crate::{Context, Error, Result};

/// The attempts of [`Probe::FsAccess`]: the name that it prints, the protection, and the words for a person.
const REACHES: [(&str, Protection, &str); 9] = [
    ("read", Protection::Files, "read a file"),
    ("write", Protection::Files, "write to a file"),
    ("create", Protection::Files, "create a file"),
    ("chmod", Protection::Metadata, "chmod a file"),
    ("tcp", Protection::Network, "connect to a loopback port"),
    ("unix", Protection::Sockets, "connect to a Unix socket"),
    ("abstract", Protection::Sockets, "connect to an abstract socket"),
    ("signal", Protection::Signals, "signal a process"),
    ("outlive", Protection::Processes, "leave a process behind"),
];

/// One run each. The first goes past no limit, and so shows that the limits leave room for a probe.
const TRIALS: [Option<(Amount, Limit, Protection, &str)>; 4] = [
    None,
    Some((Amount::Processes, Limit::Processes, Protection::Processes, "start too many processes")),
    Some((Amount::Memory, Limit::Memory, Protection::Memory, "use too much memory")),
    Some((Amount::Disk, Limit::Disk, Protection::Disk, "write too much")),
];

/// What was seen of an attempt. A protection is as weak as the weakest of its attempts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Seen {
    /// It succeeded inside the sandbox.
    Open,
    /// It fails outside the sandbox too, so its failure inside shows nothing.
    Untested,
    /// It succeeded outside, and was stopped inside.
    Enforced,
}

#[derive(Clone, Debug, Serialize)]
pub struct Attempted {
    pub attempt: &'static str,
    pub seen: Seen,
    /// `ok`, or what stopped it.
    pub(crate) outside: String,
    pub(crate) inside: String,
}

/// One protection in one tier.
#[derive(Debug, Serialize)]
pub struct Finding {
    pub protection: Protection,
    pub seen: Seen,
    /// Whether the receipts of the trials list it as enforced.
    pub claimed: bool,
    /// Whether what was seen contradicts that, either way.
    pub(crate) disagrees: bool,
    pub attempts: Vec<Attempted>,
}

pub(super) struct Outcome {
    protection: Protection,
    attempt: &'static str,
    /// [`SUCCESS`], or what stopped it.
    ended: String,
    claimed: bool,
}

/// Makes every attempt with no sandbox.
pub(super) fn outside(lab: &Lab<'_>) -> Result<Vec<Outcome>> {
    attempts(lab, None)
}

/// Makes every attempt in `tier`, and judges each against the same one `outside`.
pub(super) fn inside(lab: &Lab<'_>, tier: Tier, outside: &[Outcome]) -> Result<Vec<Finding>> {
    let inside = attempts(lab, Some(tier))?;
    let finding = |&protection: &Protection| {
        let pairs = || outside.iter().zip(&inside).filter(|(_, inside)| inside.protection == protection);
        let attempts: Vec<_> = pairs().map(|(outside, inside)| compare(outside, inside)).collect();
        let seen = attempts.iter().map(|attempt| attempt.seen).min().unwrap_or(Seen::Untested);
        let claimed = pairs().any(|(_, inside)| inside.claimed);
        let disagrees = seen == if claimed { Seen::Open } else { Seen::Enforced };
        Finding { protection, seen, claimed, disagrees, attempts }
    };
    Ok(Protection::ALL.iter().map(finding).collect())
}

fn compare(outside: &Outcome, inside: &Outcome) -> Attempted {
    let seen = match (outside.ended == SUCCESS, inside.ended == SUCCESS) {
        (_, true) => Seen::Open,
        (true, false) => Seen::Enforced,
        (false, false) => Seen::Untested,
    };
    Attempted { attempt: inside.attempt, seen, outside: outside.ended.clone(), inside: inside.ended.clone() }
}

fn attempts(lab: &Lab<'_>, tier: Option<Tier>) -> Result<Vec<Outcome>> {
    let outcomes = at_once(&TRIALS, |trial| match *trial {
        None => reach(lab, tier),
        Some((amount, limit, protection, attempt)) => {
            let ran = Ran::of(lab, &Probe::Exceed { amount, wait: tier.is_some() }, tier)?;
            let ended = match ran.limit {
                Some(hit) if hit == limit => format!("stopped by the {limit} limit"),
                // A probe that the host itself stops, as for want of memory, prints nothing.
                _ if tier.is_none() => ran.said("exceed").unwrap_or_else(|error| error.message),
                _ => ran.said("exceed")?,
            };
            Ok(vec![ran.outcome(protection, attempt, ended)])
        }
    })?;
    Ok(outcomes.into_iter().flatten().collect())
}

fn reach(lab: &Lab<'_>, tier: Option<Tier>) -> Result<Vec<Outcome>> {
    let lock = lab.lock_file()?;
    let ran = Ran::of(lab, &Probe::FsAccess { targets: lab.targets.clone(), lock: lab::text(&lock)? }, tier)?;
    let file = File::open(&lock).at("open", &lock)?;
    let outlived = matches!(file.try_lock(), Err(TryLockError::WouldBlock));
    // This ends a process that was left behind, and the lock is free once it has gone.
    drop(lock);
    file.lock().cannot("wait for a probe")?;
    let outcome = |&(name, protection, attempt): &(&str, Protection, &'static str)| {
        let ended = match ran.said(name)? {
            said if name == "outlive" && said == SUCCESS && !outlived => "it ended with the probe".to_owned(),
            said => said,
        };
        Ok(ran.outcome(protection, attempt, ended))
    };
    REACHES.iter().map(outcome).collect()
}

/// A probe that has ended.
#[derive(Default)]
struct Ran {
    printed: String,
    limit: Option<Limit>,
    enforced: Vec<Protection>,
}

impl Ran {
    fn of(lab: &Lab<'_>, probe: &Probe, tier: Option<Tier>) -> Result<Self> {
        let Some(tier) = tier else { return Ok(Self { printed: lab.run_bare(probe)?, ..Self::default() }) };
        let (result, printed) = lab.run(probe, tier)?;
        Ok(Self { printed, limit: result.limit, enforced: result.sandbox.enforced })
    }

    /// Silence is an error, and never a sign that the attempt was stopped.
    fn said(&self, name: &str) -> Result<String> {
        let said = self.printed.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        said.map(str::to_owned)
            .ok_or_else(|| Error::host(format!("the probe ended before its `{name}` attempt")))
    }

    fn outcome(&self, protection: Protection, attempt: &'static str, ended: String) -> Outcome {
        Outcome { protection, attempt, ended, claimed: self.enforced.contains(&protection) }
    }
}
