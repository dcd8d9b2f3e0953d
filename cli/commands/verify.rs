//! `terrarium verify`: turns the flags into a [`Verifier`], and its findings into output and an exit code.

mod since;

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
    keyring::Keyring,
    output::{
        self, Paint,
        reports::{self, Row},
        verification,
    },
    session::{Session, cancel_on_signals, failed},
};

/// Up to this many receipts are shown with all their checks. If there are more, each gets one line.
const MOST_SHOWN_IN_FULL: usize = 3;
/// The exit code of a shell that cannot find a program.
const COMMAND_NOT_FOUND: i32 = 127;

/// Check that receipts are authentic, are about what you think, and say `passed`
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  terrarium verify receipt.json --task task.md --require-proof\n  \
terrarium verify --since origin/main --key team.pub --rules task.md --rerun\n  \
terrarium verify receipt.json --key ci.pub --task task.md --tree . --base origin/main --rerun\n  \
terrarium verify receipts/ --junit report.xml")]
pub(crate) struct Args {
    /// Receipt files, folders to search for .json files, run ids or `last`
    #[arg(required_unless_present = "since", value_name = "RECEIPT")]
    receipts: Vec<PathBuf>,
    /// Trust the public keys in this file or folder, and not the local ones (repeatable)
    #[arg(long, value_name = "KEYS")]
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
    /// Refuse a pass that the runner or a screen finds doubtful
    #[arg(long)]
    no_doubts: bool,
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
    #[command(flatten)]
    pull_request: since::Flags,
}

impl Args {
    pub(crate) fn run(self, session: &Session) -> Result<Exit> {
        for report in self.junit.iter().chain(&self.markdown) {
            self.check_report_path(report)?;
        }
        let cancel = if self.rerun { Some(cancel_on_signals()?) } else { None };
        self.verify(session, cancel.as_ref()).or_else(|error| {
            // The reports are overwritten, so that an earlier one is not taken for this command's.
            if let Err(unwritten) = self.write_reports(&[Row::of_error(&error)]) {
                tracing::warn!("an earlier report may still be in place: {unwritten}");
            }
            match cancel.and_then(|cancel| cancel.signal()) {
                Some(signal) => Ok(Exit::Cancelled(signal)),
                None => Err(error),
            }
        })
    }

    /// There is a `cancel` if `--rerun` was given.
    fn verify(&self, session: &Session, cancel: Option<&Cancel>) -> Result<Exit> {
        let mut named = Vec::new();
        for name in &self.receipts {
            named.push(path_of(session, name)?);
        }
        let paths = receipts_in(&named)?;
        // A CI job may have no store, and gets one only if it must record what it has consumed.
        let store =
            if self.consume { Some(Store::open(&session.host)?) } else { Store::existing(&session.host)? };
        let keyring = Keyring::read(&self.key, store.as_ref(), &session.host)?;
        let verifier = self.verifier(session, &keyring, store.as_ref(), cancel)?;
        if let Some(revision) = &self.pull_request.since {
            return self.verify_since(session, revision, verifier, &keyring);
        }
        let mut verifications = verifier.files(&paths)?;
        verifications.iter_mut().for_each(|found| keyring.name_the_signer(found));

        // The worst receipt decides the exit code. Having no receipt at all is never a success.
        let exits = verifications.iter().map(|found| self.exit_for(found));
        let exit = exits.max_by_key(|exit| exit.code()).unwrap_or(Exit::Untrusted);

        self.report(session, &paths, &verifications, &keyring, exit)?;
        if !session.quiet {
            let rerun_exit_codes = verifications.iter().filter_map(|found| found.rerun_exit_code);
            self.print_hints(&verifications, rerun_exit_codes);
        }
        // The process is about to end, which frees the receipts faster than dropping each would.
        std::mem::forget(verifications);
        Ok(exit)
    }

    /// The exit code for one receipt. It is a success only if no check failed and the verdict is
    /// `passed`, or is `unproven` under `--allow-unproven`.
    fn exit_for(&self, found: &Verification) -> Exit {
        let Some(receipt) = &found.verified else { return Exit::Untrusted };
        match receipt.result().verdict {
            Verdict::Passed => Exit::Success,
            Verdict::Unproven if self.allow_unproven => Exit::Success,
            _ => Exit::NotPassed,
        }
    }

