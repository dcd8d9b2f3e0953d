//! Finding the toolchains of a host, and what a project needs of them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::pattern::{find, fits, names};
use super::preset::{Install, Preset, presets};
use super::resolve::{Resolver, is_within};
use super::{Carry, Readable, Tools};
use crate::add_new;
use crate::host::is_program;
use crate::{Host, disk};

impl Tools {
    /// Finds what `source` needs on this host.
    ///
    /// The host alone decides where a grant may point. The project only chooses among the presets.
    pub fn detect(source: &Path, host: &Host) -> Self {
        let mut search = Search::new(source, host);
        for preset in presets() {
            search.apply(preset);
        }
        for folder in search.path.clone() {
            search.grant(&folder, "PATH");
        }
        search.find_base_interpreters();
        search.tools
    }
}

struct Search<'a> {
    host: &'a Host,
    source: PathBuf,
    home: Option<PathBuf>,
    resolver: Resolver,
    /// The entries of `PATH` that may be granted.
    path: Vec<PathBuf>,
    programs: HashMap<String, Option<PathBuf>>,
    /// Where the paths of `tools.read` end.
    granted: Vec<PathBuf>,
    tools: Tools,
}

impl<'a> Search<'a> {
    fn new(source: &Path, host: &'a Host) -> Self {
        let source = disk::destination(source);
        let mut resolver = Resolver::new(source.clone());
        let home = host.home.as_ref().map(|home| resolver.real(home).unwrap_or_else(|| home.clone()));
        let for_programs =
            |entry: &PathBuf| ["bin", "sbin", "shims"].iter().any(|name| entry.ends_with(name));
        let mut path = Vec::new();
        add_new(
            &mut path,
            host.path()
                .map(|entry| disk::tidy(&entry))
                .filter(for_programs)
                .filter(|entry| resolver.real(entry).is_some()),
        );
        let (programs, granted, tools) = Default::default();
        Self { host, source, home, resolver, path, programs, granted, tools }
    }

    fn apply(&mut self, preset: Preset) {
        let rule = if preset.programs.is_empty() {
            preset.name
        } else if preset.programs.iter().any(|program| self.program(program).is_some())
            || self.shows(&preset.markers)
        {
            self.tools.names.push(preset.name.clone());
            format!("toolchain {}", preset.name)
        } else {
            return;
        };
        for install in &preset.install {
            self.install(install, &rule);
        }
        let passed = preset
            .pass
            .into_iter()
            .filter_map(|name| self.host.var(&name).map(|value| (name, value.to_owned())));
        self.tools.env.extend(passed);
        self.tools.env.extend(preset.env.into_iter().map(|(name, value)| (name, value.into())));
        self.tools
            .offline_env
            .extend(preset.offline_env.into_iter().map(|(name, value)| (name, value.into())));
        self.tools.templates.extend(preset.templates);
        self.tools.home_files.extend(preset.home_files);
        self.tools.fetch_into.extend(preset.fetch_into);
        for rule in preset.carry {
            let is_folder =
                || self.source.join(&rule.path).symlink_metadata().is_ok_and(|found| found.is_dir());
            if (rule.path.contains('*') || is_folder()) && self.shows(&rule.when) {
                self.tools.templates.extend(rule.templates);
                self.tools.carry.push(Carry {
                    path: rule.path,
                    rewrite: rule.rewrite,
                    rebuild: rule.rebuild,
                });
            }
        }
    }

    fn shows(&self, markers: &[String]) -> bool {
        markers.iter().any(|marker| self.source.join(marker).exists())
    }

    fn program(&mut self, name: &str) -> Option<PathBuf> {
        let find = || self.path.iter().map(|folder| folder.join(name)).find(|path| is_program(path));
        self.programs.entry(name.to_owned()).or_insert_with(find).clone()
    }

