//! The feed of finished runs, and how far each subscriber has read it.

use std::{fs::File, io, path::PathBuf};

use jiff::Timestamp;
use rusqlite::Row;
use terrarium_receipt::RunId;

use super::{Store, runs::parse};
use crate::{Context, Error, Result, base::files::Durability};

/// A run has finished. Only its receipt says how.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Event {
    pub seq: i64,
    pub run_id: RunId,
    pub parent: Option<String>,
    pub at: Timestamp,
    pub receipt: PathBuf,
}

impl Store {
    /// The first `most` events after `seq`. It waits for a commit that is under way, so a
    /// [`Watch`](crate::Watch) on the store's root never wakes too early for it.
    pub fn events_after(&self, seq: i64, most: u32) -> Result<Vec<Event>> {
        let event = |row: &Row<'_>| {
            let run_id = parse(row, 1)?;
            let receipt = self.receipt_path(run_id);
            Ok(Event { seq: row.get(0)?, run_id, parent: row.get(2)?, at: parse(row, 3)?, receipt })
        };
        let sql = "SELECT seq, run, parent, at FROM events WHERE seq > ? ORDER BY seq LIMIT ?";
        let events: Vec<_> =
            self.write(Durability::Process, |db| db.prepare(sql)?.query_map((seq, most), event)?.collect())?;
        // An event is committed without a sync. Were one delivered and then lost with the power, its
        // number would go to another run, which the subscriber would pass over.
        if !events.is_empty() {
            let sync = || -> io::Result<()> {
                File::open(self.log_path())?.sync_data()?;
                File::open(&self.root)?.sync_all()
            };
            sync().at("sync", &self.root)?;
        }
        Ok(events)
    }

    /// The last event that `subscriber` has acknowledged, or 0.
    pub fn cursor(&self, subscriber: &str) -> Result<i64> {
        let sql = "SELECT ifnull(max(seq), 0) FROM subscribers WHERE name = ?";
        self.read(|db| db.query_row(sql, [subscriber], |row| row.get(0)))
    }

    /// Moves a subscriber's cursor up to `seq`. It never moves back.
    pub fn acknowledge(&self, subscriber: &str, seq: i64) -> Result<()> {
        let sql = "INSERT INTO subscribers SELECT ?1, ?2 WHERE ?2 <= (SELECT ifnull(max(seq), 0) FROM events)
                   ON CONFLICT (name) DO UPDATE SET seq = max(seq, excluded.seq)";
        match self.write(Durability::Power, |db| db.execute(sql, (subscriber, seq)))? {
            0 => Err(Error::input(format!("there is no event {seq} yet"))
                .hint("acknowledge the `seq` of the last event that you have dealt with")),
            _ => Ok(()),
        }
    }
}
