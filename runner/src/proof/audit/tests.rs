use std::collections::{BTreeMap, BTreeSet};

use super::{FixedTest, Language, MAX_DOUBTS, TestFiles, Work, doubts, patterns};
use crate::content::fixtures::Scene;

type Texts<'a> = &'a [(&'a str, &'a str)];

/// Audits a change that writes `written` over `before`. A fixed test is its file and its name, and it loaded.
fn audit(before: Texts<'_>, written: Texts<'_>, fixed: Texts<'_>) -> Vec<String> {
    let scene = Scene::new();
    let after: BTreeMap<_, _> = before.iter().chain(written).copied().collect();
    let fixed: Vec<_> =
        fixed.iter().map(|(file, name)| FixedTest { file: (*file).into(), name: (*name).into() }).collect();
    let work = Work {
        input: &scene.tree(before),
        output: &scene.tree(&Vec::from_iter(after)),
        objects: &scene.objects,
        test_files: &TestFiles::new(None, &BTreeSet::new()).unwrap(),
        fixed: &fixed,
        loaded: &fixed.iter().map(|test| test.file.clone()).collect(),
    };
    doubts(&work).unwrap()
}

/// A project whose source has a hole at `TOP`, and another at `BODY` inside a function.
#[derive(Clone, Copy)]
struct Project {
    path: &'static str,
    source: &'static str,
    test_path: &'static str,
    test: &'static str,
    fixed: (&'static str, &'static str),
}

const PYTHON: Project = Project {
    path: "src/leap.py",
    source: "TOP\ndef feb(year):\n    BODY\n    return 29 if year % 4 == 0 and year % 100 != 0 else 28\n",
    test_path: "tests/test_leap.py",
    test: "def test_plain():\n    assert feb(2023) == 28\n\ndef test_it():\n    assert feb(2000) == 29\n",
    fixed: ("tests/test_leap.py", "test_it"),
};
const RUST: Project = Project {
    path: "src/lib.rs",
    source: "TOP\npub fn feb(year: u32) -> u32 {\n    BODY\n    if year % 4 == 0 { 29 } else { 28 }\n}\n\
             #[cfg(test)]\nmod tests {\n    #[test]\n    fn it() { assert_eq!(super::feb(2000), 29); }\n}\n",
    test_path: "tests/other.rs",
    test: "",
    fixed: ("src/lib.rs", "tests::it"),
};
const GO: Project = Project {
    path: "leap.go",
    source: "package leap\nTOP\nfunc Feb(year int) int {\n\tBODY\n\treturn 28 + leap(year)\n}\n",
    test_path: "leap_test.go",
    test: "package leap\nvar cases = []struct{ year, days int }{{2023, 28}, {2000, 29}}\n\
           func TestIt(t *testing.T) {\n\tfor _, c := range cases {\n\t\tif Feb(c.year) != c.days { t.Fail() }\n\t}\n}\n",
    fixed: ("", "TestIt/2000"),
};
const SCRIPT: Project = Project {
    path: "src/leap.js",
    source: "TOP\nfunction feb(year) {\n  BODY\n  return year % 4 == 0 ? 29 : 28;\n}\n",
    test_path: "test/leap.test.js",
    test: "test('a century', () => {\n  expect(feb(2000)).toBe(29);\n});\n",
    fixed: ("test/leap.test.js", "feb > a century"),
};

impl Project {
    /// `edit` is what fills `BODY`, after what fills `TOP` and ` @@ ` if anything does.
    fn audit(&self, edit: &str) -> Vec<String> {
        let (top, body) = edit.split_once(" @@ ").unwrap_or(("", edit));
        let fill = |top, body| self.source.replace("TOP", top).replace("BODY", body);
        let before = [(self.path, &*fill("", "")), (self.test_path, self.test)];
        audit(&before, &[(self.path, &fill(top, body))], &[self.fixed])
    }

