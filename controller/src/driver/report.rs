//! The report of where a loop stands. The report of a loop that has ended is its summary.

use serde::{Deserialize, Serialize};
use terrarium_receipt::{
    Ending, RunId,
    record::{Limit, Opinion, Screen},
};
use terrarium_runner::{Context, Result, run::Finished, store::StoredLoop};

use super::Loop;
use crate::machine::{Halt, Signature};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub loop_id: String,
    pub title: String,
    pub contract: String,
    /// `running` or `ended`.
    pub state: String,
    pub reason: Option<Ending>,
    pub detail: Option<String>,
    /// How many workers were started, less those that the API failed.
    pub ticks: u32,
    /// For a watch, how often it ran the gate.
    pub looks: Option<u32>,
    pub accepted: Vec<RunId>,
    pub rejected: Vec<RunId>,
    /// The closing receipt's run id, and where it is stored.
    pub run_id: Option<RunId>,
    pub receipt: Option<String>,
    /// The paths that may change. `None` allows every path.
    pub scope: Option<Vec<String>>,
    /// The steps and items that were finished.
    pub closed: Vec<String>,
    pub gate: Option<String>,
    /// The gate's last run, and whether that holds for the present tree.
    pub gate_run: Option<RunId>,
    pub gate_holds: bool,
    pub evidence: Option<Screen>,
    pub screen: Option<Screen>,
    pub last_signature: Option<Signature>,
    pub remains: Vec<String>,
    /// Failed attempts that the next workers would build on.
    pub drafts: Vec<RunId>,
    /// What would make it useful to go on.
    pub restart: Option<String>,
}

impl Report {
    /// The report that a loop ended with, if it has ended.
    pub fn of_ended(stored: &StoredLoop) -> Result<Option<Self>> {
        stored
            .ended
            .as_ref()
            .map(|(_, text)| serde_json::from_str(text).cannot("read the loop's report"))
            .transpose()
    }
}

impl Loop<'_> {
    /// Where a loop that has not ended stands.
    pub fn current_report(&self) -> Report {
        self.report(None)
    }

    #[deprecated(note = "renamed to `current_report`")]
    pub fn standing(&self) -> Report {
        self.current_report()
    }

    pub(super) fn report(&self, end: Option<(&Halt, &Finished)>) -> Report {
        let machine = &self.machine;
        let (halt, closing) = end.unzip();
        let rules = &machine.plan().rules;
        let is_watch = machine.plan().is_watch();
        let contract = self.stored.contract.to_string_lossy();
        // A watch moves its state too, but it has no workers whose changes could be accepted.
        let accepted =
            if is_watch { Vec::new() } else { machine.accepted().map(|(_, run, _)| run).collect() };
        Report {
            loop_id: self.stored.id.clone(),
            title: self.stored.title.clone(),
            contract: contract.to_string(),
            state: if end.is_some() { "ended" } else { "running" }.to_owned(),
            reason: halt.map(|halt| halt.reason),
            detail: halt.map(|halt| halt.detail.clone()),
            ticks: machine.ticks(),
            looks: is_watch.then(|| machine.watch_runs()),
            accepted,
            rejected: machine.rejected().to_vec(),
            run_id: closing.map(|closing| closing.result.run_id),
            receipt: closing.map(|closing| closing.path.to_string_lossy().into_owned()),
            scope: rules.scope.clone(),
            closed: machine.closed().into_iter().map(str::to_owned).collect(),
            gate: rules.proof.as_ref().map(ToString::to_string),
            gate_run: machine.gate().map(|gate| gate.run),
            gate_holds: machine.gate_holds(),
            evidence: closing.and_then(|closing| closing.result.evidence.clone()),
            screen: closing.and_then(|closing| closing.result.screen.clone()),
            last_signature: machine.last_signature().cloned(),
            remains: machine.remaining(),
            drafts: machine.drafts().into_iter().map(|(_, run)| run).collect(),
            restart: halt.map(|halt| self.restart_advice(halt.reason, &contract)),
        }
    }

    /// The screen's opinion, or why it was skipped. A contract with no `screen` has neither.
    pub(super) fn second_opinion(&self, halt: &Halt) -> Option<Screen> {
        self.terms.screen.as_ref()?;
        if let Some(opinion) = self.machine.second_opinion() {
            return Some(opinion.clone());
        }
        let why = match halt.reason {
            Ending::GateMet => "it could not be asked before the loop ended",
            _ => "the contract's proof did not pass",
        };
        Some(Screen::new(Opinion::Skipped, why))
    }

    /// What the user can do to take a loop further after this ending.
    fn restart_advice(&self, reason: Ending, contract: &str) -> String {
        let is_plain = contract.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c));
        let name =
            if is_plain { contract.to_owned() } else { format!("'{}'", contract.replace('\'', r"'\''")) };
        let resume = format!("terrarium loop resume {name}");
        let afresh = format!("terrarium loop run {name} --new");
        match reason {
            Ending::GateMet => "not needed, as the goal is met".to_owned(),
            Ending::NoProgress => format!("tell the agent something new, with `{resume} --note TEXT`"),
            Ending::Budget if self.is_full() == Ok(true) => {
                format!("take its work with `apply --partial`, and then run `{afresh}`")
            }
            Ending::Budget => {
                format!(
                    "raise the budget, as in `{resume} {}`; resuming also renews the time",
                    self.larger_budget()
                )
            }
            Ending::Stopped => format!("run `{resume}`, with a `--note` for the next tick if you have one"),
            Ending::Blocked => format!(
                "do what remains yourself, then `{resume} --note TEXT`, or `apply --partial` and `{afresh}`"
            ),
            Ending::Untrusted => {
                format!("restore the receipt as it was signed, or start again with `{afresh}`")
            }
            _ if !self.hints.is_empty() => {
                format!("follow the hint and run `{afresh}`, or `{resume}` if a child can mend this")
            }
            _ => format!("fix the error, and then run `{resume}`"),
        }
    }

    /// A flag that raises the budget which has run out.
    fn larger_budget(&self) -> String {
        let machine = &self.machine;
        let spent = machine.usage();
        match machine.caps().reached_by(spent) {
            Some(Limit::Cost) => format!("--max-cost {}", (spent.cost_micro_usd * 2).div_ceil(1_000_000)),
            Some(_) => format!("--max-tokens {}", spent.tokens() * 2),
            None => format!("--max-ticks {}", machine.ticks().max(machine.watch_runs()) + 10),
        }
    }
}
