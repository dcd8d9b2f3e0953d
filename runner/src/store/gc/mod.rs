//! Keeping the store under its size cap.
//!
//! Without `force`, these are never dropped: a receipt, a change set that has not been applied, the latest logs, and
//! whatever a live process or a loop that can be resumed needs. Of the rest, the newest is kept for as long as it fits.

mod holdings;
mod kept;
mod sweep;

use std::{
    collections::HashSet,
    fs::{self, File},
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use holdings::RunHolding;
use kept::{Kept, Wanted};
use serde::Serialize;
use sweep::Sweep;
use terrarium_policies::Host;
use terrarium_receipt::RunId;

use super::{
    OBJECTS, PINS, POLICY, RECEIPT, SOURCE, Store, WORK,
    runs::{LATE, ORDER},
};
use crate::{
    Context, Result,
    base::{
        config::Config,
        files::{self, Durability},
        waiting,
    },
    content::pins::Pinned,
};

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
    /// Whether another process kept the objects from being swept.
    pub busy: bool,
}

/// What each run is to lose.
#[derive(Default)]
struct Losses<'a> {
    logs: Vec<&'a RunHolding>,
    trees: Vec<&'a RunHolding>,
    everything: Vec<&'a RunHolding>,
}

/// The sizes that a collection works to.
#[derive(Clone, Copy)]
struct Bounds {
    cap: u64,
    /// What all that may be dropped must fit in, with all that may not.
    room: u64,
    force: bool,
}

impl Store {
    /// The disk that the store takes, leaving aside the workspaces of runs under way.
    pub(crate) fn size(&self) -> u64 {
        entries(&self.root).iter().flatten().filter(|path| !path.ends_with(WORK)).map(|path| size(path)).sum()
    }

    /// Whether the store has grown past `cap`, and by enough since the last collection to try again.
    pub fn wants_collecting(&self, cap: u64) -> Result<bool> {
        let (measured, grown): (i64, i64) = self.read(|db| {
            db.query_row("SELECT measured, grown FROM size", [], |row| Ok((row.get(0)?, row.get(1)?)))
        })?;
        Ok((measured + grown) as u64 > cap && grown as u64 > cap / 10)
    }

    /// Collects if the store has outgrown the user's cap. A failure stops nothing, and has only a notice.
    pub fn collect_when_needed(&self, host: &Host) {
        let collect = || {
            let cap = Config::load(host)?.store_cap()?;
            self.wants_collecting(cap)?.then(|| self.collect(cap, false)).transpose()
        };
        if let Err(error) = collect() {
            waiting::notice(&format!("the store could not be shrunk: {error}"));
        }
    }

    /// Drops what nothing needs, and then the oldest of what may go until the store is under `cap`.
    pub fn collect(&self, cap: u64, force: bool) -> Result<Collected> {
        let before = self.size();
        // Going a little lower leaves room for the next runs.
        let bounds = Bounds { cap, room: if before > cap { cap / 5 * 4 } else { u64::MAX }, force };
        let lock = self.lock_for_a_sweep()?;
        // A run is in the database before its pin goes, so the pins are read first.
        let pins = self.root.join(PINS);
        let pinned = lock.as_ref().map(|_| Pinned::read(&pins).at("read", &pins)).transpose()?;
        let runs = self.run_holdings(force)?;

        let mut kept = self.keep_what_is_needed(pinned.as_ref(), &runs, force)?;
        let losses = self.share_out(&mut kept, &runs, bounds)?;
        self.take_from_the_runs(&losses)?;
        let left_out = if force && pinned.is_some() { self.runs_left_out()? } else { Vec::new() };
        left_out.iter().try_for_each(|id| remove(&self.run_folder(*id)))?;
        if let Some(pinned) = &pinned
            && self.lists_every_run()?
        {
            Sweep { store: self, pinned, runs: &runs }.run(&mut kept, bounds.room)?;
        }
        drop(lock);

        let after = self.size();
        // What could not be swept is tried again after the next run.
        let sql = "UPDATE size SET measured = ?1 - iif(?2, grown, 0), grown = iif(?2, grown, 0)";
        let busy = pinned.is_none();
        self.write(Durability::Process, |db| db.execute(sql, (after as i64, busy)))?;
        let thinned: HashSet<_> = losses.logs.iter().chain(&losses.trees).map(|run| run.id).collect();
        Ok(Collected {
            before,
            after,
            cap,
            thinned: thinned.len() as u64,
            dropped: (losses.everything.len() + left_out.len()) as u64,
            busy,
        })
    }

    /// Says if it does not, as a sweep would then take the work of the others.
    fn lists_every_run(&self) -> Result<bool> {
        let unlisted = self.unlisted_runs()?;
        if let Some(first) = unlisted.first() {
            waiting::notice(&format!(
                "no stored file was swept, as store.db does not list {}; `terrarium doctor --repair` lists such runs, and `gc --force` then drops those that it left out",
                self.run_folder(*first).display()
            ));
        }
        Ok(unlisted.is_empty())
    }

    /// The only lock on the objects, unless another process holds them for more than a moment.
    fn lock_for_a_sweep(&self) -> Result<Option<File>> {
        const TRIES: u32 = 100;
        let folder = self.root.join(OBJECTS);
        let lock = File::open(&folder).at("open", &folder)?;
        for _ in 0..TRIES {
            if lock.try_lock().is_ok() {
                return Ok(Some(lock));
            }
            thread::sleep(Duration::from_millis(5));
        }
        Ok(None)
    }

