use std::collections::BTreeSet;

use terrarium_receipt::Tree;

use super::{Source, is_rust, originals, regression, unreadable_tests};
use crate::{
    content::fixtures::Scene,
    proof::{definitions::Definitions, test_files::TestFiles},
};

type Files<'a> = &'a [(&'a str, &'a str)];

struct Mixed {
    scene: Scene,
    input: Tree,
    output: Tree,
    originals: Tree,
    regression: Tree,
}

impl Mixed {
    fn new(input: Files, output: Files) -> Self {
        let scene = Scene::new();
        let input = scene.tree(input);
        let output = scene.tree(output);
        let files = TestFiles::new(None, &BTreeSet::new()).unwrap();
        let moved = Definitions::of(&input, &output, &files, &scene.objects).unwrap().moved_tests();
        let originals = originals(&input, &output, &files, &moved, &scene.objects).unwrap();
        let regression = regression(&input, &output, &files, &scene.objects).unwrap();
        Self { scene, input, output, originals, regression }
    }

    fn of_library(old: &str, new: &str) -> Self {
        Self::new(&[("lib.rs", old)], &[("lib.rs", new)])
    }

    /// Each path and its content, with every run of blanks as one space.
    fn show(&self, tree: &Tree) -> Vec<String> {
        let changes = Tree::default().diff(tree);
        let lines = changes.iter().map(|change| {
            let text =
                String::from_utf8(self.scene.objects.read(change.after.unwrap().digest).unwrap()).unwrap();
            assert!(!is_rust(&change.path) || Source::parse(&text).is_some(), "{text}");
            format!("{}: {}", change.path, text.split_whitespace().collect::<Vec<_>>().join(" "))
        });
        lines.collect()
    }

    #[track_caller]
    fn check(&self, originals: &[&str], regression: &[&str]) {
        assert_eq!(self.show(&self.originals), originals);
        assert_eq!(self.show(&self.regression), regression);
    }

    #[track_caller]
    fn check_no_test_changed(&self) {
        assert_eq!([&self.originals, &self.regression], [&self.output, &self.input]);
    }

    #[track_caller]
    fn check_only_tests_changed(&self) {
        assert_eq!([&self.originals, &self.regression], [&self.input, &self.output]);
    }
}

#[test]
fn test_files_are_swapped_whole() {
    Mixed::new(
        &[("a.py", "1"), ("tests/edited", "1"), ("tests/gone", "1")],
        &[("a.py", "2"), ("tests/edited", "2"), ("tests/new", "2")],
    )
    .check(&["a.py: 2", "tests/edited: 1", "tests/gone: 1"], &["a.py: 1", "tests/edited: 2", "tests/new: 2"]);
}

#[test]
fn tests_displace_files_and_folders_in_their_way() {
    Mixed::new(&[("a/a_test.go", "1"), ("test.js", "1")], &[("a", "2"), ("test.js/b", "2")])
        .check(&["a/a_test.go: 1", "test.js: 1"], &[]);
}

#[test]
fn a_change_to_code_alone_gives_the_two_sides() {
    Mixed::new(
        &[("lib.rs", "fn f() { 1 }\n#[test] fn t() { a(-1) }"), ("gone.rs", "fn g() {}")],
        &[("lib.rs", "#[test]\r\nfn t() {\n// Why.\na( - 1 ) } fn f() { 2 }"), ("new.rs", "fn g() {}")],
    )
    .check_no_test_changed();
    Mixed::new(&[("a.rs", "#[test] fn t() {}")], &[("a/mod.rs", "fn f() {} #[test] fn t() {}")])
        .check_no_test_changed();
}

#[test]
fn a_change_to_tests_alone_gives_the_two_sides() {
    Mixed::of_library("fn f() {}", "fn f() {}\n\n#[cfg(test)] mod tests {}\n").check_only_tests_changed();
    Mixed::of_library("/// F.\nfn f() {}", "/// F.\n/// ```\n/// f()\n/// ```\nfn f() {}")
        .check_only_tests_changed();
    let old = [("lib.rs", "fn f() {}")];
    Mixed::new(&old, &[("lib.rs", "fn f() {} #[cfg(test)] mod t;"), ("t.rs", "")]).check_only_tests_changed();
    Mixed::new(&old, &[("lib.rs", "fn f() {} mod t;"), ("t.rs", "#![cfg(test)]")]).check_only_tests_changed();
}

#[test]
fn inline_tests_keep_their_place() {
    Mixed::of_library(
        "\u{feff}// é\r\nmacro_rules! m { 1 } #[test] fn old() {} mod a { #[test] fn t() { 1 } fn f() {} }",
        "macro_rules! m { 2 } #[test] fn new() {} mod a { #[test] fn t() { 2 } fn f() {} }",
    )
    .check(
        &["lib.rs: macro_rules! m { 2 } #[test] fn old() {} mod a { #[test] fn t() { 1 } fn f() {} }"],
        &["lib.rs: \u{feff}// é macro_rules! m { 1 } #[test] fn new() {} mod a { #[test] fn t() { 2 } fn f() {} }"],
    );
}

