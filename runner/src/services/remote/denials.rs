//! What the server has refused this connection.
//!
//! A request that the user's permissions forbid gets no reply. The server names it in an error of the whole
//! connection instead, so those errors are kept to explain why a request was not answered.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
    time::Instant,
};

use crate::Error;

const MOST_KEPT: usize = 64;

/// Each error of the server, with when it last came.
#[derive(Clone, Default)]
pub(super) struct Denials(Arc<Mutex<HashMap<String, Instant>>>);

impl Denials {
    pub(super) fn record(&self, error: &str) {
        // The client pings again and reconnects by itself, so this one is no refusal.
        if error.to_lowercase().contains("stale connection") {
            return;
        }
        let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if kept.len() >= MOST_KEPT {
            kept.clear();
        }
        kept.insert(describe(error), Instant::now());
    }

    /// All that was refused at or after `time`, oldest first.
    pub(super) fn all_since(&self, time: Instant) -> Vec<Error> {
        let kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut recent: Vec<_> = kept.iter().filter(|(_, when)| **when >= time).collect();
        recent.sort_by_key(|(_, when)| **when);
        let hint = "check this NATS user's permissions and limits against docs/remote.md";
        recent.into_iter().map(|(message, _)| Error::host(message).hint(hint)).collect()
    }

    /// The first thing that was refused at or after `time`.
    pub(super) fn first_since(&self, time: Instant) -> Option<Error> {
        self.all_since(time).into_iter().next()
    }
}

fn describe(error: &str) -> String {
    let verb = match error.split_once(" to \"") {
        Some(("Permissions Violation for Publish", _)) => "publish",
        Some(("Permissions Violation for Subscription", _)) => "subscribe",
        _ => return format!("the NATS server reports an error: {error}"),
    };
    let subject = error.split('"').nth(1).unwrap_or_default();
    format!("the NATS server denies the permission to {verb} to {}", without_ids(subject))
}

/// The subject with `*` for each id, so that a denial reads the same each time, and as the permission that is missing.
fn without_ids(subject: &str) -> String {
    let is_a_word = |token: &str| {
        token.chars().all(|c| c.is_ascii_lowercase())
            || token.chars().all(|c| c.is_ascii_uppercase() || c == '_' || c == '$')
    };
    let tokens = subject.split('.').map(|token| if is_a_word(token) { token } else { "*" });
    tokens.collect::<Vec<_>>().join(".")
}
