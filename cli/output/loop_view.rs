//! A loop as it happens, and its summary.

use std::time::Duration;

use serde_json::{Value, json};
use terrarium_controller::{
    driver::{LoopDetails, LoopObserver, Report},
    machine::{ApiWait, Fate, Machine, Purpose, Unit},
};
use terrarium_receipt::{Ending, ItemTests, Reason, RunResult, VerifiedReceipt};
use terrarium_runner::{budget::Caps, run::Observer};

use super::{
    Paint,
    progress::Progress,
    spending,
    summary::{self, Sheet},
    text,
};

const MOST_ROWS: usize = 12;

impl LoopObserver for Progress {
    fn launching(&self, machine: &Machine, purpose: Purpose) -> Box<dyn Observer + Send + '_> {
        // While other runs are under way, the status line knows more than the machine does.
        if machine.pending_runs().next().is_none() {
            self.show_spending(machine.usage(), machine.caps());
        }
        if let Purpose::Work(unit) = purpose {
            let model = machine.model_for(unit).map(|model| format!(" ({})", text::clipped(model, 60)));
            let heading = format!(
                "tick {}: {}{}",
                machine.ticks() + 1,
                subject(machine, purpose),
                model.unwrap_or_default()
            );
            self.say(&format!("{}\n", Paint::stderr().strong(&heading)));
        }
        // Only steps run side by side, and so need telling apart.
        let is_step = matches!(purpose, Purpose::Work(Unit::Step(_)));
        Box::new(self.lane(if is_step { format!("{} ", subject(machine, purpose)) } else { String::new() }))
    }

    fn on_receipt(&self, machine: &Machine, purpose: Purpose, receipt: &VerifiedReceipt) {
        let (result, paint) = (receipt.result(), Paint::stderr());
        let verdict = summary::verdict(result.verdict, result.reason, paint);
        let outcome = match purpose {
            Purpose::Gate | Purpose::Watch if receipt.passed() => verdict,
            Purpose::Gate if result.reason == Some(Reason::NoChange) => {
                "not met, as no work is done yet".to_owned()
            }
            Purpose::Gate | Purpose::Watch => {
                format!("{}: {}", paint.bad("failed"), text::line(&result.detail))
            }
            Purpose::Screen => {
                machine.second_opinion().map(|screen| screen.opinion.to_string()).unwrap_or_default()
            }
            _ if receipt.passed() && result.summary == result.detail => verdict,
            _ if let Some(fault) = result.api_fault => format!("{verdict}: {fault}"),
            _ => format!("{verdict}: {}", one_line(&result.summary, 100)),
        };
        let id = paint.faint(&summary::short_id(result.run_id));
        let mut lines = format!("  {}: {outcome}{} {id}\n", subject(machine, purpose), figures(result));
        if spends_no_tick(result) && matches!(purpose, Purpose::Work(_)) {
            lines.push_str("    → that was the API's fault, so it spends no tick\n");
        }
        for (unit, fate) in &machine.last_effects().fates {
            let is_own = purpose == Purpose::Work(*unit);
            let fate = match fate {
                Fate::Accepted => paint.good("accepted"),
                Fate::Rejected(why) if *why == result.summary => paint.bad("rejected"),
                Fate::Rejected(why) => format!("{}: {}", paint.bad("rejected"), one_line(why, 200)),
                Fate::KeptAsDraft => "kept as a draft for the next tick".to_owned(),
                Fate::TickedOff => "ticked off".to_owned(),
                Fate::StaysOpen(why) => format!("stays open, because {}", one_line(why, 200)),
            };
            let whose = if is_own { String::new() } else { format!("{}: ", name(machine, *unit)) };
            lines.push_str(&format!("    → {whose}{fate}\n"));
        }
        self.say(&lines);
    }

    fn waiting(&self, time: Duration) {
        // The status line ends with the time so far.
        self.status(format!("next tick in {}s (Ctrl-C stops the loop), elapsed", time.as_secs_f64().ceil()));
    }

    fn waiting_for_the_api(&self, machine: &Machine, wait: ApiWait) {
        self.show_spending(machine.usage(), machine.caps());
        let until = summary::local_time(wait.until);
        if self.is_a_new_wait(wait.until) {
            self.say(&format!(
                "{} {}\n",
                Paint::stderr().strong(&format!("waiting until {until}:")),
                wait.fault
            ));
        }
        let until = summary::clock_time(wait.until);
        self.status(format!("waiting for the API until {until} (Ctrl-C stops the loop), elapsed"));
    }
}

