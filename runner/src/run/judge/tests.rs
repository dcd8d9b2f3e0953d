//! The judge as a table: a run in which every check held, and one thing changed in each row.

use jiff::Timestamp;
use terrarium_receipt::{
    Digest, Ticket, Tree, TreePath,
    record::{Command, Expectation, Input},
};

use super::*;
use crate::{Error, content::rules::Violation, run::facts::Check};

#[derive(Clone)]
struct Run {
    result: RunResult,
    facts: Facts,
}

type Edit = fn(&mut Run);

fn exited(code: i32) -> Option<Phase> {
    let mut phase = Phase::default();
    phase.exit_code = Some(code);
    Some(phase)
}

fn timed_out() -> Option<Phase> {
    let mut phase = exited(0)?;
    phase.timed_out = true;
    Some(phase)
}

fn path() -> TreePath {
    TreePath::new("tests/a").unwrap()
}

fn violation(reason: Reason) -> Check<Violation> {
    Check::Failed(Violation { reason, paths: vec![path()], detail: "a rule is broken".to_owned() })
}

fn command() -> Option<Command> {
    Some(Command::Shell("true".to_owned()))
}

/// A run with a setup, a baseline, an agent and a proof, in which all went well.
fn whole_run() -> Run {
    let ticket = Ticket::mint(Digest::of("task")).unwrap();
    let (task, policy, sandbox) = Default::default();
    let input = Input::new(Tree::default().digest(), 0);
    let mut result = RunResult::begin(ticket, Timestamp::UNIX_EPOCH, task, policy, sandbox, input);
    result.task.setup = command();
    result.task.agent = command();
    result.task.proof = command();
    result.task.must_fail_first = true;
    result.setup = vec![exited(0).unwrap(); 3];
    result.baseline = exited(1);
    result.child = exited(0);
    result.proof = exited(0);
    let facts = Facts {
        cancelled: false,
        error: None,
        within_limits: Check::Held,
        caps_reached: None,
        api_trouble: None,
        too_large: None,
        is_too_deep: false,
        no_secret_leaked: Check::Held,
        changes_allowed: Check::Held,
        no_agent_error: Check::Held,
        claim_valid: Check::Held,
        summary: Some("done".to_owned()),
        carried_unchanged: Check::Held,
        workspace_intact: Check::Held,
        protected_unchanged: Check::Held,
        only_exempt_failed_first: false,
        something_changed: Check::NotMade,
        tests_hold: Check::Held,
        rests_on_tests: false,
    };
    Run { result, facts }
}

fn judged(edits: &[Edit]) -> RunResult {
    let mut run = whole_run();
    edits.iter().for_each(|edit| edit(&mut run));
    judge(&mut run.result, &run.facts);
    run.result
}

fn drop_proof(run: &mut Run) {
    run.result.task.proof = None;
    run.result.task.must_fail_first = false;
    run.result.baseline = None;
    run.result.proof = None;
    run.facts.protected_unchanged = Check::NotMade;
}

fn drop_child(run: &mut Run) {
    drop_agent(run);
    run.result.child = None;
    run.facts.no_secret_leaked = Check::NotMade;
}

fn drop_agent(run: &mut Run) {
    run.result.task.agent = None;
    run.facts.no_agent_error = Check::NotMade;
    drop_claim(run);
}

fn drop_claim(run: &mut Run) {
    run.facts.claim_valid = Check::NotMade;
    run.facts.summary = None;
}

fn run_a_command(run: &mut Run) {
    drop_agent(run);
    run.result.task.run = command();
}

/// Each thing that can go wrong, with its verdict and reason. An earlier row outranks a later one.
const FAULTS: [(Edit, Verdict, Option<Reason>); 13] = [
    (|run| run.facts.cancelled = true, Verdict::Cancelled, None),
    (
        |run| run.facts.error = Some((Reason::SetupFailed, Error::host("no"))),
        Verdict::Error,
        Some(Reason::SetupFailed),
    ),
    (
        |run| run.facts.no_secret_leaked = violation(Reason::SecretLeaked),
        Verdict::Failed,
        Some(Reason::SecretLeaked),
    ),
    (
        |run| run.facts.changes_allowed = violation(Reason::OutOfScope),
        Verdict::Failed,
        Some(Reason::OutOfScope),
    ),
    (
        |run| run.facts.protected_unchanged = Check::Failed(vec![path()]),
        Verdict::Failed,
        Some(Reason::ProtectedPath),
    ),
    (|run| run.facts.note_limit(Some(Limit::Memory)), Verdict::Failed, Some(Reason::LimitExceeded)),
    (|run| run.result.child = timed_out(), Verdict::Timeout, Some(Reason::Child)),
    (|run| run.result.baseline = timed_out(), Verdict::Timeout, Some(Reason::Proof)),
    (|run| run.result.baseline = exited(0), Verdict::Inconclusive, Some(Reason::ProofVacuous)),
    (
        |run| run.facts.no_agent_error = Check::Failed("no".to_owned()),
        Verdict::Failed,
        Some(Reason::ChildFailed),
    ),
    (|run| run.result.child = exited(1), Verdict::Failed, Some(Reason::ChildFailed)),
    (
        |run| run.facts.claim_valid = Check::Failed((Reason::ClaimMissing, "none".to_owned())),
        Verdict::Inconclusive,
        Some(Reason::ClaimMissing),
    ),
    (|run| run.result.proof = exited(1), Verdict::Failed, Some(Reason::ProofFailed)),
];

