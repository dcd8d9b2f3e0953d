use std::path::PathBuf;

use terrarium_controller::gate::Guard;
use terrarium_receipt::{TreePath, Verdict, record::Command};
use terrarium_runner::{
    Cancel, Result,
    delivery::{Proved, prove},
    files,
    job::{MoreOptions, Options, project_around},
    run::Runner,
};

use super::{
    conclusion::{Conclusion, Summary, Text, conclude},
    gc,
    job_flags::{ExpectFlag, TierFlag},
    out_file::OutFile,
};
use crate::{
    exit::Exit,
    output::{self, Paint, progress::Progress, summary},
    session::{self, Session},
};

/// Judge and sign the checkout's own changes by a task's rules, with no agent
#[derive(clap::Args)]
#[command(after_help = "Example:\n  terrarium prove task.md --base origin/main")]
pub(crate) struct Args {
    /// The task file, or a loop's contract
    #[arg(value_name = "TASK.md")]
    task: PathBuf,
    /// The branch that the work is for. The changes are those since the merge base
    #[arg(long, value_name = "REV")]
    base: String,
    /// Where to write the receipt; `-` prints it [default: .terrarium/receipts/RUN_ID.json, if it passes]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// The proof for a task that has none
    #[arg(long, value_name = "CMD")]
    proof: Option<String>,
    /// What the tests must show, for a task that does not say
    #[arg(long, value_enum)]
    expect: Option<ExpectFlag>,
    /// A built-in policy or a policy file, in place of the task's
    #[arg(long)]
    policy: Option<String>,
    /// The folder to work on, in place of the git top level
    #[arg(long, value_name = "DIR")]
    source: Option<PathBuf>,
    /// A value for the receipt to repeat, chosen by whoever will verify it
    #[arg(long, value_name = "TEXT")]
    challenge: Option<String>,
    /// The kind of sandbox
    #[arg(long, env = "TERRARIUM_TIER", hide_env_values = true, value_enum, default_value_t)]
    tier: TierFlag,
}

impl Args {
    pub(crate) fn run(self, session: &Session) -> Result<Exit> {
        session::until_signalled(session, |cancel| self.run_until(session, cancel))
    }

    fn run_until(self, session: &Session, cancel: &Cancel) -> Result<Exit> {
        let out = OutFile::or_usual(self.out.as_deref(), true, session.json)?;
        let runner = Runner::open(session.host.clone())?;
        out.check_gate(Some(&runner.store), &session.host)?.clear()?;
        let goes_in_the_branch = self.out.is_none();
        if goes_in_the_branch {
            Guard::let_write(Some(&runner.store), &session.host, &project_around(&session.cwd))?;
        }
        let Self { task, base, proof, expect, policy, source, challenge, tier, .. } = self;
        let (cwd, tier) = (session.cwd.clone(), tier.into());
        let options =
            Options { cwd, proof, policy, source, challenge, tier, out: out.path(), ..Options::default() };
        let mut more = MoreOptions::default();
        more.expect = expect.map(Into::into);
        let proved = prove(&runner, &task, &base, &options, more, cancel, &Progress::start(session.quiet))?;

        let verdict = proved.finished.result.verdict;
        let is_carried = goes_in_the_branch && verdict == Verdict::Passed;
        let carried = is_carried.then(|| proved.write_receipt(&runner)).transpose()?;
        let exit = match cancel.signal() {
            Some(signal) if verdict == Verdict::Cancelled => Exit::Cancelled(signal),
            _ => Exit::of_run(verdict, false),
        };
        let conclusion = Conclusion {
            finished: &proved.finished,
            out: &out,
            writes_receipt: true,
            apply_to: None,
            branch: None,
            exit,
            on_end: None,
        };
        let exit =
            conclude(session, &runner, conclusion, |_| summarize(session, &runner, &proved, &out, carried))?;
        gc::when_needed(session, &runner.store);
        Ok(exit)
    }
}

/// `carried` is where the receipt was written for the branch to carry it.
fn summarize(
    session: &Session,
    runner: &Runner,
    proved: &Proved,
    out: &OutFile,
    carried: Option<TreePath>,
) -> Summary {
    let (result, stored) = (&proved.finished.result, &proved.finished.path);
    let carried = carried.map(|path| proved.top.join(files::path(path.as_bytes())));
    if !session.quiet {
        let place = carried.clone().or(out.path()).unwrap_or_else(|| stored.clone());
        let receipt = place.strip_prefix(&session.cwd).unwrap_or(&place).display().to_string();
        let left_out: Vec<String> = proved.left_out.iter().map(TreePath::to_string).collect();
        let mut sheet = summary::sheet(result, &runner.store, Paint::stderr());
        if !left_out.is_empty() {
            let names = summary::some_ids(&left_out, left_out.len() as u64);
            sheet.rows("left out", [format!("{names}; `git add` a file that is a part of the work")]);
        }
        sheet.rows("hint", &proved.finished.hint);
        sheet.rows("sandbox", [summary::sandbox(result)]);
        sheet.rows("receipt", [&receipt]);
        if carried.is_some() {
            let add = Command::Argv(["git", "add", "-f", &receipt].map(str::to_owned).to_vec());
            sheet.rows("next", [add.to_string(), "commit it, with all of the work".to_owned()]);
        } else if result.verdict != Verdict::Passed {
            sheet.rows("next", summary::next_commands(result, &receipt));
        }
        output::tell(sheet.text);
    }
    let mut document = summary::value(result, stored);
    document["carriedReceipt"] = carried.map(|path| path.to_string_lossy().into_owned()).into();
    Summary { text: Text::ResultLine(summary::line(result, stored)), document }
}
