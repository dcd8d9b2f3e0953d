//! The `tree` check: a folder holds exactly the tree that the proof saw, and nothing else.

use std::path::{Path, PathBuf};

use terrarium_policies::Host;
use terrarium_receipt::{MAX_RECEIPT_BYTES, Node, RunResult, Tree, TreePath, is_receipt};

use super::{first_few, short_commit};
use crate::{
    Error, Result,
    base::files,
    host::snapshot::{Reading, Repository, Snapshot},
    store::Store,
};

/// A folder that has been read once. Every file in it was hashed, without the help of any cache.
#[derive(Debug)]
pub struct ExpectedTree {
    pub(super) root: PathBuf,
    pub(super) tree: Tree,
}

impl ExpectedTree {
    /// Reads `folder` as a run reads its source. If the store is inside it, the store is left out.
    pub fn read(folder: &Path, host: &Host) -> Result<Self> {
        let root = match folder.canonicalize() {
            Ok(root) if root.is_dir() => root,
            _ => return Err(Error::input(format!("--tree {}: there is no such folder", folder.display()))),
        };
        let store = store_inside(&root, host);
        let reading = Reading {
            source: &root,
            excluded: store.as_slice(),
            host,
            store: None,
            progress: &|_, _| Ok(()),
        };
        Ok(Self { tree: Snapshot::take(&reading)?.tree, root })
    }

    /// The folder's tree without the run's receipt file, which is no part of the signed tree.
    ///
    /// The file that is left out must be a receipt, or else any content could hide at that path.
    fn without_receipt(&self, result: &RunResult) -> Result<Tree, String> {
        let mut tree = self.tree.clone();
        let Some(path) = &result.input.receipt_path else { return Ok(tree) };
        if tree.node(path.as_bytes()).is_none() {
            return Ok(tree);
        }
        if !is_receipt_file(&self.root.join(files::path(path.as_bytes()))) {
            return Err(format!("{path} is kept for the receipt, but holds something else"));
        }
        tree.remove(path);
        Ok(tree)
    }

    /// The folder's tree, if it is the one that the run left.
    pub(super) fn signed(&self, result: &RunResult) -> Option<Tree> {
        let tree = self.without_receipt(result).ok()?;
        (tree.digest() == result.output_tree).then_some(tree)
    }

    /// Compares the folder's digest with the signed one.
    pub(super) fn holds(&self, result: &RunResult, store: Option<&Store>) -> Result<String, String> {
        let tree = self.without_receipt(result)?;
        if tree.digest() == result.output_tree {
            Ok(format!("{} files, exactly as the run left them", tree.count()))
        } else {
            Err(self.explain_mismatch(&tree, result, store))
        }
    }

    /// Says how `tree` differs from the signed tree, as far as that can be known.
    fn explain_mismatch(&self, tree: &Tree, result: &RunResult, store: Option<&Store>) -> String {
        if tree.digest() == result.input.tree {
            return "the folder is the run's input: its changes have not been applied".to_owned();
        }
        if let Some(inner) = signed_subfolder(tree, result) {
            return format!("the signed tree is its subfolder {}: give that to --tree", inner.display());
        }
        let signed = store.and_then(|store| store.objects().tree(result.output_tree).ok());
        let differences: Vec<String> = match signed {
            Some(signed) => {
                let changes = signed.diff(tree);
                changes.iter().map(|change| format!("{} was {}", change.path, change.verb())).collect()
            }
            None => self.likely_differences(tree, result),
        };
        let which = if differences.is_empty() {
            "the receipt alone cannot tell which file differs".to_owned()
        } else {
            first_few(differences)
        };
        format!("the folder is not the tree that was signed: {which}")
    }

    /// Guesses the differences when the store does not have the signed tree. All that is known of that
    /// tree is then the run's changes, and the commit that the run began from.
    fn likely_differences(&self, tree: &Tree, result: &RunResult) -> Vec<String> {
        let mut differences = Vec::new();
        for change in result.changes.iter() {
            if tree.entry(change.path.as_bytes()) != change.after {
                differences.push(format!("{} is not as the run left it", change.path));
            }
        }
        let Some(commit) = &result.input.commit else { return differences };
        for path in self.changed_since(commit) {
            let is_the_receipt = result.input.receipt_path.as_ref() == Some(&path);
            let run_changed_it = result.changes.binary_search_by(|change| change.path.cmp(&path)).is_ok();
            if !is_the_receipt && !run_changed_it {
                differences.push(format!("{path} differs from commit {}", short_commit(commit)));
            }
        }
        differences
    }

    /// The paths in the folder that git finds changed since `commit`, or untracked.
    fn changed_since(&self, commit: &str) -> Vec<TreePath> {
        // The id comes from the receipt, and git must not take it for an option.
        if !commit.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Vec::new();
        }
        let Some(repository) = Repository::around(&self.root) else { return Vec::new() };
        let changed = ["diff", "--name-only", "-z", "--no-renames", "--no-ext-diff", commit, "--"];
        let untracked = ["ls-files", "-z", "--others", "--exclude-standard"];
        let mut paths = Vec::new();
        for arguments in [&changed[..], &untracked[..]] {
            match repository.ask(arguments) {
                Ok(list) => {
                    let names = list.split(|byte| *byte == 0);
                    paths.extend(names.filter_map(|name| TreePath::new(name).ok()));
                }
                Err(error) => tracing::debug!("git could not list the files that differ: {error}"),
            }
        }
        paths
    }
}

/// The path of the store below `root`, if it is there.
fn store_inside(root: &Path, host: &Host) -> Option<TreePath> {
    let store = Store::locate(host).ok()?.canonicalize().ok()?;
    let relative = store.strip_prefix(root).ok()?;
    TreePath::new(files::bytes(relative)).ok()
}

/// Whether `file` is a regular file, not a link, and has the form of a receipt.
fn is_receipt_file(file: &Path) -> bool {
    let is_regular = file.symlink_metadata().is_ok_and(|metadata| metadata.is_file());
    is_regular && files::read_bounded(file, MAX_RECEIPT_BYTES).is_ok_and(|bytes| is_receipt(&bytes))
}

/// Finds a folder inside `tree` that holds the tree which the run left.
fn signed_subfolder(tree: &Tree, result: &RunResult) -> Option<PathBuf> {
    for (name, node) in tree.nodes() {
        let Node::Folder(inner) = node else { continue };
        if inner.digest() == result.output_tree {
            return Some(files::path(name).to_owned());
        }
        if let Some(deeper) = signed_subfolder(inner, result) {
            return Some(files::path(name).join(deeper));
        }
    }
    None
}
