//! Building the trees of a branch's commits.

use std::path::Path;

use terrarium_receipt::{Change, ChangeSet, Digest, Entry, EntryKind, RunId, Tree, TreePath};

use super::merge::conflict;
use crate::{
    Error, Result,
    content::{
        merge::{Merged, by_line},
        objects::Objects,
    },
    host::git::{
        Filters, RECEIPTS_FOLDER, Repository, Revision, RevisionReader, Settings, Staging, from_the_top,
        is_within, receipt_place, short_commit,
    },
};

/// The tree of a branch, as one step after another is added to it.
pub(super) struct Builder<'a> {
    repository: &'a Repository,
    settings: &'a Settings,
    objects: &'a Objects,
    start: &'a str,
    /// The way from the top of the repository down to the source.
    pub(super) folder: Option<TreePath>,
    submodules: Vec<TreePath>,
    reader: RevisionReader<'a>,
    staging: Staging<'a>,
    /// The source's files so far.
    pub(super) tree: Tree,
}

impl<'a> Builder<'a> {
    pub(super) fn new(
        repository: &'a Repository,
        settings: &'a Settings,
        start: &'a str,
        source: &Path,
        objects: &'a Objects,
    ) -> Result<Self> {
        let mut this = Self {
            folder: repository.way_to(source),
            submodules: Vec::new(),
            reader: RevisionReader::new(objects, Filters::Run),
            staging: Staging::of(repository, settings, start, objects)?,
            tree: Tree::default(),
            repository,
            settings,
            objects,
            start,
        };
        let revision = this.read(start)?;
        this.tree = revision.source(this.folder.as_ref())?;
        this.submodules = revision.submodules.into_keys().collect();
        Ok(this)
    }

    pub(super) fn read(&mut self, id: &str) -> Result<Revision> {
        let mut revision = self.reader.read(self.repository, id, self.folder.as_ref())?;
        revision.load_lfs(self.objects)?;
        Ok(revision)
    }

    pub(super) fn add_work(&mut self, changes: &ChangeSet) -> Result<()> {
        for change in self.as_from_the_top(changes)? {
            if let Some(submodule) = self.submodules.iter().find(|it| is_within(&change.path, it.as_bytes()))
            {
                return Err(Error::refused(format!(
                    "the work changes {}, and a commit here cannot hold a file of the submodule {submodule}",
                    change.path
                )));
            }
        }
        let Merged { tree, conflicts } = self.merged_with(changes)?;
        if !conflicts.is_empty() {
            return Err(conflict(&format!("commit {}", short_commit(self.start)), &conflicts));
        }
        self.tree = tree;
        Ok(())
    }

    /// The ticks of a backlog that the user has not committed are left out, as that file is.
    pub(super) fn add_if_it_fits(&mut self, change: Change) -> Result<()> {
        self.tree = self.merged_with(&ChangeSet::try_from(vec![change])?)?.tree;
        Ok(())
    }

    /// Refuses `changes` that would publish what the user has kept private.
    pub(super) fn refuse_a_leak(&self, before: &Tree, changes: &ChangeSet) -> Result<()> {
        let added = before.diff(&self.tree);
        let is_uncommitted = |change: &&Change| before.node(change.path.as_bytes()).is_none();
        for gone in changes.iter().filter(is_uncommitted) {
            let Some(content) = gone.before.map(|entry| entry.digest).filter(|it| *it != Digest::of([]))
            else {
                continue;
            };
            if let Some(moved) = added.iter().find(|it| it.after.is_some_and(|entry| entry.digest == content))
            {
                return Err(Error::refused(format!(
                    "the work moves {}, which is not committed, to {}",
                    gone.path, moved.path
                )));
            }
        }

        let whole = self.as_from_the_top(&added)?;
        let written: Vec<&TreePath> =
            whole.iter().filter(|it| it.after.is_some()).map(|it| &it.path).collect();
        let at_the_start =
            Staging::of(self.repository, self.settings, self.start, self.objects)?.filters_of(&written)?;
        for ((path, old), new) in written.iter().zip(at_the_start).zip(self.staging.filters_of(&written)?) {
            if let (Some(filter), None) = (old, new) {
                return Err(Error::refused(format!(
                    "the work edits .gitattributes so that {path} would be committed without your filter {filter}"
                )));
            }
        }
        Ok(())
    }

    fn merged_with(&mut self, changes: &ChangeSet) -> Result<Merged> {
        let merged = by_line(&self.tree, changes, self.objects)?;
        if merged.conflicts.is_empty() {
            return Ok(merged);
        }
        // The user's copy of a file may differ from the commit's only in what git converts, such as its line ends.
        let before = self.as_checked_out(&merged.conflicts.reversed())?;
        let after = self.as_checked_out(&merged.conflicts)?;
        let mut converted = Vec::new();
        for change in merged.conflicts.iter() {
            let [before, after] = [&before, &after].map(|tree| tree.entry(change.path.as_bytes()));
            converted.extend((before != after).then(|| Change { path: change.path.clone(), before, after }));
        }
        by_line(&merged.tree, &ChangeSet::try_from(converted)?, self.objects)
    }

    /// The source as git would check it out, once the files that `changes` leave were committed on the start.
    fn as_checked_out(&mut self, changes: &ChangeSet) -> Result<Tree> {
        let staging = Staging::of(self.repository, self.settings, self.start, self.objects)?;
        let id = staging.stage(&self.as_from_the_top(changes)?)?;
        self.read(&id)?.source(self.folder.as_ref())
    }

    /// Stages all that has changed since the tree `before`, and `receipts`. Gives the id of git's tree.
    pub(super) fn stage(&self, before: &Tree, receipts: &[(RunId, Vec<u8>)]) -> Result<String> {
        let mut changes = self.as_from_the_top(&before.diff(&self.tree))?;
        changes.retain(|change| !is_within(&change.path, RECEIPTS_FOLDER.as_bytes()));
        self.staging.stage(&changes)?;
        let mut files = Vec::new();
        for (id, text) in receipts {
            let after = Some(Entry { kind: EntryKind::File, digest: self.objects.put(text)? });
            files.push(Change { path: receipt_place(*id)?, before: None, after });
        }
        self.staging.stage_unfiltered(&files)
    }

    fn as_from_the_top(&self, changes: &ChangeSet) -> Result<Vec<Change>> {
        let moved = |change: &Change| {
            Ok(Change { path: from_the_top(self.folder.as_ref(), &change.path)?, ..*change })
        };
        changes.iter().map(moved).collect()
    }
}
