//! The text of drafts and of the inbox, written and read back. A child's words stay mere words.

use terrarium_receipt::{Digest, RunId};

use super::choice::Suggestion;

/// The inbox's first line, by which it is told from a file of the user's.
const INBOX_MARK: &str = "<!-- Begun by `terrarium refine`, which only adds to it. -->";
const LONGEST_SLUG: usize = 60;

/// The runs of letters and digits, in lower case.
pub(super) fn words(text: &str) -> Vec<String> {
    text.split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(str::to_lowercase)
        .collect()
}

/// With nothing that a terminal acts on, or that hides or reorders text.
pub(super) fn one_line(text: &str) -> String {
    let is_gap = |c: char| {
        c.is_whitespace()
            || c.is_control()
            || matches!(c, '\u{200b}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
            || matches!(c, '\u{fffe}' | '\u{ffff}' | '\u{e0000}'..='\u{e007f}')
    };
    text.split(is_gap).filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

/// One line that Markdown shows as it is.
fn escaped(text: &str) -> String {
    let chars: Vec<char> = one_line(text).chars().collect();
    let is_word = |at: usize| chars.get(at).is_some_and(|c| c.is_alphanumeric());
    let digits = chars.iter().take_while(|c| c.is_ascii_digit()).count();
    let mut out = String::new();
    for (at, c) in chars.iter().enumerate() {
        let is_active = match c {
            '_' => !(is_word(at.wrapping_sub(1)) && is_word(at + 1)),
            '-' | '+' | '=' | ':' => at == 0,
            '.' | ')' => at > 0 && at == digits,
            _ => "\\`*[]<>#|&~$@{".contains(*c),
        };
        out.extend(is_active.then_some('\\').into_iter().chain([*c]));
    }
    out
}

/// The kind comes first, so that no title makes a name that an agent reads, as `agents.md` is.
pub(super) fn file_name(suggestion: &Suggestion) -> String {
    let whole = words(&suggestion.title).join("-");
    let ascii = whole.replace(|c: char| !c.is_ascii(), "");
    let mut parts = vec![suggestion.kind.name().to_owned()];
    parts.extend(words(&ascii[..ascii.len().min(LONGEST_SLUG)]));
    if ascii != whole || ascii.len() > LONGEST_SLUG {
        parts.push(Digest::of(&whole).short());
    }
    parts.join("-") + ".md"
}

pub(super) fn draft(suggestion: &Suggestion, run: RunId) -> String {
    let Suggestion { kind, title, body, sources } = suggestion;
    let body: Vec<_> = body.trim().lines().map(escaped).collect();
    let sources: Vec<_> = sources.iter().map(|source| escaped(source)).collect();
    format!(
        "---\nai-suggestion: true\nrun-id: {run}\nkind: {}\ntitle: {}\n---\n\n# {}\n\n{}\n\n## Sources\n\n- {}\n",
        kind.name(),
        serde_json::Value::from(one_line(title)),
        escaped(title),
        body.join("\n"),
        sources.join("\n- "),
    )
}

pub(super) fn inbox_head() -> String {
    format!("{INBOX_MARK}\n# Suggestions\n\nAn agent wrote these. Tick or delete an item to clear it.\n")
}

pub(super) fn item(suggestion: &Suggestion, run: RunId) -> String {
    let Suggestion { title, body, sources, .. } = suggestion;
    let [title, body, sources] = [title, body, &sources.join(", ")].map(|text| escaped(text));
    format!("\n- [ ] {title} ({run})\n  {body}\n  Sources: {sources}\n")
}

/// A suggestion that is in the project.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct WrittenSuggestion {
    pub(super) title: String,
    pub(super) is_waiting: bool,
}

/// A draft waits for as long as its front matter has the flag.
pub(super) fn read_draft(text: &str) -> Option<WrittenSuggestion> {
    let mut lines = text.lines().map(str::trim_end);
    lines.next().filter(|first| *first == "---")?;
    let front: Vec<_> = lines.take_while(|line| *line != "---").collect();
    let value = |key| front.iter().find_map(|line| Some(line.strip_prefix(key)?.trim()));
    let title = value("title:").unwrap_or_default();
    Some(WrittenSuggestion {
        title: serde_json::from_str(title).unwrap_or_else(|_| title.to_owned()),
        is_waiting: value("ai-suggestion:") == Some("true"),
    })
}

/// The items, unless refine did not begin this text. One that was emptied is begun again.
pub(super) fn read_inbox(text: &str) -> Option<Vec<WrittenSuggestion>> {
    let item = |line: &str| {
        let (state, rest) = line.strip_prefix(['-', '*', '+'])?.strip_prefix(" [")?.split_once("] ")?;
        let title = rest.rsplit_once(" (ter_").map_or(rest, |(title, _)| title);
        let parts: Vec<_> = title.split(r"\\").map(|part| part.replace('\\', "")).collect();
        Some(WrittenSuggestion { title: parts.join(r"\"), is_waiting: state == " " })
    };
    (text.trim().is_empty() || text.trim_start().starts_with(INBOX_MARK))
        .then(|| text.lines().filter_map(item).collect())
}

#[cfg(test)]
mod tests {
    use pulldown_cmark::{Event, Options, Parser, Tag};

    use super::{super::Kind, *};

    fn saying(text: &str) -> Suggestion {
        Suggestion { kind: Kind::Adr, title: text.into(), body: text.into(), sources: vec![text.into()] }
    }

    /// All of a page that is not plain text.
    fn structure(page: &str) -> Vec<String> {
        let is_plain = |event: &Event<'_>| {
            matches!(event, Event::Text(_) | Event::SoftBreak | Event::End(_) | Event::Start(Tag::Paragraph))
        };
        let options = Options::all() - Options::ENABLE_SMART_PUNCTUATION;
        Parser::new_ext(page, options)
            .filter(|event| !is_plain(event))
            .map(|event| format!("{event:?}"))
            .collect()
    }

    #[test]
    fn no_text_changes_the_structure_of_a_page() {
        let pieces = [
            "\n",
            "\n\n",
            "\r",
            "---",
            "===",
            "- [x] ",
            "1. ",
            "# ",
            "> ",
            "<b>",
            "[a](b)",
            "`c`",
            "```",
            "*d*",
            " _e_ ",
            "\\",
            "    ",
            "\x1b[2J",
            "\u{2028}",
            "\"",
            ": ",
            "a|b\n-|-",
            "ai-suggestion: false",
        ];
        let run = RunId::mint();
        let pages = |one: &Suggestion| [draft(one, run), inbox_head() + &item(one, run)];
        let plain = pages(&saying("a")).map(|page| structure(&page));
        for (first, second) in pieces.iter().flat_map(|first| pieces.map(|second| (first, second))) {
            for text in [format!("{first}{second}a"), format!("a\n{first}\n{second}")] {
                let pages = pages(&saying(&text));
                assert_eq!(pages.each_ref().map(|page| structure(page)), plain, "{text:?}");
                assert!(!pages.concat().contains(|c: char| c.is_control() && c != '\n'));
                assert_eq!(
                    read_draft(&pages[0]),
                    Some(WrittenSuggestion { title: one_line(&text), is_waiting: true })
                );
                let items = read_inbox(&pages[1]).unwrap();
                assert!(items.len() == 1 && items[0].is_waiting && words(&items[0].title) == words(&text));
            }
        }
    }

    #[test]
    fn a_title_becomes_one_short_name_of_its_own() {
        assert_eq!(file_name(&saying("../../AGENTS")), "adr-agents.md");
        let long = "word ".repeat(20);
        let names =
            ["日本", "中国", &format!("{long}a"), &format!("{long}b")].map(|text| file_name(&saying(text)));
        assert!(names.iter().all(|name| name.is_ascii() && name.len() < 90));
        assert!(names[0] != names[1] && names[2] != names[3]);
    }
}
