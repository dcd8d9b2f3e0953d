//! What has lately gone wrong on a worker, for its log and for its replies to roll calls.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use terrarium_receipt::Digest;

use super::wire::Trouble;

/// A trouble that has not come again for this long is taken to be over.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(20);
/// The most that one reply names.
const MOST_TOLD: usize = 5;

/// Which coordinators a trouble concerns.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scope {
    Everyone,
    /// The queue of this key. It is over once that has been read.
    Queue(Digest),
    /// One order of this key.
    Order(Digest),
}

struct Entry {
    scope: Scope,
    trouble: Trouble,
    last_seen: Instant,
}

#[derive(Default)]
pub(super) struct Troubles(Mutex<Vec<Entry>>);

impl Troubles {
    fn current(&self) -> MutexGuard<'_, Vec<Entry>> {
        let mut entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        entries.retain(|entry| entry.last_seen.elapsed() < FORGOTTEN_AFTER);
        entries
    }

    /// Notes a trouble, and says whether it is news.
    pub(super) fn add(&self, scope: Scope, trouble: Trouble) -> bool {
        let mut entries = self.current();
        let known = entries.iter().position(|entry| entry.scope == scope && entry.trouble == trouble);
        if let Some(at) = known {
            entries.remove(at);
        }
        entries.push(Entry { scope, trouble, last_seen: Instant::now() });
        known.is_none()
    }

    /// Notes that the queue of `key` has been read, and says whether that is news.
    pub(super) fn clear_queue(&self, key: Digest) -> bool {
        let mut entries = self.current();
        let is_news = entries.iter().any(|entry| entry.scope == Scope::Queue(key));
        // A denial that kept it from the queue was told to everyone. One that still holds will be told again.
        entries
            .retain(|entry| entry.scope != Scope::Queue(key) && !(is_news && entry.scope == Scope::Everyone));
        is_news
    }

    /// What concerns the coordinator with `key`: first what stops its orders, then the newest.
    pub(super) fn concerning(&self, key: Digest) -> Vec<Trouble> {
        let scopes = [Scope::Everyone, Scope::Queue(key), Scope::Order(key)];
        let entries = self.current();
        let concerning = entries.iter().rev().filter(|entry| scopes.contains(&entry.scope));
        let mut troubles: Vec<_> = concerning.map(|entry| entry.trouble.clone()).collect();
        troubles.sort_by_key(|trouble| !trouble.stops_orders);
        troubles.truncate(MOST_TOLD);
        troubles
    }
}
