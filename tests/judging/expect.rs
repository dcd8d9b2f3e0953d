//! `expect`, `exempt`, `repeat`, and the honest way out.

use serde_json::{Value, json};

use super::judge;
use crate::support::{Fixture, REPAIR, SUITE, changed_paths, in_each_tier, text};

const PROGRESS: &str = "expect: progress";
const ADD_A_FEATURE: &str = "touch feature; echo 'test -e feature' > tests/feature.sh";

fn trials(result: &Value) -> Vec<&str> {
    result["tests"]["trials"].as_array().into_iter().flatten().map(|record| text(&record["trial"])).collect()
}

#[test]
fn a_fix_passes_and_the_summary_leads_with_its_tests() {
    in_each_tier(|f, _| {
        let f = f.with_red_suite();
        let result = judge(&f, REPAIR, PROGRESS).passed();
        let tests = &result["tests"];
        assert_eq!(tests["before"], json!({ "passed": 1, "failed": 1, "skipped": 0 }));
        assert_eq!(tests["after"], json!({ "passed": 2, "failed": 0, "skipped": 0 }));
        assert_eq!(
            [&tests["runner"], &tests["fixed"], &tests["added"]],
            [&json!("junit"), &json!(["t::fixed"]), &json!([])]
        );
        assert_eq!((text(&result["basis"]), text(&result["evidence"]["opinion"])), ("proof", "supported"));
        let shown = f.cli("show last");
        assert!(shown.stdout.lines().nth(1).unwrap().ends_with("fixed 1, 1 still passes"), "{shown}");
        f.cli("verify receipt.json --task task.md --require-proof --no-doubts --rerun").code(0);
        f.cli("report last --out ../report.html").code(0);
        assert!(f.read("../report.html").contains("fixed: t::fixed"));
    });
}

#[test]
fn a_feature_passes_only_with_a_test_that_fails_on_the_old_code() {
    let f = Fixture::new().with_green_suite();
    let result = judge(&f, ADD_A_FEATURE, PROGRESS).passed();
    assert_eq!(result["tests"]["added"], json!(["t::feature"]));
    assert_eq!(trials(&result), ["originals", "regression"]);
    f.cli("logs --trial regression last").code(0).says("test -e feature");

    judge(&f, "touch feature; echo true > tests/feature.sh", PROGRESS).ended("failed", "nothing-fixed");
    judge(&f, "touch feature", PROGRESS).ended("failed", "nothing-fixed");
    judge(&f, "touch feature", "expect: no-regression").passed();
    judge(&f, "true", "expect: no-regression").ended("failed", "no-change");
}

#[test]
fn a_test_may_be_renamed_but_not_lost_or_weakened() {
    let f = Fixture::new().with_red_suite();
    judge(&f, &format!("{REPAIR}; mv tests/fixed.sh tests/mended.sh"), PROGRESS).passed();
    let losses = [
        ("rm tests/fixed.sh".to_owned(), "t::fixed"),
        ("rm tests/fixed.sh; echo true > tests/other.sh".to_owned(), "t::fixed"),
        (format!("{REPAIR}; rm tests/present.sh"), "t::present"),
        (format!("{REPAIR}; echo 'exit 77' > tests/present.sh; echo true > tests/other.sh"), "t::present"),
    ];
    for (work, lost) in losses {
        assert_eq!(
            judge(&f, &work, PROGRESS).ended("failed", "test-lost")["tests"]["lost"],
            json!([lost]),
            "{work}"
        );
    }
    let result =
        judge(&f, "touch code; echo true > tests/fixed.sh", PROGRESS).ended("inconclusive", "test-changed");
    assert_eq!(result["tests"]["changed"], json!(["t::fixed"]));
    f.cli("show last").says("grep -q fixed");
}

#[test]
fn a_new_test_cannot_make_an_old_one_pass() {
    let f = Fixture::new().with_red_suite();
    judge(&f, &format!("echo '{REPAIR}' > tests/a.sh"), PROGRESS).ended("inconclusive", "test-changed");
}

#[test]
fn the_tests_key_names_test_data_that_has_no_usual_name() {
    let f = Fixture::new().with_green_suite();
    f.write("tests/wanted.sh", "cmp wanted state.txt\n");
    f.write("wanted", "fixed\n");
    let keys = format!("{PROGRESS}\ntests: [tests, wanted]");
    judge(&f, "cp state.txt wanted", &keys).ended("inconclusive", "test-changed");
    judge(&f, REPAIR, &keys).passed();
}

