//! A result, as a person reads it and as a program does.

use std::{fmt::Write, path::Path};

use jiff::{Timestamp, tz::TimeZone};
use serde_json::{Value, json};
use terrarium_receipt::{
    Reason, RunId, RunResult, Verdict,
    record::{
        AgentRecord, ApiFault, Credential, Opinion, Phase, ProviderTools, Screen, TestRecord, UserSetup,
    },
};
use terrarium_runner::{
    budget::{Caps, show_cost},
    run::{Step, failed_step, failed_trial, feedback, for_a_worker, what_failed},
    store::{Store, StoredRun},
};

use super::{Paint, audience, spending, text};

const MOST_CHANGES: usize = 15;
const MOST_IDS: usize = 3;
const TAIL_LINES: usize = 12;

/// The predicate, and the path of the stored receipt.
pub(crate) fn value(result: &RunResult, receipt: &Path) -> Value {
    let mut value = json!(audience::shown(result));
    value["receipt"] = json!(receipt.to_string_lossy());
    value
}

/// The ticket of a run, and how far it has come. It has no verdict: only a receipt gives one.
pub(crate) fn unfinished(run: &StoredRun) -> Value {
    let mut value = json!(run.ticket);
    (value["state"], value["verdict"], value["startedAt"]) =
        (json!(run.state()), Value::Null, json!(run.started_at));
    value
}

/// The one line that `run` prints on stdout.
pub(crate) fn line(result: &RunResult, receipt: &Path) -> String {
    let RunResult { run_id, task_fingerprint, nonce, verdict, summary, .. } = result;
    let fields = json!({
        "runId": run_id, "taskFingerprint": task_fingerprint, "nonce": nonce,
        "verdict": verdict, "summary": summary, "receipt": receipt.to_string_lossy(),
    });
    format!("TERRARIUM_RESULT={}\n", text::json(&fields.to_string()))
}

/// The verdict with its reason, such as `failed (proof-failed)`.
pub(crate) fn verdict(verdict: Verdict, reason: Option<Reason>, paint: Paint) -> String {
    let words = reason.map_or(verdict.to_string(), |reason| format!("{verdict} ({reason})"));
    match verdict {
        Verdict::Passed => paint.good(&words),
        Verdict::Unproven | Verdict::Inconclusive | Verdict::Cancelled => paint.doubtful(&words),
        _ => paint.bad(&words),
    }
}

pub(crate) fn duration(milliseconds: u64) -> String {
    match milliseconds {
        ..1000 => format!("{milliseconds}ms"),
        1000..60_000 => format!("{:.1}s", milliseconds as f64 / 1000.0),
        60_000..3_600_000 => format!("{}m{:02}s", milliseconds / 60_000, milliseconds / 1000 % 60),
        _ => format!("{}h{:02}m", milliseconds / 3_600_000, milliseconds / 60_000 % 60),
    }
}

/// A time on the user's own clock, with its date unless that is today's.
pub(crate) fn clock_time(time: Timestamp) -> String {
    let local = time.to_zoned_datetime(TimeZone::system());
    let is_today = local.date() == Timestamp::now().to_zoned_datetime(TimeZone::system()).date();
    local.strftime(if is_today { "%H:%M:%S" } else { "%Y-%m-%d %H:%M" }).to_string()
}

/// As [`clock_time`], with how far it is from now.
pub(crate) fn local_time(time: Timestamp) -> String {
    let now = Timestamp::now();
    let shown = clock_time(time);
    let distance = duration(time.as_millisecond().abs_diff(now.as_millisecond()));
    if time > now { format!("{shown}, in {distance}") } else { format!("{shown}, {distance} ago") }
}

/// What to do about a single run that the API failed.
pub(crate) fn api_hint(fault: ApiFault) -> String {
    if !fault.is_temporary() {
        return "add credit or raise the account's spending limit; `--from last` keeps the work".to_owned();
    }
    let when = fault.resets_at.map_or("later".to_owned(), |time| format!("after {}", local_time(time)));
    format!("try again {when}; `--from last` keeps the work, and `terrarium loop run` waits by itself")
}

