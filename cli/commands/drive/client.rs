//! `terrarium` inside the sandbox of `drive`. It has no store, and passes each command on.

use std::{
    io::{self, Read},
    path::Path,
};

use clap::Parser;
use terrarium_runner::{Context, Error, ErrorKind, Result, files, run::agent_ipc::AgentClient, task::Task};

use super::protocol::{Ask, GateAsk, Reply, Request};
use crate::{exit::Exit, output};

/// These need no controller, and touch only the sandbox's own files.
const LOCAL: [&str; 4] = ["mcp", "connect", "completions", "init"];
const LONGEST_INPUT: u64 = 16 << 20;

/// Runs this process's command through the agent's channel, if it is under `drive` and the command is for that.
pub(crate) fn forward() -> Option<Result<Exit>> {
    let inside = AgentClient::find()?;
    Some(match Request::try_parse() {
        Ok(Request { ask: Ask::Other(words), .. })
            if words.first().is_some_and(|name| LOCAL.contains(&&**name)) =>
        {
            return None;
        }
        Ok(mut request) => fill_in(&inside, &mut request.ask).and_then(|()| call(&inside, &request)),
        Err(usage) => {
            let usage = usage.to_string();
            let why = usage.lines().next().unwrap_or_default().trim_start_matches("error: ");
            Err(Error::input(format!("under `drive`, this is not forwarded: {why}")).hint("leave it out"))
        }
    })
}

/// Passes on the Stop hook.
pub(crate) fn stop(inside: &AgentClient) -> Result<()> {
    call(inside, &Request { ask: Ask::Hook, json: false, quiet: false }).map(drop)
}

/// Puts the content of the files that the command names in place of their paths.
fn fill_in(inside: &AgentClient, ask: &mut Ask) -> Result<()> {
    match ask {
        Ask::Gate(GateAsk::Propose { file, text }) => *text = read(file)?,
        Ask::List { workspace, .. } => *workspace = inside.workspace()?.to_string_lossy().into_owned(),
        Ask::Run(spawn) => {
            let root = inside.workspace()?;
            if spawn.source.as_ref().is_some_and(|source| source.canonicalize().ok() != Some(root)) {
                return Err(Error::input("under `drive`, a child works on the agent's workspace")
                    .hint("leave --source out"));
            }
            spawn.text = spawn.task.as_deref().map(Task::read).transpose()?.map(|task| task.text);
        }
        _ => {}
    }
    Ok(())
}

fn read(file: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    match file == Path::new("-") {
        true => io::stdin().take(LONGEST_INPUT).read_to_end(&mut bytes).map(|_| bytes),
        false => files::read_bounded(file, LONGEST_INPUT),
    }
    .at("read", file)
    .and_then(|bytes| terrarium_receipt::text::decode(&bytes).map(Into::into).map_err(Error::input))
    .map_err(|error| error.blame(ErrorKind::Input))
}

fn call(inside: &AgentClient, request: &Request) -> Result<Exit> {
    let mut line = inside.call()?;
    line.send(request)?;
    loop {
        match line.receive()? {
            reply @ (Reply::Stdout(length) | Reply::Stderr(length)) => {
                let mut bytes = Vec::new();
                line.by_ref().take(length).read_to_end(&mut bytes).cannot("read the gate's answer")?;
                if let Reply::Stdout(_) = reply { output::print(bytes)? } else { output::tell(bytes) }
            }
            // A server that stops reading says why.
            Reply::SendTree => {
                inside.send_tree(&mut line).or_else(|error| line.has_news().then_some(()).ok_or(error))?
            }
            Reply::Apply => {
                inside.apply(&mut line)?;
                line.send(&())?;
            }
            Reply::Exit(code) => return Ok(Exit::Relayed(code)),
            Reply::Failed { code, message, hint } => {
                let kinds = [ErrorKind::Refused, ErrorKind::Input, ErrorKind::Untrusted];
                let kind = kinds.into_iter().find(|kind| Exit::from(*kind).code() == code);
                return Err(Error { kind: kind.unwrap_or(ErrorKind::Host), message, hint });
            }
        }
    }
}
