//! What a coordinator and its workers say to each other.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use terrarium_receipt::{
    Digest, Nonce, PublicKey, Record, RunId, SigningKey, Ticket,
    record::{Input, TaskRecord},
};

use crate::{Context, Result, sandbox::TierChoice};

/// One run to make. It holds the value of no variable that a policy passes.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct SignedOrder {
    pub(super) ticket: Ticket,
    pub(super) issued_at: Timestamp,
    pub(super) deadline: Timestamp,
    /// The name of the project's folder, which some tools go by.
    pub(super) project: String,
    /// The task file, and the part of it that is the prompt.
    pub(super) text: String,
    pub(super) body: String,
    pub(super) task: TaskRecord,
    pub(super) policy_name: String,
    /// The policy and its parents, as one file.
    pub(super) policy: String,
    pub(super) tier: TierChoice,
    pub(super) input: Input,
    pub(super) seed: Option<Digest>,
    /// The ignore rules that the tree does not hold, as a blob.
    pub(super) ignores: Digest,
    pub(super) challenge: Option<String>,
    pub(super) context: Option<String>,
    /// A loop's own variables.
    pub(super) env: BTreeMap<String, String>,
    pub(super) parent: Option<String>,
    pub(super) from: Option<RunId>,
    pub(super) tests_before: Option<u64>,
}

impl Record for SignedOrder {
    const TYPE: &str = "urn:terrarium:order:v1";

    fn subjects(&self) -> Vec<(&'static str, Digest)> {
        vec![("task", self.ticket.task_fingerprint), ("tree", self.input.tree)]
    }
}

/// Something that either side says about one run.
#[derive(Serialize, Deserialize)]
pub(super) struct Word {
    ticket: Ticket,
    says: Say,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Say {
    /// A worker has the order, and asks whether to act on it. `call` is new for each delivery.
    Ask {
        call: Nonce,
        has_receipt: bool,
    },
    /// The coordinator's replies to that call.
    Go(Nonce),
    Wait(Nonce),
    /// Its word to whoever is running the order.
    Cancel,
    /// A worker has run nothing, because of this.
    Refuse {
        call: Nonce,
        fault: Fault,
        why: String,
        hint: Option<String>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Fault {
    MissingBlob,
    AlteredBlob,
    Other,
}

impl Record for Word {
    const TYPE: &str = "urn:terrarium:word:v1";

    fn subjects(&self) -> Vec<(&'static str, Digest)> {
        vec![("task", self.ticket.task_fingerprint)]
    }
}

impl Say {
    pub(super) fn sign(self, ticket: &Ticket, key: &SigningKey) -> Result<Vec<u8>> {
        Word { ticket: ticket.clone(), says: self }
            .sign(key)
            .map(String::into_bytes)
            .cannot("encode a message")
    }

    /// What a trusted key said about this ticket, and which key.
    pub(super) fn open(bytes: &[u8], ticket: &Ticket, trusted: &[PublicKey]) -> Option<(Self, Digest)> {
        let (word, signer) = Word::open(bytes, trusted).ok()?;
        (word.ticket == *ticket).then_some((word.says, signer))
    }
}

/// A worker's reply to a roll call.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Presence {
    pub(super) key: Digest,
    pub(super) takes_orders: bool,
    pub(super) jobs: u16,
}
