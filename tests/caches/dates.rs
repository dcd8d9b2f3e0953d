//! With a setup, cached or not, `make` sees the files in the order in which they were written.

use super::{setup_from, with_kept_copies};
use crate::support::Fixture;

const SETUP: &str = "setup: mkdir deps; cat deps.lock config > deps/tool";

/// A project whose tracked `out` is made from `config`. Its proof does as `make` would with these `prerequisites`.
fn task(f: &Fixture, prerequisites: &str, child: &str) -> String {
    f.write("config", "wrong\n");
    f.write("out", "wrong\n");
    format!(
        "{SETUP}\nrun: {child}\nproof: for file in {prerequisites}; do if [ $file -nt out ]; then cp config out; fi; done; grep right out"
    )
}

#[test]
fn a_run_of_the_setup_keeps_the_order_of_the_childs_writes() {
    with_kept_copies(|f| {
        let write = |first, second| format!("echo {first} > out; sleep .05; echo {second} > config");
        f.run_task(&task(&f, "config", &write("right", "bad"))).ended("failed", "proof-failed");
        let result = f.run_task(&task(&f, "config", &write("bad", "right"))).passed();
        assert_eq!(setup_from(&result, "proof"), None);
    });
}

#[test]
fn a_cached_setup_keeps_the_order_of_the_users_writes() {
    with_kept_copies(|f| {
        let task = task(&f, "config", "touch note");
        f.run_task(&task).ended("failed", "proof-failed");
        f.sh("echo right > out; sleep .05; touch config");
        let result = f.run_task(&task).ended("failed", "proof-failed");
        assert!(setup_from(&result, "proof").is_some(), "{result}");
    });
}

#[test]
fn what_a_cached_setup_has_made_is_newer_than_every_source() {
    with_kept_copies(|f| {
        let task = task(&f, "deps/tool", "sleep .05; echo right > out");
        let result = f.run_task(&task).ended("failed", "proof-failed");
        assert!(setup_from(&result, "proof").is_some(), "{result}");
    });
}

#[test]
fn a_tool_that_reads_milliseconds_sees_the_order_too() {
    with_kept_copies(|f| {
        let is_later = "test $(date -r second +%s%3N) -gt $(date -r first +%s%3N)";
        for setup in ["", SETUP] {
            f.write("config", "");
            f.run_task(&format!("{setup}\nrun: touch first; sleep .05; touch second\nproof: {is_later}"))
                .passed();
        }
    });
}

#[test]
fn beside_a_build_what_a_cached_setup_has_made_is_newer_too() {
    with_kept_copies(|f| {
        f.write(".gitignore", "deps\ntarget\n");
        f.write("Cargo.toml", "[workspace]\n");
        f.write("target/built", "");
        let task = task(&f, "deps/tool", "sleep .05; echo right > out");
        let result = f.run_task(&format!("{task} || test ! -e target/built")).ended("failed", "proof-failed");
        assert!(setup_from(&result, "proof").is_some(), "{result}");
    });
}

#[test]
fn gits_index_agrees_with_a_file_that_is_newer_than_a_cached_setup() {
    with_kept_copies(|f| {
        f.write("config", "");
        f.task(&format!("{SETUP}\nrun: touch note\nproof: git diff-index --quiet HEAD -- src"));
        f.commit();
        f.cli("run task.md").code(0);
        f.sh("sleep .15; echo more >> src/code.txt; sleep .05");
        f.commit();
        assert!(setup_from(&f.cli("run task.md --json").passed(), "proof").is_some());
    });
}

/// A workspace from which files are hidden has a fresh `.git`, whose index terrarium refreshes with git.
#[test]
fn git_is_not_run_on_the_host_after_a_setup() {
    with_kept_copies(|f| {
        f.write("secret.txt", "");
        f.commit();
        let setup = format!("git config core.fsmonitor 'touch {}'", f.absolute("../outside/escaped"));
        f.run_task(&format!("setup: {setup}\nhidden: [secret.txt]\nrun: touch note\nproof: 'true'")).passed();
        assert!(!f.exists("../outside/escaped"));
    });
}
