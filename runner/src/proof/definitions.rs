//! What the changed Rust and Python files define on each side, and so what moved and what is new.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use terrarium_receipt::{Digest, Tree, TreePath};

use super::{
    python_source,
    rust_source::{self, Kind},
    test_files::{TestFiles, read_source},
};
use crate::{Result, content::objects::Objects};

/// The definitions of both sides, by their names.
#[derive(Debug, Default)]
pub(crate) struct Definitions {
    old: ByName,
    new: ByName,
}

type ByName = BTreeMap<String, Vec<Definition>>;

#[derive(Debug)]
struct Definition {
    /// Its file, and its place in that.
    location: (TreePath, Digest),
    role: Role,
    /// The digest of its doctests, if it has any.
    examples: Option<Digest>,
}

#[derive(Debug, PartialEq, Eq)]
enum Role {
    /// A Rust test function, with its tokens.
    Test(String),
    /// A function, type, constant, macro or alias that only Rust's tests have, with its tokens.
    Helper(String),
    /// One that the product has.
    Code,
    /// A module, a member of a type, or anything of Python's. It takes the place of nothing that a test names.
    Other,
}

impl Definitions {
    pub(crate) fn of(input: &Tree, output: &Tree, files: &TestFiles, objects: &Objects) -> Result<Self> {
        let mut definitions = Self::default();
        for change in input.diff(output).iter() {
            add_file(&mut definitions.old, &change.path, input, files, objects)?;
            add_file(&mut definitions.new, &change.path, output, files, objects)?;
        }
        Ok(definitions)
    }

    /// The names of the Rust test functions that left their file or module, and are unchanged in another.
    pub(crate) fn moved_tests(&self) -> BTreeSet<String> {
        let mut moved = self.moved(|definition| match &definition.role {
            Role::Test(tokens) => Some(Digest::of(tokens)),
            _ => None,
        });
        let unsettled = self.unsettled_names();
        moved.retain(|name| {
            let mut words = self.old[name].iter().flat_map(Definition::words);
            !words.any(|word| unsettled.contains(word))
        });
        moved
    }

    /// The names of the items that left their file or module, and have the same doctests in another.
    pub(crate) fn moved_doctests(&self) -> BTreeSet<String> {
        self.moved(|definition| definition.examples)
    }

    /// The names of which the output has more items than the input.
    pub(crate) fn new_items(&self) -> BTreeSet<String> {
        let places =
            |side: &[Definition]| side.iter().map(|one| &one.location).collect::<BTreeSet<_>>().len();
        let grown = self.new.iter().filter(|(name, new)| places(new) > places(self.old_ones(name)));
        grown.map(|(name, _)| name.clone()).collect()
    }

    /// The names under which some `content` left its place, and that very content, and no other, arrived elsewhere.
    fn moved(&self, content: impl Fn(&Definition) -> Option<Digest>) -> BTreeSet<String> {
        let only_in = |ours: &[Definition], theirs: &[Definition]| {
            let places: BTreeSet<_> = theirs.iter().map(|definition| &definition.location).collect();
            let mut counts = BTreeMap::<Digest, usize>::new();
            for digest in ours.iter().filter(|one| !places.contains(&one.location)).filter_map(&content) {
                *counts.entry(digest).or_default() += 1;
            }
            counts
        };
        let moved = self.new.iter().filter(|(name, new)| {
            let left = only_in(self.old_ones(name), new);
            !left.is_empty() && left == only_in(new, self.old_ones(name))
        });
        moved.map(|(name, _)| name.clone()).collect()
    }

    /// The names that may mean something else to a test in a new place: those with a further definition or an
    /// edited helper, and the helpers that use such a name.
    fn unsettled_names(&self) -> BTreeSet<&str> {
        let mut users: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        let mut pending = Vec::new();
        for (name, new) in &self.new {
            let old = self.old_ones(name);
            let code = |side: &[Definition]| side.iter().filter(|one| one.role == Role::Code).count();
            let old_helpers: BTreeSet<&str> = old.iter().filter_map(Definition::helper).collect();
            let helpers = new.iter().filter_map(Definition::helper);
            if code(new) > code(old) || helpers.clone().any(|helper| !old_helpers.contains(helper)) {
                pending.push(name.as_str());
            }
            for word in helpers.flat_map(|helper| helper.split(' ')) {
                users.entry(word).or_default().push(name);
            }
        }
        let mut unsettled = BTreeSet::new();
        while let Some(name) = pending.pop() {
            unsettled.insert(name);
            pending.extend(users.remove(name).unwrap_or_default());
        }
        unsettled
    }

