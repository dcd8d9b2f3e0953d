//! The DSSE envelope, and the readable header beside its fields.

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, STANDARD_NO_PAD, URL_SAFE_NO_PAD},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Digest, PublicKey, SigningKey, json, text};

/// The largest receipt that is read.
pub const MAX_RECEIPT_BYTES: u64 = 64 << 20;
/// The most signatures that an envelope may have. There is a limit because each is tried with every key.
pub(crate) const MAX_SIGNATURES: usize = 32;
pub(crate) const PAYLOAD_TYPE: &str = "application/vnd.in-toto+json";

/// Why some bytes are not an authentic receipt.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The bytes are not a DSSE envelope.
    #[error("not a receipt: {0}")]
    Unreadable(String),
    /// The signature that names a trusted key does not verify, or there is none at all.
    #[error("{0}")]
    Signature(String),
    /// No trusted key made any of the signatures.
    #[error("not signed by a trusted key ({0})")]
    Untrusted(String),
    /// A trusted key signed it, but it is not a receipt that this version understands.
    #[error("signed, but not a terrarium receipt: {0}")]
    Type(String),
    /// The readable header says something other than what was signed.
    #[error("the header's `{0}` is not what was signed; the file has been edited")]
    Header(String),
    /// It closes a loop, but its steps do not lead from its lock to its final tree.
    #[error("its chain of steps is broken: {0}")]
    Chain(String),
    /// There is no file where the receipt was looked for.
    #[error("the receipt is missing: there is no such file")]
    Missing,
}

/// A DSSE envelope.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Envelope {
    /// Fields that are not signed.
    #[serde(flatten)]
    pub(crate) header: Map<String, Value>,
    /// `application/vnd.in-toto+json`.
    pub(crate) payload_type: String,
    /// The statement, in base64.
    payload: String,
    /// One that a trusted key made is enough.
    signatures: Vec<Signature>,
}

/// An Ed25519 signature over DSSE's pre-authentication encoding of the payload.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
struct Signature {
    /// A hint at the key.
    #[serde(default)]
    keyid: Option<String>,
    /// The signature, in base64.
    sig: String,
}

impl Envelope {
    pub(crate) fn seal(payload: &[u8], key: &SigningKey) -> Self {
        let signature = Signature {
            keyid: Some(key.public().id().to_string()),
            sig: STANDARD.encode(key.sign(&signed_bytes(PAYLOAD_TYPE, payload))),
        };
        Self {
            header: Map::new(),
            payload_type: PAYLOAD_TYPE.to_owned(),
            payload: STANDARD.encode(payload),
            signatures: vec![signature],
        }
    }

    pub(crate) fn parse(bytes: &[u8]) -> Result<Self, Refusal> {
        if bytes.len() as u64 > MAX_RECEIPT_BYTES {
            return Err(Refusal::Unreadable(format!("it is larger than {} MiB", MAX_RECEIPT_BYTES >> 20)));
        }
        let text = text::decode(bytes).map_err(|error| Refusal::Unreadable(error.to_string()))?;
        if text.trim().is_empty() {
            return Err(Refusal::Unreadable("the file is empty".to_owned()));
        }
        json::parse(&text).map_err(|error| Refusal::Unreadable(error.to_string()))
    }

    /// Returns the payload and its signer's id, if one of `keys` signed it.
    ///
    /// The `payload` field is private, so this is the only way to read it.
    pub(crate) fn open(&self, keys: &[PublicKey]) -> Result<(Vec<u8>, Digest), Refusal> {
        let count = self.signatures.len();
        if !(1..=MAX_SIGNATURES).contains(&count) {
            return Err(Refusal::Signature(format!("it has {count} signatures, not 1 to {MAX_SIGNATURES}")));
        }
        let payload = decode(&self.payload)
            .ok_or_else(|| Refusal::Unreadable("the payload is not base64".to_owned()))?;
        let message = signed_bytes(&self.payload_type, &payload);
        let signatures: Vec<Vec<u8>> =
            self.signatures.iter().filter_map(|signature| decode(&signature.sig)).collect();

        // The key ids are not signed. They only choose which keys are tried first, and word the refusal.
        let named_ids: Vec<Digest> = self.signatures.iter().filter_map(Signature::key_id).collect();
        let (named_keys, other_keys): (Vec<_>, Vec<_>) =
            keys.iter().partition(|key| named_ids.contains(&key.id()));
        for key in named_keys.iter().chain(&other_keys) {
            if signatures.iter().any(|signature| key.verifies(&message, signature)) {
                return Ok((payload, key.id()));
            }
        }

        if let Some(key) = named_keys.first() {
            return Err(Refusal::Signature(format!(
                "the signature of key {} does not match; the receipt was altered or forged",
                key.id().short()
            )));
        }
        match named_ids.first() {
            Some(id) => Err(Refusal::Untrusted(format!("it names key {}", id.short()))),
            None => Err(Refusal::Untrusted("it names no key".to_owned())),
        }
    }
}

impl Signature {
    /// The id of the key that the signature claims to be from, if it is well formed.
    fn key_id(&self) -> Option<Digest> {
        self.keyid.as_ref()?.parse().ok()
    }
}

/// The bytes that a signature covers, in DSSE's pre-authentication encoding.
fn signed_bytes(payload_type: &str, payload: &[u8]) -> Vec<u8> {
    let mut bytes = format!("DSSEv1 {} {payload_type} {} ", payload_type.len(), payload.len()).into_bytes();
    bytes.extend(payload);
    bytes
}

/// Decodes base64. DSSE allows both the standard and the URL-safe alphabet, with or without padding.
fn decode(text: &str) -> Option<Vec<u8>> {
    let text = text.trim_end_matches('=');
    STANDARD_NO_PAD.decode(text).or_else(|_| URL_SAFE_NO_PAD.decode(text)).ok()
}
