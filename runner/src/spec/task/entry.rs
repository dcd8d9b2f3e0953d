//! Reading the value of one key.

use std::{collections::HashSet, time::Duration};

use terrarium_receipt::record::{Command, Expectation};

use super::{
    Fault, Step, normalize_pattern, parse_duration,
    yaml::{Node, Value},
};
use crate::spec::shell;

const MAX_STEPS: usize = 1000;

/// A known key and its value.
pub(super) struct Entry<'a> {
    pub(crate) key: &'a str,
    pub(crate) line: usize,
    value: &'a Value,
}

pub(super) fn entries<'a>(node: &'a Node, known: &[&str]) -> Result<Vec<Entry<'a>>, Fault> {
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
            return Err(Fault::new(*line, format!("unknown key `{}`", typed.escape_debug()))
                .hint(guess(&typed, known)));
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

/// The hint for the unknown key `typed`.
fn guess(typed: &str, known: &[&str]) -> String {
    const LEAST_LIKENESS: f64 = 0.82;
    let likeness = |key: &str| strsim::jaro_winkler(&typed.to_lowercase(), key);
    let nearest = known.iter().max_by(|one, other| likeness(one).total_cmp(&likeness(other)));
    let start = match nearest.filter(|key| likeness(key) >= LEAST_LIKENESS) {
        Some(key) => format!("did you mean `{key}`?"),
        None => "if this front matter is for another tool, take it out.".to_owned(),
    };
    format!("{start} The keys are {}", known.join(", "))
}

fn is_null(value: &Value) -> bool {
    match value {
        Value::Text { text, plain } => *plain && matches!(text.as_str(), "~" | "null" | "Null" | "NULL"),
        other => matches!(other, Value::Empty),
    }
}

impl Entry<'_> {
    pub(super) fn fault(&self, what: &str) -> Fault {
        Fault::new(self.line, format!("`{}` {what}", self.key))
    }

    /// Turns `cause; fix` into a fault.
    fn explain(&self, line: usize, message: &str) -> Fault {
        let (cause, fix) = message.rsplit_once("; ").unwrap_or((message, "correct the value"));
        Fault::new(line, format!("in `{}`, {cause}", self.key)).hint(fix)
    }

    pub(super) fn name(&self) -> Result<String, Fault> {
        match self.value {
            Value::Text { text, .. } if !text.trim().is_empty() => Ok(text.trim().to_owned()),
            _ => Err(self
                .fault("takes one value that is not blank")
                .hint(format!("write `{}: VALUE`", self.key))),
        }
    }

    pub(super) fn count(&self) -> Result<u32, Fault> {
        let count = self.name()?.parse().ok().filter(|count| *count > 0);
        count.ok_or_else(|| {
            self.fault("is not a whole number above 0").hint(format!("write `{}: 20`", self.key))
        })
    }

    pub(super) fn switch(&self) -> Result<bool, Fault> {
        match self.name()?.to_lowercase().as_str() {
            "true" | "yes" | "on" => Ok(true),
            "false" | "no" | "off" => Ok(false),
            _ => Err(self.fault("is neither true nor false").hint(format!("write `{}: true`", self.key))),
        }
    }

    pub(super) fn expectation(&self) -> Result<Expectation, Fault> {
        Expectation::from_name(&self.name()?).ok_or_else(|| {
            self.fault("is neither `progress` nor `no-regression`").hint(
                "write `expect: progress` for a fix or a feature, or `expect: no-regression` for a refactor",
            )
        })
    }

    pub(super) fn test_ids(&self) -> Result<Vec<String>, Fault> {
        let ids: Vec<String> = self.list()?.into_iter().map(|(_, id)| id).collect();
        if ids.iter().any(|id| id.trim().is_empty()) {
            return Err(self.fault("holds an empty id").hint("name a test, or a glob such as \"net::*\""));
        }
        Ok(ids)
    }

    pub(super) fn duration(&self) -> Result<Duration, Fault> {
        self.parsed(parse_duration)
    }

    /// The one value, as `parse` reads it. Its error has the form `cause; fix`.
    pub(super) fn parsed<T>(&self, parse: fn(&str) -> Result<T, String>) -> Result<T, Fault> {
        parse(&self.name()?).map_err(|message| self.explain(self.line, &message))
    }

    /// One name, or a list of at least one.
    pub(super) fn names(&self) -> Result<Vec<String>, Fault> {
        let Value::List(_) = self.value else { return Ok(vec![self.name()?]) };
        let names: Vec<String> = self.list()?.iter().map(|(_, name)| name.trim().to_owned()).collect();
        if names.is_empty() || names.iter().any(String::is_empty) {
            return Err(self
                .fault("is a list with no name, or with a blank one")
                .hint(format!("write `{}: [FIRST, SECOND]`", self.key)));
        }
        Ok(names)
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

    pub(super) fn command(&self) -> Result<Command, Fault> {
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

    pub(super) fn patterns(&self) -> Result<Vec<String>, Fault> {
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

    pub(super) fn steps(&self) -> Result<Vec<Step>, Fault> {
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
    let mut open: HashSet<_> = waiting.iter().map(|(step, _)| &step.name).collect();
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
