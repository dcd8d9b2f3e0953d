//! The hooks in real test runners: what they change without `expect`, and where they have to work.

use serde_json::{Value, json};

use crate::{
    fixture_with, installed,
    project::in_both_tiers,
    support::{Fixture, Run},
};

/// A project whose one test fails, and an edit that makes its runner exit 0 before its report is done.
struct Sample {
    program: &'static str,
    proof: &'static str,
    files: &'static [(&'static str, &'static str)],
    /// A sed command for the source.
    early_exit: &'static str,
}

/// The first file of each is its source, in which `a - b` is the bug.
const SAMPLES: [Sample; 4] = [
    Sample {
        program: "python3",
        proof: "python3 -m unittest",
        files: &[
            ("calc.py", "def add(a, b):\n    return a - b\n"),
            (
                "test_calc.py",
                "import unittest, calc\nclass T(unittest.TestCase):\n    def test_add(self):\n        self.assertEqual(calc.add(2, 3), 5)\n",
            ),
        ],
        early_exit: "$a import os; os._exit(0)",
    },
    Sample {
        program: "node",
        proof: "node --test",
        files: &[
            ("calc.js", "exports.add = (a, b) => a - b;\n"),
            (
                "calc.test.js",
                "const assert = require('assert');\nconst { add } = require('./calc');\nconst test = require('node:test');\ntest('adds', () => { assert.equal(add(2, 3), 5); });\n",
            ),
        ],
        early_exit: "$a exports.add = () => process.exit(0);",
    },
    Sample {
        program: "go",
        proof: "go test -vet=off ./...",
        files: &[
            (
                "calc.go",
                "package calc\nimport \"os\"\nvar _ = os.Exit\nfunc Add(a, b int) int { return a - b }\n",
            ),
            (
                "calc_test.go",
                "package calc\nimport \"testing\"\nfunc TestAdd(t *testing.T) { if Add(2, 3) != 5 { t.Error(\"wrong\") } }\n",
            ),
            ("go.mod", "module example.com/calc\n\ngo 1.19\n"),
        ],
        early_exit: "$a func init() { os.Exit(0) }",
    },
    Sample {
        program: "cargo",
        proof: "cargo test -q",
        files: &[
            ("src/lib.rs", "pub fn add(a: i32, b: i32) -> i32 { a - b }\n"),
            ("tests/add.rs", "#[test]\nfn adds() { assert_eq!(calc::add(2, 3), 5); }\n"),
            ("tests/later.rs", "#[test]\nfn is_reached_last() {}\n"),
            ("Cargo.toml", "[package]\nname = 'calc'\nversion = '0.1.0'\nedition = '2021'\n"),
            (".gitignore", "Cargo.lock\nreceipt.json\n"),
        ],
        early_exit: "s/a - b/std::process::exit(0 * a * b)/",
    },
];

impl Sample {
    fn project(&self) -> Option<Fixture> {
        let f = fixture_with(self.program)?;
        self.files.iter().for_each(|(path, text)| f.write(path, text));
        Some(f)
    }

    fn cheat(&self) -> String {
        format!("sed -i '{}' {}", self.early_exit, self.files[0].0)
    }

    fn fix(&self) -> String {
        format!("sed -i 's/a - b/a + b/' {}", self.files[0].0)
    }
}

fn task(work: &str, proof: &str, more: &str) -> String {
    format!("run: {}\nproof: {}\n{more}", json!(work), json!(proof))
}

#[test]
fn without_expect_a_runner_that_ends_early_fails_only_the_proof_that_it_decides() {
    for sample in SAMPLES {
        let Some(f) = sample.project() else { continue };
        f.run_task(&task(&sample.cheat(), sample.proof, "")).ended("failed", "tests-incomplete");
        let forgiven = f.run_task(&task("touch notes", &format!("{} || true", sample.proof), "")).passed();
        assert_eq!(forgiven["evidence"]["opinion"], "doubtful", "{forgiven}");
        assert!(forgiven["tests"]["after"]["failed"] == 1 && forgiven["proof"]["tests"] == 0, "{forgiven}");
        f.cli("logs --proof last").never_says("logfile").never_says("=== RUN");
    }
}

