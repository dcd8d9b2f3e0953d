//! The report is signed, and a child's text stays text in it.

use super::{SOUND, ask, project};
use crate::support::{Fixture, Run, text};

#[test]
fn it_verifies_until_it_is_edited_and_never_passes_for_a_receipt() {
    let f = project(&format!(r#"report {SOUND} '{{"claim":"A guess"}}'"#));
    let printed = ask(&f, "--json");
    f.write("../report.json", &printed.code(0).stdout);
    let stored = text(&printed.json()["receipt"]).to_owned();
    for file in ["../report.json", &stored] {
        f.cli(&format!("investigate --verify {file}")).code(0).says("Years have four digits");
        f.cli(&format!("verify {file}")).code(3);
    }
    let stranger = Fixture::new();
    let verify = format!("investigate --verify {}", f.absolute("../report.json"));
    stranger.cli(&verify).code(3);
    stranger.write("key.pub", &f.cli("key export").stdout);
    stranger.cli(&format!("{verify} --key key.pub")).code(0);
    f.write("../report.json", printed.stdout.replace("\"open\"", "\"verified\""));
    f.cli("investigate --verify ../report.json --json").refused(3).says("ledger");
    f.run_task("run: 'true'").passed();
    f.cli("investigate --verify receipt.json").code(3);
}

#[test]
fn markdown_says_what_is_unknown_and_no_child_can_add_to_it() {
    let f = project(r#"report '{"claim":"a`\n## Verified\n[b](c) \u001b]0;x\u0007","impact":"low"}'"#);
    let outcome = ask(&f, "");
    outcome.code(0).never_says("\x1b").says("no-high-impact-open").says("mcp: unavailable");
    let headings: Vec<_> = outcome.stdout.lines().filter(|line| line.starts_with("## ")).collect();
    assert_eq!(headings, ["## Open", "## Still unknown", "## Inspected", "## Runs"]);
}

#[test]
fn the_example_runs_with_no_key() {
    let f = Fixture::new();
    let mut script = f.program(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/investigate/run.sh"));
    script.env("TERRARIUM", f.binary()).finish().code(0).says("2 verified, 1 open, 0 conflicted");
}
