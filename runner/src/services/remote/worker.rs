//! A worker: it takes orders from the queues of the keys that it trusts, and answers each.

use std::{
    collections::HashSet,
    os::unix::fs::PermissionsExt,
    sync::{Arc, Mutex, PoisonError},
    thread,
    time::{Duration, Instant},
};

use async_nats::jetstream::{AckKind, Message};
use futures_util::StreamExt;
use jiff::Timestamp;
use tempfile::TempDir;
use terrarium_policies::Policy;
use terrarium_receipt::{Digest, Nonce, PublicKey, Reason, RunId, RunResult, Signable, Verdict};

use super::{
    Address,
    blobs::{BlobBucket, FetchError},
    intake,
    lease::{LEASE, Lease},
    link::{Link, PAUSE, subject},
    order::SignedOrder,
    queue::{QueueError, Queues},
    troubles::{Scope, Troubles},
    wire::{ControlMessage, Fault, Presence, Trouble},
};
use crate::{
    Cancel, Context, Error, Result,
    host::launcher::TierChoice,
    run::{Runner, signed_logs},
    services::verify::Verifier,
};

/// How long it takes to poll all queues once.
const ROUND: Duration = Duration::from_secs(1);
/// A coordinator that has been away for so many deliveries offers its order anew if it comes back.
const MOST_UNANSWERED_REQUESTS: i64 = 3;

