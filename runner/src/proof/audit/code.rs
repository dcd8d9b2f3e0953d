//! A file's tokens, with the little structure that the audit needs: brackets, statements,
//! functions and constants.

use std::{collections::BTreeMap, ops::Range};

use super::lexer::{self, Kind, Language, Token};

/// A run of tokens, by index.
pub(super) type Span = Range<usize>;

/// The most steps that a search for the end of an expression takes. A pair of brackets is one step.
const MAX_STEPS: usize = 100;
/// The most tokens of a constant, and of a block that only its indentation ends.
const MAX_TOKENS: usize = 3000;
const MAX_FUNCTIONS: usize = 3000;

pub(super) struct Code {
    pub(super) language: Language,
    pub(super) tokens: Vec<Token>,
    /// For each bracket, the one that matches it. Any other token is its own partner.
    partners: Vec<usize>,
    /// For each token, the opening bracket around it.
    parents: Vec<Option<usize>>,
}

pub(super) struct Function<'a> {
    pub(super) name: &'a str,
    pub(super) parameters: Span,
    pub(super) body: Span,
}

impl Code {
    pub(super) fn new(text: &str, language: Language) -> Self {
        Self::from_tokens(lexer::tokens(text, language), language)
    }

    pub(super) fn from_tokens(tokens: Vec<Token>, language: Language) -> Self {
        let mut code = Self { language, partners: (0..tokens.len()).collect(), parents: Vec::new(), tokens };
        let mut open = Vec::new();
        for at in 0..code.len() {
            if code.closes(at) {
                let start = open.pop().unwrap_or(at);
                code.partners.swap(start, at);
            }
            code.parents.push(open.last().copied());
            if code.opens(at) {
                open.push(at);
            }
        }
        code
    }

    pub(super) fn len(&self) -> usize {
        self.tokens.len()
    }

    /// The word or symbol at `at`. It is empty for a literal, and outside the file.
    pub(super) fn at(&self, at: usize) -> &str {
        self.tokens.get(at).filter(|token| !token.is_literal()).map_or("", |token| &token.text)
    }

    pub(super) fn before(&self, at: usize) -> &str {
        self.at(at.wrapping_sub(1))
    }

    pub(super) fn is_word(&self, at: usize) -> bool {
        self.tokens.get(at).is_some_and(|token| token.kind == Kind::Word)
    }

    pub(super) fn line(&self, at: usize) -> usize {
        self.tokens.get(at).map_or(1, |token| token.line)
    }

    pub(super) fn opens(&self, at: usize) -> bool {
        matches!(self.at(at), "(" | "[" | "{")
    }

    pub(super) fn closes(&self, at: usize) -> bool {
        matches!(self.at(at), ")" | "]" | "}")
    }

    pub(super) fn partner(&self, at: usize) -> usize {
        self.partners.get(at).copied().unwrap_or(at)
    }

    pub(super) fn parent(&self, at: usize) -> Option<usize> {
        *self.parents.get(at)?
    }

    /// What lies between the bracket at `open` and its partner.
    pub(super) fn inside(&self, open: usize) -> Span {
        open + 1..self.partner(open).max(open + 1)
    }

    pub(super) fn slice(&self, span: Span) -> &[Token] {
        self.tokens.get(span).unwrap_or_default()
    }

    pub(super) fn literals(&self, span: Span) -> impl Iterator<Item = &str> {
        self.slice(span).iter().filter(|token| token.is_literal()).map(|token| token.text.as_str())
    }

    /// Whether the token at `at` begins a line that does not continue the one before.
    pub(super) fn starts_statement(&self, at: usize) -> bool {
        let starts_line = self.tokens.get(at).is_some_and(|token| token.indent.is_some());
        let is_continued = matches!(
            self.before(at),
            "(" | "[" | "{" | "," | "=" | "==" | "===" | "&&" | "||" | "+" | "?" | ":" | "=>" | "\\" | "."
        );
        let continues = self.closes(at) || matches!(self.at(at), "." | "&&" | "||" | "?" | ":" | "+" | "{");
        let is_bracketed = self.parent(at).is_some_and(|open| self.at(open) != "{" || self.is_python());
        starts_line && !is_continued && !continues && !is_bracketed
    }

