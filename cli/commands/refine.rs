use std::{
    fs::File,
    path::PathBuf,
    process::{Command, Stdio},
};

use serde_json::json;
use terrarium_controller::refine::{
    Event, MOST_WAITING, Outcome, RefineState, Report, Scan, ScanFlags, Status,
};
use terrarium_policies::{Host, Policy};
use terrarium_receipt::Verdict;
use terrarium_runner::{
    Cancel, Context, Error, Result,
    job::{Options, default_agent, resolve_source},
    run::Runner,
    task::parse_duration,
};

use super::{gc, job_flags::TierFlag};
use crate::{
    detach::{self, PendingDetach, Side},
    exit::Exit,
    output::{self, Paint, progress::Progress, summary::Sheet},
    session::{self, Session},
};

const NO_AGENT: &str = "give --agent, set TERRARIUM_AGENT, or set `agent` in ~/.config/terrarium/config.toml";

/// Have a read-only agent suggest improvements, now or whenever your own agent is idle
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  terrarium refine --agent claude\n  terrarium refine on --agent claude\n  terrarium refine status"
)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// A preset, or a command line [env: TERRARIUM_AGENT]
    #[arg(long, global = true)]
    agent: Option<String>,
    /// The model for the agent to use
    #[arg(long, global = true)]
    model: Option<String>,
    /// How long the child and each validator may run [default: 5m]
    #[arg(long, value_name = "DURATION", global = true)]
    timeout: Option<String>,
    /// A built-in policy or a policy file
    #[arg(long, global = true)]
    policy: Option<String>,
    /// The project, in place of the git top level
    #[arg(long, value_name = "DIR", global = true)]
    source: Option<PathBuf>,
    /// The kind of sandbox
    #[arg(long, env = "TERRARIUM_TIER", hide_env_values = true, value_enum, default_value_t)]
    tier: TierFlag,
    /// Scan in the background; `refine status` shows the result
    #[arg(long)]
    detach: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Let the stop hook start scans, with the agent, model, timeout and policy given here
    #[command(after_help = "Example:\n  terrarium refine on --agent claude --timeout 3m")]
    On,
    /// Let the stop hook start no more
    Off,
    /// Show whether it is on, what is waiting, and how the last scan ended
    Status,
}

impl Args {
    pub(crate) fn run(self, session: &Session) -> Result<Exit> {
        let timeout = self.timeout.as_deref().map(parse_duration).transpose();
        let options = Options {
            cwd: session.cwd.clone(),
            agent: self.agent.clone(),
            model: self.model.clone(),
            timeout: timeout.map_err(|why| Error::input(format!("--timeout: {why}")))?,
            policy: self.policy.clone(),
            source: self.source.clone(),
            tier: self.tier.into(),
            ..Options::default()
        };
        let project = resolve_source(None, &options, &session.host)?;
        // From a folder of a project that is not in git, the hook finds that project, and so does this.
        let is_plain = self.source.is_none() && !project.join(".git").exists();
        let around = is_plain.then(|| RefineState::around(&session.host, &[&project])).flatten();
        let state = around.map_or_else(|| RefineState::of(&session.host, &project), Ok)?;
        let has_agent = || Ok::<_, Error>(self.agent.is_some() || default_agent(&session.host)?.is_some());
        match self.action {
            None | Some(Action::On) if !has_agent()? => {
                return Err(Error::input("refine has no agent to run").hint(NO_AGENT));
            }
            None => {
                let detaching = match self.detach.then(detach::fork_off).transpose()? {
                    Some(Side::Done(exit)) => return Ok(exit),
                    Some(Side::Copy(detaching)) => Some(detaching),
                    None => None,
                };
                return session::until_signalled(session, |cancel| {
                    scan(session, &state, options, detaching, cancel)
                });
            }
            Some(Action::On) => {
                Status::of(&state)?;
                let flags = self.scan_flags(session)?;
                session.store()?;
                state.turn_on(&flags)?;
            }
            Some(Action::Off) => {
                // Bad settings must not keep the user from turning it off, or make it look as if they had.
                state.turn_off()?;
                let project = state.project.to_string_lossy();
                match session.json {
                    true => output::document(&json!({ "source": project, "on": false }))?,
                    false => output::print("refine is off\n")?,
                }
                return Ok(Exit::Success);
            }
            Some(Action::Status) => {}
        }
        show_status(&Status::of(&state)?, session).map(|()| Exit::Success)
    }

    /// A hook has the agent's environment and folder, which may not be those of this shell.
    fn scan_flags(&self, session: &Session) -> Result<ScanFlags> {
        let from_env = session.host.var("TERRARIUM_AGENT").map(|agent| agent.to_string_lossy().into_owned());
        let agent = self.agent.clone().or(from_env.filter(|agent| !agent.trim().is_empty()));
        let mut policy = self.policy.clone();
        if let Some(name) = &mut policy {
            Policy::load(name, &session.cwd, &session.host)?;
            if !Policy::BUILT_IN.contains(&name.as_str()) && session.cwd.join(&*name).is_file() {
                *name = session.cwd.join(&*name).to_string_lossy().into_owned();
            }
        }
        let given =
            [("agent", &agent), ("model", &self.model), ("timeout", &self.timeout), ("policy", &policy)];
        let flags = given.iter().filter_map(|(name, value)| Some(format!("--{name}={}", value.as_ref()?)));
        Ok(ScanFlags { flags: flags.collect() })
    }
}

