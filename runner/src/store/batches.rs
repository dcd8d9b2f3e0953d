//! Batches: each one's join and tickets. How it came out is not stored, but read from its receipts.

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use terrarium_receipt::{RunResult, Ticket};

use super::{Store, runs::NewRun};
use crate::{Context, Error, Result, base::files::Durability};

#[derive(Clone, Debug)]
pub struct StoredBatch {
    pub id: String,
    pub join: String,
    /// In the order in which the tasks were given.
    pub tickets: Vec<Ticket>,
}

impl Store {
    /// The batch's process holds the sole lock on this folder.
    pub fn batch_folder(&self, id: &str) -> PathBuf {
        self.root.join("batches").join(id)
    }

    pub(crate) fn is_batch_alive(&self, id: &str) -> bool {
        File::open(self.batch_folder(id)).is_ok_and(|folder| folder.try_lock_shared().is_err())
    }

    /// Stores a batch and the ticket of each run, with its source and its task: all, or none.
    pub(crate) fn add_batch(&self, id: &str, join: &str, runs: &[(&RunResult, &Path, &str)]) -> Result<()> {
        let tickets: Vec<_> = runs.iter().map(|(draft, ..)| draft.ticket()).collect();
        let tickets = serde_json::to_string(&tickets).cannot("encode the tickets")?;
        self.write(Durability::Power, |db| {
            for &(draft, source, task) in runs {
                NewRun { draft, source, task, queued: true, key: None }.insert(db)?;
            }
            db.execute("INSERT INTO batches VALUES (?, ?, ?)", [id, join, &tickets]).map(drop)
        })
    }

    /// The batch with this id, or the one whose id begins so.
    pub fn find_batch(&self, name: &str) -> Result<StoredBatch> {
        let sql = "SELECT id, rule, tickets FROM batches WHERE id >= ?1 AND id < ?1 || '~' LIMIT 2";
        let mut found: Vec<(String, String, String)> =
            self.read(|db| db.prepare(sql)?.query_map([name], |row| row.try_into())?.collect())?;
        let (id, join, tickets) = found.pop().filter(|_| found.is_empty()).ok_or_else(|| {
            Error::input(format!("{name} does not name one batch"))
                .hint("`terrarium list --json` shows each run's batch as its `parent`")
        })?;
        let tickets = serde_json::from_str(&tickets).cannot(format_args!("read the tickets of {id}"))?;
        Ok(StoredBatch { id, join, tickets })
    }
}