    fn keep_what_is_needed(
        &self,
        pinned: Option<&Pinned>,
        runs: &[RunHolding],
        force: bool,
    ) -> Result<Kept<'_>> {
        let own_files =
            entries(&self.root)?.iter().filter(|path| path.is_file()).map(|path| size(path)).sum();
        let mut kept = Kept::new(&self.objects, own_files);
        if let Some(Pinned { trees, objects, .. }) = pinned {
            kept.keep(&Wanted { trees, blobs: objects, other_bytes: 0 })?;
        }
        for run in runs.iter().filter(|run| run.is_needed) {
            kept.keep(&Wanted {
                trees: &run.trees,
                blobs: &run.changed,
                other_bytes: self.size_without_logs(run)?,
            })?;
        }
        for held in self.loop_holdings(force)? {
            if held.is_resumable {
                kept.keep(&Wanted { trees: &[held.tree], ..Wanted::default() })?;
            } else if !force {
                // With this, its journal can still be played back.
                kept.keep_outline(held.tree, held.backlog.as_ref().map_or(b"", |path| path.as_bytes()))?;
            }
        }
        Ok(kept)
    }

    /// Gives the room that is left to receipts and unapplied changes, then to fresh logs, and then to the newest runs.
    fn share_out<'a>(
        &self,
        kept: &mut Kept<'_>,
        runs: &'a [RunHolding],
        bounds: Bounds,
    ) -> Result<Losses<'a>> {
        let mut losses = Losses::default();
        let mut staying = Vec::new();
        for run in runs {
            let unapplied = if run.is_applied { &[][..] } else { &run.changed };
            let essentials =
                Wanted { trees: &[], blobs: unapplied, other_bytes: self.size_without_logs(run)? };
            let room = if bounds.force && !run.needs_its_receipt { bounds.room } else { u64::MAX };
            // Once one is dropped, so is every older one.
            let may_stay = run.needs_its_receipt || losses.everything.is_empty();
            if run.is_needed || (may_stay && kept.keep_within(&essentials, room)?) {
                staying.push(run);
            } else {
                losses.everything.push(run);
            }
        }
        let mut with_logs =
            if bounds.force { HashSet::new() } else { self.runs_with_fresh_logs(bounds.cap)? };
        with_logs.extend(runs.iter().filter(|run| run.needs_its_logs).map(|run| run.id));
        for id in &with_logs {
            kept.keep(&Wanted { other_bytes: self.size_of_logs(*id)?, ..Wanted::default() })?;
        }

        let mut is_full = false;
        for run in staying {
            let logs = if with_logs.contains(&run.id) { 0 } else { self.size_of_logs(run.id)? };
            let has_trees_to_lose = !run.is_needed && !run.trees.is_empty();
            if logs == 0 && !has_trees_to_lose {
                continue;
            }
            let blobs = if has_trees_to_lose { &run.changed[..] } else { &[] };
            let wanted = Wanted { trees: &run.trees, blobs, other_bytes: logs };
            is_full = is_full || !kept.keep_within(&wanted, bounds.room)?;
            if is_full && !with_logs.contains(&run.id) {
                losses.logs.push(run);
            }
            if is_full && has_trees_to_lose {
                losses.trees.push(run);
            }
        }
        Ok(losses)
    }

    /// The latest run that printed anything, and those before it whose logs fit with its in a fifth of `cap`.
    fn runs_with_fresh_logs(&self, cap: u64) -> Result<HashSet<RunId>> {
        let (mut fresh, mut bytes) = (HashSet::new(), 0);
        for id in self.fresh_runs()? {
            let own = self.size_of_logs(id)?;
            if bytes > 0 && bytes + own > cap / 5 {
                break;
            }
            bytes += own;
            fresh.insert(id);
        }
        Ok(fresh)
    }

    /// If this is cut short, the next collection finishes it.
    fn take_from_the_runs(&self, losses: &Losses<'_>) -> Result<()> {
        // A receipt that outlived its row would look like a run that the database has lost.
        losses.everything.iter().try_for_each(|run| remove(&self.receipt_path(run.id)))?;
        self.write(Durability::Power, |db| {
            let thin = "UPDATE runs SET trees = x'', changed = iif(applied, x'', changed) WHERE id = ?";
            for (sql, runs) in [(thin, &losses.trees), ("DELETE FROM runs WHERE id = ?", &losses.everything)]
            {
                runs.iter().try_for_each(|run| db.execute(sql, [run.id.to_string()]).map(drop))?;
            }
            Ok(())
        })?;
        for run in &losses.logs {
            self.logs_of(run.id)?.iter().try_for_each(|log| remove(log))?;
        }
        losses.everything.iter().try_for_each(|run| remove(&self.run_folder(run.id)))
    }

    fn logs_of(&self, id: RunId) -> Result<Vec<PathBuf>> {
        let is_essential = |path: &PathBuf| {
            [RECEIPT, POLICY, SOURCE, ORDER].iter().any(|name| path.ends_with(name))
                || path.extension().is_some_and(|end| end == LATE)
        };
        Ok(entries(&self.run_folder(id))?.into_iter().filter(|path| !is_essential(path)).collect())
    }

    fn size_of_logs(&self, id: RunId) -> Result<u64> {
        Ok(self.logs_of(id)?.iter().map(|log| size(log)).sum())
    }

    fn size_without_logs(&self, run: &RunHolding) -> Result<u64> {
        Ok(size(&self.run_folder(run.id)).saturating_sub(self.size_of_logs(run.id)?))
    }
}

/// What `folder` holds. One that is not there holds nothing.
fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let list = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    Ok(files::if_there(list).at("read", folder)?.unwrap_or_default())
}

fn size(path: &Path) -> u64 {
    let mut bytes = 0;
    files::visit(path, &mut |stat| bytes += files::disk_use(stat));
    bytes
}

fn remove(path: &Path) -> Result<()> {
    files::remove(path).at("remove", path)
}
