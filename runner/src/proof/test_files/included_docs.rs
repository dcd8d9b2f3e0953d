//! Finds the documents that Rust source includes as its docs, and whose examples are thus doctests.

use std::sync::LazyLock;

use regex::bytes::Regex;
use terrarium_receipt::{Tree, TreePath};

use super::read_source;
use crate::{Result, content::objects::Objects, proof::rust_source::normalise};

static INCLUDE: LazyLock<Regex> = LazyLock::new(|| {
    let from_the_package = r#"concat!\s*\(\s*env!\s*\(\s*"CARGO_MANIFEST_DIR"\s*\)\s*,\s*"/"#;
    Regex::new(&format!(r#"\bdoc\s*=\s*include_str!\s*\(\s*(?:"|{from_the_package})([^"]+)""#))
        .expect("a valid pattern")
});

/// What the file at `source` includes. A name is looked for beside it, and then in each folder above.
pub(super) fn included_by(source: &TreePath, tree: &Tree, objects: &Objects) -> Result<Vec<TreePath>> {
    let Some(text) = read_source(tree.entry(source.as_bytes()), objects)? else { return Ok(Vec::new()) };
    let components: Vec<&[u8]> = source.components().collect();
    let find = |name: &[u8]| {
        let folders = (0..components.len()).rev().map(|depth| &components[..depth]);
        let mut candidates = folders.filter_map(|folder| normalise(&[folder, &[name]].concat()));
        candidates.find(|path| tree.entry(path.as_bytes()).is_some())
    };
    Ok(INCLUDE.captures_iter(&text).filter_map(|include| find(&include[1])).collect())
}
