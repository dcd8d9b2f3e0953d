//! Whether runs can work on this host, found out by making some.

mod advice;
mod lab;
mod probe;
mod trial;

use std::thread;

pub use advice::Advice;
use lab::Lab;
pub use probe::probe;
use serde::Serialize;
use terrarium_policies::Host;
use terrarium_receipt::record::Tier;
pub use trial::{Attempted, Finding, Seen};

use crate::{Cancel, Context, Error, Result, host::launcher::Sandbox, store::Health};

/// All that `terrarium doctor` found.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Diagnosis {
    /// Whether runs can work here, which is when there are no `problems`.
    pub ok: bool,
    pub problems: Vec<String>,
    pub kernel: Kernel,
    /// The tier that `auto` takes.
    pub auto: Option<Tier>,
    pub tiers: Vec<TierReport>,
    pub store: Health,
    /// What stands in the way of the `namespaces` tier.
    pub advice: Vec<Advice>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Kernel {
    pub release: String,
    pub landlock_abi: Option<i64>,
    pub abi_in_use: Option<u8>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TierReport {
    pub tier: Tier,
    pub works: bool,
    pub why_not: Option<String>,
    pub protections: Vec<Finding>,
}

impl TierReport {
    fn new(tier: Tier, tried: Result<Vec<Finding>, String>) -> Self {
        let why_not = tried.as_ref().err().cloned();
        Self { tier, works: tried.is_ok(), why_not, protections: tried.unwrap_or_default() }
    }

    fn broken_claims(&self) -> impl Iterator<Item = String> {
        self.protections.iter().filter(|finding| finding.claimed && finding.seen == Seen::Open).map(
            |finding| {
                let (tier, name) = (self.tier, finding.protection);
                format!("a receipt of the {tier} tier would list `{name}` as enforced, and it does not hold")
            },
        )
    }
}

/// Examines the host. The user's store is only read. An error means that it was cancelled.
pub fn diagnose(host: &Host, cancel: &Cancel) -> Result<Diagnosis> {
    let sandbox = Sandbox::portable();
    let kernel = Kernel {
        release: rustix::system::uname().release().to_string_lossy().into_owned(),
        landlock_abi: terrarium_sandbox::landlock_abi().ok(),
        abi_in_use: sandbox.as_ref().ok().map(|sandbox| sandbox.abi),
    };
    let tried = sandbox.and_then(|sandbox| try_tiers(sandbox, host, cancel));
    cancel.check()?;
    let (mut problems, mut advice) = (Vec::new(), Vec::new());
    let tiers = tried.unwrap_or_else(|error| {
        problems.push(error.with_hint());
        Tier::ALL.iter().map(|tier| TierReport::new(*tier, Err(error.message.clone()))).collect()
    });
    let auto = tiers.iter().find(|report| report.works).map(|report| report.tier);
    match auto {
        Some(Tier::Namespaces) => {}
        Some(_) => advice = advice::for_host(host),
        None if problems.is_empty() => problems.push("no tier works here".to_owned()),
        None => {}
    }
    problems.extend(tiers.iter().flat_map(TierReport::broken_claims));
    let store = Health::of(host);
    problems.extend(store.problems.iter().cloned());
    Ok(Diagnosis { ok: problems.is_empty(), problems, kernel, auto, tiers, store, advice })
}

/// Tries every tier, the strongest first.
fn try_tiers(mut sandbox: Sandbox, host: &Host, cancel: &Cancel) -> Result<Vec<TierReport>> {
    let lab = Lab::build(host, cancel)?;
    let outside = trial::outside(&lab)?;
    let report = |tier: &Tier| {
        sandbox.tier = *tier;
        let inside = || trial::inside(&lab, *tier, &outside).map_err(|error| error.message);
        TierReport::new(*tier, sandbox.try_out(&lab.staging()).and_then(|()| inside()))
    };
    Ok(Tier::ALL.iter().map(report).collect())
}

/// Does `work` on every item at once, as most of it is waiting.
fn at_once<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> Result<R> + Sync) -> Result<Vec<R>> {
    let work = &work;
    thread::scope(|scope| {
        let start =
            |item| thread::Builder::new().spawn_scoped(scope, move || work(item)).cannot("start a thread");
        let threads = items.iter().map(start).collect::<Result<Vec<_>>>()?;
        threads
            .into_iter()
            .map(|thread| thread.join().map_err(|_| Error::host("a trial panicked"))?)
            .collect()
    })
}
