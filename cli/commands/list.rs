use serde_json::json;
use terrarium_runner::{Result, store::StoredRun};

use crate::{
    exit::Exit,
    output::{self, Paint, summary, text},
    session::Session,
};

/// How many runs are listed for a person, unless more are asked for.
const SCREENFUL: u32 = 20;

/// List the runs in the store, newest first
#[derive(clap::Args)]
#[command(after_help = "Example:\n  terrarium list --limit 5")]
pub(crate) struct Args {
    /// List no more than this many [default: 20, or all with --json]
    #[arg(long, short = 'n', value_name = "N")]
    limit: Option<u32>,
}

impl Args {
    pub(crate) fn run(self, session: &Session) -> Result<Exit> {
        let runs = session.store()?.latest_runs(self.limit.unwrap_or(if session.json {
            u32::MAX
        } else {
            SCREENFUL
        }))?;
        if session.json {
            return output::document(&runs.iter().map(value).collect::<Vec<_>>()).map(|()| Exit::Success);
        }
        if runs.is_empty() {
            output::tell("there are no runs yet; start one with `terrarium run`\n");
        }
        output::print(table(&runs, Paint::stdout())).map(|()| Exit::Success)
    }
}

pub(super) fn value(run: &StoredRun) -> serde_json::Value {
    json!({
        "runId": run.ticket.run_id, "state": run.state(),
        "verdict": run.verdict, "reason": run.reason, "title": run.title, "startedAt": run.started_at,
        "source": run.source.to_string_lossy(), "parent": run.parent, "applied": run.applied,
    })
}

pub(super) fn table(runs: &[StoredRun], paint: Paint) -> String {
    let state = |run: &StoredRun, paint| {
        run.verdict.map_or(run.state().to_owned(), |v| summary::verdict(v, run.reason, paint))
    };
    let width = runs.iter().map(|run| state(run, Paint::none()).len()).max().unwrap_or(0);
    let (mut table, is_mixed) = (String::new(), runs.iter().any(|run| run.source != runs[0].source));
    for run in runs {
        let padding = " ".repeat(width - state(run, Paint::none()).len());
        let age = jiff::Timestamp::now().duration_since(run.started_at).as_secs().max(0);
        let units = [(86_400, 'd'), (3600, 'h'), (60, 'm')];
        let (size, unit) = units.into_iter().find(|(size, _)| age >= *size).unwrap_or((1, 's'));
        let (id, state, title) = (run.ticket.run_id, state(run, paint), text::clipped(&run.title, 50));
        let name = text::clipped(&run.source.file_name().unwrap_or_default().to_string_lossy(), 20);
        let project = if is_mixed { format!("{name}: ") } else { String::new() };
        table.push_str(&format!("{id} {:>3}{unit} ago  {state}{padding}  {project}{title}\n", age / size));
    }
    table
}
