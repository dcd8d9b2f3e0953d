use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use clap::{ValueEnum, value_parser};
use serde_json::{Value, json};
use terrarium_controller::investigate::{Asked, Investigation, Level, Report, StopReason, Triage, WorkTerms};
use terrarium_receipt::{MAX_RECEIPT_BYTES, Signable, Signed};
use terrarium_runner::{
    Cancel, Context, Error, Result, files, job::Options, run::Runner, store::Store, task::parse_duration,
};

use super::job_flags::{ExpectFlag, TierFlag};
use crate::{
    exit::Exit,
    keyring::Keyring,
    output::{self, investigation, progress::Progress, text},
    session::{self, Session},
};

/// Answer a question about the project with read-only agents, within a budget
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  terrarium investigate 'Where are dates parsed?'\n  \
terrarium investigate 'Can we drop the v1 table?' --impact high --reversibility hard --json > report.json\n  \
terrarium investigate --verify report.json")]
pub(crate) struct Args {
    /// What you want to know
    #[arg(required_unless_present = "verify", value_parser = words)]
    question: Option<String>,
    /// How much depends on the answer
    #[arg(long, value_enum, default_value_t)]
    impact: Amount,
    /// How little is known so far
    #[arg(long, value_enum, default_value_t)]
    uncertainty: Amount,
    /// How easy it is to undo acting on a wrong answer
    #[arg(long, value_enum, default_value_t)]
    reversibility: Ease,
    /// The agent for roles that name none: a preset, or a command line [env: TERRARIUM_AGENT]
    #[arg(long)]
    agent: Option<String>,
    /// The model for roles that name none
    #[arg(long)]
    model: Option<String>,
    /// A built-in policy or a policy file. Only the researcher gets its network
    #[arg(long)]
    policy: Option<String>,
    /// The folder to look into, in place of the git top level
    #[arg(long, value_name = "DIR")]
    source: Option<PathBuf>,
    /// The kind of sandbox. The budget's tier comes from --impact, --uncertainty and --reversibility
    #[arg(long, env = "TERRARIUM_TIER", hide_env_values = true, value_enum, default_value_t)]
    tier: TierFlag,
    /// Check a signed report, and print it again
    #[arg(long, value_name = "FILE", conflicts_with = "question")]
    verify: Option<PathBuf>,
    /// With --verify, trust only this public key (repeatable)
    #[arg(long, value_name = "PEM", requires = "verify", conflicts_with = "question")]
    key: Vec<PathBuf>,

    /// The children of the first round
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=16), help_heading = "Ceilings")]
    children: Option<u32>,
    /// The rounds after the first
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(..=100), help_heading = "Ceilings")]
    rounds: Option<u32>,
    /// The turns of each child
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), help_heading = "Ceilings")]
    max_turns: Option<u32>,
    /// The time for all rounds, such as 90s or 10m
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, help_heading = "Ceilings")]
    max_time: Option<Duration>,
    /// The runs of the researcher
    #[arg(long, value_name = "N", help_heading = "Ceilings")]
    research_calls: Option<u32>,
    /// Why a ceiling is raised. It is recorded
    #[arg(long, value_name = "TEXT", help_heading = "Ceilings")]
    reason: Option<String>,

    /// A change for an agent to make afterwards, if you approve
    #[arg(long, value_name = "TEXT", value_parser = words, help_heading = "Making a change")]
    work: Option<String>,
    /// The proof of that change
    #[arg(long, value_name = "CMD", requires = "work", value_parser = words, help_heading = "Making a change")]
    proof: Option<String>,
    /// What the tests of that proof must show
    #[arg(long, value_enum, requires = "proof", help_heading = "Making a change")]
    expect: Option<ExpectFlag>,
    /// A path that the change may touch (repeatable) [default: every path]
    #[arg(long, value_name = "GLOB", requires = "work", help_heading = "Making a change")]
    scope: Vec<String>,
    /// A path that it may not change (repeatable)
    #[arg(long, value_name = "GLOB", requires = "work", help_heading = "Making a change")]
    protect: Vec<String>,
    /// Approve it now, and do not ask
    #[arg(long, short, requires = "work", help_heading = "Making a change")]
    yes: bool,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Amount {
    #[default]
    Low,
    Medium,
    High,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Ease {
    #[default]
    #[value(aliases = ["high", "reversible"])]
    Easy,
    #[value(alias = "medium")]
    Costly,
    #[value(aliases = ["low", "irreversible"])]
    Hard,
}

const LEVELS: [Level; 3] = [Level::Low, Level::Medium, Level::High];

fn words(text: &str) -> Result<String, &'static str> {
    Some(text.trim().to_owned()).filter(|text| !text.is_empty()).ok_or("it is blank")
}

