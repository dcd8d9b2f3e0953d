//! What one verified run did: its programs, their output, and its changes.

use terrarium_receipt::{
    Link, RunId, RunResult,
    record::{Command, Phase},
};
use terrarium_runner::{
    run::{Step, Stream, failed_step, log_path, setup_steps},
    store::Store,
};

use super::{Fact, Mark, Tone, excerpt::Tail, facts};
use crate::output::{loop_view, summary, text};

/// One program of a run.
pub(super) struct Program {
    pub(super) name: &'static str,
    pub(super) command: String,
    pub(super) ending: String,
    pub(super) mark: Mark,
    pub(super) is_open: bool,
    /// Those that were written to.
    pub(super) streams: Vec<(&'static str, Tail)>,
}

/// Every program that was run, in order.
pub(super) fn phases(result: &RunResult) -> Vec<(Step, &Phase)> {
    let main =
        [(Step::Baseline, &result.baseline), (Step::Child, &result.child), (Step::Proof, &result.proof)];
    let mut all: Vec<_> =
        main.into_iter().filter_map(|(step, phase)| Some((step, phase.as_ref()?))).collect();
    all.extend(setup_steps(result));
    all.sort_by_key(|(_, phase)| phase.started_at);
    all
}

pub(super) fn mark(step: Step, phase: &Phase) -> Mark {
    match (step, phase.succeeded()) {
        (Step::Baseline, false) => Tone::Plain.says("failed first"),
        (Step::Baseline, true) => Tone::Plain.says("held already"),
        (_, true) => Tone::Good.says("succeeded"),
        (_, false) => Tone::Bad.says("did not succeed"),
    }
}

/// The programs of a run: the one that failed, the proof, and the rest. `owner` is the run that has the logs.
pub(super) fn programs(
    result: &RunResult,
    owner: Option<RunId>,
    store: Option<&Store>,
    room: usize,
) -> Vec<Program> {
    let lead = failed_step(result).unwrap_or(if result.proof.is_some() { Step::Proof } else { Step::Child });
    let program = |(step, phase): (Step, &Phase)| {
        let command = match step {
            Step::Child => result.task.run.as_ref().or(result.task.agent.as_ref()),
            Step::Proof | Step::Baseline => result.task.proof.as_ref(),
            _ => result.task.setup.as_ref(),
        };
        let tail = |stream, signed| {
            let path = store.zip(owner).map(|(store, id)| log_path(store, id, step, stream));
            Tail::of(path.as_deref(), signed, if step == lead { room / 3 } else { room / 8 })
        };
        let streams = [("stdout", Stream::Stdout, &phase.stdout), ("stderr", Stream::Stderr, &phase.stderr)];
        let streams: Vec<_> = streams
            .into_iter()
            .filter(|(.., signed)| signed.bytes > 0)
            .map(|(name, stream, signed)| (name, tail(stream, signed)))
            .collect();
        Program {
            name: step.name(),
            command: excerpt(&command.map(Command::to_string).unwrap_or_default()),
            ending: summary::ending(phase),
            mark: mark(step, phase),
            is_open: step == lead || streams.iter().any(|(_, tail)| tail.is_altered),
            streams,
        }
    };
    let mut phases = phases(result);
    phases.sort_by_key(|(step, _)| (*step != lead, *step != Step::Proof));
    phases.into_iter().map(program).collect()
}

/// The beginning of a script, with its line ends.
fn excerpt(script: &str) -> String {
    const MOST_LINES: usize = 12;
    let lines = script.lines().take(MOST_LINES).map(|line| text::clipped(line, 300));
    lines.chain(script.lines().nth(MOST_LINES).map(|_| "…".to_owned())).collect::<Vec<_>>().join("\n")
}

/// What qualifies a verdict.
pub(super) fn remarks(result: &RunResult) -> Vec<Fact> {
    let refused: Vec<_> = phases(result).into_iter().flat_map(|(_, phase)| phase.refused.clone()).collect();
    let violations: Vec<_> = result.violations.iter().map(ToString::to_string).collect();
    let edits = result.closes.iter().flat_map(|record| &record.chain);
    let edits = edits.filter(|link| matches!(link, Link::Backlog { .. })).count();
    let tests = summary::tests_to_show(result).map(|tests| {
        let lists = summary::test_lists(tests).into_iter().map(|(what, ids)| format!("; {what}: {ids}"));
        tests.to_string() + &lists.collect::<String>()
    });
    let items: Vec<_> = result.closes.iter().flat_map(|record| &record.items).map(loop_view::item).collect();
    facts([
        ("Tests", tests),
        ("Closed", Some(items.join(". "))),
        ("Reason", result.reason.map(|reason| reason.to_string())),
        ("Broke a rule", Some(violations.join(", "))),
        ("The agent says", (result.summary != result.detail).then(|| format!("“{}”", result.summary))),
        ("Evidence", result.evidence.as_ref().map(summary::screen)),
        ("Second opinion", result.screen.as_ref().map(summary::screen)),
        ("Agent", result.agent.as_ref().map(summary::agent)),
        ("Refused hosts", Some(refused.join(", "))),
        ("Backlog", (edits > 0).then(|| format!("{} by the controller", super::counted(edits, "edit")))),
    ])
}
