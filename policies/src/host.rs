//! The machine as the runner's own environment describes it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// The home folder and the variables of whoever runs terrarium.
#[derive(Clone, Debug)]
pub struct Host {
    /// What `~` stands for.
    pub home: Option<PathBuf>,
    /// The environment.
    pub vars: BTreeMap<OsString, OsString>,
}

impl Host {
    /// The host of this process.
    pub fn current() -> Self {
        let home = std::env::home_dir().filter(|home| home.is_absolute());
        Self { home, vars: std::env::vars_os().collect() }
    }

    /// The value of a variable.
    pub fn var(&self, name: &str) -> Option<&OsStr> {
        self.vars.get(OsStr::new(name)).map(OsString::as_os_str)
    }

    /// Finds a program by its bare name in the absolute entries of `PATH`.
    pub fn which(&self, program: &str) -> Option<PathBuf> {
        if program.contains('/') {
            return None;
        }
        self.path().map(|folder| folder.join(program)).find(|path| is_program(path))
    }

    /// The absolute entries of `PATH`.
    pub(crate) fn path(&self) -> impl Iterator<Item = PathBuf> {
        std::env::split_paths(self.var("PATH").unwrap_or_default()).filter(|entry| entry.is_absolute())
    }

    /// Writes a path with `~` for the home folder.
    pub fn abbreviate(&self, path: &Path) -> String {
        let home = self.home.as_ref().filter(|home| home.parent().is_some());
        match home.and_then(|home| path.strip_prefix(home).ok()) {
            Some(rest) if rest.as_os_str().is_empty() => "~".to_owned(),
            Some(rest) => format!("~/{}", rest.display()),
            None => path.display().to_string(),
        }
    }
}

pub(crate) fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}
