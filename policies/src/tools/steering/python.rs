//! What steers Python: the script or module that it runs, and files that could shadow an import.

use std::collections::BTreeSet;

use super::project::as_prefix;
use super::walk::Walk;
use super::{Result, entry_for};
use crate::shell::values;

/// The modules that must not be shadowed, and the folders in which they could be.
#[derive(Default)]
pub(super) struct Imports {
    modules: BTreeSet<String>,
    /// Each is empty or ends in `/`.
    prefixes: BTreeSet<String>,
}

impl Imports {
    /// Adds the modules, with spaces between them, that a runner loads in `folder`.
    pub(super) fn add_modules(&mut self, modules: &str, folder: &str) {
        if !modules.is_empty() {
            self.modules.extend(modules.split_whitespace().map(str::to_owned));
            self.prefixes.insert(as_prefix(folder));
        }
    }

    /// Python looks for modules beside a script first.
    pub(super) fn add_folder_of(&mut self, script: &str) {
        let folder = script.rsplit_once('/').map_or("", |(folder, _)| folder);
        self.prefixes.insert(as_prefix(folder));
    }

    pub(super) fn entries(&self) -> Vec<String> {
        if self.modules.is_empty() {
            return Vec::new();
        }
        let names = Vec::from_iter(self.modules.iter().map(String::as_str)).join(",");
        let entry = |prefix: &String| format!("{}{{{names}}}{{.py,/__init__.py}}", entry_for(prefix));
        self.prefixes.iter().map(entry).collect()
    }
}

impl Walk<'_> {
    /// Notes the folders that a `PYTHONPATH=` among `words` puts before the standard library.
    pub(super) fn python_path(&mut self, words: &[String], folder: &str) -> Result<()> {
        let lists = words.iter().filter_map(|word| word.strip_prefix("PYTHONPATH="));
        for path in lists.flat_map(|list| list.split(':')) {
            if let Some(found) = self.project.folder(folder, path)? {
                self.imports.prefixes.insert(as_prefix(&found));
            }
        }
        Ok(())
    }

    /// Follows a call of `python`, and says whether it runs a wrapper such as `coverage`.
    pub(super) fn python(&mut self, arguments: &[String], folder: &str) -> Result<bool> {
        let mut before_module = arguments.iter().take_while(|word| !word.starts_with("-m"));
        let script = before_module.find(|word| word.ends_with(".py"));
        let module = if script.is_none() { values(arguments, "-m").first().copied() } else { None };
        if module != Some("unittest") {
            self.runner("python program", arguments, folder)?;
        }
        if let Some(script) = script {
            self.python_script(script, folder)?;
        }
        match module {
            Some(module) if is_module_name(module) => self.python_module(module, arguments, folder),
            _ => Ok(false),
        }
    }

    /// Notes the test runners that tox's settings name.
    pub(super) fn note_runners_of_tox(&mut self, folder: &str) -> Result<()> {
        for name in ["tox.ini", "tox.toml", "pyproject.toml", "setup.cfg"] {
            let Some(file) = self.project.file(folder, name)? else { continue };
            for runner in ["pytest", "unittest"] {
                if self.project.may_contain(&file, runner)? {
                    self.test_runners.extend([runner]);
                }
            }
        }
        Ok(())
    }

    fn python_script(&mut self, word: &str, folder: &str) -> Result<()> {
        let Some(file) = self.project.file(folder, word)? else { return Ok(()) };
        self.imports.add_folder_of(&file);
        self.program_file(&file, "")?;
        if self.project.may_contain(&file, "import pytest")? {
            self.runner("pytest", &[], folder)?;
        }
        Ok(())
    }

    fn python_module(&mut self, module: &str, arguments: &[String], folder: &str) -> Result<bool> {
        let top = module.split('.').next().unwrap_or(module);
        let as_package = as_prefix(folder) + top;
        let as_file = format!("{as_package}.py");
        if self.project.exists(&as_file)? || self.project.exists(&as_package)? {
            // The project's own module may be the very code under test.
            let path = module.replace('.', "/");
            self.program_named(&format!("{path}.py"), folder)?;
            self.program_named(&format!("{path}/__main__.py"), folder)?;
        } else if !top.is_empty() {
            self.protect(&as_file);
            self.protect(&as_package);
        }
        self.runner(top, arguments, folder)
    }
}

fn is_module_name(word: &str) -> bool {
    word.chars().all(|c| c.is_alphanumeric() || "._".contains(c))
}
