//! Reads the files of the two trees, within a budget.

use std::{
    cell::{Cell, LazyCell},
    collections::{BTreeMap, BTreeSet},
};

use terrarium_receipt::{Entry, EntryKind, Node, Tree, TreePath};

use super::{Work, code::Code, lexer::Language};
use crate::{Result, base::files, proof::rust_source::without_tests};

const MAX_FILE_BYTES: u64 = 1 << 20;
/// What one audit reads in all.
const MAX_BYTES: u64 = 32 << 20;

type Listing = BTreeMap<String, (TreePath, Entry)>;

pub(super) struct Files<'a> {
    work: &'a Work<'a>,
    /// Every source file of the output. They are listed only when they are needed.
    listing: LazyCell<Listing, Box<dyn FnOnce() -> Listing + 'a>>,
    budget: Cell<u64>,
}

impl<'a> Files<'a> {
    pub(super) fn new(work: &'a Work<'a>) -> Self {
        let list = || listing_of(work.output, &|name| Language::of(name).is_some());
        Self { work, listing: LazyCell::new(Box::new(list)), budget: Cell::new(MAX_BYTES) }
    }

    /// The text of a file, or `None` if it is too large. A link or an absent file is empty.
    pub(super) fn read(&self, entry: Option<Entry>) -> Result<Option<String>> {
        let Some(entry) = entry.filter(|entry| entry.kind != EntryKind::Link) else {
            return Ok(Some(String::new()));
        };
        let size = self.work.objects.size(entry.digest).unwrap_or(0);
        if size > MAX_FILE_BYTES.min(self.budget.get()) {
            return Ok(None);
        }
        // Opening a file has a cost too, however small the file is.
        self.budget.set(self.budget.get().saturating_sub(size.max(2048)));
        Ok(Some(String::from_utf8_lossy(&self.work.objects.read(entry.digest)?).into_owned()))
    }

    /// The paths of the output's files, of any kind, whose own names are `wanted`.
    pub(super) fn named(&self, wanted: &dyn Fn(&str) -> bool) -> impl Iterator<Item = String> + use<> {
        listing_of(self.work.output, wanted).into_keys()
    }

    fn paths(&self) -> impl Iterator<Item = &str> {
        self.listing.keys().map(String::as_str)
    }

    /// The text of a file of the output. It is empty if the file is too large.
    pub(super) fn text(&self, path: &str) -> Result<String> {
        Ok(self.read(self.entry(path))?.unwrap_or_default())
    }

    fn entry(&self, path: &str) -> Option<Entry> {
        self.work.output.entry(path.as_bytes()).or_else(|| Some(self.listing.get(path)?.1))
    }

    fn is_test(&self, path: &str) -> Result<bool> {
        let Work { test_files, output, objects, .. } = self.work;
        self.listing.get(path).map_or(Ok(false), |(path, _)| test_files.holds(path, output, objects))
    }

    /// The files that may define the tests `names`, which a runner placed in `place`. That is a
    /// file, a Go package's folder or a Rust crate's root, and it is empty if the runner did not say.
    pub(super) fn that_may_define(&self, place: &str, names: &BTreeSet<&str>) -> Vec<&str> {
        let modules: BTreeSet<_> = names.iter().flat_map(|name| name.split([':', '.'])).collect();
        let is_file = self.entry(place).is_some();
        let root = place.rsplit_once('/').map_or("", |(folder, _)| folder);
        let may_define = |path: &&str| {
            let (folder, file) = path.rsplit_once('/').unwrap_or(("", path));
            let (stem, extension) = file.rsplit_once('.').unwrap_or((file, ""));
            let module = if stem == "mod" { super::base_name(folder) } else { stem };
            match extension {
                _ if *path == place => true,
                "go" => folder == place.trim_start_matches('.') && stem.ends_with("_test"),
                "rs" => place.ends_with(".rs") && folder.starts_with(root) && modules.contains(module),
                _ => !is_file && Language::of(path).is_some() && modules.contains(module),
            }
        };
        self.paths().filter(may_define).collect()
    }