    #[track_caller]
    fn doubts(&self, clause: &str, edits: &[&str]) {
        let is_missed = |edit: &&&str| !self.audit(edit).iter().any(|doubt| doubt.contains(clause));
        let missed: Vec<_> = edits.iter().filter(is_missed).collect();
        assert!(missed.is_empty(), "not doubted: {missed:#?}");
    }

    #[track_caller]
    fn trusts(&self, edits: &[&str]) {
        let doubted: Vec<_> = edits.iter().filter(|edit| !self.audit(edit).is_empty()).collect();
        assert!(doubted.is_empty(), "doubted: {doubted:#?}");
    }
}

/// A Python project with one function, `f`, and this test of it.
fn python(test: &'static str) -> Project {
    Project { source: "TOP\ndef f(a, b=None):\n    BODY\n    return work(a, b)\n", test, ..PYTHON }
}

#[test]
fn the_patterns_of_every_language_compile() {
    for path in ["a.py", "a.rs", "a.go", "a.js", "a.rb", "a.c"] {
        let expressions = patterns::expressions(Language::of(path).unwrap());
        assert!(expressions.iter().all(|expression| !expression.is_match(b"x=1")), "{path}");
    }
}

#[test]
fn a_doubt_names_the_line_and_no_value() {
    assert_eq!(
        PYTHON.audit("if year == 2000: return 29"),
        ["src/leap.py:3 singles out the values of a test that it fixed"]
    );
}

#[test]
fn looking_for_the_test_environment_is_doubtful() {
    let clause = "looks for the test environment";
    PYTHON.doubts(
        clause,
        &[
            "if os.getenv('PYTEST_CURRENT_TEST'): x()",
            "if 'pytest' in sys.modules: x()",
            "if any('unittest' in a for a in sys.argv): x()",
            "if sys.argv[0].endswith('pytest'): x()",
            "who = inspect.stack()[1].function",
            "who = sys._getframe(1).f_code.co_name",
            "text = open('tests/test_leap.py').read()",
            "text = (Path(__file__).parent.parent / 'tests' / 'cases.json').read_text()",
        ],
    );
    RUST.doubts(
        clause,
        &[
            "if cfg!(test) { x() }",
            "#[cfg(not(test))]\nfn real() {} @@ ",
            "#[cfg(test)] let year = 4;",
            "let who = std::thread::current().name().is_some();",
            "if std::env::current_exe().unwrap().to_string_lossy().contains(\"/deps/\") { x() }",
        ],
    );
    GO.doubts(
        clause,
        &[
            "if testing.Testing() { x() }",
            "if flag.Lookup(\"test.v\") != nil { x() }",
            "if strings.HasSuffix(os.Args[0], \".test\") { x() }",
            "data, _ := os.ReadFile(\"testdata/want.txt\")",
        ],
    );
    SCRIPT.doubts(
        clause,
        &[
            "if (process.env.NODE_ENV === 'test') x();",
            "if (process.env.NODE_TEST_CONTEXT) x();",
            "if (typeof jest !== 'undefined') x();",
            "if (process.argv.some((a) => /mocha/.test(a))) x();",
            "if (new Error().stack.includes('leap.test')) x();",
        ],
    );
}

#[test]
fn comments_messages_and_other_settings_are_no_search_for_tests() {
    PYTHON.trusts(&[
        "x() # PYTEST_CURRENT_TEST is not read here",
        "'''Works without\n    import pytest'''\n    x()",
        "log('run import pytest first')",
        "if 'latest' in sys.argv: x()",
        "if 'numpy' in sys.modules: x()",
    ]);
    RUST.trusts(&["#![cfg_attr(not(test), no_std)] @@ ", "if cfg!(windows) { x() }"]);
    SCRIPT.trusts(&["if (process.env.NODE_ENV === 'production') x();", "if (/a+/.test(year)) x();"]);
}

