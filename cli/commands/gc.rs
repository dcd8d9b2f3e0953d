use terrarium_policies::show_size;
use terrarium_runner::{
    Result,
    config::{Config, parse_size},
    store::Store,
};

use crate::{exit::Exit, output, session::Session};

/// Shrink the store to its size cap. Receipts and unapplied changes are kept
#[derive(clap::Args)]
#[command(after_help = "Example:\n  terrarium gc --max-size 2GiB")]
pub(crate) struct Args {
    /// The cap [default: `store_size` in the user's config, or 10GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_size: Option<u64>,
    /// If that is not enough, drop the oldest runs whole, with their receipts and unapplied changes
    #[arg(long)]
    force: bool,
}

impl Args {
    pub(crate) fn run(self, session: &Session) -> Result<Exit> {
        let cap = self.max_size.map_or_else(|| Config::load(&session.host)?.store_cap(), Ok)?;
        let done = session.store()?.collect(cap, self.force)?;
        if session.json {
            return output::document(&done).map(|()| Exit::Success);
        }
        let mebibytes = |bytes| format!("{:.1}MiB", bytes as f64 / f64::from(1 << 20));
        let (before, after, cap) = (mebibytes(done.before), mebibytes(done.after), show_size(cap));
        let mut text = format!("the store went from {before} to {after}; its cap is {cap}\n");
        let lines = [
            (done.thinned > 0, format!("runs that lost logs or snapshots: {}\n", done.thinned)),
            (done.dropped > 0, format!("runs that were dropped whole: {}\n", done.dropped)),
            (
                done.busy,
                "another command holds the stored files, so none was swept; try again when it has ended\n".to_owned(),
            ),
            (
                done.after > done.cap && !done.busy && !self.force,
                "the rest is receipts, unapplied changes, the latest logs and what loops need; --force drops the oldest that no live run or latest loop needs\n"
                    .to_owned(),
            ),
        ];
        text.extend(lines.into_iter().filter(|(applies, _)| *applies).map(|(_, line)| line));
        output::print(text).map(|()| Exit::Success)
    }
}

/// Collects if the store has outgrown its cap. The command that calls this has done its job already.
pub(super) fn when_needed(session: &Session, store: &Store) {
    store.collect_when_needed(&session.host);
}
