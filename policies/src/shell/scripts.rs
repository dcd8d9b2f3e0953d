//! Which files of the project a command runs as code.

use std::collections::HashSet;

use super::calls::{SHELLS, name};
use super::options::{among, split_options, values};
use super::syntax::{Item, Simple};

/// Programs whose first argument is a script: their names, the options that take a value, and the
/// options after which there is no script.
const INTERPRETERS: &[(&str, &str, &str)] = &[
    (SHELLS, "-o +o -O +O --rcfile --init-file", "-c -s -n"),
    (". source", "", ""),
    ("python pypy", "-W -X", "-c -m"),
    (
        "node nodejs tsx ts-node",
        "-r --require --import --loader -C --conditions --test-reporter --test-name-pattern",
        "-e --eval -p --print -c --check --run",
    ),
    ("ruby", "-I -r", "-e -c -S"),
    ("perl", "-I", "-e -E -c"),
    ("php", "-d -c", "-r -l"),
    ("lua luajit Rscript julia elixir tclsh expect fish bats", "", "-e -c"),
];

/// What reads a script.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum RunBy {
    /// It is executed, so its first line decides.
    Itself,
    Shell,
    OtherInterpreter,
}

/// A file that a command runs. It need not exist.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Script {
    /// Its path from the root.
    pub(crate) path: String,
    /// The folder that it runs in, from the root.
    pub(crate) folder: String,
    pub(crate) run_by: RunBy,
}

/// The scripts that `items` run directly, when they begin in the folder `start`.
pub(crate) fn scripts(items: &[Item], start: &str) -> Vec<Script> {
    // The working folder is last, after those that `cd -` and `popd` go back to. `None` is a
    // folder outside the tree.
    let mut folders = vec![Some(start.to_owned())];
    let mut subshells = Vec::new();
    let mut found = Vec::new();
    for item in items {
        let here = folders.last().cloned().unwrap_or(Some(start.to_owned()));
        let resolve = |path: &str| resolve(here.as_deref()?, path);
        match item {
            Item::EnterSubshell => subshells.push((folders.len(), here)),
            Item::LeaveSubshell => {
                if let Some((count, outer)) = subshells.pop() {
                    folders.truncate(count.saturating_sub(1));
                    folders.push(outer);
                }
            }
            Item::Command(simple) => match simple.words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
                ["popd", ..] | ["cd", "-"] => drop(folders.pop()),
                // A computed folder is most often the root, as in `cd "$(git rev-parse --show-toplevel)"`.
                ["cd" | "pushd", .., to] if !is_literal(to) => folders.push(Some(String::new())),
                ["cd" | "pushd", .., to] => folders.push(resolve(to)),
                _ => found.extend(files_run(simple).into_iter().filter_map(|(path, run_by)| {
                    Some(Script { path: resolve(&path)?, folder: here.clone()?, run_by })
                })),
            },
            Item::Assignments(_) | Item::Candidate(_) | Item::Heredoc(_) => {}
        }
    }
    let mut seen = HashSet::new();
    found.retain(|script| !script.path.is_empty() && seen.insert(script.clone()));
    found
}

/// The files that one command runs as code.
fn files_run(simple: &Simple) -> Vec<(String, RunBy)> {
    let Some((program, args)) = simple.words.split_first() else { return Vec::new() };
    let mut files = Vec::new();
    // `uv run check.py` needs no slash.
    if program.contains('/') || program.ends_with(".py") {
        files.push((program.clone(), RunBy::Itself));
    }
    let program = name(program);
    // The recipes of a justfile and the tests of bats are shell text too.
    let is_shell = among(SHELLS, program) || among(". source just bats", program);
    let run_by = if is_shell { RunBy::Shell } else { RunBy::OtherInterpreter };
    files.extend(interpreted(program, args, simple.stdin.as_ref()).into_iter().map(|file| (file, run_by)));
    files
}

/// The scripts that `program` is given, if it is an interpreter.
fn interpreted(program: &str, args: &[String], stdin: Option<&String>) -> Vec<String> {
    if among("make gmake awk gawk just", program) {
        let folder: String = values(args, "-C --directory").iter().map(|part| format!("{part}/")).collect();
        let files = values(args, "-f --file --makefile --justfile");
        return files.iter().map(|file| format!("{folder}{file}")).collect();
    }
    if among("deno bun go", program) && args.first().is_some_and(|verb| verb == "run" || verb.contains('.')) {
        return Vec::from_iter(args.iter().find(|arg| !arg.starts_with('-') && arg.contains('.')).cloned());
    }
    let Some((_, with_value, no_script)) = INTERPRETERS.iter().find(|(names, ..)| among(names, program))
    else {
        return Vec::new();
    };
    let (options, rest) = split_options(args, with_value);
    let inline = options.iter().find(|option| among(no_script, option) || *option == "-");
    let script = match inline.map(String::as_str) {
        None => rest.first().or(stdin),
        Some("-" | "-s") => stdin,
        Some(_) => None,
    };
    Vec::from_iter(script.cloned())
}

fn from_here(path: &str) -> &str {
    ["$PWD/", "${PWD}/", "$(pwd)/"].iter().find_map(|here| path.strip_prefix(here)).unwrap_or(path)
}

fn is_literal(path: &str) -> bool {
    let path = from_here(path);
    !path.contains(['$', '`', '*']) && !path.starts_with("<(")
}

/// The path from the root that a word names, unless the shell computes it or it leaves the tree.
fn resolve(folder: &str, word: &str) -> Option<String> {
    /// Linux opens no longer path.
    const PATH_MAX: usize = 4096;
    if !is_literal(word) || folder.len() + word.len() > PATH_MAX {
        return None;
    }
    join(folder, from_here(word))
}

/// `path` as seen from the root, unless it holds a variable or leaves the tree.
pub(crate) fn join(folder: &str, path: &str) -> Option<String> {
    if path.starts_with(['/', '~']) || path.contains('$') {
        return None;
    }
    let mut names = Vec::new();
    for name in folder.split('/').chain(path.split('/')) {
        match name {
            "" | "." => {}
            ".." => _ = names.pop()?,
            _ => names.push(name),
        }
    }
    Some(names.join("/"))
}
