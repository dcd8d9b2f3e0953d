//! Which programs and scripts a command calls, as far as its text shows.

use terrarium_receipt::record::Command;

use super::syntax::{self, Item, Simple};

const SHELLS: &str = "sh bash dash zsh ksh ash";
/// How many wrappers and `bash -c` strings are looked through.
const MAX_LAYERS: usize = 16;

/// Programs that only start another: the name, the options that take a value, and how many
/// arguments come before the command.
const WRAPPERS: &[(&str, &str, usize)] = &[
    ("env", "-u --unset -C --chdir", 0),
    ("time", "-f --format -o --output", 0),
    ("timeout", "-s --signal -k --kill-after", 1),
    ("nice", "-n --adjustment", 0),
    ("exec", "-a", 0),
    ("command", "", 0),
    ("builtin", "", 0),
    ("nohup", "", 0),
    ("setsid", "", 0),
    ("stdbuf", "-i -o -e", 0),
    ("xargs", "-n -P -I -L -d -a -s -E", 0),
    ("xvfb-run", "-s -n -e -f", 0),
];

/// Tools that start a command in a project's environment: their names, and the word before it.
const LAUNCHERS: &[(&str, &str)] =
    &[("uv poetry pipenv pdm hatch pixi rye conda", "run"), ("bundle npm pnpm yarn", "exec")];
const LAUNCHER_OPTIONS: &str = "--with --with-requirements --python -p --extra --group --package --project \
    --directory --env-file -n --name -e --environment";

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

fn among(list: &str, word: &str) -> bool {
    list.split(' ').any(|item| !item.is_empty() && item == word)
}

/// A program's name without its folder or version: `python` for `.venv/bin/python3.12`.
fn name(program: &str) -> &str {
    let file = program.rsplit('/').next().unwrap_or(program);
    if file == "." { file } else { file.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') }
}

fn is_assignment(word: &str) -> bool {
    word.split_once('=').is_some_and(|(name, _)| {
        !name.is_empty() && name.trim_end_matches('+').chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    })
}

/// Splits the leading options from the rest. `-eo` counts as `-e` and `-o`.
fn split_options<'a>(mut args: &'a [String], with_value: &str) -> (Vec<String>, &'a [String]) {
    let mut options = Vec::new();
    while let [option, rest @ ..] = args
        && option.starts_with(['-', '+'])
    {
        args = rest;
        let mut value_follows = among(with_value, option);
        if option == "--" {
            break;
        } else if option.starts_with("--") || option.len() <= 2 {
            options.push(option.clone());
        } else {
            for (at, letter) in option.char_indices().skip(1) {
                let short = format!("-{letter}");
                let takes_value = among(with_value, &short);
                options.push(short);
                // What follows in the same word is a value, as in `-Wignore` and `-MTest::More`.
                if takes_value || letter == 'M' {
                    value_follows = at + 1 == option.len();
                    break;
                }
            }
        }
        if value_follows {
            args = args.get(1..).unwrap_or_default();
        }
    }
    (options, args)
}

/// The command's items, with wrappers and `bash -c` looked through.
fn items(command: &Command) -> Vec<Item> {
    let mut found = Vec::new();
    match command {
        Command::Shell(text) => read_text(text, 0, &mut found),
        Command::Argv(argv) => read_call(argv, None, 0, &mut found),
    }
    found
}

fn read_text(text: &str, layer: usize, found: &mut Vec<Item>) {
    for item in syntax::parse(text).items {
        match item {
            Item::Command(Simple { words, stdin }) => read_call(&words, stdin, layer, found),
            other => found.push(other),
        }
    }
}

fn read_call(words: &[String], stdin: Option<String>, layer: usize, found: &mut Vec<Item>) {
    let assignments = words.iter().take_while(|word| is_assignment(word)).count();
    let Some(words @ [program, args @ ..]) = words.get(assignments..).filter(|_| layer < MAX_LAYERS) else {
        return;
    };
    let call = Item::Command(Simple { words: words.to_vec(), stdin: stdin.clone() });
    // A relative path is the project's own program, whatever its name.
    let is_local = program.contains('/') && !program.starts_with('/');
    let program = name(program);
    let wrapper = WRAPPERS.iter().find(|(wrapper, ..)| !is_local && *wrapper == program);
    let launches =
        |(tools, verb): &(&str, &str)| among(tools, program) && args.first().is_some_and(|a| a == verb);
    if let Some((_, with_value, before)) = wrapper {
        let (options, rest) = split_options(args, with_value);
        let only_looks = program == "command" && options.iter().any(|option| among("-v -V", option));
        if !only_looks {
            read_call(rest.get(*before..).unwrap_or_default(), stdin, layer + 1, found);
        }
    } else if among(SHELLS, program)
        && let (options, [text, ..]) = split_options(args, "-o +o -O +O")
        && options.iter().any(|option| option == "-c")
    {
        found.push(Item::EnterSubshell);
        read_text(text, layer + 1, found);
        found.push(Item::LeaveSubshell);
    } else if program == "eval" {
        read_text(&args.join(" "), layer + 1, found);
    } else if among("npx bunx uvx", program) || LAUNCHERS.iter().any(launches) {
        let verbs = usize::from(!among("npx bunx uvx", program));
        found.push(call);
        let (_, rest) = split_options(args.get(verbs..).unwrap_or_default(), LAUNCHER_OPTIONS);
        read_call(rest, stdin, layer + 1, found);
    } else {
        found.push(call);
    }
}

