//! Following calls to the files that steer each tool, and into the shell text that the tool runs.

use std::collections::{BTreeSet, HashSet};
use std::mem;

use super::check_names::{names_a_check, suggests_a_check};
use super::project::{Language, Project, as_prefix, too_complex};
use super::python::Imports;
use super::{Result, cannot_follow, entry_for};
use crate::shell::{self, Item, Simple, values};
use crate::tools::pattern::fits;
use crate::tools::preset::Runner;
use crate::{PolicyError, add_new, test_runner};

/// How many scripts, recipes and `package.json` scripts may run inside each other.
const MAX_DEPTH: usize = 64;
/// How many folders one text may change into.
const MAX_FOLDERS: usize = 1000;
/// How many calls are followed in all. A call counts once for each folder that it may run in.
const MAX_CALLS: usize = 2_000_000;

/// Something that is followed only once from each folder, so that recursion ends.
#[derive(PartialEq, Eq, Hash)]
pub(super) enum Visit {
    ShellScript(String),
    Make(Vec<String>),
    Just(Vec<String>),
    PackageManager(Vec<String>),
}

/// Every path here starts at the root of the source, and the root itself is the empty path.
pub(super) struct Walk<'a> {
    pub(super) project: Project<'a>,
    pub(super) imports: Imports,
    pub(super) test_runners: BTreeSet<&'static str>,
    pub(super) test_calls: Vec<Vec<String>>,
    pub(super) named_tests: BTreeSet<String>,
    pub(super) after_the_tests: Option<String>,
    runners: &'a [Runner],
    /// The entries in the order in which they were found, and the same as a set.
    entries: Vec<String>,
    known_entries: BTreeSet<String>,
    visited: HashSet<(String, Visit)>,
    /// The files that are being followed, from the outermost.
    open_files: Vec<String>,
    call_count: usize,
    /// The `NAME=value` words before the current call.
    assignments: Vec<String>,
    /// Whether the output of the current call becomes part of a quoted string.
    is_captured: bool,
}

impl<'a> Walk<'a> {
    pub(super) fn new(project: Project<'a>, runners: &'a [Runner]) -> Self {
        Self {
            project,
            runners,
            imports: Imports::default(),
            test_runners: BTreeSet::new(),
            test_calls: Vec::new(),
            named_tests: BTreeSet::new(),
            after_the_tests: None,
            entries: Vec::new(),
            known_entries: BTreeSet::new(),
            visited: HashSet::new(),
            open_files: Vec::new(),
            call_count: 0,
            assignments: Vec::new(),
            is_captured: false,
        }
    }

    pub(super) fn into_entries(mut self) -> Vec<String> {
        self.entries.extend(self.imports.entries());
        self.entries
    }

    pub(super) fn add_entry(&mut self, entry: String) {
        let is_new = self.known_entries.insert(entry.clone());
        if is_new {
            self.entries.push(entry);
        }
    }

    pub(super) fn protect(&mut self, path: &str) {
        self.add_entry(entry_for(path));
    }

    /// Notes a visit, and says whether it is the first.
    pub(super) fn begin_visit(&mut self, folder: &str, visit: Visit) -> bool {
        self.visited.insert((folder.to_owned(), visit))
    }

    fn current_file(&self) -> &str {
        self.open_files.last().map_or("the task", String::as_str)
    }

    fn over_limit(&self, cause: String) -> PolicyError {
        cannot_follow(self.current_file(), cause, "have the proof call the test runner more directly")
    }

    /// Follows what the shell text of `file` runs in `folder`.
    pub(super) fn follow(&mut self, file: &str, items: Vec<Item>, folder: &str) -> Result<()> {
        if self.open_files.len() == MAX_DEPTH {
            return Err(self.over_limit(format!("scripts run each other more than {MAX_DEPTH} levels deep")));
        }
        self.open_files.push(file.to_owned());
        if self.after_the_tests.is_none() {
            let words =
                |item: &Item| if let Item::Command(call) = item { Some(call.words.clone()) } else { None };
            self.after_the_tests =
                test_runner::command_after_the_tests(&items.iter().filter_map(words).collect::<Vec<_>>());
        }
        let scripts = shell::scripts(&items, folder);
        let calls = items.into_iter().filter_map(|item| match item {
            Item::Command(call) | Item::Assignments(call) | Item::Candidate(call) => Some(call),
            _ => None,
        });
        self.calls(&calls.collect::<Vec<_>>(), folder)?;
        // These add the checks that are run in other ways, such as `php check.php` and `sh < check`.
        for script in scripts.iter().filter(|script| names_a_check(&script.path)) {
            if self.project.is_file(&script.path)? {
                self.program_file(&script.path, &script.folder)?;
            }
        }
        self.open_files.pop();
        Ok(())
    }

