//! A Markdown checklist. Edits leave every other byte of the file as it was.

use pulldown_cmark::{Event, Options, Parser};

const LONGEST_ITEM: usize = 300;

/// What an item asks of a person.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    /// Where its `[ ]` is.
    marker: usize,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Backlog {
    text: String,
    items: Vec<Item>,
}

impl Backlog {
    pub(crate) fn parse(text: String) -> Self {
        let body = text.trim_start_matches('\u{feff}');
        let skipped = text.len() - body.len();
        let mut items = Vec::<Item>::new();
        let mut extent = Vec::new();
        for (event, range) in Parser::new_ext(body, Options::ENABLE_TASKLISTS).into_offset_iter() {
            match event {
                Event::Start(pulldown_cmark::Tag::Item) => extent.push(range.end),
                Event::End(pulldown_cmark::TagEnd::Item) => drop(extent.pop()),
                Event::TaskListMarker(done) => {
                    // Its text runs on to its first sub-item or blank line, and a mark may be on any line.
                    let whole =
                        body.get(range.end..extent.last().copied().unwrap_or(range.end)).unwrap_or_default();
                    let is_own = |line: &&str| !line.is_empty() && !is_checkbox(line);
                    let text = whole.lines().map(str::trim).take_while(is_own).collect::<Vec<_>>().join(" ");
                    let marker = skipped + range.start + body[range].find('[').unwrap_or(0);
                    items.extend((!text.is_empty()).then(|| Item {
                        needs: needs(&text),
                        text,
                        done,
                        marker,
                    }));
                }
                _ => {}
            }
        }
        Self { text, items }
    }

    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    /// The items that are not ticked off, each with its place among all the items.
    pub(crate) fn open(&self) -> impl Iterator<Item = (usize, &Item)> {
        self.items.iter().enumerate().filter(|(_, item)| !item.done)
    }

    pub(crate) fn item(&self, place: usize) -> Option<&Item> {
        self.items.get(place)
    }

    pub(crate) fn tick_off(&mut self, place: usize) {
        if let Some(item) = self.items.get_mut(place) {
            self.text.replace_range(item.marker + 1..item.marker + 2, "x");
            item.done = true;
        }
    }

    /// Adds an item at the end, unless there is one like it. Its words may be a child's.
    pub(crate) fn add(&mut self, words: &str) {
        let words =
            words.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
        let words: String = words.collect::<Vec<_>>().join(" ").chars().take(LONGEST_ITEM).collect();
        if words.is_empty() || self.items.iter().any(|item| item.text == words.trim()) {
            return;
        }
        let newline = if self.text.contains("\r\n") { "\r\n" } else { "\n" };
        let gap = if self.text.is_empty() || self.text.ends_with('\n') { "" } else { newline };
        *self = Self::parse(format!("{}{gap}- [ ] {}{newline}", self.text, words.trim()));
    }
}

fn is_checkbox(line: &str) -> bool {
    let rest = line.trim_start_matches(|c: char| c.is_ascii_digit() || "-*+.)".contains(c));
    rest.len() < line.len()
        && ["[ ]", "[x]", "[X]"].iter().any(|marker| rest.trim_start().starts_with(marker))
}

fn needs(text: &str) -> Needs {
    let text = text.to_lowercase().replace([' ', '*', '_'], "");
    let marked = |word: &str| [':', ')'].iter().any(|end| text.contains(&format!("({word}{end}")));
    match (marked("gated"), marked("prepare")) {
        (true, _) => Needs::Everything,
        (_, true) => Needs::Finishing,
        _ => Needs::Nothing,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_are_found_as_people_write_them_and_edits_keep_the_rest() {
        let text = "\u{feff}# Plan\r\n\r\n* [X] old\r\n* [ ] deploy\r\n  to production (Gated: keys)\r\n  1. [ ] inner (prepare: x)\r\n\r\n```\r\n- [ ] example\r\n```";
        let mut backlog = Backlog::parse(text.to_owned());
        let open = |backlog: &Backlog| {
            backlog.open().map(|(place, item)| (place, item.text.clone(), item.needs)).collect::<Vec<_>>()
        };
        assert_eq!(
            open(&backlog),
            [
                (1, "deploy to production (Gated: keys)".into(), Needs::Everything),
                (2, "inner (prepare: x)".into(), Needs::Finishing)
            ]
        );
        backlog.tick_off(2);
        backlog.add("new\n- [x] thing");
        backlog.add("old");
        assert_eq!(backlog.text(), text.replace("[ ] inner", "[x] inner") + "\r\n- [ ] new - [x] thing\r\n");
        assert_eq!(open(&backlog).len(), 2);
    }
}
