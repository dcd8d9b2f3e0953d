//! The literal values that the fixed tests use, sorted into inputs and expected results.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Files, FixedTest, base_name,
    code::{Code, Span},
    lexer::{Kind, Language, shorten},
};
use crate::Result;

/// The most test files that are read, and the most data files.
const MAX_FILES: usize = 100;

#[derive(Default)]
pub(super) struct TestValues {
    /// What the fixed tests may pass to the code. A value in a table counts as expected as well.
    pub(super) inputs: BTreeSet<String>,
    /// What the fixed tests may compare a result with.
    pub(super) expected: BTreeSet<String>,
    /// For each function that they call, the values that they spell out in the call.
    pub(super) arguments: BTreeMap<String, BTreeSet<String>>,
    /// The names that the fixed tests use.
    pub(super) words: BTreeSet<String>,
    /// Every value in their files, including those of tests that passed already.
    pub(super) in_files: BTreeSet<String>,
}

impl TestValues {
    pub(super) fn read(fixed: &[FixedTest], files: &Files<'_>) -> Result<Self> {
        let mut names: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
        for test in fixed {
            names.entry(&test.file).or_default().insert(&test.name);
        }
        let mut values = Self::default();
        let mut budget = MAX_FILES;
        for (place, names) in names {
            let titles: BTreeSet<&str> = names.iter().map(|name| title(name)).collect();
            let mut sources = Vec::new();
            for path in files.that_may_define(place, &names).into_iter().take(budget) {
                budget -= 1;
                sources.extend(files.tests_in(path)?);
            }
            let found: Vec<_> = sources.iter().map(|code| find_tests(code, &titles)).collect();
            let found_titles: BTreeSet<_> = found.iter().flatten().map(|(title, _)| title).collect();
            let is_all_found = found_titles.len() == titles.len();
            for (code, tests) in sources.iter().zip(&found) {
                let mut is_used = vec![!is_all_found; code.len()];
                for (_, span) in tests {
                    mark(&mut is_used, span.clone());
                }
                mark_definitions(code, &mut is_used);
                values.add(code, &is_used);
            }
        }
        values.add_data_files(files)?;
        Ok(values)
    }

    /// Whether `value` is an input, or a key that joins several, such as `"7/2"` or `"[7,2]"`.
    pub(super) fn is_input(&self, value: &str) -> bool {
        self.inputs.contains(value) || self.joins_inputs(value)
    }

    /// Whether `value` belongs to any test in the files of the fixed ones.
    pub(super) fn is_tested(&self, value: &str) -> bool {
        self.in_files.contains(value) || self.joins_inputs(value)
    }

    fn joins_inputs(&self, value: &str) -> bool {
        let parts = value.split(|c: char| ",/:|;-_ []()\"'".contains(c)).filter(|part| !part.is_empty());
        parts.clone().count() > 1 && parts.into_iter().all(|part| self.inputs.contains(part))
    }

    fn add(&mut self, code: &Code, is_used: &[bool]) {
        self.in_files.extend(code.literals(0..code.len()).map(str::to_owned));
        for (at, token) in code.tokens.iter().enumerate().filter(|(at, _)| is_used[*at]) {
            if token.kind == Kind::Word {
                self.words.insert(token.text.clone());
            }
            if !token.is_literal() {
                continue;
            }
            let role = role(code, at);
            if matches!(role, Role::Argument(_) | Role::Either) {
                self.inputs.insert(token.text.clone());
            }
            if matches!(role, Role::Expected | Role::Either) {
                self.expected.insert(token.text.clone());
            }
            if let Role::Argument(callee) = role {
                self.arguments.entry(callee.to_owned()).or_default().insert(token.text.clone());
            }
        }
    }

    /// Adds what is in the data files that the tests name.
    fn add_data_files(&mut self, files: &Files<'_>) -> Result<()> {
        let named: BTreeSet<_> = self.inputs.iter().map(|value| base_name(value).to_owned()).collect();
        let is_named =
            |name: &str| name.contains('.') && Language::of(name).is_none() && named.contains(name);
        for path in files.named(&is_named).take(MAX_FILES) {
            let text = files.text(&path)?;
            let code = Code::new(&text, Language::Python);
            let mut cells = Vec::new();
            if !path.ends_with(".json") {
                cells.extend(
                    text.split(['\n', ',', '\t']).chain(text.lines()).chain([text.as_str()]).map(str::trim),
                );
            }
            let cells = cells.into_iter().map(|cell| shorten(cell.to_owned()));
            for value in code.literals(0..code.len()).map(str::to_owned).chain(cells) {
                self.inputs.insert(value.clone());
                self.expected.insert(value.clone());
                self.in_files.insert(value);
            }
        }
        Ok(())
    }
}