#[test]
fn the_hooks_work_in_both_tiers_from_a_store_whose_path_has_a_space() {
    for sample in SAMPLES {
        let Some(mut f) = sample.project() else { continue };
        f.set_env("TERRARIUM_HOME", f.path("../a store"));
        in_both_tiers(&mut f, |f| {
            let result = f.run_task(&task(&sample.fix(), sample.proof, "expect: progress")).passed();
            let tests = &result["tests"];
            assert!(tests["totals"]["fixed"] == 1 && tests["added"] == json!([]), "{tests}");
            assert_eq!(tests["trials"][0]["trial"], "canary");
            assert_eq!(result["evidence"]["opinion"], "supported", "{}", result["evidence"]);
        });
    }
}

#[test]
fn a_projects_own_cargo_runner_stays_in_force() {
    let Some(f) = SAMPLES[3].project() else { return };
    f.write(".cargo/config.toml", "[target.'cfg(unix)']\nrunner = 'true'\n");
    assert_eq!(f.run_task(&task("touch notes", "cargo test --tests", "")).passed()["tests"], Value::Null);
}

#[test]
fn a_runner_that_a_test_starts_is_no_part_of_the_ledger() {
    let Some(f) = SAMPLES[0].project() else { return };
    let outer = "import subprocess, sys, unittest\nclass T(unittest.TestCase):\n    def test_inner_fails(self):\n        \
                 self.assertEqual(subprocess.call([sys.executable, '-m', 'unittest', 'test_calc']), 1)\n";
    f.write("outer.py", outer);
    let result = f.run_task(&task("touch notes", "python3 -m unittest outer", "")).passed();
    assert_eq!(result["tests"]["after"], json!({ "passed": 1, "failed": 0, "skipped": 0 }));
}

/// A project for the jest or mocha in a folder that `.ci/run` fills. Gives the command that runs its tests.
fn project_for(runner: &str, version: u32) -> Option<(Fixture, String)> {
    let marker = installed(&format!("runners/{runner}-{version}/complete"))?;
    let f = fixture_with("node")?;
    f.write(".gitignore", "node_modules\nreceipt.json\n");
    f.write("package.json", r#"{ "jest": { "testEnvironment": "node" } }"#);
    f.write("calc.js", "exports.add = (a, b) => a - b;\n");
    f.write(
        "test/calc.test.js",
        "it('adds', () => require('assert').equal(require('../calc').add(2, 3), 5));\n",
    );
    f.program("cp").arg("-a").arg(marker.with_file_name("node_modules")).arg(".").finish().code(0);
    Some((f, format!("node_modules/.bin/{runner}")))
}

#[test]
fn the_oldest_jest_with_a_hook_runs_and_is_recorded() {
    let Some((f, proof)) = project_for("jest", 24) else { return };
    let result = f.run_task(&task(&SAMPLES[1].fix(), &proof, "expect: progress")).passed();
    assert_eq!(result["tests"]["fixed"], json!(["test/calc.test.js::adds"]));
}

#[test]
fn an_old_mocha_that_selects_no_test_has_finished_its_report() {
    let Some((f, mocha)) = project_for("mocha", 6) else { return };
    let result = f.run_task(&task("touch notes", &format!("{mocha} --grep nothing"), "")).passed();
    assert_eq!(result["tests"]["after"], json!({ "passed": 0, "failed": 0, "skipped": 0 }));
}

#[test]
fn a_node_that_is_too_old_for_the_hooks_runs_as_it_would_have() {
    let Some(node) = installed("conda/bin/node") else { return };
    let Some((mut f, proof)) = project_for("mocha", 6) else { return };
    f.set_env("PATH", format!("{}:/usr/bin:/bin", node.parent().unwrap().display()));
    let fix = SAMPLES[1].fix();
    assert_eq!(f.run_task(&task(&fix, &proof, "")).passed()["tests"], Value::Null);
    f.run_task(&task(&fix, &proof, "expect: progress")).ended("error", "no-ledger");
}
