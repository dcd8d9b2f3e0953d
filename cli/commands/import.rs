use std::path::PathBuf;

use terrarium_runner::{Result, archive::import, job::project_around};

use super::export::show;
use crate::{exit::Exit, session::Session};

/// Verify a file that `export` wrote, and add its run or loop to this store
#[derive(clap::Args)]
#[command(after_help = "Example:\n  terrarium import night.tar")]
pub(crate) struct Args {
    /// The file
    file: PathBuf,
    /// The folder that `apply` is to write to, in place of the git top level
    #[arg(long, value_name = "DIR")]
    source: Option<PathBuf>,
}

impl Args {
    pub(crate) fn run(self, session: &Session) -> Result<Exit> {
        // A run can be looked at from any folder, so only a source that was named must be fit to write to.
        let source = match self.source {
            Some(named) => session.source(Some(named))?,
            None => project_around(&session.cwd),
        };
        let contents = import(&session.store()?, &session.host, &self.file, &source)?;
        show(session, "imported", &contents, &self.file)
    }
}
