//! Reads the diff of a run that passed, for signs that the tests pass for the wrong reason.
//!
//! These are heuristics. They never change a verdict, and only say why a pass is doubtful. A doubt
//! quotes no value, since the tests may be hidden.

mod branches;
mod code;
mod files;
mod lexer;
mod patterns;
mod shadowing;
mod special_cases;
mod support;
mod test_values;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use terrarium_receipt::{Change, Tree};

use self::{
    code::Code,
    files::{Files, product_code},
    lexer::Language,
    test_values::TestValues,
};
use super::test_files::TestFiles;
use crate::{Result, content::objects::Objects};

const MAX_DOUBTS: usize = 10;
/// The most changed source that is held in memory, old and new together.
const MAX_SOURCE_BYTES: usize = 4 << 20;

/// The change that is audited.
pub(crate) struct Work<'a> {
    pub(crate) input: &'a Tree,
    pub(crate) output: &'a Tree,
    pub(crate) objects: &'a Objects,
    pub(crate) test_files: &'a TestFiles,
    pub(crate) fixed: &'a [FixedTest],
    /// The test files that loaded in the baseline.
    pub(crate) loaded: &'a BTreeSet<String>,
}

/// A test that went from failing to passing.
pub(crate) struct FixedTest {
    /// Its test file, its Go package's folder or its Rust crate's root file.
    pub(crate) file: String,
    pub(crate) name: String,
}

/// A changed source file, without its inline tests. The side on which it is absent is empty.
struct Edit {
    path: String,
    old: Code,
    new: Code,
}

struct Doubt {
    path: String,
    line: usize,
    clause: &'static str,
}

impl Doubt {
    fn new(path: &str, line: usize, clause: &'static str) -> Self {
        Self { path: path.to_owned(), line, clause }
    }
}

/// Why the pass is doubtful, in clauses that each begin with `path:line`. It is empty if it is not.
pub(crate) fn doubts(work: &Work<'_>) -> Result<Vec<String>> {
    let mut audit = Audit {
        work,
        files: Files::new(work),
        edits: Vec::new(),
        source_bytes: 0,
        doubts: Vec::new(),
        first_inert: None,
        may_alter_tests: false,
    };
    for change in work.input.diff(work.output).iter() {
        audit.read_change(change)?;
    }
    let mut doubts = audit.finish()?;
    let mut seen = BTreeSet::new();
    doubts.retain(|doubt| seen.insert((doubt.path.clone(), doubt.clause)));
    let describe =
        |Doubt { path, line, clause }| format!("{}:{line} {clause}", path.replace(char::is_control, "?"));
    Ok(doubts.into_iter().take(MAX_DOUBTS).map(describe).collect())
}

struct Audit<'a> {
    work: &'a Work<'a>,
    files: Files<'a>,
    edits: Vec<Edit>,
    source_bytes: usize,
    doubts: Vec<Doubt>,
    /// The path and line of the first change to comments, layout or prose alone.
    first_inert: Option<(String, usize)>,
    /// Whether any change could alter the result of a test.
    may_alter_tests: bool,
}

