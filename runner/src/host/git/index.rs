//! Indexes and work trees in temporary folders, in which git can work without touching the user's.

use std::{
    fs::{self, File},
    path::PathBuf,
};

use tempfile::TempDir;
use terrarium_receipt::TreePath;

use super::{
    Repository, Settings,
    call::{Call, fields_of},
};
use crate::{Context, Error, Result, base::files};

/// The user's own values of these would leave files out, change their modes, or write beside the user's index.
const PLAIN_INDEX: [&str; 9] = [
    "core.sparseCheckout=false",
    "index.sparse=false",
    "core.splitIndex=false",
    "core.untrackedCache=false",
    "core.fileMode=true",
    "core.symlinks=true",
    "core.ignoreCase=false",
    "core.safecrlf=false",
    "submodule.recurse=false",
];
const ATTRIBUTES: [&str; 4] = ["filter", "eol", "ident", "working-tree-encoding"];

pub(super) struct ScratchIndex<'a> {
    pub(super) repository: &'a Repository,
    pub(super) settings: &'a Settings,
    pub(super) work_tree: PathBuf,
    file: PathBuf,
    _folder: TempDir,
}

/// What a path's attributes make git do to its content.
#[derive(Clone, Debug, Default)]
pub(super) struct Conversion {
    pub(super) filter: Option<String>,
    /// Whether it is checked out with CRLF line ends on every machine.
    pub(super) has_crlf: bool,
    /// Whether it is checked out in another encoding, or with `$Id$` filled in.
    pub(super) is_rewritten: bool,
}

impl<'a> ScratchIndex<'a> {
    /// An index that holds `tree`, which is the id of a commit or a tree. Its work tree is empty.
    pub(super) fn of(repository: &'a Repository, settings: &'a Settings, tree: &str) -> Result<Self> {
        let folder = files::scratch()?;
        let (work_tree, file) = (folder.path().join("tree"), folder.path().join("index"));
        let index = Self { repository, settings, work_tree, file, _folder: folder };
        index.empty_the_work_tree()?;
        index.git(&["read-tree", tree]).output()?;
        Ok(index)
    }

    /// A call on this index and this work tree. No filter is run, since a child may have written the files.
    pub(super) fn git(&self, arguments: &[&str]) -> Call<'_> {
        let call = self.repository.git(arguments).in_work_tree(&self.work_tree);
        let call = call.variable("GIT_INDEX_FILE", &self.file).config(&PLAIN_INDEX);
        call.without_filters(self.settings)
            .without_configured_hooks(self.settings)
            .fetching_if_partial(self.settings)
    }

    pub(super) fn empty_the_work_tree(&self) -> Result<()> {
        files::remove(&self.work_tree)
            .and_then(|()| fs::create_dir(&self.work_tree))
            .at("make", &self.work_tree)
    }

    /// The conversion of each of `paths`, by the attribute files of the work tree, or else those of the index.
    pub(super) fn conversions(&self, paths: &[&TreePath]) -> Result<Vec<Conversion>> {
        conversions(self.git(&["check-attr"]), paths)
    }
}

/// A copy of the user's index, for the user's own work tree. Even `git diff` writes the index that it is given.
pub(super) struct IndexCopy<'a> {
    repository: &'a Repository,
    settings: &'a Settings,
    file: PathBuf,
    _folder: TempDir,
}

impl<'a> IndexCopy<'a> {
    pub(super) fn of(repository: &'a Repository, settings: &'a Settings) -> Result<Self> {
        let folder = files::scratch()?;
        let (users, file) = (repository.git_dir.join("index"), folder.path().join("index"));
        if users.exists() {
            // git doubts the entries that are as new as the index. A later date would make it believe them.
            let date = users.metadata().and_then(|index| index.modified()).at("read", &users)?;
            fs::copy(&users, &file).and_then(|_| File::open(&file)?.set_modified(date)).at("copy", &users)?;
        }
        Ok(Self { repository, settings, file, _folder: folder })
    }

    pub(super) fn git(&self, arguments: &[&str]) -> Call<'_> {
        let call = self.repository.git(arguments).variable("GIT_INDEX_FILE", &self.file);
        call.without_configured_hooks(self.settings).config(&["core.splitIndex=false", "core.safecrlf=false"])
    }
}

impl Repository {
    /// The content of an index file that holds `commit`.
    pub(crate) fn index_of(&self, commit: &str) -> Result<Vec<u8>> {
        let settings = self.settings()?;
        let index = ScratchIndex::of(self, &settings, commit)?;
        fs::read(&index.file).at("read", &index.file)
    }
}

/// Completes a call of `git check-attr`, and reads its answer for each of `paths`.
pub(super) fn conversions(call: Call<'_>, paths: &[&TreePath]) -> Result<Vec<Conversion>> {
    if paths.is_empty() {
        return Ok(Vec::new());
    }
    let call = ["-z", "--stdin"].iter().chain(&ATTRIBUTES).fold(call, Call::argument);
    let answer = call.input_paths(paths.iter().copied()).output()?;
    // Each answer has three fields: the path, the attribute, and its value.
    let values: Vec<_> = fields_of(&answer).skip(2).step_by(3).map(String::from_utf8_lossy).collect();
    if values.len() != paths.len() * ATTRIBUTES.len() {
        return Err(Error::host("`git check-attr` did not answer for every path"));
    }
    let has_a_value = |value: &str| !["unspecified", "unset", "set"].contains(&value);
    let mut found = Vec::new();
    for [filter, eol, ident, encoding] in values.as_chunks().0 {
        found.push(Conversion {
            filter: has_a_value(filter).then(|| filter.to_string()),
            has_crlf: eol == "crlf",
            is_rewritten: ident == "set" || has_a_value(encoding),
        });
    }
    Ok(found)
}
