//! A loop's steps: which were accepted, which were rejected, and why.

use std::collections::HashMap;

use terrarium_controller::{
    driver::HistoryEntry,
    machine::{Fate, Purpose, Unit},
};
use terrarium_receipt::RunId;

use super::{
    Mark, Tone,
    gather::{Case, Run},
};
use crate::output::{loop_view::spends_no_tick, text};

const ACCEPTED: Mark = Tone::Good.says("accepted");
const REJECTED: Mark = Tone::Bad.says("rejected");
const NO_TICK: Mark = Tone::Plain.says("no tick");

pub(super) struct ChainRow {
    pub(super) run: Option<RunId>,
    pub(super) mark: Mark,
    pub(super) name: String,
    pub(super) why: String,
    /// A worker that the API would not serve has none.
    pub(super) tick: Option<usize>,
}

/// In the order in which they were started. Without the journal, a rejection has only its run's reason.
pub(super) fn steps(case: &Case) -> Vec<ChainRow> {
    let runs: HashMap<_, _> = case.runs.iter().map(|run| (run.id, run)).collect();
    let step = |id: Option<RunId>, name: &str, mark, why: String| {
        let run = runs.get(&id);
        let (mark, why) = match run.and_then(|run| run.failed_check()) {
            Some(check) => (Mark::UNTRUSTED, check.detail.clone()),
            None if why.is_empty() => {
                (mark, run.and_then(|run| run.result()).map_or(why, |it| it.detail.clone()))
            }
            None => (mark, why),
        };
        ChainRow { run: id, mark, name: text::clipped(name, 120), why: text::clipped(&why, 400), tick: None }
    };
    let turns = case.history().into_iter().flat_map(|history| &history.turns);
    let mut steps: Vec<_> = turns
        .filter(|turn| matches!(turn.purpose, Purpose::Work(_)))
        .map(|turn| {
            let (mark, why) = fate(turn, runs.get(&Some(turn.ticket.run_id)).copied());
            step(Some(turn.ticket.run_id), &turn.name, mark, why)
        })
        .collect();
    if let Some(record) = case.result().and_then(|result| result.closes.as_ref()).filter(|_| steps.is_empty())
    {
        steps.extend(case.steps.iter().map(|(id, name)| step(*id, name, ACCEPTED, String::new())));
        steps.extend(record.rejected.iter().map(|id| {
            let result = runs.get(&Some(*id)).and_then(|run| run.result());
            let why = match result {
                None => "its receipt is not at hand",
                Some(result) if Mark::of(result.verdict).tone == Tone::Good => {
                    "only the loop's journal says why"
                }
                Some(_) => "",
            };
            step(Some(*id), result.map_or("a tick", |result| &result.task.title), REJECTED, why.to_owned())
        }));
        steps.sort_by_key(|step| step.run);
    }
    let had_to_wait =
        |step: &ChainRow| step.run.and_then(|id| case.result_of(id)).is_some_and(spends_no_tick);
    for (step, tick) in steps.iter_mut().filter(|step| !had_to_wait(step)).zip(1..) {
        step.tick = Some(tick);
    }
    steps
}

fn fate(turn: &HistoryEntry, run: Option<&Run>) -> (Mark, String) {
    let is_going = run.is_some_and(|run| run.result().is_none());
    let mut mark = run.filter(|_| is_going).map_or(Tone::Plain.says("not accepted"), Run::mark);
    let mut words = Vec::new();
    let result = run.and_then(Run::result);
    let was_judged = turn.fates.iter().any(|fate| matches!(fate, Fate::Accepted | Fate::Rejected(_)));
    if let Some(fault) = result.and_then(|result| result.api_fault) {
        words.push(fault.to_string());
        mark = if fault.is_temporary() { NO_TICK } else { mark };
    } else if !was_judged {
        words.extend(result.map(|result| result.detail.clone()));
    }
    for fate in &turn.fates {
        match fate {
            Fate::Accepted => {
                mark = ACCEPTED;
                words.extend(result.map(|result| result.detail.clone()));
            }
            Fate::Rejected(why) => {
                mark = REJECTED;
                words.push(why.clone());
            }
            Fate::KeptAsDraft => words.push("kept as a draft for the next tick".to_owned()),
            Fate::TickedOff => words.push("its item was ticked off".to_owned()),
            Fate::StaysOpen(why) => words.push(format!("its item stays open, because {why}")),
        }
    }
    (mark, words.join("; "))
}

/// What each run of a loop was for.
pub(super) fn names(case: &Case) -> HashMap<RunId, String> {
    let name = |HistoryEntry { ticket, purpose, name, .. }: &HistoryEntry| {
        let name = match purpose {
            Purpose::Gate | Purpose::Watch => "the contract's proof".to_owned(),
            Purpose::Screen => "the second opinion".to_owned(),
            Purpose::Work(_) => name.clone(),
            Purpose::Reprove(_) => format!("{name}, on the new state"),
            Purpose::Recheck(Unit::Step(_)) => format!("{name}, checked again"),
            Purpose::Recheck(_) => "the contract's check".to_owned(),
        };
        (ticket.run_id, name)
    };
    let signed = case.steps.iter().filter_map(|(id, name)| Some(((*id)?, name.clone())));
    let turns = case.history().into_iter().flat_map(|history| &history.turns);
    // The later of two names for a run is kept.
    case.gate
        .map(|id| (id, "the contract's proof".to_owned()))
        .into_iter()
        .chain(signed)
        .chain(turns.map(name))
        .collect()
}
