//! Why a policy was refused.

use std::fmt::Display;

/// A policy that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct PolicyError {
    /// `FILE:LINE: cause`, or `FILE: cause` where no one line is at fault.
    pub message: String,
    /// The likely fix.
    pub hint: Option<String>,
}

impl PolicyError {
    pub(crate) fn new(place: impl Display, cause: impl Display) -> Self {
        Self { message: format!("{place}: {cause}"), hint: None }
    }

    pub(crate) fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }
}

/// Offers the choice that `word` is likely a slip for, or else all of them.
pub(crate) fn suggest(word: &str, choices: &[&str]) -> String {
    let word: String = word.to_lowercase().chars().take(64).collect();
    let scored = choices.iter().map(|choice| (strsim::jaro_winkler(&word, choice), choice));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((score, choice)) if score > 0.8 => format!("did you mean `{choice}`?"),
        _ => format!("the choices are `{}`", choices.join("`, `")),
    }
}
