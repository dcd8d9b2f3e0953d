//! Plants in tests for pytest and unittest.

use std::ops::Range;

use regex::Regex;

use super::{Assertion, Breaking, File, Planted, Seed, Target, assertions_in_use, contains, is_identifier};
use crate::proof::mask::{Language, bracket_pairs, mask};

/// The methods of `TestCase`, with arguments that make them fail.
const METHODS: &[(&str, &str)] = &[
    ("assertEqual", "LOW, HIGH"),
    ("assertTrue", "LOW == HIGH"),
    ("assertFalse", "LOW != HIGH"),
    ("assertNotEqual", "LOW + GAP, HIGH"),
    ("assertIn", "LOW, [HIGH]"),
    ("assertIs", "LOW, HIGH"),
    ("assertAlmostEqual", "LOW, HIGH"),
    ("assertGreater", "LOW, HIGH"),
    ("assertLess", "HIGH, LOW"),
    ("assertListEqual", "[LOW], [HIGH]"),
    ("assertDictEqual", "{0: LOW}, {0: HIGH}"),
];

/// Decorators that are known to run the test and to let it fail.
const PLAIN_DECORATOR: &str = r"^@\s*(?:[\w.]*\.)?(?:mark\.\w+|patch(?:\.\w+)?|skipIf|skipUnless|given|example|settings|override_settings|freeze_time|staticmethod)\b";

const EXPECTS_FAILURE: &str = "xfail|expectedFailure";

/// A logical line.
struct Statement {
    /// From its first word to the end of its last line, without the line ending.
    range: Range<usize>,
    indent: usize,
    /// The index of the first statement after its block.
    block_end: usize,
}

/// A file, split into statements.
struct Module<'a> {
    bytes: &'a [u8],
    masked: String,
    statements: Vec<Statement>,
}

/// A `def` or a `class`.
struct Definition {
    /// The index of its statement.
    index: usize,
    /// The indices of its decorators.
    decorators: Range<usize>,
    name_end: usize,
    /// The offset after the colon that ends its header.
    header_end: usize,
}

pub(super) fn plant(mut file: File, target: &Target, seed: &Seed) -> Option<Planted> {
    let (class_names, name) = split_name(target)?;
    if !file.has_extension(&["py"]) {
        return None;
    }
    let bytes = file.bytes.clone();
    let module = Module::new(&bytes)?;
    let mut scope = 0..module.statements.len();
    let mut shared_marks = module.marks(scope.clone());
    let mut class = None;
    for class_name in class_names {
        let found = module.only_definition(scope, "class", class_name)?;
        scope = module.block(found.index);
        shared_marks += module.text(found.decorators.clone());
        shared_marks += &module.marks(scope.clone());
        class = Some(found);
    }
    let definition = module.only_definition(scope.clone(), "def", name);
    let certain = definition.as_ref().filter(|test| module.runs_its_body(test, class.as_ref()));
    // Marks and patches of the whole class or module pass arguments, which a new test must accept.
    let needs_header = contains(&shared_marks, "parametrize|patch");
    let is_foreign = definition.is_none() && class.is_none() && !name.starts_with("test");
    if contains(&shared_marks, EXPECTS_FAILURE) || (needs_header && certain.is_none()) || is_foreign {
        return None;
    }

    let receiver = match (&class, certain) {
        (None, _) => None,
        (Some(_), Some(test)) => module.receiver(test),
        (Some(_), None) => Some("self"),
    };
    let body = definition.as_ref().map_or("", |test| module.text(test.index..module.block(test.index).end));
    let assertions = assertions(&module, body, scope.clone(), receiver, target, seed);

    let step = if module.masked.contains("\n\t") { "\t" } else { "    " };
    let (indent, offset) = match (&definition, &class) {
        (Some(test), _) => (file.indent_at(module.start(test.index)), module.end(test.index)),
        (None, Some(class)) => (module.open_block(&mut file, class, step), module.end(class.index)),
        (None, None) => (String::new(), module.statements.last()?.range.end),
    };
    let broken = certain.filter(|_| seed.may_break());
    if let Some(test) = broken {
        let inner = module.open_block(&mut file, test, step);
        let failure = assertions.first()?;
        if seed.breaking == Breaking::AtItsEnd && !module.may_return_early(test) {
            file.insert(module.end(test.index), format!("\n{inner}{failure}"));
        } else {
            file.insert(module.first_in_block(test), format!("{failure}\n{inner}"));
        }
    }
    for (number, assertion) in assertions.iter().enumerate() {
        let suffix = seed.suffix(number);
        let header = match certain {
            Some(test) if needs_header => {
                let before = &bytes[module.start(test.decorators.start)..test.name_end];
                [before, suffix.as_bytes(), &bytes[test.name_end..test.header_end]].concat()
            }
            _ => {
                let parameter = if class.is_some() { receiver.unwrap_or("self") } else { "" };
                format!("def {name}{suffix}({parameter}):").into_bytes()
            }
        };
        let gap = if class.is_some() { "\n\n" } else { "\n\n\n" };
        file.insert(offset, format!("{gap}{indent}"));
        file.insert(offset, header);
        file.insert(offset, format!("\n{indent}{step}{assertion}"));
    }
    file.finish(broken.is_some())
}