    fn install(&mut self, install: &Install, rule: &str) {
        for place in &install.at {
            for root in self.places(place) {
                // `~/bin/python3` does not make the home folder a Python prefix.
                let is_root =
                    self.resolver.real(&root).is_some_and(|real| place == "/" || !self.holds_home(&real));
                let mut signs = install.sign.iter().map(|sign| root.join(sign));
                if !is_root
                    || !(install.sign.is_empty() || signs.any(|sign| self.resolver.real(&sign).is_some()))
                {
                    continue;
                }
                self.grant_install(install, &root, rule);
                if let Some(name) = place.strip_prefix("~/") {
                    self.link_in_home(install, name, &root);
                }
                if let Some(variable) = &install.export {
                    self.tools.env.insert(variable.clone(), root.into());
                    return;
                }
            }
        }
    }

    /// Has the private home folder show the place `root` under its `name` in the real one.
    fn link_in_home(&mut self, install: &Install, name: &str, root: &Path) {
        if install.link_in_home {
            self.tools.home_links.push((name.to_owned(), root.to_owned()));
        }
        for part in install.link_parts.iter().flat_map(|pattern| find(root, pattern)) {
            if let Ok(below) = part.strip_prefix(root) {
                self.tools.home_links.push((format!("{name}/{}", below.display()), part));
            }
        }
    }

    /// The folders that one entry of an install's `at` stands for.
    fn places(&mut self, place: &str) -> Vec<PathBuf> {
        let (start, rest) = place.split_once('/').unwrap_or((place, ""));
        let starts = match start.split_at_checked(1) {
            Some(("~", _)) => Vec::from_iter(self.host.home.clone()),
            // GOPATH is a list, and its first entry holds the cache.
            Some(("$", name)) => {
                Vec::from_iter(self.host.var(name).and_then(|value| std::env::split_paths(value).next()))
            }
            Some(("@", name)) => {
                let found = self.program(name);
                let real = found.as_ref().and_then(|program| self.resolver.real(program));
                let mut prefixes = Vec::new();
                add_new(
                    &mut prefixes,
                    [found, real]
                        .iter()
                        .flatten()
                        .filter_map(|program| Some(program.parent()?.parent()?.to_owned())),
                );
                prefixes
            }
            _ => vec![PathBuf::from("/")],
        };
        starts.iter().filter(|start| start.is_absolute()).map(|start| disk::tidy(&start.join(rest))).collect()
    }

    fn grant_install(&mut self, install: &Install, root: &Path, rule: &str) {
        if self.covers(root) {
            return;
        }
        if install.read.is_empty() {
            self.grant(root, rule);
        }
        let (patterns, plain): (Vec<_>, Vec<_>) = install.read.iter().partition(|part| part.contains('*'));
        let listed = if patterns.is_empty() { Vec::new() } else { names(root) };
        let fitting = listed.iter().filter(|name| patterns.iter().any(|pattern| fits(pattern, name)));
        for part in plain.into_iter().chain(fitting) {
            self.grant(&root.join(part), rule);
        }
        for file in install.read_unless_secret.iter().map(|name| root.join(name)) {
            let Some(text) = text_without_a_secret(&file) else { continue };
            self.grant(&file, rule);
            for (_, templates) in install.overrides.iter().filter(|(setting, _)| text.contains(*setting)) {
                self.tools.templates.extend(templates.clone());
            }
        }
        for name in &install.link {
            let file = self.host.home.as_ref().map(|home| home.join(name));
            if let Some(file) = file.filter(|file| text_without_a_secret(file).is_some()) {
                self.grant(&file, rule);
                self.tools.home_links.push((name.clone(), file));
            }
        }
    }

    fn grant(&mut self, path: &Path, rule: &str) {
        let Some(real) = self.resolver.real(path) else { return };
        if is_within(&self.source, &real) {
            // A project in /usr/src/app still needs the rest of /usr.
            if rule == "system" {
                for name in names(path) {
                    let child = path.join(name);
                    if !child.is_symlink()
                        || self.resolver.real(&child).is_some_and(|end| !is_within(&self.source, &end))
                    {
                        self.grant(&child, rule);
                    }
                }
            }
        } else if (rule == "system" || !self.holds_home(&real)) && !self.covers(path) {
            self.tools.read.push(Readable { path: path.to_owned(), rule: rule.to_owned() });
            self.granted.push(real);
        }
    }

