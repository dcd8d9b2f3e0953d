//! YAML read as text, lists and keys, each with its line.
//!
//! A scalar is always the text that was typed. Tags, anchors and folded lines would change a
//! command without a word, so they are refused; with no aliases, nothing can expand either.

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, Span};

use super::Fault;

const MAX_DEPTH: usize = 8;
const MAX_NODES: usize = 500_000;
const QUOTE_IT: &str =
    "put the value in single quotes, or write `|` after the key and the text indented below it";

#[derive(Debug)]
pub(super) struct Node {
    pub(crate) line: usize,
    pub(crate) value: Value,
}

#[derive(Debug)]
pub(super) enum Value {
    /// Nothing was written.
    Empty,
    Text {
        text: String,
        plain: bool,
    },
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

/// Reads `text`, which has `lines_before` lines of its file above it.
pub(super) fn parse(text: &str, lines_before: usize) -> Result<Option<Node>, Fault> {
    // The lists and maps that are open, each with its line and its items so far.
    let mut open: Vec<(usize, Vec<Node>)> = Vec::new();
    let mut root = None;
    for (count, event) in Parser::new_from_str(text).enumerate() {
        let (event, span) = event.map_err(|error| {
            let line = error.marker().line().min(text.lines().count());
            Fault::new(lines_before + line, format!("the front matter is not valid YAML: {}", error.info()))
                .hint(format!(
                    "indent with spaces; if a value holds `: ` or begins with punctuation, {QUOTE_IT}"
                ))
        })?;
        let line = lines_before + span.start.line();
        if event.tag().is_some() {
            let line = lines_before + span.tag_start.unwrap_or(span.start).line();
            return Err(
                Fault::new(line, "YAML takes a leading `!` for a tag, and would drop it").hint(QUOTE_IT)
            );
        } else if event.anchor_id().is_some() || event.is_alias() {
            return Err(Fault::new(line, "YAML takes a leading `&` or `*` for an anchor").hint(QUOTE_IT));
        } else if open.len() > MAX_DEPTH || count > MAX_NODES {
            return Err(Fault::new(line, "the front matter is too deep or too long")
                .hint("a value is text or a list"));
        }
        let node = match event {
            Event::Scalar { value, style, .. } => {
                Node { line, value: scalar(&value, style, span, text, line)? }
            }
            Event::SequenceStart { .. } | Event::MappingStart { .. } => {
                open.push((line, Vec::new()));
                continue;
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let (line, items) = open.pop().unwrap_or_default();
                if matches!(event, Event::SequenceEnd { .. }) {
                    Node { line, value: Value::List(items) }
                } else {
                    let mut items = items.into_iter();
                    Node {
                        line,
                        value: Value::Map(std::iter::from_fn(|| items.next().zip(items.next())).collect()),
                    }
                }
            }
            _ => continue,
        };
        match open.last_mut() {
            Some((_, items)) => items.push(node),
            None if root.is_none() => root = Some(node),
            None => {
                return Err(
                    Fault::new(node.line, "the front matter holds a second document").hint("join the two")
                );
            }
        }
    }
    Ok(root)
}

fn scalar(value: &str, style: ScalarStyle, span: Span, source: &str, line: usize) -> Result<Value, Fault> {
    let typed = span.slice(source).unwrap_or_default().trim();
    let plain = matches!(style, ScalarStyle::Plain { .. });
    if matches!(style, ScalarStyle::Plain { implicit: true, .. }) {
        Ok(Value::Empty)
    } else if typed.contains('\n') && !matches!(style, ScalarStyle::Literal { .. }) {
        Err(Fault::new(line, "YAML would join the lines of this value into one").hint(
            "for several commands, write `|` after the key and indent them below it; for several paths, write a list",
        ))
    } else if value.contains('\0') {
        Err(Fault::new(line, "a value holds a NUL character")
            .hint("in single quotes, a backslash is only a backslash"))
    } else {
        Ok(Value::Text { text: value.to_owned(), plain })
    }
}
