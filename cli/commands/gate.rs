use std::{
    io::Read,
    path::{Path, PathBuf},
};

use serde_json::json;
use terrarium_controller::gate::{Gate, Guard, Offer, RECEIPT, State, Status};
use terrarium_receipt::{ChangeSet, Reason, Verdict};
use terrarium_runner::{
    Cancel, Error, Result, files,
    job::{Options, resolve_source},
    run::{Runner, Unobserved, for_a_worker},
};

use super::{
    conclusion::{Conclusion, Summary, Text, conclude, read_verified},
    deliver::write_changes,
    gc,
    job_flags::TierFlag,
    out_file::OutFile,
};
use crate::{
    exit::Exit,
    output::{
        self, Paint,
        progress::Progress,
        summary::{self, Sheet},
        text,
    },
    session::{self, Session},
};

/// More than a contract may hold, so that the parser is the one to say so.
const LARGEST_PROPOSAL: u64 = 2 << 20;

/// Hold your own agent to a locked contract, until the contract's proof passes
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  terrarium gate arm\n  terrarium gate lock contract.md\n  terrarium gate check"
)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
    /// The project, in place of the git top level
    #[arg(long, value_name = "DIR", global = true)]
    source: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Let no child start and nothing be written, until a contract is locked
    Arm,
    /// Check a contract, and keep it for the user to lock
    #[command(after_help = "Example:\n  terrarium gate propose - < contract.md")]
    Propose {
        /// The contract; `-` reads it from stdin
        file: PathBuf,
    },
    /// Pin a contract and a snapshot. A later lock can only narrow them
    #[command(after_help = "Example:\n  terrarium gate lock contract.md")]
    Lock {
        /// The contract [default: the proposed one]
        file: Option<PathBuf>,
        /// A built-in policy or a policy file, in place of the contract's
        #[arg(long)]
        policy: Option<String>,
        /// A value for the closing receipt to repeat, chosen by whoever will verify it
        #[arg(long, value_name = "TEXT")]
        challenge: Option<String>,
        /// The kind of sandbox
        #[arg(long, env = "TERRARIUM_TIER", hide_env_values = true, value_enum, default_value_t)]
        tier: TierFlag,
        /// Lock again, and add to the snapshot what your last `git pull` brought, or what REV did
        #[arg(long, value_name = "REV", require_equals = true)]
        new_snapshot: Option<Option<String>>,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
    },
    /// Verify a child's receipt, write its changes to the checkout, and consume it
    #[command(after_help = "Example:\n  terrarium gate accept last")]
    Accept {
        /// A run id, the beginning of one, `last`, or a receipt file
        run: String,
    },
    /// Judge the checkout by the lock, and run the proof on it in a sandbox
    #[command(after_help = "Example:\n  terrarium gate check --out receipt.json")]
    Check {
        /// Where to write the closing receipt [default: receipt.json at the top of the project]
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
    },
    /// Show the state, the locked contract and the scratch folder
    Status,
    /// Leave gate mode, and delete the scratch folder
    Off {
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
    },
}

impl Args {
    pub(crate) fn run(self, session: &Session) -> Result<Exit> {
        let runner = Runner::open(session.host.clone())?;
        let options = Options { cwd: session.cwd.clone(), source: self.source, ..Options::default() };
        let project = match Guard::find(&runner.host, &[&session.cwd])?.filter(|_| options.source.is_none()) {
            Some(guard) => guard.project,
            None => resolve_source(None, &options, &runner.host)?,
        };
        let gate = Gate::open(&runner, &project)?;
        match self.action {
            Action::Arm => gate.arm()?,
            Action::Propose { file } => drop(gate.propose(&proposal(&file)?)?),
            Action::Lock { file, policy, challenge, tier, new_snapshot, yes } => {
                // Ctrl-C must end the question, so no signal is caught. A lock is stored whole or not at all.
                let (file, never) = (file.as_deref(), Cancel::new()?);
                let options = Options { policy, challenge, tier: tier.into(), ..options };
                if let Some(revision) = new_snapshot {
                    let ask = |offer: &Offer, taken: &ChangeSet| confirm(yes, offer, Some(taken));
                    let taken =
                        gate.lock_with_new_snapshot(file, revision.as_deref(), &options, &ask, &never)?;
                    return show_with_new_snapshot(session, &gate.status()?, &taken);
                }
                gate.lock(file, &options, &|offer| confirm(yes, offer, None), &never, &Unobserved)?;
            }
            Action::Accept { run } => return accept(session, &runner, &gate, &run),
            Action::Check { out } => return check(session, &runner, &gate, out.as_deref()),
            Action::Status => {}
            Action::Off { yes } => {
                output::ask(
                    yes,
                    &format!("Turn off the gate of {}?", text::line(&gate.project().to_string_lossy())),
                )?;
                gate.off()?;
            }
        }
        show(session, &gate.status()?)
    }
}

