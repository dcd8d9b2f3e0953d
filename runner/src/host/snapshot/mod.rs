//! Snapshots: a source folder, read once into the store and frozen.

mod fresh_git;
mod git;
mod git_state;
mod ignores;
mod private_git;
mod pulled;
mod walk;

use std::{
    fs::File,
    mem,
    path::{Path, PathBuf},
    sync::{PoisonError, atomic::Ordering::Relaxed},
};

pub(crate) use fresh_git::{refresh_index, write_fresh_git};
pub(crate) use ignores::{IGNORE_FILE, Ignores, OuterRules};
pub(crate) use private_git::PrivateGit;
use tempfile::TempDir;
use terrarium_policies::Host;
use terrarium_receipt::{Tree, TreePath};

use crate::{
    Context, Result,
    base::{files, parallel},
    content::{
        index::{self, Content, Fence, Folder, Index},
        objects::{Objects, Packing},
    },
    host::git::Repository,
    store::{Pin, Store},
};

/// The most files that a source may have.
pub(crate) const MOST_FILES: u64 = 2_000_000;
/// The most bytes that they may add up to.
pub(crate) const MOST_BYTES: u64 = 64 << 30;

/// What to read, and where to keep it.
pub(crate) struct Reading<'a> {
    /// A canonical path.
    pub(crate) source: &'a Path,
    /// Paths that are no part of the tree.
    pub(crate) excluded: &'a [TreePath],
    pub(crate) host: &'a Host,
    /// With no store, every file is hashed and nothing is kept.
    pub(crate) store: Option<&'a Store>,
    /// Is told how many files have been seen and how many git tracks, before each one that must be
    /// read. An error stops it.
    pub(crate) progress: &'a (dyn Fn(u64, u64) -> Result<()> + Sync),
}

impl Reading<'_> {
    fn objects(&self) -> Option<&Objects> {
        self.store.map(Store::objects)
    }
}

/// A source as it was at one time. The user may go on editing it.
#[derive(Debug)]
pub struct Snapshot {
    pub(crate) source: PathBuf,
    pub(crate) tree: Tree,
    /// When it began, by the exact clock: what was written just before must not look newer.
    pub(crate) taken: Fence,
    /// The mtimes, and what was ignored. Its fence is when the snapshot began.
    pub(crate) index: Index,
    pub(crate) rules: OuterRules,
    pub(crate) excluded: Vec<TreePath>,
    /// Only a source that is the top of a repository has one, and a tree that was committed for a remote run.
    pub(crate) git: Option<PrivateGit>,
    /// Whether the tree is the user's own, as far as it is known. Only such a tree fills a cache.
    pub(crate) is_the_users_own: bool,
    /// The repository that `git` borrows from, if it was made for this snapshot.
    _own_repository: Option<TempDir>,
    /// Each of these keeps `gc` from sweeping its objects.
    _hold: Option<File>,
    _pin: Option<Pin>,
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        let is_large = self.index.files >= parallel::WORTH_THREADS;
        parallel::discard(is_large, (mem::take(&mut self.index), mem::take(&mut self.tree)));
    }
}

impl Snapshot {
    pub(crate) fn take(reading: &Reading<'_>) -> Result<Self> {
        let hold = reading.store.map(Store::hold_objects).transpose()?;
        let cache = reading.store.map(|store| store.cache(reading.source));
        let known: Option<Index> = cache.as_ref().and_then(|cache| index::load(&cache.join("index")));
        let (fence, taken) = (Fence::now(), Fence(jiff::Timestamp::now().as_nanosecond()));
        let walk =
            walk::Walk::new(reading, cache.as_deref(), known.as_ref().map_or(Fence::default(), |k| k.fence));
        let large = known.as_ref().is_none_or(|known| known.files >= parallel::WORTH_THREADS);
        let (root, tree) = parallel::spread(large, || walk.root(known.as_ref().map(|known| &known.root)))?;
        let index = Index { fence, files: tree.count(), bytes: walk.bytes.load(Relaxed), root };
        parallel::discard(index.files >= parallel::WORTH_THREADS, known);
        let walk::Walk { stale, outer, packing, .. } = walk;
        packing.map_or(Ok(()), Packing::finish)?;
        if let Some(cache) = &cache
            && stale.into_inner()
        {
            index::save(&cache.join("index"), &index);
        }
        let rules = outer.into_inner().unwrap_or_else(PoisonError::into_inner);
        let capture = |(repository, cache): (Repository, PathBuf)| {
            PrivateGit::capture(&repository, rules.repositories.keys(), &tree, reading.host, &cache)
        };
        let git = Repository::at(reading.source).zip(cache).map(capture).transpose()?;
        let mut snapshot = Self {
            source: reading.source.to_owned(),
            taken,
            tree,
            index,
            rules,
            excluded: reading.excluded.to_vec(),
            git,
            is_the_users_own: true,
            _own_repository: None,
            _hold: hold,
            _pin: None,
        };
        reading.store.map_or(Ok(()), |store| snapshot.pin(store, None))?;
        Ok(snapshot)
    }

