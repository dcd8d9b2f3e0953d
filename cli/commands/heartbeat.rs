use serde_json::json;
use terrarium_controller::heartbeat::{
    self, Entry, EntryEvent, EntryLog, Execution, Loops, LoopsFile, Record,
};
use terrarium_runner::{Error, Result, run::Stream, store::Store};

use crate::{
    exit::Exit,
    output::{
        self, Paint,
        text::{self, Lines},
    },
    session::{self, Session},
};

/// Run the commands of a loops.yaml on their schedules, with no sandbox, as cron does
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  terrarium heartbeat list\n  terrarium heartbeat watch")]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the entries of the loops.yaml in this folder or the nearest above it
    #[command(after_help = "Example:\n  terrarium heartbeat list --json --at 2027-03-01T09:30")]
    List {
        /// Mark what is due at this local time [default: now]
        #[arg(long, value_name = "LOCAL_TIME")]
        at: Option<String>,
    },
    /// Run one entry now, and exit with its command's status
    #[command(after_help = "Example:\n  terrarium heartbeat run nightly")]
    Run {
        /// The entry's name
        name: String,
    },
    /// Run the entries on their schedules, until none is left
    #[command(after_help = "Example:\n  terrarium heartbeat watch")]
    Watch,
    /// Print the end of the output of an entry's latest run
    #[command(after_help = "Example:\n  terrarium heartbeat logs nightly 100")]
    Logs {
        /// The entry's name
        name: String,
        /// How many lines
        #[arg(value_name = "N", default_value_t = 40)]
        lines: usize,
    },
}

impl Args {
    pub(crate) fn run(self, session: &Session) -> Result<Exit> {
        let file = LoopsFile::find(&session.cwd)?;
        if matches!(self.action, Action::List { .. } | Action::Watch) {
            file.warnings.iter().for_each(|warning| warn(warning));
        }
        match self.action {
            Action::List { at } => list(session, &file, at.as_deref()),
            Action::Run { name } => run(session, &file, file.entry(&name)?),
            Action::Watch => watch(session, &file),
            Action::Logs { name, lines } => logs(session, &file, file.entry(&name)?, lines),
        }
    }
}

fn warn(warning: &str) {
    output::tell(format!("{} {}\n", Paint::stderr().doubtful("warning:"), text::line(warning)));
}

fn note(session: &Session, note: &str) {
    if !session.quiet {
        output::tell(format!("{}\n", text::line(note)));
    }
}

/// How an entry's latest run went.
fn standing(entry_log: Option<&EntryLog>) -> String {
    let Some((entry_log, last)) = entry_log.and_then(|entry_log| Some((entry_log, entry_log.last()?))) else {
        return "never run".to_owned();
    };
    let started = jiff::tz::TimeZone::system().to_datetime(last.started_at).strftime("%F %T");
    match last.exit_code {
        Some(code) => format!("exit {code}, started {started}"),
        None if entry_log.is_running() => format!("running, started {started}"),
        None => format!("interrupted, started {started}"),
    }
}

fn list(session: &Session, file: &LoopsFile, at: Option<&str>) -> Result<Exit> {
    let time = heartbeat::local_time(at).map_err(Error::input)?;
    if session.json {
        let value = |entry: &Entry| {
            let Entry { name, run, schedule, cwd, error, .. } = entry;
            let due = entry.is_due(time);
            json!({ "name": name, "run": run, "schedule": schedule, "cwd": cwd, "due": due, "error": error })
        };
        return output::document(&file.entries.iter().map(value).collect::<Vec<_>>()).map(|()| Exit::Success);
    }
    let store = Store::existing(&session.host)?;
    let row = |entry: &Entry| {
        let mark = match entry.error {
            Some(_) => "skipped",
            None if entry.is_due(time) => "due",
            None => "",
        };
        let last = standing(store.as_ref().map(|store| EntryLog::of(store, file, entry)).as_ref());
        let schedule = text::clipped(entry.schedule.as_deref().unwrap_or("on demand"), 40);
        [text::line(&entry.name), schedule, mark.to_owned(), last, text::clipped(&entry.run, 50)]
    };
    let rows: Vec<_> = file.entries.iter().map(row).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(64);
    let widths = [0, 1, 2, 3].map(width);
    for row in &rows {
        let cells = row.iter().zip(widths).filter(|(_, width)| *width > 0);
        let cells: Vec<_> = cells.map(|(cell, width)| format!("{cell:width$}")).collect();
        output::print(format!("{}  {}\n", cells.join("  "), Paint::stdout().faint(&row[4])))?;
    }
    if rows.is_empty() {
        note(session, &format!("{} has no entries", file.path.display()));
    }
    Ok(Exit::Success)
}

