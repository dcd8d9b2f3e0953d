//! The keys of the front matter.

use std::{collections::BTreeMap, time::Duration};

use schemars::JsonSchema;
use terrarium_receipt::record::{Command, Expectation};

use super::{
    Fault, Kind, Step,
    entry::{Entry, entries},
    values,
    yaml::Node,
};
use crate::base::budget;

pub(super) const TASK_KEYS: &[&str] = &[
    "run",
    "agent",
    "model",
    "max_turns",
    "max_cost",
    "max_tokens",
    "stall_timeout",
    "proof",
    "setup",
    "must_fail_first",
    "expect",
    "tests",
    "exempt",
    "hidden",
    "repeat",
    "junit",
    "screen",
    "scope",
    "protect",
    "carry",
    "outputs",
    "source",
    "policy",
    "timeout",
    "proof_timeout",
    "at_most_once",
];
pub(super) const CONTRACT_KEYS: &[&str] =
    &["check", "steps", "backlog", "every", "attempts", "max_ticks", "max_time"];
/// Every `carry` is compared with every `outputs`.
const MAX_IGNORED_PATHS: usize = 100;

/// The front matter of a task file or a loop contract.
#[derive(Debug, Default, JsonSchema)]
#[schemars(title = "terrarium task", deny_unknown_fields)]
pub(super) struct FrontMatter {
    /// A command child: shell text, or a list that is argv exactly.
    #[schemars(schema_with = "command_schema")]
    pub(crate) run: Option<Command>,
    /// An agent child: a preset's name, or an argv list.
    #[schemars(schema_with = "command_schema")]
    pub(crate) agent: Option<Command>,
    /// The model that the agent is to use, or a list: a loop moves to the next after `attempts` failures.
    #[schemars(schema_with = "list_schema")]
    pub(crate) model: Vec<String>,
    /// The most turns that the agent may take.
    #[schemars(with = "u32", range(min = 1))]
    pub(crate) max_turns: Option<u32>,
    /// The most that a run, or a whole loop, may cost, in US dollars.
    #[schemars(schema_with = "cost_schema")]
    pub(crate) max_cost: Option<u64>,
    /// The most tokens that a run, or a whole loop, may send and be sent.
    #[schemars(schema_with = "tokens_schema")]
    pub(crate) max_tokens: Option<u64>,
    /// How long a preset's agent may be silent, when no tool call of its own is running.
    #[schemars(schema_with = "duration_schema")]
    pub(crate) stall_timeout: Option<Duration>,
    /// What terrarium runs after the child. A loop goes on until it passes.
    #[schemars(schema_with = "command_schema")]
    pub(crate) proof: Option<Command>,
    /// A command that installs dependencies.
    #[schemars(schema_with = "command_schema")]
    pub(crate) setup: Option<Command>,
    /// Whether the proof must fail on the input.
    pub(crate) must_fail_first: bool,
    /// What the tests must show. Without it, the proof's exit status is judged.
    #[schemars(with = "Expectation")]
    pub(crate) expect: Option<Expectation>,
    /// Paths or globs of test code and test data, in place of the usual names.
    #[schemars(schema_with = "list_schema")]
    pub(crate) tests: Option<Vec<String>>,
    /// Ids or globs of tests that may fail, vanish or change.
    #[schemars(schema_with = "list_schema")]
    pub(crate) exempt: Vec<String>,
    /// Paths or globs in the tree that only the proof sees.
    #[schemars(schema_with = "list_schema")]
    pub(crate) hidden: Vec<String>,
    /// How many times in all the proof must pass.
    #[schemars(with = "u32", range(min = 1))]
    pub(crate) repeat: Option<u32>,
    /// Paths or globs of the JUnit XML that the proof writes.
    #[schemars(schema_with = "list_schema")]
    pub(crate) junit: Vec<String>,
    /// Paths or globs that may change. `[]` is read-only.
    #[schemars(schema_with = "list_schema")]
    pub(crate) scope: Option<Vec<String>>,
    /// Paths or globs under which nothing may be edited, deleted or added.
    #[schemars(schema_with = "list_schema")]
    pub(crate) protect: Option<Vec<String>>,
    /// Git-ignored paths that the sandbox should see.
    #[schemars(schema_with = "list_schema")]
    pub(crate) carry: Option<Vec<String>>,
    /// Git-ignored paths that belong in the change set.
    #[schemars(schema_with = "list_schema")]
    pub(crate) outputs: Vec<String>,
    /// The tree to work on, relative to the task file.
    #[schemars(with = "String")]
    pub(crate) source: Option<String>,
    /// A built-in policy's name, or a file.
    #[schemars(with = "String")]
    pub(crate) policy: Option<String>,
    /// The child's time limit.
    #[schemars(schema_with = "duration_schema")]
    pub(crate) timeout: Option<Duration>,
    /// The proof's time limit.
    #[schemars(schema_with = "duration_schema")]
    pub(crate) proof_timeout: Option<Duration>,
    /// Whether a remote run whose worker is lost ends, and is not given to another.
    pub(crate) at_most_once: bool,
    /// Contracts only: the proof of one step.
    #[schemars(schema_with = "command_schema")]
    pub(crate) check: Option<Command>,
    /// Contracts only: task files to run, as their `needs` allow.
    pub(crate) steps: Vec<Step>,
    /// Contracts only: a Markdown checklist, or `auto`.
    #[schemars(with = "String")]
    pub(crate) backlog: Option<String>,
    /// Contracts only: the wait between ticks that have nothing to do.
    #[schemars(schema_with = "duration_schema")]
    pub(crate) every: Option<Duration>,
    /// Contracts only: the failed ticks on one backlog item before the others get their turn.
    #[schemars(with = "u32", range(min = 1))]
    pub(crate) attempts: Option<u32>,
    /// Contracts only: the most children that may start.
    #[schemars(with = "u32", range(min = 1))]
    pub(crate) max_ticks: Option<u32>,
    /// Contracts only: the loop's time limit.
    #[schemars(schema_with = "duration_schema")]
    pub(crate) max_time: Option<Duration>,
    /// An agent that gives a second opinion on a pass.
    #[schemars(schema_with = "command_schema")]
    pub(crate) screen: Option<Command>,
    /// The line of each key that is set.
    #[schemars(skip)]
    pub(crate) lines: BTreeMap<String, usize>,
}

