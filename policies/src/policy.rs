//! A policy with its parents merged in.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use terrarium_receipt::record::{self, Limits, PolicyRecord, Protection};
use toml::Value;

use crate::file::PolicyFile;
use crate::{Host, HostRule, add_new, show_size};

/// A phase of a run. Each has a sandbox of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// The task's `setup`.
    Setup,
    /// The command or agent that does the work.
    Child,
    /// The task's `proof`.
    Proof,
}

/// What a policy grants beyond the system's folders and the toolchains.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Grants {
    /// Readable paths: absolute, with no `..`. They may be links, and need not exist.
    pub read: Vec<PathBuf>,
    /// Writable paths, likewise.
    pub write: Vec<PathBuf>,
    /// Hosts that may be reached through the proxy.
    pub hosts: Vec<HostRule>,
    /// The ports of the host's loopback that appear on the sandbox's own.
    pub forward: Vec<u16>,
    /// Whether the host's whole network is open.
    pub host_network: bool,
    /// Whether an agent's model may use the tools that its provider runs, such as web search.
    pub provider_tools: bool,
    /// Variables to copy from the host. None of them is also in `set`.
    pub pass: Vec<String>,
    /// Variables to set.
    pub set: BTreeMap<String, String>,
}

/// What a sandbox may touch, and what it must enforce.
#[derive(Clone, Debug)]
pub struct Policy {
    /// A built-in's name, or the file's as it was given.
    pub name: String,
    /// The file, then its parent files, as canonical paths.
    pub files: Vec<PathBuf>,
    /// The protections without which a run is refused.
    pub require: Vec<Protection>,
    /// Whether it is or extends `readonly`, so that the task may change nothing.
    pub read_only: bool,
    /// The limits on each phase.
    pub limits: Limits,
    pub(crate) common: Grants,
    pub(crate) setup: Grants,
    pub(crate) child: Grants,
    pub(crate) proof: Grants,
}

impl Policy {
    /// The names of the built-in policies.
    pub const BUILT_IN: &[&str] = &["default", "strict", "readonly"];

    pub(crate) fn blank(name: &str) -> Self {
        let (files, require, limits, common, setup, child, proof) = Default::default();
        Self { name: name.to_owned(), files, require, read_only: false, limits, common, setup, child, proof }
    }

