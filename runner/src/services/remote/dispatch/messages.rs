//! What the coordinator makes of each thing that a worker says.

use std::time::{Duration, Instant};

use async_nats::{Message, jetstream::message::StreamMessage};
use terrarium_receipt::{Digest, PublicKey, Reason, VerifiedReceipt};

use super::{Answer, Dispatch, Unanswered};
use crate::{
    Cancel, Error, Result,
    base::{progress::Stream, step::Step},
    services::remote::{
        blobs::{Shelf, Unfetched},
        intake,
        wire::{Fault, Say},
    },
};

const MOST_RESENDS: u32 = 3;
/// How long a worker has to upload again what its receipt names.
const TO_RESEND: Duration = Duration::from_secs(5 * 60);

impl Dispatch<'_> {
    /// Gives the payload of a message that is an answer. Only an `ask` is signed, so the rest is only shown.
    pub(super) fn hear(&mut self, message: Message) -> Result<Option<Vec<u8>>> {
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
    pub(super) fn look(&mut self) -> Option<StreamMessage> {
        let link = &self.remote.link;
        let found =
            link.ask(link.answers.get_first_raw_message_by_subject(self.subject("answer"), self.next_answer));
        found.ok().inspect(|found| self.next_answer = found.sequence + 1)
    }

    /// An error ends the run. Whatever no trusted key signed is passed over.
    pub(super) fn judge(&mut self, payload: &[u8]) -> Result<Option<Answer>, Unanswered> {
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
        let receipt = match VerifiedReceipt::open_against(&bytes, &trusted, &self.signed.ticket) {
            Ok(receipt) => receipt,
            Err(failed) => {
                self.note(format!("an answer was refused: {}", failed.detail));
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
