//! SIGKILL at seeded points. Where each one lands varies with the machine; what must hold does not.

use std::{
    os::unix::process::ExitStatusExt,
    process::Stdio,
    thread,
    time::{Duration, Instant},
};

use proptest::{prelude::*, strategy::ValueTree, test_runner::TestRunner};

use super::signed_runs;
use crate::support::{Fixture, changed_paths, in_each_tier};

/// Seeded points within the time that a command takes when it is left alone.
fn points(f: &Fixture, words: &str, count: usize) -> Vec<Duration> {
    let start = Instant::now();
    f.cli(words).code(0);
    let whole = start.elapsed();
    let shares = prop::collection::vec(0.0..1.0, count).new_tree(&mut TestRunner::deterministic());
    shares.unwrap().current().into_iter().map(|share| whole.mul_f64(share)).collect()
}

/// Says whether the command was still running.
fn kill_after(f: &Fixture, words: &str, delay: Duration) -> bool {
    let mut child = f.command(words).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    thread::sleep(delay);
    child.kill().unwrap();
    let status = child.wait().unwrap();
    assert!(status.success() || status.signal() == Some(libc::SIGKILL), "`{words}` ended with {status}");
    !status.success()
}

#[test]
fn a_killed_run_ends_in_one_whole_receipt() {
    in_each_tier(|f, _| {
        f.task("run: echo fixed > state.txt; echo finished");
        let mut killed = 0;
        for (round, delay) in points(&f, "run task.md", 24).into_iter().enumerate() {
            if round % 2 == 0 {
                f.sh("rm -rf ../store receipt.json");
            }
            killed += usize::from(kill_after(&f, "run task.md", delay));
            for result in signed_runs(&f) {
                assert!(result["verdict"] == "passed" || result["reason"] == "orphaned", "{result}");
                let logs = f.cli(&format!("logs {}", result["runId"].as_str().unwrap()));
                if logs.stdout.contains("finished") {
                    assert_eq!(changed_paths(&result), ["state.txt"], "after {delay:?}");
                }
            }
            if f.exists("receipt.json") {
                f.cli("verify receipt.json").code(0);
            }
        }
        assert!(killed > 0);
        f.cli("run task.md --json").passed();
        f.cli("gc").code(0);
        assert!(f.workspaces().is_empty());
    });
}

#[test]
fn a_killed_apply_is_finished_or_undone_by_the_next() {
    let f = Fixture::new();
    f.sh("mkdir old; for n in {1..60}; do echo $n > old/$n; echo $n > edit-$n; done; cp -a . ../before");
    f.cli("run --out ../nothing.json -- true").code(0);
    let edits =
        "rm -r old; echo x > old; mkdir new; for n in {1..60}; do echo x >> edit-$n; echo $n > new/$n; done";
    f.run_shell("--out ../edits.json", edits).passed();
    let holds = |name: &str| f.cli(&format!("verify ../{name}.json --tree .")).status.success();
    let mut killed = 0;
    for (round, delay) in points(&f, "apply ../edits.json", 24).into_iter().enumerate() {
        f.sh("find . -mindepth 1 -delete; cp -a ../before/. .");
        killed += usize::from(kill_after(&f, "apply ../edits.json", delay));
        println!("after {delay:?}, the journal is {:?}", f.sh("ls ../store/applies"));
        if round % 2 == 0 {
            f.cli("apply ../nothing.json").code(0);
            assert!(holds("nothing") || holds("edits"), "half applied after {delay:?}");
        }
        f.cli("apply ../edits.json").code(0);
        assert!(holds("edits"), "after {delay:?}");
        assert_eq!(f.sh("find . -name '.terrarium*'"), "");
    }
    assert!(killed > 0);
}
