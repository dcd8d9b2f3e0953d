//! The variables of a sandboxed program. Only what is listed here or in the policy gets in.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
};

use terrarium_policies::Stage;
use terrarium_receipt::Digest;

use super::Job;
use crate::{content::rules::Patterns, host::account};
use terrarium_sandbox::Network;

/// These say how to talk to the user, and hold no secret.
const PASSED: [&str; 5] = ["LANG", "LANGUAGE", "TZ", "USER", "LOGNAME"];
/// These name the certificates to trust, which a network behind a TLS proxy needs.
const CERTIFICATES: [&str; 8] = [
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
];
/// Under `dumb`, libraries such as Node's readline behave otherwise, and their users' tests fail.
const TERMINAL: &str = "xterm";
const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "::1"];
const USUAL_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// A sandbox's own folders, as its program sees them.
pub(crate) struct Places {
    pub(crate) workspace: PathBuf,
    pub(crate) home: PathBuf,
    pub(crate) tmp: PathBuf,
    /// A read-only folder that holds `terrarium` itself, and the prompt.
    pub(crate) inbox: PathBuf,
    /// What `setup` downloads, for the one step that follows it.
    pub(crate) fetched: Option<PathBuf>,
    /// Its copy of Go's build cache.
    pub(crate) go_cache: Option<PathBuf>,
    /// The gateway's port on 127.0.0.1.
    pub(crate) gateway: Option<u16>,
}

impl Job {
    pub(crate) fn environment(&self, stage: Stage, places: &Places) -> BTreeMap<OsString, OsString> {
        let (tools, grants) = (&self.setting.tools, self.setting.policy.grants(stage));
        let mut env =
            BTreeMap::from([("TERM".into(), TERMINAL.into()), ("SHELL".into(), "/bin/bash".into())]);
        let passed = |name: &str| {
            PASSED.contains(&name) || name.starts_with("LC_") || grants.pass.iter().any(|p| p == name)
        };
        let vars = self.host.vars.iter().filter(|(name, _)| name.to_str().is_some_and(passed));
        let vars = vars.filter(|(name, _)| !self.secrets.withholds(name));
        env.extend(tools.env.iter().map(|(name, value)| (name.into(), value.clone())));
        // An agent that can reach only its API is still offline as far as a package manager can tell.
        if grants.hosts.is_empty() && !grants.host_network {
            env.extend(tools.offline_env.iter().map(|(name, value)| (name.into(), value.clone())));
        }
        env.extend(vars.map(|(name, value)| (name.clone(), value.clone())));
        for name in ["USER", "LOGNAME"] {
            if !env.contains_key(OsStr::new(name)) {
                env.extend(account::user_name().map(|user| (name.into(), user.into())));
            }
        }
        if self.network(stage) != Network::Off {
            env.extend(self.certificates());
        }
        if let Some(fetched) = &places.fetched {
            env.extend(self.private_caches().map(|name| (name.into(), fetched.join(name).into())));
        }
        env.extend(places.go_cache.iter().map(|folder| ("GOCACHE".into(), folder.into())));
        env.extend(places.gateway.into_iter().flat_map(|port| self.proxy_variables(stage, port)));
        // As root, tar gives files the owners that an archive names, which takes a capability.
        if rustix::process::geteuid().is_root() {
            env.entry("TAR_OPTIONS".into()).or_insert_with(|| "--no-same-owner".into());
        }
        env.insert("PATH".into(), self.path(places));
        env.extend(grants.set.iter().map(|(name, value)| (name.into(), value.into())));
        let own = [("HOME", &places.home), ("TMPDIR", &places.tmp), ("PWD", &places.workspace)];
        env.extend(own.map(|(name, path)| (name.into(), path.into())));
        // Without a private `.git`, git would look upward for another repository.
        env.extend(places.workspace.parent().map(|parent| ("GIT_CEILING_DIRECTORIES".into(), parent.into())));
        let mut values = env.clone();
        values.extend(places.gateway.into_iter().flat_map(|port| self.parts_of_the_proxy(stage, port)));
        for (name, template) in &tools.templates {
            let value = fill_in(template, &values);
            env.entry(name.into()).or_insert(value);
        }
        env.insert("TERRARIUM_DEPTH".into(), (self.depth + 1).to_string().into());
        env.insert("TERRARIUM_TIER".into(), "portable".into());
        env
    }

    /// The digest of the variables that the proof gets, apart from those that name a run's own folders.
    pub(crate) fn proof_variables(&self) -> Digest {
        let [workspace, home, tmp, inbox, fetched] = Default::default();
        let nowhere =
            Places { workspace, home, tmp, inbox, fetched: Some(fetched), go_cache: None, gateway: None };
        let stages = [Stage::Setup, Stage::Proof].map(|stage| self.environment(stage, &nowhere));
        Digest::of(format!("{stages:?}"))
    }

