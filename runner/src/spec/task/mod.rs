//! Task files and loop contracts: Markdown with optional YAML front matter.

mod entry;
mod file;
mod keys;
mod markdown;
mod prompt;
mod test_terms;
#[cfg(test)]
mod tests;
mod values;
mod yaml;

use std::{path::Path, time::Duration};

use schemars::JsonSchema;
use terrarium_receipt::{Digest, record::Command, text};

use self::keys::FrontMatter;
pub use self::{keys::schema, values::parse_duration};
pub(crate) use self::{test_terms::TestTerms, values::normalize_pattern};
use crate::{Error, Result, base::budget::Caps, spec::shell};

const MAX_BYTES: usize = 1 << 20;
const MAX_TITLE_CHARS: usize = 120;

/// A task as its file states it. What the file omits is `None`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Task {
    /// The whole file, decoded.
    pub text: String,
    /// The digest of `text`.
    pub fingerprint: Digest,
    /// The first heading, else the first line, else the command.
    pub title: String,
    /// All that follows the front matter.
    pub body: String,
    pub run: Option<Command>,
    /// A preset's name as [`Command::Shell`], or an argv.
    pub agent: Option<Command>,
    /// The first, if the file has a list.
    pub model: Option<String>,
    pub max_turns: Option<u32>,
    pub proof: Option<Command>,
    pub setup: Option<Command>,
    pub must_fail_first: bool,
    /// Like the other paths, normalized.
    pub scope: Option<Vec<String>>,
    pub protect: Option<Vec<String>>,
    pub carry: Option<Vec<String>>,
    pub outputs: Vec<String>,
    pub source: Option<String>,
    pub policy: Option<String>,
    pub timeout: Option<Duration>,
    pub proof_timeout: Option<Duration>,
    pub at_most_once: bool,
}

/// A task file that drives a loop.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Contract {
    /// The worker and its rules. The proof is the stop gate.
    pub task: Task,
    pub check: Option<Command>,
    /// Their names are distinct, and their `needs` name steps and form no cycle.
    pub steps: Vec<Step>,
    pub backlog: Option<String>,
    pub every: Option<Duration>,
    pub attempts: Option<u32>,
    pub max_ticks: Option<u32>,
    pub max_time: Option<Duration>,
    pub screen: Option<Command>,
}

/// One step of a contract.
#[derive(Clone, Debug, Default, PartialEq, Eq, JsonSchema)]
#[schemars(deny_unknown_fields)]
#[non_exhaustive]
pub struct Step {
    /// What other steps call it.
    pub name: String,
    /// Its task file.
    pub task: String,
    /// The steps that must be accepted before it starts.
    #[schemars(default, schema_with = "keys::list_schema")]
    pub needs: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Task,
    Contract,
}

/// What is wrong on one line of a file.
#[derive(Debug)]
struct Fault {
    line: usize,
    cause: String,
    hint: Option<String>,
}

impl Fault {
    fn new(line: usize, cause: impl Into<String>) -> Self {
        Self { line, cause: cause.into(), hint: None }
    }

    fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    fn in_file(self, name: &str) -> Error {
        Error { hint: self.hint, ..Error::input(format!("{name}:{}: {}", self.line, self.cause)) }
    }
}

/// A time limit, as a receipt records it.
pub(crate) fn milliseconds(time: Duration) -> u64 {
    u64::try_from(time.as_millis()).unwrap_or(u64::MAX)
}

impl Task {
    /// A task with no text and no key set, for one that is put together and not read.
    pub fn blank() -> Self {
        Self {
            text: String::new(),
            fingerprint: Digest::of([]),
            title: String::new(),
            body: String::new(),
            run: None,
            agent: None,
            model: None,
            max_turns: None,
            proof: None,
            setup: None,
            must_fail_first: false,
            scope: None,
            protect: None,
            carry: None,
            outputs: Vec::new(),
            source: None,
            policy: None,
            timeout: None,
            proof_timeout: None,
            at_most_once: false,
        }
    }

