//! Trusting, untrusting and rotating keys.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::Value;
use terrarium_policies::Host;
use terrarium_runner::store::Store;

use crate::support::{Fixture, Run, text};

fn keyid(f: &Fixture) -> String {
    text(&f.cli("key show --json").code(0).json()["keyid"]).to_owned()
}

/// A project that holds another machine's `receipt.json` and `other.pub`, and that key's id.
fn with_a_strangers_receipt() -> (Fixture, String) {
    let (f, other) = (Fixture::new(), Fixture::new());
    other.cli("run -- true").code(0);
    f.write("receipt.json", other.read("receipt.json"));
    f.write("other.pub", &other.cli("key export").stdout);
    (f, keyid(&other))
}

/// What `key show` says of one key.
fn listed(f: &Fixture, id: &str) -> Vec<String> {
    let shown = f.cli("key show --json").code(0).json();
    let row = |row: &Value| format!("{} {}", text(&row["for"]), text(&row["origin"]));
    shown["trusted"].as_array().unwrap().iter().filter(|row| row["keyid"] == id).map(row).collect()
}

fn order_keys(f: &Fixture) -> Vec<String> {
    let host = Host { home: None, vars: [("TERRARIUM_HOME".into(), f.store().into())].into() };
    Store::open(&host).unwrap().order_keys().unwrap().iter().map(|key| key.id().to_string()).collect()
}

#[test]
fn a_key_is_believed_from_trust_until_untrust() {
    let (f, id) = with_a_strangers_receipt();
    f.write("own.pub", &f.cli("key export").stdout);
    for name in ["other.pub", &id, &id[..8].to_uppercase()] {
        f.cli("verify receipt.json").code(3);
        assert_eq!(f.cli("key trust other.pub --json").code(0).json()["added"], true);
        f.cli("key trust other.pub").code(0).says("already");
        f.cli("verify receipt.json").code(0);
        f.cli("verify receipt.json --key own.pub").code(3);
        f.cli(&format!("key untrust {} --json", &id[..7])).refused(2);
        f.cli(&format!("key untrust {name}")).code(0);
    }
    f.cli("verify receipt.json").code(3);
    for bad in
        ["untrust other.pub", "untrust missing.pub", "trust receipt.json", "trust ../store/keys/signing.pem"]
    {
        f.cli(&format!("key {bad} --json")).refused(2);
    }
}

#[test]
fn trust_for_orders_and_for_receipts_stay_apart() {
    let (f, id) = with_a_strangers_receipt();
    f.cli("key export").code(0);
    f.cli("key rotate").code(0);
    f.cli("key trust other.pub").code(0);
    assert!(order_keys(&f).is_empty(), "no local, retired or receipt key gives orders");

    f.cli("key trust other.pub --for orders").code(0);
    assert_eq!(listed(&f, &id), ["receipts added", "orders added"]);
    f.cli("key untrust other.pub --for receipts").code(0);
    f.cli("verify receipt.json").code(3);
    assert_eq!(order_keys(&f), [id.as_str()]);

    f.cli("key trust other.pub").code(0);
    f.cli("key untrust other.pub").code(0).says("receipts or orders");
    assert!(listed(&f, &id).is_empty());
}

#[test]
fn old_receipts_verify_after_a_rotation_until_their_key_is_untrusted() {
    let f = Fixture::new();
    f.cli("run --out ../old.json -- true").code(0);
    let old = keyid(&f);
    f.cli(&format!("key untrust {old}")).code(2).says("key rotate");
    assert_eq!(f.cli("key rotate --json").code(0).json()["retired"], old);
    f.cli("key rotate").code(0);
    f.cli("show last").code(0);
    f.cli("run -- true").code(0);
    assert!(f.read("receipt.json").contains(&keyid(&f)) && keyid(&f) != old);
    f.cli("verify ../old.json receipt.json").code(0);
    assert_eq!(listed(&f, &old), ["receipts retired"]);
    assert_eq!(f.sh("cd ../store; grep -rl 'PRIVATE KEY' keys"), "keys/signing.pem\n");

    f.cli(&format!("key untrust {old}")).code(0);
    f.cli("verify ../old.json").code(3);
    f.cli("verify receipt.json").code(0);
}

#[test]
fn a_rotation_that_stops_at_either_step_loses_no_key() {
    let f = Fixture::new();
    f.cli("run -- true").code(0);
    let old = keyid(&f);
    f.write("../store/keys/retired", "in the way of the first step");
    f.cli("key rotate").code(4);
    f.sh("rm ../store/keys/retired");
    assert_eq!(keyid(&f), old);

    f.write(&format!("../store/keys/retired/{old}.pem"), &f.cli("key export").stdout);
    f.write("../store/keys/retired/.tmpAbCdEf", "-----BEGIN PUB");
    assert_eq!(listed(&f, &old), ["receipts local"]);
    f.cli("key rotate").code(0);
    f.cli("verify receipt.json").code(0);
}

