//! The connection, and calling the server from threads that block.

use std::{
    error::Error as _,
    fmt::Display,
    io,
    time::{Duration, Instant},
};

use async_nats::{
    Client, ConnectError, ConnectErrorKind, Event, ServerError,
    connection::State,
    jetstream::{self, object_store::ObjectStore, stream::Stream},
};
use terrarium_policies::Host;
use tokio::runtime::{Builder, EnterGuard, Runtime};

use super::{
    Address,
    denials::Denials,
    streams::{self, BUCKET, StreamError, Streams},
};
use crate::{Cancel, Context, Error, Result, base::waiting};

/// How long one request to the server may take.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// The wait before a failed request, or a lost connection, is tried again.
pub(super) const PAUSE: Duration = Duration::from_millis(250);
/// How long a cluster may fail requests while it chooses new leaders. Its servers stay connected meanwhile.
const ELECTION_TIME: Duration = Duration::from_secs(45);

/// Each names the coordinator's key first, so that a server's permissions can keep coordinators apart.
pub(super) mod subject {
    use std::fmt::Display;

    pub(in crate::services::remote) fn discovery(key: impl Display) -> String {
        format!("terrarium.workers.{key}")
    }

    pub(in crate::services::remote) fn order(key: impl Display, run: impl Display) -> String {
        format!("terrarium.orders.{key}.{run}")
    }

    /// Only the kind `answer` is kept in a stream.
    pub(in crate::services::remote) fn of_run(key: impl Display, run: impl Display, kind: &str) -> String {
        format!("terrarium.runs.{key}.{run}.{kind}")
    }
}

pub(super) struct Link {
    /// The server's URL, with no login.
    pub(super) name: String,
    pub(super) client: Client,
    pub(super) jetstream: jetstream::Context,
    pub(super) orders: Stream,
    pub(super) answers: Stream,
    pub(super) blobs: ObjectStore,
    /// The stream below `blobs`.
    pub(super) chunks: Stream<()>,
    pub(super) denials: Denials,
    pub(super) opened_at: Instant,
    runtime: Runtime,
}

