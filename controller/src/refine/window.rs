//! When a project is idle, from its agents' prompts and stops. Nothing here reads or writes anything.

use serde::{Deserialize, Serialize};

/// A session that was interrupted never stops, so the oldest are forgotten.
const MOST_SESSIONS: usize = 64;

/// What a hook reports of one of an agent's sessions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A turn begins. It is `direct` if the user asked for it, and a loop did not.
    Prompt { direct: bool },
    /// The gate refused a stop, and so began a turn.
    SentBack,
    /// A turn ends. It was `resumed` if a stop hook began it.
    Stop { resumed: bool },
}

/// The time from one prompt, or refused stop, to the next.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Window {
    /// The sessions that are answering the user.
    answering: Vec<String>,
    pub(super) has_had_scan: bool,
}

impl Window {
    /// Says whether a scan starts now. None does while something else is `busy`.
    pub(super) fn on_event(&mut self, session: &str, event: Event, busy: bool) -> bool {
        let was_direct = self.answering.iter().any(|known| known == session);
        self.answering.retain(|known| known != session);
        let Event::Stop { resumed } = event else {
            if event == (Event::Prompt { direct: true }) {
                self.answering.insert(0, session.to_owned());
                self.answering.truncate(MOST_SESSIONS);
            }
            self.has_had_scan = false;
            return false;
        };
        let starts = (resumed || !was_direct) && !busy && !self.has_had_scan;
        self.has_had_scan |= starts;
        starts
    }
}

#[cfg(test)]
mod tests {
    use super::{Event::*, *};

    const ASKED: Event = Prompt { direct: true };
    const STOP: Event = Stop { resumed: false };

    #[test]
    fn every_short_history_scans_exactly_when_it_is_idle() {
        let events = [ASKED, Prompt { direct: false }, SentBack, STOP, Stop { resumed: true }];
        let steps: Vec<_> = ["a", "b"]
            .into_iter()
            .flat_map(|session| events.map(|event| (session, event)))
            .flat_map(|(session, event)| [false, true].map(|busy| (session, event, busy)))
            .collect();
        for number in 0..steps.len().pow(4) {
            let (mut window, mut history) = (Window::default(), Vec::<(&str, Event, bool)>::new());
            for place in 0..4 {
                let (session, event, busy) = steps[number / steps.len().pow(place) % steps.len()];
                let is_stop = |event| matches!(event, Stop { .. });
                let had = history.iter().rev().take_while(|past| is_stop(past.1)).any(|past| past.2);
                let began = history.iter().rfind(|past| past.0 == session).map(|past| past.1);
                let answers = event == STOP && began == Some(ASKED);
                let started = window.on_event(session, event, busy);
                assert_eq!(started, is_stop(event) && !answers && !busy && !had, "{history:?} {event:?}");
                history.push((session, event, started));
            }
        }
    }

    #[test]
    fn sessions_that_never_stop_do_not_pile_up() {
        let mut window = Window::default();
        assert!((0..200).all(|session| !window.on_event(&session.to_string(), ASKED, false)));
        assert_eq!(window.answering.len(), MOST_SESSIONS);
        assert!(!window.on_event("199", STOP, false));
    }
}