#[test]
fn rotations_beside_runs_and_each_other_lose_no_key() {
    let f = Fixture::new();
    f.cli("key export").code(0);
    let start = |n| [format!("run --out ../{n}.json -- sleep 0.2"), "key rotate".to_owned()];
    let started: Vec<_> = (0..6).flat_map(start).map(|words| f.command(&words).background()).collect();
    for process in started {
        process.finish().code(0);
    }
    f.cli("verify ../0.json ../1.json ../2.json ../3.json ../4.json ../5.json").code(0);
    assert_eq!(f.cli("key show").stdout.matches(" retired\n").count(), 6);
}

#[test]
fn a_key_from_the_environment_signs_and_is_neither_stored_nor_rotated() {
    let (mut f, other) = (Fixture::new(), Fixture::new());
    let id = keyid(&other);
    f.set_env("TERRARIUM_SIGNING_KEY", other.read("../store/keys/signing.pem"));
    f.cli("run -- true").code(0);
    other.cli(&format!("verify {}", f.absolute("receipt.json"))).code(0);
    f.cli("key show").code(0).says(&id).says("TERRARIUM_SIGNING_KEY");
    f.cli("key rotate --json").refused(2);
    assert!(!f.exists("../store/keys/signing.pem"));
    f.set_env("TERRARIUM_SIGNING_KEY", "signing.pem");
    f.cli("run -- true").code(2).says("not a path");
}

#[test]
fn a_signing_key_that_others_can_read_is_refused_with_a_fix_that_works() {
    let f = Fixture::new();
    let id = keyid(&f);
    for mode in [0o640, 0o604] {
        fs::set_permissions(f.path("../store/keys/signing.pem"), fs::Permissions::from_mode(mode)).unwrap();
        f.cli("run --json -- true").refused(2);
        f.sh(text(&f.cli("key rotate --json").refused(2).json()["error"]["hint"]));
        assert_eq!(keyid(&f), id);
    }
    f.assert_nothing_ran();
}

#[test]
fn a_damaged_trusted_key_is_named_and_can_be_removed() {
    let (f, id) = with_a_strangers_receipt();
    for damage in ["junk", &f.cli("key export").stdout] {
        f.cli("key trust other.pub").code(0);
        f.write(&format!("../store/keys/receipts/{id}.pem"), damage);
        f.cli("verify receipt.json").code(2).says("key untrust");
        f.cli("doctor").says("key untrust");
        f.cli(&format!("key untrust {id}")).code(0);
        f.cli("verify receipt.json").code(3);
    }
}

#[test]
fn a_worker_is_not_believed_for_a_run_that_this_store_did_not_order() {
    let (f, worker) = (Fixture::new(), Fixture::new());
    worker.task("run: echo fixed > state.txt\nproof: grep fixed state.txt");
    worker.commit();
    worker.sh("git branch base");
    worker.cli("run task.md --out ../receipt.json --branch fix").code(0);
    worker.cli("export last --out ../run.tar").code(0);
    worker.sh("git checkout -q fix");
    f.write("../worker.pub", &worker.cli("key export").stdout);
    let (receipt, archive) = (worker.absolute("../receipt.json"), worker.absolute("../run.tar"));
    let exits = || {
        let since = f.command("verify --since base").current_dir(worker.path(".")).finish();
        let commands = [
            format!("verify {receipt}"),
            format!("show {receipt}"),
            format!("report {receipt} --out ../report.html"),
            format!("import {archive}"),
            format!("apply {receipt}"),
        ];
        commands
            .iter()
            .map(|command| f.cli(command))
            .chain([since])
            .map(|it| it.status.code())
            .collect::<Vec<_>>()
    };

    assert_eq!(f.cli("key trust ../worker.pub --for worker --json").code(0).json()["workerAlone"], true);
    assert_eq!(listed(&f, &keyid(&worker)), ["worker added"]);
    assert_eq!(exits(), [Some(3); 6]);
    f.cli(&format!("verify {receipt}")).says("trusted only as a worker");
    assert_eq!((f.read("state.txt").as_str(), f.runs().len()), ("broken\n", 0));
    // Version 0.1.0 trusts what is in the folders `receipts`, `retired` and `orders`.
    assert_eq!(f.sh("cd ../store/keys; find . -type f -name '*.pem' ! -name signing.pem"), "");

    f.cli("key trust ../worker.pub").code(0);
    assert_eq!(exits(), [Some(0); 6]);
    f.cli("key trust ../worker.pub --for worker").code(0).says("also trusted for all its receipts");
    f.cli("key untrust ../worker.pub --for receipts").code(0);
    f.cli(&format!("verify {receipt}")).code(3);
    f.cli("key untrust ../worker.pub --for worker").code(0).says("as a worker");
    assert!(listed(&f, &keyid(&worker)).is_empty());
}

#[test]
fn a_loop_that_a_workers_key_locked_is_not_resumed() {
    let (f, worker) = (Fixture::new(), Fixture::new());
    f.write("../worker.pub", &worker.cli("key export").stdout);
    f.task("run: echo more >> state.txt\nproof: grep fixed state.txt");
    let key = worker.read("../store/keys/signing.pem");
    f.command("loop tick task.md").env("TERRARIUM_SIGNING_KEY", key).finish().code(75);
    f.cli("key trust ../worker.pub --for worker").code(0);
    f.cli("loop tick task.md").code(3).says("the lock of");
    f.cli("key trust ../worker.pub").code(0);
    f.cli("loop tick task.md").code(75);
}
