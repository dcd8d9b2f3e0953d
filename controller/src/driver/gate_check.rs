//! The runs of a loop that an agent drives. The caller keeps other processes away from it.

use terrarium_receipt::{Ending, RunId, Tree};
use terrarium_runner::{
    Cancel, Error, Result,
    job::Job,
    run::{Observer, Order, Unobserved},
    snapshot::Snapshot,
    verify::Verifier,
};

use super::{Entry, Loop, Report};
use crate::machine::{Halt, Purpose};

impl Loop<'_> {
    /// Judges `tree`, or else the checkout, by the lock, and runs the gate on it. Gives the closing
    /// receipt if that holds, and otherwise the run that shows why not.
    pub(crate) fn check_gate(
        &mut self,
        tree: Option<Tree>,
        cancel: &Cancel,
        observer: &dyn Observer,
    ) -> Result<RunId> {
        let runner = self.runner;
        // What was running when the last check died.
        for run in self.machine.pending_runs().map(|(ticket, _)| ticket.run_id).collect::<Vec<_>>() {
            runner.await_run(run)?;
            self.reap(run)?;
        }
        let job = self.look_job()?;
        let snapshot = runner.snapshot(&job, cancel, observer)?;
        let tree = tree.unwrap_or_else(|| snapshot.tree().clone());
        if let Some(closing) = Report::of_ended(&self.stored)?.and_then(|report| report.run_id) {
            if tree.digest() == self.machine.tree().digest() && self.machine.is_met() {
                return Ok(closing);
            }
            runner.store.set_loop_end(&self.stored.id, None)?;
            self.stored.ended = None;
        }
        if self.machine.needs_baseline() {
            let (run, _) = self.prove(Purpose::Gate, &job, &snapshot, None, cancel, observer)?;
            if self.machine.failed_baseline().is_none() {
                return Ok(run);
            }
        }
        if let (true, Some(vacuous)) = (self.machine.is_vacuous(), self.machine.gate()) {
            return Ok(vacuous.run);
        }
        let (run, passed) = self.prove(Purpose::Watch, &job, &snapshot, Some(tree), cancel, observer)?;
        if !(passed && self.machine.is_met()) {
            return Ok(run);
        }
        let closing = self.close(Halt::new(Ending::GateMet, "the gate holds"))?.run_id;
        closing.ok_or_else(|| Error::host("the loop closed without a receipt"))
    }

    fn look_job(&self) -> Result<Job> {
        self.terms.job(Purpose::Watch, self.runner, &self.runner.store.loop_folder(&self.stored.id))
    }

    /// Makes one run on the state, and says whether it passed.
    fn prove(
        &mut self,
        purpose: Purpose,
        job: &Job,
        snapshot: &Snapshot,
        seed: Option<Tree>,
        cancel: &Cancel,
        observer: &dyn Observer,
    ) -> Result<(RunId, bool)> {
        let (input, parent) = (self.machine.launch(purpose).input, Some(self.stored.id.clone()));
        let tests_before = self.machine.tests_at_lock();
        let begun =
            self.runner.begin(Order { input, seed, parent, tests_before, ..Order::new(job, snapshot)? })?;
        let run = begun.id();
        self.record(Entry::Launched { purpose, ticket: begun.ticket() })?;
        begun.finish(cancel, observer)?;
        let passed = self.reap(run)?.is_some_and(|(_, receipt)| receipt.passed());
        self.verify_state().map(|()| (run, passed))
    }

    /// Whether `tree`, or else the checkout, differs from the tree that last passed.
    pub(crate) fn has_changed(&self, tree: Option<&Tree>) -> Result<bool> {
        let now = match tree {
            Some(tree) => tree.digest(),
            None => self.runner.snapshot(&self.look_job()?, &Cancel::new()?, &Unobserved)?.tree().digest(),
        };
        Ok(now != self.machine.tree().digest())
    }

    pub(crate) fn send_back(&mut self) -> Result<()> {
        self.record(Entry::SentBack)
    }

    /// Refuses a loop with a receipt that does not verify, or an end that its receipts do not bear out.
    pub(crate) fn verify_state(&self) -> Result<()> {
        if self.machine.is_distrusted() {
            return Err(Error::untrusted("the receipt of one of its checks does not verify"));
        }
        let Some(report) = Report::of_ended(&self.stored)? else { return Ok(()) };
        let closing = report.run_id.map(|id| Verifier::stored(&self.runner.store, &self.runner.host, id));
        let is_borne_out = closing.transpose()?.is_some_and(|receipt| {
            let result = receipt.result();
            receipt.passed()
                && result.closes.as_ref().is_some_and(|closes| closes.loop_id == self.stored.id)
                && result.output_tree == self.machine.tree().digest()
        });
        match is_borne_out && self.machine.gate_holds() && !self.machine.is_vacuous() {
            true => Ok(()),
            false => Err(Error::untrusted("no closing receipt shows that it was met")),
        }
    }

    /// Ends it short of its gate, unless it has ended.
    pub(crate) fn abandon(&mut self, why: &str) -> Result<()> {
        match self.stored.ended {
            Some(_) => Ok(()),
            None => self.close(Halt::new(Ending::Stopped, why)).map(drop),
        }
    }
}
