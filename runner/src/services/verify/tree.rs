//! Holding a receipt to a folder: exactly the tree that the proof saw, and nothing else.

use std::path::{Path, PathBuf};

use terrarium_policies::Host;
use terrarium_receipt::{MAX_RECEIPT_BYTES, Node, RunResult, Tree, TreePath, is_receipt};

use crate::{
    Error, Result,
    base::files,
    host::snapshot::{Reading, Repository, Snapshot},
    store::Store,
};

/// A folder, read once. Every file is hashed: no cache is believed.
#[derive(Debug)]
pub struct ExpectedTree {
    pub(super) root: PathBuf,
    pub(super) tree: Tree,
}

impl ExpectedTree {
    pub fn read(folder: &Path, host: &Host) -> Result<Self> {
        let root = folder.canonicalize().ok().filter(|root| root.is_dir());
        let root = root
            .ok_or_else(|| Error::input(format!("--tree {}: there is no such folder", folder.display())))?;
        let store = Store::locate(host).ok().and_then(|store| store.canonicalize().ok());
        let store = store.and_then(|store| TreePath::new(files::bytes(store.strip_prefix(&root).ok()?)).ok());
        let reading = Reading {
            source: &root,
            excluded: store.as_slice(),
            host,
            store: None,
            progress: &|_, _| Ok(()),
        };
        Ok(Self { tree: Snapshot::take(&reading)?.tree, root })
    }

    /// The folder's tree, leaving out the place that `result` names for its receipt.
    fn tree_for(&self, result: &RunResult) -> Result<Tree, String> {
        let mut tree = self.tree.clone();
        if let Some(path) =
            result.input.receipt_path.as_ref().filter(|path| tree.node(path.as_bytes()).is_some())
        {
            let file = self.root.join(files::path(path.as_bytes()));
            let is_plain = file.symlink_metadata().is_ok_and(|metadata| metadata.is_file());
            if !is_plain
                || !files::read_bounded(&file, MAX_RECEIPT_BYTES).is_ok_and(|bytes| is_receipt(&bytes))
            {
                return Err(format!("{path} is kept for the receipt, but holds something else"));
            }
            tree.remove(path);
        }
        Ok(tree)
    }

    /// The folder's tree, if it is the one that the run left.
    pub(super) fn signed(&self, result: &RunResult) -> Option<Tree> {
        self.tree_for(result).ok().filter(|tree| tree.digest() == result.output_tree)
    }

    pub(super) fn holds(&self, result: &RunResult, store: Option<&Store>) -> Result<String, String> {
        let tree = self.tree_for(result)?;
        if tree.digest() == result.output_tree {
            return Ok(format!("{} files, exactly as the run left them", tree.count()));
        }
        if tree.digest() == result.input.tree {
            return Err("the folder is the run's input: its changes have not been applied".to_owned());
        }
        if let Some(inner) = subfolder(&tree, result) {
            return Err(format!("the signed tree is its subfolder {}: give that to --tree", inner.display()));
        }
        let found: Vec<_> = match store.and_then(|store| store.objects().tree(result.output_tree).ok()) {
            Some(signed) => signed
                .diff(&tree)
                .iter()
                .map(|change| format!("{} was {}", change.path, change.verb()))
                .collect(),
            None => self.suspects(&tree, result),
        };
        let which = if found.is_empty() {
            "the receipt alone cannot tell which file differs".to_owned()
        } else {
            super::first_few(found)
        };
        Err(format!("the folder is not the tree that was signed: {which}"))
    }

    /// With no store, the signed tree is known only by its changes and the commit that it began from.
    fn suspects(&self, tree: &Tree, result: &RunResult) -> Vec<String> {
        let wrong = result.changes.iter().filter(|change| tree.entry(change.path.as_bytes()) != change.after);
        let mut found: Vec<_> =
            wrong.map(|change| format!("{} is not as the run left it", change.path)).collect();
        let commit =
            result.input.commit.as_ref().filter(|id| id.bytes().all(|byte| byte.is_ascii_hexdigit()));
        let Some((commit, repository)) = commit.zip(Repository::around(&self.root)) else { return found };
        let diff = ["diff", "--name-only", "-z", "--no-renames", "--no-ext-diff", commit, "--"];
        let lists =
            [repository.ask(&diff), repository.ask(&["ls-files", "-z", "--others", "--exclude-standard"])];
        let paths = lists
            .iter()
            .flatten()
            .flat_map(|list| list.split(|byte| *byte == 0))
            .filter_map(|path| TreePath::new(path).ok());
        let explained = |path: &TreePath| {
            result.input.receipt_path.as_ref() == Some(path)
                || result.changes.binary_search_by(|change| change.path.cmp(path)).is_ok()
        };
        let short = commit.get(..12).unwrap_or(commit);
        found.extend(
            paths.filter(|path| !explained(path)).map(|path| format!("{path} differs from commit {short}")),
        );
        found
    }
}

/// The folder inside `tree` that is the tree which the run left.
fn subfolder(tree: &Tree, result: &RunResult) -> Option<PathBuf> {
    tree.nodes().find_map(|(name, node)| match node {
        Node::Folder(inner) if inner.digest() == result.output_tree => Some(files::path(name).to_owned()),
        Node::Folder(inner) => Some(files::path(name).join(subfolder(inner, result)?)),
        Node::Leaf(_) => None,
    })
}
