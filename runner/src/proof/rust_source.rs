//! The outline of a Rust source file: its items, and which of them are inline tests or have doctests.

mod attributes;
mod graft;
mod included;
mod modules;
mod outline;
#[cfg(test)]
mod tests;
mod tokens;

use std::{collections::BTreeMap, ops::Range, thread};

use terrarium_receipt::Digest;

pub(super) use graft::Orphans;
use tokens::Tokens;

/// A larger file is not parsed.
pub(super) const MAX_BYTES: usize = 4 << 20;

/// Enough for the deepest nesting that [`Tokens`] accepts, in a build without optimisation.
const PARSER_STACK_BYTES: usize = 256 << 20;

/// `text` with its inline tests and doc comments turned into spaces, or `None` if it does not parse.
///
/// Every line keeps its number.
pub(crate) fn without_tests(text: &str) -> Option<String> {
    let source = Source::parse(text)?;
    let tests = source.tests().map(|test| &test.range);
    let mut bytes = text.as_bytes().to_vec();
    for range in tests.chain(&source.tokens.doc_comments) {
        for byte in bytes.get_mut(range.clone())? {
            if !matches!(byte, b'\n' | b'\r') {
                *byte = b' ';
            }
        }
    }
    String::from_utf8(bytes).ok()
}

/// A parsed file. All ranges are offsets of bytes in `text`.
#[derive(Debug)]
pub(super) struct Source {
    pub(super) text: String,
    /// The file itself, and then its items in the order of the text.
    pub(super) items: Vec<Item>,
    tokens: Tokens,
}

/// The file, an item in it, or a member of an `impl`, trait, struct or enum.
#[derive(Debug)]
pub(super) struct Item {
    pub(super) kind: Kind,
    /// The name of a module or a function, without `r#`.
    pub(super) name: String,
    /// The index of the item that holds this one. Only the file has none.
    pub(super) parent: Option<usize>,
    /// The whole item, with its attributes.
    pub(super) range: Range<usize>,
    /// What lies between its braces, after any inner attributes.
    pub(super) body: Option<Range<usize>>,
    /// Its outer attributes, apart from docs.
    pub(super) attributes: Vec<Attribute>,
    /// Whether it is a test, or is compiled only for tests.
    pub(super) is_test: bool,
    /// Whether it lies in an item that is a test. The file is not counted.
    pub(super) in_test: bool,
    /// Whether it is under `cfg(not(test))`.
    pub(super) is_absent_in_tests: bool,
    /// Identifies the item across versions of the file.
    pub(super) key: Digest,
    /// Where it begins, after its attributes and visibility.
    bare_start: usize,
    /// Its `#[path]`.
    path: Option<String>,
    outer_doc: Doc,
    inner_doc: Doc,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    File,
    /// `mod name { .. }`.
    InlineModule,
    /// `mod name;`.
    Declaration,
    Function,
    /// A function with a test attribute.
    TestFunction,
    MacroCall,
    Other,
}

#[derive(Debug)]
pub(super) struct Attribute {
    /// The last part of its path.
    pub(super) name: String,
    pub(super) range: Range<usize>,
}

/// The doc comments on one side of an item.
#[derive(Debug, Default)]
struct Doc {
    ranges: Vec<Range<usize>>,
    /// Where a doc comment would go if there is none.
    position: usize,
    text: String,
    /// The lines of its code blocks, and the names of the files that it includes.
    examples: String,
    /// The files that it includes. One that begins with `/` is below the folder of the package.
    included: Vec<String>,
}

impl Source {
    /// `None` if `text` is not Rust, or is too large or too deeply nested to parse safely.
    pub(super) fn parse(text: &str) -> Option<Self> {
        if text.len() > MAX_BYTES {
            return None;
        }
        // proc-macro2 keeps all the text that a thread has parsed until that thread ends.
        thread::scope(|scope| {
            let builder = thread::Builder::new().stack_size(PARSER_STACK_BYTES);
            builder.spawn_scoped(scope, || outline::read(text)).ok()?.join().ok()?
        })
    }

    /// Whether the file has `#![cfg(test)]`.
    pub(super) fn is_test_only(&self) -> bool {
        self.items[0].is_test
    }

    /// The outermost inline tests.
    pub(super) fn tests(&self) -> impl Iterator<Item = &Item> {
        self.items.iter().skip(1).filter(|item| item.is_test && !item.in_test)
    }

    /// Whether it has an inline test or a doctest.
    pub(super) fn has_tests(&self) -> bool {
        self.tests().next().is_some() || !self.examples().is_empty()
    }

    /// The tokens in `range`, each followed by a space.
    pub(super) fn tokens(&self, range: &Range<usize>) -> &str {
        self.tokens.within(range)
    }

    /// The tokens of `item` without its attributes and visibility.
    pub(super) fn bare_tokens(&self, item: &Item) -> &str {
        self.tokens(&(item.bare_start..item.range.end))
    }