impl Link {
    pub(super) fn open(address: &Address, host: &Host) -> Result<Self> {
        let runtime =
            Builder::new_multi_thread().worker_threads(1).enable_all().build().cannot("start a thread")?;
        let options = address.options(host)?.name("terrarium").connection_timeout(REQUEST_TIMEOUT);
        let options =
            options.reconnect_delay_callback(|tries| if tries > 1 { PAUSE } else { Duration::ZERO });
        let (name, denials, opened_at) = (address.to_string(), Denials::default(), Instant::now());
        let recorder = denials.clone();
        let options = options.event_callback(move |event| {
            if let Event::ServerError(ServerError::Other(error)) = event {
                recorder.record(&error);
            }
            async {}
        });
        let (client, jetstream, Streams { orders, answers, blobs }) = runtime.block_on(async {
            let client = options.connect(&address.0[..]).await.map_err(|error| {
                Error::host(format!("cannot connect to {name}: {error}")).hint(match error.kind() {
                    ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
                        "set NATS_CREDS, NATS_NKEY, NATS_TOKEN, or NATS_USER and NATS_PASSWORD"
                    }
                    _ if is_tls_failure(&error) => {
                        "name the server's authority in NATS_CA, and your own certificate in NATS_CERT and NATS_KEY"
                    }
                    _ => "check the URL, and that `nats-server -js` runs there",
                })
            })?;
            let jetstream = jetstream::ContextBuilder::new().timeout(REQUEST_TIMEOUT).build(client.clone());
            let mut has_told = false;
            let streams = loop {
                let error = match streams::open(&jetstream, is_cluster(&client)).await {
                    Ok(streams) => break streams,
                    Err(error) => error,
                };
                if let Some(denial) = denials.first_since(opened_at) {
                    return Err(denial);
                }
                let may_be_electing =
                    is_cluster(&client) && opened_at.elapsed() < ELECTION_TIME && !waiting::was_signalled();
                if !(may_be_electing && matches!(error, StreamError::Unavailable(_))) {
                    return Err(error.into_error(&name));
                }
                if !std::mem::replace(&mut has_told, true) {
                    waiting::notice(&format!("waiting for the cluster at {name} to choose a leader"));
                }
                tokio::time::sleep(PAUSE).await;
            };
            Result::<_>::Ok((client, jetstream, streams))
        })?;
        let chunks = runtime.block_on(with_timeout(jetstream.get_stream_no_info(format!("OBJ_{BUCKET}"))))?;
        Ok(Self { name, client, jetstream, orders, answers, blobs, chunks, denials, opened_at, runtime })
    }

    /// The most bytes that go into one message. It leaves room for headers, under any server's limit.
    pub(super) fn largest_message(&self) -> usize {
        (self.client.server_info().max_payload / 2).clamp(512, 256 << 10)
    }

    /// A subscription must be dropped, and a task spawned, while this is held.
    pub(super) fn enter(&self) -> EnterGuard<'_> {
        self.runtime.enter()
    }

    pub(super) fn is_up(&self) -> bool {
        self.client.connection_state() == State::Connected
    }

    /// For work that limits its own time.
    pub(super) fn run<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(work)
    }

    pub(super) fn within<T>(&self, time: Duration, work: impl IntoFuture<Output = T>) -> Option<T> {
        self.run(async { tokio::time::timeout(time, work).await.ok() })
    }

    pub(super) fn request<T, E: Display>(
        &self,
        request: impl IntoFuture<Output = Result<T, E>>,
    ) -> Result<T> {
        let began = Instant::now();
        self.run(with_timeout(request)).map_err(|error| self.denials.first_since(began).unwrap_or(error))
    }

    /// Publishes a message that may be lost without harm.
    pub(super) fn publish_best_effort(&self, subject: String, payload: Vec<u8>) {
        if self.is_up() {
            let sent = self.within(PAUSE, self.client.publish(subject.clone(), payload.into()));
            if !matches!(sent, Some(Ok(()))) {
                tracing::debug!("a message on {subject} was not sent");
            }
        }
    }

    /// Repeats `attempt` until it works or `stop` is cancelled. It waits for as long as the server is down,
    /// and for a cluster's election, but gives up on a server that is up and keeps failing.
    pub(super) fn retry<T>(&self, stop: &Cancel, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        const MOST_FAILURES: u32 = 6;
        const MOST_DENIALS: u32 = 2;
        let (mut failures, mut denials, mut failing_since) = (0, 0, Instant::now());
        loop {
            let began = Instant::now();
            let mut error = match self.is_up().then(&mut attempt) {
                Some(Ok(value)) => return Ok(value),
                Some(Err(error)) => error,
                None => Error::host(format!("{} is out of reach", self.name)),
            };
            if let Some(denial) = self.denials.first_since(began) {
                denials += 1;
                error = denial;
            }
            failures = if self.is_up() { failures + 1 } else { 0 };
            if failures <= 1 {
                failing_since = Instant::now();
            }
            let may_be_electing = is_cluster(&self.client) && failing_since.elapsed() < ELECTION_TIME;
            let is_hopeless = denials >= MOST_DENIALS || (failures >= MOST_FAILURES && !may_be_electing);
            if is_hopeless || stop.sleep(PAUSE) {
                return Err(error);
            }
            if let Err(error) = self.recreate_streams() {
                tracing::warn!("the streams could not be made again: {error}");
            }
        }
    }

    /// Makes the streams again, for a server that has come back without them.
    pub(super) fn recreate_streams(&self) -> Result<()> {
        if !self.is_up() {
            return Ok(());
        }
        let began = Instant::now();
        let opened = self.run(streams::open(&self.jetstream, is_cluster(&self.client)));
        opened
            .map(drop)
            .map_err(|error| self.denials.first_since(began).unwrap_or(error.into_error(&self.name)))
    }
}

fn is_cluster(client: &Client) -> bool {
    client.server_info().cluster.is_some()
}

/// Whether a connection failed in TLS. A certificate that either side refuses may come as an I/O error.
fn is_tls_failure(error: &ConnectError) -> bool {
    let io_error = error.source().and_then(|source| source.downcast_ref::<io::Error>());
    let cause = io_error.and_then(io::Error::get_ref);
    error.kind() == ConnectErrorKind::Tls
        || cause.is_some_and(|cause| cause.is::<async_nats::rustls::Error>())
}

/// One request to the server, which fails if it takes too long.
pub(super) async fn with_timeout<T, E: Display>(
    request: impl IntoFuture<Output = Result<T, E>>,
) -> Result<T> {
    match tokio::time::timeout(REQUEST_TIMEOUT, request).await {
        Ok(reply) => reply.map_err(|error| Error::host(format!("the NATS server failed: {error}"))),
        Err(_) => Err(Error::host("the NATS server did not answer in time")),
    }
}