/// `taken` is what a new snapshot would gain.
fn confirm(yes: bool, offer: &Offer, taken: Option<&ChangeSet>) -> Result<()> {
    let mut sheet = Sheet::new(&text::clipped(&offer.title, 72), Paint::stderr());
    describe(&mut sheet, offer);
    let Some(taken) = taken else { return output::ask(yes, &format!("{}Lock this contract?", sheet.text)) };
    list_taken(&mut sheet, taken);
    output::ask(yes, &format!("{}No check will judge these changes, whoever made them. Lock?", sheet.text))
}

/// Every path is listed, as any could be the agent's.
fn list_taken(sheet: &mut Sheet, taken: &ChangeSet) {
    let listed = taken.iter().map(|change| format!("{:<7} {}", change.verb(), change.path));
    sheet.rows("snapshot", listed.chain(taken.is_empty().then(|| "gains nothing".to_owned())));
}

fn show_with_new_snapshot(session: &Session, status: &Status, taken: &ChangeSet) -> Result<Exit> {
    if session.json {
        let mut document = json!(status);
        document["snapshotGained"] = json!(taken);
        return output::document(&document).map(|()| Exit::Success);
    }
    let mut sheet = status_sheet(status, Paint::stdout());
    list_taken(&mut sheet, taken);
    output::print(sheet.text).map(|()| Exit::Success)
}

fn proposal(file: &Path) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    let read = match file.to_str() {
        Some("-") => std::io::stdin().take(LARGEST_PROPOSAL).read_to_end(&mut text).map(|_| text),
        _ => files::read_bounded(file, LARGEST_PROPOSAL),
    };
    read.map_err(|error| Error::input(format!("cannot read {}: {error}", file.display())))
}

fn accept(session: &Session, runner: &Runner, gate: &Gate<'_>, name: &str) -> Result<Exit> {
    let (run, mut done) = (session.find_ended(&runner.store, name)?.receipt.result().run_id, String::new());
    let receipt = gate.accept(run, |receipt| {
        let changes = &receipt.result().changes;
        write_changes(&runner.store, &runner.host, run, changes, gate.project()).map(|what| done = what)
    })?;
    if session.json {
        let (source, changes) = (gate.project().to_string_lossy(), &receipt.result().changes);
        output::document(&json!({ "runId": run, "source": source, "changes": changes }))?;
    } else if !session.quiet {
        output::print(format!("accepted: {}\n", text::line(&done)))?;
    }
    Ok(Exit::Success)
}

