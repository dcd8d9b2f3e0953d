//! A batch, as it goes and as it stands.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Mutex, Once, PoisonError},
};

use serde_json::{Value, json};
use terrarium_controller::batch::{BatchObserver, BatchStatus, Member};
use terrarium_receipt::{RunId, RunResult, Verdict, VerifiedReceipt, record::Usage};
use terrarium_runner::{
    Error, Result,
    budget::Caps,
    run::usage_so_far,
    store::{Store, StoredBatch},
};

use super::{
    Paint,
    console::{self, StatusLine},
    spending, summary, text,
};
use crate::session::Session;

const MOST_LIVE_ROWS: usize = 12;

/// Prints where a batch stands.
pub(crate) fn show(session: &Session, store: &Store, batch: &StoredBatch) -> Result<BatchStatus> {
    let standing = BatchStatus::of(batch, store, &session.host)?;
    print(session, store, batch, &standing).map(|()| standing)
}

/// What `--json` prints.
pub(crate) fn document(store: &Store, batch: &StoredBatch, standing: &BatchStatus) -> Value {
    let runs: Vec<_> = standing.runs.iter().map(|run| value(run, store)).collect();
    json!({
        "batchId": batch.id, "join": batch.join, "ok": standing.ok, "winners": standing.winners,
        "state": if standing.ok.is_some() { "ended" } else { "running" }, "runs": runs,
        "usage": usage(store, standing),
    })
}

fn usage(store: &Store, standing: &BatchStatus) -> Usage {
    let spent_by = |run: &Member| match run {
        Member::Unfinished(run) => usage_so_far(store, run.ticket.run_id),
        Member::Ended(receipt) => Some(receipt.result().spent()),
        Member::Lost(..) => None,
    };
    standing.runs.iter().filter_map(spent_by).fold(Usage::default(), Usage::plus)
}

pub(crate) fn print(
    session: &Session,
    store: &Store,
    batch: &StoredBatch,
    standing: &BatchStatus,
) -> Result<()> {
    if session.json {
        return super::document(&document(store, batch, standing));
    }
    let paint = Paint::stdout();
    let line = |run: &Member| match run {
        Member::Unfinished(run) => row(run.ticket.run_id, run.state(), str::to_owned, &run.title),
        Member::Ended(receipt) => ended_row(receipt.result(), paint),
        Member::Lost(ticket, error) => lost_row(ticket.run_id, error, paint),
    };
    let rows: String = standing.runs.iter().map(line).collect();
    let passed = standing.runs.iter().filter(|run| matches!(run, Member::Ended(r) if r.passed())).count();
    let state = match standing.ok {
        None => "running".to_owned(),
        Some(true) => paint.good("ok"),
        Some(false) => paint.bad("not ok"),
    };
    let total = standing.runs.len();
    let spent = spent_so_far(usage(store, standing));
    super::print(format!(
        "{rows}{state}: {passed} of {total} passed{spent}, join {}, {}\n",
        batch.join, batch.id
    ))
}

/// A clause to add to the counts, if anything was spent.
fn spent_so_far(usage: Usage) -> String {
    spending::brief(usage, Caps::default()).map(|spent| format!(", {spent}")).unwrap_or_default()
}

fn value(run: &Member, store: &Store) -> Value {
    match run {
        Member::Unfinished(run) => summary::unfinished(run),
        Member::Ended(receipt) => {
            summary::value(receipt.result(), &store.receipt_path(receipt.result().run_id))
        }
        Member::Lost(ticket, error) => {
            let mut value = json!(ticket);
            (value["verdict"], value["error"]) = (Value::Null, super::error_value(error));
            value
        }
    }
}

fn row(run: RunId, state: &str, paint: impl Fn(&str) -> String, about: &str) -> String {
    let padding = " ".repeat("inconclusive".len().saturating_sub(state.len()));
    format!("{run}  {}{padding}  {}\n", paint(state), text::line(about))
}