/// The classes and the function in the target's name.
fn split_name(target: &Target) -> Option<(Vec<&str>, &str)> {
    let plain = target.name.split(['[', ' ']).next()?;
    let mut names: Vec<_> = if target.runner == "pytest" {
        plain.split("::").collect()
    } else {
        let mut parts = plain.rsplit('.');
        let function = parts.next()?;
        vec![parts.next()?, function]
    };
    let function = names.pop()?;
    is_identifier(function).then_some((names, function))
}

fn assertions(
    module: &Module,
    body: &str,
    scope: Range<usize>,
    receiver: Option<&str>,
    target: &Target,
    seed: &Seed,
) -> Vec<String> {
    let mut fallback = seed.fill("assert LOW == HIGH");
    let mut known = Vec::from_iter(Assertion::new(r"\bassert\b", fallback.clone()));
    // A class has these methods only if it is a `TestCase`.
    let is_test_case = target.runner == "unittest" || contains(module.text(scope), r"\w\.assert[A-Z]");
    if let Some(receiver) = receiver
        && is_test_case
    {
        let call =
            |(method, arguments): &(&str, &str)| format!("{receiver}.{method}({})", seed.fill(arguments));
        known.extend(
            METHODS.iter().filter_map(|entry| Assertion::new(&format!(r"\.{}\(", entry.0), call(entry))),
        );
        fallback = call(&METHODS[0]);
    }
    assertions_in_use(known, body, &module.masked, fallback)
}

impl<'a> Module<'a> {
    fn new(bytes: &'a [u8]) -> Option<Self> {
        let masked = mask(bytes, Language::Python);
        bracket_pairs(&masked)?;
        let mut statements: Vec<Statement> = Vec::new();
        let mut depth = 0;
        let mut is_continued = false;
        let mut offset = 0;
        for line in masked.split_inclusive('\n') {
            let content = line.trim_end_matches(['\n', '\r']);
            let end = offset + content.len();
            let indent = content.len() - content.trim_start().len();
            if is_continued {
                statements.last_mut()?.range.end = end;
            } else if indent < content.len() {
                statements.push(Statement { range: offset + indent..end, indent, block_end: 0 });
            }
            depth += content.matches(['(', '[', '{']).count();
            depth -= content.matches([')', ']', '}']).count();
            is_continued = depth > 0 || content.ends_with('\\');
            offset += line.len();
        }
        for index in (0..statements.len()).rev() {
            let mut end = index + 1;
            while statements.get(end).is_some_and(|next| next.indent > statements[index].indent) {
                end = statements[end].block_end;
            }
            statements[index].block_end = end;
        }
        Some(Self { bytes, masked, statements })
    }

    fn block(&self, index: usize) -> Range<usize> {
        index + 1..self.statements[index].block_end
    }

    fn start(&self, index: usize) -> usize {
        self.statements[index].range.start
    }

    /// Where the statement at `index` ends, with its block.
    fn end(&self, index: usize) -> usize {
        self.statements[self.block(index).end - 1].range.end
    }

    /// The masked text of some statements.
    fn text(&self, indices: Range<usize>) -> &str {
        match &self.statements[indices] {
            [] => "",
            all @ [first, ..] => &self.masked[first.range.start..all[all.len() - 1].range.end],
        }
    }

    fn line(&self, index: usize) -> &str {
        self.text(index..index + 1)
    }

    /// The statements that run in `scope`, which leaves out the blocks of its functions and classes.
    fn own_statements(&self, scope: Range<usize>) -> Vec<usize> {
        let mut indices = Vec::new();
        let mut index = scope.start;
        while index < scope.end {
            indices.push(index);
            let is_scope =
                ["def ", "async def ", "class "].iter().any(|word| self.line(index).starts_with(word));
            index = if is_scope { self.block(index).end } else { index + 1 };
        }
        indices
    }

