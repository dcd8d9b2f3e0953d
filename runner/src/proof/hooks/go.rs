//! The hook for `go test`, which starts each package's test program through it, as `-exec` asks.
//!
//! The program is made to name each test. Those lines are passed on only if the user asked for them too.

use std::{collections::BTreeMap, env, ffi::OsString, fs, io, path::Path, process::ExitStatus};

use super::{
    Selection,
    program::{self, Report},
};
use crate::{
    base::progress::Stream,
    proof::{ledger::Status, report::Event},
};

const RESULTS: [(&str, Status); 3] =
    [("--- PASS: ", Status::Passed), ("--- FAIL: ", Status::Failed), ("--- SKIP: ", Status::Skipped)];

pub(super) fn main(own_path: &Path, mut words: Vec<OsString>) -> io::Result<ExitStatus> {
    let has_flag = |flag: &str| words.iter().any(|word| word.to_string_lossy().starts_with(flag));
    let is_test_program = words.first().is_some_and(|program| program.to_string_lossy().ends_with(".test"));
    let runs_tests = is_test_program && !has_flag("-test.list");
    let Some(reports) = program::reports_folder().filter(|_| runs_tests) else {
        return program::hand_over(program::command_of(&words)?);
    };
    let is_verbose = has_flag("-test.v=true") || has_flag("-test.v=test2json");
    let stops_at_a_failure = has_flag("-test.failfast=true");
    if !is_verbose {
        words.retain(|word| word != "-test.v=false");
        words.insert(1, "-test.v=true".into());
    }
    let package = program::in_tree(&env::current_dir()?);
    if let Some(selection) = Selection::beside(own_path) {
        words.retain(|word| !word.to_string_lossy().starts_with("-test.run="));
        words.insert(1, format!("-test.run={}", selection.go_pattern(&package)).into());
    }
    let mut command = program::command_of(&words)?;
    program::silence_inner_runners(&mut command);

    let mut report = Report::new(&reports, &Event::Begin { runner: "go".into() })?;
    let mut output = Output::default();
    let status = program::run_reading(command, Stream::Stdout, |line| !output.read(line) || is_verbose)?;

    for (name, result) in &output.tests {
        match result {
            Some(result) => report.add_test(&package, name, *result)?,
            // It was running when the program crashed or ran out of time.
            None if !status.success() => report.add_test(&package, name, Status::Failed)?,
            None => {}
        }
    }
    // A `TestMain` may choose to run nothing, as when a service is missing.
    let chose_none = output.tests.is_empty() && status.success() && has_test_main();
    let is_whole = output.has_ended && output.tests.values().all(Option::is_some);
    if is_whole || chose_none {
        report.add(&Event::End { partial: stops_at_a_failure && !status.success() })?;
    }
    Ok(status)
}

fn has_test_main() -> bool {
    let mut paths = fs::read_dir(".").into_iter().flatten().flatten().map(|entry| entry.path());
    paths.any(|path| {
        path.to_string_lossy().ends_with("_test.go")
            && fs::read(path).is_ok_and(|text| memchr::memmem::find(&text, b"func TestMain(").is_some())
    })
}

/// What a test program has printed so far.
#[derive(Default)]
pub(super) struct Output {
    /// Each test that has begun, with its result once it has one.
    pub(super) tests: BTreeMap<String, Option<Status>>,
    has_ended: bool,
}

impl Output {
    /// Takes in a line, and says whether it is one that the program prints only when it is verbose.
    ///
    /// A test's own output may have no line end, so a mark is looked for anywhere in the line.
    pub(super) fn read(&mut self, line: &str) -> bool {
        let line = line.trim_start_matches('\x16');
        // What a test logs is indented, such as the output of a test program that it ran.
        if let Some((before, name)) = line.split_once("=== RUN   ")
            && !before.starts_with("    ")
        {
            self.tests.entry(name.to_owned()).or_default();
            return before.is_empty();
        }
        for (mark, status) in RESULTS {
            let Some((before, rest)) = line.split_once(mark) else { continue };
            let name = rest.rsplit_once(" (").map_or(rest, |(name, _time)| name);
            if let Some(result) = self.tests.get_mut(name) {
                *result = (*result).max(Some(status));
                return before.trim().is_empty() && status != Status::Failed;
            }
        }
        self.has_ended |= line.ends_with("PASS") || line.ends_with("FAIL");
        ["=== PAUSE ", "=== CONT ", "=== NAME "].iter().any(|mark| line.starts_with(mark))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_count_only_for_tests_that_began() {
        let lines = [
            ("=== RUN   TestA", true),
            ("=== RUN   TestA/two_(2)", true),
            ("    a_test.go:9: === RUN   TestInner", false),
            ("        --- FAIL: TestInner (0.00s)", false),
            ("no line end--- FAIL: TestA (0.00s)", false),
            ("    --- SKIP: TestA/two_(2) (0.00s)", true),
            ("\x16=== RUN   TestB", true),
        ];
        let mut output = Output::default();
        for (line, is_verbose) in lines {
            assert_eq!(output.read(line), is_verbose, "{line}");
        }
        let found: Vec<_> = output.tests.iter().map(|(name, result)| (name.as_str(), *result)).collect();
        assert_eq!(
            found,
            [("TestA", Some(Status::Failed)), ("TestA/two_(2)", Some(Status::Skipped)), ("TestB", None)]
        );
        assert!(!output.has_ended);
    }
}
