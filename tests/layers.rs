//! No import points up a layer. These tests read the source.

use std::collections::BTreeSet;

use crate::invariants::{sources, tokens};

/// A crate's top-level modules, from the lowest layer. Those in one layer do not import each other.
type Layers = &'static [&'static [&'static str]];

const RUNNER: Layers = &[
    // The crate's root re-exports these names of `base`. Everything else is imported by its layer's name.
    &["Cancel", "CancelFifo", "Context", "Error", "ErrorKind", "Result", "Watch"],
    &["base"],
    &["content"],
    &["store"],
    &["host"],
    &["spec"],
    &["proof"],
    &["job"],
    &["run"],
    &["services"],
];

const CONTROLLER: Layers = &[
    &["backlog", "citation", "gate_state", "join", "mint_id", "panics"],
    &["machine", "batch"],
    &["driver"],
    &["gate"],
    &["internal_task"],
    &["heartbeat", "investigate", "refine"],
];

/// The names that `source` takes from its crate's root. Its module is `depth` levels below that root.
fn names_from_the_root(source: &str, depth: usize) -> BTreeSet<&str> {
    let code = tokens(source);
    let up_to_the_root = ["super", "::"].repeat(depth);
    let mut names = BTreeSet::new();
    for at in 0..code.len() {
        let rest = &code[at..];
        let path = rest.strip_prefix(&["crate", "::"]).or(rest.strip_prefix(&up_to_the_root[..]));
        names.extend(path.map(first_names).unwrap_or_default());
    }
    names
}

/// The first name of a path, or of each path in a `{...}` group.
fn first_names<'a>(path: &[&'a str]) -> Vec<&'a str> {
    if path[0] != "{" {
        return vec![path[0]];
    }
    let mut names = Vec::new();
    let mut nesting = 0;
    for pair in path.windows(2) {
        match pair[0] {
            "{" => nesting += 1,
            "}" if nesting == 1 => break,
            "}" => nesting -= 1,
            _ => {}
        }
        if nesting == 1 && ["{", ","].contains(&pair[0]) && pair[1] != "}" {
            names.push(pair[1]);
        }
    }
    names
}

/// What the file at `path`, which is relative to its crate's `src`, imports and may not.
fn forbidden_imports<'a>(path: &str, source: &'a str, layers: Layers) -> Vec<&'a str> {
    let module: Vec<_> = path.trim_end_matches(".rs").trim_end_matches("/mod").split('/').collect();
    let layer_of = |name: &str| layers.iter().position(|layer| layer.contains(&name));
    let own = layer_of(module[0]).unwrap_or_else(|| panic!("give `{}` a layer in {}", module[0], file!()));
    let is_allowed = |name: &str| name == module[0] || layer_of(name).is_some_and(|layer| layer < own);
    names_from_the_root(source, module.len()).into_iter().filter(|name| !is_allowed(name)).collect()
}

#[test]
fn no_import_points_up_a_layer() {
    let mut upward = Vec::new();
    for (root, layers) in [("runner/src", RUNNER), ("controller/src", CONTROLLER)] {
        for (path, source) in sources(root) {
            let inside = &path[root.len() + 1..];
            if inside != "lib.rs" {
                let names = forbidden_imports(inside, &source, layers);
                upward.extend(names.iter().map(|name| format!("{path} imports `{name}`")));
            }
        }
    }
    assert!(upward.is_empty(), "move what is shared down, or pass it in:\n{}", upward.join("\n"));
}

#[test]
fn an_upward_import_is_seen_however_it_is_written() {
    for (path, source, found) in [
        ("store/runs.rs", "use crate::run::Order;", &["run"][..]),
        (
            "store/runs.rs",
            "use crate::{Error, base::{files, log}, run::{self, Order}, job};",
            &["job", "run"],
        ),
        ("store/runs.rs", "fn f() { crate::services::verify::open() }", &["services"]),
        ("store/runs.rs", "use super::super::run::Order;", &["run"]),
        ("store/mod.rs", "use super::run::Order;", &["run"]),
        ("store/runs.rs", "use crate::verify::Verifier;", &["verify"]),
        ("store/runs.rs", "use crate::*;", &["*"]),
        ("store/runs.rs", "use super::run; use crate::{content::{run}, store::gc,}; // crate::run", &[]),
    ] {
        assert_eq!(forbidden_imports(path, source, RUNNER), found, "{source}");
    }
}
