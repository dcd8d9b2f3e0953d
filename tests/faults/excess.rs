//! A child that leaves too much loses only the part that is too much.

use crate::support::{Fixture, changed_paths};

#[track_caller]
fn keeps_the_rest(flags: impl Fn(&Fixture) -> String, excess: &str) {
    let f = Fixture::new();
    f.sh("echo x > doomed; echo x > log");
    let script = format!("echo fixed > state.txt; rm doomed; mkdir src; echo x > src/new; {excess}");
    let run = f.run_shell(&format!("--proof true {}", flags(&f)), &script);
    let result = run.says("only a part of the change set").ended("failed", "limit-exceeded");
    assert_eq!(changed_paths(&result), ["doomed", "src/new", "state.txt"]);
    assert!(result["proof"].is_null());
    f.cli("apply last --force").code(0);
    assert_eq!(f.sh("cat state.txt log src/new"), "fixed\nx\nx\n");
}

#[test]
fn folders_that_are_too_deep_are_left_out() {
    keeps_the_rest(|_| String::new(), "d=$(printf 'd/%.0s' {1..130}); mkdir -p $d; touch $d/file");
}

#[test]
fn a_flood_of_files_is_left_out() {
    // Names of a few files cost far less than as many files.
    let flood = "mkdir -p flood/0; (cd flood/0; touch {1..1000}); for n in {1..100}; do cp -al flood/0 flood/$n; done";
    keeps_the_rest(|_| String::new(), flood);
}

#[test]
fn oversized_sparse_files_are_left_out_new_or_old() {
    keeps_the_rest(|f| f.policy("[limits]\ndisk = '8MiB'"), "truncate -s 8193K huge log");
}
