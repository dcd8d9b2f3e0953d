//! The driver: it tells the scheduler the time, and runs what that starts.

use std::{
    sync::mpsc::{self, Sender},
    thread::{self, Scope},
    time::Duration,
};

use jiff::{Timestamp, tz::TimeZone};
use rustix::time::{ClockId, clock_gettime};
use terrarium_policies::Host;
use terrarium_receipt::Ending;
use terrarium_runner::{Cancel, Context, Error, Result, run::Runner, store::Store, verify::Verifier};

use super::{
    Entry, Execution, Loops, LoopsFile, execute,
    scheduler::{Action, Now, Scheduler},
};
use crate::{
    driver::{Loop, LoopLease, Report},
    panics::catch_panic,
};

/// A sleep notices no signal, no suspend and no change of the clock, so it is kept short.
const LONGEST_SLEEP: Duration = Duration::from_millis(500);

/// What has become of an entry.
pub enum EntryEvent<'a> {
    Due,
    /// It was not started, as it is still running, here or in another process.
    Skipped,
    Ended(&'a Execution),
    /// It could not be started, and is tried again when it is next due.
    Failed(&'a Error),
    Retired(&'a Loops),
}

fn now() -> Now {
    let steady = Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default();
    Now { wall: Timestamp::now(), zone: TimeZone::system(), steady }
}

/// Runs the entries on their schedules, until none is left or `cancel` is cancelled. When this returns,
/// none is running.
pub fn watch(
    store: &Store,
    host: &Host,
    file: &LoopsFile,
    cancel: &Cancel,
    tell: &mut dyn FnMut(&Entry, EntryEvent<'_>),
) {
    let mut scheduler = Scheduler::new(file.entries.iter().map(|entry| entry.timing), file.max_concurrent);
    let (sender, outcomes) = mpsc::channel();
    let mut running = 0_usize;
    thread::scope(|scope| {
        loop {
            let (now, goes_on) = (now(), cancel.signal().is_none());
            for action in if goes_on { scheduler.advance(&now) } else { Vec::new() } {
                match action {
                    Action::Skip(index) => tell(&file.entries[index], EntryEvent::Skipped),
                    Action::Start(index) => {
                        let entry = &file.entries[index];
                        tell(entry, EntryEvent::Due);
                        running += 1;
                        start(scope, index, &sender, move || {
                            execute(store, file, entry, cancel, &mut |_, _| {})
                        });
                    }
                }
            }
            let patience = match scheduler.patience(&now).filter(|_| goes_on) {
                Some(patience) => patience.min(LONGEST_SLEEP),
                None if running > 0 => LONGEST_SLEEP,
                None => return,
            };
            let Ok((index, mut outcome)) = outcomes.recv_timeout(patience) else { continue };
            running -= 1;
            let entry = &file.entries[index];
            if let Ok(Some(execution)) = &mut outcome {
                reopen_interrupted(host, execution);
            }
            match &outcome {
                Ok(Some(execution)) => tell(entry, EntryEvent::Ended(execution)),
                Ok(None) => tell(entry, EntryEvent::Skipped),
                Err(error) => tell(entry, EntryEvent::Failed(error)),
            }
            let ticked = outcome.ok().flatten().map(|execution| execution.ticked).unwrap_or_default();
            if let Some(loops) = scheduler.ended(index, ticked) {
                tell(entry, EntryEvent::Retired(loops));
            }
        }
    });
}

/// Runs `work` on a thread. Exactly one outcome is sent for `index`, even if the thread cannot start or panics.
fn start<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    index: usize,
    outcomes: &Sender<(usize, Result<T>)>,
    work: impl FnOnce() -> Result<T> + Send + 'scope,
) {
    // The receiver outlives the scope, so neither send can fail.
    let sender = outcomes.clone();
    let run = move || _ = sender.send((index, catch_panic(work).flatten()));
    if let Err(error) = thread::Builder::new().spawn_scoped(scope, run).cannot("start a thread") {
        let _ = outcomes.send((index, Err(error)));
    }
}

/// A tick that gets a signal ends its loop as `stopped`. If that signal was the watch's, the user has
/// stopped only the watch, and the next one must find the loop going on.
fn reopen_interrupted(host: &Host, execution: &mut Execution) {
    let Some(since) = execution.interrupted else { return };
    for (contract, ending) in
        execution.ticked.iter_mut().filter(|(_, ending)| **ending == Some(Ending::Stopped))
    {
        match reopen(host, contract, since) {
            Ok(true) => *ending = None,
            Ok(false) => {}
            Err(error) => execution.trouble = Some(error),
        }
    }
}

/// Lets a contract's loop go on if it was stopped after `since`, and says whether it was.
fn reopen(host: &Host, contract: &str, since: Timestamp) -> Result<bool> {
    let runner = Runner::open(host.clone())?;
    let Some(stored) = runner.store.latest_loop(contract.as_ref())? else { return Ok(false) };
    let Some(lease) = LoopLease::take(&runner, &stored.id, false)? else { return Ok(false) };
    let mut this = Loop::open(&runner, &stored.id)?;
    let report = Report::of_ended(this.stored())?.filter(|report| report.reason == Some(Ending::Stopped));
    let Some(closing) = report.and_then(|report| report.run_id) else { return Ok(false) };
    if Verifier::stored(&runner.store, host, closing)?.result().finished_at < since {
        return Ok(false);
    }
    this.resume(&lease, None, None).map(|()| true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_whose_thread_panics_still_has_an_outcome() {
        let (sender, outcomes) = mpsc::channel();
        thread::scope(|scope| start::<()>(scope, 7, &sender, || panic!("part of the test")));
        let (index, outcome) = outcomes.try_recv().unwrap();
        assert_eq!(index, 7);
        assert!(outcome.unwrap_err().message.contains("part of the test"));
    }
}
