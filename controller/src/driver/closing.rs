//! The closing receipt: the lock, the baseline, the chain and the gate, signed as one.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Map, Value};
use terrarium_receipt::{
    Basis, Ending, Link, LoopRecord, MAX_RECEIPT_BYTES, Reason, RunId, RunResult, Ticket, Verdict,
    record::{Input, Opinion, SandboxRecord, Screen, Usage},
    text,
};
use terrarium_runner::{Context, Error, ErrorKind, Result, files, verify::Verifier};

use super::{Entry, Loop, LoopDetails, Report, closing_size};
use crate::machine::{Halt, Move};

/// The fields of a DSSE envelope. A receipt is embedded without its unsigned header.
const ENVELOPE_FIELDS: [&str; 3] = ["payloadType", "payload", "signatures"];

/// A loop's report, as it is stored.
#[derive(Serialize)]
struct WholeReport<'a> {
    #[serde(flatten)]
    report: &'a Report,
    #[serde(flatten)]
    details: LoopDetails,
}

impl Loop<'_> {
    /// Signs the loop's end. Every receipt that it embeds is read from disk and verified once more.
    pub(super) fn close(&mut self, mut halt: Halt) -> Result<Report> {
        let store = &self.runner.store;
        let _pin = store.pin()?;
        self.store_backlog()?;
        let mut closing = match self.closing_result(&halt) {
            // A receipt was altered while the loop ran. A replay stops at it, and keeps the work before it.
            Err(error) if error.kind == ErrorKind::Untrusted && halt.reason != Ending::Untrusted => {
                *self = Self::open(self.runner, &self.stored.id)?;
                halt = Halt::new(Ending::Untrusted, error.message);
                self.closing_result(&halt)?
            }
            closing => closing?,
        };
        if !closing_size::fits(&closing)? {
            (closing, halt) = self.shortened_closing()?;
        }
        let finished = self.runner.sign_closing(closing, &self.source(), &self.terms.contract.text)?;
        let id = finished.result.run_id;
        // The loop is marked as ended only if the verifier accepts the chain that was just signed.
        Verifier::stored(store, &self.runner.host, id)?;
        // A replay finds a met gate or a bad receipt again by itself. Other endings have to be written down.
        if !matches!(halt.reason, Ending::GateMet | Ending::Untrusted) {
            self.record(Entry::Halted(halt.clone()))?;
        }
        let report = self.report(Some((&halt, &finished)));
        let whole = WholeReport { report: &report, details: self.details_now(Some(halt.reason)) };
        let text = serde_json::to_string(&whole).cannot("encode the report")?;
        store.set_loop_end(&self.stored.id, Some((halt.reason, &text, id)))?;
        self.stored.ended = Some((halt.reason, text));
        Ok(report)
    }

    /// What the closing receipt says. Its verdict is `passed` only if the loop ends as `gate-met`.
    pub(super) fn closing_result(&self, halt: &Halt) -> Result<RunResult> {
        let lock = &self.lock;
        let state = self.machine.tree();
        let mut embedded = Vec::new();
        let record = self.loop_record(halt, &mut embedded)?;
        let sandbox = weakest_sandbox(&embedded);
        let gate = if record.gate.is_some() { embedded.pop() } else { None };

        let locked_tree = self.runner.store.objects().tree(lock.tree)?;
        let mut input =
            gate.as_ref().or(embedded.last()).map_or(Input::new(lock.tree, 0), |run| run.input.clone());
        input.tree = lock.tree;
        // The checkout may have moved on before the loop was resumed.
        if input.commit.is_some() && !self.terms.plan.driven {
            input.commit = self.terms.commit.clone().or(input.commit);
        }
        input.files = locked_tree.count();
        let ticket = Ticket::mint(lock.task_fingerprint).cannot("mint a ticket")?;
        let mut result =
            RunResult::begin(ticket, lock.locked_at, lock.task.clone(), lock.policy.clone(), sandbox, input);
        result.set_changes(locked_tree.diff(state), state.digest());

        result.verdict = match halt.reason {
            Ending::GateMet => Verdict::Passed,
            Ending::Stopped => Verdict::Cancelled,
            Ending::Error | Ending::Untrusted => Verdict::Error,
            _ => Verdict::Failed,
        };
        let basis = gate.as_ref().and_then(|gate| gate.basis).unwrap_or(Basis::Proof);
        result.basis = (result.verdict == Verdict::Passed).then_some(basis);
        let gate_failed = gate.as_ref().is_some_and(|gate| gate.reason == Some(Reason::ProofFailed));
        result.reason = (result.verdict == Verdict::Failed && gate_failed).then_some(Reason::ProofFailed);
        result.detail = match halt.reason {
            Ending::GateMet => halt.detail.clone(),
            reason if self.terms.plan.driven => {
                format!("the work under the gate ended as {reason}: {}", halt.detail)
            }
            reason => format!("the loop ended as {reason}: {}", halt.detail),
        };
        let compared = gate.as_ref().filter(|gate| gate.task.expect.is_some() && gate.passed_a_proof());
        if let Some(tests) = compared.and_then(|gate| gate.tests.as_ref()) {
            result.detail += &format!(" ({tests})");
        }
        result.summary.clone_from(&result.detail);
        result.challenge.clone_from(&self.terms.challenge);
        result.usage = Some(self.machine.usage()).filter(|usage| *usage != Usage::default());
        result.screen = self.second_opinion(halt);
        terrarium_policies::add_new(&mut result.ignored, embedded.iter().flat_map(|run| run.ignored.clone()));
        result.evidence = evidence(gate.as_ref(), &embedded);
        if let Some(gate) = gate {
            result.proof = gate.proof;
            result.tests = gate.tests;
        }
        result.finished_at = Timestamp::now();
        result.closes = Some(record);
        Ok(result)
    }

    /// Gathers the receipts that the loop rests on. Their results are added to `embedded`, the gate's last.
    fn loop_record(&self, halt: &Halt, embedded: &mut Vec<RunResult>) -> Result<LoopRecord> {
        let machine = &self.machine;
        let mut embed = |run| -> Result<Value> {
            let (envelope, result) = self.read_envelope(run)?;
            embedded.push(result);
            Ok(envelope)
        };
        let lock = serde_json::from_str(&self.stored.lock).cannot("read the lock")?;
        let mut record = LoopRecord::new(self.lock.loop_id.clone(), halt.reason, lock);
        record.ticks = machine.ticks();
        record.backlog.clone_from(&self.lock.backlog);
        record.items = machine.tests_of_closed_units();
        record.rejected = machine.rejected().to_vec();
        for step in machine.chain() {
            record.chain.push(match step {
                Move::Step { unit, run, .. } => Link::step(machine.name(*unit), embed(*run)?),
                Move::Backlog { change, tree } => Link::backlog(change.clone(), *tree),
            });
        }
        if let Some(run) = machine.failed_baseline() {
            record.baseline = Some(embed(run)?);
        }
        if let Some(gate) = machine.gate()
            && gate.tree == machine.tree().digest()
        {
            record.gate = Some(embed(gate.run)?);
        }
        Ok(record)
    }

    /// Reads a run's receipt once, and verifies those very bytes. Gives its envelope, and what it signs.
    fn read_envelope(&self, run: RunId) -> Result<(Value, RunResult)> {
        let path = self.runner.store.receipt_path(run);
        let bytes = files::read_bounded(&path, MAX_RECEIPT_BYTES)
            .map_err(|error| Error::untrusted(format!("cannot read {}: {error}", path.display())))?;
        let mut verifier = Verifier::local(&self.runner.store, &self.runner.host)?;
        verifier.expect.run_id = Some(run.to_string());
        let receipt = verifier.bytes(&bytes)?.or_error(&path)?;
        let text = text::decode(&bytes).map_err(Error::untrusted)?;
        let mut envelope: Map<_, _> = serde_json::from_str(&text).cannot("read a receipt")?;
        envelope.retain(|name, _| ENVELOPE_FIELDS.contains(&name.as_str()));
        Ok((envelope.into(), receipt.result().clone()))
    }
}

