//! Keeping the store under its size cap.
//!
//! Three things are never dropped without `force`: a receipt, a change set that has not been
//! applied, and whatever a run under way or a loop that can be resumed needs. Of the rest, the newest is kept for as long as it fits.

use std::{
    collections::HashSet,
    fs::{self, File},
    path::{Path, PathBuf},
};

use rusqlite::Row;
use serde::Serialize;
use terrarium_receipt::{Digest, Node, RunId, Tree};

use super::{
    CACHE, OBJECTS, POLICY, Store, WORK,
    runs::{LATE, parse},
};
use crate::{
    Context, Result,
    base::files::{self, Durability},
    content::index::{self, Index},
};

/// The loops that can go on: those that have not ended, a gate's, and each contract's latest unless it
/// met its gate.
const RESUMABLE: &str = "
    WITH resumable AS (
        SELECT id FROM loops WHERE reason IS NULL OR id IN (SELECT loop FROM gates)
        OR (reason != 'gate-met' AND rowid IN (SELECT max(rowid) FROM loops GROUP BY contract)))";

/// What a collection did.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Collected {
    /// The size of the store in bytes, before and after, and the most that it should be.
    pub before: u64,
    pub after: u64,
    #[serde(rename = "maxSize")]
    pub cap: u64,
    /// Runs that lost their logs and their snapshot.
    pub thinned: u64,
    /// Runs that were dropped whole, which only `force` does.
    pub dropped: u64,
    /// Whether a run under way kept the objects from being swept.
    pub busy: bool,
}

/// What one run holds on to.
struct Holding {
    id: RunId,
    source: PathBuf,
    /// Whether all of it is still needed.
    needed: bool,
    applied: bool,
    /// The input and output trees, until the run is thinned.
    trees: Vec<Digest>,
    /// Both sides of its changes.
    changed: Vec<Digest>,
}

impl Holding {
    const QUERY: &str = "
        SELECT id, source, verdict IS NULL OR ifnull(parent IN resumable, 0), applied, trees, changed
        FROM runs ORDER BY rowid DESC";

    fn from_row(row: &Row<'_>) -> rusqlite::Result<Self> {
        let digests = |at| -> rusqlite::Result<Vec<Digest>> {
            Ok(row.get::<_, Vec<u8>>(at)?.as_chunks().0.iter().copied().map(Digest::from_bytes).collect())
        };
        let source = files::path(&row.get::<_, Vec<u8>>(1)?).to_owned();
        Ok(Self {
            id: parse(row, 0)?,
            source,
            needed: row.get(2)?,
            applied: row.get(3)?,
            trees: digests(4)?,
            changed: digests(5)?,
        })
    }
}

/// The objects that are to stay, and the bytes that all that stays comes to.
struct Kept<'a> {
    store: &'a Store,
    objects: HashSet<Digest>,
    /// A file could have the bytes of a manifest, so the trees that are kept whole are listed apart.
    trees: HashSet<Digest>,
    bytes: u64,
}

impl Kept<'_> {
    /// Keeps these, and `extra` bytes, if all of that fits within `room`.
    fn keep(&mut self, trees: &[Digest], blobs: &[Digest], extra: u64, room: u64) -> bool {
        let (mut new_trees, mut new) = (HashSet::new(), blobs.iter().copied().collect::<HashSet<_>>());
        for digest in trees.iter().filter(|digest| !self.trees.contains(digest)) {
            // A tree that cannot be read has been lost already.
            self.store
                .objects
                .tree(*digest)
                .iter()
                .for_each(|tree| self.list(tree, &mut new_trees, &mut new));
        }
        new.retain(|digest| !self.objects.contains(digest));
        let bytes = self.bytes
            + extra
            + new.iter().map(|digest| size(&self.store.objects.path(*digest))).sum::<u64>();
        if bytes <= room {
            self.objects.extend(new);
            self.trees.extend(new_trees);
            self.bytes = bytes;
        }
        bytes <= room
    }

    fn list(&self, tree: &Tree, trees: &mut HashSet<Digest>, objects: &mut HashSet<Digest>) {
        if self.trees.contains(&tree.digest()) || !trees.insert(tree.digest()) {
            return;
        }
        objects.insert(tree.digest());
        for (_, node) in tree.nodes() {
            match node {
                Node::Leaf(entry) => drop(objects.insert(entry.digest)),
                Node::Folder(folder) => self.list(folder, trees, objects),
            }
        }
    }
}

impl Store {
    /// The disk that the store takes, leaving aside the workspaces of runs under way.
    pub(crate) fn size(&self) -> u64 {
        entries(&self.root).filter(|path| !path.ends_with(WORK)).map(|path| size(&path)).sum()
    }

    /// Whether the store has grown past `cap`, and by enough since the last collection to try again.
    pub fn wants_collecting(&self, cap: u64) -> Result<bool> {
        let (measured, grown): (i64, i64) = self.read(|db| {
            db.query_row("SELECT measured, grown FROM size", [], |row| Ok((row.get(0)?, row.get(1)?)))
        })?;
        Ok((measured + grown) as u64 > cap && grown as u64 > cap / 10)
    }

