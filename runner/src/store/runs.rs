//! The table of runs: each one's ticket, and whether it has ended.

use std::{
    path::{Path, PathBuf},
    str::FromStr,
};

use jiff::Timestamp;
use rusqlite::{OptionalExtension, Row, params, types::Type};
use terrarium_receipt::{Digest, Reason, RunId, RunResult, Ticket, Verdict, VerifiedReceipt};

use super::Store;
use crate::{
    Context, Error, Result,
    base::{
        files::{self, Durability},
        log::OrLog,
    },
};

/// The ending of a late receipt. It is not `json`, so that `verify` of the folder passes over it.
pub(super) const LATE: &str = "receipt";
/// The file in which a run that has not been signed notes how far it has come.
pub(super) const PROGRESS: &str = "progress";
/// In place of a run id among the consumed, this stands for every receipt that was signed before its time.
pub(super) const ALL_UNTIL: &str = "*";
/// The file with the ticket of a run that was offered to workers.
pub(super) const ORDER: &str = "order";
const COLUMNS: &str =
    "id, fingerprint, nonce, title, source, started_at, parent, verdict, reason, applied, queued";

/// What the database holds of a run. Only the ticket is an authority; the rest is for finding it.
#[derive(Clone, Debug)]
pub struct StoredRun {
    pub ticket: Ticket,
    pub title: String,
    pub source: PathBuf,
    pub started_at: Timestamp,
    pub parent: Option<String>,
    /// `None` until it has ended.
    pub verdict: Option<Verdict>,
    pub reason: Option<Reason>,
    pub applied: bool,
    /// Whether its batch has yet to start it.
    pub(crate) queued: bool,
}

impl StoredRun {
    pub fn state(&self) -> &'static str {
        match self.verdict {
            Some(_) => "ended",
            None if self.queued => "queued",
            None => "running",
        }
    }

    fn from_row(row: &Row<'_>) -> rusqlite::Result<Self> {
        let name = |at| row.get::<_, Option<String>>(at);
        Ok(Self {
            ticket: Ticket {
                run_id: parse(row, 0)?,
                task_fingerprint: parse(row, 1)?,
                nonce: parse(row, 2)?,
            },
            title: row.get(3)?,
            source: files::path(&row.get::<_, Vec<u8>>(4)?).to_owned(),
            started_at: parse(row, 5)?,
            parent: row.get(6)?,
            verdict: name(7)?.map(|name| Verdict::from_name(&name).unwrap_or(Verdict::Error)),
            reason: name(8)?.and_then(|name| Reason::from_name(&name)),
            applied: row.get(9)?,
            queued: row.get(10)?,
        })
    }
}

pub(super) fn parse<T: FromStr<Err: std::error::Error + Send + Sync + 'static>>(
    row: &Row<'_>,
    at: usize,
) -> rusqlite::Result<T> {
    let text: String = row.get(at)?;
    text.parse().map_err(|error| rusqlite::Error::FromSqlConversionFailure(at, Type::Text, Box::new(error)))
}

/// A run's ticket, with enough to sign it as orphaned should its runner die.
pub(crate) struct NewRun<'a> {
    pub(crate) draft: &'a RunResult,
    pub(crate) source: &'a Path,
    pub(crate) task: &'a str,
    pub(crate) queued: bool,
    pub(crate) key: Option<KeyDigests>,
}

/// An idempotency key, as it is stored.
#[derive(Clone, Copy, Debug)]
pub(crate) struct KeyDigests {
    /// The digest of the project and the key.
    pub(crate) name: Digest,
    /// The digest of the task and of all that flags add to it, since a pass under a weaker proof is no answer.
    pub(crate) terms: Digest,
}

