//! Turns a JSON document, or a JSON Schema, into one line for each field and type.

use std::slice;

use serde_json::Value;

use super::Lines;

/// The type of a field of which only the name is known, as it was null or has no schema.
pub(super) const ANY_TYPE: &str = "anything";

/// Programs branch on the values of these fields, so those are promised too, unless they are prose.
const ENUMERATED: [&str; 7] =
    [".checks[].name", ".kind", ".reason", ".state", ".status", ".type", ".verdict"];

pub(super) fn of_document(label: &str, document: &Value) -> Lines {
    let mut lines = Lines::new();
    walk_document(document, &format!("{label}: "), &mut lines);
    lines
}

fn walk_document(value: &Value, path: &str, lines: &mut Lines) {
    let kind = match value {
        Value::Null => ANY_TYPE,
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "number",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    };
    lines.insert(statement(path, &format!("is {kind}")));
    let is_word = value.as_str().is_some_and(|text| !text.contains(' '));
    if is_word && ENUMERATED.iter().any(|name| path.ends_with(name)) {
        lines.insert(statement(path, &format!("= {value}")));
    }
    for item in value.as_array().into_iter().flatten() {
        walk_document(item, &format!("{path}[]"), lines);
    }
    for (name, field) in value.as_object().into_iter().flatten() {
        walk_document(field, &format!("{path}.{name}"), lines);
    }
}

pub(super) fn of_schema(label: &str, schema: &Value) -> Lines {
    let mut lines = Lines::new();
    walk_schema(schema, schema, &format!("{label}: "), &mut lines);
    lines
}

fn walk_schema(root: &Value, schema: &Value, path: &str, lines: &mut Lines) {
    let mut parts: Vec<&Value> =
        ["anyOf", "oneOf", "allOf"].iter().flat_map(|key| each(&schema[key])).collect();
    if let Some(reference) = schema["$ref"].as_str() {
        parts.push(root.pointer(reference.trim_start_matches('#')).expect("a reference within the schema"));
    }
    if parts.is_empty() && schema["type"].is_null() {
        lines.insert(statement(path, &format!("is {ANY_TYPE}")));
    }
    for part in parts {
        walk_schema(root, part, path, lines);
    }

    for kind in each(&schema["type"]).iter().filter_map(Value::as_str) {
        lines.insert(statement(path, &format!("is {kind}")));
    }
    for value in each(&schema["const"]).iter().chain(each(&schema["enum"])) {
        lines.insert(statement(path, &format!("= {value}")));
    }
    if schema["items"].is_object() {
        walk_schema(root, &schema["items"], &format!("{path}[]"), lines);
    }
    if schema["additionalProperties"].is_object() {
        walk_schema(root, &schema["additionalProperties"], &format!("{path}.*"), lines);
    }
    if let Some(fields) = schema["properties"].as_object() {
        // The whole set is one line: to require one more field refuses what was written before.
        let mut required: Vec<_> = each(&schema["required"]).iter().filter_map(Value::as_str).collect();
        required.sort_unstable();
        lines.insert(statement(path, &format!("requires [{}]", required.join(", "))));
        for (name, field) in fields {
            walk_schema(root, field, &format!("{path}.{name}"), lines);
        }
    }
}

/// The values of a keyword that may be absent, a single value or a list.
fn each(keyword: &Value) -> &[Value] {
    match keyword {
        Value::Null => &[],
        Value::Array(values) => values,
        single => slice::from_ref(single),
    }
}

fn statement(path: &str, fact: &str) -> String {
    format!("{} {fact}", path.trim_end())
}
