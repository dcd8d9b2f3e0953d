//! The coordinator's side of one run: offer the order, and wait for the first answer that holds.

use std::{
    collections::HashSet,
    sync::PoisonError,
    time::{Duration, Instant},
};

use async_nats::{
    Message,
    jetstream::{
        context::PublishErrorKind,
        message::{PublishMessage, StreamMessage},
    },
};
use futures_util::StreamExt;
use jiff::Timestamp;
use terrarium_receipt::{Digest, Nonce, PublicKey, Reason, Record, RunResult, VerifiedReceipt};

use super::{
    Remote,
    blobs::{Shelf, Unfetched},
    intake,
    link::{PAUSE, subject},
    order::SignedOrder,
    wire::{Fault, Say},
};
use crate::{
    Cancel, Context, Error, Result,
    run::{Observer, Order, Runner, Step, Stream},
};

/// A worker beats each second. After this long without, another may have its order.
const SILENT: Duration = Duration::from_secs(5);
/// After this long an order is queued anew, or given up if it may be delivered only once.
const LOST: Duration = Duration::from_secs(15);
/// How long a worker has to sign a run that was cancelled.
const TO_CANCEL: Duration = Duration::from_secs(15);
const LOOK_EVERY: Duration = Duration::from_secs(1);
const MOST_RESENDS: u32 = 3;
/// How long a worker has to upload again what its receipt names.
const TO_RESEND: Duration = Duration::from_secs(5 * 60);

/// Why the coordinator must sign a run itself.
pub(crate) enum Unanswered {
    Cancelled,
    Failed(Reason, Error),
}

impl From<Error> for Unanswered {
    fn from(error: Error) -> Self {
        Self::Failed(Reason::HostFailed, error)
    }
}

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

impl Remote {
    /// Has a worker run `order`, whose ticket is stored.
    pub(crate) fn dispatch(
        &self,
        (runner, order, draft): (&Runner, &Order<'_>, &RunResult),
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

    /// Gives the payload of a message that is an answer. Only an `ask` is signed, so the rest is only shown.
    fn hear(&mut self, message: Message) -> Result<Option<Vec<u8>>> {
        let text = || String::from_utf8_lossy(&message.payload);
        match message.subject.rsplit('.').next().unwrap_or_default() {
            "answer" => return Ok(Some(message.payload.to_vec())),
            "ask" => {
                let reply = self.reply(&message.payload, &self.trusted()?);
                let reply = reply.map(|say| say.sign(&self.signed.ticket, self.runner.key()));
                let reply = reply.transpose()?.unwrap_or_default();
                message.reply.inspect(|to| self.remote.link.tell(to.to_string(), reply));
            }
            "beat" if self.granted.iter().any(|call| call.as_str() == text()) => {
                self.heard = Some(Instant::now())
            }
            "step" => Step::ALL
                .into_iter()
                .filter(|step| step.name() == text())
                .for_each(|it| self.observer.step(it)),
            "stdout" => self.observer.output(Stream::Stdout, &message.payload),
            "stderr" => self.observer.output(Stream::Stderr, &message.payload),
            "note" => self.observer.note(&text()),
            _ => {}
        }
        Ok(None)
    }

    /// The store is the authority on which orders are open, so a worker starts none without this word.
    fn reply(&mut self, payload: &[u8], trusted: &[PublicKey]) -> Option<Say> {
        let Some((Say::Ask { call, has_receipt }, _)) = Say::open(payload, &self.signed.ticket, trusted)
        else {
            self.note("a worker that is not trusted asked for the order, and was turned away".to_owned());
            return None;
        };
        let is_spent = self.draft.task.at_most_once && !self.granted.is_empty();
        let is_free = !(self.is_taken() || is_spent || self.cancel.signal().is_some());
        if !self.granted.contains(&call) {
            if !(is_free || has_receipt) {
                return Some(Say::Wait(call));
            }
            if !(self.granted.is_empty() || has_receipt) {
                self.note("the worker was lost, so the order is run again".to_owned());
            }
            self.granted.push(call.clone());
        }
        self.heard = Some(Instant::now());
        Some(Say::Go(call))
    }

    /// The next answer in the stream, in case it was published while we were not listening.
    fn look(&mut self) -> Option<StreamMessage> {
        let link = &self.remote.link;
        let found =
            link.ask(link.answers.get_first_raw_message_by_subject(self.subject("answer"), self.next_answer));
        found.ok().inspect(|found| self.next_answer = found.sequence + 1)
    }

    /// An error ends the run. Whatever no trusted key signed is passed over.
    fn judge(&mut self, payload: &[u8]) -> Result<Option<Answer>, Unanswered> {
        if !self.seen.insert(Digest::of(payload)) {
            return Ok(None);
        }
        // A receipt that says `cancelled` has work in it too.
        let (link, go_on) = (&self.remote.link, Cancel::new()?);
        let shelf = Shelf::of_run(
            link,
            self.draft.run_id,
            if self.cancel.signal().is_some() { &go_on } else { self.cancel },
        );
        let Ok(bytes) = shelf.unpack(payload) else {
            self.seen.remove(&Digest::of(payload));
            return Ok(None);
        };
        let trusted = self.trusted()?;
        if let Some((Say::Refuse { call, fault, why, hint }, worker)) =
            Say::open(&bytes, &self.signed.ticket, &trusted)
        {
            self.granted.retain(|granted| *granted != call);
            (self.heard, self.resends) = (None, self.resends + 1);
            if fault != Fault::Other {
                self.offer(true)?;
            }
            let error =
                Error { hint, ..Error::host(format!("the worker {} ran nothing: {why}", worker.short())) };
            return match fault {
                Fault::MissingBlob if self.resends <= MOST_RESENDS => Ok(None),
                Fault::AlteredBlob => Err(Unanswered::Failed(
                    Reason::Refused,
                    error.hint("it has been uploaded again; find out who else can write to the server"),
                )),
                _ => Err(Unanswered::Failed(Reason::CouldNotStart, error)),
            };
        }
        let receipt = match intake::open(&bytes, &self.signed.ticket, &trusted) {
            Ok(receipt) => receipt,
            Err(why) => {
                self.note(format!("an answer was refused: {why}"));
                return Ok(None);
            }
        };
        let refuse = |why: &str| {
            let error =
                Error::host(format!("the receipt of worker {} was refused: {why}", receipt.signer().short()));
            Unanswered::Failed(Reason::Refused, error)
        };
        match intake::take(&receipt, (self.runner, self.order, self.draft), &shelf) {
            Ok(None) => Ok(Some((receipt, String::from_utf8(bytes).map_err(Error::host)?))),
            Ok(Some(why)) => Err(refuse(&why)),
            Err(Unfetched(Fault::AlteredBlob, error)) => Err(refuse(&error.message)),
            // Offered again, the worker that has the receipt sends it all once more.
            Err(Unfetched(Fault::MissingBlob, _))
                if self.lacking.get_or_insert_with(Instant::now).elapsed() < TO_RESEND =>
            {
                self.seen.remove(&Digest::of(payload));
                self.next_answer = 1;
                Ok(None)
            }
            Err(Unfetched(_, error)) => Err(error.into()),
        }
    }
}
