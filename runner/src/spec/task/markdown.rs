//! The parts of a task file: its front matter, its title, and a proof under a heading.
//!
//! Whatever looks like a setting or a proof, but is not where it would count, is refused.

use std::{borrow::Cow, ops::Range};

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TagEnd};

use super::{
    Fault,
    keys::{CONTRACT_KEYS, FrontMatter, TASK_KEYS},
};

/// Keys that make a run stricter. Outside the front matter they are refused anywhere in the prose.
const GUARDS: [&str; 4] = ["proof", "scope", "protect", "must_fail_first"];

/// Some of a file's lines.
#[derive(Clone, Copy, Default)]
pub(super) struct Part<'a> {
    pub(crate) text: &'a str,
    pub(crate) lines_before: usize,
}

impl<'a> Part<'a> {
    fn line_at(self, offset: usize) -> usize {
        self.lines_before + 1 + self.text.bytes().take(offset).filter(|byte| *byte == b'\n').count()
    }

    fn slice(self, range: Range<usize>) -> Self {
        let lines_before = self.line_at(range.start) - 1;
        Self { text: self.text.get(range).unwrap_or_default(), lines_before }
    }

    /// Each line without its newline, and where it is with it.
    fn lines(self) -> impl Iterator<Item = (&'a str, Range<usize>)> {
        self.text.split_inclusive('\n').scan(0, |end, line| {
            *end += line.len();
            Some((line.trim_end(), *end - line.len()..*end))
        })
    }
}

/// Drops the space that a copy from a terminal puts after every line, and that would break `\` and
/// `EOF` in a command. Space after only some lines may be meant, and stays.
pub(super) fn unpad(text: &str) -> Cow<'_, str> {
    let is_padded =
        |line: &str| line == "\n" || line.strip_suffix('\n').is_none_or(|line| line.ends_with([' ', '\t']));
    if text.split_inclusive('\n').all(is_padded) && text.contains(" \n") {
        text.lines().flat_map(|line| [line.trim_end(), "\n"]).collect()
    } else {
        text.into()
    }
}

/// Splits a file into its front matter, which may be empty, and its body.
pub(super) fn split(text: &str) -> Result<(Part<'_>, Part<'_>), Fault> {
    let file = Part { text, lines_before: 0 };
    let mut rest = text.trim_start();
    while let Some((_, after)) = rest.strip_prefix("<!--").and_then(|comment| comment.split_once("-->")) {
        rest = after.trim_start();
    }
    let rest = file.slice(text.len() - rest.len()..text.len());
    let mut lines = rest.lines();
    let Some(("---", open)) = lines.next() else { return Ok((Part::default(), file)) };
    let (_, close) = lines.find(|(line, _)| matches!(*line, "---" | "...")).ok_or_else(|| {
        Fault::new(rest.line_at(0), "the front matter that begins here is not closed")
            .hint("end it with a line of exactly `---`, not indented")
    })?;
    Ok((rest.slice(open.end..close.start), rest.slice(close.end..rest.text.len())))
}

/// What the body says.
#[derive(Default)]
pub(super) struct Outline {
    /// The first heading.
    pub(crate) title: Option<String>,
    /// The text of the block under `## Proof` or `## Stop gate`, and its line.
    pub(crate) proof: Option<(String, usize)>,
    /// The line of a `## Stop gate` that has no command, in a file that has no other proof.
    pub(crate) gate_in_prose: Option<usize>,
}

/// A code block or a closed comment: text that is not the task's own word.
struct Quoted<'a> {
    range: Range<usize>,
    /// The opening fence, if it has one.
    fence: Option<&'a str>,
    closed: bool,
    is_comment: bool,
}

fn is_proof_heading(text: &str) -> bool {
    let name = text.split('(').next().unwrap_or(text).to_lowercase();
    let words: Vec<_> = name.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty()).collect();
    matches!(words[..], ["proof" | "proofs" | "stopgate"] | ["stop", "gate"])
}

fn fenced(source: &str, range: Range<usize>, content_end: usize) -> Quoted<'_> {
    let block = source.get(range.clone()).unwrap_or_default().trim_start();
    let fence = block.get(..block.len() - block.trim_start_matches(['`', '~']).len()).unwrap_or_default();
    let after_opening = range.end - block.len() + fence.len();
    let closed = source.get(content_end.max(after_opening)..range.end).is_some_and(|end| end.contains(fence));
    Quoted { range, fence: Some(fence), closed, is_comment: false }
}

