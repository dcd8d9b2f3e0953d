//! `.terrarium/refine.toml`. It comes with the project, so nothing in it is the user's word.

use std::{io::ErrorKind, ops::RangeInclusive, path::Path};

use serde::Deserialize;
use terrarium_receipt::{record::Command, text};
use terrarium_runner::{Error, Result, files, shell};
use toml::Spanned;

use super::Kind;

const FILE: &str = ".terrarium/refine.toml";
const LARGEST: u64 = 64 << 10;
const MOST_VALIDATORS: usize = 8;
/// Agents take instructions from files and folders with these names, and from hidden folders.
const INSTRUCTIONS: [&str; 14] = [
    "agent",
    "agents",
    "claude",
    "codex",
    "context",
    "conventions",
    "copilot-instructions",
    "crush",
    "gemini",
    "opencode",
    "qwen",
    "skill",
    "skills",
    "warp",
];

#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub(super) validators: Vec<String>,
    places: [String; 3],
    pub(super) max_suggestions: usize,
    pub(super) max_files: usize,
    pub(super) max_depth: usize,
    pub(super) model: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Keys {
    #[serde(default)]
    validators: Vec<Spanned<String>>,
    adrs: Option<Spanned<String>>,
    prds: Option<Spanned<String>>,
    inbox: Option<Spanned<String>>,
    max_suggestions: Option<Spanned<usize>>,
    max_files: Option<Spanned<usize>>,
    max_depth: Option<Spanned<usize>>,
    model: Option<Spanned<String>>,
}

impl Settings {
    pub(super) fn read(project: &Path) -> Result<Self> {
        let path = project.join(FILE);
        let bad = |why: &dyn std::fmt::Display| Error::input(format!("{FILE}: {why}"));
        match path.canonicalize() {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                return Self::parse("");
            }
            Ok(real) if real.starts_with(project) && real.is_file() => {}
            Ok(_) => return Err(bad(&"it is not a file inside the project")),
            Err(error) => return Err(bad(&error)),
        }
        let bytes = files::read_bounded(&path, LARGEST).map_err(|error| bad(&error))?;
        if bytes.len() as u64 > LARGEST {
            return Err(bad(&"it is larger than 64 KiB"));
        }
        Self::parse(&text::decode(&bytes).map_err(|error| bad(&error))?)
    }

    fn parse(text: &str) -> Result<Self> {
        let bad = |at: usize, why: &str| {
            let line = 1 + text.bytes().take(at).filter(|byte| *byte == b'\n').count();
            Error::input(format!("{FILE}:{line}: {why}"))
        };
        let keys: Keys = toml::from_str(text).map_err(|cause| {
            let error = bad(cause.span().map_or(0, |span| span.start), cause.message());
            let is_about_the_agent = cause.span().and_then(|span| text.get(span)) == Some("agent");
            if is_about_the_agent {
                error.hint("the agent is the user's choice: give --agent, or set TERRARIUM_AGENT")
            } else {
                error
            }
        })?;
        let number = |key, value: Option<Spanned<usize>>, usual, range: RangeInclusive<usize>| match value {
            Some(value) if !range.contains(value.get_ref()) => {
                Err(bad(value.span().start, &format!("`{key}` must be from 1 to {}", range.end())))
            }
            value => Ok(value.map_or(usual, Spanned::into_inner)),
        };
        let place = |key, value: &Option<Spanned<String>>, usual: &str| {
            let Some(value) = value else { return Ok(format!("ai-suggestions/{usual}")) };
            let path = value.get_ref().trim_start_matches("./").trim_end_matches('/');
            match objection(path, key == "inbox") {
                Some(why) => Err(bad(value.span().start, &format!("`{key}` {why}"))),
                None => Ok(path.to_owned()),
            }
        };
        for (at, command) in keys.validators.iter().enumerate() {
            let (start, line) = (command.span().start, command.get_ref());
            if at == MOST_VALIDATORS {
                return Err(bad(start, &format!("there may be at most {MOST_VALIDATORS} validators")));
            }
            if line.contains('\0') || shell::is_blank(&Command::Shell(line.clone())) {
                return Err(bad(start, "this validator is no command"));
            }
        }
        let is_name = |name: &str| {
            name.starts_with(char::is_alphanumeric)
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:@[]".contains(c))
        };
        if let Some(model) = keys.model.as_ref().filter(|model| !is_name(model.get_ref())) {
            return Err(bad(model.span().start, "`model` is not a model's name"));
        }
        let places = [
            place("adrs", &keys.adrs, "adrs")?,
            place("prds", &keys.prds, "prds")?,
            place("inbox", &keys.inbox, "inbox.md")?,
        ];
        Ok(Self {
            validators: keys.validators.into_iter().map(Spanned::into_inner).collect(),
            places,
            max_suggestions: number("max_suggestions", keys.max_suggestions, 3, 1..=5)?,
            max_files: number("max_files", keys.max_files, 200, 1..=2000)?,
            max_depth: number("max_depth", keys.max_depth, 4, 1..=12)?,
            model: keys.model.map(Spanned::into_inner),
        })
    }

    /// A folder, or for the inbox a file, from the project's top.
    pub(super) fn place(&self, kind: Kind) -> &str {
        &self.places[kind as usize]
    }
}

/// Why suggestions may not go to `path`.
fn objection(path: &str, is_file: bool) -> Option<&'static str> {
    let is_plain = |name: &str| {
        name.len() <= 100
            && name.starts_with(|c: char| c.is_alphanumeric() || c == '_')
            && name.chars().all(|c| c.is_alphanumeric() || "-_. ".contains(c))
    };
    let instructs = |name: &str| name.to_lowercase().split('.').any(|part| INSTRUCTIONS.contains(&part));
    if !path.split('/').all(is_plain) || path.split('/').count() > 16 {
        Some("must be a plain path inside the project, with no name that begins with a dot")
    } else if path.split('/').any(instructs) {
        Some("has a name that agents take instructions from")
    } else if is_file != path.ends_with(".md") {
        Some(if is_file { "must end in .md" } else { "must be a folder" })
    } else {
        None
    }
}