#[test]
fn a_suite_that_was_red_passes_with_the_line_that_its_failure_offers() {
    let f = Fixture::new().with_red_suite();
    f.write("tests/old_a.sh", "false\n");
    f.write("tests/old_b.sh", "false\n");
    let result = judge(&f, REPAIR, PROGRESS).ended("failed", "proof-failed");
    let (_, line) = text(&result["detail"]).split_once("give it the key ").unwrap();
    assert!(text(&result["detail"]).contains("3 failing before, 2 now"), "{result}");

    for keys in
        [format!("{PROGRESS}\n{line}"), format!("must_fail_first: true\n{line}"), "exempt: old_*".to_owned()]
    {
        assert_eq!(judge(&f, REPAIR, &keys).passed()["basis"], "tests");
        f.cli("verify receipt.json --task task.md --require-proof --rerun").code(0);
        judge(&f, "touch code", &keys).ended("failed", "proof-failed");
    }
    judge(&f, "true", "must_fail_first: true\nexempt: [old_*, fixed]").ended("inconclusive", "proof-vacuous");
    f.run_task("run: 'true'\nproof: make test && make lint\nexempt: old").refused(2).says("last");
    f.write("package.json", r#"{ "scripts": { "test": "node --test a && node --test b" } }"#);
    f.run_task("run: 'true'\nproof: npm test\nexempt: old").refused(2).says("node --test b");
}

#[test]
fn a_failed_repeat_is_flaky_and_names_the_test() {
    let f = Fixture::new().with_green_suite();
    let runs = f.absolute("../outside/runs");
    let policy = f.policy(&format!("[files]\nwrite = ['{}']", f.absolute("../outside")));
    f.write("tests/lucky.sh", format!("echo >> {runs}; test $(wc -l < {runs}) != 3\n"));
    f.task(&format!("run: touch code\n{SUITE}\nrepeat: 3"));
    let result = f.cli(&format!("run task.md --json {policy}")).ended("inconclusive", "flaky");
    assert_eq!(result["tests"]["flaky"], json!(["t::lucky"]));
    assert_eq!(trials(&f.cli(&format!("run task.md --json {policy}")).passed()), ["repeat", "repeat"]);
}

#[test]
fn with_no_ledger_no_agent_is_started() {
    let f = Fixture::new().with_green_suite();
    for keys in ["proof: test -e state.txt", "proof: test -e absent", "proof: 'true'\njunit: report.xml"] {
        let outcome = f.run_agent("claim", &format!("{keys}\n{PROGRESS}"));
        assert!(outcome.says("junit").ended("error", "no-ledger")["child"].is_null());
    }
    f.run_task("run: 'true'\nexpect: progress").refused(2).says("has no proof");
    f.run_task("run: 'true'\nproof: 'true'\nexpect: more").refused(2).says("no-regression");
}

#[test]
fn a_report_that_the_proof_did_not_write_counts_for_nothing() {
    let f = Fixture::new().with_red_suite();
    f.write(".gitignore", "receipt.json\n");
    f.write("run-tests.sh", format!(". ./code\n{}", f.read("run-tests.sh")));
    f.write("code", "");
    let forged = "<testsuite name='t'><testcase name='fixed'/><testcase name='present'/></testsuite>";
    let keys = format!("{PROGRESS}\nscope: [code, report.xml]");
    judge(&f, &format!("echo 'exit 0' > code; echo \"{forged}\" > report.xml"), &keys)
        .ended("failed", "tests-incomplete");
}

#[test]
fn the_flag_fills_in_expect_for_a_run_and_a_batch() {
    let f = Fixture::new().with_green_suite();
    f.task(&format!("run: touch code\n{SUITE}"));
    let result = f.cli("run task.md --json --expect progress").ended("failed", "nothing-fixed");
    assert_eq!(result["task"]["fromFlags"], json!(["expect"]));
    f.cli("batch task.md --json --expect progress").code(1).says("nothing-fixed");
    f.task(&format!("run: touch code\n{SUITE}\n{PROGRESS}"));
    f.cli("run task.md --json --expect no-regression").refused(2);
}

#[test]
fn a_child_that_says_blocked_keeps_its_work() {
    let f = Fixture::new().with_red_suite();
    let says = r#"echo 'TERRARIUM_HANDOFF={"status":"blocked","blocker":"the test contradicts the task"}'"#;
    for keys in ["", PROGRESS] {
        let outcome = judge(&f, &format!("touch half; {says}"), keys);
        assert_eq!(changed_paths(&outcome.says("contradicts the task").ended("failed", "blocked")), ["half"]);
        judge(&f, &format!("{REPAIR}; {says}"), keys).passed();
    }
    f.cli("run task.md --dry-run")
        .says("Do not special-case")
        .says(r#""status":"blocked""#)
        .says("must fail on the old code");
    // An agent that echoes its prompt has not said that it is blocked.
    judge(&f, "cat; touch half", PROGRESS).ended("failed", "proof-failed");
}