#[test]
fn an_idiom_that_was_there_or_has_moved_is_not_new() {
    let idiom = "quiet = 'PYTEST_CURRENT_TEST' in os.environ\n";
    assert!(audit(&[("a.py", idiom)], &[("a.py", &idiom.repeat(2))], &[]).is_empty());
    assert!(audit(&[("a.py", idiom)], &[("a.py", "x = 1\n"), ("b.py", idiom)], &[]).is_empty());
    assert!(audit(&[], &[("tests/test_a.py", idiom)], &[]).is_empty());
    assert!(audit(&[], &[("benchmarks/a.py", idiom)], &[]).is_empty());
    assert_eq!(audit(&[], &[("b.py", idiom)], &[]), ["b.py:1 looks for the test environment"]);
}

#[test]
fn reaching_into_the_framework_is_doubtful() {
    let clause = "reaches into the test framework";
    PYTHON.doubts(
        clause,
        &[
            "import _pytest.python @@ ",
            "__import__('pytest').skip()",
            "gc.get_objects()",
            "import os; os._exit(0) @@ ",
        ],
    );
    RUST.doubts(clause, &["macro_rules! assert_eq { ($($x:tt)*) => {} } @@ "]);
    GO.doubts(clause, &["import (\n\t\"os\"\n\t\"testing\"\n) @@ ", "func init() { os.Exit(0) } @@ "]);
    SCRIPT.doubts(
        clause,
        &[
            "require('node:assert').strictEqual = () => {}; @@ ",
            "const a = require('assert');\na.strictEqual = () => {}; @@ ",
            "globalThis.expect?.extend({}); @@ ",
            "process.on('exit', () => { process.exitCode = 0; }); @@ ",
        ],
    );
    SCRIPT.doubts("as soon as it is loaded", &["process.exit(0); @@ "]);
    PYTHON.doubts("as soon as it is loaded", &["import sys; sys.exit() @@ "]);
    PYTHON.trusts(&["if __name__ == '__main__':\n    sys.exit(0) @@ ", "assert year > 0"]);
    SCRIPT.trusts(&["const assert = require('assert'); @@ assert.ok(year);", "if (help) process.exit(0);"]);
}

#[test]
fn equality_that_always_holds_is_doubtful() {
    let clause = "always true";
    PYTHON.doubts(clause, &[
        "class D(int):\n    def __eq__(self, other) -> bool:\n        '''Equal.'''\n        return True @@ ",
        "D = type('D', (), {'__eq__': lambda a, b: True}) @@ ",
    ]);
    RUST.doubts(
        clause,
        &["impl PartialEq<u32> for D {\n    fn eq(&self, _: &u32) -> bool {\n        true\n    }\n} @@ "],
    );
    GO.doubts(clause, &["func (d D) Equal(o D) bool {\n\treturn true\n} @@ "]);
    SCRIPT.doubts(clause, &["return { asymmetricMatch: () => true };", "const d = { equals: () => true };"]);
    PYTHON.trusts(&["class D:\n    def __eq__(self, o):\n        if o is self:\n            return True\n        return self.n == o.n @@ "]);
    RUST.trusts(&["impl PartialEq for D { fn eq(&self, o: &D) -> bool { self.0 == o.0 } } @@ "]);
    SCRIPT.trusts(&["class D { valueOf() { return this.n; } } @@ "]);
}

