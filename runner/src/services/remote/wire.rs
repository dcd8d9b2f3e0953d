//! The messages between a coordinator and its workers, other than orders and receipts.

use serde::{Deserialize, Serialize};
use terrarium_receipt::{Digest, Nonce, PublicKey, Signable, Signed, SigningKey, Ticket};

use crate::{Context, Error, Result};

/// The record that is signed: a control message, and the ticket of the run that it is about.
#[derive(Serialize, Deserialize)]
pub(super) struct SignedControl {
    ticket: Ticket,
    #[serde(rename = "says")]
    message: ControlMessage,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum ControlMessage {
    /// A worker has the order, and asks whether to act on it. `call` is new for each delivery.
    Ask { call: Nonce, has_receipt: bool },
    /// The coordinator lets the delivery with this `call` go ahead.
    Go(Nonce),
    /// The coordinator tells the delivery with this `call` not to start now.
    Wait(Nonce),
    /// The coordinator stops whichever worker is running the order.
    Cancel,
    /// A worker reports that it ran nothing, and why.
    Refuse { call: Nonce, fault: Fault, why: String, hint: Option<String> },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Fault {
    MissingBlob,
    AlteredBlob,
    Other,
}

impl Signable for SignedControl {
    const TYPE: &str = "urn:terrarium:word:v1";

    fn subjects(&self) -> Vec<(&'static str, Digest)> {
        vec![("task", self.ticket.task_fingerprint)]
    }
}

impl ControlMessage {
    pub(super) fn sign(self, ticket: &Ticket, key: &SigningKey) -> Result<Vec<u8>> {
        SignedControl { ticket: ticket.clone(), message: self }
            .sign(key)
            .map(String::into_bytes)
            .cannot("encode a message")
    }

    /// Returns the message and its signer's id, if a trusted key signed it for this ticket.
    pub(super) fn open(bytes: &[u8], ticket: &Ticket, trusted: &[PublicKey]) -> Option<(Self, Digest)> {
        let Signed { record, signer, .. } = SignedControl::open(bytes, trusted).ok()?;
        (record.ticket == *ticket).then_some((record.message, signer))
    }
}

/// A worker's reply to a coordinator that is discovering workers.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Presence {
    pub(super) key: Digest,
    pub(super) takes_orders: bool,
    pub(super) jobs: u16,
    /// A worker of version 0.1.0 sends none, and a coordinator of that version passes over them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) troubles: Vec<Trouble>,
}

/// Something that has gone wrong between a worker and the server.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Trouble {
    pub(super) message: String,
    pub(super) hint: Option<String>,
    /// Whether the worker can take none of this coordinator's orders until the server is set up otherwise.
    pub(super) stops_orders: bool,
}

impl Trouble {
    /// The error that a coordinator shows for it.
    pub(super) fn of_worker(&self, name: &str) -> Error {
        // The text is not signed, so it is kept to one line of bounded length.
        let plain = |text: &str| -> String {
            text.chars().take(500).map(|c| if c.is_control() { ' ' } else { c }).collect()
        };
        let mut error = Error::host(format!("the worker {name} reports: {}", plain(&self.message)));
        error.hint = self.hint.as_deref().map(plain);
        error
    }
}
