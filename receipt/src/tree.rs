//! Trees of files, named by a Merkle digest.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use crate::{Change, ChangeSet, Conflict, Digest, Entry, EntryKind, Malformed, TreePath};

const MAGIC: &[u8] = b"terrarium tree 1\n";
const FOLDER_TAG: u8 = b'd';

/// What a name in a folder stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Node {
    /// A file or a link.
    Leaf(Entry),
    /// A folder, which is never empty.
    Folder(Tree),
}

/// Files and links by path. Clones are cheap, and share what they have in common.
///
/// As in git, an empty folder is no part of a tree.
#[derive(Clone, Debug, Default)]
pub struct Tree(Arc<Folder>);

#[derive(Clone, Debug, Default)]
struct Folder {
    nodes: BTreeMap<Box<[u8]>, Node>,
    digest: OnceLock<Digest>,
}

impl PartialEq for Tree {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.digest() == other.digest()
    }
}

impl Eq for Tree {}

impl Tree {
    /// A folder with these names in it. Empty folders among them are left out.
    pub fn from_nodes(nodes: impl IntoIterator<Item = (Box<[u8]>, Node)>) -> Result<Self, Malformed> {
        let wanted = |(_, node): &(_, Node)| !matches!(node, Node::Folder(tree) if tree.is_empty());
        let nodes: BTreeMap<_, _> = nodes.into_iter().filter(wanted).collect();
        if nodes.keys().all(|name| TreePath::is_name(name)) {
            Ok(Self(Arc::new(Folder { nodes, digest: OnceLock::new() })))
        } else {
            Err(Malformed("a name in a tree is one component, and not `.`, `..` or `.git`"))
        }
    }

    /// Whether it holds no file.
    pub fn is_empty(&self) -> bool {
        self.0.nodes.is_empty()
    }

    /// How many files and links it holds, at any depth.
    pub fn count(&self) -> u64 {
        let count = |node: &Node| if let Node::Folder(tree) = node { tree.count() } else { 1 };
        self.0.nodes.values().map(count).sum()
    }

    /// The names in the top folder, in byte order.
    pub fn nodes(&self) -> impl Iterator<Item = (&[u8], &Node)> {
        self.0.nodes.iter().map(|(name, node)| (&**name, node))
    }

    /// What `path` stands for. It is one name, or several joined by `/`.
    pub fn node(&self, path: &[u8]) -> Option<&Node> {
        match path.iter().position(|byte| *byte == b'/') {
            None => self.0.nodes.get(path),
            Some(slash) => self.folder(&path[..slash])?.node(&path[slash + 1..]),
        }
    }

    /// The file or link at `path`.
    pub fn entry(&self, path: &[u8]) -> Option<Entry> {
        if let Node::Leaf(entry) = self.node(path)? { Some(*entry) } else { None }
    }

    /// The folder at `path`.
    pub fn folder(&self, path: &[u8]) -> Option<&Tree> {
        if let Node::Folder(tree) = self.node(path)? { Some(tree) } else { None }
    }

    /// The digest of [`manifest`](Self::manifest).
    pub fn digest(&self) -> Digest {
        *self.0.digest.get_or_init(|| Digest::of(self.manifest()))
    }

    /// The top folder as bytes: a first line, then for each name a tag, a digest, the name and NUL.
    pub fn manifest(&self) -> Vec<u8> {
        let mut bytes = MAGIC.to_vec();
        for (name, node) in self.nodes() {
            let (tag, digest) = match node {
                Node::Leaf(entry) => (entry.kind.tag(), entry.digest),
                Node::Folder(tree) => (FOLDER_TAG, tree.digest()),
            };
            bytes.push(tag);
            bytes.extend(digest.as_bytes());
            bytes.extend(name);
            bytes.push(0);
        }
        bytes
    }

    /// Builds the tree with this digest from the manifests that `fetch` gives by digest.
    ///
    /// A few manifests can describe a vast tree, so reading stops after `max_nodes` names.
    pub fn load<E: From<Malformed>>(
        digest: Digest,
        mut max_nodes: u64,
        fetch: &mut impl FnMut(Digest) -> Result<Vec<u8>, E>,
    ) -> Result<Self, E> {
        Self::load_folder(digest, TreePath::MAX_DEPTH, &mut max_nodes, fetch)
    }

