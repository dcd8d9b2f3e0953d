//! Asking git about the user's repository, and adding commits to it. git is never run on a child's.

mod call;
mod index;
mod lfs;
mod receipts_folder;
mod reverts;
mod revision;
mod settings;
mod staging;

use std::{
    fs,
    path::{Path, PathBuf},
};

pub(crate) use call::names_in;
use index::IndexCopy;
pub(crate) use lfs::CONTENT_FOLDER as LFS_FOLDER;
pub(crate) use receipts_folder::{
    RECEIPTS_FOLDER, receipt_place, receipts_folder, receipts_folder_in, run_named_by,
};
pub(crate) use reverts::undo_conversions;
pub(crate) use revision::{Filters, Revision, RevisionReader};
pub(crate) use settings::Settings;
pub(crate) use staging::Staging;
use terrarium_receipt::TreePath;

use crate::{Error, ErrorKind, Result, base::files};

/// A git working tree.
#[derive(Clone, Debug)]
pub(crate) struct Repository {
    pub(crate) top: PathBuf,
    /// Where HEAD and the index are.
    pub(super) git_dir: PathBuf,
    /// Where the objects and refs are. It is another folder for a linked worktree.
    pub(super) common_dir: PathBuf,
}

impl Repository {
    /// The repository that `folder` is in.
    pub(crate) fn around(folder: &Path) -> Option<Self> {
        folder.ancestors().find_map(Self::at)
    }

    /// As [`around`](Self::around), for a `flag` that cannot do without one.
    pub(crate) fn needed_by(flag: &str, folder: &Path) -> Result<Self> {
        Self::around(folder)
            .ok_or_else(|| Error::input(format!("{flag}: {} is not in a git repository", folder.display())))
    }

    /// The repository whose top level is `top`. This is asked of many folders in every run, so git is not started.
    pub(super) fn at(top: &Path) -> Option<Self> {
        let line = |path: &Path| Some(files::read_bounded(path, 4096).ok()?.trim_ascii_end().to_vec());
        let mut git_dir = top.join(".git");
        if fs::metadata(&git_dir).ok()?.is_file() {
            git_dir =
                top.join(files::path(line(&git_dir)?.strip_prefix(b"gitdir: ")?)).canonicalize().ok()?;
        }
        let common_dir = match line(&git_dir.join("commondir")) {
            Some(path) => git_dir.join(files::path(&path)).canonicalize().ok()?,
            None => git_dir.clone(),
        };
        let whole = git_dir.join("HEAD").exists() && common_dir.join("objects").exists();
        whole.then(|| Self { top: top.to_owned(), git_dir, common_dir })
    }

    /// The way from the top down to the canonical `folder`, unless that is the top itself.
    pub(crate) fn way_to(&self, folder: &Path) -> Option<TreePath> {
        TreePath::new(files::bytes(folder.strip_prefix(&self.top).ok()?)).ok()
    }

    /// Runs git, and gives what it printed.
    pub(crate) fn ask(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        self.git(arguments).output()
    }

    /// The id of the commit that `revision` names, if there is one.
    pub(crate) fn commit_of(&self, revision: &str) -> Result<Option<String>> {
        let name = format!("{revision}^{{commit}}");
        let id = match self.git(&["rev-parse", "--verify", "--quiet", "--end-of-options", &name]).line() {
            Ok(id) => id,
            Err(error) if error.kind == ErrorKind::Host => return Err(error),
            Err(_) => return Ok(None),
        };
        Ok(is_object_id(id.as_bytes()).then_some(id))
    }

    /// The id of the commit that the user gave to `flag`.
    pub(crate) fn named_commit(&self, flag: &str, revision: &str) -> Result<String> {
        if let Some((one, other)) = self.two_meanings_of(revision)? {
            return Err(Error::input(format!(
                "{flag} {revision}: that may be {one} or {other}, which differ"
            ))
            .hint(format!("write the whole name, such as {other}")));
        }
        self.commit_of(revision)?.ok_or_else(|| {
            Error::input(format!("{flag} {revision}: {} has no such commit", self.top.display()))
                .hint("a shallow clone may lack it: fetch it first")
        })
    }

