//! Telling a revert from a change.
//!
//! When a child has git restore a file, git writes its own form of it: with other line ends, or without a filter
//! that the sandbox lacks. That form is not the child's work, and must never be written over the user's file.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{BufReader, Read, Take},
    path::{Path, PathBuf},
};

use terrarium_receipt::{Change, Digest, Entry, EntryKind, Tree, TreePath};

use super::{
    Repository, Settings,
    call::Call,
    index::{Conversion, conversions},
    lfs,
};
use crate::{Context, Error, Result, base::files, content::objects::Objects};

const OBJECT_FOLDER: &str = "GIT_OBJECT_DIRECTORY";

/// A file with new content.
struct Edit<'a> {
    change: &'a Change,
    /// Its path in the innermost repository around it.
    path: TreePath,
    after: Entry,
}

/// The files that were given other content than the child left in them.
#[derive(Debug, Default)]
pub(crate) struct Undone {
    /// git had written its own form of the content that they had.
    pub(crate) reverts: Vec<TreePath>,
    /// They held git's stored form, which only a filter could have made into content of any use.
    pub(crate) stored_forms: Vec<TreePath>,
}

/// Gives each file of `output` that only git has rewritten its content from `input` again, or that from `users`.
///
/// `users` is the user's checkout, which differs from the input once a loop has accepted a step.
pub(crate) fn undo_conversions(
    source: &Path,
    [input, users]: [&Tree; 2],
    output: &mut Tree,
    objects: &Objects,
) -> Result<Undone> {
    let changes = input.diff(output);
    let mut undone = Undone::default();
    for (repository, edits) in by_repository(source, &changes).into_values() {
        let settings = repository.settings()?;
        let paths: Vec<&TreePath> = edits.iter().map(|edit| &edit.path).collect();
        let conversions = conversions(repository.git(&["check-attr"]), &paths)?;
        for (edit, conversion) in edits.iter().zip(conversions) {
            let Change { path, before, .. } = edit.change;
            let examiner =
                Examiner { repository: &repository, settings: &settings, objects, edit, conversion };
            let known = [*before, users.entry(path.as_bytes())].into_iter().flatten();
            let mut versions: Vec<Digest> =
                known.filter(|it| it.kind != EntryKind::Link).map(|it| it.digest).collect();
            versions.dedup();
            // A stored form that the user has checked out may be moved or copied like any other file.
            let is_users = || Tree::default().diff(input).iter().any(|file| file.after == Some(edit.after));
            let restored = if versions.contains(&edit.after.digest) {
                continue;
            } else if let Some(digest) = examiner.reverted_to(&versions)? {
                undone.reverts.push(path.clone());
                Some(digest)
            } else if examiner.is_a_stored_form(versions.first().copied())? && !is_users() {
                undone.stored_forms.push(path.clone());
                before.map(|entry| entry.digest)
            } else {
                continue;
            };
            output.remove(path);
            if let Some(digest) = restored {
                output.insert(path, Entry { digest, ..edit.after }).map_err(Error::host)?;
            }
        }
    }
    Ok(undone)
}

fn by_repository<'a>(source: &Path, changes: &'a [Change]) -> BTreeMap<PathBuf, (Repository, Vec<Edit<'a>>)> {
    let mut found = BTreeMap::new();
    for change in changes {
        let Some(after) = change.after.filter(|entry| entry.kind != EntryKind::Link) else { continue };
        if change.before.is_some_and(|before| before.digest == after.digest || before.kind == EntryKind::Link)
        {
            continue;
        }
        let file = source.join(files::path(change.path.as_bytes()));
        let Some(repository) = file.parent().and_then(Repository::around) else { continue };
        let Some(path) = repository.way_to(&file) else { continue };
        let (_, edits) = found.entry(repository.top.clone()).or_insert_with(|| (repository, Vec::new()));
        edits.push(Edit { change, path, after });
    }
    found
}

/// Asks git about one edit.
struct Examiner<'a> {
    repository: &'a Repository,
    settings: &'a Settings,
    objects: &'a Objects,
    edit: &'a Edit<'a>,
    conversion: Conversion,
}

