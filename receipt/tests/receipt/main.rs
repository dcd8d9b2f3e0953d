//! The crate as another program sees it. These tests use no network and no other program.

mod chains;
mod envelopes;
mod expectations;
mod trees;

use base64::{Engine, engine::general_purpose::STANDARD};
use ed25519_dalek::{Signer, pkcs8::EncodePrivateKey, pkcs8::spki::der::pem::LineEnding};
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};
use terrarium_receipt::{
    record::{Command, Input, Phase, TaskRecord},
    *,
};

const PAYLOAD_TYPE: &str = "application/vnd.in-toto+json";
const RUN_ID: &str = "ter_01900000-0000-7000-8000-000000000001";
const NONCE: &str = "000102030405060708090a0b0c0d0e0f";

/// Something wrong with a result.
type Fault = fn(&mut RunResult);

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Config::default() }
}

fn raw_key(seed: u8) -> ed25519_dalek::SigningKey {
    ed25519_dalek::SigningKey::from_bytes(&[seed; 32])
}

/// The key made from seed 1 is the trusted one.
fn key(seed: u8) -> SigningKey {
    SigningKey::from_pem(&raw_key(seed).to_pkcs8_pem(LineEnding::LF).unwrap()).unwrap()
}

/// A run that added one file and passed its proof.
fn passed() -> RunResult {
    let ticket = Ticket {
        run_id: RUN_ID.parse().unwrap(),
        task_fingerprint: Digest::of("task"),
        nonce: NONCE.parse().unwrap(),
    };
    let mut task = TaskRecord::default();
    task.proof = Some(Command::Shell("make test".to_owned()));
    let (before, mut after) = (Tree::default(), Tree::default());
    after
        .insert(&"src/a".parse().unwrap(), Entry { kind: EntryKind::File, digest: Digest::of("a") })
        .unwrap();
    let (now, input) = ("2026-01-01T00:00:00Z".parse().unwrap(), Input::new(before.digest(), 0));
    let mut result = RunResult::begin(ticket, now, task, Default::default(), Default::default(), input);
    result.set_changes(before.diff(&after), after.digest());
    let mut phase = Phase::default();
    phase.exit_code = Some(0);
    (result.child, result.proof) = (Some(phase.clone()), Some(phase));
    (result.verdict, result.reason, result.basis) = (Verdict::Passed, None, Some(Basis::Proof));
    (result.summary, result.challenge) = ("Fixed it ???>>>".to_owned(), Some("build-7".to_owned()));
    result
}

fn receipt(result: &RunResult) -> String {
    sign(result, &key(1)).unwrap()
}

fn open(receipt: &impl ToString) -> Result<Authentic, Refusal> {
    Authentic::open(receipt.to_string().as_bytes(), &[key(1).public()])
}

/// The envelope of [`passed`], to edit.
fn envelope() -> Value {
    serde_json::from_str(&receipt(&passed())).unwrap()
}

fn bytes(base64: &Value) -> Vec<u8> {
    STANDARD.decode(base64.as_str().unwrap()).unwrap()
}

/// The statement of [`passed`].
fn statement() -> String {
    String::from_utf8(bytes(&envelope()["payload"])).unwrap()
}

/// Any payload, signed by the trusted key without the crate's help.
fn signed(kind: &str, payload: &str) -> Value {
    let message = format!("DSSEv1 {} {kind} {} {payload}", kind.len(), payload.len());
    let sig = STANDARD.encode(raw_key(1).sign(message.as_bytes()).to_bytes());
    json!({ "payloadType": kind, "payload": STANDARD.encode(payload), "signatures": [{ "sig": sig }] })
}
