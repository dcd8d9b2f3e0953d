//! Asking the workers, while a run waits, whether anything is going wrong for them.
//!
//! The replies are not signed. They decide only what the user is told.

use std::{
    sync::PoisonError,
    time::{Duration, Instant},
};

use async_nats::Subscriber;
use futures_util::{FutureExt, StreamExt};

use super::Dispatch;
use crate::{
    Error, Result,
    services::remote::{
        link::{Link, subject},
        wire::Presence,
    },
};

const INTERVAL: Duration = Duration::from_secs(2);
/// The most replies that are read at a time, so that a flood of them cannot hold up the run.
const MOST_READ: usize = 256;

pub(super) struct RollCall {
    inbox: String,
    replies: Subscriber,
    /// Up to when the server's refusals of this coordinator have been shown.
    denials_shown_until: Instant,
}

impl RollCall {
    pub(super) fn new(link: &Link) -> Result<Self> {
        let inbox = link.client.new_inbox();
        let replies = link.request(link.client.subscribe(inbox.clone()))?;
        Ok(Self { inbox, replies, denials_shown_until: link.opened_at })
    }
}

impl Dispatch<'_> {
    /// Shows what the workers have reported, and asks again if it is time. The runs of a batch take turns to ask.
    pub(super) fn show_troubles(&mut self, call: &mut RollCall) -> Result<()> {
        let (remote, link) = (self.remote, &self.remote.link);
        let since = std::mem::replace(&mut call.denials_shown_until, Instant::now());
        for denial in link.denials.all_since(since) {
            self.show_trouble(denial);
        }

        for _ in 0..MOST_READ {
            let Some(reply) = call.replies.next().now_or_never().flatten() else { break };
            let Ok(worker) = serde_json::from_slice::<Presence>(&reply.payload) else { continue };
            if !worker.troubles.is_empty() && self.trusted()?.iter().any(|key| key.id() == worker.key) {
                let name = self.runner.store.describe_key(worker.key);
                worker.troubles.iter().rev().for_each(|trouble| self.show_trouble(trouble.of_worker(&name)));
            }
        }

        let mut last_call = remote.last_roll_call.lock().unwrap_or_else(PoisonError::into_inner);
        if last_call.elapsed() >= INTERVAL && link.is_up() {
            *last_call = Instant::now();
            drop(last_call);
            let ask =
                link.client.publish_with_reply(subject::discovery(remote.key), call.inbox.clone(), "".into());
            if let Err(error) = link.request(ask) {
                tracing::debug!("a roll call was not sent: {error}");
            }
        }
        Ok(())
    }

    fn show_trouble(&mut self, trouble: Error) {
        self.note(trouble.with_hint());
        *self.remote.last_trouble.lock().unwrap_or_else(PoisonError::into_inner) =
            Some((Instant::now(), trouble));
    }

    /// What was going wrong until just now, for any run of this process.
    pub(super) fn present_trouble(&self) -> Option<Error> {
        let last = self.remote.last_trouble.lock().unwrap_or_else(PoisonError::into_inner).clone();
        last.filter(|(when, _)| when.elapsed() < 5 * INTERVAL).map(|(_, trouble)| trouble)
    }
}
