//! Building the database again, from what can be read of the old one and from the runs' folders.

use std::{
    fmt, fs,
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use rusqlite::{Connection, OpenFlags, params_from_iter, types::Value};
use serde::{Serialize, de::IgnoredAny};
use terrarium_policies::Host;
use terrarium_receipt::{Authentic, Expect, MAX_RECEIPT_BYTES, RunId, RunResult};

use super::{
    DATABASE, NewRun, OBJECTS, RECEIPT, RUNS, SIGNING_KEY, SOURCE, Store, database,
    runs::{ALL_UNTIL, ORDER, PROGRESS},
};
use crate::{
    Context, Error, Result,
    base::files::{self, Durability},
    content::pins::SWEEPER,
};

const DRAFT: &str = "store.db-repair";
/// An empty file in the folder of a run that a repair could not list.
const LEFT_OUT: &str = "left-out";
const CONSUMED: &str = "consumed";
const TABLES: [&str; 9] =
    ["runs", "batches", "events", "subscribers", "loops", "journal", "gates", "approvals", CONSUMED];

/// What a repair did.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Repaired {
    /// Whether the database was damaged or missing. If not, nothing was changed.
    pub was_needed: bool,
    /// Where the damaged database now is.
    pub set_aside: Option<PathBuf>,
    /// The tables that could not be read whole.
    pub lost: Vec<&'static str>,
    /// How many runs were listed again from their folders.
    pub relisted: u64,
    /// The runs whose receipts no trusted key has signed, or whose progress cannot be read. Their folders stay.
    pub left_out: Vec<RunId>,
    /// Whether every receipt that was signed until now counts as consumed, since it is no longer known which ones were.
    pub all_consumed: bool,
}

impl fmt::Display for Repaired {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.was_needed {
            write!(
                f,
                "store.db was repaired; runs that were listed again from their folders: {}",
                self.relisted
            )?;
        } else {
            write!(f, "store.db is sound, and was left as it is")?;
        }
        if !self.left_out.is_empty() {
            write!(
                f,
                "; runs that were left out, as no trusted key signed them or they cannot be read: {}",
                self.left_out.len()
            )?;
        }
        let has_lost = |table: &str| self.lost.contains(&table);
        if has_lost("loops") || has_lost("journal") {
            write!(f, "; loops may have to begin again, though their receipts can be applied")?;
        }
        if has_lost("approvals") || has_lost("gates") {
            write!(f, "; approvals and gates must be set again")?;
        }
        if self.all_consumed {
            write!(
                f,
                "; it is not known which receipts were consumed, so all that were signed until now count as consumed"
            )?;
        }
        self.set_aside.iter().try_for_each(|old| write!(f, "; the old one is {}", old.display()))
    }
}

/// Whether `root` is a store that has signed anything, whatever has become of its database.
pub(super) fn has_been_used(root: &Path) -> bool {
    let has_runs = || fs::read_dir(root.join(RUNS)).is_ok_and(|mut runs| runs.next().is_some());
    root.join(OBJECTS).is_dir() && (root.join(SIGNING_KEY).exists() || has_runs())
}

/// Whether a run's `folder` has its receipt or its progress, or may have.
pub(super) fn holds_a_run(folder: &Path) -> bool {
    [RECEIPT, PROGRESS].iter().any(|name| folder.join(name).try_exists().unwrap_or(true))
}

