//! A sandbox's one way out: an HTTP proxy for the allowed hosts, and an endpoint for the agent's API.
//!
//! Both are served on one loopback port. The child calls that endpoint with a token that is good for this
//! run only; the real key is added here, outside the sandbox. Every reply passes through here too,
//! so this is where tokens and turns are counted, caps are enforced and the API's faults are seen. A request
//! for a tool that the provider runs is refused here.

mod activity;
mod addresses;
mod api;
mod dial;
mod exchange;
mod fault;
mod forward;
mod meter;
mod no_proxy;
mod reply;
mod request;
mod serve;
#[cfg(test)]
mod tests;
mod trust;
mod upstream;

use std::{
    collections::BTreeSet,
    net::TcpListener,
    sync::{Arc, Mutex, PoisonError},
    thread::{self, JoinHandle},
};

pub(crate) use activity::Activity;
pub(crate) use api::Api;
pub(crate) use meter::{Meter, Refusal, Tariff};
use terrarium_policies::{Host, HostRule};
use tokio::sync::oneshot;
pub(crate) use upstream::Upstream;

use crate::{Context, Result};

/// A child chooses the names that it asks for, so only so many are recorded.
const MOST_RECORDED: usize = 100;

/// What one sandbox may reach.
pub(crate) struct Allowed {
    pub(crate) hosts: Vec<HostRule>,
    pub(crate) api: Option<Api>,
    /// Listeners inside the sandbox, whose connections go on to the same port of the host's loopback.
    pub(crate) forwarded: Vec<TcpListener>,
}

/// What a sandbox asked for, as `host:port`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Traffic {
    pub(crate) reached: BTreeSet<String>,
    pub(crate) refused: BTreeSet<String>,
    /// Whether the API turned the real key down.
    pub(crate) key_was_rejected: bool,
    /// What the requests that were refused wanted the provider to do.
    pub(crate) refused_tools: BTreeSet<String>,
    /// The first model that the API said was answering.
    pub(crate) model: Option<String>,
}

/// What all the connections of one gateway share.
struct Shared {
    allowed: Allowed,
    port: u16,
    dialler: dial::Dialler,
    traffic: Mutex<Traffic>,
    /// Is called when the key is turned down, or a cap is used up, so that no agent goes on retrying.
    give_up: Box<dyn Fn() + Send + Sync>,
}

impl Shared {
    fn traffic(&self) -> std::sync::MutexGuard<'_, Traffic> {
        self.traffic.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn record_refused_tool(&self, name: String) {
        let mut traffic = self.traffic();
        if traffic.refused_tools.len() < MOST_RECORDED {
            traffic.refused_tools.insert(name);
        }
    }

    fn record(&self, reached: bool, host: &str, port: u16) {
        let mut traffic = self.traffic();
        let list = if reached { &mut traffic.reached } else { &mut traffic.refused };
        if list.len() < MOST_RECORDED {
            list.insert(format!("{}:{port}", host.chars().take(253).collect::<String>()));
        }
    }
}

/// It serves until it is stopped or dropped. Then every connection closes, and the token is dead.
pub(crate) struct Gateway {
    shared: Arc<Shared>,
    running: oneshot::Sender<()>,
    thread: JoinHandle<()>,
}

impl Gateway {
    /// Serves on `listener`, through the proxy that `host`'s own variables name, if any.
    pub(crate) fn start(
        listener: TcpListener,
        allowed: Allowed,
        host: &Host,
        give_up: impl Fn() + Send + Sync + 'static,
    ) -> Result<Self> {
        Self::with_dialler(listener, allowed, dial::Dialler::new(host), Box::new(give_up))
    }

    fn with_dialler(
        listener: TcpListener,
        mut allowed: Allowed,
        dialler: dial::Dialler,
        give_up: Box<dyn Fn() + Send + Sync>,
    ) -> Result<Self> {
        let start = || -> std::io::Result<Self> {
            let port = listener.local_addr()?.port();
            let forwarded = std::mem::take(&mut allowed.forwarded);
            let shared = Arc::new(Shared { allowed, port, dialler, traffic: Mutex::default(), give_up });
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let adopt = |listener: TcpListener| {
                listener.set_nonblocking(true)?;
                runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })
            };
            let listener = adopt(listener)?;
            forward::start(&runtime, forwarded.into_iter().map(adopt).collect::<Result<_, _>>()?);
            let (running, stopped) = oneshot::channel();
            runtime.spawn(serve::accept(listener, shared.clone()));
            let thread = thread::Builder::new().spawn(move || {
                let _ = runtime.block_on(stopped);
                // A name that is still being resolved is not waited for.
                runtime.shutdown_background();
            })?;
            Ok(Self { shared, running, thread })
        };
        start().cannot("start the proxy")
    }

    /// Its port on the sandbox's 127.0.0.1.
    pub(crate) fn port(&self) -> u16 {
        self.shared.port
    }

    pub(crate) fn stop(self) -> Traffic {
        drop(self.running);
        if self.thread.join().is_err() {
            tracing::warn!("the gateway's thread panicked");
        }
        self.shared.traffic().clone()
    }
}
