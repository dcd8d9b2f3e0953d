//! What version 1 wrote, every later build reads. `tests/fixtures/make.sh` made these files.

use super::{mounts::Mounts, signed_runs};
use crate::support::{Fixture, Run, changed_paths};

fn copy() -> Fixture {
    let f = Fixture::new();
    let fixtures = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/v1/.");
    f.program("cp").args(["-R", fixtures, ".."]).finish().code(0);
    f.sh("chmod 600 ../store/keys/signing.pem");
    f
}

#[test]
fn the_receipt_verifies_with_no_store() {
    let f = copy();
    f.sh("rm -r ../store doomed.txt; echo fixed > state.txt; echo new > added.txt");
    f.cli("verify ../receipt.json --key ../test-key.pub --task task.md --tree . --require-proof").code(0);
}

#[test]
fn the_stores_runs_are_read_and_applied() {
    let f = copy();
    assert!(signed_runs(&f).len() > 1);
    assert_eq!(f.cli("key export").stdout, f.read("../test-key.pub"));
    let result = f.cli("show ../receipt.json --json").passed();
    assert_eq!(changed_paths(&result), ["added.txt", "doomed.txt", "state.txt"]);
    f.cli("gc").code(0);
    f.cli("logs ../receipt.json").code(0).says("repairing");
    f.cli("diff ../receipt.json").code(0).says("-broken\n+fixed\n");
    f.cli("apply ../receipt.json --source .").code(0);
    f.cli("verify ../receipt.json --tree . --consume").code(0);
    f.cli("verify ../receipt.json --consume").code(3);
    f.run_shell("", "grep fixed state.txt").passed();
}

#[test]
fn the_stores_stopped_loop_is_resumed_to_its_gate() {
    let mut f = copy();
    f.cli("loop list").code(0).says("stopped");
    // A loop belongs to the path of its project, so the copy is shown where the original was.
    f.sh(&format!(
        "mkdir ../terrarium-fixture; cp -a ../store ../project {:?} ../terrarium-fixture",
        f.binary()
    ));
    f.set_env("TERRARIUM_HOME", "/tmp/terrarium-fixture/store");
    let Some(mounts) = Mounts::new(&f, "--bind .. /tmp") else { return };
    let there = |script: &str| mounts.sh(&format!("cd /tmp/terrarium-fixture/project; {script}"));
    let report = there("../terrarium loop resume loop.md --yes --json --apply").code(0).json();
    assert!(report["reason"] == "gate-met" && report["ticks"] == 2, "{report}");
    assert_eq!(f.read("../terrarium-fixture/project/steps.txt"), "step\nstep\n");
    there("../terrarium verify receipt.json --key /tmp/test-key.pub").code(0);
}
