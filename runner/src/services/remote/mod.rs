//! Running children on other hosts, through NATS JetStream.
//!
//! ```text
//! coordinator                            worker
//!   stores the ticket
//!   uploads the tree, queues the order ─►  takes it from the queue, and checks its signature
//!   says whether it still wants it     ◄─► asks
//!   shows the output                   ◄─  fetches what it lacks, runs it, signs the receipt
//!   verifies, fetches, stores          ◄─  uploads, publishes the receipt, acknowledges
//! ```
//!
//! JetStream has the queue, the leases and the blobs. Nothing that it holds is believed without a
//! signature or a digest, and whatever it loses is sent again.

mod address;
mod assignment;
mod blobs;
mod denials;
mod dispatch;
mod intake;
mod lease;
mod link;
mod order;
mod queue;
mod streams;
mod troubles;
mod wire;
mod worker;

use std::{
    any::Any,
    collections::HashSet,
    sync::Mutex,
    time::{Duration, Instant},
};

pub use address::Address;
use futures_util::StreamExt;
use link::{Link, subject};
use terrarium_receipt::{Digest, RunId, Ticket};
use wire::{ControlMessage, Presence};
pub use worker::{Worker, WorkerEvent};

use crate::{Error, Result, run::Runner};

/// Blobs outlast an order by no more than this.
pub const LONGEST_DEADLINE: Duration = Duration::from_secs(47 * 60 * 60);
const WAIT_FOR_A_WORKER: Duration = Duration::from_secs(3);

/// A coordinator's way to its workers.
pub struct Remote {
    link: Link,
    /// The id of the coordinator's key, which names its queue.
    key: Digest,
    deadline: Option<Duration>,
    /// The trees that are known to be on the server, with their bucket. Its lock makes runs take turns.
    uploaded: Mutex<HashSet<(String, Digest)>>,
    last_roll_call: Mutex<Instant>,
    /// The last thing that was heard to go wrong with the server, here or on a worker, and when.
    last_trouble: Mutex<Option<(Instant, Error)>>,
}

impl std::fmt::Debug for Remote {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Remote({})", self.link.name)
    }
}

impl Runner {
    /// From here on, remote jobs go to the workers at `address`. A runner connects once.
    pub fn connect(&self, address: &Address, deadline: Option<Duration>) -> Result<&Remote> {
        let dispatcher: &dyn Any = match self.dispatcher.get() {
            Some(connected) => connected.as_ref(),
            None => {
                let remote = Remote::connect(address, deadline, self)?;
                self.dispatcher.get_or_init(|| Box::new(remote)).as_ref()
            }
        };
        dispatcher.downcast_ref().ok_or_else(|| Error::host("this runner already sends its runs elsewhere"))
    }
}

impl Remote {
    /// Fails within seconds unless there is a server, and on it a worker with whom trust is mutual.
    pub(crate) fn connect(address: &Address, deadline: Option<Duration>, runner: &Runner) -> Result<Self> {
        let (link, key) = (Link::open(address, &runner.host)?, runner.key().public().id());
        let remote = Self {
            link,
            key,
            deadline,
            uploaded: Mutex::default(),
            last_roll_call: Mutex::new(Instant::now()),
            last_trouble: Mutex::default(),
        };
        remote.withdraw_ended(runner)?;
        remote.discover_workers(runner, Duration::ZERO).map(|_| remote)
    }

    /// Takes an order out of the queue, and stops whoever has it.
    fn withdraw(&self, ticket: &Ticket, runner: &Runner) {
        let (link, id) = (&self.link, ticket.run_id);
        if !link.is_up() {
            return;
        }
        match ControlMessage::Cancel.sign(ticket, runner.key()) {
            Ok(message) => {
                link.publish_best_effort(subject::of_run(self.key, id, "cancel"), message);
                self.dequeue(id, u64::MAX);
            }
            Err(error) => tracing::warn!("the order of {id} was not withdrawn: {error}"),
        }
    }

    /// Removes a run's order, if its place in the stream is at most `last`.
    ///
    /// Not by a purge, at which nats-server 2.9 forgets the leases of all other orders.
    fn dequeue(&self, id: RunId, last: u64) {
        let link = &self.link;
        let order = link.request(link.orders.get_last_raw_message_by_subject(&subject::order(self.key, id)));
        if let Some(order) = order.ok().filter(|order| order.sequence <= last) {
            let deleted = link.request(link.orders.delete_message(order.sequence));
            if let Err(error) = deleted {
                tracing::warn!("the order of {id} was not removed from the queue: {error}");
            }
        }
    }

