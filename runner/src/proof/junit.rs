//! JUnit XML as a ledger, for the runners that have no hook.

use junit_parser::{TestStatus, TestSuite};

use super::ledger::{Ledger, Status, TestResult, test_id};

const RUNNER: &str = "junit";
/// The parser recurses into nested suites, so a deeper file is not given to it.
const DEEPEST: usize = 64;

/// The most bytes of class names in one ledger. A case with no class gets a copy of its suite's name, so a small
/// file could fill all memory.
const MOST_CLASS_BYTES: usize = 64 << 20;

/// The ledger of the files that a proof wrote. One that cannot be read makes it unfinished.
pub(crate) fn read_all(files: impl IntoIterator<Item = Option<Vec<u8>>>) -> Ledger {
    let mut ledger = Ledger::default();
    let mut room = MOST_CLASS_BYTES;
    for bytes in files {
        ledger.runners.insert(RUNNER.to_owned());
        let suites = bytes.and_then(|bytes| parse(&String::from_utf8_lossy(&bytes)));
        if suites.and_then(|suites| add_all(&suites, &mut ledger, &mut room)).is_none() {
            ledger.unfinished.insert(RUNNER.to_owned());
        }
    }
    ledger
}

fn parse(text: &str) -> Option<Vec<TestSuite>> {
    if depth(text)? > DEEPEST {
        return None;
    }
    junit_parser::from_reader(text.as_bytes()).ok().map(|found| found.suites)
}

/// How deeply the elements are nested. It is `None` unless the text is whole XML with some element.
fn depth(text: &str) -> Option<usize> {
    use quick_xml::events::Event;
    let mut reader = quick_xml::Reader::from_str(text);
    let (mut open, mut deepest) = (0_usize, 0);
    loop {
        match reader.read_event().ok()? {
            Event::Start(_) => open += 1,
            Event::End(_) => open = open.checked_sub(1)?,
            Event::Empty(_) => deepest = deepest.max(open + 1),
            Event::Eof => return (open == 0 && deepest > 0).then_some(deepest),
            _ => {}
        }
        deepest = deepest.max(open);
    }
}

/// It is `None` if the names of the classes take more than `room`.
fn add_all(suites: &[TestSuite], ledger: &mut Ledger, room: &mut usize) -> Option<()> {
    suites.iter().try_for_each(|suite| add(suite, ledger, room))
}

fn add(suite: &TestSuite, ledger: &mut Ledger, room: &mut usize) -> Option<()> {
    for case in &suite.cases {
        let status = match case.status {
            TestStatus::Success => Status::Passed,
            TestStatus::Skipped(_) => Status::Skipped,
            TestStatus::Error(_) | TestStatus::Failure(_) => Status::Failed,
        };
        let class = case.classname.as_deref().filter(|name| !name.is_empty()).unwrap_or(&suite.name);
        *room = room.checked_sub(class.len())?;
        let name = case.original_name.clone();
        ledger.add(
            test_id(class, &name),
            TestResult { runner: RUNNER.to_owned(), file: class.to_owned(), name, status },
        );
    }
    add_all(&suite.suites, ledger, room)
}

#[cfg(test)]
mod tests {
    use super::*;

    const REPORT: &str = r#"<?xml version="1.0"?>
<testsuites><testsuite name="outer">
  <testcase classname="Sum" name="adds &amp; carries"/>
  <testcase classname="Sum" name="fails"><failure message="no"/></testcase>
  <testsuite name="inner"><testcase name="waits"><skipped/></testcase></testsuite>
</testsuite></testsuites>"#;

    fn ledger_of(text: &str) -> Ledger {
        read_all([Some(text.into())])
    }

    #[test]
    fn each_case_has_its_class_or_else_its_suite_in_its_id() {
        for text in [REPORT.to_owned(), format!("\u{feff}{}", REPORT.replace('\n', "\r\n"))] {
            let ledger = ledger_of(&text);
            let found: Vec<_> = ledger.tests.iter().map(|(id, test)| (id.as_str(), test.status)).collect();
            let wanted = [
                ("Sum::adds & carries", Status::Passed),
                ("Sum::fails", Status::Failed),
                ("inner::waits", Status::Skipped),
            ];
            assert_eq!(found, wanted);
            assert!(ledger.unfinished.is_empty());
        }
    }

    #[test]
    fn a_long_name_of_a_suite_is_not_copied_without_end() {
        let cases: String = (0..100).map(|number| format!(r#"<testcase name="{number}"/>"#)).collect();
        let ledger = ledger_of(&format!(r#"<testsuite name="{}">{cases}</testsuite>"#, "a".repeat(1 << 20)));
        assert!(ledger.tests.len() < 100 && !ledger.unfinished.is_empty());
    }

    #[test]
    fn a_file_that_is_empty_cut_or_too_deep_is_unfinished() {
        let deep = "<testsuite>".repeat(100_000) + &"</testsuite>".repeat(100_000);
        for text in ["", "all tests passed", &REPORT[..REPORT.len() - 13], &deep] {
            assert!(!ledger_of(text).unfinished.is_empty(), "{text:.40}");
        }
    }
}