/// Notes a hook's event, and starts a scan in the background if one is due.
pub(super) fn on_event(state: &RefineState, host: &Host, session: &str, event: Event) -> Result<()> {
    let Some(ScanFlags { flags }) = state.on_event(host, session, event)? else { return Ok(()) };
    let log = File::create(state.log()).at("write", &state.log())?;
    let mut command = Command::new("/proc/self/exe");
    command.args(["refine", "--detach", "--quiet", "--source=."]).args(flags).current_dir(&state.project);
    // The agent waits for whatever holds the hook's own streams.
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).status().cannot("start a scan").map(drop)
}

fn scan(
    session: &Session,
    state: &RefineState,
    options: Options,
    detaching: Option<PendingDetach>,
    cancel: &Cancel,
) -> Result<Exit> {
    let runner = Runner::open(session.host.clone())?;
    let lease = state.begin()?;
    if let Some(detaching) = detaching {
        match session.json {
            true => output::document(&json!({ "scanning": true }))?,
            false => output::print("scanning; `terrarium refine status` shows the result\n")?,
        }
        detaching.release(&state.log())?;
    }
    let progress = Progress::start(session.quiet);
    let report =
        Scan { runner: &runner, desk: state, turn: lease, options, cancel, observer: &progress }.run();
    drop(progress);
    let report = report?;
    if session.json {
        output::document(&report)?;
    } else {
        let paint = Paint::stdout();
        let mut sheet = Sheet::new(&heading(&report, paint), paint);
        rows(&mut sheet, &report);
        sheet.rows("waiting", [report.waiting.to_string()]);
        if report.outcome == Outcome::Skipped {
            sheet.rows("next", ["`terrarium refine status` lists them, and says how to clear them"]);
        }
        output::print(sheet.text)?;
    }
    gc::when_needed(session, &runner.store);
    Ok(match (cancel.signal(), report.outcome, report.verdict) {
        (_, Outcome::Scanned | Outcome::Skipped, _) => Exit::Success,
        (Some(signal), ..) => Exit::Cancelled(signal),
        (_, _, Some(Verdict::Error)) => Exit::HostFailed,
        _ => Exit::NotPassed,
    })
}

fn heading(report: &Report, paint: Paint) -> String {
    match (report.outcome, report.written.len()) {
        (Outcome::Skipped, _) => paint.doubtful("skipped"),
        (Outcome::Failed, _) => format!("{}, and nothing was written", paint.bad("failed")),
        (_, 0) => paint.strong("no new suggestion"),
        (_, 1) => paint.good("1 suggestion"),
        (_, count) => paint.good(&format!("{count} suggestions")),
    }
}

fn rows(sheet: &mut Sheet, report: &Report) {
    sheet.rows("why", &report.detail);
    sheet.rows("checked", report.validators.iter().map(|one| format!("`{}` {}", one.command, one.detail)));
    sheet.rows("written", report.written.iter().map(|one| format!("{}: {}", one.path, one.title)));
    sheet.rows("dropped", report.dropped.iter().map(|one| format!("“{}”: {}", one.title, one.why)));
    sheet.rows("run", report.run_id.map(|id| id.to_string()));
}

fn show_status(status: &Status, session: &Session) -> Result<()> {
    if session.json {
        return output::document(status);
    }
    let paint = Paint::stdout();
    let state = if status.on { paint.good("on") } else { paint.strong("off") };
    let scanning = if status.scanning { ", and a scan is under way" } else { "" };
    let mut sheet = Sheet::new(&format!("refine is {state}{scanning}"), paint);
    sheet.rows("source", [&status.project]);
    sheet.rows("waiting", status.waiting.iter().map(|one| format!("{}: {}", one.path, one.title)));
    if let Some(last) = &status.last {
        let ending = last.report.as_ref().map_or("error".to_owned(), |report| heading(report, Paint::none()));
        sheet.rows("last", [format!("{:.0}: {ending}", last.at)]);
        sheet.rows("why", &last.error);
        last.report
            .iter()
            .for_each(|report| rows(&mut sheet, &Report { written: Vec::new(), ..report.clone() }));
    }
    if status.waiting.len() > MOST_WAITING {
        sheet.rows("paused", [format!("no scan runs while more than {MOST_WAITING} are waiting")]);
    }
    if !status.waiting.is_empty() {
        sheet.rows(
            "next",
            ["tick or delete an item; move or delete a draft, or take out its `ai-suggestion`"],
        );
    } else if status.on && status.last.is_none() {
        sheet.rows("next", ["scans start from the hooks that `terrarium connect AGENT` installs"]);
    }
    output::print(sheet.text)
}
