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
