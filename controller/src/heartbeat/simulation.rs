//! The scheduler on virtual time.

use std::time::Duration;

use jiff::{SignedDuration, tz::TimeZone};
use terrarium_receipt::Ending;

use super::{
    Loops,
    schedule::Schedule,
    scheduler::{Action, Now, Scheduler},
};

/// In 2027 its clocks go from 02:00 to 03:00 on 28 March, and from 03:00 to 02:00 on 31 October.
const ZONE: &str = "CET-1CEST,M3.5.0,M10.5.0/3";
const HOUR: u64 = 3600;

struct World {
    scheduler: Scheduler,
    now: Now,
    seed: u64,
}

impl World {
    fn new(schedules: &[&str], most: usize, start: &str, seed: u64) -> Self {
        let schedules = schedules.iter().map(|text| Some(Schedule::parse(text, &mut |_| {}).unwrap()));
        let zone = TimeZone::posix(ZONE).unwrap();
        let wall = zone.to_timestamp(start.parse().unwrap()).unwrap();
        Self {
            scheduler: Scheduler::new(schedules, most),
            now: Now { wall, zone, steady: Duration::ZERO },
            seed,
        }
    }

    fn below(&mut self, bound: u64) -> u64 {
        self.seed = self.seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.seed >> 33) % bound
    }

    fn set_clock(&mut self, by_seconds: i64) {
        self.now.wall += SignedDuration::from_secs(by_seconds);
    }

    /// Time passes, and the scheduler is not asked.
    fn pass(&mut self, time: Duration) {
        self.now.wall += time;
        self.now.steady += time;
    }

    /// Sleeps as long as the scheduler allows, or less, and may wake a little late.
    fn sleep(&mut self) {
        let early = Duration::from_millis(self.below(90_000));
        let late = Duration::from_millis(self.below(200));
        self.pass(self.scheduler.patience(&self.now).unwrap().min(early) + late);
    }

    /// Watches commands that end at once, and gives the local times at which they started.
    fn watch(&mut self, seconds: u64) -> Vec<String> {
        let (end, mut starts) = (self.now.steady + Duration::from_secs(seconds), Vec::new());
        while self.now.steady < end {
            for action in self.scheduler.advance(&self.now) {
                let Action::Start(index) = action else { panic!("{action:?}") };
                starts.push(self.now.zone.to_datetime(self.now.wall).strftime("%H:%M").to_string());
                assert!(self.scheduler.ended(index, Loops::new()).is_none());
            }
            self.sleep();
        }
        starts
    }
}

fn each_seed(schedule: &str, start: &str, check: impl Fn(&mut World)) {
    (0..20).for_each(|seed| check(&mut World::new(&[schedule], 8, start, seed)));
}

#[test]
fn a_time_of_day_that_spring_skips_runs_once_right_after() {
    for (schedule, wanted) in [
        ("30 2 * * *", &["03:00"][..]),
        ("0,30 1-3 * * *", &["01:00", "01:30", "03:00", "03:30"]),
        ("30 2 * * 1", &[]),
        ("30 * * * *", &["01:30", "03:30", "04:30"]),
    ] {
        each_seed(schedule, "2027-03-28T00:45", |world| assert_eq!(world.watch(3 * HOUR), wanted));
    }
}

#[test]
fn a_time_of_day_that_autumn_repeats_runs_once_and_a_rhythm_goes_on() {
    for (schedule, wanted) in [
        ("30 2 * * *", &["02:30"][..]),
        ("0 2,3 * * *", &["02:00", "03:00"]),
        ("30 * * * *", &["02:30", "02:30", "03:30"]),
        ("every 1h", &["01:45", "02:45", "02:45"]),
    ] {
        each_seed(schedule, "2027-10-31T01:45", |world| assert_eq!(world.watch(3 * HOUR - 60), wanted));
    }
    each_seed("30 2 * * *", "2027-10-31T01:45", |world| {
        world.pass(Duration::from_secs(HOUR + 1800));
        assert!(world.watch(HOUR).is_empty(), "a watch that starts in the repeated hour");
    });
}

#[test]
fn what_a_suspend_missed_is_not_replayed() {
    for (schedule, wanted) in
        [("*/10 * * * *", &["17:10"][..]), ("0 12 * * *", &[]), ("every 10m", &["17:05", "17:15"])]
    {
        each_seed(schedule, "2027-06-01T09:00", |world| {
            world.watch(120);
            world.pass(Duration::from_secs(8 * HOUR + 300) - world.now.steady);
            assert_eq!(world.watch(720), wanted);
        });
    }
}