fn check(session: &Session, runner: &Runner, gate: &Gate<'_>, out: Option<&Path>) -> Result<Exit> {
    let usual = || OutFile::check(&gate.project().join(RECEIPT), false).unwrap_or(OutFile::Nowhere);
    let out = out.map_or_else(|| Ok(usual()), |path| OutFile::check(path, session.json))?;
    // With no lock there is no check, and nothing is written.
    if let Some(guard) =
        Guard::find(&runner.host, &[gate.project()])?.filter(|guard| guard.state != State::Armed)
    {
        guard.check_from(&session.cwd)?;
        out.clear()?;
    }
    let (cancel, progress) = (session::cancel_on_signals()?, Progress::start(session.quiet));
    let checked = gate.check(None, &cancel, &progress)?;
    drop(progress);
    let paint = out.summary_paint();
    let verdict = summary::verdict(checked.verdict, checked.reason, paint);
    let finished = read_verified(runner, checked.run_id)?;
    // The user's agent may be the one who reads this.
    let result = for_a_worker(&finished.result);
    let mut sheet = Sheet::new(&format!("{verdict} {}", text::clipped(&result.task.title, 72)), paint);
    summary::test_rows(&mut sheet, &result);
    // Only a closing receipt lists the work; any other check is of the checkout as a whole.
    if checked.passed {
        summary::change_rows(&mut sheet, &result);
    }
    sheet.rows("why", [if checked.passed { summary::why(&result) } else { &checked.detail }]);
    sheet.rows("gate", [state_in_words(checked.state)]);
    let written = out.path().filter(|_| checked.passed).map(|path| path.to_string_lossy().into_owned());
    sheet.rows("receipt", [written.as_ref().unwrap_or(&checked.receipt)]);
    sheet.rows("next", [checked.state.next()]);
    let breaks_the_lock = matches!(checked.reason, Some(Reason::OutOfScope | Reason::ProtectedPath));
    if breaks_the_lock && !session.json && gate.has_pulled()? {
        sheet.rows("", ["for what a pull has brought, the user runs `terrarium gate lock --new-snapshot`"]);
    }
    let exit = match (checked.verdict, cancel.signal()) {
        (Verdict::Cancelled, Some(signal)) => Exit::Cancelled(signal),
        (verdict, _) => Exit::of_run(verdict, false),
    };
    let conclusion = Conclusion {
        finished: &finished,
        out: &out,
        writes_receipt: checked.passed,
        apply_to: None,
        branch: None,
        exit,
        on_end: None,
    };
    let summary = Summary { text: Text::Sheet(sheet.text), document: json!(checked) };
    let exit = conclude(session, runner, conclusion, |_| summary)?;
    gc::when_needed(session, &runner.store);
    Ok(exit)
}

/// The name of a state, with what it means.
fn state_in_words(state: State) -> String {
    let meaning = match state {
        State::Off => "your agent is held to no contract",
        State::Armed => "nothing may be written until a contract is locked",
        State::Driving => "a contract is locked, and its proof has yet to pass",
        State::Gated => "the locked contract's proof has passed",
        State::Damaged => "its lock cannot be trusted",
    };
    format!("{}: {meaning}", state.name())
}

fn describe(sheet: &mut Sheet, offer: &Offer) {
    sheet.row("proof", &offer.proof);
    sheet.row("setup", offer.setup.as_deref().unwrap_or_default());
    match offer.scope.as_deref() {
        None => sheet.row("scope", "everything"),
        Some([]) => sheet.row("scope", "nothing"),
        Some(scope) => sheet.rows("scope", scope),
    }
    sheet.rows("protect", &offer.protect);
    sheet.rows("policy", [&offer.policy]);
}

fn show(session: &Session, status: &Status) -> Result<Exit> {
    let exit = if status.state == State::Damaged { Exit::Untrusted } else { Exit::Success };
    if session.json {
        return output::document(status).map(|()| exit);
    }
    output::print(status_sheet(status, Paint::stdout()).text).map(|()| exit)
}

pub(super) fn status_sheet(status: &Status, paint: Paint) -> Sheet {
    let mut sheet = Sheet::new(&paint.strong(&text::line(&status.project)), paint);
    sheet.rows("gate", [state_in_words(status.state)]);
    sheet.rows("why", &status.damage);
    sheet.rows("proposal", status.proposal.as_ref().map(|_| "one waits for `terrarium gate lock`"));
    sheet.rows("contract", &status.contract);
    status.locked.iter().for_each(|offer| describe(&mut sheet, offer));
    sheet.rows("scratch", &status.scratch);
    sheet.rows("checks", status.max_checks.map(|most| format!("{} of {most}", status.checks)));
    sheet.rows("given up", status.given_up.as_ref().map(|halt| &halt.detail));
    sheet.rows("receipt", &status.receipt);
    sheet.rows("changed", status.changed.then_some("the checkout has changed since the gate was met"));
    sheet.rows("next", [status.next]);
    sheet
}