// To other YAML readers, `true` and `1.5` are not strings.
fn command_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({
        "type": ["string", "boolean", "array"],
        "items": { "type": ["string", "boolean", "number", "null"] },
        "minItems": 1,
    })
}

pub(super) fn list_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({ "type": ["string", "array"], "items": { "type": "string" } })
}

fn duration_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({ "type": ["string", "number"], "examples": ["90s", "10m", "1h30m"] })
}

fn cost_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({ "type": ["string", "number"], "examples": [5, "$2.50"] })
}

fn tokens_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({ "type": ["string", "integer"], "examples": [500_000, "2M"] })
}

/// The JSON Schema of the front matter of task files and loop contracts.
pub fn schema() -> serde_json::Value {
    let mut schema = schemars::schema_for!(FrontMatter);
    schema.remove("required");
    schema.to_value()
}

impl FrontMatter {
    pub(super) fn read(root: Option<&Node>, kind: Kind) -> Result<Self, Fault> {
        let mut keys = Self::default();
        let Some(root) = root else { return Ok(keys) };
        for entry in entries(root, &[TASK_KEYS, CONTRACT_KEYS].concat())? {
            if kind == Kind::Task && CONTRACT_KEYS.contains(&entry.key) {
                return Err(entry
                    .fault("is a key of a loop contract, and this was read as a single task")
                    .hint("run the file with `terrarium loop run`, or remove the key"));
            }
            keys.set(&entry)?;
            keys.lines.insert(entry.key.to_owned(), entry.line);
        }
        keys.check_together()?;
        Ok(keys)
    }

