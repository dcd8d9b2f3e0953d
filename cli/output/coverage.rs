//! What `verify --since` found out about a pull request, for a person, a program and a forge.

use std::{
    fmt::Write,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};
use terrarium_receipt::Status;
use terrarium_runner::verify::{Coverage, Verification};

use super::{Paint, summary, text, verification};
use crate::{exit::Exit, keyring::Keyring};

/// Of the receipts, and of the uncovered paths, a person is shown no more than this. JSON has them all.
const MOST_LISTED: usize = 200;

pub(crate) fn value(found: &Coverage, keyring: &Keyring<'_>, exit: Exit) -> Value {
    let receipt = |(path, receipt): &(PathBuf, Verification)| {
        let mut value = verification::value(path, receipt, keyring);
        value["setAside"] = why_set_aside(found, path).into();
        value
    };
    json!({
        "ok": exit == Exit::Success,
        "exitCode": exit.code(),
        "mergeBase": found.merge_base,
        "covered": found.covered,
        "uncovered": found.uncovered,
        "treeProven": found.tree_proven,
        "checks": found.checks,
        "receipts": found.receipts.iter().map(receipt).collect::<Vec<_>>(),
    })
}

fn why_set_aside(found: &Coverage, path: &Path) -> Option<&'static str> {
    found.set_aside.iter().find(|(other, _)| other == path).map(|(_, why)| *why)
}

/// One receipt, in words.
struct Line {
    /// The verdict, `refused` or `set aside`. It is never a child's word.
    outcome: String,
    name: String,
    signer: Option<String>,
    /// Why it was refused or covers nothing, or else the grounds on which it is doubted.
    remark: Option<String>,
}

/// The receipts that were refused come first.
fn lines(found: &Coverage, keyring: &Keyring<'_>) -> Vec<Line> {
    let mut receipts: Vec<_> = found.receipts.iter().collect();
    receipts.sort_by_key(|(_, receipt)| receipt.verified.is_some());
    let mut lines = Vec::new();
    for (path, receipt) in receipts.into_iter().take(MOST_LISTED) {
        let result = receipt.verified.as_ref().map(|verified| verified.result());
        let failure = receipt.checks.iter().find(|check| check.status == Status::Failed);
        let ended_early = result.filter(|result| result.closes.is_some() && !result.passed_a_proof());
        let doubts = Some(verification::doubts(receipt).join("; ")).filter(|doubts| !doubts.is_empty());
        lines.push(Line {
            outcome: match result {
                None => "refused".to_owned(),
                Some(_) if why_set_aside(found, path).is_some() => "set aside".to_owned(),
                Some(result) => summary::verdict(result.verdict, result.reason, Paint::none()),
            },
            name: path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            signer: receipt.authentic.as_ref().map(|signed| keyring.describe(signed.signer)),
            remark: (failure.map(|check| check.detail.clone()))
                .or(why_set_aside(found, path).map(str::to_owned))
                .or(ended_early.map(|_| "its loop ended early, and only its accepted steps count".to_owned()))
                .or(doubts.map(|doubts| format!("doubtful: {doubts}"))),
        });
    }
    lines
}

pub(crate) fn sheet(found: &Coverage, keyring: &Keyring<'_>, paint: Paint) -> String {
    let mut out = String::new();
    for Line { outcome, name, signer, remark } in lines(found, keyring) {
        let signer = signer.map(|signer| format!(", signed by {signer}")).unwrap_or_default();
        let remark = remark.map(|remark| format!(": {remark}")).unwrap_or_default();
        let _ = writeln!(out, "{outcome:<9} {}", text::clipped(&format!("{name}{signer}{remark}"), 800));
    }
    for path in found.uncovered.iter().take(MOST_LISTED) {
        let _ = writeln!(out, "{} {}", paint.doubtful("uncovered"), text::line(&path.to_string()));
    }
    out += &verification::check_rows(&found.checks, paint);
    out + &format!("{}\n", conclusion(found, paint))
}

fn conclusion(found: &Coverage, paint: Paint) -> String {
    if !found.is_accepted() {
        return format!("{}: a check failed", paint.bad("not verified"));
    }
    let how = match (found.covered.len(), found.uncovered.len()) {
        (0, 0) => "nothing has changed".to_owned(),
        (_, 0) => "passing receipts cover every change".to_owned(),
        (_, uncovered) => format!("no receipt covers {uncovered} of the changed paths, which is allowed"),
    };
    format!("{}: {how}", paint.good("verified"))
}

pub(crate) fn markdown(found: &Coverage, keyring: &Keyring<'_>) -> String {
    let mut out = format!(
        "### terrarium: {}\n\n| Check | Result | What was found |\n|---|---|---|\n",
        conclusion(found, Paint::none())
    );
    for check in found.checks.iter().filter(|check| check.status != Status::NotChecked) {
        let result = if check.status == Status::Held { "held" } else { "**failed**" };
        let _ = writeln!(out, "| {} | {result} | {} |", check.name, text::code_cell(&check.detail));
    }
    if !found.uncovered.is_empty() {
        out += "\nNo receipt covers these paths:\n\n";
    }
    for path in found.uncovered.iter().take(MOST_LISTED) {
        let _ = writeln!(out, "- {}", text::code_span(&path.to_string(), 300));
    }
    if !found.receipts.is_empty() {
        out += "\n| Result | Receipt | Signer | Remark |\n|---|---|---|---|\n";
    }
    for Line { outcome, name, signer, remark } in lines(found, keyring) {
        let cells = [Some(name), signer, remark].map(|cell| text::code_cell(&cell.unwrap_or_default()));
        let _ = writeln!(out, "| {outcome} | {} |", cells.join(" | "));
    }
    out
}
