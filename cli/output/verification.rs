//! What `verify` found out about a receipt, for a person and for a program.

use std::{fmt::Write, path::Path};

use serde_json::{Value, json};
use terrarium_receipt::{Check, Refusal, Status};
use terrarium_runner::verify::Verification;

use super::{Paint, audience, summary, text};
use crate::keyring::Keyring;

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

pub(crate) fn value(path: &Path, found: &Verification, keyring: &Keyring<'_>) -> Value {
    let result = found.authentic.as_ref();
    json!({
        "path": path.to_string_lossy(),
        "authentic": result.is_some(),
        "verified": found.verified.is_some(),
        "passed": found.verified.as_ref().is_some_and(|receipt| receipt.passed()),
        "runId": result.map(|result| result.run_id),
        "verdict": result.map(|result| result.verdict),
        "reason": result.and_then(|result| result.reason),
        "signer": result.map(|result| keyring.value(result.signer)),
        "doubts": doubts(found),
        "outside": found.outside,
        "checks": found.checks,
    })
}

/// Names the paths that changed between the base and the start of the run.
pub(crate) fn outside(found: &Verification) -> Option<String> {
    const MOST_NAMED: usize = 50;
    let mut names: Vec<String> = found.outside.iter().take(MOST_NAMED).map(ToString::to_string).collect();
    names.extend(
        found
            .outside
            .get(MOST_NAMED..)
            .filter(|rest| !rest.is_empty())
            .map(|rest| format!("and {} more", rest.len())),
    );
    (!names.is_empty()).then(|| format!("changed outside the run: {}", names.join(", ")))
}

pub(crate) fn is_missing(found: &Verification) -> bool {
    found.checks == Refusal::Missing.checks()
}

/// One line for each check that was made, and one for all the others.
pub(crate) fn check_rows(checks: &[Check], paint: Paint) -> String {
    let mut out = String::new();
    let mut not_made = Vec::new();
    for check in checks {
        let status = match check.status {
            Status::Held => paint.good("held  "),
            Status::Failed => paint.bad("failed"),
            Status::NotChecked => {
                not_made.push(check.name.to_string());
                continue;
            }
        };
        let _ = writeln!(
            out,
            "{}",
            format!("  {status} {:<10} {}", check.name, text::line(&check.detail)).trim_end()
        );
    }
    if !not_made.is_empty() {
        let _ = writeln!(out, "  {}", paint.faint(&format!("not checked: {}", not_made.join(", "))));
    }
    out
}

pub(crate) fn sheet(path: &Path, found: &Verification, paint: Paint) -> String {
    let mut out = format!("{}\n", paint.strong(&text::line(&path.to_string_lossy())));
    out += &check_rows(&found.checks, paint);
    for note in caveat(found).into_iter().chain(outside(found)) {
        let _ = writeln!(out, "{}: {}", paint.doubtful("note"), text::line(&note));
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
        (None, None) if is_missing(found) => {
            writeln!(out, "{}: there is no receipt to verify", paint.bad("missing"))
        }
        (None, None) => writeln!(out, "{}: nothing that it says can be trusted", paint.bad("not authentic")),
    };
    out
}
