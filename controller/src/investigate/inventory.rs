//! What there is to work with, by name and path. Of a settings file, only its servers' names are kept.

use std::{collections::BTreeMap, fs, path::Path};

use serde::{Deserialize, Serialize, de::IgnoredAny};
use terrarium_policies::{AgentPreset, Host};
use terrarium_runner::{Error, Result, config::Config, files};

const MOST_PER_PLACE: usize = 100;
const LONGEST_NAME: usize = 100;
const LARGEST_SETTINGS: u64 = 16 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Item {
    pub name: String,
    /// From the project's root, unless it begins with `~` or `/`.
    pub(crate) path: String,
}

/// Some things, or the word for there being none.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Offer<T> {
    Unavailable,
    #[serde(untagged)]
    Available(Vec<T>),
}

impl<T> From<Vec<T>> for Offer<T> {
    fn from(items: Vec<T>) -> Self {
        if items.is_empty() { Self::Unavailable } else { Self::Available(items) }
    }
}

impl<T> Offer<T> {
    pub fn items(&self) -> &[T] {
        if let Self::Available(items) = self { items } else { &[] }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Inventory {
    pub agents: Vec<Item>,
    pub skills: Vec<Item>,
    pub extensions: Vec<Item>,
    pub tools: Vec<Item>,
    /// Those that the roles name.
    pub(crate) models: Vec<String>,
    pub mcp: Offer<Item>,
    /// The hosts that the researcher may reach.
    pub web: Offer<String>,
}

#[derive(Deserialize)]
struct Places {
    agents: Vec<String>,
    skills: Vec<String>,
    extensions: Vec<String>,
    mcp: Vec<String>,
    tools: Vec<String>,
}

#[derive(Deserialize)]
struct Settings {
    #[serde(alias = "mcpServers", alias = "mcp_servers")]
    mcp: BTreeMap<String, IgnoredAny>,
}

impl Inventory {
    pub(super) fn take(source: &Path, models: Vec<String>, web: Vec<String>, host: &Host) -> Result<Self> {
        let places: Places = toml::from_str(include_str!("inventory.toml")).map_err(Error::host)?;
        let found = |places: &[String], list: fn(&Path, &str) -> Vec<Item>| -> Vec<Item> {
            let real = |place: &str| match place.strip_prefix("~/") {
                Some(below) => Some(host.home.as_ref()?.join(below)),
                // A project's link must not have us list, and then tell a child of, what lies outside.
                None => source.join(place).canonicalize().ok().filter(|real| real.starts_with(source)),
            };
            let items = places.iter().filter_map(|place| Some(list(&real(place)?, place)));
            items.flat_map(|items| items.into_iter().take(MOST_PER_PLACE)).collect()
        };
        let program = |name: &str, program: &str| {
            let path =
                Some(Path::new(program).to_owned()).filter(|path| path.is_absolute() && path.is_file());
            Some(Item {
                name: name.to_owned(),
                path: host.abbreviate(&path.or_else(|| host.which(program))?),
            })
        };
        let presets = AgentPreset::all(Config::folder(host).map(|folder| folder.join("agents")).as_deref());
        let installed = presets.iter().filter_map(|(name, preset)| program(name, &preset.program));
        Ok(Self {
            agents: installed.chain(found(&places.agents, entries)).collect(),
            skills: found(&places.skills, entries),
            extensions: found(&places.extensions, entries),
            tools: places.tools.iter().filter_map(|name| program(name, name)).collect(),
            mcp: found(&places.mcp, servers).into(),
            web: web.into(),
            models,
        })
    }
}

fn entries(folder: &Path, shown: &str) -> Vec<Item> {
    let names = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = names.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    let item = |file: &String| Item {
        name: Path::new(file).file_stem().unwrap_or_default().to_string_lossy().into_owned(),
        path: format!("{shown}/{file}"),
    };
    names.iter().filter(|name| !name.starts_with('.')).map(item).collect()
}

fn servers(file: &Path, shown: &str) -> Vec<Item> {
    let bytes = file.is_file().then(|| files::read_bounded(file, LARGEST_SETTINGS).ok()).flatten();
    let bytes = bytes.unwrap_or_default();
    let text = terrarium_receipt::text::decode(&bytes).unwrap_or_default();
    let settings: Option<Settings> = serde_json::from_str(&text).ok().or_else(|| toml::from_str(&text).ok());
    let names = settings.into_iter().flat_map(|settings| settings.mcp.into_keys());
    names
        .map(|name| Item { name: name.chars().take(LONGEST_NAME).collect(), path: shown.to_owned() })
        .collect()
}
