//! The slips of a first day, and what is said about them.

use crate::support::{Fixture, Run, text};

const AGENT: &str = r#"echo fixed > state.txt
echo "TERRARIUM_RESULT={\"nonce\":\"$TERRARIUM_NONCE\",\"summary\":\"done\"}"
"#;
const PROOF: &str = "proof: grep -q fixed state.txt";

#[test]
fn last_is_this_projects_run() {
    let f = Fixture::new();
    f.write("../project2/file", "");
    f.write("part/file", "");
    let theirs = f.run_shell("--source ../project2", "touch theirs").passed();
    f.cli("show last").code(0).says("this project has no runs").says(text(&theirs["runId"]));
    f.run_shell("", "touch ours").passed();
    f.run_shell("--source ../project2", "touch theirs").passed();
    f.cli("report last --out -").code(0).says("touch ours");
    f.cli("apply last").code(0).never_says("no runs");
    assert!(f.exists("ours") && !f.exists("../project2/theirs"));
    let below = f.command("diff").current_dir(f.path("part")).finish();
    below.code(0).says("ours").never_says("no runs");
    let of_part = f.run_shell("--source part", "true").passed();
    assert_eq!(f.cli("show --json").json()["runId"], of_part["runId"]);
}

#[test]
fn verify_takes_the_names_of_a_run() {
    let f = Fixture::new();
    let passed = f.run_shell("", "true").passed();
    f.run_shell("", "false").code(1);
    f.cli("verify last").code(1);
    f.cli(&format!("verify {}", text(&passed["runId"]))).code(0);
    f.cli(&format!("verify {}.json", text(&passed["runId"]))).code(3);
}

#[test]
fn an_unknown_key_or_a_file_that_is_no_receipt_gets_a_hint() {
    let mut f = Fixture::new();
    f.run_task("run: exit 0").passed();
    f.cli("show task.md").code(3).says("terrarium list");
    f.set_env("TERRARIUM_HOME", f.absolute("../other-store"));
    f.cli("verify receipt.json").code(3).says("--key");
    f.cli("show receipt.json").code(3).says("key trust");
}

#[test]
fn having_nothing_to_print_is_said() {
    let f = Fixture::new();
    f.run_shell("", "true").passed();
    f.cli("diff").code(0).says("changed nothing");
    f.cli("logs --proof").code(0).says("ran no proof");
    assert_eq!(f.cli("logs --json").json()["phase"], "child");
}

#[test]
fn an_agent_outside_the_project_is_found_or_explained() {
    let f = Fixture::new();
    f.task(PROOF);
    f.write_executable("../home/agent", &format!("#!/bin/sh\n{AGENT}"));
    let run = |agent: &str| f.command("run task.md --json --agent").arg(agent).finish();
    run("sh ~/agent").passed();
    run("../home/agent").code(4).says("absolute path");
    run("bash ../home/agent").code(1).says("absolute path");
    f.command("run --").arg("ls | wc").finish().code(4).says("bash -c");
}

#[test]
fn an_argv_in_the_users_config_is_no_preset_in_a_loop() {
    let mut f = Fixture::new();
    f.write_executable("../bin/claude", &format!("#!/bin/sh\ntest $# = 0 || exit 9\n{AGENT}"));
    f.set_env("PATH", format!("{}:/usr/bin:/bin", f.absolute("../bin")));
    f.write("../home/.config/terrarium/config.toml", "agent = ['claude']\n");
    f.task(PROOF);
    let policy = f.policy(&format!("[files]\nread = [{:?}]", f.absolute("../bin")));
    assert_eq!(f.cli(&format!("loop run task.md --json {policy}")).code(0).json()["reason"], "gate-met");
}

#[test]
fn a_proposed_grant_is_short_and_for_the_phase_that_needs_it() {
    let f = Fixture::new();
    f.write("../home/data/rows", "x");
    let add = f.cli("policy why ../home/data --phase proof --json").code(0).json()["add"].take();
    assert_eq!(add["lines"], serde_json::json!(["[proof.files]", "read = [\"~/data\"]"]));
    let read = format!("cat {}", f.absolute("../home/data/rows"));
    let policy = f.policy(&format!("{}\n{}", text(&add["lines"][0]), text(&add["lines"][1])));
    f.task(&format!("run: exit 0\nproof: {read}"));
    f.cli(&format!("run task.md --json {policy}")).passed();
    f.run_shell(&policy, &read).code(1).says("~/data/rows is outside every grant");
    f.run_task("run: exit 0\nsetup: echo 'could not resolve host'; false").says("[setup.network]");
    let from_home = f.command("policy why data --source ../project").current_dir(f.home()).finish();
    from_home.code(0).says("~/data: not readable");
}

#[test]
fn the_hint_for_a_bracket_in_a_name_works() {
    let f = Fixture::new();
    f.run_task("run: exit 0\nscope: 'a{b'").code(2).says("`[{]`");
    f.run_task("run: touch 'a{b' 'a[b'\nscope: ['a[{]b', 'a[[]b']").passed();
}

#[test]
fn json_names_the_folder_and_the_cap_as_the_flags_do() {
    let f = Fixture::new();
    f.cli("gate arm").code(0);
    for command in ["gate status", "refine status", "refine off"] {
        let shown = f.cli(&format!("{command} --json --source .")).json();
        assert_eq!(f.path("").as_path(), std::path::Path::new(text(&shown["source"])), "{command}");
    }
    assert_eq!(f.cli("gc --json --max-size 1GiB").code(0).json()["maxSize"], 1 << 30);
}

#[test]
fn a_program_that_only_the_project_has_is_pointed_out_and_missed_in_a_fresh_clone() {
    let f = Fixture::new();
    f.write("package.json", "{}");
    f.write(".gitignore", "node_modules/\n");
    f.write_executable("node_modules/.bin/checker", "#!/bin/sh\n");
    f.run_task("run: exit 0\nproof: checker").code(1).says("write node_modules/.bin/checker");
    f.run_task("run: exit 0\nproof: node_modules/.bin/checker").passed();
    f.cli("verify receipt.json --tree . --rerun").code(0).never_says("hint");
    f.sh("rm -r node_modules");
    f.cli("verify receipt.json --tree . --rerun").code(3).says("install them first");
}

#[test]
fn a_task_file_in_place_of_a_command_gets_a_hint_and_starts_nothing() {
    let f = Fixture::new();
    f.task("run: exit 0");
    f.cli("task.md").code(2).says("`terrarium run task.md`");
    f.cli("loop task.md").code(2).says("`terrarium loop run task.md`");
    f.assert_nothing_ran();
}

#[test]
fn a_starter_task_that_was_not_filled_in_is_pointed_out() {
    let f = Fixture::new();
    f.cli("init").code(0);
    f.cli("run task.md --agent true").says("still has the text");
}

#[test]
fn a_list_of_several_projects_names_each() {
    let f = Fixture::new();
    f.cli("run -- true").code(0);
    f.cli("list").never_says("project: ");
    f.cli("run --source ../outside -- true").code(0);
    f.cli("list").says("project: true").says("outside: true");
}