    /// The assignments to `pytestmark` in `scope`.
    fn marks(&self, scope: Range<usize>) -> String {
        let lines = self.own_statements(scope).into_iter().map(|index| self.line(index));
        lines.filter(|line| line.starts_with("pytestmark")).collect()
    }

    /// The definition of `name`, if nothing else in `scope` binds it and no condition guards it.
    fn only_definition(&self, scope: Range<usize>, keyword: &str, name: &str) -> Option<Definition> {
        let binding = Regex::new(r"^(?:(?:async\s+)?(def|class)\s+(\w+)|(\w+)\s*=)").ok()?;
        let mut found = Vec::new();
        for index in self.own_statements(scope.clone()) {
            let Some(parts) = binding.captures(self.line(index)) else { continue };
            let own = parts.get(2).or(parts.get(3))?;
            let name_end = self.start(index) + own.end();
            if &self.bytes[name_end - own.len()..name_end] == name.as_bytes() {
                found.push((index, name_end, parts.get(1).is_some_and(|word| word.as_str() == keyword)));
            }
        }
        let [(index, name_end, true)] = found[..] else { return None };
        if self.statements[index].indent != self.statements[scope.start].indent {
            return None;
        }
        let decorators =
            (scope.start..index).rev().take_while(|above| self.line(*above).starts_with('@')).count();
        let header_end = self.colon_after(name_end)? + 1;
        let is_whole = header_end <= self.statements[index].range.end;
        is_whole.then_some(Definition { index, decorators: index - decorators..index, name_end, header_end })
    }

    /// The first colon from `start` that is outside brackets.
    fn colon_after(&self, start: usize) -> Option<usize> {
        let mut depth = 0usize;
        for (offset, byte) in self.masked.bytes().enumerate().skip(start) {
            match byte {
                b'(' | b'[' | b'{' => depth += 1,
                b')' | b']' | b'}' => depth = depth.checked_sub(1)?,
                b':' if depth == 0 => return Some(offset),
                _ => {}
            }
        }
        None
    }

    /// Whether a failing assertion at the start of `test` is sure to fail it.
    fn runs_its_body(&self, test: &Definition, class: Option<&Definition>) -> bool {
        let Ok(plain) = Regex::new(PLAIN_DECORATOR) else { return false };
        let decorators = self.text(test.decorators.clone());
        // A plain `TestCase` passes a coroutine or a generator without running it.
        let has_plain_base = class.is_some_and(|class| {
            let bases = &self.masked[class.name_end..class.header_end];
            bases.contains('(') && !bases.contains("Async")
        });
        let is_unawaited = self.line(test.index).starts_with("async") && has_plain_base;
        let mut body = self.own_statements(self.block(test.index)).into_iter().chain([test.index]);
        let is_generator =
            body.any(|index| self.line(index).split([' ', '(', ':', '=']).any(|word| word == "yield"));
        test.decorators.clone().all(|index| plain.is_match(self.line(index)))
            && !contains(decorators, EXPECTS_FAILURE)
            && !is_unawaited
            && !is_generator
    }

    fn may_return_early(&self, test: &Definition) -> bool {
        let mut body = self.own_statements(self.block(test.index)).into_iter().chain([test.index]);
        body.any(|index| {
            self.line(index)
                .split(|letter: char| !letter.is_alphanumeric() && letter != '_')
                .any(|word| word == "return")
        })
    }

    /// The name of a method's first parameter.
    fn receiver(&self, test: &Definition) -> Option<&str> {
        if self.text(test.decorators.clone()).contains("staticmethod") {
            return None;
        }
        let parameters = self.masked[test.name_end..test.header_end].trim_start().strip_prefix('(')?;
        parameters.split([',', ')', ':']).next().map(str::trim).filter(|name| is_identifier(name))
    }

    /// Where the first statement of a definition's body begins.
    fn first_in_block(&self, definition: &Definition) -> usize {
        let rest = &self.masked[definition.header_end..];
        self.masked.len() - rest.trim_start_matches([' ', '\t', '\r', '\n', '\\', '\x0c']).len()
    }

    /// Moves a body that is on the line of its header to a line of its own. Returns the body's indent.
    fn open_block(&self, file: &mut File, definition: &Definition, step: &str) -> String {
        let first = self.first_in_block(definition);
        if !self.block(definition.index).is_empty() {
            return file.indent_at(first);
        }
        let indent = file.indent_at(self.start(definition.index)) + step;
        file.edits.push((definition.header_end..first, format!("\n{indent}").into_bytes()));
        indent
    }
}
