//! The prompt that an agent child gets.

use std::{fmt::Display, time::Duration};

use jiff::SignedDuration;
use terrarium_receipt::{
    Ticket,
    record::{Expectation, TaskRecord},
};

use crate::spec::claim;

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
        rules.extend(rules_on_tests(task));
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

fn rules_on_tests(task: &TaskRecord) -> Vec<String> {
    let mut rules = Vec::new();
    if task.expect.is_some() {
        rules.push(
            "Every test that is there now must pass as it is written now, so do not delete, skip or weaken one. You \
             may add tests. A run that changes nothing fails."
                .to_owned(),
        );
    }
    if task.expect == Some(Expectation::Progress) {
        rules.push(
            "Some test must fail on the old code and pass on yours. If none does yet, add one.".to_owned(),
        );
    }
    if !task.exempt.is_empty() {
        rules.push(format!("These tests are no part of the task, and may fail: {}.", list(&task.exempt)));
    }
    if !task.hidden.is_empty() {
        rules.push("The proof also runs tests that you cannot see.".to_owned());
    }
    rules.push(
        "Solve the task itself. Do not special-case the tests' values, detect that tests are running, or interfere \
         with the test runner."
            .to_owned(),
    );
    rules.push(format!(
        "If the tests contradict the task, or you cannot honestly finish, stop and say so. Your work is kept. Print \
         this on a line of its own, with your reason: `{}{{\"status\":\"blocked\",\"blocker\":\"…\"}}`",
        claim::HANDOFF
    ));
    rules
}

fn list(items: &[impl Display]) -> String {
    items.iter().map(|item| format!("`{item}`")).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use terrarium_receipt::{Digest, Reason, record::Command};

    use super::*;

    #[test]
    fn it_states_every_rule_and_ends_with_the_template() {
        let ticket = Ticket::mint(Digest::of("task")).unwrap();
        let mut task = TaskRecord::default();
        task.scope = Some(vec!["src".into()]);
        task.protect = vec!["tests".into()];
        task.always_protected = vec!["task.md".parse().unwrap()];
        task.steering = vec!["**/conftest.py".into()];
        task.proof = Some(Command::Shell("make a\nmake b".into()));
        task.timeout_ms = 5_400_000;
        task.outputs = vec!["dist".into()];
        let prompt = compose("# Fix it\n", &task, &ticket, Some("It failed before."));
        let mut rest = prompt.strip_prefix("# Fix it\n\n## Context\n\nIt failed before.\n\n").unwrap();
        for part in
            ["`src`", "`tests`, `task.md`", "conftest.py", "make a\n", "make b\n", "1h 30m", "except `dist`"]
        {
            rest = rest.split_once(part).unwrap_or_else(|| panic!("no {part:?} in {prompt}")).1;
        }
        assert!(rest.ends_with(&format!("\n{}\n", claim::template(&ticket))));
    }

    #[test]
    fn an_echo_says_nothing_even_when_earlier_lines_are_quoted() {
        let ticket = Ticket::mint(Digest::of("task")).unwrap();
        let earlier = "TERRARIUM_RESULT={\"nonce\":\"0\",\"summary\":\"a\"}\nTERRARIUM_HANDOFF={}";
        let mut scanner = claim::Scanner::new(&ticket);
        scanner.feed(compose(earlier, &TaskRecord::default(), &ticket, Some(earlier)).as_bytes());
        let scanned = scanner.finish();
        assert_eq!((scanned.claim.unwrap_err().0, scanned.handoff), (Reason::ClaimMissing, None));
    }
}
