//! Which files have doctests. A document with doctests is a test as a whole.

use std::collections::BTreeSet;

use terrarium_receipt::{Tree, TreePath};

use super::{TestFiles, read_source};
use crate::{Result, content::objects::Objects, proof::rust_source::Source};

impl TestFiles {
    /// Adds the files in which a runner reported doctests `before` or `after` the change, and the documents that
    /// Rust source includes.
    pub(crate) fn with_doctests_in(
        mut self,
        before: &BTreeSet<String>,
        after: &BTreeSet<String>,
        input: &Tree,
        output: &Tree,
        objects: &Objects,
    ) -> Result<Self> {
        let is_rust = |path: &TreePath| path.as_bytes().ends_with(b".rs");
        for name in before.union(after) {
            let Ok(path) = TreePath::new(name.as_str()) else { continue };
            // Only the input makes a document a test, or a change could have the product's data put back.
            if is_rust(&path) {
                let included = included_by(&path, input, objects)?;
                self.reported.extend(included.iter().map(|document| document.as_bytes().to_vec()));
            } else if name.ends_with(".py") || name.ends_with(".pyx") {
                self.with_python_doctests.insert(path);
            } else if before.contains(name) {
                self.reported.insert(path.as_bytes().to_vec());
            } else {
                self.documents.insert(path);
            }
        }
        for change in input.diff(output).iter().filter(|change| is_rust(&change.path)) {
            self.documents.extend(included_by(&change.path, output, objects)?);
        }
        Ok(self)
    }

    /// Whether `path` is Python source in which a runner reported a doctest.
    pub(in crate::proof) fn has_python_doctests(&self, path: &TreePath) -> bool {
        self.with_python_doctests.contains(path)
    }

    pub(in crate::proof) fn has_any_python_doctests(&self) -> bool {
        !self.with_python_doctests.is_empty()
    }

    /// Whether `path` is a document that the doctests of the output need.
    pub(in crate::proof) fn is_a_new_document(&self, path: &TreePath) -> bool {
        self.documents.contains(path)
    }
}

fn included_by(path: &TreePath, tree: &Tree, objects: &Objects) -> Result<Vec<TreePath>> {
    let bytes = read_source(tree.entry(path.as_bytes()), objects)?.unwrap_or_default();
    let source =
        str::from_utf8(&bytes).ok().filter(|text| text.contains("include_str")).and_then(Source::parse);
    let mut documents = Vec::new();
    for included in source.iter().flat_map(|source| source.included_documents(path, tree)) {
        if may_have_examples(&included, tree, objects)? {
            documents.push(included);
        }
    }
    Ok(documents)
}

/// Docs also show the product's own data, such as a default configuration, which is code.
fn may_have_examples(path: &TreePath, tree: &Tree, objects: &Objects) -> Result<bool> {
    if path.as_bytes().ends_with(b".md") || path.as_bytes().ends_with(b".markdown") {
        return Ok(true);
    }
    let text = read_source(tree.entry(path.as_bytes()), objects)?.unwrap_or_default();
    let is_a_fence = |line: &str| line.starts_with("```") || line.starts_with("~~~");
    Ok(String::from_utf8_lossy(&text).lines().map(str::trim_start).any(is_a_fence))
}
