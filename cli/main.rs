//! The `terrarium` command.

mod args;
mod commands;
mod detach;
mod exit;
mod help;
mod keyring;
mod logging;
mod mcp;
mod output;
mod report;
mod session;

use std::process::ExitCode;

use clap::error::{ContextKind, ErrorKind};
use terrarium_runner::{Error, Result, sandbox, waiting};

use crate::{
    args::{Cli, Command},
    exit::Exit,
    session::Session,
};

fn main() -> ExitCode {
    sandbox::supervise_if_asked();
    let exit = match Cli::read() {
        // It has one exit code for every failure, also for those of making a session.
        Ok(Cli { command: Command::Hook(hook), .. }) => hook.run(),
        Ok(cli) => {
            let json = cli.json;
            run(cli).unwrap_or_else(|error| output::fail(&error, json))
        }
        Err(usage) => bad_usage(&usage),
    };
    output::console::flush();
    ExitCode::from(exit.code())
}

fn run(cli: Cli) -> Result<Exit> {
    logging::start()?;
    waiting::on_notice(output::notice);
    if let Some(outcome) = commands::drive::forward() {
        return outcome;
    }
    let session = Session::new(cli.json, cli.quiet)?;
    cli.command.run(&session)
}

fn bad_usage(usage: &clap::Error) -> Exit {
    let _ = usage.print();
    if matches!(usage.kind(), ErrorKind::DisplayHelp | ErrorKind::DisplayVersion) {
        return Exit::Success;
    }
    let word = usage.get(ContextKind::InvalidSubcommand).map(ToString::to_string);
    if let Some(file) = word.filter(|word| word.ends_with(".md")) {
        let command = if std::env::args_os().any(|word| word == "loop") { "loop run" } else { "run" };
        output::tell(format!("hint: did you mean `terrarium {command} {}`?\n", output::text::line(&file)));
    }
    if std::env::args_os().take_while(|word| word != "--").any(|word| word == "--json") {
        let text = usage.to_string();
        let message = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
        output::error_document(&Error::input(message).hint("see `terrarium --help`"));
    }
    Exit::BadInput
}
