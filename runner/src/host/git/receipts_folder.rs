//! The folder, at the top of a repository, in which a branch carries its receipts. It is no part of any tree.

use std::path::Path;

use terrarium_receipt::{RunId, TreePath};

use super::Repository;
use crate::{Result, base::files};

pub(crate) const RECEIPTS_FOLDER: &str = ".terrarium/receipts";

/// [`RECEIPTS_FOLDER`] as a path of a tree.
pub(crate) fn receipts_folder() -> Result<TreePath> {
    Ok(TreePath::new(RECEIPTS_FOLDER)?)
}

/// The same, unless the canonical `source` lies below the top of its repository.
pub(crate) fn receipts_folder_in(source: &Path) -> Result<Option<TreePath>> {
    let is_lower = Repository::around(source).is_some_and(|repository| repository.top != source);
    if is_lower { Ok(None) } else { receipts_folder().map(Some) }
}

/// Where a branch carries the receipt of a run, from the top of its repository.
pub(crate) fn receipt_place(id: RunId) -> Result<TreePath> {
    Ok(TreePath::new(format!("{RECEIPTS_FOLDER}/{id}.json"))?)
}

/// The run whose [`receipt_place`] is `path`.
///
/// There is one spelling of each name, so that the history shows whether a run's receipt has been used.
pub(crate) fn run_named_by(path: &TreePath) -> Option<RunId> {
    let name = files::path(path.as_bytes()).file_stem()?.to_str()?;
    name.parse().ok().filter(|id| receipt_place(*id).is_ok_and(|place| place == *path))
}
