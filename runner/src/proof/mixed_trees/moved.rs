//! Finds inline tests that moved without changing.

use std::collections::{BTreeMap, BTreeSet};

use terrarium_receipt::{Digest, Tree, TreePath};

use super::{is_rust, parse};
use crate::{Result, content::objects::Objects, proof::rust_source::Kind};

/// The file, the modules and the name of a test.
type Location = (TreePath, Digest, String);

/// The names of the Rust test functions that left their file or module, and are unchanged in another.
///
/// A name is left out if some test of that name went away and did not arrive anywhere.
pub(crate) fn moved_tests(input: &Tree, output: &Tree, objects: &Objects) -> Result<BTreeSet<String>> {
    let changes = input.diff(output);
    let paths: Vec<_> = changes.iter().map(|change| &change.path).filter(|path| is_rust(path)).collect();
    let old = test_functions(&paths, input, objects)?;
    let new = test_functions(&paths, output, objects)?;
    let mut arrivals: BTreeMap<Digest, usize> = BTreeMap::new();
    for (_, tokens) in new.iter().filter(|(location, _)| !old.contains_key(location)) {
        *arrivals.entry(*tokens).or_default() += 1;
    }
    let mut moved = BTreeSet::new();
    let mut lost = BTreeSet::new();
    for ((_, _, name), tokens) in old.iter().filter(|(location, _)| !new.contains_key(location)) {
        match arrivals.get_mut(tokens) {
            Some(count) if *count > 0 => {
                *count -= 1;
                moved.insert(name.clone());
            }
            _ => {
                lost.insert(name.clone());
            }
        }
    }
    Ok(&moved - &lost)
}

/// The digest of the tokens of each test function in `paths`.
fn test_functions(paths: &[&TreePath], tree: &Tree, objects: &Objects) -> Result<BTreeMap<Location, Digest>> {
    let mut functions = BTreeMap::new();
    for &path in paths {
        let Some(source) = parse(tree.entry(path.as_bytes()), objects)? else { continue };
        for test in source.items.iter().filter(|item| item.kind == Kind::TestFunction) {
            let modules = Digest::of(source.modules_around(test).join("::"));
            functions
                .insert((path.clone(), modules, test.name.clone()), Digest::of(source.tokens(&test.range)));
        }
    }
    Ok(functions)
}