impl NewRun<'_> {
    /// Says `false`, and adds nothing, if another run has the key.
    pub(super) fn insert(&self, db: &rusqlite::Connection) -> rusqlite::Result<bool> {
        let Self { draft, source, task, queued, key } = self;
        let json =
            serde_json::to_string(draft).map_err(|e| rusqlite::Error::ToSqlConversionFailure(e.into()))?;
        db.execute(
            "INSERT INTO runs
             (id, fingerprint, nonce, title, source, started_at, parent, task, draft, trees, queued, key, terms)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
            params![
                draft.run_id.to_string(),
                draft.task_fingerprint.to_string(),
                draft.nonce.as_str(),
                draft.task.title,
                files::bytes(source),
                draft.started_at.to_string(),
                draft.parent,
                task,
                json,
                draft.input.tree.as_bytes(),
                queued,
                key.as_ref().map(|key| key.name.as_bytes()),
                key.as_ref().map(|key| key.terms.as_bytes()),
            ],
        )
        .map(|added| added == 1)
    }
}

impl Store {
    pub(crate) fn begin_run(&self, run: &NewRun<'_>) -> Result<()> {
        let taken = || Error::input("another run has this idempotency key");
        self.write(Durability::Process, |db| run.insert(db))?.then_some(()).ok_or_else(taken)
    }

    pub(crate) fn progress_path(&self, id: RunId) -> PathBuf {
        self.run_folder(id).join(PROGRESS)
    }

    /// Has `gc` keep the changes of a run that is not signed yet, also once its runner has died.
    ///
    /// `lower` is the tree that its workspace lies over, if that is needed to read it.
    pub(crate) fn keep_work(&self, result: &RunResult, lower: Option<Digest>) -> Result<()> {
        let sql = "UPDATE runs SET trees = ?, changed = ? WHERE id = ? AND verdict IS NULL";
        let mut trees = both_trees(result);
        trees.extend(lower.iter().flat_map(Digest::as_bytes));
        let values = (trees, both_sides(result), result.run_id.to_string());
        self.write(Durability::Process, |db| db.execute(sql, values)).map(drop)
    }

    /// Notes that a queued run starts, unless it has ended.
    pub(crate) fn dequeue(&self, id: RunId) -> Result<bool> {
        let sql = "UPDATE runs SET queued = 0 WHERE id = ? AND verdict IS NULL";
        self.write(Durability::Process, |db| db.execute(sql, [id.to_string()])).map(|changed| changed == 1)
    }

    /// Notes that a run is offered to workers. Its folder gets the ticket too, for when the database is lost.
    pub(crate) fn mark_remote(&self, ticket: &Ticket) -> Result<()> {
        let path = self.run_folder(ticket.run_id).join(ORDER);
        let json = serde_json::to_vec(ticket).cannot("encode a ticket")?;
        files::replace(&path, &json, 0o600, Durability::Process).at("write", &path)?;
        let sql = "UPDATE runs SET remote = 1 WHERE id = ?";
        self.write(Durability::Power, |db| db.execute(sql, [ticket.run_id.to_string()])).map(drop)
    }

    /// Keeps a worker's receipt for a run that has another, and has `gc` spare its changes as that run's.
    pub(crate) fn record_late(&self, late: &VerifiedReceipt, text: &[u8]) -> Result<()> {
        let (id, changed) = (late.result().run_id, both_sides(late.result()));
        let path = self.run_folder(id).join(format!("late-{}.{LATE}", late.signer().short()));
        files::replace(&path, text, 0o600, Durability::Power).at("write", &path)?;
        self.write(Durability::Power, |db| {
            let known: Vec<u8> =
                db.query_row("SELECT changed FROM runs WHERE id = ?", [id.to_string()], |row| row.get(0))?;
            db.execute(
                "UPDATE runs SET changed = ? WHERE id = ?",
                ([known, changed].concat(), id.to_string()),
            )
            .map(drop)
        })
    }

    pub fn late_receipts(&self, id: RunId) -> Vec<PathBuf> {
        let paths =
            std::fs::read_dir(self.run_folder(id)).into_iter().flatten().flatten().map(|entry| entry.path());
        paths.filter(|path| path.extension().is_some_and(|end| end == LATE)).collect()
    }

