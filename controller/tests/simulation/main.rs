//! The machine on virtual time, against seeded schedules of workers, crashes, bad receipts and API faults.
//!
//! Every receipt is signed, and read by the real verifier. `SEED=n` runs one schedule and shows it.

mod api;
mod cases;
mod groups;
mod joins;
mod oracle;
mod schedule;
mod world;

use std::{collections::BTreeMap, panic, thread};

const SCHEDULES: u64 = 10_000;
const THREADS: u64 = 4;

/// How often each thing happened.
type Tally = BTreeMap<&'static str, u64>;

/// What must have come up, so that the schedules are known to reach it.
const REACHED: &str = "goal steps backlog watch crash resume late repeated foreign forged tampered misdirected \
    reproved rechecked draft ticked-off gate-met no-progress budget stopped blocked untrusted error \
    setup-failed could-not-start proof limit-exceeded protected-path failed-first-on-a-retry \
    rate-limited unavailable unreachable stalled account-exhausted cost tokens crash-in-a-wait met-after-a-wait";

fn play(seeds: impl Iterator<Item = u64>) -> Tally {
    let (keys, mut tally) = (world::Keys::new(), Tally::new());
    for seed in seeds {
        let played = panic::catch_unwind(panic::AssertUnwindSafe(|| schedule::play(seed, &keys, &mut tally)));
        assert!(played.is_ok(), "to see this schedule, set SEED={seed}");
    }
    tally
}

#[test]
fn no_schedule_advances_on_a_bad_receipt_or_twice_on_one() {
    if let Ok(seed) = std::env::var("SEED") {
        play([seed.parse().unwrap()].into_iter());
        return;
    }
    let share = |first| thread::spawn(move || play((first..SCHEDULES).step_by(THREADS as usize)));
    let mut tally = Tally::new();
    for thread in (0..THREADS).map(share).collect::<Vec<_>>() {
        thread.join().unwrap().into_iter().for_each(|(name, n)| *tally.entry(name).or_default() += n);
    }
    println!("{tally:?}");
    for name in REACHED.split_whitespace() {
        assert!(tally.get(name).is_some_and(|n| *n >= 50), "`{name}` hardly came up: {tally:?}");
    }
}
