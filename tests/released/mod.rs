//! What is released keeps working: the built binary still has all that `tests/fixtures/released` lists.
//!
//! Additions are allowed. At a release, `TERRARIUM_FREEZE=1` adds them to the lists.

mod documents;
mod flags;
mod keys;
mod mcp;
mod shape;

use std::{
    collections::BTreeSet,
    env, fs,
    path::{Path, PathBuf},
};

/// One promise a line, such as `run: --apply`.
type Lines = BTreeSet<String>;

fn list_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/released/{name}.txt"))
}

fn frozen(name: &str) -> Lines {
    let path = list_path(name);
    let text = fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    text.lines().map(str::to_owned).collect()
}

/// The released lines that `current` lacks.
fn lost<'a>(released: &'a Lines, current: &Lines) -> Vec<&'a str> {
    let is_kept = |line: &str| match line.strip_suffix(shape::ANY_TYPE) {
        Some(field) => current.iter().any(|found| found.starts_with(field)),
        None => current.contains(line),
    };
    released.iter().map(String::as_str).filter(|line| !is_kept(line)).collect()
}

/// Fails unless `current` has every line of the frozen list. Freezing never takes a line away.
#[track_caller]
fn assert_kept(name: &str, current: &Lines) {
    let released = frozen(name);
    let missing = lost(&released, current);
    assert!(
        missing.is_empty(),
        "{name}.txt lists these as released, and they are gone:\n{}",
        missing.join("\n")
    );

    if env::var_os("TERRARIUM_FREEZE").is_some_and(|value| value == "1") {
        let text: String = released.union(current).map(|line| format!("{line}\n")).collect();
        fs::write(list_path(name), text).unwrap();
    }
    assert!(!frozen(name).is_empty(), "{name}.txt is empty, so it guards nothing");
}

#[test]
fn a_field_may_be_added_or_filled_but_not_dropped_or_retyped() {
    use serde_json::json;

    let released = shape::of_document("show", &json!({ "id": "a", "limit": null }));
    let lost_from = |document| lost(&released, &shape::of_document("show", &document));
    assert!(lost_from(json!({ "id": "b", "limit": 3, "new": true })).is_empty());
    assert_eq!(lost_from(json!({ "id": 1, "limit": null })), ["show: .id is string"]);
    assert_eq!(lost_from(json!({ "id": "a", "limits": null })), ["show: .limit is anything"]);
}
