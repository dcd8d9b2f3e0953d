//! The prompt that an agent child gets.

use std::{fmt::Display, time::Duration};

use jiff::SignedDuration;
use terrarium_receipt::{Ticket, record::TaskRecord};

use crate::claim;

/// The task's body, any context, the rules that the run will be judged by, and the claim to print.
pub(crate) fn compose(body: &str, task: &TaskRecord, ticket: &Ticket, context: Option<&str>) -> String {
    let mut sections = vec![body.trim_end().to_owned()];
    sections.extend(
        context
            .filter(|text| !text.trim().is_empty())
            .map(|text| format!("## Context\n\n{}", text.trim_end())),
    );
    sections.push(format!("## Rules of this run\n\n- {}", rules(task).join("\n- ")));
    let mut prompt = String::new();
    for line in sections.join("\n\n").trim_start_matches('\n').lines() {
        // Indented, a quoted line of an earlier run says nothing when the prompt is echoed.
        if line.starts_with(claim::CLAIM) || line.starts_with(claim::HANDOFF) {
            prompt.push(' ');
        }
        prompt.extend([line, "\n"]);
    }
    format!(
        "{prompt}\nEnd your final answer with this line, on a line of its own and with no formatting around it. \
         Keep the identifiers, and replace the summary with your own, also if you could not finish.\n\n{}\n",
        claim::template(ticket)
    )
}

fn rules(task: &TaskRecord) -> Vec<String> {
    let mut rules = vec![match task.scope.as_deref() {
        None => "Work in the current folder. You may change any file in it that is not protected.".to_owned(),
        Some([]) => "This task is read-only. Do not edit, delete or add any file.".to_owned(),
        Some(scope) => {
            format!("You may change only these paths: {}. Any other change fails the run.", list(scope))
        }
    }];
    let protected: Vec<_> =
        task.protect.iter().cloned().chain(task.always_protected.iter().map(ToString::to_string)).collect();
    if !protected.is_empty() {
        rules.push(format!(
            "Do not edit, delete or add anything at these paths: {}. That fails the run.",
            list(&protected)
        ));
    }
    if !task.steering.is_empty() {
        let unless =
            if task.scope.is_some() { ", unless they are named above as yours to change" } else { "" };
        rules.push(format!(
            "Do not edit, delete or add files that steer the test runner{unless}: {}.",
            list(&task.steering)
        ));
    }
    if let Some(proof) = &task.proof {
        rules.push(format!(
            "After you finish, this proof runs on a fresh copy with your changes. It must exit 0:\n\n      {}\n",
            proof.to_string().replace('\n', "\n      ")
        ));
    }
    if let Ok(limit) = SignedDuration::try_from(Duration::from_millis(task.timeout_ms))
        && !limit.is_zero()
    {
        rules.push(format!("You have {limit:#}. After that you are stopped, and the run does not pass."));
    }
    let except =
        if task.outputs.is_empty() { String::new() } else { format!(", except {}", list(&task.outputs)) };
    rules.push(format!("Files that git ignores are not kept{except}. You need not commit."));
    rules
}

fn list(items: &[impl Display]) -> String {
    items.iter().map(|item| format!("`{item}`")).collect::<Vec<_>>().join(", ")
}