    /// Drops a worker's run that was cut short, so that its order can be run again.
    pub(crate) fn forget_run(&self, id: RunId) -> Result<()> {
        let (sql, folder) = ("DELETE FROM runs WHERE id = ? AND verdict IS NOT NULL", self.run_folder(id));
        if folder.exists() {
            self.write(Durability::Process, |db| db.execute(sql, [id.to_string()]))?;
        }
        if self.run(id)?.is_none() { files::remove(&folder).at("remove", &folder) } else { Ok(()) }
    }

    /// The run with this idempotency key, and the digest of its terms.
    pub(crate) fn run_with_key(&self, key: Digest) -> Result<Option<(RunId, Digest)>> {
        let read = |row: &Row<'_>| Ok((parse(row, 0)?, Digest::from_bytes(row.get(1)?)));
        self.read(|db| {
            db.query_row("SELECT id, terms FROM runs WHERE key = ?", [key.as_bytes()], read).optional()
        })
    }

    pub fn has_unfinished_runs(&self) -> Result<bool> {
        let sql = "SELECT EXISTS (SELECT 1 FROM runs WHERE verdict IS NULL)";
        self.read(|db| db.query_row(sql, [], |row| row.get(0)))
    }

    /// Notes that a run's receipt has been written. If this is lost, the receipt is found and adopted.
    pub(crate) fn end_run(&self, result: &RunResult) -> Result<()> {
        let trees = both_trees(result);
        let changed = both_sides(result);
        let mut grown = self.objects.take_added();
        files::visit(&self.run_folder(result.run_id), &mut |stat| grown += files::disk_use(stat));
        self.write(Durability::Process, |db| {
            db.execute(
                "INSERT INTO events (run, parent, at) SELECT id, parent, ? FROM runs WHERE id = ? AND verdict IS NULL",
                [Timestamp::now().to_string(), result.run_id.to_string()],
            )?;
            db.execute(
                "UPDATE runs SET verdict = ?, reason = ?, draft = NULL, queued = 0, trees = ?, changed = ? WHERE id = ?",
                (
                    result.verdict.as_str(),
                    result.reason.map(Reason::as_str),
                    trees,
                    changed,
                    result.run_id.to_string(),
                ),
            )?;
            db.execute("UPDATE size SET grown = grown + ?", [grown as i64]).map(drop)
        })
    }

    /// Lists a run that another store made, whose receipt is in its place. A run that is listed already stays as it is.
    pub(crate) fn add_imported_run(&self, result: &RunResult, source: &Path, task: &str) -> Result<()> {
        // Such a loop has no row of its own, so its closing receipt is found as the last of its runs.
        let parent = result.closes.as_ref().map(|record| &record.loop_id).or(result.parent.as_ref());
        let mut grown = self.objects.take_added();
        files::visit(&self.run_folder(result.run_id), &mut |stat| grown += files::disk_use(stat));
        self.write(Durability::Power, |db| {
            if (NewRun { draft: result, source, task, queued: false, key: None }).insert(db)? {
                db.execute(
                    "UPDATE runs SET verdict = ?, reason = ?, draft = NULL, parent = ?, changed = ? WHERE id = ?",
                    (
                        result.verdict.as_str(),
                        result.reason.map(Reason::as_str),
                        parent,
                        both_sides(result),
                        result.run_id.to_string(),
                    ),
                )?;
            }
            db.execute("UPDATE size SET grown = grown + ?", [grown as i64]).map(drop)
        })
    }

    /// Makes `source` the folder that a run's work is for.
    pub(crate) fn move_run(&self, id: RunId, source: &Path) -> Result<()> {
        let (sql, values) =
            ("UPDATE runs SET source = ? WHERE id = ?", (files::bytes(source), id.to_string()));
        self.note_source(id, source);
        self.write(Durability::Power, |db| db.execute(sql, values.clone())).map(drop)
    }

