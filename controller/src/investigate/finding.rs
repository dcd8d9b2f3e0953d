//! What a child reports. All of it is the child's word, and a part that makes no sense is left out.

use serde_json::{Map, Value};
use terrarium_receipt::VerifiedReceipt;

use super::Level;

const MOST_FINDINGS: usize = 40;
const MOST_INSPECTED: usize = 500;
const LONGEST_TEXT: usize = 1000;

#[derive(Clone, Debug, Default)]
pub(super) struct Finding {
    /// The child's own name for it, by which its other findings may contradict it.
    pub(super) name: Option<String>,
    pub(super) claim: String,
    /// A command begins with `$ `.
    pub(super) source: Option<String>,
    pub(super) quote: Option<String>,
    pub(super) confidence: Option<Level>,
    pub(super) impact: Level,
    pub(super) next_probe: Option<String>,
    /// What that probe would cost, and whether it needs the web.
    pub(super) cost: Level,
    pub(super) web: bool,
    /// The ledger's entry for which this is a source.
    pub(super) supports: Option<String>,
    pub(super) contradicts: Vec<String>,
}

#[derive(Default)]
pub(super) struct Handoff {
    pub(super) findings: Vec<Finding>,
    pub(super) inspected: Vec<String>,
    /// How many items of `evidence` had no claim, or were too many.
    pub(super) left_out: usize,
}

impl Handoff {
    /// The error says why the child is not listened to.
    pub(super) fn of(receipt: &VerifiedReceipt) -> Result<Self, String> {
        let result = receipt.result();
        if !crate::internal_task::kept_its_rules(receipt) {
            return Err(result.detail.clone());
        }
        let fields =
            result.handoff.as_ref().ok_or("it printed no TERRARIUM_HANDOFF line that could be read")?;
        let evidence =
            fields.get("evidence").and_then(Value::as_array).ok_or("its handoff has no `evidence`")?;
        let findings: Vec<_> =
            evidence.iter().filter_map(|item| Finding::of(item.as_object()?)).take(MOST_FINDINGS).collect();
        let inspected = texts(fields.get("inspected")).take(MOST_INSPECTED).collect();
        Ok(Self { left_out: evidence.len() - findings.len(), findings, inspected })
    }
}

impl Finding {
    fn of(item: &Map<String, Value>) -> Option<Self> {
        let get = |key: &str| item.get(key).filter(|value| !value.is_null());
        let prose = |key: &str| get(key).and_then(text).map(|text| text.chars().take(LONGEST_TEXT).collect());
        let command =
            get("source").and_then(|source| source.get("command")).or(get("command")).and_then(text);
        Some(Self {
            name: get("id").and_then(text),
            claim: prose("claim")?,
            source: get("source").and_then(text).or(command.map(|command| format!("$ {command}"))),
            // A quote that is no text must fail its check, and not escape it.
            quote: get("quote").map(|quote| quote.as_str().map_or_else(|| quote.to_string(), str::to_owned)),
            confidence: get("confidence").and_then(level),
            impact: get("impact").and_then(level).unwrap_or(Level::Medium),
            next_probe: prose("next_probe").or_else(|| prose("nextProbe")),
            cost: get("cost").and_then(level).unwrap_or_default(),
            web: get("web") == Some(&Value::Bool(true)),
            supports: get("supports").and_then(text),
            contradicts: texts(get("contradicts")).take(MOST_FINDINGS).collect(),
        })
    }
}

fn text(value: &Value) -> Option<String> {
    let text = value.as_str().map(|text| text.trim().to_owned()).or(value.as_u64().map(|n| n.to_string()));
    text.filter(|text| !text.is_empty())
}

/// One text stands for a list of one.
fn texts(value: Option<&Value>) -> impl Iterator<Item = String> {
    let items = value.map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
    items.into_iter().flatten().filter_map(text)
}

/// A level's name, or a number above 0 and up to 1.
fn level(value: &Value) -> Option<Level> {
    match (value.as_f64(), value.as_str().map(|name| name.trim().to_lowercase()).as_deref()) {
        (Some(0.75..=1.0), _) | (_, Some("high" | "critical")) => Some(Level::High),
        (Some(0.4..0.75), _) | (_, Some("medium")) => Some(Level::Medium),
        (Some(f64::MIN_POSITIVE..0.4), _) | (_, Some("low")) => Some(Level::Low),
        _ => None,
    }
}
