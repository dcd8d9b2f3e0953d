//! Many receipts at once.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{Verification, Verifier};
use crate::{Context, Error, ErrorKind, Result, base::parallel};

/// So many receipts share one prepared look-up of their tickets, and one thread.
const BATCH: usize = 32;

/// The files in `paths`, with each folder replaced by the `.json` files below it, in byte order.
pub fn receipts_in(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for path in paths {
        let before = found.len();
        if path.is_dir() {
            below(path, &mut found).map_err(|error| error.blame(ErrorKind::Input))?;
        } else {
            found.push(path.clone());
        }
        if found.len() == before {
            return Err(Error::input(format!("there is no receipt in {}", path.display()))
                .hint("a folder is searched for files whose names end in .json"));
        }
    }
    Ok(found)
}

fn below(folder: &Path, found: &mut Vec<PathBuf>) -> Result<()> {
    let list = fs::read_dir(folder).and_then(|list| {
        list.map(|entry| entry.and_then(|entry| Ok((entry.file_name(), entry.file_type()?.is_dir()))))
            .collect()
    });
    let mut list: Vec<_> = list.at("read", folder)?;
    list.sort_unstable();
    for (name, is_folder) in list {
        let path = folder.join(name);
        if is_folder {
            below(&path, found)?;
        } else if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")) {
            found.push(path);
        }
    }
    Ok(())
}

impl Verifier<'_> {
    /// Verifies each of `paths`, and answers in their order.
    pub fn files(&self, paths: &[PathBuf]) -> Result<Vec<Verification>> {
        // Proofs would compete for the machine, and of two copies the first must be the one consumed.
        let at_once = paths.len() > BATCH && self.rerun.is_none() && !self.consume;
        let batch =
            |paths: &[PathBuf]| self.judge_all(paths.iter().map(|path| self.open_file(path)).collect(), None);
        let batches = parallel::spread(at_once, || parallel::map(paths.chunks(BATCH).collect(), batch))?;
        Ok(batches.into_iter().flatten().collect())
    }
}