/// What a worker tells of itself. Titles and reasons are others' words.
pub enum WorkerEvent<'a> {
    Ready,
    Took { run: RunId, title: &'a str, from: Digest },
    Answered(&'a RunResult),
    Refused { run: &'a str, why: &'a str },
    Note(&'a str),
}

pub struct Worker<'a> {
    pub(super) runner: &'a Runner,
    pub(super) link: Link,
    pub(super) cap: Policy,
    pub(super) tier: TierChoice,
    pub(super) projects: TempDir,
    running: Mutex<HashSet<RunId>>,
    /// The keys of which it has been said, once, that they do not trust this worker.
    turned_away: Mutex<HashSet<Digest>>,
    troubles: Troubles,
}

/// What is left to do with a delivery.
enum Disposition {
    Acknowledge,
    /// Another worker may have it, after this long.
    Return(Duration),
    Drop(String),
}

type OnEvent<'a> = &'a (dyn Fn(WorkerEvent<'_>) + Sync);

impl<'a> Worker<'a> {
    pub fn connect(runner: &'a Runner, address: &Address, cap: Policy, tier: TierChoice) -> Result<Self> {
        if runner.store.order_keys()?.is_empty() {
            return Err(Error::input("no key is trusted to give orders here")
                .hint("copy the coordinator's `terrarium key export`, and run `terrarium key trust FILE --for orders`"));
        }
        crate::host::launcher::Sandbox::choose(tier, &runner.store)?;
        let projects = tempfile::Builder::new()
            .prefix("terrarium-worker-")
            .permissions(PermissionsExt::from_mode(0o700))
            .tempdir();
        let (projects, link) =
            (projects.cannot("make a temporary folder")?, Link::open(address, &runner.host)?);
        Ok(Self {
            runner,
            link,
            cap,
            tier,
            projects,
            running: Mutex::default(),
            turned_away: Mutex::default(),
            troubles: Troubles::default(),
        })
    }

    /// Takes orders until `drain` is cancelled, and finishes those that it has. With `abort`, which must
    /// cancel `drain` too, it stops them and gives them back.
    pub fn serve(&self, jobs: u16, (drain, abort): (&Cancel, &Cancel), on_event: OnEvent<'_>) -> Result<()> {
        let link = &self.link;
        let _context = link.enter();
        let mut calls = link.request(link.client.subscribe(subject::discovery("*")))?;
        link.request(link.client.flush())?;
        thread::scope(|scope| {
            let slot = || thread::Builder::new().spawn_scoped(scope, || self.work((drain, abort), on_event));
            let jobs = (0..jobs).take_while(|_| slot().is_ok()).count() as u16;
            on_event(WorkerEvent::Ready);
            let (mut was_up, mut denials_told_until) = (true, link.opened_at);
            while drain.signal().is_none() {
                if std::mem::replace(&mut was_up, link.is_up()) != was_up {
                    let state = if was_up { "is back" } else { "is out of reach; waiting for it" };
                    on_event(WorkerEvent::Note(&format!("{} {state}", link.name)));
                }
                let since = std::mem::replace(&mut denials_told_until, Instant::now());
                for denial in link.denials.all_since(since) {
                    self.report(Scope::Everyone, denial, on_event);
                }
                let Some(call) = link.within(PAUSE, calls.next()).flatten() else { continue };
                let keys = self.order_keys();
                let caller =
                    keys.iter().map(PublicKey::id).find(|key| *call.subject == subject::discovery(key));
                let presence = Presence {
                    key: self.runner.key().public().id(),
                    takes_orders: caller.is_some(),
                    jobs,
                    troubles: caller.map(|key| self.troubles.concerning(key)).unwrap_or_default(),
                };
                call.reply.inspect(|to| {
                    link.publish_best_effort(
                        to.to_string(),
                        serde_json::to_vec(&presence).unwrap_or_default(),
                    )
                });
            }
            on_event(WorkerEvent::Note("taking no more orders"));
        });
        link.within(ROUND, link.client.flush());
        Ok(())
    }

    /// Logs an error, unless it is still the same one, and keeps it for the coordinators that it concerns.
    fn report(&self, scope: Scope, error: Error, on_event: OnEvent<'_>) {
        self.report_trouble(scope, error, false, on_event);
    }

    fn report_trouble(&self, scope: Scope, error: Error, stops_orders: bool, on_event: OnEvent<'_>) {
        let line = error.with_hint();
        if self.troubles.add(scope, Trouble { message: error.message, hint: error.hint, stops_orders }) {
            on_event(WorkerEvent::Note(&line));
        }
    }

    /// Waits up to `time` for an order of `key`, and reports what goes wrong.
    fn next_order(
        &self,
        queues: &mut Queues<'_>,
        key: Digest,
        time: Duration,
        on_event: OnEvent<'_>,
    ) -> Result<Option<Message>, ()> {
        let queue = format!("the queue of key {}", key.short());
        match queues.pull(key, time) {
            Ok(delivery) => {
                if self.troubles.clear_queue(key) {
                    on_event(WorkerEvent::Note(&format!("{queue} can be read again")));
                }
                Ok(delivery)
            }
            // That the server is away is said once, by `serve`.
            Err(_) if !self.link.is_up() => Err(()),
            Err(QueueError { error, is_refusal }) => {
                let error = with_consequence(&format!("{queue} cannot be read"), error);
                self.report_trouble(Scope::Queue(key), error, is_refusal, on_event);
                if !is_refusal && let Err(error) = self.link.recreate_streams() {
                    self.report(Scope::Queue(key), error, on_event);
                }
                Err(())
            }
        }
    }

    /// The keys that may give orders. If they cannot be read, no order is taken.
    fn order_keys(&self) -> Vec<PublicKey> {
        self.runner.store.order_keys().unwrap_or_else(|error| {
            tracing::warn!("the keys that may give orders cannot be read: {error}");
            Vec::new()
        })
    }

    /// One job. Keys are read anew each time, so that trust can be given and taken while it runs.
    fn work(&self, (drain, abort): (&Cancel, &Cancel), on_event: OnEvent<'_>) {
        let (link, mut queues) = (&self.link, Queues::new(&self.link));
        let _context = link.enter();
        while drain.signal().is_none() {
            let mut keys = self.order_keys();
            keys.retain(|key| key.id() != self.runner.key().public().id());
            if keys.is_empty() || !link.is_up() {
                drain.sleep(PAUSE);
                continue;
            }
            let time = (ROUND / keys.len() as u32).max(ROUND / 20);
            for key in keys {
                let delivery = match self.next_order(&mut queues, key.id(), time, on_event) {
                    Ok(Some(delivery)) => Arc::new(delivery),
                    Ok(None) => continue,
                    Err(()) => {
                        drain.sleep(PAUSE);
                        continue;
                    }
                };
                let run = delivery.subject.rsplit('.').next().unwrap_or_default();
                let scope = Scope::Order(key.id());
                let disposition = match drain.signal() {
                    Some(_) => Ok(Disposition::Return(Duration::ZERO)),
                    None => self.handle(&delivery, key, abort, on_event),
                };
                let disposition = disposition.unwrap_or_else(|error| {
                    self.report(scope, with_consequence(&format!("{run} is given back"), error), on_event);
                    Disposition::Return(ROUND)
                });
                let settled = match &disposition {
                    Disposition::Acknowledge => link.request(delivery.double_ack()),
                    Disposition::Return(delay) => link.request(delivery.ack_with(AckKind::Nak(Some(*delay)))),
                    Disposition::Drop(why) => {
                        on_event(WorkerEvent::Refused { run, why });
                        link.request(delivery.double_ack())
                    }
                };
                if let Err(error) = settled {
                    let error =
                        with_consequence(&format!("the queue was not told what became of {run}"), error);
                    self.report(scope, error, on_event);
                }
                if matches!(disposition, Disposition::Return(delay) if delay.is_zero()) {
                    // Another worker should get it first.
                    drain.sleep(ROUND);
                }
            }
        }
    }

    fn handle(
        &self,
        delivery: &Arc<Message>,
        key: PublicKey,
        abort: &Cancel,
        on_event: OnEvent<'_>,
    ) -> Result<Disposition> {
        let refuse = |why: &str| Ok(Disposition::Drop(why.to_owned()));
        let Some(id) = delivery.subject.rsplit('.').next().and_then(|id| id.parse::<RunId>().ok()) else {
            return refuse("its subject names no run");
        };
        let bytes = match BlobBucket::of_run(&self.link, id, abort).unpack(&delivery.payload) {
            Ok(bytes) => bytes,
            Err(FetchError(_, error)) => {
                let error = with_consequence(&format!("the order of {id} cannot be read"), error);
                self.report(Scope::Order(key.id()), error.clone(), on_event);
                return refuse(&error.message);
            }
        };
        let order = match SignedOrder::open(&bytes, std::slice::from_ref(&key)).map(|signed| signed.record) {
            Ok(order) if order.ticket.run_id != id => return refuse("it is the order of another run"),
            Ok(order) if order.deadline <= Timestamp::now() => return refuse("its deadline has passed"),
            Ok(order) => order,
            Err(refusal) => return refuse(&refusal.to_string()),
        };
        let running = || self.running.lock().unwrap_or_else(PoisonError::into_inner);
        if !running().insert(id) {
            return Ok(Disposition::Return(LEASE));
        }
        let disposition = self.answer(delivery, &order, key, abort, on_event);
        running().remove(&id);
        disposition
    }

    fn answer(
        &self,
        delivery: &Arc<Message>,
        order: &SignedOrder,
        key: PublicKey,
        abort: &Cancel,
        on_event: OnEvent<'_>,
    ) -> Result<Disposition> {
        let (Self { runner, link, .. }, ticket) = (self, &order.ticket);
        let (id, call, from) = (ticket.run_id, Nonce::mint().cannot("mint a nonce")?, key.id());
        // Another coordinator could otherwise name a run, to be sent its changes or to have it forgotten.
        if runner.store.run(id)?.is_some_and(|run| run.ticket != *ticket) {
            return Ok(Disposition::Drop("another run here has its id".into()));
        }
        let earlier = self.earlier(id)?;
        let ask = ControlMessage::Ask { call: call.clone(), has_receipt: earlier.is_some() }
            .sign(ticket, runner.key())?;
        let asked_at = Instant::now();
        let reply = link.request(link.client.request(subject::of_run(from, id, "ask"), ask.into()));
        match reply.map(|reply| ControlMessage::open(&reply.payload, ticket, std::slice::from_ref(&key))) {
            Ok(Some((ControlMessage::Go(named), _))) if named == call => {}
            Ok(Some(_)) => return Ok(Disposition::Return(2 * ROUND)),
            Ok(None) => {
                if self.turned_away.lock().unwrap_or_else(PoisonError::into_inner).insert(from) {
                    on_event(WorkerEvent::Note(&format!("key {} does not trust this worker", from.short())));
                }
                return Ok(Disposition::Return(Duration::ZERO));
            }
            Err(denial) if link.denials.first_since(asked_at).is_some() => return Err(denial),
            Err(_) if delivery.info().is_ok_and(|info| info.delivered < MOST_UNANSWERED_REQUESTS) => {
                return Ok(Disposition::Return(ROUND));
            }
            Err(_) => {
                return Ok(Disposition::Drop(
                    "its coordinator does not wait for it: it has ended, or is a replay".into(),
                ));
            }
        }
        let lease = Lease::hold(link, delivery.clone(), (order, key, &call), abort)?;
        let bucket = BlobBucket::of_run(link, id, &lease.give_up);
        let publish = |message: &[u8]| {
            let payload = bucket.pack(message)?.into();
            link.request(async { link.jetstream.publish(lease.subject("answer"), payload).await?.await })
        };
        let objects = runner.store.hold_objects()?;
        let outcome = earlier.map(Ok).unwrap_or_else(|| {
            on_event(WorkerEvent::Took { run: id, title: &order.task.title, from });
            runner.store.forget_run(id)?;
            self.carry_out(order, from, &lease).map(|finished| finished.result)
        });
        let result = match outcome {
            _ if lease.give_up.signal().is_some() => return Ok(Disposition::Return(Duration::ZERO)),
            Ok(result) => result,
            Err(failure) => {
                let FetchError(fault, Error { message: why, hint, .. }) = self.explain(failure, asked_at);
                let refusal = ControlMessage::Refuse { call, fault, why: why.clone(), hint }
                    .sign(ticket, runner.key())?;
                return link.retry(&lease.give_up, || publish(&refusal)).map(|_| Disposition::Drop(why));
            }
        };
        let path = runner.store.receipt_path(id);
        let receipt = std::fs::read(&path).at("read", &path)?;
        link.retry(&lease.give_up, || {
            bucket.upload(intake::new_content(&result), runner.store.objects(), true)?;
            signed_logs(&result, &runner.store)
                .iter()
                .try_for_each(|(digest, path)| bucket.upload_log(*digest, path))?;
            publish(&receipt)
        })?;
        // Its changes are the coordinator's to keep now.
        runner.store.mark_applied(id)?;
        drop(objects);
        on_event(WorkerEvent::Answered(&result));
        Ok(Disposition::Acknowledge)
    }

    /// A blob that this worker may not read looks like a missing one, but to send it again would not help.
    fn explain(&self, failure: FetchError, since: Instant) -> FetchError {
        match self.link.denials.first_since(since) {
            Some(denial) if failure.0 == Fault::MissingBlob => FetchError(Fault::Other, denial),
            _ => failure,
        }
    }

    /// The result of this worker's earlier run of an order, unless that was cut short.
    fn earlier(&self, id: RunId) -> Result<Option<RunResult>> {
        let Runner { store, host, .. } = self.runner;
        if store.run(id)?.is_none() {
            return Ok(None);
        }
        self.runner.await_run(id)?;
        let result = match Verifier::stored(store, host, id) {
            Ok(receipt) => receipt.result().clone(),
            Err(error) => {
                tracing::warn!("the earlier receipt of {id} is not used: {error}");
                return Ok(None);
            }
        };
        let was_cut_short = result.verdict == Verdict::Cancelled || result.reason == Some(Reason::Orphaned);
        Ok(if was_cut_short { None } else { Some(result) })
    }
}

/// The same error, with what it led to put before its message.
fn with_consequence(what: &str, error: Error) -> Error {
    Error { message: format!("{what}: {}", error.message), ..error }
}