/// The doubts about a loop's work. A gate under `expect` has audited all of it; any other has seen no diff.
fn evidence(gate: Option<&RunResult>, steps: &[RunResult]) -> Option<Screen> {
    let has_seen_it_all = gate.is_some_and(|gate| gate.task.expect.is_some() && gate.passed_a_proof());
    let audited = if has_seen_it_all { &[] } else { steps };
    let mut doubts = Vec::new();
    for run in audited.iter().chain(gate) {
        terrarium_policies::add_new(&mut doubts, run.doubts());
    }
    if doubts.is_empty() {
        gate?.evidence.clone()
    } else {
        Some(Screen::new(Opinion::Doubtful, doubts.join("; ")))
    }
}

/// A sandbox record that claims only what was enforced in every one of `runs`.
fn weakest_sandbox(runs: &[RunResult]) -> SandboxRecord {
    let Some(first) = runs.first() else { return SandboxRecord::default() };
    let mut weakest = first.sandbox.clone();
    for RunResult { sandbox, .. } in runs {
        // Tiers are ordered from the strongest to the weakest.
        weakest.tier = weakest.tier.max(sandbox.tier);
        weakest.landlock_abi = weakest.landlock_abi.min(sandbox.landlock_abi);
        let lost = weakest.enforced.extract_if(.., |protection| !sandbox.enforced.contains(protection));
        weakest.unenforced.extend(lost);
    }
    weakest.unenforced.sort();
    weakest
}