pub(super) fn outline(body: Part<'_>, keys: &FrontMatter) -> Result<Outline, Fault> {
    let mut outline = Outline::default();
    let (mut quoted, mut headings) = (Vec::new(), Vec::new());
    // The level of the proof heading that is in force, and where the first one is.
    let (mut section, mut first_section) = (None, None);
    let mut is_a_stop_gate = true;
    let (mut text, mut text_end, mut is_fenced) = (String::new(), 0, false);
    for (event, range) in Parser::new(body.text).into_offset_iter() {
        match event {
            Event::Start(Tag::Heading { .. }) => text.clear(),
            Event::Start(Tag::CodeBlock(kind)) => {
                text.clear();
                is_fenced = matches!(kind, CodeBlockKind::Fenced(_));
            }
            Event::Text(piece) | Event::Code(piece) => {
                text.push_str(&piece);
                text_end = range.end;
            }
            Event::SoftBreak => text.push(' '),
            Event::Start(Tag::HtmlBlock) => {
                let html = body.text.get(range.clone()).unwrap_or_default().trim();
                if html.starts_with("<!--") && html.contains("-->") {
                    quoted.push(Quoted { range, fence: None, closed: true, is_comment: true });
                }
            }
            Event::End(TagEnd::Heading(level)) => {
                section = section.filter(|open| level > *open);
                if is_proof_heading(&text) {
                    section = section.or(Some(level));
                    first_section.get_or_insert(range.start);
                    is_a_stop_gate &= text.to_lowercase().contains("gate");
                    headings.push(range);
                } else if outline.title.is_none() && !text.trim().is_empty() {
                    outline.title = Some(text.clone());
                }
            }
            Event::End(TagEnd::CodeBlock) => {
                let block = match is_fenced {
                    true => fenced(body.text, range, text_end),
                    false => Quoted { range, fence: None, closed: true, is_comment: false },
                };
                if section.is_some() {
                    let line = body.line_at(block.range.start);
                    let earlier = outline.proof.as_ref().map(|(_, line)| line).or(keys.lines.get("proof"));
                    check_proof_block(&block, line, earlier)?;
                    outline.proof = Some((text.trim_end().to_owned(), line));
                }
                quoted.push(block);
            }
            _ => {}
        }
    }
    refuse_stray_keys(body, &quoted, keys)?;
    refuse_hidden_headings(body, &quoted, &headings)?;
    if let Some(at) = first_section.filter(|_| outline.proof.is_none() && keys.proof.is_none()) {
        // A stop gate is often a list of conditions for a person, to which `--proof` can add a command.
        if !is_a_stop_gate {
            return Err(no_command(body.line_at(at)));
        }
        outline.gate_in_prose = Some(body.line_at(at));
    }
    Ok(outline)
}

pub(super) fn no_command(line: usize) -> Fault {
    Fault::new(line, "this section has no command that terrarium can run")
        .hint("put the command in a ``` block under the heading, or add `proof: COMMAND` to the front matter")
}

fn check_proof_block(block: &Quoted<'_>, line: usize, earlier: Option<&usize>) -> Result<(), Fault> {
    if let Some(earlier) = earlier {
        Err(Fault::new(line, format!("this block is a second proof; the first is on line {earlier}"))
            .hint("put all the commands in one place, and any other block under another heading"))
    } else if block.fence.is_none() {
        Err(Fault::new(line, "the proof is indented, not fenced")
            .hint("put a line of ``` above and below it"))
    } else if !block.closed {
        Err(Fault::new(line, "the proof's block is not closed")
            .hint("end it with the fence that it begins with"))
    } else {
        Ok(())
    }
}

/// The one of `sorted`, which do not overlap, that `line` is part of.
fn holder<'a, T>(sorted: &'a [T], range: impl Fn(&T) -> &Range<usize>, line: &Range<usize>) -> Option<&'a T> {
    let at = sorted.partition_point(|item| range(item).end <= line.start);
    sorted.get(at).filter(|item| range(item).start < line.end)
}