    /// The name of `item`, or the aliases of an import.
    pub(super) fn names_of(&self, item: &Item) -> Vec<String> {
        let Some(imported) = self.bare_tokens(item).strip_prefix("use ") else {
            return Vec::from_iter((!item.name.is_empty()).then(|| item.name.clone()));
        };
        let aliases = imported.split(" as ").skip(1).filter_map(|rest| rest.split(' ').next());
        aliases.filter(|alias| *alias != "_").map(str::to_owned).collect()
    }

    /// Whether `item` is neither a module nor a member of a type or a trait.
    pub(super) fn is_free_standing(&self, item: &Item) -> bool {
        let is_module =
            |item: &Item| matches!(item.kind, Kind::File | Kind::InlineModule | Kind::Declaration);
        !is_module(item) && self.ancestors(item).all(is_module)
    }

    /// Counts the item at `index`, which holds no other, as a test.
    pub(super) fn mark_as_test(&mut self, index: usize) {
        self.items[index].is_test = true;
    }

    /// Whether both have the same inline tests and doctests, apart from layout and plain comments.
    pub(super) fn has_same_tests(&self, other: &Self) -> bool {
        self.test_tokens() == other.test_tokens() && self.examples() == other.examples()
    }

    /// Whether both are the same apart from their tests, layout and plain comments.
    pub(super) fn has_same_code(&self, other: &Self) -> bool {
        let mut with_examples = self.examples();
        with_examples.extend(other.examples());
        // Docs without a doctest are code, because macros read them.
        let [ours, theirs] = [self, other].map(|source| {
            let prose = source.docs().filter(|(key, _)| !with_examples.contains_key(key));
            prose.map(|(key, doc)| (key, &doc.text)).collect::<Vec<_>>()
        });
        ours == theirs && self.code_tokens() == other.code_tokens()
    }

    pub(super) fn test_functions(&self) -> impl Iterator<Item = &Item> {
        self.items.iter().filter(|item| item.kind == Kind::TestFunction)
    }

    /// This source without the test functions that `is_gone` picks. If that is all of them, their helpers go too.
    pub(super) fn without_test_functions(&self, is_gone: impl Fn(&Item) -> bool) -> Option<Self> {
        let may_hold_tests = |item: &Item| matches!(item.kind, Kind::Declaration | Kind::MacroCall);
        let others_stay = self.items.iter().any(|item| !item.is_code() && may_hold_tests(item));
        let are_all_gone = self.test_functions().all(&is_gone) && !others_stay;
        let gone: Vec<&Item> = if are_all_gone {
            self.tests().collect()
        } else {
            self.test_functions().filter(|test| is_gone(test)).collect()
        };
        let mut bytes = self.text.as_bytes().to_vec();
        for item in gone {
            bytes.get_mut(item.range.clone())?.fill(b' ');
        }
        Self::parse(str::from_utf8(&bytes).ok()?)
    }

    /// Whether it has any token outside its tests and docs.
    pub(super) fn has_code(&self) -> bool {
        !self.code_tokens().is_empty()
    }

    fn ancestors(&self, item: &Item) -> impl Iterator<Item = &Item> {
        let parent = |item: &Item| self.items.get(item.parent?);
        std::iter::successors(parent(item), move |item| parent(item))
    }

    fn test_tokens(&self) -> BTreeMap<Digest, &str> {
        self.tests().map(|test| (test.key, self.tokens(&test.range))).collect()
    }

    /// The docs outside tests, by their item's key and their side of it.
    fn docs(&self) -> impl Iterator<Item = ((Digest, usize), &Doc)> {
        let code = self.items.iter().filter(|item| item.is_code());
        let docs = code.flat_map(|item| [((item.key, 0), &item.outer_doc), ((item.key, 1), &item.inner_doc)]);
        docs.filter(|(_, doc)| !doc.ranges.is_empty())
    }

    fn examples(&self) -> BTreeMap<(Digest, usize), &str> {
        let docs = self.docs().filter(|(_, doc)| !doc.examples.is_empty());
        docs.map(|(key, doc)| (key, doc.examples.as_str())).collect()
    }

    fn code_tokens(&self) -> String {
        let docs = self.docs().flat_map(|(_, doc)| &doc.ranges);
        let mut gaps: Vec<_> = self.tests().map(|test| &test.range).chain(docs).collect();
        gaps.sort_by_key(|gap| gap.start);
        let mut code = String::new();
        let mut start = 0;
        for gap in gaps {
            code.push_str(self.tokens(&(start..gap.start)));
            start = gap.end;
        }
        code + self.tokens(&(start..self.text.len()))
    }

    fn slice(&self, range: &Range<usize>) -> &str {
        self.text.get(range.clone()).unwrap_or_default()
    }
}

impl Item {
    /// The digest of its doctests, if it has any.
    pub(super) fn examples(&self) -> Option<Digest> {
        let examples = [self.outer_doc.examples.as_str(), &self.inner_doc.examples].concat();
        (!examples.is_empty()).then(|| Digest::of(examples))
    }

    fn is_code(&self) -> bool {
        self.kind == Kind::File || !(self.is_test || self.in_test)
    }
}
