//! What a worker is told beyond its own task. It is bounded, however long the loop has run.

use std::{ffi::OsString, io::Cursor};

use terrarium_receipt::{RunId, RunResult, record::Expectation};
use terrarium_runner::{
    evidence,
    merge::Merged,
    patch,
    run::{Step, failure_output, feedback, for_a_worker},
    verify::Verifier,
};

use super::Loop;
use crate::machine::{Purpose, Setback, Unit};

const MOST_ACCEPTED: usize = 20;
/// Of the paths or the tests of an earlier attempt, no more are named.
const MOST_NAMED: usize = 8;
const TAIL_LINES: usize = 60;
/// No quoted text is longer than this, in characters.
const LONGEST: usize = 6000;

const HANDOFF: &str = "Before the result line, print one line of this form. `status` is `done`, `partial` or \
`blocked`. `next` is for whoever comes after you, `blocker` and `unblocker` say what is in the way and what would \
clear it, and `items` lists new work for the backlog. Leave out what does not apply.\n\n\
TERRARIUM_HANDOFF={\"item\":\"…\",\"status\":\"…\",\"next\":\"…\",\"blocker\":\"…\",\"unblocker\":\"…\",\"items\":[]}";

const PROGRESS: &str = "No test may be lost or weakened. By the end, some test must fail on the code that the loop \
began with and pass on the new code. Add a test that shows your own work.";

impl Loop<'_> {
    /// The environment variables that tell a worker its tick and its item.
    pub(super) fn variables(&self, purpose: Purpose) -> Vec<(OsString, OsString)> {
        let Purpose::Work(unit) = purpose else { return Vec::new() };
        let tick = self.machine.ticks() + 1;
        let mut variables = vec![("TERRARIUM_TICK".into(), tick.to_string().into())];
        if let Unit::Item(_) | Unit::Step(_) = unit {
            variables.push(("TERRARIUM_ITEM".into(), self.machine.name(unit).replace('\0', "").into()));
        }
        variables
    }

    /// The text that is added to a child's prompt. `draft` is the run whose changes its workspace begins with,
    /// and how they fit.
    pub(super) fn briefing(&self, purpose: Purpose, draft: Option<(RunId, &Merged)>) -> Option<String> {
        match purpose {
            Purpose::Work(unit) => Some(self.workers_briefing(unit, draft)),
            Purpose::Screen => {
                let store = &self.runner.store;
                let output =
                    failure_output(self.machine.gate()?.run, Step::Proof, store, evidence::OUTPUT_LINES);
                let changes = self.machine.locked_tree().diff(self.machine.tree());
                let briefing = evidence::briefing(&changes, store.objects(), &output);
                Some(briefing.unwrap_or_else(|error| format!("The diff cannot be shown: {}", error.message)))
            }
            _ => None,
        }
    }

    fn workers_briefing(&self, unit: Unit, draft: Option<(RunId, &Merged)>) -> String {
        let machine = &self.machine;
        let mut text = format!("This is tick {} of a loop. Each tick starts afresh.\n", machine.ticks() + 1);
        let mut section = |title: &str, body: &str| {
            if !body.trim().is_empty() {
                text.push_str(&format!("\n### {title}\n\n{}\n", body.trim_end()));
            }
        };
        section("A note from the user", machine.note().unwrap_or_default());
        match unit {
            Unit::Goal => {}
            Unit::Step(_) => section("The contract that this step is part of", &self.terms.contract.body),
            Unit::Planning => section("Your item", &self.planning_request()),
            Unit::Item(index) => {
                let extent = if machine.is_to_prepare(unit) {
                    "Only prepare it. A person must take the last step."
                } else {
                    "Do this one item. Do not edit the backlog: the controller ticks it off."
                };
                section("Your item", &format!("{}\n\n{extent}", machine.name(unit)));
                let context = machine.context_of(index);
                let above: Vec<_> = context.above.iter().map(|line| one_line(line)).collect();
                section("In the backlog, it stands under", &quoted(&above.join("\n")));
                section("Its details and criteria", &quoted(&beginning(&context.below)));
            }
        }
        // A worker whose own proof is the gate has it in its task already.
        if let Some(gate) = machine.proof_for(Purpose::Gate)
            && Some(gate) != machine.proof_for(Purpose::Work(unit))
        {
            section("The loop ends when this proof passes", &quoted(&gate.to_string()));
        }
        if machine.plan().rules.expect == Some(Expectation::Progress) {
            section("What the loop must show", PROGRESS);
        }
        section("Accepted so far, and in your workspace", &self.accepted_list());
        if let Some(handoff) = machine.handoff() {
            let json = serde_json::json!(handoff).to_string();
            section("The last handoff", &quoted(&beginning(&json)));
        }
        section("Earlier attempts, which did not do", &self.earlier_attempts(unit));
        if let Some(cause) = machine.interruption(unit) {
            let cause = one_line(cause);
            section("The last tick", &format!("It was interrupted through no fault of its own: {cause}."));
        }
        if let Some((run, merged)) = draft {
            section("The draft", &self.describe_draft(run, merged));
        }
        if let Some((run, why)) = self.last_failure(unit) {
            section("The last failure", &self.describe_failure(run, why));
        }
        section("Your handoff", HANDOFF);
        text
    }

    fn planning_request(&self) -> String {
        let plans = self.terms.more.prose_plans.iter();
        let sources: String = plans
            .map(|path| format!(" Take in what {} plans for this goal.", one_line(&path.to_string())))
            .collect();
        format!(
            "There is no backlog yet. Break the goal into small items that can each be checked, and write \
             them to {} as a Markdown checklist, one `- [ ] item` on a line. Do none of them yet.{sources}",
            self.terms.plan.backlog.as_ref().map(ToString::to_string).unwrap_or_default()
        )
    }

    /// The latest accepted runs as a Markdown list, oldest first.
    fn accepted_list(&self) -> String {
        let mut lines = Vec::new();
        for (unit, run, summary) in self.machine.accepted().rev().take(MOST_ACCEPTED) {
            lines.push(format!("- {run}, {}: {}", one_line(self.machine.name(unit)), one_line(summary)));
        }
        lines.reverse();
        lines.join("\n")
    }

    /// What each of the latest workers on `unit` said that it did, what it changed, and why that failed.
    fn earlier_attempts(&self, unit: Unit) -> String {
        let describe = |Setback { run, why }: &Setback| {
            let receipt = Verifier::stored(&self.runner.store, &self.runner.host, *run).ok();
            let facts = receipt.map(|receipt| facts_of_attempt(&for_a_worker(receipt.result())));
            format!("- {run}: {}\n{}", one_line(why), facts.unwrap_or_default())
        };
        self.machine.earlier_attempts(unit).iter().map(describe).collect()
    }

    fn describe_draft(&self, run: RunId, merged: &Merged) -> String {
        let mut text = format!(
            "Your workspace has the allowed changes of {run}, which were not accepted. Build on them, or undo them."
        );
        if merged.conflicts.is_empty() {
            return text;
        }
        text.push_str(" These are not in it, as accepted work has since changed the same lines:\n\n");
        let mut patch = Cursor::new([0; LONGEST]);
        let is_whole = patch::write(&merged.conflicts, self.runner.store.objects(), b"", &mut patch).is_ok();
        text.push_str(&quoted(&String::from_utf8_lossy(&patch.get_ref()[..patch.position() as usize])));
        if !is_whole {
            text.push_str("\nThe rest of that patch is cut.");
        }
        text
    }

    /// The last thing that went wrong for `unit`, or else for the gate: the run that shows it, and why.
    fn last_failure(&self, unit: Unit) -> Option<(RunId, &str)> {
        if let Some(setback) = self.machine.setback(unit) {
            return Some((setback.run, &setback.why));
        }
        let gate = self.machine.gate()?;
        (!gate.held).then_some((gate.run, "the contract's proof fails"))
    }

    /// Why a run failed, and the last lines of the program that did, as far as a worker may be told.
    fn describe_failure(&self, run: RunId, why: &str) -> String {
        let store = &self.runner.store;
        let receipt = match Verifier::stored(store, &self.runner.host, run) {
            Ok(receipt) => receipt,
            Err(error) => {
                tracing::warn!(%error, %run, "the receipt could not be read, so no output is quoted");
                return one_line(why);
            }
        };
        let result = receipt.result();
        let is_said = why.contains(&result.detail) || receipt.passed();
        let why = if is_said { why.to_owned() } else { format!("{why}: {}", result.detail) };
        format!("{}\n\n{}", one_line(&why), quoted(&feedback(result, store, TAIL_LINES)))
    }
}

