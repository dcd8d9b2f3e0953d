use std::collections::BTreeSet;

use super::Definitions;
use crate::{content::fixtures::Scene, proof::test_files::TestFiles};

fn definitions(input: &[(&str, &str)], output: &[(&str, &str)]) -> Definitions {
    let scene = Scene::new();
    let (input, output) = (scene.tree(input), scene.tree(output));
    let with_doctests = ["a.py", "b.py"].map(str::to_owned).into();
    let files = TestFiles::new(None, &BTreeSet::new()).unwrap();
    let files =
        files.with_doctests_in(&with_doctests, &with_doctests, &input, &output, &scene.objects).unwrap();
    Definitions::of(&input, &output, &files, &scene.objects).unwrap()
}

#[test]
fn only_unchanged_tests_count_as_moved() {
    let found = definitions(
        &[
            ("a.rs", "#[test] fn same() { 1 } #[test] fn edited() { 1 } #[test] fn twin() { 1 }"),
            ("b.rs", "#[test] fn stays() {} #[test] fn inward() {} #[test] fn twin() { 2 }"),
        ],
        &[
            ("b.rs", "#[test] fn stays() {} mod m { #[test] fn inward() {} }"),
            ("c.rs", "#[test]\nfn same() {\n1 } #[test] fn edited() { 2 } #[test] fn twin() { 1 }"),
        ],
    );
    assert_eq!(Vec::from_iter(found.moved_tests()), ["inward", "same"]);
}

#[test]
fn a_test_has_not_merely_moved_if_a_name_in_it_may_mean_something_else() {
    let old = "fn f() { 1 } #[cfg(test)] fn check() { f() } #[test] fn t() { check() }";
    let rows = [
        ("", "fn f() { 1 } #[cfg(test)] pub fn check() { f() }", true),
        ("fn f() { 2 } #[cfg(test)] fn check() { f() }", "#[cfg(test)] fn check() { f() }", true),
        ("fn f() { 1 } impl A { fn f() {} }", "#[cfg(test)] fn check() { f() }", true),
        ("fn f() { 2 }", "fn f() { 1 } #[cfg(test)] fn check() { f() }", false),
        ("", "#[cfg(test)] fn f() { 1 } #[cfg(test)] fn check() { f() }", false),
        ("fn f() { 2 } fn g() { 1 }", "use a::{g as f}; #[cfg(test)] fn check() { f() }", false),
        ("fn f() { 2 }", "#[cfg(test)] fn check() {}", false),
    ];
    let test = "#[test] fn t() { let size = a.width(); check(size) }";
    let found =
        definitions(&[("a.rs", test)], &[("b.rs", &format!("{test} fn size() {{}} fn width() {{}}"))]);
    assert!(found.moved_tests().contains("t"));
    for (left, beside, has_moved) in rows {
        let arrived = format!("{beside} #[test] fn t() {{ check() }}");
        let found = definitions(&[("a.rs", old)], &[("a.rs", left), ("b.rs", &arrived)]);
        assert_eq!(found.moved_tests().contains("t"), has_moved, "{left} | {beside}");
    }
}

#[test]
fn the_end_of_a_range_is_a_name_that_a_moved_test_depends_on() {
    let with = |cases| {
        format!("#[cfg(test)] const CASES: u8 = {cases}; #[test] fn t() {{ for _ in 0..CASES {{}} }}")
    };
    for (cases, has_moved) in [(100, true), (0, false)] {
        let found = definitions(&[("a.rs", &with(100))], &[("b.rs", &with(cases))]);
        assert_eq!(found.moved_tests().contains("t"), has_moved);
    }
}

#[test]
fn a_doctest_has_moved_only_if_its_examples_are_the_same() {
    let rust = "/// ```\n/// 1\n/// ```\nfn f() {}";
    let python = "class A:\n    def f():\n        '>>> 1'\n";
    for (from, to, text) in [("a.rs", "b.rs", rust), ("a.py", "b.py", python)] {
        assert_eq!(Vec::from_iter(definitions(&[(from, text)], &[(to, text)]).moved_doctests()), ["f"]);
        assert!(definitions(&[(from, text)], &[(to, &text.replace('1', "2"))]).moved_doctests().is_empty());
        let with_a_copy = [text, &text.replace('1', "2")].concat();
        assert!(definitions(&[(from, text)], &[(to, &with_a_copy)]).moved_doctests().is_empty());
    }
}

#[test]
fn an_item_is_new_if_there_are_more_of_its_name() {
    let found = definitions(
        &[
            ("a.rs", "fn moves() {} impl A { fn new() {} }"),
            ("a.py", "def stays(): pass"),
            ("c.py", "def goes(): pass"),
        ],
        &[
            ("a.rs", "impl A { fn new() {} } impl B { fn new() {} }"),
            ("d/mod.rs", "fn moves() {}"),
            ("a.py", "def stays(): pass\ndef stays(): pass\ndef more(): pass\ndef goes(): pass"),
            ("c.py", ""),
        ],
    );
    assert_eq!(Vec::from_iter(found.new_items()), ["d", "more", "new"]);
}