/// Whether a child ended on a fault of the API that its loop waits out.
pub(crate) fn spends_no_tick(child: &RunResult) -> bool {
    child.api_fault.is_some_and(|fault| fault.is_temporary())
}

/// The tests that failed in a run, and what it cost, as clauses to add to its line.
fn figures(result: &RunResult) -> String {
    let failing = result.tests.as_ref().filter(|tests| tests.totals.failing > 0).map(|tests| {
        format!(
            "{} failing: {}",
            tests.totals.failing,
            summary::some_ids(&tests.failing, tests.totals.failing)
        )
    });
    let cost = spending::brief(result.spent(), Caps::default());
    failing.into_iter().chain(cost).map(|figure| format!("; {figure}")).collect()
}

/// The beginning of `text`, with a mark where each line ended.
fn one_line(text: &str, most: usize) -> String {
    let lines: Vec<_> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    text::clipped(&lines.join(" ↵ "), most)
}

fn name(machine: &Machine, unit: Unit) -> String {
    text::clipped(machine.name(unit), 60)
}

fn subject(machine: &Machine, purpose: Purpose) -> String {
    let name = |unit| name(machine, unit);
    match purpose {
        Purpose::Gate | Purpose::Watch => "the contract's proof".to_owned(),
        Purpose::Screen => "the second opinion".to_owned(),
        Purpose::Work(unit) => name(unit),
        Purpose::Reprove(unit) => format!("{}, on the new state", name(unit)),
        Purpose::Recheck(unit) => {
            let proof = match unit {
                Unit::Step(_) => format!("the proof of {}", name(unit)),
                Unit::NO_TEST_LOST => "the contract's tests".to_owned(),
                _ => "the contract's check".to_owned(),
            };
            let whose =
                machine.last_effects().candidate.map(|unit| format!(", with the changes of {}", name(unit)));
            proof + &whose.unwrap_or_default()
        }
    }
}

pub(crate) fn state(reason: Option<Ending>, paint: Paint) -> String {
    match reason {
        None => "running".to_owned(),
        Some(Ending::GateMet) => paint.good("passed"),
        Some(reason @ (Ending::Stopped | Ending::Blocked)) => paint.doubtful(reason.as_str()),
        Some(reason) => paint.bad(reason.as_str()),
    }
}

/// The report, with its details and the tests of the `closing` receipt.
pub(crate) fn value(report: &Report, details: Option<&LoopDetails>, closing: Option<&RunResult>) -> Value {
    let mut value = json!(report);
    if let (Value::Object(fields), Value::Object(more)) = (&mut value, json!(details)) {
        fields.extend(more);
    }
    if let Some(tests) = closing.and_then(|closing| closing.tests.as_ref()) {
        value["tests"] = json!(tests);
    }
    if !items(closing).is_empty() {
        value["items"] = json!(items(closing));
    }
    value
}

fn items(closing: Option<&RunResult>) -> &[ItemTests] {
    closing.and_then(|closing| closing.closes.as_ref()).map_or(&[], |record| &record.items)
}

/// A finished item, with the tests that show it.
pub(crate) fn item(ItemTests { name, fixed, added, .. }: &ItemTests) -> String {
    let lists = [("fixed", fixed), ("added", added)].into_iter().filter(|(_, ids)| !ids.is_empty());
    let parts: Vec<_> =
        lists.map(|(what, ids)| format!("{what} {}", summary::some_ids(ids, ids.len() as u64))).collect();
    let shown_by = if parts.is_empty() { "no test shows it".to_owned() } else { parts.join("; ") };
    format!("{}: {shown_by}", text::clipped(name, 60))
}

