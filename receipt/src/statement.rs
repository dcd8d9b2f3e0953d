//! The in-toto Statement inside the envelope.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};

use crate::{
    Digest, PublicKey, Refusal, RunResult, SigningKey,
    envelope::{Envelope, PAYLOAD_TYPE},
    json,
};

/// The `predicateType` of a run's receipt.
pub const RESULT_TYPE: &str = "urn:terrarium:result:v1";
pub(crate) const STATEMENT_TYPE: &str = "https://in-toto.io/Statement/v1";
pub(crate) const HEADER_TYPE: &str = "TERRARIUM_RESULT";

/// An in-toto Statement v1.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Statement<P> {
    /// `https://in-toto.io/Statement/v1`.
    #[serde(rename = "_type")]
    kind: String,
    /// What the statement is about.
    subject: Vec<Subject>,
    /// What kind of record the predicate is.
    predicate_type: String,
    /// The record.
    predicate: P,
}

/// Something that a statement is about.
#[derive(PartialEq, Serialize, Deserialize, JsonSchema)]
struct Subject {
    name: String,
    digest: DigestSet,
}

#[derive(PartialEq, Serialize, Deserialize, JsonSchema)]
struct DigestSet {
    sha256: Digest,
}

/// A record that can be signed as the predicate of a statement.
pub(crate) trait Predicate: Serialize + DeserializeOwned {
    fn predicate_type(&self) -> &'static str;
    fn subjects(&self) -> Vec<(&'static str, Digest)>;
}

fn subjects(predicate: &impl Predicate) -> Vec<Subject> {
    let subject = |(name, sha256): (&str, _)| Subject { name: name.to_owned(), digest: DigestSet { sha256 } };
    predicate.subjects().into_iter().map(subject).collect()
}

pub(crate) fn seal(predicate: &impl Predicate, key: &SigningKey) -> serde_json::Result<Envelope> {
    let statement = Statement {
        kind: STATEMENT_TYPE.to_owned(),
        subject: subjects(predicate),
        predicate_type: predicate.predicate_type().to_owned(),
        predicate,
    };
    Ok(Envelope::seal(&serde_json::to_vec(&statement)?, key))
}

/// What a trusted key signed.
pub(crate) struct Opened<P> {
    pub(crate) predicate: P,
    pub(crate) signer: Digest,
    pub(crate) payload: Digest,
}

/// Verifies the stored bytes, and only then parses them.
pub(crate) fn open<P: Predicate>(envelope: &Envelope, keys: &[PublicKey]) -> Result<Opened<P>, Refusal> {
    let (payload, signer) = envelope.open(keys)?;
    let refuse = |why: String| Err(Refusal::Type(why));
    if envelope.payload_type != PAYLOAD_TYPE {
        return refuse(format!("its payload type is {:?}", envelope.payload_type));
    }
    let Ok(text) = str::from_utf8(&payload) else { return refuse("its payload is not UTF-8".to_owned()) };
    let statement: Statement<P> = json::parse(text).map_err(|error| {
        let other = serde_json::from_str::<Value>(text).unwrap_or_default();
        Refusal::Type(match other["predicateType"].as_str() {
            Some(kind) => format!("its predicate, of type {kind:?}, cannot be read as one: {error}"),
            None => error.to_string(),
        })
    })?;
    if statement.kind != STATEMENT_TYPE {
        refuse(format!("its statement type is {:?}", statement.kind))
    } else if statement.predicate_type != statement.predicate.predicate_type() {
        refuse(format!("its predicate type is {:?}", statement.predicate_type))
    } else if statement.subject != subjects(&statement.predicate) {
        refuse("its subjects are not those of its predicate".to_owned())
    } else {
        Ok(Opened { predicate: statement.predicate, signer, payload: Digest::of(&payload) })
    }
}

/// The fields that stand beside the envelope's, for people to read.
fn header(result: &RunResult) -> [(&'static str, Value); 6] {
    [
        ("type", json!(HEADER_TYPE)),
        ("runId", json!(result.run_id)),
        ("taskFingerprint", json!(result.task_fingerprint)),
        ("nonce", json!(result.nonce)),
        ("verdict", json!(result.verdict)),
        ("summary", json!(result.summary)),
    ]
}

/// Refuses a header that could mislead someone who reads it without verifying.
pub(crate) fn check_header(envelope: &Envelope, result: &RunResult) -> Result<(), Refusal> {
    let usual = header(result);
    let is_usual = |(name, shown): &(&String, &Value)| {
        usual.iter().any(|(known, value)| known == name && value == *shown)
    };
    let mut others = envelope.header.iter().filter(|field| !is_usual(field)).peekable();
    if others.peek().is_none() {
        return Ok(());
    }
    // The schema also names the fields that this result leaves out. Some readers ignore case.
    let schema = schemars::schema_for!(RunResult);
    let fields = schema.get("properties").and_then(Value::as_object).into_iter().flat_map(Map::keys);
    let names: Vec<&str> = fields.map(String::as_str).chain(["type"]).collect();
    let mut signed = json!(result);
    signed["type"] = json!(HEADER_TYPE);
    let misleads = |(name, shown): &(&String, &Value)| {
        names.iter().any(|known| known.eq_ignore_ascii_case(name) && signed[known] != **shown)
    };
    others.find(misleads).map_or(Ok(()), |(name, _)| Err(Refusal::Header(name.clone())))
}

/// Signs `result`, and gives the text of its receipt.
pub fn sign(result: &RunResult, key: &SigningKey) -> serde_json::Result<String> {
    let envelope = serde_json::to_string_pretty(&seal(result, key)?)?;
    let lines: String =
        header(result).iter().map(|(name, value)| format!("\n  \"{name}\": {value},")).collect();
    Ok(envelope.replacen('{', &format!("{{{lines}"), 1) + "\n")
}

/// Whether `bytes` have the shape of a receipt. This says nothing of who made it.
pub fn is_receipt(bytes: &[u8]) -> bool {
    Envelope::parse(bytes).is_ok_and(|envelope| envelope.payload_type == PAYLOAD_TYPE)
}
