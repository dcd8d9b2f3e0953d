use std::path::PathBuf;

use terrarium_runner::Result;

use crate::{
    exit::Exit,
    mcp::{self, Project},
    session::Session,
};

/// Serve the Model Context Protocol on stdin and stdout, for one project
#[derive(clap::Args)]
#[command(after_help = "Example:\n  terrarium mcp --agent claude --policy strict")]
pub(crate) struct Args {
    /// The policy of every run, unless its task names a stricter one: a built-in or a file
    #[arg(long, default_value = "default")]
    policy: String,
    /// The agent for a task that names none: a preset, or a command line [env: TERRARIUM_AGENT]
    #[arg(long, value_name = "AGENT")]
    agent: Option<String>,
    /// The project, in place of the git top level
    #[arg(long, value_name = "DIR")]
    source: Option<PathBuf>,
}

impl Args {
    pub(crate) fn run(self, session: &Session) -> Result<Exit> {
        mcp::serve(Project::open(session, self.source, self.policy, self.agent)?).map(|()| Exit::Success)
    }
}
