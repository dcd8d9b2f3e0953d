//! A worker's hold on one order: it sends heartbeats, listens for a cancel, and passes output on.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use async_nats::jetstream::{AckKind, Message};
use futures_util::StreamExt;
use jiff::Timestamp;
use rustix::process::Signal;
use terrarium_receipt::{Nonce, PublicKey};
use tokio::task::JoinHandle;

use super::{
    link::{Link, subject},
    order::SignedOrder,
    wire::ControlMessage,
};
use crate::{
    Cancel, Result,
    base::{
        progress::{Observer, Stream},
        step::Step,
    },
};

/// An order is delivered again if its worker says nothing for this long.
pub(super) const LEASE: Duration = Duration::from_secs(10);
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// Of a run's output, no more is sent as it comes. The logs follow at the end.
const MOST_LIVE: usize = 1 << 20;

pub(super) struct Lease<'a> {
    link: &'a Link,
    /// The run's subjects begin with this.
    prefix: String,
    /// Set when the coordinator cancels the run, and whenever `give_up` is.
    pub(super) cancel: Cancel,
    /// Set when the deadline passes or the worker is aborted. No answer is wanted after that.
    pub(super) give_up: Cancel,
    sent: AtomicUsize,
    renewal: JoinHandle<()>,
}

impl<'a> Lease<'a> {
    pub(super) fn hold(
        link: &'a Link,
        delivery: Arc<Message>,
        (order, coordinator, call): (&SignedOrder, PublicKey, &Nonce),
        abort: &Cancel,
    ) -> Result<Self> {
        let _context = link.enter();
        let prefix = subject::of_run(coordinator.id(), order.ticket.run_id, "");
        let mut cancel_messages = link.request(link.client.subscribe(format!("{prefix}cancel")))?;
        let give_up = abort.child()?;
        let cancel = give_up.child()?;
        let client = link.client.clone();
        let heartbeat_subject = format!("{prefix}beat");
        let call = call.to_string();
        let ticket = order.ticket.clone();
        let deadline = order.deadline;
        let on_cancel = cancel.clone();
        let on_deadline = give_up.clone();
        let renewal = tokio::spawn(async move {
            let first = tokio::time::Instant::now() + HEARTBEAT_INTERVAL;
            let mut heartbeats = tokio::time::interval_at(first, HEARTBEAT_INTERVAL);
            heartbeats.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
            loop {
                tokio::select! {
                    _ = heartbeats.tick() => {
                        if Timestamp::now() >= deadline {
                            on_deadline.cancel(Signal::TERM);
                        }
                        let renew = async {
                            if let Err(error) = delivery.ack_with(AckKind::Progress).await {
                                tracing::debug!("the lease was not renewed: {error}");
                            }
                            client.publish(heartbeat_subject.clone(), call.clone().into()).await
                        };
                        // While the server is away, these would fill the client's queue and then block.
                        let sent = tokio::time::timeout(HEARTBEAT_INTERVAL, renew).await;
                        if !matches!(sent, Ok(Ok(()))) {
                            tracing::debug!("a heartbeat for {} was not sent", ticket.run_id);
                        }
                    }
                    Some(message) = cancel_messages.next() => {
                        let trusted = std::slice::from_ref(&coordinator);
                        let opened = ControlMessage::open(&message.payload, &ticket, trusted);
                        if matches!(opened, Some((ControlMessage::Cancel, _))) {
                            on_cancel.cancel(Signal::TERM);
                        }
                    }
                }
            }
        });
        Ok(Self { link, prefix, cancel, give_up, sent: AtomicUsize::new(0), renewal })
    }

    pub(super) fn subject(&self, kind: &str) -> String {
        format!("{}{kind}", self.prefix)
    }
}

impl Observer for Lease<'_> {
    fn step(&self, step: Step) {
        self.link.publish_best_effort(self.subject("step"), step.name().into());
    }

    fn output(&self, stream: Stream, bytes: &[u8]) {
        let before = self.sent.fetch_add(bytes.len().min(MOST_LIVE), Relaxed);
        if before < MOST_LIVE && !bytes.is_empty() {
            for piece in bytes.chunks(self.link.largest_message()) {
                self.link.publish_best_effort(self.subject(stream.name()), piece.to_vec());
            }
            if before + bytes.len() >= MOST_LIVE {
                self.note("no more output is shown; `terrarium logs` has it once the run has ended");
            }
        }
    }

    fn note(&self, note: &str) {
        self.link.publish_best_effort(self.subject("note"), note.into());
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        self.renewal.abort();
    }
}
