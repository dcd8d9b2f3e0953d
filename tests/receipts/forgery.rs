//! Envelopes that the tests make themselves, some with a key that the verifier trusts.

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE},
};
use ed25519_dalek::{Signer, SigningKey};
use serde_json::{Value, json};

use super::verify::verifies;
use crate::support::{Fixture, text};

const SEED: [u8; 32] = [7; 32];
pub(crate) const IN_TOTO: &str = "application/vnd.in-toto+json";
const PKCS8_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
const SPKI_PREFIX: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";

fn pem(kind: &str, prefix: &[u8], key: &[u8]) -> String {
    format!(
        "-----BEGIN {kind} KEY-----\n{}\n-----END {kind} KEY-----\n",
        STANDARD.encode([prefix, key].concat())
    )
}

pub(crate) fn decode(value: &Value) -> Vec<u8> {
    STANDARD.decode(text(value)).unwrap()
}

/// Makes terrarium sign with the key that [`seal`] uses. Its public half is `key.pem`.
pub(crate) fn use_known_key(f: &mut Fixture) {
    f.set_env("TERRARIUM_SIGNING_KEY", pem("PRIVATE", PKCS8_PREFIX, &SEED));
    f.write("key.pem", pem("PUBLIC", SPKI_PREFIX, SigningKey::from_bytes(&SEED).verifying_key().as_bytes()));
}

/// A run of `program` that was signed with the tests' key: its envelope and its statement.
fn signed_run(program: &str) -> (Fixture, Value, String) {
    let mut f = Fixture::new();
    use_known_key(&mut f);
    f.cli(&format!("run -- {program}"));
    let envelope: Value = serde_json::from_str(&f.read("receipt.json")).unwrap();
    let statement = String::from_utf8(decode(&envelope["payload"])).unwrap();
    (f, envelope, statement)
}

/// An envelope with no header and no `keyid`.
pub(crate) fn seal(kind: &str, payload: &str) -> Value {
    let signed = format!("DSSEv1 {} {kind} {} {payload}", kind.len(), payload.len());
    let signature = STANDARD.encode(SigningKey::from_bytes(&SEED).sign(signed.as_bytes()).to_bytes());
    json!({ "payloadType": kind, "payload": STANDARD.encode(payload), "signatures": [{ "sig": signature }] })
}

#[track_caller]
fn gives(f: &Fixture, envelope: &impl ToString, code: i32) {
    f.write("made.json", envelope.to_string());
    verifies(f, "made.json --key key.pem", code);
}

fn with(envelope: &Value, name: &str, value: Value) -> Value {
    let mut envelope = envelope.clone();
    envelope[name] = value;
    envelope
}

#[test]
fn nothing_is_not_a_pass() {
    let (f, envelope, _) = signed_run("true");
    for made in ["", "{}", "[]", "null", &"[".repeat(100_000)] {
        gives(&f, &made, 3);
    }
    gives(&f, &with(&envelope, "signatures", json!([])), 3);
    for words in ["", "--json", "../outside", "../outside --json", "absent.json", "/dev/zero"] {
        let verify = f.cli(&format!("verify {words}"));
        assert!(matches!(verify.status.code(), Some(2 | 3)), "{verify}");
    }
}

#[test]
fn what_other_signers_write_is_accepted() {
    let (f, envelope, statement) = signed_run("true");
    gives(&f, &seal(IN_TOTO, &statement), 0);

    let good = &envelope["signatures"][0];
    let bad = json!({ "keyid": good["keyid"], "sig": STANDARD.encode([1; 64]) });
    gives(&f, &with(&envelope, "signatures", json!([bad, good])), 0);

    // Five in a row are sure to give a character on which the two alphabets differ.
    let mut url_safe = seal(IN_TOTO, &statement.replacen('{', r#"{"note":"?????","#, 1));
    url_safe["payload"] = json!(URL_SAFE.encode(decode(&url_safe["payload"])));
    url_safe["signatures"][0]["sig"] = json!(URL_SAFE.encode(decode(&url_safe["signatures"][0]["sig"])));
    assert!(text(&url_safe["payload"]).contains('_'));
    gives(&f, &url_safe, 0);
}

#[test]
fn a_trusted_signature_on_something_else_is_refused() {
    let (f, _, statement) = signed_run("true");
    gives(&f, &seal("application/json", &statement), 3);
    gives(&f, &seal(IN_TOTO, &statement.replace("urn:terrarium:result:v1", "urn:terrarium:other:v1")), 3);
}

#[test]
fn a_duplicate_key_is_refused() {
    let (f, envelope, statement) = signed_run("true");
    gives(&f, &envelope.to_string().replacen('{', r#"{"verdict":"passed","#, 1), 3);
    gives(&f, &seal(IN_TOTO, &statement.replacen(r#""verdict":"#, r#""verdict":"failed","verdict":"#, 1)), 3);
}

#[test]
fn a_failure_cannot_be_edited_into_a_pass() {
    let (f, envelope, statement) = signed_run("false");
    gives(&f, &envelope, 1);
    let header_only = with(&envelope, "verdict", json!("passed"));
    gives(&f, &header_only, 3);
    let payload = STANDARD.encode(statement.replace(r#""failed""#, r#""passed""#));
    gives(&f, &with(&header_only, "payload", json!(payload)), 3);
}

#[test]
fn a_signed_receipt_must_answer_the_stored_ticket() {
    let (f, envelope, statement) = signed_run("true");
    let nonce = text(&envelope["nonce"]);
    gives(&f, &seal(IN_TOTO, &statement.replace(nonce, &"a".repeat(nonce.len()))), 3);
}

#[test]
fn an_unreduced_scalar_and_a_small_order_key_are_refused() {
    let (f, envelope, _) = signed_run("true");
    let signed =
        |signature: &[u8]| with(&envelope, "signatures", json!([{ "sig": STANDARD.encode(signature) }]));
    let order = [0x14de_f9de_a2f7_9cd6_5812_631a_5cf5_d3ed_u128.to_le_bytes(), (1_u128 << 124).to_le_bytes()];
    let mut signature = decode(&envelope["signatures"][0]["sig"]);
    let mut carry = 0;
    for (byte, add) in signature[32..].iter_mut().zip(order.concat()) {
        [*byte, carry] = (u16::from(*byte) + u16::from(add) + u16::from(carry)).to_le_bytes();
    }
    gives(&f, &signed(&signature), 3);

    // With the identity as both key and R, and S = 0, a lax verifier accepts any message.
    let mut forged = [0; 64];
    forged[0] = 1;
    f.write("weak.pem", pem("PUBLIC", SPKI_PREFIX, &forged[..32]));
    f.write("made.json", signed(&forged).to_string());
    let verify = f.cli("verify made.json --key weak.pem");
    assert!(matches!(verify.status.code(), Some(2 | 3)), "{verify}");
}
