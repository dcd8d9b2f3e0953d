//! Finds the files that load a Rust file as a module.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use terrarium_receipt::{Digest, Entry, Node, Tree, TreePath};

use super::read_source;
use crate::{Result, content::objects::Objects, proof::rust_source::Source};

/// Remembers what it has read, because the files of one crate share their ancestors.
#[derive(Debug, Default)]
pub(super) struct RustModules {
    /// By the file's digest and a word that it must hold to be worth parsing.
    sources: Mutex<Sources>,
    /// By the tree's digest and the path of the file that has the declarations.
    declared: Mutex<BTreeMap<(Digest, TreePath), DeclaredFiles>>,
}

type Sources = BTreeMap<(Digest, &'static str), Option<Arc<Source>>>;

/// For each file that is loaded, whether that happens under `cfg(test)`. It may be loaded both ways.
type DeclaredFiles = BTreeMap<TreePath, BTreeSet<bool>>;

/// A file that declares a module.
pub(super) struct Parent {
    pub(super) path: TreePath,
    /// Whether the declaration is under `cfg(test)`.
    pub(super) is_for_tests: bool,
}

impl RustModules {
    /// Whether the file has `#![cfg(test)]`.
    pub(super) fn is_test_only(&self, path: &TreePath, tree: &Tree, objects: &Objects) -> Result<bool> {
        let Some(entry) = tree.entry(path.as_bytes()) else { return Ok(false) };
        Ok(self.source(entry, "#![", objects)?.is_some_and(|source| source.is_test_only()))
    }

    /// The declarations of `path`, among the files that lie directly in the folders above it.
    pub(super) fn parents(&self, path: &TreePath, tree: &Tree, objects: &Objects) -> Result<Vec<Parent>> {
        let names: Vec<_> = path.components().collect();
        let mut parents = Vec::new();
        if matches!(names.last().copied(), Some(b"lib.rs" | b"main.rs")) {
            return Ok(parents);
        }
        let tree_digest = tree.digest();
        let mut folder = tree;
        for (depth, next) in names.iter().enumerate() {
            for (name, node) in folder.nodes() {
                let (Some(stem), Node::Leaf(entry)) = (name.strip_suffix(b".rs"), node) else { continue };
                let is_usual_parent = matches!(stem, b"mod" | b"lib" | b"main") || stem == *next;
                let word = if is_usual_parent { "mod" } else { "#[path" };
                let Some(source) = self.source(*entry, word, objects)? else { continue };
                let Ok(candidate) = TreePath::new([&names[..depth], &[name]].concat().join(&b'/')) else {
                    continue;
                };
                let mut declared = self.declared.lock().unwrap_or_else(PoisonError::into_inner);
                let files = declared
                    .entry((tree_digest, candidate.clone()))
                    .or_insert_with(|| declared_files(&source, &candidate, tree));
                for &is_for_tests in files.get(path).into_iter().flatten() {
                    parents.push(Parent { path: candidate.clone(), is_for_tests });
                }
            }
            let Some(below) = folder.folder(next) else { break };
            folder = below;
        }
        Ok(parents)
    }

    fn source(&self, entry: Entry, word: &'static str, objects: &Objects) -> Result<Option<Arc<Source>>> {
        if let Some(known) = self.sources().get(&(entry.digest, word)) {
            return Ok(known.clone());
        }
        let Some(bytes) = read_source(Some(entry), objects)? else { return Ok(None) };
        let source = match str::from_utf8(&bytes) {
            Ok(text) if text.contains(word) => Source::parse(text).map(Arc::new),
            _ => None,
        };
        self.sources().insert((entry.digest, word), source.clone());
        Ok(source)
    }

    fn sources(&self) -> MutexGuard<'_, Sources> {
        self.sources.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn declared_files(source: &Source, own: &TreePath, tree: &Tree) -> DeclaredFiles {
    let mut files = DeclaredFiles::new();
    for (_, item) in source.declarations() {
        if let Some(file) = source.declared_file(own, item, |file| tree.entry(file.as_bytes()).is_some()) {
            files.entry(file).or_default().insert(item.is_test || item.in_test);
        }
    }
    files
}
