//! The files by which a change could make a proof exit 0 without the tests passing.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::Tools;
use super::makefile::Makefile;
use super::pattern::{find, fits};
use super::preset::{Runner, runners};
use super::words::{commands, values};
use crate::add_new;
use crate::disk;

/// How many scripts deep a proof is followed, and how many of its commands are looked at.
const MAX_DEPTH: u32 = 8;
const MAX_COMMANDS: usize = 20_000;
const MAX_FOLDERS: usize = 32;

impl Tools {
    /// What steers the runners that these commands call, in `source` as it is now.
    ///
    /// An entry is a glob from the root, which may hold `{a,b}` and covers all below it, or
    /// `GLOB#dotted.key` for one key of a JSON or TOML file or one section of an INI file.
    /// Shell scripts, `package.json` scripts and make goals are followed.
    pub fn steering(proof_commands: &[Vec<String>], source: &Path) -> Vec<String> {
        let runners = runners();
        let (entries, imports, import_folders, seen) = Default::default();
        let mut walk = Walk { source, runners: &runners, entries, imports, import_folders, seen, depth: 0 };
        walk.list(proof_commands, "");
        if !walk.imports.is_empty() {
            let names = Vec::from_iter(walk.imports.iter().map(String::as_str)).join(",");
            for folder in &walk.import_folders {
                walk.entries.push(format!("{}{{{names}}}{{.py,/__init__.py}}", escape(folder)));
            }
        }
        walk.entries
    }
}

/// A folder here is relative to the source, and is empty or ends in `/`.
struct Walk<'a> {
    source: &'a Path,
    runners: &'a [Runner],
    entries: Vec<String>,
    /// Python modules that must not be shadowed, and the folders in which they could be.
    imports: BTreeSet<String>,
    import_folders: BTreeSet<String>,
    seen: HashSet<(String, Vec<String>)>,
    depth: u32,
}

