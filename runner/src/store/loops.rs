//! Loops: each one's lock, and the journal from which its state is played back.

use std::path::{Path, PathBuf};

use rusqlite::Row;
use terrarium_receipt::{Ending, RunId, VerifiedReceipt};

use super::{Store, runs};
use crate::{
    Error, Result,
    base::files::{self, Durability},
};

/// What the database holds of a loop. Only what its lock signs can be believed.
#[derive(Clone, Debug)]
pub struct StoredLoop {
    pub id: String,
    /// The canonical path that its contract had.
    pub contract: PathBuf,
    pub title: String,
    /// The signed lock.
    pub lock: String,
    /// All that it runs by, whose digest is in the lock.
    pub terms: String,
    /// Once it has ended: why, and the report that was printed.
    pub ended: Option<(Ending, String)>,
}

impl StoredLoop {
    fn from_row(row: &Row<'_>) -> rusqlite::Result<Self> {
        let reason =
            row.get::<_, Option<String>>(5)?.map(|name| Ending::from_name(&name).unwrap_or(Ending::Error));
        Ok(Self {
            id: row.get(0)?,
            contract: files::path(&row.get::<_, Vec<u8>>(1)?).to_owned(),
            title: row.get(2)?,
            lock: row.get(3)?,
            terms: row.get(4)?,
            ended: reason.zip(row.get(6)?),
        })
    }
}

impl Store {
    /// The folder of a loop's own files.
    pub fn loop_folder(&self, id: &str) -> PathBuf {
        self.root.join("loops").join(id)
    }

    /// Stores a new loop, unless another process has added one for its contract since `previous`.
    pub fn add_loop(
        &self,
        new: &StoredLoop,
        tree: terrarium_receipt::Digest,
        previous: Option<&str>,
    ) -> Result<bool> {
        let contract = files::bytes(&new.contract);
        let sql = "INSERT INTO loops (id, contract, title, lock, terms, tree) SELECT ?1, ?2, ?3, ?4, ?5, ?6
                   WHERE ?7 IS (SELECT id FROM loops WHERE contract = ?2 ORDER BY rowid DESC LIMIT 1)";
        let values = (&new.id, contract, &new.title, &new.lock, &new.terms, tree.as_bytes(), previous);
        self.write(Durability::Power, |db| db.execute(sql, values)).map(|added| added == 1)
    }

    fn select_loops(&self, rest: &str, values: impl rusqlite::Params) -> Result<Vec<StoredLoop>> {
        let sql = format!("SELECT id, contract, title, lock, terms, reason, report FROM loops {rest}");
        self.read(|db| db.prepare(&sql)?.query_map(values, StoredLoop::from_row)?.collect())
    }

    /// Every loop, newest first.
    pub fn loops(&self) -> Result<Vec<StoredLoop>> {
        self.select_loops("ORDER BY rowid DESC", [])
    }

    /// The latest loop of the contract at this canonical path.
    pub fn latest_loop(&self, contract: &Path) -> Result<Option<StoredLoop>> {
        Ok(self
            .select_loops("WHERE contract = ? ORDER BY rowid DESC LIMIT 1", [files::bytes(contract)])?
            .pop())
    }

    /// The loop with this id, or the one whose id begins so.
    pub fn find_loop(&self, name: &str) -> Result<StoredLoop> {
        let mut found = self.select_loops("WHERE id >= ?1 AND id < ?1 || '~' LIMIT 2", [name])?;
        let error = || {
            Error::input(format!("{name} does not name one loop")).hint("`terrarium loop list` shows them")
        };
        found.pop().filter(|_| found.is_empty()).ok_or_else(error)
    }

    /// A loop's journal, oldest first.
    pub fn journal(&self, id: &str) -> Result<Vec<String>> {
        let sql = "SELECT entry FROM journal WHERE loop = ? ORDER BY rowid";
        self.read(|db| db.prepare(sql)?.query_map([id], |row| row.get(0))?.collect())
    }

    /// Adds to a loop's journal. With a receipt, it consumes that in the same step, and does
    /// nothing and says `false` if it has been consumed before.
    pub fn append(&self, id: &str, entry: &str, consuming: Option<&VerifiedReceipt>) -> Result<bool> {
        // The next ticket's sync makes this durable too, and if it is lost before that, the receipt is read again.
        self.write(Durability::Process, |db| {
            let is_new = consuming.map_or(Ok(true), |receipt| runs::consume(db, receipt))?;
            Ok(is_new && db.execute("INSERT INTO journal (loop, entry) VALUES (?, ?)", [id, entry])? == 1)
        })
    }

    /// Notes that a loop has ended as `error`, with this `report` and no closing receipt.
    pub fn end_broken_loop(&self, id: &str, report: &str) -> Result<()> {
        let sql = "UPDATE loops SET reason = ?, report = ?, closing = NULL WHERE id = ?";
        self.write(Durability::Power, |db| db.execute(sql, [Ending::Error.as_str(), report, id])).map(drop)
    }

    /// Notes how a loop ended and its closing receipt or, with `None`, that it goes on again.
    pub fn set_loop_end(&self, id: &str, end: Option<(Ending, &str, RunId)>) -> Result<()> {
        let values =
            (end.map(|end| end.0.as_str()), end.map(|end| end.1), end.map(|end| end.2.to_string()), id);
        let sql = "UPDATE loops SET reason = ?, report = ?, closing = ? WHERE id = ?";
        self.write(Durability::Power, |db| db.execute(sql, values)).map(drop)
    }
}