    /// Another host's snapshot, whose objects are here. It has no history, and its files have no dates.
    pub(crate) fn of_tree(
        source: &Path,
        tree: Tree,
        rules: OuterRules,
        excluded: Vec<TreePath>,
        hold: File,
    ) -> Self {
        let index = Index { fence: Fence::now(), files: tree.count(), ..Index::default() };
        Self {
            source: source.to_owned(),
            taken: index.fence,
            git: None,
            is_the_users_own: false,
            _own_repository: None,
            _hold: Some(hold),
            _pin: None,
            tree,
            index,
            rules,
            excluded,
        }
    }

    /// Whether its tree is one that no agent has written to. Under a gate, one works in the checkout.
    pub(crate) fn may_fill_a_cache(&self, store: &Store) -> bool {
        self.is_the_users_own && store.gate_around(&[&self.source]).is_ok_and(|gate| gate.is_none())
    }

    /// Gives its workspaces a `.git` whose one commit is this tree.
    ///
    /// The objects lie in the store, so a child from which files are hidden cannot be granted them.
    pub(crate) fn commit_its_tree(&mut self, store: &Store) -> Result<()> {
        let repository = store.temporary_folder()?;
        write_fresh_git(repository.path(), &self.tree, store.objects())?;
        self.git = Some(PrivateGit::of_fresh(repository.path())?);
        self._own_repository = Some(repository);
        Ok(())
    }

    /// Gives its workspaces the `.git` of a clean checkout of `commit`, for a tree that is not the user's own.
    pub(crate) fn with_git_at(mut self, repository: &Repository, commit: &str) -> Result<Self> {
        if let Some(git) = &mut self.git {
            git.check_out(commit, repository.index_of(commit)?);
        }
        Ok(self)
    }

    /// From now on it keeps only its tree, the `seed` and what this process stores, and lets `gc` sweep the rest.
    pub(crate) fn pin(&mut self, store: &Store, seed: Option<&Tree>) -> Result<()> {
        let pin = store.pin()?;
        for tree in [&self.tree].into_iter().chain(seed) {
            pin.keep_snapshot(tree.digest(), &self.source).cannot("pin a snapshot")?;
        }
        self._pin = Some(pin);
        self._hold = None;
        Ok(())
    }

    /// Whether it was read from its source, and did not come from another host.
    pub(crate) fn is_of_a_folder(&self) -> bool {
        !self.index.root.items.is_empty()
    }

    pub fn tree(&self) -> &Tree {
        &self.tree
    }

    /// The repository that the source is a folder of, unless the source is its top or it ignores the source.
    pub(crate) fn repository_above(&self) -> Option<Repository> {
        let has_its_rules = self.rules.repositories.get(&b""[..]).is_some_and(|rules| !rules.is_empty());
        if self.git.is_some() || !has_its_rules {
            return None;
        }
        Repository::around(&self.source)
    }

    /// The folders that have nothing in them, and so are no part of the tree.
    pub(crate) fn empty_folders(&self) -> Vec<Vec<u8>> {
        let mut found = Vec::new();
        let mut pending = vec![(Vec::new(), &self.index.root)];
        while let Some((path, folder)) = pending.pop() {
            for item in &folder.items {
                if let Content::Folder(inner) = &item.content {
                    pending.push((files::join(&path, &item.name), inner));
                }
            }
            if folder.items.is_empty() && !path.is_empty() {
                found.push(path);
            }
        }
        found
    }

    /// Offers `take` each path that holds nothing of the tree, from the top down. The folders that
    /// it does not take are opened, unless they are ignored as a whole.
    pub(crate) fn outside_the_tree(&self, take: &mut impl FnMut(&[u8], bool) -> bool) {
        fn below(
            folder: &Folder,
            tree: Option<&Tree>,
            path: &[u8],
            take: &mut impl FnMut(&[u8], bool) -> bool,
        ) {
            for item in &folder.items {
                match &item.content {
                    Content::Leaf(_) => {}
                    Content::Unread { .. } => drop(take(&files::join(path, &item.name), true)),
                    Content::Folder(inner) => {
                        let (path, tree) =
                            (files::join(path, &item.name), tree.and_then(|t| t.folder(&item.name)));
                        if tree.is_some() || inner.items.is_empty() || !take(&path, false) {
                            below(inner, tree, &path, take);
                        }
                    }
                }
            }
        }
        below(&self.index.root, Some(&self.tree), b"", take);
    }
}
