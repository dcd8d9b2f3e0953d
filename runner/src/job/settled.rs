//! A task whose terms were settled earlier or elsewhere, as in a loop's lock or a remote order.

use std::time::Duration;

use terrarium_receipt::{Digest, record::TaskRecord};

use super::TaskSource;
use crate::spec::task::Task;

/// A task that is run exactly as its record says. No file of the project is read to work out its terms.
#[derive(Clone, Debug)]
pub struct SettledTask {
    /// What errors call it.
    name: String,
    pub(super) record: TaskRecord,
    text: String,
    fingerprint: Digest,
    body: String,
    carry: Option<Vec<String>>,
    /// Whether the user of this host named the agent, so that the files which it names may be read.
    pub(super) agent_is_users: bool,
}

impl SettledTask {
    /// A task with no text, which carries what its toolchains do. Errors call it `name`.
    pub fn new(name: &str, record: TaskRecord) -> Self {
        Self {
            name: name.to_owned(),
            record,
            text: String::new(),
            fingerprint: Digest::of([]),
            body: String::new(),
            carry: None,
            agent_is_users: false,
        }
    }

    /// Gives it the `text` of its file with that text's fingerprint, and the `body` that a child is told.
    #[must_use]
    pub fn with_text(self, text: &str, fingerprint: Digest, body: &str) -> Self {
        Self { text: text.to_owned(), fingerprint, body: body.to_owned(), ..self }
    }

    /// Carries these ignored paths, and no others.
    #[must_use]
    pub fn carrying(self, paths: Vec<String>) -> Self {
        Self { carry: Some(paths), ..self }
    }

    /// Says that it was settled on this host, so that an agent which came from a flag is the user's own word.
    #[must_use]
    pub fn settled_here(self) -> Self {
        let agent_is_users = self.record.from_flags.iter().any(|key| key == "agent");
        Self { agent_is_users, ..self }
    }

    /// The task as a file would state it, which is how a job shows it.
    pub(super) fn source(&self) -> TaskSource {
        let Self { name, record, text, fingerprint, body, carry, .. } = self.clone();
        let task = Task {
            text,
            fingerprint,
            body,
            carry,
            title: record.title,
            run: record.run,
            agent: record.agent,
            model: record.model,
            max_turns: record.max_turns,
            proof: record.proof,
            setup: record.setup,
            must_fail_first: record.must_fail_first,
            scope: record.scope,
            protect: Some(record.protect),
            outputs: record.outputs,
            timeout: Some(Duration::from_millis(record.timeout_ms)),
            proof_timeout: Some(Duration::from_millis(record.proof_timeout_ms)),
            at_most_once: record.at_most_once,
            source: None,
            policy: None,
        };
        TaskSource { task, path: Some(name.into()) }
    }
}
