//! The closing receipt, and its chain.

use serde_json::{Value, json};

use super::project::*;
use crate::{
    receipts::forgery::{IN_TOTO, decode, seal, use_known_key},
    support::Fixture,
};

pub(super) fn statement(envelope: &Value) -> Value {
    serde_json::from_slice(&decode(&envelope["payload"])).unwrap()
}

/// The statement in the closing receipt of a new loop.
pub(super) fn closing(f: &Fixture, flags: &str, reason: &str) -> Value {
    ends(f, &format!("run --new {flags}"), reason);
    statement(&serde_json::from_str(&f.read("receipt.json")).unwrap())
}

/// A loop of three steps, whose key the test holds too.
fn counting() -> Fixture {
    let mut f = contract(COUNT, &count_to(3));
    use_known_key(&mut f);
    f
}

#[track_caller]
pub(super) fn resigned_gives(f: &mut Fixture, statement: &Value, code: i32, what: &str) {
    f.set_env("TERRARIUM_HOME", f.path("../no-store"));
    f.write("../made.json", seal(IN_TOTO, &statement.to_string()).to_string());
    let verify = f.cli("verify ../made.json --key key.pem");
    assert_eq!(verify.status.code(), Some(code), "{what}\n{verify}");
}

fn chain(record: &mut Value) -> &mut Vec<Value> {
    record["chain"].as_array_mut().unwrap()
}

#[test]
fn it_verifies_with_a_key_and_no_store() {
    let mut f = contract(COUNT, &count_to(2));
    let report = ends(&f, "run", "gate-met");
    let envelope: Value = serde_json::from_str(&f.read("receipt.json")).unwrap();
    assert!(envelope["type"] == "TERRARIUM_RESULT" && envelope["verdict"] == "passed", "{envelope}");
    assert_eq!(envelope["taskFingerprint"], f.sh("sha256sum loop.md")[..64]);
    let closing = statement(&envelope);
    assert_ne!(closing["predicateType"], "urn:terrarium:result:v1");
    let record = &closing["predicate"]["loop"];
    assert!(record["loopId"] == report["loopId"] && record["ticks"] == 2, "{record}");
    for place in 0..2 {
        let step = statement(&record["chain"][place]["step"]["receipt"]);
        assert_eq!(step["predicate"]["runId"], report["accepted"][place]);
    }

    f.cli("verify receipt.json --tree .").code(3);
    f.cli("apply receipt.json").code(0);
    f.write("../key.pem", &f.cli("key export").code(0).stdout);
    f.set_env("TERRARIUM_HOME", f.path("../no-store"));
    f.cli("verify receipt.json --key ../key.pem --task loop.md --tree . --require-proof").code(0);
    f.cli("verify receipt.json").code(3);

    with_worker(&f, "other", COUNT, &count_to(1));
    f.cli("verify receipt.json --key ../key.pem --task other.md").code(3);
}

#[test]
fn a_step_s_receipt_does_not_pass_for_the_contract_s() {
    let f = contract(COUNT, &count_to(2));
    let step = shown(&f, &ends(&f, "run", "gate-met")["accepted"][0]);
    f.cli(&format!("verify {} --task loop.md", step["receipt"].as_str().unwrap())).code(3);
}

#[test]
fn a_chain_that_was_tampered_with_is_refused_even_under_a_trusted_signature() {
    let mut f = counting();
    let other = &closing(&f, "", "gate-met")["predicate"]["loop"];
    let honest = closing(&f, "", "gate-met");
    resigned_gives(&mut f, &honest, 0, "unchanged");

    let mut refused = |what: &str, edit: &dyn Fn(&mut Value)| {
        let mut made = honest.clone();
        edit(&mut made["predicate"]["loop"]);
        resigned_gives(&mut f, &made, 3, what);
    };
    refused("the first link dropped", &|record| drop(chain(record).remove(0)));
    refused("a middle link dropped", &|record| drop(chain(record).remove(1)));
    refused("cut off at the end", &|record| chain(record).truncate(2));
    refused("emptied", &|record| chain(record).clear());
    refused("swapped", &|record| chain(record).swap(0, 1));
    refused("repeated", &|record| record["chain"][1] = record["chain"][0].clone());
    refused("another loop's link", &|record| record["chain"][1] = other["chain"][1].clone());
    refused("an unsigned link", &|record| record["chain"][1]["step"]["receipt"]["signatures"] = json!([]));
    refused("another loop's lock", &|record| record["lock"] = other["lock"].clone());
    refused("no gate", &|record| record["gate"] = Value::Null);
    refused("a check for a gate", &|record| record["gate"] = record["chain"][2]["step"]["receipt"].clone());
    refused("no record of the loop", &|record| *record = Value::Null);
}

#[test]
fn only_a_met_gate_is_a_pass() {
    let mut f = counting();
    let mut made = closing(&f, "--max-ticks 2", "budget");
    resigned_gives(&mut f, &made, 1, "unchanged");
    for (name, value) in [("verdict", json!("passed")), ("reason", Value::Null), ("basis", json!("proof"))] {
        made["predicate"][name] = value;
    }
    resigned_gives(&mut f, &made, 3, "passed, on a spent budget");
    made["predicate"]["loop"]["reason"] = json!("gate-met");
    resigned_gives(&mut f, &made, 3, "met, with a gate that failed");
}

#[test]
fn the_gates_own_receipt_does_not_stand_for_a_loop_with_a_step_undone() {
    let f = project();
    with_worker(&f, "a", "true", "proof: test -e a");
    markdown(&f, "loop", "proof: 'true'\nmax_ticks: 1\nsteps:\n- {name: a, task: a.md}");
    let gate = ends(&f, "run", "budget")["gateRun"].clone();
    let verify = format!("verify ../store/runs/{}/receipt.json", gate.as_str().unwrap());
    f.cli(&verify).code(0);
    f.cli(&format!("{verify} --task loop.md")).code(3).says("not a loop's closing receipt");
}
