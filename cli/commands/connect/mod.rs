//! `connect`: the server and the hooks, in the places where an agent reads them.

mod edit;
mod json;
mod places;

use std::io::{self, IsTerminal};

use serde_json::json;
use terrarium_runner::{Context, Error, Result, store::Store};

use self::{
    edit::{Edit, Journal},
    places::Agent,
};
use crate::{
    exit::Exit,
    output::{self, text},
    session::Session,
};

/// Install the MCP server and the hooks in a coding agent's own settings
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  terrarium connect claude --dry-run\n  terrarium connect pi --undo --yes"
)]
pub(crate) struct Args {
    agent: Agent,
    /// Take out what `connect` put in
    #[arg(long)]
    undo: bool,
    /// Show the change, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

impl Args {
    pub(crate) fn run(self, session: &Session) -> Result<Exit> {
        let binary = (!self.undo).then(|| binary(session)).transpose()?;
        let mut journal = Journal::read(Store::existing(&session.host)?.as_ref())?;
        let places = self.agent.places(&session.host)?;
        let edits = places.iter().map(|place| Edit::plan(place, binary.as_deref(), &journal));
        let mut edits = edits.collect::<Result<Vec<_>>>()?;
        edits.retain(Edit::changes_something);
        let diff = text::lines(&edits.iter().map(Edit::diff).collect::<String>());
        if !session.json {
            output::print(&diff)?;
        }
        let writes = !(self.dry_run || edits.is_empty());
        if writes {
            if !self.yes {
                confirm(if session.json { &diff } else { "" })?;
            }
            journal.carry_out(&edits, &Store::open(&session.host)?)?;
        }
        let note = self.agent.note().filter(|_| !self.undo);
        if session.json {
            let files: Vec<_> = edits.iter().map(|edit| edit.path.to_string_lossy()).collect();
            output::document(&json!({ "written": writes, "files": files, "diff": diff, "note": note }))?;
        } else if !session.quiet {
            output::tell(match (edits.is_empty(), writes) {
                (true, _) => "there is nothing to change\n",
                (false, true) => "written; restart the agent for it to take effect\n",
                (false, false) => "nothing was written\n",
            });
            note.iter().for_each(|note| output::tell(format!("note: {note}\n")));
        }
        Ok(Exit::Success)
    }
}

/// This program's path. A link on `PATH` is preferred, as that outlasts an upgrade.
fn binary(session: &Session) -> Result<String> {
    let real = std::env::current_exe().cannot("find this program")?;
    let is_this =
        |path: &std::path::PathBuf| path.is_absolute() && path.canonicalize().is_ok_and(|to| to == real);
    let path = session.host.which("terrarium").filter(is_this).unwrap_or_else(|| real.clone());
    let not_text = || Error::input(format!("the path {} is not UTF-8", path.display()));
    path.to_str().map(str::to_owned).ok_or_else(not_text)
}

fn confirm(unseen: &str) -> Result<()> {
    if !io::stdin().is_terminal() {
        return Err(Error::input("there is no terminal to ask on, so nothing was written").hint("add --yes"));
    }
    output::tell(format!("{unseen}Make this change? [y/N] "));
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).cannot("read the answer")?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Error::refused("nothing was written")),
    }
}
