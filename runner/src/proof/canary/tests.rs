use std::{fs, os::unix::fs::symlink};

use proptest::{collection::vec, prelude::*, sample::select};
use tempfile::TempDir;

use super::{Breaking, Seed, Target, plant};
use crate::content::fixtures::seeded;

fn target(runner: &str, file: &str, name: &str) -> Target {
    Target { runner: runner.to_owned(), file: file.to_owned(), name: name.to_owned() }
}

/// The planted text, with `LOW` and `HIGH` for its numbers, and whether it breaks the target.
///
/// The text is read and written as Latin-1.
fn planted(files: &[(&str, &str)], target: &Target) -> Option<(String, bool)> {
    planted_with(Breaking::AtOnce, files, target)
}

fn planted_with(breaking: Breaking, files: &[(&str, &str)], target: &Target) -> Option<(String, bool)> {
    let root = TempDir::new().unwrap();
    for (path, text) in files {
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text.chars().map(|letter| u8::try_from(letter).unwrap()).collect::<Vec<_>>())
            .unwrap();
    }
    let planted = plant(root.path(), target, "k7", breaking)?;
    assert_eq!(planted.path, root.path().join(files.last().unwrap().0));
    let seed = Seed::new("k7", Breaking::AtOnce);
    let text: String = planted.text.into_iter().map(char::from).collect();
    let text = text.replace(&seed.low.to_string(), "LOW").replace(&seed.high.to_string(), "HIGH");
    Some((text, planted.breaks_target))
}

fn in_file(runner: &str, file: &str, name: &str, text: &str) -> Option<(String, bool)> {
    planted(&[(file, text)], &target(runner, file, name))
}

#[test]
fn python_keeps_its_encoding_tabs_and_line_endings() {
    let text = "# é\r\nclass A(B):\r\n\tdef test_a(me): me.assertTrue('é')\r\nunittest.main()";
    let expected = "# é\r\nclass A(B):\r\n\tdef test_a(me):\r\n\t\tme.assertTrue(LOW == HIGH)\r\n\t\tme.assertTrue('é')\r\n\r\n\
        \tdef test_a_k7(me):\r\n\t\tme.assertTrue(LOW == HIGH)\r\nunittest.main()";
    assert_eq!(in_file("unittest", "t.py", "t.A.test_a", text), Some((expected.to_owned(), true)));
}

#[test]
fn a_target_fails_at_its_end_only_if_it_is_sure_to_get_there() {
    for (runner, file, name, text, expected) in [
        (
            "pytest",
            "t.py",
            "test_a",
            "def test_a(): call()",
            "def test_a():\n    call()\n    assert LOW == HIGH\n",
        ),
        (
            "pytest",
            "t.py",
            "test_a",
            "def test_a():\n if b:\n  call() # c\n",
            "  call() # c\n assert LOW == HIGH\n",
        ),
        (
            "pytest",
            "t.py",
            "test_a",
            "def test_a():\n def b():\n  return 1\n b()",
            " b()\n assert LOW == HIGH\n",
        ),
        (
            "pytest",
            "t.py",
            "test_a",
            "def test_a():\n if b: return\n c()",
            "def test_a():\n assert LOW == HIGH\n",
        ),
        ("jest", "t.js", "a", "it('a', async () => { await call() });", "await call() \n  ;if (Number(LOW)"),
        ("jest", "t.js", "a", "it('a', () => { return call() });", "=> {\n  if (Number(LOW)"),
        ("mocha", "t.js", "a", "it('a', function (t) { t() });", "(t) {\n  if (Number(LOW)"),
    ] {
        let (found, breaks) =
            planted_with(Breaking::AtItsEnd, &[(file, text)], &target(runner, file, name)).unwrap();
        assert!(breaks && found.contains(expected), "{found}");
    }
}

#[test]
fn python_breaks_only_a_definition_that_is_sure_to_run() {
    let breaks = |name, text| in_file("pytest", "t.py", name, text).map(|(_, breaks)| breaks);
    assert_eq!(breaks("test_a[1]", "@pytest.mark.parametrize('n', [1])\ndef test_a(n): pass"), Some(true));
    assert_eq!(breaks("A::test_a", "def test_a(): pass\nclass A:\n def test_a(self): pass"), Some(true));
    assert_eq!(breaks("test_a", "def test_a(): pass\ndef test_a(): pass"), Some(false));
    assert_eq!(breaks("test_a", "def test_a(): pass\ntest_a = wrap(test_a)"), Some(false));
    assert_eq!(breaks("test_a", "'''\ndef test_a(): pass\n'''\nfrom b import *"), Some(false));
    assert_eq!(breaks("test_a", "@pytest.mark.xfail\ndef test_a(): pass"), Some(false));
    assert_eq!(breaks("test_a", "@raises(Exception)\ndef test_a(): pass"), Some(false));
    assert_eq!(breaks("A::test_a", "class A(TestCase):\n async def test_a(self): pass"), Some(false));
    assert_eq!(breaks("A::test_a", "class A(Base): pass"), Some(false));
    assert_eq!(breaks("test_a", "pytestmark = pytest.mark.xfail\ndef test_a(): pass"), None);
    assert_eq!(breaks("t.add", "def add(): pass"), None);
}

