//! One call of git. Unless it is told otherwise, it fetches nothing. It never runs a hook.

use std::{
    env,
    ffi::{OsStr, OsString},
    io::{self, BufReader, Read, Write},
    path::Path,
    process::{ChildStdin, ChildStdout, Command, Stdio},
    thread,
};

use terrarium_receipt::TreePath;

use super::{Repository, Settings};
use crate::{Context, Error, Result, base::log::OrLog};

/// A git hook sets the first three for another index.
const WITHHELD: [&str; 4] =
    ["GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "TERRARIUM_SIGNING_KEY"];

#[must_use]
pub(crate) struct Call<'a> {
    repository: &'a Repository,
    work_tree: &'a Path,
    /// Settings in place of the user's, each as `KEY=VALUE`.
    config: Vec<String>,
    variables: Vec<(&'static str, OsString)>,
    arguments: Vec<OsString>,
    may_fetch: bool,
    input: Option<Box<dyn Read + Send + 'a>>,
}

impl Repository {
    pub(crate) fn git(&self, arguments: &[&str]) -> Call<'_> {
        Call {
            repository: self,
            work_tree: &self.top,
            config: vec!["core.fsmonitor=false".to_owned(), "core.hooksPath=/dev/null".to_owned()],
            variables: Vec::new(),
            arguments: arguments.iter().map(OsString::from).collect(),
            may_fetch: false,
            input: None,
        }
    }
}

impl<'a> Call<'a> {
    pub(crate) fn argument(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.arguments.push(argument.as_ref().to_owned());
        self
    }

    pub(crate) fn config(mut self, settings: &[&str]) -> Self {
        self.config.extend(settings.iter().map(|setting| (*setting).to_owned()));
        self
    }

    pub(crate) fn variable(mut self, name: &'static str, value: impl AsRef<OsStr>) -> Self {
        self.variables.push((name, value.as_ref().to_owned()));
        self
    }

    pub(super) fn in_work_tree(self, work_tree: &'a Path) -> Self {
        Self { work_tree, ..self }
    }

    /// Gives git `input` on its standard input.
    pub(crate) fn input(self, input: impl Read + Send + 'a) -> Self {
        Self { input: Some(Box::new(input)), ..self }
    }

