//! A loop's closing receipt verifies only if its chain leads from its lock to its gate.

use super::*;

const LOOP: &str = "loop_1";

/// A loop of one step, one edit of the backlog and a gate, before any of it is signed.
struct Parts {
    lock: Lock,
    step: RunResult,
    edit: Change,
    gate: RunResult,
    baseline: Option<RunResult>,
    closing: RunResult,
    /// The seeds of the keys that sign the lock, the step and the gate.
    signers: [u8; 3],
    /// What is done to the record last.
    alter: fn(&mut LoopRecord),
}

fn parts() -> Parts {
    let (mut step, mut closing, mut gate) = (passed(), passed(), passed());
    (step.parent, gate.parent) = (Some(LOOP.to_owned()), Some(LOOP.to_owned()));
    let after = Some(Entry { kind: EntryKind::File, digest: Digest::of("- [x] a") });
    let edit = Change { path: "TODO.md".parse().unwrap(), before: None, after };
    let changes = ChangeSet::try_from(vec![edit.clone(), step.changes[0].clone()]).unwrap();
    let last = Tree::default().apply(&changes).unwrap().digest();
    closing.set_changes(changes, last);
    gate.input.tree = last;
    gate.set_changes(ChangeSet::default(), last);
    let mut lock = Lock::new(
        LOOP.to_owned(),
        step.task_fingerprint,
        step.input.tree,
        Digest::of("terms"),
        step.started_at,
    );
    (lock.task, lock.backlog) = (closing.task.clone(), Some(edit.path.clone()));
    Parts { lock, step, edit, gate, baseline: None, closing, signers: [1; 3], alter: |_| {} }
}

fn close(Parts { lock, step, edit, gate, baseline, mut closing, signers, alter }: Parts) -> String {
    let value = |text: serde_json::Result<String>| serde_json::from_str::<Value>(&text.unwrap()).unwrap();
    let mut record = LoopRecord::new(LOOP.to_owned(), Ending::GateMet, value(lock.sign(&key(signers[0]))));
    record.backlog = lock.backlog;
    record.chain =
        vec![Link::step("a", value(sign(&step, &key(signers[1])))), Link::backlog(edit, closing.output_tree)];
    record.gate = Some(value(sign(&gate, &key(signers[2]))));
    record.baseline = baseline.map(|baseline| value(sign(&baseline, &key(1))));
    alter(&mut record);
    closing.closes = Some(record);
    receipt(&closing)
}

fn fail(result: &mut RunResult) {
    (result.verdict, result.reason, result.basis) = (Verdict::Failed, Some(Reason::ProofFailed), None);
}

#[test]
fn a_whole_chain_verifies() {
    assert!(open(&close(parts())).is_ok());
}

#[test]
fn every_break_in_a_chain_is_refused_by_name() {
    type Break = fn(&mut Parts);
    let breaks: [(&str, Break); 19] = [
        ("its lock:", |p| p.signers[0] = 2),
        ("link 1:", |p| p.signers[1] = 2),
        ("its proof:", |p| p.signers[2] = 2),
        ("its lock describes", |p| p.lock.loop_id = "loop_2".to_owned()),
        ("its lock describes", |p| p.lock.task.protect.push("tests".to_owned())),
        ("its lock describes", |p| p.lock.policy.name = "strict".to_owned()),
        ("no run of this loop", |p| p.step.parent = None),
        ("did not pass a proof", |p| fail(&mut p.step)),
        ("did not pass a proof", |p| fail(&mut p.gate)),
        ("does not follow", |p| p.step.input.tree = Digest::of("elsewhere")),
        ("does not follow", |p| p.alter = |record| record.chain.insert(0, record.chain[0].clone())),
        ("does not follow", |p| p.alter = |record| record.chain.reverse()),
        ("do not add up", |p| p.alter = |record| drop(record.chain.remove(0))),
        ("a child edited the backlog", |p| p.lock.backlog = Some(p.step.changes[0].path.clone())),
        ("not the backlog", |p| p.edit.path = "tests".parse().unwrap()),
        ("but ended as `budget`", |p| p.alter = |record| record.reason = Ending::Budget),
        ("no receipt of its proof", |p| p.alter = |record| record.gate = None),
        ("not run on its final tree", |p| p.gate = p.step.clone()),
        ("not run on its final tree", |p| p.gate.task.proof = Some(Command::Shell("true".to_owned()))),
    ];
    for (number, (expected, damage)) in breaks.into_iter().enumerate() {
        let mut parts = parts();
        damage(&mut parts);
        let refusal = open(&close(parts)).err().map(|refusal| refusal.to_string());
        assert!(refusal.as_ref().is_some_and(|why| why.contains(expected)), "break {number}: {refusal:?}");
    }
}

