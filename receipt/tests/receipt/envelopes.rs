//! What is accepted as a receipt, and what it is taken to say.

use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ed25519_dalek::{VerifyingKey, pkcs8::EncodePublicKey};
use proptest::{prelude::*, sample::Index, test_runner::TestRunner};

use crate::*;

/// The check that refuses `receipt`, and its words.
#[track_caller]
fn refusal(receipt: &impl ToString) -> (&'static str, String) {
    let checks = open(receipt).unwrap_err().checks();
    let failed = checks.into_iter().find(|check| check.status == Status::Failed).unwrap();
    (failed.name, failed.detail)
}

#[track_caller]
fn assert_refused(receipt: &impl ToString, check: &str, words: &str) {
    let (name, detail) = refusal(receipt);
    assert!(name == check && detail.contains(words), "{name}: {detail}");
}

#[track_caller]
fn assert_accepted(receipt: &impl ToString) {
    assert_eq!(open(receipt).unwrap().result(), &passed());
}

#[test]
fn no_change_of_one_byte_alters_what_a_receipt_says() {
    let (original, keys) = (receipt(&passed()).into_bytes(), [key(1).public()]);
    let read = |bytes: &[u8]| {
        let verified = Authentic::open(bytes, &keys).ok()?.correlate(&Expect::default()).verified().unwrap();
        Some((verified.result().clone(), verified.digest()))
    };
    let truth = read(&original).unwrap();
    assert_eq!(truth, (passed(), Digest::of(statement())));
    let holds = |at: usize, removed: usize, byte: Option<u8>| {
        let changed = [&original[..at], byte.as_slice(), &original[at + removed..]].concat();
        assert!(read(&changed).is_none_or(|said| said == truth), "{}", changed.escape_ascii());
    };
    for (at, byte) in original.iter().enumerate() {
        holds(at, 1, Some(byte ^ (1 << (at % 7))));
    }
    let edits = (any::<Index>(), 0..=1usize, proptest::option::weighted(0.8, any::<u8>()));
    let run = TestRunner::new(seeded(2000)).run(&edits, |(at, removed, byte)| {
        holds(at.index(original.len()), removed, byte);
        Ok(())
    });
    run.unwrap();
}

#[test]
fn nothing_and_no_signature_are_refused() {
    assert_refused(&"", "format", "empty");
    assert_refused(&"{}", "format", "missing field");
    let mut envelope = envelope();
    envelope["signatures"] = json!([]);
    assert_refused(&envelope, "signature", "0 signatures");
}

#[test]
fn only_a_trusted_key_counts_whatever_the_keyid_says() {
    let other = sign(&passed(), &key(2)).unwrap();
    assert_refused(&other, "trust", &key(2).public().id().short());
    let [from, to] = [2, 1].map(|seed| key(seed).public().id().to_string());
    assert_refused(&other.replace(&from, &to), "signature", "altered or forged");
    assert_accepted(&receipt(&passed()).replace(&to, &from));
}

#[test]
fn other_things_that_the_trusted_key_signed_are_refused() {
    assert_refused(&signed("application/json", &statement()), "type", "payload type");
    let with = |from: &str, to: &str| signed(PAYLOAD_TYPE, &statement().replacen(from, to, 1));
    assert_refused(&with(RESULT_TYPE, "urn:other"), "type", "urn:other");
    assert_refused(&with("Statement/v1", "Statement/v0.1"), "type", "statement type");
    let subject = passed().output_tree.to_string();
    assert_refused(&with(&subject, &Digest::of("other").to_string()), "type", "subjects");
}

#[test]
fn what_dsse_allows_is_accepted() {
    // It has no header and no keyid.
    assert_accepted(&signed(PAYLOAD_TYPE, &statement()));

    let mut two = envelope();
    let good = two["signatures"][0].clone();
    two["signatures"] =
        json!([{ "keyid": good["keyid"], "sig": STANDARD.encode([7; 64]) }, { "sig": "!" }, good]);
    assert_accepted(&two);

    let mut url_safe = envelope();
    for field in ["/payload", "/signatures/0/sig"] {
        let field = url_safe.pointer_mut(field).unwrap();
        *field = json!(URL_SAFE_NO_PAD.encode(bytes(field)));
    }
    assert!(url_safe["payload"].as_str().unwrap().contains(['-', '_']));
    assert_accepted(&url_safe);
}

