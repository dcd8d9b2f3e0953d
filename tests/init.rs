//! The starter task.

use serde_json::json;

use crate::support::Fixture;

#[test]
fn the_starter_expects_progress_and_refuses_no_ordinary_work() {
    let f = Fixture::new();
    f.write("Cargo.toml", "");
    f.write("src/lib.rs", "");
    f.write("part/tests/it.rs", "");
    f.cli("init").code(0).says("terrarium run task.md").says(".gitignore").never_says("warning");
    assert!(f.read("task.md").contains("no-regression"));
    let task = &f.cli("run task.md --agent true --dry-run --json").code(0).json()["task"];
    assert_eq!([&task["proof"], &task["expect"]], ["cargo test", "progress"]);
    assert_eq!([&task["scope"], &task["protect"]], [&json!(null), &json!([])]);
}

#[test]
fn an_unknown_runner_gets_a_warning() {
    for (script, is_known) in [("ava", false), ("eslint . && mocha", true)] {
        let f = Fixture::new();
        f.write("package.json", json!({ "scripts": { "test": script } }).to_string());
        let starter = f.cli("init --json").code(0).json();
        assert_eq!(starter["warning"].is_null(), is_known, "{starter}");
    }
}

#[test]
fn a_project_with_no_source_folder_gets_no_scope() {
    let f = Fixture::new();
    f.write("go.mod", "module example.com/m\n");
    assert_eq!(f.cli("init other.md --json").code(0).json()["toolchain"], "go");
    assert!(f.cli("run other.md --agent true --dry-run --json").code(0).json()["task"]["scope"].is_null());
}

#[test]
fn the_starter_of_an_unknown_project_cannot_pass() {
    let f = Fixture::new();
    assert!(f.cli("init --json").code(0).json()["proof"].is_null());
    f.write("task.md", f.read("task.md").replacen("---\n", "---\nrun: exit 0\n", 1));
    f.cli("run task.md --json").ended("failed", "proof-failed");
    f.cli("logs --proof last").says("Set the proof");
}

#[test]
fn nothing_is_overwritten() {
    let f = Fixture::new();
    f.write("task.md", "mine");
    f.sh("ln -s absent link.md");
    for file in ["task.md", "link.md", "no/folder.md"] {
        f.cli(&format!("init {file} --json")).refused(2).says(file);
    }
    assert!(f.read("task.md") == "mine" && !f.exists("absent"));
}
