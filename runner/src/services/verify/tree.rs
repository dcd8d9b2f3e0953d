//! The `tree` check: a folder holds exactly the tree that the proof saw, and nothing else.

use std::path::{Path, PathBuf};

use terrarium_policies::Host;
use terrarium_receipt::{
    Change, Digest, Entry, EntryKind, MAX_RECEIPT_BYTES, Node, RunResult, Tree, TreePath, is_receipt,
};

use super::first_few;
use crate::{
    Error, Result,
    base::files,
    content::objects::Objects,
    host::{
        git::{
            Filters, Repository, RevisionReader, from_the_top, is_object_id, receipts_folder, run_named_by,
            short_commit,
        },
        snapshot::{Reading, Snapshot},
    },
    store::Store,
};

/// A larger file is not read to see whether only its line ends differ.
const LARGEST_COMPARED: u64 = 16 << 20;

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
        Ok(Self { tree: Snapshot::take(&reading)?.tree.clone(), root })
    }

    /// The folder's tree without the run's receipt file and a branch's receipts, which are no part of the signed tree.
    ///
    /// Each file that is left out must be a receipt, or else any content could hide at that path.
    fn without_receipt(&self, result: &RunResult) -> Result<Tree, String> {
        let mut tree = self.tree.clone();
        let folder = receipts_folder().map_err(|error| error.message)?;
        if let Some(path) = &result.input.receipt_path {
            self.take_out_receipt(&mut tree, path)?;
        }
        // Version 0.1.0 signed that folder as it did any other.
        if tree.digest() == result.output_tree {
            return Ok(tree);
        }
        let receipts =
            tree.folder(folder.as_bytes()).map(|inner| Tree::default().diff(inner)).unwrap_or_default();
        for receipt in receipts.iter() {
            let path = from_the_top(Some(&folder), &receipt.path).map_err(|error| error.message)?;
            if run_named_by(&path).is_none()
                || receipt.after.is_some_and(|entry| entry.kind != EntryKind::File)
            {
                return Err(format!("{path} is in the folder of receipts, but holds something else"));
            }
            self.take_out_receipt(&mut tree, &path)?;
        }
        Ok(tree)
    }

    fn take_out_receipt(&self, tree: &mut Tree, path: &TreePath) -> Result<(), String> {
        let is_there = tree.node(path.as_bytes()).is_some();
        if is_there && !is_receipt_file(&self.root.join(files::path(path.as_bytes()))) {
            return Err(format!("{path} is kept for the receipt, but holds something else"));
        }
        tree.remove(path);
        Ok(())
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
                let describe = |change: &Change| {
                    let line_ends = self.line_ends_of(&change.path, change.before);
                    line_ends.unwrap_or_else(|| format!("{} was {}", change.path, change.verb()))
                };
                changes.iter().map(describe).collect()
            }
            None => self.likely_differences(tree, result),
        };
        let which = if differences.is_empty() {
            "the receipt alone cannot tell which file differs; the run may have begun with uncommitted files"
                .to_owned()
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
                let line_ends = self.line_ends_of(&change.path, change.after);
                differences
                    .push(line_ends.unwrap_or_else(|| format!("{} is not as the run left it", change.path)));
            }
        }
        for path in &result.input.stray_modes {
            differences
                .push(format!("{path} had another executable bit in the run, which `core.fileMode` hid"));
        }
        let Some(commit) = &result.input.commit else { return differences };
        let (changed, lacking) = self.compare_with(commit, tree).unwrap_or_else(|error| {
            tracing::debug!("the run's commit cannot be read: {error}");
            Default::default()
        });
        differences.extend(lacking);
        for path in changed {
            let is_the_receipt = result.input.receipt_path.as_ref() == Some(&path);
            let run_changed_it = result.changes.binary_search_by(|change| change.path.cmp(&path)).is_ok();
            if !is_the_receipt && !run_changed_it {
                differences.push(format!("{path} differs from commit {}", short_commit(commit)));
            }
        }
        differences
    }

    /// Says so if the file at `path` would be the `signed` one with other line ends.
    fn line_ends_of(&self, path: &TreePath, signed: Option<Entry>) -> Option<String> {
        let (signed, found) = (signed?, self.tree.entry(path.as_bytes())?);
        if found.kind == EntryKind::Link || found.digest == signed.digest {
            return None;
        }
        let bytes =
            files::read_bounded(&self.root.join(files::path(path.as_bytes())), LARGEST_COMPARED).ok()?;
        let lines: Vec<_> =
            bytes.split(|byte| *byte == b'\n').map(|it| it.strip_suffix(b"\r").unwrap_or(it)).collect();
        let is_signed =
            [&b"\n"[..], b"\r\n"].into_iter().any(|end| Digest::of(lines.join(end)) == signed.digest);
        is_signed
            .then(|| format!("{path} has other line ends, which git converts (--branch allows for that)"))
    }

    /// The paths at which `tree` is not as `commit` has it, and a finding for each part that is not checked out.
    fn compare_with(&self, commit: &str, tree: &Tree) -> Result<(Vec<TreePath>, Vec<String>)> {
        // The id comes from the receipt, and git must not take it for an option.
        let repository = Repository::around(&self.root).filter(|_| is_object_id(commit.as_bytes()));
        let Some(repository) = repository else { return Ok(Default::default()) };
        let (scratch, folder) = (files::scratch()?, repository.way_to(&self.root));
        let objects = Objects::new(scratch.path().to_owned());
        let mut reader = RevisionReader::new(&objects, Filters::Skip).without_fetching();
        let revision = reader.read(&repository, commit, folder.as_ref())?;

        let mut changed = Vec::new();
        let mut lacking: Vec<_> =
            revision.unread.iter().map(|path| format!("the submodule {path} is not checked out")).collect();
        for change in revision.source(folder.as_ref())?.diff(tree).iter() {
            let path = from_the_top(folder.as_ref(), &change.path)?;
            if revision.is_in_lfs(&path) && revision.has(&path, change.after) {
                lacking.push(format!("{} is only its LFS pointer", change.path));
            } else if !revision.unfiltered.contains(&path) {
                changed.push(change.path.clone());
            }
        }
        Ok((changed, lacking))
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