impl Walk<'_> {
    fn list(&mut self, commands: &[Vec<String>], start: &str) {
        if self.depth == MAX_DEPTH {
            return;
        }
        self.depth += 1;
        // A `cd` may have been in a subshell, so every folder so far counts.
        let mut folders = vec![start.to_owned()];
        for words in commands {
            for folder in folders.clone() {
                if let [program, .., target] = words.as_slice()
                    && matches!(program.as_str(), "cd" | "pushd")
                    && folders.len() < MAX_FOLDERS
                {
                    add_new(&mut folders, self.folder(&folder, target));
                }
                self.command(words, &folder);
            }
        }
        self.depth -= 1;
    }

    fn command(&mut self, words: &[String], folder: &str) {
        if self.seen.len() == MAX_COMMANDS || !self.seen.insert((folder.to_owned(), words.to_vec())) {
            return;
        }
        for path in
            words.iter().filter_map(|word| word.strip_prefix("PYTHONPATH=")).flat_map(|list| list.split(':'))
        {
            self.import_folders.extend(self.folder(folder, path));
        }
        let mut rest = words;
        let mut wrapped = false;
        while let [word, arguments @ ..] = rest {
            rest = arguments;
            if word.contains('=') {
                continue;
            }
            wrapped |= self.program(word, arguments, folder, wrapped);
            if !wrapped {
                break;
            }
        }
    }

    /// Adds what steers one program, and says whether its arguments may be programs too.
    fn program(&mut self, word: &str, arguments: &[String], folder: &str, wrapped: bool) -> bool {
        let name = word.rsplit('/').next().unwrap_or(word);
        let name = match name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') {
            "python" | "pypy" => "python",
            _ => name,
        };
        if word.contains('/') {
            self.script(word, folder);
        }
        let moved = match name {
            "make" | "gmake" | "go" | "npm" | "pnpm" | "yarn" => {
                values(arguments, &["-C", "--directory", "--prefix", "--dir", "--cwd"])
            }
            _ => Vec::new(),
        };
        let folder = &moved.iter().fold(folder.to_owned(), |at, to| self.folder(&at, to).unwrap_or(at));
        let wrapper = self.runner(name, arguments, folder);
        let mut operands = arguments.iter().filter(|word| !word.starts_with('-'));
        match name {
            "python" => return self.python(arguments, folder),
            "make" | "gmake" => self.make(arguments, folder),
            "npm" | "pnpm" | "yarn" | "bun" | "run-s" | "run-p" | "npm-run-all" | "turbo" | "lerna" => {
                self.package(arguments, folder)
            }
            "node" if arguments.iter().any(|word| word == "--run") => self.package(arguments, folder),
            "node" | "tsx" | "ts-node" | "perl" | "ruby" => {
                operands.for_each(|file| self.script(file, folder))
            }
            "sh" | "bash" | "dash" | "zsh" | "source" | "." if !(wrapped && name == ".") => {
                let inline = arguments.iter().any(|word| fits("-*c", word) && !word.starts_with("--"));
                match operands.find(|word| *word != "pipefail") {
                    Some(text) if inline => self.list(&commands(text), folder),
                    Some(file) => self.shell_script(file, folder),
                    None => {}
                }
            }
            _ => {}
        }
        wrapper
    }

    fn runner(&mut self, name: &str, arguments: &[String], folder: &str) -> bool {
        let named = |runner: &&Runner| runner.commands.iter().any(|command| command == name);
        let mut wrapper = false;
        for runner in self
            .runners
            .iter()
            .filter(named)
            .filter(|it| it.word.as_ref().is_none_or(|word| arguments.contains(word)))
        {
            wrapper |= runner.wrapper;
            let anchor = |entry: &String| {
                if entry.starts_with("**/") { entry.clone() } else { escape(folder) + entry }
            };
            add_new(&mut self.entries, runner.steering.iter().map(anchor));
            if !runner.imports.is_empty() {
                self.imports.extend(runner.imports.split_whitespace().map(str::to_owned));
                self.import_folders.insert(folder.to_owned());
            }
            for other in &runner.also {
                self.runner(other, arguments, folder);
            }
        }
        // A config file, or a module to load first, that the command line names.
        if self.runners.iter().filter(named).any(|runner| !runner.steering.is_empty()) {
            for file in values(
                arguments,
                &["-c", "--config", "--config-file", "--rcfile", "-r", "--require", "--import"],
            ) {
                if let Some(file) = self.file(folder, file) {
                    self.protect(&file);
                }
            }
        }
        wrapper
    }

    /// Says whether the module that it runs takes another program, as `coverage` does.
    fn python(&mut self, arguments: &[String], folder: &str) -> bool {
        let script =
            arguments.iter().take_while(|word| !word.starts_with("-m")).find(|word| word.ends_with(".py"));
        let module = values(arguments, &["-m"]).first().copied().filter(|_| script.is_none());
        if module != Some("unittest") {
            self.runner("python program", arguments, folder);
        }
        if let Some(file) = script.and_then(|script| self.file(folder, script)) {
            self.import_folders.insert(parent(&file));
            self.script(&file, "");
            if disk::text(&self.source.join(file)).is_some_and(|text| text.contains("import pytest")) {
                self.runner("pytest", &[], folder);
            }
        }
        let Some(module) =
            module.filter(|name| name.chars().all(|c| c.is_alphanumeric() || "._".contains(c)))
        else {
            return false;
        };
        let (top, path) = (module.split('.').next().unwrap_or(module), module.replace('.', "/"));
        if [format!("{top}.py"), top.to_owned()]
            .iter()
            .any(|name| self.source.join(folder).join(name).exists())
        {
            // The project's own module may be the very code under test.
            self.script(&format!("{path}.py"), folder);
            self.script(&format!("{path}/__main__.py"), folder);
        } else if !top.is_empty() {
            self.protect(&format!("{folder}{top}.py"));
            self.protect(&format!("{folder}{top}"));
        }
        self.runner(top, arguments, folder)
    }

    fn make(&mut self, arguments: &[String], folder: &str) {
        let mut files: Vec<String> =
            values(arguments, &["-f", "--file", "--makefile"]).into_iter().map(str::to_owned).collect();
        if files.is_empty() {
            files.extend(
                ["GNUmakefile", "makefile", "Makefile"]
                    .into_iter()
                    .find(|name| self.file(folder, name).is_some())
                    .map(str::to_owned),
            );
        }
        let (mut makefile, mut read) = (Makefile::default(), BTreeSet::new());
        while let Some(name) = files.pop() {
            // Generated dependencies are makefile text too.
            if name.ends_with(".d") || name.ends_with(".d)") {
                add_new(&mut self.entries, ["**/*.d".to_owned()]);
            }
            let Some(path) =
                inside(folder, &name).filter(|path| read.len() < 256 && read.insert(path.clone()))
            else {
                continue;
            };
            if !["Makefile", "makefile", "GNUmakefile", "*.mk", "*.d"].iter().any(|usual| fits(usual, &name))
            {
                self.protect(&path);
            }
            makefile.read(&disk::text(&self.source.join(path)).unwrap_or_default());
            files.append(&mut makefile.includes);
        }
        let plan = makefile.plan(arguments);
        for path in plan.skippable.iter().filter_map(|target| inside(folder, target)) {
            if !self.source.join(&path).exists() {
                self.protect(&path);
            }
        }
        self.list(&commands(&plan.shell), folder);
    }

    /// Follows the scripts that the arguments name, in this package and in its workspaces.
    fn package(&mut self, arguments: &[String], folder: &str) {
        let source = self.source;
        let manifest = |folder: &str| -> Value {
            let text = disk::text(&source.join(folder).join("package.json")).unwrap_or_default();
            serde_json::from_str(&text).unwrap_or_default()
        };
        let root = manifest(folder);
        let listed = root
            .get("workspaces")
            .map(|listed| listed.get("packages").unwrap_or(listed))
            .and_then(Value::as_array);
        let pnpm = disk::text(&source.join(folder).join("pnpm-workspace.yaml")).unwrap_or_default();
        let pnpm =
            pnpm.lines().filter_map(|line| Some(line.trim().strip_prefix("- ")?.trim_matches(['"', '\''])));
        let patterns = listed.into_iter().flatten().filter_map(Value::as_str).chain(pnpm);
        let members: Vec<PathBuf> =
            patterns.filter_map(|it| inside(folder, it)).flat_map(|it| find(source, &it)).collect();
        let members =
            members.iter().filter_map(|path| Some(format!("{}/", path.strip_prefix(source).ok()?.to_str()?)));
        let called = |script: &str| {
            let names = [Some(script), script.strip_prefix("pre"), script.strip_prefix("post")];
            let wanted = arguments.iter().map(|word| if word == "t" { "test" } else { word });
            wanted.into_iter().any(|word| names.iter().flatten().any(|name| fits(word, name)))
        };
        for package in [folder.to_owned()].into_iter().chain(members) {
            let manifest = manifest(&package);
            for (name, script) in manifest.get("scripts").and_then(Value::as_object).into_iter().flatten() {
                if called(name) {
                    self.list(&commands(script.as_str().unwrap_or_default()), &package);
                }
            }
        }
    }

    /// Protects a program of the project if it seems to check the work rather than be the work.
    fn script(&mut self, word: &str, folder: &str) {
        let Some(file) = self.file(folder, word) else { return };
        let Some(text) = disk::text(&self.source.join(&file)) else { return };
        let first = text.lines().next().and_then(|line| line.strip_prefix("#!")).unwrap_or_default();
        if file.ends_with(".sh") || first.split_whitespace().any(|word| word.ends_with("sh")) {
            return self.shell_script(word, folder);
        }
        if first.contains("python") {
            self.import_folders.insert(parent(&file));
            self.runner("python program", &[], folder);
        }
        let checks = |part: &str| {
            ["test", "check", "spec", "verif", "proof"].iter().any(|sign| part.starts_with(sign))
        };
        let installed = file.split('/').any(|part| ["node_modules", ".venv", "venv"].contains(&part));
        if !installed && file.to_lowercase().split(|c: char| !c.is_alphabetic()).any(checks) {
            self.protect(&file);
        }
    }

    fn shell_script(&mut self, word: &str, folder: &str) {
        let Some(file) = self.file(folder, word).filter(|file| !file.ends_with("bin/activate")) else {
            return;
        };
        self.protect(&file);
        self.list(&commands(&disk::text(&self.source.join(&file)).unwrap_or_default()), folder);
    }

    fn protect(&mut self, path: &str) {
        add_new(&mut self.entries, [escape(path)]);
    }

    fn file(&self, folder: &str, word: &str) -> Option<String> {
        inside(folder, word).filter(|path| self.source.join(path).is_file())
    }

    fn folder(&self, folder: &str, word: &str) -> Option<String> {
        let path = inside(folder, word).filter(|path| self.source.join(path).is_dir())?;
        Some(if path.is_empty() { path } else { path + "/" })
    }
}

/// The path from the root that a word names, unless it leaves the source or needs expanding.
fn inside(folder: &str, word: &str) -> Option<String> {
    if word.starts_with(['/', '~']) || word.contains('$') {
        return None;
    }
    let mut parts = Vec::new();
    for part in folder.split('/').chain(word.split('/')) {
        match part {
            "" | "." => {}
            ".." => _ = parts.pop()?,
            _ => parts.push(part),
        }
    }
    Some(parts.join("/"))
}

fn parent(file: &str) -> String {
    file.rsplit_once('/').map(|(folder, _)| format!("{folder}/")).unwrap_or_default()
}

/// A glob for one path. `#` would start a key, so any character stands in for it.
fn escape(path: &str) -> String {
    globset::escape(path).replace(['#', '\\'], "?")
}
