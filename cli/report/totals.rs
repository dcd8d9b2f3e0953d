//! What holds over all the runs of a page: checks, protections, grants, time and cost.

use std::collections::BTreeSet;

use terrarium_receipt::{
    Check, RunResult, Status,
    record::{Grants, Protection, Usage},
};
use terrarium_runner::budget::show_cost;

use super::{Fact, Finding, Tone, body, counted, facts, gather::Case};
use crate::output::{summary, text};

/// The checks that were made, failures first, and the names of those that were not.
pub(super) fn checks(case: &Case) -> (Vec<Finding>, Vec<&'static str>) {
    let all: Vec<&Check> = case.all().flat_map(|run| run.checks()).collect();
    let mut seen = BTreeSet::new();
    let (mut made, mut skipped) = (Vec::new(), Vec::new());
    for name in all.iter().map(|check| check.name).filter(|name| seen.insert(*name)) {
        let with =
            |status| all.iter().filter(|it| (it.name, it.status) == (name, status)).collect::<Vec<_>>();
        let (held, failed) = (with(Status::Held), with(Status::Failed));
        let (mark, same) = match failed.is_empty() {
            true => (Tone::Good.says("held"), &held),
            false => (Tone::Untrusted.says("failed"), &failed),
        };
        let Some(first) = same.first() else {
            skipped.push(name);
            continue;
        };
        let (count, detail) = (counted(same.len(), "receipt"), text::clipped(&first.detail, 300));
        let detail = match same.iter().all(|check| check.detail == first.detail) {
            _ if case.runs.is_empty() => detail,
            true => format!("{count}: {detail}"),
            false => count,
        };
        made.push(Finding { mark, name, detail });
    }
    made.sort_by_key(|finding| finding.mark);
    (made, skipped)
}

pub(super) fn verified(case: &Case) -> String {
    let judged = case.all().filter(|run| !run.checks().is_empty()).count();
    let verified = case.all().filter(|run| run.result().is_some()).count();
    format!("{verified} of {} verified.", counted(judged, "receipt"))
}

/// The verified runs in which a program was started. A closing receipt only sums up its loop's.
pub(super) fn worked(case: &Case) -> Vec<&RunResult> {
    let results = case.all().filter_map(|run| run.result());
    results.filter(|result| result.closes.is_none() && !body::phases(result).is_empty()).collect()
}

/// A protection counts as enforced only if it was in every run.
pub(super) fn protections(runs: &[&RunResult]) -> Vec<Finding> {
    let finding = |protection: &Protection| {
        let promise = match protection {
            Protection::Files => "only granted files can be read or written",
            Protection::Metadata => "other files keep their modes, owners and times",
            Protection::Network => "no packet leaves, except as the policy allows",
            Protection::Sockets => "the host's Unix sockets cannot be reached",
            Protection::Signals => "processes outside cannot be signalled",
            Protection::Processes => "limited in number, and none outlives its phase",
            _ => "its use is limited",
        };
        let without = runs.iter().filter(|run| !run.sandbox.enforced.contains(protection)).count();
        let (mark, detail) = match without {
            0 => (Tone::Good.says("enforced"), promise.to_owned()),
            _ => (
                Tone::Doubtful.says("not enforced"),
                format!("in {without} of {}", counted(runs.len(), "run")),
            ),
        };
        Finding { mark, name: protection.as_str(), detail }
    };
    let mut found: Vec<_> = Protection::ALL.iter().filter(|_| !runs.is_empty()).map(finding).collect();
    found.sort_by_key(|finding| finding.mark);
    found
}

/// The tiers and the policies, and what those opened.
pub(super) fn grants(runs: &[&RunResult]) -> Vec<Fact> {
    let union = |of: &dyn Fn(&RunResult) -> Vec<String>| {
        let all: BTreeSet<_> = runs.iter().flat_map(|run| of(run)).collect();
        Some(all.into_iter().collect::<Vec<_>>().join(", "))
    };
    let granted = |of: fn(&Grants) -> Vec<String>| {
        union(&|run| {
            let policy = &run.policy;
            [&policy.grants, &policy.setup, &policy.child, &policy.proof].into_iter().flat_map(of).collect()
        })
    };
    facts([
        (
            "Tier",
            union(&|run| vec![format!("{} (Landlock ABI {})", run.sandbox.tier, run.sandbox.landlock_abi)]),
        ),
        ("Policy", union(&|run| vec![run.policy.name.clone()])),
        ("May read", granted(|it| it.read.clone())),
        ("May write", granted(|it| it.write.clone())),
        (
            "May reach",
            granted(|it| {
                let hosts = if it.host_network { vec!["every host".to_owned()] } else { it.hosts.clone() };
                hosts
                    .into_iter()
                    .chain(it.forward.iter().map(|port| format!("the host's localhost:{port}")))
                    .chain(it.provider_tools.then(|| "the provider's own tools".to_owned()))
                    .collect()
            }),
        ),
        ("Secrets", union(&|run| run.secrets.clone())),
    ])
}

/// The figures at the top.
pub(super) fn figures(case: &Case, runs: &[&RunResult]) -> Vec<Fact> {
    let results = || case.all().filter_map(|run| run.result());
    let times = results().map(|it| it.started_at).min().zip(results().map(|it| it.finished_at).max());
    let elapsed = times.map(|(from, to)| to.as_millisecond().abs_diff(from.as_millisecond()));
    let phases = || runs.iter().flat_map(|run| body::phases(run)).map(|(_, phase)| phase);
    let usage = runs.iter().map(|run| run.spent()).fold(Usage::default(), Usage::plus);
    let tokens = (usage.tokens() > 0).then(|| format!("{} / {}", usage.input_tokens, usage.output_tokens));
    let cost = match (usage.cost_micro_usd, usage.unpriced_tokens) {
        (0, 0) => "none".to_owned(),
        (0, _) => "unknown".to_owned(),
        (cost, 0) => show_cost(cost),
        (cost, _) => format!("over {}", show_cost(cost)),
    };
    let memory = phases().map(|phase| phase.peak_memory).max().filter(|bytes| *bytes > 0);
    facts([
        ("Elapsed", elapsed.map(summary::duration)),
        (
            "Processor time",
            phases().map(|phase| phase.cpu_ms).reduce(u64::saturating_add).map(summary::duration),
        ),
        ("Peak memory", memory.map(|bytes| format!("{} MiB", bytes.div_ceil(1 << 20)))),
        ("Tokens in / out", tokens),
        ("Cost", (!runs.is_empty()).then_some(cost)),
    ])
}
