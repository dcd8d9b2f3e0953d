//! The keys of the front matter.

use std::{collections::BTreeMap, time::Duration};

use schemars::JsonSchema;
use terrarium_receipt::record::Command;

use super::{
    Fault, Kind, Step, normalize_pattern, parse_duration, values,
    yaml::{Node, Value},
};
use crate::shell;

pub(super) const TASK_KEYS: &[&str] = &[
    "run",
    "agent",
    "model",
    "max_turns",
    "proof",
    "setup",
    "must_fail_first",
    "scope",
    "protect",
    "carry",
    "outputs",
    "source",
    "policy",
    "timeout",
    "proof_timeout",
];
pub(super) const CONTRACT_KEYS: &[&str] =
    &["check", "steps", "backlog", "every", "max_ticks", "max_time", "screen"];
const MAX_STEPS: usize = 1000;
/// Every `carry` is compared with every `outputs`.
const MAX_IGNORED_PATHS: usize = 100;

/// The front matter of a task file or a loop contract.
#[derive(Debug, Default, JsonSchema)]
#[schemars(title = "terrarium task", deny_unknown_fields)]
pub(super) struct FrontMatter {
    /// A command child: shell text, or a list that is argv exactly.
    #[schemars(schema_with = "command_schema")]
    pub run: Option<Command>,
    /// An agent child: a preset's name, or an argv list.
    #[schemars(schema_with = "command_schema")]
    pub agent: Option<Command>,
    /// The model that the agent is to use.
    #[schemars(with = "String")]
    pub model: Option<String>,
    /// The most turns that the agent may take.
    #[schemars(with = "u32", range(min = 1))]
    pub max_turns: Option<u32>,
    /// What terrarium runs after the child. In a contract it is the stop gate.
    #[schemars(schema_with = "command_schema")]
    pub proof: Option<Command>,
    /// A command that installs dependencies.
    #[schemars(schema_with = "command_schema")]
    pub setup: Option<Command>,
    /// Whether the proof must fail on the input.
    pub must_fail_first: bool,
    /// Paths or globs that may change. `[]` is read-only.
    #[schemars(schema_with = "list_schema")]
    pub scope: Option<Vec<String>>,
    /// Paths or globs under which nothing may be edited, deleted or added.
    #[schemars(schema_with = "list_schema")]
    pub protect: Option<Vec<String>>,
    /// Git-ignored paths that the sandbox should see.
    #[schemars(schema_with = "list_schema")]
    pub carry: Option<Vec<String>>,
    /// Git-ignored paths that belong in the change set.
    #[schemars(schema_with = "list_schema")]
    pub outputs: Vec<String>,
    /// The tree to work on, relative to the task file.
    #[schemars(with = "String")]
    pub source: Option<String>,
    /// A built-in policy's name, or a file.
    #[schemars(with = "String")]
    pub policy: Option<String>,
    /// The child's time limit.
    #[schemars(schema_with = "duration_schema")]
    pub timeout: Option<Duration>,
    /// The proof's time limit.
    #[schemars(schema_with = "duration_schema")]
    pub proof_timeout: Option<Duration>,
    /// Contracts only: the proof of one step.
    #[schemars(schema_with = "command_schema")]
    pub check: Option<Command>,
    /// Contracts only: task files to run, as their `needs` allow.
    pub steps: Vec<Step>,
    /// Contracts only: a Markdown checklist, or `auto`.
    #[schemars(with = "String")]
    pub backlog: Option<String>,
    /// Contracts only: the wait between ticks that have nothing to do.
    #[schemars(schema_with = "duration_schema")]
    pub every: Option<Duration>,
    /// Contracts only: the most workers that may start.
    #[schemars(with = "u32", range(min = 1))]
    pub max_ticks: Option<u32>,
    /// Contracts only: the loop's time limit.
    #[schemars(schema_with = "duration_schema")]
    pub max_time: Option<Duration>,
    /// Contracts only: an agent that gives a second opinion on the gate's output.
    #[schemars(schema_with = "command_schema")]
    pub screen: Option<Command>,
    /// The line of each key that is set.
    #[schemars(skip)]
    pub lines: BTreeMap<String, usize>,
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
            "model" => self.model = Some(entry.name()?),
            "max_turns" => self.max_turns = Some(entry.count()?),
            "proof" => self.proof = Some(entry.command()?),
            "setup" => self.setup = Some(entry.command()?),
            "must_fail_first" => self.must_fail_first = entry.switch()?,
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

/// A known key and its value.
struct Entry<'a> {
    key: &'a str,
    line: usize,
    value: &'a Value,
}

