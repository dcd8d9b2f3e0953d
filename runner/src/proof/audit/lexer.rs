//! Splits source into tokens. It knows just enough of each language to drop comments and to tell
//! literals from code, and it accepts any text.

use terrarium_receipt::Digest;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Language {
    Python,
    Rust,
    Go,
    /// JavaScript and TypeScript.
    Script,
    Ruby,
    /// C, Java and the languages that look like them.
    CFamily,
}

impl Language {
    pub(super) fn of(path: &str) -> Option<Self> {
        Some(match path.rsplit_once('.')?.1 {
            "py" => Self::Python,
            "rs" => Self::Rust,
            "go" => Self::Go,
            "js" | "cjs" | "mjs" | "jsx" | "ts" | "cts" | "mts" | "tsx" => Self::Script,
            "rb" => Self::Ruby,
            "c" | "h" | "cc" | "cpp" | "hpp" | "java" | "kt" | "cs" => Self::CFamily,
            _ => return None,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Word,
    Number,
    Text,
    Symbol,
}

#[derive(Clone, Debug)]
pub(super) struct Token {
    pub(super) kind: Kind,
    /// A number is spelled in plain decimal, and a string has no quotes.
    pub(super) text: String,
    pub(super) line: usize,
    /// The token's column, if it is the first of its line.
    pub(super) indent: Option<usize>,
}

impl Token {
    pub(super) fn is_literal(&self) -> bool {
        matches!(self.kind, Kind::Number | Kind::Text)
    }
}

const OPERATORS: &[&str] = &[
    "===", "!==", "..=", "==", "!=", "<=", ">=", "=>", "->", "&&", "||", "::", ":=", "+=", "-=", "++", "?.",
    "??", "..",
];

pub(super) fn tokens(text: &str, language: Language) -> Vec<Token> {
    let mut tokens: Vec<Token> = Vec::new();
    let mut rest = text;
    let mut line = 1;
    let mut indent = Some(0);
    while let Some(first) = rest.chars().next() {
        let mut length = first.len_utf8();
        if first == '\n' {
            indent = Some(0);
        } else if first.is_whitespace() {
            indent = indent.map(|column| column + 1);
        } else if let Some(comment) = comment_length(rest, language) {
            length = comment;
        } else {
            let previous = tokens.last();
            let (kind, text, used) = next_token(rest, previous, language);
            length = used.max(length);
            let is_docstring = language == Language::Python
                && kind == Kind::Text
                && indent.is_some()
                && (rest[..length].ends_with("\"\"\"") || rest[..length].ends_with("'''"))
                && previous.is_none_or(|token| !["(", "[", ",", "\\", "+"].contains(&token.text.as_str()));
            if !is_docstring {
                tokens.push(Token { kind, text: shorten(text), line, indent });
            }
            indent = None;
        }
        line += rest[..length].matches('\n').count();
        rest = &rest[length..];
    }
    tokens
}

/// Replaces the end of a long value with a digest, so that copies of it cost little.
pub(super) fn shorten(value: String) -> String {
    if value.len() <= 300 {
        return value;
    }
    format!("{}{}", &value[..value.floor_char_boundary(200)], Digest::of(&value))
}

fn comment_length(rest: &str, language: Language) -> Option<usize> {
    let uses_hash = matches!(language, Language::Python | Language::Ruby);
    let opener = if uses_hash { "#" } else { "//" };
    // Go's directives look like comments, but they change the build.
    if rest.starts_with(opener) && !rest.starts_with("//go:") {
        Some(rest.find('\n').unwrap_or(rest.len()))
    } else if !uses_hash && rest.starts_with("/*") {
        Some(rest[2..].find("*/").map_or(rest.len(), |end| end + 4))
    } else {
        None
    }
}

/// The token that `rest` begins with, and its length in bytes.
fn next_token(rest: &str, previous: Option<&Token>, language: Language) -> (Kind, String, usize) {
    if let Some((text, length)) = string(rest, language) {
        return (Kind::Text, text, length);
    }
    let follows_value = previous.is_some_and(|token| match token.kind {
        Kind::Symbol => [")", "]", "}"].contains(&token.text.as_str()),
        _ => !["return", "case", "in", "else", "if", "and", "or"].contains(&token.text.as_str()),
    });
    if language == Language::Script
        && !follows_value
        && let Some(length) = regex_length(rest)
    {
        let pattern = rest[1..length - 1].trim_start_matches('^').trim_end_matches('$');
        return (Kind::Text, pattern.replace('\\', ""), length);
    }
    let unsigned = if follows_value { rest } else { rest.strip_prefix('-').unwrap_or(rest) };
    if unsigned.starts_with(|c: char| c.is_ascii_digit()) {
        let sign = &rest[..rest.len() - unsigned.len()];
        let mut length = word_length(unsigned);
        let fraction = unsigned[length..].strip_prefix('.').unwrap_or_default();
        if fraction.starts_with(|c: char| c.is_ascii_digit()) {
            length += 1 + word_length(fraction);
        }
        return (Kind::Number, format!("{sign}{}", decimal(&unsigned[..length])), sign.len() + length);
    }
    let length = word_length(rest);
    if length > 0 {
        return (Kind::Word, rest[..length].to_owned(), length);
    }
    let operator = OPERATORS.iter().find(|operator| rest.starts_with(**operator));
    let length = operator.map_or_else(|| rest.ceil_char_boundary(1), |operator| operator.len());
    (Kind::Symbol, rest[..length].to_owned(), length)
}

fn word_length(rest: &str) -> usize {
    rest.find(|c: char| !c.is_alphanumeric() && c != '_' && c != '$').unwrap_or(rest.len())
}

/// Gives `2_000u32`, `0x7d0` and `2e3` the one spelling `2000`.
fn decimal(number: &str) -> String {
    let number = number.replace('_', "").to_ascii_lowercase();
    let digits = number.split(['u', 'i', 'n', 'l']).next().unwrap_or_default();
    for (prefix, radix) in [("0x", 16), ("0o", 8), ("0b", 2), ("", 10)] {
        if let Some(Ok(value)) = digits.strip_prefix(prefix).map(|it| u128::from_str_radix(it, radix)) {
            return value.to_string();
        }
    }
    let float = digits.split('f').next().unwrap_or_default();
    float.parse::<f64>().map_or_else(|_| number.clone(), |value| value.to_string())
}

/// The content and the length of the string that `rest` begins with, if it begins with one.
fn string(rest: &str, language: Language) -> Option<(String, usize)> {
    let letters = match language {
        Language::Python => "rbfuRBFU",
        Language::Rust => "rb",
        _ => "",
    };
    let (prefix, quoted) = rest.split_at(rest.chars().take(2).take_while(|c| letters.contains(*c)).count());
    if language == Language::Rust && prefix.contains('r') {
        let hashes = quoted.bytes().take(8).take_while(|byte| *byte == b'#').count();
        let body = quoted[hashes..].strip_prefix('"')?;
        let close = format!("\"{}", &quoted[..hashes]);
        let end = body.find(&close).unwrap_or(body.len());
        return Some((body[..end].to_owned(), rest.len().min(rest.len() - body.len() + end + close.len())));
    }
    let quotes: &[&str] = match language {
        Language::Python => &["\"\"\"", "'''", "\"", "'"],
        _ => &["\"", "'", "`"],
    };
    let quote = *quotes.iter().find(|quote| quoted.starts_with(**quote))?;
    let body = &quoted[quote.len()..];
    let is_lifetime = !body.starts_with('\\') && body.chars().nth(1) != Some('\'');
    if language == Language::Rust && quote == "'" && is_lifetime {
        return None;
    }
    let spans_lines = quote.len() == 3 || quote == "`" || language == Language::Rust;
    let has_escapes = !(language == Language::Go && quote == "`");
    let start = rest.len() - body.len();
    let mut content = String::new();
    let mut chars = body.char_indices();
    while let Some((at, char)) = chars.next() {
        if body[at..].starts_with(quote) {
            return Some((content, start + at + quote.len()));
        } else if char == '\n' && !spans_lines {
            return Some((content, start + at));
        } else if char == '\\' && has_escapes {
            content.extend(chars.next().map(|(_, escaped)| match escaped {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                other => other,
            }));
        } else {
            content.push(char);
        }
    }
    Some((content, rest.len()))
}

/// The length of the JavaScript regular expression that `rest` begins with, without its flags.
fn regex_length(rest: &str) -> Option<usize> {
    let mut bytes = rest.strip_prefix('/')?.bytes().enumerate().take(400);
    let mut in_class = false;
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'\n' => return None,
            b'\\' => _ = bytes.next(),
            b'[' => in_class = true,
            b']' => in_class = false,
            b'/' if !in_class => return Some(at + 2),
            _ => {}
        }
    }
    None
}