    /// Removes an order that the queue has handed out, so that it can be offered anew. A server that
    /// crashed may keep the order and lose its lease, and would then never deliver it.
    fn dequeue_delivered(&self, id: RunId) {
        if let Ok(queue) = self.link.request(self.link.orders.consumer_info(self.key.short())) {
            self.dequeue(id, queue.delivered.stream_sequence);
        }
    }

    /// Frees the workers from orders whose coordinator was killed. To them, it might only be offline.
    fn withdraw_ended(&self, runner: &Runner) -> Result<()> {
        let (link, all, mut next) = (&self.link, subject::order(self.key, "*"), 1);
        while let Ok(order) = link.request(link.orders.get_first_raw_message_by_subject(&all, next)) {
            next = order.sequence + 1;
            let id = order.subject.rsplit('.').next().and_then(|id| id.parse::<RunId>().ok());
            let run = id.map(|id| runner.store.run(id)).transpose()?.flatten();
            run.filter(|run| run.verdict.is_some()).inspect(|run| self.withdraw(&run.ticket, runner));
        }
        Ok(())
    }

    /// How many orders the workers can run at once.
    pub fn capacity(&self, runner: &Runner) -> usize {
        self.discover_workers(runner, Duration::from_millis(200)).unwrap_or(1)
    }

    /// Asks which workers are connected. Counts the jobs of those that can be used, and listens
    /// for at least `linger`.
    ///
    /// The replies are not signed. They decide only what the user is told.
    fn discover_workers(&self, runner: &Runner, linger: Duration) -> Result<usize> {
        let (link, trusted) = (&self.link, runner.store.answering_keys(&runner.host)?);
        let _context = link.enter();
        let inbox = link.client.new_inbox();
        let mut replies = link.request(link.client.subscribe(inbox.clone()))?;
        let (began, mut workers) = (Instant::now(), Vec::<Presence>::new());
        let is_trusted = |worker: &Presence| trusted.iter().any(|key| key.id() == worker.key);
        let is_willing =
            |worker: &&Presence| worker.takes_orders && is_trusted(worker) && worker.key != self.key;
        let is_usable = |worker: &&Presence| {
            is_willing(worker) && !worker.troubles.iter().any(|trouble| trouble.stops_orders)
        };
        let mut next_call = began;
        while began.elapsed()
            < if workers.iter().any(|it| is_usable(&it)) { linger } else { WAIT_FOR_A_WORKER }
        {
            if Instant::now() >= next_call {
                link.request(link.client.publish_with_reply(
                    subject::discovery(self.key),
                    inbox.clone(),
                    "".into(),
                ))?;
                next_call += Duration::from_millis(250);
            }
            let reply = link.within(Duration::from_millis(50), replies.next()).flatten();
            let worker = reply.and_then(|reply| serde_json::from_slice::<Presence>(&reply.payload).ok());
            if let Some(worker) = worker {
                workers.retain(|known| known.key != worker.key);
                workers.push(worker);
            }
        }
        let jobs = workers.iter().filter(is_usable).map(|worker| usize::from(worker.jobs)).sum();
        if jobs > 0 {
            return Ok(jobs);
        }
        if let Some(denial) = link.denials.first_since(began) {
            return Err(denial);
        }
        for worker in workers.iter().filter(is_willing) {
            if let Some(trouble) = worker.troubles.first() {
                return Err(trouble.of_worker(&runner.store.describe_key(worker.key)));
            }
        }
        let (name, own) = (&link.name, self.key.short());
        let missing = match workers.iter().find(|worker| worker.key != self.key) {
            None if workers.is_empty() => Error::host(format!("no worker is connected to {name}"))
                .hint(format!("start one with `terrarium worker --remote {name}`")),
            None => Error::host(format!("the worker on {name} has this store's own key"))
                .hint("give it a store of its own, with TERRARIUM_HOME"),
            Some(worker) if !worker.takes_orders => Error::host(format!(
                "the worker {} takes no orders from key {own}",
                worker.key.short()
            ))
            .hint("copy `terrarium key export` to it, and there run `terrarium key trust FILE --for orders`"),
            Some(worker) => Error::host(format!("the worker {} is not trusted here", worker.key.short()))
                .hint(
                    "copy its `terrarium key export` here, and run `terrarium key trust FILE --for worker`",
                ),
        };
        Err(missing)
    }
}
