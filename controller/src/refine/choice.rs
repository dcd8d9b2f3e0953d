//! Which of a child's suggestions are kept. Nothing here reads or writes anything.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use terrarium_receipt::Digest;

use super::page;

/// In characters, as is the next.
pub(super) const LONGEST_TITLE: usize = 120;
pub(super) const LONGEST_BODY: usize = 4000;
pub(super) const MOST_SOURCES: usize = 10;
/// The rest of a list is not even checked.
const MOST_READ: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Kind {
    Adr,
    Prd,
    Inbox,
}

impl Kind {
    pub(super) const ALL: [Self; 3] = [Self::Adr, Self::Prd, Self::Inbox];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Adr => "adr",
            Self::Prd => "prd",
            Self::Inbox => "inbox",
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
pub(super) struct Suggestion {
    pub(super) kind: Kind,
    pub(super) title: String,
    pub(super) body: String,
    pub(super) sources: Vec<String>,
}

/// A suggestion that was not written.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Dropped {
    pub title: String,
    pub why: String,
}

/// What a text is known by: its words, whatever their case and the signs between them.
pub(super) fn mark(text: &str) -> String {
    Digest::of(page::words(text).join(" ")).short()
}

pub(super) struct SuggestionFilter<'a> {
    pub(super) most: usize,
    /// The kinds whose place may be written.
    pub(super) open: &'a [Kind],
    /// The [`mark`] of each title that has been suggested.
    pub(super) known: BTreeSet<String>,
    /// Gives a source's plain form, or says why it is none.
    pub(super) check: &'a dyn Fn(&str) -> Result<String, String>,
}

impl SuggestionFilter<'_> {
    /// The first suggestions that are sound and new, and the others.
    pub(super) fn sift(mut self, offered: &[Value]) -> (Vec<Suggestion>, Vec<Dropped>) {
        let (mut kept, mut dropped) = (Vec::new(), Vec::new());
        for value in offered.iter().take(MOST_READ) {
            let why = match self.judge(value) {
                Ok(suggestion) if kept.len() < self.most => {
                    self.known.insert(mark(&suggestion.title));
                    kept.push(suggestion);
                    continue;
                }
                Ok(_) => format!("a scan writes at most {}", self.most),
                Err(why) => why,
            };
            let clip = |text, most| page::one_line(text).chars().take(most).collect();
            let title = clip(value["title"].as_str().unwrap_or("(no title)"), LONGEST_TITLE);
            dropped.push(Dropped { title, why: clip(&why, 300) });
        }
        if offered.len() > MOST_READ {
            let title = format!("({} more)", offered.len() - MOST_READ);
            dropped.push(Dropped { title, why: format!("only the first {MOST_READ} are read") });
        }
        (kept, dropped)
    }

    fn judge(&self, value: &Value) -> Result<Suggestion, String> {
        let Suggestion { kind, title, body, sources } =
            Suggestion::deserialize(value).map_err(|error| format!("it is malformed: {error}"))?;
        let title = page::one_line(&title);
        if page::words(&title).is_empty() || page::words(&body).is_empty() {
            return Err("its title or its body has no words".into());
        }
        if title.chars().count() > LONGEST_TITLE || body.chars().count() > LONGEST_BODY {
            return Err(format!(
                "it is too long: {LONGEST_TITLE} characters for a title, {LONGEST_BODY} for a body"
            ));
        }
        if !(1..=MOST_SOURCES).contains(&sources.len()) {
            return Err(format!("it must have 1 to {MOST_SOURCES} sources"));
        }
        let sources = sources.iter().map(|source| (self.check)(source)).collect::<Result<_, _>>()?;
        if self.known.contains(&mark(&title)) {
            return Err("it has been suggested before".into());
        }
        if !self.open.contains(&kind) {
            return Err(format!("the gate's scope leaves out the place for `{}`", kind.name()));
        }
        Ok(Suggestion { kind, title, body, sources })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn sift(offered: &[Value]) -> (Vec<String>, Vec<String>) {
        let check = |source: &str| (source == "real").then(|| source.to_owned()).ok_or("invented".to_owned());
        let (open, known) = (&[Kind::Adr, Kind::Inbox], [mark("Old news")].into());
        let (kept, dropped) = SuggestionFilter { most: 2, open, known, check: &check }.sift(offered);
        (kept.into_iter().map(|one| one.title).collect(), dropped.into_iter().map(|one| one.why).collect())
    }

    fn sound(title: &str) -> Value {
        json!({ "kind": "adr", "title": title, "body": "Text.", "sources": ["real"] })
    }

    #[test]
    fn an_unsound_one_is_dropped_and_takes_no_room() {
        for (key, value, why) in [
            ("kind", json!("patch"), "malformed"),
            ("kind", json!("prd"), "scope"),
            ("title", json!(7), "malformed"),
            ("title", json!("../.."), "no words"),
            ("title", json!("OLD  news!"), "before"),
            ("title", json!("t".repeat(LONGEST_TITLE + 1)), "too long"),
            ("body", json!("b".repeat(LONGEST_BODY + 1)), "too long"),
            ("sources", json!([]), "1 to 10"),
            ("sources", json!(["real", "made up"]), "invented"),
        ] {
            let mut bad = sound("Bad");
            bad[key] = value;
            let (kept, dropped) = sift(&[bad, sound("One"), sound("Two")]);
            assert_eq!(kept, ["One", "Two"]);
            assert!(dropped.len() == 1 && dropped[0].contains(why), "{dropped:?}");
        }
    }

    #[test]
    fn a_long_list_is_cut_and_does_not_repeat_itself() {
        let offered: Vec<_> = (0..50).map(|number| sound(&format!("Idea {}", number / 2))).collect();
        let (kept, dropped) = sift(&offered);
        assert_eq!(kept, ["Idea 0", "Idea 1"]);
        assert!(dropped[0].contains("before") && dropped[2].contains("at most 2"));
        assert_eq!(dropped.len(), MOST_READ - 2 + 1);
    }
}
