use std::{
    fmt::Write,
    path::{Path, PathBuf},
    time::Duration,
};

use jiff::Timestamp;
use serde_json::{Value, json};
use terrarium_receipt::{Expect, PublicKey, Status, Verdict};
use terrarium_runner::{
    Result,
    store::Store,
    task::parse_duration,
    verify::{ExpectedTask, ExpectedTree, Verification, Verifier},
};

use crate::{
    exit::Exit,
    output::{self, Paint, summary, text},
    session::Session,
};

/// Check that receipts are authentic, are about what you think, and say `passed`
#[derive(clap::Args)]
#[command(after_help = "Example:\n  terrarium verify receipt.json --task task.md --require-proof")]
pub(crate) struct Args {
    /// The receipt files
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
}

impl Args {
    pub(crate) fn run(self, session: &Session) -> Result<Exit> {
        let store =
            if self.consume { Some(Store::open(&session.host)?) } else { Store::existing(&session.host)? };
        let mut expect = Expect::default();
        expect.run_id.clone_from(&self.run_id);
        expect.nonce.clone_from(&self.nonce);
        expect.challenge.clone_from(&self.challenge);
        expect.max_age = self.max_age.map(|most| (most, Timestamp::now()));
        expect.require_proof = self.require_proof;
        let verifier = Verifier {
            keys: self.keys(session, store.as_ref())?,
            task: self.task.as_ref().map(|task| ExpectedTask::read(task, self.proof.clone())).transpose()?,
            tree: self.tree.as_ref().map(|tree| ExpectedTree::read(tree, &session.host)).transpose()?,
            store: store.as_ref(),
            consume: self.consume,
            expect,
        };
        let verify = |path: &PathBuf| verifier.file(path).map(|found| (path.clone(), found));
        let found: Vec<_> = self.receipts.iter().map(verify).collect::<Result<_>>()?;
        let exit = found
            .iter()
            .map(|(_, found)| self.exit(found))
            .max_by_key(|exit| exit.code())
            .unwrap_or(Exit::Untrusted);
        if session.json {
            let receipts: Vec<_> = found.iter().map(|(path, found)| value(path, found)).collect();
            output::document(
                &json!({ "ok": exit == Exit::Success, "exitCode": exit.code(), "receipts": receipts }),
            )?;
        } else if !session.quiet {
            found.iter().try_for_each(|(path, found)| output::print(sheet(path, found)))?;
        }
        Ok(exit)
    }

    fn keys(&self, session: &Session, store: Option<&Store>) -> Result<Vec<PublicKey>> {
        match store {
            _ if !self.key.is_empty() => self.key.iter().map(|path| Store::read_public_key(path)).collect(),
            Some(store) => store.trusted_keys(&session.host),
            None => Ok(Store::key_from_environment(&session.host)?.iter().map(|key| key.public()).collect()),
        }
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

fn value(path: &Path, found: &Verification) -> Value {
    let result = found.authentic.as_ref();
    json!({
        "path": path.to_string_lossy(),
        "authentic": result.is_some(),
        "verified": found.verified.is_some(),
        "passed": found.verified.as_ref().is_some_and(|receipt| receipt.passed()),
        "runId": result.map(|result| result.run_id),
        "verdict": result.map(|result| result.verdict),
        "reason": result.and_then(|result| result.reason),
        "checks": found.checks,
    })
}

fn sheet(path: &Path, found: &Verification) -> String {
    let paint = Paint::stdout();
    let mut out = format!("{}\n", paint.strong(&text::line(&path.to_string_lossy())));
    for check in &found.checks {
        let (status, detail) = match check.status {
            Status::Held => (paint.good("held       "), check.detail.as_str()),
            Status::Failed => (paint.bad("failed     "), check.detail.as_str()),
            Status::NotChecked => (paint.faint("not checked"), ""),
        };
        let _ =
            writeln!(out, "{}", format!("  {status} {:<10} {}", check.name, text::line(detail)).trim_end());
    }
    let _ = match (&found.verified, &found.authentic) {
        (Some(receipt), _) => {
            let result = receipt.result();
            let joint = if receipt.passed() { "and" } else { "but it did not pass:" };
            let verdict = summary::verdict(result.verdict, result.reason, paint);
            writeln!(out, "authentic, {joint} {verdict}: {}", text::line(&result.detail))
        }
        (None, Some(_)) => {
            writeln!(out, "authentic, but {}: a check failed", paint.bad("not to be trusted here"))
        }
        (None, None) => writeln!(out, "{}: nothing that it says can be trusted", paint.bad("not authentic")),
    };
    out
}
