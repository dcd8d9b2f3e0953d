//! Many verified receipts as lines, as JUnit XML and as Markdown. What a child wrote stays text in each.

use std::{borrow::Cow, fmt::Write, path::Path};

use terrarium_receipt::{Check, Status};
use terrarium_runner::{Error, verify::Verification};

use super::{Paint, summary, text, verification};
use crate::exit::Exit;

const LONGEST_CELL: usize = 600;
/// GitHub shows no summary of more than 1 MiB.
const LARGEST_TABLE: usize = 900 << 10;

/// One receipt of a report.
pub(crate) struct Row<'a> {
    name: Cow<'a, str>,
    exit: Exit,
    /// The verdict, `untrusted`, `missing`, `held` or `error`. These are never a child's words.
    outcome: String,
    why: Cow<'a, str>,
    /// What an agent said of its work, if the receipt can be trusted.
    said: &'a str,
    /// The grounds on which it is doubted.
    doubts: String,
}

impl<'a> Row<'a> {
    pub(crate) fn of(path: &'a Path, found: &'a Verification, exit: Exit) -> Self {
        let name = path.to_string_lossy();
        let Some(result) = found.verified.as_ref().map(|receipt| receipt.result()) else {
            let failed = found.checks.iter().filter(|check| check.status == Status::Failed);
            let why: Vec<_> = failed.map(|check| format!("{}: {}", check.name, check.detail)).collect();
            return Self {
                name,
                exit,
                outcome: if verification::is_missing(found) { "missing" } else { "untrusted" }.to_owned(),
                why: why.join("; ").into(),
                said: "",
                doubts: String::new(),
            };
        };
        let outcome = summary::verdict(result.verdict, result.reason, Paint::none());
        let said = if result.summary == result.detail { "" } else { &result.summary };
        let notes = verification::caveat(found).into_iter().chain(verification::outside(found));
        let why = notes.fold(Cow::from(&result.detail), |why, note| format!("{why}; {note}").into());
        Self { name, exit, outcome, why, said, doubts: verification::doubts(found).join("; ") }
    }

    /// Stands for one check of a whole pull request.
    pub(crate) fn of_check(check: &'a Check) -> Self {
        let (exit, outcome) = if check.status == Status::Failed {
            (Exit::Untrusted, "untrusted")
        } else {
            (Exit::Success, "held")
        };
        let (name, why) = (check.name.into(), check.detail.as_str().into());
        Self { name, exit, outcome: outcome.to_owned(), why, said: "", doubts: String::new() }
    }

    /// Stands for a `verify` that could not finish.
    pub(crate) fn of_error(error: &'a Error) -> Self {
        let (name, why) = ("terrarium verify".into(), error.message.as_str().into());
        Self {
            name,
            exit: error.kind.into(),
            outcome: "error".to_owned(),
            why,
            said: "",
            doubts: String::new(),
        }
    }
}

/// How many were accepted, did not pass, and were refused.
fn count(rows: &[Row<'_>]) -> [usize; 3] {
    let of = |exit| rows.iter().filter(|row| row.exit == exit).count();
    let (accepted, failed) = (of(Exit::Success), of(Exit::NotPassed));
    [accepted, failed, rows.len() - accepted - failed]
}

fn total(rows: &[Row<'_>]) -> String {
    let [accepted, failed, refused] = count(rows);
    format!("{accepted} accepted, {failed} did not pass, {refused} not trusted")
}

/// One line for each receipt, and one that counts them.
pub(crate) fn lines(rows: &[Row<'_>], paint: Paint) -> String {
    let mut out = String::new();
    for Row { name, exit, outcome, why, doubts, .. } in rows {
        let (outcome, name) = (format!("{outcome:<9}"), text::line(name));
        let _ = match exit {
            Exit::Success if !doubts.is_empty() => {
                writeln!(
                    out,
                    "{} {name}: doubtful: {}",
                    paint.doubtful(&outcome),
                    text::clipped(doubts, LONGEST_CELL)
                )
            }
            Exit::Success => writeln!(out, "{} {name}", paint.good(&outcome)),
            _ => writeln!(out, "{} {name}: {}", paint.bad(&outcome), text::clipped(why, LONGEST_CELL)),
        };
    }
    out + &total(rows) + "\n"
}

/// A run that did not pass is a `failure`, and a receipt that cannot be trusted is an `error`.
pub(crate) fn junit(rows: &[Row<'_>]) -> String {
    let [_, failures, errors] = count(rows);
    let suite = format!(r#"name="terrarium" tests="{}" failures="{failures}" errors="{errors}""#, rows.len());
    let mut out =
        format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {suite}>\n  <testsuite {suite}>\n");
    for Row { name, exit, outcome, why, said, doubts } in rows {
        let _ = writeln!(out, r#"    <testcase classname="terrarium.verify" name="{}">"#, xml(name));
        if *exit != Exit::Success {
            let (tag, why) = (if *exit == Exit::NotPassed { "failure" } else { "error" }, xml(why));
            let _ = writeln!(out, r#"      <{tag} type="{outcome}" message="{why}">{why}</{tag}>"#);
        }
        if !said.is_empty() {
            let _ = writeln!(out, "      <system-out>The agent said: {}</system-out>", xml(said));
        }
        if !doubts.is_empty() {
            let _ = writeln!(out, "      <system-err>Doubtful: {}</system-err>", xml(doubts));
        }
        out.push_str("    </testcase>\n");
    }
    out + "  </testsuite>\n</testsuites>\n"
}

fn xml(words: &str) -> String {
    let mut out = String::new();
    // Jenkins and GitLab publish the file that `[[ATTACHMENT|path]]` names.
    for c in text::line(words).replace("[ATTACHMENT|", "[ATTACHMENT\\|").chars() {
        match c {
            '&' | '<' | '>' | '"' | '\'' => drop(write!(out, "&#{};", u32::from(c))),
            '\u{fffe}' | '\u{ffff}' => out.extend(c.escape_unicode()),
            _ => out.push(c),
        }
    }
    out
}

/// A table, with the receipts that were not accepted first.
pub(crate) fn markdown(rows: &[Row<'_>]) -> String {
    let mut out = format!("### terrarium: {}\n\n", total(rows));
    out.push_str("| Result | Receipt | Why | The agent said |\n|---|---|---|---|\n");
    let (accepted, others): (Vec<_>, Vec<_>) = rows.iter().partition(|row| row.exit == Exit::Success);
    for (shown, Row { name, outcome, why, said, doubts, .. }) in
        others.into_iter().chain(accepted).enumerate()
    {
        if out.len() > LARGEST_TABLE {
            let _ = writeln!(out, "\nAnd {} more.", rows.len() - shown);
            break;
        }
        let (outcome, why) = if doubts.is_empty() {
            (outcome.clone(), why.to_string())
        } else {
            (format!("{outcome}, but doubtful"), format!("{doubts}; {why}"))
        };
        let _ = writeln!(
            out,
            "| {outcome} | {} | {} | {} |",
            text::code_cell(name),
            text::code_cell(&why),
            text::code_cell(said)
        );
    }
    out
}