/// The same loop under `must_fail_first`, with the run in which its gate failed.
fn failing_first() -> Parts {
    let mut parts = parts();
    parts.lock.task.must_fail_first = true;
    parts.closing.task.must_fail_first = true;
    let mut baseline = parts.gate.clone();
    baseline.input.tree = parts.lock.tree;
    baseline.set_changes(ChangeSet::default(), parts.lock.tree);
    fail(&mut baseline);
    proof(&mut baseline).exit_code = Some(1);
    parts.baseline = Some(baseline);
    parts
}

fn proof(result: &mut RunResult) -> &mut Phase {
    result.proof.as_mut().unwrap()
}

/// `record` as it reads when it was written with no `revision`.
fn without_revision<T: serde::Serialize + serde::de::DeserializeOwned>(record: &T) -> T {
    let mut fields = json!(record);
    fields.as_object_mut().unwrap().remove("revision").unwrap();
    serde_json::from_value(fields).unwrap()
}

#[test]
fn a_baseline_must_be_a_failure_of_the_locked_gate_on_the_locked_tree() {
    let honest = open(&close(failing_first())).unwrap();
    assert_eq!(honest.result().baseline_check().unwrap().status, Status::Held);
    let faults: [(&str, Fault); 14] = [
        ("no run of this loop", |run| run.parent = Some("loop_2".to_owned())),
        ("the locked tree", |run| run.set_changes(passed().changes, passed().output_tree)),
        ("the locked tree", |run| {
            run.input.tree = Digest::of("elsewhere");
            run.output_tree = run.input.tree;
        }),
        ("the locked proof", |run| run.task.proof = Some(Command::Shell("false".to_owned()))),
        ("the locked proof", |run| run.task.setup = Some(Command::Shell("true".to_owned()))),
        ("the locked proof", |run| run.task_fingerprint = Digest::of("another task")),
        ("did not run and fail", |run| run.proof = None),
        ("did not run and fail", |run| proof(run).exit_code = Some(0)),
        ("did not run and fail", |run| proof(run).exit_code = None),
        ("did not run and fail", |run| proof(run).timed_out = true),
        ("did not run and fail", |run| run.verdict = Verdict::Cancelled),
        ("did not run and fail", |run| run.reason = Some(Reason::SetupFailed)),
        ("did not run and fail", |run| run.limit = Some(record::Limit::Memory)),
        ("did not run and fail", |run| run.violations.push("tests".parse().unwrap())),
    ];
    for (number, (expected, fault)) in faults.into_iter().enumerate() {
        let mut parts = failing_first();
        fault(parts.baseline.as_mut().unwrap());
        let refusal = open(&close(parts)).err().map(|refusal| refusal.to_string());
        assert!(refusal.as_ref().is_some_and(|why| why.contains(expected)), "fault {number}: {refusal:?}");
    }
}

#[test]
fn only_an_old_record_under_an_old_lock_may_lack_its_baseline() {
    for (old_lock, old_record) in [(false, false), (true, false), (false, true), (true, true)] {
        let mut parts = Parts { baseline: None, ..failing_first() };
        if old_lock {
            parts.lock = without_revision(&parts.lock);
        }
        if old_record {
            parts.alter = |record| *record = without_revision(record);
        }
        let found = open(&close(parts)).ok().map(|receipt| receipt.result().baseline_check().unwrap().status);
        assert_eq!(found, (old_lock && old_record).then_some(Status::NotChecked));
    }
}
