//! The task as it will be run: the file, the flags, the defaults, and what must be protected.

use std::{path::Path, time::Duration};

use terrarium_receipt::record::{Command, TaskRecord};

use super::{Child, MoreOptions, Options, Setting, TaskSource};
use crate::{
    Error, Result,
    content::rules::Patterns,
    proof::terms::{ProofTerms, StatedTerms},
    spec::{
        shell,
        task::{milliseconds, normalize_pattern},
    },
};

/// How long a child or a setup may run, unless the task says.
pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// Linux takes no longer argument.
const LONGEST_ARGUMENT: usize = (128 << 10) - 1;

pub(super) fn resolve(
    given: &TaskSource,
    options: &Options,
    setting: &Setting,
    child: Option<&Child>,
    more: MoreOptions,
) -> Result<TaskRecord> {
    let task = &given.task;
    let mut flags = Flags { given, used: Vec::new() };
    let proof = flags.supply("proof", &task.proof, options.proof.clone().map(Command::Shell))?;
    if let Some(file) = given.path.as_ref().filter(|_| proof.is_none()) {
        task.refuse_a_gate_in_prose(&file.display().to_string())?;
    }
    let scope = flags.supply("scope", &task.scope, patterns("--scope", &options.scope)?)?;
    let protect = flags.supply("protect", &task.protect, patterns("--protect", &options.protect)?)?;
    let mut tests = task.test_terms();
    tests.expect = flags.supply("expect", &tests.expect, more.expect)?;
    let mut terms = ProofTerms::new(StatedTerms {
        proof,
        setup: task.setup.clone(),
        timeout: task.proof_timeout,
        must_fail_first: task.must_fail_first,
        scope: if setting.policy.read_only { Some(Vec::new()) } else { scope },
        protect: protect.unwrap_or_default(),
        tests,
    });

    let mut record = terms.recorded_in(TaskRecord::default());
    record.title.clone_from(&task.title);
    record.outputs.clone_from(&task.outputs);
    record.screen = task.screen();
    record.at_most_once = task.at_most_once;
    record.timeout_ms = milliseconds(options.timeout.or(task.timeout).unwrap_or(DEFAULT_TIMEOUT));
    record.stall_timeout_ms = task.stall_timeout().map(milliseconds);
    more.caps.or(task.caps()).write_into(&mut record);
    match child {
        Some(agent) if agent.is_agent => {
            record.agent = Some(agent.recorded());
            record.model = options.model.clone().or(task.model.clone());
            record.max_turns = task.max_turns;
        }
        Some(program) => record.run = Some(program.command.clone()),
        None => {}
    }
    let other_flags = [
        ("agent", child.is_some_and(|child| child.named_by_user)),
        ("prompt", more.has_prompt),
        ("model", options.model.is_some()),
        ("timeout", options.timeout.is_some()),
        ("max_cost", more.caps.max_cost_micro_usd.is_some()),
        ("max_tokens", more.caps.max_tokens.is_some()),
        ("policy", options.policy.is_some()),
        ("source", options.source.is_some()),
    ];
    record.from_flags = flags.used;
    record
        .from_flags
        .extend(other_flags.iter().filter(|(_, is_used)| *is_used).map(|(key, _)| (*key).to_owned()));
    validate(&record, given, setting)?;

    let task_file = given.path.as_ref().map(|path| options.cwd.join(path));
    record.path = task_file.as_ref().and_then(|file| setting.within(file));
    for file in task_file.iter().chain(&setting.policy.files) {
        terms.protect_file(file, &setting.source);
    }
    terms.protect_own_commands(&setting.source)?;
    if let Some(screen) = &record.screen {
        terms.protect_command(screen, &setting.source)?;
    }
    Ok(terms.recorded_in(record))
}

struct Flags<'a> {
    given: &'a TaskSource,
    used: Vec<String>,
}

impl Flags<'_> {
    /// A flag may supply what the file omits. It never replaces what the file sets.
    fn supply<T: Clone + PartialEq>(
        &mut self,
        key: &str,
        file: &Option<T>,
        flag: Option<T>,
    ) -> Result<Option<T>> {
        match (file, flag) {
            (Some(file), Some(flag)) if *file != flag => {
                let name = self.given.path.as_deref().unwrap_or(Path::new("the task")).display();
                Err(Error::input(format!("{name} sets `{key}`, and --{key} may not replace it"))
                    .hint("drop the flag, or edit the file"))
            }
            (None, Some(flag)) => {
                self.used.push(key.to_owned());
                Ok(Some(flag))
            }
            (file, _) => Ok(file.clone()),
        }
    }
}

fn patterns(flag: &str, texts: &[String]) -> Result<Option<Vec<String>>> {
    let normal =
        |text: &String| normalize_pattern(text).map_err(|why| Error::input(format!("{flag} {text}: {why}")));
    (!texts.is_empty()).then(|| texts.iter().map(normal).collect()).transpose()
}

/// Refuses a record that cannot be run. The error names the task's file.
pub(super) fn validate(record: &TaskRecord, given: &TaskSource, setting: &Setting) -> Result<()> {
    let checked = ProofTerms::of(record)
        .validate()
        .and_then(|()| check_argument_lengths(record))
        .and_then(|()| check_outputs(record, setting));
    checked.map_err(|error| match &given.path {
        Some(path) => Error { message: format!("{}: {}", path.display(), error.message), ..error },
        None => error,
    })
}

fn check_argument_lengths(record: &TaskRecord) -> Result<()> {
    let of_the_proof = record.proof.iter().flat_map(shell::proof_argv);
    let of_the_others = record.run.iter().chain(&record.setup).flat_map(shell::argv);
    if of_the_proof.chain(of_the_others).any(|word| word.len() > LONGEST_ARGUMENT) {
        return Err(Error::input("a command of the task is longer than the 128 KiB that Linux takes")
            .hint("put it in a script, and run that"));
    }
    Ok(())
}

/// A carried path is no part of the tree, so it cannot also be an output.
fn check_outputs(record: &TaskRecord, setting: &Setting) -> Result<()> {
    if record.outputs.is_empty() {
        return Ok(());
    }
    let outputs = Patterns::new(&record.outputs)?;
    for carry in &setting.carry {
        let carried = Patterns::new(std::slice::from_ref(&carry.path))?;
        if outputs.covers(carry.path.as_bytes())
            || record.outputs.iter().any(|path| carried.covers(path.as_bytes()))
        {
            return Err(Error::input(format!("`outputs` overlaps {}, which is carried", carry.path))
                .hint("set `carry` without it; `carry: []` carries nothing"));
        }
    }
    Ok(())
}
