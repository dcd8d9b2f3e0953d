//! Plants in Go tests.

use std::{fs, os::unix::ffi::OsStrExt, path::Path};

use regex::Regex;
use terrarium_receipt::TreePath;

use super::{Assertion, File, Planted, Seed, Target, assertions_in_use, is_identifier};
use crate::proof::mask::{Language, bracket_pairs, mask};

/// The methods of `testing.T` that fail a test, with their arguments.
const METHODS: &[(&str, &str)] = &[
    ("Errorf", r#""got %d, want HIGH", got"#),
    ("Fatalf", r#""got %d, want HIGH", got"#),
    ("Error", r#""got", got"#),
    ("Fatal", r#""got", got"#),
    ("Fail", ""),
    ("FailNow", ""),
];

/// The functions of testify's packages, with arguments that make them fail.
const FUNCTIONS: &[(&str, &str)] =
    &[("Equal", "HIGH, LOW"), ("True", "LOW > HIGH"), ("False", "LOW < HIGH"), ("NotEqual", "HIGH, LOW+GAP")];

/// A top-level test function.
struct Definition {
    file: File,
    masked: String,
    /// The name of its parameter, if it has one that can be used.
    parameter: Option<String>,
    /// `testing.T`, as this file calls it.
    parameter_type: String,
    /// The offset of the brace that opens its body.
    brace: usize,
}

pub(super) fn plant(root: &Path, target: &Target, seed: &Seed) -> Option<Planted> {
    let name = target.name.split('/').next()?;
    if !name.starts_with("Test") || !is_identifier(name) {
        return None;
    }
    let Definition { mut file, masked, parameter, parameter_type, brace } = find(root, &target.file, name)?;
    let body = masked.get(brace..*bracket_pairs(&masked)?.get(&brace)?)?;
    let t = parameter.as_deref().unwrap_or("t");
    let check = |method: &str, arguments: &str| {
        let call = format!("{t}.{method}({})", seed.fill(arguments));
        format!("{}\n\t\t{call}\n\t}}", seed.fill("if got := LOW; got != HIGH {"))
    };
    let mut known = Vec::new();
    for (method, arguments) in METHODS {
        known.extend(Assertion::new(&format!(r"\b{t}\.{method}\("), check(method, arguments)));
    }
    let text = String::from_utf8_lossy(&file.bytes);
    for package in ["assert", "require"] {
        if text.contains(&format!("/{package}\"")) {
            for (function, arguments) in FUNCTIONS {
                let failing = format!("{package}.{function}({t}, {})", seed.fill(arguments));
                known.extend(Assertion::new(&format!(r"(?:^|[^.\w]){package}\.{function}\({t},"), failing));
            }
        }
    }
    let assertions = assertions_in_use(known, body, &masked, check(METHODS[0].0, METHODS[0].1));

    let test = |(number, assertion)| {
        format!("func {name}{}({t} *{parameter_type}) {{\n\t{assertion}\n}}\n", seed.suffix(number))
    };
    file.append(&assertions.iter().enumerate().map(test).collect::<Vec<_>>().join("\n"));
    let breaks_target = seed.may_break() && parameter.is_some() && name == target.name;
    if breaks_target {
        let ends_line = body[1..].trim_start_matches([' ', '\t', '\r']).starts_with('\n');
        let ending = if ends_line { "" } else { "\n" };
        file.insert(brace + 1, format!("\n\t{}{ending}", assertions.first()?));
    }
    file.finish(breaks_target)
}

/// The one definition of `name` in `folder`. If there are more, build tags decide which is compiled.
fn find(root: &Path, folder: &str, name: &str) -> Option<Definition> {
    let prefix = match folder {
        "" | "." => String::new(),
        _ if TreePath::new(folder).is_ok() => format!("{folder}/"),
        _ => return None,
    };
    let header = Regex::new(r"(?m)^func\s+(\w+)\s*\(\s*(\w+)?\s*\*\s*((?:\w+\.)?T)\s*,?\s*\)\s*\{").ok()?;
    let mut definitions = Vec::new();
    for entry in fs::read_dir(root.join(&prefix)).ok()? {
        let file_name = entry.ok()?.file_name();
        let file_name = file_name.as_bytes();
        if !file_name.ends_with(b"_test.go") || matches!(file_name.first(), Some(b'_' | b'.')) {
            continue;
        }
        let Some(file) = File::read(root, &[prefix.as_bytes(), file_name].concat()) else { continue };
        let masked = mask(&file.bytes, Language::Go);
        let original = |part: regex::Match| String::from_utf8_lossy(&file.bytes[part.range()]).into_owned();
        let is_wanted = |found: &regex::Captures| found.get(1).is_some_and(|own| original(own) == name);
        let Some(found) = header.captures_iter(&masked).find(is_wanted) else { continue };
        let parameter = found.get(2).map(original).filter(|parameter| parameter != "_");
        let parameter_type = original(found.get(3)?);
        let brace = found.get(0)?.end() - 1;
        definitions.push(Definition { file, masked, parameter, parameter_type, brace });
        if definitions.len() > 1 {
            return None;
        }
    }
    definitions.pop()
}
