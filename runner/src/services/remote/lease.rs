//! A worker's hold on one order: it shows that it is alive, hears a cancel, and passes output on.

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
    wire::Say,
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
const BEAT: Duration = Duration::from_secs(1);
/// Of a run's output, no more is sent as it comes. The logs follow at the end.
const MOST_LIVE: usize = 1 << 20;

pub(super) struct Lease<'a> {
    link: &'a Link,
    /// The run's subjects begin with this.
    prefix: String,
    /// Thrown by the coordinator, by the deadline, or with the worker's own switch.
    pub(super) cancel: Cancel,
    /// Thrown only by the last two, when no answer is wanted any more.
    pub(super) give_up: Cancel,
    sent: AtomicUsize,
    keeper: JoinHandle<()>,
}

impl<'a> Lease<'a> {
    pub(super) fn keep(
        link: &'a Link,
        delivery: Arc<Message>,
        (order, coordinator, call): (&SignedOrder, PublicKey, &Nonce),
        abort: &Cancel,
    ) -> Result<Self> {
        let _context = link.enter();
        let prefix = subject::of_run(coordinator.id(), order.ticket.run_id, "");
        let mut words = link.ask(link.client.subscribe(format!("{prefix}cancel")))?;
        let give_up = abort.child()?;
        let cancel = give_up.child()?;
        let (client, beat, call) = (link.client.clone(), format!("{prefix}beat"), call.to_string());
        let (ticket, deadline, switches) =
            (order.ticket.clone(), order.deadline, (cancel.clone(), give_up.clone()));
        let keeper = tokio::spawn(async move {
            let mut beats = tokio::time::interval_at(tokio::time::Instant::now() + BEAT, BEAT);
            beats.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
            loop {
                tokio::select! {
                    _ = beats.tick() => {
                        if Timestamp::now() >= deadline {
                            switches.1.cancel(Signal::TERM);
                        }
                        // With the server away, these would fill the client's queue, and then wait.
                        let _ = tokio::time::timeout(BEAT, async {
                            let _ = delivery.ack_with(AckKind::Progress).await;
                            client.publish(beat.clone(), call.clone().into()).await
                        })
                        .await;
                    }
                    Some(word) = words.next() => {
                        if matches!(Say::open(&word.payload, &ticket, std::slice::from_ref(&coordinator)), Some((Say::Cancel, _))) {
                            switches.0.cancel(Signal::TERM);
                        }
                    }
                }
            }
        });
        Ok(Self { link, prefix, cancel, give_up, sent: AtomicUsize::new(0), keeper })
    }

    pub(super) fn subject(&self, kind: &str) -> String {
        format!("{}{kind}", self.prefix)
    }
}

impl Observer for Lease<'_> {
    fn step(&self, step: Step) {
        self.link.tell(self.subject("step"), step.name().into());
    }

    fn output(&self, stream: Stream, bytes: &[u8]) {
        let before = self.sent.fetch_add(bytes.len().min(MOST_LIVE), Relaxed);
        if before < MOST_LIVE && !bytes.is_empty() {
            for piece in bytes.chunks(self.link.largest_message()) {
                self.link.tell(self.subject(stream.name()), piece.to_vec());
            }
            if before + bytes.len() >= MOST_LIVE {
                self.note("no more output is shown; `terrarium logs` has it once the run has ended");
            }
        }
    }

    fn note(&self, note: &str) {
        self.link.tell(self.subject("note"), note.into());
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        self.keeper.abort();
    }
}
