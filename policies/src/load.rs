//! Reading a policy and merging its parents into it.

use std::fmt::Display;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::{Path, PathBuf};

use terrarium_receipt::text::decode;
use toml::Spanned;

use crate::add_new;
use crate::error::suggest;
use crate::file::{PolicyFile, Section};
use crate::{Grants, Host, Policy, PolicyError, disk};

const MAX_FILES: usize = 32;

fn built_in(name: &str) -> Option<&'static str> {
    match name {
        "default" => Some(include_str!("../builtin/default.toml")),
        "strict" => Some(include_str!("../builtin/strict.toml")),
        "readonly" => Some(include_str!("../builtin/readonly.toml")),
        _ => None,
    }
}

impl Policy {
    /// Loads a built-in by its name, or a file relative to `base`.
    pub fn load(spec: &str, base: &Path, host: &Host) -> Result<Self, PolicyError> {
        let mut policy = Self::blank(spec);
        policy.merge(spec, base, None, host)?;
        Ok(policy)
    }

    /// Merges in the parents of `spec`, then `spec`. `named_at` is the `extends` that asked for it.
    fn merge(
        &mut self,
        spec: &str,
        base: &Path,
        named_at: Option<String>,
        host: &Host,
    ) -> Result<(), PolicyError> {
        if let Some(text) = built_in(spec) {
            self.read_only |= spec == "readonly";
            let root = spec == "default";
            return self.apply(&Source { name: spec, text, folder: base, host }, root);
        }
        let place = named_at.unwrap_or_else(|| spec.to_owned());
        let named = expand(spec, base, host).map_err(|cause| PolicyError::new(&place, cause))?;
        let name = named.display().to_string();
        let unreadable = |error: std::io::Error| {
            if error.kind() != ErrorKind::NotFound {
                return PolicyError::new(&place, format!("cannot read the policy {name}: {error}"));
            }
            let missing = PolicyError::new(&place, format!("there is no policy file {name}"));
            missing.hint(format!("check the path, or name a built-in: {}", suggest(spec, Self::BUILT_IN)))
        };
        let bytes = disk::read(&named).map_err(unreadable)?;
        let path = named.canonicalize().map_err(unreadable)?;
        if self.files.contains(&path) {
            let cycle = PolicyError::new(place, format!("`extends` leads back to {name}"));
            return Err(cycle.hint("make one of these files extend a built-in"));
        }
        if self.files.len() == MAX_FILES {
            return Err(PolicyError::new(
                place,
                format!("`extends` leads through more than {MAX_FILES} files"),
            ));
        }
        self.files.push(path.clone());
        let text = decode(&bytes).map_err(|error| {
            PolicyError::new(format!("{name}:{}", error.line), error).hint("save it as UTF-8")
        })?;
        if text.lines().map(str::trim).all(|line| line.is_empty() || line.starts_with('#')) {
            let empty = PolicyError::new(format!("{name}:1"), "the policy is empty");
            return Err(empty.hint("for the default policy, write `extends = \"default\"`"));
        }
        self.apply(&Source { name: &name, text: &text, folder: path.parent().unwrap_or(&path), host }, false)
    }

    fn apply(&mut self, source: &Source<'_>, root: bool) -> Result<(), PolicyError> {
        let file: PolicyFile = toml::from_str(source.text).map_err(|error| source.explain(&error))?;
        match &file.extends {
            Some(parent) => {
                self.merge(parent.get_ref(), source.folder, Some(source.place(parent.span())), source.host)?
            }
            None if root => {}
            None => self.merge("default", source.folder, None, source.host)?,
        }
        add_new(&mut self.require, file.require.0.into_iter().map(Spanned::into_inner));

        let (limits, given) = (&mut self.limits, file.limits);
        limits.memory = given.memory.map_or(limits.memory, |size| size.0);
        limits.processes = given.processes.map_or(limits.processes, |count| count.0);
        limits.disk = given.disk.map_or(limits.disk, |size| size.0);
        limits.output = given.output.map_or(limits.output, |size| size.0);

        source
            .grant(Section { files: file.files, network: file.network, env: file.env }, &mut self.common)?;
        let phases =
            [(file.setup, &mut self.setup), (file.child, &mut self.child), (file.proof, &mut self.proof)];
        for (section, grants) in phases {
            if let Some(open) = &section.network.host
                && !open.get_ref()
                && self.common.host_network
            {
                let error = source.error(open.span(), "one phase cannot close a network that is open to all");
                return Err(error.hint("move `host = true` from [network] to the phases that need it"));
            }
            if let Some(allowed) = &section.network.provider_tools
                && !allowed.get_ref()
                && self.common.provider_tools
            {
                let error = source.error(allowed.span(), "one phase cannot take back what is granted to all");
                return Err(error.hint("set `provider_tools = false` under [network]"));
            }
            source.grant(section, grants)?;
        }
        Ok(())
    }
}

/// The text of one policy, and what its paths are relative to.
struct Source<'a> {
    name: &'a str,
    text: &'a str,
    folder: &'a Path,
    host: &'a Host,
}