impl Store {
    /// Builds the database again if it is damaged or missing. No key, receipt or stored file is touched.
    pub fn repair(host: &Host) -> Result<Repaired> {
        let root = Self::locate(host)?;
        let path = root.join(DATABASE);
        if !path.exists() && !has_been_used(&root) {
            return Ok(Repaired::default());
        }
        let _lock = Self::lock(&root)?;
        super::one_host::require(&root)?;
        let _no_sweep =
            files::if_there(files::lock_shared(&root.join(OBJECTS), SWEEPER)).at("lock", &root)?;
        if path.try_exists().at("open", &path)? && database::is_sound(&path)? {
            return Self::at(&root)?.repair_in_place(host);
        }
        refuse_live_runs(&root)?;

        let draft = root.join(DRAFT);
        database::remove(&draft)?;
        database::create(&draft)?;
        let store = Self::with_database(&root, DRAFT)?;
        let mut done = Repaired { was_needed: true, ..Repaired::default() };
        done.lost = store.copy_what_can_be_read(&path)?;
        store.relist_runs(host, &mut done, || Ok(()))?;
        done.all_consumed = done.lost.contains(&CONSUMED);
        store.finish_repair(&done)?;
        drop(store);
        done.set_aside = database::replace(&path, &draft)?;
        Ok(done)
    }

    /// SQLite drops a damaged log without a word, and with it the newest rows. Only the runs' folders show that.
    fn repair_in_place(&self, host: &Host) -> Result<Repaired> {
        let mut done = Repaired::default();
        if !self.unlisted_runs()?.is_empty() {
            refuse_live_runs(&self.root)?;
        }
        // This comes before each row, as a repair that is cut short may leave no other sign of the loss.
        let distrust = || self.write(Durability::Power, |db| consume_all_until_now(db));
        self.relist_runs(host, &mut done, distrust)?;
        if done.relisted > 0 {
            done.was_needed = true;
            done.all_consumed = true;
            self.finish_repair(&done)?;
        }
        Ok(done)
    }

    /// The runs that have a receipt or unsaved work, and that the database does not list, oldest first.
    pub(super) fn unlisted_runs(&self) -> Result<Vec<RunId>> {
        let folder = self.root.join(RUNS);
        let names =
            fs::read_dir(&folder).and_then(Iterator::collect::<Result<Vec<_>, _>>).at("read", &folder)?;
        let mut ids: Vec<RunId> =
            names.iter().filter_map(|it| it.file_name().to_str()?.parse().ok()).collect();
        ids.sort();
        ids.retain(|id| holds_a_run(&self.run_folder(*id)));
        let tickets = self.tickets(ids.iter().copied())?;
        Ok(ids.into_iter().zip(tickets).filter(|(_, ticket)| ticket.is_none()).map(|(id, _)| id).collect())
    }

    /// The unlisted runs that a repair has tried to list, and could not.
    pub(super) fn runs_left_out(&self) -> Result<Vec<RunId>> {
        let mut ids = self.unlisted_runs()?;
        ids.retain(|id| self.run_folder(*id).join(LEFT_OUT).exists());
        Ok(ids)
    }

