//! The reports that the hooks in test runners write: one file for each runner, one JSON event on a line.
//!
//! A report is written as the tests run, so one with no last line is of a runner that was cut short.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, BufRead, BufReader, Read, Write},
    os::fd::AsFd,
    path::Path,
};

use rustix::fs::CWD;
use serde::{Deserialize, Serialize};

use super::ledger::{Canary, Ledger, Status, TestResult, test_id};
use crate::base::files;

pub(super) const ENDING: &str = ".jsonl";
/// The reports of one proof may hold no more than this. What is beyond it counts as unfinished.
const MOST_BYTES: u64 = 256 << 20;

/// Each test has a copy of its runner's name, so a long one would multiply the size of a report.
const LONGEST_RUNNER: usize = 64;

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "lowercase")]
pub(super) enum Event {
    /// A runner is about to compile its tests. Each test program then writes a report of its own.
    Compiling {
        runner: String,
    },
    Begin {
        runner: String,
    },
    Test {
        suite: String,
        name: String,
        #[serde(default)]
        file: Option<String>,
        status: Status,
    },
    /// A file or a class of tests could not be loaded.
    Broken {
        suite: String,
    },
    /// The runner has finished. It is `partial` if it stopped at a failure.
    End {
        #[serde(default)]
        partial: bool,
    },
    Planted {
        canaries: Vec<Canary>,
    },
}

impl Event {
    pub(super) fn write_to(&self, report: &mut File) -> io::Result<()> {
        let mut line = serde_json::to_vec(self)?;
        line.push(b'\n');
        report.write_all(&line)
    }
}

/// Reads every report in `folder`, whose writers are dead. All of it is hostile.
pub(crate) fn read_all(folder: &Path) -> Ledger {
    let mut ledger = Ledger::default();
    let Ok(folder) = files::open_folder(CWD, files::bytes(folder)) else { return ledger };
    let mut room = MOST_BYTES;
    for name in files::names(&folder).unwrap_or_default() {
        if !name.ends_with(ENDING.as_bytes()) {
            continue;
        }
        let is_whole = files::open_file(folder.as_fd(), &name).is_ok_and(|file| {
            let mut bounded = file.take(room);
            let is_whole = read_one(BufReader::new(&mut bounded), &mut ledger);
            room = bounded.limit();
            is_whole && room > 0
        });
        if !is_whole {
            ledger.unfinished.insert("a runner".to_owned());
        }
    }
    ledger
}

/// Adds one report to `ledger`, and says whether all of it could be read.
fn read_one(report: impl BufRead, ledger: &mut Ledger) -> bool {
    let mut running = None;
    let mut seen = HashMap::<String, u64>::new();
    let mut is_whole = true;
    for line in report.split(b'\n') {
        // A title may hold half of a surrogate pair, which no Rust string can.
        let event = line.ok().and_then(|line| parse(&String::from_utf8_lossy(&line)));
        match (event, &running) {
            (Some(Event::Compiling { runner }), _) => drop(ledger.runners.insert(runner)),
            (Some(Event::Planted { canaries }), _) => ledger.planted = Some(canaries),
            (Some(Event::Begin { runner }), None) if runner.len() <= LONGEST_RUNNER => {
                ledger.runners.insert(runner.clone());
                running = Some(runner);
            }
            (Some(Event::Test { suite, name, file, status }), Some(runner)) => {
                let file = file.unwrap_or_default();
                // Two tests of one file may have one title, and losing either is a loss.
                let mut id = test_id(&suite, &name);
                let count = seen.entry(id.clone()).or_default();
                *count += 1;
                if *count > 1 {
                    id += &format!(" #{count}");
                }
                ledger.add(id, TestResult { runner: runner.clone(), file, name, status });
            }
            (Some(Event::Broken { suite }), Some(_)) => drop(ledger.broken.insert(test_id("", &suite))),
            (Some(Event::End { partial }), Some(_)) => {
                ledger.stopped_early |= partial;
                running = None;
            }
            _ => {
                is_whole = false;
                break;
            }
        }
    }
    ledger.unfinished.extend(running);
    is_whole
}

fn parse(line: &str) -> Option<Event> {
    serde_json::from_str(line).or_else(|_| serde_json::from_str(&line.replace("\\ud", "\\\\ud"))).ok()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const BEGIN: &str = r#"{"event":"begin","runner":"pytest"}"#;
    const PASS: &str = r#"{"event":"test","suite":"a.py","name":"t","file":"a.py","status":"passed"}"#;
    const END: &str = r#"{"event":"end","partial":false}"#;

    fn ledger_of(reports: &[&[&str]]) -> Ledger {
        let folder = tempfile::tempdir().unwrap();
        for (number, lines) in reports.iter().enumerate() {
            fs::write(folder.path().join(format!("{number}.jsonl")), lines.join("\n") + "\n").unwrap();
        }
        read_all(folder.path())
    }

    #[test]
    fn a_failure_outweighs_a_pass_of_the_same_test() {
        let failure = PASS.replace("passed", "failed");
        let ledger = ledger_of(&[&[BEGIN, &failure, END], &[BEGIN, PASS, END]]);
        assert_eq!(ledger.status("a.py::t"), Some(Status::Failed));
        assert!(ledger.unfinished.is_empty());
    }

    #[test]
    fn tests_that_share_a_title_are_counted_apart() {
        let ledger = ledger_of(&[&[BEGIN, PASS, PASS, END]]);
        assert_eq!(Vec::from_iter(ledger.tests.keys()), ["a.py::t", "a.py::t #2"]);
    }

    #[test]
    fn a_report_that_is_cut_or_out_of_order_is_unfinished() {
        for lines in [&[BEGIN, PASS][..], &[BEGIN, "{", END], &[PASS, END], &[BEGIN, BEGIN, END]] {
            assert!(!ledger_of(&[lines]).unfinished.is_empty(), "{lines:?}");
        }
    }

    #[test]
    fn a_long_name_of_a_runner_is_not_copied_for_each_test() {
        let ledger = ledger_of(&[&[&BEGIN.replace("pytest", &"a".repeat(1 << 20)), PASS, END]]);
        assert!(ledger.tests.is_empty() && !ledger.unfinished.is_empty());
    }

    #[test]
    fn half_a_surrogate_pair_in_a_title_is_kept_as_text() {
        let odd = PASS.replace(r#""t""#, r#""t \ud83d""#);
        assert!(ledger_of(&[&[BEGIN, &odd, END]]).passed(r"a.py::t \ud83d"));
    }

    #[test]
    fn a_link_or_a_fifo_in_place_of_a_report_is_not_followed() {
        let folder = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink("/dev/zero", folder.path().join("a.jsonl")).unwrap();
        rustix::fs::mkfifoat(CWD, folder.path().join("b.jsonl"), 0o600.into()).unwrap();
        assert!(!read_all(folder.path()).unfinished.is_empty());
    }
}