    /// Drops what nothing needs, and then the oldest of what may go until the store is under `cap`.
    pub fn collect(&self, cap: u64, force: bool) -> Result<Collected> {
        let folder = self.root.join(OBJECTS);
        let lock = File::open(&folder).at("open", &folder)?;
        let mut done =
            Collected { before: self.size(), cap, busy: lock.try_lock().is_err(), ..Collected::default() };
        // Going a little lower leaves room for the next runs.
        let room = if done.before > cap { cap / 5 * 4 } else { u64::MAX };
        let runs: Vec<Holding> = self.read(|db| {
            db.prepare(&format!("{RESUMABLE} {}", Holding::QUERY))?
                .query_map([], Holding::from_row)?
                .collect()
        })?;
        let fixed = entries(&self.root).filter(|path| path.is_file()).map(|path| size(&path)).sum();
        let mut kept = Kept { store: self, objects: HashSet::new(), trees: HashSet::new(), bytes: fixed };

        let first_trees = format!("{RESUMABLE} SELECT tree FROM loops WHERE id IN resumable");
        let first_trees: Vec<_> = self.read(|db| {
            db.prepare(&first_trees)?.query_map([], |row| row.get(0).map(Digest::from_bytes))?.collect()
        })?;
        kept.keep(&first_trees, &[], 0, u64::MAX);
        for run in runs.iter().filter(|run| run.needed) {
            kept.keep(&run.trees, &run.changed, size(&self.run_folder(run.id)), u64::MAX);
        }
        let is_essential = |path: &Path| {
            path.ends_with("receipt.json")
                || path.ends_with(POLICY)
                || path.extension().is_some_and(|end| end == LATE)
        };
        let logs = |run: &Holding| entries(&self.run_folder(run.id)).filter(move |path| !is_essential(path));
        let (mut thinned, mut dropped, mut staying) = (Vec::new(), Vec::new(), Vec::new());
        for run in runs.iter().filter(|run| !run.needed) {
            let essential =
                size(&self.run_folder(run.id)).saturating_sub(logs(run).map(|log| size(&log)).sum());
            let unapplied = if run.applied { &[][..] } else { &run.changed };
            let fits = dropped.is_empty()
                && kept.keep(&[], unapplied, essential, if force { room } else { u64::MAX });
            if fits { staying.push(run) } else { dropped.push(run) }
        }
        for run in staying.into_iter().filter(|run| !run.trees.is_empty()) {
            if !(thinned.is_empty()
                && kept.keep(&run.trees, &run.changed, logs(run).map(|log| size(&log)).sum(), room))
            {
                thinned.push(run);
            }
        }

        // The database comes first: if the rest is cut short, the next collection finishes it.
        self.write(Durability::Power, |db| {
            let thin = "UPDATE runs SET trees = x'', changed = iif(applied, x'', changed) WHERE id = ?";
            thinned.iter().try_for_each(|run| db.execute(thin, [run.id.to_string()]).map(drop))?;
            dropped.iter().try_for_each(|run| {
                db.execute("DELETE FROM runs WHERE id = ?", [run.id.to_string()]).map(drop)
            })
        })?;
        let whole = dropped.iter().map(|run| self.run_folder(run.id));
        thinned.iter().flat_map(|run| logs(run)).chain(whole).try_for_each(|path| remove(&path))?;
        if !done.busy {
            self.sweep(&mut kept, room, &runs)?;
        }
        done.thinned = thinned.len() as u64;
        done.dropped = dropped.len() as u64;
        done.after = self.size();
        self.write(Durability::Process, |db| {
            db.execute("UPDATE size SET measured = ?, grown = 0", [done.after as i64])
        })?;
        Ok(done)
    }

    /// Deletes the caches, objects and workspaces that are not kept. No run is under way.
    fn sweep(&self, kept: &mut Kept<'_>, room: u64, runs: &[Holding]) -> Result<()> {
        // A run that could not be signed yet may have its only copy of its work in a kept workspace.
        let unsaved = runs.iter().filter(|run| run.needed && self.scratch(run.id, &run.source).exists());
        let spared: Vec<_> = unsaved.map(|run| self.cache(&run.source)).collect();
        for cache in entries(&self.root.join(CACHE)).filter(|path| path.is_dir()) {
            let room = if spared.contains(&cache) { u64::MAX } else { room };
            // A stat cache vouches that the objects of its tree are in the store.
            let tree =
                index::load::<Index>(&cache.join("index")).map(|index| Digest::from_bytes(index.root.tree));
            if !tree.is_some_and(|tree| kept.keep(&[tree], &[], size(&cache), room)) {
                remove(&cache.join("index"))?;
                if !spared.contains(&cache) {
                    remove(&cache)?;
                }
            }
        }
        let wanted: HashSet<_> = kept.objects.iter().map(|digest| self.objects.path(*digest)).collect();
        for top in entries(&self.root.join(OBJECTS)) {
            let files = if top.is_dir() { entries(&top).collect() } else { vec![top.clone()] };
            files.iter().filter(|path| !wanted.contains(*path)).try_for_each(|path| remove(path))?;
            let _ = fs::remove_dir(top);
        }
        let unreaped: Vec<_> =
            runs.iter().filter(|run| run.needed).map(|run| self.scratch(run.id, &run.source)).collect();
        entries(&self.root.join(WORK))
            .filter(|path| !unreaped.contains(path))
            .try_for_each(|path| remove(&path))
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn size(path: &Path) -> u64 {
    let mut bytes = 0;
    files::visit(path, &mut |stat| bytes += files::disk_use(stat));
    bytes
}

fn remove(path: &Path) -> Result<()> {
    files::remove(path).at("remove", path)
}
