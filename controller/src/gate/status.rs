//! What a gate tells: where it stands, what a lock would hold, and how a check went.

use serde::Serialize;
use terrarium_receipt::{RunId, Tree, Verdict, record::TaskRecord};
use terrarium_runner::{
    Result,
    job::Job,
    run::{Runner, feedback},
    verify::Verifier,
};

use super::{Gate, State, is_damage};
use crate::{
    driver::{Loop, Report},
    machine::Halt,
};

const TAIL_LINES: usize = 60;
const TAIL_CHARACTERS: usize = 4000;

/// What a contract holds the work to.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Offer {
    pub title: String,
    pub proof: String,
    pub setup: Option<String>,
    /// `None` is everything.
    pub scope: Option<Vec<String>>,
    /// `protect`, and the files that are always protected.
    pub protect: Vec<String>,
    pub policy: String,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub state: State,
    #[serde(rename = "source")]
    pub project: String,
    /// What is damaged.
    pub damage: Option<String>,
    /// The text of a contract that waits to be locked.
    pub proposal: Option<String>,
    /// From here on, all is empty until a contract is locked.
    pub(crate) loop_id: Option<String>,
    pub contract: Option<String>,
    pub locked: Option<Offer>,
    /// The one folder outside the project in which the agent may write.
    pub scratch: Option<String>,
    pub checks: u32,
    pub max_checks: Option<u32>,
    pub(crate) last_check: Option<RunId>,
    /// Why the stop hook no longer sends the agent back.
    pub given_up: Option<Halt>,
    /// The closing receipt's run id, and where it is stored.
    pub(crate) run_id: Option<RunId>,
    pub receipt: Option<String>,
    /// Whether the tree is no longer the one that passed.
    pub changed: bool,
    pub next: &'static str,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Checked {
    pub passed: bool,
    pub state: State,
    /// The closing receipt if it passed, and otherwise the check's own, and where that is stored.
    pub run_id: RunId,
    pub receipt: String,
    pub verdict: Verdict,
    pub reason: Option<terrarium_receipt::Reason>,
    pub detail: String,
    /// The end of what the failed step printed. It cannot be trusted to be plain text.
    pub(crate) output: String,
    pub(crate) given_up: Option<Halt>,
}

/// What becomes of an agent that wants to stop.
#[derive(Clone, Debug)]
pub enum Stop {
    /// The gate is met, or nothing is locked.
    Free,
    /// It must go on, and be told this.
    SentBack(String),
    /// The gate is not met, but the budget or the no-progress rule lets it stop.
    GivenUp(Halt),
}

impl Offer {
    pub(super) fn of(job: &Job) -> Self {
        Self::new(&job.record, job.policy_record().name)
    }

    fn new(record: &TaskRecord, policy: String) -> Self {
        let always = record.always_protected.iter().map(ToString::to_string);
        Self {
            title: record.title.clone(),
            proof: record.proof.as_ref().map(ToString::to_string).unwrap_or_default(),
            setup: record.setup.as_ref().map(ToString::to_string),
            scope: record.scope.clone(),
            protect: record.protect.iter().cloned().chain(always).collect(),
            policy,
        }
    }
}

impl Checked {
    /// `run` is the closing receipt of `this`, or a run that kept it from closing.
    pub(super) fn of(runner: &Runner, this: &Loop<'_>, run: RunId) -> Result<Self> {
        let (store, receipt) = (&runner.store, Verifier::stored(&runner.store, &runner.host, run)?);
        let result = receipt.result();
        let passed = receipt.passed() && result.closes.is_some();
        let output = feedback(result, store, TAIL_LINES);
        let start = output.char_indices().rev().nth(TAIL_CHARACTERS).map_or(0, |(at, _)| at);
        let given_up = this.machine().given_up(jiff::Timestamp::now()).filter(|_| !passed);
        let (verdict, reason, detail) = match &given_up {
            // A proof that passes and closes nothing is one that was to fail first.
            Some(halt) if receipt.passed() || this.machine().is_vacuous() => {
                (Verdict::Inconclusive, Some(terrarium_receipt::Reason::ProofVacuous), &halt.detail)
            }
            _ => (result.verdict, result.reason, &result.detail),
        };
        let detail = if this.machine().needs_baseline() {
            format!(
                "the proof has to fail first, but on the locked tree it neither passed nor failed: {detail}"
            )
        } else {
            detail.clone()
        };
        Ok(Self {
            passed,
            state: if passed { State::Gated } else { State::Driving },
            run_id: run,
            receipt: store.receipt_path(run).to_string_lossy().into_owned(),
            verdict,
            reason,
            detail: detail.chars().take(TAIL_CHARACTERS).collect(),
            output: output[start..].to_owned(),
            given_up,
        })
    }

    /// What to tell an agent whose check failed.
    pub fn reason(&self) -> String {
        let output: String = self.output.lines().map(|line| format!("    {line}\n")).collect();
        format!(
            "The gate is not met: {}.\n{output}Go on until `terrarium gate check` passes. Undo any change that is \
             out of scope or protected; `terrarium gate status` shows the contract.",
            self.detail
        )
    }
}

impl Gate<'_> {
    /// Where the gate stands. Damage is a state here, and no error.
    pub fn status(&self) -> Result<Status> {
        self.status_of(None)
    }

    /// The same, with `changed` said of `tree` and not of the checkout.
    pub fn status_of(&self, tree: Option<&Tree>) -> Result<Status> {
        let (state, this, damage) = match self.read() {
            Ok((state, this)) => (state, this, None),
            Err(error) if is_damage(&error) => (State::Damaged, None, Some(error.message)),
            Err(error) => return Err(error),
        };
        let text = |path: &std::path::Path| path.to_string_lossy().into_owned();
        let (this, store) = (this.as_ref(), &self.runner.store);
        let (closing, changed) = match this {
            Some(this) if state == State::Gated => {
                (Report::of_ended(this.stored())?, this.has_changed(tree)?)
            }
            _ => (None, false),
        };
        let (machine, run_id) = (this.map(Loop::machine), closing.and_then(|report| report.run_id));
        let proposal = self.guard()?.and_then(|guard| guard.proposal);
        let next = match state {
            _ if changed => "run `terrarium gate check` again",
            State::Armed if proposal.is_some() => "ask the user to run `terrarium gate lock`",
            _ => state.next(),
        };
        Ok(Status {
            state,
            project: text(&self.project),
            damage,
            proposal,
            loop_id: this.map(|this| this.stored().id.clone()),
            contract: this.and_then(|this| this.terms.driven_by.as_deref()).map(|path| text(path.as_ref())),
            locked: this.map(|this| Offer::new(&this.lock.task, this.lock.policy.name.clone())),
            scratch: this.map(|_| text(&store.gate_scratch(&self.project))),
            checks: machine.map_or(0, |machine| machine.watch_runs()),
            max_checks: machine.and_then(|machine| machine.plan().max_ticks),
            last_check: machine.and_then(|machine| machine.gate()).map(|gate| gate.run),
            given_up: machine
                .filter(|_| state == State::Driving)
                .and_then(|machine| machine.given_up(jiff::Timestamp::now())),
            run_id,
            receipt: run_id.map(|id| text(&store.receipt_path(id))),
            changed,
            next,
        })
    }
}
