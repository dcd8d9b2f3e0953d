//! Counting the tests that passed from a runner's summary, for a runner that no hook reached, as under tox.
//!
//! Anything can print such a line, so the count can raise a doubt and can never support a pass.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    path::PathBuf,
};

use super::evidence::without_colours;

/// How many tests the logs say have passed, if they hold a known runner's summary.
pub(crate) fn count_passed(logs: &[PathBuf]) -> Option<u64> {
    let files = logs.iter().filter_map(|log| File::open(log).ok());
    let lines = files.flat_map(|file| BufReader::new(file).split(b'\n')).map_while(Result::ok);
    let short_lines = lines.filter(|line| line.len() < 1024);
    let counts =
        short_lines.filter_map(|line| passed_in(without_colours(&String::from_utf8_lossy(&line)).trim()));
    counts.reduce(i64::saturating_add).map(|count| count.max(0).unsigned_abs())
}

/// What one line adds to the count. unittest prints how many ran, and then how many of those did not pass.
fn passed_in(line: &str) -> Option<i64> {
    let words: Vec<_> =
        line.split([' ', '\t', ',', ';', '=', '(', ')']).filter(|word| !word.is_empty()).collect();
    let number = |word: &str| word.parse::<u32>().ok().map(i64::from);
    let counted = |kind: &str| words.windows(2).find(|pair| pair[1] == kind).and_then(|pair| number(pair[0]));
    let has_counts = || {
        ["passed", "failed", "skipped", "deselected", "total"].into_iter().any(|kind| counted(kind).is_some())
    };
    let passed = || has_counts().then(|| counted("passed").unwrap_or(0));
    match words[..] {
        // cargo, jest, vitest and nextest.
        ["test", "result:", ..] | ["Tests:" | "Tests" | "Summary", ..] => passed(),
        ["No", "tests" | "test", "found" | "files", ..] | ["no", "tests", "ran", "in", ..] => Some(0),
        // unittest.
        ["Ran", count, "test" | "tests", "in", _] => number(count),
        ["OK" | "FAILED", "skipped" | "failures" | "errors" | "expected", ..] => {
            Some(-words.iter().filter_map(|word| number(word)).sum::<i64>())
        }
        // node's own runner, and mocha.
        ["#" | "ℹ", "pass", count] | [count, "passing", ..] => number(count),
        // go names a passing test only with `-v`.
        ["?" | "ok", .., "[no", "test", "files]"] | ["ok", .., "[no", "tests", "to", "run]"] => Some(0),
        ["ok", _, time, ..] if line.contains('\t') && (time == "cached" || is_seconds(time)) => Some(1),
        // pytest.
        [first, .., "in", time] | [first, .., "in", time, _]
            if is_seconds(time) && number(first).is_some() =>
        {
            passed()
        }
        _ => None,
    }
}

fn is_seconds(word: &str) -> bool {
    word.strip_suffix('s').is_some_and(|number| number.parse::<f64>().is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_tests_that_passed_are_counted() {
        let lines = [
            ("test result: FAILED. 3 passed; 1 failed; 2 ignored; 0 measured; finished in 0.01s", Some(3)),
            ("Summary [   0.004s] 5 tests run: 4 passed, 1 failed, 0 skipped", Some(4)),
            ("===== 1 failed, 2 passed, 5 skipped in 0.12s =====", Some(2)),
            ("7 passed in 61.20s (0:01:01)", Some(7)),
            ("=== 3 skipped in 0.01s ===", Some(0)),
            ("=== no tests ran in 0.00s ===", Some(0)),
            ("Ran 3 tests in 0.000s", Some(3)),
            ("FAILED (failures=1, skipped=2)", Some(-3)),
            ("Tests:       1 skipped, 2 passed, 3 total", Some(2)),
            ("No tests found, exiting with code 0", Some(0)),
            ("# pass 5", Some(5)),
            ("12 passing (4ms)", Some(12)),
            ("ok  \texample.org/m\t0.002s", Some(1)),
            ("ok  \texample.org/m\t0.002s [no tests to run]", Some(0)),
            ("?   \texample.org/m\t[no test files]", Some(0)),
            ("ok 1 - adds", None),
            ("Finished `test` profile in 0.20s", None),
            ("Test Suites: 1 passed, 1 total", None),
        ];
        for (line, passed) in lines {
            assert_eq!(passed_in(line), passed, "{line}");
        }
    }
}
