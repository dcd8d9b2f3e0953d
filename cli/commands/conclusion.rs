//! How every command that ends in a receipt finishes: write it to `--out`, deliver its work, and print the result.

use std::path::Path;

use serde_json::Value;
use terrarium_receipt::RunId;
use terrarium_runner::{
    Context, Result,
    run::{Finished, Runner},
    verify::Verifier,
};

use super::{
    deliver::{BranchOrder, Delivered},
    on_end::OnEnd,
    out_file::OutFile,
};
use crate::{exit::Exit, output, session::Session};

/// What is to be done with a receipt.
pub(super) struct Conclusion<'a> {
    pub(super) finished: &'a Finished,
    pub(super) out: &'a OutFile,
    /// Whether the receipt goes to `out`. That of a failed check in gate mode does not.
    pub(super) writes_receipt: bool,
    /// Where the changes go, if the user asked for that and the result allows it.
    pub(super) apply_to: Option<&'a Path>,
    /// The branch to make, on the same conditions.
    pub(super) branch: Option<BranchOrder<'a>>,
    /// The exit code, unless delivering fails.
    pub(super) exit: Exit,
    /// What to run afterwards, if this command is the one that ended the work.
    pub(super) on_end: Option<&'a OnEnd>,
}

/// What a command prints about its result.
pub(super) struct Summary {
    pub(super) text: Text,
    /// What `--json` prints in place of the text.
    pub(super) document: Value,
}

pub(super) enum Text {
    /// A table for people. It moves to stderr when the receipt is printed on stdout.
    Sheet(String),
    /// A line for programs. It is left out when the receipt is printed on stdout.
    ResultLine(String),
}

/// Carries out `conclusion`. `summarize` is told what was delivered.
///
/// A failure to deliver does not hide the result: it is reported after it, and decides the exit code.
pub(super) fn conclude(
    session: &Session,
    runner: &Runner,
    conclusion: Conclusion<'_>,
    summarize: impl FnOnce(&Delivered) -> Summary,
) -> Result<Exit> {
    let Conclusion { finished, out, writes_receipt, apply_to, branch, exit, on_end } = conclusion;
    if writes_receipt {
        let written = out.write(&finished.receipt, &finished.path);
        written.inspect_err(|error| on_end.into_iter().for_each(|on_end| on_end.run_for_error(error)))?;
    }
    let mut delivered = Delivered::default();
    let branched = branch.map_or(Ok(()), |order| {
        delivered.branch(session, runner, (&finished.result, &finished.path), &order)
    });
    let applied = apply_to.map_or(Ok(()), |destination| {
        let receipt = Verifier::stored(&runner.store, &runner.host, finished.result.run_id)?;
        delivered.apply(&runner.store, &runner.host, &receipt, destination)
    });
    let failure = branched.and(applied).err();

    let Summary { text, mut document } = summarize(&delivered);
    delivered.add_to(&mut document);
    if let Some(error) = &failure {
        document["error"] = output::error_value(error);
    }
    let printed = match (out, text) {
        (OutFile::Stdout, Text::Sheet(sheet)) => {
            output::tell(sheet);
            Ok(())
        }
        (OutFile::Stdout, Text::ResultLine(_)) => Ok(()),
        _ if session.json => output::document(&document),
        (_, Text::Sheet(text) | Text::ResultLine(text)) => output::print(text),
    };
    let exit = failure.map_or(exit, |error| output::fail(&error, false));
    // The user is told of the ending even if their terminal has gone.
    if let Some(on_end) = on_end {
        on_end.run(&document);
    }
    printed.map(|()| exit)
}

/// Reads a run's receipt back from the store, and verifies it.
pub(super) fn read_verified(runner: &Runner, id: RunId) -> Result<Finished> {
    let result = Verifier::stored(&runner.store, &runner.host, id)?.result().clone();
    let path = runner.store.receipt_path(id);
    let receipt = std::fs::read_to_string(&path).at("read", &path)?;
    Ok(Finished { result, receipt, path, hint: None })
}
