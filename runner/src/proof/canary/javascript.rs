//! Plants in tests for node's runner, jest, vitest and mocha.

use std::{collections::BTreeMap, ops::Range};

use regex::Regex;

use super::{Assertion, Breaking, File, Planted, Seed, Target, assertions_in_use, contains};
use crate::proof::mask::{Language, bracket_pairs, mask};

/// What may follow `expect(..)` to compare with a value.
const MATCHERS: &[&str] = &[
    "toBe",
    "toEqual",
    "toStrictEqual",
    "toBeCloseTo",
    "to.equal",
    "to.eql",
    "to.deep.equal",
    "to.be.equal",
];

/// TypeScript refuses to compare two different literals.
const FALSEHOOD: &str = "Number(LOW) === HIGH";

/// The functions of `assert`, with arguments that make them fail.
const FUNCTIONS: &[(&str, &str)] = &[
    ("strictEqual", "LOW, HIGH"),
    ("equal", "LOW, HIGH"),
    ("deepStrictEqual", "LOW, HIGH"),
    ("deepEqual", "LOW, HIGH"),
    ("ok", FALSEHOOD),
    ("isTrue", FALSEHOOD),
];

/// The most names that are taken from a file's imports.
const MAX_IMPORTED_NAMES: usize = 32;

/// What comes before a name that is not a property.
const NOT_A_PROPERTY: &str = r"(?:^|[^.\w$])";

/// A file, with what is needed to search it.
struct Script<'a> {
    bytes: &'a [u8],
    masked: String,
    /// Empty if the brackets do not pair up, as with some JSX.
    pairs: BTreeMap<usize, usize>,
    /// The masked text that is in no block.
    top_level: String,
}

pub(super) fn plant(mut file: File, target: &Target, seed: &Seed) -> Option<Planted> {
    if !file.has_extension(&["js", "cjs", "mjs", "jsx", "ts", "cts", "mts", "tsx"]) {
        return None;
    }
    let bytes = file.bytes.clone();
    let script = Script::new(&bytes);
    // A compiler's CommonJS calls the function through a name of its own making.
    let is_commonjs = contains(&script.masked, r"\brequire\s*\(")
        && !contains(&script.masked, r"(?m)^\s*(?:import|export)\s");
    let required = (target.runner == "node" && is_commonjs).then(|| ";require('node:test').test".to_owned());
    let mut function = script.test_function().or(required)?;
    // Once a test has `only`, these runners skip the rest.
    if contains(&script.masked, r"\b(?:describe|suite|context|it|test)\.only\b") {
        function.push_str(".only");
    }
    let body = script.find_body(&target.name);
    let body_text = body.clone().map_or("", |body| &script.masked[body]);
    let fallback = seed.fill("if (Number(LOW) !== HIGH) throw new Error('expected HIGH');");
    let assertions = assertions_in_use(script.assertions(seed), body_text, &script.masked, fallback.clone());

    let test = |(number, assertion): (usize, &String)| {
        let title = quote(&(target.name.replace(" > ", " ") + &seed.suffix(number)));
        let parameter = if uses_context(assertion) { "t" } else { "" };
        format!("{function}({title}, ({parameter}) => {{\n  {assertion}\n}});\n")
    };
    file.append(&assertions.iter().enumerate().map(test).collect::<Vec<_>>().join("\n"));
    let body = body.filter(|_| seed.may_break());
    if let Some(body) = &body {
        let has_context = body_text.contains("t.assert.");
        let assertion = assertions.iter().find(|assertion| has_context || !uses_context(assertion));
        let indent = file.indent_at(body.start);
        let failure = assertion.unwrap_or(&fallback);
        if seed.breaking == Breaking::AtItsEnd && script.is_decided_at_its_end(body, &target.runner) {
            file.insert(body.end, format!("\n{indent}  ;{failure}\n{indent}"));
        } else {
            file.insert(body.start, format!("\n{indent}  {failure}"));
        }
    }
    file.finish(body.is_some())
}

/// Whether `assertion` needs the argument that node's runner passes to a test.
fn uses_context(assertion: &str) -> bool {
    assertion.starts_with("t.assert.")
}

/// A string literal in ASCII, which suits a file in any encoding.
fn quote(title: &str) -> String {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ b' '..=b'~') if !matches!(byte, b'\'' | b'\\') => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    format!("'{}'", title.encode_utf16().map(escape).collect::<String>())
}