#[test]
fn a_run_in_which_every_check_held_passes_if_it_has_a_proof_or_is_a_command() {
    let rows: [(&[Edit], Verdict, Option<Basis>); 6] = [
        (&[], Verdict::Passed, Some(Basis::Proof)),
        (&[drop_child], Verdict::Passed, Some(Basis::Proof)),
        (&[run_a_command], Verdict::Passed, Some(Basis::Proof)),
        (&[run_a_command, drop_proof], Verdict::Passed, Some(Basis::Exit)),
        (&[drop_proof], Verdict::Unproven, None),
        (&[drop_proof, drop_claim], Verdict::Unproven, None),
    ];
    for (row, (edits, verdict, basis)) in rows.into_iter().enumerate() {
        let result = judged(edits);
        assert_eq!((result.verdict, result.basis), (verdict, basis), "row {row}: {}", result.detail);
    }
}

#[test]
fn each_fault_has_its_verdict_and_outranks_those_after_it() {
    for (row, (fault, verdict, reason)) in FAULTS.into_iter().enumerate() {
        for (other_row, (lesser_fault, ..)) in FAULTS.into_iter().enumerate().skip(row) {
            let result = judged(&[lesser_fault, fault]);
            let found = (result.verdict, result.reason, result.basis);
            assert_eq!(found, (verdict, reason, None), "row {row} with row {other_row}");
        }
    }
    let result = judged(&[|run| run.result.proof = timed_out()]);
    assert_eq!((result.verdict, result.reason), (Verdict::Timeout, Some(Reason::Proof)));
}

#[test]
fn a_check_that_was_skipped_is_an_error_and_never_a_pass() {
    let rows: [(&[Edit], &str); 20] = [
        (&[drop_child, drop_proof], "anything to run"),
        (&[|run| run.result.setup.truncate(2)], "the setup"),
        (&[|run| run.result.setup[1].exit_code = Some(1)], "the setup"),
        (&[|run| run.result.baseline = None], "fails before"),
        (&[|run| run.result.child = None], "the child"),
        (&[run_a_command, drop_proof, |run| run.result.child = None], "the child"),
        (&[|run| run.facts.no_secret_leaked = Check::NotMade], "no secret"),
        (&[|run| run.facts.no_agent_error = Check::NotMade], "no error"),
        (&[drop_claim], "claim"),
        (&[|run| run.facts.changes_allowed = Check::NotMade], "are allowed"),
        (&[drop_proof, |run| run.facts.changes_allowed = Check::NotMade], "are allowed"),
        (&[|run| run.result.proof = None], "the proof passed"),
        (&[|run| run.facts.tests_hold = Check::NotMade], "the tests bear"),
        (&[|run| run.result.task.expect = Some(Expectation::Progress)], "something changed"),
        (&[|run| run.facts.protected_unchanged = Check::NotMade], "protected files"),
        (&[|run| run.facts.carried_unchanged = Check::NotMade], "carried"),
        (&[run_a_command, drop_proof, |run| run.facts.carried_unchanged = Check::NotMade], "carried"),
        (&[|run| run.facts.workspace_intact = Check::NotMade], "workspace"),
        (&[|run| run.facts.workspace_intact = Check::Failed(())], "workspace"),
        (&[|run| run.facts.within_limits = Check::NotMade], "limits"),
    ];
    for (edits, named) in rows {
        let result = judged(edits);
        assert_eq!((result.verdict, result.reason), (Verdict::Error, Some(Reason::HostFailed)), "{named}");
        assert!(result.detail.contains(named), "{named}: {}", result.detail);
    }
    assert_eq!(judged(&[|run| run.facts = Facts::nothing_checked()]).verdict, Verdict::Error);
}

#[test]
fn a_limit_that_was_passed_is_not_forgotten_when_a_later_program_keeps_to_it() {
    let result = judged(&[|run| run.facts.note_limit(Some(Limit::Disk)), |run| run.facts.note_limit(None)]);
    assert_eq!((result.verdict, result.limit), (Verdict::Failed, Some(Limit::Disk)));
}
