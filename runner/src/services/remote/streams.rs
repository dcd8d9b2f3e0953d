//! Opening the three streams, and making those that the server lacks.

use std::{error::Error as _, time::Duration};

use async_nats::jetstream::{
    self, ErrorCode,
    context::{CreateStreamError, CreateStreamErrorKind},
    object_store::{self, ObjectStore},
    stream::{self, RetentionPolicy, Stream},
};

use super::link::subject;
use crate::Error;

/// An order's blobs may be a day older than it, and must outlast its deadline.
const KEPT_FOR: Duration = Duration::from_secs(3 * 24 * 60 * 60);
pub(super) const BUCKET: &str = "TERRARIUM_BLOBS";
/// With so many copies in a cluster, a stream outlives the loss of any one server.
const REPLICAS: usize = 3;

pub(super) struct Streams {
    pub(super) orders: Stream,
    pub(super) answers: Stream,
    pub(super) blobs: ObjectStore,
}

/// Why a stream cannot be used.
pub(super) enum StreamError {
    /// JetStream gave no answer. It is off, or its cluster is choosing a leader.
    Unavailable(String),
    /// The server will not make the stream with this name.
    Refused(String, jetstream::Error),
}

impl StreamError {
    fn of(stream: &str, error: &CreateStreamError) -> Self {
        const UNAVAILABLE: usize = 503;
        match error.kind() {
            CreateStreamErrorKind::JetStream(refusal) if refusal.code() != UNAVAILABLE => {
                Self::Refused(stream.to_owned(), refusal)
            }
            _ => Self::Unavailable(error.to_string()),
        }
    }

    /// Whether a cluster has too few servers for the copies that were asked for.
    fn is_for_lack_of_servers(&self) -> bool {
        let codes = [ErrorCode::CLUSTER_NO_PEERS, ErrorCode::INSUFFICIENT_RESOURCES];
        matches!(self, Self::Refused(_, refusal) if codes.contains(&refusal.error_code()))
    }

    pub(super) fn into_error(self, server: &str) -> Error {
        match self {
            Self::Unavailable(why) => Error::host(format!("cannot use JetStream on {server}: {why}"))
                .hint("start the server with -js, and let this account use JetStream"),
            Self::Refused(stream, why) => Error::host(format!("{server} refuses the stream {stream}: {why}"))
                .hint("lift that limit of the account, or make the streams yourself, as docs/remote.md lists them"),
        }
    }
}

/// A stream that exists is used as it is, so that an operator can choose its replicas or its size.
pub(super) async fn open(jetstream: &jetstream::Context, is_cluster: bool) -> Result<Streams, StreamError> {
    if is_cluster {
        match open_with(jetstream, REPLICAS).await {
            Err(error) if error.is_for_lack_of_servers() => {}
            opened => return opened,
        }
    }
    open_with(jetstream, 1).await
}

async fn open_with(jetstream: &jetstream::Context, num_replicas: usize) -> Result<Streams, StreamError> {
    let stream = async |name: &str, subject: String, retention| {
        let config = stream::Config {
            name: name.to_owned(),
            subjects: vec![subject],
            retention,
            max_age: KEPT_FOR,
            num_replicas,
            ..Default::default()
        };
        jetstream.get_or_create_stream(config).await.map_err(|error| StreamError::of(name, &error))
    };
    let orders = stream("TERRARIUM_ORDERS", subject::order("*", "*"), RetentionPolicy::WorkQueue).await?;
    let answers =
        stream("TERRARIUM_ANSWERS", subject::of_run("*", "*", "answer"), RetentionPolicy::Limits).await?;
    let blobs = open_bucket(jetstream, num_replicas).await?;
    Ok(Streams { orders, answers, blobs })
}

async fn open_bucket(
    jetstream: &jetstream::Context,
    num_replicas: usize,
) -> Result<ObjectStore, StreamError> {
    if let Ok(blobs) = jetstream.get_object_store(BUCKET).await {
        return Ok(blobs);
    }
    let config = object_store::Config {
        bucket: BUCKET.to_owned(),
        max_age: KEPT_FOR,
        num_replicas,
        ..Default::default()
    };
    jetstream.create_object_store(config).await.map_err(|error| {
        match error.source().and_then(|source| source.downcast_ref()) {
            Some(cause) => StreamError::of(&format!("OBJ_{BUCKET}"), cause),
            None => StreamError::Unavailable(error.to_string()),
        }
    })
}
