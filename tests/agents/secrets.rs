//! Secrets that a policy passes to a sandbox.

use serde_json::json;

use super::stand_in::assert_not_stored;
use crate::support::{Fixture, changed_paths, text};

const SECRET: &str = "dummy-secret-value";

fn project() -> (Fixture, String) {
    let mut f = Fixture::new();
    f.set_env("DEPLOY_TOKEN", SECRET);
    f.set_env("COLOUR", "a long plain value");
    let policy = f.policy("[env]\npass = ['DEPLOY_TOKEN', 'COLOUR', 'UNSET_TOKEN']");
    (f, policy)
}

#[test]
fn a_secret_is_named_in_the_receipt_and_blotted_out_of_all_that_is_said() {
    let (f, policy) = project();
    let script = r#"echo "$COLOUR $DEPLOY_TOKEN"; printf %s "${DEPLOY_TOKEN::7}" >&2; sleep 0.1; echo "${DEPLOY_TOKEN:7}" >&2
        spelled='\u0064'"${DEPLOY_TOKEN:1}"
        echo "TERRARIUM_HANDOFF={\"$spelled\":[\"$spelled\"]}"; claim "$spelled"; printf dummy-sec"#;
    f.agent_task(script, "proof: echo $DEPLOY_TOKEN");
    let result = f.cli(&format!("run task.md --json {policy}")).never_says(SECRET).passed();
    let blot = "*".repeat(SECRET.len());
    assert_eq!(
        (&result["secrets"], &result["handoff"]),
        (&json!(["DEPLOY_TOKEN"]), &json!({ &blot: [&blot] }))
    );
    assert_eq!(text(&result["summary"]), blot);
    f.cli(&format!("run task.md {policy}")).code(0).never_says(SECRET).says("DEPLOY_TOKEN in the sandbox");
    f.cli("logs last").says(&format!("a long plain value {blot}")).says("\ndummy-sec");
    assert_not_stored(&f, "", SECRET);
}

#[test]
fn a_change_that_holds_a_secret_fails_the_run_and_is_left_out() {
    for leak in [
        "echo $DEPLOY_TOKEN >> state.txt",
        "{ head -c 262140 /dev/zero; echo $DEPLOY_TOKEN; } > large",
        "mkdir $DEPLOY_TOKEN; touch $DEPLOY_TOKEN/file",
        "ln -s $DEPLOY_TOKEN link",
        "rm state.txt; mkdir state.txt; echo $DEPLOY_TOKEN > state.txt/inner; mv state.txt other; cp other/inner state.txt",
    ] {
        let (f, policy) = project();
        f.write("leak.sh", format!("echo kept > work; {leak}"));
        let outcome = f.cli(&format!("run --json {policy} --protect work -- bash -e leak.sh"));
        let result =
            outcome.never_says(SECRET).says("value of DEPLOY_TOKEN").ended("failed", "secret-leaked");
        assert_eq!(changed_paths(&result), ["work"]);
        f.cli("diff last").code(0).says("+kept").never_says(SECRET);
        assert_not_stored(&f, "runs", SECRET);
    }
}

#[test]
fn a_file_that_held_the_value_already_may_still_be_edited() {
    let (f, policy) = project();
    f.write("settings", SECRET);
    assert_eq!(changed_paths(&f.run_shell(&policy, "echo more >> settings").passed()), ["settings"]);
}
