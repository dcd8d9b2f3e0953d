//! The disk is a small tmpfs, and a ballast file takes as much of it as a test wants gone.

use super::mounts::Mounts;
use crate::support::{Fixture, changed_paths};

fn small_disk(f: &Fixture) -> Option<Mounts<'_>> {
    f.sh("mkdir ../disk");
    Mounts::new(f, "-t tmpfs -o size=8m small ../disk")
}

fn leave_free(disk: &Mounts<'_>, kib: usize) {
    disk.sh(&format!("head -c 9M /dev/zero > ../disk/ballast || truncate -s -{kib}K ../disk/ballast"))
        .code(0);
}

#[test]
fn work_that_a_full_store_cannot_take_is_saved_once_there_is_room() {
    let mut f = Fixture::new();
    f.set_env("TERRARIUM_HOME", f.path("../disk/store"));
    f.task("run: echo fixed > state.txt; seq 400000 > work");
    let Some(disk) = small_disk(&f) else { return };
    leave_free(&disk, 4096);
    disk.sh("terrarium run task.md --json").refused(4).says("not saved yet").says("free some disk space");
    assert!(!f.exists("receipt.json"));
    disk.sh("terrarium gc; terrarium list").code(0).never_says("orphaned");

    let result = disk.sh("rm ../disk/ballast; terrarium show last --json").json();
    assert_eq!((&result["reason"], changed_paths(&result)), (&"orphaned".into(), vec!["state.txt", "work"]));
    disk.sh("terrarium apply last --force; seq 400000 | cmp - work; rmdir ../disk/store/work").code(0);
}

#[test]
fn wherever_the_store_fills_up_it_opens_again_and_no_finished_work_is_lost() {
    let mut f = Fixture::new();
    f.set_env("TERRARIUM_HOME", f.path("../disk/store"));
    f.task("run: echo fixed > state.txt && echo finished-$((6 * 7))");
    let Some(disk) = small_disk(&f) else { return };
    let mut failures = 0;
    let passes = (0..600).step_by(8).any(|free| {
        disk.sh("rm -rf ../disk/store").code(0);
        leave_free(&disk, free);
        let run = disk.sh("terrarium run task.md --json");
        let runs = disk.sh("rm ../disk/ballast; terrarium list --json").code(0).json();
        if let Some(listed) = runs.get(0) {
            let passed = listed["verdict"] == "passed";
            disk.sh("terrarium verify ../disk/store/runs/*/receipt.json").code(i32::from(!passed));
        }
        if run.stderr.contains("finished-42") {
            assert_eq!(changed_paths(&disk.sh("terrarium show last --json").json()), ["state.txt"], "{run}");
        }
        if !run.status.success() {
            run.code(4).says("disk");
            failures += 1;
        }
        disk.sh("terrarium run task.md --json").passed();
        run.status.success()
    });
    assert!(passes && failures > 4, "{failures} runs failed");
}

#[test]
fn a_full_checkout_is_left_as_it_was() {
    let f = Fixture::new();
    f.run_shell("", "echo fixed > state.txt; mkdir new; for n in 1 2 3; do seq 3000 > new/$n; done").passed();
    let Some(disk) = small_disk(&f) else { return };
    disk.sh("mkdir ../disk/copy; cp state.txt ../disk/copy").code(0);
    for free in [0, 8, 24, 40] {
        leave_free(&disk, free);
        disk.sh("terrarium apply last --source ../disk/copy --json").refused(4).says("No space left");
        assert_eq!(disk.sh("cd ../disk/copy; ls -A; cat state.txt").stdout, "state.txt\nbroken\n");
    }
    disk.sh("rm ../disk/ballast; terrarium apply last --source ../disk/copy").code(0);
    disk.sh("terrarium verify receipt.json --tree ../disk/copy").code(0);
}
