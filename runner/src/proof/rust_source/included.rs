//! Finds the documents that a file includes as its docs, and whose examples are thus doctests.

use terrarium_receipt::{Tree, TreePath};

use super::{Source, modules::normalise};

impl Source {
    /// The documents of `tree` that this source includes, if it is the file `own`.
    pub(in crate::proof) fn included_documents(&self, own: &TreePath, tree: &Tree) -> Vec<TreePath> {
        let exists = |path: &TreePath| tree.entry(path.as_bytes()).is_some();
        let mut folder: Vec<&[u8]> = own.components().collect();
        folder.pop();
        let mut package = folder.clone();
        while !package.is_empty()
            && !normalise(&[&package[..], &[b"Cargo.toml"]].concat()).is_some_and(|path| exists(&path))
        {
            package.pop();
        }
        let docs = self.items.iter().flat_map(|item| [&item.outer_doc, &item.inner_doc]);
        // An example program is code, also where the docs show it.
        let names = docs.flat_map(|doc| &doc.included).filter(|name| !name.ends_with(".rs"));
        let paths = names.filter_map(|name| match name.strip_prefix('/') {
            Some(below) => normalise(&[&package[..], &[below.as_bytes()]].concat()),
            None => normalise(&[&folder[..], &[name.as_bytes()]].concat()),
        });
        paths.filter(exists).collect()
    }
}