    fn set(&mut self, entry: &Entry<'_>) -> Result<(), Fault> {
        match entry.key {
            "run" => self.run = Some(entry.command()?),
            "agent" => self.agent = Some(entry.command()?),
            "model" => self.model = entry.names()?,
            "max_cost" => self.max_cost = Some(entry.parsed(budget::parse_cost)?),
            "max_tokens" => self.max_tokens = Some(entry.parsed(budget::parse_tokens)?),
            "stall_timeout" => self.stall_timeout = Some(entry.duration()?),
            "attempts" => self.attempts = Some(entry.count()?),
            "max_turns" => self.max_turns = Some(entry.count()?),
            "proof" => self.proof = Some(entry.command()?),
            "setup" => self.setup = Some(entry.command()?),
            "at_most_once" => self.at_most_once = entry.switch()?,
            "must_fail_first" => self.must_fail_first = entry.switch()?,
            "expect" => self.expect = Some(entry.expectation()?),
            "tests" => self.tests = Some(entry.patterns()?),
            "exempt" => self.exempt = entry.test_ids()?,
            "hidden" => self.hidden = entry.patterns()?,
            "repeat" => self.repeat = Some(entry.count()?),
            "junit" => self.junit = entry.patterns()?,
            "scope" => self.scope = Some(entry.patterns()?),
            "protect" => self.protect = Some(entry.patterns()?),
            "carry" => self.carry = Some(entry.patterns()?),
            "outputs" => self.outputs = entry.patterns()?,
            "source" => self.source = Some(entry.name()?),
            "policy" => self.policy = Some(entry.name()?),
            "timeout" => self.timeout = Some(entry.duration()?),
            "proof_timeout" => self.proof_timeout = Some(entry.duration()?),
            "check" => self.check = Some(entry.command()?),
            "steps" => self.steps = entry.steps()?,
            "backlog" => self.backlog = Some(entry.name()?),
            "every" => self.every = Some(entry.duration()?),
            "max_ticks" => self.max_ticks = Some(entry.count()?),
            "max_time" => self.max_time = Some(entry.duration()?),
            "screen" => self.screen = Some(entry.command()?),
            _ => return Err(entry.fault("is not a key")),
        }
        Ok(())
    }

    fn check_together(&self) -> Result<(), Fault> {
        let line =
            |keys: &[&str]| keys.iter().filter_map(|key| self.lines.get(*key)).copied().max().unwrap_or(1);
        if self.run.is_some() && self.agent.is_some() {
            return Err(Fault::new(line(&["run", "agent"]), "both `run` and `agent` are set")
                .hint("keep `run` for a command, or `agent` for an agent"));
        }
        let carry = self.carry.as_deref().unwrap_or_default();
        if carry.len().max(self.outputs.len()) > MAX_IGNORED_PATHS {
            let cause = format!("`carry` and `outputs` take at most {MAX_IGNORED_PATHS} paths each");
            return Err(
                Fault::new(line(&["carry", "outputs"]), cause).hint("name their folders, or use a glob")
            );
        }
        for carried in carry {
            if values::is_everything(carried) {
                return Err(Fault::new(
                    line(&["carry"]),
                    "`carry` may not be everything: ignored files hold secrets",
                )
                .hint("name the folders that the task needs, like `carry: [node_modules]`"));
            } else if let Some(output) = self.outputs.iter().find(|output| values::overlap(carried, output)) {
                let cause = format!("{output:?} in `outputs` overlaps {carried:?} in `carry`");
                return Err(Fault::new(line(&["carry", "outputs"]), cause)
                    .hint("carried files are never in the change set: remove one of the two"));
            }
        }
        Ok(())
    }
}