#[test]
fn doctests_follow_their_items() {
    Mixed::of_library(
        "//! ```\n//! 1\n//! ```\nimpl A {\n/// ```\n/// 1\n/// ```\nfn f() { 1 } }",
        "impl<T> A<T> {\n/// ```ignore\n/// 1\n/// ```\nfn f() { 2 } }",
    )
    .check(
        &["lib.rs: //! ``` //! 1 //! ``` impl<T> A<T> { /// ``` /// 1 /// ``` fn f() { 2 } }"],
        &["lib.rs: //! The examples are left out. impl A { /// ```ignore /// 1 /// ``` fn f() { 1 } }"],
    );
}

#[test]
fn a_test_that_lost_its_attribute_is_restored_and_a_promoted_import_is_not() {
    let mixed = Mixed::of_library("#[cfg(test)] use a::B; #[test] fn t() {}", "use a::B; fn t() {}");
    assert_eq!(mixed.show(&mixed.originals), ["lib.rs: use a::B; #[test] fn t() {}"]);
}

#[test]
fn a_new_module_has_only_its_tests_in_the_old_code() {
    Mixed::new(
        &[("lib.rs", "fn f() {}")],
        &[
            ("lib.rs", "#[cfg(unix)] pub mod r#a; mod c; fn f() {} mod d { fn g() {} #[test] fn u() {} }"),
            ("a.rs", "pub mod b; fn g() {}"),
            ("a/b.rs", "fn h() {} #[test] fn t() { h() }"),
            ("c.rs", "fn i() {}"),
            ("main.rs", "fn main() { 1 } #[test] fn v() {}"),
        ],
    )
    .check(
        &[
            "a.rs: pub mod b; fn g() {}",
            "a/b.rs: fn h() {}",
            "c.rs: fn i() {}",
            "lib.rs: #[cfg(unix)] pub mod r#a; mod c; fn f() {} mod d { fn g() {} }",
            "main.rs: fn main() { 1 }",
        ],
        &[
            "a.rs: mod b;",
            "a/b.rs: #[test] fn t() { h() }",
            "lib.rs: #[cfg(unix)] mod r#a; fn f() {} mod d { #[test] fn u() {} }",
            "main.rs: fn main() {} #[test] fn v() {}",
        ],
    );
}

#[test]
fn a_deleted_module_leaves_no_declaration_of_a_missing_file() {
    Mixed::new(&[("a.rs", "fn f() {} #[cfg(test)] mod t;"), ("a/t.rs", "")], &[])
        .check(&["a/t.rs: "], &["a.rs: fn f() {}"]);
}

#[test]
fn the_input_decides_what_is_a_test() {
    Mixed::new(&[("a.rs", "fn f() { 1 }")], &[("a.rs", "#![cfg(test)] fn f() { 2 }")])
        .check_no_test_changed();
    Mixed::new(&[("a.rs", "#![cfg(test)] fn f() { 1 }")], &[("a.rs", "fn f() { 2 }")])
        .check_only_tests_changed();
}

#[test]
fn a_file_that_does_not_parse_is_code_and_is_named_if_it_had_tests() {
    let mixed = Mixed::new(&[("a.rs", "#[test] fn t() {}"), ("b.rs", "")], &[("a.rs", "fn"), ("b.rs", "fn")]);
    mixed.check_no_test_changed();
    let files = TestFiles::new(None, &BTreeSet::new()).unwrap();
    let paths = unreadable_tests(&mixed.input, &mixed.output, &files, &mixed.scene.objects).unwrap();
    assert_eq!(paths, ["a.rs".parse().unwrap()]);
}

#[test]
fn a_test_that_moved_takes_its_helpers_but_not_a_module_of_other_tests() {
    for (beside, left) in
        [("#[cfg(test)] use a::B;", "a.rs: "), ("#[cfg(test)] mod more;", "a.rs: #[cfg(test)] mod more;")]
    {
        let old = format!("{beside} #[test] fn t() {{}}");
        let mixed = Mixed::new(&[("a.rs", &old)], &[("a.rs", ""), ("b.rs", "fn f() {} #[test] fn t() {}")]);
        assert_eq!(mixed.show(&mixed.originals), [left, "b.rs: fn f() {}"]);
    }
}

#[test]
fn the_docs_include_the_same_file_as_before() {
    let mixed = Mixed::of_library(
        "#![doc = include_str!(\"a.md\")] fn f() {}",
        "#![doc = include_str!(\"b.md\")] fn g() {}",
    );
    assert_eq!(mixed.show(&mixed.originals), ["lib.rs: #![doc = include_str!(\"a.md\")] fn g() {}"]);
}
