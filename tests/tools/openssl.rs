//! Keys and signatures are those that OpenSSL reads and writes.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;

use crate::{
    fixture_with,
    support::{Run, text},
};

#[test]
fn openssl_verifies_a_receipts_signature() {
    let Some(f) = fixture_with("openssl") else { return };
    f.cli("run -- true").code(0);
    let envelope: Value = serde_json::from_str(&f.read("receipt.json")).unwrap();
    let (kind, payload) =
        (text(&envelope["payloadType"]), STANDARD.decode(text(&envelope["payload"])).unwrap());
    let mut signed =
        [format!("DSSEv1 {} {kind} {} ", kind.len(), payload.len()).into_bytes(), payload].concat();
    f.write("signature", STANDARD.decode(text(&envelope["signatures"][0]["sig"])).unwrap());
    f.write("key.pem", &f.cli("key export").code(0).stdout);

    let verify = |message: &[u8]| {
        f.write("message", message);
        let words = "pkeyutl -verify -pubin -inkey key.pem -rawin -in message -sigfile signature";
        f.program("openssl").args(words.split(' ')).finish()
    };
    verify(&signed).code(0);
    signed[100] ^= 1;
    verify(&signed).code(1);
}

#[test]
fn a_key_from_openssl_signs_receipts() {
    let Some(mut f) = fixture_with("openssl") else { return };
    f.sh("openssl genpkey -algorithm ed25519 -out ../private.pem; openssl pkey -in ../private.pem -pubout -out ../public.pem");
    f.set_env("TERRARIUM_SIGNING_KEY", f.read("../private.pem"));
    f.run_shell("", "env").never_says("PRIVATE KEY").passed();
    f.cli("verify receipt.json --key ../public.pem").code(0);

    f.set_env("TERRARIUM_SIGNING_KEY", "");
    f.cli("verify receipt.json").code(3);
    f.cli("key trust ../private.pem").code(2).says("openssl pkey -pubout");
    f.cli("key trust ../public.pem").code(0);
    f.cli("verify receipt.json").code(0);

    f.sh("install -m 600 ../private.pem ../store/keys/signing.pem");
    assert_eq!(f.cli("key export").code(0).stdout, f.read("../public.pem"));
}
