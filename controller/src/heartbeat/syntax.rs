//! The text of a `loops.yaml`, read line by line.
//!
//! The format only looks like YAML. A value is the rest of its line, so `run: echo a: b`,
//! `run: [ -e x ] && y` and `schedule: * * * * *` are all text. A YAML parser would refuse them.

use std::collections::BTreeMap;

const KEYS: [&str; 3] = ["run", "schedule", "cwd"];
const USUAL_CONCURRENCY: usize = 8;

/// Something to say about a line.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Remark {
    pub(super) line: usize,
    pub(super) text: String,
}

/// What stops the reading, and its fix.
pub(super) type Fault = (Remark, &'static str);

#[derive(Debug)]
pub(super) struct Written {
    pub(super) name: String,
    pub(super) line: usize,
    /// Each value with its line.
    pub(super) values: BTreeMap<&'static str, (usize, String)>,
}

#[derive(Debug)]
pub(super) struct Document {
    /// Each has a `run`.
    pub(super) entries: Vec<Written>,
    pub(super) max_concurrent: usize,
    pub(super) warnings: Vec<Remark>,
}

pub(super) fn parse(text: &str) -> Result<Document, Fault> {
    let mut document = Document { entries: vec![], max_concurrent: USUAL_CONCURRENCY, warnings: vec![] };
    let (mut has_loops, mut in_loops, mut name_depth) = (false, false, None);
    let mut lines = text.lines().zip(1..).peekable();
    while let Some((raw, line)) = lines.next() {
        let (indent, content) = (depth(raw), uncommented(raw.trim()));
        let fault = |text: String, hint| Err((Remark { line, text }, hint));
        let (key, value) = content.split_once(':').map_or((content, ""), |(k, v)| (k.trim(), v.trim()));
        let key = unquoted(key);
        if content.is_empty() || (indent == 0 && matches!(content, "---" | "...")) {
            continue;
        }
        if indent == 0 {
            (in_loops, name_depth) = (key == "loops", None);
            has_loops |= in_loops;
            match (key.as_str(), unquoted(value).parse()) {
                ("loops", _) if matches!(value, "" | "{}") => {}
                ("loops", _) => return fault("`loops:` has a value on its line".into(), SHAPE),
                ("max_concurrent", Ok(most @ 1..)) => document.max_concurrent = most,
                ("max_concurrent", _) => {
                    return fault(format!("`max_concurrent` is {value:?}"), "give a whole number, from 1");
                }
                _ => {
                    document.warn(line, format!("{key:?} is ignored: it is not `loops` or `max_concurrent`"))
                }
            }
        } else if !in_loops {
            // It belongs to a key that is ignored.
        } else if let Some(entry) = document.entries.last_mut()
            && name_depth.is_some_and(|name| indent > name)
        {
            if !content.contains(':') {
                let hint = "for a command of several lines, write `run: |` and indent them below it";
                return fault(format!("entry {:?} has a line that is not `key: value`", entry.name), hint);
            }
            let Some(key) = KEYS.into_iter().find(|known| *known == key) else {
                let hint = "an entry's keys are `run`, `schedule` and `cwd`";
                return fault(format!("entry {:?} has an unknown key: {key:?}", entry.name), hint);
            };
            let value = if matches!(value, "|" | "|-" | "|+" | ">" | ">-" | ">+") {
                let is_inside = |(raw, _): &(&str, usize)| raw.trim().is_empty() || depth(raw) > indent;
                let below = std::iter::from_fn(|| lines.next_if(is_inside)).map(|(raw, _)| raw);
                block(&below.collect::<Vec<_>>(), value.starts_with('>'))
            } else {
                unquoted(value)
            };
            if value.contains('\0') {
                return fault(format!("`{key}` holds a NUL character"), "remove the `\\u0000`");
            }
            if let Some((first, _)) = entry.values.insert(key, (line, value)) {
                document.warn(line, format!("this `{key}` replaces the one on line {first}"));
            }
        } else {
            let name = content.strip_suffix(':').map(|name| unquoted(name.trim()));
            let Some(name) = name.filter(|name| !name.is_empty() && !name.contains('\0')) else {
                let tab = if raw.starts_with('\t') { " (its tab counts as two spaces)" } else { "" };
                return fault(format!("expected an entry's name and a colon, alone on the line{tab}"), SHAPE);
            };
            name_depth = Some(indent);
            if let Some(at) = document.entries.iter().position(|entry| entry.name == name) {
                let first = document.entries.remove(at).line;
                document.warn(line, format!("this {name:?} replaces the one on line {first}"));
            }
            document.entries.push(Written { name, line, values: BTreeMap::new() });
        }
    }
    if !has_loops {
        return Err((Remark { line: 1, text: "there is no `loops:` map".into() }, SHAPE));
    }
    let has_run = |entry: &Written| entry.values.get("run").is_some_and(|(_, run)| !run.trim().is_empty());
    match document.entries.iter().find(|entry| !has_run(entry)) {
        Some(Written { name, line, .. }) => {
            Err((Remark { line: *line, text: format!("entry {name:?} is missing a `run` command") }, SHAPE))
        }
        None => Ok(document),
    }
}

pub(super) const SHAPE: &str =
    "write `loops:`, then `NAME:` indented below it, then `run: COMMAND` indented below that";

impl Document {
    fn warn(&mut self, line: usize, text: String) {
        self.warnings.push(Remark { line, text });
    }
}

/// A tab counts as one level, which is two spaces.
fn depth(line: &str) -> usize {
    line.chars().take_while(|c| c.is_whitespace()).map(|c| if c == '\t' { 2 } else { 1 }).sum()
}

/// A comment begins at a `#` that begins a word, outside quotes.
fn uncommented(line: &str) -> &str {
    let (mut quote, mut chars) = (None, line.char_indices());
    while let Some((at, c)) = chars.next() {
        match (quote, c) {
            (None, '#') if at == 0 || line[..at].ends_with([' ', '\t']) => return line[..at].trim_end(),
            (None, '"' | '\'') => quote = Some(c),
            (Some('"'), '\\') => _ = chars.next(),
            (Some(open), _) if open == c => quote = None,
            _ => {}
        }
    }
    line
}

/// Drops one pair of quotes. Escapes count only in a value that is a JSON string.
fn unquoted(value: &str) -> String {
    let inside = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    serde_json::from_str(value).unwrap_or_else(|_| inside('"').or(inside('\'')).unwrap_or(value).to_owned())
}

/// The lines below a `|` or, if they are to be `folded` into paragraphs, a `>`.
fn block(lines: &[&str], folded: bool) -> String {
    let margin_of = |line: &str| line.len() - line.trim_start_matches([' ', '\t']).len();
    let margin = lines.iter().filter(|line| !line.trim().is_empty()).map(|line| margin_of(line)).min();
    let lines = lines.iter().map(|line| &line[margin.unwrap_or(0).min(margin_of(line))..]);
    let text = lines.collect::<Vec<_>>().join("\n");
    match folded {
        true => text.trim().split("\n\n").map(|part| part.replace('\n', " ")).collect::<Vec<_>>().join("\n"),
        false => text.trim().to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(value: &str) -> String {
        let document = parse(&format!("loops:\n  a:\n    run: {value}\n    cwd: x\n")).unwrap();
        assert_eq!(document.entries[0].values["cwd"].1, "x");
        document.entries[0].values["run"].1.clone()
    }

    #[test]
    fn a_bare_value_is_the_rest_of_its_line() {
        let values =
            ["echo a: b", "true", "007", "[ -e x ] && y", "! false", "{ a; }", "\"$A\" b", "a#b 'c #d'"];
        for value in values {
            assert_eq!(run(value), value);
            assert_eq!(run(&format!("{value}  # why")), value);
        }
    }

    #[test]
    fn quotes_are_dropped_and_blocks_are_read() {
        for (written, meant) in [
            (r#""say \"a # b\"\tc" # why"#, "say \"a # b\"\tc"),
            (r#""grep '\d' "x"""#, r#"grep '\d' "x""#),
            (r"'a\n'", r"a\n"),
            ("\"", "\""),
            ("|\n      if a; then # b: c\n        d\n\n      fi", "if a; then # b: c\n  d\n\nfi"),
            (">-\n      a\n      b\n\n      c", "a b\nc"),
        ] {
            assert_eq!(run(written), meant);
        }
    }

    #[test]
    fn any_indentation_will_do_and_what_is_ignored_or_replaced_is_said() {
        let text =
            "---\nowner:\n  run: no\nloops:\n\ta:\n\t\trun: 1\n\t\"b:c\":\n\t\trun:2\n\ta:\n\t\trun: 3\n";
        for text in [text.to_owned(), text.replace('\t', "    ")] {
            let document = parse(&text).unwrap();
            let found: Vec<_> = document.entries.iter().map(|e| (&*e.name, &*e.values["run"].1)).collect();
            assert_eq!((found, document.max_concurrent), (vec![("b:c", "2"), ("a", "3")], 8));
            assert_eq!(document.warnings.iter().map(|warning| warning.line).collect::<Vec<_>>(), [2, 9]);
        }
        assert_eq!(parse("loops: {}\nmax_concurrent: 3 # cores").unwrap().max_concurrent, 3);
    }

    #[test]
    fn a_fault_names_its_line() {
        for (text, line, says) in [
            ("", 1, "no `loops:`"),
            ("loops: [a]", 1, "has a value"),
            ("max_concurrent: 0\nloops:", 1, "max_concurrent"),
            ("loops:\n  a: make", 2, "entry's name"),
            ("loops:\n  a:\n\trun: make", 3, "its tab"),
            ("loops:\n  a:\n    run: ' '", 2, "missing a `run`"),
            ("loops:\n  a:\n    run: x\n    timeout: 1m", 4, "unknown key"),
            ("loops:\n  a:\n    run: rm -r build\n      /old", 4, "not `key: value`"),
            ("loops:\n  a:\n    run: \"a\\u0000\"", 3, "NUL"),
        ] {
            let (remark, _) = parse(text).unwrap_err();
            assert!(remark.line == line && remark.text.contains(says), "{text:?}: {remark:?}");
        }
    }
}
