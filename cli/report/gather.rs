//! Finding what a report is about, and verifying every receipt of it now.

use std::path::{Path, PathBuf};

use serde_json::Value;
use terrarium_controller::{
    batch::BatchStatus,
    driver::{History, Report},
};
use terrarium_receipt::{Check, Ending, Link, LoopRecord, RunId, RunResult, Status, Ticket, record::Command};
use terrarium_runner::{
    Error, ErrorKind, Result,
    run::Runner,
    store::{Store, StoredLoop},
    verify::{Verification, Verifier},
};

use super::{Mark, Tone};
use crate::{commands::loops::leads::Leads, keyring::Keyring, session::Session};

/// All that a page may show.
#[derive(Default)]
pub(super) struct Case {
    pub(super) kind: Kind,
    pub(super) id: String,
    /// The run, or the loop's closing receipt.
    pub(super) subject: Option<Run>,
    /// The runs of a loop or a batch.
    pub(super) runs: Vec<Run>,
    /// The runs of a closing receipt's steps, each with its name.
    pub(super) steps: Vec<(Option<RunId>, String)>,
    /// The run of a closing receipt's gate.
    pub(super) gate: Option<RunId>,
    /// For a loop that has not passed, its newest draft and its last failure.
    pub(super) leads: Leads,
    /// Why the whole cannot be trusted, whatever its receipts say.
    pub(super) distrust: Option<String>,
}

#[derive(Default)]
pub(super) enum Kind {
    #[default]
    Run,
    /// With its history, if the store can play it back.
    Loop(Option<History>),
    Batch {
        join: String,
        ok: Option<bool>,
    },
}

pub(super) struct Run {
    /// It is missing for a file that does not verify.
    pub(super) id: Option<RunId>,
    pub(super) state: State,
    /// The command that verifies it again, if it has a file.
    pub(super) verify: Option<String>,
}

pub(super) enum State {
    Judged(Box<Verification>),
    Unfinished {
        state: &'static str,
        title: String,
    },
    /// A closing receipt names it, and its own is not at hand.
    Missing,
}

impl Run {
    /// What it signs, if it verifies. Nothing else of a receipt is ever shown.
    pub(super) fn result(&self) -> Option<&RunResult> {
        let State::Judged(found) = &self.state else { return None };
        found.verified.as_ref().map(|receipt| receipt.result())
    }

    pub(super) fn checks(&self) -> &[Check] {
        if let State::Judged(found) = &self.state { &found.checks } else { &[] }
    }

    pub(super) fn failed_check(&self) -> Option<&Check> {
        self.checks().iter().find(|check| check.status == Status::Failed)
    }

    pub(super) fn mark(&self) -> Mark {
        match &self.state {
            State::Judged(_) => self.result().map_or(Mark::UNTRUSTED, |result| Mark::of(result.verdict)),
            State::Unfinished { state, .. } => Tone::Plain.says(state),
            State::Missing => Tone::Plain.says("missing"),
        }
    }
}

impl Case {
    pub(super) fn all(&self) -> impl Iterator<Item = &Run> {
        self.subject.iter().chain(&self.runs)
    }

    pub(super) fn result(&self) -> Option<&RunResult> {
        self.subject.as_ref()?.result()
    }

    /// What one of the runs signs, if it verifies.
    pub(super) fn result_of(&self, id: RunId) -> Option<&RunResult> {
        self.runs.iter().find(|run| run.id == Some(id))?.result()
    }

    pub(super) fn history(&self) -> Option<&History> {
        if let Kind::Loop(history) = &self.kind { history.as_ref() } else { None }
    }

    pub(super) fn is_trusted(&self) -> bool {
        self.distrust.is_none() && self.all().all(|run| run.mark() != Mark::UNTRUSTED)
    }
}

/// Gives the store too, for its logs and objects. A receipt file needs none, and none is made for it.
pub(super) fn case(session: &Session, name: &str, keys: &[PathBuf]) -> Result<(Case, Option<Store>)> {
    let file = Some(Path::new(name)).filter(|file| name != "last" && file.exists() && !file.is_dir());
    let store = if file.is_some() { Store::existing(&session.host)? } else { Some(session.store()?) };
    let verifier = Keyring::read(keys, store.as_ref(), &session.host)?.verifier(store.as_ref())?;
    let case = Gatherer { session, verifier, key_files: keys }.find(name, file)?;
    Ok((case, store))
}

struct Gatherer<'a> {
    session: &'a Session,
    verifier: Verifier<'a>,
    key_files: &'a [PathBuf],
}

