//! Finds edits to what only the tests use, though it does not lie among them: helpers, data files
//! and the examples of doctests.

use std::collections::BTreeSet;

use super::{Edit, Files, base_name, code::Code, lexer::Language};
use crate::Result;

/// Whether the edited file exists for the tests alone.
pub(super) fn is_helper(edit: &Edit, files: &Files<'_>) -> Result<bool> {
    let path = edit.path.to_lowercase();
    let words: Vec<_> = path.split(['/', '_', '-', '.']).collect();
    let is_support_word = |word: &&str| {
        let rest = word.strip_prefix("test").unwrap_or("?").trim_end_matches('s');
        ["util", "helper", "lib", "kit", "support", "tool"].contains(&rest)
            || ["mock", "fake", "fixture", "assertion", "assert"].contains(&word.trim_end_matches('s'))
    };
    let is_named = words.iter().any(is_support_word) || words.contains(&"test");
    if !is_named && !uses_a_framework(&edit.old) && !defines_assertions(&edit.old) {
        return Ok(false);
    }
    let (folder, file) = edit.path.rsplit_once('/').unwrap_or(("", &edit.path));
    let stem = file.split('.').next().unwrap_or(file);
    let mut names = BTreeSet::new();
    if edit.new.language == Language::Go {
        // A file of a Go package is never named, but its functions are.
        names.extend(edit.old.functions().chain(edit.new.functions()).map(|function| function.name));
    } else if ["__init__", "index", "mod", "lib"].contains(&stem) {
        names.insert(base_name(folder.trim_end_matches("/src")));
    } else {
        names.insert(stem);
    }
    let is_imported = |code: &Code| {
        let is_module = |value: &str| names.contains(base_name(value).split('.').next().unwrap_or_default());
        (0..code.len()).any(|at| names.contains(code.at(at)))
            || code.language == Language::Script && code.literals(0..code.len()).any(is_module)
    };
    files.is_used_only_by_tests(&edit.path, &names, is_imported)
}

fn uses_a_framework(code: &Code) -> bool {
    let is_import = |at: usize| match code.tokens[at].text.as_str() {
        "pytest" | "unittest" => matches!(code.before(at), "import" | "from"),
        "testing" => code.language == Language::Go && code.at(at + 1) == ".",
        "node:test" | "vitest" | "chai" | "@jest/globals" => matches!(code.before(at), "from" | "("),
        _ => false,
    };
    (0..code.len()).any(is_import)
}

/// Whether at least half of the file's functions exist to assert something.
fn defines_assertions(code: &Code) -> bool {
    let mut total = 0;
    let mut assertions = 0;
    for function in code.functions().take(100) {
        let name = function.name.to_lowercase();
        let is_named = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
        let asserts = function.body.clone().any(|at| {
            code.at(at).to_lowercase().starts_with("assert")
                || code.at(at) == "expect" && code.before(at) != "."
        });
        let is_check = is_named(&["check", "verify", "equal", "same", "eq", "must", "should", "ensure"]);
        total += 1;
        assertions += usize::from(is_named(&["assert", "expect"]) || is_check && asserts);
    }
    assertions > 0 && assertions * 2 >= total
}

/// The line at which a helper's old behaviour changes. New functions beside the old ones are fine.
pub(super) fn altered_line(edit: &Edit) -> Option<usize> {
    let Edit { old, new, .. } = edit;
    let old_names: BTreeSet<_> = old.functions().map(|function| function.name).collect();
    let body = |code: &Code, span| code.slice(span).iter().map(|it| it.text.as_str()).collect::<String>();
    let old_bodies: BTreeSet<_> = old.functions().take(500).map(|it| body(old, it.body)).collect();
    let mut kept = new.functions().take(500).filter(|function| old_names.contains(function.name));
    if let Some(function) = kept.find(|function| !old_bodies.contains(&body(new, function.body.clone()))) {
        return Some(new.line(function.body.start));
    }
    // Every old token is still there, in order, if the edit only adds.
    let mut rest = new.tokens.iter();
    let lost = old.tokens.iter().find(|token| !rest.any(|other| other.text == token.text));
    lost.map(|token| token.line.min(new.line(new.len().wrapping_sub(1))))
}

/// Whether the tests name this file, which is not source, and no other code does.
pub(super) fn is_test_data(path: &str, files: &Files<'_>) -> Result<bool> {
    const MANIFESTS: &[&str] = &["package.json", "Cargo.toml", "pyproject.toml", "setup.cfg", "go.mod"];
    let name = base_name(path);
    if !name.contains('.') || MANIFESTS.contains(&name) {
        return Ok(false);
    }
    let is_named = |code: &Code| {
        code.literals(0..code.len()).any(|value| base_name(value) == name)
            || code.language == Language::Go && code.spell(0..code.len()).contains(name)
    };
    files.is_used_only_by_tests(path, &BTreeSet::from([name]), is_named)
}

/// The line at which `new` first lacks a line of `old`. Lines that are only added are fine.
pub(super) fn lost_line(old: &str, new: &str) -> Option<usize> {
    let mut rest = new.lines().map(|line| line.trim().trim_end_matches(','));
    let mut lines = old.lines().map(|line| line.trim().trim_end_matches(','));
    let index = lines.position(|line| !line.is_empty() && !rest.any(|other| other == line))?;
    Some((index + 1).min(new.lines().count().max(1)))
}

/// The line of a Python file at which an example of a doctest was changed or removed.
pub(super) fn altered_example(old: &str, new: &str) -> Option<usize> {
    let new = examples(new);
    let kept: BTreeSet<_> = new.iter().map(|(_, example)| example).collect();
    let (index, _) = examples(old).iter().enumerate().find(|(_, (_, example))| !kept.contains(example))?;
    Some(new.get(index).map_or(1, |(line, _)| *line))
}

/// Each `>>>` line with the lines of its result, and its number.
fn examples(text: &str) -> Vec<(usize, String)> {
    let mut examples = Vec::new();
    let mut is_open = false;
    for (index, line) in text.lines().map(str::trim).enumerate() {
        let content = line.trim_end_matches("\"\"\"").trim_end_matches("'''");
        if content.starts_with(">>>") {
            examples.push((index + 1, content.to_owned()));
            is_open = true;
        } else if is_open && let Some((_, example)) = examples.last_mut() {
            example.push_str(content);
        }
        is_open &= !line.is_empty() && content == line;
    }
    examples
}
