//! The SQLite file: its schema, its format version, and how it is opened.

use std::{
    fs::File,
    path::{Path, PathBuf},
    sync::PoisonError,
    time::Duration,
};

use rusqlite::{Connection, ErrorCode, OpenFlags, Transaction, TransactionBehavior, config::DbConfig};

use super::Store;
use crate::{
    Context, Error, Result,
    base::{files, log::OrLog, waiting},
};

/// The version of the whole store's format, kept as SQLite's `user_version`.
const FORMAT: u32 = 1;

const REPAIR: &str =
    "store.db is damaged; `terrarium doctor --repair` builds it again, and keeps your key and your work";

const SCHEMA: &str = "
CREATE TABLE runs (
    id          TEXT PRIMARY KEY,
    fingerprint TEXT NOT NULL,
    nonce       TEXT NOT NULL,
    title       TEXT NOT NULL,
    source      BLOB NOT NULL,
    started_at  TEXT NOT NULL,
    parent      TEXT,
    task        TEXT NOT NULL,
    -- Until the run is signed: its result so far, as JSON.
    draft       TEXT,
    -- Copies of what the receipt says, for listing. Nothing is decided on them.
    verdict     TEXT,
    reason      TEXT,
    applied     INTEGER NOT NULL DEFAULT 0,
    -- What `gc` must know, as digests end to end: its trees, and both sides of its changes.
    trees       BLOB NOT NULL,
    changed     BLOB NOT NULL DEFAULT x'',
    -- Whether its batch has yet to start it.
    queued      INTEGER NOT NULL DEFAULT 0,
    -- Whether it was offered to workers, of whom several may have signed a receipt for it.
    remote      INTEGER NOT NULL DEFAULT 0,
    -- With an idempotency key: the digests of that with its project, and of what was asked for.
    key         BLOB,
    terms       BLOB
);
CREATE UNIQUE INDEX keyed ON runs (key) WHERE key IS NOT NULL;
CREATE TABLE batches (id TEXT PRIMARY KEY, rule TEXT NOT NULL, tickets TEXT NOT NULL);
-- No event is ever deleted, so no number is used twice.
CREATE TABLE events (seq INTEGER PRIMARY KEY, run TEXT NOT NULL, parent TEXT, at TEXT NOT NULL);
CREATE TABLE subscribers (name TEXT PRIMARY KEY, seq INTEGER NOT NULL) WITHOUT ROWID;
-- The store's size in bytes at the last `gc`, and roughly what has been added since.
CREATE TABLE size (measured INTEGER NOT NULL, grown INTEGER NOT NULL);
INSERT INTO size VALUES (0, 0);
CREATE INDEX unfinished ON runs (id) WHERE verdict IS NULL;
CREATE TABLE loops (
    id       TEXT PRIMARY KEY,
    contract BLOB NOT NULL,
    title    TEXT NOT NULL,
    lock     TEXT NOT NULL,
    terms    TEXT NOT NULL,
    -- The first snapshot, for `gc`.
    tree     BLOB NOT NULL,
    -- Once it has ended: why, its stop proof as JSON, and the run id of its closing receipt.
    reason   TEXT,
    report   TEXT,
    closing  TEXT
);
CREATE TABLE journal (loop TEXT NOT NULL, entry TEXT NOT NULL);
CREATE INDEX journal_of_loop ON journal (loop);
-- A project whose gate is on. `state` is `armed`, or `locked` with a loop.
CREATE TABLE gates (project BLOB PRIMARY KEY, state TEXT NOT NULL, loop TEXT, proposal TEXT) WITHOUT ROWID;
CREATE TABLE consumed (id TEXT PRIMARY KEY, at TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE approvals (subject BLOB, line TEXT, PRIMARY KEY (subject, line)) WITHOUT ROWID;
";

/// Builds the database under another name, so that one which exists is whole.
pub(super) fn create(path: &Path) -> Result<()> {
    let draft = path.with_extension("db-new");
    remove(&draft)?;
    // The log of a database that was moved away would be played into this one.
    let [logs @ .., _] = files_of(path);
    logs.iter().try_for_each(|log| files::remove(log).at("remove", log))?;
    let connection = Connection::open(&draft)?;
    connection.execute_batch(&format!("BEGIN; {SCHEMA} PRAGMA user_version = {FORMAT}; COMMIT;"))?;
    connection.pragma_update(None, "journal_mode", "WAL")?;
    connection.close().map_err(|(_, error)| error)?;
    let folder = path.parent().unwrap_or(path);
    std::fs::rename(&draft, path).and_then(|()| File::open(folder)?.sync_all()).at("make", path)
}

/// The files that SQLite keeps for the database at `path`, with that one last.
fn files_of(path: &Path) -> [PathBuf; 4] {
    ["-journal", "-wal", "-shm", ""]
        .map(|ending| [path.as_os_str(), ending.as_ref()].join("".as_ref()).into())
}

pub(super) fn remove(path: &Path) -> Result<()> {
    files_of(path).iter().try_for_each(|file| files::remove(file).at("remove", file))
}

/// Puts the closed database `new` in the place of `path`. Gives where the old one now is, if there was one.
pub(super) fn replace(path: &Path, new: &Path) -> Result<Option<PathBuf>> {
    let aside = path.with_extension(format!("db-damaged-{}", jiff::Timestamp::now().as_second()));
    // The old log goes first, as SQLite would play it into the new database.
    for (file, kept) in files_of(path).iter().zip(files_of(&aside)) {
        files::if_there(std::fs::rename(file, kept)).at("move", file)?;
    }
    let folder = path.parent().unwrap_or(path);
    std::fs::rename(new, path).and_then(|()| File::open(folder)?.sync_all()).at("replace", path)?;
    remove(new)?;
    Ok(aside.exists().then_some(aside))
}

/// Whether the database at `path` is undamaged. It is an error if that cannot be told, or if its format is newer.
pub(super) fn is_sound(path: &Path) -> Result<bool> {
    let check = || -> Result<String> {
        Ok(open(path)?.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?)
    };
    match check() {
        Err(error) if error.hint.as_deref() == Some(REPAIR) => Ok(false),
        found => Ok(found? == "ok"),
    }
}

pub(super) fn open(path: &Path) -> Result<Connection> {
    let mut connection = Connection::open_with_flags(
        path,
        OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX,
    )?;
    connection.busy_handler(Some(wait_for_the_lock))?;
    // Each command is a short process. A checkpoint at every exit would cost more than the rest of it.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    match connection.pragma_query_value(None, "user_version", |row| row.get(0))? {
        FORMAT => Ok(connection),
        0 => Err(Error::host(format!("{} is not a terrarium database", path.display())).hint(REPAIR)),
        newer => Err(Error::host(format!(
            "the store {} has format {newer}, from a newer terrarium; this version reads format {FORMAT}",
            path.display()
        ))
        .hint("upgrade terrarium, or set TERRARIUM_HOME to another folder")),
    }
}