/// Labelled rows below a heading.
pub(crate) struct Sheet {
    pub(crate) text: String,
    paint: Paint,
}

impl Sheet {
    pub(crate) fn new(heading: &str, paint: Paint) -> Self {
        Self { text: format!("{heading}\n"), paint }
    }

    /// Adds one row for each line of `value`, with the label beside the first.
    pub(crate) fn row(&mut self, label: &str, value: &str) {
        self.rows(label, value.lines());
    }

    /// Adds one row for each of `values`. A newline in one does not begin another.
    pub(crate) fn rows(&mut self, mut label: &str, values: impl IntoIterator<Item = impl AsRef<str>>) {
        for value in values {
            let label = self.paint.faint(&format!("{:<9}", std::mem::take(&mut label)));
            let _ = writeln!(self.text, "  {label} {}", text::line(value.as_ref()));
        }
    }
}

/// The verdict, the tests, the changes, the reason in plain words, and the tail of what failed.
pub(crate) fn sheet(result: &RunResult, store: &Store, paint: Paint) -> Sheet {
    if audience::is_an_agent() {
        return sheet_for_an_agent(result, store);
    }
    sheet_with(result, &what_failed(result, store, TAIL_LINES), paint)
}

/// As [`sheet`], with nothing of the `hidden` tests but how many failed.
pub(crate) fn sheet_for_an_agent(result: &RunResult, store: &Store) -> Sheet {
    sheet_with(&for_a_worker(result), &feedback(result, store, TAIL_LINES), Paint::none())
}

/// The counts of the tests, and the first ids of each kind.
pub(crate) fn test_rows(sheet: &mut Sheet, result: &RunResult) {
    let Some(tests) = tests_to_show(result).filter(|tests| !tests.runner.is_empty() || tests.after.is_some())
    else {
        return;
    };
    sheet.rows("tests", [tests.to_string()]);
    sheet.rows("", test_lists(tests).into_iter().map(|(what, ids)| format!("{what}: {ids}")));
}

/// A loop that failed with nothing accepted has the tests from before any work. If those pass, they would only
/// make it look like a success.
pub(crate) fn tests_to_show(result: &RunResult) -> Option<&TestRecord> {
    let tests = result.tests.as_ref()?;
    let came_to_nothing =
        result.closes.is_some() && result.verdict != Verdict::Passed && result.changes.is_empty();
    let all_pass = tests.after.as_ref().is_some_and(|counts| counts.failed == 0);
    (!(came_to_nothing && all_pass)).then_some(tests)
}

/// Each list of tests that is not empty, with its name.
pub(crate) fn test_lists(tests: &TestRecord) -> Vec<(&'static str, String)> {
    let TestRecord { totals, .. } = tests;
    let lists = [
        ("fixed", &tests.fixed, totals.fixed),
        ("added", &tests.added, totals.added),
        ("failing", &tests.failing, totals.failing),
        ("lost", &tests.lost, totals.lost),
        ("changed", &tests.changed, totals.changed),
        ("flaky", &tests.flaky, totals.flaky),
    ];
    let filled = lists.into_iter().filter(|(_, ids, _)| !ids.is_empty());
    filled.map(|(what, ids, total)| (what, some_ids(ids, total))).collect()
}

/// The first of `total` ids.
pub(crate) fn some_ids(ids: &[String], total: u64) -> String {
    let shown: Vec<_> = ids.iter().take(MOST_IDS).map(|id| text::clipped(id, 80)).collect();
    match total.saturating_sub(shown.len() as u64) {
        0 => shown.join(", "),
        more => format!("{}, and {more} more", shown.join(", ")),
    }
}

