//! Checking a finding's source: lines against the snapshot, and a command by running it again.

use std::{collections::HashMap, time::Duration};

use terrarium_receipt::{RunId, record::Command};
use terrarium_runner::{
    Result,
    job::Options,
    run::{Step, Stream, log_path, log_tail},
};

use super::{Setting, finding::Finding};
use crate::{
    citation::{Citation, holds},
    internal_task::InternalTask,
};

/// So that one child cannot spend the others' time.
const MOST_COMMANDS: usize = 10;
const LONGEST_COMMAND: Duration = Duration::from_secs(120);
/// How a command with no `$ ` may begin. These fail on words that name no file or target, whereas a
/// shell passes such prose as "set in the config" and "test output".
const OPENINGS: [&str; 20] = [
    "bash ", "cargo ", "cat ", "cmp ", "diff ", "git ", "go ", "grep ", "ls ", "make ", "node ", "npm ",
    "pytest ", "python ", "python3 ", "rg ", "sh ", "test -", "[ ", "./",
];

fn is_plainly_a_command(source: &str) -> bool {
    OPENINGS.iter().any(|opening| source.starts_with(opening))
}

fn is_url(source: &str) -> bool {
    source.split_once("://").is_some_and(|(scheme, _)| scheme.bytes().all(|b| b.is_ascii_alphabetic()))
}

#[derive(Default)]
pub(super) struct Sources {
    /// Each command that has been run, and its run if it passed.
    commands: HashMap<String, Result<RunId, String>>,
    pub(super) runs: Vec<RunId>,
}

impl Sources {
    /// For each of one child's findings, why its source does not hold.
    pub(super) fn check(&mut self, findings: &[Finding], setting: &Setting<'_>) -> Vec<Result<(), String>> {
        let most = self.commands.len() + MOST_COMMANDS;
        findings.iter().map(|finding| self.check_one(finding, most, setting)).collect()
    }

    fn check_one(&mut self, finding: &Finding, most: usize, setting: &Setting<'_>) -> Result<(), String> {
        let (source, quote) =
            (finding.source.as_deref().ok_or("it has no source")?, finding.quote.as_deref());
        let (tree, store) = (setting.snapshot.tree(), &setting.runner.store);
        let marked = ["$ ", "command:", "cmd:"].iter().find_map(|mark| source.strip_prefix(mark));
        let command = match (marked, Citation::parse(source, &setting.source)) {
            (Some(command), _) => command.trim(),
            _ if is_url(source) => return Err("a web page cannot be checked".to_owned()),
            (_, Some(cited)) if cited.lines.is_some() => return cited.check(quote, tree, store.objects()),
            (_, Some(cited)) if tree.node(cited.path.as_bytes()).is_some() => {
                return Err("its source names no lines".to_owned());
            }
            _ if is_plainly_a_command(source) => source,
            _ => return Err("its source is neither `path:lines` of the snapshot nor a command".to_owned()),
        };
        if !self.commands.contains_key(command) {
            if self.commands.len() >= most || setting.time_left().is_zero() {
                return Err("there was no budget left to run its command".to_owned());
            }
            let outcome = self.run(command, setting).unwrap_or_else(|error| Err(error.message));
            self.commands.insert(command.to_owned(), outcome);
        }
        let run = self.commands[command].clone()?;
        let printed = |stream| log_tail(&log_path(store, run, Step::Proof, stream));
        match quote {
            Some(quote) if ![Stream::Stdout, Stream::Stderr].iter().any(|s| holds(&printed(*s), quote)) => {
                Err("its command did not print the quote".to_owned())
            }
            _ => Ok(()),
        }
    }

    fn run(&mut self, command: &str, setting: &Setting<'_>) -> Result<Result<RunId, String>> {
        let task = InternalTask {
            title: "Check a source".to_owned(),
            proof: Some(Command::Shell(command.to_owned())),
            timeout: Some(setting.time_left().min(LONGEST_COMMAND)),
            written_by: setting.agents.to_vec(),
            ..InternalTask::default()
        };
        let options =
            Options { without_child: true, offline: true, read_only: true, ..setting.options.clone() };
        let job = task.job(&options, setting.runner)?;
        let receipt = setting.run(&job)?;
        let result = receipt.result();
        self.runs.push(result.run_id);
        Ok(receipt
            .passed()
            .then_some(result.run_id)
            .ok_or(format!("run again, {}", result.detail.replacen("the proof", "its command", 1))))
    }
}
