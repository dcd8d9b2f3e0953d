//! A receipt in another run's place in the store is refused, however that place is named.

use terrarium_policies::Host;
use terrarium_receipt::{Nonce, Ticket};
use terrarium_runner::{ErrorKind, store::Store, verify::Verifier};

use super::{
    forgery::{IN_TOTO, decode, seal, use_known_key},
    verify::verifies,
};
use crate::support::{Fixture, text};

const PASSES: &str = "run: echo fixed > state.txt\nproof: test -e state.txt";
const FAILS: &str = "run: echo worse > state.txt\nproof: grep fixed state.txt";

fn place(id: &str) -> String {
    format!("../store/runs/{id}/receipt.json")
}

/// Returns the ids of a run that passed, and of a later one that failed and now has the first one's receipt.
fn swapped(f: &Fixture) -> (String, String) {
    let passed = text(&f.run_task(PASSES).passed()["runId"]).to_owned();
    let failed = text(&f.run_task(FAILS).ended("failed", "proof-failed")["runId"]).to_owned();
    verifies(f, &failed, 1);
    f.write(&place(&failed), f.read(&place(&passed)));
    (passed, failed)
}

#[test]
fn verify_refuses_it_under_every_name() {
    let f = Fixture::new();
    let (passed, failed) = swapped(&f);
    let prefix = &failed[..failed.len() - 4];
    let several = format!("{passed} {failed}");
    let vouched_for = format!("{failed} --run-id {passed}");
    let paths = [place(&failed), f.absolute(&place(&failed)), "../store/runs".to_owned()];
    let names = [failed.as_str(), prefix, "last", &several, &vouched_for];
    for name in names.into_iter().chain(paths.iter().map(String::as_str)) {
        verifies(&f, name, 3);
    }
    f.cli("verify last").says(&format!("does not answer the ticket of {failed}"));
    f.cli("verify last --rerun").code(3).never_says("passed again");

    // The refusal does not use up the receipt, which is still good in its own place and outside the store.
    f.cli("verify last --consume").code(3);
    f.cli(&format!("verify {passed} --consume --rerun")).code(0);
    f.write(&format!("{failed}/receipt.json"), f.read(&place(&passed)));
    verifies(&f, &format!("{failed}/receipt.json"), 0);
}

#[test]
fn a_link_to_another_runs_receipt_or_folder_is_refused() {
    let f = Fixture::new();
    let (passed, failed) = swapped(&f);
    f.sh(&format!("cd ../store/runs; ln -sf ../{passed}/receipt.json {failed}/receipt.json"));
    verifies(&f, &failed, 3);
    f.sh(&format!("cd ../store/runs; rm -r {failed}; ln -s {passed} {failed}"));
    verifies(&f, &failed, 3);
    verifies(&f, &place(&failed), 3);
}

#[test]
fn a_loops_id_stands_for_its_own_closing_receipt() {
    let f = Fixture::new();
    let other = f.run_task(PASSES).passed();
    f.task("run: echo fixed > state.txt\nproof: grep fixed state.txt");
    let report = f.cli("loop run task.md --json").code(0).json();
    verifies(&f, text(&report["loopId"]), 0);
    f.write(&place(text(&report["runId"])), f.read(&place(text(&other["runId"]))));
    verifies(&f, text(&report["loopId"]), 3);
}

#[test]
fn the_right_id_is_not_enough_without_the_tickets_nonce() {
    let mut f = Fixture::new();
    use_known_key(&mut f);
    let result = f.run_task(PASSES).passed();
    let place = place(text(&result["runId"]));
    let envelope: serde_json::Value = serde_json::from_str(&f.read(&place)).unwrap();
    let statement = String::from_utf8(decode(&envelope["payload"])).unwrap();
    for (nonce, code) in [(text(&result["nonce"]), 0), ("00000000000000000000000000000000", 3)] {
        let statement = statement.replace(text(&result["nonce"]), nonce);
        f.write(&place, seal(IN_TOTO, &statement).to_string());
        verifies(&f, "last", code);
    }
}

#[test]
fn no_other_command_takes_it_for_the_runs() {
    let f = Fixture::new();
    let (_, failed) = swapped(&f);
    for name in [failed.as_str(), "last", &place(&failed)] {
        for command in ["show", "wait", "diff", "logs", "apply", "run task.md --from"] {
            f.cli(&format!("{command} {name}")).code(3);
        }
    }
    assert_eq!(f.read("state.txt"), "broken\n");
}

#[test]
fn the_library_reads_a_stored_receipt_only_against_its_whole_ticket() {
    let f = Fixture::new();
    let (passed, failed) = swapped(&f);
    let mut host = Host::current();
    host.vars.clear();
    host.vars.insert("TERRARIUM_HOME".into(), f.store().into());
    let store = Store::open(&host).unwrap();
    let ticket = |id: &str| store.find_run(id).unwrap().ticket;
    let mut verifier = Verifier::local(&store, &host).unwrap();
    assert!(verifier.stored_against(&ticket(&passed)).unwrap().passed());

    let with_another_nonce = Ticket { nonce: Nonce::mint().unwrap(), ..ticket(&passed) };
    for wrong in [ticket(&failed), with_another_nonce] {
        assert_eq!(verifier.stored_against(&wrong).unwrap_err().kind, ErrorKind::Untrusted);
    }
    verifier.expect.challenge = Some("never given".to_owned());
    assert_eq!(verifier.stored_against(&ticket(&passed)).unwrap_err().kind, ErrorKind::Untrusted);
}
