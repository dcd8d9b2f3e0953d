//! A clock that stands still while this process does, as after Ctrl-Z or on a host that sleeps.

use std::time::{Duration, Instant};

/// Whoever owns the clock reads it several times in this span, so a longer gap means that it could not.
const LONGEST_GAP: Duration = Duration::from_millis(500);

pub(crate) struct AwakeClock {
    last_read: Instant,
    elapsed: Duration,
}

impl AwakeClock {
    pub(crate) fn start() -> Self {
        Self { last_read: Instant::now(), elapsed: Duration::ZERO }
    }

    /// Moves the clock on, and gives the time that it has left out since the last call.
    pub(crate) fn tick(&mut self) -> Duration {
        let now = Instant::now();
        let gap = now - std::mem::replace(&mut self.last_read, now);
        self.elapsed += gap.min(LONGEST_GAP);
        gap.saturating_sub(LONGEST_GAP)
    }

    pub(crate) fn elapsed(&self) -> Duration {
        self.elapsed
    }
}