    fn old_ones(&self, name: &str) -> &[Definition] {
        self.old.get(name).map_or(&[], Vec::as_slice)
    }
}

impl Definition {
    fn helper(&self) -> Option<&str> {
        if let Role::Helper(tokens) = &self.role { Some(tokens) } else { None }
    }

    /// The tokens of a test, without its fields, its methods, and the variables that it binds and never calls.
    fn words(&self) -> BTreeSet<&str> {
        let Role::Test(tokens) = &self.role else { return BTreeSet::new() };
        let tokens: Vec<&str> = tokens.split_whitespace().collect();
        let bound: BTreeSet<&str> =
            tokens.windows(2).filter(|pair| pair[0] == "let").map(|pair| pair[1]).collect();
        let called =
            tokens.windows(2).filter(|pair| matches!(pair[1], "(" | "!")).map(|pair| pair[0]).collect();
        let mut variables = &bound - &called;
        variables.retain(|word| word.starts_with(char::is_lowercase));
        // Two dots make a range, and what follows them is no field.
        let is_a_member = |three: &[&str]| three[0] != "." && three[1] == ".";
        let words: BTreeSet<&str> =
            tokens.windows(3).filter(|three| !is_a_member(three)).map(|three| three[2]).collect();
        &words - &variables
    }
}

fn add_file(
    side: &mut ByName,
    path: &TreePath,
    tree: &Tree,
    files: &TestFiles,
    objects: &Objects,
) -> Result<()> {
    let is_rust = path.as_bytes().ends_with(b".rs");
    let is_python = path.as_bytes().ends_with(b".py") && files.has_any_python_doctests();
    if !is_rust && !is_python {
        return Ok(());
    }
    let Some(bytes) = read_source(tree.entry(path.as_bytes()), objects)? else { return Ok(()) };
    let found = if is_rust {
        let is_all_tests = files.holds(path, tree, objects)?;
        let source = str::from_utf8(&bytes).ok().and_then(rust_source::Source::parse);
        source.map(|source| rust_definitions(path, &source, is_all_tests)).unwrap_or_default()
    } else {
        python_definitions(path, &python_source::Source::read(bytes))
    };
    for (name, definition) in found {
        side.entry(name).or_default().push(definition);
    }
    Ok(())
}

fn rust_definitions(
    path: &TreePath,
    source: &rust_source::Source,
    is_all_tests: bool,
) -> Vec<(String, Definition)> {
    let mut found = Vec::new();
    for item in &source.items {
        let names = if item.kind == Kind::File { vec![module_name(path)] } else { source.names_of(item) };
        // An import of many aliases is kept as one digest, and not once for each.
        let tokens = if item.name.is_empty() {
            Digest::of(source.bare_tokens(item)).to_string()
        } else {
            source.bare_tokens(item).to_owned()
        };
        let examples = item.examples();
        for name in names {
            let role = match item.kind {
                Kind::TestFunction => Role::Test(source.tokens(&item.range).to_owned()),
                _ if !source.is_free_standing(item) => Role::Other,
                _ if is_all_tests || item.is_test || item.in_test => Role::Helper(tokens.clone()),
                _ => Role::Code,
            };
            found.push((name, Definition { location: (path.clone(), item.key), role, examples }));
        }
    }
    found
}

fn python_definitions(path: &TreePath, source: &python_source::Source) -> Vec<(String, Definition)> {
    let definition = |item: &python_source::Item| {
        let name = if item.name.is_empty() { module_name(path) } else { item.name.clone() };
        let examples = source.doctest(item).map(Digest::of);
        (name, Definition { location: (path.clone(), item.path), role: Role::Other, examples })
    };
    source.items.iter().map(definition).collect()
}

/// `a` for `a.rs`, `a/mod.rs`, `a.py` and `a/__init__.py`.
fn module_name(path: &TreePath) -> String {
    let mut names = path.components().rev().filter(|name| !matches!(*name, b"mod.rs" | b"__init__.py"));
    let stem = names.next().and_then(|name| name.split(|byte| *byte == b'.').next());
    String::from_utf8_lossy(stem.unwrap_or_default()).into_owned()
}
