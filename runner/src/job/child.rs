//! Which program the child is.

use std::path::PathBuf;

use terrarium_policies::{AgentPreset, Host};
use terrarium_receipt::record::Command;

use super::{Options, TaskSource};
use crate::{
    Error, Result,
    base::config::Config,
    spec::{agent::Agent, shell},
};

/// An argument that stands for the prompt. Without one, the prompt goes to standard input.
const PROMPT: &str = "{prompt}";
const MODEL: &str = "{model}";

#[derive(Clone, Debug)]
pub(crate) struct Child {
    pub(crate) command: Command,
    /// An agent gets a prompt, and must end with a claim.
    pub(crate) is_agent: bool,
    /// Where the agent was named, if not in the task file.
    pub(super) named_by_user: bool,
    /// Files that the user's own words name as the program, and that it may therefore read.
    pub(super) programs: Vec<PathBuf>,
    pub(super) preset: Option<Agent>,
}

impl Child {
    pub(super) fn resolve(
        given: &TaskSource,
        options: &Options,
        host: &Host,
        notes: &mut Vec<String>,
    ) -> Result<Self> {
        let TaskSource { task, path } = given;
        let name = path.as_ref().map_or("the command".into(), |path| path.to_string_lossy());
        if options.agent.is_some() && (task.run.is_some() || task.agent.is_some()) {
            notes.push(format!("--agent is not used, because {name} says what to run"));
        }
        if let Some(command) = &task.run {
            let programs = match (command, path) {
                (Command::Argv(argv), None) => files_among(argv.first()),
                _ => Vec::new(),
            };
            let command = command.clone();
            return Ok(Self { command, is_agent: false, named_by_user: false, programs, preset: None });
        }
        let users = options.agent.clone().map(Command::Shell);
        let agent = match task.agent.clone().or(users) {
            Some(agent) => agent,
            None => default_agent(host)?.ok_or_else(|| {
                Error::input(format!("{name} names no agent and no command"))
                    .hint("add `agent: NAME` or `run: COMMAND` to its front matter, or give --agent\nan agent is claude, codex, pi, opencode, or a command line")
            })?,
        };
        let named_by_user = task.agent.is_none();
        // A worker has its own agents and their keys, and may have presets that this host lacks.
        if let Command::Shell(name) = &agent
            && options.remote.is_some()
            && (Agent::is_preset(name.trim(), host) || !(named_by_user || name.contains(['/', ' '])))
        {
            let command = Command::Shell(name.trim().to_owned());
            return Ok(Self { command, is_agent: true, named_by_user, programs: Vec::new(), preset: None });
        }
        let model = options.model.as_deref().or(task.model.as_deref());
        if let Command::Shell(name) = &agent
            && let Some(preset) = Agent::find(name.trim(), model, task.max_turns, host)?
        {
            let (command, programs) = (Command::Argv(preset.argv.clone()), preset.installed.clone());
            return Ok(Self { command, is_agent: true, named_by_user, programs, preset: Some(preset) });
        }
        let argv = match agent {
            Command::Argv(argv) => Some(argv),
            Command::Shell(line) if named_by_user => {
                shlex::split(&line).map(|words| words.into_iter().map(|word| in_home(word, host)).collect())
            }
            Command::Shell(line) if line.contains(['/', ' ']) => shlex::split(&line),
            Command::Shell(unknown) => {
                return Err(Error::input(format!("{name}: there is no agent preset `{unknown}`")).hint(
                    format!(
                        "{}\nto run a program of that name, write `agent: [{unknown}]`",
                        AgentPreset::suggest(&unknown)
                    ),
                ));
            }
        };
        let argv = argv.filter(|argv| !argv.is_empty()).ok_or_else(|| {
            Error::input("the agent's command line is empty, or has a quote that is not closed")
        })?;
        let programs = if named_by_user { files_among(&argv) } else { Vec::new() };
        Ok(Self { command: Command::Argv(argv), is_agent: true, named_by_user, programs, preset: None })
    }

    /// What a receipt calls it. A preset goes by its name, from which it can be found again.
    pub(super) fn recorded(&self) -> Command {
        self.preset
            .as_ref()
            .map_or_else(|| self.command.clone(), |preset| Command::Shell(preset.name.clone()))
    }

    /// Its arguments, and whether the prompt is among them.
    pub(crate) fn argv(&self, prompt: &str, model: Option<&str>) -> (Vec<String>, bool) {
        let argv = shell::argv(&self.command);
        if !self.is_agent {
            return (argv, false);
        }
        let has_prompt = argv.iter().any(|word| word == PROMPT);
        let fill = |word: String| match (word.as_str(), model) {
            (PROMPT, _) => prompt.to_owned(),
            (MODEL, Some(model)) => model.to_owned(),
            _ => word,
        };
        (argv.into_iter().map(fill).collect(), has_prompt)
    }
}

/// The agent of a task that names none: from `TERRARIUM_AGENT`, or else the user's config.
pub fn default_agent(host: &Host) -> Result<Option<Command>> {
    match host
        .var("TERRARIUM_AGENT")
        .map(|text| text.to_string_lossy())
        .filter(|text| !text.trim().is_empty())
    {
        Some(line) => Ok(Some(Command::Shell(line.into_owned()))),
        None => Ok(Config::load(host)?.agent),
    }
}

/// No shell reads the user's command line, so a `~/` before a file of theirs is expanded here.
fn in_home(word: String, host: &Host) -> String {
    let file = word.strip_prefix("~/").zip(host.home.as_ref()).map(|(rest, home)| home.join(rest));
    file.filter(|file| file.is_file()).and_then(|file| file.to_str().map(str::to_owned)).unwrap_or(word)
}

pub(super) fn files_among<'a>(words: impl IntoIterator<Item = &'a String>) -> Vec<PathBuf> {
    words.into_iter().map(PathBuf::from).filter(|path| path.is_absolute() && path.is_file()).collect()
}