/// The tests and the changes, what the loop did and spent, and for one that has not passed, how to go on.
pub(crate) fn sheet(
    report: &Report,
    details: Option<&LoopDetails>,
    closing: Option<&RunResult>,
    paint: Paint,
) -> Sheet {
    let has_passed = report.reason == Some(Ending::GateMet);
    let mut state = state(report.reason, paint);
    if report.reason.is_some() && !has_passed {
        state = format!("not passed ({state})");
    }
    let mut sheet = Sheet::new(&format!("{state} {}", text::clipped(&report.title, 72)), paint);
    if let Some(closing) = closing {
        summary::test_rows(&mut sheet, closing);
        // What a watch has seen change is no work of its own.
        if report.looks.is_none() {
            summary::change_rows(&mut sheet, closing);
        }
    }
    sheet.rows("why", &report.detail);
    if let Some(details) = details {
        sheet.row("hint", &details.hints.join("\n"));
        let waiting = details.waiting.as_ref();
        sheet.rows(
            "waiting",
            waiting.map(|wait| format!("until {}: {}", summary::local_time(wait.until), wait.why)),
        );
    }
    sheet.rows("loop", [&report.loop_id]);
    sheet.rows(
        "scope",
        report.scope.as_ref().map_or(vec!["everything".to_owned()], |scope| some(scope, "nothing")),
    );
    let (accepted, rejected) = (report.accepted.len(), report.rejected.len());
    match report.looks {
        Some(looks) => sheet.rows("looks", [looks.to_string()]),
        None => sheet.rows("ticks", [format!("{} ({accepted} accepted, {rejected} rejected)", report.ticks)]),
    }
    if let Some(details) = details {
        sheet.rows("spent", spending::whole(details.usage, details.caps));
        let activity = summary::local_time(details.last_activity_at);
        let elapsed = summary::duration(details.elapsed_ms);
        sheet.rows("elapsed", [format!("{elapsed}; the last activity was at {activity}")]);
    }
    match items(closing) {
        [] if report.closed.is_empty() => {}
        [] => sheet.rows("done", some(&report.closed, "")),
        items => sheet.rows("done", items.iter().map(item)),
    }
    let command = one_line(report.gate.as_deref().unwrap_or_default(), 60);
    let proof = match (report.gate_run.map(summary::short_id), report.gate_holds) {
        (Some(run), true) => format!("`{command}` passed, in {run}"),
        (Some(run), false) => format!("`{command}` has not passed; its last run was {run}"),
        (None, _) if report.gate.is_none() => "there is none".to_owned(),
        (None, _) => format!("`{command}` has not been run"),
    };
    sheet.rows("proof", [proof]);
    sheet.rows("evidence", report.evidence.iter().map(summary::screen));
    sheet.rows("screen", report.screen.iter().map(summary::screen));
    if !has_passed {
        what_is_left(&mut sheet, report, details);
    }
    sheet.rows("receipt", &report.receipt);
    sheet
}

/// The last tick's result, what remains, and what a restart needs.
fn what_is_left(sheet: &mut Sheet, report: &Report, details: Option<&LoopDetails>) {
    let signature = report.last_signature.as_ref().map(|last| {
        let blocker = last
            .blocker
            .as_ref()
            .map(|blocker| format!(", blocked by {}", text::clipped(blocker, 80)))
            .unwrap_or_default();
        format!("{}, tree {}, {}{blocker}", text::clipped(&last.item, 50), last.tree.short(), last.validation)
    });
    sheet.rows("last tick", signature);
    sheet.rows("remains", some(&report.remains, "nothing"));
    sheet.rows(
        "drafts",
        report.drafts.iter().map(|run| format!("terrarium diff {}", summary::short_id(*run))),
    );
    let last_failure = details.and_then(|details| details.last_failure).filter(|_| report.looks.is_none());
    sheet.rows("failure", last_failure.map(|run| format!("terrarium show {}", summary::short_id(run))));
    // A contract in this folder goes by its short name.
    let here = std::env::current_dir().map(|here| format!("{}/", here.display())).ok();
    let here =
        here.filter(|here| report.contract.strip_prefix(here).is_some_and(|rest| !rest.starts_with('-')));
    let shorten = |hint: &String| here.as_ref().map_or(hint.clone(), |here| hint.replace(here, ""));
    sheet.rows("restart", report.restart.as_ref().map(shorten));
}

/// The first rows of `list`, or the words `or` if it is empty.
fn some(list: &[String], or: &str) -> Vec<String> {
    let more = list.len().checked_sub(MOST_ROWS + 1).map(|more| format!("and {} more", more + 1));
    let rows = list.iter().take(MOST_ROWS).map(|row| text::clipped(row, 160)).chain(more);
    rows.chain(list.is_empty().then(|| or.to_owned())).collect()
}
