//! What starts when. It is pure: the time comes in with each call.

use std::{collections::VecDeque, time::Duration};

use jiff::{Timestamp, tz::TimeZone};

use super::{schedule::Schedule, ticks::Loops};

/// A clock that is set back by more minutes than this was wrong, and what it showed is forgotten.
const LONGEST_SETBACK: i64 = 180;

pub(super) struct Now {
    /// The time of day, which may jump either way.
    pub(super) wall: Timestamp,
    pub(super) zone: TimeZone,
    /// The time since boot, which never goes back.
    pub(super) steady: Duration,
}

/// Entries are named by their place in the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Start(usize),
    /// It came due while it ran. This is said once for each run.
    Skip(usize),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Idle,
    Queued,
    Running { has_skipped: bool },
    Retired,
}

struct Slot {
    schedule: Option<Schedule>,
    state: State,
    /// The minute since 1970 in which its cron fields last fired.
    fired: Option<i64>,
    /// When its interval is next over, by the steady clock.
    next: Option<Duration>,
    /// Every loop that it has ticked.
    loops: Loops,
}

pub(super) struct Scheduler {
    slots: Vec<Slot>,
    /// What is due and waits for room, longest first.
    queue: VecDeque<usize>,
    room: usize,
}

impl Scheduler {
    pub(super) fn new(schedules: impl IntoIterator<Item = Option<Schedule>>, max_concurrent: usize) -> Self {
        let slot = |schedule: Option<Schedule>| {
            let state = if schedule.is_some() { State::Idle } else { State::Retired };
            Slot { schedule, state, fired: None, next: None, loops: Loops::new() }
        };
        Self {
            slots: schedules.into_iter().map(slot).collect(),
            queue: VecDeque::new(),
            room: max_concurrent,
        }
    }

    /// What to do now. Only the present counts, so nothing that fell between two calls is made up for.
    pub(super) fn advance(&mut self, now: &Now) -> Vec<Action> {
        let mut actions = Vec::new();
        for (index, slot) in self.slots.iter_mut().enumerate() {
            match (slot.comes_due(now), slot.state) {
                (true, State::Idle) => {
                    slot.state = State::Queued;
                    self.queue.push_back(index);
                }
                (true, State::Running { has_skipped: false }) => {
                    slot.state = State::Running { has_skipped: true };
                    actions.push(Action::Skip(index));
                }
                _ => {}
            }
        }
        while self.room > 0
            && let Some(index) = self.queue.pop_front()
        {
            self.room -= 1;
            self.slots[index].state = State::Running { has_skipped: false };
            actions.push(Action::Start(index));
        }
        actions
    }

    /// Records that what was started is over, and which loops it ticked. If that retires the entry, it
    /// gives all the entry's loops.
    pub(super) fn ended(&mut self, index: usize, ticked: Loops) -> Option<&Loops> {
        let slot = &mut self.slots[index];
        slot.loops.extend(ticked);
        let retires = !slot.loops.is_empty() && slot.loops.values().all(Option::is_some);
        slot.state = if retires { State::Retired } else { State::Idle };
        self.room += 1;
        retires.then_some(&slot.loops)
    }

    /// How long until something may come due, or `None` if nothing is left.
    pub(super) fn patience(&self, now: &Now) -> Option<Duration> {
        let to_the_minute =
            Duration::from_millis(60_000 - now.wall.as_millisecond().rem_euclid(60_000) as u64);
        let left = self.slots.iter().filter(|slot| slot.state != State::Retired);
        left.map(|slot| slot.next.map_or(to_the_minute, |next| next.saturating_sub(now.steady))).min()
    }
}

impl Slot {
    /// It is true once for each tick.
    fn comes_due(&mut self, now: &Now) -> bool {
        match self.schedule {
            Some(Schedule::Every(interval)) if self.next.is_none_or(|next| next <= now.steady) => {
                // A little lateness does not add up. After more, the rhythm starts again from now.
                let on_time = self.next.filter(|due| now.steady - *due < interval / 2);
                self.next = Some(on_time.unwrap_or(now.steady) + interval);
                true
            }
            Some(Schedule::Cron(cron)) => {
                let minute = now.wall.as_second().div_euclid(60);
                // Even a setback of a second can lead into the minute before.
                let memory = if cron.is_fixed { LONGEST_SETBACK } else { 1 };
                let is_repeat = self.fired.is_some_and(|fired| (0..=memory).contains(&(fired - minute)));
                let fires = !is_repeat && cron.fires(minute, &now.zone);
                if fires {
                    self.fired = Some(minute);
                }
                fires
            }
            _ => false,
        }
    }
}
