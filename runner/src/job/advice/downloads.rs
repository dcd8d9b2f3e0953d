//! Advice for a download that failed. No host is built in: they come from the user's settings, the proxy and the output.

use std::path::Path;

use terrarium_policies::{HostRule, add_new};
use terrarium_sandbox::Network;

use super::{Adviser, holds};
use crate::base::files;

const OFFLINE: [&str; 15] = [
    "network is unreachable",
    "enetunreach",
    "could not resolve host",
    "couldn't resolve host",
    "failure in name resolution",
    "eai_again",
    "getaddrinfo enotfound",
    "failed to lookup address",
    "dial tcp: lookup",
    // These are from package managers that a preset has put in offline mode.
    "cache mode is 'only-if-cached'",
    "err_pnpm_no_offline",
    "disabled by goproxy=off",
    "because the network was disabled",
    "you're using offline mode",
    "but --offline was specified",
];
/// The word after each of these is a host.
const BEFORE_A_HOST: [&str; 4] = ["resolve host: ", "eai_again ", "enotfound ", "dial tcp: lookup "];
const MOST_HOSTS: usize = 8;
const LARGEST_SETTINGS: u64 = 1 << 20;

/// Where one package manager is told its registry.
struct Manager {
    programs: &'static [&'static str],
    /// The variable that names the registry. Without one, a sandbox reads the user's file itself.
    variable: Option<&'static str>,
    /// Below the home folder, unless they are absolute. The first that has the key counts.
    files: &'static [&'static str],
    key: &'static str,
}

const MANAGERS: [Manager; 5] = [
    Manager {
        programs: &["npm", "pnpm", "yarn"],
        variable: Some("npm_config_registry"),
        files: &[".npmrc"],
        key: "registry",
    },
    Manager {
        programs: &["pip"],
        variable: Some("PIP_INDEX_URL"),
        files: &[".config/pip/pip.conf", ".pip/pip.conf", "/etc/pip.conf"],
        key: "index-url",
    },
    Manager {
        programs: &["uv"],
        variable: Some("UV_DEFAULT_INDEX"),
        files: &[".config/uv/uv.toml", "/etc/uv/uv.toml"],
        key: "url",
    },
    Manager { programs: &["go"], variable: Some("GOPROXY"), files: &[".config/go/env"], key: "GOPROXY" },
    Manager { programs: &["cargo"], variable: None, files: &[".cargo/config.toml"], key: "registry" },
];

impl Adviser<'_> {
    /// Notes a line of the output, in lower case, that says that the network is closed.
    pub(super) fn failed_download(&mut self, said: &str) {
        if self.job.network(self.stage) != Network::Off || !holds(said, &OFFLINE) {
            return;
        }
        self.was_offline = true;
        let named =
            BEFORE_A_HOST.iter().filter_map(|phrase| said.split_once(phrase)?.1.split([' ', ':']).next());
        add_new(&mut self.wanted_hosts, named.map(str::to_owned).chain(said.split(' ').filter_map(host_of)));
    }

    /// Proposes the hosts to allow. `said` is the whole output in lower case.
    pub(super) fn downloads(&mut self, said: &str, refused: &[String]) {
        if !self.was_offline && refused.is_empty() {
            return;
        }
        let command = self.job.command(self.stage).map(ToString::to_string).unwrap_or_default();
        let words: Vec<&str> =
            [&command, said].iter().flat_map(|text| text.split(|c: char| !c.is_alphabetic())).collect();
        let mut of_settings = Vec::new();
        for manager in MANAGERS.iter().filter(|it| it.programs.iter().any(|program| words.contains(program)))
        {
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
            let text = String::from_utf8(files::read_bounded(&path, LARGEST_SETTINGS).ok()?).ok()?;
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
