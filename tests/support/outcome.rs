//! How a program ended, and assertions that show all of it when they fail.

use std::{fmt, process::ExitStatus};

use serde_json::Value;

pub(crate) struct Outcome {
    pub(super) command: String,
    pub(crate) status: ExitStatus,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Outcome {
    #[track_caller]
    pub(crate) fn code(&self, expected: i32) -> &Self {
        assert!(self.status.code() == Some(expected), "expected exit {expected}\n{self}");
        self
    }

    /// Either stream holds `word`.
    #[track_caller]
    pub(crate) fn says(&self, word: &str) -> &Self {
        assert!(self.stdout.contains(word) || self.stderr.contains(word), "expected {word:?}\n{self}");
        self
    }

    #[track_caller]
    pub(crate) fn never_says(&self, word: &str) -> &Self {
        assert!(!self.stdout.contains(word) && !self.stderr.contains(word), "unexpected {word:?}\n{self}");
        self
    }

    /// All of stdout, which must be one JSON document.
    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        match serde_json::from_str(&self.stdout) {
            Ok(document) => document,
            Err(error) => panic!("stdout is not one JSON document: {error}\n{self}"),
        }
    }

    /// The result of a run that passed.
    #[track_caller]
    pub(crate) fn passed(&self) -> Value {
        let result = self.code(0).json();
        assert!(result["verdict"] == "passed" && result["reason"].is_null(), "expected a pass\n{self}");
        result
    }

    /// The result of a run that did not pass. The exit code must fit the verdict.
    #[track_caller]
    pub(crate) fn ended(&self, verdict: &str, reason: &str) -> Value {
        let result = self.json();
        assert!(
            result["verdict"] == verdict && result["reason"] == reason,
            "expected {verdict}, {reason}, not {}, {}\n{self}",
            result["verdict"],
            result["reason"],
        );
        self.code(if verdict == "error" { 4 } else { 1 });
        result
    }

    /// The command failed with an error document.
    #[track_caller]
    pub(crate) fn refused(&self, code: i32) -> &Self {
        let error = &self.code(code).json()["error"];
        let whole = error["kind"].is_string() && error["message"].is_string() && error.get("hint").is_some();
        assert!(whole, "expected an error with a kind, a message and a hint\n{self}");
        self
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "$ {}\n{}", self.command, self.status)?;
        for (name, stream) in [("stdout", &self.stdout), ("stderr", &self.stderr)] {
            let shown = &stream[..stream.floor_char_boundary(6000)];
            writeln!(f, "--- {name}, {} bytes\n{shown}", stream.len())?;
        }
        Ok(())
    }
}

#[track_caller]
pub(crate) fn text(value: &Value) -> &str {
    match value.as_str() {
        Some(text) => text,
        None => panic!("not a string: {value}"),
    }
}

/// Whether a JSON list holds `item`. An absent list is empty.
pub(crate) fn lists(list: &Value, item: &str) -> bool {
    list.as_array().is_some_and(|items| items.iter().any(|found| found == item))
}

/// The paths in a result's change set, in order.
#[track_caller]
pub(crate) fn changed_paths(result: &Value) -> Vec<&str> {
    result["changes"].as_array().expect("a change set").iter().map(|change| text(&change["path"])).collect()
}
