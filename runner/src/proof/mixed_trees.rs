//! Trees that have the code of one side of a change and the tests of the other.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use terrarium_receipt::{Entry, Tree, TreePath};

use super::{
    python_source,
    rust_source::{Item, Kind, Orphans, Source},
    test_files::{TestFiles, read_source},
};
use crate::{Result, content::objects::Objects};

/// The new code with the old tests.
///
/// It is `output` if no test changed, and `input` if nothing else did. The Rust test functions that are named
/// in `moved` are left out where they were.
pub(crate) fn originals(
    input: &Tree,
    output: &Tree,
    files: &TestFiles,
    moved: &BTreeSet<String>,
    objects: &Objects,
) -> Result<Tree> {
    let sides = Sides { input, output, files, objects };
    let changes = sides.changes()?;
    let mut edits = Edits::new();
    for path in changes.tests {
        let entry = input.entry(path.as_bytes());
        edits.insert(path, entry);
    }
    for path in changes.with_python_doctests {
        let entry = sides.mix_python(&path, output, input)?;
        edits.insert(path, entry);
    }
    for RustChange { old, new } in changes.rust {
        let Some(new) = new else { continue };
        let entry = match old {
            Some(old) => sides.mix(&new, &sides.without_moved(old, &new, moved)?, Orphans::Drop)?,
            None if sides.is_loose_tests(&new)? => None,
            None => sides.without_tests(&new)?,
        };
        edits.insert(new.path, entry);
    }
    Ok(edited(output, &edits))
}

/// The old code with the new tests.
///
/// It is `input` if no test changed, and `output` if nothing else did. A new Rust module appears with
/// only its tests, so that those which need its code do not compile.
pub(crate) fn regression(input: &Tree, output: &Tree, files: &TestFiles, objects: &Objects) -> Result<Tree> {
    let sides = Sides { input, output, files, objects };
    let changes = sides.changes()?;
    let mut edits = Edits::new();
    for path in changes.tests.into_iter().chain(changes.new_documents) {
        let entry = output.entry(path.as_bytes());
        edits.insert(path, entry);
    }
    for path in changes.with_python_doctests {
        let entry = sides.mix_python(&path, input, output)?;
        edits.insert(path, entry);
    }
    let modules = sides.new_modules_with_tests(&changes.rust)?;
    for change in changes.rust {
        let declarations =
            change.new.as_ref().map(|new| new.declarations_of(&modules, output)).unwrap_or_default();
        let orphans = Orphans::Keep(&declarations);
        match change {
            RustChange { old: Some(old), new: Some(new) } => {
                let entry = sides.mix(&old, &new, orphans)?;
                edits.insert(old.path, entry);
            }
            RustChange { old: Some(old), new: None } => {
                let entry = sides.without_tests(&old)?;
                edits.insert(old.path, entry);
            }
            RustChange { old: None, new: Some(new) } if modules.contains(&new.path) => {
                let entry = sides.only_tests(&new, orphans)?;
                edits.insert(new.path, entry);
            }
            RustChange { old: None, .. } => {}
        }
    }
    Ok(edited(input, &edits))
}

/// The changed source files whose tests [`originals`] cannot restore, such as one that no longer parses.
///
/// The compiler accepts some such files, so a pass must not rest on their tests.
pub(crate) fn unreadable_tests(
    input: &Tree,
    output: &Tree,
    files: &TestFiles,
    objects: &Objects,
) -> Result<Vec<TreePath>> {
    let mut paths = Vec::new();
    for change in input.diff(output).iter().filter(|change| change.before.is_some() && change.after.is_some())
    {
        let is_unreadable = if files.has_python_doctests(&change.path) {
            let old = python_source::Source::read(read_source(change.before, objects)?.unwrap_or_default());
            let new = read_source(change.after, objects)?.map(python_source::Source::read);
            let loose = old.loose_doctests();
            new.is_none_or(|new| !loose.is_empty() && loose != new.loose_doctests())
        } else {
            is_rust(&change.path)
                && parse(change.after, objects)?.is_none()
                && parse(change.before, objects)?.is_some_and(|old| old.has_tests())
        };
        paths.extend(is_unreadable.then(|| change.path.clone()));
    }
    Ok(paths)
}

/// What each path is to hold. `None` removes it.
type Edits = BTreeMap<TreePath, Option<Entry>>;

/// The two sides of a change.
struct Sides<'a> {
    input: &'a Tree,
    output: &'a Tree,
    files: &'a TestFiles,
    objects: &'a Objects,
}

/// The changed paths that hold tests.
#[derive(Default)]
struct Changes {
    tests: Vec<TreePath>,
    /// What only the new doctests need. The new code may need it too.
    new_documents: Vec<TreePath>,
    with_python_doctests: Vec<TreePath>,
    /// Rust source that parses on each side that has it.
    rust: Vec<RustChange>,
}

