//! A Markdown checklist. Edits leave every other byte of the file as it was.

mod checkbox;
mod outline;
mod strict;
#[cfg(test)]
mod tests;

use std::{collections::HashSet, ops::Range};

pub(crate) use outline::Context;
use outline::Outline;

const LONGEST_ITEM: usize = 300;

/// What counts as an item.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    /// All that a reader would take for one.
    AsWritten,
    /// Only GitHub's `- [ ]` and `- [x]`. A journal of version 0.1.0 numbers the items that way.
    Strict,
}

/// What an item asks of a person.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Needs {
    Nothing,
    /// `(prepare: why)`: a worker may prepare it, but not finish it.
    Finishing,
    /// `(gated: why)`: it is never handed out.
    Everything,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Item {
    pub(crate) text: String,
    pub(crate) done: bool,
    pub(crate) needs: Needs,
    /// Where its box is. For a plain bullet, this is the empty place where a box would go.
    checkbox: Range<usize>,
}

#[derive(Clone, Debug)]
pub(crate) struct Backlog {
    text: String,
    dialect: Dialect,
    items: Vec<Item>,
    overlooked: Vec<String>,
}

impl Backlog {
    pub(crate) fn parse(text: String, dialect: Dialect) -> Self {
        let items = Outline::of(&with_line_feeds(&text)).items();
        let mut backlog = Self { text, dialect, items, overlooked: Vec::new() };
        if dialect == Dialect::Strict {
            if backlog.lacks_checkboxes() {
                backlog.overlooked.push("a plan with no checkboxes".to_owned());
            }
            let as_written = std::mem::replace(&mut backlog.items, strict::items(&backlog.text));
            let read: HashSet<_> = backlog.items.iter().map(|item| &item.checkbox).collect();
            // A plain bullet is too uncertain to hold up a loop that was locked without it.
            let is_missed =
                |item: &Item| !item.done && !item.checkbox.is_empty() && !read.contains(&item.checkbox);
            let missed = as_written.into_iter().filter(is_missed);
            backlog.overlooked.extend(missed.map(|item| item.text));
        }
        backlog
    }

    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    /// The items that are not ticked off, each with its place among all the items.
    pub(crate) fn open(&self) -> impl Iterator<Item = (usize, &Item)> {
        self.items.iter().enumerate().filter(|(_, item)| !item.done)
    }

    /// The open work that the strict dialect has no item for.
    pub(crate) fn overlooked(&self) -> &[String] {
        &self.overlooked
    }

    /// Whether it has no checkbox, and yet more in it than a title. Nothing could then tell when it is done.
    pub(crate) fn lacks_checkboxes(&self) -> bool {
        let lines = self.text.trim_start_matches('\u{feff}').split(['\r', '\n']);
        let mut lines = lines.filter(|line| !line.trim().is_empty());
        let has_content = lines.next().is_some_and(|first| !first.starts_with('#')) || lines.next().is_some();
        // Prose has a tick here and there too.
        let makes_a_checklist =
            |item: &Item| !item.done || self.text[item.checkbox.clone()].contains(['[', '☑', '☒']);
        has_content && !self.items.iter().any(makes_a_checklist)
    }

    pub(crate) fn item(&self, place: usize) -> Option<&Item> {
        self.items.get(place)
    }

    /// What a reader sees around the item at `place`.
    pub(crate) fn context(&self, place: usize) -> Context {
        let text = with_line_feeds(&self.text);
        self.item(place).map(|item| Outline::of(&text).context(item.checkbox.start)).unwrap_or_default()
    }

    pub(crate) fn tick_off(&mut self, place: usize) {
        let Some(item) = self.items.get_mut(place) else { return };
        let old = item.checkbox.clone();
        let mut ticked = checkbox::ticked(&self.text[old.clone()]);
        // `[x](a)` is a link, and `[x]: a` defines one.
        if ticked.ends_with(']') && self.text[old.end..].trim_start_matches('`').starts_with(['(', ':']) {
            ticked.push(' ');
        }
        self.text.replace_range(old.clone(), &ticked);
        item.done = true;
        item.checkbox = old.start..old.start + ticked.len();
        for later in &mut self.items[place + 1..] {
            let start = later.checkbox.start + ticked.len() - old.len();
            later.checkbox = start..start + later.checkbox.len();
        }
    }

    /// A new backlog with only the open items of this one, and none of its other text.
    pub(crate) fn copy_of_what_is_open(&self) -> Self {
        let mut text = "# Backlog\n\n".to_owned();
        let mut seen = HashSet::new();
        for line in self.open().filter_map(|(_, item)| line_for(&item.text, item.needs)) {
            if seen.insert(line.clone()) {
                text.push_str(&format!("- [ ] {line}\n"));
            }
        }
        Self::parse(text, self.dialect)
    }

    /// Adds an item at the end, unless there is one like it. Its words may be a child's.
    pub(crate) fn add(&mut self, words: &str) {
        let Some(line) = line_for(words, needs(words)) else { return };
        if self.items.iter().any(|item| item.text == line) {
            return;
        }
        let newline = if self.text.contains("\r\n") { "\r\n" } else { "\n" };
        let gap = if self.text.is_empty() || self.text.ends_with('\n') { "" } else { newline };
        // Next to a list of notes, the item would make items of those too.
        let new_section = if self.dialect == Dialect::AsWritten { "\n## Added\n\n" } else { "" };
        // The file may also end inside a block of HTML or code, which would swallow the item.
        for closer in
            ["", "\n", new_section, "```\n", "~~~\n", "-->\n"].map(|closer| closer.replace('\n', newline))
        {
            let longer =
                Self::parse(format!("{}{gap}{closer}- [ ] {line}{newline}", self.text), self.dialect);
            let is_added = match self.dialect {
                Dialect::AsWritten => longer.items.len() == self.items.len() + 1,
                Dialect::Strict => longer.items.len() > self.items.len(),
            };
            if is_added {
                *self = longer;
                return;
            }
        }
    }
}

/// In Markdown, a carriage return alone ends a line too. Every byte keeps its place.
fn with_line_feeds(text: &str) -> String {
    text.split("\r\n").map(|part| part.replace('\r', "\n")).collect::<Vec<_>>().join("\r\n")
}

/// `words` as one line of bounded length, with a mark if they then do not say what the item needs.
fn line_for(words: &str, wanted: Needs) -> Option<String> {
    let words = words.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    let words: String = words.collect::<Vec<_>>().join(" ").chars().take(LONGEST_ITEM).collect();
    let mark = match wanted {
        _ if needs(&words) >= wanted => "",
        Needs::Everything => " (gated)",
        _ => " (prepare)",
    };
    (!words.is_empty()).then(|| format!("{}{mark}", words.trim()))
}

fn needs(text: &str) -> Needs {
    let text = text.to_lowercase().replace(|c: char| c.is_whitespace() || "*_`".contains(c), "");
    if text.contains("(gated") {
        Needs::Everything
    } else if text.contains("(prepare:") || text.contains("(prepare)") {
        Needs::Finishing
    } else {
        Needs::Nothing
    }
}
