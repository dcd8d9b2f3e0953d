//! Advice for a download that failed. No host is built in: they come from the user's settings, the proxy and the output.

use std::{fs, path::Path};

use terrarium_policies::{HostRule, add_new};
use terrarium_sandbox::Network;

use super::{Adviser, holds};
use crate::{base::files, job::Job};

const OFFLINE: [&str; 18] = [
    "network is unreachable",
    "enetunreach",
    "could not resolve host",
    "couldn't resolve host",
    "failure in name resolution",
    "eai_again",
    "getaddrinfo enotfound",
    "failed to lookup address",
    "dial tcp: lookup",
    "unknown host ",
    "unknownhostexception",
    "could not reach host ",
    // These are from package managers that a preset has put in offline mode.
    "cache mode is 'only-if-cached'",
    "err_pnpm_no_offline",
    "disabled by goproxy=off",
    "because the network was disabled",
    "you're using offline mode",
    "but --offline was specified",
];
/// The word after each of these is a host.
const BEFORE_A_HOST: [&str; 7] = [
    "resolve host: ",
    "eai_again ",
    "enotfound ",
    "dial tcp: lookup ",
    "unknown host ",
    "unknownhostexception: ",
    "reach host ",
];
/// Maven and Gradle say these under `--offline`, where no grant would help.
const NOT_FETCHED: [&str; 2] = ["in offline mode and the artifact", "available for offline mode"];
const MOST_HOSTS: usize = 8;
const LARGEST_FILE: u64 = 16 << 20;

/// Where one package manager is told its registry.
struct Manager {
    programs: &'static [&'static str],
    /// The variable that names the registry. Without one, a sandbox reads the user's file itself.
    variable: Option<&'static str>,
    /// Below the home folder, unless they are absolute. The first that has the key counts.
    files: &'static [&'static str],
    key: &'static str,
    /// A registry may send its files from a second host, which only an earlier download shows.
    hosts_used_before: fn(&Job) -> Vec<String>,
}

const MANAGERS: [Manager; 5] = [
    Manager {
        programs: &["npm", "pnpm", "yarn"],
        variable: Some("npm_config_registry"),
        files: &[".npmrc"],
        key: "registry",
        hosts_used_before: |job| hosts_in_locks(job, &["package-lock.json", "yarn.lock"], "resolved"),
    },
    Manager {
        programs: &["pip"],
        variable: Some("PIP_INDEX_URL"),
        files: &[".config/pip/pip.conf", ".pip/pip.conf", "/etc/pip.conf"],
        key: "index-url",
        hosts_used_before: hosts_in_python_locks,
    },
    Manager {
        programs: &["uv"],
        variable: Some("UV_DEFAULT_INDEX"),
        files: &[".config/uv/uv.toml", "/etc/uv/uv.toml"],
        key: "url",
        hosts_used_before: hosts_in_python_locks,
    },
    Manager {
        programs: &["go"],
        variable: Some("GOPROXY"),
        files: &[".config/go/env"],
        key: "GOPROXY",
        hosts_used_before: |_| Vec::new(),
    },
    Manager {
        programs: &["cargo"],
        variable: None,
        files: &[".cargo/config.toml"],
        key: "registry",
        hosts_used_before: hosts_in_cargos_cache,
    },
];

