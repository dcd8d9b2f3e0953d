//! The command line. Each command's own flags are in its module.

use clap::{CommandFactory, Parser, Subcommand};
use terrarium_runner::Result;

use crate::{commands, exit::Exit, session::Session};

/// Run a coding agent in a sandbox, run your tests on its work, and sign a receipt of the result.
#[derive(Parser)]
#[command(name = "terrarium", version, max_term_width = 100)]
#[command(
    after_help = "Start with:\n  terrarium init   # writes task.md, whose proof is the command that runs your tests\n  \
terrarium loop run task.md --agent claude --prompt 'Fix the login' --max-cost 5 --branch fix\n\n\
`terrarium help COMMAND` has a command's flags and examples."
)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    /// Print one JSON document on stdout, also on failure
    #[arg(long, global = true, display_order = 900)]
    pub(crate) json: bool,
    /// Show no progress and no child's output
    #[arg(long, short, global = true, display_order = 901)]
    pub(crate) quiet: bool,
}

impl Cli {
    /// Only the command that is named is built, as a small run would notice the cost of all.
    pub(crate) fn read() -> Result<Self, clap::Error> {
        Self::try_parse().map_err(|brief| Self::whole().try_get_matches().err().unwrap_or(brief))
    }

    /// Every command with its flags and its description.
    pub(crate) fn whole() -> clap::Command {
        let mut root = Self::command();
        root.build();
        crate::help::grouped(root)
    }
}

#[derive(Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    Run(Box<commands::run::Args>),
    Verify(Box<commands::verify::Args>),
    Loop(Box<commands::loops::Args>),
    Heartbeat(commands::heartbeat::Args),
    Gate(commands::gate::Args),
    Drive(Box<commands::drive::Args>),
    Hook(commands::hook::Args),
    Refine(commands::refine::Args),
    Batch(Box<commands::batch::Args>),
    Investigate(Box<commands::investigate::Args>),
    Worker(commands::worker::Args),
    Wait(commands::wait::Args),
    Cancel(commands::cancel::Args),
    Events(commands::events::Args),
    Show(commands::show::Args),
    Logs(commands::logs::Args),
    Diff(commands::diff::Args),
    Report(commands::report::Args),
    Apply(commands::apply::Args),
    Prove(Box<commands::prove::Args>),
    List(commands::list::Args),
    Export(commands::export::Args),
    Import(commands::import::Args),
    Mcp(commands::mcp::Args),
    Connect(commands::connect::Args),
    Key(commands::key::Args),
    Doctor(commands::doctor::Args),
    Policy(commands::policy::Args),
    Init(commands::init::Args),
    Gc(commands::gc::Args),
    Completions(commands::completions::Args),
}

impl Command {
    pub(crate) fn run(self, session: &Session) -> Result<Exit> {
        match self {
            Self::Run(args) => args.run(session),
            Self::Verify(args) => args.run(session),
            Self::Loop(args) => args.run(session),
            Self::Heartbeat(args) => args.run(session),
            Self::Gate(args) => args.run(session),
            Self::Drive(args) => args.run(session),
            Self::Hook(args) => Ok(args.run()),
            Self::Refine(args) => args.run(session),
            Self::Batch(args) => args.run(session),
            Self::Investigate(args) => args.run(session),
            Self::Worker(args) => args.run(session),
            Self::Wait(args) => args.run(session),
            Self::Cancel(args) => args.run(session),
            Self::Events(args) => args.run(session),
            Self::Show(args) => args.run(session),
            Self::Logs(args) => args.run(session),
            Self::Diff(args) => args.run(session),
            Self::Report(args) => args.run(session),
            Self::Apply(args) => args.run(session),
            Self::Prove(args) => args.run(session),
            Self::List(args) => args.run(session),
            Self::Export(args) => args.run(session),
            Self::Import(args) => args.run(session),
            Self::Mcp(args) => args.run(session),
            Self::Connect(args) => args.run(session),
            Self::Key(args) => args.run(session),
            Self::Doctor(args) => args.run(session),
            Self::Policy(args) => args.run(session),
            Self::Init(args) => args.run(session),
            Self::Gc(args) => args.run(session),
            Self::Completions(args) => args.run(session),
        }
    }
}