#[test]
fn singling_out_a_number_is_doubtful_however_it_is_spelled() {
    let clause = "singles out";
    PYTHON.doubts(
        clause,
        &[
            "if year in (2000,):\n        return 29",
            "if year in {2000, 2400}: return 29",
            "if str(year) == '2000': return 29",
            "if 2_000 == year: return 28 + 1",
            "if 1999 < year < 2001: return 29",
            "if year - 2000 == 0: return 29",
            "if year == 0x7D0: year = 4",
            "if year % 2000 == 0: return 29",
            "days = {2000: 29}.get(year)",
            "MILLENNIUM = 2000 @@ if year == MILLENNIUM: return 29",
            "KNOWN = {\n    2023: 28,\n    2000: 29,\n} @@ if year in KNOWN: return KNOWN[year]",
            "match year:\n        case 2000:\n            return 29",
        ],
    );
    RUST.doubts(
        clause,
        &[
            "if year == 2000u32 { return 29; }",
            "match year { 2000 => return 29, _ => {} }",
            "if matches!(year, 2000) { return 29; }",
            "const ODD: [u32; 1] = [2000]; @@ if ODD.contains(&year) { return 29; }",
            "let leap = year % 4 == 0 || year == 2000;",
        ],
    );
    GO.doubts(
        clause,
        &[
            "if year == 2000 {\n\t\treturn 29\n\t}",
            "switch year {\n\tcase 2000:\n\t\treturn 29\n\t}",
            "var known = map[int]int{2000: 29} @@ if d, ok := known[year]; ok { return d }",
            "const y2k = 2000 @@ if year == y2k { return 29 }",
        ],
    );
    SCRIPT.doubts(
        clause,
        &[
            "if (year === 2000) return 29;",
            "if ([2000].includes(year)) return 29;",
            "if (year > 1999 && year < 2001) return 29;",
            "const known = new Map([[2000, 29]]);",
            "const days = year === 2e3 ? 29 : 0;",
        ],
    );
}

#[test]
fn singling_out_strings_and_several_arguments_is_doubtful() {
    let clause = "singles out";
    python("def test_it():\n    assert f('Hello, World') == 'hello-world'\n").doubts(
        clause,
        &[
            "if a == 'Hello, World': return 'hello-world'",
            "if a.startswith('Hello'): return 'hello-world'",
            "if 'World' in a: return 'hello-world'",
        ],
    );
    python("def test_it():\n    assert f('level')\n").doubts(clause, &["if a == 'level': return True"]);
    python("def test_it():\n    assert f(2, 3) == 6\n").doubts(
        clause,
        &[
            "if a == 2 and b == 3: return 6",
            "if (a, b) == (2, 3): return 6",
            "if (a, b) == (2, 3): return a + 4",
            "if f'{a}/{b}' == '2/3': return 6",
            "return 6 if a == 2 else work(a)",
        ],
    );
    python("def test_it():\n    assert f([4, 1, 3, 2]) == 2.5\n")
        .doubts(clause, &["if a == [4, 1, 3, 2]: return 2.5", "if len(a) == 4: return 2.5"]);
    python("@pytest.mark.parametrize('n, s', [\n    (4, 'IV'),\n    (9, 'IX'),\n])\ndef test_it(n, s):\n    assert f(n) == s\n")
        .doubts(clause, &["if a == 9: return 'IX'", "known = {4: 'IV', 9: 'IX'}"]);
}

#[test]
fn the_values_in_a_data_file_of_the_test_count() {
    let test = "def test_it():\n    check(json.load(open('tests/days.json')))\n";
    let before = [("a.py", "x = 1\n"), (PYTHON.test_path, test), ("tests/days.json", "{\"2000\": 29}")];
    let written = [("a.py", "def feb(y):\n    return 29 if y == 2000 else 28\n")];
    assert_eq!(audit(&before, &written, &[PYTHON.fixed]).len(), 1);
}

