//! Each flag of `verify` accepts the right value and refuses a wrong one.

use std::{thread, time::Duration};

use crate::support::{Fixture, Run, text};

const TASK: &str = "run: echo fixed > state.txt\nproof: grep fixed state.txt";

/// The exit code of `verify`, which must be the same in text and in JSON.
#[track_caller]
pub(super) fn verifies(f: &Fixture, words: &str, code: i32) {
    f.cli(&format!("verify {words}")).code(code);
    let report = f.cli(&format!("verify {words} --json")).code(code).json();
    assert!(report["ok"] == (code == 0) && report["exitCode"] == code, "{report}");
}

#[test]
fn each_check_is_held_failed_or_not_checked() {
    let f = Fixture::new();
    let result = f.run_task(TASK).passed();
    let status = |flags: &str, name: &str| {
        let report = f.cli(&format!("verify receipt.json --json {flags}")).json();
        let checks = report["receipts"][0]["checks"].as_array().unwrap();
        text(&checks.iter().find(|check| check["name"] == name).expect(name)["status"]).to_owned()
    };
    assert_eq!([status("", "signature"), status("", "ticket")], ["held", "held"]);
    assert_eq!([status("", "nonce"), status("--nonce 00", "nonce")], ["not-checked", "failed"]);

    let receipt = &f.cli("verify receipt.json --json").code(0).json()["receipts"][0];
    assert!(receipt["authentic"] == true && receipt["passed"] == true, "{receipt}");
    assert!(receipt["runId"] == result["runId"] && receipt["path"] == "receipt.json", "{receipt}");
}

#[test]
fn the_identifiers_and_the_challenge_must_be_those_expected() {
    let f = Fixture::new();
    let other = f.run_task(TASK).passed();
    verifies(&f, "receipt.json --challenge blue", 3);
    let result = f.cli("run task.md --json --challenge blue").passed();
    for (flag, name) in [("--run-id", "runId"), ("--nonce", "nonce")] {
        verifies(&f, &format!("receipt.json {flag} {}", text(&result[name])), 0);
        verifies(&f, &format!("receipt.json {flag} {}", text(&other[name])), 3);
    }
    verifies(&f, "receipt.json --challenge blue", 0);
    verifies(&f, "receipt.json --challenge green", 3);
}

#[test]
fn an_honest_receipt_of_another_task_is_refused() {
    let f = Fixture::new();
    f.run_task(TASK).passed();
    verifies(&f, "receipt.json --task task.md --require-proof", 0);
    f.task("run: exit 0\nproof: exit 0");
    verifies(&f, "receipt.json --task task.md", 3);
    f.cli("run -- true").code(0);
    verifies(&f, "receipt.json --task task.md", 3);
    verifies(&f, "receipt.json --require-proof", 3);
}

#[test]
fn a_proof_from_a_flag_must_be_repeated() {
    let f = Fixture::new();
    f.task("run: exit 0");
    f.cli("run task.md --proof true").code(0);
    verifies(&f, "receipt.json --task task.md", 3);
    verifies(&f, "receipt.json --task task.md --proof false", 3);
    verifies(&f, "receipt.json --task task.md --proof true", 0);
}

#[test]
fn a_receipt_expires() {
    let f = Fixture::new();
    f.cli("run -- true").code(0);
    verifies(&f, "receipt.json --max-age 1h", 0);
    thread::sleep(Duration::from_millis(1100));
    verifies(&f, "receipt.json --max-age 1s", 3);
}

#[test]
fn the_tree_must_be_the_one_that_was_proved() {
    let f = Fixture::new();
    f.run_task(TASK).passed();
    verifies(&f, "receipt.json --tree .", 3);
    f.cli("apply last").code(0);
    verifies(&f, "receipt.json --tree .", 0);
    f.write("extra", "x");
    verifies(&f, "receipt.json --tree .", 3);
}

#[test]
fn over_several_receipts_untrusted_beats_failed() {
    let f = Fixture::new();
    f.cli("run --out ../pass.json -- true").code(0);
    f.cli("run --out ../fail.json -- false").code(1);
    verifies(&f, "../pass.json ../fail.json", 1);
    verifies(&f, "../fail.json state.txt ../pass.json", 3);
}

#[test]
fn a_receipt_is_consumed_once_even_in_a_race() {
    let f = Fixture::new();
    f.cli("run -- true").code(0);
    f.cli("verify receipt.json --consume --nonce 00").code(3);
    let racers: Vec<_> = (0..8).map(|_| f.command("verify receipt.json --consume").background()).collect();
    let mut codes: Vec<_> = racers.into_iter().map(|racer| racer.finish().status.code().unwrap()).collect();
    codes.sort_unstable();
    assert_eq!(codes, [0, 3, 3, 3, 3, 3, 3, 3]);

    f.write("respaced.json", f.read("receipt.json").replace('\n', " \n"));
    f.cli("verify respaced.json --consume").code(3);
}

#[test]
fn another_machine_trusts_only_the_keys_that_it_is_given() {
    let (signer, verifier) = (Fixture::new(), Fixture::new());
    signer.cli("run -- true").code(0);
    verifier.write("receipt.json", signer.read("receipt.json"));
    verifier.write("signer.pem", &signer.cli("key export").code(0).stdout);
    verifies(&verifier, "receipt.json", 3);
    verifies(&verifier, "receipt.json --key signer.pem", 0);

    signer.write("other.pem", &verifier.cli("key export").code(0).stdout);
    verifies(&signer, "receipt.json --key other.pem", 3);
    signer.cli("verify receipt.json --key state.txt --json").refused(2).says("state.txt");
}

#[test]
fn the_checks_that_were_not_made_share_one_line() {
    let f = Fixture::new();
    f.run_task("run: echo fixed > state.txt\nproof: grep fixed state.txt").passed();
    let shown = f.cli("verify receipt.json --task task.md").code(0).says("held   task").stdout.clone();
    let not_made: Vec<_> = shown.lines().filter(|line| line.contains("not checked")).collect();
    assert!(matches!(not_made[..], [line] if line.contains("rerun") && !line.contains("task")), "{shown}");
}