    /// Whether both a path and the place where it ends are granted already.
    fn covers(&mut self, path: &Path) -> bool {
        self.tools.read.iter().any(|read| is_within(path, &read.path))
            && self.resolver.real(path).is_some_and(|real| self.is_granted(&real))
    }

    fn is_granted(&self, real: &Path) -> bool {
        self.granted.iter().any(|granted| is_within(real, granted))
    }

    fn holds_home(&self, real: &Path) -> bool {
        real.parent().is_none() || self.home.as_ref().is_some_and(|home| is_within(home, real))
    }

    /// A venv runs on the interpreter that made it. Unless that is granted anyway, it is the
    /// project that names it, and so it needs approval.
    fn find_base_interpreters(&mut self) {
        for venv in self.tools.carry.iter().map(|carry| self.source.join(&carry.path)).collect::<Vec<_>>() {
            let Some(config) = disk::text(&venv.join("pyvenv.cfg")) else { continue };
            let mut settings = config.lines().filter_map(|line| line.split_once('='));
            let named = settings
                .find(|(key, _)| key.trim() == "home")
                .map(|(_, folder)| PathBuf::from(folder.trim()));
            let linked =
                venv.join("bin/python").canonicalize().ok().and_then(|real| Some(real.parent()?.to_owned()));
            for folder in [named, linked].into_iter().flatten().filter(|folder| folder.is_absolute()) {
                let Some(folder) = self.resolver.real(&folder).filter(|real| !self.is_granted(real)) else {
                    continue;
                };
                let parts = ["../lib", "../lib64"].map(|part| self.resolver.real(&folder.join(part)));
                let needed = [Some(folder)].into_iter().chain(parts).flatten();
                let fit = |real: &PathBuf| {
                    !self.is_granted(real) && !self.holds_home(real) && !is_within(&self.source, real)
                };
                let needed: Vec<PathBuf> = needed.filter(fit).collect();
                add_new(&mut self.tools.outside, needed);
            }
        }
    }
}

fn text_without_a_secret(file: &Path) -> Option<String> {
    let text = disk::text(file)?;
    // Maven's stock settings have examples of passwords, in XML comments.
    let outside_comments =
        || text.split("<!--").map(|part| part.split_once("-->").map_or(part, |(_, rest)| rest));
    let is_stock = file.starts_with("/etc") || file.ends_with("conf/settings.xml");
    let has_one = if is_stock { outside_comments().any(holds_secret) } else { holds_secret(&text) };
    (!has_one).then_some(text)
}

/// Whether a config file gives a value to a key such as `token`, or has a URL with a login.
/// Comments count: an old token is often left in one.
fn holds_secret(text: &str) -> bool {
    let text = text.to_lowercase();
    let is_secret = |before: &str| {
        let key = before.trim_end_matches([' ', '\t', '"', '\'']);
        ["token", "password", "secret", "key", "credentials", "extraheader"]
            .iter()
            .any(|word| key.ends_with(word))
    };
    let has_login = |after: &str| {
        let authority = after.split(['/', '"', '\'', '\n']).next().unwrap_or(after);
        authority.rsplit_once('@').is_some_and(|(login, _)| login != "git")
    };
    let has_a_known_element =
        ["<password", "<passphrase", "<httpheaders"].iter().any(|tag| text.contains(tag));
    let mut elements = text.split('<').skip(1).filter_map(|tag| Some(tag.split_once('>')?.0));
    has_a_known_element
        || elements.any(is_secret)
        || text.rsplit('=').skip(1).any(is_secret)
        || text.split("://").skip(1).any(has_login)
}
