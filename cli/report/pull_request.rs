//! A run or a loop as the Markdown body of a pull request. All that an agent wrote stands in code spans.

use std::{fmt::Write, path::PathBuf};

use terrarium_receipt::{RunResult, VerifiedReceipt};
use terrarium_runner::{Error, Result, budget::Caps, delivery::first_run_of};

use super::{
    FIRST_LINE_OF_MARKDOWN, Made, Mark,
    gather::{self, Case, State},
};
use crate::{
    keyring::Keyring,
    output::{
        Paint, audience, spending, summary,
        text::{clipped, code_cell, code_span},
    },
    session::Session,
};

/// GitHub takes a body of at most 65,536 characters, and these keep it below that.
const MOST_STEPS: usize = 50;
const MOST_FILES: usize = 50;
const LONGEST_CELL: usize = 300;

pub(crate) fn make_markdown(session: &Session, name: &str, keys: &[PathBuf]) -> Result<Made> {
    let (mut case, store) = gather::case(session, name, keys)?;
    // After `--branch`, `last` may be the run that only proved the work, and has none of the agent's words.
    if let Some(store) = store.as_ref().filter(|_| keys.is_empty())
        && let Some(first) = first_run_of(receipt_of(&case, name)?, store, &session.host)?
    {
        (case, _) = gather::case(session, &first.result().run_id.to_string(), keys)?;
    }
    let receipt = receipt_of(&case, name)?;
    let result = &audience::shown(receipt.result());
    let signer = Keyring::read(keys, store.as_ref(), &session.host)?.describe(receipt.signer());

    let mut text = FIRST_LINE_OF_MARKDOWN.to_owned();
    let verdict = summary::verdict(result.verdict, result.reason, Paint::none());
    let _ = writeln!(text, "**{verdict}**: {}\n", code_span(&result.task.title, LONGEST_CELL));
    if result.summary != result.detail {
        let _ = writeln!(text, "The agent said: {}\n", code_span(&result.summary, 4000));
    }
    write_facts(&mut text, result, signer);
    write_steps(&mut text, &case);
    write_files(&mut text, result);
    text += "\nThis text proves nothing. `terrarium verify --since` checks the receipts in `.terrarium/receipts/`.\n";
    Ok(Made { text, state: Mark::of(result.verdict).word, is_trusted: true })
}

fn receipt_of<'a>(case: &'a Case, name: &str) -> Result<&'a VerifiedReceipt> {
    if !case.is_trusted() {
        let failed = case.all().find_map(|run| run.failed_check()).map(|check| &check.detail);
        let why = case.distrust.as_ref().or(failed).cloned().unwrap_or_default();
        return Err(Error::untrusted(format!("{name} cannot be trusted: {why}")));
    }
    let verified = case.subject.as_ref().and_then(|run| match &run.state {
        State::Judged(found) => found.verified.as_ref(),
        _ => None,
    });
    verified.ok_or_else(|| {
        Error::input(format!("--markdown is for a run or a loop that has ended, and {name} is none"))
    })
}

fn write_facts(text: &mut String, result: &RunResult, signer: String) {
    let tests = summary::tests_to_show(result);
    let mut facts = vec![
        ("Result", Some(result.detail.clone())),
        ("Proof", result.task.proof.as_ref().map(ToString::to_string)),
        ("Tests", tests.map(ToString::to_string)),
    ];
    facts.extend(tests.into_iter().flat_map(summary::test_lists).map(|(what, ids)| (what, Some(ids))));
    facts.extend(result.doubts().into_iter().map(|doubt| ("**Doubtful**", Some(doubt.to_owned()))));
    facts.extend([
        ("Agent", result.agent.as_ref().map(summary::agent)),
        ("Spent", result.closes.as_ref().and_then(|_| spending::whole(result.spent(), Caps::default()))),
        ("Sandbox", Some(summary::sandbox(result))),
        ("Run", Some(result.run_id.to_string())),
        ("Signer", Some(signer)),
    ]);
    text.push_str("| | |\n|---|---|\n");
    for (label, value) in facts.into_iter().filter_map(|(label, value)| Some((label, value?))) {
        let _ = writeln!(text, "| {label} | {} |", code_cell(&value));
    }
}

fn write_steps(text: &mut String, case: &Case) {
    if case.steps.is_empty() {
        return;
    }
    text.push_str("\n| Accepted step | The agent said |\n|---|---|\n");
    for (id, name) in case.steps.iter().take(MOST_STEPS) {
        let run = id.and_then(|id| case.result_of(id));
        // A run with no child has only proved the work of the run that it is from.
        let worker = run.filter(|run| run.child.is_none()).and_then(|run| case.result_of(run.from?)).or(run);
        let said = worker.filter(|run| run.summary != run.detail).map_or("", |run| &run.summary);
        let [name, said] = [name, said].map(|cell| code_cell(&clipped(cell, LONGEST_CELL)));
        let _ = writeln!(text, "| {name} | {said} |");
    }
    write_the_rest(text, case.steps.len(), MOST_STEPS);
}

fn write_files(text: &mut String, result: &RunResult) {
    text.push('\n');
    for change in result.changes.iter().take(MOST_FILES) {
        let _ = writeln!(text, "- {} {}", change.verb(), code_span(&change.path.to_string(), LONGEST_CELL));
    }
    write_the_rest(text, result.changes.len(), MOST_FILES);
}

fn write_the_rest(text: &mut String, all: usize, shown: usize) {
    if all > shown {
        let _ = writeln!(text, "\nAnd {} more.", all - shown);
    }
}
