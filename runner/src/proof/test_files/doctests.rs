//! Which files have doctests. A document with doctests is a test as a whole.

use std::collections::BTreeSet;

use terrarium_receipt::{Tree, TreePath};

use super::{TestFiles, read_source};
use crate::{Result, content::objects::Objects, proof::rust_source::Source};

impl TestFiles {
    /// Adds the files in which a runner `reported` doctests, and the documents that Rust source includes.
    pub(crate) fn with_doctests_in(
        mut self,
        reported: &BTreeSet<String>,
        input: &Tree,
        output: &Tree,
        objects: &Objects,
    ) -> Result<Self> {
        let is_rust = |path: &TreePath| path.as_bytes().ends_with(b".rs");
        for path in reported.iter().filter_map(|path| TreePath::new(path.as_str()).ok()) {
            if is_rust(&path) {
                // Only the input makes a document a test, or a change could have the product's data put back.
                let included = included_by(&path, input, objects)?;
                self.reported.extend(included.iter().map(|document| document.as_bytes().to_vec()));
            } else if path.as_bytes().ends_with(b".py") {
                self.with_python_doctests.insert(path);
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
    Ok(source.map(|source| source.included_documents(path, tree)).unwrap_or_default())
}