    fn load_folder<E: From<Malformed>>(
        digest: Digest,
        depth: usize,
        budget: &mut u64,
        fetch: &mut impl FnMut(Digest) -> Result<Vec<u8>, E>,
    ) -> Result<Self, E> {
        const DAMAGED: Malformed = Malformed("a tree's manifest is damaged");
        const TOO_LARGE: Malformed = Malformed("a tree is too large or too deep");
        let below = depth.checked_sub(1).ok_or(TOO_LARGE)?;
        let manifest = fetch(digest)?;
        let mut rest = manifest.strip_prefix(MAGIC).ok_or(DAMAGED)?;
        let mut nodes = Vec::new();
        while let Some((&tag, tail)) = rest.split_first() {
            *budget = budget.checked_sub(1).ok_or(TOO_LARGE)?;
            let (digest, tail) = tail.split_first_chunk().ok_or(DAMAGED)?;
            let digest = Digest::from_bytes(*digest);
            let end = tail.iter().position(|byte| *byte == 0).ok_or(DAMAGED)?;
            let node = match EntryKind::from_tag(tag) {
                Some(kind) => Node::Leaf(Entry { kind, digest }),
                None if tag == FOLDER_TAG => Node::Folder(Self::load_folder(digest, below, budget, fetch)?),
                None => return Err(DAMAGED.into()),
            };
            nodes.push((tail[..end].into(), node));
            rest = &tail[end + 1..];
        }
        // Hashing what was understood also refuses repeated, unsorted and empty entries.
        let tree = Self::from_nodes(nodes)?;
        if tree.digest() == digest { Ok(tree) } else { Err(DAMAGED.into()) }
    }

    /// The change set that turns this tree into `after`.
    pub fn diff(&self, after: &Tree) -> ChangeSet {
        let mut changes = Vec::new();
        diff_folders(Some(self), Some(after), &mut Vec::new(), &mut changes);
        ChangeSet::sorted(changes)
    }

    /// This tree with `changes` made. Each path must be as its change expects it.
    pub fn apply(&self, changes: &ChangeSet) -> Result<Tree, Conflict> {
        let mut tree = self.clone();
        // Removing first lets a file take a folder's place, and the reverse.
        for change in changes.iter() {
            if tree.entry(change.path.as_bytes()) != change.before {
                return Err(Conflict { path: change.path.clone() });
            }
            if change.before.is_some() {
                tree.remove(&change.path);
            }
        }
        for change in changes.iter() {
            if let Some(entry) = change.after {
                tree.insert(&change.path, entry)?;
            }
        }
        Ok(tree)
    }

    /// Adds a file or link where there is nothing yet, and no file above it.
    pub fn insert(&mut self, path: &TreePath, entry: Entry) -> Result<(), Conflict> {
        let mut names = path.components();
        let last = names.next_back().unwrap_or_default();
        let mut tree = self;
        for name in names {
            tree = match tree.edit().entry(name.into()).or_insert_with(|| Node::Folder(Tree::default())) {
                Node::Folder(tree) => tree,
                Node::Leaf(_) => return Err(Conflict { path: path.clone() }),
            };
        }
        if tree.node(last).is_some() {
            return Err(Conflict { path: path.clone() });
        }
        tree.edit().insert(last.into(), Node::Leaf(entry));
        Ok(())
    }

    /// Removes whatever is at `path`, and the folders that this leaves empty.
    pub fn remove(&mut self, path: &TreePath) {
        self.remove_below(&path.components().collect::<Vec<_>>());
    }

    fn remove_below(&mut self, names: &[&[u8]]) {
        let Some((name, rest)) = names.split_first() else { return };
        let nodes = self.edit();
        let gone = match nodes.get_mut(*name) {
            Some(Node::Folder(tree)) if !rest.is_empty() => {
                tree.remove_below(rest);
                tree.is_empty()
            }
            _ => rest.is_empty(),
        };
        if gone {
            nodes.remove(*name);
        }
    }

    fn edit(&mut self) -> &mut BTreeMap<Box<[u8]>, Node> {
        let folder = Arc::make_mut(&mut self.0);
        folder.digest.take();
        &mut folder.nodes
    }
}

fn diff_folders<'a>(
    before: Option<&'a Tree>,
    after: Option<&'a Tree>,
    names: &mut Vec<&'a [u8]>,
    changes: &mut Vec<Change>,
) {
    if before == after {
        return;
    }
    let old = before.into_iter().flat_map(Tree::nodes);
    let is_new = |(name, _): &(&[u8], _)| before.and_then(|tree| tree.node(name)).is_none();
    for (name, _) in old.chain(after.into_iter().flat_map(Tree::nodes).filter(is_new)) {
        names.push(name);
        let [old, new] = [before, after].map(|tree| tree?.entry(name));
        if old != new {
            changes.push(Change { path: TreePath::from_names(names), before: old, after: new });
        }
        let [old, new] = [before, after].map(|tree| tree?.folder(name));
        diff_folders(old, new, names, changes);
        names.pop();
    }
}
