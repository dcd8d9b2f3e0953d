//! What the database says that each run and each loop holds on to.

use std::path::PathBuf;

use rusqlite::Row;
use terrarium_receipt::{Digest, RunId, TreePath};

use super::super::{Store, runs::parse};
use crate::{Result, base::files};

/// A `current` loop has not ended, or is a gate's, or is its contract's latest and has not met its gate. Any other
/// that has not met its gate is `resumable` too, by its id, unless the parameter says that `force` is given.
const LOOPS: &str = "
    WITH current AS (
        SELECT id FROM loops WHERE reason IS NULL OR id IN (SELECT loop FROM gates)
        OR (reason != 'gate-met' AND rowid IN (SELECT max(rowid) FROM loops GROUP BY contract))),
    resumable AS (SELECT id FROM loops WHERE id IN current OR (reason != 'gate-met' AND NOT ?1)),
    watches AS (
        SELECT id FROM loops WHERE json_valid(terms) AND NOT terms ->> '$.plan.has_worker'
        AND NOT ifnull(terms ->> '$.plan.driven', 0) AND json_array_length(terms, '$.plan.steps') = 0)";

/// A loop's next worker is told what its last few runs printed.
const BRIEFING_RUNS: u32 = 6;
/// A watch goes on from the tree that its last looks saw.
const LOOKS: u32 = 2;
/// The logs of this many of the runs that ended last come before any snapshot.
const FRESH_RUNS: u32 = 10;

pub(super) struct RunHolding {
    pub(super) id: RunId,
    pub(super) source: PathBuf,
    pub(super) is_unsigned: bool,
    /// Whether its trees and changes are needed, by itself or by its loop.
    pub(super) is_needed: bool,
    pub(super) needs_its_receipt: bool,
    pub(super) needs_its_logs: bool,
    /// Whether its changes are in the checkout, or came from there, as those that a watch saw.
    pub(super) is_applied: bool,
    /// The input and output trees, until the run is thinned.
    pub(super) trees: Vec<Digest>,
    /// Both sides of its changes.
    pub(super) changed: Vec<Digest>,
}

impl RunHolding {
    fn from_row(row: &Row<'_>) -> rusqlite::Result<Self> {
        let digests = |at| -> rusqlite::Result<Vec<Digest>> {
            Ok(row.get::<_, Vec<u8>>(at)?.as_chunks().0.iter().copied().map(Digest::from_bytes).collect())
        };
        let is_unsigned: bool = row.get(2)?;
        let (is_of_a_resumable_loop, is_of_a_current_loop): (bool, bool) = (row.get(3)?, row.get(4)?);
        let (is_of_a_watch, is_among_the_last): (bool, bool) = (row.get(8)?, row.get(9)?);
        let is_an_old_look = is_of_a_watch && !is_among_the_last && !is_unsigned;
        Ok(Self {
            id: parse(row, 0)?,
            source: files::path(&row.get::<_, Vec<u8>>(1)?).to_owned(),
            is_unsigned,
            is_needed: is_unsigned || (is_of_a_resumable_loop && !is_an_old_look),
            needs_its_receipt: is_of_a_resumable_loop || row.get(10)?,
            needs_its_logs: is_unsigned || (is_of_a_current_loop && is_among_the_last),
            is_applied: is_an_old_look || row.get(5)?,
            trees: digests(6)?,
            changed: digests(7)?,
        })
    }
}

pub(super) struct LoopHolding {
    /// The snapshot that it was locked on.
    pub(super) tree: Digest,
    pub(super) is_resumable: bool,
    pub(super) backlog: Option<TreePath>,
}

impl Store {
    /// Every run, newest first.
    pub(super) fn run_holdings(&self, force: bool) -> Result<Vec<RunHolding>> {
        let sql = format!(
            "{LOOPS} SELECT id, source, verdict IS NULL, ifnull(parent IN resumable, 0), ifnull(parent IN current, 0),
                applied, trees, changed, ifnull(parent IN watches, 0),
                row_number() OVER (PARTITION BY parent ORDER BY rowid DESC) <= iif(parent IN watches, {LOOKS}, {BRIEFING_RUNS}),
                id IN (SELECT closing FROM loops WHERE id IN resumable AND closing IS NOT NULL)
            FROM runs ORDER BY rowid DESC"
        );
        self.read(|db| db.prepare(&sql)?.query_map([force], RunHolding::from_row)?.collect())
    }

    pub(super) fn loop_holdings(&self, force: bool) -> Result<Vec<LoopHolding>> {
        let sql = format!(
            "{LOOPS} SELECT tree, id IN resumable, iif(json_valid(terms), terms ->> '$.plan.backlog', NULL) FROM loops"
        );
        let from_row = |row: &Row<'_>| {
            Ok(LoopHolding {
                tree: Digest::from_bytes(row.get(0)?),
                is_resumable: row.get(1)?,
                backlog: parse(row, 2).ok(),
            })
        };
        self.read(|db| db.prepare(&sql)?.query_map([force], from_row)?.collect())
    }

    /// The runs that ended last, with the latest first.
    pub(super) fn fresh_runs(&self) -> Result<Vec<RunId>> {
        let sql = "SELECT run FROM events ORDER BY seq DESC LIMIT ?";
        self.read(|db| db.prepare(sql)?.query_map([FRESH_RUNS], |row| parse(row, 0))?.collect())
    }
}
