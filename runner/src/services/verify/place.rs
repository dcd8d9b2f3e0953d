//! Recognising the place where the store keeps a run's receipt.

use std::path::{self, Path};

use terrarium_receipt::RunId;

use crate::store::Store;

/// The run whose receipt the store keeps at `path`, if `path` is such a place.
///
/// The run is named by the folder as `path` spells it. A link to another run's folder or receipt
/// therefore does not change which run is expected.
pub(super) fn run_stored_at(store: &Store, path: &Path) -> Option<RunId> {
    let path = path::absolute(path).ok()?;
    let folder = path.parent()?;
    let id: RunId = folder.file_name()?.to_str()?.parse().ok()?;
    let has_the_name = path.file_name() == store.receipt_path(id).file_name();
    (has_the_name && is_same_folder(folder, &store.run_folder(id))).then_some(id)
}

fn is_same_folder(one: &Path, other: &Path) -> bool {
    if one == other {
        return true;
    }
    match (one.canonicalize(), other.canonicalize()) {
        (Ok(one), Ok(other)) => one == other,
        _ => false,
    }
}