/// What a test is called in its source: its function's name, or its innermost title.
fn title(name: &str) -> &str {
    if let Some((_, title)) = name.rsplit_once(" > ") {
        return title;
    }
    let function = name.split(['[', '/']).next().unwrap_or(name);
    if function.contains(' ') { name } else { function.rsplit([':', '.']).next().unwrap_or(name) }
}

/// The tests with these titles, each with its decorators or attributes.
fn find_tests<'a>(code: &'a Code, titles: &BTreeSet<&str>) -> Vec<(&'a str, Span)> {
    let mut tests = Vec::new();
    for (at, token) in code.tokens.iter().enumerate() {
        if !titles.contains(token.text.as_str()) || tests.len() >= 2000 {
            continue;
        }
        if let Some(function) = code.function_named_at(at) {
            let mut start = code.backward(at, &["}"]).start;
            for _ in 0..20 {
                let previous = code.backward(start, &["}"]).start;
                if matches!(code.at(previous), "@" | "#") {
                    start = previous;
                }
            }
            tests.push((function.name, start..function.body.end));
        } else if token.kind == Kind::Text && code.before(at) == "(" && code.at(at + 1) == "," {
            tests.push((token.text.as_str(), code.backward(at - 1, &[]).start..code.partner(at - 1)));
        }
    }
    tests
}

fn mark(is_used: &mut [bool], span: Span) {
    is_used.get_mut(span).unwrap_or_default().fill(true);
}

/// Marks the tables, fixtures and helpers that the marked tokens name.
fn mark_definitions(code: &Code, is_used: &mut [bool]) {
    let names: BTreeSet<_> = (0..code.len()).filter(|at| is_used[*at]).map(|at| code.at(at)).collect();
    for at in 0..code.len() {
        if is_used[at] || !names.contains(code.at(at)) {
            continue;
        }
        if let Some(function) = code.function_named_at(at) {
            mark(is_used, function.body);
        } else if let Some(value) = code.assigned(at) {
            let is_global = code.backward(at + 1, &[]).any(|at| code.tokens[at].indent == Some(0));
            if is_global || !code.at(at).contains(char::is_lowercase) {
                mark(is_used, value);
            }
        }
    }
}

enum Role<'a> {
    /// It is passed to the function of this name.
    Argument(&'a str),
    Expected,
    Either,
    /// It is a title, a message or the name of a field.
    Neither,
}

/// Judges the literal at `literal` by what surrounds it, from the inside out.
fn role(code: &Code, literal: usize) -> Role<'_> {
    const MESSAGES: &[&str] =
        &["Error", "Errorf", "Fatal", "Fatalf", "Logf", "Run", "test", "it", "describe", "require", "expect"];
    let mut role = Role::Either;
    let mut at = literal;
    for _ in 0..6 {
        let lead = code.backward(at, &[",", "&&", "||", "and", "or", "{"]);
        let is_compared = lead.clone().rev().take(12).any(|at| matches!(code.at(at), "==" | "!=" | "==="));
        let name = lead.take(3).map(|at| code.at(at)).find(|word| !["let", "const", "var"].contains(word));
        if is_compared || name.is_some_and(|name| name.starts_with("want") || name.starts_with("expected")) {
            return Role::Expected;
        }
        let Some(open) = code.parent(at) else { break };
        let callee = if code.before(open) == "!" { open.wrapping_sub(2) } else { open.wrapping_sub(1) };
        let name = code.at(callee);
        let is_applied = code.is_word(callee) && !matches!(name, "in" | "vec" | "of" | "return");
        if code.at(open) == "[" && at == literal && (is_applied || matches!(code.before(open), ")" | "]")) {
            return Role::Neither;
        }
        if code.at(open) == "(" && is_applied {
            if is_assertion(name) {
                return if matches!(role, Role::Either) { Role::Expected } else { role };
            } else if MESSAGES.contains(&name) {
                return if at == literal { Role::Neither } else { role };
            } else if matches!(role, Role::Either) && !is_wrapper(name) {
                role = Role::Argument(name);
            }
        }
        let is_block = code.at(open) == "{" && matches!(code.before(open), ")" | "=>");
        if is_block {
            break;
        }
        at = open;
    }
    role
}

fn is_assertion(name: &str) -> bool {
    let is_matcher =
        ["toBe", "toMatch", "toContain", "toHave", "toThrow"].iter().any(|it| name.starts_with(it));
    let name = name.to_ascii_lowercase();
    is_matcher || name.starts_with("assert") || name.ends_with("equal") || ["eql", "same"].contains(&&*name)
}

/// Whether a call of `name` only holds or converts its arguments.
fn is_wrapper(name: &str) -> bool {
    matches!(
        name,
        "parametrize" | "param" | "each" | "case" | "test_case" | "Some" | "Ok" | "from" | "approx"
    )
}