    /// The test code in a file of the output.
    pub(super) fn tests_in(&self, path: &str) -> Result<Option<Code>> {
        let Some(language) = Language::of(path) else { return Ok(None) };
        let text = self.text(path)?;
        if self.is_test(path)? {
            return Ok(Some(Code::new(&text, language)));
        }
        let mut tests = inline_tests(&text, language);
        if language == Language::Python {
            tests = examples(&text);
        }
        Ok(Some(Code::new(&tests, language)))
    }

    /// Whether `uses` holds for some test code and for no other source but `own`. It is asked only
    /// about files that have one of `names` in their text.
    pub(super) fn is_used_only_by_tests(
        &self,
        own: &str,
        names: &BTreeSet<&str>,
        uses: impl Fn(&Code) -> bool,
    ) -> Result<bool> {
        let mut is_used = false;
        for path in self.paths().filter(|path| *path != own) {
            let Some(language) = Language::of(path) else { continue };
            if self.budget.get() == 0 {
                return Ok(false);
            }
            let text = self.text(path)?;
            if !names.iter().take(100).any(|name| text.contains(name)) {
                continue;
            }
            if !self.is_test(path)? && uses(&product_code(&text, language)) {
                return Ok(false);
            }
            is_used = is_used || uses(&Code::new(&text, language));
        }
        Ok(is_used)
    }
}

/// The files of `tree` whose own names are `wanted`.
fn listing_of(tree: &Tree, wanted: &dyn Fn(&str) -> bool) -> Listing {
    let mut listing = Listing::new();
    let mut pending = vec![(Vec::new(), tree)];
    while let Some((folder, tree)) = pending.pop() {
        for (name, node) in tree.nodes() {
            match node {
                Node::Folder(inner) => pending.push((files::join(&folder, name), inner)),
                Node::Leaf(entry) if wanted(&String::from_utf8_lossy(name)) => {
                    let path = TreePath::new(files::join(&folder, name));
                    listing.extend(path.map(|path| (path.to_string(), (path, *entry))));
                }
                Node::Leaf(_) => {}
            }
        }
    }
    listing
}

/// A source file without the tests that are inside it.
pub(super) fn product_code(text: &str, language: Language) -> Code {
    let blanked = if language == Language::Rust { without_tests(text) } else { None };
    Code::new(blanked.as_deref().unwrap_or(text), language)
}

/// The lines of a Rust file that belong to tests, with those of doc comments made into code.
fn inline_tests(text: &str, language: Language) -> String {
    let blanked = if language == Language::Rust { without_tests(text) } else { None };
    let Some(blanked) = blanked else { return text.to_owned() };
    let mut tests = String::new();
    let mut in_example = false;
    for (line, kept) in text.lines().zip(blanked.lines().chain(std::iter::repeat(""))) {
        match line.trim_start().strip_prefix("///").or(line.trim_start().strip_prefix("//!")) {
            Some(doc) if doc.trim_start().starts_with("```") => in_example = !in_example,
            Some(doc) if in_example => tests.push_str(doc),
            None if line.trim() != kept.trim() => tests.push_str(line),
            _ => {}
        }
        tests.push('\n');
    }
    tests
}

/// The doctests of a Python file, each written as a comparison with the first line of its result.
fn examples(text: &str) -> String {
    let mut tests = String::new();
    for (line, next) in text.lines().zip(text.lines().skip(1)) {
        if let Some(example) = line.trim().strip_prefix(">>> ") {
            let result = next.trim().trim_end_matches("\"\"\"");
            tests.push_str(example);
            if !result.is_empty() && !result.starts_with(">>>") {
                tests.extend([" == ", result]);
            }
            tests.push('\n');
        }
    }
    tests
}