/// Refuses a proof heading that Markdown does not see: `##Proof`, or one after an open fence or tag.
fn refuse_hidden_headings(
    body: Part<'_>,
    quoted: &[Quoted<'_>],
    headings: &[Range<usize>],
) -> Result<(), Fault> {
    // A fence that lacks its end takes the proof's opening fence as content, or as its own end.
    let any_open = quoted.iter().any(|block| !block.closed);
    let mut suspect = None;
    for (line, range) in body.lines().map(|(line, range)| (line.trim_start(), range)) {
        let block = holder(quoted, |block| &block.range, &range);
        let is_heading = line.starts_with('#') && is_proof_heading(line);
        let hidden = match block.map(|block| (block.fence, block.range.start)) {
            None if is_heading && holder(headings, |range| range, &range).is_none() => range.start,
            Some((Some(_), _)) if is_heading && any_open => range.start,
            Some((None, _))
                if is_heading && line.starts_with("##") && !block.is_some_and(|block| block.is_comment) =>
            {
                range.start
            }
            Some((Some(_), start)) if is_heading => {
                suspect = Some((start, range.start));
                continue;
            }
            Some((Some(fence), start))
                if let Some((suspect_start, at)) = suspect
                    && suspect_start == start
                    && line.starts_with(fence)
                    && line.contains(char::is_alphabetic) =>
            {
                at
            }
            _ => continue,
        };
        return Err(Fault::new(
            body.line_at(hidden),
            "Markdown does not read this line as a heading, so its proof would be lost",
        )
        .hint("write `## Proof` after a blank line, and close any code block, comment or tag above it"));
    }
    Ok(())
}

fn is_rule_character(c: char) -> bool {
    "-+=_*.\u{2010}\u{2011}\u{2012}\u{2013}\u{2014}\u{2015}\u{2212}\u{200b}\u{feff}".contains(c)
}

/// The word before `:` or `=`, if the line begins like a setting.
fn key_of(line: &str) -> Option<&str> {
    // One dash begins an item of a list; more are a fence that lost its line break.
    let line = line.strip_prefix("--").map_or(line, |rest| rest.trim_start_matches('-')).trim_start();
    let key = line.split_once([':', '='])?.0.trim_end().trim_matches('"');
    (!key.is_empty() && key.chars().all(|c| c.is_ascii_alphabetic() || c == '_')).then_some(key)
}

/// Refuses settings outside the front matter, which would be read as prose.
fn refuse_stray_keys(body: Part<'_>, quoted: &[Quoted<'_>], keys: &FrontMatter) -> Result<(), Fault> {
    // `at_top`: no prose has come yet. `in_header`: none has come since the top or a rule.
    let (mut at_top, mut in_header, mut after_rule) = (true, true, false);
    for (line, range) in body.lines().map(|(line, range)| (line.trim_start(), range)) {
        let block = holder(quoted, |block| &block.range, &range);
        let is_comment = block.is_some_and(|block| block.is_comment);
        // A whole file pasted inside a code block, or its settings alone.
        let wraps = at_top
            && line.starts_with(['`', '~'])
            && matches!(
                line.trim_start_matches(['`', '~']),
                "" | "yaml" | "yml" | "toml" | "md" | "markdown"
            );
        let is_rule =
            line.chars().all(is_rule_character) || line.starts_with("---") && key_of(line).is_none();
        if line.is_empty() || is_comment || after_rule && at_top && line.starts_with('#') {
            continue;
        } else if block.is_some() && !at_top {
            in_header = false;
        } else if is_rule {
            (in_header, after_rule) = (true, true);
        } else if wraps {
            in_header = true;
        } else if let Some(key) = key_of(line) {
            let known = TASK_KEYS.contains(&key) || CONTRACT_KEYS.contains(&key);
            let lost_guard = GUARDS.contains(&key) && !keys.lines.contains_key(key);
            if lost_guard || known && in_header || at_top && after_rule && body.lines_before == 0 {
                return Err(Fault::new(body.line_at(range.start), format!("`{key}` is outside the front matter, where it would have no effect"))
                    .hint("put all settings at the top of the file, between two lines of exactly `---`; if this is prose, reword it"));
            }
            at_top &= block.is_some() || line.starts_with(char::is_lowercase);
        } else {
            (at_top, in_header) = (false, false);
        }
    }
    Ok(())
}