    /// The text of a run's task file, if the store has the one with this `fingerprint`.
    pub(crate) fn task_text(&self, id: RunId, fingerprint: Digest) -> Result<Option<String>> {
        let sql = "SELECT task FROM runs WHERE id = ?";
        let text: Option<String> =
            self.read(|db| db.query_row(sql, [id.to_string()], |row| row.get(0)).optional())?;
        Ok(text.filter(|text| Digest::of(text) == fingerprint))
    }

    /// The runs of a loop or a batch that have ended, oldest first.
    pub(crate) fn ended_runs_of(&self, parent: &str) -> Result<Vec<RunId>> {
        let runs = self.select("WHERE parent = ? AND verdict IS NOT NULL ORDER BY rowid", [parent])?;
        Ok(runs.into_iter().map(|run| run.ticket.run_id).collect())
    }

    /// The closing receipt of the loop that `name` stands for, if that has ended here or was imported.
    fn closing_run(&self, name: &str) -> Result<Vec<StoredRun>> {
        let error = match self.find_loop(name) {
            Ok(found) => {
                return self.select("WHERE id = (SELECT closing FROM loops WHERE id = ?)", [found.id]);
            }
            Err(error) => error,
        };
        let imported = self.select("WHERE parent = ? ORDER BY id DESC LIMIT 1", [name])?;
        if imported.is_empty() { Err(error) } else { Ok(imported) }
    }

    fn select(&self, rest: &str, values: impl rusqlite::Params) -> Result<Vec<StoredRun>> {
        self.read(|db| {
            db.prepare(&format!("SELECT {COLUMNS} FROM runs {rest}"))?
                .query_map(values, StoredRun::from_row)?
                .collect()
        })
    }

    pub fn run(&self, id: RunId) -> Result<Option<StoredRun>> {
        Ok(self.select("WHERE id = ?", [id.to_string()])?.pop())
    }

