use std::path::PathBuf;

use terrarium_runner::{
    Result,
    archive::{Destination, import},
    job::project_around,
};

use super::export::show;
use crate::{exit::Exit, output, session::Session};

/// Verify a file that `export` wrote, and add its run or loop to this store
#[derive(clap::Args)]
#[command(after_help = "Example:\n  terrarium import night.tar")]
pub(crate) struct Args {
    /// The file
    file: PathBuf,
    /// The folder that `apply` is to write to, in place of the run's own folder of this repository
    #[arg(long, value_name = "DIR")]
    source: Option<PathBuf>,
}

impl Args {
    pub(crate) fn run(self, session: &Session) -> Result<Exit> {
        // A run can be looked at from any folder, so only a source that was named must be fit to write to.
        let destination = match self.source {
            Some(named) => Destination::Named(session.source(Some(named))?),
            None => Destination::InProject(project_around(&session.cwd)),
        };
        let contents = import(&session.store()?, &session.host, &self.file, &destination)?;
        if let Destination::InProject(top) = &destination
            && !top.join(".git").exists()
            && !session.quiet
        {
            output::tell(
                "note: this folder is in no git repository; --source names the one to apply the work to\n",
            );
        }
        show(session, "imported", &contents, &self.file)
    }
}
