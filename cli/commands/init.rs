use std::{
    fs::File,
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
};

use serde_json::json;
use terrarium_policies::{Starter, Tools};
use terrarium_receipt::record::{Command, Expectation};
use terrarium_runner::{
    Context, Error, Result,
    job::{Options, resolve_source},
};

use crate::{
    exit::Exit,
    output::{self, Paint, summary::Sheet, text},
    session::Session,
};

/// The proof of a project whose tests are unknown. It must fail until someone replaces it.
const NO_PROOF: &str =
    "echo 'Set the proof in the task file to the command that runs your tests.' >&2; exit 1";

const UNKNOWN_RUNNER: &str = "the test runner is unknown, so nothing that steers it is protected; list its files under \
                              `protect`. `expect` needs a known runner, or JUnit XML that `junit` names";

pub(super) const PLACEHOLDER: &str =
    "Say what should change, and how to tell that it is done. The agent gets this text as its prompt.";

/// Write a starter task for this project
#[derive(clap::Args)]
#[command(after_help = "Example:\n  terrarium init fix-login.md")]
pub(crate) struct Args {
    /// The task file to write
    #[arg(default_value = "task.md")]
    file: PathBuf,
}

impl Args {
    pub(crate) fn run(self, session: &Session) -> Result<Exit> {
        let options = Options { cwd: session.cwd.clone(), ..Options::default() };
        let source = resolve_source(None, &options, &session.host)?;
        let starter = Tools::starter(&source);
        let proof = starter.as_ref().map_or(NO_PROOF, |starter| &starter.proof);
        let is_set_up_by_its_preset =
            starter.as_ref().is_some_and(|it| it.exit_status_only || !it.junit.is_empty());
        let is_known = is_set_up_by_its_preset || has_a_known_runner(proof, &source);
        create(&self.file, &task(proof, starter.as_ref(), is_known))?;
        let warning = (!is_known).then_some(UNKNOWN_RUNNER);
        let expects = starter.as_ref().filter(|it| !it.exit_status_only);

        let (name, starter) = (self.file.to_string_lossy(), starter.as_ref());
        let edit =
            if starter.is_some() { "describe the work" } else { "set the proof and describe the work" };
        let next = [
            format!("{edit} in {name}, or give the work each time as --prompt TEXT"),
            format!("add receipt.json to .gitignore, and commit {name}"),
            format!("terrarium run {name} --branch NAME --agent claude   # or codex, pi, opencode"),
            format!(
                "terrarium loop run {name} --branch NAME --agent claude --max-cost 5   # until it passes"
            ),
        ];
        if session.json {
            output::document(&json!({
                "path": name, "toolchain": starter.map(|it| &it.toolchain), "proof": starter.map(|it| &it.proof),
                "expect": expects.map(|_| Expectation::Progress), "warning": warning,
                "scope": null, "protect": starter.map_or(&[][..], protected), "next": next,
            }))?;
        } else {
            let mut sheet = Sheet::new(&format!("wrote {}", text::line(&name)), Paint::stdout());
            sheet.rows("toolchain", [starter.map_or("none that terrarium knows", |it| &it.toolchain)]);
            sheet.rows("proof", [starter.map_or("a placeholder that always fails", |it| &it.proof)]);
            sheet.rows(
                "expect",
                expects
                    .map(|_| "progress: the old tests still pass, and one test goes from failing to passing"),
            );
            let by_exit_status = starter.filter(|it| it.exit_status_only);
            sheet.rows("expect", by_exit_status.map(|_| "nothing: only the proof's exit status is judged"));
            sheet.rows("protect", by_exit_status.map(|it| it.protect.join(", ")));
            sheet.rows("warning", warning);
            sheet.rows("next", next);
            output::print(sheet.text)?;
        }
        Ok(Exit::Success)
    }
}

fn create(path: &Path, text: &str) -> Result<()> {
    let mut file = File::create_new(path).map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => {
            Error::input(format!("{} exists already, and is left as it is", path.display()))
                .hint("name another file: `terrarium init other.md`")
        }
        _ => Error::input(format!("cannot write {}: {error}", path.display()))
            .hint("name a file in a folder that exists and that you may write to"),
    })?;
    file.write_all(text.as_bytes()).at("write", path)
}

/// Whether terrarium can get each test's result from `proof`.
fn has_a_known_runner(proof: &str, source: &Path) -> bool {
    Tools::proof_files(&Command::Shell(proof.to_owned()), source)
        .is_ok_and(|found| !found.test_runners.is_empty())
}

/// Where only the exit status is judged, nothing but `protect` keeps a test from being weakened.
fn protected(starter: &Starter) -> &[String] {
    if starter.exit_status_only { &starter.protect } else { &[] }
}

fn task(proof: &str, starter: Option<&Starter>, is_known: bool) -> String {
    let expects = starter.is_some_and(|starter| !starter.exit_status_only);
    let mut expect = String::from(if expects { "expect: progress" } else { "# expect: progress" });
    if let Some(starter) = starter.filter(|starter| !starter.junit.is_empty()) {
        expect += &format!(
            "\n# The JUnit XML from which each test's result is read.\njunit: {}",
            json!(starter.junit)
        );
    } else if !is_known || !expects {
        expect += "\n# terrarium does not know this test runner, so `expect` needs the JUnit XML that the proof writes.";
        expect += "\n# junit: [report.xml]";
    }
    let protect = match starter.map(protected) {
        Some(paths @ [_, ..]) => format!("protect: {}", json!(paths)),
        _ => "# protect: [migrations]".to_owned(),
    };
    // JSON is YAML too, and quotes what a command would otherwise trip over.
    format!(
        "---
# terrarium runs this after the work is done. The task passes only if it succeeds.
proof: {}
# What the tests must show. With `progress`, every test that passed still passes as it was written, and
# some test fails on the old code and passes on the new. For a refactor, write `no-regression`, which
# asks only for the first.
{expect}
# What may change, and what may not. The files that steer a known test runner are always protected.
# scope: [src, tests]
{protect}
---
# Name the task here

{PLACEHOLDER}
",
        json!(proof),
    )
}