    /// git prefers a tag to a branch of the same name, and whoever can push a branch can push a tag `origin/main`.
    fn two_meanings_of(&self, revision: &str) -> Result<Option<(String, String)>> {
        let name = revision.split(['~', '^']).next().unwrap_or(revision);
        if name.starts_with("refs/") || is_object_id(name.as_bytes()) {
            return Ok(None);
        }
        let mut meanings = Vec::new();
        for whole in ["tags", "heads", "remotes"].map(|kind| format!("refs/{kind}/{name}")) {
            meanings.extend(self.commit_of(&whole)?.map(|commit| (commit, whole)));
        }
        meanings.dedup_by(|(one, _), (other, _)| one == other);
        let mut names = meanings.into_iter().map(|(_, whole)| whole);
        Ok(names.next().zip(names.next()))
    }

    /// The id of the commit that is checked out.
    pub(crate) fn head(&self) -> Result<String> {
        self.commit_of("HEAD")?.ok_or_else(|| {
            Error::input(format!("{} has no commit yet", self.top.display())).hint("commit the project first")
        })
    }

    /// The commit at which `head` parted from `base`.
    pub(crate) fn merge_base(&self, base: &str, head: &str) -> Result<String> {
        let found = self.git(&["merge-base", "--all", base, head]).line().unwrap_or_default();
        let (base, head) = (short_commit(base), short_commit(head));
        match found.lines().collect::<Vec<_>>()[..] {
            [only] => Ok(only.to_owned()),
            [] => Err(Error::input(format!("the commits {base} and {head} have no history in common here"))
                .hint("a shallow clone may lack it: run `git fetch --unshallow`")),
            _ => Err(Error::input(format!("the commits {base} and {head} have more than one merge base"))
                .hint(format!("merge {base} into the branch, or rebase the branch on it"))),
        }
    }

    /// The files that git neither tracks nor ignores.
    pub(crate) fn untracked(&self) -> Result<Vec<TreePath>> {
        Ok(names_in(&self.ask(&["ls-files", "-z", "--others", "--exclude-standard"])?))
    }

    /// The tracked files that are not as HEAD has them. As in the user's own `git diff`, filters are run.
    pub(crate) fn uncommitted(&self) -> Result<Vec<TreePath>> {
        let settings = self.settings()?;
        Ok(names_in(&IndexCopy::of(self, &settings)?.git(&DIFF_FROM_HEAD).output()?))
    }

    /// As [`uncommitted`](Self::uncommitted), but no filter is run, so a filtered file may be listed wrongly.
    pub(crate) fn maybe_uncommitted(&self) -> Result<Vec<TreePath>> {
        let settings = self.settings()?;
        let index = IndexCopy::of(self, &settings)?;
        Ok(names_in(&index.git(&DIFF_FROM_HEAD).without_filters(&settings).output()?))
    }
}

/// To look for edits inside a submodule, git would run that repository's own filters.
const DIFF_FROM_HEAD: [&str; 8] =
    ["diff", "--name-only", "-z", "--no-renames", "--no-ext-diff", "--ignore-submodules=dirty", "HEAD", "--"];

/// Whether `text` is the whole id of an object, in a SHA-1 or a SHA-256 repository.
pub(crate) fn is_object_id(text: &[u8]) -> bool {
    matches!(text.len(), 40 | 64) && text.iter().all(u8::is_ascii_hexdigit)
}

/// The beginning of a commit's id, for a message.
pub(crate) fn short_commit(id: &str) -> &str {
    id.get(..12).unwrap_or(id)
}

/// Whether `path` is `folder`, or lies below it.
pub(crate) fn is_within(path: &TreePath, folder: &[u8]) -> bool {
    files::path(path.as_bytes()).starts_with(files::path(folder))
}

/// `path`, which begins at `folder`, as a path from the top. `None` stands for the top itself.
pub(crate) fn from_the_top(folder: Option<&TreePath>, path: &TreePath) -> Result<TreePath> {
    Ok(TreePath::new(files::join(folder.map_or(b"", TreePath::as_bytes), path.as_bytes()))?)
}
