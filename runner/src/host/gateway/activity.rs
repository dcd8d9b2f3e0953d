//! Whether an agent and its API are getting on: the last fault, and how long all has been silent.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use terrarium_receipt::record::{ApiFault, ApiFaultKind};

/// How long an agent may sleep on a limit that will not reset before its own time is up.
/// In that time it may turn to another model.
const GRACE_FOR_A_HOPELESS_WAIT: Duration = Duration::from_secs(10);

/// The gateway and the reader of the agent's output both write to this.
#[derive(Debug)]
pub(crate) struct Activity(Mutex<State>);

#[derive(Debug)]
struct State {
    last_heard: Instant,
    requests_in_flight: usize,
    /// Whether a reply has called a tool since the agent last showed that all its tools had ended. A new request
    /// shows nothing, as it may be a subagent's.
    tool_was_called: bool,
    /// Whether the agent's own events show a tool call that has not ended.
    agent_runs_a_tool: bool,
    /// The fault that the API has not got over, and when it was seen.
    fault: Option<(ApiFault, Instant)>,
}

impl Default for Activity {
    fn default() -> Self {
        Self(Mutex::new(State {
            last_heard: Instant::now(),
            requests_in_flight: 0,
            tool_was_called: false,
            agent_runs_a_tool: false,
            fault: None,
        }))
    }
}

impl Activity {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Notes that something came from the agent or from the API.
    pub(crate) fn heard(&self) {
        self.state().last_heard = Instant::now();
    }

    /// Takes a `time` in which the runner could hear nothing out of the silence.
    pub(crate) fn excuse(&self, time: Duration) {
        let mut state = self.state();
        state.last_heard = (state.last_heard + time).min(Instant::now());
    }

    pub(crate) fn silence(&self) -> Duration {
        self.state().last_heard.elapsed()
    }

    pub(super) fn tool_was_called(&self) {
        self.state().tool_was_called = true;
    }

    /// Notes that the agent has said that a tool call began or ended, and whether any is now running.
    pub(crate) fn on_tool_event(&self, runs_a_tool: bool) {
        let mut state = self.state();
        state.agent_runs_a_tool = runs_a_tool;
        state.tool_was_called &= runs_a_tool;
    }

    pub(super) fn request_began(&self) {
        let mut state = self.state();
        state.last_heard = Instant::now();
        state.requests_in_flight += 1;
    }

    pub(super) fn request_ended(&self) {
        let mut state = self.state();
        state.last_heard = Instant::now();
        state.requests_in_flight = state.requests_in_flight.saturating_sub(1);
    }

    /// Notes a fault. An exhausted account is final, and no later fault takes its place.
    pub(super) fn failed(&self, fault: ApiFault) {
        let mut state = self.state();
        state.tool_was_called = false;
        if state.fault.is_none_or(|(old, _)| old.is_temporary()) {
            state.fault = Some((fault, Instant::now()));
        }
    }

    /// Notes that the API dealt with a request. One that `began` before the fault shows no recovery.
    pub(super) fn served(&self, began: Instant) {
        self.state().fault.take_if(|(fault, seen)| fault.is_temporary() && *seen <= began);
    }

    pub(crate) fn fault(&self) -> Option<ApiFault> {
        self.state().fault.map(|(fault, _)| fault)
    }

    /// Whether the agent is to be stopped, for an exhausted account or for its silence. A silence becomes the
    /// fault, unless the agent was only sleeping on another.
    ///
    /// `deadline` is when its own time is up.
    pub(crate) fn is_hopeless(&self, stall_timeout: Option<Duration>, deadline: Timestamp) -> bool {
        let mut state = self.state();
        if state.fault.is_some_and(|(fault, _)| !fault.is_temporary()) {
            return true;
        }
        let runs_a_tool = state.agent_runs_a_tool || state.tool_was_called;
        let is_idle = state.requests_in_flight == 0;
        if is_idle && runs_a_tool {
            return false;
        }
        let silence = state.last_heard.elapsed();
        let resets_too_late =
            state.fault.and_then(|(fault, _)| fault.resets_at).is_some_and(|time| time > deadline);
        let waits_in_vain = is_idle && resets_too_late && silence >= GRACE_FOR_A_HOPELESS_WAIT;
        let has_stalled = waits_in_vain || stall_timeout.is_some_and(|most| silence >= most);
        if has_stalled && !(is_idle && state.fault.is_some()) {
            state.fault = Some((ApiFault::new(ApiFaultKind::Stalled), Instant::now()));
        }
        has_stalled
    }
}
