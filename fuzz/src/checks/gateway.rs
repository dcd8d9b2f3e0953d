//! What passes between an agent and its API.

use hyper::{
    HeaderMap, StatusCode,
    header::{HeaderName, HeaderValue},
};
use jiff::Timestamp;
use terrarium_receipt::record::Usage;

use super::{
    fault,
    meter::{Count, Meter, Tariff},
    no_proxy,
    reply::ReplyReader,
    request::Asked,
};
use crate::{
    base::budget::{Budget, Caps},
    checks::input::Files,
};

/// The files are `path`, `request`, `no_proxy`, `headers`, and any number of `reply`.
///
/// A request that is let through is JSON. How a reply is cut into pieces does not matter.
pub fn gateway(data: &[u8]) {
    let files = Files::of(data);
    let _ = no_proxy::for_port(&files.text("no_proxy"), 443);
    for body in files.named("request").filter(|body| !body.is_empty()) {
        if Asked::read(&files.text("path"), body).outside.is_none() {
            serde_json::from_slice::<serde::de::IgnoredAny>(body).unwrap();
        }
    }

    let header = |line: &str| {
        let (name, value) = line.split_once(':')?;
        Some((name.parse::<HeaderName>().ok()?, value.parse::<HeaderValue>().ok()?))
    };
    let headers: HeaderMap = files.text("headers").lines().filter_map(header).take(100).collect();
    let now = Timestamp::UNIX_EPOCH;
    let faults = [StatusCode::OK, StatusCode::BAD_REQUEST, StatusCode::TOO_MANY_REQUESTS]
        .map(|status| (status, fault::of_head(status, &headers, now)));

    let budget = Budget::new(Caps::new(Some(1_000_000), Some(1_000_000)), Usage::default());
    let meter = Meter::new(Tariff::default(), vec![budget]);
    for body in files.named("reply") {
        let read = |size: usize| {
            let mut reader = ReplyReader::default();
            body.chunks(size).for_each(|piece| reader.feed(piece));
            reader.finish();
            reader.reply
        };
        let reply = read(usize::MAX);
        assert_eq!(read(1 + data.len() % 16), reply);
        for (status, of_head) in faults {
            let _ = reply.error.as_ref().map(|error| fault::of_error(error, status, of_head, now));
        }
        match reply.tokens {
            Some(tokens) => _ = meter.count(&reply, tokens, Count::default()),
            None => meter.count_nothing(),
        }
        let _ = (meter.admits(), meter.final_refusal());
    }
}