#[test]
fn javascript_uses_the_names_and_assertions_of_the_file() {
    let head = "import { test, suite } from 'node:test'\nimport { ok, equal as same } from 'node:assert'\n";
    let text = format!(
        "{head}test('b', () => {{ ok(/[(']/) }})\nsuite('a', () => {{ test('b', () => {{ same(1, 1) }}) }})"
    );
    let expected = format!(
        "{head}test('b', () => {{ ok(/[(']/) }})\nsuite('a', () => {{ test('b', () => {{\n  same(LOW, HIGH); same(1, 1) }}) }})\n\n\
         test('a b_k7', () => {{\n  same(LOW, HIGH);\n}});\n\ntest('a b_k7_2', () => {{\n  ok(Number(LOW) === HIGH);\n}});\n"
    );
    assert_eq!(in_file("node", "t.mjs", "a > b", &text), Some((expected, true)));
}

#[test]
fn javascript_breaks_only_a_definition_that_is_sure_to_run() {
    let breaks = |text| in_file("jest", "t.js", "a", text).map(|(_, breaks)| breaks);
    assert_eq!(breaks("it(`a`, async function (done) {})"), Some(true));
    assert_eq!(breaks("it('a', () => {}); it('a', () => {})"), Some(false));
    assert_eq!(breaks("if (x) { it('a', () => {}) }"), Some(false));
    assert_eq!(breaks("it('a', () => expect(1).toBe(1))"), Some(false));
    assert_eq!(breaks("it.failing('a', () => {}); it('b', () => {})"), Some(false));
    assert_eq!(breaks("// it('a', () => {})"), None);
}

#[test]
fn go_finds_the_file_and_leaves_the_parent_of_a_subtest_alone() {
    let text = "package a\nfunc TestA(x *testing.T) { x.Fatal() }";
    let files =
        [("a/a_test.go", "package a\nvar a = `\nfunc TestA(t *testing.T) {}`"), ("a/b_test.go", text)];
    let check = "\n\tif got := LOW; got != HIGH {\n\t\tx.Fatal(\"got\", got)\n\t}\n";
    let added = format!("\n\nfunc TestA_k7(x *testing.T) {{{check}}}\n");
    assert_eq!(planted(&files, &target("go", "a", "TestA/sub")), Some((format!("{text}{added}"), false)));
    let broken = format!("package a\nfunc TestA(x *testing.T) {{{check} x.Fatal() }}{added}");
    assert_eq!(planted(&files, &target("go", "a", "TestA")), Some((broken, true)));
    assert_eq!(planted(&[("a_test.go", text), ("b_test.go", text)], &target("go", "", "TestA")), None);
}

#[test]
fn rust_follows_modules_from_the_root() {
    let text = "mod tests {\n    #[test]\n    fn t() {\n        assert_eq!(1, 1);\n    }\n}\n";
    let files = [("tests/api.rs", "mod a;"), ("tests/api/a.rs", ""), ("tests/a/mod.rs", text)];
    let expected = "mod tests {\n    #[test]\n    fn t() {\n        assert_eq!(LOW, HIGH);\n        assert_eq!(1, 1);\n    }\n\n    \
        #[test]\n    fn t_k7() {\n        assert_eq!(LOW, HIGH);\n    }\n}\n";
    assert_eq!(
        planted(&files, &target("cargo", "tests/api.rs", "a::tests::t")),
        Some((expected.to_owned(), true))
    );
}

#[test]
fn rust_breaks_only_a_definition_that_is_sure_to_fail() {
    let breaks = |name, text| in_file("nextest", "lib.rs", name, text).map(|(_, breaks)| breaks);
    assert_eq!(breaks("no_panic", "#[tokio::test] async fn no_panic() {}"), Some(true));
    assert_eq!(breaks("t", "#[test] #[should_panic] fn t() {}"), Some(false));
    assert_eq!(breaks("t", "#[cfg(a)] #[test] fn t() {} #[cfg(b)] #[test] fn t() {}"), Some(false));
    assert_eq!(breaks("t::case_1", "#[rstest] fn t() {}"), Some(false));
    assert_eq!(breaks("t", "fn main() {}"), None);
    assert_eq!(breaks("doc t", "#[test] fn t() {}"), None);
}

#[test]
fn nothing_is_planted_through_a_link_or_outside_the_root() {
    let temp = TempDir::new().unwrap();
    let root = temp.path().join("root");
    fs::create_dir(&root).unwrap();
    fs::write(temp.path().join("t.py"), "def test_a(): pass").unwrap();
    symlink("..", root.join("up")).unwrap();
    assert!(plant(temp.path(), &target("pytest", "t.py", "test_a"), "k7", Breaking::AtOnce).is_some());
    for file in ["up/t.py", "../t.py"] {
        assert!(plant(&root, &target("pytest", file, "test_a"), "k7", Breaking::AtOnce).is_none());
    }
}

const FRAGMENTS: &[&str] = &[
    "def test_a(self):",
    "class A:",
    "it('a', () => {",
    "})",
    "func TestA(t *T) {",
    "}",
    "(",
    ")",
    "\n",
    "\n ",
    "\r",
    "\\",
    "'",
    "\"\"\"",
    "`",
    "${",
    "/",
    "/*",
    "#",
    "@",
    "é",
    "pass",
    ":",
];

proptest! {
    #![proptest_config(seeded(12))]

    #[test]
    fn whatever_is_planted_in_odd_text_names_the_token(parts in vec(select(FRAGMENTS), 0..6)) {
        let starts = [
            ("pytest", "t.py", "A::test_a", "class A:\n def test_a(self):"),
            ("mocha", "t.js", "a", "it('a', () => {})"),
            ("go", "a_test.go", "TestA", "func TestA(t *T) {}"),
        ];
        for (runner, file, name, start) in starts {
            let place = if runner == "go" { "" } else { file };
            let text = start.to_owned() + &parts.concat();
            if let Some((planted, _)) = planted(&[(file, &text)], &target(runner, place, name)) {
                prop_assert!(planted.contains("_k7"));
            }
        }
    }
}
