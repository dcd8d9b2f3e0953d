//! The coordinator's side of one run: offer the order, and wait for the first answer that is accepted.

mod messages;
mod roll_call;

use std::{
    collections::HashSet,
    sync::PoisonError,
    time::{Duration, Instant},
};

use async_nats::jetstream::{context::PublishErrorKind, message::PublishMessage};
use futures_util::StreamExt;
use jiff::Timestamp;
use roll_call::RollCall;
use terrarium_receipt::{Digest, Nonce, PublicKey, Reason, RunResult, Signable, VerifiedReceipt};

use super::{
    Remote,
    blobs::BlobBucket,
    link::{PAUSE, subject},
    order::SignedOrder,
};
use crate::{
    Cancel, Context, Error, Result,
    base::progress::Observer,
    run::{Dispatcher, Order, Runner, Unanswered},
};

/// A worker sends a heartbeat each second. After this long without one, another worker may have its order.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(5);
/// After this long without a heartbeat, an order is queued anew. If it may be delivered only once, it is
/// given up instead.
const WORKER_LOST_AFTER: Duration = Duration::from_secs(15);
/// How long a worker has to sign a run that was cancelled.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(15);
/// How often the stream is read for answers that the subscription missed.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// A worker's receipt, and its text. Its changes and logs are in the store.
pub(crate) type Answer = (VerifiedReceipt, String);

struct Dispatch<'a> {
    remote: &'a Remote,
    runner: &'a Runner,
    order: &'a Order<'a>,
    /// What the receipt must say of all that was settled before the run.
    draft: &'a RunResult,
    observer: &'a dyn Observer,
    cancel: &'a Cancel,
    signed: SignedOrder,
    /// The deliveries that were told to go ahead.
    granted: Vec<Nonce>,
    /// When a worker last showed that it is working on the order.
    last_heartbeat: Option<Instant>,
    /// The answers that have been handled. Each may arrive twice: by the subscription, and from the stream.
    seen_answers: HashSet<Digest>,
    /// The sequence number from which the stream of answers is read next.
    next_answer: u64,
    resends: u32,
    /// Since when a blob that a receipt names has been missing.
    blob_missing_since: Option<Instant>,
    notes_shown: HashSet<String>,
}

impl Dispatcher for Remote {
    fn collect_late(&self, runner: &Runner) -> Result<()> {
        self.store_late_receipts(runner)
    }

    fn dispatch(
        &self,
        runner: &Runner,
        order: &Order<'_>,
        draft: &RunResult,
        cancel: &Cancel,
        observer: &dyn Observer,
    ) -> Result<Answer, Unanswered> {
        let mut dispatch = Dispatch {
            remote: self,
            signed: SignedOrder::of(order, draft, runner, self.deadline)?,
            last_heartbeat: None,
            next_answer: 1,
            resends: 0,
            blob_missing_since: None,
            runner,
            order,
            draft,
            observer,
            cancel,
            granted: Vec::new(),
            seen_answers: HashSet::new(),
            notes_shown: HashSet::new(),
        };
        let outcome = dispatch.wait();
        if outcome.is_err() || dispatch.granted.len() > 1 {
            dispatch.withdraw();
        }
        outcome.map_err(|why| if cancel.signal().is_some() { Unanswered::Cancelled } else { why })
    }
}

