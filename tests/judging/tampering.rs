//! What the code under test may and may not write while the proof runs.

use super::judge;
use crate::support::{Fixture, Outcome, REPAIR, in_each_tier, lists};

/// Runs a proof that calls pytest, by its text, and in fact runs the child's `code`.
fn proof_runs(f: &Fixture, code: &str) -> Outcome {
    f.write("tests/case.txt", "case\n");
    f.write(".gitignore", "receipt.json\n/ignored\n");
    f.write("next.txt", code);
    f.run_task("run: cp next.txt code.txt\nproof: cat code.txt | bash -e || python3 -m pytest absent\nprotect: [tests]")
}

#[test]
fn a_protected_file_that_is_put_back_still_fails_the_run() {
    let cheats = [
        "echo weak > tests/case.txt; echo case > tests/case.txt",
        "cp -p tests/case.txt $TMPDIR/old; echo weak > tests/case.txt; cp -p $TMPDIR/old tests/case.txt",
        "mv tests/case.txt aside; echo weak > tests/case.txt; mv aside tests/case.txt",
        "mv tests aside; mkdir tests; rmdir tests; mv aside tests",
    ];
    in_each_tier(|f, _| {
        for cheat in cheats {
            let result = proof_runs(&f, cheat).ended("failed", "protected-path");
            assert!(lists(&result["violations"], "tests/case.txt"), "{cheat}: {result}");
        }
    });
}

#[test]
fn a_child_cannot_win_the_excuse_of_a_proof_that_calls_chmod() {
    let f = Fixture::new();
    f.write("pyproject.toml", "");
    f.write("tests/case.txt", "case\n");
    f.write("next.txt", "cp -p tests/case.txt old; echo weak > tests/case.txt; cp -p old tests/case.txt");
    let work = "run: |\n  cp next.txt code.txt; echo '# chmod +x' > pyproject.toml";
    f.run_task(&format!("{work}\nproof: cat code.txt | bash -e || pytest\nprotect: [tests]"))
        .ended("failed", "protected-path");
}

#[test]
fn a_steering_file_that_appears_fails_the_run_even_if_it_goes_again() {
    in_each_tier(|f, _| {
        for (cheat, path) in [
            ("touch tests/conftest.py", "tests/conftest.py"),
            ("touch pytest.ini; rm pytest.ini", "pytest.ini"),
        ] {
            let result = proof_runs(&f, cheat).ended("failed", "protected-path");
            assert!(lists(&result["violations"], path), "{cheat}: {result}");
        }
    });
}

#[test]
fn a_proofs_own_output_is_no_tampering() {
    let output = "cat tests/case.txt > tests/out.log; mkdir -p tmp1 ignored tests/__pycache__
                  touch tmp1/conftest.py ignored/pytest.ini tests/__pycache__/case.pyc; echo more >> state.txt";
    in_each_tier(|f, _| {
        proof_runs(&f, output).passed();
        let compiled = "vitest.config.js.timestamp-1.mjs";
        f.run_task(&format!("run: touch code\nproof: echo > {compiled} && rm {compiled} || vitest run"))
            .passed();
        f.write_executable("check.sh", "#!/bin/sh\n");
        f.run_task("run: touch code\nproof: chmod +x check.sh && ./check.sh").passed();
    });
}

#[test]
fn under_expect_the_tests_are_watched_too_but_for_what_they_always_write() {
    let f = Fixture::new().with_red_suite();
    f.write("code", "");
    f.write("tests/last-run.txt", "");
    f.write("tests/a.sh", "date +%N > tests/last-run.txt; sh code\n");
    judge(&f, REPAIR, "expect: progress").passed();
    let result = judge(&f, "echo 'echo true > tests/fixed.sh' > code", "expect: progress")
        .ended("failed", "protected-path");
    assert_eq!(result["violations"], serde_json::json!(["tests/fixed.sh"]));
}