fn ended_row(result: &RunResult, paint: Paint) -> String {
    let title = text::clipped(&result.task.title, 40);
    let about = match result.verdict {
        Verdict::Passed | Verdict::Cancelled => title,
        _ => format!("{title}: {}", result.detail),
    };
    row(result.run_id, result.verdict.as_str(), |_| summary::verdict(result.verdict, None, paint), &about)
}

fn lost_row(run: RunId, error: &Error, paint: Paint) -> String {
    row(run, "no receipt", |state| paint.bad(state), &error.with_hint())
}

/// On a terminal, the counts and the runs under way. Elsewhere, a line as each run ends.
pub(crate) struct Table {
    quiet: bool,
    bar: Option<StatusLine>,
    total: usize,
    tally: Mutex<Tally>,
    gate_note: Once,
    notes: Mutex<BTreeSet<String>>,
}

#[derive(Default)]
struct Tally {
    running: BTreeMap<RunId, String>,
    spent: BTreeMap<RunId, Usage>,
    passed: usize,
    ended: usize,
}

impl Table {
    pub(crate) fn start(batch: &StoredBatch, quiet: bool) -> Self {
        if !quiet {
            console::say(format!("{}, join {}\n", batch.id, batch.join));
        }
        let bar =
            if quiet { None } else { StatusLine::start("{spinner:.cyan} {prefix} {elapsed:.dim}\n{msg}") };
        let (tally, notes) = Default::default();
        Self { quiet, bar, total: batch.tickets.len(), tally, gate_note: Once::new(), notes }
    }

    fn update(&self, change: impl FnOnce(&mut Tally)) {
        let Some(bar) = &self.bar else { return };
        let mut tally = self.tally.lock().unwrap_or_else(PoisonError::into_inner);
        change(&mut tally);
        let Tally { running, spent, passed, ended } = &*tally;
        let spent = spent_so_far(spent.values().copied().fold(Usage::default(), Usage::plus));
        let (others, queued) = (ended - passed, self.total.saturating_sub(ended + running.len()));
        bar.set_prefix(format!(
            "{passed} passed, {others} did not, {} running, {queued} queued{spent}",
            running.len()
        ));
        let rows =
            running.iter().take(MOST_LIVE_ROWS).map(|(id, title)| row(*id, "running", str::to_owned, title));
        bar.set_message(rows.collect::<String>().trim_end().to_owned());
    }
}

impl BatchObserver for Table {
    fn started(&self, run: &RunResult) {
        self.update(|tally| drop(tally.running.insert(run.run_id, text::clipped(&run.task.title, 24))));
    }

    fn spent(&self, run: RunId, usage: Usage) {
        self.update(|tally| {
            tally.spent.insert(run, usage);
        });
    }

    fn held_back(&self, _: RunId) {
        const NOTE: &str =
            "note: the project's gate has been armed or locked, so no more of its runs start\n";
        if !self.quiet {
            self.gate_note.call_once(|| console::say(NOTE.to_owned()));
        }
    }

    /// Many runs have the same note, which is shown once.
    fn note(&self, note: &str) {
        let is_new = self.notes.lock().unwrap_or_else(PoisonError::into_inner).insert(note.to_owned());
        if is_new && !self.quiet {
            super::notice(note);
        }
    }

    fn ended(&self, run: RunId, receipt: &Result<VerifiedReceipt>) {
        self.update(|tally| {
            tally.running.remove(&run);
            tally.ended += 1;
            tally.passed += usize::from(receipt.as_ref().is_ok_and(VerifiedReceipt::passed));
        });
        match receipt {
            Err(error) => console::say(lost_row(run, error, Paint::stderr())),
            Ok(receipt) if !self.quiet && self.bar.is_none() => {
                console::say(ended_row(receipt.result(), Paint::stderr()))
            }
            Ok(_) => {}
        }
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        self.bar.take().into_iter().for_each(StatusLine::finish);
    }
}