impl Adviser<'_> {
    /// Notes a line of the output, in lower case, that says that the network is closed.
    pub(super) fn failed_download(&mut self, said: &str) {
        if holds(said, &NOT_FETCHED) {
            self.find("the build needs something that is not downloaded yet: run it once in your checkout, without --offline");
        }
        if self.job.network(self.stage) != Network::Off || !holds(said, &OFFLINE) {
            return;
        }
        self.was_offline = true;
        let named =
            BEFORE_A_HOST.iter().filter_map(|phrase| said.split_once(phrase)?.1.split([' ', ':']).next());
        let named = named.map(|host| host.trim_end_matches('.').to_owned());
        add_new(&mut self.wanted_hosts, named.chain(said.split(' ').filter_map(host_of)));
    }

    /// Proposes the hosts to allow. `said` is the whole output in lower case.
    pub(super) fn downloads(&mut self, said: &str, refused: &[String]) {
        if !self.was_offline && refused.is_empty() {
            return;
        }
        if said.contains("install_package> ") && said.contains("installing build dependencies") {
            self.find(
                "tox needs the network to install an sdist: add `-x testenv.package=wheel` to its command",
            );
            return;
        }
        let command = self.job.command(self.stage).map(ToString::to_string).unwrap_or_default();
        let words: Vec<&str> =
            [&command, said].iter().flat_map(|text| text.split(|c: char| !c.is_alphabetic())).collect();
        let (mut of_settings, mut used_before) = (Vec::new(), Vec::new());
        for manager in MANAGERS.iter().filter(|it| it.programs.iter().any(|program| words.contains(program)))
        {
            add_new(&mut used_before, (manager.hosts_used_before)(self.job));
            let Some(address) = self.registry_of(manager) else { continue };
            of_settings.extend(host_of(&address));
            let Some(variable) = manager.variable else { continue };
            if may_hold_a_secret(&address) {
                self.find(format!("your registry's address may hold a secret: export it as {variable}, and list that under `env.pass`"));
            } else {
                self.snippet.set.push((variable, address));
            }
        }
        // Without the user's settings, a program asks for its own default, which is then not needed.
        let mut hosts =
            if of_settings.is_empty() { std::mem::take(&mut self.wanted_hosts) } else { of_settings };
        add_new(&mut hosts, refused.iter().map(|host| without_a_usual_port(host).to_owned()));
        add_new(&mut hosts, used_before);
        hosts.retain(|host| !host.contains('*') && host.parse::<HostRule>().is_ok());
        hosts.truncate(MOST_HOSTS);
        let finding = match refused {
            [] => "the network is closed, but for the sandbox's own loopback",
            _ => "the proxy refused a host that the policy does not allow",
        };
        if self.find(finding) {
            self.snippet.host_network |= hosts.is_empty();
            self.snippet.allow = hosts;
        }
    }

    fn registry_of(&self, manager: &Manager) -> Option<String> {
        let host = &self.job.host;
        let in_a_file = |name: &&str| {
            let path = host.home.as_deref().unwrap_or(Path::new("/")).join(name);
            let text = read(&path)?;
            let mut settings = text.lines().filter_map(|line| line.split_once('='));
            let (_, value) = settings.find(|(key, _)| key.trim() == manager.key)?;
            Some(value.trim().trim_matches(['"', '\'']).to_owned())
        };
        let value =
            manager.variable.and_then(|name| host.var(name).or_else(|| host.var(&name.to_uppercase())));
        let value = value.and_then(|value| value.to_str()).map(str::to_owned);
        value
            .or_else(|| manager.files.iter().find_map(in_a_file))
            .filter(|address| host_of(address).is_some())
    }
}

fn read(file: &Path) -> Option<String> {
    String::from_utf8(files::read_bounded(file, LARGEST_FILE).ok()?).ok()
}

/// The hosts on those lines of the project's lock files that have `key`.
fn hosts_in_locks(job: &Job, names: &[&str], key: &str) -> Vec<String> {
    let mut hosts = Vec::new();
    for text in names.iter().filter_map(|name| read(&job.setting.source.join(name))) {
        add_new(
            &mut hosts,
            text.lines().filter(|line| line.contains(key) && line.contains("\"http")).filter_map(host_of),
        );
    }
    hosts
}

fn hosts_in_python_locks(job: &Job) -> Vec<String> {
    let locks = ["uv.lock", "pylock.toml"];
    ["registry = ", "index = ", "url = "].iter().flat_map(|key| hosts_in_locks(job, &locks, key)).collect()
}

/// cargo keeps each index in a folder named `HOST-HASH`, with the address of its downloads.
fn hosts_in_cargos_cache(job: &Job) -> Vec<String> {
    let Some(home) = job.setting.tools.env.get("CARGO_HOME") else { return Vec::new() };
    let indexes = fs::read_dir(Path::new(home).join("registry/index")).into_iter().flatten().flatten();
    let hosts_of = |index: fs::DirEntry| {
        let config: serde_json::Value =
            serde_json::from_str(&read(&index.path().join("config.json"))?).ok()?;
        Some([index.file_name().to_str()?.rsplit_once('-')?.0.to_owned(), host_of(config["dl"].as_str()?)?])
    };
    indexes.filter_map(hosts_of).flatten().collect()
}

/// The host of an address such as `https://name@example.test:8443/path`, with its port.
fn host_of(address: &str) -> Option<String> {
    let authority = address.split_once("://")?.1.split(['/', ',', '|', ')', '\'', '"']).next()?;
    authority.rsplit('@').next().map(str::to_owned)
}

/// Some registries have a token in the path, so that may have only short, plain words.
fn may_hold_a_secret(address: &str) -> bool {
    const LONGEST_WORD: usize = 12;
    let is_plain = |word: &str| word.len() <= LONGEST_WORD && word.chars().all(|c| c.is_ascii_lowercase());
    address.contains(['@', '?'])
        || !address.split('/').skip(3).flat_map(|part| part.split(['-', ','])).all(is_plain)
}

fn without_a_usual_port(host: &str) -> &str {
    host.strip_suffix(":443").or(host.strip_suffix(":80")).unwrap_or(host)
}
