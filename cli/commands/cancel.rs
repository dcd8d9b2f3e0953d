use terrarium_controller::batch::await_batch;
use terrarium_runner::{CancelFifo, Result, run::Runner};

use super::show;
use crate::{
    exit::Exit,
    output::batch_view,
    session::{Found, Session},
};

/// Stop a run or a batch, from any terminal, and wait until it is signed
#[derive(clap::Args)]
#[command(after_help = "Example:\n  terrarium cancel last")]
pub(crate) struct Args {
    /// A run id or a batch id, the beginning of one, or `last`
    #[arg(value_name = "RUN|BATCH")]
    run: String,
}

impl Args {
    pub(crate) fn run(self, session: &Session) -> Result<Exit> {
        let runner = Runner::open(session.host.clone())?;
        let store = &runner.store;
        if let Some(batch) = session.find_batch(store, &self.run)? {
            CancelFifo::send(&store.batch_folder(&batch.id));
            await_batch(&runner, &batch)?;
            return batch_view::show(session, store, &batch).map(|_| Exit::Success);
        }
        let mut found = session.find(store, &self.run)?;
        if let Found::Running(run) = &found {
            runner.cancel_run(run.ticket.run_id)?;
            found = session.find(store, &run.ticket.run_id.to_string())?;
        }
        show::run(session, store, found).map(|()| Exit::Success)
    }
}
