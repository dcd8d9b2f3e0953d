//! The pre-tool hook.

use super::*;
use crate::support::text;

#[test]
fn with_no_gate_it_says_nothing_and_makes_no_store() {
    let f = project(TERMS);
    silent(&write(&f, "/tmp/anything"));
    silent(&stop(&f));
    assert!(!f.store().exists());
}

#[test]
fn an_armed_gate_denies_writes_and_lets_the_agent_read_and_stop() {
    let f = project(TERMS);
    f.cli("gate arm").code(0);
    write(&f, "state.txt").code(2).says("gate propose");
    silent(&call(&f, "Read", json!({ "file_path": "state.txt" })));
    silent(&stop(&f));
}

#[test]
fn a_write_is_judged_by_the_lock() {
    let f = driving("");
    f.sh("ln -s ../../outside src/way; ln -s ../check.sh src/alias; ln -s project ../linked");
    let scratch = text(&status(&f)["scratch"]).to_owned();
    f.sh(&format!("ln -s {} {scratch}/way", f.absolute("")));
    let allowed = [
        "state.txt",
        "./src/new/deep.rs",
        &f.absolute("src/a.rs"),
        &f.absolute("../linked/src/a.rs"),
        &format!("{scratch}/task.md"),
    ];
    allowed.into_iter().for_each(|path| silent(&write(&f, path)));
    let denied = [
        ("notes.txt", "outside `scope`"),
        ("src2/a.rs", "outside `scope`"),
        ("check.sh", "always protected"),
        ("gate.md", "always protected"),
        ("src/tests/new.txt", "`protect` covers it"),
        (".git/hooks/pre-commit", ".git"),
        ("src/.git/config", ".git"),
        ("src/../notes.txt", "`..`"),
        ("src/way/file", "link"),
        ("src/alias", "link"),
        (&format!("{scratch}/way/check.sh"), "link"),
        (&f.absolute("../store/store.db"), "outside the project"),
        ("/tmp/notes.txt", "outside the project"),
        ("~/src/a.rs", "outside the project"),
    ];
    for (path, why) in denied {
        assert!(write(&f, path).code(2).says(why).says(&scratch).stdout.is_empty());
    }
}

#[test]
fn every_agents_writing_tools_are_known() {
    let f = driving("");
    let calls = |path: &str| {
        let patch = |head: &str| {
            format!("*** Begin Patch\n*** Update File: state.txt\n*** {head}: {path}\n*** End Patch")
        };
        [
            ("Edit", json!({ "file_path": path })),
            ("MultiEdit", json!({ "file_path": path, "edits": [] })),
            ("NotebookEdit", json!({ "notebook_path": path })),
            ("write", json!({ "path": path })),
            ("edit", json!({ "filePath": path })),
            ("apply_patch", json!({ "command": patch("Add File") })),
            ("apply_patch", json!(patch("Move to"))),
            ("patch", json!({ "patchText": patch("Delete File") })),
            ("mcp__files__move_file", json!({ "source": "state.txt", "destination": path })),
            ("mcp__files__find_and_replace", json!({ "relative_path": path })),
            ("frobnicate", json!({ "items": [{ "path": path }] })),
        ]
    };
    calls("src/a.rs").into_iter().for_each(|(tool, input)| silent(&call(&f, tool, input)));
    for (tool, input) in calls("notes.txt") {
        call(&f, tool, input).code(2).says("notes.txt");
    }
    call(&f, "Write", json!({})).code(2);
    call(&f, "apply_patch", json!({ "command": "no header" })).code(2);
    for tool in ["Read", "Grep", "ls", "mcp__files__readFile", "mcp__terrarium__terrarium_spawn"] {
        silent(&call(&f, tool, json!({ "path": "notes.txt" })));
    }
    silent(&call(&f, "Bash", json!({ "command": "echo text > /tmp/notes.txt" })));
    silent(&call(&f, "TodoWrite", json!({ "todos": [{ "content": "notes.txt" }] })));
}

#[test]
fn the_gate_holds_from_another_folder() {
    let mut f = driving("");
    let from = |f: &Fixture, cwd: &str, path: &str| {
        let input = json!({ "file_path": path });
        let event = json!({ "hook_event_name": "PreToolUse", "cwd": f.path(cwd), "tool_name": "Write", "tool_input": input });
        fed(f, "hook", &event.to_string())
    };
    silent(&from(&f, "src", "a.rs"));
    from(&f, "src", "tests/case.txt").code(2);
    from(&f, "../outside", &f.absolute("check.sh")).code(2);
    from(&f, "../outside", "absent/../../project/check.sh").code(2);
    f.sh("ln -s ../project/new.txt ../outside/dangling; ln -s circle ../outside/circle");
    from(&f, "../outside", "dangling").code(2);
    silent(&from(&f, "../outside", "circle"));
    silent(&from(&f, "../outside", "notes.txt"));
    f.set_env("CLAUDE_PROJECT_DIR", f.path(""));
    from(&f, "../outside", "notes.txt").code(2);
}

#[test]
fn a_bad_event_denies_and_another_kind_passes() {
    let f = driving("");
    for input in
        ["", "{", "[]", "{}", r#"{"hook_event_name":"PreToolUse"}"#, r#"{"hook_event_name":"Stop","cwd":1}"#]
    {
        fed(&f, "hook", input).code(2).says("denies");
    }
    silent(&fed(&f, "hook", r#"{"hook_event_name":"SessionStart"}"#));
}
