//! Which files of a tree are wholly test code or test data.

mod doctests;
mod names;
mod rust_modules;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, sync::LazyLock};

use regex::bytes::Regex;
use terrarium_receipt::{Entry, EntryKind, Tree, TreePath};

use super::rust_source::MAX_BYTES;
use crate::{
    Result,
    content::{objects::Objects, rules::Patterns},
};
use rust_modules::RustModules;

/// Tells tests from code.
#[derive(Debug)]
pub(crate) struct TestFiles {
    stated: Option<Patterns>,
    reported: BTreeSet<Vec<u8>>,
    with_python_doctests: BTreeSet<TreePath>,
    /// The documents that have doctests in the output, whatever they were in the input.
    documents: BTreeSet<TreePath>,
    rust_modules: RustModules,
}

impl TestFiles {
    /// `stated` replaces the default names. `reported` are files in which a runner found tests.
    pub(crate) fn new(stated: Option<&[String]>, reported: &BTreeSet<String>) -> Result<Self> {
        Ok(Self {
            stated: stated.map(Patterns::new).transpose()?,
            reported: reported.iter().map(|path| path.as_bytes().to_vec()).collect(),
            with_python_doctests: BTreeSet::new(),
            documents: BTreeSet::new(),
            rust_modules: RustModules::default(),
        })
    }

    /// Whether the whole file at `path` in `tree` is test code or test data.
    pub(crate) fn holds(&self, path: &TreePath, tree: &Tree, objects: &Objects) -> Result<bool> {
        let bytes = path.as_bytes();
        if self.holds_by_name(bytes) {
            return Ok(true);
        }
        if bytes.ends_with(b".rs") {
            return self.is_only_built_for_tests(path, tree, objects);
        }
        let is_internal_go = bytes.ends_with(b".go") && path.components().any(|name| name == b"internal");
        if is_internal_go && self.stated.is_none() {
            let text = read_source(tree.entry(bytes), objects)?;
            return Ok(text.is_some_and(|text| imports_testing(&text)));
        }
        Ok(false)
    }

    /// Whether `path` is a test whatever it holds.
    pub(crate) fn holds_by_name(&self, path: &[u8]) -> bool {
        match &self.stated {
            _ if self.reported.contains(path) => true,
            Some(stated) => stated.covers(path),
            None => names::is_test(path),
        }
    }

    /// The files that load the Rust file at `path` as a module.
    pub(super) fn rust_parents(
        &self,
        path: &TreePath,
        tree: &Tree,
        objects: &Objects,
    ) -> Result<Vec<TreePath>> {
        let parents = self.rust_modules.parents(path, tree, objects)?;
        Ok(parents.into_iter().map(|parent| parent.path).collect())
    }

    /// Whether every chain of modules that leads to `path` passes through something for tests.
    fn is_only_built_for_tests(&self, path: &TreePath, tree: &Tree, objects: &Objects) -> Result<bool> {
        let mut seen = BTreeSet::from([path.clone()]);
        let mut pending = vec![path.clone()];
        let mut found_test = false;
        while let Some(file) = pending.pop() {
            if self.holds_by_name(file.as_bytes()) || self.rust_modules.is_test_only(&file, tree, objects)? {
                found_test = true;
                continue;
            }
            let parents = self.rust_modules.parents(&file, tree, objects)?;
            if parents.is_empty() {
                return Ok(false);
            }
            for parent in parents {
                if parent.is_for_tests {
                    found_test = true;
                } else if !seen.contains(&parent.path) {
                    seen.insert(parent.path.clone());
                    pending.push(parent.path);
                }
            }
        }
        Ok(found_test)
    }
}

/// The content of `entry`, unless it is missing, a link, or too large to be source.
pub(super) fn read_source(entry: Option<Entry>, objects: &Objects) -> Result<Option<Vec<u8>>> {
    let Some(entry) = entry else { return Ok(None) };
    let is_too_large = objects.size(entry.digest).is_some_and(|size| size > MAX_BYTES as u64);
    if entry.kind == EntryKind::Link || is_too_large {
        return Ok(None);
    }
    objects.read(entry.digest).map(Some)
}

fn imports_testing(go: &[u8]) -> bool {
    static COMMENT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?s-u)//[^\n]*|/\*.*?\*/").expect("a valid pattern"));
    // Imports come straight after the package clause, so one in a string further down does not match.
    static IMPORT: LazyLock<Regex> = LazyLock::new(|| {
        let earlier = r#"(?:import\s*(?:\([^)]*\)|[\w.]*\s*"[^"]*")[\s;]*)*"#;
        let pattern =
            format!(r#"(?-u)\A\W*package\s+\w+[\s;]+{earlier}import\s*(?:\([^)]*|[\w.]*\s*)"testing""#);
        Regex::new(&pattern).expect("a valid pattern")
    });
    IMPORT.is_match(&COMMENT.replace_all(go, b" "))
}
