//! Each check that a caller can ask for.

use std::time::Duration;

use jiff::SignedDuration;

use crate::*;

const ASKED: [&str; 7] = ["ticket", "task", "run-id", "nonce", "challenge", "age", "proof"];

/// Whether the check `name` held. It must be the only one made, and decide the outcome.
#[track_caller]
fn holds(result: &RunResult, name: &str, ask: impl FnOnce(&mut Expect)) -> bool {
    let mut expect = Expect::default();
    ask(&mut expect);
    let correlation = open(&receipt(result)).unwrap().correlate(&expect);
    let status = |name| correlation.checks().iter().find(|check| check.name == name).unwrap().status;
    assert!(ASKED.iter().all(|other| (status(*other) == Status::NotChecked) == (*other != name)));
    let held = status(name) == Status::Held;
    assert_eq!(correlation.verified().err().map(|check| check.name), (!held).then_some(name));
    held
}

#[test]
fn each_identifier_must_be_the_callers() {
    let faults: &[(&str, Fault)] = &[
        ("task", |result| result.task_fingerprint = Digest::of("another task")),
        ("run-id", |result| result.run_id = RunId::mint()),
        ("nonce", |result| result.nonce = Nonce::mint().unwrap()),
        ("challenge", |result| result.challenge = Some("build-70".to_owned())),
        ("challenge", |result| result.challenge = None),
    ];
    for (name, fault) in faults {
        let ask = |expect: &mut Expect| match *name {
            "task" => expect.task_fingerprint = Some(Digest::of("task")),
            "run-id" => expect.run_id = Some(RUN_ID.to_owned()),
            "nonce" => expect.nonce = Some(NONCE.to_owned()),
            _ => expect.challenge = Some("build-7".to_owned()),
        };
        let mut other = passed();
        fault(&mut other);
        assert!(holds(&passed(), name, ask) && !holds(&other, name, ask), "{name}");
        assert_eq!(holds(&other, "ticket", |e| *e = Expect::ticket(passed().ticket())), *name == "challenge");
    }
}

#[test]
fn a_receipt_may_be_neither_too_old_nor_from_the_future() {
    for (age, fresh) in [(0, true), (60, true), (61, false), (-300, true), (-301, false)] {
        let now = passed().finished_at + SignedDuration::from_secs(age);
        assert_eq!(
            holds(&passed(), "age", |e| e.max_age = Some((Duration::from_secs(60), now))),
            fresh,
            "{age}"
        );
    }
}

#[test]
fn a_pass_without_a_proof_is_refused_when_one_is_required() {
    let mut on_exit = passed();
    (on_exit.task.proof, on_exit.proof, on_exit.basis) = (None, None, Some(Basis::Exit));
    assert!(holds(&passed(), "proof", |e| e.require_proof = true));
    assert!(!holds(&on_exit, "proof", |e| e.require_proof = true));
}

#[test]
fn an_honest_failure_verifies_but_has_not_passed() {
    let mut failed = passed();
    (failed.verdict, failed.reason, failed.basis) = (Verdict::Failed, Some(Reason::ProofFailed), None);
    assert!(holds(&failed, "proof", |e| e.require_proof = true));
    let verify = |result| open(&receipt(result)).unwrap().correlate(&Expect::default()).verified().unwrap();
    assert!(!verify(&failed).passed());
    assert!(verify(&passed()).passed());
}

#[test]
fn a_failed_check_of_the_callers_own_counts() {
    let mut correlation = open(&receipt(&passed())).unwrap().correlate(&Expect::default());
    correlation.add(Check::made("tree", Err("src/a differs".to_owned())));
    assert_eq!(correlation.verified().unwrap_err().name, "tree");
}

#[test]
fn a_receipt_opens_against_its_own_ticket_and_a_trusted_key_only() {
    let key = SigningKey::generate().unwrap();
    let bytes = sign(&passed(), &key).unwrap().into_bytes();
    let failed_check = |bytes: &[u8], key: &SigningKey, ticket| {
        let opened = terrarium_receipt::VerifiedReceipt::open_against(bytes, &[key.public()], &ticket);
        opened.err().map(|check| check.name)
    };
    assert_eq!(failed_check(&bytes, &key, passed().ticket()), None);
    assert_eq!(failed_check(b"{}", &key, passed().ticket()), Some("format"));
    assert_eq!(failed_check(&bytes, &SigningKey::generate().unwrap(), passed().ticket()), Some("trust"));
    let faults: [Fault; 3] = [
        |result| result.run_id = RunId::mint(),
        |result| result.task_fingerprint = Digest::of("another task"),
        |result| result.nonce = Nonce::mint().unwrap(),
    ];
    for fault in faults {
        let mut other = passed();
        fault(&mut other);
        assert_eq!(failed_check(&bytes, &key, other.ticket()), Some("ticket"));
    }
}