    /// Reads a file, or a pipe that ends soon.
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&path.display().to_string(), &file::read(path, file::PIPE_WAIT)?)
    }

    /// Errors call the file `name`.
    pub fn parse(name: &str, bytes: &[u8]) -> Result<Self> {
        let task = Self::parse_before_flags(name, bytes)?;
        task.refuse_a_gate_in_prose(name)?;
        Ok(task)
    }

    /// As [`read`](Self::read), but its `## Stop gate` may be only prose, since `--proof` may follow.
    pub(crate) fn read_before_flags(path: &Path) -> Result<Self> {
        Self::parse_before_flags(&path.display().to_string(), &file::read(path, file::PIPE_WAIT)?)
    }

    fn parse_before_flags(name: &str, bytes: &[u8]) -> Result<Self> {
        parse(bytes, Kind::Task).map(|contract| contract.task).map_err(|fault| fault.in_file(name))
    }

    /// The keys that say how its tests are judged.
    pub(crate) fn test_terms(&self) -> TestTerms {
        let FrontMatter { expect, tests, exempt, hidden, repeat, junit, .. } = self.front_matter();
        TestTerms { expect, tests, exempt, hidden, repeat, junit }
    }

    /// The agent that is to give a second opinion on a pass.
    pub fn screen(&self) -> Option<Command> {
        self.front_matter().screen
    }

    /// Its `max_cost` and `max_tokens`.
    pub fn caps(&self) -> Caps {
        let keys = self.front_matter();
        Caps::new(keys.max_cost, keys.max_tokens)
    }

    pub(crate) fn stall_timeout(&self) -> Option<Duration> {
        self.front_matter().stall_timeout
    }

    /// Refuses a `## Stop gate` that is only prose, for a run that has no other proof. Errors call the file `name`.
    pub(crate) fn refuse_a_gate_in_prose(&self, name: &str) -> Result<()> {
        match parse_parts(self.text.as_bytes(), Kind::Contract).ok().and_then(|parsed| parsed.gate_in_prose) {
            Some(line) => Err(markdown::no_command(line).in_file(name)),
            None => Ok(()),
        }
    }

    /// The `carry` of the task whose file had this `text`.
    pub(crate) fn carry_in(text: &str) -> Option<Vec<String>> {
        Self { text: text.to_owned(), ..Self::blank() }.front_matter().carry
    }

    /// All the models that its file lists, in order.
    pub fn models(&self) -> Vec<String> {
        self.front_matter().model
    }

    /// Other programs build a `Task` field by field, so it cannot gain one. Newer keys are read from its text.
    ///
    /// The text of a task that was put together may be no task file, and then sets no key.
    fn front_matter(&self) -> FrontMatter {
        let unpadded = markdown::unpad(&self.text);
        let read = markdown::split(&unpadded).and_then(|(front, _)| {
            FrontMatter::read(yaml::parse(front.text, front.lines_before)?.as_ref(), Kind::Contract)
        });
        read.unwrap_or_default()
    }

    /// Writes out the task that runs exactly `argv`.
    pub fn one_off(argv: &[String]) -> Result<Self> {
        let run = Command::Argv(argv.to_vec());
        let words: Vec<_> = argv.iter().map(|word| yaml_string(word)).collect();
        let text = format!("---\nrun: [{}]\n---\n", words.join(", "));
        if shell::is_blank(&run) {
            Err(Error::input("there is no command to run")
                .hint("write it after `--`: `terrarium run -- make test`"))
        } else if argv.iter().any(|word| word.contains('\0')) {
            Err(Error::input("an argument holds a NUL character").hint("pass such data in a file"))
        } else if text.len() > MAX_BYTES {
            Err(Error::input("the command is longer than 1 MiB").hint("pass its data in a file"))
        } else {
            Ok(assemble(text, String::new(), None, FrontMatter { run: Some(run), ..FrontMatter::default() })
                .task)
        }
    }
}

impl Contract {
    /// Reads a file, or a pipe that ends soon.
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&path.display().to_string(), &file::read(path, file::PIPE_WAIT)?)
    }

    /// Errors call the file `name`.
    pub fn parse(name: &str, bytes: &[u8]) -> Result<Self> {
        parse(bytes, Kind::Contract).map_err(|fault| fault.in_file(name))
    }
}

