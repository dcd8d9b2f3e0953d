//! `--idempotency-key`: asking twice for one run.

use serde_json::json;
use terrarium_receipt::{Digest, RunId};

use crate::{
    Error, Result,
    base::files,
    job::{Job, project_around},
    store::{KeyDigests, Store, StoredRun},
};

/// A caller's name for a run, and what it asked for under that name.
#[derive(Clone, Copy, Debug)]
pub struct IdempotencyKey {
    pub(super) digests: KeyDigests,
}

impl IdempotencyKey {
    pub fn new(key: &str, job: &Job, from: Option<RunId>) -> Self {
        let source = &job.setting.source;
        let policy = job.setting.policy.record(&job.host);
        let terms =
            json!([job.task.fingerprint, job.record, policy, job.challenge, from, files::bytes(source)]);
        let name = Digest::of([files::bytes(&project_around(source)), key.as_bytes()].join(&0));
        Self { digests: KeyDigests { name, terms: Digest::of(terms.to_string()) } }
    }

    /// The run that has this key already.
    pub fn first_run(&self, store: &Store) -> Result<Option<StoredRun>> {
        match store.run_with_key(self.digests.name)? {
            Some((id, terms)) if terms != self.digests.terms => Err(Error::input(format!(
                "this idempotency key belongs to {id}, which has another task or other flags"
            ))
            .hint("give a new task a new key")),
            found => found.map_or(Ok(None), |(id, _)| store.run(id)),
        }
    }
}
