use std::{
    io::{self, Write},
    time::Duration,
};

use clap::builder::NonEmptyStringValueParser;
use serde_json::{Value, json};
use terrarium_runner::{
    Context, Result, Watch,
    run::reap_orphans,
    store::{Event, Store},
};

use crate::{
    exit::Exit,
    output::{self, text},
    session::Session,
};

/// A runner that is killed writes nothing, so while any run is under way it is looked for this often.
const ORPHAN_CHECK: Duration = Duration::from_secs(5);

/// Print the feed of finished runs, oldest first
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  terrarium events --subscriber ci --follow\n  terrarium events --subscriber ci --ack 12"
)]
pub(crate) struct Args {
    /// Begin after the last event that was acknowledged under this name
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    subscriber: Option<String>,
    /// First acknowledge this event, and all before it
    #[arg(long, value_name = "SEQ", requires = "subscriber", value_parser = clap::value_parser!(i64).range(0..))]
    ack: Option<i64>,
    /// Go on printing events as runs finish. With --json, each is one line
    #[arg(long, short)]
    follow: bool,
    /// Stop after this many events
    #[arg(long, short = 'n', value_name = "N")]
    limit: Option<u32>,
}

impl Args {
    pub(crate) fn run(self, session: &Session) -> Result<Exit> {
        let store = session.store()?;
        if let Some((name, seq)) = self.subscriber.as_ref().zip(self.ack) {
            store.acknowledge(name, seq)?;
        }
        let cursor = self.subscriber.as_ref().map_or(Ok(0), |name| store.cursor(name))?;
        let most = self.limit.unwrap_or(u32::MAX);
        if self.follow {
            return follow(session, &store, cursor, most).map(|()| Exit::Success);
        }
        let events = store.events_after(cursor, most)?;
        if session.json {
            let events: Vec<_> = events.iter().map(value).collect();
            output::document(&json!({ "subscriber": self.subscriber, "cursor": cursor, "events": events }))
        } else {
            output::print(events.iter().map(line).collect::<String>())
        }?;
        Ok(Exit::Success)
    }
}

fn follow(session: &Session, store: &Store, mut cursor: i64, mut left: u32) -> Result<()> {
    let watch = Watch::on(store.root());
    loop {
        for event in store.events_after(cursor, left)? {
            let text =
                if session.json { text::json(&value(&event).to_string()) + "\n" } else { line(&event) };
            match io::stdout().write_all(text.as_bytes()) {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
                written => written.cannot("write to stdout")?,
            }
            (cursor, left) = (event.seq, left - 1);
        }
        if left == 0 {
            return Ok(());
        }
        watch.sleep(store.has_unfinished_runs()?.then_some(ORPHAN_CHECK));
        reap_orphans(store, &session.host);
    }
}

fn value(Event { seq, run_id, parent, at, receipt, .. }: &Event) -> Value {
    json!({
        "seq": seq, "type": "finished", "runId": run_id, "parent": parent, "at": at,
        "receipt": receipt.to_string_lossy(),
    })
}

fn line(Event { seq, run_id, receipt, .. }: &Event) -> String {
    format!("{seq} finished {run_id} {}\n", text::line(&receipt.to_string_lossy()))
}
