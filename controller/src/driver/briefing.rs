//! What a worker is told beyond its own task. It is bounded, however long the loop has run.

use std::{ffi::OsString, fmt::Write};

use terrarium_receipt::RunId;
use terrarium_runner::{
    evidence,
    run::{Step, failed_step, failure_output},
    verify::Verifier,
};

use super::Loop;
use crate::machine::{Purpose, Unit};

const MOST_ACCEPTED: usize = 20;
const TAIL_LINES: usize = 60;
const SCREEN_LINES: usize = 300;
/// No one section is longer, in characters.
const LONGEST: usize = 6000;

const HANDOFF: &str = "Before the result line, print one line of this form. `status` is `done`, `partial` or \
`blocked`. `next` is for the worker after you, `blocker` and `unblocker` say what is in the way and what would \
clear it, and `items` lists new work for the backlog. Leave out what does not apply.\n\n\
TERRARIUM_HANDOFF={\"item\":\"…\",\"status\":\"…\",\"next\":\"…\",\"blocker\":\"…\",\"unblocker\":\"…\",\"items\":[]}";

impl Loop<'_> {
    pub(super) fn variables(&self, purpose: Purpose) -> Vec<(OsString, OsString)> {
        let Purpose::Work(unit) = purpose else { return Vec::new() };
        let item =
            matches!(unit, Unit::Item(_) | Unit::Step(_)).then(|| self.machine.name(unit).replace('\0', ""));
        let variables =
            [("TERRARIUM_TICK", Some((self.machine.ticks() + 1).to_string())), ("TERRARIUM_ITEM", item)];
        variables.into_iter().filter_map(|(name, value)| Some((name.into(), value?.into()))).collect()
    }

    pub(super) fn briefing(&self, purpose: Purpose, draft: Option<RunId>) -> Option<String> {
        let machine = &self.machine;
        let unit = match purpose {
            Purpose::Work(unit) => unit,
            Purpose::Screen => {
                let output = self.output(machine.gate()?.run, SCREEN_LINES);
                return Some(format!("The gate's output:\n\n{}", quoted(&evidence::without_labels(&output))));
            }
            _ => return None,
        };
        let mut text =
            format!("This is tick {} of a loop. Each worker starts afresh.\n", machine.ticks() + 1);
        let mut section = |title: &str, body: &str| {
            if !body.trim().is_empty() {
                let _ = write!(text, "\n### {title}\n\n{}\n", body.trim_end());
            }
        };
        section("A note from the user", machine.note().unwrap_or_default());
        match unit {
            Unit::Goal => {}
            Unit::Step(_) => section("The contract that this step is part of", &self.terms.contract.body),
            Unit::Planning => section(
                "Your item",
                &format!(
                    "There is no backlog yet. Break the goal into small items that can each be checked, and write \
                     them to {} as a Markdown checklist, one `- [ ] item` on a line. Do none of them yet.",
                    self.terms.plan.backlog.as_ref().map(ToString::to_string).unwrap_or_default()
                ),
            ),
            Unit::Item(_) => {
                let extent = match machine.is_to_prepare(unit) {
                    true => "Only prepare it. A person must take the last step.",
                    false => "Do this one item. Do not edit the backlog: the controller ticks it off.",
                };
                section("Your item", &format!("{}\n\n{extent}", machine.name(unit)));
            }
        }
        let gate = machine.proof_for(Purpose::Gate).filter(|gate| Some(*gate) != machine.proof_for(purpose));
        section(
            "The loop ends when this gate holds",
            &gate.map(|gate| quoted(&gate.to_string())).unwrap_or_default(),
        );
        let accepted = machine.accepted().rev().take(MOST_ACCEPTED);
        let mut accepted: Vec<_> = accepted
            .map(|(unit, run, summary)| {
                format!("- {run}, {}: {}", one_line(machine.name(unit)), one_line(summary))
            })
            .collect();
        accepted.reverse();
        section("Accepted so far, and in your workspace", &accepted.join("\n"));
        let handoff = machine.handoff().and_then(|handoff| serde_json::to_string(handoff).ok());
        section(
            "The last handoff",
            &handoff.map(|json| quoted(&json.chars().take(LONGEST).collect::<String>())).unwrap_or_default(),
        );
        let draft = draft.map(|run| format!("Your workspace has the changes of {run}, which were not accepted. Build on them, or undo them."));
        section("The draft", &draft.unwrap_or_default());
        let failed_gate =
            machine.gate().filter(|gate| !gate.held).map(|gate| (gate.run, "the gate does not hold"));
        if let Some((run, why)) =
            machine.setback(unit).map(|setback| (setback.run, setback.why.as_str())).or(failed_gate)
        {
            section(
                "The last failure",
                &format!("{}\n\n{}", one_line(why), quoted(&self.output(run, TAIL_LINES))),
            );
        }
        section("Your handoff", HANDOFF);
        Some(text)
    }

    /// The tail of what failed in a run, or else of its proof.
    fn output(&self, run: RunId, lines: usize) -> String {
        let store = &self.runner.store;
        let receipt = Verifier::stored(store, &self.runner.host, run).ok();
        let step = receipt.as_ref().and_then(|receipt| failed_step(receipt.result())).unwrap_or(Step::Proof);
        failure_output(run, step, store, lines)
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
