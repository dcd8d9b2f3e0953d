//! Finds a new Python module that takes the place of an installed one which the tests import.

use std::{collections::BTreeSet, sync::LazyLock};

use regex::Regex;
use terrarium_receipt::Tree;

use super::{Doubt, Files, Work, base_name};
use crate::Result;

/// An import that is not indented, and so must succeed for its file to load.
static IMPORT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?m)^\x{feff}?(?:from[ \t]+(\w+)|import[ \t]+([\w., \t]+))").expect("a valid pattern")
});

/// A Python module or package.
struct Module<'a> {
    /// The folder in which Python would have to look for it.
    folder: &'a str,
    name: &'a str,
}

impl<'a> Module<'a> {
    fn at(path: &'a str) -> Option<Self> {
        let module = path.strip_suffix("/__init__.py").or(path.strip_suffix(".py"))?;
        let (folder, name) = module.rsplit_once('/').unwrap_or(("", module));
        Some(Self { folder, name })
    }

    fn may_be_found_from(&self, test_file: &str) -> bool {
        let is_above = test_file.starts_with(&format!("{}/", self.folder));
        self.folder.is_empty() || base_name(self.folder) == "src" || is_above
    }
}

pub(super) fn doubts(work: &Work<'_>, files: &Files<'_>) -> Result<Vec<Doubt>> {
    let changes = work.input.diff(work.output);
    let added = changes.iter().filter(|change| change.before.is_none()).map(|change| change.path.to_string());
    let added: Vec<String> = added.filter(|path| Module::at(path).is_some()).collect();
    if added.is_empty() {
        return Ok(Vec::new());
    }
    let own_names = names_in(work.input);
    let mut doubts = Vec::new();
    for test_file in work.loaded.iter().filter(|file| file.ends_with(".py")) {
        let text = files.read(work.input.entry(test_file.as_bytes()))?.unwrap_or_default();
        let installed: BTreeSet<&str> = imports(&text).filter(|name| !own_names.contains(*name)).collect();
        let shadows =
            |module: Module<'_>| installed.contains(module.name) && module.may_be_found_from(test_file);
        for path in added.iter().filter(|path| Module::at(path).is_some_and(shadows)) {
            doubts.push(Doubt::new(path, 1, "takes the place of an installed module that the tests import"));
        }
    }
    Ok(doubts)
}

/// The name of each folder and Python module of `tree`.
fn names_in(tree: &Tree) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for change in Tree::default().diff(tree).iter() {
        if let Some(module) = change.path.to_string().strip_suffix(".py") {
            names.extend(module.split('/').map(str::to_owned));
        }
    }
    names
}

/// The first part of each name that `text` must import.
fn imports(text: &str) -> impl Iterator<Item = &str> {
    let lists = IMPORT.captures_iter(text).filter_map(|import| import.get(1).or(import.get(2)));
    let names = lists.flat_map(|list| list.as_str().split(','));
    names.filter_map(|name| name.trim_start().split(['.', ' ', '\t']).next())
}
