use std::collections::BTreeSet;

use terrarium_receipt::TreePath;

use super::TestFiles;
use crate::content::fixtures::Scene;

/// The paths among `files` that are tests by default.
fn tests_among<'a>(files: &[(&'a str, &str)]) -> Vec<&'a str> {
    let scene = Scene::new();
    let tree = scene.tree(files);
    let tests = TestFiles::new(None, &BTreeSet::new()).unwrap();
    let holds = |path: &&str| tests.holds(&TreePath::new(*path).unwrap(), &tree, &scene.objects).unwrap();
    files.iter().map(|(path, _)| *path).filter(holds).collect()
}

#[test]
fn default_names() {
    let files = TestFiles::new(None, &BTreeSet::new()).unwrap();
    let tests = "tests/a.rs a/tests/x/src/lib.rs src/fixtures/a.json a/a_test.go a/testdata/b.go test_a.py a/tests.py \
        conftest.py a/test/util.py a.test.ts a.spec.d.tsx test.mjs test-a.js a-test.cts a_test.js spec/a.js \
        src/snapshots/a.snap a.golden a.ambr a/__mocks__/fs.js _test/cases.txt Tests/a.py a/test-cases/b.json \
        __fixtures__/a.js";
    let code = "src/fixtures/a.rs src/test/mod.rs src/tests.rs spec/a.rs spec/a.py spec/a.go tests/util.go \
        test_a.go latest.js contest.py testing/a.py test tests.js spec.md a.test.rs attest/a.js \
        _test/a.go mocks/a.js test-runner/a.js fixtures/a.py app/testcases/models.py test_files/a.js";
    for path in tests.split_whitespace() {
        assert!(files.holds_by_name(path.as_bytes()), "{path}");
    }
    for path in code.split_whitespace() {
        assert!(!files.holds_by_name(path.as_bytes()), "{path}");
    }
}

#[test]
fn stated_paths_replace_the_defaults_and_reported_files_always_count() {
    let files = TestFiles::new(Some(&["checks/*.py".to_owned()]), &["a/b.js".to_owned()].into()).unwrap();
    let held = ["checks/a.py", "a/b.js", "tests/test_a.py"].map(|path| files.holds_by_name(path.as_bytes()));
    assert_eq!(held, [true, true, false]);
    assert!(TestFiles::new(Some(&["{".to_owned()]), &BTreeSet::new()).is_err());
}

#[test]
fn the_declarations_of_a_file_are_resolved_once_however_often_it_is_asked_about() {
    const COUNT: usize = 10_000;
    let library = "#[cfg(test)] mod a;\n".repeat(COUNT);
    let files = [vec![("lib.rs", library.as_str())], vec![("a.rs", ""); COUNT]].concat();
    assert_eq!(tests_among(&files).len(), COUNT);
}

#[test]
fn internal_go_helpers_are_tests() {
    let files = [
        (
            "internal/a.go",
            "// A.\npackage a\n\nimport \"os\"\nimport (\n\t\"fmt\" // (a)\n\t\"testing\"\n)\n",
        ),
        ("x/internal/b.go", "package a\r\nimport tt \"testing\"\r\n"),
        ("internal/c.go", "package a\n// import \"testing\"\nimport \"os\"\nvar a = `\nimport \"testing\"`"),
        ("public/d.go", "package a\nimport \"testing\"\n"),
    ];
    assert_eq!(tests_among(&files), ["internal/a.go", "x/internal/b.go"]);
}

#[test]
fn rust_files_are_tests_if_only_tests_load_them() {
    let root = "mod a; mod fixtures; mod both; #[cfg(test)] mod support;
        #[cfg(test)] #[path = \"both.rs\"] mod again; #[cfg(test)] mod inline { mod deep; }";
    let files = [
        ("src/lib.rs", root),
        ("src/a.rs", "#[cfg(test)] mod tests; #[cfg(test)] #[path = \"a_checks.rs\"] mod checks; mod own;"),
        ("src/a/tests.rs", ""),
        ("src/a/own.rs", "#![cfg(test)]"),
        ("src/a_checks.rs", ""),
        ("src/both.rs", ""),
        ("src/fixtures/mod.rs", ""),
        ("src/inline/deep.rs", ""),
        ("src/support/mod.rs", "mod clock;"),
        ("src/support/clock.rs", ""),
        ("src/x.rs", "#[path = \"y.rs\"] mod y;"),
        ("src/y.rs", "#[path = \"x.rs\"] mod x;"),
        ("src/broken.rs", "#![cfg(test)] fn"),
    ];
    let expected = "src/a/tests.rs src/a/own.rs src/a_checks.rs src/inline/deep.rs src/support/mod.rs src/support/clock.rs";
    assert_eq!(tests_among(&files).join(" "), expected);
}

#[test]
fn a_document_that_the_input_includes_as_docs_is_a_test() {
    let scene = Scene::new();
    let library = r#"#![cfg_attr(unix, doc = include_str!("../README.md"))]
        #[doc = include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/a.md"))]
        #[doc = include_str!("../examples/a.rs")]
        fn f() { let doc = include_str!("help.txt"); }"#;
    let paths =
        ["a/README.md", "a/docs/a.md", "README.md", "a/examples/a.rs", "a/src/help.txt", "a/Cargo.toml"];
    let with =
        |library| scene.tree(&[&paths.map(|path| (path, ""))[..], &[("a/src/lib.rs", library)]].concat());
    let (input, output) = (with(library), with("#![doc = include_str!(\"../../README.md\")]"));
    let reported = ["a/src/lib.rs".to_owned()].into();
    let files = TestFiles::new(None, &BTreeSet::new()).unwrap();
    let files = files.with_doctests_in(&reported, &reported, &input, &output, &scene.objects).unwrap();
    assert_eq!(
        paths.map(|path| files.holds_by_name(path.as_bytes())),
        [true, true, false, false, false, false]
    );
    assert!(files.is_a_new_document(&"README.md".parse().unwrap()));
}

#[test]
fn data_that_the_docs_show_is_code() {
    let scene = Scene::new();
    let with = |library| {
        scene.tree(&[
            ("lib.rs", library),
            ("default.toml", "a = 1"),
            ("guide", "```\nf()\n```"),
            ("data.txt", "b"),
        ])
    };
    let input = with(r#"#![doc = include_str!("default.toml")] #![doc = include_str!("guide")]"#);
    let output = with(r#"#![doc = include_str!("data.txt")]"#);
    let reported = ["lib.rs".to_owned()].into();
    let files = TestFiles::new(None, &BTreeSet::new()).unwrap();
    let files = files.with_doctests_in(&reported, &reported, &input, &output, &scene.objects).unwrap();
    assert!(files.holds_by_name(b"guide"));
    assert!(!files.holds_by_name(b"default.toml"));
    assert!(!files.is_a_new_document(&"data.txt".parse().unwrap()));
}

#[test]
fn a_document_is_a_test_if_the_baseline_reports_doctests_in_it() {
    let scene = Scene::new();
    let tree = scene.tree(&[("README.md", ""), ("later.md", ""), ("a.pyx", "")]);
    let before = ["README.md", "a.pyx"].map(str::to_owned).into();
    let after = ["later.md".to_owned()].into();
    let files = TestFiles::new(None, &BTreeSet::new()).unwrap();
    let files = files.with_doctests_in(&before, &after, &tree, &tree, &scene.objects).unwrap();
    assert!(files.holds_by_name(b"README.md"));
    assert!(!files.holds_by_name(b"later.md") && !files.holds_by_name(b"a.pyx"));
    assert!(files.has_python_doctests(&"a.pyx".parse().unwrap()));
}
