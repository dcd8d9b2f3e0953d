//! Loops and gates under `expect`, and the two ways in which they hand over to a person.

use serde_json::json;

use super::project::*;
use crate::support::{Fixture, REPAIR, SUITE, text};

const ADD_A_FEATURE: &str = "touch feature; echo 'test -e feature' > tests/feature.sh";

fn expecting(worker: &str, front: &str) -> Fixture {
    contract(worker, &format!("{SUITE}\nexpect: progress\n{front}")).with_green_suite()
}

#[test]
fn a_green_suite_gets_its_worker_and_the_whole_loop_must_make_progress() {
    let f =
        expecting(&format!("if test $TERRARIUM_TICK = 1; then touch notes; else {ADD_A_FEATURE}; fi"), "");
    let report = ends(&f, "run", "gate-met");
    assert_eq!((tally(&report), &report["tests"]["added"]), ([2, 2, 0], &json!(["t::feature"])));
    prompt_says(&f, 2, &["no test fails on the old code"]);
    // The first tick's proof is the second's baseline, and the closing proof is run three times.
    assert!(shown(&f, &report["accepted"][1])["tests"]["baselineFrom"].is_string());
    let trials = shown(&f, &report["gateRun"])["tests"]["trials"].to_string();
    assert_eq!(trials.matches(r#""trial":"repeat""#).count(), 2);
    f.cli("verify receipt.json --task loop.md --require-proof --rerun").code(0);
}

#[test]
fn the_flag_does_the_same() {
    let f = contract(ADD_A_FEATURE, SUITE).with_green_suite();
    assert_eq!(ends(&f, "run", "gate-met")["ticks"], 0);
    assert_eq!(ends(&f, "run --expect progress", "gate-met")["ticks"], 1);
}

#[test]
fn a_tick_that_passes_its_check_is_rejected_if_it_loses_a_test() {
    let worker = format!(
        "case $TERRARIUM_TICK in 1) touch notes ;; 2) rm tests/present.sh ;; *) echo 'test -e state.txt' > tests/present.sh; {REPAIR} ;; esac"
    );
    let f = expecting(&worker, "check: 'true'").with_red_suite();
    assert_eq!(tally(&ends(&f, "run", "gate-met")), [3, 2, 1]);
    prompt_says(&f, 3, &["t::present"]);
}

#[test]
fn the_stop_proof_says_which_tests_show_each_item() {
    let worker = format!(
        r#"case $TERRARIUM_ITEM in Mend) {REPAIR} ;; Extend) {ADD_A_FEATURE} ;; *) touch notes ;; esac; handoff '"status":"done"'"#
    );
    let f = expecting(&worker, "backlog: BACKLOG.md\ncheck: 'true'").with_red_suite();
    f.write("BACKLOG.md", "- [ ] Explain\n- [ ] Mend\n- [ ] Extend\n");
    let items = json!([
        { "name": "Explain", "fixed": [], "added": [] },
        { "name": "Mend", "fixed": ["t::fixed"], "added": [] },
        { "name": "Extend", "fixed": [], "added": ["t::feature"] },
    ]);
    assert_eq!(ends(&f, "run", "gate-met")["items"], items);
    f.cli("loop status loop.md").says("Explain: no test shows it").says("Mend: fixed t::fixed");
    f.cli("verify receipt.json --task loop.md --rerun").code(0);
}

#[test]
fn ticking_off_a_backlog_is_no_progress() {
    let f = expecting(
        r#"echo $TERRARIUM_TICK >> notes; handoff '"status":"done"'"#,
        "backlog: BACKLOG.md\nmax_ticks: 3",
    );
    f.write("BACKLOG.md", "- [ ] One\n- [ ] Two\n");
    let report = ends(&f, "run", "budget");
    assert_eq!(shown(&f, &report["gateRun"])["reason"], "nothing-fixed");
}

#[test]
fn steps_keep_the_gates_tests_whatever_their_own_proofs_are() {
    let f = project().with_green_suite();
    with_worker(&f, "a", ADD_A_FEATURE, "");
    with_worker(
        &f,
        "b",
        "touch notes; if ! sent once; then send once; rm tests/present.sh; else cp tests/feature.sh tests/again.sh; echo 'test -e state.txt' > tests/present.sh; fi",
        "proof: test -e notes",
    );
    markdown(
        &f,
        "loop",
        &format!(
            "{SUITE}\nexpect: progress\nsteps:\n- {{name: a, task: a.md}}\n- {{name: b, task: b.md, needs: [a]}}"
        ),
    );
    assert_eq!(tally(&ends(&f, "run", "gate-met")), [3, 2, 1]);
}

#[test]
fn an_exempt_test_does_not_keep_a_loop_from_its_gate() {
    let f = expecting(ADD_A_FEATURE, "exempt: fixed").with_red_suite();
    let report = ends(&f, "run", "gate-met");
    assert_eq!(shown(&f, &report["runId"])["basis"], "tests");
    f.cli("verify receipt.json --task loop.md --require-proof").code(0);
}

#[test]
fn a_proof_that_was_lucky_ends_the_loop_whichever_repeat_fails() {
    for unlucky_run in [2, 3, 4] {
        let code = format!("echo >> $SIGNALS/runs; test $(wc -l < $SIGNALS/runs) != {unlucky_run}");
        let f = expecting(&format!("echo '{code}' > code"), "");
        f.write("tests/lucky.sh", "sh code\n");
        let report = ends(&f, "run", "blocked");
        assert!(report["ticks"] == 1 && text(&report["detail"]).contains("t::lucky"), "{report}");
    }
}

#[test]
fn a_blocked_worker_ends_any_loop_and_its_work_is_kept() {
    let worker = r#"echo $TERRARIUM_TICK > half; handoff '"status":"blocked","blocker":"the test is wrong"'"#;
    for f in
        [contract(worker, FIXED), contract(worker, &format!("{FIXED}\ncheck: 'true'")), expecting(worker, "")]
    {
        let report = ends(&f, "run", "blocked");
        assert!(report["ticks"] == 1 && text(&report["detail"]).contains("the test is wrong"), "{report}");
        let kept = report["drafts"].get(0).unwrap_or(&report["runId"]);
        f.cli(&format!("diff {}", text(kept))).says("+1");
        assert_eq!(ends(&f, "resume", "blocked")["ticks"], 2);
    }
}

#[test]
fn a_loop_with_no_ledger_starts_no_worker() {
    let f = contract(REPAIR, "proof: test -e state.txt\nexpect: progress");
    assert_eq!(ends(&f, "run", "error")["ticks"], 0);
}

#[test]
fn a_worker_is_told_only_how_many_hidden_tests_failed() {
    let f = expecting(
        &format!(
            "test ! -e tests/unseen.sh; if test $TERRARIUM_TICK = 1; then touch half; else {REPAIR}; fi"
        ),
        "hidden: tests/unseen.sh",
    );
    f.write("tests/unseen.sh", "grep -q fixed state.txt # SECRET\n");
    assert_eq!(tally(&ends(&f, "run", "gate-met")), [2, 1, 1]);
    for tick in [1, 2] {
        let prompt = prompt_says(&f, tick, &["1 failing before, 1 now"]);
        assert!(!prompt.contains("SECRET") && !prompt.contains("unseen"), "{prompt}");
    }
}

#[test]
fn each_check_of_a_gate_judges_all_the_work_since_the_lock() {
    let f = project().with_green_suite();
    markdown(&f, "gate", &format!("{SUITE}\nexpect: progress"));
    f.cli("gate lock gate.md --yes").code(0);
    let check = |work: &str| {
        f.sh(work);
        f.cli("gate check --json").json()["reason"].clone()
    };
    assert_eq!(check("true"), "no-change");
    assert!(check(ADD_A_FEATURE).is_null());
    assert!(check("touch notes").is_null());
    f.cli("verify receipt.json --task gate.md --tree .").code(0);
    assert_eq!(check("rm tests/feature.sh"), "nothing-fixed");

    for weaker in
        ["expect: no-regression", "expect: progress\nexempt: present", "expect: progress\nrepeat: 1"]
    {
        markdown(&f, "gate", &format!("{SUITE}\n{weaker}"));
        f.cli("gate lock gate.md --yes").code(2).says("only be narrowed");
    }
}

#[test]
fn a_check_that_is_the_gate_keeps_the_terms_on_tests() {
    let check = "check: sh run-tests.sh";
    let f = contract(REPAIR, &format!("{SUITE}\n{check}\nrepeat: 3")).with_red_suite();
    ends(&f, "run", "gate-met");
    let f = expecting("rm -f tests/present.sh", check).with_red_suite();
    f.write("state.txt", "fixed\n");
    assert_eq!(ends(&f, "run", "no-progress")["accepted"], json!([]));
}

#[test]
fn a_tree_that_failed_may_not_be_tried_until_it_passes() {
    let f = expecting("echo 'test -e $SIGNALS/tried || { touch $SIGNALS/tried; false; }' > code", "");
    f.write("tests/lucky.sh", "sh code\n");
    assert!(text(&ends(&f, "run", "blocked")["detail"]).contains("flaky"));
}

#[test]
fn a_worker_that_holds_to_its_edit_of_a_test_needs_a_person() {
    let f = expecting("touch code; echo true > tests/fixed.sh", "").with_red_suite();
    assert!(text(&ends(&f, "run", "blocked")["detail"]).contains("t::fixed"));
}
