//! Waiting for another process, in a way that says what is waited for and that a signal can end.
//!
//! A lock is taken far below any observer or cancel flag, so both the notices and the signal belong to the process.

use std::{
    fs::{File, TryLockError},
    io,
    sync::{
        OnceLock,
        mpsc::{self, Receiver, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant},
};

use super::cancel::Cancel;

const PAUSE: Duration = Duration::from_millis(100);
/// A shorter wait is not worth a word.
pub(crate) const WORTH_A_NOTICE: Duration = Duration::from_secs(1);
/// A process that has had a signal still needs locks to tidy up, and waits this long for each.
pub(crate) const PATIENCE: Duration = Duration::from_secs(5);

static NOTICES: OnceLock<fn(&str)> = OnceLock::new();
static SIGNALS: OnceLock<Cancel> = OnceLock::new();

/// Has `show` told of long waits, and of trouble in the store that stops no command. Only the first call counts.
pub fn on_notice(show: fn(&str)) {
    NOTICES.get_or_init(|| show);
}

pub(crate) fn notice(text: &str) {
    match NOTICES.get() {
        Some(show) => show(text),
        None => tracing::info!("{text}"),
    }
}

pub(super) fn watch_signals(signals: &Cancel) {
    SIGNALS.get_or_init(|| signals.clone());
}

/// Whether this process catches the signals that would end it, so that a blocking call outlasts them.
pub fn catches_signals() -> bool {
    SIGNALS.get().is_some()
}

pub(crate) fn was_signalled() -> bool {
    SIGNALS.get().is_some_and(|signals| signals.signal().is_some())
}

/// Waits for a message until a signal comes. If one has come before, it waits for no longer than `patience`.
///
/// A wait that lasts has a notice, if it has a name in `what`.
pub fn receive<T>(messages: &Receiver<T>, mut what: Option<&str>, patience: Duration) -> Option<T> {
    let began = Instant::now();
    let patience = if was_signalled() { patience } else { Duration::ZERO };
    loop {
        match messages.recv_timeout(PAUSE) {
            Ok(message) => return Some(message),
            Err(RecvTimeoutError::Disconnected) => return None,
            Err(RecvTimeoutError::Timeout) if was_signalled() && began.elapsed() >= patience => return None,
            Err(RecvTimeoutError::Timeout) => {}
        }
        if let Some(what) = what.take_if(|_| began.elapsed() >= WORTH_A_NOTICE) {
            notice(&format!("waiting for {what}"));
        }
    }
}

/// Takes the only lock on `file`. `holder` says who may have it now, as in "another `apply`".
pub fn lock(file: &File, holder: &str) -> io::Result<()> {
    take(file, holder, File::try_lock, File::lock)
}

/// As [`lock`], for a lock that others may share.
pub fn lock_shared(file: &File, holder: &str) -> io::Result<()> {
    take(file, holder, File::try_lock_shared, File::lock_shared)
}

fn take(
    file: &File,
    holder: &str,
    at_once: fn(&File) -> Result<(), TryLockError>,
    blocking: fn(&File) -> io::Result<()>,
) -> io::Result<()> {
    match at_once(file) {
        Err(TryLockError::WouldBlock) => {}
        outcome => return Ok(outcome?),
    }
    // The copy shares its lock with `file`. If the wait is given up, the lock goes once both are closed.
    let (copy, (sender, outcome)) = (file.try_clone()?, mpsc::channel());
    thread::Builder::new().spawn(move || {
        let locked = loop {
            match blocking(&copy) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                locked => break locked,
            }
        };
        drop(copy);
        // Nobody may be waiting any more.
        let _ = sender.send(locked);
    })?;
    let given_up = || Err(io::Error::other(format!("a signal ended the wait for {holder}")));
    receive(&outcome, Some(holder), PATIENCE).unwrap_or_else(given_up)
}
