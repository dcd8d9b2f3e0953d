//! Keeping an eye on a preset's agent while it runs: what it has spent, and whether it has stalled.

use std::{
    thread,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use rustix::process::Signal;

use super::{phase::Launch, usage_file};
use crate::{
    Cancel, Context, Result,
    base::{awake::AwakeClock, log::OrLog},
    host::gateway::Activity,
};

const INTERVAL: Duration = Duration::from_millis(100);
/// While an agent is active, its usage file is written at least this often, to show that.
const SIGN_OF_LIFE: Duration = Duration::from_secs(5);

impl Launch<'_> {
    /// Runs `agent`. Meanwhile it tells the observer what is spent, and sets `stop` if `activity` shows a stall.
    pub(super) fn watching<T>(
        &self,
        activity: &Activity,
        stop: &Cancel,
        agent: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let has_ended = StopOnDrop(Cancel::new()?);
        let signal = has_ended.0.clone();
        activity.heard();
        thread::scope(|scope| {
            let watch = move || self.watch(activity, stop, &signal);
            thread::Builder::new().spawn_scoped(scope, watch).cannot("start a thread")?;
            let _has_ended = has_ended;
            agent()
        })
    }

    fn watch(&self, activity: &Activity, stop: &Cancel, has_ended: &Cancel) {
        let task = &self.order.job.record;
        let stall_timeout = task.stall_timeout_ms.map(Duration::from_millis);
        let mut deadline =
            Timestamp::now().saturating_add(Duration::from_millis(task.timeout_ms)).unwrap_or(Timestamp::MAX);
        let mut shown = self.budget.spent();
        let mut noted_at = Instant::now();
        let mut clock = AwakeClock::start();
        loop {
            let is_over = has_ended.sleep(INTERVAL);
            let away = clock.tick();
            activity.excuse(away);
            deadline = deadline.saturating_add(away).unwrap_or(Timestamp::MAX);
            let spent = self.budget.spent();
            let has_been_active = noted_at.elapsed() > SIGN_OF_LIFE.max(activity.silence());
            if spent != shown || has_been_active {
                shown = spent;
                noted_at = Instant::now();
                usage_file::append(&self.runner.store, self.order.ticket.run_id, spent)
                    .or_log("note what a run has spent");
                self.observer.spent(spent);
            }
            if is_over {
                return;
            }
            // A person at a terminal may take any time.
            if !self.order.job.is_interactive
                && stop.signal().is_none()
                && activity.is_hopeless(stall_timeout, deadline)
            {
                stop.cancel(Signal::TERM);
            }
        }
    }
}

/// Ends the watch however the agent's thread is left, so that a panic there does not wait for ever.
struct StopOnDrop(Cancel);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.cancel(Signal::TERM);
    }
}
