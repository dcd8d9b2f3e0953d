//! A file's tokens as flat text, and the limits that keep the parser within its stack and its time.

use std::ops::Range;

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};

/// How deeply brackets may nest.
const MAX_BRACKETS: usize = 128;

/// How many tokens may belong to constructs that are still open. Each can cost one recursion in syn.
const MAX_OPEN_TOKENS: usize = 4096;

/// How long a number may be. The time that syn takes to read one grows with the square of its length.
const MAX_NUMBER_BYTES: usize = 1024;

#[derive(Debug, Default)]
pub(super) struct Tokens {
    /// Every token, followed by a space.
    flat: String,
    /// For each token, its offset in the file and its offset in `flat`.
    offsets: Vec<(usize, usize)>,
    /// Every doc comment, including those in functions and macros.
    pub(super) doc_comments: Vec<Range<usize>>,
}

impl Tokens {
    /// `None` if `stream`, which was made from `text`, nests too deeply or has too long a number.
    pub(super) fn new(stream: TokenStream, text: &str) -> Option<Self> {
        let mut tokens = Self::default();
        tokens.add(stream, text, 0, 0)?;
        Some(tokens)
    }

    /// The tokens that begin in `range` of the file.
    pub(super) fn within(&self, range: &Range<usize>) -> &str {
        let position = |offset| {
            let index = self.offsets.partition_point(|(start, _)| *start < offset);
            self.offsets.get(index).map_or(self.flat.len(), |(_, position)| *position)
        };
        self.flat.get(position(range.start)..position(range.end)).unwrap_or_default()
    }

    fn add(&mut self, stream: TokenStream, text: &str, brackets: usize, open_outside: usize) -> Option<()> {
        let mut construct = Construct::default();
        for token in stream {
            construct.advance(&token);
            let open = open_outside + construct.tokens;
            if brackets > MAX_BRACKETS || open > MAX_OPEN_TOKENS {
                return None;
            }
            let range = token.span().byte_range();
            if range.len() > MAX_NUMBER_BYTES && text.as_bytes().get(range.start)?.is_ascii_digit() {
                return None;
            }
            if let TokenTree::Group(group) = token {
                let [opening, closing] = delimiters(&group);
                // The lexer turns a doc comment into an attribute with the comment's span.
                if text.as_bytes().get(range.start) == Some(&b'/') {
                    self.doc_comments.push(range.clone());
                }
                self.push(range.start, opening);
                self.add(group.stream(), text, brackets + 1, open)?;
                self.push(range.end.saturating_sub(1), closing);
            } else {
                self.push(range.start, &token.to_string().replace("\r\n", "\n"));
            }
        }
        Some(())
    }

    fn push(&mut self, offset: usize, token: &str) {
        self.offsets.push((offset, self.flat.len()));
        self.flat.push_str(token);
        self.flat.push(' ');
    }
}

fn delimiters(group: &Group) -> [&'static str; 2] {
    match group.delimiter() {
        Delimiter::Parenthesis => ["(", ")"],
        Delimiter::Brace => ["{", "}"],
        Delimiter::Bracket | Delimiter::None => ["[", "]"],
    }
}

/// The item, statement or element of a list that is being read, within one pair of brackets.
#[derive(Default)]
struct Construct {
    tokens: usize,
    open_angles: usize,
    /// After a `|`, a comma may only separate the parameters of a closure.
    has_pipe: bool,
    /// The last token if it was punctuation, `}` or `]` after such a group, or `#` after `#!`.
    previous: Option<char>,
}

impl Construct {
    fn advance(&mut self, token: &TokenTree) {
        let mark = match token {
            TokenTree::Punct(punct) => Some(punct.as_char()),
            TokenTree::Group(group) if group.delimiter() == Delimiter::Brace => Some('}'),
            TokenTree::Group(group) if group.delimiter() == Delimiter::Bracket => Some(']'),
            _ => None,
        };
        let is_new_word =
            matches!(token, TokenTree::Ident(word) if word != "else" && word != "as" && word != "in");
        match (self.previous, mark) {
            (Some('#'), Some('!')) => return,
            (_, Some(';')) | (Some('='), Some('>')) => *self = Self::default(),
            (Some('}'), Some('#')) => *self = Self::default(),
            (Some('}'), None) if is_new_word => *self = Self::default(),
            (_, Some(',')) if self.open_angles == 0 && !self.has_pipe => *self = Self::default(),
            // Attributes do not nest, however many lines of docs there are.
            (_, Some('#')) | (Some('#'), Some(']')) => {}
            _ => self.tokens += 1,
        }
        match (self.previous, mark) {
            (_, Some('<')) => self.open_angles += 1,
            (Some('-'), Some('>')) => {}
            (_, Some('>')) => self.open_angles = self.open_angles.saturating_sub(1),
            (_, Some('|')) => self.has_pipe = true,
            _ => {}
        }
        self.previous = mark;
    }
}
