//! The hook for Rust's doctests, which cargo starts in the place of `rustdoc`.
//!
//! rustdoc runs each doctest in a process of its own and keeps its output, so rustdoc's lines can be parsed.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    io,
    path::Path,
    process::{Command, ExitStatus},
};

use super::{
    Selection,
    program::{self, Report},
    start,
};
use crate::{
    base::progress::Stream,
    proof::{ledger::Status, report::Event},
};

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Doctest {
    file: String,
    item: String,
    line: u64,
    status: Status,
}

pub(super) fn main(own_path: &Path, mut arguments: Vec<OsString>) -> io::Result<ExitStatus> {
    let mut command = Command::new("rustdoc");
    let runs_tests = arguments.iter().any(|word| word == "--test");
    let Some(reports) = program::reports_folder().filter(|_| runs_tests) else {
        command.args(arguments);
        return program::hand_over(command);
    };
    if Selection::beside(own_path).is_some() {
        return Ok(ExitStatus::default());
    }
    // When it is quiet, rustdoc prints a dot for each test. So it is asked for the names, which are not shown.
    let quiet_flag = arguments
        .windows(2)
        .position(|pair| pair[0] == "--test-args" && (pair[1] == "--quiet" || pair[1] == "-q"));
    if let Some(at) = quiet_flag {
        arguments.drain(at..at + 2);
    }
    command.args(arguments);
    program::silence_inner_runners(&mut command);

    let mut report = Report::new(&reports, &Event::Begin { runner: "cargo".into() })?;
    let mut doctests = Vec::new();
    // The output of the failed doctests follows their results.
    let mut is_in_results = false;
    let status = program::run_reading(command, Stream::Stdout, |line| {
        is_in_results = line.starts_with("running ") || (is_in_results && line != "failures:");
        let Some(doctest) = parse(line).filter(|_| is_in_results) else { return true };
        doctests.push(doctest);
        quiet_flag.is_none()
    })?;

    // An edit above a doctest moves it, so its id has its place among its item's doctests and not its line.
    doctests.sort();
    let mut seen = BTreeMap::<_, u32>::new();
    for Doctest { file, item, status, .. } in &doctests {
        let number = seen.entry((file, item)).or_default();
        *number += 1;
        let name = ["doc", item, &format!("#{number}")].join(" ").replace("  ", " ");
        report.add_test(&program::in_tree(Path::new(file)), &name, *status)?;
    }
    report.add(&Event::End { partial: !status.success() && !start::goes_on_after_a_failure() })?;
    Ok(status)
}

/// Reads a line such as `test src/lib.rs - add (line 3) - should panic ... ok`.
pub(super) fn parse(line: &str) -> Option<Doctest> {
    let (name, result) = line.strip_prefix("test ")?.rsplit_once(" ... ")?;
    let (file, rest) = name.split_once(" - ")?;
    let (item, rest) = rest.rsplit_once("(line ")?;
    let status = match result {
        _ if result.contains("FAILED") => Status::Failed,
        _ if result.contains("ignored") => Status::Skipped,
        _ if result.contains("ok") => Status::Passed,
        _ => return None,
    };
    let line = rest.split(')').next()?.parse().ok()?;
    Some(Doctest { file: file.to_owned(), item: item.trim().to_owned(), line, status })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_line_gives_the_file_the_item_and_the_line() {
        let found = |line| parse(line).map(|it| (it.file, it.item, it.line, it.status));
        let wanted = |item: &str, status| Some(("src/lib.rs".to_owned(), item.to_owned(), 3, status));
        assert_eq!(
            found("test src/lib.rs - a::add (line 3) - compile fail ... ok"),
            wanted("a::add", Status::Passed)
        );
        assert_eq!(found("test src/lib.rs - (line 3) ... \x1b[31mFAILED\x1b[0m"), wanted("", Status::Failed));
        assert_eq!(found("test src/lib.rs - add (line 3) ... ignored"), wanted("add", Status::Skipped));
        assert_eq!(found("test result: ok. 1 passed"), None);
    }
}
