//! The HTML report, and the body of a pull request. `gather` verifies, and the other modules show only what it found.

mod body;
mod chain;
mod chart;
mod excerpt;
mod gather;
mod page;
mod pull_request;
mod timeline;
mod totals;

use std::path::PathBuf;

use askama::Template;
use terrarium_receipt::Verdict;
use terrarium_runner::{Context, Result};

pub(crate) use self::pull_request::make_markdown;
use crate::{output::text, session::Session};

/// How every report begins, and so how an earlier one is known.
pub(crate) const FIRST_LINES: &str = "<!doctype html>\n<!-- terrarium report -->\n";
pub(crate) const FIRST_LINE_OF_MARKDOWN: &str = "<!-- terrarium report -->\n";

pub(crate) struct Made {
    pub(crate) text: String,
    /// The answer at the top of the page.
    pub(crate) state: &'static str,
    pub(crate) is_trusted: bool,
}

pub(crate) fn make(session: &Session, name: &str, keys: &[PathBuf]) -> Result<Made> {
    let (case, store) = gather::case(session, name, keys)?;
    let page = page::Page::of(&case, store.as_ref());
    let html = visible(&page.render().cannot("render the report")?);
    Ok(Made { text: format!("{FIRST_LINES}{html}\n"), state: page.mark.word, is_trusted: case.is_trusted() })
}

/// Spells out what would reorder or hide text. The templates escape markup; this is done to the
/// whole page, so that no field can be forgotten.
fn visible(html: &str) -> String {
    let mut out = String::with_capacity(html.len());
    for c in text::lines(html).chars() {
        match c {
            '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2060}' | '\u{feff}' => {
                out.extend(c.escape_default());
            }
            '\u{e0000}'..='\u{e007f}' => out.extend(c.escape_default()),
            _ => out.push(c),
        }
    }
    out
}

/// A state, as a word, a sign and a colour. They are ordered by how much they need attention.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Mark {
    tone: Tone,
    word: &'static str,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Tone {
    Untrusted,
    Bad,
    Doubtful,
    Plain,
    Good,
}

impl Tone {
    const fn says(self, word: &'static str) -> Mark {
        Mark { tone: self, word }
    }

    fn class(self) -> &'static str {
        match self {
            Self::Untrusted => "untrusted",
            Self::Bad => "bad",
            Self::Doubtful => "doubtful",
            Self::Plain => "plain",
            Self::Good => "good",
        }
    }
}

impl Mark {
    const UNTRUSTED: Self = Tone::Untrusted.says("untrusted");

    fn of(verdict: Verdict) -> Self {
        let tone = match verdict {
            Verdict::Passed => Tone::Good,
            Verdict::Unproven | Verdict::Inconclusive => Tone::Doubtful,
            Verdict::Cancelled => Tone::Plain,
            _ => Tone::Bad,
        };
        tone.says(verdict.as_str())
    }
}

/// A label with its value.
struct Fact {
    label: &'static str,
    value: String,
}

/// The facts that have a value, each on one line of bounded length.
fn facts(all: impl IntoIterator<Item = (&'static str, Option<String>)>) -> Vec<Fact> {
    let fact = |(label, value): (_, Option<String>)| Some(Fact { label, value: text::clipped(&value?, 600) });
    all.into_iter().filter_map(fact).filter(|fact| !fact.value.is_empty()).collect()
}

/// Something that holds or does not, with what was found.
struct Finding {
    mark: Mark,
    name: &'static str,
    detail: String,
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