    /// Builds the verifier that the flags ask for.
    fn verifier<'a>(
        &self,
        session: &Session,
        keyring: &Keyring<'_>,
        store: Option<&'a Store>,
        cancel: Option<&Cancel>,
    ) -> Result<Verifier<'a>> {
        let Session { host, cwd, .. } = session;
        let mut verifier = keyring.verifier(store)?;
        self.add_expectations(&mut verifier.expect);
        verifier.consume = self.consume;
        if let Some(file) = &self.task {
            verifier.task = Some(ExpectedTask::read(file, self.proof.clone())?);
        }
        if let Some(folder) = &self.tree {
            verifier.tree = Some(ExpectedTree::read(folder, host)?);
        }
        // clap refuses `--base` without `--task`.
        if let (Some(revision), Some(task)) = (&self.base, &verifier.task) {
            verifier.base = Some(ExpectedBase::read(revision, task, verifier.tree.as_ref(), cwd, host)?);
        }
        if let Some(name) = &self.policy {
            verifier.policy = Some(ExpectedPolicy::read(name, cwd, host)?);
        }
        if let Some(cancel) = cancel {
            verifier.rerun = Some(Rerun {
                policy: self.policy.clone().unwrap_or_else(|| "default".to_owned()),
                cwd: cwd.clone(),
                tier: self.tier.into(),
                host: host.clone(),
                cancel: cancel.clone(),
            });
        }
        Ok(verifier)
    }

    fn add_expectations(&self, expect: &mut Expect) {
        expect.run_id.clone_from(&self.run_id);
        expect.nonce.clone_from(&self.nonce);
        expect.challenge.clone_from(&self.challenge);
        expect.max_age = self.max_age.map(|max_age| (max_age, Timestamp::now()));
        expect.require_proof = self.require_proof;
        expect.no_doubts = self.no_doubts;
    }

    /// Writes the report files, and prints what was found.
    fn report(
        &self,
        session: &Session,
        paths: &[PathBuf],
        verifications: &[Verification],
        keyring: &Keyring<'_>,
        exit: Exit,
    ) -> Result<()> {
        let receipts = || paths.iter().zip(verifications);
        let rows: Vec<_> =
            receipts().map(|(path, found)| Row::of(path, found, self.exit_for(found))).collect();
        self.write_reports(&rows)?;
        if session.json {
            let values: Vec<_> =
                receipts().map(|(path, found)| verification::value(path, found, keyring)).collect();
            let mut document = json!({ "ok": exit == Exit::Success, "exitCode": exit.code() });
            document["receipts"] = values.into();
            return output::document(&document);
        }
        if session.quiet {
            return Ok(());
        }
        let paint = Paint::stdout();
        if rows.len() > MOST_SHOWN_IN_FULL {
            return output::print(reports::lines(&rows, paint));
        }
        for (path, found) in receipts() {
            output::print(verification::sheet(path, found, paint))?;
        }
        Ok(())
    }

    fn print_hints<'v>(
        &self,
        verifications: impl IntoIterator<Item = &'v Verification>,
        rerun_exit_codes: impl IntoIterator<Item = i32>,
    ) {
        let has_unknown_signer = verifications.into_iter().any(|found| failed(found, "trust"));
        if has_unknown_signer && self.key.is_empty() {
            output::hint(
                "if another machine signed it, run `terrarium key export` there, and give that file as --key",
            );
        }
        let lacked_a_program = rerun_exit_codes.into_iter().any(|code| code == COMMAND_NOT_FOUND);
        if lacked_a_program {
            output::hint(
                "--rerun takes ignored folders such as .venv from this checkout: install them first",
            );
        }
    }

    /// Refuses a path for a report that cannot be written, or that holds a receipt, the task, a key or
    /// the policy. A slip such as `--junit *.json` must not overwrite one of those.
    fn check_report_path(&self, report: &Path) -> Result<()> {
        let refuse = |why: &str| {
            Err(Error::input(format!("cannot write a report to {}: {why}", report.display()))
                .hint("name another file"))
        };
        let Ok(existing) = report.canonicalize() else {
            // The parent of a bare file name is empty, so it is joined to the current folder.
            let has_folder = report.parent().is_some_and(|folder| Path::new(".").join(folder).is_dir());
            return if has_folder { Ok(()) } else { refuse("its folder does not exist") };
        };
        if existing.is_dir() {
            return refuse("it is a folder");
        }
        let task_and_keys =
            self.task.iter().chain(&self.key).chain(&self.pull_request.rules).map(PathBuf::as_path);
        let mut inputs = task_and_keys.chain(self.policy.iter().map(Path::new));
        let is_an_input = inputs.any(|input| input.canonicalize().is_ok_and(|input| input == existing));
        if is_an_input {
            return refuse("`verify` reads that file");
        }
        let holds_a_receipt = existing.is_file()
            && files::read_bounded(&existing, MAX_RECEIPT_BYTES).is_ok_and(|bytes| is_receipt(&bytes));
        if holds_a_receipt {
            return refuse("a receipt is there");
        }
        Ok(())
    }

    fn write_reports(&self, rows: &[Row<'_>]) -> Result<()> {
        if let Some(path) = &self.junit {
            fs::write(path, reports::junit(rows)).at("write", path)?;
        }
        if let Some(path) = &self.markdown {
            fs::write(path, reports::markdown(rows)).at("write", path)?;
        }
        Ok(())
    }
}

/// The path that an argument stands for. The name of a run or a loop stands for that run's place in the
/// store, where the verifier accepts only a receipt that answers the run's stored ticket.
fn path_of(session: &Session, argument: &Path) -> Result<PathBuf> {
    match argument.to_str() {
        Some(name) if names_a_run(name) && !argument.exists() => {
            let store = session.store()?;
            let run = session.stored_run(&store, name)?;
            Ok(store.receipt_path(run.ticket.run_id))
        }
        _ => Ok(argument.to_owned()),
    }
}

/// Whether `name` is `last`, or has the form of a run's or a loop's id or of the beginning of one.
fn names_a_run(name: &str) -> bool {
    let begins_as_an_id = name.starts_with("ter_") || name.starts_with("loop_");
    let looks_like_a_path = name.contains(['.', '/']);
    name == "last" || (begins_as_an_id && !looks_like_a_path)
}