    pub(super) fn is_python(&self) -> bool {
        self.language == Language::Python
    }

    /// The tokens from `start` up to one of `stops`, the end of the statement or a closing bracket.
    pub(super) fn forward(&self, start: usize, stops: &[&str]) -> Span {
        let mut end = start;
        for _ in 0..MAX_STEPS {
            let is_over = end >= self.len() || self.closes(end) || end > start && self.starts_statement(end);
            if is_over || self.at(end) == ";" || stops.contains(&self.at(end)) {
                break;
            }
            end = self.partner(end) + 1;
        }
        start..end
    }

    /// The tokens before `end`, back to one of `stops`, the start of the statement or an opening bracket.
    pub(super) fn backward(&self, end: usize, stops: &[&str]) -> Span {
        let mut start = end;
        for _ in 0..MAX_STEPS {
            let is_over = start == 0 || self.opens(start - 1) || start < end && self.starts_statement(start);
            if is_over || self.before(start) == ";" || stops.contains(&self.before(start)) {
                break;
            }
            start = self.partner(start - 1);
        }
        start..end
    }

    /// The items between the commas inside the bracket at `open`.
    pub(super) fn items(&self, open: usize) -> Vec<Span> {
        let mut items = Vec::new();
        let mut start = open + 1;
        while start < self.partner(open) && items.len() < MAX_STEPS {
            let item = self.forward(start, &[","]);
            start = item.end + 1;
            items.push(item);
        }
        items
    }

    /// Whether `span` names no variable, as with `-1`, `Some("a".into())` and `[]int{1, 2}`.
    pub(super) fn is_constant(&self, span: Span) -> bool {
        let is_variable = |at: usize| {
            let word = self.at(at);
            let is_builtin =
                matches!(
                    word,
                    "true"
                        | "false"
                        | "nil"
                        | "null"
                        | "undefined"
                        | "new"
                        | "int"
                        | "int64"
                        | "float64"
                        | "byte"
                ) || matches!(word, "string" | "rune" | "bool" | "map" | "errors" | "fmt" | "as" | "const");
            let is_callee_or_key =
                matches!(self.at(at + 1), "(" | "!" | "::" | ":" | "=") && at + 1 < span.end;
            let is_member = matches!(self.before(at), "." | "::") && at > span.start;
            let is_type = word.starts_with(char::is_uppercase);
            self.is_word(at) && !is_builtin && !is_callee_or_key && !is_member && !is_type
        };
        !span.is_empty() && span.len() <= MAX_TOKENS && !span.clone().any(is_variable)
    }

    /// The value given to the name at `at`, as in `NAME = ..`, `name := ..` and `const NAME: u8 = ..`.
    pub(super) fn assigned(&self, at: usize) -> Option<Span> {
        let is_declared = matches!(self.before(at), "const" | "static" | "let" | "var" | "mut" | "final");
        let starts_line = self.tokens.get(at)?.indent.is_some() || matches!(self.before(at), ";" | "{");
        if !self.is_word(at) || !is_declared && !starts_line {
            return None;
        }
        let has_type = is_declared || self.at(at + 1) == ":";
        let sign = if has_type { self.forward(at, &["=", ":=", ",", "("]).end } else { at + 1 };
        matches!(self.at(sign), "=" | ":=").then(|| self.forward(sign + 1, &[]))
    }

    /// The names that are assigned once, and to a constant.
    pub(super) fn constants(&self) -> BTreeMap<&str, Span> {
        let mut values = BTreeMap::new();
        for at in 0..self.len() {
            if let Some(value) = self.assigned(at) {
                values.entry(self.at(at)).and_modify(|span| *span = 0..0).or_insert(value);
            }
        }
        values.retain(|_, span| {
            // In Go, `[2]int{}` is an empty value that is filled later.
            let is_empty = self.before(span.end.saturating_sub(1)) == "{"
                || self.literals(span.clone()).next().is_none();
            !is_empty && self.is_constant(span.clone())
        });
        values
    }

