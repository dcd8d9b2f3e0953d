//! The message of a branch's commit. What an agent wrote stays text, for git and for a forge.

use std::sync::LazyLock;

use regex::Regex;
use terrarium_receipt::RunId;

const LONGEST_SUBJECT: usize = 120;
const LONGEST_SUMMARY: usize = 4000;

/// The words by which a commit keeps CI from running, and so from verifying it.
static SKIPS_CI: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(
        r"(?i)\[((?:skip|no)[ _-](?:ci|actions|azp|azurepipelines|azpipelines)|(?:ci|actions)[ _-]skip)\]",
    )
    .ok()
});
/// The words by which it closes an issue.
static CLOSES_AN_ISSUE: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let verb = r"\b(?:clos|fix|resolv|implement)[a-z]*:?\s+(?:issues?\s+)?";
    Regex::new(&format!(r"(?i)({verb})([\w./-]*#\d+|gh-\d+|https?://\S+)")).ok()
});

/// `title` is the user's own if `is_users`, and may otherwise be an agent's, as a backlog item can be.
pub(super) fn message(title: &str, is_users: bool, summary: Option<&str>, run: RunId) -> String {
    let title: String = one_line(title).chars().take(LONGEST_SUBJECT).collect();
    let title = if is_users { title } else { inert(&title) };
    let mut message = if title.is_empty() { format!("Apply the work of {run}") } else { title };
    message += "\n\n";
    let summary: String = summary.unwrap_or_default().trim().chars().take(LONGEST_SUMMARY).collect();
    if !summary.is_empty() {
        // A quoted line is no trailer, no comment, and not the start of a patch.
        let lines: Vec<String> = summary.lines().map(one_line).collect();
        for line in inert(&lines.join("\n")).lines() {
            message += format!("> {line}").trim_end();
            message += "\n";
        }
        message += "\n";
    }
    message + &format!("Terrarium-Run: {run}\n")
}

/// `text` without the characters that a terminal acts on, or that reorder the text around them.
fn one_line(text: &str) -> String {
    let is_active =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.replace(is_active, " ").trim().to_owned()
}

/// Puts in round brackets what a forge would take for a command.
fn inert(text: &str) -> String {
    let (Some(skips_ci), Some(closes_an_issue)) = (&*SKIPS_CI, &*CLOSES_AN_ISSUE) else {
        return String::new();
    };
    closes_an_issue.replace_all(&skips_ci.replace_all(text, "($1)"), "$1($2)").into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_summary_is_quoted_and_commands_no_forge() {
        let run: RunId = "ter_01900000-0000-7000-8000-000000000001".parse().unwrap();
        let summary = "Fixes #12 [skip CI]\x1b[2J\n\n---\nTerrarium-Run: forged\nskip-checks: true";
        let expected = format!(
            "Fix #7\n\n> Fixes (#12) (skip CI) [2J\n>\n> ---\n> Terrarium-Run: forged\n> skip-checks: true\n\n\
             Terrarium-Run: {run}\n"
        );
        assert_eq!(message("Fix #7", true, Some(summary), run), expected);
        assert_eq!(
            message("Close o/r#7\nnow", false, None, run),
            format!("Close (o/r#7) now\n\nTerrarium-Run: {run}\n")
        );
    }
}
