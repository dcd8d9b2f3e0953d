//! A run as it happens: the programs' output, and on a terminal a status line below it.

use std::sync::{Arc, Mutex, PoisonError};

use jiff::Timestamp;
use terrarium_receipt::record::{Trial, Usage};
use terrarium_runner::{
    budget::Caps,
    run::{Chore, Observer, Step, Stream},
};

use super::{
    Paint,
    console::{self, StatusLine},
    spending,
    text::{self, Lines},
};

/// Of one step's output, no more is shown. The logs have the head and the tail.
const MOST_SHOWN: usize = 4 << 20;

pub(crate) struct Progress {
    quiet: bool,
    bar: Option<StatusLine>,
    paint: Paint,
    echo: Mutex<Echo>,
    /// For one of several runs that share the status line: what sets its lines apart.
    lane: Option<String>,
    /// What this run has spent.
    spent: Mutex<Usage>,
    /// What all the runs that share the status line have spent, and their caps.
    total: Arc<Mutex<(Usage, Caps)>>,
    /// The end of the wait for the API that the user was last told of.
    told_of_wait: Mutex<Option<Timestamp>>,
}

#[derive(Default)]
struct Echo {
    streams: [Lines; 2],
    shown: usize,
    /// The step whose name is still to be shown above its first line.
    heading: Option<Step>,
}

impl Progress {
    pub(crate) fn start(quiet: bool) -> Self {
        let bar =
            if quiet { None } else { StatusLine::start("{spinner:.cyan} {prefix}{msg} {elapsed:.dim}") };
        bar.iter().for_each(|bar| bar.set_message("preparing".to_owned()));
        Self {
            quiet,
            bar,
            paint: Paint::stderr(),
            echo: Mutex::default(),
            lane: None,
            spent: Mutex::default(),
            total: Arc::default(),
            told_of_wait: Mutex::default(),
        }
    }

    /// The progress of one run among several.
    pub(crate) fn lane(&self, label: String) -> Self {
        Self {
            bar: self.bar.clone(),
            echo: Mutex::default(),
            lane: Some(label),
            spent: Mutex::default(),
            total: self.total.clone(),
            told_of_wait: Mutex::default(),
            ..*self
        }
    }

    /// Puts what has been spent in all on the status line. What a run then spends is added to it.
    pub(crate) fn show_spending(&self, usage: Usage, caps: Caps) {
        self.update_total(|total| *total = (usage, caps));
    }

    fn update_total(&self, change: impl FnOnce(&mut (Usage, Caps))) {
        let mut total = self.total.lock().unwrap_or_else(PoisonError::into_inner);
        change(&mut total);
        if let Some((bar, spent)) = self.bar.as_ref().zip(spending::brief(total.0, total.1)) {
            bar.set_prefix(format!("{spent} · "));
        }
    }

    /// Whether the user has yet to be told of the wait that ends at `until`. They now count as told.
    pub(super) fn is_a_new_wait(&self, until: Timestamp) -> bool {
        self.told_of_wait.lock().unwrap_or_else(PoisonError::into_inner).replace(until) != Some(until)
    }

    /// Shows text that is harmless already.
    pub(crate) fn say(&self, text: &str) {
        if !self.quiet && !text.is_empty() {
            console::say(text.to_owned());
        }
    }

    pub(crate) fn status(&self, message: String) {
        self.bar.iter().for_each(|bar| bar.set_message(message.clone()));
    }

    fn prefix(&self) -> String {
        self.paint.faint(&format!("{}│ ", self.lane.as_deref().unwrap_or_default()))
    }

    /// Shows the lines that a step left unfinished, and begins anew.
    fn flush(&self, heading: Option<Step>) {
        let mut echo = self.echo.lock().unwrap_or_else(PoisonError::into_inner);
        for rest in
            echo.streams.iter_mut().map(|lines| lines.take(&self.prefix())).filter(|rest| !rest.is_empty())
        {
            self.say(&format!("{rest}\n"));
        }
        *echo = Echo { heading, ..Echo::default() };
    }
}

impl Observer for Progress {
    fn progress(&self, chore: Chore, done: u64, total: u64) {
        const WIDTH: u64 = 24;
        if self.bar.is_none() || !done.is_multiple_of(128) {
            return;
        }
        let what = if chore == Chore::Reading { "reading the project" } else { "making the workspace" };
        self.status(match (done * WIDTH).checked_div(total).filter(|_| done <= total) {
            Some(full) => format!(
                "{what} {}{} {done}/{total}",
                "█".repeat(full as usize),
                "░".repeat((WIDTH - full) as usize)
            ),
            None => format!("{what}: {done} files"),
        });
    }

    fn step(&self, step: Step) {
        self.flush(Some(step));
        self.status(format!("running the {}", describe(step)));
    }

    fn trial(&self, trial: Trial) {
        self.flush(None);
        let what = match trial {
            Trial::Originals => "the original tests on the new code",
            Trial::Regression => "the new tests on the old code",
            Trial::Canary => "the proof with a planted failure",
            _ => "the proof again",
        };
        self.status(format!("running {what}"));
    }

    fn output(&self, stream: Stream, bytes: &[u8]) {
        let mut echo = self.echo.lock().unwrap_or_else(PoisonError::into_inner);
        if self.quiet || echo.shown > MOST_SHOWN {
            return;
        }
        let heading = echo.heading.take().map(|step| {
            self.paint.faint(&format!("{}┌ {}", self.lane.as_deref().unwrap_or_default(), describe(step)))
                + "\n"
        });
        let mut text =
            heading.unwrap_or_default() + &echo.streams[stream as usize].feed(bytes, &self.prefix());
        echo.shown += bytes.len();
        if echo.shown > MOST_SHOWN {
            text.push_str("note: no more of this output is shown; `terrarium logs` has its head and tail\n");
        }
        self.say(&text);
    }

    fn spent(&self, usage: Usage) {
        let before =
            std::mem::replace(&mut *self.spent.lock().unwrap_or_else(PoisonError::into_inner), usage);
        self.update_total(|(total, _)| *total = total.minus(before).plus(usage));
    }

    fn note(&self, note: &str) {
        self.say(&format!("{} {}\n", self.paint.strong("note:"), text::line(note)));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.flush(None);
        if self.lane.is_none() {
            self.bar.take().into_iter().for_each(StatusLine::finish);
            console::flush_briefly();
        }
    }
}

fn describe(step: Step) -> &'static str {
    match step {
        Step::Baseline => "proof, before any change",
        Step::Child | Step::Proof => step.name(),
        Step::BaselineSetup | Step::Setup | Step::ProofSetup => "setup",
    }
}
