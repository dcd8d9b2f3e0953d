//! What `verify` found out about a receipt, for a person and for a program.

use std::{fmt::Write, path::Path};

use serde_json::{Value, json};
use terrarium_receipt::Status;
use terrarium_runner::verify::Verification;

use super::{Paint, audience, summary, text};

/// Says what a receipt that verifies does not show, although its task demands it.
pub(crate) fn caveat(found: &Verification) -> Option<String> {
    let check = found.verified.as_ref()?.result().baseline_check()?;
    (check.status == Status::NotChecked).then_some(check.detail)
}

/// The grounds on which a receipt that verifies is doubted.
pub(crate) fn doubts(found: &Verification) -> Vec<String> {
    let Some(receipt) = &found.verified else { return Vec::new() };
    audience::shown(receipt.result()).doubts().into_iter().map(str::to_owned).collect()
}

pub(crate) fn value(path: &Path, found: &Verification) -> Value {
    let result = found.authentic.as_ref();
    json!({
        "path": path.to_string_lossy(),
        "authentic": result.is_some(),
        "verified": found.verified.is_some(),
        "passed": found.verified.as_ref().is_some_and(|receipt| receipt.passed()),
        "runId": result.map(|result| result.run_id),
        "verdict": result.map(|result| result.verdict),
        "reason": result.and_then(|result| result.reason),
        "doubts": doubts(found),
        "checks": found.checks,
    })
}

pub(crate) fn sheet(path: &Path, found: &Verification, paint: Paint) -> String {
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
    if let Some(caveat) = caveat(found) {
        let _ = writeln!(out, "{}: {caveat}", paint.doubtful("note"));
    }
    for doubt in doubts(found) {
        let _ = writeln!(out, "{}: {}", paint.doubtful("doubtful"), text::line(&doubt));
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