/// The words of each simple command, as far as the text shows them.
///
/// Assignments and wrappers such as `env` and `timeout` are dropped, and `bash -c` is looked into.
/// A launcher gives two entries: `uv run pytest`, then `pytest`.
pub fn simple_commands(command: &Command) -> Vec<Vec<String>> {
    let words = |item| if let Item::Command(simple) = item { Some(simple.words) } else { None };
    items(command).into_iter().filter_map(words).collect()
}

/// The paths, from the root, of the scripts that `command` runs directly. They need not exist.
pub fn scripts(command: &Command) -> Vec<String> {
    // The working folder is last, after those that `cd -` and `popd` go back to. `None` is a
    // folder outside the tree.
    let mut folders = vec![Some(String::new())];
    let mut subshells = Vec::new();
    let mut found = Vec::new();
    for item in items(command) {
        let here = folders.last().cloned().unwrap_or(Some(String::new()));
        let resolve = |path: &str| join(here.as_deref()?, path);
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
                _ => found.extend(run_by(&simple).iter().filter_map(|path| resolve(path))),
            },
        }
    }
    let mut seen = std::collections::HashSet::new();
    found.retain(|path| !path.is_empty() && seen.insert(path.clone()));
    found
}

/// The files that one command runs as code.
fn run_by(simple: &Simple) -> Vec<String> {
    let Some((program, args)) = simple.words.split_first() else { return Vec::new() };
    let mut files = Vec::new();
    // `uv run check.py` needs no slash.
    if program.contains('/') || program.ends_with(".py") {
        files.push(program.clone());
    }
    let program = name(program);
    if let Some((_, with_value, no_script)) = INTERPRETERS.iter().find(|(names, ..)| among(names, program)) {
        let (options, rest) = split_options(args, with_value);
        let inline = options.iter().find(|option| among(no_script, option) || *option == "-");
        match inline.map(String::as_str) {
            None => files.extend(rest.first().or(simple.stdin.as_ref()).cloned()),
            Some("-" | "-s") => files.extend(simple.stdin.clone()),
            Some(_) => {}
        }
    } else if among("deno bun go", program)
        && args.first().is_some_and(|verb| verb == "run" || verb.contains('.'))
    {
        files.extend(args.iter().find(|arg| !arg.starts_with('-') && arg.contains('.')).cloned());
    } else if among("make gmake awk gawk just", program) {
        files.extend(values(args, "-f --file --makefile --justfile").into_iter().map(|file| {
            let folder = values(args, "-C --directory").into_iter().map(|folder| format!("{folder}/"));
            folder.chain([file.to_owned()]).collect::<String>()
        }));
    }
    files
}

/// The values of `options`, however they are attached: `-f x`, `-fx`, `--file=x`.
fn values<'a>(args: &'a [String], options: &str) -> Vec<&'a str> {
    let value = |(at, arg): (usize, &'a String)| {
        options.split(' ').find_map(|option| match arg.strip_prefix(option)? {
            "" => args.get(at + 1).map(String::as_str),
            attached if option.len() == 2 => Some(attached),
            attached => attached.strip_prefix('='),
        })
    };
    args.iter().enumerate().filter_map(value).collect()
}

fn from_here(path: &str) -> &str {
    ["$PWD/", "${PWD}/", "$(pwd)/"].iter().find_map(|here| path.strip_prefix(here)).unwrap_or(path)
}

fn is_literal(path: &str) -> bool {
    let path = from_here(path);
    !path.contains(['$', '`', '*']) && !path.starts_with("<(")
}

/// `path` as seen from the root, unless it is computed or leaves the tree.
fn join(folder: &str, path: &str) -> Option<String> {
    if !is_literal(path) || path.starts_with(['/', '~']) || folder.len() + path.len() > 4096 {
        return None;
    }
    let mut names = Vec::new();
    for name in folder.split('/').chain(from_here(path).split('/')) {
        match name {
            "" | "." => {}
            ".." => _ = names.pop()?,
            _ => names.push(name),
        }
    }
    Some(names.join("/"))
}