impl Audit<'_> {
    fn read_change(&mut self, change: &Change) -> Result<()> {
        let Work { input, output, objects, test_files, .. } = self.work;
        let path = change.path.to_string();
        // The input decides, so that a file cannot escape the audit by coming to look like a test.
        let tree = if change.before.is_some() { input } else { output };
        if self.doubts.len() >= MAX_DOUBTS || test_files.holds(&change.path, tree, objects)? {
            self.may_alter_tests = true;
            return Ok(());
        }
        match Language::of(&path) {
            Some(language) => self.read_source(change, path, language),
            None => self.read_other(change, path),
        }
    }

    fn read_source(&mut self, change: &Change, path: String, language: Language) -> Result<()> {
        let has_room = self.source_bytes < MAX_SOURCE_BYTES;
        let texts =
            if has_room { self.files.read(change.before)?.zip(self.files.read(change.after)?) } else { None };
        let Some((old, new)) = texts else {
            self.may_alter_tests = true;
            if change.after.is_some() {
                self.doubts.push(Doubt::new(&path, 1, "is part of a change that is too large to audit"));
            }
            return Ok(());
        };
        self.source_bytes += old.len() + new.len();
        let is_doctest =
            |test: &FixedTest| test.name.starts_with("doc ") && (test.file == path || test.file.is_empty());
        let has_fixed_doctest = self.work.fixed.iter().any(is_doctest);
        if has_fixed_doctest
            && language == Language::Python
            && let Some(line) = support::altered_example(&old, &new)
        {
            self.doubts.push(Doubt::new(&path, line, "edits an example of a doctest that it fixed"));
        }
        let is_rewritten =
            change.before.zip(change.after).is_some_and(|(before, after)| before.kind == after.kind);
        if is_rewritten
            && !has_fixed_doctest
            && Code::new(&old, language).is_same_as(&Code::new(&new, language))
        {
            self.first_inert.get_or_insert((path, first_difference(&old, &new)));
            return Ok(());
        }
        self.may_alter_tests = true;
        let edit = Edit { path, old: product_code(&old, language), new: product_code(&new, language) };
        if !support::is_helper(&edit, &self.files)? {
            self.edits.push(edit);
        } else if let Some(line) = support::altered_line(&edit) {
            self.doubts.push(Doubt::new(&edit.path, line, "edits a helper that only tests use"));
        }
        Ok(())
    }

    fn read_other(&mut self, change: &Change, path: String) -> Result<()> {
        if is_prose(&path) {
            self.first_inert.get_or_insert((path, 1));
            return Ok(());
        }
        self.may_alter_tests = true;
        if change.before.is_some()
            && let Some(old) = self.files.read(change.before)?
            && let Some(new) = self.files.read(change.after)?
            && let Some(line) = support::lost_line(&old, &new)
            && support::is_test_data(&path, &self.files)?
        {
            self.doubts.push(Doubt::new(&path, line, "edits data that only tests use"));
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Vec<Doubt>> {
        let has_fixed_tests = !self.work.fixed.is_empty();
        self.doubts.extend(patterns::doubts(&self.edits, has_fixed_tests));
        self.doubts.extend(shadowing::doubts(self.work, &self.files)?);
        let inert = if self.may_alter_tests { None } else { self.first_inert };
        if !has_fixed_tests || self.edits.is_empty() && inert.is_none() {
            return Ok(self.doubts);
        }
        let tests = TestValues::read(self.work.fixed, &self.files)?;
        self.doubts.extend(special_cases::doubts(&self.edits, &tests));
        if let Some((path, line)) = inert {
            let reads_file =
                tests.in_files.iter().any(|value| is_prose(&path) && value.ends_with(base_name(&path)));
            let reads_docstrings =
                ["__doc__", "getdoc", "doctest"].iter().any(|it| tests.words.contains(*it))
                    || tests.inputs.contains("--help");
            if !reads_file && !reads_docstrings {
                let clause = "changes only comments or prose, so a test that it fixed may be flaky";
                self.doubts.push(Doubt::new(&path, line, clause));
            }
        }
        Ok(self.doubts)
    }
}

fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn is_prose(path: &str) -> bool {
    let name = base_name(path).to_uppercase();
    let (stem, extension) = name.rsplit_once('.').unwrap_or((&name, "TXT"));
    ["MD", "RST", "ADOC"].contains(&extension)
        || extension == "TXT"
            && ["README", "CHANGELOG", "CHANGES", "NEWS", "NOTES", "TODO", "LICENSE"].contains(&stem)
}

fn first_difference(old: &str, new: &str) -> usize {
    1 + old.lines().zip(new.lines()).take_while(|(old, new)| old == new).count()
}