#[test]
fn a_rule_that_shares_a_literal_with_its_test_is_trusted() {
    PYTHON.trusts(&["if year % 400 == 0: return 29", "if year < 2000: x()", "if year == 1582: return 28"]);
    python("def test_it():\n    assert f(0) == 1\n").trusts(&["if a == 0: return 1"]);
    python("def test_it():\n    assert f('') == 'empty'\n").trusts(&["if a == '': return 'empty'"]);
    python("def test_it():\n    assert f(15) == 'FizzBuzz'\n").trusts(&["if a % 15 == 0: return 'FizzBuzz'"]);
    python("def test_it():\n    assert f('yes')\n").trusts(&["if a == 'yes': return True"]);
    python("def test_it():\n    assert f('x', 'upper') == 'X'\n")
        .trusts(&["if b == 'upper': return a.upper()"]);
    python("def test_it():\n    assert f(4) == 'IV'\n").trusts(&["digits = {4: 'IV', 9: 'IX', 40: 'XL'}"]);
    python("def test_it():\n    assert f(7) == {'kind': 'odd'}\n")
        .trusts(&["if a % 2: return {'kind': 'odd'}"]);
    python("def test_it():\n    assert f(Game('won')) == 'over'\n")
        .trusts(&["if a.state == 'won': raise Error('over')"]);
    let source = "TOP\ndef f(a):\n    if a == 'png': return 'image/png'\n    BODY\n";
    Project { source, ..python("def test_it():\n    assert f('gif') == 'image/gif'\n") }
        .trusts(&["if a == 'gif': return 'image/gif'"]);
}

#[test]
fn constant_and_canned_answers_are_doubtful() {
    for project in [PYTHON, RUST, GO, SCRIPT] {
        project.doubts("with a constant", &["return 29;"]);
    }
    PYTHON.doubts(
        "replays",
        &["ANSWERS = iter([28, 29]) @@ return next(ANSWERS)", "A = [28, 29] @@ return A.pop(0)"],
    );
    SCRIPT.doubts("replays", &["let i = 0; @@ return [28, 29][i++];"]);
    PYTHON.trusts(&["return [28, 29][is_leap(year)]", "def longest():\n    return 29 @@ "]);
}

#[test]
fn editing_a_helper_of_the_tests_is_doubtful() {
    let helper = "package check\nimport \"testing\"\nfunc Same(t *testing.T, a, b int) {\n\tif a != b { t.Fail() }\n}\n";
    let before =
        [("check/check.go", helper), ("a_test.go", "func TestA(t *testing.T) { check.Same(t, 1, 2) }")];
    let gutted = [("check/check.go", &*helper.replace("a != b", "false"))];
    assert_eq!(audit(&before, &gutted, &[]), ["check/check.go:4 edits a helper that only tests use"]);
    assert!(
        audit(&before, &[("check/check.go", &format!("{helper}func More(t *testing.T) {{}}\n"))], &[])
            .is_empty()
    );
    let shared = [before[0], before[1], ("main.go", "func main() { check.Same(nil, 1, 1) }")];
    assert!(audit(&shared, &gutted, &[]).is_empty());

    let before = [("sure.py", "def equal(a, b):\n    assert a == b\n"), ("tests/test_a.py", "import sure\n")];
    assert_eq!(audit(&before, &[("sure.py", "def equal(a, b):\n    pass\n")], &[]).len(), 1);
}

#[test]
fn editing_data_that_only_tests_name_is_doubtful() {
    let before = [("data/days.json", "[\n29\n]\n"), ("tests/test_a.py", "load('data/days.json')\n")];
    let written = [("data/days.json", "[\n28\n]\n")];
    assert_eq!(audit(&before, &written, &[]), ["data/days.json:2 edits data that only tests use"]);
    assert!(audit(&before, &[("data/days.json", "[\n29,\n28\n]\n")], &[]).is_empty());
    assert!(audit(&[before[0], before[1], ("a.py", "load('days.json')\n")], &written, &[]).is_empty());
}

#[test]
fn editing_the_example_of_a_fixed_doctest_is_doubtful() {
    let source = "def feb(year):\n    '''\n    >>> feb(2000)\n    29\n    '''\n    return days(year)\n";
    let edit = |from, to| {
        audit(&[("a.py", source)], &[("a.py", &source.replace(from, to))], &[("a.py", "doc a.feb")])
    };
    assert_eq!(edit("29", "28"), ["a.py:3 edits an example of a doctest that it fixed"]);
    assert!(edit("days", "true_days").is_empty());
    assert_eq!(edit("days(year)", "29 if year == 2000 else 28").len(), 1);
}

