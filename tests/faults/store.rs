//! A store that is crowded, damaged, too new, or inside the project.

use std::collections::HashSet;

use crate::support::{Fixture, Run, text};

#[test]
fn sixty_four_runs_at_once_on_a_new_store_share_one_key() {
    let f = Fixture::new();
    let start =
        |n| f.command(&format!("run --json --out ../outside/{n}.json -- touch made-{n}")).background();
    let runs: Vec<_> = (0..64).map(start).collect();
    let ids: HashSet<_> = runs.into_iter().map(|run| run.finish().passed()["runId"].to_string()).collect();
    assert_eq!(ids.len(), 64);
    f.write("../key.pub", &f.cli("key export").code(0).stdout);
    let receipts: Vec<_> = (0..64).map(|n| format!("../outside/{n}.json")).collect();
    f.command("verify --key ../key.pub").args(receipts).finish().code(0);
}

fn object(digest: &str) -> String {
    format!("../store/objects/{}/{}", &digest[..2], &digest[2..64])
}

#[test]
fn a_damaged_change_is_not_shown_or_applied_and_the_next_run_heals_it() {
    for command in ["diff last", "apply last"] {
        let f = Fixture::new();
        f.run_task("run: echo fixed > state.txt").passed();
        f.write(&object(&f.sh("echo fixed | sha256sum")), "FIXED\n");
        f.cli(command).code(4).says("damaged").never_says("FIXED");
        assert_eq!(f.read("state.txt"), "broken\n");
        f.cli("run task.md --apply").code(0);
        assert_eq!(f.read("state.txt"), "fixed\n");
    }
}

#[test]
fn a_damaged_input_never_reaches_a_child_and_the_next_run_heals_it() {
    let mut f = Fixture::new();
    // A kept copy that is whole would never read the object.
    f.set_env("TERRARIUM_WORKSPACE", "copy");
    f.run_task("run: grep broken state.txt").passed();
    f.write(&object(&f.sh("sha256sum state.txt")), "BROKEN\n");
    let result = f.cli("run task.md --json").ended("error", "host-failed");
    assert!(text(&result["detail"]).contains("damaged") && result["child"].is_null(), "{result}");
    f.cli("run task.md --json").passed();
}

#[test]
fn a_newer_store_is_refused_and_left_alone() {
    let f = Fixture::new();
    f.cli("key show").code(0);
    // SQLite keeps `user_version` at byte 60, big-endian.
    let mut database = std::fs::read(f.path("../store/store.db")).unwrap();
    database[63] = 99;
    f.write("../store/store.db", &database);
    for words in ["list --json", "gc --json", "show last --json", "run --json -- true"] {
        f.cli(words).refused(4).says("format 99, from a newer terrarium").says("upgrade");
    }
    assert!(std::fs::read(f.path("../store/store.db")).unwrap() == database);
}

#[test]
fn git_passes_over_a_store_inside_the_project() {
    let mut f = Fixture::new();
    f.set_env("TERRARIUM_HOME", f.path("store"));
    f.commit();
    f.run_shell("--out ../receipt.json", "touch made").passed();
    assert!(f.exists("store/store.db"));
    assert_eq!(f.sh("git status --porcelain"), "");
}
