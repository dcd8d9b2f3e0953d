//! Which commits a receipt's work comes to: one for a run, and one for each accepted step of a loop.

use terrarium_receipt::{Change, ChangeSet, Link, LoopRecord, RunId, RunResult};

use super::{Delivery, message::message};
use crate::{Context, Result, services::verify::Verifier};

pub(super) struct PlannedCommit {
    pub(super) message: String,
    pub(super) work: ChangeSet,
    /// The edits of a loop's backlog that go with the step, in order.
    pub(super) backlog: Vec<Change>,
    /// A step's run, and the text of its receipt. The last commit also gets the receipt of the whole work.
    pub(super) receipt: Option<(RunId, Vec<u8>)>,
}

impl Delivery<'_> {
    pub(super) fn planned_commits(&self) -> Result<Vec<PlannedCommit>> {
        let whole = &self.work.result;
        let of_the_steps = whole.closes.as_ref().map(|record| self.commits_of_steps(record)).transpose()?;
        // `gc` keeps a loop's work as a whole, but may have dropped the versions between its steps.
        let objects = self.runner.store.objects();
        let is_at_hand = |commit: &PlannedCommit| {
            let mut sides =
                commit.work.iter().chain(&commit.backlog).flat_map(|change| [change.before, change.after]);
            sides.all(|side| side.is_none_or(|entry| objects.has(entry.digest)))
        };
        if let Some(commits) = of_the_steps.filter(|commits| commits.iter().all(is_at_hand)) {
            return Ok(commits);
        }
        let (backlog, work): (Vec<Change>, _) =
            whole.changes.iter().cloned().partition(|change| Some(&change.path) == self.work.backlog());
        let message = message(&whole.task.title, true, self.summary_of(whole).as_deref(), whole.run_id);
        Ok(vec![PlannedCommit { message, work: ChangeSet::try_from(work)?, backlog, receipt: None }])
    }

    fn commits_of_steps(&self, record: &LoopRecord) -> Result<Vec<PlannedCommit>> {
        let whole = &self.work.result;
        let mut steps = self.work.inner.iter().map(|run| &run.result);
        let mut commits: Vec<PlannedCommit> = Vec::new();
        let mut before_any_step = Vec::new();
        for link in &record.chain {
            if let Link::Backlog { change, .. } = link {
                commits
                    .last_mut()
                    .map_or(&mut before_any_step, |commit| &mut commit.backlog)
                    .push(change.clone());
            } else if let Link::Step { name, receipt, .. } = link
                && let Some(run) = steps.next()
            {
                // A step has a task file of its own. An item of a backlog has only its text.
                let has_own_task = run.task_fingerprint != whole.task_fingerprint;
                let title = if has_own_task { &run.task.title } else { name };
                let is_users = has_own_task || *name == whole.task.title;
                let mut text = serde_json::to_vec_pretty(receipt).cannot("encode a receipt")?;
                text.push(b'\n');
                commits.push(PlannedCommit {
                    message: message(title, is_users, self.summary_of(run).as_deref(), run.run_id),
                    work: run.changes.clone(),
                    backlog: std::mem::take(&mut before_any_step),
                    receipt: Some((run.run_id, text)),
                });
            }
        }
        Ok(commits)
    }

    /// What the agent said of the work. A run with no child has only proved that of the run that it is `from`.
    fn summary_of(&self, run: &RunResult) -> Option<String> {
        let said = |run: &RunResult| (run.summary != run.detail).then(|| run.summary.clone());
        let Some(worker) = run.from.filter(|_| run.child.is_none()) else { return said(run) };
        said(Verifier::stored(&self.runner.store, &self.runner.host, worker).ok()?.result())
    }
}