/// The value of a string literal, unless it is computed or has an unusual escape.
fn unquote(literal: &[u8]) -> Option<String> {
    let [quote @ (b'\'' | b'"' | b'`'), inside @ .., _] = literal else { return None };
    let inside = str::from_utf8(inside).ok()?;
    if *quote == b'`' && inside.contains("${") {
        return None;
    }
    let mut value = String::new();
    let mut letters = inside.chars();
    while let Some(letter) = letters.next() {
        value.push(if letter == '\\' { letters.next().filter(char::is_ascii_punctuation)? } else { letter });
    }
    Some(value)
}

impl<'a> Script<'a> {
    fn new(bytes: &'a [u8]) -> Self {
        let masked = mask(bytes, Language::JavaScript);
        let pairs = bracket_pairs(&masked).unwrap_or_default();
        let mut top_level = String::new();
        let mut done = 0;
        for (&open, &close) in &pairs {
            let is_block = masked.as_bytes()[open] == b'{' && masked[..open].trim_end().ends_with([')', '>']);
            if open >= done && is_block {
                top_level.push_str(&masked[done..open]);
                done = close;
            }
        }
        top_level.push_str(&masked[done..]);
        Self { bytes, masked, pairs, top_level }
    }

    /// The function with which this file declares tests.
    fn test_function(&self) -> Option<String> {
        let mut candidates = Vec::from(["it", "test", "specify"].map(String::from));
        for (imported, local) in self.imports("node:test") {
            match imported.as_str() {
                "default" => candidates.extend([format!("{local}.it"), format!("{local}.test"), local]),
                "it" | "test" => candidates.push(local),
                _ => {}
            }
        }
        candidates.into_iter().find(|name| {
            let escaped = regex::escape(name);
            let call = format!(r#"{NOT_A_PROPERTY}{escaped}(?:\s*\(\s*"|\.(?:only|each|for|concurrent)\b)"#);
            contains(&self.masked, &call) && self.is_global(name)
        })
    }

    /// Whether `name` can be used at the end of the file, as it is not declared only within some block.
    fn is_global(&self, name: &str) -> bool {
        let name = regex::escape(name);
        let declaration = format!(r"\b(?:const|let|var|function)\s+(?:\{{[^{{}}]*\b)?{name}\b");
        !contains(&self.masked, &declaration) || contains(&self.top_level, &declaration)
    }

    /// What the file imports from the modules that match `module`, as pairs of imported and local names.
    fn imports(&self, module: &str) -> Vec<(String, String)> {
        let names = r"([\w$]+\s*,\s*\{[^{}]*\}|\{[^{}]*\}|[\w$]+)";
        let source = r#"\s*(?:from|=\s*require\s*\()\s*("+)"#;
        let statement = Regex::new(&format!(r"\b(?:import|const|let|var)\s*(?:\*\s*as\s+)?{names}{source}"));
        let (Ok(statement), Ok(module)) = (statement, Regex::new(&format!("^(?:{module})$"))) else {
            return Vec::new();
        };
        let mut imports = Vec::new();
        for found in statement.captures_iter(&self.masked) {
            let source = found.get(2).and_then(|source| unquote(&self.bytes[source.range()]));
            if !source.is_some_and(|source| module.is_match(&source)) {
                continue;
            }
            let (default, named) = found[1].split_once('{').unwrap_or((&found[1], ""));
            let default = default.trim_matches([' ', ',', '\t', '\r', '\n']);
            if !default.is_empty() {
                imports.push(("default".to_owned(), default.to_owned()));
            }
            for entry in named.split([',', '}']) {
                let words: Vec<_> = entry.split(':').flat_map(str::split_whitespace).collect();
                if let (Some(imported), Some(local)) = (words.first(), words.last()) {
                    imports.push(((*imported).to_owned(), (*local).to_owned()));
                }
            }
        }
        imports.truncate(MAX_IMPORTED_NAMES);
        imports
    }

    /// The assertions that this file could be using.
    fn assertions(&self, seed: &Seed) -> Vec<Assertion> {
        let mut known = Vec::new();
        if contains(&self.masked, &format!(r"{NOT_A_PROPERTY}expect\s*\(")) && self.is_global("expect") {
            for matcher in MATCHERS {
                let usage = format!(r"\)\s*\.{}\(", regex::escape(matcher));
                known.extend(Assertion::new(&usage, seed.fill(&format!("expect(LOW).{matcher}(HIGH);"))));
            }
        }
        known.extend(Assertion::new(r"\.should\.equal\(", seed.fill("Number(LOW).should.equal(HIGH);")));

        let mut objects = vec!["assert".to_owned(), "t.assert".to_owned()];
        let mut calls = Vec::new();
        for (imported, local) in self.imports("(?:node:)?assert(?:/strict)?") {
            match FUNCTIONS.iter().find(|(function, _)| *function == imported) {
                Some((_, arguments)) => calls.push((local, *arguments)),
                None if matches!(&*imported, "default" | "strict") && !objects.contains(&local) => {
                    objects.push(local)
                }
                None => {}
            }
        }
        calls.retain(|(name, _)| self.is_global(name));
        for object in objects.into_iter().filter(|object| self.is_global(object)) {
            calls.extend(
                FUNCTIONS.iter().map(|(function, arguments)| (format!("{object}.{function}"), *arguments)),
            );
            calls.push((object, FALSEHOOD));
        }
        for (callee, arguments) in calls.into_iter().filter(|(callee, _)| self.masked.contains(callee)) {
            let usage = format!(r"{NOT_A_PROPERTY}{}\(", regex::escape(&callee));
            known.extend(Assertion::new(&usage, format!("{callee}({});", seed.fill(arguments))));
        }
        known
    }

    /// The body of the one test whose titles, joined, are `name`.
    ///
    /// It must lie directly in the callbacks of its suites, and not in a loop, condition or helper.
    fn find_body(&self, name: &str) -> Option<Range<usize>> {
        let function = r"(describe|suite|context|it|test|specify|t\.test)(?:\.only|\.concurrent)?";
        let call = Regex::new(&format!(r#"{NOT_A_PROPERTY}{function}\s*(\()\s*("+)\s*,\s*"#)).ok()?;
        let parameters = r"(?:\([^()]*\)|[\w$]+)\s*(?::[\w\s<>]+)?";
        let callback = format!(r"^(?:async\s*)?(?:function\s*[\w$]*\s*{parameters}|{parameters}=>)\s*\{{");
        let callback = Regex::new(&callback).ok()?;
        let mut found = Vec::new();
        // Each is a callback's body, and what is left of the name within it.
        let mut pending = vec![(0..self.masked.len(), name)];
        while let Some((scope, rest)) = pending.pop() {
            for (&open, _) in self.outermost_pairs(scope.clone()) {
                // The longest spelling of the function fits in this many bytes.
                let from = open.saturating_sub(32).max(scope.start.saturating_sub(1));
                let is_here =
                    |parts: &regex::Captures| parts.get(2).is_some_and(|paren| from + paren.start() == open);
                let end = *self.pairs.get(&open)?;
                let Some(parts) = call.captures_iter(&self.masked[from..end]).take(3).find(is_here) else {
                    continue;
                };
                let literal = parts.get(3)?;
                let Some(title) = unquote(&self.bytes[from + literal.start()..from + literal.end()]) else {
                    continue;
                };
                let Some(tail) = rest.strip_prefix(&title) else { continue };
                let body = self.callback_body(from + parts.get(0)?.end(), &callback);
                let is_suite = matches!(&parts[1], "describe" | "suite" | "context");
                match (tail.strip_prefix(" > "), body) {
                    (Some(tail), Some(body)) => pending.push((body, tail)),
                    (None, body) if tail.is_empty() && !is_suite => found.push(body),
                    _ => {}
                }
            }
        }
        if found.len() == 1 { found.pop()? } else { None }
    }

    /// Whether the test with this `body` can neither return early nor be ended by a callback such as `done`.
    fn is_decided_at_its_end(&self, body: &Range<usize>, runner: &str) -> bool {
        let context = if matches!(runner, "node" | "vitest") { "t?" } else { "" };
        contains(&self.masked[..body.start], &format!(r"\(\s*{context}\s*\)\s*(?:=>\s*)?\{{$"))
            && !contains(&self.masked[body.clone()], r"\breturn\b")
    }

    /// The pairs of brackets in `scope` that are in no other.
    fn outermost_pairs(&self, scope: Range<usize>) -> impl Iterator<Item = (&usize, &usize)> {
        let first = self.pairs.range(scope.clone()).next();
        std::iter::successors(first, move |(_, close)| self.pairs.range(**close..scope.end).next())
    }

    /// The inside of the block of the function at `offset`, which may follow an object of options.
    fn callback_body(&self, mut offset: usize, callback: &Regex) -> Option<Range<usize>> {
        if self.masked[offset..].starts_with('{') {
            let close = *self.pairs.get(&offset)?;
            if ["todo", "skip", "fail", "Fail"].iter().any(|word| self.masked[offset..close].contains(word)) {
                return None;
            }
            let after = self.masked[close + 1..].trim_start().strip_prefix(',')?.trim_start();
            offset = self.masked.len() - after.len();
        }
        let start = offset + callback.find(&self.masked[offset..])?.end();
        Some(start..*self.pairs.get(&(start - 1))?)
    }
}
