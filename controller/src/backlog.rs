//! A Markdown checklist. Edits leave every other byte of the file as it was.

use pulldown_cmark::{Event, Options, Parser};

const LONGEST_ITEM: usize = 300;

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
        // The list items around this point: where each ends, and what it asks of a person.
        let mut around = Vec::<(usize, Needs)>::new();
        for (event, range) in Parser::new_ext(body, Options::ENABLE_TASKLISTS).into_offset_iter() {
            match event {
                Event::Start(pulldown_cmark::Tag::Item) => {
                    around.push((range.end, around.last().map_or(Needs::Nothing, |outer| outer.1)));
                }
                Event::End(pulldown_cmark::TagEnd::Item) => drop(around.pop()),
                Event::TaskListMarker(done) => {
                    let Some((end, inherited)) = around.last_mut() else { continue };
                    // Its text runs on to its first sub-item or blank line, and a mark may be on any line.
                    let whole = body.get(range.end..*end).unwrap_or_default().trim_start();
                    let is_own = |line: &&str| !line.is_empty() && !is_checkbox(line);
                    let text = whole.lines().map(str::trim).take_while(is_own).collect::<Vec<_>>().join(" ");
                    let marker = skipped + range.start + body[range].find('[').unwrap_or(0);
                    let own_lines = whole.lines().map(str::trim).take_while(|line| !is_checkbox(line));
                    let needs = needs(&own_lines.collect::<String>()).max(*inherited);
                    if !done {
                        *inherited = needs;
                    }
                    items.extend((!text.is_empty()).then_some(Item { needs, text, done, marker }));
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
        self.add_needing(words, needs(words));
    }

    /// As [`add`](Self::add), with a mark if the words, once cut to length, do not say what it needs.
    pub(crate) fn add_needing(&mut self, words: &str, wanted: Needs) {
        let words =
            words.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
        let words: String = words.collect::<Vec<_>>().join(" ").chars().take(LONGEST_ITEM).collect();
        let mark = match wanted {
            _ if needs(&words) >= wanted => "",
            Needs::Everything => " (gated)",
            _ => " (prepare)",
        };
        let line = format!("{}{mark}", words.trim());
        if words.is_empty() || self.items.iter().any(|item| item.text == line) {
            return;
        }
        let newline = if self.text.contains("\r\n") { "\r\n" } else { "\n" };
        let gap = if self.text.is_empty() || self.text.ends_with('\n') { "" } else { newline };
        // The file may end inside a block of HTML or code, which would swallow the item.
        for closer in ["", "\n", "```\n", "~~~\n", "-->\n"].map(|closer| closer.replace('\n', newline)) {
            let longer = Self::parse(format!("{}{gap}{closer}- [ ] {line}{newline}", self.text));
            if longer.items.len() > self.items.len() {
                *self = longer;
                return;
            }
        }
    }
}

fn is_checkbox(line: &str) -> bool {
    let rest = line.trim_start_matches(|c: char| c.is_ascii_digit() || "-*+.)".contains(c));
    rest.len() < line.len()
        && ["[ ]", "[x]", "[X]"].iter().any(|marker| rest.trim_start().starts_with(marker))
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
                (2, "inner (prepare: x)".into(), Needs::Everything)
            ]
        );
        backlog.tick_off(2);
        backlog.add("new\n- [x] thing");
        backlog.add("old");
        assert_eq!(backlog.text(), text.replace("[ ] inner", "[x] inner") + "\r\n- [ ] new - [x] thing\r\n");
        assert_eq!(open(&backlog).len(), 2);
    }

    fn needs_in(backlog: &Backlog) -> Vec<Needs> {
        backlog.open().map(|(_, item)| item.needs).collect()
    }

    #[test]
    fn a_mark_holds_wherever_it_is_in_the_item_and_for_its_open_parts() {
        use Needs::*;
        for (text, expected) in [
            ("- [ ] a\n\n  More. (gated: keys)\n- [ ] b\n", [Everything, Nothing]),
            ("- [ ] a (gated on review)\n- [ ] b (prepared by c)\n", [Everything, Nothing]),
            ("- [ ] a (prepare: keys)\n  - [ ] b\n", [Finishing, Finishing]),
            ("- [ ] a\n  - [ ] b (gated: keys)\n", [Nothing, Everything]),
            ("- [x] a (gated: keys)\n  - [ ] b\n- [ ] c\n", [Nothing, Nothing]),
        ] {
            assert_eq!(needs_in(&Backlog::parse(text.to_owned())), expected, "{text}");
        }
    }

    #[test]
    fn a_new_item_is_never_swallowed_and_keeps_its_mark() {
        for end in ["</details>", "```\ncode", "~~~", "<!-- note", "prose"] {
            let mut backlog = Backlog::parse(format!("- [x] old\n\n{end}"));
            backlog.add(&format!("{} (gated: keys)", "long ".repeat(100)));
            assert_eq!(needs_in(&backlog), [Needs::Everything], "{end}");
        }
    }
}
