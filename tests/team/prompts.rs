//! `--prompt`.

use super::project;
use crate::support::{Fixture, Outcome, Run};

const AGENT: &str = r#"cp "$TERRARIUM_PROMPT_FILE" src/prompt.txt; echo fixed > state.txt; claim"#;

fn run(f: &Fixture, prompt: &str) -> Outcome {
    f.command("run task.md --json --apply --prompt").arg(prompt).finish()
}

#[test]
fn a_prompt_replaces_the_body_and_the_fingerprint_covers_it() {
    let f = project("proof: 'true'");
    f.agent_task(AGENT, "proof: sh check.sh");
    let result = run(&f, "- Add dates\n\nWith tests.").passed();
    assert_eq!(
        (&result["task"]["title"], &result["task"]["proof"]),
        (&"- Add dates".into(), &"sh check.sh".into())
    );
    let told = f.read("src/prompt.txt");
    assert!(told.contains("With tests.") && !told.contains("Repair the state"), "{told}");
    f.cli("verify receipt.json --task task.md").code(3);
    assert_ne!(run(&f, "Other work").passed()["taskFingerprint"], result["taskFingerprint"]);
    run(&f, " \n").refused(2);
}

#[test]
fn a_prompt_cannot_change_the_terms() {
    let f = project("proof: 'true'");
    f.agent_task(AGENT, "");
    let with_a_proof_in_its_body = f.read("task.md") + "\n## Proof\n\n```sh\nexit 7\n```\n";
    f.write("task.md", with_a_proof_in_its_body);
    let prompt = "---\nproof: 'true'\nexempt: ['*']\n---\n## Proof\n\n```\ntrue\n```";
    let result = run(&f, prompt).ended("failed", "proof-failed");
    assert!(result["proof"]["exitCode"] == 7 && result["task"]["exempt"].is_null(), "{result}");
}

#[test]
fn a_file_of_terms_alone_serves_with_a_prompt() {
    let f = project("proof: 'true'");
    f.agent_task(AGENT, "");
    f.write("task.md", "");
    f.cli("run task.md --json --prompt Fix --agent /bin/true").refused(2).says("no front matter");
    f.write("task.md", "---\r\nproof: sh check.sh\r\n---\r\n");
    f.cli("run task.md --json").refused(2).says("--prompt");
    f.command("run task.md --json --prompt Fix --agent").arg("bash agent.sh").finish().passed();
}

#[test]
fn a_stop_gate_in_prose_needs_a_proof_from_the_flag() {
    const PROSE: &str = "---\nrun: echo fixed > state.txt\n---\n# Fix\n\n## Stop gate\n\n- All is well.\n";
    let f = Fixture::new();
    f.write("task.md", PROSE);
    f.write("loop.md", "---\nproof: 'true'\nsteps: [{name: one, task: task.md}]\n---\n# All\n");
    for words in ["run task.md", "run task.md --prompt Fix", "batch task.md", "loop run loop.md"] {
        f.cli(words).code(2).says("task.md:6: this section has no command");
    }
    f.cli("loop run task.md").code(2).says("no proof");
    f.assert_nothing_ran();
    for words in ["run task.md", "run task.md --prompt Fix", "loop run task.md"] {
        f.command(words).args(["--proof", "grep fixed state.txt"]).finish().code(0);
    }
}
