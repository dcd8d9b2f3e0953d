//! Keeping a child's words mere text: they must not steer a terminal, or a CI job that logs them.

use std::fmt::Write;

/// A longer line is passed on in pieces, so that output with no newline takes no memory.
const LONGEST_LINE: usize = 16 << 10;

/// Characters that a terminal acts on, or that reorder the text around them.
fn is_active(c: char) -> bool {
    (c.is_control() && c != '\t')
        || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{2028}' | '\u{2029}')
}

/// `text` on one line. Colours are dropped, and every other control character is spelt out.
pub(crate) fn line(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(at) = rest.find(is_active) {
        out.push_str(&rest[..at]);
        rest = &rest[at..];
        let colour = rest.strip_prefix("\x1b[").and_then(|codes| {
            codes.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';').strip_prefix(['m', 'K'])
        });
        // `tput sgr0` begins with this.
        rest = colour.or_else(|| rest.strip_prefix("\x1b(B")).unwrap_or_else(|| {
            let mut chars = rest.chars();
            out.extend(chars.next().into_iter().flat_map(char::escape_default));
            chars.as_str()
        });
    }
    out.push_str(rest);
    // GitHub obeys `::name` at the start of a line; it and Azure obey `##[` and `##vso[` anywhere.
    if out.trim_start().starts_with("::") {
        out = out.replacen("::", ":\\:", 1);
    }
    if out.contains("##") {
        out =
            out.replace("##[", "##\\[").replace("##vso[", "##vso\\[").replace("##teamcity[", "##teamcity\\[");
    }
    out
}

/// `text` with its line ends kept, and each line made harmless.
pub(crate) fn lines(text: &str) -> String {
    text.split('\n').map(line).collect::<Vec<_>>().join("\n")
}

/// The first `most` characters of `text` on one line.
pub(crate) fn clipped(text: &str, most: usize) -> String {
    let text = line(text);
    match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}

/// A Markdown code span, the one place where a forge makes no link, mention or emoji. Nothing in it can end it.
pub(crate) fn code_span(words: &str, most: usize) -> String {
    let words = clipped(words, most);
    match words.split(|c| c != '`').map(str::len).max().unwrap_or(0) {
        _ if words.trim().is_empty() => String::new(),
        0 => format!("`{words}`"),
        longest => format!("{0} {words} {0}", "`".repeat(longest + 1)),
    }
}

/// A [`code_span`] that cannot end a table's cell either.
pub(crate) fn code_cell(words: &str) -> String {
    code_span(&words.replace('|', "¦").replace('`', "'"), 600)
}

/// The same JSON, with what is harmful in a log written as escapes. All of that is inside strings.
pub(crate) fn json(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        if (is_active(c) && c != '\n') || (c == '#' && out.ends_with('#')) {
            let _ = write!(out, "\\u{:04x}", c as u32);
        } else {
            out.push(c);
        }
    }
    out
}

/// Turns a stream of bytes into harmless lines.
#[derive(Default)]
pub(crate) struct Lines(Vec<u8>);

impl Lines {
    /// Gives the lines that `bytes` complete, each after `prefix` and with its newline.
    pub(crate) fn feed(&mut self, bytes: &[u8], prefix: &str) -> String {
        let mut out = String::new();
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.0.extend(piece);
            if piece.ends_with(b"\n") || self.0.len() >= LONGEST_LINE {
                out.push_str(&self.take(prefix));
                out.push('\n');
            }
        }
        out
    }

    /// Gives what is left of a last line, with no newline.
    pub(crate) fn take(&mut self, prefix: &str) -> String {
        let bytes = std::mem::take(&mut self.0);
        let text = String::from_utf8_lossy(&bytes);
        if text.is_empty() {
            String::new()
        } else {
            format!("{prefix}{}", line(text.trim_end_matches(['\n', '\r'])))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_a_terminal_or_a_ci_job_obeys_gets_through() {
        assert_eq!(line("\x1b[1;31mred\x1b[0m\tplain é"), "red\tplain é");
        assert_eq!(line("\x1b]0;title\x07\r\n\u{9b}\u{202e}"), "\\u{1b}]0;title\\u{7}\\r\\n\\u{9b}\\u{202e}");
        assert_eq!(line(" \x1b[m::error::x a::b ##[group]"), " :\\:error::x a::b ##\\[group]");
    }

    #[test]
    fn escaped_json_means_the_same() {
        let value = serde_json::json!({ "a": "###[error]\u{9b}\u{7f}\x1b\n" });
        let escaped = json(&value.to_string());
        assert!(!escaped.contains("##") && escaped.is_ascii() && !escaped.contains('\x7f'));
        assert_eq!(serde_json::from_str::<serde_json::Value>(&escaped).unwrap(), value);
    }

    #[test]
    fn lines_are_whole_however_they_arrive() {
        let mut lines = Lines::default();
        let fed: String = "é:\r\n::x\nend".as_bytes().chunks(1).map(|byte| lines.feed(byte, "> ")).collect();
        assert_eq!((fed.as_str(), lines.take("> ").as_str()), ("> é:\n> :\\:x\n", "> end"));
    }
}