#[test]
fn a_clock_that_is_set_repeats_no_time_of_day_and_stalls_no_rhythm() {
    for (schedule, jump, runs) in [
        ("5 9 * * *", -600, 0),
        ("5 9 * * *", -86_400 - 600, 1),
        ("0 10 * * *", 7200, 0),
        ("*/5 * * * *", -3600, 2),
        ("every 5m", -3600, 2),
        ("every 5m", 86_400, 2),
    ] {
        each_seed(schedule, "2027-06-01T09:01", |world| {
            world.watch(660);
            world.set_clock(jump);
            assert_eq!(world.watch(600).len(), runs, "{schedule} after {jump}s");
        });
    }
    each_seed("* * * * *", "2027-06-01T09:00", |world| {
        assert_eq!(world.watch(1), ["09:00"]);
        world.set_clock(-2 - world.now.steady.as_secs() as i64);
        assert_eq!(world.watch(90), ["09:01"]);
    });
}

#[test]
fn lateness_does_not_add_up() {
    each_seed("every 2s", "2027-06-01T09:00", |world| assert_eq!(world.watch(1001).len(), 501));
}

#[test]
fn nothing_overlaps_exceeds_the_limit_or_starves() {
    let schedules = ["every 7s", "every 30s", "* * * * *", "*/2 * * * *", "every 1s"];
    for seed in 0..200 {
        let most = 1 + seed as usize % schedules.len();
        let mut world = World::new(&schedules, most, "2027-10-31T02:50", seed);
        let (mut running, mut starts, mut fullest) = (Vec::new(), [0; 5], 0);
        for _ in 0..1500 {
            for action in world.scheduler.advance(&world.now) {
                match action {
                    Action::Skip(index) => assert!(running.contains(&index), "seed {seed}"),
                    Action::Start(index) => {
                        assert!(!running.contains(&index), "seed {seed}");
                        running.push(index);
                        starts[index] += 1;
                    }
                }
            }
            fullest = fullest.max(running.len());
            let (luck, amount) = (world.below(100), world.below(2 * HOUR));
            match luck {
                0 => world.pass(Duration::from_secs(amount)),
                1 => world.set_clock(amount as i64 - HOUR as i64),
                2..30 if !running.is_empty() => {
                    world.scheduler.ended(running.swap_remove(amount as usize % running.len()), Loops::new());
                }
                _ => world.sleep(),
            }
        }
        assert!(
            fullest == most && starts.iter().all(|count| *count > 3),
            "seed {seed}: {fullest}, {starts:?}"
        );
    }
}

#[test]
fn what_waits_for_room_starts_in_its_turn_and_only_once() {
    let mut world = World::new(&["every 1s", "0 9 * * *"], 1, "2027-06-01T09:00", 0);
    assert_eq!(world.scheduler.advance(&world.now), [Action::Start(0)]);
    for wanted in [&[Action::Skip(0)][..], &[]] {
        world.pass(Duration::from_secs(90));
        assert_eq!(world.scheduler.advance(&world.now), wanted);
    }
    for (ended, next) in [(0, 1), (1, 0), (0, 0)] {
        world.scheduler.ended(ended, Loops::new());
        world.pass(Duration::from_secs(1));
        assert_eq!(world.scheduler.advance(&world.now), [Action::Start(next)]);
    }
}

#[test]
fn an_entry_retires_once_every_loop_that_it_has_ticked_has_ended() {
    let mut world = World::new(&["every 1s"], 1, "2027-06-01T09:00", 0);
    let (met, spent) = (Some(Ending::GateMet), Some(Ending::Budget));
    for (ticked, retires) in [
        (&[][..], false),
        (&[("a", None), ("b", None)], false),
        (&[("a", met)], false),
        (&[("b", spent)], true),
    ] {
        assert_eq!(world.scheduler.advance(&world.now), [Action::Start(0)]);
        let ticked = ticked.iter().map(|(contract, ending)| ((*contract).to_owned(), *ending)).collect();
        assert_eq!(world.scheduler.ended(0, ticked).is_some(), retires);
        world.pass(Duration::from_secs(1));
    }
    assert!(world.scheduler.advance(&world.now).is_empty() && world.scheduler.patience(&world.now).is_none());
}
