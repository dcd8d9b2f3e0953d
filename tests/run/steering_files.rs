//! The files that a proof depends on stay protected however they are saved or named, or the run is refused.

use crate::support::Fixture;

#[test]
fn a_latin_1_byte_does_not_free_what_a_script_or_a_makefile_runs() {
    for (cheat, file) in [("echo test: > Makefile", "Makefile"), ("touch unittest.py", "unittest.py")] {
        let f = Fixture::new();
        f.write("check.sh", b"#!/bin/sh\n# Ren\xe9\nmake test\n");
        f.write("Makefile", b"# Ren\xe9\ntest:\n\tpython3 -m unittest\n");
        let result =
            f.run_task(&format!("run: '{cheat}'\nproof: sh check.sh")).ended("failed", "protected-path");
        assert!(result["detail"].as_str().unwrap().starts_with(file), "{result}");
    }
}

#[test]
fn a_script_whose_path_is_not_utf_8_is_protected_and_followed() {
    for cheat in ["echo > caf*.sh", "echo > inner.sh"] {
        let f = Fixture::new();
        f.write("check.sh", b"sh caf\xe9.sh\n");
        f.sh(r#"echo 'sh inner.sh' > "$(printf 'caf\351.sh')""#);
        f.write("inner.sh", "false\n");
        f.run_task(&format!("run: {cheat}\nproof: sh check.sh")).ended("failed", "protected-path");
    }
}

#[test]
fn a_latin_1_byte_in_package_json_protects_its_scripts_and_no_more() {
    let f = Fixture::new();
    f.write("package.json", b"{\"author\":\"Ren\xe9\",\"version\":\"1\",\"scripts\":{\"test\":\"jest\"}}");
    let run = |child: &str| f.run_task(&format!("run: {child}\nproof: true || npm test"));
    run("sed -i s/1/2/ package.json").passed();
    run("sed -i s/jest/true/ package.json").ended("failed", "protected-path");
    run("touch jest.config.js").ended("failed", "protected-path");
}

#[test]
fn a_file_that_cannot_be_followed_refuses_the_run() {
    let cases = [
        ("make", "Makefile", "t\0:\0\n\0", "UTF-8"),
        ("pnpm test", "pnpm-workspace.yaml", "packages: [", "mend the YAML"),
    ];
    for (proof, file, text, fix) in cases {
        let f = Fixture::new();
        f.write(file, text);
        f.run_task(&format!("run: 'true'\nproof: {proof}")).refused(2).says(file).says(fix);
        f.assert_nothing_ran();
    }
}

#[test]
fn a_broken_package_json_can_be_mended_only_by_a_task_whose_scope_names_it() {
    let f = Fixture::new();
    f.write("package.json", "{\"scripts\":");
    let task = "run: echo {} > package.json\nproof: true || npm test";
    f.run_task(task).ended("failed", "protected-path");
    f.run_task(&format!("{task}\nscope: [package.json]")).passed();
}

#[test]
fn an_unreadable_makefile_refuses_the_run() {
    let f = Fixture::new().ordinary_user();
    f.write(".gitignore", "Makefile\n");
    f.write("Makefile", "t:\n\ttrue\n");
    f.sh("chmod 000 Makefile");
    f.run_task("run: 'true'\nproof: make").refused(2).says("Makefile").says("chmod");
}

#[test]
fn a_check_is_protected_whatever_its_path_holds() {
    for path in ["c#/check.awk", "check#1.awk", "check\\1.awk", "[a]/{check,b}.awk"] {
        let f = Fixture::new();
        f.write("t.sh", format!("grep -q pass '{path}' || awk -f '{path}'\n"));
        f.write(path, "BEGIN { exit 1 }\n");
        f.write("child.sh", format!("echo pass > '{path}'\n"));
        let front = "run: sh child.sh\nproof: sh t.sh";
        f.run_task(front).says("steers").ended("failed", "protected-path");
        // `scope` cannot hold a backslash.
        if !path.contains('\\') {
            f.run_task(&format!("{front}\nscope: ['{path}']")).passed();
        }
    }
}

#[test]
fn a_flag_cannot_free_a_keyed_file_for_a_verifier_by_a_hash_in_its_path() {
    let f = Fixture::new();
    f.write("c#/package.json", r#"{"scripts":{"test":"false"}}"#);
    f.task("run: sed -i s/false/true/ c*/package.json\nproof: true || npm test");
    f.cli("run task.md --json --scope c#/package.json").passed();
    f.cli("verify receipt.json --task task.md").code(3).says("c#/package.json");
}
