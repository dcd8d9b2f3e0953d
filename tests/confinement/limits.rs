//! Limits on the whole process tree. Each child is bounded, and lingers so that sampling sees it.

use crate::support::{Fixture, in_each_tier, is_root, tier_works};

#[track_caller]
fn exceeds(f: &Fixture, limit: &str, value: &str, script: &str) {
    let policy = f.policy(&format!("[limits]\n{limit} = {value}"));
    assert_eq!(f.run_shell(&policy, script).ended("failed", "limit-exceeded")["limit"], limit, "{script}");
}

/// Root ignores some of the kernel's limits, so both users are tried.
fn as_each_user(test: impl Fn(&Fixture)) {
    in_each_tier(|f, tier| {
        test(&f);
        if is_root() {
            let f = f.ordinary_user();
            if tier_works(&f, tier) {
                test(&f);
            }
        }
    });
}

#[test]
fn reserving_memory_is_free_and_touching_it_is_not() {
    in_each_tier(|f, _| {
        f.run_shell(&f.policy("[limits]\nmemory = '256MiB'"), "./probe reserve 4096").passed();
        exceeds(&f, "memory", "'256MiB'", "./probe touch 1024");
    });
}

#[test]
fn memory_counts_every_process_and_shared_mappings() {
    as_each_user(|f| {
        exceeds(f, "memory", "'64MiB'", "for _ in 1 2 3 4; do ./probe touch 32 & done; wait");
        exceeds(f, "memory", "'64MiB'", "./probe touch-shared 128");
    });
}

#[test]
fn processes_are_limited() {
    as_each_user(|f| {
        f.run_shell(&f.policy("[limits]\nprocesses = 16"), "for _ in {1..40}; do /bin/true; done").passed();
        exceeds(f, "processes", "16", "./probe spawn 48");
    });
}

#[test]
fn disk_is_limited_wherever_the_child_writes() {
    as_each_user(|f| {
        for folder in [".", "$HOME", "$TMPDIR"] {
            let fill =
                format!("for n in 1 2 3 4; do head -c 4M /dev/zero > {folder}/$n || true; done; sleep 60");
            exceeds(f, "disk", "'8MiB'", &fill);
        }
    });
}

#[test]
fn a_child_that_fills_the_disk_and_exits_at_once_is_caught() {
    in_each_tier(|f, _| {
        exceeds(&f, "disk", "'8MiB'", "for n in 1 2 3 4; do head -c 4M /dev/zero > $n; done")
    });
}

#[test]
fn the_limits_bind_the_proof_too() {
    let f = Fixture::new().with_probe();
    f.task("run: exit 0\nproof: ./probe spawn 48");
    let run = f.cli(&format!("run task.md --json {}", f.policy("[limits]\nprocesses = 16")));
    assert_eq!(run.ended("failed", "limit-exceeded")["limit"], "processes");
}

#[test]
fn scope_outranks_a_limit() {
    let f = Fixture::new().with_probe();
    let flags = format!("--scope src {}", f.policy("[limits]\nprocesses = 16"));
    f.run_shell(&flags, "touch stray; ./probe spawn 48").ended("failed", "out-of-scope");
}

#[test]
fn a_flood_of_output_keeps_its_head_and_tail_and_is_no_failure() {
    let f = Fixture::new();
    let flags = format!("--quiet {}", f.policy("[limits]\noutput = '64KiB'"));
    let flood = "echo first; head -c 16M /dev/zero; echo last; seq 300000 >&2";
    let child = &f.run_shell(&flags, flood).passed()["child"];
    assert_eq!(child["stdout"]["bytes"], (16 << 20) + 11);
    assert!(child["stdout"]["truncated"] == true && child["stderr"]["truncated"] == true, "{child}");

    let logs = f.cli("logs --raw last");
    assert!(logs.stdout.starts_with("first\n") && logs.stdout.ends_with("last\n"));
    assert!(logs.stdout.len() < 70_000 && logs.stderr.len() < 70_000);
    assert!(f.sh("du -sm ../store | cut -f1").trim().parse::<u32>().unwrap() < 8);
}

#[test]
fn the_default_limits_are_finite() {
    let limits = &Fixture::new().run_shell("", "true").passed()["policy"]["limits"];
    for name in ["memory", "processes", "disk", "output"] {
        assert!((1..1 << 50).contains(&limits[name].as_u64().unwrap()), "{limits}");
    }
}

#[test]
fn a_sparse_file_and_a_mapped_one_use_nothing_but_a_reserved_one_does() {
    in_each_tier(|f, _| {
        let policy = f.policy("[limits]\nmemory = '32MiB'\ndisk = '128MiB'");
        f.run_shell(
            &policy,
            "truncate -s 1G $TMPDIR/sparse; truncate -s 96M $TMPDIR/read; ./probe read-mapped $TMPDIR/read",
        )
        .passed();
        f.run_shell(&policy, "./probe reserve-disk 129")
            .says("No space left")
            .ended("failed", "child-failed");
    });
}
