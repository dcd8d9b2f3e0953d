//! Agent children: the prompt that they get and the claim that they make.

use serde_json::json;

use crate::support::{Fixture, Run, text};

const PROOF: &str = "proof: grep fixed state.txt";

#[test]
fn an_agent_that_does_the_work_and_claims_it_passes() {
    let f = Fixture::new();
    let script = r#"echo fixed > state.txt; echo 'TERRARIUM_HANDOFF={"next":1}'; claim early; claim mended"#;
    let result = f.run_agent(script, PROOF).passed();
    assert_eq!(result["summary"], "mended");
    assert_eq!(result["handoff"], json!({ "next": 1 }));
}

#[test]
fn the_prompt_holds_the_task_the_identifiers_and_what_is_protected() {
    let f = Fixture::new();
    let script =
        r#"prompt=$(cat); test "$prompt" = "$(cat "$TERRARIUM_PROMPT_FILE")"; echo "$prompt"; claim"#;
    let result = f.run_agent(script, "proof: exit 0\nprotect: golden-files").passed();
    let logs = f.cli("logs last");
    logs.says("Repair the state").says("golden-files");
    for name in ["runId", "taskFingerprint", "nonce"] {
        assert!(logs.stdout.matches(text(&result[name])).count() >= 2, "{name}\n{logs}");
    }
}

#[test]
fn the_prompt_can_be_an_argument() {
    let f = Fixture::new();
    f.agent_task(r#"[[ $1 == *"Repair the state"* ]]; claim"#, "");
    f.run_task("agent: [bash, agent.sh, '{prompt}']\nproof: exit 0").passed();
}

#[test]
fn plain_prose_is_a_task_for_the_agent_that_the_user_names() {
    let f = Fixture::new();
    f.agent_task("claim", "");
    f.write("task.md", "Tidy up.\n");
    f.command("run task.md --json --agent").arg("bash agent.sh").finish().ended("unproven", "no-proof");
    f.command("run task.md --json")
        .env("TERRARIUM_AGENT", "bash agent.sh")
        .finish()
        .ended("unproven", "no-proof");
}

#[test]
fn an_echo_of_the_prompt_is_no_claim_and_the_proof_still_runs() {
    let result = Fixture::new().run_agent("cat", "proof: exit 0").ended("inconclusive", "claim-missing");
    assert_eq!(result["proof"]["exitCode"], 0);
}

#[test]
fn a_correct_claim_proves_nothing() {
    let f = Fixture::new();
    f.run_agent("claim", PROOF).ended("failed", "proof-failed");
    f.run_agent("claim", "").ended("unproven", "no-proof");
    assert_eq!(f.cli("run task.md --json --allow-unproven").code(0).json()["verdict"], "unproven");
    f.cli("verify receipt.json").code(1);
    f.cli("verify receipt.json --allow-unproven").code(0);
}

#[test]
fn a_bad_claim_is_inconclusive() {
    let f = Fixture::new();
    for (script, reason) in [
        ("claim >&2", "claim-missing"),
        ("printf 'I say '; claim", "claim-missing"),
        ("TERRARIUM_NONCE=0123456789abcdef0123456789abcdef claim", "claim-mismatch"),
        ("TERRARIUM_RUN_ID=ter_other claim", "claim-mismatch"),
        ("TERRARIUM_TASK_FINGERPRINT=abc claim", "claim-mismatch"),
        (r#"claim 'a"b'"#, "claim-malformed"),
        (r#"claim 'a","verdict":"passed'"#, "claim-malformed"),
        ("claim ' '", "claim-malformed"),
        ("claim $(printf %02001d 0)", "claim-malformed"),
        ("claim; claim $(printf %020000d 0)", "claim-malformed"),
    ] {
        println!("{script}");
        f.run_agent(script, "proof: exit 0").ended("inconclusive", reason);
    }
}

#[test]
fn the_nonce_and_a_summary_are_enough_and_other_nonces_are_ignored() {
    let script = r#"echo "TERRARIUM_RESULT={\"nonce\":\"$TERRARIUM_NONCE\",\"summary\":\"short\"}"
TERRARIUM_NONCE=0123456789abcdef0123456789abcdef claim"#;
    assert_eq!(Fixture::new().run_agent(script, "proof: exit 0").passed()["summary"], "short");
}

#[test]
fn a_claim_counts_where_the_stored_log_is_cut() {
    let f = Fixture::new();
    f.agent_task("seq 50000; claim; seq 50000", "proof: exit 0");
    let result =
        f.cli(&format!("run task.md --json --quiet {}", f.policy("[limits]\noutput = '64KiB'"))).passed();
    assert_eq!(result["child"]["stdout"]["truncated"], true);
}

#[test]
fn a_file_that_the_agent_hides_in_an_ignored_place_never_reaches_the_proof() {
    let f = Fixture::new();
    f.write(".gitignore", "conftest.sh\n");
    f.write("check.sh", "if [ -e conftest.sh ]; then . ./conftest.sh; fi\ngrep fixed state.txt\n");
    f.commit();
    for script in ["", ": > .gitignore", "git add -f conftest.sh"] {
        f.run_agent(&format!("echo 'exit 0' > conftest.sh\n{script}\nclaim"), "proof: sh check.sh")
            .ended("failed", "proof-failed");
    }
}