impl Gatherer<'_> {
    fn find(&mut self, name: &str, file: Option<&Path>) -> Result<Case> {
        let contract = self.verifier.store.zip(file.and_then(|file| file.canonicalize().ok()));
        let latest = contract.map(|(store, path)| store.latest_loop(&path)).transpose()?.flatten();
        if let (Some(file), None) = (file, &latest) {
            return self.file(file);
        }
        let store = self.verifier.store.filter(|_| self.key_files.is_empty()).ok_or_else(|| {
            Error::input(format!("--key is for a receipt file, and {name} is not one"))
                .hint("name the file, or leave --key out to trust what the store trusts")
        })?;
        if let Some(stored) = latest {
            return self.stored_loop(&stored);
        }
        // A loop that was imported has only its closing receipt, which is found as a run is.
        if name.starts_with("loop_")
            && let Ok(stored) = store.find_loop(name)
        {
            return self.stored_loop(&stored);
        }
        if let Some(batch) = self.session.find_batch(store, name)? {
            let ok = BatchStatus::of(&batch, store, &self.session.host)?.ok;
            let runs = batch.tickets.iter().map(|ticket| self.stored(ticket.run_id, Some(ticket)));
            let (runs, kind) = (runs.collect::<Result<_>>()?, Kind::Batch { join: batch.join, ok });
            return Ok(Case { kind, id: batch.id, runs, ..Case::default() });
        }
        let run = self.stored(self.session.stored_run(store, name)?.ticket.run_id, None)?;
        self.around(run)
    }

    fn file(&mut self, file: &Path) -> Result<Case> {
        if file.extension().is_some_and(|extension| extension == "md") {
            return Err(Error::input(format!("{} has no loop yet", file.display()))
                .hint("for a task, name its run or its receipt, as in `terrarium report last`"));
        }
        let found = self.verifier.file(file)?;
        let id = found.verified.as_ref().map(|receipt| receipt.result().run_id);
        self.around(Run { id, state: State::Judged(Box::new(found)), verify: Some(self.command(file, id)) })
    }

    /// The case of one receipt, which may close a loop.
    fn around(&mut self, subject: Run) -> Result<Case> {
        let Some(record) = subject.result().and_then(|result| result.closes.clone()) else {
            let id = subject.id.map(|id| id.to_string()).unwrap_or_default();
            return Ok(Case { id, subject: Some(subject), ..Case::default() });
        };
        // The journal of a loop that was resumed goes on past this receipt.
        let store = self.verifier.store.filter(|_| self.key_files.is_empty());
        let stored = store.and_then(|store| {
            store
                .find_loop(&record.loop_id)
                .inspect_err(|error| tracing::debug!(%error, "the report uses the receipt alone"))
                .ok()
        });
        let closing = stored.as_ref().map(closing_of).transpose()?.flatten();
        self.of_loop(&record.loop_id, closing == subject.id, Some(subject), Some(&record))
    }

    fn stored_loop(&mut self, stored: &StoredLoop) -> Result<Case> {
        let subject = closing_of(stored)?.map(|id| self.stored(id, None)).transpose()?;
        let result = subject.as_ref().and_then(Run::result);
        let record = result.and_then(|result| result.closes.clone()).filter(|it| it.loop_id == stored.id);
        if result.is_some() && record.is_none() {
            let distrust = Some("the receipt that the store names does not close this loop".to_owned());
            return Ok(Case { kind: Kind::Loop(None), id: stored.id.clone(), distrust, ..Case::default() });
        }
        self.of_loop(&stored.id, true, subject, record.as_ref())
    }

    fn of_loop(
        &mut self,
        id: &str,
        has_journal: bool,
        subject: Option<Run>,
        record: Option<&LoopRecord>,
    ) -> Result<Case> {
        let mut distrust = None;
        let played = has_journal.then(|| History::of(&Runner::open(self.session.host.clone())?, id));
        let history = match played.transpose() {
            Err(error) if error.kind == ErrorKind::Untrusted => {
                distrust = Some(error.message);
                None
            }
            // `gc` may have dropped the first snapshot. The closing receipt needs none.
            Err(_) if subject.is_some() => None,
            played => played?,
        };
        let mut runs = Vec::new();
        for turn in history.iter().flat_map(|history| &history.turns) {
            let id = turn.ticket.run_id;
            // The ticket is in the journal a moment before the run is in the store.
            runs.push(match self.is_stored(id)? {
                true => self.stored(id, Some(&turn.ticket))?,
                false => Run { id: Some(id), state: State::Missing, verify: None },
            });
        }
        let was_dropped = record.is_some() && runs.iter().any(|run| matches!(run.state, State::Missing));
        let history = history.filter(|history| !(history.is_distrusted && was_dropped));
        if history.as_ref().is_some_and(|history| history.is_distrusted) {
            distrust = Some("its receipts do not bear out its journal".to_owned());
        }
        let has_passed = record.is_some_and(|record| record.reason == Ending::GateMet);
        let has_leads = history.is_some() && distrust.is_none() && !has_passed;
        let leads = if has_leads { Leads::of_loop(self.session, id)? } else { Leads::default() };
        let (kind, id) = (Kind::Loop(history), id.to_owned());
        let mut case = Case { kind, id, subject, runs, leads, distrust, ..Case::default() };
        record.map(|record| self.add_signed(record, &mut case)).transpose()?;
        Ok(case)
    }

    /// Adds the runs that a closing receipt holds or names, where the case lacks them.
    fn add_signed(&mut self, record: &LoopRecord, case: &mut Case) -> Result<()> {
        let runs = &mut case.runs;
        let steps = record.chain.iter().filter_map(|link| match link {
            Link::Step { name, receipt, .. } => Some((Some(name), receipt)),
            _ => None,
        });
        for (name, envelope) in steps.chain(record.gate.iter().map(|gate| (None, gate))) {
            let run = self.embedded(envelope)?;
            match name {
                Some(name) => case.steps.push((run.id, name.clone())),
                None => case.gate = run.id,
            }
            runs.retain(|other| other.id != run.id || !matches!(other.state, State::Missing));
            if runs.iter().all(|other| other.id != run.id) {
                runs.push(run);
            }
        }
        for &id in &record.rejected {
            if runs.iter().all(|run| run.id != Some(id)) {
                runs.push(match self.is_stored(id)? {
                    true => self.stored(id, None)?,
                    false => Run { id: Some(id), state: State::Missing, verify: None },
                });
            }
        }
        // An id begins with its time.
        runs.sort_by_key(|run| run.id);
        Ok(())
    }

    fn embedded(&mut self, envelope: &Value) -> Result<Run> {
        self.verifier.expect.run_id = None;
        self.verifier.expect.ticket = None;
        let found = self.verifier.bytes(envelope.to_string().as_bytes())?;
        let id = found.authentic.as_ref().map(|signed| signed.run_id);
        Ok(Run { id, state: State::Judged(Box::new(found)), verify: None })
    }

    fn is_stored(&self, id: RunId) -> Result<bool> {
        Ok(self.verifier.store.map(|store| store.run(id)).transpose()?.flatten().is_some())
    }

    /// A run of the store. Its receipt must be that run's, and answer `ticket`.
    fn stored(&mut self, id: RunId, ticket: Option<&Ticket>) -> Result<Run> {
        let store = self.verifier.store.ok_or_else(|| Error::host("there is no store"))?;
        if let Some(run) = store.run(id)?.filter(|run| run.verdict.is_none()) {
            let state = State::Unfinished { state: run.state(), title: run.title };
            return Ok(Run { id: Some(id), state, verify: None });
        }
        (self.verifier.expect.run_id, self.verifier.expect.ticket) = (Some(id.to_string()), ticket.cloned());
        let path = store.receipt_path(id);
        let found = self.verifier.file(&path)?;
        Ok(Run {
            id: Some(id),
            state: State::Judged(Box::new(found)),
            verify: Some(self.command(&path, Some(id))),
        })
    }

    fn command(&self, receipt: &Path, id: Option<RunId>) -> String {
        let home = self.session.host.var("HOME");
        let word = |path: &Path| {
            let below = home.as_ref().and_then(|home| path.strip_prefix(home).ok());
            let quoted =
                Command::Argv(vec![below.unwrap_or(path).to_string_lossy().into_owned()]).to_string();
            format!("{}{quoted}", if below.is_some() { "~/" } else { "" })
        };
        let keys = self.key_files.iter().map(|key| format!(" --key {}", word(key)));
        let flags: String = keys.chain(id.map(|id| format!(" --run-id {id}"))).collect();
        format!("terrarium verify {}{flags}", word(receipt))
    }
}

fn closing_of(stored: &StoredLoop) -> Result<Option<RunId>> {
    Ok(Report::of_ended(stored)?.and_then(|report| report.run_id))
}
