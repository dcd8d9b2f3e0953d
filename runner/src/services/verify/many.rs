//! Finding and verifying many receipts at once.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{Verification, Verifier};
use crate::{Context, Error, ErrorKind, Result, base::parallel};

/// The number of receipts that share one thread, and one prepared query for their tickets.
const BATCH: usize = 32;

/// The files in `paths`, with each folder replaced by the `.json` files below it, in byte order.
pub fn receipts_in(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut receipts = Vec::new();
    for path in paths {
        if !path.is_dir() {
            receipts.push(path.clone());
            continue;
        }
        let found = json_files_below(path).map_err(|error| error.blame(ErrorKind::Input))?;
        if found.is_empty() {
            return Err(Error::input(format!("there is no receipt in {}", path.display()))
                .hint("a folder is searched for files whose names end in .json"));
        }
        receipts.extend(found);
    }
    Ok(receipts)
}

/// Searches `folder` and the folders below it. A link to a folder is not followed.
fn json_files_below(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut entries = Vec::new();
    for entry in fs::read_dir(folder).at("read", folder)? {
        let entry = entry.at("read", folder)?;
        let is_folder = entry.file_type().at("read", folder)?.is_dir();
        entries.push((entry.file_name(), is_folder));
    }
    entries.sort_unstable();

    let mut found = Vec::new();
    for (name, is_folder) in entries {
        let path = folder.join(name);
        if is_folder {
            found.extend(json_files_below(&path)?);
        } else if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")) {
            found.push(path);
        }
    }
    Ok(found)
}

impl Verifier<'_> {
    /// Verifies each of `paths` as [`file`](Self::file) does, and returns the results in the same order.
    pub fn files(&self, paths: &[PathBuf]) -> Result<Vec<Verification>> {
        // Proofs that ran in parallel would compete for the machine. And when receipts are consumed,
        // the first of two copies must be the one that is accepted.
        let in_parallel = paths.len() > BATCH && self.rerun.is_none() && !self.consume;
        let verify_batch = |batch: &[PathBuf]| {
            let opened = batch.iter().map(|path| self.open_file(path)).collect();
            self.judge_all(opened)
        };
        let batches = paths.chunks(BATCH).collect();
        let verified = parallel::spread(in_parallel, || parallel::map(batches, verify_batch))?;
        Ok(verified.into_iter().flatten().collect())
    }
}
