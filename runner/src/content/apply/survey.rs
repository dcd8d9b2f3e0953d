//! Whether a checkout is as a change set expects it. Nothing here writes.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
};

use rustix::fs::FileType;
use terrarium_receipt::{Change, TreePath};

use super::folder::{Folder, Found, above};
use crate::{Context, Error, Result};

/// The most conflicts that a refusal names.
const MAX_NAMED: usize = 10;

#[derive(Default)]
pub(super) struct Survey {
    /// For each change that does not fit, why not.
    pub(super) conflicts: BTreeMap<TreePath, String>,
    new_folders: BTreeSet<Vec<u8>>,
}

impl Survey {
    /// `changes` are in the order of their paths.
    pub(super) fn of(root: &Folder, changes: &[Change]) -> Result<Self> {
        let deleted = |path: &[u8]| {
            let index = changes.binary_search_by(|change| change.path.as_bytes().cmp(path));
            index.is_ok_and(|index| changes[index].after.is_none())
        };
        let mut survey = Self::default();
        for change in changes {
            let path = &change.path;
            let conflict = match (read_path(root, path)?, change.before) {
                (Found::Leaf(found), Some(before)) if found == before => None,
                (Found::Nothing, Some(_)) => Some(format!("{path} was deleted")),
                (_, Some(_)) => Some(format!("{path} was changed")),
                (Found::Leaf(_) | Found::Special, None) => Some(format!("{path} was created")),
                (Found::Folder, None) => stranger(root, path, &deleted)
                    .cannot(format_args!("read {path}"))?
                    .map(|other| format!("{path} is to become a file, but holds {}", show(&other))),
                (Found::Nothing, None) => survey
                    .blocker(root, path, &deleted)
                    .cannot(format_args!("read {path}"))?
                    .map(|other| format!("{} is a link or a file, where {path} needs a folder", show(other))),
            };
            survey.conflicts.extend(conflict.map(|why| (path.clone(), why)));
        }
        Ok(survey)
    }

    /// What stands where `path` needs a folder. It notes the folders that must be made.
    fn blocker<'a>(
        &mut self,
        root: &Folder,
        path: &'a TreePath,
        deleted: &impl Fn(&[u8]) -> bool,
    ) -> io::Result<Option<&'a [u8]>> {
        for folder in above(path.as_bytes()) {
            let stat = root.parent(folder)?.map(|(parent, name)| parent.stat(name)).transpose()?.flatten();
            match stat.map(|stat| FileType::from_raw_mode(stat.st_mode)) {
                Some(FileType::Directory) => {}
                Some(_) if !deleted(folder) => return Ok(Some(folder)),
                _ => drop(self.new_folders.insert(folder.to_vec())),
            }
        }
        Ok(None)
    }

    /// The folders to make, each after its parent, if every change fits.
    pub(super) fn new_folders_or_refusal(self) -> Result<Vec<TreePath>> {
        if self.conflicts.is_empty() {
            return self.new_folders.into_iter().map(|path| Ok(TreePath::new(path)?)).collect();
        }
        let more = self.conflicts.len().saturating_sub(MAX_NAMED);
        let mut named: Vec<_> = self.conflicts.into_values().take(MAX_NAMED).collect();
        named.extend((more > 0).then(|| format!("and {more} more")));
        Err(refusal(&named.join("; ")))
    }
}

pub(super) fn refusal(what: &str) -> Error {
    Error::refused(format!("nothing was applied, because the checkout has changed since the run: {what}"))
        .hint("undo that and apply again, or merge by hand from `terrarium diff`")
}

/// What is at `path`. Nothing is, if a link or a file stands above it.
pub(super) fn read_path(root: &Folder, path: &TreePath) -> Result<Found> {
    let parent = root.parent(path.as_bytes());
    let found =
        parent.and_then(|parent| parent.map_or(Ok(Found::Nothing), |(folder, name)| folder.read_entry(name)));
    found.cannot(format_args!("read {path}"))
}

/// Whether every path is as `changes` leave it.
pub(super) fn holds_result(root: &Folder, changes: &[Change]) -> Result<bool> {
    for change in changes {
        if read_path(root, &change.path)?.entry() != change.after {
            return Ok(false);
        }
    }
    Ok(true)
}

fn stranger(root: &Folder, path: &TreePath, known: &impl Fn(&[u8]) -> bool) -> io::Result<Option<Vec<u8>>> {
    let Some((folder, name)) = root.parent(path.as_bytes())? else { return Ok(None) };
    folder.stranger(name, path.as_bytes(), known)
}

fn show(path: &[u8]) -> String {
    TreePath::new(path).map_or_else(|_| path.escape_ascii().to_string(), |path| path.to_string())
}