impl Args {
    pub(crate) fn run(self, session: &Session) -> Result<Exit> {
        match (&self.verify, &self.question) {
            (Some(file), _) => self.show(file, session).map(|_| Exit::Success),
            (None, question) => session::until_signalled(session, |cancel| {
                self.investigate(question.as_deref().unwrap_or_default(), session, cancel)
            }),
        }
    }

    fn investigate(&self, question: &str, session: &Session, cancel: &Cancel) -> Result<Exit> {
        let triage = Triage {
            impact: LEVELS[self.impact as usize],
            uncertainty: LEVELS[self.uncertainty as usize],
            irreversibility: LEVELS[self.reversibility as usize],
        };
        let asked = Asked {
            children: self.children,
            rounds: self.rounds,
            turns: self.max_turns,
            wall: self.max_time,
            research_calls: self.research_calls,
            reason: self.reason.clone(),
        };
        let options = Options {
            cwd: session.cwd.clone(),
            agent: self.agent.clone(),
            model: self.model.clone(),
            policy: self.policy.clone(),
            source: self.source.clone(),
            tier: self.tier.into(),
            ..Options::default()
        };
        let (runner, progress) = (Runner::open(session.host.clone())?, Progress::start(session.quiet));
        let mut inquiry = Investigation::begin(question, (triage, &asked), &options, &runner, cancel)?;
        let terms = self.work_terms();
        if self.work.is_some() {
            inquiry.check_terms(&terms)?;
        }
        progress.say(&investigation::opening(inquiry.report()));
        progress.status("round 1".to_owned());
        inquiry.inquire(|report| {
            progress.say(&investigation::round(report));
            progress.status(format!("round {}", report.rounds + 1));
        });
        drop(progress);
        let worked = self.work.as_ref().map_or(Ok(()), |change| {
            let approved = self.approves(change, inquiry.report(), cancel);
            let progress = Progress::start(session.quiet);
            progress.status("making the change".to_owned());
            inquiry.work_under(change, &terms, approved)
        });
        let (report, path) = inquiry.sign()?;
        self.show(&path, session)?;
        let heard_any = !report.ledger.is_empty() || report.runs.iter().any(|run| run.unread.is_none());
        Ok(match (cancel.signal(), worked, report.work.and_then(|work| work.verdict)) {
            (Some(signal), ..) => Exit::Cancelled(signal),
            (_, Err(error), _) => output::fail(&error, false),
            _ if report.stop_reason == StopReason::Error => Exit::HostFailed,
            (.., Some(verdict)) => Exit::of_run(verdict, false),
            _ if heard_any && self.work.is_none() => Exit::Success,
            _ => Exit::NotPassed,
        })
    }

    fn work_terms(&self) -> WorkTerms {
        let mut terms = WorkTerms::default();
        terms.proof.clone_from(&self.proof);
        terms.scope.clone_from(&self.scope);
        terms.protect.clone_from(&self.protect);
        terms.expect = self.expect.map(Into::into);
        terms
    }

    fn approves(&self, change: &str, report: &Report, cancel: &Cancel) -> bool {
        let question =
            format!("{}\nLet an agent do this: {}?", investigation::findings(report), text::line(change));
        matches!(
            report.stop_reason,
            StopReason::NoHighImpactOpen | StopReason::NoProgress | StopReason::Budget
        ) && output::ask_until(self.yes, &question, Some(cancel))
            .inspect_err(|error| {
                output::tell(format!("note: the change is not made: {}\n", error.with_hint()))
            })
            .is_ok()
            && cancel.signal().is_none()
    }

    /// Prints only what a trusted key has signed.
    fn show(&self, path: &Path, session: &Session) -> Result<()> {
        let distrust = |why: &dyn std::fmt::Display| {
            Error::untrusted(format!("{} cannot be trusted: {why}", path.display()))
        };
        let bytes = files::read_bounded(path, MAX_RECEIPT_BYTES).map_err(|error| distrust(&error))?;
        let keys =
            Keyring::read(&self.key, Store::existing(&session.host)?.as_ref(), &session.host)?.keys()?;
        let Signed { record: report, signer, .. } =
            Report::open(&bytes, &keys).map_err(|refusal| distrust(&refusal))?;
        if !session.json {
            return output::print(investigation::markdown(&report, signer, path));
        }
        let text = terrarium_receipt::text::decode(&bytes).map_err(Error::host)?;
        let (envelope, mut document): (Value, _) =
            (serde_json::from_str(&text).at("read", path)?, json!(report));
        for field in ["payloadType", "payload", "signatures"] {
            document[field] = envelope[field].clone();
        }
        document["receipt"] = json!(session.cwd.join(path).to_string_lossy());
        output::document(&document)
    }
}