fn entries<'a>(node: &'a Node, known: &[&str]) -> Result<Vec<Entry<'a>>, Fault> {
    let not_keys = |line| {
        Fault::new(line, "expected lines of the form `key: value`")
            .hint("put a space after each colon, and prose below the closing `---`")
    };
    let Value::Map(pairs) = &node.value else { return Err(not_keys(node.line)) };
    let mut entries: Vec<Entry<'_>> = Vec::new();
    for (key, Node { value, .. }) in pairs {
        let Node { line, value: Value::Text { text: key, .. } } = key else { return Err(not_keys(key.line)) };
        let entry = Entry { key, line: *line, value };
        if !known.contains(&entry.key) {
            let typed: String = key.chars().take(40).collect();
            let likeness = |key: &&&str| (strsim::jaro_winkler(&typed.to_lowercase(), key) * 1e6) as u32;
            let nearest = known.iter().max_by_key(likeness).unwrap_or(&"");
            return Err(Fault::new(*line, format!("unknown key `{}`", typed.escape_debug()))
                .hint(format!("did you mean `{nearest}`? The keys are {}", known.join(", "))));
        } else if let Some(first) = entries.iter().find(|first| first.key == key) {
            return Err(entry
                .fault(&format!("is already set on line {}", first.line))
                .hint("join the two values"));
        } else if is_null(value) {
            let or = if key == "scope" { "; `scope: []` is read-only" } else { "" };
            return Err(entry.fault("has no value").hint(format!("give it one, or remove the line{or}")));
        }
        entries.push(entry);
    }
    Ok(entries)
}

fn is_null(value: &Value) -> bool {
    match value {
        Value::Text { text, plain } => *plain && matches!(text.as_str(), "~" | "null" | "Null" | "NULL"),
        other => matches!(other, Value::Empty),
    }
}

