//! Hides the comments and strings of Python, Go and JavaScript, so that patterns match only code.

use std::collections::BTreeMap;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Language {
    Python,
    Go,
    JavaScript,
}

/// ASCII text as long as `bytes`, in which a comment is spaces and a string is all `"`.
///
/// Any other byte that is not ASCII becomes `_`, as it can only be part of a name.
pub(super) fn mask(bytes: &[u8], language: Language) -> String {
    let mut masked = String::with_capacity(bytes.len());
    // Where the last byte of code ends. It is kept so that blanks need not be searched again.
    let mut code_end = 0;
    while masked.len() < bytes.len() {
        let rest = &bytes[masked.len()..];
        if let Some(length) = comment_length(rest, language, masked.is_empty()) {
            masked.extend(std::iter::repeat_n(' ', length));
            continue;
        }
        match literal_length(rest, language, &masked[..code_end]) {
            Some(length) => masked.extend(std::iter::repeat_n('"', length)),
            None if rest[0].is_ascii() => masked.push(char::from(rest[0])),
            None => masked.push('_'),
        }
        if !rest[0].is_ascii_whitespace() {
            code_end = masked.len();
        }
    }
    masked
}

/// For each opening bracket of masked text, the offset of its partner. `None` if they do not pair up.
pub(super) fn bracket_pairs(masked: &str) -> Option<BTreeMap<usize, usize>> {
    let mut pairs = BTreeMap::new();
    let mut open = Vec::new();
    for (offset, byte) in masked.bytes().enumerate() {
        match byte {
            b'(' => open.push((offset, b')')),
            b'[' => open.push((offset, b']')),
            b'{' => open.push((offset, b'}')),
            b')' | b']' | b'}' => {
                let (start, _) = open.pop().filter(|(_, closing)| *closing == byte)?;
                pairs.insert(start, offset);
            }
            _ => {}
        }
    }
    open.is_empty().then_some(pairs)
}

fn comment_length(rest: &[u8], language: Language, is_first: bool) -> Option<usize> {
    let line = || rest.iter().position(|byte| matches!(byte, b'\n' | b'\r')).unwrap_or(rest.len());
    match (language, rest) {
        (Language::Python, [b'#', ..]) => Some(line()),
        (Language::Python, _) => None,
        (_, [b'#', b'!', ..]) if is_first => Some(line()),
        (_, [b'/', b'/', ..]) => Some(line()),
        (_, [b'/', b'*', inside @ ..]) => {
            Some(inside.windows(2).position(|pair| pair == b"*/").map_or(rest.len(), |end| end + 4))
        }
        _ => None,
    }
}

/// The length of the string or regular expression that begins `rest`, which follows the code `before`.
fn literal_length(rest: &[u8], language: Language, before: &str) -> Option<usize> {
    match (language, rest) {
        (Language::Python, [b'"', b'"', b'"', ..] | [b'\'', b'\'', b'\'', ..]) => {
            Some(quoted_length(rest, 3))
        }
        // An apostrophe in a word is the text of a JSX element.
        (Language::JavaScript, [b'\'', b's' | b't', b' ', ..])
            if before.ends_with(|last: char| last.is_ascii_alphabetic()) && !ends_with_keyword(before) =>
        {
            None
        }
        (_, [b'"' | b'\'', ..]) => Some(quoted_length(rest, 1)),
        (Language::Go, [b'`', inside @ ..]) => {
            Some(inside.iter().position(|byte| *byte == b'`').map_or(rest.len(), |end| end + 2))
        }
        (Language::JavaScript, [b'`', ..]) => Some(template_length(rest)),
        (Language::JavaScript, [b'/', next, ..]) if *next != b'>' && expects_value(before) => {
            Some(regex_length(rest))
        }
        _ => None,
    }
}

/// A string with single quotes that is not closed ends with its line.
fn quoted_length(rest: &[u8], quotes: usize) -> usize {
    let mut at = quotes;
    while at < rest.len() {
        match &rest[at..] {
            [b'\\', b'\r', b'\n', ..] => at += 3,
            [b'\\', ..] => at += 2,
            [b'\n', ..] if quotes == 1 => return at,
            tail if tail.starts_with(&rest[..quotes]) => return at + quotes,
            _ => at += 1,
        }
    }
    rest.len()
}

fn template_length(rest: &[u8]) -> usize {
    // What is open: a backtick for text, or a brace for code.
    let mut open = vec![b'`'];
    let mut at = 1;
    while let Some(&innermost) = open.last() {
        match (innermost, rest.get(at..).unwrap_or_default()) {
            (_, []) => return rest.len(),
            (_, [b'\\', ..]) => at += 1,
            (b'`', [b'`', ..]) | (b'{', [b'}', ..]) => drop(open.pop()),
            (b'`', [b'$', b'{', ..]) => {
                open.push(b'{');
                at += 1;
            }
            (b'{', [opening @ (b'`' | b'{'), ..]) => open.push(*opening),
            (b'{', tail @ [b'"' | b'\'', ..]) => at += quoted_length(tail, 1) - 1,
            _ => {}
        }
        at += 1;
    }
    at
}

fn regex_length(rest: &[u8]) -> usize {
    let mut in_class = false;
    let mut at = 1;
    while let Some(byte) = rest.get(at) {
        match byte {
            b'\\' => at += 1,
            b'[' => in_class = true,
            b']' => in_class = false,
            b'/' if !in_class => return at + 1,
            b'\n' => return at,
            _ => {}
        }
        at += 1;
    }
    rest.len()
}

/// Whether a slash after `before` begins a regular expression, and does not divide.
fn expects_value(before: &str) -> bool {
    before.is_empty()
        || before.ends_with(['(', ',', '=', ':', '[', '!', '&', '|', '?', '{', ';'])
        || before.ends_with("=>")
        || ends_with_keyword(before)
}

fn ends_with_keyword(before: &str) -> bool {
    let is_word = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
    let keywords = ["return", "case", "typeof", "in", "of", "from", "import", "throw", "await", "yield"];
    keywords.iter().any(|keyword| before.strip_suffix(keyword).is_some_and(|rest| !rest.ends_with(is_word)))
}
