//! Which programs a command calls, as far as its text shows.

use terrarium_receipt::record::Command;

use super::options::{among, split_options};
use super::syntax::{self, Item, Reading, Simple, TooComplex};

pub(super) const SHELLS: &str = "sh bash dash zsh ksh ash";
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
    ("flock", "-w --wait --timeout -E --conflict-exit-code", 1),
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

/// A program's name without its folder or version: `python` for `.venv/bin/python3.12`.
pub(crate) fn name(program: &str) -> &str {
    let file = program.rsplit('/').next().unwrap_or(program);
    if file == "." { file } else { file.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') }
}

pub(crate) fn is_assignment(word: &str) -> bool {
    word.split_once('=').is_some_and(|(name, _)| {
        !name.is_empty() && name.trim_end_matches('+').chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    })
}

/// What `command` runs, with wrappers and `bash -c` looked through.
pub(crate) fn read_command(command: &Command) -> Result<Reading, TooComplex> {
    match command {
        Command::Shell(text) => read_text(text, false),
        Command::Argv(argv) => {
            let mut reader = Reader::default();
            reader.call(&Simple { words: argv.clone(), ..Simple::default() }, 0)?;
            Ok(Reading { items: reader.found, ..Reading::default() })
        }
    }
}

/// What shell text runs. `is_captured` says whether the output of all of it is captured.
pub(crate) fn read_text(text: &str, is_captured: bool) -> Result<Reading, TooComplex> {
    let reading = syntax::read(text, is_captured)?;
    let mut reader = Reader::default();
    reader.items(reading.items, is_captured, 0)?;
    Ok(Reading { items: reader.found, ..reading })
}

#[derive(Default)]
struct Reader {
    found: Vec<Item>,
    /// Whether a shell was started with no script, so that the next here-document is its script.
    shell_awaits_text: bool,
}

impl Reader {
    fn text(&mut self, text: &str, is_captured: bool, layer: usize) -> Result<(), TooComplex> {
        self.items(syntax::read(text, is_captured)?.items, is_captured, layer)
    }

    fn in_new_shell(&mut self, text: &str, is_captured: bool, layer: usize) -> Result<(), TooComplex> {
        self.found.push(Item::EnterSubshell);
        self.text(text, is_captured, layer)?;
        self.found.push(Item::LeaveSubshell);
        Ok(())
    }

    /// Reads a here-document that no shell was given, since it may be written to a file that is then run.
    ///
    /// More often it is data. So its commands are only candidates, and count as captured, which keeps a
    /// program that a usage text names from being protected. Text that cannot be read is taken for data.
    fn possible_script(&mut self, text: &str, layer: usize) {
        let mut inner = Self::default();
        if layer > MAX_LAYERS || inner.text(text, true, layer).is_err() {
            return;
        }
        for item in inner.found {
            if let Item::Command(simple) | Item::Candidate(simple) = item {
                self.found.push(Item::Candidate(simple));
            }
        }
    }

    fn items(&mut self, items: Vec<Item>, is_captured: bool, layer: usize) -> Result<(), TooComplex> {
        for item in items {
            match item {
                Item::Command(simple) => self.call(&simple, layer)?,
                Item::Heredoc(text) if self.shell_awaits_text => {
                    self.shell_awaits_text = false;
                    self.in_new_shell(&text, is_captured, layer + 1)?;
                }
                Item::Heredoc(text) => self.possible_script(&text, layer + 1),
                other => self.found.push(other),
            }
        }
        Ok(())
    }

    fn call(&mut self, simple: &Simple, layer: usize) -> Result<(), TooComplex> {
        if layer > MAX_LAYERS {
            return Err(TooComplex);
        }
        let of = |words: &[String]| Simple {
            words: words.to_vec(),
            stdin: simple.stdin.clone(),
            is_captured: simple.is_captured,
        };
        let count = simple.words.iter().take_while(|word| is_assignment(word)).count();
        let (assignments, words) = simple.words.split_at(count);
        if !assignments.is_empty() {
            self.found.push(Item::Assignments(of(assignments)));
        }
        let [program, args @ ..] = words else { return Ok(()) };
        if let Some(wrapped) = behind_wrapper(program, args) {
            self.found.push(Item::Candidate(of(words)));
            return self.call(&of(wrapped), layer + 1);
        }
        let program = name(program);
        if program == "eval" {
            return self.text(&args.join(" "), simple.is_captured, layer + 1);
        }
        if among(SHELLS, program) {
            let (options, operands) = split_options(args, "-o +o -O +O");
            let has = |wanted: &str| options.iter().any(|option| option == wanted);
            if let Some(text) = operands.first()
                && has("-c")
            {
                return self.in_new_shell(text, simple.is_captured, layer + 1);
            }
            self.shell_awaits_text |= simple.stdin.is_none() && (operands.is_empty() || has("-s"));
        }
        self.found.push(Item::Command(of(words)));
        if program == "find" {
            let actions = args.split(|arg| among("-exec -execdir", arg)).skip(1);
            self.found.extend(actions.map(|action| Item::Candidate(of(action))));
        }
        match behind_launcher(program, args) {
            Some(launched) => self.call(&of(launched), layer + 1),
            None => Ok(()),
        }
    }
}

/// The command that `program` starts, if it is a wrapper.
fn behind_wrapper<'a>(program: &str, args: &'a [String]) -> Option<&'a [String]> {
    // A relative path is the project's own program, whatever its name.
    if program.contains('/') && !program.starts_with('/') {
        return None;
    }
    let (wrapper, with_value, before) = WRAPPERS.iter().find(|(wrapper, ..)| *wrapper == name(program))?;
    let (options, rest) = split_options(args, with_value);
    let only_looks_up = *wrapper == "command" && options.iter().any(|option| among("-v -V", option));
    Some(if only_looks_up { &[] } else { rest.get(*before..).unwrap_or_default() })
}

/// The command that `program` starts, if it is a launcher.
fn behind_launcher<'a>(program: &str, args: &'a [String]) -> Option<&'a [String]> {
    let launches = |verb: &str| LAUNCHERS.iter().any(|(tools, its)| among(tools, program) && *its == verb);
    let rest = match args {
        _ if among("npx bunx uvx", program) => args,
        [verb, rest @ ..] if launches(verb) => rest,
        _ => return None,
    };
    Some(split_options(rest, LAUNCHER_OPTIONS).1)
}
