//! Writing to a terminal or a pipe whose reader may stall, as under `| less` or a frozen ssh.
//!
//! Progress is queued for one thread, so that no run waits for a reader. All else waits for that queue and for its
//! own write, but only until a signal comes.

use std::{
    io::{self, IsTerminal, Write},
    sync::{
        Mutex, OnceLock, PoisonError,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
        mpsc::{self, Receiver, Sender},
    },
    thread,
    time::Duration,
};

use indicatif::{ProgressBar, ProgressStyle};
use terrarium_runner::waiting;

/// Past this many queued bytes, progress is left out.
const LONGEST_QUEUE: usize = 16 << 20;
/// What an item of the queue counts for, besides its text.
const ITEM_BYTES: usize = 128;
/// How long a reader is waited for after a signal.
const PATIENCE: Duration = Duration::from_secs(1);
const LEFT_OUT: &str =
    "note: some output was left out while nothing read it; `terrarium logs` has its head and tail\n";

type Action = Box<dyn FnOnce() + Send>;

static QUEUE: OnceLock<Option<Sender<Action>>> = OnceLock::new();
static QUEUED_BYTES: AtomicUsize = AtomicUsize::new(0);
static HAS_LEFT_OUT: AtomicBool = AtomicBool::new(false);
/// Whether stderr and stdout have been given up on.
static IS_STDERR_STUCK: AtomicBool = AtomicBool::new(false);
static IS_STDOUT_STUCK: AtomicBool = AtomicBool::new(false);
/// The status line that text is written above.
static SHOWN: Mutex<Option<ProgressBar>> = Mutex::new(None);

/// Has the queue's thread do `action`, or with no thread to be had, does it now.
fn enqueue(action: impl FnOnce() + Send + 'static) {
    let start = || {
        let (sender, actions) = mpsc::channel::<Action>();
        thread::Builder::new().spawn(|| actions.into_iter().for_each(|action| action())).ok().map(|_| sender)
    };
    match QUEUE.get_or_init(start) {
        Some(queue) => drop(queue.send(Box::new(action))),
        None => action(),
    }
}

/// As [`enqueue`], unless the queue is too long. Says whether it was queued.
fn offer(bytes: usize, action: impl FnOnce() + Send + 'static) -> bool {
    if QUEUED_BYTES.load(Relaxed) > LONGEST_QUEUE {
        return false;
    }
    QUEUED_BYTES.fetch_add(bytes + ITEM_BYTES, Relaxed);
    enqueue(move || {
        action();
        QUEUED_BYTES.fetch_sub(bytes + ITEM_BYTES, Relaxed);
    });
    true
}

/// Gets a message once all that is queued now has been written.
fn end_of_the_queue() -> Receiver<()> {
    let (sender, reached) = mpsc::channel();
    enqueue(move || sender.send(()).unwrap_or_default());
    reached
}

/// Waits until all that is queued has been written.
pub(crate) fn flush() {
    if QUEUE.get().is_some()
        && !IS_STDERR_STUCK.load(Relaxed)
        && waiting::receive(&end_of_the_queue(), None, PATIENCE).is_none()
    {
        IS_STDERR_STUCK.store(true, Relaxed);
    }
}

/// Lets a reader that keeps up see all that is queued, before something else writes to the terminal.
pub(super) fn flush_briefly() {
    if QUEUE.get().is_some() && !IS_STDERR_STUCK.load(Relaxed) {
        let _ = end_of_the_queue().recv_timeout(PATIENCE);
    }
}

fn write_above_the_status_line(text: &[u8]) {
    // If this fails, there is nowhere left to say so.
    let write = || drop(io::stderr().write_all(text));
    match &*SHOWN.lock().unwrap_or_else(PoisonError::into_inner) {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}

/// Writes progress to stderr, and never waits.
pub(crate) fn say(mut text: String) {
    if HAS_LEFT_OUT.swap(false, Relaxed) {
        text.insert_str(0, LEFT_OUT);
    }
    if !offer(text.len(), move || write_above_the_status_line(text.as_bytes())) {
        HAS_LEFT_OUT.store(true, Relaxed);
    }
}

pub(super) fn write_to_stderr(text: &[u8]) {
    if QUEUE.get().is_none() && !waiting::catches_signals() {
        return write_above_the_status_line(text);
    }
    let text = text.to_vec();
    enqueue(move || write_above_the_status_line(&text));
    flush();
}

pub(super) fn write_to_stdout(text: &[u8]) -> io::Result<()> {
    fn write(text: &[u8]) -> io::Result<()> {
        let mut stdout = io::stdout().lock();
        stdout.write_all(text).and_then(|()| stdout.flush())
    }
    flush();
    let given_up = || Err(io::Error::other("a signal came while nothing read it"));
    if IS_STDOUT_STUCK.load(Relaxed) {
        return given_up();
    }
    if !waiting::catches_signals() {
        return write(text);
    }
    let (copy, (sender, outcome)) = (text.to_vec(), mpsc::channel());
    if thread::Builder::new().spawn(move || sender.send(write(&copy))).is_err() {
        return write(text);
    }
    waiting::receive(&outcome, None, PATIENCE).unwrap_or_else(|| {
        IS_STDOUT_STUCK.store(true, Relaxed);
        given_up()
    })
}

/// A spinner below the output. Only the queue's thread touches it, since drawing it can block.
#[derive(Clone)]
pub(super) struct StatusLine(ProgressBar);

impl StatusLine {
    /// Shows one, if stderr is a terminal. `template` is indicatif's.
    pub(super) fn start(template: &str) -> Option<Self> {
        if !io::stderr().is_terminal() {
            return None;
        }
        let style =
            ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner());
        let bar = ProgressBar::new_spinner().with_style(style);
        let shown = bar.clone();
        enqueue(move || {
            shown.enable_steady_tick(Duration::from_millis(100));
            *SHOWN.lock().unwrap_or_else(PoisonError::into_inner) = Some(shown);
        });
        Some(Self(bar))
    }

    pub(super) fn set_prefix(&self, prefix: String) {
        let bar = self.0.clone();
        offer(prefix.len(), move || bar.set_prefix(prefix));
    }

    pub(super) fn set_message(&self, message: String) {
        let bar = self.0.clone();
        offer(message.len(), move || bar.set_message(message));
    }

    pub(super) fn finish(self) {
        enqueue(move || {
            self.0.finish_and_clear();
            SHOWN.lock().unwrap_or_else(PoisonError::into_inner).take_if(|shown| shown.is_finished());
        });
    }
}