impl Entry<'_> {
    fn fault(&self, what: &str) -> Fault {
        Fault::new(self.line, format!("`{}` {what}", self.key))
    }

    /// Turns `cause; fix` into a fault.
    fn explain(&self, line: usize, message: &str) -> Fault {
        let (cause, fix) = message.rsplit_once("; ").unwrap_or((message, "correct the value"));
        Fault::new(line, format!("in `{}`, {cause}", self.key)).hint(fix)
    }

    fn name(&self) -> Result<String, Fault> {
        match self.value {
            Value::Text { text, .. } if !text.trim().is_empty() => Ok(text.trim().to_owned()),
            _ => Err(self
                .fault("takes one value that is not blank")
                .hint(format!("write `{}: VALUE`", self.key))),
        }
    }

    fn count(&self) -> Result<u32, Fault> {
        let count = self.name()?.parse().ok().filter(|count| *count > 0);
        count.ok_or_else(|| {
            self.fault("is not a whole number above 0").hint(format!("write `{}: 20`", self.key))
        })
    }

    fn switch(&self) -> Result<bool, Fault> {
        match self.name()?.to_lowercase().as_str() {
            "true" | "yes" | "on" => Ok(true),
            "false" | "no" | "off" => Ok(false),
            _ => Err(self.fault("is neither true nor false").hint(format!("write `{}: true`", self.key))),
        }
    }

    fn duration(&self) -> Result<Duration, Fault> {
        parse_duration(&self.name()?).map_err(|message| self.explain(self.line, &message))
    }

    /// The items of a list, with their lines. One string stands for a list of one.
    fn list(&self) -> Result<Vec<(usize, String)>, Fault> {
        let not_text = |line| {
            Fault::new(line, format!("`{}` takes text, or a list of texts", self.key))
                .hint("put quotes around text that is empty, holds `: `, or begins with `{` or `[`")
        };
        let item = |node: &Node| match &node.value {
            Value::Text { text, .. } => Ok((node.line, text.clone())),
            _ => Err(not_text(node.line)),
        };
        match self.value {
            Value::Text { text, .. } => Ok(vec![(self.line, text.clone())]),
            Value::List(items) => items.iter().map(item).collect(),
            _ => Err(not_text(self.line)),
        }
    }

    fn command(&self) -> Result<Command, Fault> {
        let command = match self.value {
            Value::Text { text, .. } => {
                // `"! grep '\bTODO' f"` would look for a backspace, and always pass.
                if text.contains(|c: char| c.is_control() && !matches!(c, '\n' | '\t')) {
                    return Err(self.fault("holds a control character").hint(
                        "YAML reads a backslash in double quotes as an escape: use single quotes or `|`",
                    ));
                }
                Command::Shell(text.clone())
            }
            Value::List(items)
                if let Some(Node { value: Value::Text { text, plain: true }, .. }) = items.first()
                    && text.contains(' ') =>
            {
                return Err(self.fault("is a list, so it is one program and its arguments, but the program has a space")
                    .hint("for shell text such as `[ -f x ]` or several commands, write `|` after the key and indent it below"));
            }
            _ => Command::Argv(self.list()?.into_iter().map(|(_, word)| word).collect()),
        };
        if shell::is_blank(&command) {
            return Err(self.fault("has no command in it").hint("write the command, or remove the key"));
        }
        Ok(command)
    }

    fn patterns(&self) -> Result<Vec<String>, Fault> {
        // `protect: tests, Cargo.toml` would be one path, and protect nothing.
        if let Value::Text { text, plain: true } = self.value
            && (text.contains(' ') || text.contains(',') && !text.contains('{'))
        {
            return Err(self.fault("looks like several paths, but would be read as one").hint(format!(
                "write a list, like `{}: [src, docs]`; put quotes around a single path",
                self.key
            )));
        }
        let pattern =
            |(line, text): (usize, String)| normalize_pattern(&text).map_err(|why| self.explain(line, &why));
        self.list()?.into_iter().map(pattern).collect()
    }

    fn steps(&self) -> Result<Vec<Step>, Fault> {
        const EXAMPLE: &str = "write each step like `- {name: docs, task: docs.md, needs: [code]}`";
        let items = match self.value {
            Value::List(items) if (1..=MAX_STEPS).contains(&items.len()) => items,
            _ => return Err(self.fault(&format!("takes a list of 1 to {MAX_STEPS} steps")).hint(EXAMPLE)),
        };
        let mut steps: Vec<Step> = Vec::new();
        for item in items {
            let mut step = Step::default();
            if let Value::Map(_) = item.value {
                for entry in entries(item, &["name", "task", "needs"])? {
                    match entry.key {
                        "name" => step.name = entry.name()?,
                        "task" => step.task = entry.name()?,
                        _ => step.needs = entry.list()?.into_iter().map(|(_, name)| name).collect(),
                    }
                }
            }
            if step.name.is_empty() || step.task.is_empty() {
                return Err(Fault::new(item.line, "a step needs a `name` and a `task`").hint(EXAMPLE));
            } else if steps.iter().any(|other| other.name == step.name) {
                return Err(
                    Fault::new(item.line, format!("two steps are named {:?}", step.name)).hint("rename one")
                );
            }
            steps.push(step);
        }
        check_order(steps.iter().zip(items.iter().map(|item| item.line)).collect())?;
        Ok(steps)
    }
}

/// Checks that every step, given with its line, can start at some time.
fn check_order(mut waiting: Vec<(&Step, usize)>) -> Result<(), Fault> {
    let mut open: std::collections::HashSet<_> = waiting.iter().map(|(step, _)| &step.name).collect();
    for (step, line) in &waiting {
        if let Some(need) = step.needs.iter().find(|need| !open.contains(need)) {
            return Err(Fault::new(*line, format!("step {:?} needs {need:?}, which is no step", step.name))
                .hint("`needs` is a list of the names of other steps"));
        }
    }
    while let Some(&(_, line)) = waiting.first() {
        let before = waiting.len();
        waiting.retain(|(step, _)| {
            step.needs.iter().any(|need| open.contains(need)) || !open.remove(&step.name)
        });
        if waiting.len() == before {
            let names: Vec<_> = waiting.iter().take(10).map(|(step, _)| &step.name).collect();
            return Err(Fault::new(line, format!("these steps wait on a cycle of `needs`: {names:?}"))
                .hint("remove one of the `needs` in the cycle"));
        }
    }
    Ok(())
}