    /// Gives the tables of the database at `old` that could not be copied whole.
    fn copy_what_can_be_read(&self, old: &Path) -> Result<Vec<&'static str>> {
        let old = Connection::open_with_flags(old, OpenFlags::SQLITE_OPEN_READ_ONLY).ok();
        self.write(Durability::Process, |new| {
            let is_lost = |table: &&str| old.as_ref().is_none_or(|old| copy_table(table, old, new).is_err());
            Ok(TABLES.into_iter().filter(is_lost).collect())
        })
    }

    fn relist_runs(
        &self,
        host: &Host,
        done: &mut Repaired,
        before_a_row: impl Fn() -> Result<()>,
    ) -> Result<()> {
        let (trusted, with_workers) = (self.trusted_keys(host)?, self.answering_keys(host)?);
        for id in self.unlisted_runs()? {
            let read = |name: &str| {
                let path = self.run_folder(id).join(name);
                files::if_there(files::read_bounded(&path, MAX_RECEIPT_BYTES)).at("read", &path)
            };
            let mark = self.run_folder(id).join(LEFT_OUT);
            let mut leave_out = || {
                done.left_out.push(id);
                fs::write(&mark, "").at("write", &mark)
            };
            files::remove(&mark).at("remove", &mark)?;
            let source = read(SOURCE)?.unwrap_or_default();
            let source = files::path(&source);
            if let Some(receipt) = read(RECEIPT)? {
                let mut of_this_run = Expect::default();
                of_this_run.run_id = Some(id.to_string());
                // A worker's key is believed only for the answer to an order of this store.
                of_this_run.ticket = read(ORDER)?.and_then(|ticket| serde_json::from_slice(&ticket).ok());
                let keys = if of_this_run.ticket.is_some() { &with_workers } else { &trusted };
                match Authentic::open(&receipt, keys).map(|it| it.correlate(&of_this_run).verified()) {
                    Ok(Ok(receipt)) => {
                        before_a_row()?;
                        self.add_imported_run(receipt.result(), source, "")?;
                        of_this_run.ticket.iter().try_for_each(|ticket| self.mark_remote(ticket))?;
                    }
                    _ => {
                        leave_out()?;
                        continue;
                    }
                }
            } else if let Some(draft) = read(PROGRESS)?.as_deref().and_then(first_result) {
                before_a_row()?;
                // It is signed as orphaned, with its work, like any run whose runner has died.
                self.begin_run(&NewRun { draft: &draft, source, task: "", queued: false, key: None })?;
            } else {
                leave_out()?;
                continue;
            }
            done.relisted += 1;
        }
        Ok(())
    }

    /// Leaves the database whole in its one file.
    fn finish_repair(&self, done: &Repaired) -> Result<()> {
        self.write(Durability::Power, |db| {
            // The events' numbers begin again, and a subscriber's old place would lie beyond them.
            if done.lost.contains(&"events") {
                db.execute("DELETE FROM subscribers", [])?;
            }
            if done.all_consumed {
                // Version 0.1.0 knows only these rows. A loop's own journal says which of its runs it has consumed.
                let sql = "INSERT OR IGNORE INTO consumed SELECT id, ? FROM runs
                           WHERE verdict IS NOT NULL AND NOT ifnull(parent IN (SELECT id FROM loops), 0)";
                db.execute(sql, [Timestamp::now().to_string()])?;
                consume_all_until_now(db)?;
            }
            Ok(())
        })?;
        self.read(|db| db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(())))
    }
}

fn consume_all_until_now(db: &Connection) -> rusqlite::Result<()> {
    let now = Timestamp::now().to_string();
    db.execute("INSERT OR REPLACE INTO consumed VALUES (?, ?)", [ALL_UNTIL, &now]).map(drop)
}

/// A live runner would go on writing to the old database.
fn refuse_live_runs(root: &Path) -> Result<()> {
    let folders =
        [RUNS, "loops"].into_iter().flat_map(|name| fs::read_dir(root.join(name))).flatten().flatten();
    for folder in folders {
        if fs::File::open(folder.path()).is_ok_and(|folder| folder.try_lock().is_err()) {
            let error = Error::host(format!(
                "store.db cannot be built again while {} is under way",
                folder.file_name().display()
            ));
            return Err(error.hint("let it end, or stop its process; its work is kept"));
        }
    }
    Ok(())
}

/// Copies the rows of `table` in their order, up to the first that cannot be read.
fn copy_table(table: &str, old: &Connection, new: &Connection) -> rusqlite::Result<()> {
    let mut select = old.prepare(&format!("SELECT * FROM {table} NOT INDEXED"))?;
    let columns = select.column_count();
    let mut insert =
        new.prepare(&format!("INSERT INTO {table} VALUES ({})", vec!["?"; columns].join(", ")))?;
    let mut rows = select.query([])?;
    while let Some(row) = rows.next()? {
        let values: Vec<Value> = (0..columns).map(|at| row.get(at)).collect::<Result<_, _>>()?;
        insert.execute(params_from_iter(values))?;
    }
    Ok(())
}

/// The result in the first whole line of a run's progress file.
fn first_result(progress: &[u8]) -> Option<RunResult> {
    let read = |line| serde_json::from_slice::<(RunResult, IgnoredAny)>(line).ok();
    progress.split(|byte| *byte == b'\n').find_map(read).map(|(result, _)| result)
}