    /// One line about a built-in policy. It is empty for any other name.
    pub fn describe(builtin: &str) -> &'static str {
        match builtin {
            "default" => "Write the workspace, read the system and the toolchains, no network",
            "strict" => "As default, but refuse to run unless every protection is enforced",
            "readonly" => "As default, but the task may change no file",
            _ => "",
        }
    }

    /// The JSON Schema of a policy file.
    pub fn schema() -> serde_json::Value {
        schemars::schema_for!(PolicyFile).to_value()
    }

    /// What every phase is granted, and what this one is.
    pub fn grants(&self, stage: Stage) -> Grants {
        let own = match stage {
            Stage::Setup => self.setup.clone(),
            Stage::Child => self.child.clone(),
            Stage::Proof => self.proof.clone(),
        };
        let mut grants = self.common.clone();
        add_new(&mut grants.read, own.read);
        add_new(&mut grants.write, own.write);
        add_new(&mut grants.hosts, own.hosts);
        add_new(&mut grants.forward, own.forward);
        grants.host_network |= own.host_network;
        grants.provider_tools |= own.provider_tools;
        own.pass.into_iter().for_each(|name| grants.pass_variable(name));
        own.set.into_iter().for_each(|(name, value)| grants.set_variable(name, value));
        grants
    }

    /// Takes away its network, if `offline`, and its rights to write, if `read_only`.
    pub fn narrow(&mut self, offline: bool, read_only: bool) {
        self.read_only |= read_only;
        for grants in [&mut self.common, &mut self.setup, &mut self.child, &mut self.proof] {
            if offline {
                grants.hosts.clear();
                grants.forward.clear();
                grants.host_network = false;
                grants.provider_tools = false;
            }
            if read_only {
                add_new(&mut grants.read, std::mem::take(&mut grants.write));
            }
        }
    }

    /// Lets the child's model use the tools that its provider runs.
    pub fn allow_provider_tools(&mut self) {
        self.child.provider_tools = true;
    }

    /// The policy as a receipt states it: no variable's value, and `~` for the home folder.
    pub fn record(&self, host: &Host) -> PolicyRecord {
        let mut record = PolicyRecord::default();
        record.name = host.abbreviate(Path::new(&self.name));
        record.require.clone_from(&self.require);
        record.grants = self.common.record(host);
        record.setup = self.setup.record(host);
        record.child = self.child.record(host);
        record.proof = self.proof.record(host);
        record.limits = self.limits;
        record
    }

    /// One policy file that means the same as this policy and its parents.
    pub fn to_toml(&self, host: &Host) -> String {
        let parent = if self.read_only { "readonly" } else { "default" };
        let require: Vec<String> = self.require.iter().map(Protection::to_string).collect();
        let mut text = format!("extends = \"{parent}\"\nrequire = {}\n\n[limits]\n", Value::from(require));
        for (name, _, shown) in limits(&self.limits) {
            text += &if name == "processes" {
                format!("{name} = {shown}\n")
            } else {
                format!("{name} = \"{shown}\"\n")
            };
        }
        for (prefix, grants) in self.sections() {
            let shown = grants.record(host);
            let mut network = vec![("allow", shown.hosts.into()), ("host", shown.host_network.into())];
            // An older worker knows neither key, and should refuse only a policy that needs one.
            network.extend(shown.provider_tools.then_some(("provider_tools", true.into())));
            if !shown.forward.is_empty() {
                network
                    .push(("forward", shown.forward.into_iter().map(u32::from).collect::<Vec<_>>().into()));
            }
            let tables: [(_, Vec<(_, Value)>); 3] = [
                ("files", vec![("read", shown.read.into()), ("write", shown.write.into())]),
                ("network", network),
                ("env", vec![("pass", grants.pass.clone().into()), ("set", grants.set.clone().into())]),
            ];
            for (table, keys) in tables {
                let keys = keys.iter().filter(|(_, value)| prefix.is_empty() || grants_something(value));
                let lines: String = keys.map(|(key, value)| format!("{key} = {value}\n")).collect();
                if !lines.is_empty() {
                    text += &format!("\n[{prefix}{table}]\n{lines}");
                }
            }
        }
        text
    }

    /// Each set of grants, with what its tables' names start with in a file.
    pub(crate) fn sections(&self) -> [(&'static str, &Grants); 4] {
        [("", &self.common), ("setup.", &self.setup), ("child.", &self.child), ("proof.", &self.proof)]
    }
}

impl Grants {
    pub(crate) fn pass_variable(&mut self, name: String) {
        self.set.remove(&name);
        add_new(&mut self.pass, [name]);
    }

    pub(crate) fn set_variable(&mut self, name: String, value: String) {
        self.pass.retain(|passed| *passed != name);
        self.set.insert(name, value);
    }

    pub(crate) fn record(&self, host: &Host) -> record::Grants {
        let mut record = record::Grants::default();
        record.read = self.read.iter().map(|path| host.abbreviate(path)).collect();
        record.write = self.write.iter().map(|path| host.abbreviate(path)).collect();
        record.hosts = self.hosts.iter().map(HostRule::to_string).collect();
        record.forward.clone_from(&self.forward);
        record.host_network = self.host_network;
        record.provider_tools = self.provider_tools;
        record.env = self.pass.iter().chain(self.set.keys()).cloned().collect();
        record
    }
}

fn grants_something(value: &Value) -> bool {
    match value {
        Value::Array(items) => !items.is_empty(),
        Value::Table(items) => !items.is_empty(),
        other => other.as_bool() == Some(true),
    }
}

/// Each limit's key, its value, and that value as a person would write it.
pub(crate) fn limits(limits: &Limits) -> [(&'static str, u64, String); 4] {
    let size = |name, bytes| (name, bytes, show_size(bytes));
    let processes = ("processes", limits.processes, limits.processes.to_string());
    [size("memory", limits.memory), processes, size("disk", limits.disk), size("output", limits.output)]
}
