//! The user's own settings, in `terrarium/config.toml` under the XDG config folder.

use std::{collections::BTreeMap, io, path::PathBuf};

use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::{Map, Value};
use terrarium_policies::Host;
use terrarium_receipt::{record::Command, text};

use crate::{
    Error, Result,
    base::{files, prices::Prices},
};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The agent of a task that names none: a preset's name, a command line, or a list.
    pub(crate) agent: Option<Command>,
    /// The size that `gc` keeps the store under.
    store_size: Option<String>,
    /// Whether runs may fill and use caches.
    caches: Option<bool>,
    /// What the tokens of each model cost, in place of the list prices.
    #[serde(default)]
    pub(crate) prices: Prices,
    /// Shell text to run on the host when a run, a batch or a loop ends.
    on_end: Option<String>,
    /// What the user brings each preset's agent. [`Config::agents`] reads it.
    #[serde(default, rename = "agents")]
    _agents: BTreeMap<String, AgentConfig>,
}

/// One `[agents.NAME]` table.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct AgentConfig {
    /// Files of instructions.
    #[serde(deserialize_with = "one_or_more")]
    pub(crate) instructions: Vec<String>,
    /// Skills, or folders of them.
    #[serde(deserialize_with = "one_or_more")]
    pub(crate) skills: Vec<String>,
    /// Files and folders to copy to the same place in the private home folder.
    #[serde(deserialize_with = "one_or_more")]
    pub(crate) files: Vec<String>,
    /// MCP servers by their names, each in the agent's own format.
    pub(crate) mcp: BTreeMap<String, Map<String, Value>>,
    pub(crate) args: Vec<String>,
}

fn one_or_more<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a path, or a list of paths")]
    enum Paths {
        One(String),
        More(Vec<String>),
    }
    Ok(match Paths::deserialize(deserializer)? {
        Paths::One(path) => vec![path],
        Paths::More(paths) => paths,
    })
}

/// Whether `TERRARIUM_CACHES` turns caches on or off, if it is set.
pub(crate) fn caches_by_variable(host: &Host) -> Result<Option<bool>> {
    match host.var("TERRARIUM_CACHES").unwrap_or_default().as_encoded_bytes() {
        b"" => Ok(None),
        b"on" => Ok(Some(true)),
        b"off" => Ok(Some(false)),
        _ => Err(Error::input("TERRARIUM_CACHES is not `on` or `off`")),
    }
}

/// Reads a size such as `2GiB`.
pub fn parse_size(text: &str) -> Result<u64, String> {
    terrarium_policies::parse_size(text).ok_or_else(|| format!("{text:?} is not a size, such as 2GiB"))
}

impl Config {
    pub fn store_cap(&self) -> Result<u64> {
        let size = parse_size(self.store_size.as_deref().unwrap_or("10GiB"));
        size.map_err(|why| Error::input(format!("`store_size` in the user's config.toml: {why}")))
    }

    /// The most bytes that one project's caches may take, or `None` if caches are off.
    ///
    /// A file that cannot be read may be meant to turn them off.
    pub(crate) fn room_for_caches(host: &Host) -> Option<u64> {
        let config = Self::load(host).ok()?;
        let are_on = caches_by_variable(host).ok()?.or(config.caches).unwrap_or(true);
        are_on.then_some(config.store_cap().ok()? / 4)
    }

    pub fn on_end(&self) -> Option<&str> {
        self.on_end.as_deref()
    }

    /// The folder that holds the user's settings.
    pub fn folder(host: &Host) -> Option<PathBuf> {
        xdg(host, "XDG_CONFIG_HOME", ".config")
    }

    /// Reads the file. Without one, nothing is set.
    pub fn load(host: &Host) -> Result<Self> {
        Self::read("config.toml", host)
    }

    /// The `[agents.NAME]` tables. A mistake elsewhere in the file stops no run, and gives a note at most.
    pub(crate) fn agents(host: &Host, notes: &mut Vec<String>) -> Result<BTreeMap<String, AgentConfig>> {
        #[derive(Default, Deserialize)]
        struct OnlyAgents {
            #[serde(default)]
            agents: BTreeMap<String, AgentConfig>,
        }
        match Self::read::<OnlyAgents>("config.toml", host) {
            Ok(only) => Ok(only.agents),
            Err(error) if Self::read::<toml::Table>("config.toml", host).is_ok() => Err(error),
            Err(error) => {
                let cause = error.message.lines().next().unwrap_or_default();
                notes.push(format!("the agent gets nothing of your own set-up: {cause}"));
                Ok(BTreeMap::new())
            }
        }
    }

    /// Reads one of the TOML files in that folder.
    pub fn read<T: DeserializeOwned + Default>(name: &str, host: &Host) -> Result<T> {
        let Some(path) = Self::folder(host).map(|folder| folder.join(name)) else {
            return Ok(T::default());
        };
        let bad = |cause: &dyn std::fmt::Display| Error::input(format!("{}: {cause}", path.display()));
        let bytes = match files::read_bounded(&path, 1 << 20) {
            // Inside a sandbox, or under `sudo`, the folder may be closed to us.
            Err(error) if error.kind() == io::ErrorKind::NotFound || !path.exists() => {
                return Ok(T::default());
            }
            read => read.map_err(|error| bad(&error))?,
        };
        toml::from_str(&text::decode(&bytes).map_err(|error| bad(&error))?).map_err(|error| bad(&error))
    }
}

/// terrarium's folder under an XDG base folder. A relative value is not valid, and is passed over.
pub(crate) fn xdg(host: &Host, variable: &str, below_home: &str) -> Option<PathBuf> {
    let set = host.var(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    Some(set.or_else(|| Some(host.home.as_ref()?.join(below_home)))?.join("terrarium"))
}