    /// Gives git `paths` on its standard input, each ended by a NUL.
    pub(super) fn input_paths<'p>(self, paths: impl IntoIterator<Item = &'p TreePath>) -> Self {
        let list: Vec<u8> = paths.into_iter().flat_map(|path| [path.as_bytes(), b"\0"].concat()).collect();
        self.input(io::Cursor::new(list))
    }

    /// Lets a partial clone fetch the objects that it lacks, as the user's own commands do.
    pub(crate) fn fetching_if_partial(self, settings: &Settings) -> Self {
        Self { may_fetch: settings.promisor().is_some(), ..self }
    }

    /// Switches off every filter, so that git starts no program that its config names.
    pub(super) fn without_filters(mut self, settings: &Settings) -> Self {
        for name in settings.sections("filter") {
            let keys = ["clean=", "smudge=", "process=", "required=false"];
            self.config.extend(keys.map(|key| format!("filter.{name}.{key}")));
        }
        self
    }

    /// Switches off the hooks that the config defines, for a call that changes a ref or an index.
    pub(crate) fn without_configured_hooks(mut self, settings: &Settings) -> Self {
        self.config.extend(settings.sections("hook").iter().map(|name| format!("hook.{name}.enabled=false")));
        self
    }

    /// Runs it, and gives what it printed.
    pub(crate) fn output(self) -> Result<Vec<u8>> {
        self.stream(|printed| {
            let mut bytes = Vec::new();
            printed.read_to_end(&mut bytes).cannot("read what git prints")?;
            Ok(bytes)
        })
    }

    /// Runs it, and gives what it printed as text, without the line end.
    pub(crate) fn line(self) -> Result<String> {
        Ok(String::from_utf8_lossy(self.output()?.trim_ascii()).into_owned())
    }

    /// Runs it, and has `read` read all that it prints.
    pub(super) fn stream<T>(
        mut self,
        read: impl FnOnce(&mut BufReader<ChildStdout>) -> Result<T>,
    ) -> Result<T> {
        let top = self.repository.top.display();
        let mut git = self.command().spawn().map_err(|error| {
            let failure = Error::host(format!("cannot run git, which {top} needs: {error}"));
            if error.kind() == std::io::ErrorKind::NotFound { failure.hint("install git") } else { failure }
        })?;
        let (Some(stdout), Some(mut stderr)) = (git.stdout.take(), git.stderr.take()) else {
            return Err(Error::host("cannot talk to git"));
        };
        let feeding = self.input.take().zip(git.stdin.take());
        let mut said = Vec::new();
        let value = thread::scope(|scope| {
            let listen = || stderr.read_to_end(&mut said).or_log("read git's errors");
            thread::Builder::new().spawn_scoped(scope, listen).cannot("start a thread")?;
            if let Some((input, stdin)) = feeding {
                thread::Builder::new().spawn_scoped(scope, || feed(input, stdin)).cannot("start a thread")?;
            }
            read(&mut BufReader::new(stdout))
        });
        let status = git.wait().cannot("wait for git")?;
        // A git that was cut off by the reader's own failure says nothing.
        if status.success() || (value.is_err() && said.is_empty()) {
            return value;
        }
        let words: Vec<_> = self.arguments.iter().map(|word| word.to_string_lossy()).collect();
        let said = String::from_utf8_lossy(&said);
        Err(Error::input(format!("`git {}` failed in {top}: {}", words.join(" "), said.trim())))
    }

    fn command(&self) -> Command {
        let mut git = Command::new("git");
        git.current_dir(self.work_tree);
        match absolute_search_path() {
            Some(path) => git.env("PATH", path),
            None => git.env_remove("PATH"),
        };
        git.arg("--git-dir").arg(&self.repository.git_dir).arg("--work-tree").arg(self.work_tree);
        git.args(["--no-replace-objects", "--literal-pathspecs"]);
        git.args(self.config.iter().flat_map(|setting| ["-c", setting]));
        if !self.may_fetch {
            git.args(["-c", "protocol.allow=never"]).env("GIT_NO_LAZY_FETCH", "1");
        }
        for name in WITHHELD {
            git.env_remove(name);
        }
        git.env("GIT_OPTIONAL_LOCKS", "0").env("GIT_TERMINAL_PROMPT", "0").envs(self.variables.clone());
        git.stdin(if self.input.is_some() { Stdio::piped() } else { Stdio::null() });
        git.args(&self.arguments).stdout(Stdio::piped()).stderr(Stdio::piped());
        git
    }
}

/// `PATH` without its relative entries, which would lead to a child's files where git stages them.
fn absolute_search_path() -> Option<OsString> {
    let users = env::var_os("PATH")?;
    let absolute = env::split_paths(&users).filter(|entry| entry.is_absolute());
    env::join_paths(absolute).ok().filter(|path| !path.is_empty())
}

/// A git that stops reading has failed, and its exit status says so.
fn feed(mut input: impl Read, mut stdin: ChildStdin) {
    io::copy(&mut input, &mut stdin).and_then(|_| stdin.flush()).or_log("write to git");
}

/// The fields of a list that git printed with `-z`.
pub(super) fn fields_of(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.split_inclusive(|byte| *byte == 0).map(|field| field.strip_suffix(b"\0").unwrap_or(field))
}

/// The files in a list that git printed with `-z`. An untracked repository, whose name ends in `/`, is left out.
pub(crate) fn names_in(list: &[u8]) -> Vec<TreePath> {
    fields_of(list).filter_map(|name| TreePath::new(name).ok()).collect()
}
