//! The user goes on working in the checkout during a run, and the child's files keep their order in time.

use crate::support::{Fixture, Outcome, REPAIR, Run, SUITE, in_each_tier, lists};

/// Runs a task whose tests need `node_modules`, and does `meanwhile` while its child works.
fn while_it_runs(f: Fixture, child: &str, meanwhile: &str) -> Outcome {
    let f = f.with_red_suite();
    f.write(".gitignore", "report.xml\nreceipt.json\nnode_modules\n");
    f.write("package.json", "{}");
    f.write("node_modules/library/__pycache__/old", "");
    f.write("node_modules/library/old", "");
    f.write("tests/library.sh", "test -d node_modules/library\n");
    f.write("tests/extra.sh", "test -e node_modules/extra || test -e extra\n");
    let signals = f.absolute("../outside");
    let policy = f.policy(&format!("[files]\nread = ['{signals}']"));
    let work = format!("{child}; echo working; until test -e {signals}/go; do sleep 0.02; done");
    f.task(&format!("run: {work}\n{SUITE}\nexpect: progress"));
    let mut running = f.command(&format!("run task.md --json {policy}")).background();
    running.wait_for_line("working");
    f.sh(&format!("sleep 0.02; {meanwhile}; touch ../outside/go"));
    running.finish()
}

#[test]
fn a_correct_fix_passes_although_the_dependencies_were_touched() {
    let cases = [
        (
            "echo mine > notes.txt; touch node_modules/library/__pycache__/new; mkdir node_modules/.vite",
            false,
        ),
        ("ln node_modules/library/old ../linked", false),
        ("touch node_modules/library/index.js", true),
    ];
    for (meanwhile, is_run_again) in cases {
        in_each_tier(|f, _| {
            let outcome = while_it_runs(f, &format!("{REPAIR}; touch extra"), meanwhile);
            let input = &outcome.passed()["input"];
            assert!(input["withheld"].is_null());
            assert_eq!(lists(&input["reinstalled"], "node_modules"), is_run_again);
            assert_eq!(outcome.stderr.contains("run again with them"), is_run_again, "{outcome}");
        });
    }
}

#[test]
fn dependencies_that_may_hold_a_build_of_other_sources_prove_nothing() {
    for meanwhile in ["echo mine > library.txt; cp library.txt node_modules/library", "rm -r node_modules"] {
        let outcome = while_it_runs(Fixture::new(), &format!("{REPAIR}; touch extra"), meanwhile);
        let result = outcome.code(4).says("dependencies in node_modules changed").json();
        assert_eq!(result["changes"].as_array().unwrap().len(), 2);
    }
}

#[test]
fn a_test_that_a_new_dependency_mends_is_not_the_childs_progress() {
    let f = Fixture::new();
    f.write("extra.txt", "");
    let child = "echo other > extra.txt";
    let outcome = while_it_runs(f, child, "touch node_modules/extra");
    let result = outcome.code(1).says("run again with them").json();
    assert_eq!(result["tests"]["before"], result["tests"]["after"], "{result}");
}

#[test]
fn the_proof_sees_the_childs_files_in_the_order_in_which_they_were_written() {
    in_each_tier(|f, _| {
        f.task(
            "run: for name in z a m; do echo new > $name; sleep 0.02; done; touch -d tomorrow m\n\
             proof: test a -nt z && test m -nt a && test z -nt state.txt && touch now && ! test m -nt now",
        );
        f.sh("touch -d yesterday state.txt");
        f.cli("run task.md --json").passed();
    });
}

#[test]
fn a_loops_gate_sees_the_files_of_all_its_workers_in_that_order() {
    in_each_tier(|f, _| {
        f.task(
            "run: if test -e z; then echo 2 > b; else for name in z y c b; do echo 1 > $name; sleep 0.02; done; fi\n\
             check: 'true'\nproof: grep 2 b && test y -nt z && test c -nt y && test b -nt c",
        );
        f.cli("loop run task.md --max-ticks 2").code(0);
    });
}