struct RustChange {
    old: Option<RustFile>,
    new: Option<RustFile>,
}

struct RustFile {
    path: TreePath,
    entry: Entry,
    source: Source,
}

impl RustFile {
    /// The indices of its declarations that load one of `modules`.
    fn declarations_of(&self, modules: &BTreeSet<TreePath>, tree: &Tree) -> BTreeSet<usize> {
        let found = self.declared_files(tree).into_iter().filter(|(_, file)| modules.contains(file));
        found.map(|(index, _)| index).collect()
    }

    fn declared_files(&self, tree: &Tree) -> Vec<(usize, TreePath)> {
        let file = |item| self.source.declared_file(&self.path, item, |path| has_file(tree, path));
        self.source.declarations().filter_map(|(index, item)| Some((index, file(item)?))).collect()
    }
}

impl Sides<'_> {
    fn changes(&self) -> Result<Changes> {
        let mut changes = Changes::default();
        for change in self.input.diff(self.output).iter() {
            let path = &change.path;
            if self.is_test(path)? {
                changes.tests.push(path.clone());
                continue;
            }
            if self.files.is_a_new_document(path) {
                changes.new_documents.push(path.clone());
            }
            if self.files.has_python_doctests(path) {
                changes.with_python_doctests.push(path.clone());
            }
            if !is_rust(path) {
                continue;
            }
            let mut old_path = path.clone();
            match (change.before, change.after, other_spelling(path)) {
                (None, _, Some(old)) if self.is_respelled(&old, path)? => old_path = old,
                (_, None, Some(new)) if self.is_respelled(path, &new)? => continue,
                _ => {}
            }
            let old = self.rust_file(&old_path, self.input)?;
            let new = self.rust_file(path, self.output)?;
            if old.is_some() == has_file(self.input, &old_path) && new.is_some() == change.after.is_some() {
                changes.rust.push(RustChange { old, new });
            }
        }
        Ok(changes)
    }

    /// The input decides for a file that it has, so that a change cannot turn code into a test, or back.
    fn is_test(&self, path: &TreePath) -> Result<bool> {
        let tree = if has_file(self.input, path) { self.input } else { self.output };
        self.files.holds(path, tree, self.objects)
    }

    /// Whether a module of code moved from `old` to `new`, its other spelling.
    fn is_respelled(&self, old: &TreePath, new: &TreePath) -> Result<bool> {
        let is_gone = has_file(self.input, old) && !has_file(self.output, old);
        let is_new = has_file(self.output, new) && !has_file(self.input, new);
        Ok(is_gone && is_new && !self.is_test(old)? && !self.is_test(new)?)
    }

    fn rust_file(&self, path: &TreePath, tree: &Tree) -> Result<Option<RustFile>> {
        let Some(entry) = tree.entry(path.as_bytes()) else { return Ok(None) };
        let Some(source) = parse(Some(entry), self.objects)? else { return Ok(None) };
        let mut file = RustFile { path: path.clone(), entry, source };
        // The declaration of a test file comes and goes with it, even without a `cfg` of its own.
        for (index, declared) in file.declared_files(tree) {
            if !file.source.is_test_only() && self.is_test(&declared)? {
                file.source.mark_as_test(index);
            }
        }
        Ok(Some(file))
    }

    /// The new files that have inline tests, and the new files through which those are loaded.
    fn new_modules_with_tests(&self, changes: &[RustChange]) -> Result<BTreeSet<TreePath>> {
        let added =
            changes.iter().filter(|change| change.old.is_none()).filter_map(|change| change.new.as_ref());
        let mut pending: Vec<_> =
            added.filter(|new| new.source.tests().next().is_some()).map(|new| new.path.clone()).collect();
        let mut modules = BTreeSet::new();
        while let Some(path) = pending.pop() {
            if has_file(self.input, &path) || modules.contains(&path) {
                continue;
            }
            pending.extend(self.files.rust_parents(&path, self.output, self.objects)?);
            modules.insert(path);
        }
        Ok(modules)
    }

    /// Whether a new file has nothing but tests, and no module needs it to exist.
    fn is_loose_tests(&self, file: &RustFile) -> Result<bool> {
        let has_only_tests = file.source.tests().next().is_some() && !file.source.has_code();
        let is_root = matches!(file.path.components().next_back(), Some(b"lib.rs" | b"main.rs"));
        Ok(has_only_tests
            && !is_root
            && self.files.rust_parents(&file.path, self.output, self.objects)?.is_empty())
    }

    /// `old` without the tests that have left it, as the code that they need may have left with them.
    fn without_moved(&self, old: RustFile, new: &RustFile, moved: &BTreeSet<String>) -> Result<RustFile> {
        let staying: BTreeSet<_> = new.source.test_functions().map(|test| &test.name).collect();
        let has_left = |test: &Item| moved.contains(&test.name) && !staying.contains(&test.name);
        if !old.source.test_functions().any(has_left) {
            return Ok(old);
        }
        let Some(source) = old.source.without_test_functions(has_left) else { return Ok(old) };
        let entry = Entry { digest: self.objects.put(source.text.as_bytes())?, ..old.entry };
        Ok(RustFile { entry, source, ..old })
    }

    /// The code of `code` with the tests of `tests`.
    fn mix(&self, code: &RustFile, tests: &RustFile, orphans: Orphans) -> Result<Option<Entry>> {
        let adds_modules = matches!(orphans, Orphans::Keep(declarations) if !declarations.is_empty());
        if code.source.has_same_tests(&tests.source) && !adds_modules {
            return Ok(Some(code.entry));
        }
        if code.source.has_same_code(&tests.source) {
            return Ok(Some(Entry { digest: tests.entry.digest, ..code.entry }));
        }
        self.store(code, &code.source.with_tests_of(&tests.source, orphans))
    }

    /// The Python file at `path` in `code`, with the doctests that it has in `tests`.
    fn mix_python(&self, path: &TreePath, code: &Tree, tests: &Tree) -> Result<Option<Entry>> {
        let Some(entry) = code.entry(path.as_bytes()) else { return Ok(None) };
        let Some(ours) = read_source(Some(entry), self.objects)? else { return Ok(Some(entry)) };
        let theirs = read_source(tests.entry(path.as_bytes()), self.objects)?.unwrap_or_default();
        let text = python_source::Source::read(ours).with_doctests_of(&python_source::Source::read(theirs));
        Ok(Some(Entry { digest: self.objects.put(&text)?, ..entry }))
    }

    fn without_tests(&self, file: &RustFile) -> Result<Option<Entry>> {
        let Some(empty) = Source::parse("") else { return Ok(Some(file.entry)) };
        self.store(file, &file.source.with_tests_of(&empty, Orphans::Drop))
    }

    fn only_tests(&self, file: &RustFile, orphans: Orphans) -> Result<Option<Entry>> {
        if !file.source.has_code() {
            return Ok(Some(file.entry));
        }
        // A program without `main` would fail to compile whatever its tests are.
        let mut top = file.source.items.iter().filter(|item| item.parent == Some(0) && !item.is_test);
        let is_program = top.any(|item| item.kind == Kind::Function && item.name == "main");
        let Some(frame) = Source::parse(if is_program { "fn main() {}\n" } else { "" }) else {
            return Ok(None);
        };
        self.store(file, &frame.with_tests_of(&file.source, orphans))
    }

    fn store(&self, file: &RustFile, text: &str) -> Result<Option<Entry>> {
        Ok(Some(Entry { digest: self.objects.put(text.as_bytes())?, ..file.entry }))
    }
}

