//! Better messages for files that people mistake for receipts. Nothing here accepts anything.

use terrarium_receipt::{Refusal, text};

use crate::spec::claim::CLAIM;

/// Recognises the output of `run` or `investigate` in bytes that were refused, and says what they are.
pub(super) fn mistaken_for_a_receipt(bytes: &[u8]) -> Option<Refusal> {
    let text = text::decode(bytes).ok()?;
    let result_line = text.lines().rev().find_map(|line| line.strip_prefix(CLAIM));
    let printed: serde_json::Value = serde_json::from_str(result_line.unwrap_or(&text)).ok()?;
    if printed.get("investigationId").is_some() {
        let hint = "this is an investigation's report; `terrarium investigate --verify` checks it";
        return Some(Refusal::Unreadable(hint.to_owned()));
    }
    let is_an_envelope = printed.get("payload").is_some();
    if is_an_envelope {
        return None;
    }
    let path = printed.get("receipt")?.as_str()?;
    Some(Refusal::Unreadable(format!(
        "this is the result that `terrarium run` prints, which is not signed; it says that the receipt is at {path}"
    )))
}