    fn proxy_variables(&self, stage: Stage, port: u16) -> Vec<(OsString, OsString)> {
        if self.network(stage) != Network::Gateway {
            return Vec::new();
        }
        let direct = self.hosts_without_the_proxy(stage);
        let proxy = format!("http://127.0.0.1:{port}");
        let values = [
            ("http_proxy", &proxy),
            ("https_proxy", &proxy),
            ("all_proxy", &proxy),
            ("no_proxy", &direct.join(",")),
        ];
        let both_cases = |(name, value): (&str, &String)| {
            [name.to_owned(), name.to_uppercase()].map(|name| (name.into(), value.into()))
        };
        values.into_iter().flat_map(both_cases).chain([("NODE_USE_ENV_PROXY".into(), "1".into())]).collect()
    }

    /// What a preset's templates can name of the proxy.
    fn parts_of_the_proxy(&self, stage: Stage, port: u16) -> Vec<(OsString, OsString)> {
        if self.network(stage) != Network::Gateway {
            return Vec::new();
        }
        let mut parts = vec![("PROXY_HOST", "127.0.0.1".to_owned()), ("PROXY_PORT", port.to_string())];
        // Java passes the proxy by for all of loopback, unless its list of such hosts is empty.
        if self.hosts_without_the_proxy(stage) != LOOPBACK {
            parts.push(("PROXY_BYPASS", String::new()));
        }
        parts.into_iter().map(|(name, value)| (name.into(), value.into())).collect()
    }

    /// Loopback is the sandbox's own, unless the policy allows something on the host's.
    fn hosts_without_the_proxy(&self, stage: Stage) -> Vec<&'static str> {
        let hosts = self.setting.policy.grants(stage).hosts;
        let is_allowed =
            |name: &str| hosts.iter().any(|rule| rule.to_string().trim_start_matches('[').starts_with(name));
        LOOPBACK.into_iter().filter(|name| !is_allowed(name)).collect()
    }

    /// One that a sandbox cannot read is left out: a program would fail on it rather than do without.
    fn certificates(&self) -> impl Iterator<Item = (OsString, OsString)> {
        CERTIFICATES.into_iter().filter_map(|name| {
            let path = self.host.var(name)?;
            let readable = self.setting.tools.read.iter().any(|read| Path::new(path).starts_with(&read.path));
            readable.then(|| (name.into(), path.into()))
        })
    }

    /// The variables of the caches that `setup` may download into, as the user's own are read-only.
    pub(crate) fn private_caches(&self) -> impl Iterator<Item = &String> {
        let setup = self.command(Stage::Setup).filter(|_| self.network(Stage::Setup) != Network::Off);
        let text = setup.map(ToString::to_string).unwrap_or_default();
        let is_named = move |program: &str| {
            text.split(|c: char| !c.is_alphanumeric() && !"._-".contains(c)).any(|word| word == program)
        };
        self.setting
            .tools
            .fetch_into
            .iter()
            .filter(move |(_, program)| is_named(program))
            .map(|(name, _)| name)
    }

    /// The user's PATH, without any folder in which a child could leave a program for the proof.
    fn path(&self, places: &Places) -> OsString {
        let source = &self.setting.source;
        let keep = |entry: PathBuf| {
            let real = entry.canonicalize().ok().filter(|_| entry.is_absolute())?;
            let Ok(inside) = real.strip_prefix(source) else {
                return (!entry.starts_with(source)).then_some(entry);
            };
            self.carries(inside).then(|| places.workspace.join(inside))
        };
        let users = self.host.var("PATH").unwrap_or(USUAL_PATH.as_ref());
        let entries =
            std::iter::once(places.inbox.clone()).chain(std::env::split_paths(users).filter_map(keep));
        std::env::join_paths(entries.filter(|entry| !entry.to_string_lossy().contains(':')))
            .unwrap_or_default()
    }

    fn carries(&self, path: &Path) -> bool {
        let carried: Vec<_> = self.setting.carry.iter().map(|carry| carry.path.clone()).collect();
        Patterns::new(&carried).is_ok_and(|patterns| patterns.covers(crate::base::files::bytes(path)))
    }

    /// Where `program` is for a sandbox that sees the workspace at `workspace`.
    pub(crate) fn relocate(&self, program: &str, workspace: &Path) -> OsString {
        Path::new(program)
            .strip_prefix(&self.setting.source)
            .map_or(program.into(), |inside| workspace.join(inside).into())
    }
}

/// `template` with the value of each `{NAME}` in `env`. A word that names a variable which is not set is left out.
fn fill_in(template: &str, env: &BTreeMap<OsString, OsString>) -> OsString {
    let fill_word = |word: &str| {
        let Some((before, rest)) = word.split_once('{') else { return Some(word.into()) };
        let (name, after) = rest.split_once('}')?;
        Some([before.as_ref(), env.get(OsStr::new(name))?.as_os_str(), after.as_ref()].into_iter().collect())
    };
    template.split(' ').filter_map(fill_word).collect::<Vec<OsString>>().join(OsStr::new(" "))
}
