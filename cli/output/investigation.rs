//! An investigation, as it goes and as Markdown. All that a child wrote is put in code spans.

use std::{fmt::Write, path::Path};

use serde_json::json;
use terrarium_controller::investigate::{
    Budget, Ceilings, Entry, Inventory, Item, Report, Status, StopReason, Work,
};
use terrarium_receipt::Digest;

use super::{summary, text};

fn code(words: &str) -> String {
    text::code_span(words, 1200)
}

fn ceilings(Ceilings { children, rounds, turns, wall_ms, research_calls }: Ceilings) -> String {
    let time = summary::duration(wall_ms);
    format!(
        "first children {children}, follow-up rounds {rounds}, turns {turns}, time {time}, research calls {research_calls}"
    )
}

pub(crate) fn opening(report: &Report) -> String {
    let mut out = format!("{} budget tier: {}\n", report.tier, ceilings(report.budget.ceilings));
    for (role, choice) in report.roles.iter() {
        if let Some(why) = &choice.fallback {
            let _ =
                writeln!(out, "note: the {role} is {}, as {}", text::line(&choice.agent), text::line(why));
        }
    }
    out
}

/// The line for the round that has just ended.
pub(crate) fn round(report: &Report) -> String {
    let children = report.runs.iter().filter(|run| run.round == report.rounds).map(|run| {
        let probe = run.probe.as_ref().map(|id| format!(" on {id}")).unwrap_or_default();
        let unread = run.unread.as_ref().map(|why| format!(" ({})", text::clipped(why, 100)));
        format!("{}{probe}{}", run.role, unread.unwrap_or_default())
    });
    format!("round {}: {}; {}\n", report.rounds, children.collect::<Vec<_>>().join(", "), tally(report))
}

fn tally(report: &Report) -> String {
    let [verified, open, conflicted] =
        [Status::Verified, Status::Open, Status::Conflicted].map(|s| report.count(s));
    format!("{verified} verified, {open} open, {conflicted} conflicted")
}

/// The ledger, with what is verified first.
pub(crate) fn findings(report: &Report) -> String {
    let mut out = String::new();
    for (status, heading) in
        [(Status::Verified, "Verified"), (Status::Conflicted, "Conflicted"), (Status::Open, "Open")]
    {
        let mut entries: Vec<_> = report.ledger.iter().filter(|entry| entry.status == status).collect();
        entries.sort_by_key(|entry| std::cmp::Reverse(entry.impact));
        out.extend(entries.first().map(|_| format!("## {heading}\n\n")));
        for Entry { id, claim, source, confidence, impact, next_probe, .. } in &entries {
            let confidence = confidence.map_or("no".to_owned(), |level| level.to_string());
            let _ = writeln!(out, "- **{id}** {} ({impact} impact, {confidence} confidence)", code(claim));
            let next = next_probe.as_ref().filter(|_| status != Status::Verified);
            for (label, words) in [("Source", source.as_ref()), ("Next probe", next)] {
                out.extend(words.map(|words| format!("  - {label}: {}\n", code(words))));
            }
        }
        out.extend(entries.first().map(|_| "\n"));
    }
    out
}

pub(crate) fn markdown(report: &Report, signer: Digest, path: &Path) -> String {
    let list = |items: Vec<String>| if items.is_empty() { "nothing".to_owned() } else { items.join(", ") };
    let Report { question, tier, stop_reason, stop_detail, investigation_id, .. } = report;
    let mut out = format!("# Investigation\n\n{}\n\n", code(question));
    let reason = json!(stop_reason);
    let detail = match stop_reason {
        StopReason::Error => code(stop_detail),
        _ => text::line(stop_detail),
    };
    let _ = writeln!(
        out,
        "{}. It stopped (`{}`): {detail}. This is what was found within the {tier} tier's budget, and there may be more.\n",
        tally(report),
        reason.as_str().unwrap_or_default(),
    );
    out.push_str(&findings(report));
    out.push_str("## Still unknown\n\n");
    out.extend(report.unknowns.iter().map(|unknown| format!("- {}\n", code(unknown))));
    let _ =
        writeln!(out, "\n## Inspected\n\n{}\n", list(report.inspected.iter().map(|it| code(it)).collect()));
    if let Some(Work { change, run_id, verdict, .. }) = &report.work {
        let outcome = run_id.zip(*verdict).map_or("It did not run.".to_owned(), |(run, verdict)| {
            format!("Its verdict is {verdict}. Nothing is applied; see `terrarium diff {run}`.")
        });
        let _ = writeln!(out, "## The change\n\n{}\n\n{outcome}\n", code(change));
    }
    out.push_str("## Runs\n\n| Round | Role | Agent | Model | Run |\n|---|---|---|---|---|\n");
    for (run, choice) in report.runs.iter().filter_map(|run| Some((run, report.roles.get(&run.role)?))) {
        let (agent, model) =
            (text::code_cell(&choice.agent), text::code_cell(choice.model.as_deref().unwrap_or_default()));
        let fallback = if choice.fallback.is_some() { " (a fallback)" } else { "" };
        let _ =
            writeln!(out, "| {} | {} | {agent}{fallback} | {model} | {} |", run.round, run.role, run.run_id);
    }
    let Budget { raised, reason, .. } = &report.budget;
    let _ = writeln!(out, "\n- Ceilings: {}", ceilings(report.budget.ceilings));
    if let Some(reason) = reason.as_ref().filter(|_| !raised.is_empty()) {
        let _ = writeln!(out, "- Raised with {}, because {}", raised.join(", "), code(reason));
    }
    let Inventory { agents, skills, extensions, tools, mcp, web, .. } = &report.inventory;
    let names = |items: &[Item]| items.iter().map(|item| code(&item.name)).collect::<Vec<_>>();
    let hosts = web.items().iter().map(|host| code(host)).collect();
    let kinds = [
        ("agents", &agents[..]),
        ("skills", skills),
        ("extensions", extensions),
        ("tools", tools),
        ("mcp", mcp.items()),
    ];
    for (kind, names) in kinds.map(|(kind, items)| (kind, names(items))).into_iter().chain([("web", hosts)]) {
        let _ = writeln!(
            out,
            "- {kind}: {}",
            if names.is_empty() { "unavailable".to_owned() } else { list(names) }
        );
    }
    let path = code(&path.to_string_lossy());
    format!("{out}\n{investigation_id} is signed by key {} in {path}.\n", signer.short())
}
