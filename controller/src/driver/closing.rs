//! The closing receipt: the lock, the chain and the gate, signed as one.

use jiff::Timestamp;
use serde_json::Value;
use terrarium_receipt::{
    Basis, Ending, Link, LoopRecord, MAX_RECEIPT_BYTES, Reason, RunId, RunResult, Ticket, Verdict,
    record::{Input, SandboxRecord},
};
use terrarium_runner::{Context, Error, Result, files, verify::Verifier};

use super::{Entry, Loop, Report};
use crate::machine::{Halt, Move};

impl Loop<'_> {
    /// Signs the loop's end. Every receipt that it embeds is read from disk and verified once more.
    pub(super) fn close(&mut self, mut halt: Halt) -> Result<Report> {
        let store = &self.runner.store;
        self.store_state()?;
        let closing = match self.closing(&halt) {
            // A receipt was altered while the loop ran. What went before it still stands.
            Err(error)
                if error.kind == terrarium_runner::ErrorKind::Untrusted
                    && halt.reason != Ending::Untrusted =>
            {
                *self = Self::open(self.runner, &self.stored.id)?;
                halt = Halt::new(Ending::Untrusted, error.message);
                self.closing(&halt)
            }
            closing => closing,
        }?;
        let finished = self.runner.sign_closing(closing, &self.source(), &self.terms.contract.text)?;
        let id = finished.result.run_id;
        // The verifier has the last word on whether the chain adds up.
        Verifier::stored(store, &self.runner.host, id)?;
        if !matches!(halt.reason, Ending::GateMet | Ending::Untrusted) {
            self.record(Entry::Halted(halt.clone()))?;
        }
        let report = self.report(Some((&halt, &finished)));
        let text = serde_json::to_string(&report).cannot("encode the report")?;
        store.set_loop_end(&self.stored.id, Some((halt.reason, &text, id)))?;
        self.stored.ended = Some((halt.reason, text));
        Ok(report)
    }

    fn closing(&self, halt: &Halt) -> Result<RunResult> {
        let (machine, lock, objects) = (&self.machine, &self.lock, self.runner.store.objects());
        let envelope = serde_json::from_str(&self.stored.lock).cannot("read the lock")?;
        let mut record = LoopRecord::new(lock.loop_id.clone(), halt.reason, envelope);
        (record.ticks, record.backlog, record.rejected) =
            (machine.ticks(), lock.backlog.clone(), machine.rejected().to_vec());
        let mut sandbox: Option<SandboxRecord> = None;
        let mut embed = |run| {
            self.embed(run).inspect(|(_, result)| sandbox = Some(weakest(sandbox.take(), &result.sandbox)))
        };
        for step in machine.chain() {
            record.chain.push(match step {
                Move::Step { unit, run, .. } => Link::step(machine.name(*unit), embed(*run)?.0),
                Move::Backlog { change, tree } => Link::backlog(change.clone(), *tree),
            });
        }
        if let Some(run) = machine.failed_baseline() {
            record.baseline = Some(embed(run)?.0);
        }
        let gate =
            machine.gate().filter(|gate| gate.tree == machine.tree().digest()).map(|gate| embed(gate.run));
        let (gate_receipt, gate) = gate.transpose()?.unzip();
        record.gate = gate_receipt;

        let first = objects.tree(lock.tree)?;
        let mut input = gate.as_ref().map_or(Input::new(lock.tree, 0), |gate| gate.input.clone());
        (input.tree, input.files) = (lock.tree, first.count());
        let ticket = Ticket::mint(lock.task_fingerprint).cannot("mint a ticket")?;
        let (task, policy) = (lock.task.clone(), lock.policy.clone());
        let mut result =
            RunResult::begin(ticket, lock.locked_at, task, policy, sandbox.unwrap_or_default(), input);
        result.set_changes(first.diff(machine.tree()), machine.tree().digest());
        (result.verdict, result.reason, result.basis) = match halt.reason {
            Ending::GateMet => (Verdict::Passed, None, Some(Basis::Proof)),
            Ending::Stopped => (Verdict::Cancelled, None, None),
            Ending::Error | Ending::Untrusted => (Verdict::Error, None, None),
            _ => (
                Verdict::Failed,
                gate.as_ref().and_then(|gate| gate.reason).filter(|r| *r == Reason::ProofFailed),
                None,
            ),
        };
        result.detail = format!("the loop ended as {}: {}", halt.reason, halt.detail);
        result.summary.clone_from(&result.detail);
        result.challenge.clone_from(&self.terms.challenge);
        result.screen = self.second_opinion(halt);
        (result.proof, result.evidence) = gate.map_or((None, None), |gate| (gate.proof, gate.evidence));
        result.finished_at = Timestamp::now();
        result.closes = Some(record);
        Ok(result)
    }

    fn embed(&self, run: RunId) -> Result<(Value, RunResult)> {
        let path = self.runner.store.receipt_path(run);
        let bytes = files::read_bounded(&path, MAX_RECEIPT_BYTES)
            .map_err(|error| Error::untrusted(format!("cannot read {}: {error}", path.display())))?;
        let mut verifier = Verifier::local(&self.runner.store, &self.runner.host)?;
        verifier.expect.run_id = Some(run.to_string());
        let receipt = verifier.bytes(&bytes)?.or_error(&path)?;
        let text = terrarium_receipt::text::decode(&bytes).map_err(Error::untrusted)?;
        let mut envelope: serde_json::Map<_, _> = serde_json::from_str(&text).cannot("read a receipt")?;
        envelope.retain(|name, _| ["payloadType", "payload", "signatures"].contains(&name.as_str()));
        Ok((envelope.into(), receipt.result().clone()))
    }
}

/// What held in both.
fn weakest(so_far: Option<SandboxRecord>, next: &SandboxRecord) -> SandboxRecord {
    let mut both = so_far.unwrap_or_else(|| next.clone());
    (both.tier, both.landlock_abi) = (both.tier.max(next.tier), both.landlock_abi.min(next.landlock_abi));
    both.unenforced.extend(both.enforced.extract_if(.., |protection| !next.enforced.contains(protection)));
    both.unenforced.sort();
    both
}