impl Source<'_> {
    fn grant(&self, section: Section, grants: &mut Grants) -> Result<(), PolicyError> {
        for (paths, granted) in
            [(section.files.read, &mut grants.read), (section.files.write, &mut grants.write)]
        {
            add_new(granted, paths.0.iter().map(|path| self.path(path)).collect::<Result<Vec<_>, _>>()?);
        }
        for rule in section.network.allow.0 {
            let placed = |error: PolicyError| PolicyError {
                hint: error.hint,
                ..self.error(rule.span(), error.message)
            };
            add_new(&mut grants.hosts, [rule.get_ref().parse().map_err(placed)?]);
        }
        add_new(&mut grants.forward, section.network.forward.iter().map(|port| port.0));
        grants.host_network = section.network.host.map_or(grants.host_network, Spanned::into_inner);
        grants.provider_tools =
            section.network.provider_tools.map_or(grants.provider_tools, Spanned::into_inner);
        for name in section.env.pass.0 {
            self.check_variable(name.get_ref(), name.span())?;
            grants.pass_variable(name.into_inner());
        }
        for (name, value) in section.env.set {
            self.check_variable(&name, value.span())?;
            if value.get_ref().contains('\0') {
                return Err(self.error(value.span(), format!("the value of {name} holds a NUL")));
            }
            grants.set_variable(name, value.into_inner());
        }
        Ok(())
    }

    fn path(&self, written: &Spanned<String>) -> Result<PathBuf, PolicyError> {
        let (text, error) = (written.get_ref(), |cause| self.error(written.span(), cause));
        if text.contains('*') {
            return Err(
                error("a path here cannot hold `*`").hint("name the folder: a grant covers all below it")
            );
        }
        if text.starts_with('$') {
            return Err(error("variables are not expanded in a path").hint("write `~` for the home folder"));
        }
        expand(text, self.folder, self.host).map(|path| disk::tidy(&path)).map_err(error)
    }

    fn check_variable(&self, name: &str, span: Range<usize>) -> Result<(), PolicyError> {
        let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if !plain || name.bytes().next().is_none_or(|first| first.is_ascii_digit()) {
            let error = self.error(span, format!("{name:?} is not the name of a variable"));
            return Err(error.hint("name each one in full, with letters, digits and `_`"));
        }
        if name.starts_with("TERRARIUM_") || ["HOME", "TMPDIR", "PWD"].contains(&name) {
            let error = self.error(span, format!("{name} cannot be passed or set"));
            return Err(error.hint("remove it: terrarium decides HOME, TMPDIR, PWD and TERRARIUM_* itself"));
        }
        Ok(())
    }

    /// Turns serde's "unknown field `a`, expected one of `b`, `c`" into a guess at the slip.
    fn explain(&self, error: &toml::de::Error) -> PolicyError {
        let (span, message) = (error.span().unwrap_or(0..0), error.message());
        for (opening, what) in [("unknown field `", "key"), ("unknown variant `", "protection")] {
            if let Some((word, rest)) =
                message.strip_prefix(opening).and_then(|rest| rest.rsplit_once("`, expected "))
            {
                let choices: Vec<&str> = rest.split('`').skip(1).step_by(2).collect();
                let hint = match (what, home_of(word)) {
                    ("key", Some(home)) => format!("`{word}` belongs {home}"),
                    _ => suggest(word, &choices),
                };
                return self.error(span, format!("unknown {what} `{}`", word.escape_debug())).hint(hint);
            }
        }
        self.error(span, message)
    }

    fn error(&self, span: Range<usize>, cause: impl Display) -> PolicyError {
        PolicyError::new(self.place(span), cause)
    }

    fn place(&self, span: Range<usize>) -> String {
        let line = 1 + self.text.bytes().take(span.start).filter(|byte| *byte == b'\n').count();
        format!("{}:{line}", self.name)
    }
}

/// Where a key that is spelt right, but stands in the wrong table, should go.
fn home_of(key: &str) -> Option<&'static str> {
    match key {
        "extends" | "require" => Some("at the top, above the first [table]"),
        "read" | "write" => Some("under [files]"),
        "allow" | "forward" | "host" | "provider_tools" => Some("under [network]"),
        "pass" | "set" => Some("under [env]"),
        "memory" | "processes" | "disk" | "output" => Some("under [limits]"),
        _ => None,
    }
}

fn expand(path: &str, folder: &Path, host: &Host) -> Result<PathBuf, &'static str> {
    match path.strip_prefix('~') {
        _ if path.is_empty() => Err("the path is empty"),
        _ if path.contains(char::is_control) => Err("the path holds a control character"),
        None => Ok(folder.join(path)),
        Some(rest) if rest.is_empty() || rest.starts_with('/') => {
            let home =
                host.home.as_ref().ok_or("`~` needs a home folder: set HOME, or write the whole path")?;
            Ok(home.join(rest.trim_start_matches('/')))
        }
        Some(_) => Err("`~name` is not expanded: write the whole path"),
    }
}
