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
    base::{files, log::OrLog},
};

/// The version of the whole store's format, kept as SQLite's `user_version`.
const FORMAT: u32 = 1;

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
    for leftover in
        ["db-new", "db-new-journal", "db-new-wal", "db-new-shm"].map(|end| path.with_extension(end))
    {
        files::remove(&leftover).at("remove", &leftover)?;
    }
    let connection = Connection::open(&draft)?;
    connection.execute_batch(&format!("BEGIN; {SCHEMA} PRAGMA user_version = {FORMAT}; COMMIT;"))?;
    connection.pragma_update(None, "journal_mode", "WAL")?;
    connection.close().map_err(|(_, error)| error)?;
    let folder = path.parent().unwrap_or(path);
    std::fs::rename(&draft, path).and_then(|()| File::open(folder)?.sync_all()).at("make", path)
}

pub(super) fn open(path: &Path) -> Result<Connection> {
    let connection = Connection::open_with_flags(
        path,
        OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX,
    )?;
    connection.busy_timeout(Duration::from_secs(120))?;
    // Each command is a short process. A checkpoint at every exit would cost more than the rest of it.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    match connection.pragma_query_value(None, "user_version", |row| row.get(0))? {
        FORMAT => Ok(connection),
        0 => Err(Error::host(format!("{} is not a terrarium database", path.display()))
            .hint("move it away, or set TERRARIUM_HOME to another folder")),
        newer => Err(Error::host(format!(
            "the store {} has format {newer}, from a newer terrarium; this version reads format {FORMAT}",
            path.display()
        ))
        .hint("upgrade terrarium, or set TERRARIUM_HOME to another folder")),
    }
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
        self.shorten_log(&connection);
        Ok(value)
    }

    /// Makes all that has been committed survive a loss of power, and keeps no one waiting meanwhile.
    ///
    /// SQLite holds no lock on its log, so closing another descriptor of it is safe. A log that
    /// has been emptied was synced into the database first.
    pub(crate) fn sync_log(&self) {
        File::open(self.log_path()).and_then(|log| log.sync_data()).or_log("sync the database's log");
    }

    pub(super) fn log_path(&self) -> PathBuf {
        self.root.join("store.db-wal")
    }

    /// Each process that opens the database alone reads the whole write-ahead log, so it is kept short.
    fn shorten_log(&self, connection: &Connection) {
        const LONGEST: u64 = 256 << 10;
        if self.log_path().metadata().is_ok_and(|log| log.len() > LONGEST) {
            let _ = connection.busy_timeout(Duration::ZERO);
            connection
                .query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))
                .or_log("shorten the database's log");
            connection.busy_timeout(Duration::from_secs(120)).or_log("restore the database's timeout");
        }
    }
}

impl From<rusqlite::Error> for Error {
    fn from(cause: rusqlite::Error) -> Self {
        let error = Self::host(format!("the store's database failed: {cause}"));
        match cause.sqlite_error_code() {
            Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure) => {
                error.hint("the disk may be full; `terrarium gc` shrinks the store")
            }
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
                error.hint("store.db is damaged; the receipts under runs/ still verify with `--key`")
            }
            _ => error,
        }
    }
}
