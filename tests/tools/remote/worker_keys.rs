//! A key that is trusted as a worker alone is believed for its answers to this store's orders, and for nothing else.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::json;
use terrarium_receipt::{Lock, RunResult, Signable, sign};

use super::*;

const ONLY_A_WORKER: &str = "trusted only as a worker";

/// What an envelope signs.
fn predicate(envelope: &Value) -> Value {
    let statement = STANDARD.decode(text(&envelope["payload"])).unwrap();
    serde_json::from_slice::<Value>(&statement).unwrap()["predicate"].clone()
}

fn signed_in(site: &Site, file: &str) -> Value {
    predicate(&serde_json::from_str(&site.read(file)).unwrap())
}

fn signed_by(fixture: &Fixture, result: &Value) -> String {
    sign(&serde_json::from_value::<RunResult>(result.clone()).unwrap(), &key(fixture)).unwrap()
}

#[test]
fn its_answer_is_believed_and_shown_with_its_name() {
    let Some(site) = Site::new() else { return };
    let worker = site.worker("a");
    site.commit();
    site.task(FIX);
    site.commit();
    site.remote("run task.md --out ../answer.json").passed();
    site.cli("verify ../answer.json --task task.md --rerun").code(0);
    let shown = site.cli("show").code(0).stdout.clone();
    let row = shown.lines().find(|line| line.trim_start().starts_with("worker"));
    assert!(row.is_some_and(|row| row.contains(&format!("a (key {}", &key_id(&worker)[..8]))), "{shown}");
    assert_eq!(site.cli("show --json").json()["worker"], json!({ "keyid": key_id(&worker), "name": "a" }));
    site.cli("report last --out ../report.html").code(0);
    site.cli("export last --out ../run.tar").code(0);
    site.cli("import ../run.tar").code(0);

    // `--key` sets the store's workers aside, and no folder of the store's leads to them.
    site.write("../team/own.pub", &site.cli("key export").stdout);
    site.cli("verify ../answer.json --key ../team").code(3);
    site.cli("verify ../answer.json --key ../store/keys/workers").code(2);

    site.sh("git branch base");
    site.cli("apply last --branch fix").code(0);
    site.sh("git checkout -q fix");
    site.cli("verify --since base").code(0);
    site.cli("key untrust ../a.pub").code(0).says("as a worker");
    site.cli("verify ../answer.json").code(3);

    site.run_shell("", "true").passed();
    assert!(site.cli("show --json").code(0).json().get("worker").is_none());
}

#[test]
fn its_answer_to_another_stores_order_is_not_believed() {
    let Some(site) = Site::new() else { return };
    let (worker, other) = (site.worker("a"), Fixture::new());
    trust(&other, &worker, "worker");
    site.task(FIX);
    site.remote("run task.md --out ../answer.json").passed();
    other.cli(&format!("verify {}", site.absolute("../answer.json"))).code(3).says(ONLY_A_WORKER);

    // Nor is it inside the closing receipt of a key that is trusted in full.
    trust(&other, &site, "receipts");
    site.remote("loop run task.md --out ../closing.json").code(0);
    site.cli("verify ../closing.json").code(0);
    let verify = format!("verify {}", site.absolute("../closing.json"));
    other.cli(&verify).code(3).says(ONLY_A_WORKER);
    trust(&other, &worker, "receipts");
    other.cli(&verify).code(0);
}

#[test]
fn it_cannot_sign_for_a_local_run_or_replace_its_answer() {
    let Some(site) = Site::new() else { return };
    let worker = site.worker("a");
    site.task(FIX);
    let local = site.cli("run task.md --json --out ../local.json").passed();
    let forged = signed_by(&worker, &signed_in(&site, "../local.json"));
    site.write("../forged.json", &forged);
    fs::write(text(&local["receipt"]), &forged).unwrap();
    fs::write(site.store().join("runs").join(text(&local["runId"])).join("receipt.json"), &forged).unwrap();
    for command in ["verify ../forged.json", "apply ../forged.json", "verify last", "apply last", "show last"]
    {
        site.cli(command).code(3).says(ONLY_A_WORKER);
    }

    site.remote("run task.md --out ../answer.json").passed();
    let mut second = signed_in(&site, "../answer.json");
    second["detail"] = json!("another answer");
    site.write("../second.json", signed_by(&worker, &second));
    second["nonce"] = local["nonce"].clone();
    site.write("../unasked.json", signed_by(&worker, &second));
    for command in ["verify", "apply"] {
        site.cli(&format!("{command} ../second.json")).code(3).says("did not take it");
        site.cli(&format!("{command} ../unasked.json")).code(3).says(ONLY_A_WORKER);
    }
    assert_eq!(site.read("state.txt"), "broken\n");
}

#[test]
fn it_can_neither_lock_nor_close_a_loop() {
    let Some(site) = Site::new() else { return };
    let worker = site.worker("a");
    site.task(FIX);
    site.remote("loop run task.md --out ../closing.json").code(0);
    site.cli("report ../closing.json --out ../report.html").code(0);
    let mut closing = signed_in(&site, "../closing.json");
    site.write("../forged.json", signed_by(&worker, &closing));
    site.cli("verify ../forged.json").code(3).says("cannot close a loop");

    let lock: Lock = serde_json::from_value(predicate(&closing["loop"]["lock"])).unwrap();
    let lock = lock.sign(&key(&worker)).unwrap();
    closing["loop"]["lock"] = serde_json::from_str(&lock).unwrap();
    site.write("../forged.json", signed_by(&site, &closing));
    site.cli("verify ../forged.json").code(3).says("its lock");
    trust(&site, &worker, "receipts");
    site.cli("verify ../forged.json").code(0);
}

#[test]
fn a_repair_lists_its_answers_again_and_none_of_its_own_runs() {
    let Some(site) = Site::new() else { return };
    let worker = site.worker("a");
    site.task(FIX);
    site.remote("run task.md --out ../answer.json").passed();
    worker.run_shell(&format!("--out {}", site.absolute("../own.json")), "true").passed();
    worker.cli(&format!("export last --out {}", site.absolute("../own.tar"))).code(0);
    trust(&site, &worker, "receipts");
    site.cli("import ../own.tar --source .").code(0);
    site.cli("key untrust ../a.pub --for receipts").code(0);

    site.sh("rm ../store/store.db*");
    assert_eq!(site.cli("doctor --repair --json").code(0).json()["relisted"], 1);
    site.cli("verify ../answer.json").code(0);
    site.cli("verify ../own.json").code(3).says(ONLY_A_WORKER);
}
