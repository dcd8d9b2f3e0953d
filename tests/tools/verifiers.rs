//! Verifiers other than `terrarium verify` accept a real receipt, and refuse an altered one.

use std::process::Command;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;

use crate::{
    in_repository, installed,
    support::{Fixture, Run, text, tier_works},
};

/// A project with `receipt.json`, `altered.json`, `signer.pub` and `stranger.pub`, and the run's result.
fn signed() -> (Fixture, Value) {
    let f = Fixture::new();
    let result = f.run_task("run: touch made\nproof: test -f made").passed();
    f.write("signer.pub", &f.cli("key export").code(0).stdout);
    f.write("stranger.pub", &Fixture::new().cli("key export").code(0).stdout);
    let mut envelope: Value = serde_json::from_str(&f.read("receipt.json")).unwrap();
    let payload = String::from_utf8(STANDARD.decode(text(&envelope["payload"])).unwrap()).unwrap();
    envelope["payload"] = STANDARD.encode(payload.replace("test -f made", "test -d made")).into();
    f.write("altered.json", envelope.to_string());
    (f, result)
}

const SECURESYSTEMSLIB: &str = "
import json, sys
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from securesystemslib.dsse import Envelope
from securesystemslib.signer import SSlibKey

envelope = Envelope.from_dict(json.load(open(sys.argv[1])))
envelope.verify([SSlibKey.from_crypto(load_pem_public_key(open(sys.argv[2], 'rb').read()))], 1)
print(json.loads(envelope.payload)['predicate']['runId'])
";

#[test]
fn securesystemslib_verifies_a_receipt() {
    let Some(python) = installed("verifiers/bin/python") else { return };
    let (f, result) = signed();
    let verify = |receipt, key| f.program(&python).args(["-c", SECURESYSTEMSLIB, receipt, key]).finish();
    verify("receipt.json", "signer.pub").code(0).says(text(&result["runId"]));
    verify("altered.json", "signer.pub").code(1).says("VerificationError");
    verify("receipt.json", "stranger.pub").code(1).says("VerificationError");
}

#[test]
fn cosign_verifies_a_receipt_and_its_tree_offline() {
    let Some(cosign) = installed("conda/bin/cosign") else { return };
    let (f, result) = signed();
    let f = f.with_probe();
    if !tier_works(&f, "namespaces") {
        return;
    }
    let verify = |receipt, key, tree| {
        // In a network namespace of its own, it can reach nothing.
        let mut command = f.program("unshare");
        command.args(["--map-root-user", "--net"]).arg(&cosign);
        command.args(["verify-blob-attestation", "--insecure-ignore-tlog", "--new-bundle-format=false"]);
        command.args(["--type", "urn:terrarium:result:v1", "--digestAlg", "sha256", "--digest", tree]);
        command.args(["--signature", receipt, "--key", key]).finish()
    };
    let (tree, other_tree) = (text(&result["outputTree"]), "0".repeat(64));
    verify("receipt.json", "signer.pub", tree).code(0).says("Verified OK");
    verify("altered.json", "signer.pub", tree).code(1).says("signatures do not match");
    verify("receipt.json", "stranger.pub", tree).code(1).says("signatures do not match");
    verify("receipt.json", "signer.pub", &other_tree).code(1).says("no matching subject");
}

#[test]
fn the_librarys_example_verifies_a_receipt() {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args("build --offline --workspace --example verify --message-format json".split(' '));
    let built = cargo.current_dir(in_repository("")).output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    let mut messages = serde_json::Deserializer::from_slice(&built.stdout).into_iter::<Value>().flatten();
    let example = messages.find(|message| message["target"]["kind"][0] == "example").unwrap();

    let (f, result) = signed();
    let verify = |words: &str| f.program(text(&example["executable"])).args(words.split(' ')).finish();
    verify("receipt.json signer.pub task.md").code(0).says(text(&result["runId"]));
    verify("altered.json signer.pub task.md").code(3).says("altered or forged");
    verify("receipt.json stranger.pub task.md").code(3).says("not signed by a trusted key");
    verify("receipt.json signer.pub state.txt").code(3).says("task: ");
    f.run_task("run: touch made\nproof: test -d made").ended("failed", "proof-failed");
    verify("receipt.json signer.pub task.md").code(1).says("failed");
}