impl Examiner<'_> {
    /// The one of `versions` of which the new content is only git's form.
    fn reverted_to(&self, versions: &[Digest]) -> Result<Option<Digest>> {
        let after = self.edit.after.digest;
        for version in versions.iter().copied() {
            let is_its_form = if self.is_in_lfs() {
                // The user may have only the pointer checked out.
                let stands_for = |pointer, content| lfs::content_of(pointer, self.objects) == Some(content);
                stands_for(after, version) || stands_for(version, after)
            } else {
                let may_be = self.is_filtered()
                    || self.conversion.is_rewritten
                    || differ_only_in_line_ends([version, after], self.objects)?;
                may_be && self.as_restored(version)?.is_some_and(|restored| Digest::of(restored) == after)
            };
            if is_its_form {
                return Ok(Some(version));
            }
        }
        Ok(None)
    }

    /// Whether the new content is a version as git stores it, or that of `old` with something appended.
    fn is_a_stored_form(&self, old: Option<Digest>) -> Result<bool> {
        let after = self.edit.after.digest;
        if self.is_in_lfs() {
            let is_a_pointer = |digest| self.begins_with(digest, lfs::FIRST_LINE.as_bytes());
            return Ok(is_a_pointer(after)? && !old.map_or(Ok(false), is_a_pointer)?);
        }
        if !self.is_filtered() || after == Digest::of([]) {
            return Ok(false);
        }
        if self.needs_the_filter(self.open(after)?, after)? {
            return Ok(true);
        }
        let stored = old.map(|old| self.as_restored(old)).transpose()?.flatten().unwrap_or_default();
        let was_appended_to = !stored.is_empty() && self.begins_with(after, &stored)?;
        Ok(was_appended_to && self.needs_the_filter(&stored[..], Digest::of(&stored))?)
    }

    /// Whether `content` is a blob of the repository, of which the filter makes something else.
    ///
    /// What it makes is not handed on, or a child could have any version decrypted.
    fn needs_the_filter(&self, content: impl Read + Send, digest: Digest) -> Result<bool> {
        let id = self.repository.git(&["hash-object", "--stdin", "--no-filters"]).input(content).line()?;
        let is_a_blob = self.repository.ask(&["cat-file", "-e", &id]).is_ok();
        Ok(is_a_blob && !self.check_out(&id).output().is_ok_and(|content| Digest::of(content) == digest))
    }

    /// What a git that has no filter writes when it restores `version`. There is none if the user's filter fails.
    fn as_restored(&self, version: Digest) -> Result<Option<Vec<u8>>> {
        // The version may be one that only the child has committed, so it is stored apart from the user's objects.
        let apart = files::scratch()?;
        let (info, users) = (apart.path().join("info"), self.repository.common_dir.join("objects"));
        fs::create_dir(&info)
            .and_then(|()| fs::write(info.join("alternates"), files::bytes(&users)))
            .at("write in", &info)?;
        let clean = self.repository.git(&["hash-object", "-w", "--stdin", "--path"]).argument(self.path());
        let clean = clean.config(&["core.safecrlf=false"]).variable(OBJECT_FOLDER, apart.path());
        let Ok(id) = clean.input(self.open(version)?).line() else { return Ok(None) };
        Ok(self
            .check_out(&id)
            .without_filters(self.settings)
            .variable(OBJECT_FOLDER, apart.path())
            .output()
            .ok())
    }

    fn check_out(&self, id: &str) -> Call<'_> {
        self.repository.git(&["cat-file", "--filters", "--path"]).argument(self.path()).argument(id)
    }

    fn is_in_lfs(&self) -> bool {
        self.conversion.filter.as_deref() == Some(lfs::FILTER)
    }

    fn is_filtered(&self) -> bool {
        self.conversion.filter.as_deref().is_some_and(|name| self.settings.has_filter(name))
    }

    fn begins_with(&self, digest: Digest, start: &[u8]) -> Result<bool> {
        let mut first = Vec::new();
        self.open(digest)?
            .take(start.len() as u64)
            .read_to_end(&mut first)
            .at("read", &self.objects.path(digest))?;
        Ok(first == start)
    }

    fn open(&self, digest: Digest) -> Result<Take<File>> {
        Ok(self.objects.open(digest)?.0)
    }

    fn path(&self) -> &Path {
        files::path(self.edit.path.as_bytes())
    }
}

fn differ_only_in_line_ends([one, other]: [Digest; 2], objects: &Objects) -> Result<bool> {
    let without_returns = |digest| -> Result<_> {
        Ok(BufReader::new(objects.open(digest)?.0)
            .bytes()
            .map_while(Result::ok)
            .filter(|byte| *byte != b'\r'))
    };
    Ok(without_returns(one)?.eq(without_returns(other)?))
}
