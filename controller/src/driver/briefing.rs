//! What a worker is told beyond its own task. It is bounded, however long the loop has run.

use std::ffi::OsString;

use terrarium_receipt::{RunId, record::Expectation};
use terrarium_runner::{
    evidence,
    run::{Step, failure_output, feedback},
    verify::Verifier,
};

use super::Loop;
use crate::machine::{Purpose, Unit};

const MOST_ACCEPTED: usize = 20;
const TAIL_LINES: usize = 60;
/// No quoted text is longer than this, in characters.
const LONGEST: usize = 6000;

const HANDOFF: &str = "Before the result line, print one line of this form. `status` is `done`, `partial` or \
`blocked`. `next` is for the worker after you, `blocker` and `unblocker` say what is in the way and what would \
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

    /// The text that is added to a child's prompt. `draft` is the run whose changes its workspace begins with.
    pub(super) fn briefing(&self, purpose: Purpose, draft: Option<RunId>) -> Option<String> {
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

    fn workers_briefing(&self, unit: Unit, draft: Option<RunId>) -> String {
        let machine = &self.machine;
        let mut text =
            format!("This is tick {} of a loop. Each worker starts afresh.\n", machine.ticks() + 1);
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
            Unit::Item(_) => {
                let extent = if machine.is_to_prepare(unit) {
                    "Only prepare it. A person must take the last step."
                } else {
                    "Do this one item. Do not edit the backlog: the controller ticks it off."
                };
                section("Your item", &format!("{}\n\n{extent}", machine.name(unit)));
            }
        }
        // A worker whose own proof is the gate has it in its task already.
        if let Some(gate) = machine.proof_for(Purpose::Gate)
            && Some(gate) != machine.proof_for(Purpose::Work(unit))
        {
            section("The loop ends when this gate holds", &quoted(&gate.to_string()));
        }
        if machine.plan().rules.expect == Some(Expectation::Progress) {
            section("What the loop must show", PROGRESS);
        }
        section("Accepted so far, and in your workspace", &self.accepted_list());
        if let Some(handoff) = machine.handoff() {
            let json = serde_json::json!(handoff).to_string();
            section("The last handoff", &quoted(&json.chars().take(LONGEST).collect::<String>()));
        }
        if let Some(run) = draft {
            let advice = "Build on them, or undo them.";
            section(
                "The draft",
                &format!("Your workspace has the changes of {run}, which were not accepted. {advice}"),
            );
        }
        if let Some((run, why)) = self.last_failure(unit) {
            section("The last failure", &self.describe_failure(run, why));
        }
        section("Your handoff", HANDOFF);
        text
    }

    fn planning_request(&self) -> String {
        format!(
            "There is no backlog yet. Break the goal into small items that can each be checked, and write \
             them to {} as a Markdown checklist, one `- [ ] item` on a line. Do none of them yet.",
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

    /// The last thing that went wrong for `unit`, or else for the gate: the run that shows it, and why.
    fn last_failure(&self, unit: Unit) -> Option<(RunId, &str)> {
        if let Some(setback) = self.machine.setback(unit) {
            return Some((setback.run, &setback.why));
        }
        let gate = self.machine.gate()?;
        (!gate.held).then_some((gate.run, "the gate does not hold"))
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

/// The end of `text`, indented so that nothing in it reads as a line of the prompt's own.
fn quoted(text: &str) -> String {
    let start = text.char_indices().rev().nth(LONGEST).map_or(0, |(at, _)| at);
    text[start..].lines().map(|line| format!("    {}\n", line.replace('\0', ""))).collect()
}

fn one_line(text: &str) -> String {
    text.chars().take(400).map(|c| if c.is_control() { ' ' } else { c }).collect()
}