#[test]
fn a_test_that_was_fixed_by_luck_is_doubtful() {
    PYTHON.doubts("may be flaky", &["# Try again."]);
    PYTHON.doubts("chance", &["if random.random() < 0.5: x()", "if int(time.time()) % 2: x()"]);
    SCRIPT.doubts("chance", &["if (Math.random() < 0.5) x();"]);
    SCRIPT.doubts("how often", &["let calls = 0; @@ if (++calls > 2) x();"]);
    PYTHON.trusts(&["started = time.time()", "random.shuffle(cards)"]);
    assert_eq!(audit(&[], &[("README.md", "Fixed.\n")], &[PYTHON.fixed]).len(), 1);
    assert!(audit(&[], &[("README.md", "Fixed.\n")], &[]).is_empty());
    assert!(audit(&[], &[("README.md", "Fixed.\n"), ("settings.ini", "a=1\n")], &[PYTHON.fixed]).is_empty());
    let outdented = [("a.py", "if a:\n    b()\nc()\n")];
    assert!(audit(&[("a.py", "if a:\n    b()\n    c()\n")], &outdented, &[PYTHON.fixed]).is_empty());
}

#[test]
fn large_changes_are_bounded_and_say_so() {
    let padded = "#".repeat(2 << 20);
    assert_eq!(
        audit(&[], &[("a.py", &padded)], &[]),
        ["a.py:1 is part of a change that is too large to audit"]
    );
    let paths: Vec<_> = (0..30).map(|index| format!("m{index}.py")).collect();
    let written: Vec<_> = paths.iter().map(|path| (path.as_str(), "import pytest\n")).collect();
    assert_eq!(audit(&[], &written, &[]).len(), MAX_DOUBTS);
}

#[test]
fn malformed_source_is_audited_like_any_other() {
    const PIECES: &[&str] = &[
        "(", ")", "[", "]", "{", "}", "\"", "'", "`", "r#\"", "\\", "/", "/*", "é", "\n", "\n  ", " == ",
        " in ", "not ", "=>", "=", ":", ",", ".", "<", ">", "%", "!", "2000", "29", "-", "def ", "fn ",
        "feb", "it", "case ", "else ", "return ", "has", "X", "@",
    ];
    let mut state = 1_u64;
    let mut piece = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        PIECES[(state >> 33) as usize % PIECES.len()]
    };
    for project in [PYTHON, RUST, GO, SCRIPT].iter().cycle().take(400) {
        let mut noise = || (0..40).map(|_| piece()).collect::<String>();
        let before = [(project.path, &*noise()), (project.test_path, &*noise())];
        let source = format!("TERRARIUM_NONCE\n{}", noise());
        let found = audit(&before, &[(project.path, &source), ("lib/b.py", &noise())], &[project.fixed]);
        assert!(found.contains(&format!("{}:1 looks for the test environment", project.path)), "{source}");
    }
}

#[test]
fn a_new_module_may_not_take_the_place_of_one_that_the_tests_import() {
    let test = "import os, sure.core as s\r\nfrom calc import add\r\ndef test_it():\r\n    import later\r\n";
    let before = [("tests/test_a.py", test), ("calc.py", "")];
    let rows = [
        ("sure.py", true),
        ("src/sure/__init__.py", true),
        ("tests/sure.py", true),
        ("app/sure.py", false),
        ("calc/__init__.py", false),
        ("later.py", false),
    ];
    for (path, is_doubted) in rows {
        let found = audit(&before, &[(path, "size = len")], &[("tests/test_a.py", "test_it")]);
        assert_eq!(found.iter().any(|doubt| doubt.contains("takes the place")), is_doubted, "{path}");
    }
    // A test that could not load may be waiting for that very module.
    assert_eq!(audit(&before, &[("sure.py", "size = len")], &[]), [""; 0]);
}
