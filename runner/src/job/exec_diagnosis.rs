//! Why a program cannot be started, in terms of what the user can change.

use std::path::{Path, PathBuf};

use terrarium_policies::Stage;
use terrarium_receipt::record::Command;

use super::Job;
use crate::{Error, base::files, spec::shell};

impl Job {
    /// What stands in the way of starting a stage's program, when the tree is the one at `root`.
    pub fn exec_diagnosis(&self, stage: Stage, root: &Path) -> Option<Error> {
        let command = self.command(stage)?;
        let program = shell::argv(command).into_iter().next()?;
        let file = if program.contains('/') {
            Some(root.join(self.relocate(&program, root)))
        } else {
            self.host.which(&program)
        };
        let Some(file) = file.filter(|file| file.exists()) else {
            let place = if program.contains('/') { "" } else { " on PATH" };
            let error = Error::host(format!("there is no program {program}{place}"));
            return Some(match self.beside_the_project(&program) {
                Some(hint) => error.hint(hint),
                None if program.contains(' ') => {
                    error.hint("that is one word; to have a shell read it, run it as `bash -c '…'`")
                }
                None => error,
            });
        };
        self.closed(stage, &file, root, &program)
            .or_else(|| self.script_with_crlf(stage, root))
            .or_else(|| self.closed_interpreter(stage, root))
    }

    /// What to say of a relative path that leads out of the project, to a file that the host has.
    pub(super) fn beside_the_project(&self, word: &str) -> Option<String> {
        let source = &self.setting.source;
        let file = word.starts_with("../").then(|| source.join(word))?.canonicalize().ok()?;
        (file.is_file() && !file.starts_with(source)).then(|| {
            format!("{word} is outside the project, of which the sandbox has a copy: move it in, or name it by its absolute path")
        })
    }

    /// Finds a script that the stage executes, and whose interpreter is outside every grant.
    pub(crate) fn closed_interpreter(&self, stage: Stage, root: &Path) -> Option<Error> {
        self.scripts(stage, root).iter().find_map(|(program, line)| {
            let interpreter = files::path(line.trim_ascii().split(u8::is_ascii_whitespace).next()?);
            self.closed(stage, interpreter, root, &format!("the interpreter of {program}"))
        })
    }

    /// Finds a script that the stage executes, and in whose interpreter's name Linux would see a carriage return.
    pub(super) fn script_with_crlf(&self, stage: Stage, root: &Path) -> Option<Error> {
        let (program, _) = self.scripts(stage, root).into_iter().find(|(_, line)| line.ends_with(b"\r"))?;
        let error = Error::host(format!("{program} has CRLF line ends, so its `#!` line names no program"));
        Some(error.hint("save it with LF line ends; `eol=lf` in .gitattributes keeps them"))
    }

    /// The scripts that the stage executes, each with what follows `#!` on its first line.
    fn scripts(&self, stage: Stage, root: &Path) -> Vec<(String, Vec<u8>)> {
        let programs: Vec<String> = match self.command(stage) {
            None => Vec::new(),
            Some(Command::Argv(argv)) => argv.iter().take(1).cloned().collect(),
            Some(command) => {
                shell::simple_commands(command).into_iter().filter_map(|it| it.into_iter().next()).collect()
            }
        };
        let with_its_line = |program: String| {
            let file = if program.contains('/') { root.join(&program) } else { self.host.which(&program)? };
            // A child may have left this, so it is read only if it is a plain file within reach.
            let file =
                file.canonicalize().ok().filter(|file| file.is_file() && self.is_open(stage, file, root))?;
            let head = files::read_bounded(&file, 255).ok()?;
            let line = head.strip_prefix(b"#!")?.split(|byte| *byte == b'\n').next()?;
            Some((program, line.to_vec()))
        };
        programs.into_iter().filter_map(with_its_line).collect()
    }

    fn is_open(&self, stage: Stage, real: &Path, root: &Path) -> bool {
        real.starts_with(root)
            || real.starts_with(&self.setting.source)
            || self.fs_access(stage).opens(real, false).is_some()
    }

    fn closed(&self, stage: Stage, file: &Path, root: &Path, what: &str) -> Option<Error> {
        let real = file.canonicalize().ok().filter(|real| !self.is_open(stage, real, root))?;
        Some(
            Error::host(format!("{what} is {}, which is outside every grant", self.host.abbreviate(file)))
                .hint(format!(
                    "add to a policy:\n  [files]\n  read = [{:?}]",
                    self.host.abbreviate(&install_of(&real))
                )),
        )
    }
}

/// What to grant for a program: it finds its libraries beside the `bin` that it is in.
pub(super) fn install_of(program: &Path) -> PathBuf {
    let folder = program.parent().unwrap_or(program);
    folder
        .parent()
        .filter(|prefix| folder.ends_with("bin") && prefix.join("lib").is_dir())
        .unwrap_or(program)
        .to_owned()
}
