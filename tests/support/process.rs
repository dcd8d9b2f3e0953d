//! Running programs with a deadline, and finding the processes that they leave.

use std::{
    fmt, fs,
    process::{self, Child, Command},
    sync::atomic::{AtomicU32, Ordering},
    thread,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use super::Outcome;

/// Only a hang reaches this, however loaded the machine is.
const DEADLINE: Duration = Duration::from_secs(120);

fn eventually(mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > DEADLINE {
            return false;
        }
        thread::sleep((start.elapsed() / 10).clamp(Duration::from_millis(1), Duration::from_millis(50)));
    }
    true
}

#[track_caller]
pub(crate) fn wait_until(what: &str, condition: impl FnMut() -> bool) {
    assert!(eventually(condition), "gave up waiting until {what}");
}

pub(crate) trait Run {
    /// Starts the program, and captures its output.
    fn background(&mut self) -> Background;

    #[track_caller]
    fn finish(&mut self) -> Outcome {
        self.background().finish()
    }
}

impl Run for Command {
    fn background(&mut self) -> Background {
        let words: Vec<_> = self.get_args().map(|word| word.to_string_lossy()).collect();
        let command = format!("{} {}", self.get_program().display(), words.join(" "));
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        let child = self.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap()).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot start {command}: {error}"));
        Background { command, child, stdout, stderr }
    }
}

/// A running program. It is killed when this is dropped.
pub(crate) struct Background {
    command: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

fn captured(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned()
}

impl Background {
    pub(crate) fn pid(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn stdout(&self) -> String {
        captured(&self.stdout)
    }

    pub(crate) fn signal(&mut self, signal: Signal) {
        assert!(!self.has_ended(), "it ended before the signal\n{}", self.stop());
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits for a line of stderr that ends with `word`.
    #[track_caller]
    pub(crate) fn wait_for_line(&mut self, word: &str) {
        let stderr = self.stderr.path().to_owned();
        self.wait_until(&format!("a line ends with {word:?}"), || {
            String::from_utf8_lossy(&fs::read(&stderr).unwrap()).lines().any(|line| line.ends_with(word))
        });
    }

    /// Like [`wait_until`], but fails as soon as the program has ended.
    #[track_caller]
    pub(crate) fn wait_until(&mut self, what: &str, mut condition: impl FnMut() -> bool) {
        let mut held = false;
        eventually(|| {
            let ended = self.has_ended();
            held = condition();
            held || ended
        });
        assert!(held, "gave up waiting until {what}\n{}", self.stop());
    }

    #[track_caller]
    pub(crate) fn finish(mut self) -> Outcome {
        assert!(eventually(|| self.has_ended()), "it hangs\n{}", self.stop());
        let outcome = self.stop();
        assert!(outcome.status.code() != Some(101), "it panicked\n{outcome}");
        outcome
    }

    fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    fn stop(&mut self) -> Outcome {
        self.child.kill().unwrap();
        let status = self.child.wait().unwrap();
        Outcome {
            command: self.command.clone(),
            status,
            stdout: self.stdout(),
            stderr: captured(&self.stderr),
        }
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A number of seconds, longer than any deadline, that no other process has as an argument.
/// `sleep {marker}` can thus be found from outside its namespace.
pub(crate) struct Marker(String);

impl Marker {
    pub(crate) fn new() -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        Self(format!("300.{:08}{:05}", process::id(), COUNT.fetch_add(1, Ordering::Relaxed)))
    }

    fn command_lines(&self) -> Vec<String> {
        let processes = fs::read_dir("/proc").unwrap().flatten();
        let lines = processes.filter_map(|entry| fs::read_to_string(entry.path().join("cmdline")).ok());
        lines.filter(|line| line.contains(&self.0)).map(|line| line.replace('\0', " ")).collect()
    }

    /// How many processes are in `sleep {marker}`.
    pub(crate) fn sleepers(&self) -> usize {
        self.command_lines().iter().filter(|line| **line == format!("sleep {self} ")).count()
    }

    #[track_caller]
    pub(crate) fn assert_no_survivor(&self) {
        let survivors = self.command_lines();
        assert!(survivors.is_empty(), "these outlived the run: {survivors:?}");
    }
}

impl fmt::Display for Marker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