    /// The ticket of each of `ids`, and whether it was offered to workers, by one prepared statement.
    pub(crate) fn tickets(
        &self,
        ids: impl Iterator<Item = RunId> + Clone,
    ) -> Result<Vec<Option<(Ticket, bool)>>> {
        self.read(|db| {
            let mut find = db.prepare("SELECT fingerprint, nonce, remote FROM runs WHERE id = ?")?;
            let ticket = |run_id: RunId| {
                let read = |row: &Row<'_>| {
                    Ok((
                        Ticket { run_id, task_fingerprint: parse(row, 0)?, nonce: parse(row, 1)? },
                        row.get(2)?,
                    ))
                };
                find.query_map([run_id.to_string()], read)?.next().transpose()
            };
            ids.clone().map(ticket).collect()
        })
    }

    /// The newest runs, newest first.
    pub fn latest_runs(&self, most: u32) -> Result<Vec<StoredRun>> {
        self.select("ORDER BY rowid DESC LIMIT ?", [most])
    }

    pub(crate) fn unfinished_runs(&self) -> Result<Vec<StoredRun>> {
        self.select("WHERE verdict IS NULL", [])
    }

    /// The newest run whose source is the canonical `project`, is inside it, or holds it.
    pub fn latest_run_of(&self, project: &Path) -> Result<Option<StoredRun>> {
        // With a slash at the end of each, a prefix is whole components.
        let rest =
            "WHERE length(source) > 0
                    AND (instr(source || '/', CAST(?1 AS TEXT)) = 1 OR instr(CAST(?1 AS TEXT), source || '/') = 1)
                    ORDER BY rowid DESC LIMIT 1";
        Ok(self.select(rest, [files::bytes(&project.join(""))])?.pop())
    }

    /// The run that `name` stands for: `last`, an id, or the beginning of exactly one id.
    pub fn find_run(&self, name: &str) -> Result<StoredRun> {
        let prefix = if name.starts_with("ter_") { name.to_owned() } else { format!("ter_{name}") };
        let mut found = match name {
            "last" => self.latest_runs(1)?,
            "" => Vec::new(),
            _ if name.starts_with("batch_") => {
                return Err(Error::input(format!("{name} would be a batch, and this takes one run"))
                    .hint(format!("`terrarium show {name}` lists its runs")));
            }
            _ if name.starts_with("loop_") => self.closing_run(name)?,
            _ => self.select("WHERE id >= ?1 AND id < ?1 || '~' LIMIT 2", [prefix])?,
        };
        match (found.pop(), found.is_empty()) {
            (Some(run), true) => Ok(run),
            (Some(_), false) => Err(Error::input(format!("more than one run begins with {name}"))
                .hint("give more of the id; `terrarium list` shows them")),
            (None, _) if name == "last" => {
                Err(Error::input("there are no runs yet").hint("start one with `terrarium run`"))
            }
            (None, _) => Err(Error::input(format!("there is no run or receipt file {name}")).hint(
                "give a run id, the beginning of one, `last`, or a receipt; `terrarium list` shows the runs",
            )),
        }
    }

    /// The result so far of a run that has not ended.
    pub fn draft(&self, id: RunId) -> Result<Option<RunResult>> {
        let sql = "SELECT draft FROM runs WHERE id = ?";
        let json: Option<String> = self.read(|db| db.query_row(sql, [id.to_string()], |row| row.get(0)))?;
        json.map(|json| serde_json::from_str(&json).cannot(format_args!("read the ticket of {id}")))
            .transpose()
    }

    pub fn mark_applied(&self, id: RunId) -> Result<()> {
        let sql = "UPDATE runs SET applied = 1 WHERE id = ?";
        self.write(Durability::Process, |db| db.execute(sql, [id.to_string()])).map(drop)
    }

    /// Whether [`consume`](Self::consume) would accept a receipt now.
    pub fn can_consume(&self, receipt: &VerifiedReceipt) -> Result<bool> {
        Ok(!self.is_consumed(receipt.result().run_id)?
            && !self.read(|db| may_have_been_consumed(db, receipt))?)
    }

    /// Accepts a receipt, and says whether this was the first time. Of callers that race, one wins.
    pub fn consume(&self, receipt: &VerifiedReceipt) -> Result<bool> {
        let is_first = self.write(Durability::Power, |db| {
            Ok(!may_have_been_consumed(db, receipt)? && consume(db, receipt)?)
        })?;
        // Damage to the log would lose the row, and nothing would show that.
        self.read(|db| db.query_row("PRAGMA wal_checkpoint(PASSIVE)", [], |_| Ok(())))
            .or_log("write the log back");
        Ok(is_first)
    }
}

fn both_trees(result: &RunResult) -> Vec<u8> {
    [*result.input.tree.as_bytes(), *result.output_tree.as_bytes()].concat()
}

/// The digests of what a run's changes replace, and of what they put there, end to end.
fn both_sides(result: &RunResult) -> Vec<u8> {
    let sides = result.changes.iter().flat_map(|change| [change.before, change.after]).flatten();
    sides.flat_map(|entry| *entry.digest.as_bytes()).collect()
}

pub(super) fn consume(db: &rusqlite::Connection, receipt: &VerifiedReceipt) -> rusqlite::Result<bool> {
    let values = [receipt.result().run_id.to_string(), Timestamp::now().to_string()];
    db.execute("INSERT INTO consumed (id, at) VALUES (?, ?) ON CONFLICT DO NOTHING", values)
        .map(|added| added == 1)
}

/// Whether a repair came after the receipt, and could not tell whether it had been consumed.
fn may_have_been_consumed(db: &rusqlite::Connection, receipt: &VerifiedReceipt) -> rusqlite::Result<bool> {
    let until =
        db.query_row("SELECT at FROM consumed WHERE id = ?", [ALL_UNTIL], |row| parse::<Timestamp>(row, 0));
    Ok(until.optional()?.is_some_and(|until| receipt.result().finished_at <= until))
}