    pub(super) fn calls(&mut self, calls: &[Simple], start: &str) -> Result<()> {
        // A `cd` may have been in a subshell or under a condition, so every folder so far counts.
        let mut folders = vec![start.to_owned()];
        for call in calls {
            self.call_count += folders.len();
            if self.call_count > MAX_CALLS {
                return Err(self.over_limit(format!("there are more than {MAX_CALLS} commands to follow")));
            }
            let was_captured = mem::replace(&mut self.is_captured, call.is_captured);
            for folder in folders.clone() {
                if let [program, .., target] = call.words.as_slice()
                    && matches!(program.as_str(), "cd" | "pushd")
                {
                    add_new(&mut folders, self.project.folder(&folder, target)?);
                }
                self.call(&call.words, &folder)?;
            }
            self.is_captured = was_captured;
            self.assignments =
                call.words.iter().take_while(|word| shell::is_assignment(word)).cloned().collect();
            if folders.len() > MAX_FOLDERS {
                return Err(self.over_limit(format!("it changes into more than {MAX_FOLDERS} folders")));
            }
        }
        Ok(())
    }

    fn call(&mut self, words: &[String], folder: &str) -> Result<()> {
        self.python_path(words, folder)?;
        // After a wrapper, any later word may be the program that it starts.
        let mut is_wrapped = false;
        let mut rest = words;
        while let [word, arguments @ ..] = rest {
            if let Some(runner) = test_runner::called_by(rest) {
                self.test_runners.insert(runner);
                let call = [&self.assignments[..], rest].concat();
                add_new(&mut self.test_calls, folder.is_empty().then_some(call));
            }
            rest = arguments;
            if shell::is_assignment(word) || (is_wrapped && word.starts_with('-')) {
                continue;
            }
            is_wrapped |= self.program(word, arguments, folder, is_wrapped)?;
            if !is_wrapped {
                break;
            }
        }
        Ok(())
    }

