//! Which files each agent reads, and what goes into them.

use std::path::PathBuf;

use terrarium_policies::Host;
use terrarium_runner::{Error, Result};
use toml_edit::{Array, DocumentMut, Item, Table, value};

use super::json;

/// The first line of each extension, by which it is told from a file of the user's.
const HEADER: &str = "// Written by `terrarium connect`, which replaces it. Remove it with `--undo`.\n";
/// codex starts a server with few variables, and without these it would use another store.
const FORWARDED: [&str; 4] = ["TERRARIUM_HOME", "TERRARIUM_AGENT", "XDG_STATE_HOME", "XDG_CONFIG_HOME"];

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Agent {
    Claude,
    Codex,
    Pi,
    Opencode,
}

pub(super) struct Place {
    pub(super) path: PathBuf,
    kind: Kind,
}

enum Kind {
    Hooks,
    JsonServer,
    TomlServer,
    Extension(&'static str),
}

impl Agent {
    pub(super) fn places(self, host: &Host) -> Result<Vec<Place>> {
        let folder = |variable, usual| match host.var(variable).filter(|folder| !folder.is_empty()) {
            Some(folder) => Ok(PathBuf::from(folder)),
            None => {
                host.home.as_ref().map(|home| home.join(usual)).ok_or_else(|| Error::input("HOME is not set"))
            }
        };
        let place = |folder: PathBuf, name, kind| Place { path: folder.join(name), kind };
        Ok(match self {
            Self::Claude => vec![
                place(folder("CLAUDE_CONFIG_DIR", "")?, ".claude.json", Kind::JsonServer),
                place(folder("CLAUDE_CONFIG_DIR", ".claude")?, "settings.json", Kind::Hooks),
            ],
            Self::Codex => vec![
                place(folder("CODEX_HOME", ".codex")?, "config.toml", Kind::TomlServer),
                place(folder("CODEX_HOME", ".codex")?, "hooks.json", Kind::Hooks),
            ],
            Self::Pi => vec![place(
                folder("PI_CODING_AGENT_DIR", ".pi/agent")?,
                "extensions/terrarium.js",
                Kind::Extension(include_str!("extensions/pi.js")),
            )],
            Self::Opencode => vec![place(
                folder("XDG_CONFIG_HOME", ".config")?,
                "opencode/plugins/terrarium.js",
                Kind::Extension(include_str!("extensions/opencode.js")),
            )],
        })
    }

    pub(super) fn note(self) -> Option<&'static str> {
        match self {
            Self::Codex => {
                Some("codex silently skips hooks until you trust them: start codex, and do so under /hooks")
            }
            Self::Opencode => Some("opencode cannot refuse a stop; the plugin prompts an idle session again"),
            Self::Claude | Self::Pi => None,
        }
    }
}

impl Place {
    /// The file's text when it is connected to `binary`, or with `None`, when it is not connected.
    pub(super) fn rewrite(&self, text: Option<&str>, binary: Option<&str>) -> Result<Option<String>> {
        let rewritten = match (&self.kind, text, binary) {
            (_, None, None) => return Ok(None),
            (Kind::Hooks, ..) => json::hooks(text.unwrap_or("{}\n"), binary),
            (Kind::JsonServer, ..) => json::server(text.unwrap_or("{}\n"), binary),
            (Kind::TomlServer, ..) => toml_server(text.unwrap_or_default(), binary),
            (Kind::Extension(_), Some(text), _) if !text.starts_with(HEADER) => {
                Err("terrarium did not write it".to_owned())
            }
            (Kind::Extension(_), _, None) => return Ok(None),
            (Kind::Extension(own), _, Some(binary)) => {
                let shared = include_str!("extensions/hook.js");
                Ok(format!("{HEADER}const terrarium = {};\n\n{shared}\n{own}", serde_json::json!(binary)))
            }
        };
        rewritten.map(Some).map_err(|why| {
            Error::input(format!("cannot edit {}: {why}", self.path.display()))
                .hint("nothing was written; mend the file or move it away")
        })
    }
}

fn toml_server(text: &str, binary: Option<&str>) -> Result<String, String> {
    let mut document: DocumentMut = text.parse().map_err(|error| format!("{error}"))?;
    let Some(binary) = binary else {
        let servers = document.get_mut("mcp_servers").and_then(Item::as_table_like_mut);
        let removed = servers.and_then(|servers| servers.remove("terrarium"));
        return Ok(removed.map_or_else(|| text.to_owned(), |_| document.to_string()));
    };
    let mut implicit = Table::new();
    implicit.set_implicit(true);
    let servers = document.entry("mcp_servers").or_insert(implicit.into());
    let fresh =
        if servers.is_inline_table() { value(toml_edit::InlineTable::new()) } else { toml_edit::table() };
    let servers = servers.as_table_like_mut().ok_or("`mcp_servers` is not a table")?;
    let server = servers.entry("terrarium").or_insert(fresh);
    let server = server.as_table_like_mut().ok_or("`mcp_servers.terrarium` is not a table")?;
    if server.get("command").and_then(Item::as_str) == Some(binary) && server.contains_key("args") {
        return Ok(text.to_owned());
    }
    server.insert("command", value(binary));
    server.entry("args").or_insert(value(Array::from_iter(["mcp"])));
    server.entry("env_vars").or_insert(value(Array::from_iter(FORWARDED)));
    Ok(document.to_string())
}
