use globset::GlobBuilder;

use super::Machine;
use crate::Tools;

/// Asserts that each path or `path#key` of `steers` is covered, and that none of `free` is.
#[track_caller]
fn check(files: &[(&str, &str)], proof: &[&str], steers: &str, free: &str) {
    let machine = Machine::new();
    files.iter().for_each(|(path, text)| machine.write(&format!("project/{path}"), text));
    let commands: Vec<Vec<String>> =
        proof.iter().map(|line| line.split(' ').map(str::to_owned).collect()).collect();
    let entries = Tools::steering(&commands, &machine.at("project"));
    let split = |entry: &'_ str| {
        entry.split_once('#').map_or((entry.to_owned(), None), |(a, b)| (a.to_owned(), Some(b.to_owned())))
    };
    let compile = |(glob, key): (String, _)| {
        (GlobBuilder::new(&glob).literal_separator(true).build().unwrap().compile_matcher(), key)
    };
    let globs: Vec<_> = entries.iter().map(|entry| compile(split(entry))).collect();
    let covered = |target: &str| {
        let (path, wanted) = split(target);
        let mut globs = globs.iter().filter(|(_, key)| key.is_none() || *key == wanted);
        globs.any(|(glob, _)| std::path::Path::new(&path).ancestors().any(|above| glob.is_match(above)))
    };
    for target in steers.split_whitespace() {
        assert!(covered(target), "{target} is free under {entries:#?}");
    }
    for target in free.split_whitespace() {
        assert!(!covered(target), "{target} is covered by {entries:#?}");
    }
}

#[test]
fn python_runners_cannot_be_shadowed() {
    let shadows = "unittest.py unittest/__main__.py argparse.py difflib/__init__.py re.pyc org.py \
                   signal.abi3.so gettext/__init__.abi3.so src/sitecustomize.py .python-version";
    check(
        &[],
        &["python3 -m unittest"],
        shadows,
        "calc.py pkg/__init__.py pkg/types.py __init__.py conftest.py",
    );
    let config =
        "a/conftest.py pytest.ini pluggy.py _pytest/__init__.py pyproject.toml#tool.pytest tox.ini#pytest";
    for proof in [
        "pytest -q",
        ".venv/bin/python3.12 -I -m pytest",
        "uv run pytest",
        "python -m coverage run -m pytest",
    ] {
        check(&[], &[proof], config, "pyproject.toml#project.dependencies src/a.py html/index.html");
    }
    check(
        &[("src/a.py", "")],
        &["PYTHONPATH=src timeout 9 python -munittest"],
        "src/unittest.py",
        "src/a.py",
    );
    check(&[("ci/check.py", "")], &["python3 ci/check.py"], "ci/check.py ci/json.py", "ci/helper.py");
    check(&[("app/__main__.py", "")], &["python3 -m app"], "runpy.py", "app/__main__.py");
}

#[test]
fn cargo_keeps_its_harness_and_may_gain_dependencies() {
    let steers =
        ".cargo/config rust-toolchain build.rs Cargo.toml#lib a/Cargo.toml#test Cargo.toml#package.autotests";
    check(
        &[],
        &["env A=1 cargo test"],
        steers,
        "Cargo.toml#dependencies Cargo.lock src/build.rs clippy.toml",
    );
    check(&[], &["cargo clippy"], "clippy.toml", "");
    check(&[], &["grep -q cargo notes"], "", ".cargo/config");
    check(&[], &["go test ./..."], "go.work pkg/go.mod", "go.mod go.sum pkg/a.go");
}

#[test]
fn package_scripts_are_followed_into_workspaces() {
    let files = [
        (
            "package.json",
            r#"{"workspaces":["p/*"],"scripts":{"pretest":"tsc","test":"npm run unit -ws","x":"ava"}}"#,
        ),
        (
            "p/a/package.json",
            r#"{"scripts":{"unit":"jest -c 'my.js' && node run-tests.js && node cli.js && npm t"}}"#,
        ),
        ("p/a/my.js", ""),
        ("p/a/run-tests.js", ""),
        ("p/a/cli.js", ""),
    ];
    let steers =
        "p/a/package.json#scripts .npmrc tsconfig.json p/a/jest.config.ts p/a/my.js p/a/run-tests.js";
    check(&files, &["npm test"], steers, "package.json#dependencies p/a/cli.js ava.config.js");
}

#[test]
fn make_goals_and_their_scripts_are_followed() {
    let makefile = "PY ?= python3\n-include local.cfg\nall:\n\tcargo build\n\
                    check: unit prog\n\t@./run.sh # all of them\nunit:\n\t$(PY) -m pytest\n\
                    prog: a.c\n\tcc -o prog a.c\n.PHONY: unit\n";
    let files = [("sub/Makefile", makefile), ("sub/run.sh", "# it's here\n./run.sh; sh -ec 'go test'\n")];
    let steers =
        "sub/GNUmakefile sub/Makefile.sh x.mk sub/local.cfg sub/check sub/run.sh sub/pytest.py sub/go.work";
    check(&files, &["make -C sub check"], steers, "sub/a.c sub/prog sub/unit .cargo/config");
    check(&files, &["cd sub", "make"], ".cargo/config", "conftest.py");
}

#[test]
fn files_that_refer_to_themselves_end() {
    let makefile = "A = $(A)$(A)$(A)$(A)$(A)$(A)$(A)$(A)\ninclude Makefile\nt: t\n\t$(MAKE) t $(A)\n";
    check(
        &[("Makefile", makefile), ("package.json", "[")],
        &["make", "npm test", "", "python -m", "sh"],
        "t",
        "a.c",
    );
}
