//! The placeholders in a preset's texts.

use serde_json::Value;

/// Replaces each `{name}` that `value` knows. What is put in is not looked at again.
pub(super) fn fill(text: &str, value: impl Fn(&str) -> Option<String>) -> String {
    let mut pieces = text.split('{');
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |filled, piece| {
        match piece.split_once('}').and_then(|(name, rest)| Some((value(name)?, rest))) {
            Some((value, rest)) => filled + &value + rest,
            None => filled + "{" + piece,
        }
    })
}

/// `text` as it is written between the quotes of a JSON or TOML string.
pub(super) fn escaped(text: &str) -> String {
    let quoted = Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_known_names_are_filled_and_only_once() {
        let value = |name: &str| (name == "a").then(|| "{a}".to_owned());
        assert_eq!(fill(r#"{"{a}": {b}{a}}{"#, value), r#"{"{a}": {b}{a}}{"#);
        assert_eq!(fill("{{a}} {a", |name| (name == "a").then(|| escaped("\"\n"))), r#"{\"\n} {a"#);
    }
}
