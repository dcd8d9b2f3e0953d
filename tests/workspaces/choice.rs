//! Which back end a run gets.

use std::env;

use super::{Project, WHERE, assert_used, can_reuse};
use crate::support::{Fixture, Run, changed_paths};

/// Calls `rename` itself, with no copy to fall back on.
const RENAME: &str = "git mv src moved";

#[test]
fn the_back_end_that_the_suite_is_run_with_reaches_a_plain_fixture() {
    let asked = env::var("TERRARIUM_WORKSPACE").unwrap_or_default();
    let f = Fixture::new();
    if !can_reuse(&f) {
        return;
    }
    let run = f.run_shell("", WHERE);
    let has_mounts = run.passed()["sandbox"]["tier"] == "namespaces";
    let is_given = asked == "copy" || (asked == "overlay" && has_mounts);
    assert_used(&run, if is_given { &asked } else { "kept" });
}

#[test]
fn auto_keeps_a_copy_and_takes_an_overlay_from_3000_files() {
    let Some(p) = Project::new("auto", "namespaces") else { return };
    let others = 4;
    for (files, tier, kind) in [
        (5, "namespaces", "kept"),
        (2999, "namespaces", "kept"),
        (3000, "namespaces", "overlay"),
        (3000, "portable", "kept"),
    ] {
        p.f.sh(&format!("seq {} | xargs touch", files - others));
        let run = p.command(&format!("--tier {tier}"), "true", "").finish();
        run.passed();
        assert_used(&run, kind);
    }
}

#[test]
fn git_renames_a_folder_in_an_ordinary_small_project() {
    for tier in ["portable", "namespaces"] {
        let Some(p) = Project::new("auto", tier) else { continue };
        p.f.commit();
        let result = p.command("", RENAME, "test -f moved/lib.txt && test ! -e src").finish().passed();
        let paths = ["moved/deep/inner.txt", "moved/lib.txt", "src/deep/inner.txt", "src/lib.txt"];
        assert_eq!(changed_paths(&result), paths);
    }
}

#[test]
fn a_folder_that_an_overlay_cannot_rename_is_renamed_in_a_copy() {
    let Some(p) = Project::new("overlay", "namespaces") else { return };
    p.f.commit();
    p.run("", RENAME, "").says("cross-device").ended("failed", "child-failed");
    p.command("", RENAME, "").env("TERRARIUM_WORKSPACE", "copy").finish().passed();
}

#[test]
fn an_unknown_back_end_is_refused() {
    let f = Fixture::new();
    let run = f.command("run --json -- true").env("TERRARIUM_WORKSPACE", "overlays").finish();
    run.refused(2).says("TERRARIUM_WORKSPACE");
    f.assert_nothing_ran();
}