/// SQLite calls this while another process has the database, with the number of calls so far. It says whether to try again.
fn wait_for_the_lock(calls: i32) -> bool {
    const PAUSE: Duration = Duration::from_millis(4);
    const LONGEST_WAIT: Duration = Duration::from_secs(120);
    let waited = PAUSE * calls.unsigned_abs();
    if waited == waiting::WORTH_A_NOTICE {
        waiting::notice("waiting for another process that is writing to the store's database");
    }
    std::thread::sleep(PAUSE);
    waited < if waiting::was_signalled() { waiting::PATIENCE } else { LONGEST_WAIT }
}

impl Store {
    pub(super) fn read<T>(&self, query: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        Ok(query(&self.database.lock().unwrap_or_else(PoisonError::into_inner))?)
    }

    /// Runs `change` as one transaction.
    pub(super) fn write<T>(
        &self,
        durability: files::Durability,
        change: impl FnOnce(&Transaction<'_>) -> rusqlite::Result<T>,
    ) -> Result<T> {
        let mut connection = self.database.lock().unwrap_or_else(PoisonError::into_inner);
        let synchronous = if durability == files::Durability::Power { "FULL" } else { "NORMAL" };
        connection.pragma_update(None, "synchronous", synchronous)?;
        // Taking the write lock first is what lets SQLite wait for it, where it would otherwise fail.
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let value = change(&transaction)?;
        transaction.commit()?;
        self.shorten_log(&mut connection);
        Ok(value)
    }

    /// Makes all that has been committed survive a loss of power, and keeps no one waiting meanwhile.
    ///
    /// SQLite holds no lock on its log, so closing another descriptor of it is safe. A log that
    /// has been emptied was synced into the database first.
    pub(crate) fn sync_log(&self) {
        File::open(self.log_path()).and_then(|log| log.sync_data()).or_log("sync the database's log");
        // The folder of a new run is to last as long as its ticket.
        File::open(self.root.join(super::RUNS))
            .and_then(|runs| runs.sync_all())
            .or_log("sync the runs' folder");
    }

    pub(super) fn log_path(&self) -> PathBuf {
        self.root.join("store.db-wal")
    }

    /// Each process that opens the database alone reads the whole write-ahead log, so it is kept short.
    fn shorten_log(&self, connection: &mut Connection) {
        const LONGEST: u64 = 256 << 10;
        if self.log_path().metadata().is_ok_and(|log| log.len() > LONGEST) {
            let _ = connection.busy_timeout(Duration::ZERO);
            connection
                .query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))
                .or_log("shorten the database's log");
            connection.busy_handler(Some(wait_for_the_lock)).or_log("wait for the database again");
        }
    }
}

impl From<rusqlite::Error> for Error {
    fn from(cause: rusqlite::Error) -> Self {
        let error = Self::host(format!("the store's database failed: {cause}"));
        match cause.sqlite_error_code() {
            Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure) => {
                error.hint("the disk may be full or failing; `terrarium gc` shrinks the store, and `terrarium doctor` checks it")
            }
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
                error.hint(REPAIR)
            }
            Some(ErrorCode::CannotOpen) => error.hint(
                "this process may have too few file descriptors, which `ulimit -n` raises; `terrarium doctor` checks the store",
            ),
            Some(ErrorCode::DatabaseBusy) => {
                error.hint("another terrarium has it, and may have been stopped with Ctrl-Z; let that go on, or end it")
            }
            _ => error,
        }
    }
}
