//! The source code of a project, and what its test runners report.
//!
//! In a project, a file that comes twice has its old and its new content. The file `test` has three lines: the
//! runner, the file and the name of one test.

use std::{collections::BTreeSet, fs};

use super::{
    audit::{self, FixedTest, Work},
    canary::{self, Breaking, Target},
    definitions::Definitions,
    evidence, hooks, junit,
    mask::{Language, bracket_pairs, mask},
    mixed_trees, python_source, report,
    rust_source::{self, Orphans},
    summary_lines,
    test_edits::TestEdits,
    test_files::TestFiles,
};
use crate::checks::input::{Files, store};

fn test_of(files: &Files) -> Target {
    let text = files.text("test");
    let mut lines = text.lines();
    let [runner, file, name] = std::array::from_fn(|_| lines.next().unwrap_or_default().to_owned());
    Target { runner, file, name }
}

/// The input is tried as each kind of report and output. Each test in a ledger is of a runner that began.
pub fn reports(data: &[u8]) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(format!("a{}", report::ENDING));
    fs::write(&path, data).unwrap();
    for ledger in [report::read_all(folder.path()), junit::read_all([Some(data.to_vec())])] {
        assert!(ledger.tests.values().all(|test| ledger.runners.contains(&test.runner)));
    }
    let _ = summary_lines::count_passed(&[path]);
    let text = String::from_utf8_lossy(data);
    assert!(evidence::without_labels(&text).len() <= text.len());
    hooks::checks::read_output(&text);
}

/// Masking leaves each byte in its place, or hides it. Giving a Python file its own doctests changes nothing.
pub fn masking(data: &[u8]) {
    for language in [Language::Python, Language::Go, Language::JavaScript] {
        let masked = mask(data, language);
        assert!(masked.is_ascii() && masked.len() == data.len());
        assert!(masked.bytes().zip(data).all(|(shown, byte)| shown == *byte || b" \"_".contains(&shown)));
        assert!(bracket_pairs(&masked).into_iter().flatten().all(|(open, close)| open < close));
    }
    for versions in Files::of(data).versions(".py").into_values() {
        let [old, new] = versions.map(|bytes| python_source::Source::read(bytes.to_vec()));
        assert_eq!(new.with_doctests_of(&new), versions[1]);
        let _ = (new.with_doctests_of(&old), new.loose_doctests());
    }
}

/// Blanking a Rust file's tests keeps its lines. Giving it its own tests changes neither them nor its code.
pub fn rust_source(data: &[u8]) {
    let line_ends = |text: &str| Vec::from_iter(text.match_indices('\n').map(|(at, _)| at));
    for versions in Files::of(data).versions(".rs").into_values() {
        let parse = |bytes| rust_source::Source::parse(str::from_utf8(bytes).ok()?);
        let [Some(old), Some(new)] = versions.map(parse) else { continue };
        assert_eq!(line_ends(&rust_source::without_tests(&new.text).unwrap()), line_ends(&new.text));
        assert_eq!(new.with_tests_of(&new, Orphans::Drop), new.text);
        let _ = (new.has_same_tests(&old), new.has_same_code(&old));
        let _ = new.with_tests_of(&old, Orphans::Keep(&BTreeSet::new()));
    }
}

/// Planting adds a test with the token, and keeps all of the file but for blanks.
pub fn canary(data: &[u8]) {
    const TOKEN: &str = "t0ken";
    let files = Files::of(data);
    let project = files.write();
    let breaking = [Breaking::Never, Breaking::AtOnce, Breaking::AtItsEnd][data.len() % 3];
    let Some(planted) = canary::plant(project.path(), &test_of(&files), TOKEN, breaking) else { return };
    assert!(memchr::memmem::find(&planted.text, TOKEN.as_bytes()).is_some());
    assert!(breaking != Breaking::Never || !planted.breaks_target);
    let mut original = fs::read(&planted.path).unwrap();
    original.retain(|byte| !byte.is_ascii_whitespace() && *byte != b'\\');
    let mut new = planted.text.iter();
    assert!(original.iter().all(|byte| new.any(|kept| kept == byte)));
}

/// The audit of a change does not fail, and each doubt is one line. No change raises no doubt.
pub fn audit(data: &[u8]) {
    let files = Files::of(data);
    let (_folder, objects) = store();
    let [input, output] = files.trees(&objects);
    let Target { file, name, .. } = test_of(&files);
    let work = Work {
        input: &input,
        output: &output,
        objects: &objects,
        test_files: &TestFiles::new(None, &BTreeSet::new()).unwrap(),
        loaded: &BTreeSet::from([file.clone()]),
        fixed: &[FixedTest { file, name }],
    };
    let doubts = audit::doubts(&work).unwrap();
    assert!(doubts.iter().all(|doubt| !doubt.contains(char::is_control)));
    assert!(input != output || doubts.is_empty());
}

/// Any change can be parted into its tests and its code. With no change, both mixed trees are the input.
pub fn changes(data: &[u8]) {
    let files = Files::of(data);
    let (_folder, objects) = store();
    let [input, output] = files.trees(&objects);
    let with_doctests = BTreeSet::from([test_of(&files).file]);
    let tests = TestFiles::new(None, &BTreeSet::new()).unwrap();
    let tests = tests.with_doctests_in(&with_doctests, &with_doctests, &input, &output, &objects).unwrap();
    let definitions = Definitions::of(&input, &output, &tests, &objects).unwrap();
    let _ = (definitions.moved_doctests(), definitions.new_items());
    let moved = definitions.moved_tests();
    let originals = mixed_trees::originals(&input, &output, &tests, &moved, &objects).unwrap();
    let regression = mixed_trees::regression(&input, &output, &tests, &objects).unwrap();
    assert!(input != output || (originals == input && regression == input));
    mixed_trees::unreadable_tests(&input, &output, &tests, &objects).unwrap();

    let changes = input.diff(&output);
    TestEdits::of(&changes, &objects).unwrap();
    crate::go_includes::are_in(&output, &objects).unwrap();
    for entry in changes.iter().filter_map(|change| change.after) {
        let _ = crate::git::is_an_lfs_pointer(entry.digest, &objects);
    }
}
