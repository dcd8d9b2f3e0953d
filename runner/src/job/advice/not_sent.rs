//! Advice for a run that failed on a remote worker: what a run on this host would have had, and that one lacked.

use std::path::Path;

use terrarium_policies::{Stage, add_new};
use terrarium_receipt::record::Command;

use super::{MOST_FINDINGS, MOST_PATHS, holds, left_out, words};
use crate::{
    host::{snapshot::Snapshot, workspace},
    job::{Job, STAGES},
};

const HEADING: &str = "if it passes without --remote, see what did not travel to the worker:";
const INSTALL_THEM: &str = "install them on the worker";
/// Shells and `exec` say these of a program that is not there.
const NO_PROGRAM: [&str; 5] = [": not found", "command not found", "no such file", "enoent", "not found in"];
/// git begins its errors with `fatal`, and setuptools-scm reads the tags.
const GIT_WORDS: [&str; 4] = ["git", "Git", "fatal", "scm"];

impl Job {
    /// What did not travel for a `stage` that failed with `output`, with the likeliest cause first.
    pub(super) fn advise_on_what_was_not_sent(&self, stage: Stage, output: &str) -> Vec<String> {
        let grants = self.setting.policy.grants(stage);
        let snapshot = left_out::read_checkout(self);
        let variables = grants.pass.iter().filter(|name| self.host.var(name).is_some()).cloned().collect();
        let paths = grants.read.iter().chain(&grants.write).filter(|path| path.exists());
        let paths = paths.map(|path| self.host.abbreviate(path)).collect();
        let ports = grants.forward.iter().map(u16::to_string).collect();
        let carried = snapshot.as_ref().map(|snapshot| self.carried_here(snapshot)).unwrap_or_default();
        let kinds = [
            ("programs", self.programs_missed_in(output), INSTALL_THEM),
            ("ignored files that a local run carries", carried, "make them in the task's `setup`"),
            ("the values of variables", variables, "the worker passes its own, if its policy allows"),
            ("files outside the project", paths, "the worker has its own at those paths, or none"),
            ("services on forwarded ports", ports, "the worker forwards its own ports"),
        ];

        let mut lines = Vec::new();
        for (kind, names, fix) in kinds {
            if !names.is_empty() {
                lines.push(format!("{kind} ({}): {fix}", first_few(names)));
            }
        }
        let has_history =
            snapshot.is_some_and(|snapshot| snapshot.git.as_ref().is_some_and(|git| git.commit.is_some()));
        let command = self.command(stage).map(ToString::to_string).unwrap_or_default();
        let names_git =
            |text: &str| text.split(|c: char| !c.is_alphanumeric()).any(|word| GIT_WORDS.contains(&word));
        if has_history && (names_git(&command) || names_git(output)) {
            lines.push("git's history, branches and tags: the worker's repository has one commit".to_owned());
        }
        if lines.is_empty() { Vec::new() } else { vec![format!("{HEADING}\n  {}", lines.join("\n  "))] }
    }

    /// The hint for a run that a worker could not start, if its programs are ones that this host has.
    pub(crate) fn advise_on_a_remote_start(&self) -> Option<String> {
        let mut programs = Vec::new();
        for stage in STAGES {
            if let Some(Command::Argv(words)) = self.command(stage) {
                add_new(&mut programs, words.first().filter(|word| self.is_installed_here(word)).cloned());
            }
        }
        let names = Some(programs).filter(|programs| !programs.is_empty()).map(first_few)?;
        Some(format!("{HEADING}\n  programs ({names}): {INSTALL_THEM}"))
    }

    fn carried_here(&self, snapshot: &Snapshot) -> Vec<String> {
        let (carried, _) = workspace::select(snapshot, &self.setting.carry).unwrap_or_default();
        // A file's name may have a line break, and must not pass for a line of the advice.
        carried.iter().map(|carried| carried.path.to_string().replace(char::is_control, "?")).collect()
    }

    /// The programs that `output` says are missing, and that this host has on its PATH.
    fn programs_missed_in(&self, output: &str) -> Vec<String> {
        let complaints = output.lines().filter(|line| holds(&line.to_lowercase(), &NO_PROGRAM));
        let named = complaints.flat_map(words).take(MOST_PATHS);
        let mut programs = Vec::new();
        add_new(&mut programs, named.filter(|word| self.is_installed_here(word)).map(str::to_owned));
        programs
    }

    /// Whether `word` is the name of a program on this host's PATH, outside the project.
    fn is_installed_here(&self, word: &str) -> bool {
        let is_a_plain_name = !word.contains('/') && !word.contains(char::is_control);
        let is_outside = |program: &Path| !program.starts_with(&self.setting.source);
        is_a_plain_name && self.host.which(word).is_some_and(|program| is_outside(&program))
    }
}

fn first_few(mut names: Vec<String>) -> String {
    if names.len() > MOST_FINDINGS {
        let more = names.len() - MOST_FINDINGS;
        names.truncate(MOST_FINDINGS);
        names.push(format!("and {more} more"));
    }
    names.join(", ")
}