/// `tree` with `edits` made. A file or a folder that is in the way of an edit is removed.
fn edited(tree: &Tree, edits: &Edits) -> Tree {
    let mut tree = tree.clone();
    for path in edits.keys() {
        if has_file(&tree, path) {
            tree.remove(path);
        }
    }
    for (path, entry) in edits {
        let Some(entry) = entry else { continue };
        let bytes = path.as_bytes();
        let mut above = (0..bytes.len()).filter(|end| bytes[*end] == b'/').map(|end| &bytes[..end]);
        let file_above =
            above.find(|above| tree.entry(above).is_some()).and_then(|above| TreePath::new(above).ok());
        tree.remove(file_above.as_ref().unwrap_or(path));
        let inserted = tree.insert(path, *entry);
        debug_assert!(inserted.is_ok(), "the way to {path} was cleared");
    }
    tree
}

/// `a/mod.rs` for `a.rs`, and the reverse.
fn other_spelling(path: &TreePath) -> Option<TreePath> {
    let bytes = match path.as_bytes().strip_suffix(b"/mod.rs") {
        Some(module) => [module, b".rs"].concat(),
        None => [path.as_bytes().strip_suffix(b".rs")?, b"/mod.rs"].concat(),
    };
    TreePath::new(bytes).ok()
}

fn parse(entry: Option<Entry>, objects: &Objects) -> Result<Option<Source>> {
    Ok(read_source(entry, objects)?.and_then(|bytes| Source::parse(str::from_utf8(&bytes).ok()?)))
}

fn has_file(tree: &Tree, path: &TreePath) -> bool {
    tree.entry(path.as_bytes()).is_some()
}

fn is_rust(path: &TreePath) -> bool {
    path.as_bytes().ends_with(b".rs")
}