/// One indented line for each thing that is known of a worker's attempt.
fn facts_of_attempt(result: &RunResult) -> String {
    let next = result.handoff.as_ref().and_then(|handoff| handoff.get("next")?.as_str());
    let paths: Vec<_> =
        result.changes.iter().take(MOST_NAMED).map(|change| change.path.to_string()).collect();
    let failing: Vec<_> =
        result.tests.iter().flat_map(|tests| &tests.failing).take(MOST_NAMED).cloned().collect();
    let facts = [
        ("It said", Some(result.summary.clone()).filter(|summary| *summary != result.detail)),
        ("It advised", next.map(str::to_owned)),
        ("It changed", Some(paths.join(", "))),
        ("These tests failed", Some(failing.join(", "))),
    ];
    let known =
        facts.into_iter().filter_map(|(label, text)| Some((label, text.filter(|text| !text.is_empty())?)));
    known.map(|(label, text)| format!("  - {label}: {}\n", one_line(&text))).collect()
}

fn beginning(text: &str) -> String {
    text.chars().take(LONGEST).collect()
}

/// The end of `text`, indented so that nothing in it reads as a line of the prompt's own.
fn quoted(text: &str) -> String {
    let start = text.char_indices().rev().nth(LONGEST).map_or(0, |(at, _)| at);
    text[start..].lines().map(|line| format!("    {}\n", line.replace('\0', ""))).collect()
}

fn one_line(text: &str) -> String {
    text.chars().take(400).map(|c| if c.is_control() { ' ' } else { c }).collect()
}
