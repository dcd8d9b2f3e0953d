use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use jiff::Timestamp;
use serde_json::json;
use terrarium_receipt::{Expect, MAX_RECEIPT_BYTES, Verdict, is_receipt};
use terrarium_runner::{
    Cancel, Context, Error, Result, files,
    store::Store,
    task::parse_duration,
    verify::{
        ExpectedBase, ExpectedPolicy, ExpectedTask, ExpectedTree, Rerun, Verification, Verifier, receipts_in,
    },
};

use super::job_flags::TierFlag;
use crate::{
    exit::Exit,
    output::{
        self, Paint,
        reports::{self, Row},
        verification,
    },
    session::{Session, cancel_on_signals, failed},
};

/// More receipts than this get one line each.
const MOST_SHEETS: usize = 3;

/// Check that receipts are authentic, are about what you think, and say `passed`
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  terrarium verify receipt.json --task task.md --require-proof\n  \
terrarium verify receipt.json --key ci.pub --task task.md --tree . --base origin/main --rerun\n  \
terrarium verify receipts/ --junit report.xml")]
pub(crate) struct Args {
    /// Receipt files, folders to search for .json files, run ids or `last`
    #[arg(required = true, value_name = "RECEIPT")]
    receipts: Vec<PathBuf>,
    /// Trust this public key, and not the local ones (repeatable)
    #[arg(long, value_name = "PEM")]
    key: Vec<PathBuf>,
    /// Require a run of this task file, and judge its changes again by the file's rules
    #[arg(long, value_name = "FILE")]
    task: Option<PathBuf>,
    /// Accept this proof from a run whose task file has none
    #[arg(long, value_name = "CMD", requires = "task")]
    proof: Option<String>,
    /// Require that this folder holds exactly the tree that the run left
    #[arg(long, value_name = "DIR")]
    tree: Option<PathBuf>,
    /// Require that the run began with the task and its protected paths as in this git revision
    #[arg(long, value_name = "REV", requires = "task")]
    base: Option<String>,
    /// Refuse a run that was looser than this built-in policy or policy file
    #[arg(long)]
    policy: Option<String>,
    /// Run the proof again on the signed tree, in a sandbox under --policy or `default`
    #[arg(long)]
    rerun: bool,
    /// The kind of sandbox for --rerun
    #[arg(long, env = "TERRARIUM_TIER", hide_env_values = true, value_enum, default_value_t)]
    tier: TierFlag,
    /// Require this run id
    #[arg(long, value_name = "ID")]
    run_id: Option<String>,
    /// Require this nonce
    #[arg(long)]
    nonce: Option<String>,
    /// Require that the run was given this challenge
    #[arg(long, value_name = "TEXT")]
    challenge: Option<String>,
    /// Refuse a run that ended longer ago than this
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    max_age: Option<Duration>,
    /// Refuse a run that had no proof
    #[arg(long)]
    require_proof: bool,
    /// Exit 0 also for an agent's run that had no proof
    #[arg(long)]
    allow_unproven: bool,
    /// Accept each receipt only once
    #[arg(long)]
    consume: bool,
    /// Write a JUnit XML report, with one test case for each receipt
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Write a Markdown report
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
}

impl Args {
    pub(crate) fn run(self, session: &Session) -> Result<Exit> {
        self.junit.iter().chain(&self.markdown).try_for_each(|report| self.check_report(report))?;
        let cancel = self.rerun.then(cancel_on_signals).transpose()?;
        let (paths, found) = match self.verify(session, cancel.as_ref()) {
            Ok(verified) => verified,
            Err(error) => {
                // An earlier report must not be taken for this one's.
                let _ = self.write_reports(&[Row::of_error(&error)]);
                return cancel.and_then(|cancel| cancel.signal()).map(Exit::Cancelled).ok_or(error);
            }
        };
        let each = || paths.iter().zip(&found);
        let exit = found.iter().map(|found| self.exit(found)).max_by_key(|exit| exit.code());
        let exit = exit.unwrap_or(Exit::Untrusted);
        let rows: Vec<_> = each().map(|(path, found)| Row::of(path, found, self.exit(found))).collect();
        self.write_reports(&rows)?;
        let paint = Paint::stdout();
        if session.json {
            let receipts: Vec<_> = each().map(|(path, found)| verification::value(path, found)).collect();
            let mut document = json!({ "ok": exit == Exit::Success, "exitCode": exit.code() });
            document["receipts"] = receipts.into();
            output::document(&document)?;
        } else if !session.quiet && rows.len() > MOST_SHEETS {
            output::print(reports::lines(&rows, paint))?;
        } else if !session.quiet {
            each().try_for_each(|(path, found)| output::print(verification::sheet(path, found, paint)))?;
        }
        if !session.quiet && self.key.is_empty() && found.iter().any(|found| failed(found, "trust")) {
            output::hint(
                "if another machine signed it, run `terrarium key export` there, and give that file as --key",
            );
        }
        if !session.quiet && found.iter().any(lacked_a_program) {
            output::hint(
                "--rerun takes ignored folders such as .venv from this checkout: install them first",
            );
        }
        // The process is about to end, which frees them all at once.
        std::mem::forget(found);
        Ok(exit)
    }

