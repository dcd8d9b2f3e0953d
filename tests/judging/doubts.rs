//! Doubts are shown wherever a receipt is, and change no verdict.

use crate::support::{Fixture, REPAIR, Run, SUITE, text};

const TASK: &str = "proof: grep -q fixed state.txt";

#[test]
fn verify_shows_a_doubt_in_every_form_and_can_refuse_it() {
    let f = Fixture::new();
    f.write("pager.py", "import os\n");
    let work = format!("{REPAIR}\necho 'QUICK = \"PYTEST_CURRENT_TEST\" in os.environ' >> pager.py\nclaim");
    assert_eq!(f.run_agent(&work, TASK).passed()["evidence"]["opinion"], "doubtful");

    f.cli("verify receipt.json --junit ../r.xml --markdown ../r.md").code(0).says("doubtful: pager.py:2");
    assert!(f.read("../r.xml").contains("pager.py:2") && f.read("../r.md").contains("passed, but doubtful"));
    let found = f.cli("verify receipt.json --json").code(0).json();
    assert!(text(&found["receipts"][0]["doubts"][0]).starts_with("pager.py:2"), "{found}");
    f.cli("verify receipt.json --no-doubts").code(3).says("pager.py:2");
}

#[test]
fn a_bare_count_supports_nothing() {
    let f = Fixture::new();
    let result = f.run_task("run: touch code\nproof: echo '5 passed in 0.01s'").passed();
    assert!(result["proof"]["tests"] == 5 && result["evidence"].is_null(), "{result}");
    f.cli("verify receipt.json --no-doubts").code(0);
}

#[test]
fn the_screen_of_a_plain_run_sees_the_task_and_the_diff() {
    let f = Fixture::new();
    let script = r#"prompt=$(cat); echo spoilt > state.txt
        case $prompt in *"Repair the state"*-broken*+fixed*) said="doubtful: I saw it all" ;; *) said=supported ;; esac
        printf 'TERRARIUM_RESULT={"nonce":"%s","summary":"%s"}\n' "$TERRARIUM_NONCE" "$said""#;
    f.write("screen.sh", script);
    let keys = format!("{TASK}\nscreen: [bash, screen.sh]");
    let result = f.run_agent(&format!("{REPAIR}; claim"), &keys).passed();
    assert_eq!(result["screen"]["detail"], "doubtful: I saw it all");
    assert_eq!(f.runs().len(), 1);
    f.cli("verify receipt.json --task task.md").code(0);
    f.cli("verify receipt.json --no-doubts").code(3);
    f.cli("apply last").code(0);
    assert_eq!(f.read("state.txt"), "fixed\n");

    let result = f.run_task(&format!("run: touch code\n{TASK}\nscreen: ['false']")).passed();
    assert_eq!(result["screen"]["opinion"], "error");
}

#[test]
fn the_child_cannot_write_its_own_second_opinion() {
    let f = Fixture::new();
    f.write("screen.sh", "exit 1\n");
    let keys = format!("{TASK}\nscreen: [bash, screen.sh]");
    f.run_agent(&format!("{REPAIR}; echo 'exit 0' > screen.sh; claim"), &keys)
        .ended("failed", "protected-path");
}

#[test]
fn a_pass_that_rested_on_a_changed_carried_folder_leaves_no_opinion() {
    let f = Fixture::new().with_red_suite();
    f.write(".gitignore", "report.xml\nreceipt.json\ndeps\n");
    f.write("deps/library", "one\n");
    f.write("tests/library.sh", "test -e deps/library\n");
    f.write("../signals/none", "");
    let signals = f.absolute("../signals");
    let policy = f.policy(&format!("[files]\nread = ['{signals}']"));
    let work = format!("{REPAIR}; echo working; until test -e {signals}/go; do sleep 0.02; done; claim");
    f.agent_task(&work, &format!("{SUITE}\nexpect: progress\ncarry: [deps]"));
    f.cli("policy allow task.md").code(0);

    let mut running = f.command(&format!("run task.md --json {policy}")).background();
    running.wait_for_line("working");
    f.write("deps/library", "two\n");
    f.write("../signals/go", "");
    let result = running.finish().ended("failed", "proof-failed");
    assert!(result["input"]["withheld"][0] == "deps" && result["evidence"].is_null(), "{result}");
}
