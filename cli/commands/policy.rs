use std::path::{Path, PathBuf};

use clap::ValueEnum;
use serde_json::json;
use terrarium_policies::{Policy, Stage};
use terrarium_runner::{
    Result,
    job::{Options, Request, Setting, TaskSource},
    store::Store,
    task::Contract,
};

use super::job_flags::TierFlag;
use crate::{
    exit::Exit,
    output::{self, Paint, summary::Sheet, text},
    session::Session,
};

/// See what a sandbox may touch, and approve what a project asks for
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  terrarium policy why /opt/sdk\n  terrarium policy allow task.md")]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the built-in policies
    List,
    /// Print a policy with its parents merged in
    #[command(after_help = "Example:\n  terrarium policy show strict")]
    Show {
        /// A built-in policy or a policy file
        #[arg(default_value = "default")]
        policy: String,
    },
    /// Approve what a project's files ask for beyond the default policy
    #[command(after_help = "Example:\n  terrarium policy allow task.md")]
    Allow {
        /// A policy file, a task file, a loop contract, or a project's folder
        file: PathBuf,
        /// The folder that the task is run on, if `run` is given one
        #[arg(long, value_name = "DIR")]
        source: Option<PathBuf>,
    },
    /// Say whether a sandbox can read or write a path, and by which rule
    #[command(after_help = "Example:\n  terrarium policy why ~/datasets --task task.md --phase proof")]
    Why(Why),
}

#[derive(clap::Args)]
struct Why {
    /// The path, which need not exist
    path: PathBuf,
    /// A built-in policy or a policy file, in place of the task's
    #[arg(long)]
    policy: Option<String>,
    /// The task whose policy, source and `carry` apply
    #[arg(long, value_name = "FILE")]
    task: Option<PathBuf>,
    /// The folder that the task works on, in place of the git top level
    #[arg(long, value_name = "DIR")]
    source: Option<PathBuf>,
    /// The phase whose sandbox is meant
    #[arg(long, value_enum, default_value = "child")]
    phase: PhaseFlag,
    /// The kind of sandbox
    #[arg(long, env = "TERRARIUM_TIER", hide_env_values = true, value_enum, default_value_t)]
    tier: TierFlag,
}

#[derive(Clone, Copy, ValueEnum)]
enum PhaseFlag {
    Setup,
    Child,
    Proof,
}

impl Args {
    pub(crate) fn run(self, session: &Session) -> Result<Exit> {
        match self.action {
            Action::List => list(session),
            Action::Show { policy } => show(session, &policy),
            Action::Allow { file, source } => allow(session, &file, source),
            Action::Why(why) => why.run(session),
        }?;
        Ok(Exit::Success)
    }
}

fn list(session: &Session) -> Result<()> {
    let all = Policy::BUILT_IN.iter().map(|name| (name, Policy::describe(name)));
    if session.json {
        return output::document(&Vec::from_iter(
            all.map(|(name, description)| json!({ "name": name, "description": description })),
        ));
    }
    output::print(String::from_iter(all.map(|(name, description)| format!("{name:<9} {description}\n"))))
}

fn show(session: &Session, name: &str) -> Result<()> {
    let policy = Policy::load(name, &session.cwd, &session.host)?;
    if !session.json {
        return output::print(text::lines(&policy.to_toml(&session.host)));
    }
    let mut value = json!(policy.record(&session.host));
    value["readOnly"] = json!(policy.read_only);
    value["files"] = policy.files.iter().map(|file| file.to_string_lossy()).collect();
    output::document(&value)
}