    fn verify(
        &self,
        session: &Session,
        cancel: Option<&Cancel>,
    ) -> Result<(Vec<PathBuf>, Vec<Verification>)> {
        let Session { host, cwd, .. } = session;
        let named: Vec<_> = self.receipts.iter().map(|name| file_of(session, name)).collect::<Result<_>>()?;
        let paths = receipts_in(&named)?;
        let store =
            if self.consume { Some(Store::open(&session.host)?) } else { Store::existing(&session.host)? };
        let mut expect = Expect::default();
        expect.run_id.clone_from(&self.run_id);
        expect.nonce.clone_from(&self.nonce);
        expect.challenge.clone_from(&self.challenge);
        expect.max_age = self.max_age.map(|most| (most, Timestamp::now()));
        expect.require_proof = self.require_proof;
        let keys = session.keys(&self.key, store.as_ref())?;
        let task = self.task.as_ref().map(|task| ExpectedTask::read(task, self.proof.clone())).transpose()?;
        let tree = self.tree.as_ref().map(|tree| ExpectedTree::read(tree, host)).transpose()?;
        let base = self.base.as_ref().zip(task.as_ref());
        let verifier = Verifier {
            base: base
                .map(|(name, task)| ExpectedBase::read(name, task, tree.as_ref(), cwd, host))
                .transpose()?,
            policy: self.policy.as_ref().map(|name| ExpectedPolicy::read(name, cwd, host)).transpose()?,
            rerun: cancel.map(|cancel| Rerun {
                policy: self.policy.clone().unwrap_or_else(|| "default".to_owned()),
                cwd: cwd.clone(),
                tier: self.tier.into(),
                host: host.clone(),
                cancel: cancel.clone(),
            }),
            store: store.as_ref(),
            consume: self.consume,
            allow_late: false,
            keys,
            task,
            tree,
            expect,
        };
        verifier.files(&paths).map(|found| (paths, found))
    }

    /// A slip such as `--junit *.json` must not cost a receipt, a task or a key.
    fn check_report(&self, report: &Path) -> Result<()> {
        let refuse = |why: &str| {
            Err(Error::input(format!("cannot write a report to {}: {why}", report.display()))
                .hint("name another file"))
        };
        let Ok(real) = report.canonicalize() else {
            let has_folder = report.parent().is_some_and(|folder| Path::new(".").join(folder).is_dir());
            return if has_folder { Ok(()) } else { refuse("its folder does not exist") };
        };
        let mut inputs =
            self.task.iter().chain(&self.key).map(PathBuf::as_path).chain(self.policy.iter().map(Path::new));
        if real.is_dir() {
            refuse("it is a folder")
        } else if inputs.any(|input| input.canonicalize().is_ok_and(|input| input == real)) {
            refuse("`verify` reads that file")
        } else if real.is_file()
            && files::read_bounded(&real, MAX_RECEIPT_BYTES).is_ok_and(|bytes| is_receipt(&bytes))
        {
            refuse("a receipt is there")
        } else {
            Ok(())
        }
    }

    fn write_reports(&self, rows: &[Row<'_>]) -> Result<()> {
        self.junit.iter().try_for_each(|path| fs::write(path, reports::junit(rows)).at("write", path))?;
        self.markdown.iter().try_for_each(|path| fs::write(path, reports::markdown(rows)).at("write", path))
    }

    fn exit(&self, found: &Verification) -> Exit {
        match found.verified.as_ref().map(|receipt| receipt.result().verdict) {
            None => Exit::Untrusted,
            Some(Verdict::Passed) => Exit::Success,
            Some(Verdict::Unproven) if self.allow_unproven => Exit::Success,
            Some(_) => Exit::NotPassed,
        }
    }
}

/// The stored receipt, if `name` is no file and has the form of a run's name.
fn file_of(session: &Session, name: &Path) -> Result<PathBuf> {
    let is_id =
        |name: &str| (name.starts_with("ter_") || name.starts_with("loop_")) && !name.contains(['.', '/']);
    match name.to_str().filter(|run| (*run == "last" || is_id(run)) && !name.exists()) {
        Some(run) => {
            let store = session.store()?;
            Ok(store.receipt_path(session.stored_run(&store, run)?.ticket.run_id))
        }
        None => Ok(name.to_owned()),
    }
}

/// Whether the proof, when it was run again, ended as a shell does that finds no such program.
fn lacked_a_program(found: &Verification) -> bool {
    found.checks.iter().any(|check| check.name == "rerun" && check.detail.contains("status 127"))
}
