//! The coordinator's side of one run: offer the order, and wait for the first answer that holds.

mod messages;

use std::{
    collections::HashSet,
    sync::PoisonError,
    time::{Duration, Instant},
};

use async_nats::jetstream::{context::PublishErrorKind, message::PublishMessage};
use futures_util::StreamExt;
use jiff::Timestamp;
use terrarium_receipt::{Digest, Nonce, PublicKey, Reason, RunResult, Signable, VerifiedReceipt};

use super::{
    Remote,
    blobs::Shelf,
    link::{PAUSE, subject},
    order::SignedOrder,
};
use crate::{
    Cancel, Context, Error, Result,
    base::progress::Observer,
    run::{Dispatcher, Order, Runner, Unanswered},
};

/// A worker beats each second. After this long without, another may have its order.
const SILENT: Duration = Duration::from_secs(5);
/// After this long an order is queued anew, or given up if it may be delivered only once.
const LOST: Duration = Duration::from_secs(15);
/// How long a worker has to sign a run that was cancelled.
const TO_CANCEL: Duration = Duration::from_secs(15);
const LOOK_EVERY: Duration = Duration::from_secs(1);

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
    /// When a worker last showed that it is at it.
    heard: Option<Instant>,
    /// Answers come both as they are published and from the stream, where this is the next to read.
    seen: HashSet<Digest>,
    next_answer: u64,
    resends: u32,
    /// Since when a blob that a receipt names has been missing.
    lacking: Option<Instant>,
    told: HashSet<String>,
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
        let (granted, seen, told) = Default::default();
        let mut dispatch = Dispatch {
            remote: self,
            signed: SignedOrder::of(order, draft, runner, self.deadline)?,
            heard: None,
            next_answer: 1,
            resends: 0,
            lacking: None,
            runner,
            order,
            draft,
            observer,
            cancel,
            granted,
            seen,
            told,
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
        if self.told.insert(note.clone()) {
            self.observer.note(&note);
        }
    }

    /// Read each time, as trust may be given or taken while an order waits.
    fn trusted(&self) -> Result<Vec<PublicKey>> {
        self.runner.store.trusted_keys(&self.runner.host)
    }

    fn is_taken(&self) -> bool {
        self.heard.is_some_and(|heard| heard.elapsed() < SILENT)
    }

    fn wait(&mut self) -> Result<Answer, Unanswered> {
        let link = &self.remote.link;
        let _context = link.enter();
        let mut messages =
            link.persist(self.cancel, || link.ask(link.client.subscribe(self.subject("*"))))?;
        let (mut next_look, mut next_offer) = (Instant::now() + LOOK_EVERY, Instant::now());
        let (mut cancelled, mut offers) = (None, 0);
        let (began, mut last_turn) = (Instant::now(), Instant::now());
        loop {
            // Silence says nothing of the worker if the server was away, or this process was stopped.
            if std::mem::replace(&mut last_turn, Instant::now()).elapsed() > SILENT || !link.is_up() {
                for since in [&mut self.heard, &mut self.lacking].into_iter().flatten() {
                    *since = last_turn;
                }
            }
            if self.cancel.signal().is_some() {
                if cancelled.is_none() {
                    self.withdraw();
                }
                if !self.is_taken() || cancelled.get_or_insert_with(Instant::now).elapsed() > TO_CANCEL {
                    return Err(Unanswered::Cancelled);
                }
            } else if Timestamp::now() >= self.signed.deadline {
                return self.expire();
            } else if !link.is_up() {
                self.note(format!("{} is out of reach; waiting for it", link.name));
            } else if self.draft.task.at_most_once && self.heard.is_some_and(|heard| heard.elapsed() > LOST) {
                let error = Error::host("the worker was lost, and the task may be delivered only once");
                return Err(Unanswered::Failed(Reason::WorkerLost, error));
            } else if Instant::now() >= next_offer && !self.is_taken() {
                if self.heard.unwrap_or(began).elapsed() > LOST {
                    self.remote.dequeue_delivered(self.draft.run_id);
                }
                if !self.offer(false)? {
                    continue;
                }
                (next_offer, offers) = (Instant::now() + SILENT, offers + 1);
                if offers % 12 == 3
                    && let Err(error) = self.remote.roll_call(self.runner, Duration::ZERO)
                {
                    self.note(format!("{}; waiting until {:.0}", error.message, self.signed.deadline));
                }
            }
            let mut answers = Vec::new();
            if let Some(message) = link.within(Duration::from_millis(100), messages.next()).flatten() {
                answers.extend(self.hear(message)?);
            }
            if Instant::now() >= next_look && link.is_up() {
                cancelled.inspect(|_| self.withdraw());
                answers.extend(self.look().map(|answer| answer.payload.to_vec()));
                next_look = Instant::now() + LOOK_EVERY;
            }
            for payload in answers {
                if let Some(answer) = self.judge(&payload)? {
                    return Ok(answer);
                }
            }
        }
    }

    /// This host may have been asleep while the server took an answer in time, by its own clock.
    fn expire(&mut self) -> Result<Answer, Unanswered> {
        let (link, began) = (&self.remote.link, Instant::now());
        while !link.is_up() && began.elapsed() < SILENT && !self.cancel.sleep(PAUSE) {}
        let deadline = self.signed.deadline.as_second();
        while let Some(answer) = self.look().filter(|answer| answer.time.unix_timestamp() < deadline) {
            let next = self.next_answer;
            if let Some(answer) = self.judge(&answer.payload)? {
                return Ok(answer);
            }
            self.next_answer = next;
        }
        let error = Error::host("no worker gave a receipt before the order's deadline");
        Err(Unanswered::Failed(Reason::Expired, error.hint("--deadline allows more time")))
    }

    /// Puts the order in the queue, unless it is there. The server may have lost it, or a worker its answer.
    ///
    /// `false` if the server went away.
    fn offer(&self, upload_again: bool) -> Result<bool> {
        let Self { remote: Remote { link, key, uploaded, .. }, runner, order, signed, cancel, .. } = self;
        let (shelf, objects) = (Shelf::of_day(link, *key, signed.issued_at, cancel), runner.store.objects());
        let text = signed.sign(runner.key()).cannot("encode the order")?;
        let attempt = || {
            let mut uploaded = uploaded.lock().unwrap_or_else(PoisonError::into_inner);
            let mut once = |digest, upload: &dyn Fn() -> Result<()>| {
                let name = (shelf.prefix.clone(), digest);
                if upload_again || !uploaded.contains(&name) {
                    upload()?;
                    uploaded.insert(name);
                }
                Result::<()>::Ok(())
            };
            once(signed.ignores, &|| shelf.upload([signed.ignores].into(), objects, upload_again))?;
            for tree in order.seed.iter().chain([&order.input]) {
                once(tree.digest(), &|| shelf.upload_tree(tree, objects, upload_again))?;
            }
            drop(uploaded);
            let payload = Shelf::of_run(link, signed.ticket.run_id, cancel).pack(text.as_bytes())?;
            let message = PublishMessage::build().payload(payload.into()).expected_last_subject_sequence(0);
            link.ask(async {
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
        link.persist(cancel, || {
            attempt().map(|()| true).or_else(|error| if link.is_up() { Err(error) } else { Ok(false) })
        })
    }

    fn withdraw(&self) {
        self.remote.withdraw(&self.signed.ticket, self.runner);
    }
}
