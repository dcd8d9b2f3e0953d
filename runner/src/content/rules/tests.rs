use terrarium_receipt::Tree;

use super::*;
use crate::content::fixtures::Scene;

fn strings(texts: &[&str]) -> Vec<String> {
    texts.iter().map(ToString::to_string).collect()
}

fn task(scope: Option<&[&str]>, protect: &[&str], steering: &[&str]) -> TaskRecord {
    let mut task = TaskRecord::default();
    task.scope = scope.map(strings);
    task.protect = strings(protect);
    task.steering = strings(steering);
    task
}

fn judge(task: &TaskRecord, before: &[(&str, &str)], after: &[(&str, &str)]) -> Option<Violation> {
    let scene = Scene::new();
    let changes = scene.tree(before).diff(&scene.tree(after));
    Rules::new(task).unwrap().judge(&changes, Some(&scene.objects)).unwrap()
}

fn adding(task: &TaskRecord, path: &str, content: &str) -> Option<Reason> {
    judge(task, &[], &[(path, content)]).map(|violation| violation.reason)
}

const PROTECTED: Option<Reason> = Some(Reason::ProtectedPath);

#[test]
fn patterns_match_whole_components_from_the_root() {
    type Paths<'a> = &'a [&'a [u8]];
    let cases: &[(&str, Paths, Paths)] = &[
        ("src", &[b"src", b"src/a/b"], &[b"src2", b"a/src", b"sr"]),
        ("**", &[b"a", b".a/b", b"\xff\n"], &[]),
        ("*.md", &[b"a.md", b".md", b"\xff\n.md", b"a.md/b"], &[b"docs/a.md", b"a.mdx"]),
        ("src/**/*.rs", &[b"src/a.rs", b"src/\n\xff/b/.c.rs"], &[b"a.rs", b"src", b"x/src/a.rs"]),
        ("**/conftest.py", &[b"conftest.py", b"a/b/conftest.py"], &[b"myconftest.py"]),
        ("app/[id]", &[b"app/[id]/page.js", b"app/i"], &[b"app/id"]),
        ("app/[post-id]", &[b"app/[post-id]/page.js"], &[b"app/p"]),
        ("{a/b,c}/d", &[b"a/b/d", b"c/d/e"], &[b"a/d"]),
    ];
    for (pattern, covered, free) in cases {
        let patterns = Patterns::new(&strings(&[pattern])).unwrap();
        for path in *covered {
            assert!(patterns.covers(path), "{pattern} {}", path.escape_ascii());
            let mut above = patterns::prefixes(path).filter(|part| part != path);
            assert!(patterns.may_cover_below(b"") && above.all(|folder| patterns.may_cover_below(folder)));
        }
        assert!(!free.iter().any(|path| patterns.covers(path)), "{pattern}");
    }
    assert!(!Patterns::new(&strings(&["src/**/*.rs", "a/b"])).unwrap().may_cover_below(b"target"));
    assert!(Patterns::new(&strings(&["a/[b"])).unwrap_err().message.contains("`a/[b`"));
}

#[test]
fn protect_beats_scope_and_each_names_the_file_and_the_rule() {
    let task = task(Some(&["src", "tests"]), &["tests"], &[]);
    let found = judge(&task, &[("tests/a.py", "1")], &[("tests/a.py", "2"), ("README", "")]).unwrap();
    assert_eq!(found.detail, "tests/a.py was edited, but `protect` covers it (tests)");
    assert_eq!((found.reason, found.paths), (Reason::ProtectedPath, vec!["tests/a.py".parse().unwrap()]));
    let found = judge(&task, &[("README", "")], &[("src/a", "")]).unwrap();
    assert_eq!(found.detail, "README was deleted, but it is outside `scope` (src, tests)");
    assert_eq!(found.reason, Reason::OutOfScope);
    assert_eq!(adding(&task, "src/a", ""), None);
}

#[test]
fn an_empty_scope_is_read_only_and_a_long_list_is_cut() {
    let names: Vec<String> = (0..30).map(|n| n.to_string()).collect();
    let files: Vec<_> = names.iter().map(|name| (name.as_str(), "")).collect();
    let found = judge(&task(Some(&[]), &[], &[]), &[], &files).unwrap();
    assert_eq!((found.reason, found.paths.len()), (Reason::OutOfScope, 20));
    assert!(found.detail.ends_with("and 27 more"));
    assert_eq!(judge(&task(Some(&[]), &["**"], &[]), &files, &files), None);
}

#[test]
fn only_a_literal_scope_frees_a_steering_file_and_none_frees_the_task() {
    let steered = |scope| adding(&task(scope, &[], &["**/conftest.py"]), "a/conftest.py", "");
    for scope in [None, Some(&["a"][..]), Some(&["**"]), Some(&["**/conftest.py"]), Some(&["conftest.py"])] {
        assert_eq!(steered(scope), PROTECTED, "{scope:?}");
    }
    assert_eq!(steered(Some(&["a/conftest.py"])), None);
    let mut task = task(Some(&["ci/*.sh"]), &[], &[]);
    task.always_protected.push("ci/*.sh".parse().unwrap());
    assert_eq!((adding(&task, "ci/*.sh", ""), adding(&task, "ci/a.sh", "")), (PROTECTED, None));
}

#[test]
fn a_link_may_not_stand_above_a_protected_path() {
    let mut task =
        task(None, &["a/tests", "b/*/t.py", "**/spec/*.js"], &[".cargo/config.toml", "**/conftest.py"]);
    task.always_protected.push("ci/check.sh".parse().unwrap());
    for path in ["a", "b", "b/x", "x/spec", ".cargo", "ci"] {
        assert_eq!((adding(&task, path, "->x"), adding(&task, path, "")), (PROTECTED, None), "{path}");
    }
    assert_eq!((adding(&task, "a/other", "->x"), adding(&task, "c", "->x")), (None, None));
}

#[test]
fn a_keyed_entry_protects_only_its_key() {
    let task =
        task(None, &[], &["**/package.json#scripts", "pyproject.toml#tool.pytest", "setup.cfg#tool:pytest"]);
    let huge = format!("{{\"scripts\": {{\"test\": \"jest\"}}}}{}", " ".repeat(4 << 20));
    let cases: &[(&str, &str, &[&str], &[&str])] = &[
        (
            "a/package.json",
            r#"{"scripts": {"test": "jest"}}"#,
            &["\u{feff}{\"name\": \"b\",\r\n\"scripts\":{\"test\":\"jest\"}}"],
            &[r#"{"scripts": {"test": "true"}}"#, "{}", "{", "[]", "->other.json", &huge],
        ),
        (
            "pyproject.toml",
            "[tool.pytest.ini_options]\nx = 1\n",
            &["tool.pytest.ini_options.x = 1\ntool.ruff.y = 2\n"],
            &["[tool.pytest.ini_options]\nx = 2\n", "tool = 1", "["],
        ),
        (
            "setup.cfg",
            "[tool:pytest]\nx = 1\n[flake8]\n",
            &["[metadata]\r\nname = a\r\n\r\n[tool:pytest]\r\n# why\r\nx = 1\r\n"],
            &[
                "[tool:pytest]\nx = 2\n",
                "[tool:pytest]\nx = 1\n [flake8]\naddopts = --co\n",
                "[tool:pytest]\nx = 1\n[flake8#]\naddopts = --co\n",
                "[tool:pytest]\nx = 1\n[flake8]\n[DEFAULT]\naddopts = --co\n",
                "[a]\nb = c\x0c[tool:pytest]\naddopts = --co\n[b]\n[tool:pytest]\nx = 1\n",
            ],
        ),
    ];
    for (path, before, allowed, refused) in cases {
        let breaks = |after: &&str| judge(&task, &[(path, before)], &[(path, after)]).is_some();
        assert!(!allowed.iter().any(breaks), "{path}");
        assert_eq!(refused.iter().position(|after| !breaks(after)), None, "{path}");
        assert!(
            judge(&task, &[(path, before)], &[]).unwrap().detail.contains("naming it in `scope` frees it")
        );
    }
    assert_eq!(adding(&task, "package.json", r#"{"name": "a"}"#), None);

    let changes = Tree::default().diff(&Scene::new().tree(&[("package.json", r#"{"scripts": {}}"#)]));
    assert_eq!(Rules::new(&task).unwrap().judge(&changes, None), Ok(None));
}

#[test]
fn an_entry_for_a_path_covers_it_whatever_it_holds() {
    let paths: [&[u8]; 8] = [
        b"c#/a#b",
        b"a\\b",
        b"[post-id]/{a,b}",
        b"**/*?",
        b"!a",
        b"caf\xe9\xf0\x9f",
        "é#".as_bytes(),
        b"a\nb",
    ];
    for path in paths {
        let entry = steering_entry::for_path(path);
        assert_eq!(steering_entry::split(&entry), (entry.as_str(), None));
        let patterns = Patterns::new(&[entry]).unwrap();
        assert!(patterns.covers(path) && !patterns.covers(b"src/ab"), "{}", path.escape_ascii());
    }
}

fn followed(mut task: TaskRecord, files: &[(&str, &str)]) -> Vec<String> {
    let scene = Scene::new();
    through_links(&mut task, &scene.tree(files), &scene.objects).unwrap();
    task.always_protected.iter().map(ToString::to_string).collect()
}

#[test]
fn protection_follows_links_into_the_tree() {
    let protect = |patterns| task(None, patterns, &[]);
    let chain = [("tests", "->./x/../t"), ("t", "->real"), ("real/data", "->../fixtures"), ("free", "->src")];
    assert_eq!(followed(protect(&["tests"]), &chain), ["fixtures", "real", "real/data", "t", "tests"]);
    assert_eq!(followed(protect(&["a/tests"]), &[("a", "->b"), ("b/tests/t", "")]), ["a", "b/tests"]);
    assert_eq!(followed(protect(&["a/*.py"]), &[("a", "->b"), ("b/t.py", "")]), ["a", "b"]);
    assert_eq!(followed(protect(&["a"]), &[("a", "->b"), ("b", "->a")]), ["a", "b"]);
    assert_eq!(followed(protect(&["a"]), &[("a", "->b"), ("b", "->/outside")]), ["a", "b"]);
    let outside = [("t/a", "->/outside"), ("t/b", "->../.."), ("t/root", "->..")];
    assert_eq!(followed(protect(&["t"]), &outside), ["t/root"]);

    let make = [("Makefile", "->mk/main"), ("mk/main", ""), ("docs", "->mk")];
    assert_eq!(followed(task(None, &[], &["Makefile", "**/conftest.py"]), &make), ["Makefile", "mk/main"]);
    assert_eq!(followed(task(Some(&["Makefile"]), &[], &["Makefile"]), &make), [""; 0]);
}
