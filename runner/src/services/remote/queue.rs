//! Taking one order from a coordinator's queue.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use async_nats::jetstream::{
    Message,
    consumer::{PullConsumer, pull},
    stream::{ConsumerError, ConsumerErrorKind},
};
use futures_util::StreamExt;
use terrarium_receipt::Digest;

use super::{
    lease::LEASE,
    link::{Link, subject},
};
use crate::Error;

/// How many orders of one coordinator may be out at once, if the server allows so many.
const MOST_OUT: i64 = 10_000;
/// With this in place of a number, the server chooses.
const SERVERS_CHOICE: i64 = 0;
/// How long after a pull has expired the server may take to say so.
const GRACE: Duration = Duration::from_secs(2);

/// Why a queue could not be read.
pub(super) struct QueueError {
    pub(super) error: Error,
    /// Whether the server refused, so that nothing will change until someone changes the server.
    pub(super) is_refusal: bool,
}

/// The queues as one job of a worker reads them.
pub(super) struct Queues<'a> {
    link: &'a Link,
    open: HashMap<Digest, PullConsumer>,
    /// The queues whose last pull the server answered.
    answered: HashSet<Digest>,
}

impl<'a> Queues<'a> {
    pub(super) fn new(link: &'a Link) -> Self {
        Self { link, open: HashMap::new(), answered: HashSet::new() }
    }

    /// Waits up to `time` for an order of `key`.
    pub(super) fn pull(&mut self, key: Digest, time: Duration) -> Result<Option<Message>, QueueError> {
        let (link, began) = (self.link, Instant::now());
        let last_was_answered = self.answered.remove(&key);
        let failed = |error: Error| match link.denials.first_since(began) {
            Some(denial) => QueueError { error: denial, is_refusal: true },
            None => QueueError { error, is_refusal: false },
        };
        let queue = match self.open.remove(&key) {
            Some(queue) => queue,
            None => match link.request(async { Ok::<_, Error>(self.consumer(key).await) }).map_err(failed)? {
                Ok(queue) => queue,
                Err(error) if is_refusal(&error) => return Err(refused(key, &error)),
                Err(error) => return Err(failed(Error::host(error))),
            },
        };
        let mut batch =
            link.request(queue.batch().max_messages(1).expires(time).messages()).map_err(failed)?;
        let Some(next) = link.within(time + GRACE, batch.next()) else {
            let silence = failed(Error::host("the NATS server did not answer in time"));
            // Now and then, a healthy server of version 2.9 does not say that a pull has expired.
            return if last_was_answered && !silence.is_refusal { Ok(None) } else { Err(silence) };
        };
        let delivery = next.transpose().map_err(|error| failed(Error::host(error)))?;
        self.answered.insert(key);
        // A queue that gave nothing is opened anew next time, in case the server has lost it.
        if delivery.is_some() {
            self.open.insert(key, queue);
        }
        Ok(delivery)
    }

    async fn consumer(&self, key: Digest) -> Result<PullConsumer, ConsumerError> {
        let name = key.short();
        let config = |max_ack_pending| pull::Config {
            durable_name: Some(name.clone()),
            filter_subject: subject::order(key, "*"),
            ack_wait: LEASE,
            max_ack_pending,
            ..Default::default()
        };
        let orders = &self.link.orders;
        match orders.get_or_create_consumer(&name, config(MOST_OUT)).await {
            Err(error) if is_refusal(&error) => {
                orders.get_or_create_consumer(&name, config(SERVERS_CHOICE)).await
            }
            opened => opened,
        }
    }
}

/// Whether the server will not have the consumer. A missing stream or leader is no refusal, as it comes back.
fn is_refusal(error: &ConsumerError) -> bool {
    const BAD_REQUEST: usize = 400;
    match error.kind() {
        ConsumerErrorKind::JetStream(refusal) => refusal.code() == BAD_REQUEST,
        kind => kind == ConsumerErrorKind::InvalidConsumerType,
    }
}

fn refused(key: Digest, error: &ConsumerError) -> QueueError {
    let error = Error::host(format!("the NATS server refuses the consumer {}: {error}", key.short())).hint(
        "check the account's limits, and remove any other consumer of TERRARIUM_ORDERS that is in its way",
    );
    QueueError { error, is_refusal: true }
}
