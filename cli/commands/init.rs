use std::{
    fs::File,
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
};

use serde_json::json;
use terrarium_policies::{Starter, Tools};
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
        let starter = Tools::starter(&resolve_source(None, &options, &session.host)?);
        create(&self.file, &task(starter.as_ref()))?;

        let (name, starter) = (self.file.to_string_lossy(), starter.as_ref());
        let edit =
            if starter.is_some() { "describe the work" } else { "set the proof and describe the work" };
        let next = [
            format!("{edit} in {name}"),
            "add receipt.json to .gitignore".to_owned(),
            format!("terrarium run {name} --agent claude   # or codex, pi, opencode, or a command line"),
        ];
        if session.json {
            output::document(&json!({
                "path": name, "toolchain": starter.map(|it| &it.toolchain), "proof": starter.map(|it| &it.proof),
                "scope": starter.map(|it| &it.scope).filter(|scope| !scope.is_empty()),
                "protect": starter.map_or(&[][..], |it| &it.protect), "next": next,
            }))?;
        } else {
            let mut sheet = Sheet::new(&format!("wrote {}", text::line(&name)), Paint::stdout());
            sheet.rows("toolchain", [starter.map_or("none that terrarium knows", |it| &it.toolchain)]);
            sheet.rows("proof", [starter.map_or("a placeholder that always fails", |it| &it.proof)]);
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

fn task(starter: Option<&Starter>) -> String {
    // JSON is YAML too, and quotes what a glob would otherwise trip over.
    let list = |key: &str, paths: Option<&Vec<String>>, example: &str| match paths.filter(|it| !it.is_empty())
    {
        Some(paths) => {
            format!(
                "{key}: [{}]",
                Vec::from_iter(paths.iter().map(|path| json!(path).to_string())).join(", ")
            )
        }
        None => format!("# {key}: [{example}]"),
    };
    format!(
        "---
# terrarium runs this after the work is done. The task passes only if it exits 0.
proof: {}
# What may change. With no scope, anything that is not protected may.
{}
# What may not change.
{}
# For a bug fix: require that the proof fails before the work.
# must_fail_first: true
---
# Name the task here

{PLACEHOLDER}
",
        json!(starter.map_or(NO_PROOF, |starter| &starter.proof)),
        list("scope", starter.map(|starter| &starter.scope), "src"),
        list("protect", starter.map(|starter| &starter.protect), "tests"),
    )
}
