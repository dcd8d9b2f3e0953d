//! The order of the times of the files that children have changed. Without it, `make` would generate again what a
//! child has, or take a stale file for a fresh one.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

use rustix::fs::CWD;
use terrarium_receipt::{Change, Digest, Tree};

use super::{dates::spread_in_time, sync::set_mtime};
use crate::{
    Context, Result,
    base::files::{self, Stamp},
    content::index::Fence,
};

/// The file in a project's cache from which later runs, such as a loop's gate, learn the order.
const HISTORY: &str = "write-order";
/// A record is the digest of a path with its content, and a time.
const RECORD_BYTES: usize = 48;
const LARGEST_HISTORY: u64 = 4 << 20;

/// When each file was written, by a time of terrarium's own, since a child can set any.
#[derive(Default)]
pub(crate) struct WriteOrder(HashMap<Digest, i128>);

fn key(change: &Change) -> Option<Digest> {
    Some(Digest::of([change.path.as_bytes(), change.after?.digest.as_bytes()].concat()))
}

impl WriteOrder {
    /// `changes` were read from the folder `root`, and every process is dead.
    pub(crate) fn of(changes: &[Change], root: &Path) -> Self {
        let dated = |change: &Change| {
            let stat =
                files::lstat(CWD, files::bytes(&root.join(files::path(change.path.as_bytes())))).ok()?;
            Some((Stamp::of(&stat).mtime, key(change)?))
        };
        let mut files: Vec<_> = changes.iter().filter_map(dated).collect();
        files.sort_by_key(|(mtime, _)| std::cmp::Reverse(*mtime));
        let now = jiff::Timestamp::now().as_nanosecond();
        let written_together = files.chunk_by(|one, other| one.0 == other.0).zip(0..);
        Self(
            written_together
                .flat_map(|(files, age)| files.iter().map(move |(_, key)| (*key, now - age)))
                .collect(),
        )
    }

    /// Adds it to the history in a project's `cache`, which begins again when it has grown large.
    pub(crate) fn remember(&self, cache: &Path) -> io::Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        let record = |(key, time): (&Digest, &i128)| [&key.as_bytes()[..], &time.to_le_bytes()].concat();
        let records: Vec<u8> = self.0.iter().flat_map(record).collect();
        let mut file = File::options().create(true).append(true).open(cache.join(HISTORY))?;
        let length = file.metadata()?.len();
        if length > LARGEST_HISTORY || !length.is_multiple_of(RECORD_BYTES as u64) {
            file.set_len(0)?;
        }
        file.write_all(&records)
    }

    /// Dates the files in which `tree` differs from the user's `checkout`, in the folder `root` that has just been
    /// filled with it.
    ///
    /// Only the order is the children's. The dates begin at `earliest`, so that no old build looks newer, and the last
    /// is past when this returns. Files of which nothing is known come first, and none of them is newer than another.
    pub(super) fn restore(
        &self,
        checkout: &Tree,
        tree: &Tree,
        root: &Path,
        cache: &Path,
        earliest: Fence,
    ) -> Result<()> {
        let changes = checkout.diff(tree);
        let keyed: Vec<_> = changes.iter().filter_map(|change| Some((key(change)?, change))).collect();
        let has_them_all = keyed.iter().all(|(key, _)| self.0.contains_key(key));
        let earlier = if has_them_all { HashMap::new() } else { history(cache) };
        let time_of = |key: &Digest| self.0.get(key).or(earlier.get(key)).copied();
        let mut files: Vec<_> = keyed.iter().map(|(key, change)| (time_of(key), *change)).collect();
        let dated = spread_in_time(&mut files, earliest, 0);
        dated.iter().try_for_each(|(mtime, change)| date(change, root, *mtime))?;
        let latest = dated.last().map_or(earliest.0, |(mtime, _)| *mtime);
        files::wait_until(latest);
        Ok(())
    }
}

fn history(cache: &Path) -> HashMap<Digest, i128> {
    let records = fs::read(cache.join(HISTORY)).unwrap_or_default();
    let read = |record: &[u8; RECORD_BYTES]| {
        Some((Digest::from_bytes(*record.first_chunk()?), i128::from_le_bytes(*record.last_chunk()?)))
    };
    records.as_chunks().0.iter().filter_map(read).collect()
}

fn date(change: &Change, root: &Path, mtime: i128) -> Result<()> {
    let file = root.join(files::path(change.path.as_bytes()));
    match set_mtime(CWD, files::bytes(&file), Some(mtime)) {
        // An overlay's own folder lacks a file that is as the checkout has it.
        Err(rustix::io::Errno::NOENT) => Ok(()),
        dated => dated.at("date", &file),
    }
}
