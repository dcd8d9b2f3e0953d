//! `connect` edits the user's own files, so it must lose nothing.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Fixture, Run, text};

const AGENTS: [&str; 4] = ["claude", "codex", "pi", "opencode"];
const HOOKS: &str =
    "{\n    \"zeta\": 1.50,\n    \"hooks\": {\"Stop\": [{\"hooks\": [{\"command\": \"mine\"}]}]}\n}";
const TOML: &str = "# why this model\nmodel = 'x'  # pinned\n\n[mcp_servers.docs]\ncommand = \"docs\"\n";

fn in_home(f: &Fixture, name: &str) -> String {
    f.home().join(name).to_str().unwrap().to_owned()
}

/// Every name, mode and byte in HOME.
fn home(f: &Fixture) -> String {
    f.sh("cd; find . -printf '%p %y %m\\n' | sort; find . -type f -exec sha256sum {} + | sort")
}

fn with_settings() -> Fixture {
    let f = Fixture::new();
    f.write(&in_home(&f, ".claude.json"), r#"{"z":1,"mcpServers":{"docs":{"command":"docs"}}}"#);
    f.write(&in_home(&f, "dotfiles/settings.json"), HOOKS);
    f.write(&in_home(&f, ".codex/config.toml"), TOML);
    f.sh("cd; mkdir .claude; ln -s ../dotfiles/settings.json .claude; chmod 666 .codex/config.toml");
    f
}

#[test]
fn it_is_shown_first_made_once_and_undone_exactly() {
    for f in [Fixture::new(), with_settings()] {
        for agent in AGENTS {
            let before = home(&f);
            let shown = f.cli(&format!("connect {agent} --dry-run --json")).code(0).json();
            f.cli(&format!("connect {agent}")).code(2).says("--yes").says("+++ ");
            assert_eq!(home(&f), before);

            let done = f.cli(&format!("connect {agent} --yes --json")).code(0).json();
            assert_eq!(done["diff"], shown["diff"]);
            assert_eq!(done["note"].to_string().contains("trust"), agent == "codex");
            let connected = home(&f);
            assert_ne!(connected, before);
            f.cli(&format!("connect {agent}")).code(0).says("nothing to change");
            assert_eq!(home(&f), connected);

            f.cli(&format!("connect {agent} --undo --yes")).code(0);
            assert_eq!(home(&f), before, "{agent}");
            f.cli(&format!("connect {agent} --undo")).code(0).says("nothing to change");
        }
    }
}

#[test]
fn other_settings_and_later_edits_stay() {
    let f = with_settings();
    let [toml, hooks] = [".codex/config.toml", ".claude/settings.json"].map(|name| in_home(&f, name));
    f.cli("connect codex --yes").code(0);
    f.cli("connect claude --yes").code(0);
    assert!(f.read(&toml).starts_with(TOML) && f.read(&toml).contains("[mcp_servers.terrarium]"));
    assert!(f.read(&hooks).starts_with("{\n    \"zeta\": 1.50,\n") && f.path(&hooks).is_symlink());

    f.write(
        &toml,
        f.read(&toml).replace("pinned", "later").replace(r#"["mcp"]"#, r#"["mcp", "--policy=strict"]"#),
    );
    f.write(&hooks, f.read(&hooks).replace("1.50", "2"));
    f.cli("connect codex").code(0).says("nothing to change");
    f.cli("connect codex --undo --yes").code(0);
    f.cli("connect claude --undo --yes").code(0);
    assert_eq!(f.read(&toml), TOML.replace("pinned", "later"));
    let left: Value = serde_json::from_str(&f.read(&hooks)).unwrap();
    assert_eq!(
        (&left["zeta"], &left["hooks"]["Stop"]),
        (&json!(2), &json!([{ "hooks": [{ "command": "mine" }] }]))
    );
    assert!(!left.to_string().contains("terrarium"));
}

#[test]
fn a_file_that_cannot_be_edited_stops_everything() {
    for (agent, name, content) in [
        ("claude", ".claude/settings.json", "{\"a\": 1,}"),
        ("claude", ".claude/settings.json", "{\"hooks\": {\"Stop\": 1}}"),
        ("claude", ".claude.json", "[]"),
        ("codex", ".codex/config.toml", "model = "),
        ("codex", ".codex/config.toml", "mcp_servers = 1"),
        ("pi", ".pi/agent/extensions/terrarium.js", "// mine"),
    ] {
        let f = Fixture::new();
        f.write(&in_home(&f, name), content);
        let before = home(&f);
        f.cli(&format!("connect {agent} --yes")).code(2).says("cannot edit").says(name);
        assert_eq!(home(&f), before);
    }
}

#[test]
fn the_hooks_deny_when_the_binary_is_gone() {
    let f = Fixture::new();
    f.write("../it's here/terrarium", "");
    let copy = f.path("../it's here/terrarium");
    // Copied by another process, as a descriptor that a test's thread holds would make it busy.
    f.program("install").arg(f.binary()).arg(&copy).finish().code(0);
    f.program(&copy).args(["connect", "claude", "--yes"]).finish().code(0);
    let settings = || serde_json::from_str::<Value>(&f.read(&in_home(&f, ".claude/settings.json"))).unwrap();
    let hook = |event: &str, again: bool| {
        let mut input = json!({ "hook_event_name": event, "cwd": f.path(""), "stop_hook_active": again });
        (input["tool_name"], input["tool_input"]) = (json!("Write"), json!({ "file_path": f.path("a") }));
        f.write("../event", input.to_string());
        let command = text(&settings()["hooks"][event][0]["hooks"][0]["command"]).to_owned();
        f.program("sh").args(["-c", &command]).stdin(fs::File::open(f.path("../event")).unwrap()).finish()
    };
    hook("PreToolUse", false).code(0);
    fs::remove_file(&copy).unwrap();
    hook("PreToolUse", false).code(2).says("could not run");
    assert!(hook("UserPromptSubmit", false).code(0).stderr.is_empty());
    hook("Stop", false).code(2);
    hook("Stop", true).code(1).says("could not run");

    f.cli("connect claude --yes").code(0);
    assert_eq!(settings()["hooks"]["Stop"].as_array().unwrap().len(), 1);
    hook("PreToolUse", false).code(0);
    f.cli("gate arm").code(0);
    hook("PreToolUse", false).code(2).never_says("could not run");
    f.cli("connect claude --undo --yes").code(0);
    assert!(!f.home().join(".claude").exists());
}

#[test]
fn the_stop_hook_has_time_for_a_long_proof() {
    let f = Fixture::new();
    for (agent, file) in [("claude", ".claude/settings.json"), ("codex", ".codex/hooks.json")] {
        f.cli(&format!("connect {agent} --yes")).code(0);
        let settings: Value = serde_json::from_str(&f.read(&in_home(&f, file))).unwrap();
        assert_eq!(settings["hooks"]["Stop"][0]["hooks"][0]["timeout"], 86_400);
    }
}