fn yaml_string(word: &str) -> String {
    let mut quoted = String::from('"');
    for c in word.chars() {
        match c {
            '"' | '\\' => quoted.extend(['\\', c]),
            '\n' => quoted.push_str("\\n"),
            ' '..='~' => quoted.push(c),
            _ if c.is_alphanumeric() => quoted.push(c),
            _ => quoted.push_str(&format!("\\U{:08x}", u32::from(c))),
        }
    }
    quoted + "\""
}

fn parse(bytes: &[u8], kind: Kind) -> Result<Contract, Fault> {
    let Parsed { text, body, heading, keys, .. } = parse_parts(bytes, kind)?;
    let has_child = keys.run.is_some() || keys.agent.is_some();
    if body.trim().is_empty() && !has_child && (kind == Kind::Task || keys.lines.is_empty()) {
        return Err(Fault::new(1, "the task is empty: it has no prompt and no command")
            .hint("describe the work below the front matter or with --prompt, or add `run: COMMAND` to it"));
    }
    Ok(assemble(text, body, heading, keys))
}

/// A file that has been read.
struct Parsed {
    text: String,
    /// The lines between the two of `---`.
    front: String,
    body: String,
    heading: Option<String>,
    gate_in_prose: Option<usize>,
    /// They have the proof, also if that is in the body.
    keys: FrontMatter,
}

fn parse_parts(bytes: &[u8], kind: Kind) -> Result<Parsed, Fault> {
    if bytes.len() > MAX_BYTES {
        return Err(Fault::new(1, "a task file may hold at most 1 MiB")
            .hint("keep long material in files of the project, and name them in the task"));
    }
    let text = text::decode(bytes).map_err(|error| {
        Fault::new(error.line, "this is not UTF-8 or UTF-16 text").hint("save the file as UTF-8")
    })?;
    let unpadded = markdown::unpad(&text);
    let (front, body) = markdown::split(&unpadded)?;
    let mut keys = FrontMatter::read(yaml::parse(front.text, front.lines_before)?.as_ref(), kind)?;
    let outline = markdown::outline(body, &keys)?;
    if let Some((proof, line)) = outline.proof
        && shell::is_blank(keys.proof.insert(Command::Shell(proof)))
    {
        return Err(
            Fault::new(line, "the proof has no command in it").hint("write the command in this block")
        );
    }
    let (front, body) = (front.text.to_owned(), body.text.trim_start_matches('\n').to_owned());
    Ok(Parsed {
        text: text.into_owned(),
        front,
        body,
        heading: outline.title,
        gate_in_prose: outline.gate_in_prose,
        keys,
    })
}

fn assemble(text: String, body: String, heading: Option<String>, keys: FrontMatter) -> Contract {
    let command = [&keys.run, &keys.agent, &keys.proof].into_iter().flatten().next();
    // A copy from a web page may have a no-break space after `#`, which Markdown takes for prose.
    let mut lines =
        body.lines().map(|line| line.trim_start_matches('#').strip_prefix('\u{a0}').unwrap_or(line));
    let prose = lines.find(|line| !line.trim().is_empty() && !line.starts_with(['#', '`', '~', '<']));
    let title =
        heading.or(prose.map(String::from)).or_else(|| command.map(Command::to_string)).unwrap_or_default();
    let words = title.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    let task = Task {
        fingerprint: Digest::of(&text),
        text,
        title: words.collect::<Vec<_>>().join(" ").chars().take(MAX_TITLE_CHARS).collect(),
        body,
        run: keys.run,
        agent: keys.agent,
        model: keys.model.first().cloned(),
        max_turns: keys.max_turns,
        proof: keys.proof,
        setup: keys.setup,
        must_fail_first: keys.must_fail_first,
        scope: keys.scope,
        protect: keys.protect,
        carry: keys.carry,
        outputs: keys.outputs,
        source: keys.source,
        policy: keys.policy,
        timeout: keys.timeout,
        proof_timeout: keys.proof_timeout,
        at_most_once: keys.at_most_once,
    };
    let FrontMatter { check, steps, backlog, every, attempts, max_ticks, max_time, screen, .. } = keys;
    Contract { task, check, steps, backlog, every, attempts, max_ticks, max_time, screen }
}
