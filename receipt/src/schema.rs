//! JSON Schemas of a receipt. They describe its shape, and say nothing of whether to believe it.

use schemars::{JsonSchema, schema_for};
use serde_json::{Value, json};

use crate::{
    Digest, LOOP_TYPE, Nonce, RESULT_TYPE, RunId, RunResult, Verdict,
    envelope::{Envelope, MAX_SIGNATURES, PAYLOAD_TYPE},
    statement::{HEADER_TYPE, STATEMENT_TYPE, Statement},
};

/// A DSSE envelope, beside an optional header that repeats a part of the payload and is not signed.
#[derive(JsonSchema)]
#[schemars(title = "terrarium receipt", rename_all = "camelCase")]
#[expect(dead_code, reason = "only its schema is used")]
struct Receipt {
    #[schemars(rename = "type", default)]
    kind: String,
    run_id: Option<RunId>,
    task_fingerprint: Option<Digest>,
    nonce: Option<Nonce>,
    verdict: Option<Verdict>,
    summary: Option<String>,
    #[schemars(flatten)]
    envelope: Envelope,
}

/// The schema of a receipt file.
pub fn receipt() -> Value {
    let mut schema = schema_for!(Receipt).to_value();
    let fields = &mut schema["properties"];
    fields["type"] = json!({ "const": HEADER_TYPE });
    fields["payloadType"]["const"] = json!(PAYLOAD_TYPE);
    fields["signatures"]["minItems"] = json!(1);
    fields["signatures"]["maxItems"] = json!(MAX_SIGNATURES);
    schema
}

/// The schema of a receipt's payload: the statement, with its predicate.
pub fn statement() -> Value {
    let mut schema = schema_for!(Statement<RunResult>).to_value();
    schema["title"] = json!("terrarium statement");
    schema["properties"]["_type"]["const"] = json!(STATEMENT_TYPE);
    schema["properties"]["predicateType"]["enum"] = json!([RESULT_TYPE, LOOP_TYPE]);
    schema
}
