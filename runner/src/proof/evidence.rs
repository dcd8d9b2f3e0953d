//! The evidence screen: does a proof's output show that anything was tested?
//!
//! It is advice. What it finds is recorded and shown, and never changes a verdict.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    path::PathBuf,
};

use terrarium_receipt::record::{Opinion, Phase, Screen};

/// Words that announce success, and so show nothing.
const LABELS: [&str; 9] =
    ["pass", "passed", "passes", "passing", "ok", "success", "successful", "succeeded", "okay"];

/// How many tests the logs say were run, if a known test runner wrote them.
pub(crate) fn count_tests(logs: &[PathBuf]) -> Option<u64> {
    let lines =
        logs.iter().filter_map(|log| File::open(log).ok()).flat_map(|file| BufReader::new(file).split(b'\n'));
    let lines = lines.map_while(Result::ok).filter(|line| line.len() < 1024);
    lines
        .filter_map(|line| tests_in(without_colours(&String::from_utf8_lossy(&line)).trim()))
        .reduce(u64::saturating_add)
}

/// The tests that one line of a runner's summary stands for.
fn tests_in(line: &str) -> Option<u64> {
    let words: Vec<_> = line.split([' ', '\t', ',', ';', '=']).filter(|word| !word.is_empty()).collect();
    let counted = |kinds: &[&str]| {
        let pairs = words.windows(2).filter(|pair| kinds.contains(&pair[1]));
        pairs.filter_map(|pair| pair[0].parse::<u64>().ok()).reduce(u64::saturating_add)
    };
    let ran = || counted(&["passed", "failed", "xfailed", "xpassed"]);
    match words[..] {
        // cargo, then jest and vitest.
        ["test", "result:", ..] | ["Tests:" | "Tests", ..] => {
            ran().or(counted(&["skipped", "total"]).map(|_| 0))
        }
        ["No", "tests" | "test", "found" | "files", ..] => Some(0),
        // unittest.
        ["Ran", count, "test" | "tests", "in", _] => count.parse().ok(),
        // node's own runner, as TAP and as its default.
        ["#" | "ℹ", "pass" | "fail", count] => count.parse().ok(),
        // go names no count without -v, so there a package with tests stands for one.
        ["ok" | "?", .., "[no", "test" | "tests", "files]"] | ["ok", .., "[no", "tests", "to", "run]"] => {
            Some(0)
        }
        ["---", "PASS:" | "FAIL:", ..] => Some(1),
        ["ok" | "FAIL", _, time, ..] if line.contains('\t') && (time == "(cached)" || is_seconds(time)) => {
            Some(1)
        }
        // pytest.
        ["no", "tests", "ran", "in", ..] => Some(0),
        [first, .., "in", time] | [first, .., "in", time, _]
            if is_seconds(time) && first.parse::<u64>().is_ok() =>
        {
            ran().or(counted(&["skipped", "deselected"]).map(|_| 0))
        }
        _ => None,
    }
}

fn is_seconds(word: &str) -> bool {
    word.strip_suffix('s').is_some_and(|number| number.parse::<f64>().is_ok())
}

fn without_colours(text: &str) -> String {
    let mut pieces = text.split("\x1b[");
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |text, piece| text + piece.split_once('m').map_or(piece, |(_, rest)| rest))
}

/// Screens a proof that passed. `before` is how many tests it ran on the input, or at lock time.
pub(crate) fn screen(proof: &Phase, before: Option<u64>) -> Option<Screen> {
    let tests = proof.tests.filter(|_| proof.succeeded())?;
    Some(match before {
        _ if tests == 0 => Screen::new(Opinion::Doubtful, "the proof passed, but ran no test"),
        Some(before) if tests < before => Screen::new(
            Opinion::Doubtful,
            format!("the proof passed with {tests} tests, where there were {before}"),
        ),
        _ => Screen::new(Opinion::Supported, format!("tests that the proof ran: {tests}")),
    })
}

/// `output` with its labels of success, and its JSON fields of that meaning, taken out.
pub fn without_labels(output: &str) -> String {
    let output = without_colours(output);
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let (mut out, mut rest) = (String::new(), output.as_str());
    while let Some(start) = rest.find(is_word) {
        out.extend(rest[..start].chars().filter(|c| !"✓✔✅".contains(*c)));
        rest = &rest[start..];
        let (word, after) = rest.split_at(rest.find(|c| !is_word(c)).unwrap_or(rest.len()));
        rest = after;
        if !LABELS.iter().any(|label| word.eq_ignore_ascii_case(label)) {
            out.push_str(word);
            continue;
        }
        // As the name of a field, it takes its value with it.
        let value = after.trim_start_matches(['"', '\'']).trim_start_matches(' ').strip_prefix([':', '=']);
        let value = value.map(|value| value.trim_start_matches(' '));
        let is_quoted = after.starts_with(['"', '\'']);
        if let Some(value) = value.filter(|value| is_quoted || value.to_ascii_lowercase().starts_with("true"))
        {
            out.truncate(out.trim_end_matches(['"', '\'']).len());
            let end = value.find(|c| matches!(c, ',' | '}' | '\n') || (!is_quoted && c == ' '));
            rest = value[end.unwrap_or(value.len())..].trim_start_matches(',');
        }
    }
    out.extend(rest.chars().filter(|c| !"✓✔✅".contains(*c)));
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_runner_s_summary_is_counted() {
        let lines = [
            (
                "test result: FAILED. 3 passed; 1 failed; 2 ignored; 0 measured; 9 filtered out; finished in 0.01s",
                Some(4),
            ),
            (
                "test result: ok. 0 passed; 0 failed; 0 ignored; 0 measured; 4 filtered out; finished in 0.00s",
                Some(0),
            ),
            ("===== 1 failed, 2 passed, 5 skipped in 0.12s =====", Some(3)),
            ("7 passed in 61.20s (0:01:01)", Some(7)),
            ("=== 3 skipped in 0.01s ===", Some(0)),
            ("=== no tests ran in 0.00s ===", Some(0)),
            ("Ran 1 test in 0.000s", Some(1)),
            ("Tests:       1 skipped, 2 passed, 3 total", Some(2)),
            ("No tests found, exiting with code 0", Some(0)),
            ("# pass 5", Some(5)),
            ("ℹ pass 0", Some(0)),
            ("ok  \texample.org/m\t0.002s", Some(1)),
            ("ok  \texample.org/m\t0.002s [no tests to run]", Some(0)),
            ("?   \texample.org/m\t[no test files]", Some(0)),
            ("ok 1 - adds", None),
            ("Finished `test` profile in 0.20s", None),
            ("Test Suites: 1 passed, 1 total", None),
        ];
        for (line, tests) in lines {
            assert_eq!(tests_in(line), tests, "{line}");
        }
    }

    #[test]
    fn labels_go_and_facts_stay() {
        let output = "\x1b[32mPASS\x1b[0m ✓ login took 3ms: OK\n{\"ok\": true, \"rows\": 0, \"success\":1}\npassed=true token";
        assert_eq!(without_labels(output), "  login took 3ms: \n{ \"rows\": 0, }\n token");
    }
}
