//! The task as it will be run: the file, the flags, the defaults, and what must be protected.

use std::{path::Path, time::Duration};

use terrarium_policies::add_new;
use terrarium_receipt::record::{Command, TaskRecord};

use super::{Child, Options, Setting, TaskSource};
use crate::{
    Error, Result,
    content::rules::Patterns,
    proof::scripts,
    spec::{shell, task::normalize_pattern},
};

const TIMEOUT: Duration = Duration::from_secs(30 * 60);
const PROOF_TIMEOUT: Duration = Duration::from_secs(10 * 60);
/// Linux takes no longer argument.
const LONGEST_ARGUMENT: usize = (128 << 10) - 1;

pub(super) fn resolve(
    given: &TaskSource,
    options: &Options,
    setting: &Setting,
    child: Option<&Child>,
) -> Result<TaskRecord> {
    let task = &given.task;
    let millis = |time: Duration| u64::try_from(time.as_millis()).unwrap_or(u64::MAX);
    let mut flags = Flags { given, used: Vec::new() };
    let mut record = TaskRecord::default();
    record.title.clone_from(&task.title);
    record.proof = flags.supply("proof", &task.proof, options.proof.clone().map(Command::Shell))?;
    record.scope = flags.supply("scope", &task.scope, patterns("--scope", &options.scope)?)?;
    record.protect =
        flags.supply("protect", &task.protect, patterns("--protect", &options.protect)?)?.unwrap_or_default();
    record.setup.clone_from(&task.setup);
    record.outputs.clone_from(&task.outputs);
    (record.must_fail_first, record.at_most_once) = (task.must_fail_first, task.at_most_once);
    record.timeout_ms = millis(options.timeout.or(task.timeout).unwrap_or(TIMEOUT));
    record.proof_timeout_ms = millis(task.proof_timeout.unwrap_or(PROOF_TIMEOUT));
    match child {
        Some(child) if child.is_agent => {
            record.agent = Some(child.recorded());
            record.model = options.model.clone().or(task.model.clone());
            record.max_turns = task.max_turns;
        }
        other => record.run = other.map(|child| child.command.clone()),
    }
    if setting.policy.read_only {
        record.scope = Some(Vec::new());
    }
    let others = [
        ("agent", child.is_some_and(|child| child.named_by_user)),
        ("model", options.model.is_some()),
        ("timeout", options.timeout.is_some()),
        ("policy", options.policy.is_some()),
        ("source", options.source.is_some()),
    ];
    record.from_flags = flags.used;
    record.from_flags.extend(others.iter().filter(|(_, given)| *given).map(|(key, _)| (*key).to_owned()));
    check(&record, setting).map_err(|error| match &given.path {
        Some(path) => Error { message: format!("{}: {}", path.display(), error.message), ..error },
        None => error,
    })?;

    let file = given.path.as_ref().map(|path| options.cwd.join(path));
    record.path = file.as_ref().and_then(|file| setting.within(file));
    for file in file.iter().chain(&setting.policy.files) {
        setting.protect_file(&mut record, file);
    }
    for command in [record.proof.clone(), record.setup.clone()].iter().flatten() {
        setting.protect_command(&mut record, command);
    }
    Ok(record)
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

fn check(record: &TaskRecord, setting: &Setting) -> Result<()> {
    if record.proof.as_ref().is_some_and(shell::is_blank) {
        return Err(Error::input("the proof holds no command, so it would prove nothing"));
    }
    if record.must_fail_first && record.proof.is_none() {
        return Err(
            Error::input("the task sets `must_fail_first`, but has no proof").hint("add `proof: COMMAND`")
        );
    }
    let argvs = record
        .proof
        .iter()
        .map(shell::proof_argv)
        .chain(record.run.iter().chain(&record.setup).map(shell::argv));
    if argvs.flatten().any(|word| word.len() > LONGEST_ARGUMENT) {
        return Err(Error::input("a command of the task is longer than the 128 KiB that Linux takes")
            .hint("put it in a script, and run that"));
    }
    for list in record.scope.iter().chain([&record.protect]) {
        Patterns::new(list)?;
    }
    let outputs = Patterns::new(&record.outputs)?;
    for carry in setting.carry.iter().filter(|_| !record.outputs.is_empty()) {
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

impl Setting {
    /// Protects a file always, by the name that it was given and by its real one.
    pub(crate) fn protect_file(&self, record: &mut TaskRecord, file: &Path) {
        let real = file.canonicalize().ok().and_then(|real| self.within(&real));
        add_new(&mut record.always_protected, self.within(file).into_iter().chain(real));
    }

    /// Protects the scripts that `command` runs, and the files that steer the tools which they call.
    pub fn protect_command(&self, record: &mut TaskRecord, command: &Command) {
        match scripts::protected_by(command, &self.source) {
            Ok(found) => {
                add_new(&mut record.always_protected, found.always);
                add_new(&mut record.steering, found.steering);
            }
            // This signature cannot refuse, so it protects everything.
            Err(_) => add_new(&mut record.protect, ["**".to_owned()]),
        }
    }
}
