//! What a coordinator and its workers say to each other, besides an order.

use serde::{Deserialize, Serialize};
use terrarium_receipt::{Digest, Nonce, PublicKey, Signable, Signed, SigningKey, Ticket};

use crate::{Context, Result};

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

impl Signable for Word {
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
        let Signed { record: word, signer, .. } = Word::open(bytes, trusted).ok()?;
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