fn allow(session: &Session, file: &Path, source: Option<PathBuf>) -> Result<()> {
    // Every file is read before anything is approved, so a bad one approves nothing.
    let (requests, store) = (requests(session, file, source)?, Store::open(&session.host)?);
    let (mut values, mut shown, mut subject) = (Vec::new(), String::new(), None);
    for request in &requests {
        let is_new = !request.is_approved(&store)?;
        request.approve(&store)?;
        let name = request.subject.to_string_lossy();
        if subject.replace(&request.subject) != Some(&request.subject) {
            shown += &format!("approved for {}:\n", text::line(&name));
        }
        shown += &format!("  {}{}\n", text::line(&request.line), if is_new { "" } else { "  (as before)" });
        values.push(json!({ "subject": name, "line": request.line, "new": is_new }));
    }
    if session.json {
        output::document(&json!({ "approved": values }))
    } else if requests.is_empty() {
        output::print(format!(
            "{} asks for nothing beyond the default policy\n",
            text::line(&file.to_string_lossy())
        ))
    } else {
        output::print(shown)
    }
}

fn requests(session: &Session, file: &Path, source: Option<PathBuf>) -> Result<Vec<Request>> {
    let Session { cwd, host, .. } = session;
    let mut options =
        Options { cwd: cwd.clone(), source: source.map(|dir| cwd.join(dir)), ..Options::default() };
    if file.is_dir() {
        options.cwd.push(file);
        return Ok(Setting::resolve(None, &options, host)?.requests);
    }
    // Any text is a task, so a file of another name is first tried as a policy.
    let extension = file.extension().and_then(|extension| extension.to_str());
    if extension != Some("md") {
        match Policy::load(&file.to_string_lossy(), cwd, host) {
            Ok(policy) => return Ok(Request::of_policy(&policy)),
            Err(error) if extension == Some("toml") => return Err(error.into()),
            Err(_) => {}
        }
    }
    let Contract { task, steps, .. } = Contract::read(file)?;
    let Setting { source, mut requests, .. } =
        Setting::resolve(Some(&TaskSource { task, path: Some(file.to_owned()) }), &options, host)?;
    options.source = Some(source);
    for step in steps {
        let given = TaskSource::read(&file.parent().unwrap_or(cwd).join(step.task))?;
        let mut more = Setting::resolve(Some(&given), &options, host)?.requests;
        more.retain(|request| !requests.contains(request));
        requests.extend(more);
    }
    Ok(requests)
}

impl Why {
    fn run(self, session: &Session) -> Result<()> {
        let read = |path: PathBuf| {
            Contract::read(&path).map(|read| TaskSource { task: read.task, path: Some(path) })
        };
        let given = self.task.map(read).transpose()?;
        let (cwd, source) = (session.cwd.clone(), self.source);
        let options = Options { cwd, source, policy: self.policy, ..Options::default() };
        let setting = Setting::resolve(given.as_ref(), &options, &session.host)?;
        let stage = match self.phase {
            PhaseFlag::Setup => Stage::Setup,
            PhaseFlag::Child => Stage::Child,
            PhaseFlag::Proof => Stage::Proof,
        };
        let (store, path) = (Store::open(&session.host)?, session.cwd.join(self.path));
        let mut answer = setting.explain(&path, stage, self.tier.into(), &store, &session.host)?;
        for request in &setting.requests {
            if !request.is_approved(&store)? {
                answer.notes.push(format!("nothing runs until `policy allow` approves: {}", request.line));
            }
        }
        if session.json {
            return output::document(&answer);
        }
        let access = match (answer.readable, answer.writable) {
            (_, true) => "readable and writable",
            (true, false) => "readable, not writable",
            (false, false) => "not readable, not writable",
        };
        let shown = session.host.abbreviate(answer.path.as_ref());
        let mut sheet = Sheet::new(&format!("{}: {access}", text::line(&shown)), Paint::stdout());
        sheet.rows("rule", [&answer.rule]);
        sheet.rows("sandbox", [format!("policy {}, {} tier", setting.policy.name, answer.tier)]);
        sheet.rows("note", &answer.notes);
        if let Some(add) = &answer.add {
            let place =
                if add.to == "task" { "the task file" } else { "a policy, and give it with `--policy FILE`" };
            sheet.rows(&format!("to {}", add.access), [format!("add this to {place}:")]);
            sheet.rows("", add.lines.iter().map(|line| format!("  {line}")));
        }
        output::print(sheet.text)
    }
}
