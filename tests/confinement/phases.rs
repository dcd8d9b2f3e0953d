//! What passes between set-up, the child and the proof, and what does not.

use crate::support::{Fixture, Run, changed_paths, in_each_tier, lists};

#[test]
fn a_grant_for_one_phase_reaches_no_other() {
    in_each_tier(|f, _| {
        let phases = ["setup", "child", "proof"];
        let folder = |phase: &str| f.absolute(&format!("../outside/{phase}"));
        phases.iter().for_each(|phase| f.write(&format!("../outside/{phase}/name"), format!("{phase}\n")));
        let grants = phases.map(|phase| format!("[{phase}.files]\nread = [{:?}]", folder(phase)));
        let files = phases.map(|phase| folder(phase) + "/name").join(" ");
        let [setup, child, proof] = phases.map(|phase| format!("test \"$(cat {files})\" = {phase}"));
        f.task(&format!("setup: {setup}\nrun: {child}\nproof: {proof}"));
        f.cli(&format!("run task.md --json {}", f.policy(&grants.join("\n")))).passed();
    });
}

#[test]
fn the_proof_gets_nothing_of_the_childs_but_its_changes() {
    in_each_tier(|f, _| {
        f.write(".gitignore", "ignored\n");
        f.commit();
        let places = "ignored .git/note $HOME/note $TMPDIR/note";
        f.run_task(&format!(
            "run: touch {places} kept
proof: |
  test -e kept
  for place in {places}; do test ! -e $place || exit 1; done
  test -z \"$TERRARIUM_RUN_ID$TERRARIUM_NONCE$TERRARIUM_TASK_FINGERPRINT\""
        ))
        .passed();
    });
}

#[test]
fn the_proof_cannot_read_the_original_checkout() {
    in_each_tier(|f, _| {
        let proof = format!("grep broken {}", f.absolute("state.txt"));
        f.run_task(&format!("run: echo fixed > state.txt\nproof: {proof}")).ended("failed", "proof-failed");
    });
}

#[test]
fn the_proof_gets_the_setup_afresh_and_only_its_ignored_output_is_kept() {
    in_each_tier(|f, _| {
        f.write(".gitignore", "deps/\n");
        let run = f.run_task(
            "setup: mkdir deps; echo honest > deps/tool; echo fixed > state.txt; touch stray
run: grep honest deps/tool; grep broken state.txt; test ! -e stray; echo doctored > deps/tool
proof: grep honest deps/tool; grep broken state.txt",
        );
        assert!(changed_paths(&run.passed()).is_empty());
        let uncached = f.command("run task.md --json").env("TERRARIUM_CACHES", "off").finish().passed();
        assert_eq!(uncached["setup"].as_array().unwrap().len(), 2);
    });
}

#[test]
fn a_failed_setup_is_an_error_and_the_child_does_not_start() {
    let result = Fixture::new().run_task("setup: exit 3\nrun: exit 0").ended("error", "setup-failed");
    assert!(result["child"].is_null());
}

#[test]
fn outputs_bring_ignored_paths_into_the_change_set() {
    let f = Fixture::new();
    f.write(".gitignore", "dist/\nscratch/\n");
    let run = f.run_task(
        "run: mkdir dist scratch; touch dist/app scratch/x\noutputs: dist\nproof: test -e dist/app",
    );
    assert_eq!(changed_paths(&run.passed()), ["dist/app"]);
    f.cli("apply last").code(0);
    assert!(f.exists("dist/app"));
    f.run_task("run: exit 0\noutputs: dist\ncarry: dist").refused(2).says("carry");
}

#[test]
fn a_carried_folder_needs_approval_and_each_phase_gets_its_own_view() {
    in_each_tier(|f, _| {
        f.write(".gitignore", "deps/\n.env\n");
        f.write(".env", "x");
        f.write("deps/runner", "exit 1\n");
        let task = "carry: deps
run: test ! -e .env; grep 'exit 1' deps/runner; echo 'exit 0' > deps/runner
proof: grep 'exit 1' deps/runner";
        f.run_task(task).refused(2).says("policy allow");
        f.cli("policy allow task.md").code(0);
        let result = f.run_task(task).passed();
        assert!(lists(&result["input"]["carried"], "deps") && lists(&result["input"]["leftOut"], ".env"));
        assert!(changed_paths(&result).is_empty());
        assert_eq!(f.read("deps/runner"), "exit 1\n");
    });
}