fn sheet_with(result: &RunResult, tail: &str, paint: Paint) -> Sheet {
    let heading = format!(
        "{} {}",
        verdict(result.verdict, result.reason, paint),
        text::clipped(&result.task.title, 72)
    );
    let mut sheet = Sheet::new(&heading, paint);
    test_rows(&mut sheet, result);
    change_rows(&mut sheet, result);
    sheet.rows("why", [why(result)]);
    if result.summary != result.detail {
        sheet.rows("agent", [format!("“{}”", text::clipped(&result.summary, 300))]);
    }
    sheet.rows("usage", result.agent.iter().map(agent));
    sheet
        .rows("spent", result.closes.as_ref().and_then(|_| spending::whole(result.spent(), Caps::default())));
    sheet.rows("set-up", result.agent.as_ref().and_then(user_setup));
    sheet.rows("refused", result.agent.as_ref().and_then(refused_tools));
    sheet.rows("secrets", secrets(result));
    if let Some((proof, ran)) = result.task.proof.as_ref().zip(result.proof.as_ref()) {
        sheet.rows("proof", [format!("{}  ({})", text::clipped(&proof.to_string(), 60), ending(ran))]);
    }
    sheet.rows(
        "evidence",
        result.evidence.iter().filter(|found| found.opinion == Opinion::Doubtful).map(screen),
    );
    sheet.rows("screen", result.screen.iter().map(screen));
    if result.closes.is_none() {
        let step = failed_step(result);
        // A preset's events were shown as they came, and its error is in the reason.
        let is_event =
            |line: &str| step == Some(Step::Child) && result.agent.is_some() && line.starts_with('{');
        sheet.rows(
            "output",
            tail.lines().filter(|line| !is_event(line)).map(|line| format!("│ {}", text::clipped(line, 160))),
        );
    }
    sheet
}

/// The reason in plain words, without the counts that the row of the tests has.
pub(crate) fn why(result: &RunResult) -> &str {
    let Some(tests) = tests_to_show(result) else { return &result.detail };
    let counts = [format!(": {tests}"), format!(" ({tests})")];
    counts.iter().find_map(|counts| result.detail.strip_suffix(counts)).unwrap_or(&result.detail)
}

/// The files that changed, and those that look like work but were ignored.
pub(crate) fn change_rows(sheet: &mut Sheet, result: &RunResult) {
    let listed = result
        .changes
        .iter()
        .take(MOST_CHANGES)
        .map(|change| format!("{:<7} {}", change.verb(), change.path));
    let more =
        result.changes.len().checked_sub(MOST_CHANGES + 1).map(|more| format!("and {} more", more + 1));
    sheet.rows("changes", listed.chain(more).chain(result.changes.is_empty().then(|| "none".to_owned())));
    ignored_rows(sheet, result);
}

/// The files that look like work, and that an ignore rule kept out of the changes.
fn ignored_rows(sheet: &mut Sheet, result: &RunResult) {
    let advice = "git ignores these, so they were not kept; mend the ignore rule, or name them in `outputs`";
    let paths = result.ignored.iter().take(MOST_CHANGES).map(ToString::to_string);
    sheet.rows("ignored", paths.chain(result.ignored.first().map(|_| advice.to_owned())));
}

