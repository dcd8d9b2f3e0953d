//! Plants in Rust tests.

use std::path::Path;

use terrarium_receipt::TreePath;

use super::{Assertion, File, Planted, Seed, Target, assertions_in_use, is_identifier};
use crate::proof::rust_source::{Item, Kind, Source};

/// Each assertion with a use that fails. The calls keep lints about constant conditions quiet.
const ASSERTIONS: &[(&str, &str)] = &[
    ("assert_eq", "assert_eq!(LOW, HIGH);"),
    ("assert", "assert!(i32::pow(LOW, 1) > HIGH);"),
    ("assert_ne", "assert_ne!(i32::pow(LOW, 1) + GAP, HIGH);"),
];

/// The innermost module of a test's path that is written out in some file.
struct Module<'a> {
    file: File,
    source: Source,
    /// The module's index among the items of `source`.
    index: usize,
    /// The rest of the test's path. It is longer than one name if a macro wrote the test.
    rest: Vec<&'a str>,
}

pub(super) fn plant(root: &Path, target: &Target, seed: &Seed) -> Option<Planted> {
    if target.name.starts_with("doc ") {
        return None;
    }
    let Module { mut file, source, index, rest } = find_module(root, target)?;
    let name = rest.join("_");
    if !is_identifier(&name) {
        return None;
    }
    let members = || source.items.iter().filter(|item| item.parent == Some(index));
    // Without either, the program has a harness of its own, which would not run a new test.
    if !members().any(|item| matches!(item.kind, Kind::TestFunction | Kind::MacroCall)) {
        return None;
    }
    let is_function = |item: &&Item| matches!(item.kind, Kind::Function | Kind::TestFunction);
    let namesakes: Vec<_> = members().filter(is_function).filter(|item| rest == [&item.name]).collect();
    let definition = match namesakes[..] {
        [only] if only.kind == Kind::TestFunction => Some(only),
        _ => None,
    };

    let body = definition.and_then(|test| test.body.clone());
    let known = ASSERTIONS
        .iter()
        .filter_map(|(name, failing)| Assertion::new(&format!(r"\b{name} ! "), seed.fill(failing)));
    let assertions = assertions_in_use(
        known.collect(),
        body.as_ref().map_or("", |body| source.tokens(body)),
        source.tokens(&source.items[0].range),
        seed.fill(ASSERTIONS[0].1),
    );

    let neighbour = definition.or(members().next_back())?;
    let indent = file.indent_at(neighbour.range.start);
    let mut head = String::new();
    for line in head_lines(&source, definition, &name) {
        head.push_str(&format!("{indent}{line}\n"));
    }
    let keyword = if definition.is_some_and(|test| needs_async(&source, test)) { "async fn" } else { "fn" };
    for (number, assertion) in assertions.iter().enumerate() {
        let suffix = seed.suffix(number);
        let test =
            format!("\n\n{head}{indent}{keyword} {name}{suffix}() {{\n{indent}    {assertion}\n{indent}}}");
        file.insert(neighbour.range.end, test);
    }

    let mut breaks_target = false;
    if let (Some(test), Some(body), true) = (definition, body, seed.may_break()) {
        breaks_target =
            !test.attributes.iter().any(|attribute| expects_failure(source.tokens(&attribute.range)));
        if breaks_target {
            file.insert(body.start, format!("\n{indent}    {}", assertions.first()?));
        }
    }
    file.finish(breaks_target)
}

fn expects_failure(attribute: &str) -> bool {
    ["panic", "fail"].iter().any(|word| attribute.contains(word))
}

/// The attributes of a new test. It is compiled and selected whenever the target is.
fn head_lines<'a>(source: &'a Source, definition: Option<&Item>, name: &str) -> Vec<&'a str> {
    let mut lines = vec!["#[test]"];
    let attributes = definition.iter().flat_map(|test| &test.attributes);
    let shared = attributes.filter(|attribute| matches!(attribute.name.as_str(), "cfg" | "ignore"));
    lines.extend(shared.filter_map(|attribute| source.text.get(attribute.range.clone())));
    if name.contains(char::is_uppercase) || name.contains("__") || name.ends_with('_') {
        lines.push("#[allow(non_snake_case)]");
    }
    lines
}

/// Whether `#[test]` is an imported attribute for asynchronous tests here.
fn needs_async(source: &Source, test: &Item) -> bool {
    let head_end = test.body.as_ref().map_or(test.range.end, |body| body.start);
    let head = source.tokens(&(test.range.start..head_end));
    head.contains("# [ test ] ") && head.contains("async fn ")
}

/// Follows the modules in the target's name from the root of its crate.
fn find_module<'a>(root: &Path, target: &'a Target) -> Option<Module<'a>> {
    let open = |path: &TreePath| {
        let file = File::read(root, path.as_bytes())?;
        let source = Source::parse(str::from_utf8(&file.bytes).ok()?)?;
        Some((file, source))
    };
    let names: Vec<_> = target.name.split("::").map(|name| name.trim_start_matches("r#")).collect();
    if names.len() > TreePath::MAX_DEPTH {
        return None;
    }
    let mut path = TreePath::new(target.file.as_bytes()).ok()?;
    let (file, source) = open(&path)?;
    let mut module = Module { file, source, index: 0, rest: names };
    let mut is_crate_root = true;
    while let [name, _, ..] = module.rest[..] {
        let is_wanted = |item: &Item| {
            let is_module = matches!(item.kind, Kind::InlineModule | Kind::Declaration);
            is_module && item.parent == Some(module.index) && item.name == name && !item.is_absent_in_tests
        };
        let found: Vec<_> =
            module.source.items.iter().enumerate().filter(|(_, item)| is_wanted(item)).collect();
        match found[..] {
            [] => break,
            [(index, item)] if item.kind == Kind::InlineModule => module.index = index,
            [(_, item)] => {
                // A root keeps its modules beside it, as a `mod.rs` does.
                let own = if is_crate_root { as_mod_file(&path)? } else { path };
                let exists = |path: &TreePath| File::read(root, path.as_bytes()).is_some();
                path = module.source.declared_file(&own, item, exists)?;
                let (file, source) = open(&path)?;
                module = Module { file, source, index: 0, rest: module.rest };
                is_crate_root = false;
            }
            // Which of them is compiled depends on a `cfg`.
            _ => return None,
        }
        module.rest.remove(0);
    }
    Some(module)
}

fn as_mod_file(path: &TreePath) -> Option<TreePath> {
    let mut names: Vec<_> = path.components().collect();
    *names.last_mut()? = b"mod.rs";
    TreePath::new(names.join(&b'/')).ok()
}