fn run(session: &Session, file: &LoopsFile, entry: &Entry) -> Result<Exit> {
    let (store, cancel) = (session.store()?, session::cancel_on_signals()?);
    let show = |stream: Stream, lines: String| match stream {
        _ if session.quiet => {}
        // The log has it, whatever becomes of stdout.
        Stream::Stdout if !session.json => _ = output::print(lines),
        _ => output::tell(lines),
    };
    let (mut out, mut err) = (Lines::default(), Lines::default());
    let execution = heartbeat::execute(&store, file, entry, &cancel, &mut |stream, bytes| {
        show(stream, if matches!(stream, Stream::Stdout) { &mut out } else { &mut err }.feed(bytes, ""));
    })?;
    show(Stream::Stdout, out.take(""));
    show(Stream::Stderr, err.take(""));
    let Execution { record, trouble, .. } = execution.ok_or_else(|| {
        Error::input(format!("{:?} is already running", entry.name))
            .hint("wait for it to end; `terrarium heartbeat logs` shows its output so far")
    })?;
    trouble.iter().for_each(|error| warn(&error.with_hint()));
    if session.json {
        output::document(&value(entry, Some(&record), Some(&EntryLog::of(&store, file, entry))))?;
    }
    Ok(record.exit_code.map_or(Exit::HostFailed, Exit::Relayed))
}

fn value(entry: &Entry, record: Option<&Record>, entry_log: Option<&EntryLog>) -> serde_json::Value {
    json!({
        "name": entry.name,
        "startedAt": record.map(|record| record.started_at),
        "finishedAt": record.and_then(|record| record.finished_at),
        "exitCode": record.and_then(|record| record.exit_code),
        "log": record.and(entry_log).map(|entry_log| entry_log.log_path(0).to_string_lossy().into_owned()),
    })
}

fn logs(session: &Session, file: &LoopsFile, entry: &Entry, lines: usize) -> Result<Exit> {
    let entry_log = Store::existing(&session.host)?.map(|store| EntryLog::of(&store, file, entry));
    let lines = entry_log.as_ref().map(|entry_log| entry_log.tail(lines)).transpose()?.unwrap_or_default();
    if session.json {
        let mut value =
            value(entry, entry_log.as_ref().and_then(EntryLog::last).as_ref(), entry_log.as_ref());
        value["lines"] = json!(lines);
        return output::document(&value).map(|()| Exit::Success);
    }
    output::print(lines.iter().map(|line| text::line(line) + "\n").collect::<String>())?;
    note(session, &format!("{}: {}", entry.name, standing(entry_log.as_ref())));
    Ok(Exit::Success)
}

fn watch(session: &Session, file: &LoopsFile) -> Result<Exit> {
    let (store, cancel) = (session.store()?, session::cancel_on_signals()?);
    let scheduled = file.entries.iter().filter(|entry| entry.is_scheduled());
    let names: Vec<_> = scheduled.map(|entry| entry.name.as_str()).collect();
    if !names.is_empty() {
        note(session, &format!("watching {}: {}", file.path.display(), names.join(", ")));
    }
    let mut retired = Vec::new();
    heartbeat::watch(&store, &session.host, file, &cancel, &mut |entry, news| {
        let said = match news {
            EntryEvent::Due => "due".to_owned(),
            EntryEvent::Skipped => "skipped, as it is still running".to_owned(),
            EntryEvent::Failed(error) => return warn(&format!("{}: {}", entry.name, error.with_hint())),
            EntryEvent::Ended(execution) => {
                execution.trouble.iter().for_each(|error| warn(&error.with_hint()));
                execution.record.exit_code.map_or("ended".to_owned(), |code| format!("exit {code}"))
            }
            EntryEvent::Retired(loops) => {
                let each =
                    loops.iter().map(|(contract, reason)| json!({ "contract": contract, "reason": reason }));
                retired.push(json!({ "name": entry.name, "loops": each.collect::<Vec<_>>() }));
                format!("retired, as {}", endings(loops))
            }
        };
        let time = jiff::tz::TimeZone::system().to_datetime(jiff::Timestamp::now());
        note(session, &format!("{}  {}: {said}", time.strftime("%F %T"), entry.name));
    });
    let why = match cancel.signal() {
        Some(_) => "stopped",
        None if names.is_empty() => {
            "no entry has a schedule that can be followed, so there is nothing to watch"
        }
        None => "nothing is left to watch",
    };
    note(session, why);
    if session.json {
        output::document(&json!({ "retired": retired }))?;
    }
    Ok(cancel.signal().map_or(Exit::Success, Exit::Cancelled))
}

fn endings(loops: &Loops) -> String {
    let each =
        loops.iter().filter_map(|(contract, ending)| Some(format!("{contract} ended ({})", (*ending)?)));
    each.collect::<Vec<_>>().join(" and ")
}
