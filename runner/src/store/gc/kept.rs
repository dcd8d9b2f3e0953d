//! The objects that are to stay, and the bytes that all that stays comes to.

use std::collections::HashSet;

use terrarium_receipt::{Digest, Node, Tree};

use crate::{Result, content::objects::Objects};

pub(super) struct Kept<'a> {
    stored: &'a Objects,
    pub(super) objects: HashSet<Digest>,
    /// A file could have the bytes of a manifest, so the trees that are kept whole are listed apart.
    trees: HashSet<Digest>,
    bytes: u64,
}

/// Something that is kept whole or not at all.
#[derive(Default)]
pub(super) struct Wanted<'a> {
    pub(super) trees: &'a [Digest],
    pub(super) blobs: &'a [Digest],
    /// The size of its files that are no objects.
    pub(super) other_bytes: u64,
}

impl<'a> Kept<'a> {
    pub(super) fn new(stored: &'a Objects, bytes: u64) -> Self {
        Self { stored, objects: HashSet::new(), trees: HashSet::new(), bytes }
    }

    pub(super) fn keep(&mut self, wanted: &Wanted<'_>) -> Result<()> {
        self.keep_within(wanted, u64::MAX).map(drop)
    }

    /// Keeps it if all that stays then fits in `room`, and says whether it does.
    pub(super) fn keep_within(&mut self, wanted: &Wanted<'_>, room: u64) -> Result<bool> {
        let (mut new_trees, mut new) = (HashSet::new(), wanted.blobs.iter().copied().collect::<HashSet<_>>());
        for digest in wanted.trees.iter().filter(|digest| !self.trees.contains(digest)) {
            if let Some(tree) = self.stored.tree_unless_lost(*digest)? {
                self.list(&tree, &mut new_trees, &mut new);
            }
        }
        new.retain(|digest| !self.objects.contains(digest));
        let of_objects: u64 = new.iter().map(|digest| self.stored.disk_use(*digest)).sum();
        let bytes = self.bytes + wanted.other_bytes + of_objects;
        if bytes <= room {
            self.objects.extend(new);
            self.trees.extend(new_trees);
            self.bytes = bytes;
        }
        Ok(bytes <= room)
    }

    pub(super) fn has_tree(&self, digest: Digest) -> bool {
        self.trees.contains(&digest)
    }

    /// Keeps the names and digests in a tree, and of its files only the one at `path`.
    pub(super) fn keep_outline(&mut self, tree: Digest, path: &[u8]) -> Result<()> {
        if self.has_tree(tree) {
            return Ok(());
        }
        let Some(tree) = self.stored.tree_unless_lost(tree)? else { return Ok(()) };
        let mut blobs = Vec::from_iter(tree.entry(path).map(|entry| entry.digest));
        let mut folders = vec![&tree];
        while let Some(folder) = folders.pop() {
            blobs.push(folder.digest());
            folders.extend(folder.nodes().filter_map(|(name, _)| folder.folder(name)));
        }
        self.keep(&Wanted { blobs: &blobs, ..Wanted::default() })
    }

    fn list(&self, tree: &Tree, trees: &mut HashSet<Digest>, objects: &mut HashSet<Digest>) {
        if self.trees.contains(&tree.digest()) || !trees.insert(tree.digest()) {
            return;
        }
        objects.insert(tree.digest());
        for (_, node) in tree.nodes() {
            match node {
                Node::Leaf(entry) => drop(objects.insert(entry.digest)),
                Node::Folder(folder) => self.list(folder, trees, objects),
            }
        }
    }
}