/// A preset, and what it used.
pub(crate) fn agent(agent: &AgentRecord) -> String {
    let key = match agent.credential {
        Credential::Injected => Some("key kept outside the sandbox"),
        Credential::Held => Some("key held by the agent"),
        _ => None,
    };
    let parts = [
        Some(agent.preset.clone()),
        agent.model.as_ref().map(|model| text::clipped(model, 60).to_string()),
        agent.turns.map(|turns| format!("{turns} turn{}", if turns == 1 { "" } else { "s" })),
        agent.input_tokens.zip(agent.output_tokens).map(|(sent, got)| format!("{sent} tokens in, {got} out")),
        agent.cost_micro_usd.map(show_cost),
        key.map(str::to_owned),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

/// What the user's config gave an agent.
pub(crate) fn user_setup(agent: &AgentRecord) -> Option<String> {
    let UserSetup { digest, files, mcp_servers, .. } = agent.user_setup.as_ref()?;
    let mut parts = vec![format!("your own ({})", digest.short())];
    parts.extend((*files > 0).then(|| format!("{files} file{}", if *files == 1 { "" } else { "s" })));
    parts.extend(mcp_servers.iter().map(|name| format!("the MCP server {name}")));
    Some(parts.join(", "))
}

fn refused_tools(agent: &AgentRecord) -> Option<String> {
    let asked = some_ids(&agent.refused_tools, agent.refused_tools.len() as u64);
    let fix = "a policy allows that with `provider_tools = true` under [network]";
    (!asked.is_empty()).then(|| format!("a request to the provider for {asked}; {fix}"))
}

/// The variables whose secret a sandbox is given.
pub(crate) fn secrets(result: &RunResult) -> Option<String> {
    (!result.secrets.is_empty()).then(|| format!("{} in the sandbox", result.secrets.join(", ")))
}

/// A screen's opinion, with its grounds.
pub(crate) fn screen(screen: &Screen) -> String {
    format!("{}: {}", screen.opinion, text::clipped(&screen.detail, 600))
}

pub(crate) fn ending(phase: &Phase) -> String {
    let how = match (phase.exit_code, phase.signal) {
        _ if phase.timed_out => "timed out".to_owned(),
        (Some(code), _) => format!("exit {code}"),
        (None, signal) => format!("signal {}", signal.unwrap_or_default()),
    };
    format!("{how} after {}", duration(phase.wall_ms))
}

/// The tier, and what it left unenforced.
pub(crate) fn sandbox(result: &RunResult) -> String {
    if result.sandbox.enforced.is_empty() {
        return "none on this host".to_owned();
    }
    let sandbox = &result.sandbox;
    let unenforced: Vec<_> = sandbox.unenforced.iter().map(|protection| protection.as_str()).collect();
    let holes = if unenforced.is_empty() {
        "all enforced".to_owned()
    } else {
        format!("unenforced: {}", unenforced.join(", "))
    };
    let policy = &result.policy;
    let is_allowed = policy.grants.provider_tools || policy.child.provider_tools;
    let provider = match result.agent.as_ref().and_then(|agent| agent.provider_tools) {
        Some(ProviderTools::Unchecked) => "; the provider's own tools are unchecked",
        _ if is_allowed => "; the provider's own tools are allowed",
        _ => "",
    };
    let loopback = if sandbox.brokered == Some(false) { "; no loopback" } else { "" };
    format!("{}, Landlock ABI {}, {holes}{loopback}{provider}", sandbox.tier, sandbox.landlock_abi)
}

/// Enough of a run's id to name it: its time, and twelve more bits.
pub(crate) fn short_id(run: RunId) -> String {
    run.to_string().chars().take("ter_00000000-0000-0000".len()).collect()
}

/// The commands that the user is likely to want now.
pub(crate) fn next_commands(result: &RunResult, receipt: &str) -> Vec<String> {
    // The ids of a batch are minted together, and differ only near their ends.
    let is_of_batch = result.parent.as_ref().is_some_and(|parent| parent.starts_with("batch_"));
    let id = if is_of_batch { result.run_id.to_string() } else { short_id(result.run_id) };
    let mut next = Vec::new();
    next.extend((!result.changes.is_empty()).then(|| format!("terrarium diff {id}")));
    let is_under_a_gate = result.parent.as_ref().is_some_and(|parent| parent.starts_with("gate:"));
    match (result.verdict, failed_step(result)) {
        (Verdict::Passed, _) if result.changes.is_empty() => next.push(format!("terrarium verify {receipt}")),
        (Verdict::Passed, _) if is_under_a_gate => next.push(format!("terrarium gate accept {id}")),
        (Verdict::Passed, _) => next.push(format!("terrarium apply {id}")),
        _ if let Some(trial) = failed_trial(result) => {
            next.push(format!("terrarium logs --trial {trial} {id}"))
        }
        (_, Some(Step::Baseline)) => next.push(format!("terrarium logs --baseline {id}")),
        (_, Some(Step::Proof)) => next.push(format!("terrarium logs --proof {id}")),
        (_, Some(Step::Child) | None) if result.child.is_some() => next.push(format!("terrarium logs {id}")),
        _ => next.push(format!("terrarium show {id}")),
    }
    next
}
