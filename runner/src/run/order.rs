//! An order: all that is settled about one run before its ticket is stored.

use std::ffi::OsString;

use terrarium_receipt::{Change, ChangeSet, RunId, RunResult, Ticket, Tree};

use super::IdempotencyKey;
use crate::{Context, Error, Result, host::snapshot::Snapshot, job::Job};

/// One run to make.
pub struct Order<'a> {
    pub job: &'a Job,
    pub snapshot: &'a Snapshot,
    pub ticket: Ticket,
    /// What the change set is measured from. Its manifests are in the store.
    pub input: Tree,
    /// What the workspace begins as, if that is not the input. Its edits are judged as the child's.
    pub seed: Option<Tree>,
    /// The run that the seed came from.
    pub from: Option<RunId>,
    /// Text that is added to the prompt, such as why the last attempt failed.
    pub context: Option<String>,
    /// Environment variables that are added for the child.
    pub env: Vec<(OsString, OsString)>,
    /// The loop, batch or run that this one is a part of.
    pub parent: Option<String>,
    /// How many tests the proof is known to have run before.
    pub tests_before: Option<u64>,
    /// If another run has this key, the order cannot be begun.
    pub key: Option<IdempotencyKey>,
}

impl<'a> Order<'a> {
    /// A run of `job` on the snapshot as it is, with a new ticket.
    pub fn new(job: &'a Job, snapshot: &'a Snapshot) -> Result<Self> {
        let outer = job.host.var("TERRARIUM_RUN_ID").and_then(|id| id.to_str()?.parse::<RunId>().ok());
        Ok(Self {
            ticket: Ticket::mint(job.task.fingerprint).cannot("mint a ticket")?,
            input: snapshot.tree.clone(),
            parent: outer.map(|id| id.to_string()),
            job,
            snapshot,
            seed: None,
            from: None,
            context: None,
            env: Vec::new(),
            tests_before: None,
            key: None,
        })
    }

    /// Begins the workspace with the changes of an earlier run. Those that the input has are passed over.
    pub fn seed_from(&mut self, draft: &RunResult) -> Result<()> {
        if let Some(path) = draft.task.hidden.iter().find(|path| !self.job.record.hidden.contains(path)) {
            return Err(Error::input(format!("{} hid {path}, and this task would show it", draft.run_id))
                .hint("give this task the same `hidden`"));
        }
        let is_new = |change: &&Change| self.input.entry(change.path.as_bytes()) != change.after;
        let changes = ChangeSet::try_from(draft.changes.iter().filter(is_new).cloned().collect::<Vec<_>>())?;
        let seed = self.input.apply(&changes).map_err(|conflict| {
            Error::input(format!(
                "{} has changed since {} began, which changed it too",
                conflict.path, draft.run_id
            ))
            .hint("run without --from, or undo that edit")
        })?;
        self.seed = Some(seed);
        self.from = Some(draft.run_id);
        Ok(())
    }

    /// What the child will be told.
    pub fn prompt(&self) -> String {
        if self.job.is_interactive {
            return format!(
                "{}\n\n{}",
                self.job.task.body.trim_end(),
                self.context.as_deref().unwrap_or_default()
            );
        }
        crate::spec::prompt::compose(
            &self.job.task.body,
            &self.job.record,
            &self.ticket,
            self.context.as_deref(),
        )
    }
}