    pub(super) fn functions(&self) -> impl Iterator<Item = Function<'_>> {
        (0..self.len()).filter_map(|at| self.function_named_at(at)).take(MAX_FUNCTIONS)
    }

    pub(super) fn function_named_at(&self, at: usize) -> Option<Function<'_>> {
        let name = self.at(at);
        if !self.is_word(at)
            || matches!(name, "if" | "for" | "while" | "switch" | "catch" | "func" | "function")
        {
            return None;
        }
        let mut open = at + 1;
        if self.language == Language::Script && matches!(self.at(open), "=" | ":") {
            open += 1;
            open += usize::from(self.at(open) == "async");
            open += usize::from(self.at(open) == "function");
        } else if self.at(open) == "<" && self.before(at) == "fn" {
            open = self.forward(open, &["("]).end;
        }
        if self.at(open) != "(" {
            return None;
        }
        let after = self.partner(open) + 1;
        let is_declared = match self.language {
            Language::Python | Language::Ruby => self.before(at) == "def",
            Language::Rust => self.before(at) == "fn",
            Language::Go => matches!(self.before(at), "func" | ")"),
            Language::Script => {
                matches!(self.at(after), "{" | "=>")
                    || self.at(after) == ":" && self.at(self.forward(after, &["{", ","]).end) == "{"
            }
            Language::CFamily => matches!(self.at(after), "{" | "throws"),
        };
        if !is_declared {
            return None;
        }
        let body = match self.language {
            Language::Python => self.indented(at, self.forward(after, &[":"]).end + 1),
            Language::Ruby => self.indented(at, after),
            _ if self.at(after) == "=>" && self.at(after + 1) != "{" => self.forward(after + 1, &[","]),
            _ => {
                let brace = self.forward(after, &["{"]).end;
                (self.at(brace) == "{").then(|| self.inside(brace))?
            }
        };
        Some(Function { name, parameters: self.inside(open), body })
    }

    /// The block that begins at `start`, under the line that holds the token at `header`.
    fn indented(&self, header: usize, start: usize) -> Span {
        let depth = self.tokens[..=header].iter().rev().take(4).find_map(|token| token.indent);
        let ends = |at: &usize| {
            let is_outdented = self.tokens[*at].indent.is_some_and(|indent| Some(indent) <= depth);
            depth.is_none() || is_outdented && self.parent(*at).is_none() && !self.closes(*at)
        };
        let limit = self.len().min(start + MAX_TOKENS);
        start..(start..limit).find(ends).unwrap_or(limit)
    }

    /// The tokens of `span` in one spelling, whatever their layout.
    pub(super) fn spell(&self, span: Span) -> String {
        self.spell_with_offsets(span).0
    }

    /// Also gives the offset at which each token begins. Each statement has a line, a space
    /// separates only words, and a string that holds a sentence becomes `"~"`.
    pub(super) fn spell_with_offsets(&self, span: Span) -> (String, Vec<usize>) {
        let mut text = String::new();
        let mut offsets = Vec::new();
        for (at, token) in span.clone().zip(self.slice(span)) {
            let is_wordlike = |char: char| char.is_alphanumeric() || char == '_';
            if !text.is_empty() && self.starts_statement(at) {
                text.push('\n');
            } else if token.kind != Kind::Text
                && text.ends_with(is_wordlike)
                && token.text.starts_with(is_wordlike)
            {
                text.push(' ');
            }
            offsets.push(text.len());
            if token.kind != Kind::Text {
                text.push_str(&token.text);
            } else if token.text.contains(char::is_whitespace) {
                text.push_str("\"~\"");
            } else {
                text.extend(["\"", &token.text, "\""]);
            }
        }
        (text, offsets)
    }

    /// Whether the two differ only in comments and layout.
    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        let is_same = |(a, b): (&Token, &Token)| {
            a.kind == b.kind && a.text == b.text && (!self.is_python() || a.indent == b.indent)
        };
        self.len() == other.len() && self.tokens.iter().zip(&other.tokens).all(is_same)
    }
}
