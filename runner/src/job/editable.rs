//! Finding a Python outside the project in which the project is installed as editable.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::Job;
use crate::base::files;

const LARGEST_PATH_FILE: u64 = 64 << 10;

impl Job {
    /// The prefix of the Python on `PATH`, if it lies outside the project and has files that lead into the checkout.
    pub(crate) fn python_with_the_checkout(&self) -> Option<PathBuf> {
        let source = &self.setting.source;
        let folder = self.host.which("python3")?.parent()?.to_owned();
        let prefix = folder.parent().filter(|prefix| !prefix.starts_with(source))?;
        let mut prefixes = vec![prefix.to_owned()];
        if folder.ends_with("shims") {
            // Which version a shim picks is its own affair. Only a package can be installed in one.
            let is_a_package = ["pyproject.toml", "setup.py"].iter().any(|name| source.join(name).exists());
            let versions = ["versions", "installs/python"].into_iter().filter(|_| is_a_package);
            prefixes = versions.flat_map(|name| list(&prefix.join(name))).collect();
        }
        prefixes.into_iter().find(|prefix| names_it(prefix, source))
    }
}

fn names_it(prefix: &Path, source: &Path) -> bool {
    // The system's own `lib` is large, and pip installs nothing there.
    if prefix == Path::new("/usr") || prefix.parent().is_none() {
        return false;
    }
    let leads_there = |file: PathBuf| {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let read = || files::read_bounded(&file, LARGEST_PATH_FILE).unwrap_or_default();
        (name.ends_with(".pth") || name.contains("editable"))
            && memchr::memmem::find(&read(), files::bytes(source)).is_some()
    };
    let is_a_python = |folder: &PathBuf| {
        folder.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"python"))
    };
    list(&prefix.join("lib"))
        .filter(is_a_python)
        .flat_map(|python| list(&python.join("site-packages")))
        .any(leads_there)
}

fn list(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
