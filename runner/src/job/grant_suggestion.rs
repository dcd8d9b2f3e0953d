//! The grants that terrarium may propose. A child's output can name any path, so most are ruled out.

use std::path::{Path, PathBuf};

use terrarium_policies::{Host, Stage, add_new};

/// Hidden folders of a home in which tools keep programs and caches. Any other may hold a login.
const HARMLESS_IN_HOME: [&str; 14] = [
    ".cache/",
    ".local/bin",
    ".local/lib",
    ".cargo/bin",
    ".cargo/registry",
    ".rustup",
    ".pyenv",
    ".nvm",
    ".npm",
    ".sdkman",
    ".m2/repository",
    ".gradle/caches",
    ".gradle/wrapper",
    ".bun/bin",
];
const SYSTEM_SECRETS: [&str; 14] = [
    "/etc/shadow",
    "/etc/gshadow",
    "/etc/sudoers",
    "/etc/ssh",
    "/etc/ssl/private",
    "/etc/pki/tls/private",
    "/etc/letsencrypt",
    "/etc/kubernetes",
    "/etc/wireguard",
    "/etc/NetworkManager",
    "/etc/environment",
    "/var/lib",
    "/run",
    "/proc",
];
const SECRET_NAMES: [&str; 10] =
    [".ssh", ".aws", ".gnupg", ".kube", ".docker", ".netrc", ".npmrc", ".pypirc", ".git", "huggingface"];
const SECRET_BEGINNINGS: [&str; 3] = [".env", "id_rsa", "id_ed25519"];
const SECRET_ENDINGS: [&str; 7] = [".pem", ".key", ".p12", ".pfx", ".keytab", "token", "shadow-"];
const SECRET_WORDS: [&str; 4] = ["secret", "credential", "password", "keyring"];

/// Lines for a policy file, with each table once.
#[derive(Default)]
pub(super) struct Snippet {
    read: Vec<String>,
    write: Vec<String>,
    pub(super) host_network: bool,
    pub(super) allow: Vec<String>,
    pub(super) forward: Vec<u16>,
    /// Variables, with their values.
    pub(super) set: Vec<(&'static str, String)>,
    /// The one phase that gets the grants. With none, all do.
    pub(super) only: Option<Stage>,
}

impl Snippet {
    pub(super) fn grant(&mut self, path: &Path, write: bool, host: &Host) {
        let list = if write { &mut self.write } else { &mut self.read };
        add_new(list, [host.abbreviate(path)]);
    }

    pub(super) fn lines(&self) -> Vec<String> {
        let lists = [("read", &self.read), ("write", &self.write)];
        let lists = lists.into_iter().filter(|(_, paths)| !paths.is_empty());
        let mut lines: Vec<_> =
            lists.map(|(key, paths)| format!("{key} = {}", toml::Value::from(paths.clone()))).collect();
        let phase = match self.only {
            Some(Stage::Setup) => "setup.",
            Some(Stage::Child) => "child.",
            Some(Stage::Proof) => "proof.",
            None => "",
        };
        if !lines.is_empty() {
            lines.insert(0, format!("[{phase}files]"));
        }
        let mut network = Vec::new();
        if self.host_network {
            network.push("host = true".to_owned());
        }
        if !self.host_network && !self.allow.is_empty() {
            network.push(format!("allow = {}", toml::Value::from(self.allow.clone())));
        }
        if !self.host_network && !self.forward.is_empty() {
            network.push(format!("forward = {:?}", self.forward));
        }
        let variables =
            self.set.iter().map(|(name, value)| format!("set.{name} = {}", toml::Value::from(&**value)));
        for (table, keys) in [("network", network), ("env", variables.collect())] {
            if !keys.is_empty() {
                lines.push(format!("[{phase}{table}]"));
                lines.extend(keys);
            }
        }
        lines
    }
}

/// Why no grant of the canonical `path` is proposed, if none is.
pub(super) fn objection(path: &Path, store: &Path, host: &Host) -> Option<&'static str> {
    let own = host.home.as_ref().map(|home| home.canonicalize().unwrap_or_else(|_| home.clone()));
    let another: Option<PathBuf> = path.starts_with("/home").then(|| path.iter().take(3).collect());
    let homes: Vec<_> = own.into_iter().chain(another).chain(["/root".into()]).collect();
    let is_hidden = |inside: &Path| {
        let harmless =
            |known: &&str| inside.starts_with(known) && !(known.ends_with('/') && inside == Path::new(known));
        inside.to_string_lossy().starts_with('.') && !HARMLESS_IN_HOME.iter().any(harmless)
    };
    if path.starts_with(store) || store.starts_with(path) {
        Some("it would open the store and its signing key")
    } else if homes.iter().any(|home| home.starts_with(path)) {
        Some("it would open a whole home folder")
    } else if path.iter().count() <= 2 && path.is_dir() {
        Some("it would open a whole folder of the system")
    } else if is_named_like_a_secret(path)
        || homes.iter().any(|home| path.strip_prefix(home).is_ok_and(is_hidden))
        || SYSTEM_SECRETS.iter().any(|secret| path.starts_with(secret) || Path::new(secret).starts_with(path))
    {
        Some("such a place often holds credentials")
    } else if path.exists() && !path.is_file() && !path.is_dir() {
        Some("it is a device, a pipe or a socket")
    } else {
        None
    }
}

pub(super) fn is_named_like_a_secret(path: &Path) -> bool {
    path.iter().map(|name| name.to_string_lossy().to_lowercase()).any(|name| {
        SECRET_NAMES.contains(&name.as_str())
            || SECRET_BEGINNINGS.iter().any(|beginning| name.starts_with(beginning))
            || SECRET_ENDINGS.iter().any(|ending| name.ends_with(ending))
            || SECRET_WORDS.iter().any(|word| name.contains(word))
    })
}

/// The line of a task that carries `path` too. A task's `carry` replaces what the presets carry.
pub(super) fn carry_line(setting: &super::Setting, paths: &[String]) -> String {
    let kept = setting.carry.iter().map(|carry| carry.path.clone());
    let all = kept.chain(paths.iter().map(|path| globset::escape(path)));
    format!("carry: {}", serde_json::Value::from_iter(all))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_narrow_places_with_no_credentials_are_proposed() {
        let host = Host { home: Some("/users/me".into()), vars: Default::default() };
        let is_proposed = |path: &str| objection(path.as_ref(), "/srv/a/store".as_ref(), &host).is_none();
        let never = "/ /etc /etc/ssl /etc/shadow /run/user/1 /srv/a /srv/a/store/key /users /users/me \
            /users/me/.ssh/config /users/me/.config/gh /users/me/.cache /users/me/.cargo /users/me/.local \
            /users/me/.cache/huggingface /users/me/app/.env.local /home/other /home/other/.aws /opt/tls.key";
        assert_eq!(never.split_whitespace().find(|path| is_proposed(path)), None);
        let fine = ["/opt/sdk", "/srv/a/data", "/users/me/data", "/users/me/.cache/pip", "/etc/odbc.ini"];
        assert_eq!(fine.into_iter().find(|path| !is_proposed(path)), None);
    }
}