    /// Adds what steers one program, and says whether its arguments may be programs too.
    fn program(&mut self, word: &str, arguments: &[String], folder: &str, is_wrapped: bool) -> Result<bool> {
        let name = word.rsplit('/').next().unwrap_or(word);
        let name = match name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') {
            "python" | "pypy" => "python",
            _ => name,
        };
        if word.contains('/') {
            self.program_named(word, folder)?;
        }
        let folder = &self.working_folder(name, arguments, folder)?;
        let is_wrapper = self.runner(name, arguments, folder)?;
        match name {
            "python" => return self.python(arguments, folder),
            "make" | "gmake" => self.make(arguments, folder)?,
            "just" => self.just(arguments, folder)?,
            "tox" => self.note_runners_of_tox(folder)?,
            "npm" | "pnpm" | "yarn" | "bun" | "run-s" | "run-p" | "npm-run-all" | "turbo" | "lerna" => {
                self.package_scripts(arguments, folder)?;
            }
            "node" if arguments.iter().any(|word| word == "--run") => {
                self.package_scripts(arguments, folder)?
            }
            "node" | "tsx" | "ts-node" | "perl" | "ruby" => {
                self.note_named_tests(arguments, folder)?;
                for operand in arguments.iter().filter(|word| !word.starts_with('-')) {
                    self.program_named(operand, folder)?;
                }
            }
            // Among a wrapper's arguments, `.` is a folder.
            "." if is_wrapped => {}
            "sh" | "bash" | "dash" | "zsh" | "source" | "." => self.shell(arguments, folder)?,
            _ => {}
        }
        Ok(is_wrapper)
    }

    /// Notes the files that `--test` is to run, but not those that node is to load first.
    fn note_named_tests(&mut self, arguments: &[String], folder: &str) -> Result<()> {
        if !arguments.iter().any(|word| word == "--test") {
            return Ok(());
        }
        let loaded = values(
            arguments,
            "-r --require --import --loader --test-reporter --test-global-setup --env-file",
        );
        for word in arguments.iter().filter(|word| !word.starts_with('-') && !loaded.contains(&word.as_str()))
        {
            self.named_tests.extend(self.project.file(folder, word)?);
        }
        Ok(())
    }

    /// Where a tool works, after options such as `make -C`.
    fn working_folder(&self, name: &str, arguments: &[String], start: &str) -> Result<String> {
        let mut folder = start.to_owned();
        if matches!(name, "make" | "gmake" | "go" | "npm" | "pnpm" | "yarn") {
            for target in values(arguments, "-C --directory --prefix --dir --cwd") {
                folder = self.project.folder(&folder, target)?.unwrap_or(folder);
            }
        }
        Ok(folder)
    }

    /// Adds the preset lists for the program `name`, and says whether it is a wrapper.
    pub(super) fn runner(&mut self, name: &str, arguments: &[String], folder: &str) -> Result<bool> {
        let mut is_wrapper = false;
        let mut is_steered = false;
        for runner in self.runners.iter().filter(|runner| runner.commands.iter().any(|one| one == name)) {
            is_steered |= !runner.steering.is_empty();
            if runner.word.as_ref().is_some_and(|word| !arguments.contains(word)) {
                continue;
            }
            is_wrapper |= runner.wrapper;
            for entry in &runner.steering {
                let anchor = if entry.starts_with("**/") { "" } else { folder };
                self.add_entry(entry_for(&as_prefix(anchor)) + entry);
            }
            self.imports.add_modules(&runner.imports, folder);
            for other in &runner.also {
                self.runner(other, arguments, folder)?;
            }
        }
        if is_steered {
            // The command line may name a config file, or a module to load first.
            for word in values(arguments, "-c --config --config-file --rcfile -r --require --import") {
                if let Some(file) = self.project.file(folder, word)? {
                    self.protect(&file);
                }
            }
        }
        Ok(is_wrapper)
    }

    /// Follows the script that a shell is given, as a file or after `-c`.
    fn shell(&mut self, arguments: &[String], folder: &str) -> Result<()> {
        let Some(operand) = arguments.iter().find(|word| !word.starts_with('-') && *word != "pipefail")
        else {
            return Ok(());
        };
        let is_inline = arguments.iter().any(|word| fits("-*c", word) && !word.starts_with("--"));
        if is_inline {
            let file = self.current_file().to_owned();
            let reading =
                shell::read_text(operand, self.is_captured).map_err(|why| too_complex(&file, why))?;
            return self.follow(&file, reading.items, folder);
        }
        match self.project.file(folder, operand)? {
            Some(file) if !self.is_under_test(&file) => self.shell_script(&file, folder),
            _ => Ok(()),
        }
    }

    /// A recipe that captures a program's output, as in `test "$(./add.sh 1 2)" = 3`, is testing it.
    fn is_under_test(&self, file: &str) -> bool {
        self.is_captured && !names_a_check(file)
    }

    /// Takes `word` as a program to run, if it names a file of the project.
    pub(super) fn program_named(&mut self, word: &str, folder: &str) -> Result<()> {
        match self.project.file(folder, word)? {
            Some(file) => self.program_file(&file, folder),
            None => Ok(()),
        }
    }

    /// Protects a shell script, or any other script that seems to check the work rather than be it.
    pub(super) fn program_file(&mut self, file: &str, folder: &str) -> Result<()> {
        if self.is_under_test(file) {
            return Ok(());
        }
        match self.project.language(file)? {
            // The proof may well build it again.
            Language::Binary => return Ok(()),
            Language::Bash | Language::OtherShell => return self.shell_script(file, folder),
            _ if file.ends_with(".sh") => return self.shell_script(file, folder),
            Language::Python => {
                self.imports.add_folder_of(file);
                self.runner("python program", &[], folder)?;
            }
            Language::Other | Language::Unstated => {}
        }
        let is_installed = file.split('/').any(|part| ["node_modules", ".venv", "venv"].contains(&part));
        if !is_installed && suggests_a_check(file) {
            self.protect(file);
        }
        Ok(())
    }

    fn shell_script(&mut self, file: &str, folder: &str) -> Result<()> {
        // A virtual environment's own script only sets variables.
        if file.ends_with("bin/activate") {
            return Ok(());
        }
        let is_first = self.begin_visit(folder, Visit::ShellScript(file.to_owned()));
        if !is_first {
            return Ok(());
        }
        self.protect(file);
        let reading = self.project.shell_script(file)?;
        self.follow(file, reading.items, folder)
    }
}