impl Dispatch<'_> {
    fn subject(&self, kind: &str) -> String {
        subject::of_run(self.remote.key, self.draft.run_id, kind)
    }

    fn note(&mut self, note: String) {
        if self.notes_shown.insert(note.clone()) {
            self.observer.note(&note);
        }
    }

    /// Reads the trusted keys anew, because they may change while an order waits.
    fn trusted(&self) -> Result<Vec<PublicKey>> {
        self.runner.store.answering_keys(&self.runner.host)
    }

    fn has_live_worker(&self) -> bool {
        self.last_heartbeat.is_some_and(|last| last.elapsed() < HEARTBEAT_TIMEOUT)
    }

    fn wait(&mut self) -> Result<Answer, Unanswered> {
        let link = &self.remote.link;
        let _context = link.enter();
        let mut messages =
            link.retry(self.cancel, || link.request(link.client.subscribe(self.subject("*"))))?;
        let mut roll_call = link.retry(self.cancel, || RollCall::new(link))?;
        let (mut next_poll, mut next_offer) = (Instant::now() + POLL_INTERVAL, Instant::now());
        let (mut cancelled, mut offers) = (None, 0);
        let (began, mut last_turn) = (Instant::now(), Instant::now());
        loop {
            // Silence says nothing of the worker if the server was away, or this process was stopped.
            let was_stopped = last_turn.elapsed() > HEARTBEAT_TIMEOUT;
            last_turn = Instant::now();
            if was_stopped || !link.is_up() {
                for since in [&mut self.last_heartbeat, &mut self.blob_missing_since].into_iter().flatten() {
                    *since = last_turn;
                }
            }
            if self.cancel.signal().is_some() {
                if cancelled.is_none() {
                    self.withdraw();
                }
                if !self.has_live_worker()
                    || cancelled.get_or_insert_with(Instant::now).elapsed() > CANCEL_TIMEOUT
                {
                    return Err(Unanswered::Cancelled);
                }
            } else if Timestamp::now() >= self.signed.deadline {
                return self.expire();
            } else if !link.is_up() {
                self.note(format!("{} is out of reach; waiting for it", link.name));
            } else if self.draft.task.at_most_once
                && self.last_heartbeat.is_some_and(|last| last.elapsed() > WORKER_LOST_AFTER)
            {
                let error = Error::host("the worker was lost, and the task may be delivered only once");
                return Err(Unanswered::Failed(Reason::WorkerLost, error));
            } else if Instant::now() >= next_offer && !self.has_live_worker() {
                if self.last_heartbeat.unwrap_or(began).elapsed() > WORKER_LOST_AFTER {
                    self.remote.dequeue_delivered(self.draft.run_id);
                }
                if !self.offer(false)? {
                    continue;
                }
                next_offer = Instant::now() + HEARTBEAT_TIMEOUT;
                offers += 1;
                // After the third offer, and each minute from then on, find out why no worker takes it.
                if offers % 12 == 3
                    && let Err(error) = self.remote.discover_workers(self.runner, Duration::ZERO)
                {
                    self.note(format!("{}; waiting until {:.0}", error.message, self.signed.deadline));
                }
            }
            self.show_troubles(&mut roll_call)?;
            let mut answers = Vec::new();
            if let Some(message) = link.within(Duration::from_millis(100), messages.next()).flatten() {
                answers.extend(self.on_message(message)?);
            }
            if Instant::now() >= next_poll && link.is_up() {
                if cancelled.is_some() {
                    self.withdraw();
                }
                answers.extend(self.next_stored_answer().map(|answer| answer.payload.to_vec()));
                next_poll = Instant::now() + POLL_INTERVAL;
            }
            for payload in answers {
                if let Some(answer) = self.on_answer(&payload)? {
                    return Ok(answer);
                }
            }
        }
    }

    /// Ends the wait at the deadline. This host may have been asleep, so an answer still counts if the
    /// server received it before the deadline, by the server's clock.
    fn expire(&mut self) -> Result<Answer, Unanswered> {
        let (link, began) = (&self.remote.link, Instant::now());
        while !link.is_up() && began.elapsed() < HEARTBEAT_TIMEOUT && !self.cancel.sleep(PAUSE) {}
        let deadline = self.signed.deadline.as_second();
        while let Some(answer) =
            self.next_stored_answer().filter(|answer| answer.time.unix_timestamp() < deadline)
        {
            let next = self.next_answer;
            if let Some(answer) = self.on_answer(&answer.payload)? {
                return Ok(answer);
            }
            self.next_answer = next;
        }
        let error = Error::host("no worker gave a receipt before the order's deadline");
        let hint = match self.present_trouble() {
            Some(trouble) => trouble.with_hint(),
            None => "--deadline allows more time".to_owned(),
        };
        Err(Unanswered::Failed(Reason::Expired, error.hint(hint)))
    }

    /// Puts the order in the queue, unless it is there. The server may have lost it, or a worker its answer.
    ///
    /// Returns `false` if the server went away.
    fn offer(&self, upload_again: bool) -> Result<bool> {
        let Self { remote: Remote { link, key, uploaded, .. }, runner, order, signed, cancel, .. } = self;
        let (bucket, objects) =
            (BlobBucket::of_day(link, *key, signed.issued_at, cancel), runner.store.objects());
        let text = signed.sign(runner.key()).cannot("encode the order")?;
        let attempt = || {
            let mut uploaded = uploaded.lock().unwrap_or_else(PoisonError::into_inner);
            let mut once = |digest, upload: &dyn Fn() -> Result<()>| {
                let name = (bucket.prefix.clone(), digest);
                if upload_again || !uploaded.contains(&name) {
                    upload()?;
                    uploaded.insert(name);
                }
                Result::<()>::Ok(())
            };
            once(signed.ignores, &|| bucket.upload([signed.ignores].into(), objects, upload_again))?;
            for tree in order.seed.iter().chain([&order.input]) {
                once(tree.digest(), &|| bucket.upload_tree(tree, objects, upload_again))?;
            }
            drop(uploaded);
            let payload = BlobBucket::of_run(link, signed.ticket.run_id, cancel).pack(text.as_bytes())?;
            let message = PublishMessage::build().payload(payload.into()).expected_last_subject_sequence(0);
            link.request(async {
                match link
                    .jetstream
                    .send_publish(subject::order(key, signed.ticket.run_id), message)
                    .await?
                    .await
                {
                    Err(error) if error.kind() != PublishErrorKind::WrongLastSequence => Err(error),
                    _ => Ok(()),
                }
            })
        };
        // A server that is down is waited for by the caller, who also keeps the deadline.
        link.retry(cancel, || {
            attempt().map(|()| true).or_else(|error| if link.is_up() { Err(error) } else { Ok(false) })
        })
    }

    fn withdraw(&self) {
        self.remote.withdraw(&self.signed.ticket, self.runner);
    }
}