#[test]
fn a_receipt_survives_being_saved_on_windows() {
    let text = format!("\u{feff}{}", receipt(&passed()).replace('\n', "\r\n"));
    assert_accepted(&text);
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(Authentic::open(&utf16, &[key(1).public()]).unwrap().result(), &passed());
}

#[test]
fn a_duplicate_key_is_refused_at_any_depth_and_in_any_spelling() {
    for extra in [r#""payload": "","#, r#""\u0076erdict": "passed","#, r#""x": [{"a": 1, "a": 1}],"#] {
        assert_refused(
            &receipt(&passed()).replacen('{', &format!("{{{extra}"), 1),
            "format",
            "duplicate key",
        );
    }
    for extra in [r#""verdict":"failed","#, r#""x":{"a":1,"a":1},"#] {
        let statement = statement().replacen(r#""runId""#, &format!(r#"{extra}"runId""#), 1);
        assert_refused(&signed(PAYLOAD_TYPE, &statement), "type", "duplicate key");
    }
}

#[test]
fn deep_json_is_refused() {
    let deepen = |text: String| {
        text.replacen('{', &format!("{{\"x\":{}{},", "[".repeat(1 << 17), "]".repeat(1 << 17)), 1)
    };
    assert_refused(&deepen(receipt(&passed())), "format", "recursion limit");
    assert_refused(&signed(PAYLOAD_TYPE, &deepen(statement())), "type", "recursion limit");
}

#[test]
fn a_key_of_small_order_is_refused() {
    // The points with y = 1 and y = 0, of order 1 and 4.
    for first in [1, 0] {
        let mut point = [0; 32];
        point[0] = first;
        let pem = VerifyingKey::from_bytes(&point).unwrap().to_public_key_pem(LineEnding::LF).unwrap();
        assert_eq!(PublicKey::from_pem(&pem), Err(KeyError::Weak));
    }
}

#[test]
fn a_signature_with_an_unreduced_scalar_is_refused() {
    // The order of the group is 2^252 plus this.
    const ORDER_LOW: u128 = 27742317777372353535851937790883648493;
    let mut envelope = envelope();
    let sig = bytes(&envelope["signatures"][0]["sig"]);
    let [low, high] = [32, 48].map(|at| u128::from_le_bytes(sig[at..at + 16].try_into().unwrap()));
    let (low, carry) = low.overflowing_add(ORDER_LOW);
    let high = high + (1 << 124) + u128::from(carry);
    let unreduced = [&sig[..32], &low.to_le_bytes(), &high.to_le_bytes()].concat();
    envelope["signatures"][0]["sig"] = json!(STANDARD.encode(unreduced));
    assert_refused(&envelope, "signature", "does not match");
}

#[test]
fn a_header_may_not_say_what_was_not_signed() {
    let usual = ["type", "runId", "taskFingerprint", "nonce", "verdict", "summary"];
    // This result has no `parent`.
    for name in usual.into_iter().chain(["basis", "outputTree", "parent", "Verdict"]) {
        let mut envelope = envelope();
        envelope[name] = json!("other");
        assert_refused(&envelope, "header", name);
    }
    let mut envelope = envelope();
    envelope["note"] = json!("a field that another tool added");
    envelope["basis"] = json!("proof");
    assert_accepted(&envelope);
}

#[test]
fn a_result_that_contradicts_itself_is_refused() {
    let faults: &[Fault] = &[
        |result| result.proof = None,
        |result| result.task.proof = None,
        |result| result.proof.as_mut().unwrap().exit_code = Some(1),
        |result| result.proof.as_mut().unwrap().timed_out = true,
        |result| result.basis = None,
        |result| result.basis = Some(Basis::Exit),
        |result| result.reason = Some(Reason::ProofFailed),
        |result| result.changes = result.changes.reversed(),
        |result| result.output_tree = result.input.tree,
        |result| result.violations = vec!["tests/a".parse().unwrap()],
        |result| result.limit = Some(record::Limit::Memory),
        |result| (result.task.must_fail_first, result.baseline) = (true, result.proof.clone()),
        |result| (result.task.agent, result.basis) = (result.task.proof.take(), Some(Basis::Exit)),
    ];
    for (n, fault) in faults.iter().enumerate() {
        let mut result = passed();
        fault(&mut result);
        assert!(matches!(open(&receipt(&result)), Err(Refusal::Type(_))), "fault {n}");
    }
}
